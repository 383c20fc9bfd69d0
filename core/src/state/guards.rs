//! The guards: what may keep a node from being condemned. They read only the entry and the state.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Node, Reason, State, Survey};
use crate::{
    message::Member,
    names::{CoordinatorId, Epoch, Name},
    terms::majority,
    time::LogTime,
};

pub(super) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Guard {
    MassSilence,
    StartGrace,
    Witnesses,
    StopGrace,
    Maintenance,
    Excluded,
    MaxUnhealthy,
    ControlPlaneMajority,
    CoordinatorMajority,
    MaxPerHour,
    ObserveOnly,
}

impl Guard {
    pub fn name(self) -> &'static str {
        match self {
            Self::MassSilence => "massSilence",
            Self::StartGrace => "startGrace",
            Self::Witnesses => "witnesses",
            Self::StopGrace => "stopGrace",
            Self::Maintenance => "maintenance",
            Self::Excluded => "excluded",
            Self::MaxUnhealthy => "maxUnhealthy",
            Self::ControlPlaneMajority => "controlPlaneMajority",
            Self::CoordinatorMajority => "coordinatorMajority",
            Self::MaxPerHour => "maxPerHour",
            Self::ObserveOnly => "observeOnly",
        }
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MassSilence => "more than maxUnhealthy of the nodes are silent at once, so silence is not counted",
            Self::StartGrace => "no coordinator has heard it since starting, and startGrace has not passed",
            Self::Witnesses => "the coordinators do not hear it, but its witnesses do",
            Self::StopGrace => "its agent stopped cleanly; stopGrace has not passed, or its Node may be Ready",
            Self::Maintenance => "it is paused for maintenance",
            Self::Excluded => "a label or annotation on its Node asks for it to be left alone",
            Self::MaxUnhealthy => "more than maxUnhealthy of the nodes are silent, failing or fenced",
            Self::ControlPlaneMajority => "it still heartbeats, and the control plane has no majority without it",
            Self::CoordinatorMajority => "it still heartbeats, and the coordinators have no majority without it",
            Self::MaxPerHour => "it was condemned maxPerHour times in the last hour, and cannot be left off",
            Self::ObserveOnly => "it would have been condemned, but the spec says observeOnly",
        })
    }
}

/// A survey, counted once, so that many charges can be judged against it.
pub struct Census {
    suspects: BTreeSet<Epoch>,
    unhealthy: BTreeSet<Epoch>,
    total: usize,
    control_plane: usize,
    control_plane_up: BTreeSet<Epoch>,
    answering: BTreeSet<CoordinatorId>,
}

impl Census {
    pub fn take(state: &State, survey: &Survey) -> Self {
        let mut census = Self {
            suspects: survey.suspects.iter().copied().collect(),
            unhealthy: survey.suspects.iter().chain(&survey.failing).copied().collect(),
            total: 0,
            control_plane: 0,
            control_plane_up: BTreeSet::new(),
            answering: survey.answering.iter().copied().collect(),
        };
        for (name, node) in state.nodes.iter().filter(|(_, node)| !node.is_retired()) {
            let it = &node.current;
            census.total += 1;
            census.control_plane += usize::from(node.is_control_plane());
            if !it.is_live() {
                census.unhealthy.insert(it.epoch);
                // Condemned a moment ago, it may still answer; it will not for long.
                if it.fence.is_none() {
                    census.take_out(state, name, node);
                }
            } else if node.is_control_plane() && it.is_running() && !census.suspects.contains(&it.epoch) {
                census.control_plane_up.insert(it.epoch);
            }
        }
        census
    }

    /// Counts a node as condemned, for the charges that follow.
    pub fn take_out(&mut self, state: &State, name: &Name, node: &Node) {
        self.unhealthy.insert(node.current.epoch);
        self.control_plane_up.remove(&node.current.epoch);
        for member in state.members.iter().filter(|member| runs_on(member, name, node)) {
            self.answering.remove(&member.id);
        }
    }

    /// The first guard that holds, if any does.
    pub fn guard(&self, state: &State, name: &Name, node: &Node, reason: &Reason, clock: LogTime) -> Option<Guard> {
        let (it, guards) = (&node.current, &state.spec.guards);
        let absent = matches!(reason, Reason::Silent | Reason::Off);
        let unhealthy = self.unhealthy.len() + usize::from(!self.unhealthy.contains(&it.epoch));
        let heartbeating = !absent && !self.suspects.contains(&it.epoch);
        let hosted = state.members.iter().filter(|it| self.answering.contains(&it.id) && runs_on(it, name, node));
        let hosted = hosted.count();

        if absent && it.is_in_stop_grace(&state.spec.timing, clock) {
            Some(Guard::StopGrace)
        } else if state.is_paused(node) {
            Some(Guard::Maintenance)
        } else if node.description.excluded.is_some() {
            Some(Guard::Excluded)
        } else if guards.max_unhealthy.exceeded_by(unhealthy, self.total) {
            Some(Guard::MaxUnhealthy)
        } else if heartbeating
            && self.control_plane_up.contains(&it.epoch)
            && self.control_plane_up.len() <= majority(self.control_plane)
        {
            Some(Guard::ControlPlaneMajority)
        } else if heartbeating && hosted > 0 && self.answering.len() - hosted < majority(state.members.len()) {
            Some(Guard::CoordinatorMajority)
        } else if matches!(reason, Reason::Unhealthy { .. })
            && !node.has_trusted_level()
            && state.is_over_hourly_limit(node, clock)
        {
            Some(Guard::MaxPerHour)
        } else {
            state.spec.observe_only.then_some(Guard::ObserveOnly)
        }
    }
}

/// Whether a coordinator shares a host with this node: it has its name, or one of its addresses.
pub fn runs_on(member: &Member, name: &Name, node: &Node) -> bool {
    fn host(address: &str) -> Option<&str> {
        let (host, _port) = address.rsplit_once(':')?;
        (!host.starts_with("127.") && host != "[::1]" && host != "localhost").then_some(host)
    }
    let shared = |mine| node.current.facts.addresses.iter().any(|theirs| host(theirs) == Some(mine));
    member.name == *name || member.addresses.iter().filter_map(|address| host(address)).any(shared)
}

impl State {
    pub fn is_paused(&self, node: &Node) -> bool {
        self.pause.is_some() || node.pause.is_some()
    }

    pub(super) fn is_over_hourly_limit(&self, node: &Node, clock: LogTime) -> bool {
        let recent = node.condemned_at.iter().filter(|&&at| clock.since(at) < HOUR).count();
        recent >= self.spec.guards.max_per_hour as usize
    }

    /// The armed, unfenced nodes whose lease proof would lose its majority of coordinators without this one.
    pub fn nodes_that_need(&self, id: CoordinatorId) -> Vec<&Name> {
        let stays = |other: &&CoordinatorId| **other != id && self.members.iter().any(|member| member.id == **other);
        let needs = |set: &[CoordinatorId]| set.contains(&id) && set.iter().filter(stays).count() < majority(set.len());
        let unfenced = self.nodes.iter().filter(|(_, node)| node.current.fence.is_none() && !node.current.forgotten);
        let needy = unfenced.filter(|(_, node)| node.current.in_force().any(|terms| needs(&terms.coordinators)));
        needy.map(|(name, _)| name).collect()
    }
}
