//! What the log remembers of one node, and of each of its incarnations.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::guards::Guard;
use crate::{
    message::Facts,
    names::{Epoch, Name, Nonce},
    power::Switch,
    release::Release,
    spec::{Level, NodeSpec, Timing},
    terms::{GrantorId, Terms},
    time::{LogTime, WallTime},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub current: Incarnation,
    /// Oldest first: those whose release is unfinished, and the last few fences.
    pub past: Vec<Incarnation>,
    /// The last few boot ids before the current one.
    pub earlier_boots: Vec<String>,
    pub description: Description,
    pub pause: Option<Pause>,
    /// The condemnations of the last hour.
    pub condemned_at: Vec<LogTime>,
    /// The keys of levels that said "off" while the machine ran.
    pub distrusted: BTreeSet<String>,
    /// Power commands that may still land. No new boot is admitted while one may.
    pub actions: Vec<Action>,
    /// Resolved from the spec.
    #[serde(skip)]
    pub settings: NodeSpec,
}

/// What Kubernetes last said of a Node, remembered for when it is down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Description {
    pub gone: bool,
    pub control_plane: bool,
    pub provider_id: Option<String>,
    pub zone: Option<String>,
    /// The label or annotation that asks for this node to be left alone.
    pub excluded: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub until: LogTime,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    /// Its log index.
    pub id: u64,
    pub switch: Switch,
    pub level: String,
    pub until: LogTime,
    /// No earlier action of this epoch can have switched the level off.
    pub first: bool,
    /// The driver gave up on it, but cannot say that it will not land.
    pub returned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    #[default]
    Admitted,
    Condemned,
    Fenced,
    Releasing,
    Released,
}

/// One boot of one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Incarnation {
    pub epoch: Epoch,
    pub machine_id: String,
    pub boot_id: String,
    pub nonce: Nonce,
    pub facts: Facts,
    pub phase: Phase,
    pub admitted_at: WallTime,
    /// The index of the last entry that changed what its agent is told.
    pub revision: u64,

    pub terms: Terms,
    pub offer: Option<Terms>,
    /// Why the agent could not use its watchdog. New facts or a new spec earn another try.
    pub watchdog_error: Option<String>,
    /// The first terms that the spec calls for are in force.
    pub settled: bool,
    pub stopped: Option<LogTime>,
    /// The levels that were seen on during this epoch, by key, and whether their identity matched the agent's.
    pub seen_on: BTreeMap<String, bool>,

    /// What keeps the leader from condemning it now.
    pub held: Option<Guard>,
    /// What refused the last request to fence it.
    pub refused: Option<Guard>,
    pub condemnation: Option<Condemnation>,
    pub fence: Option<Fence>,
    /// It ran after its proof. Nothing goes on until an operator confirms.
    pub halted: bool,
    /// The operator who confirmed after the proof.
    pub vouched: Option<String>,
    /// It was switched on before its release, so what an operator said until then is no evidence.
    pub woken: bool,

    pub release: Option<Release>,
    pub released_at: Option<WallTime>,
    pub evicted: bool,
    /// Nothing of this fence is left in Kubernetes.
    pub closed: bool,

    /// The levels that the leader may have switched off, and so may switch on again.
    pub switched_off: BTreeSet<String>,
    /// The last failure of each level.
    pub power_errors: BTreeMap<String, String>,
    /// It was condemned too often.
    pub left_off: bool,
    /// The operator who asked for it to be switched on.
    pub power_on: Option<String>,
    pub replaced: bool,

    pub forgotten: bool,
    /// It comes from a restored snapshot, and may be long out of date.
    pub restored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condemnation {
    pub reason: Reason,
    pub at: WallTime,
    /// Who had last heard it, and how long before the decision.
    pub hearings: Vec<Hearing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hearing {
    pub name: Name,
    pub witness: bool,
    /// `None` if it had not heard the incarnation since it started.
    pub ago: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Silent,
    Off,
    Unhealthy { what: String },
    Requested { by: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub proof: Proof,
    pub at: WallTime,
    /// The entry that last vouched for it: the proof, or an operator's word after an alarm.
    pub index: u64,
}

/// Why an incarnation can no longer write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Proof {
    Power { level: String },
    Lease { revoked_by: Vec<GrantorId> },
    Reboot { boot_id: String },
    Manual { by: String },
}

impl Reason {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Off => "off",
            Self::Unhealthy { .. } => "unhealthy",
            Self::Requested { .. } => "requested",
        }
    }
}

impl Proof {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Power { .. } => "power",
            Self::Lease { .. } => "lease",
            Self::Reboot { .. } => "reboot",
            Self::Manual { .. } => "manual",
        }
    }
}

impl Incarnation {
    /// Whether grantors may promise to it.
    pub fn is_live(&self) -> bool {
        self.phase == Phase::Admitted && !self.forgotten
    }

    /// Whether heartbeats are expected of it.
    pub fn is_running(&self) -> bool {
        self.is_live() && self.stopped.is_none()
    }

    /// Whether its agent stopped cleanly less than `stopGrace` before `clock`.
    pub fn is_in_stop_grace(&self, timing: &Timing, clock: LogTime) -> bool {
        self.stopped.is_some_and(|at| clock < at + timing.stop_grace)
    }

    /// Between an offer and its acknowledgement the agent may obey either.
    pub fn in_force(&self) -> impl Iterator<Item = &Terms> {
        std::iter::once(&self.terms).chain(&self.offer)
    }

    /// Whether a lease proof could be had.
    pub fn is_armed(&self) -> bool {
        self.in_force().all(Terms::armed)
    }
}

impl Node {
    /// Oldest first.
    pub fn incarnations(&self) -> impl DoubleEndedIterator<Item = &Incarnation> {
        self.past.iter().chain([&self.current])
    }

    pub(super) fn incarnations_mut(&mut self) -> impl Iterator<Item = &mut Incarnation> {
        self.past.iter_mut().chain([&mut self.current])
    }

    /// A retired node counts in no guard, and any machine may take its name.
    pub fn is_retired(&self) -> bool {
        self.current.forgotten || self.description.gone && self.has_ended()
    }

    pub(super) fn has_ended(&self) -> bool {
        let it = &self.current;
        // A machine may have left after the snapshot, and be another's by now.
        let left = it.stopped.is_some() || it.restored && self.description.gone;
        it.phase >= Phase::Fenced && !it.halted || it.phase == Phase::Admitted && left
    }

    pub fn is_control_plane(&self) -> bool {
        self.settings.control_plane.unwrap_or(self.description.control_plane)
    }

    pub fn zone(&self) -> Option<&str> {
        self.settings.zone.as_deref().or(self.description.zone.as_deref())
    }

    pub fn level(&self, key: &str) -> Option<&Level> {
        self.settings.fence.iter().find(|level| level.key() == key)
    }

    /// Whether "off" from this level proves anything about the current incarnation.
    pub fn trusts(&self, key: &str) -> bool {
        self.current.seen_on.contains_key(key) && !self.distrusted.contains(key) && self.level(key).is_some()
    }

    pub fn has_trusted_level(&self) -> bool {
        self.current.seen_on.keys().any(|key| self.trusts(key))
    }

    pub fn command_may_land(&self, clock: LogTime) -> bool {
        self.actions.iter().any(|action| clock < action.until)
    }
}
