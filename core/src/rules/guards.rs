//! The guards' rules: what keeps a node from being condemned. They read only the command and the state.

use std::{collections::BTreeSet, time::Duration};

use super::HealthSummary;
use crate::{
    names::{CoordinatorId, Epoch, Name},
    state::{Guard, Incarnation, Node, Reason, State},
    terms::majority,
    time::LogTime,
    version::Format,
};

pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// The cluster's health, counted once, so that many requests can be checked against it.
#[derive(Clone)]
pub struct GuardInputs {
    suspects: BTreeSet<Epoch>,
    unhealthy: BTreeSet<Epoch>,
    total: usize,
    control_plane: usize,
    control_plane_up: BTreeSet<Epoch>,
    answering: BTreeSet<CoordinatorId>,
}

impl GuardInputs {
    pub fn count(state: &State, health: &HealthSummary) -> Self {
        let mut inputs = Self {
            suspects: health.suspects.iter().copied().collect(),
            unhealthy: health.suspects.iter().chain(&health.failing).copied().collect(),
            total: 0,
            control_plane: 0,
            control_plane_up: BTreeSet::new(),
            answering: health.answering.iter().copied().collect(),
        };
        for (name, node) in state.nodes.iter().filter(|(_, node)| !node.is_retired()) {
            let current = &node.current;
            inputs.total += 1;
            inputs.control_plane += usize::from(node.is_control_plane());
            if current.awaits_proof() {
                // Condemned a moment ago, it may still answer; it will not for long.
                inputs.take_out(state, name, node);
            } else if !current.is_live() {
                inputs.unhealthy.insert(current.epoch);
            } else if node.is_control_plane() && current.is_running() && !inputs.suspects.contains(&current.epoch) {
                inputs.control_plane_up.insert(current.epoch);
            }
        }
        inputs
    }

    /// Counts a node as condemned, for the requests that follow.
    pub fn take_out(&mut self, state: &State, name: &Name, node: &Node) {
        self.unhealthy.insert(node.current.epoch);
        self.control_plane_up.remove(&node.current.epoch);
        for member in state.cluster.members.iter().filter(|member| node.hosts(name, member)) {
            self.answering.remove(&member.id);
        }
    }

    /// The first guard that holds, if any does.
    pub fn guard(&self, state: &State, name: &Name, node: &Node, reason: &Reason, clock: LogTime) -> Option<Guard> {
        let (epoch, members) = (node.current.epoch, &state.cluster.members);
        let absent = matches!(reason, Reason::Silent | Reason::Off);
        let unhealthy = self.unhealthy.len() + usize::from(!self.unhealthy.contains(&epoch));
        let answering = members.iter().filter(|member| self.answering.contains(&member.id));
        // A pair needs no majority, while the other box is there to go on.
        let survivor = state.survivor_of(node);
        let is_outlasted = answering.clone().any(|member| survivor.is_some_and(|half| half.coordinator == member.name));
        let heartbeating = !absent && !self.suspects.contains(&epoch) && !is_outlasted;
        // Nor does the box that is alone switch itself off for want of its agent.
        let is_alive = heartbeating || state.is_paired(node) && !is_outlasted;
        let hosted = answering.filter(|member| node.hosts(name, member)).count();

        if *reason == Reason::Silent && node.current.is_in_stop_grace(&state.spec.timing, clock) {
            Some(Guard::StopGrace)
        } else if state.is_paused(node) {
            Some(Guard::Maintenance)
        } else if node.description.excluded.is_some() {
            Some(Guard::Excluded)
        } else if state.spec.guards.max_unhealthy.exceeded_by(unhealthy, self.total) {
            Some(Guard::MaxUnhealthy)
        } else if heartbeating
            && self.control_plane_up.contains(&epoch)
            && self.control_plane_up.len() <= majority(self.control_plane)
        {
            Some(Guard::ControlPlaneMajority)
        } else if is_alive && hosted > 0 && self.answering.len() - hosted < majority(members.len()) {
            Some(Guard::CoordinatorMajority)
        } else if is_unhealthy(reason) && was_fenced_in_vain(node) && state.cluster.format > Format::FIRST {
            Some(Guard::NeverReady)
        } else if is_unhealthy(reason) && !node.has_trusted_level() && is_over_hourly_limit(state, node, clock) {
            Some(Guard::MaxPerHour)
        } else {
            state.spec.observe_only.then_some(Guard::ObserveOnly)
        }
    }
}

fn is_unhealthy(reason: &Reason) -> bool {
    matches!(reason, Reason::Unhealthy { .. })
}

/// A fence stays open until the Node is Ready again. Until then its taint keeps pods away, so none is left to free.
fn was_fenced_in_vain(node: &Node) -> bool {
    let open = node.past.iter().filter(|old| old.release_stage().is_some_and(|stage| !stage.is_closed()));
    open.filter_map(Incarnation::condemnation).any(|condemnation| is_unhealthy(&condemnation.reason))
}

pub(super) fn is_over_hourly_limit(state: &State, node: &Node, clock: LogTime) -> bool {
    let recent = node.condemned_at.iter().filter(|&&at| clock.since(at) < HOUR).count();
    recent >= state.spec.guards.max_per_hour as usize
}
