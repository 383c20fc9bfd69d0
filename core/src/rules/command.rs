//! What the leader, or an operator through it, asks the rules to decide. A command carries all the soft state that its
//! rule reads. It is never stored: the log holds what came of it.

use std::time::Duration;

use picket_spec::{LevelId, Spec};

use super::PairChange;
use crate::{
    hearing::LastHeard,
    message::{Acknowledgement, Claim, Facts, Member},
    names::{ClusterId, CoordinatorId, Epoch, Name},
    power::{PowerError, Switch},
    proof::{lease, manual, power},
    release::{Pod, SavedNode, evidence::Findings},
    state::{Description, Guard, Joined, Reason},
    terms::Terms,
    time::{LogTime, WallTime},
    version::Format,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The Raft term in which it was made. In any other it is refused, so a leader that stalled and was elected again
    /// cannot act on what it believed before.
    pub term: u64,
    pub clock: LogTime,
    pub time: WallTime,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// A leader's first. The first ever also names the cluster.
    Lead {
        cluster: ClusterId,
    },
    /// Only moves the log's clock.
    Tick,
    /// `able` are the coordinators that have just said that they speak the format.
    Upgrade {
        format: Format,
        able: Vec<CoordinatorId>,
    },
    /// A coordinator has a kubeconfig. From then on no fence is over until Kubernetes has been told.
    UseKubernetes,
    Members(Vec<Member>),
    /// Takes a coordinator out of all new terms, ahead of its removal; or puts it back.
    Leaving {
        id: CoordinatorId,
        leaving: bool,
    },
    Panel(Vec<Name>),
    Pair(PairChange),
    Apply {
        spec: Box<Spec>,
        by: String,
    },
    Pause {
        node: Option<Name>,
        span: Duration,
        by: String,
    },
    /// With no `by`, only a pause that has run out.
    Resume {
        node: Option<Name>,
        by: Option<String>,
    },
    /// Refuses a certificate from now on, or accepts it again.
    Deny {
        serial: String,
        denied: bool,
        by: String,
    },
    /// Records a joiner's certificate. `named` says that its credential is for this very name.
    Join {
        node: Name,
        joined: Joined,
        named: bool,
        by: String,
    },

    Admit {
        node: Name,
        claim: Box<Claim>,
        /// For a reboot proof: what the grantors say of the boot that holds the name, once all have been asked.
        holder_heard: Option<Vec<LastHeard>>,
        /// The agent may exit before it hears of this, so a new incarnation counts as stopped from the start.
        stopping: bool,
    },
    Describe {
        node: Name,
        description: Description,
    },
    /// Each request stands or falls alone. The outcome is that of the last.
    Condemn {
        requests: Vec<CondemnRequest>,
        health: HealthSummary,
    },
    /// Names what keeps the leader from condemning, or that nothing does any more.
    Hold(Vec<(Name, Epoch, Option<Guard>)>),
    Change {
        node: Name,
        epoch: Epoch,
        change: Change,
    },
}

/// A change to one incarnation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Facts(Box<Facts>),
    Offer(Terms),
    Acknowledge(Acknowledgement),
    Settle,
    Stop,
    Start,
    /// Its watchdog passed this self-test.
    PassedTest(u64),

    SeenOn {
        level: LevelId,
        identity: power::LevelIdentity,
    },
    BeginPower {
        switch: Switch,
        level: LevelId,
        timeout: Duration,
    },
    EndPower {
        action: u64,
        result: Result<(), PowerError>,
    },
    PowerOn {
        by: String,
    },

    ProvePower(power::Grounds),
    ProveLease(lease::Grounds),
    Confirm(manual::Grounds),
    /// It echoed a time later than the proof of this number.
    Alarm {
        proof: u64,
    },
    /// It ran on when this said that it had stopped, and before any proof was made of that.
    Distrust(Culprit),
    /// The node's distrusted devices were mended, or its clone was removed.
    Trust {
        by: String,
    },

    BeginRelease {
        findings: Findings,
        pods: Vec<Pod>,
        saved: Option<SavedNode>,
    },
    /// The removal is done.
    Released,
    /// There is no Node, or no Kubernetes, or the spec asks for no release.
    NothingToRelease,
    /// Pods were bound to the node after its mark.
    LatePods,
    /// Named by the admitted incarnation; it closes all the earlier ones.
    Lifted,
    Forget {
        by: String,
    },
    /// The same on the machine's own word, which needs no stop on record.
    Leave {
        why: String,
    },
}

/// What a proof rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Culprit {
    Level(LevelId),
    Watchdog,
    MachineId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CondemnRequest {
    pub node: Name,
    pub epoch: Epoch,
    pub reason: Reason,
    /// An operator overrides the guards.
    pub force: bool,
    /// For [`Reason::Off`], which is its own proof.
    pub read_off: Option<power::Grounds>,
    pub heard: Vec<LastHeard>,
}

/// How the cluster looks to the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HealthSummary {
    pub suspects: Vec<Epoch>,
    pub failing: Vec<Epoch>,
    pub answering: Vec<CoordinatorId>,
}

impl Command {
    /// The first format that can record what this decides.
    pub fn format(&self) -> Format {
        match self {
            Self::Change { change, .. } => change.format(),
            Self::UseKubernetes | Self::Pair(_) => Format(2),
            _ => Format::FIRST,
        }
    }
}

impl Change {
    pub fn format(&self) -> Format {
        match self {
            Self::PassedTest(_) | Self::Distrust(_) | Self::LatePods => Format(2),
            _ => Format::FIRST,
        }
    }
}
