//! A `NodeFence` for each fence that the state remembers, and for no other. They are never read back into a decision,
//! so rebuilding them after an outage, a restore or an edit is all the same work.

use std::collections::BTreeMap;

use kube::{Api, Client, ResourceExt, api::PostParams};
use picket_core::{
    names::Name,
    release::Evidence,
    state::{Incarnation, Phase, Reason, State},
};

use super::{
    Pace, Reign,
    calls::only,
    follow::Copies,
    resources::{NodeFence, NodeFenceSpec, NodeFenceStatus},
    settle, time,
};

/// Leaves room for the epoch in a name of 253 characters.
const LONGEST_STEM: usize = 230;

enum Write {
    Create(NodeFence),
    Replace(NodeFence),
    Delete(NodeFence),
}

/// It never returns.
pub(super) async fn mirror(reign: &Reign, client: &Client) {
    let (api, copies) = (Api::<NodeFence>::all(client.clone()), Copies::new());
    let passes = async {
        let mut pace = Pace::new("write NodeFences", reign);
        loop {
            pace.after(pass(reign, &api, &copies).await, &copies.changed).await;
        }
    };
    tokio::join!(copies.keep(api.clone()), passes);
}

async fn pass(reign: &Reign, api: &Api<NodeFence>, copies: &Copies<NodeFence>) -> Result<(), String> {
    let by_name = |all: &BTreeMap<_, NodeFence>| all.values().map(|it| (it.name_any(), it.clone())).collect();
    let Some(found): Option<BTreeMap<_, _>> = copies.read(by_name) else { return Ok(()) };
    if writes(&found, reign.glance(wanted)).is_empty() {
        return Ok(());
    }
    for write in writes(&found, reign.confirmed(wanted).await?) {
        match write {
            Write::Create(it) => settle(api.create(&PostParams::default(), &it).await)?,
            Write::Replace(it) => settle(api.replace(&it.name_any(), &PostParams::default(), &it).await)?,
            Write::Delete(it) => settle(api.delete(&it.name_any(), &only(&it.uid().unwrap_or_default())).await)?,
        }
    }
    Ok(())
}

fn writes(found: &BTreeMap<String, NodeFence>, mut wanted: BTreeMap<String, NodeFence>) -> Vec<Write> {
    let mut writes = Vec::new();
    for (name, found) in found {
        match wanted.remove(name) {
            Some(wanted) if (&wanted.spec, &wanted.status) == (&found.spec, &found.status) => {}
            Some(wanted) => writes.push(Write::Replace(NodeFence { metadata: found.metadata.clone(), ..wanted })),
            None if found.metadata.deletion_timestamp.is_some() => {}
            None => writes.push(Write::Delete(found.clone())),
        }
    }
    wanted.into_values().map(Write::Create).chain(writes).collect()
}

fn wanted(state: &State) -> BTreeMap<String, NodeFence> {
    let mut fences = BTreeMap::new();
    for (name, node) in &state.nodes {
        for it in node.incarnations().filter(|it| it.phase > Phase::Admitted) {
            let fence = describe(name, it, it.epoch == node.current.epoch);
            fences.insert(fence.name_any(), fence);
        }
    }
    fences
}

fn describe(node: &Name, it: &Incarnation, current: bool) -> NodeFence {
    let stem = node.as_str()[..node.as_str().len().min(LONGEST_STEM)].trim_end_matches(['.', '-']);
    let spec = NodeFenceSpec { node: node.to_string(), epoch: it.epoch.0 as i64, boot_id: it.boot_id.clone() };
    let phase = match it.phase {
        _ if it.halted => "Halted",
        Phase::Admitted | Phase::Condemned => "Condemned",
        Phase::Fenced if current => "Fenced",
        Phase::Fenced => "Superseded",
        Phase::Releasing => "Releasing",
        Phase::Released => "Released",
    };
    let evidence = it.release.as_ref().map(|release| match release.evidence {
        Evidence::PowerOff => "power",
        Evidence::BootGate => "gate",
        Evidence::Operator(_) => "operator",
        Evidence::BootId => "bootId",
    });
    let reason = it.condemnation.as_ref().map(|it| &it.reason);
    let status = NodeFenceStatus {
        phase: Some(phase.into()),
        reason: reason.map(|reason| reason.name().into()),
        detail: reason.and_then(|reason| match reason {
            Reason::Unhealthy { what: detail } | Reason::Requested { by: detail } => Some(detail.clone()),
            Reason::Silent | Reason::Off => None,
        }),
        proof: it.fence.as_ref().map(|fence| fence.proof.name().into()),
        evidence: evidence.map(str::to_owned),
        pods: it.release.as_ref().map(|release| release.pods.len() as i64),
        condemned_at: it.condemnation.as_ref().map(|it| time(it.at)),
        fenced_at: it.fence.as_ref().map(|fence| time(fence.at)),
        released_at: it.released_at.map(time),
        closed: Some(it.closed),
    };
    NodeFence { status: Some(status), ..NodeFence::new(&format!("{stem}-{}", it.epoch), spec) }
}
