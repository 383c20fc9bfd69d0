//! What agents, witnesses and coordinators say to each other.
//!
//! An agent has one message, the heartbeat, and sends it to everyone. Joining, acknowledging terms and stopping all
//! ride on it, so an agent never needs to know who leads.

use std::{collections::BTreeSet, time::Duration};

use picket_spec::{Checks, Timing};

use crate::{
    grantor::Revocations,
    names::{ClusterId, CoordinatorId, Epoch, Name, Nonce},
    power::Identity,
    reach::{Ability, Reach},
    terms::{GrantorId, Terms},
    time::{Instant, WallTime},
    version::{Build, Format},
};

/// Someone to connect to. The name is the one in its certificate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    Coordinator(Name),
    Witness(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// Returned in the answer: a promise counts from here.
    pub sent: Instant,
    pub admission: Option<Admission>,
    /// Asks to be admitted.
    pub claim: Option<Claim>,
    /// The last stamp seen from this coordinator.
    pub echo: Option<Stamp>,
    /// Only for coordinators.
    pub report: Option<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Admission {
    pub cluster: ClusterId,
    pub epoch: Epoch,
    /// That of the claim which was admitted. An agent that lost its memory has another, and what it acknowledged
    /// before no longer counts.
    pub nonce: Nonce,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub nonce: Nonce,
    pub machine_id: String,
    pub boot_id: String,
    /// The epoch that a coordinator said holds the name. Naming it shows that this boot ran after that admission,
    /// which a delayed claim from an older boot cannot.
    pub replaces: Option<Epoch>,
    pub facts: Facts,
}

/// What an agent knows of its machine. It changes rarely, and each change is committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub version: String,
    pub identity: Identity,
    /// Where it listens as a witness. With none it is never chosen.
    pub addresses: Vec<String>,
    /// A paused virtual machine stops its watchdog too.
    pub virtual_machine: bool,
    pub watchdog: Option<WatchdogFacts>,
    /// Why there is no usable watchdog, where the cause is known.
    pub watchdog_problem: Option<String>,
    /// Why the agent must not be armed now, such as a certificate that is about to expire.
    pub cannot_arm: Option<String>,
    /// How long the boot gate of the *next* boot will wait. `None` without a gate.
    pub gate_timeout: Option<Duration>,
    pub certificate_expires: Option<WallTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchdogFacts {
    pub identity: String,
    /// False for softdog, which a hung kernel stops.
    pub hardware: bool,
    /// Whether the timer runs on when the device is closed without the magic character. Only then may it be armed.
    pub survives_close: bool,
    pub nowayout: bool,
    pub min_timeout: Option<Duration>,
    pub max_timeout: Option<Duration>,
    pub caused_last_reset: bool,
}

/// A time on one coordinator process's clock. An echo of it shows that the agent ran after that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub run: Nonce,
    pub at: Instant,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The revision of the assignment that the agent holds.
    pub revision: u64,
    /// The timings that it works to. They lag a new spec, and it is judged by the more lenient.
    pub heartbeat: Duration,
    pub silence: Duration,
    /// The revision of the directory whose coordinators and witnesses both answer it, by a majority each.
    pub reaches: Option<u64>,
    pub acknowledgement: Option<Acknowledgement>,
    pub stopping: bool,
    pub gate_open: bool,
    pub failing: Option<Failing>,
    /// Only while they differ from the assignment's.
    pub facts: Option<Box<Facts>>,
    pub wants_revocations: bool,
    /// Tells one passed self-test of its watchdog from another.
    pub passed_test: Option<u64>,
    /// How often the host's kubelet looks at its status, if the agent can tell. It decides nothing.
    pub kubelet_period: Option<Duration>,
    /// The latest that the agent speaks.
    pub format: Format,
}

