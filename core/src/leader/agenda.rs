//! Which nodes a step looks at: those that have news, and those that were not calm at the last look.
//!
//! A node is *calm* while no part of the leader has anything to do for it, however much time passes. A part that gets
//! a timer or a new input must say so here. The simulation checks that to look at every node changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Leader, View, upkeep::waits_on_the_clock};
use crate::{
    names::Name,
    state::{Changed, Node},
};

/// In the order of their names.
pub(super) type Nodes<'a> = [(&'a Name, &'a Node)];

#[derive(Clone, Debug, Default)]
pub(super) struct Agenda {
    pub due: Changed,
    /// What the last step saw: the observer's count of its ticks, and whether nodes could be armed.
    ticks: u64,
    may_arm: bool,
    /// Each node's machine id, and the same the other way round.
    machines: BTreeMap<Name, String>,
    names: BTreeMap<String, BTreeSet<Name>>,
    unretired: BTreeSet<Name>,
}

impl Agenda {
    pub fn count_unretired(&self) -> usize {
        self.unretired.len()
    }

    pub fn names_of(&self, machine_id: &str) -> impl Iterator<Item = &Name> {
        self.names.get(machine_id).into_iter().flatten()
    }

    fn index(&mut self, name: &Name, node: Option<&Node>) {
        if node.is_some_and(|node| !node.is_retired()) {
            self.unretired.insert(name.clone());
        } else {
            self.unretired.remove(name);
        }
        let machine = node.map(|node| &node.current.machine_id);
        if self.machines.get(name) == machine {
            return;
        }
        if let Some(old) = self.machines.remove(name) {
            self.names.entry(old.clone()).or_default().remove(name);
            if self.names_of(&old).next().is_none() {
                self.names.remove(&old);
            }
        }
        if let Some(machine) = machine {
            self.machines.insert(name.clone(), machine.clone());
            self.names.entry(machine.clone()).or_default().insert(name.clone());
        }
    }
}

impl Leader {
    pub(super) fn open_agenda<'a>(&mut self, view: View<'a>, may_arm: bool) -> Vec<(&'a Name, &'a Node)> {
        let (agenda, (ticks, news)) = (&mut self.agenda, view.observer.news());
        let has_missed_news = std::mem::replace(&mut agenda.ticks, ticks) + 1 != ticks;
        if has_missed_news | (std::mem::replace(&mut agenda.may_arm, may_arm) != may_arm) {
            agenda.due = Changed::All;
        }
        let called = self.devices.doubted_epochs().chain(self.queries.contradicted_epochs());
        let called = called.filter_map(|epoch| Some(&view.observer.heard(epoch)?.name));
        news.iter().chain(called).for_each(|name| agenda.due.note(name));

        let mut nodes = Vec::new();
        for name in agenda.due.take().into_names(&view.state.nodes, &agenda.machines) {
            let found = view.state.nodes.get_key_value(&name);
            agenda.index(&name, found.map(|(_, node)| node));
            match found {
                Some(found) => nodes.push(found),
                None => self.failures.forget(&name),
            }
        }
        nodes
    }

    pub(super) fn close_agenda(&mut self, view: View, nodes: &Nodes) {
        // After a stall, nothing was decided.
        let was_stalled = view.observer.was_stalled(view.timing, view.now);
        for (name, node) in nodes {
            if was_stalled || !self.is_calm(view, name, node) {
                self.agenda.due.note(name);
            }
        }
    }

    fn is_calm(&self, view: View, name: &Name, node: &Node) -> bool {
        let (current, epoch) = (&node.current, node.current.epoch);
        let runs = current.is_running() && !node.is_retired() && !view.is_quiet(current);
        let is_well = || !self.failures.contains(epoch) && !self.kubernetes.shows_not_ready(name);
        let is_left_alone = || {
            current.held().is_none()
                && !self.proposing.is_busy_with(name)
                && view.observer.claimants_of(name, view.now).next().is_none()
                && !waits_on_the_clock(view, node)
        };
        let has_settled_power = || {
            current.power_on.is_none()
                && !self.attempts.contains_key(&epoch)
                && !self.devices.is_reading(epoch)
                && self.read_off(node).is_none()
                && node.settings.fence.iter().all(|level| view.knows_level(node, level))
        };
        let has_no_past = || {
            node.release_step().is_none()
                && !self.releases.has_run(name)
                && !node.incarnations().any(super::queries::must_be_unheard)
        };
        runs && is_well() && is_left_alone() && has_settled_power() && has_no_past()
    }
}
