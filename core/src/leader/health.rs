//! What to make of a node that heartbeats, but fails a check or is NotReady.

use std::{collections::BTreeMap, time::Duration};

use super::{Leader, Nodes, View, decide::Finding};
use crate::{
    common_event::{CommonEvents, Trouble},
    names::{Epoch, Name},
    observer::Heard,
    state::{Guard, Node, Reason},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Failures {
    /// Each began when this leader first saw it in a node that it heard. Who else failed before then is not known.
    troubles: BTreeMap<Epoch, Trouble>,
    widespread: bool,
    common_events: CommonEvents,
    /// Of the boots that are within `startGrace`, those whose Node has been Ready.
    started: BTreeMap<Name, Epoch>,
}

impl Failures {
    pub fn contains(&self, epoch: Epoch) -> bool {
        self.troubles.contains_key(&epoch)
    }

    pub fn forget(&mut self, name: &Name) {
        self.started.remove(name);
    }
}

impl Leader {
    pub(super) fn follow_failures(&mut self, view: View, nodes: &Nodes) {
        let mut troubles = BTreeMap::new();
        for &(name, node) in nodes {
            let epoch = node.current.epoch;
            let had_started = self.failures.started.remove(name) == Some(epoch);
            let runs = node.current.is_running() && !node.is_retired();
            let Some(heard) = view.observer.heard(epoch).filter(|_| runs) else { continue };
            let known = self.failures.troubles.get(&epoch).copied();
            // A write that fails stops the count of NotReady, and is no recovery.
            let stays_not_ready = known.is_some() && self.kubernetes.shows_not_ready(name);
            let is_failing = stays_not_ready || self.failing_check(view, name, node, heard).is_some();
            if is_failing && view.was_heard_lately(&node.current) {
                troubles.insert(epoch, known.unwrap_or(Trouble { began: view.now, running: true }));
            }
            if is_young(view, heard) && (had_started || self.kubernetes.has_started(name, node)) {
                self.failures.started.insert(name.clone(), epoch);
            }
        }
        let (failures, total) = (&mut self.failures, self.agenda.count_unretired());
        failures.widespread = view.state.spec.guards.max_unhealthy.exceeded_by(troubles.len(), total);
        failures.common_events.follow(&troubles, failures.widespread, view.timing.unhealthy_after, view.now);
        failures.troubles = troubles;
    }

    /// What is failing, and for how long.
    fn failing_check(&self, view: View, name: &Name, node: &Node, heard: &Heard) -> Option<(String, Duration)> {
        let report = heard.report().filter(|report| report.gate_open && !report.stopping)?;
        let local = report.failing.as_ref().map(|failing| (failing.what.clone(), failing.lasted));
        let not_ready = self.kubernetes.not_ready_for(name, view.now).filter(|_| node.settings.checks.node_ready);
        let not_ready = not_ready.map(|lasted| ("its Node is NotReady".to_owned(), lasted));
        local.into_iter().chain(not_ready).max_by_key(|(_, lasted)| *lasted)
    }

    pub(super) fn check_health(&self, view: View, name: &Name, node: &Node, heard: &Heard) -> Finding {
        let (epoch, timing) = (node.current.epoch, view.timing);
        let Some(trouble) = self.failures.troubles.get(&epoch) else { return Finding::Nothing };
        let Some((what, lasted)) = self.failing_check(view, name, node, heard) else { return Finding::Nothing };
        let lasted = lasted.min(view.now.since(trouble.began));

        let is_starting =
            self.has_kubernetes(view) && is_young(view, heard) && !self.failures.started.contains_key(name);
        let grace = timing.start_grace.max(timing.unhealthy_after);
        if lasted < timing.unhealthy_after {
            Finding::Nothing
        } else if self.kubernetes.shutting_down_for(name, node, view.now).is_some_and(|span| span < timing.stop_grace) {
            Finding::Held(Guard::StopGrace)
        } else if self.failures.widespread {
            Finding::Held(Guard::MaxUnhealthy)
        } else if is_starting
            || self.failures.common_events.grace_spent(epoch, view.now).is_some_and(|spent| spent < grace)
        {
            Finding::Held(Guard::StartGrace)
        } else {
            Finding::Condemn(Reason::Unhealthy { what: format!("{what}, for {} s", lasted.as_secs()) }, None)
        }
    }
}

/// Whether its kubelet was let start less than `startGrace` ago, for all that this coordinator knows.
fn is_young(view: View, heard: &Heard) -> bool {
    heard.gate_open_since.is_some_and(|opened| view.now.since(opened) < view.timing.start_grace)
}