impl Report {
    /// The rest of a claimant's report is about an earlier admission, if any.
    pub(crate) fn timing_only(&self) -> Self {
        Self { heartbeat: self.heartbeat, silence: self.silence, format: self.format, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acknowledgement {
    pub serial: u64,
    /// What the device really takes, or why it cannot be used.
    pub watchdog: Result<Duration, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failing {
    pub what: String,
    /// Counted from when the boot gate opened, at the earliest.
    pub lasted: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub sent: Instant,
    pub verdict: Verdict,
    /// The rest comes only from coordinators, and only once their cluster has formed.
    pub origin: Option<Origin>,
    pub assignment: Option<Box<Assignment>>,
    /// As of a state that includes the agent's own admission.
    pub revocations: Option<Revocations>,
}

/// About the heartbeat's own admission, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Merely no promise: the grantor lags, or belongs to another cluster.
    Unknown,
    Promise,
    Revoked,
    /// An operator had the cluster forget this incarnation. The agent may claim its name afresh.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub id: CoordinatorId,
    pub cluster: ClusterId,
    pub stamp: Stamp,
    /// The epoch that holds the name, for a claim to name.
    pub holder: Option<Epoch>,
    /// Whether this cluster was restored from the one that the heartbeat named.
    pub successor: bool,
    /// Only in answer to a claim. The leader must hear that itself, and may have joined after the bundle was issued.
    pub coordinators: Vec<Member>,
}

/// All that the log says to one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub admission: Admission,
    /// A decision's number, so that an answer from a lagging coordinator can be told and ignored.
    pub revision: u64,
    pub terms: Terms,
    pub offer: Option<Terms>,
    pub stopped: bool,
    /// The boot gate may open: the terms are in force, and no committed release is unfinished.
    pub may_start: bool,
    pub directory: Directory,
    pub timing: Timing,
    pub checks: Checks,
    pub facts: Facts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    pub revision: u64,
    pub coordinators: Vec<Member>,
    pub panel: Vec<Name>,
    /// The panel's addresses, and those of former witnesses that are still in this agent's terms.
    pub witnesses: Vec<(Name, Vec<String>)>,
    /// The serials of the certificates that are refused.
    pub denied: BTreeSet<String>,
}

/// A voting coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: CoordinatorId,
    pub name: Name,
    pub addresses: Vec<String>,
}

/// The leader's question to a grantor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inquiry {
    pub cluster: ClusterId,
    pub about: Vec<Epoch>,
    /// Each is Condemned in the log.
    pub revoke: Vec<Epoch>,
    /// For a coordinator that has said that it is stopping: no lease depends on it any more.
    pub may_stop: bool,
    /// For a coordinator: what has failed for the leader, and is to be tried.
    pub wants: Vec<Ability>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Testimony {
    pub grantor: GrantorId,
    /// A witness's own epoch. Only its latest incarnation speaks for it.
    pub epoch: Option<Epoch>,
    pub heard: Vec<(Epoch, Silence)>,
    /// With the age of the last promise.
    pub revoked: Vec<(Epoch, Duration)>,
    /// Incarnations that ran after their proof, with the number of that proof.
    pub contradicted: Vec<(Epoch, u64)>,
    /// What the grantor runs.
    pub build: Build,
    /// The grantor is a coordinator that was told to stop.
    pub stopping: bool,
    /// `None` from a witness, or from a build that does not say.
    pub reach: Option<Reach>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Silence {
    /// Whether this process has heard the incarnation at all. If not, the spans run from when it began to listen.
    pub ever: bool,
    pub plain: Duration,
    /// Less the time in which the listener was stalled, or most nodes were silent.
    pub counted: Duration,
    /// The age of the newest stamp that it echoed. Unlike a heartbeat's arrival, this shows when it still ran.
    pub since_echo: Option<Duration>,
    /// The least age of its newest heartbeat. It is more than `plain` if that was held up on its way.
    pub since_sent: Option<Duration>,
    /// If it went quiet together with other nodes, how much of its grace has passed.
    pub grace_spent: Option<Duration>,
    /// The listener was awake and missed no other node as this one went quiet, and so knows that it failed alone.
    pub others_heard: bool,
    /// Its last report said that it was stopping.
    pub stopping: bool,
}
