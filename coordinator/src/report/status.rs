//! `picket status`: the cluster as one coordinator sees it.

use std::{collections::BTreeMap, fmt};

use picket_core::{
    coordinator::Coordinator,
    leader::Leader,
    names::Name,
    state::{Guard, Node, Pause, Phase},
    terms::Mode,
    time::Instant,
};
use picket_proto::clock;
use serde::{Deserialize, Serialize};

use super::{seconds, timestamp, word};
use crate::{
    engine::Engine,
    standing::{Finding, Standing},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: Name,
    pub leader: Option<Name>,
    pub answered_by: Name,
    /// The Raft term that it is in.
    #[serde(default)]
    pub term: u64,
    /// No quorum confirmed this. It is one coordinator's copy, and may be out of date.
    pub stale: bool,
    pub kubernetes: bool,
    pub observe_only: bool,
    pub pause: Option<PauseStatus>,
    /// A guard that holds for the whole cluster.
    pub guard: Option<GuardName>,
    pub coordinators: Vec<CoordinatorStatus>,
    pub witnesses: Vec<Name>,
    pub nodes: Vec<NodeStatus>,
    /// Nodes that the spec lists, and whose agents were never admitted.
    pub absent: Vec<Name>,
    /// Agents that ask for a name which they cannot have yet.
    pub claims: Vec<ClaimStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CoordinatorStatus {
    pub name: Name,
    pub id: String,
    pub addresses: Vec<String>,
    pub voter: bool,
    pub leader: bool,
    /// Only the leader knows.
    pub answering: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PauseStatus {
    pub by: String,
    pub seconds_left: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimStatus {
    pub name: Name,
    pub machine_id: String,
    pub waiting_for: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: Name,
    pub state: Phase,
    pub epoch: u64,
    pub machine_id: String,
    pub boot_id: String,
    pub admitted_at: String,
    pub version: String,
    pub zone: Option<String>,
    pub control_plane: bool,
    pub witness: bool,

    /// It has missed two heartbeats.
    pub suspect: bool,
    pub last_heard_seconds: Option<f64>,
    /// The local checks that fail.
    pub failing: Option<String>,
    pub stopped: bool,
    pub retired: bool,
    pub pause: Option<PauseStatus>,

    /// The mode that the agent has acknowledged.
    pub watchdog: Mode,
    /// The mode that it has been offered, and may already be in.
    pub offered: Option<Mode>,
    /// The terms in force are the ones that the spec calls for.
    pub settled: bool,
    /// Why the watchdog is not used, or not armed.
    pub watchdog_problem: Option<String>,
    pub boot_gate: bool,
    /// Which of `power` and `lease` could prove it dead now.
    pub proofs: Vec<String>,
    pub devices: Vec<DeviceStatus>,

    /// What keeps it from being condemned, or from being switched on again.
    pub guard: Option<GuardName>,
    /// What refused the last request to fence it.
    pub refused: Option<GuardName>,
    pub reason: Option<String>,
    pub proof: Option<String>,
    /// It ran after its proof, and its release waits for `picket confirm`.
    pub halted: bool,
    pub left_off: bool,
    pub waiting_for: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub device: String,
    /// During this epoch. Until then its "off" proves nothing.
    pub seen_on: bool,
    pub distrusted: bool,
    /// The answering coordinator's last standing check: `verified`, `answers`, or a fault.
    pub health: Option<String>,
    pub detail: Option<String>,
}

/// Only a name, so that this version can read the status of a later one, which may have more guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuardName(String);

impl GuardName {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl From<Guard> for GuardName {
    fn from(guard: Guard) -> Self {
        Self(guard.name().into())
    }
}

impl fmt::Display for GuardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match serde_json::from_value::<Guard>(self.name().into()) {
            Ok(guard) => guard.fmt(f),
            Err(_) => f.write_str("a later version of `picket` can say why"),
        }
    }
}

impl Status {
    /// Whether only an operator could prove this node dead, although nobody asked for that.
    pub fn is_unprotected(&self, node: &NodeStatus) -> bool {
        let resting = self.observe_only || self.pause.is_some() || node.pause.is_some() || node.stopped;
        node.state == Phase::Admitted && node.proofs.is_empty() && !resting
    }
}

impl NodeStatus {
    pub fn is_up(&self) -> bool {
        self.state == Phase::Admitted && !self.suspect && !self.stopped
    }
}

impl DeviceStatus {
    /// `distrusted`, `unreachable` or `mismatch`.
    pub fn fault(&self) -> Option<String> {
        let fault = self.health.clone().filter(|health| !matches!(&**health, "verified" | "answers"));
        if self.distrusted { Some("distrusted".into()) } else { fault }
    }
}

/// What is needed to describe any node.
pub(super) struct Viewpoint<'a> {
    pub me: &'a Coordinator,
    pub leader: Option<&'a Leader>,
    pub findings: &'a Findings,
    pub now: Instant,
}

pub(super) type Findings = BTreeMap<(Name, String), Finding>;

pub(super) fn findings(standing: &Standing) -> Findings {
    standing.findings().into_iter().map(|it| ((it.node.clone(), it.device.clone()), it)).collect()
}

/// `confirmed` says that a ReadIndex has just passed.
pub fn status(engine: &Engine, standing: &Standing, confirmed: bool) -> Status {
    let (raft, findings) = (engine.raft().watch().borrow().clone(), findings(standing));
    let term = engine.raft().progress().term;
    engine.read(|me, leader| {
        let (state, now) = (&me.state, clock::now());
        let view = Viewpoint { me, leader, findings: &findings, now };
        let coordinators = raft.members.iter().map(|member| CoordinatorStatus {
            name: member.name.clone(),
            id: member.id.to_string(),
            addresses: member.addresses.clone(),
            voter: member.voter,
            leader: confirmed && raft.leader == Some(member.id),
            answering: leader.filter(|_| confirmed).and_then(|leader| leader.answers(me, member.id, now)),
        });
        let claims = me.observer().claimants(now).filter_map(|(name, claimant)| {
            let why = state.nodes.get(name)?.way_in(&claimant.claim, view.clock());
            let waiting_for = why.err().unwrap_or("the earlier boot must have been silent for `silence`").into();
            Some(ClaimStatus { name: name.clone(), machine_id: claimant.claim.machine_id.clone(), waiting_for })
        });
        let known = state.nodes.iter().filter(|(_, node)| !node.current.forgotten);
        Status {
            cluster: engine.credentials().identity().cluster.clone(),
            leader: confirmed.then(|| engine.name().clone()),
            answered_by: engine.name().clone(),
            term,
            stale: !confirmed,
            kubernetes: engine.has_kubernetes(),
            observe_only: state.spec.observe_only,
            pause: view.pause(&state.pause),
            guard: me.observer().mass_silence().then(|| Guard::MassSilence.into()),
            coordinators: coordinators.collect(),
            witnesses: state.panel.clone(),
            nodes: known.map(|(name, node)| view.node(name, node)).collect(),
            absent: state.spec.listed().filter(|name| !state.nodes.contains_key(name)).cloned().collect(),
            claims: claims.collect(),
        }
    })
}

impl Viewpoint<'_> {
    fn clock(&self) -> picket_core::time::LogTime {
        self.leader.and_then(|leader| leader.clock(self.now)).unwrap_or(self.me.state.clock)
    }

    fn pause(&self, pause: &Option<Pause>) -> Option<PauseStatus> {
        pause.as_ref().map(|it| PauseStatus { by: it.by.clone(), seconds_left: it.until.since(self.clock()).as_secs() })
    }

    pub fn node(&self, name: &Name, node: &Node) -> NodeStatus {
        let (state, it) = (&self.me.state, &node.current);
        let heard = self.me.observer().heard(it.epoch);
        let suspect = it.is_running() && heard.is_none_or(|heard| heard.is_suspect(&state.spec.timing, self.now));
        let silence = self.me.observer().silence(it.epoch, self.now).filter(|silence| silence.ever);
        let report = heard.and_then(|heard| heard.report()).filter(|_| it.is_running() && !suspect);
        let device = |device: String| {
            let finding = self.findings.get(&(name.clone(), device.clone()));
            DeviceStatus {
                seen_on: it.seen_on.contains_key(&device),
                distrusted: node.distrusted.contains(&device),
                health: finding.map(|finding| word(&finding.health)),
                detail: finding.and_then(|finding| finding.detail.clone()),
                device,
            }
        };
        let devices: Vec<_> = node.settings.fence.iter().map(|level| device(level.key())).collect();
        let works = |it: &DeviceStatus| it.seen_on && it.fault().is_none();
        let proofs = [("power", devices.iter().any(works)), ("lease", it.is_armed())];
        let halted = node.incarnations().any(|it| it.halted);
        let unproved = it.phase == Phase::Condemned && !it.is_armed() && node.settings.fence.is_empty();
        let waiting_for = if halted {
            Some("it ran after its proof; check the machine, then run `picket confirm`".into())
        } else if unproved {
            Some("it has no power device and is not armed; reboot it, or switch it off and run `picket confirm`".into())
        } else {
            self.leader.and_then(|leader| leader.obstacle(name, node))
        };
        let problems = [&it.watchdog_error, &it.facts.watchdog_problem, &it.facts.cannot_arm];
        NodeStatus {
            name: name.clone(),
            state: it.phase,
            epoch: it.epoch.0,
            machine_id: it.machine_id.clone(),
            boot_id: it.boot_id.clone(),
            admitted_at: timestamp(it.admitted_at),
            version: it.facts.version.clone(),
            zone: node.zone().map(String::from),
            control_plane: node.is_control_plane(),
            witness: state.panel.contains(name),
            suspect,
            last_heard_seconds: silence.map(|silence| seconds(silence.plain)),
            failing: report.and_then(|report| report.failing.as_ref()).map(|failing| failing.what.clone()),
            stopped: it.is_live() && it.stopped.is_some(),
            retired: node.is_retired(),
            pause: self.pause(&node.pause),
            watchdog: it.terms.mode,
            offered: it.offer.as_ref().map(|offer| offer.mode),
            settled: it.offer.is_none()
                && (!it.is_running() || it.settled && state.next_terms(node, state.wanted_mode(node)).is_none()),
            watchdog_problem: problems.into_iter().find_map(Clone::clone),
            boot_gate: it.facts.gate_timeout.is_some(),
            proofs: proofs.into_iter().filter(|(_, ready)| *ready).map(|(proof, _)| proof.into()).collect(),
            devices,
            guard: it.held.or(it.left_off.then_some(Guard::MaxPerHour)).map(Into::into),
            refused: it.refused.map(Into::into),
            reason: it.condemnation.as_ref().map(|condemnation| condemnation.reason.name().into()),
            proof: it.fence.as_ref().map(|fence| fence.proof.name().into()),
            halted,
            left_off: it.left_off,
            waiting_for,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_of_a_later_version_is_read() {
        let read = |json| serde_json::from_str::<GuardName>(json).unwrap();
        assert_eq!(read("\"maintenance\"").to_string(), Guard::Maintenance.to_string());
        assert_eq!(read("\"tides\"").name(), "tides");
    }
}
