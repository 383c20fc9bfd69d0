//! Reading the power: at admission, on suspicion, and on the way to a proof. Reading is harmless, so it needs no entry.

use std::{collections::BTreeMap, time::Duration};

use super::{Device, Effect, Leader, Pending, View, backoff};
use crate::{
    names::{Epoch, Name},
    observer::Heard,
    power::{Belonging, Power, PowerError, Reading, attribute},
    spec::Level,
    state::{Change, Node, Phase},
    time::Instant,
};

/// Reads in flight for nodes that are not condemned.
const MOST_READS: usize = 64;
/// Between reads for a node that stays suspect, or a device that stays unusable. A cloud's quota is for real fences.
const SLOW: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct Devices {
    probes: BTreeMap<Epoch, (Name, BTreeMap<String, Probe>)>,
    in_flight: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Probe {
    /// When the read in flight was asked for, and whether the level was trusted then.
    in_flight: Option<(Instant, bool)>,
    pub last: Option<Look>,
    /// Reads in a row that did not find the machine on.
    misses: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Look {
    pub asked: Instant,
    pub returned: Instant,
    /// Whether the level had been seen on before this was asked for.
    trusted: bool,
    pub result: Result<Reading, PowerError>,
}

impl Look {
    pub fn reading(&self) -> Option<&Reading> {
        self.result.as_ref().ok().filter(|reading| !matches!(reading.belonging, Belonging::Mismatch(_)))
    }

    /// On during this epoch, and off since: that boot has ended.
    pub fn proves_off(&self) -> bool {
        self.trusted && self.reading().is_some_and(|reading| reading.power == Power::Off)
    }
}

impl Devices {
    pub fn look(&self, epoch: Epoch, key: &str) -> Option<&Look> {
        self.probe(epoch, key)?.last.as_ref()
    }

    fn probe(&self, epoch: Epoch, key: &str) -> Option<&Probe> {
        self.probes.get(&epoch)?.1.get(key)
    }

    pub fn read(&mut self, epoch: Epoch, key: &str, result: Result<Reading, PowerError>, now: Instant) {
        self.in_flight -= 1;
        let Some(probe) = self.probes.get_mut(&epoch).and_then(|(_, probes)| probes.get_mut(key)) else { return };
        let Some((asked, trusted)) = probe.in_flight.take() else { return };
        let look = Look { asked, returned: now, trusted, result };
        probe.misses = if look.reading().is_some_and(|it| it.power == Power::On) { 0 } else { probe.misses + 1 };
        probe.last = Some(look);
    }

    pub fn retain(&mut self, current: impl Fn(&Name, Epoch) -> bool) {
        self.probes.retain(|&epoch, (name, _)| current(name, epoch));
    }

    pub fn obstacle(&self, node: &Node) -> Option<String> {
        let of = |level: &Level| {
            let key = level.key();
            let why = match &self.look(node.current.epoch, &key).map(|look| &look.result) {
                _ if node.distrusted.contains(&key) => "it once said off while the machine ran".to_owned(),
                Some(Err(error)) => error.to_string(),
                Some(Ok(Reading { belonging: Belonging::Mismatch(how), .. })) => how.clone(),
                Some(Ok(_)) if !node.trusts(&key) => "it was never seen on during this epoch".to_owned(),
                _ => return node.current.power_errors.get(&key).cloned(),
            };
            Some(attribute(&key, &why))
        };
        Some(node.settings.fence.iter().filter_map(of).collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty())
    }
}

impl View<'_> {
    pub(super) fn device(&self, name: &Name, node: &Node, level: &Level) -> Device {
        let identity = node.current.facts.identity.clone();
        Device { node: name.clone(), level: level.clone(), identity, deadline: self.now + level.timeout() }
    }
}

impl Leader {
    /// Asks for a read, unless one is in flight.
    pub(super) fn read_level(&mut self, view: View, name: &Name, node: &Node, level: &Level, routine: bool) {
        let (epoch, key) = (node.current.epoch, level.key());
        if node.current.phase == Phase::Admitted && self.devices.in_flight >= MOST_READS >> usize::from(routine) {
            return;
        }
        let (_, probes) = self.devices.probes.entry(epoch).or_insert_with(|| (name.clone(), BTreeMap::new()));
        let probe = probes.entry(key.clone()).or_default();
        if probe.in_flight.is_none() {
            probe.in_flight = Some((view.now, node.trusts(&key)));
            self.devices.in_flight += 1;
            self.emit(Pending::Read { epoch, key }, Effect::Read { device: view.device(name, node, level), routine });
        }
    }

    /// "Off" proves nothing from a device that was always off, such as the wrong outlet. So each level is read until
    /// it has been seen on, and that is committed.
    pub(super) fn see_on(&mut self, view: View, name: &Name, node: &Node) -> Option<Change> {
        let it = &node.current;
        if it.phase >= Phase::Fenced || it.forgotten {
            return None;
        }
        for level in &node.settings.fence {
            let key = level.key();
            if it.seen_on.contains_key(&key) {
                continue;
            }
            let probe = self.devices.probe(it.epoch, &key);
            let look = probe.and_then(|probe| probe.last.as_ref());
            if let Some(Reading { power: Power::On, belonging }) = look.and_then(Look::reading) {
                return Some(Change::SeenOn { level: key, matches: *belonging == Belonging::Matches });
            }
            let pause = backoff(probe.map_or(0, |probe| probe.misses), view.timing.heartbeat, SLOW);
            if it.is_live() && look.is_none_or(|look| view.now >= look.returned + pause) {
                self.read_level(view, name, node, level, true);
            }
        }
        None
    }

    /// The level that shows a suspect to be off already. Only one whose identity matches the agent's may.
    pub(super) fn reads_off(&mut self, view: View, name: &Name, node: &Node, heard: &Heard) -> Option<String> {
        let it = &node.current;
        let eager = view.now.since(heard.at) < heard.allowance(view.timing) * 2;
        for level in &node.settings.fence {
            let key = level.key();
            if !node.trusts(&key) || it.seen_on.get(&key) != Some(&true) {
                continue;
            }
            let look = self.devices.look(it.epoch, &key).filter(|look| look.asked > heard.at);
            let matches = |look: &&Look| look.reading().is_some_and(|it| it.belonging == Belonging::Matches);
            if look.filter(matches).is_some_and(Look::proves_off) {
                return Some(key);
            }
            if look.is_none_or(|look| view.now >= look.returned + if eager { view.timing.heartbeat } else { SLOW }) {
                self.read_level(view, name, node, level, !eager);
            }
        }
        None
    }
}
