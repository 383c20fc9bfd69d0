//! `picket status`: the cluster as one coordinator sees it.

use std::{collections::BTreeSet, fmt};

use picket_core::{
    names::Name,
    rules::Refusal,
    state::{Guard, Phase},
    terms::Mode,
    version::Format,
};
use picket_proto::clock;
use serde::{Deserialize, Serialize};

use super::{
    node::Viewpoint,
    pair::{PairStatus, pair},
    timings::NodeTimings,
    words,
};
use crate::{device_checks::DeviceChecks, engine::Engine};

/// Of a coordinator or an agent that does not say.
fn first_format() -> u32 {
    Format::FIRST.0
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: Name,
    pub leader: Option<Name>,
    pub answered_by: Name,
    /// The Raft term that it is in.
    #[serde(default)]
    pub term: u64,
    /// What the cluster speaks. It rises once every coordinator speaks a later one.
    #[serde(default = "first_format")]
    pub format: u32,
    /// No quorum confirmed this. It is one coordinator's copy, and may be out of date.
    pub stale: bool,
    pub kubernetes: bool,
    pub observe_only: bool,
    pub pause: Option<PauseStatus>,
    /// A guard that holds for the whole cluster.
    pub guard: Option<GuardName>,
    pub coordinators: Vec<CoordinatorStatus>,
    /// Absent unless the spec asks for one, or there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<PairStatus>,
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
    /// What it runs, and the latest format that this speaks. Of another than itself, only the leader knows.
    pub version: Option<String>,
    pub format: Option<u32>,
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
    #[serde(with = "words::phase")]
    pub state: Phase,
    /// When it came to that state.
    pub since: Option<String>,
    pub epoch: u64,
    pub machine_id: String,
    pub boot_id: String,
    pub admitted_at: String,
    pub version: String,
    /// The latest that its agent speaks, if it has been heard.
    pub format: Option<u32>,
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
    #[serde(with = "words::mode")]
    pub watchdog: Mode,
    /// The mode that it has been offered, and may already be in.
    #[serde(with = "words::optional_mode")]
    pub offered: Option<Mode>,
    /// The terms in force are the ones that the spec calls for.
    pub settled: bool,
    /// Why the watchdog is not used, or not armed.
    pub watchdog_problem: Option<String>,
    pub boot_gate: bool,
    /// Which of `power` and `lease` could prove it dead now.
    pub proofs: Vec<String>,
    /// Absent from the status of 0.1.0.
    pub timings: Option<NodeTimings>,
    pub devices: Vec<DeviceStatus>,
    /// Two machines have run with its name and machine id.
    #[serde(default)]
    pub cloned: bool,
    /// The UUIDs, serials and instance ids that another node reports too.
    #[serde(default)]
    pub shared_identities: Vec<String>,

    /// What keeps it from being condemned, or from being switched on again.
    pub guard: Option<GuardName>,
    /// What refused the last request to fence it.
    pub refused: Option<GuardName>,
    pub reason: Option<String>,
    pub proof: Option<String>,
    /// It ran after its proof, and its release waits for `picket confirm`.
    pub halted: bool,
    /// Its pods stay until `picket confirm`, or until it boots again.
    #[serde(default)]
    pub lacks_evidence: bool,
    pub left_off: bool,
    /// Something is in its way, which `waiting_for` names. Otherwise that only says what comes next.
    #[serde(default)]
    pub stuck: bool,
    /// Every node that is not admitted has one.
    pub waiting_for: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub device: String,
    /// During this epoch. Until then its "off" proves nothing.
    pub seen_on: bool,
    pub distrusted: bool,
    /// Its identity is another node's too, so it is not used.
    #[serde(default)]
    pub shared: bool,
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
        match Guard::ALL.into_iter().find(|guard| guard.name() == self.name()) {
            Some(guard) => guard.fmt(f),
            None => f.write_str("a later version of `picket` can say why"),
        }
    }
}

