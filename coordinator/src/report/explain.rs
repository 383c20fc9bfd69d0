//! `picket explain`: the story of the last decision about one node.

use picket_core::{
    names::Name,
    rules::Refusal,
    state::{Cluster, Incarnation, Node, Phase, ReleaseStage},
};
use picket_proto::clock;
use serde::{Deserialize, Serialize};

use super::{Event, grounds, node::Viewpoint, seconds, status::NodeStatus, timestamp, wire_event};
use crate::{device_checks::DeviceChecks, engine::Engine};

const MOST_EVENTS: usize = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub stale: bool,
    /// As it is now, with any guard that holds.
    pub node: NodeStatus,
    /// The last fence, of this epoch or an earlier one.
    pub fence: Option<FenceStory>,
    /// Whether the watchdog caused the reset that began this boot. Absent on a machine without one.
    pub watchdog_caused_last_reset: Option<bool>,
    /// Since the admission of the fenced epoch, or of this one.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FenceStory {
    pub epoch: u64,
    pub reason: Option<String>,
    /// What failed, or who asked.
    pub cause: Option<String>,
    pub condemned_at: Option<String>,
    /// Who had heard it, and how long before it was condemned.
    pub heard: Vec<Heard>,
    pub proof: Option<String>,
    /// What the proof rests on, in sentences. Their times count back from `fencedAt`.
    #[serde(default)]
    pub grounds: Vec<String>,
    pub fenced_at: Option<String>,
    /// Why no later boot can have started a pod before they were marked.
    pub evidence: Option<String>,
    pub evidence_grounds: Option<String>,
    /// As `namespace/name`.
    pub pods: Vec<String>,
    pub released_at: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heard {
    pub by: Name,
    /// `coordinator` or `witness`.
    pub role: String,
    /// Absent if it had not heard the node since it started.
    pub seconds_before: Option<f64>,
}

pub fn explain(
    engine: &Engine,
    device_checks: &DeviceChecks,
    name: &Name,
    confirmed: bool,
) -> Result<Explanation, Refusal> {
    let findings = device_checks.findings_by_level();
    engine.read(|me, leader| {
        let node = me.state.node(name)?;
        let fenced = node.incarnations().rfind(|incarnation| incarnation.phase() > Phase::Admitted);
        let since = Some(fenced.unwrap_or(&node.current).epoch);
        let about = me.state.history.after(0).filter(|event| event.node.as_ref() == Some(name) && event.epoch >= since);
        let mut events: Vec<_> = about.rev().take(MOST_EVENTS).map(|event| wire_event(event).into()).collect();
        events.reverse();
        Ok(Explanation {
            stale: !confirmed,
            node: Viewpoint { me, leader, findings: &findings, now: clock::now() }.node(name, node),
            fence: fenced.map(|incarnation| story(incarnation, node, &me.state.cluster)),
            watchdog_caused_last_reset: node.current.facts.watchdog.as_ref().map(|watchdog| watchdog.caused_last_reset),
            events,
        })
    })
}

pub(super) fn story(incarnation: &Incarnation, node: &Node, cluster: &Cluster) -> FenceStory {
    let (condemnation, fence, stage) = (incarnation.condemnation(), incarnation.fence(), incarnation.release_stage());
    let release = stage.and_then(ReleaseStage::release);
    let heard = condemnation.iter().flat_map(|condemnation| &condemnation.heard).map(|grantor| Heard {
        by: grantor.name.clone(),
        role: if grantor.witness { "witness" } else { "coordinator" }.into(),
        seconds_before: grantor.ago.map(seconds),
    });
    FenceStory {
        epoch: incarnation.epoch.0,
        reason: condemnation.map(|condemnation| condemnation.reason.name().into()),
        cause: condemnation.and_then(|condemnation| condemnation.reason.cause()).map(String::from),
        condemned_at: condemnation.map(|condemnation| timestamp(condemnation.at)),
        heard: heard.collect(),
        proof: fence.map(|fence| fence.proof.name().into()),
        grounds: fence.map(|fence| grounds::of_proof(&fence.proof, node, cluster)).unwrap_or_default(),
        fenced_at: fence.map(|fence| timestamp(fence.at)),
        evidence: release.map(|release| release.evidence.name().into()),
        evidence_grounds: release.map(|release| grounds::of_evidence(&release.evidence, node)),
        pods: release.iter().flat_map(|release| &release.pods).map(ToString::to_string).collect(),
        released_at: stage.and_then(ReleaseStage::released_at).map(timestamp),
    }
}
