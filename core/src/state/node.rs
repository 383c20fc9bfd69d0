//! What the log remembers of one node, from one boot to the next.

use std::collections::BTreeSet;

use picket_spec::{Level, LevelId, NodeSpec, Spec};

use super::Incarnation;
use crate::{
    message::Member,
    names::Name,
    power::{Identifier, Reading, Switch},
    proof::power::{Binding, LevelIdentity, Trust, Untrusted},
    time::LogTime,
};

#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// Power commands that may still land. No new boot is admitted while one may.
    pub actions: Vec<Action>,

    /// The levels that said "off" while the machine ran.
    pub distrusted: BTreeSet<LevelId>,
    /// The machine ran on when its watchdog should have reset it.
    pub watchdog_distrusted: bool,
    /// The last self-test that its agent reported as passed.
    pub passed_test: Option<u64>,
    /// Two machines have run at once with its name and machine id.
    pub cloned: bool,
    /// What its agent or its devices report, and another node's do too.
    pub shared_identifiers: BTreeSet<Identifier>,

    /// Resolved from the spec, and not stored.
    pub settings: NodeSpec,
}

/// What Kubernetes last said of a Node, remembered for when it is down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub gone: bool,
    pub control_plane: bool,
    pub provider_id: Option<String>,
    pub zone: Option<String>,
    /// The label or annotation that asks for this node to be left alone.
    pub excluded: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: LogTime,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    /// The number of its decision.
    pub id: u64,
    pub switch: Switch,
    pub level: LevelId,
    pub until: LogTime,
    /// No earlier action of this epoch can have switched the level off.
    pub first: bool,
    /// The driver gave up on it, but cannot say that it will not land.
    pub returned: bool,
}

impl Node {
    pub fn new(current: Incarnation) -> Self {
        Self {
            current,
            past: Vec::new(),
            earlier_boots: Vec::new(),
            description: Description::default(),
            pause: None,
            condemned_at: Vec::new(),
            actions: Vec::new(),
            distrusted: BTreeSet::new(),
            watchdog_distrusted: false,
            passed_test: None,
            cloned: false,
            shared_identifiers: BTreeSet::new(),
            settings: NodeSpec::default(),
        }
    }

    pub(crate) fn resolve_settings(&mut self, name: &Name, spec: &Spec) {
        self.settings = spec.node(name, self.description.provider_id.as_deref());
    }

    /// Oldest first.
    pub fn incarnations(&self) -> impl DoubleEndedIterator<Item = &Incarnation> {
        self.past.iter().chain([&self.current])
    }

    pub(crate) fn incarnations_mut(&mut self) -> impl Iterator<Item = &mut Incarnation> {
        self.past.iter_mut().chain([&mut self.current])
    }

    /// Whom an operator's word is about: the boot that raised an alarm, and not a later one that now runs.
    pub fn subject_of_confirmation(&self) -> &Incarnation {
        self.incarnations().find(|incarnation| incarnation.is_halted()).unwrap_or(&self.current)
    }

    /// A retired node counts in no guard, and any machine may take its name.
    pub fn is_retired(&self) -> bool {
        self.current.is_forgotten() || self.description.gone && self.has_ended()
    }

    /// Whether a command that ends a boot went to this incarnation's machine, and may have met a later boot.
    pub fn was_told_to_end(&self) -> bool {
        let replacing = self.actions.iter().any(|action| action.switch == Switch::Replace);
        replacing || self.current.is_replaced() || !self.current.switched_off().is_empty()
    }

    pub fn has_ended(&self) -> bool {
        // A machine may have left after the snapshot, and be another's by now.
        let left_unseen = self.current.is_live() && self.current.restored && self.description.gone;
        self.current.is_proved() || self.current.stopped().is_some() || left_unseen
    }

    pub fn is_control_plane(&self) -> bool {
        self.settings.control_plane.unwrap_or(self.description.control_plane)
    }

    pub fn zone(&self) -> Option<&str> {
        self.settings.zone.as_deref().or(self.description.zone.as_deref())
    }

    /// Whether a coordinator shares a host with this node: it has its name, or one of its addresses.
    pub fn hosts(&self, name: &Name, member: &Member) -> bool {
        fn host(address: &str) -> Option<&str> {
            let (host, _port) = address.rsplit_once(':')?;
            (!host.starts_with("127.") && host != "[::1]" && host != "localhost").then_some(host)
        }
        let shared = |mine| self.current.facts.addresses.iter().any(|theirs| host(theirs) == Some(mine));
        member.name == *name || member.addresses.iter().filter_map(|address| host(address)).any(shared)
    }

    pub fn level(&self, id: &LevelId) -> Option<&Level> {
        self.settings.fence.iter().find(|level| level.id() == *id)
    }

    /// For people. Of a level that has left the spec, only the identity is known.
    pub fn level_name(&self, id: &LevelId) -> String {
        self.level(id).map_or_else(|| id.as_stored().to_owned(), Level::to_string)
    }

    /// What "off" from this level is worth, for the current incarnation.
    pub fn trust(&self, level: &LevelId) -> Result<Trust, Untrusted> {
        if self.distrusted.contains(level) {
            return Err(Untrusted::Lied);
        }
        let seen = self.current.seen_on.get(level).ok_or(Untrusted::NeverSeenOn)?;
        self.level(level).ok_or(Untrusted::NotInSpec)?;
        seen.trust(&self.current.facts.identity, &self.shared_identifiers)
    }

    /// The same for the identity in one reading, which is checked each time.
    pub fn trust_in(&self, reading: &Reading) -> Result<Trust, Untrusted> {
        LevelIdentity::of(reading)?.trust(&self.current.facts.identity, &self.shared_identifiers)
    }

    pub fn binding(&self, level: &Level) -> Binding {
        Binding::of(level, self.current.seen_on.get(&level.id()))
    }

    pub fn trusts(&self, level: &LevelId) -> bool {
        self.trust(level).is_ok()
    }

    pub fn has_trusted_level(&self) -> bool {
        self.current.seen_on.keys().any(|level| self.trusts(level))
    }

    pub fn may_have_lease_proof(&self) -> bool {
        self.current.is_armed() && !self.watchdog_distrusted
    }

    pub fn command_may_land(&self, clock: LogTime) -> bool {
        self.actions.iter().any(|action| clock < action.until)
    }
}
