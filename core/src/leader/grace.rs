//! When force may be used on a node that is not heard. One that went quiet alone and unannounced has had its time once
//! `silence` has passed. Any other may be healthy, booting or shutting down, and has a grace.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::LevelId;

use super::{Leader, Nodes, View, admit::has_just_rebooted, queries::Word};
use crate::{
    message::Silence,
    names::{Epoch, Name},
    power::Switch,
    state::{Incarnation, Node, Reason},
    terms::majority,
    time::Instant,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Alone,
    /// Its agent or its kubelet said that it was stopping, this long ago at the most.
    Announced(Duration),
    /// It went quiet together with other nodes, or before every coordinator started.
    Shared,
}

/// How long ago a coordinator last heard a node, and what it says.
type Hearer = (Duration, Silence);

#[derive(Clone, Debug, Default)]
pub(super) struct Graces {
    /// When more than `maxUnhealthy` of the site was last down, for whatever reason.
    site_down_at: Option<Instant>,
    /// The levels that failed to answer while their node was quiet, and since when each has answered again.
    returned_devices: BTreeMap<(Epoch, LevelId), Option<Instant>>,
    /// The incarnations that are condemned, and that force waits for.
    spared: BTreeSet<Epoch>,
}

impl Graces {
    pub fn device_read(&mut self, epoch: Epoch, level: &LevelId, answered: bool, now: Instant) {
        let key = (epoch, level.clone());
        if !answered {
            self.returned_devices.insert(key, None);
        } else if let Some(returned) = self.returned_devices.get_mut(&key) {
            returned.get_or_insert(now);
        }
    }

    pub fn site_is_down(&self, now: Instant) -> bool {
        self.site_down_at == Some(now)
    }

    fn site_was_down_within(&self, span: Duration, now: Instant) -> bool {
        self.site_down_at.is_some_and(|at| now.since(at) < span)
    }
}

impl Leader {
    pub(super) fn follow_absences(&mut self, view: View, nodes: &Nodes) {
        let is_down = |(name, node): &&(&Name, &Node)| {
            !node.is_retired() && view.is_quiet(&node.current) && !self.kubernetes.is_ready(name, view.now)
        };
        let down = nodes.iter().filter(is_down).count();
        if view.state.spec.guards.max_unhealthy.exceeded_by(down, self.agenda.count_unretired()) {
            self.graces.site_down_at = Some(view.now);
        }
        let is_quiet = |epoch| view.observer.heard(epoch).is_some_and(|heard| heard.is_suspect(view.timing, view.now));
        self.graces.returned_devices.retain(|&(epoch, _), _| is_quiet(epoch));
        self.graces.spared.retain(|&epoch| is_quiet(epoch));
    }

    pub(super) fn absence(&self, view: View, name: &Name, node: &Node) -> Absence {
        let last_heard = |(_, word)| match word {
            Word::Said { silence, asked } if silence.ever => Some((view.now.since(asked) + silence.plain, silence)),
            _ => None,
        };
        let words = self.queries.coordinators(view, node.current.epoch);
        let hearers: Vec<Hearer> = words.into_iter().filter_map(last_heard).collect();

        let recorded = node.current.stopped().map(|at| view.clock.since(at));
        let said = freshest(view, hearers.iter()).filter(|(_, silence)| silence.stopping).map(|(ago, _)| *ago).min();
        let shown = self.kubernetes.shutting_down_for(name, node, view.now);
        if let Some(ago) = [recorded, said, shown].into_iter().flatten().min() {
            return Absence::Announced(ago);
        }

        // One that still hears it cannot say how it went quiet.
        let missing = freshest(view, hearers.iter().filter(|(_, silence)| silence.plain >= view.timing.silence));
        let (together, alone): (Vec<&Hearer>, Vec<_>) = missing.partition(|(_, silence)| silence.grace_spent.is_some());
        // In a tie, either may have had an outage of its own. One that heard all the other nodes had none.
        let is_shared = match together.len().cmp(&alone.len()) {
            _ if together.is_empty() => hearers.is_empty(),
            Ordering::Equal => !alone.iter().any(|(_, silence)| silence.others_heard),
            unequal => unequal.is_gt(),
        };
        if is_shared { Absence::Shared } else { Absence::Alone }
    }

    /// A site that was shut down comes back one node at a time, so `stopGrace` runs again from when most are back. A new
    /// leader cannot know when that was.
    pub(super) fn awaits_restart(&self, view: View) -> bool {
        let is_new = self.began.is_some_and(|(_, at)| view.now.since(at) < view.timing.stop_grace);
        is_new || self.graces.site_was_down_within(view.timing.stop_grace, view.now)
    }

    /// For a shared absence: whether a majority of the coordinators has seen `startGrace` pass.
    pub(super) fn has_had_its_grace(&self, view: View, epoch: Epoch) -> bool {
        let words = self.queries.coordinators(view, epoch);
        let passed = |silence: &Silence| silence.grace_spent.unwrap_or(silence.plain) >= view.timing.start_grace;
        words.iter().filter_map(|(_, word)| word.said()).filter(passed).count() >= majority(words.len())
    }

    /// Whether it is condemned, and would be switched off but for its grace.
    pub fn is_sparing(&self, incarnation: &Incarnation) -> bool {
        incarnation.awaits_proof()
            && incarnation.was_condemned_as_absent()
            && self.graces.spared.contains(&incarnation.epoch)
    }

    /// A node can be condemned within its grace, for a proof that needs no force. It may be booting by then.
    pub(super) fn may_force(&mut self, view: View, name: &Name, node: &Node, switch: Switch, level: LevelId) -> bool {
        let epoch = node.current.epoch;
        if switch == Switch::On {
            return true;
        } else if self.renamed.contains_key(&epoch) || has_just_rebooted(view, name, node) {
            return false;
        } else if !node.current.was_condemned_as_absent() {
            return true;
        }
        self.queries.ask_about(view, &node.current, false);

        let absence = self.absence(view, name, node);
        let grace = if let Absence::Announced(_) = absence { view.timing.stop_grace } else { view.timing.start_grace };
        // A BMC that answers again has just got its power back, and so has its machine. A new leader may have missed that.
        let returned = self.graces.returned_devices.get(&(epoch, level)).copied().flatten();
        let may_boot = returned.or(self.began.map(|(_, at)| at)).is_some_and(|at| view.now.since(at) < grace);
        let may_be_started = switch == Switch::Replace && self.graces.site_was_down_within(grace, view.now);
        let was_found_off = node.current.condemnation().is_some_and(|condemnation| condemnation.reason == Reason::Off);
        let waits = match absence {
            Absence::Alone => false,
            // Somebody shut it down, and may want it back.
            Absence::Announced(_) if was_found_off => true,
            Absence::Announced(ago) => ago < grace || may_boot || may_be_started,
            Absence::Shared => may_boot || may_be_started || !self.has_had_its_grace(view, epoch),
        };
        if waits {
            self.graces.spared.insert(epoch);
        } else {
            self.graces.spared.remove(&epoch);
        }
        if let Some(heard) = view.observer.heard(epoch).filter(|_| waits && node.current.awaits_proof()) {
            self.reads_off(view, name, node, heard);
        }
        !waits
    }
}

/// Those that heard it last. One that lost sight of it earlier was itself cut off.
fn freshest<'a>(view: View, hearers: impl Iterator<Item = &'a Hearer> + Clone) -> impl Iterator<Item = &'a Hearer> {
    let limit = hearers.clone().map(|(ago, _)| *ago + view.timing.silence).min();
    hearers.filter(move |(ago, _)| Some(*ago) <= limit)
}
