//! Vacating a fenced node's Leases, beside its release, so that no webhook which holds up a pod holds up an election.
//!
//! None of this is in the log. A successor looks again, and a Lease that is missed expires as it always would.

use std::collections::BTreeMap;

use super::{Effect, Leader, Pending, View};
use crate::{
    names::{Epoch, Name},
    release::{
        Progress, Step,
        evidence::{Findings, Grounds},
        leases::Found,
    },
    state::Node,
    time::{Instant, WallTime},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Leases {
    searches: BTreeMap<Epoch, (Name, Search)>,
}

#[derive(Clone, Debug)]
enum Search {
    Running {
        since: Instant,
    },
    /// Those that are not yet known to be dead, and when they had been read.
    Ended(Found, Instant),
}

impl Leases {
    /// After a failure the search is made again, with the release's next step.
    pub fn returned(&mut self, epoch: Epoch, result: Result<Progress, String>, now: Instant) {
        match (result, self.searches.get_mut(&epoch)) {
            (Ok(Progress::Found(found)), Some((_, search))) => *search = Search::Ended(found, now),
            (Ok(_), _) => {}
            (Err(_), _) => drop(self.searches.remove(&epoch)),
        }
    }

    pub fn retain(&mut self, is_current: impl Fn(&Name, Epoch) -> bool) {
        self.searches.retain(|&epoch, (name, _)| is_current(name, epoch));
    }
}

impl Leader {
    /// Due as `step` begins. Once the out-of-service taint has stood, the Leases have expired.
    pub(super) fn find_leases(&mut self, view: View, name: &Name, node: &Node, step: &Step) {
        let epoch = node.current.epoch;
        let is_late = matches!(step, Step::Sweep { stood: true, .. });
        if node.calls_for_vacating(epoch) && !is_late && !self.leases.searches.contains_key(&epoch) {
            self.leases.searches.insert(epoch, (name.clone(), Search::Running { since: view.now }));
            let step = Step::FindLeases { epoch, removed: node.removed_pods() };
            self.emit(Pending::Leases(epoch), Effect::Release { node: name.clone(), step });
        }
    }

    /// Vacates those whose holders are now known to be dead. Says whether more may be in a moment, if the machine stays off.
    pub(super) fn vacate_leases(&mut self, view: View, name: &Name, node: &Node) -> bool {
        let epoch = node.current.epoch;
        let (boot_id, read) = match self.leases.searches.get(&epoch) {
            Some((_, Search::Running { since })) => return view.now.since(*since) < view.timing.silence,
            Some((_, Search::Ended(found, read))) if !found.held.is_empty() && node.calls_for_vacating(epoch) => {
                (found.boot_id.clone(), *read)
            }
            _ => return false,
        };
        let is_off = self.was_off_after(view, name, node, boot_id, read);
        let silence = view.observer.silence(epoch, view.now).filter(|silence| silence.ever);
        let last_heard = silence.map(|silence| WallTime(view.time.0.saturating_sub(silence.plain.as_millis() as u64)));
        let Some((_, Search::Ended(found, _))) = self.leases.searches.get_mut(&epoch) else { return false };
        let removed = node.removed_pods();
        let dead = found.held.extract_if(.., |held| held.is_dead(&removed, is_off, last_heard));
        let leases: Vec<_> = dead.map(|held| held.lease).collect();
        let some_are_left = !found.held.is_empty();
        if !leases.is_empty() {
            let step = Step::Vacate { epoch, leases };
            self.emit(Pending::Leases(epoch), Effect::Release { node: name.clone(), step });
        }
        // A device that answers at all does so within moments.
        some_are_left && view.now.since(read) < view.timing.silence && self.read_power_after(view, name, node, read)
    }

    /// Of a release's evidence only the power counts. The boot gate and the Node's boot id speak of the kubelet alone,
    /// and an operator is free to switch the machine on as soon as its pods are seen to go.
    fn was_off_after(&self, view: View, name: &Name, node: &Node, boot_id: Option<String>, read: Instant) -> bool {
        let findings = Findings { marked_after: None, ..self.findings(view, name, node, boot_id, read) };
        node.evidence(&findings, view.timing).is_ok_and(|evidence| matches!(evidence.grounds(), Grounds::PowerOff(_)))
    }

    /// Says whether a reading is awaited.
    fn read_power_after(&mut self, view: View, name: &Name, node: &Node, at: Instant) -> bool {
        let mut awaited = false;
        for level in node.settings.fence.iter().filter(|level| node.trusts(&level.id())) {
            if self.devices.look(node.current.epoch, &level.id()).is_none_or(|look| look.asked < at) {
                self.read_level(view, name, node, level, false);
                awaited = true;
            }
        }
        awaited
    }
}
