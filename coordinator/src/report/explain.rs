//! `picket explain`: the story of the last decision about one node.

use picket_core::{
    names::Name,
    state::{Incarnation, Reason, Refusal},
};
use picket_proto::clock;
use serde::{Deserialize, Serialize};

use super::{
    Event, seconds,
    status::{NodeStatus, Viewpoint, findings},
    timestamp, wire_event,
};
use crate::{engine::Engine, standing::Standing};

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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub fenced_at: Option<String>,
    /// Why no later boot can have started a pod before they were marked.
    pub evidence: Option<String>,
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

pub fn explain(engine: &Engine, standing: &Standing, name: &Name, confirmed: bool) -> Result<Explanation, Refusal> {
    let findings = findings(standing);
    engine.read(|me, leader| {
        let node = me.state.node(name)?;
        let fenced = node.incarnations().rfind(|it| it.condemnation.is_some() || it.fence.is_some());
        let since = Some(fenced.unwrap_or(&node.current).epoch);
        let about = me.state.history.after(0).filter(|event| event.node.as_ref() == Some(name) && event.epoch >= since);
        let mut events: Vec<_> = about.rev().take(MOST_EVENTS).map(|event| wire_event(event).into()).collect();
        events.reverse();
        Ok(Explanation {
            stale: !confirmed,
            node: Viewpoint { me, leader, findings: &findings, now: clock::now() }.node(name, node),
            fence: fenced.map(story),
            watchdog_caused_last_reset: node.current.facts.watchdog.as_ref().map(|it| it.caused_last_reset),
            events,
        })
    })
}

fn story(it: &Incarnation) -> FenceStory {
    let (condemnation, release) = (it.condemnation.as_ref(), it.release.as_ref());
    let heard = condemnation.iter().flat_map(|it| &it.hearings).map(|hearing| Heard {
        by: hearing.name.clone(),
        role: if hearing.witness { "witness" } else { "coordinator" }.into(),
        seconds_before: hearing.ago.map(seconds),
    });
    FenceStory {
        epoch: it.epoch.0,
        reason: condemnation.map(|it| it.reason.name().into()),
        cause: condemnation.and_then(|it| match &it.reason {
            Reason::Unhealthy { what: cause } | Reason::Requested { by: cause } => Some(cause.clone()),
            Reason::Silent | Reason::Off => None,
        }),
        condemned_at: condemnation.map(|it| timestamp(it.at)),
        heard: heard.collect(),
        proof: it.fence.as_ref().map(|fence| fence.proof.name().into()),
        fenced_at: it.fence.as_ref().map(|fence| timestamp(fence.at)),
        evidence: release.map(|release| release.evidence.name().into()),
        pods: release.iter().flat_map(|it| &it.pods).map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect(),
        released_at: it.released_at.map(timestamp),
    }
}
