//! Reading the power: at admission, on suspicion, and on the way to a proof. Reading is harmless, so it needs no entry.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::{Level, LevelId};

use super::{Device, Effect, Leader, Pending, View, backoff};
use crate::{
    mutant::Mutant,
    names::{Epoch, Name},
    observer::Heard,
    power::{Power, PowerError, Reading, attribute},
    proof::power::{Binding, BoundReading, LevelIdentity, Trust},
    rules::Change,
    state::Node,
    time::Instant,
    version::Format,
};

/// Reads in flight for nodes that are not condemned.
const MOST_READS: usize = 64;
/// Between reads for a node that stays suspect, or a device that stays unusable. A cloud's quota is for real fences.
pub(super) const SLOW: Duration = Duration::from_secs(30);

/// A machine that reads off for this long after a clean stop is not rebooting. A cold reset takes up to half a minute.
const STAYS_OFF: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(super) struct Devices {
    probes: BTreeMap<Epoch, (Name, BTreeMap<LevelId, Probe>)>,
    in_flight: usize,
    doubted: BTreeSet<(Epoch, LevelId)>,
}

#[derive(Clone, Debug, Default)]
struct Probe {
    /// When the read in flight was asked for, whether the level was trusted then, and what it was bound to.
    in_flight: Option<(Instant, bool, Binding)>,
    last: Option<Look>,
    /// Reads in a row that did not find the machine on.
    misses: u32,
    /// When the first returned of the reads in a row that found it off.
    off_since: Option<Instant>,
}

#[derive(Clone, Debug)]
pub(super) struct Look {
    pub asked: Instant,
    pub returned: Instant,
    /// Whether the level had been seen on before this was asked for.
    trusted: bool,
    result: Result<Reading, PowerError>,
    /// As in [`BoundReading`].
    gone: bool,
}

impl Look {
    /// Unless it failed, or may be another machine's.
    pub fn power(&self, node: &Node) -> Option<&Power> {
        self.result.as_ref().ok().filter(|reading| node.trust_in(reading).is_ok()).map(|reading| &reading.power)
    }

    /// On during this epoch, and off since: no boot runs under this name.
    pub fn proves_off(&self, node: &Node) -> bool {
        let is_off = self.trusted && self.power(node) == Some(&Power::Off);
        is_off || Mutant::GoneIsEvidence.is_on() && self.proves_gone(node)
    }

    pub fn proves_gone(&self, node: &Node) -> bool {
        self.trusted && self.gone && self.power(node).is_some()
    }

    /// This epoch's boot has ended. That is no evidence for a release, since a successor may run its pods.
    pub fn proves_ended(&self, node: &Node) -> bool {
        self.proves_off(node) || self.proves_gone(node)
    }

    fn verifies_end(&self, node: &Node) -> bool {
        self.proves_ended(node) && self.result.iter().any(|reading| node.trust_in(reading) == Ok(Trust::Verified))
    }

    /// Whose the level says that it is, if it read on.
    fn seen_on(&self) -> Option<LevelIdentity> {
        let reading = self.result.as_ref().ok().filter(|reading| reading.power == Power::On && !self.gone)?;
        LevelIdentity::of(reading).ok()
    }
}

impl Devices {
    pub fn look(&self, epoch: Epoch, level: &LevelId) -> Option<&Look> {
        self.probe(epoch, level)?.last.as_ref()
    }

    fn probe(&self, epoch: Epoch, level: &LevelId) -> Option<&Probe> {
        self.probes.get(&epoch)?.1.get(level)
    }

    pub fn read(&mut self, epoch: Epoch, level: &LevelId, result: Result<Reading, PowerError>, now: Instant) {
        self.in_flight -= 1;
        let Some(probe) = self.probes.get_mut(&epoch).and_then(|(_, probes)| probes.get_mut(level)) else { return };
        let Some((asked, trusted, binding)) = probe.in_flight.take() else { return };
        let (result, gone) = match result.map(|reading| binding.apply(reading)) {
            Ok(BoundReading { reading, gone }) => (Ok(reading), gone),
            Err(error) => (Err(error), false),
        };
        let look = Look { asked, returned: now, trusted, result, gone };
        probe.misses = if look.seen_on().is_some() { 0 } else { probe.misses.saturating_add(1) };
        let is_off = look.result.as_ref().is_ok_and(|reading| reading.power == Power::Off);
        probe.off_since = probe.off_since.or(Some(now)).filter(|_| is_off);
        probe.last = Some(look);
    }