impl Status {
    /// Who runs what, if they do not all run the same. Agents are counted, since there may be thousands.
    pub fn mixed_versions(&self) -> Option<String> {
        let coordinators = self
            .coordinators
            .iter()
            .filter_map(|member| Some(((member.version.as_deref(), member.format?), &member.name)));
        let running = self.nodes.iter().filter(|node| node.state == Phase::Admitted && !node.retired);
        let agents: Vec<_> = running.filter_map(|node| Some((Some(&*node.version), node.format?))).collect();
        let builds: BTreeSet<_> = coordinators.clone().map(|(build, _)| build).chain(agents.iter().copied()).collect();
        let describe = |&build: &(Option<&str>, u32)| {
            let mut who: Vec<_> =
                coordinators.clone().filter(|(theirs, _)| *theirs == build).map(|(_, name)| name.to_string()).collect();
            match agents.iter().filter(|theirs| **theirs == build).count() {
                0 => {}
                1 => who.push("1 agent".into()),
                count => who.push(format!("{count} agents")),
            }
            format!("{} (format {}) on {}", build.0.unwrap_or("an earlier release"), build.1, who.join(", "))
        };
        (builds.len() > 1).then(|| builds.iter().map(describe).collect::<Vec<_>>().join("; "))
    }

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
    /// `distrusted`, `shared`, `unreachable` or `mismatch`.
    pub fn fault(&self) -> Option<String> {
        let fault = self.health.clone().filter(|health| !matches!(&**health, "verified" | "answers"));
        match self {
            Self { distrusted: true, .. } => Some("distrusted".into()),
            Self { shared: true, .. } => Some("shared".into()),
            _ => fault,
        }
    }
}

/// `confirmed` says that a ReadIndex has just passed.
pub fn status(engine: &Engine, device_checks: &DeviceChecks, confirmed: bool) -> Status {
    let (raft, findings) = (engine.raft().watch().borrow().clone(), device_checks.findings_by_level());
    let (term, pair) = (engine.raft().progress().term, pair(engine));
    engine.read(|me, leader| {
        let (state, now) = (&me.state, clock::now());
        let view = Viewpoint { me, leader, findings: &findings, now };
        let build = |id| if id == me.id { Some(&me.build) } else { leader?.build_of(me, id) };
        let coordinators = raft.members.iter().map(|member| CoordinatorStatus {
            version: build(member.id).and_then(|build| build.version.clone()),
            format: build(member.id).map(|build| build.format.0),
            name: member.name.clone(),
            id: member.id.to_string(),
            addresses: member.addresses.clone(),
            voter: member.voter,
            leader: confirmed && raft.leader == Some(member.id),
            answering: leader.filter(|_| confirmed).and_then(|leader| leader.answers(me, member.id, now)),
        });
        let claims = me.observer().claimants(now).filter_map(|(name, claimant)| {
            let why = state.nodes.get(name)?.way_in(&claimant.claim, view.clock());
            let waiting_for = why.err().unwrap_or(Refusal::HolderNotSilent).to_string();
            Some(ClaimStatus { name: name.clone(), machine_id: claimant.claim.machine_id.clone(), waiting_for })
        });
        let known = state.nodes.iter().filter(|(_, node)| !node.current.is_forgotten());
        Status {
            cluster: engine.credentials().identity().cluster.clone(),
            leader: confirmed.then(|| engine.name().clone()),
            answered_by: engine.name().clone(),
            term,
            format: state.cluster.format.0,
            stale: !confirmed,
            kubernetes: me.has_kubeconfig || state.cluster.kubernetes,
            observe_only: state.spec.observe_only,
            pause: view.pause(&state.cluster.pause),
            guard: me.observer().mass_silence().then(|| Guard::MassSilence.into()),
            coordinators: coordinators.collect(),
            pair,
            witnesses: state.cluster.panel.clone(),
            nodes: known.map(|(name, node)| view.node(name, node)).collect(),
            absent: state.spec.listed().filter(|name| !state.nodes.contains_key(name)).cloned().collect(),
            claims: claims.collect(),
        }
    })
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
