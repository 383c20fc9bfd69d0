//! What `picket report` needs beside `status`, `doctor` and the events.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use picket_core::{
    names::Name,
    state::{Kind, Phase, State},
};
use picket_fence_drivers::Description;
use picket_spec::{Device, Level};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    explain::{FenceStory, story},
    timestamp,
};
use crate::engine::Engine;

/// Devices that are asked at once, the time that each has, and the time that all have.
const AT_ONCE: usize = 8;
const EACH: Duration = Duration::from_secs(15);
const ALL: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dossier {
    pub spec: serde_json::Value,
    pub machines: Vec<Machine>,
    pub devices: Vec<DescribedDevice>,
    /// Oldest first.
    pub fences: Vec<Fence>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub node: Name,
    pub virtual_machine: bool,
    /// What its driver calls it.
    pub watchdog: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribedDevice {
    pub node: Name,
    pub device: String,
    #[serde(flatten)]
    pub description: Description,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub node: Name,
    /// The state no longer holds this fence, so it is told from its events.
    pub abridged: bool,
    #[serde(flatten)]
    pub story: FenceStory,
}

pub async fn dossier(engine: &Engine) -> Dossier {
    let (spec, machines, fences, devices) = engine.read(|me, _| {
        let state = &me.state;
        (state.spec.clone(), machines(state), fences(state), devices(state))
    });
    let end = Instant::now() + ALL;
    let describe = |(node, device): (Name, Device)| async move {
        let answer = match Instant::now() {
            now if now < end => engine.drivers().describe(&device, end.min(now + EACH)).await,
            _ => Err("there was no time left to ask it".into()),
        };
        let error = answer.as_ref().err().cloned();
        DescribedDevice { node, device: device.to_string(), description: answer.unwrap_or_default(), error }
    };
    let mut devices: Vec<_> = stream::iter(devices).map(describe).buffer_unordered(AT_ONCE).collect().await;
    devices.sort_by(|one, other| (&one.node, &one.device).cmp(&(&other.node, &other.device)));
    Dossier { spec: serde_json::to_value(spec.resolved()).unwrap_or_default(), machines, devices, fences }
}

fn machines(state: &State) -> Vec<Machine> {
    let all = state.nodes.iter().map(|(name, node)| Machine {
        node: name.clone(),
        virtual_machine: node.current.facts.virtual_machine,
        watchdog: node.current.facts.watchdog.as_ref().map(|watchdog| watchdog.identity.clone()),
    });
    all.collect()
}

/// Of every node that is admitted or listed.
fn devices(state: &State) -> Vec<(Name, Device)> {
    let admitted = state.nodes.iter().filter(|(_, node)| !node.is_retired());
    let admitted = admitted.map(|(name, node)| (name, node.settings.fence.clone()));
    let absent = state.spec.listed().filter(|name| !state.nodes.contains_key(name));
    let absent = absent.map(|name| (name, state.spec.node(name, None).fence));
    let mut devices = Vec::new();
    for (name, levels) in admitted.chain(absent) {
        devices.extend(levels.iter().flat_map(Level::devices).map(|device| (name.clone(), device.clone())));
    }
    devices
}

fn fences(state: &State) -> Vec<Fence> {
    let mut fences = BTreeMap::new();
    for (name, node) in &state.nodes {
        for incarnation in node.incarnations().filter(|incarnation| incarnation.phase() > Phase::Admitted) {
            let story = story(incarnation, node, &state.cluster);
            fences.insert((name, story.epoch), Fence { node: name.clone(), abridged: false, story });
        }
    }
    let whole: BTreeSet<_> = fences.keys().copied().collect();
    let steps = [Kind::Condemned, Kind::Fenced, Kind::Releasing, Kind::Released];
    for event in state.history.after(0).filter(|event| steps.contains(&event.kind)) {
        let Some((name, epoch)) = event.node.as_ref().zip(event.epoch.map(|epoch| epoch.0)) else { continue };
        if whole.contains(&(name, epoch)) {
            continue;
        }
        let new = || Fence { node: name.clone(), abridged: true, story: FenceStory { epoch, ..FenceStory::default() } };
        let story = &mut fences.entry((name, epoch)).or_insert_with(new).story;
        let (value, detail, at) = (event.value.clone(), event.detail.clone(), Some(timestamp(event.time)));
        match event.kind {
            Kind::Condemned => (story.reason, story.cause, story.condemned_at) = (value, Some(detail), at),
            Kind::Fenced => (story.proof, story.grounds, story.fenced_at) = (value, vec![detail], at),
            Kind::Releasing => (story.evidence, story.evidence_grounds) = (value, Some(detail)),
            _ => story.released_at = at,
        }
    }
    let mut fences: Vec<_> = fences.into_values().collect();
    fences.sort_by_key(|Fence { story, .. }| story.condemned_at.clone().or(story.fenced_at.clone()));
    fences
}