    /// What a level said before it was found to lie must not count once it is mended.
    pub fn forget(&mut self, epoch: Epoch, level: &LevelId) {
        if let Some((_, probes)) = self.probes.get_mut(&epoch) {
            probes.remove(level);
        }
    }

    pub fn retain(&mut self, is_current: impl Fn(&Name, Epoch) -> bool) {
        self.probes.retain(|&epoch, (name, _)| is_current(name, epoch));
    }

    pub fn doubted_epochs(&self) -> impl Iterator<Item = Epoch> {
        self.doubted.iter().map(|(epoch, _)| *epoch)
    }

    /// Those about an incarnation whose devices are not read.
    pub fn drop_doubts(&mut self) {
        self.doubted.retain(|(epoch, _)| self.probes.contains_key(epoch));
    }

    /// By the last reading of some trusted level.
    pub fn reads_on(&self, node: &Node) -> bool {
        let trusted = node.current.seen_on.keys().filter(|level| node.trusts(level));
        trusted
            .filter_map(|level| self.look(node.current.epoch, level))
            .any(|look| look.power(node) == Some(&Power::On))
    }

    pub fn is_reading(&self, epoch: Epoch) -> bool {
        self.probes.get(&epoch).is_some_and(|(_, probes)| probes.values().any(|probe| probe.in_flight.is_some()))
    }

    pub fn obstacle(&self, node: &Node) -> Option<String> {
        let of = |level: &Level| {
            let id = level.id();
            let why = match self.look(node.current.epoch, &id).map(|look| &look.result) {
                _ if node.distrusted.contains(&id) => node.trust(&id).err().map(|why| why.to_string()),
                Some(Err(error)) => Some(error.to_string()),
                Some(Ok(reading)) => node.trust_in(reading).and(node.trust(&id)).err().map(|why| why.to_string()),
                None => None,
            };
            why.map(|why| attribute(&level.to_string(), &why)).or_else(|| node.current.power_errors.get(&id).cloned())
        };
        Some(node.settings.fence.iter().filter_map(of).collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty())
    }
}

impl View<'_> {
    pub(super) fn device(&self, name: &Name, node: &Node, level: &Level) -> Device {
        let identity = node.current.facts.identity.clone();
        let instance = node.binding(level).instance;
        Device { node: name.clone(), level: level.clone(), identity, instance, deadline: self.now + level.timeout() }
    }

    /// Whether it has been seen on, and is not distrusted. Format 1 kept no identifiers, so what had some then is read
    /// once more.
    pub(super) fn knows_level(&self, node: &Node, level: &Level) -> bool {
        let is_whole = |seen: &LevelIdentity| !seen.identifiers.is_empty() || !seen.matches && !level.can_replace();
        let id = level.id();
        let seen = node.current.seen_on.get(&id).filter(|_| !node.distrusted.contains(&id));
        seen.is_some_and(|seen| is_whole(seen) || self.state.cluster.format == Format::FIRST)
    }

    /// Whether this node's current boot is known to have run later than `at`.
    pub(super) fn ran_after(&self, node: &Node, at: Instant) -> bool {
        self.observer.heard(node.current.epoch).is_some_and(|heard| heard.echo > Some(at))
    }
}

impl Leader {
    /// A standing check found this level off. The leader reads it too, and distrusts it if the node runs on.
    pub fn doubt(&mut self, epoch: Epoch, level: LevelId) {
        self.devices.doubted.insert((epoch, level));
    }

    /// Asks for a read, unless one is in flight.
    pub(super) fn read_level(&mut self, view: View, name: &Name, node: &Node, level: &Level, routine: bool) {
        let (epoch, id) = (node.current.epoch, level.id());
        if node.current.is_live() && self.devices.in_flight >= MOST_READS >> usize::from(routine) {
            return;
        }
        let (_, probes) = self.devices.probes.entry(epoch).or_insert_with(|| (name.clone(), BTreeMap::new()));
        let probe = probes.entry(id.clone()).or_default();
        if probe.in_flight.is_none() {
            probe.in_flight = Some((view.now, node.trusts(&id), node.binding(level)));
            self.devices.in_flight += 1;
            let device = view.device(name, node, level);
            self.emit(Pending::Read { epoch, level: id }, Effect::Read { device, routine });
        }
    }

    /// "Off" proves nothing from a device that was always off, such as the wrong outlet. So each level is read until
    /// it has been seen on, and that is committed.
    pub(super) fn see_on(&mut self, view: View, name: &Name, node: &Node) -> Option<Change> {
        let current = &node.current;
        for level in &node.settings.fence {
            let id = level.id();
            if node.distrusted.contains(&id) {
                self.devices.forget(current.epoch, &id);
                continue;
            }
            if self.devices.doubted.remove(&(current.epoch, id.clone())) {
                self.read_level(view, name, node, level, true);
            }
            if view.knows_level(node, level) || !current.may_need_proof() {
                continue;
            }
            let probe = self.devices.probe(current.epoch, &id);
            let look = probe.and_then(|probe| probe.last.as_ref());
            if let Some((look, identity)) = look.zip(look.and_then(Look::seen_on)) {
                // A cloud may have given the name to a successor already, unless this boot outlived the reading.
                let is_this_boots = identity.matches || !level.can_replace() || view.ran_after(node, look.returned);
                if current.seen_on.get(&id) == Some(&identity) || !is_this_boots && !Mutant::SuccessorSeenOn.is_on() {
                    continue;
                }
                return Some(Change::SeenOn { level: id, identity });
            }
            let pause = backoff(probe.map_or(0, |probe| probe.misses), view.timing.heartbeat, SLOW);
            if current.is_live() && look.is_none_or(|look| view.now >= look.returned + pause) {
                self.read_level(view, name, node, level, true);
            }
        }
        None
    }

    /// As [`Self::reads_off`], for a node that said it was stopping. It must have been off for longer than a reboot is.
    pub(super) fn stays_off(
        &mut self,
        view: View,
        name: &Name,
        node: &Node,
        heard: &Heard,
    ) -> Option<(LevelId, Instant)> {
        let span = STAYS_OFF.min(view.timing.stop_grace / 2);
        for level in node.settings.fence.iter().filter(|level| node.trust(&level.id()) == Ok(Trust::Verified)) {
            let probe = self.devices.probe(node.current.epoch, &level.id());
            let off_since = probe.and_then(|probe| probe.off_since).map(|since| since.max(heard.at));
            match probe.and_then(|probe| probe.last.as_ref()) {
                Some(look) if look.verifies_end(node) && off_since.is_some_and(|since| look.asked >= since + span) => {
                    return Some((level.id(), look.returned));
                }
                Some(look) if view.now < look.returned + span / 6 => {}
                _ => self.read_level(view, name, node, level, true),
            }
        }
        None
    }

    /// The level that shows a suspect to be off already, and when it did. Only a verified one may.
    pub(super) fn reads_off(
        &mut self,
        view: View,
        name: &Name,
        node: &Node,
        heard: &Heard,
    ) -> Option<(LevelId, Instant)> {
        let eager = view.now.since(heard.at) < heard.allowance(view.timing) * 2;
        for level in &node.settings.fence {
            let id = level.id();
            if node.trust(&id) != Ok(Trust::Verified) {
                continue;
            }
            let look = self.devices.look(node.current.epoch, &id).filter(|look| look.asked > heard.at);
            if let Some(look) = look.filter(|look| look.verifies_end(node)) {
                return Some((id, look.returned));
            }
            if look.is_none_or(|look| view.now >= look.returned + if eager { view.timing.heartbeat } else { SLOW }) {
                self.read_level(view, name, node, level, !eager);
            }
        }
        None
    }
}
