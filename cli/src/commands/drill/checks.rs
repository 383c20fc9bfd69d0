//! What must hold before a drill disrupts anything, and what it will disrupt.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    core::v1::{Node, NodeSelector, NodeSelectorRequirement, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use picket_coordinator::report::{doctor::Diagnosis, forecast::Outcome, words::phase_name};
use picket_core::state::Phase;
use picket_proto::v1;
use picket_spec::duration;

use super::{Args, workload::call};
use crate::cluster::Cluster;

const PODS_SHOWN: usize = 20;

pub struct Plan {
    pub epoch: u64,
    pub node: Node,
    pub warning: String,
}

pub async fn plan(args: &Args, cluster: &mut Cluster, client: &Client) -> Result<Plan> {
    let (name, status) = (&args.node, cluster.status().await?);
    ensure!(!status.stale, "no leader has a quorum, so nothing could be fenced");
    let known = status.nodes.iter().find(|node| node.name == *name);
    let known = known.with_context(|| format!("no node named {name} has been admitted; `picket status` lists them"))?;
    ensure!(known.state == Phase::Admitted, "{name} is {} already", phase_name(known.state));
    let own_boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    ensure!(
        own_boot_id.trim() != known.boot_id,
        "this machine is {name}, and the drill would stop with it: run it on another"
    );

    let node = call(Api::<Node>::all(client.clone()).get_opt(name.as_str())).await.context("cannot read the Node")?;
    let node = node.with_context(|| format!("the kubeconfig's cluster has no Node {name}"))?;
    let boot_id = node.status.as_ref().and_then(|status| status.node_info.as_ref()).map(|info| &info.boot_id);
    ensure!(
        boot_id == Some(&known.boot_id),
        "the Node {name} shows another boot than Picket's agent does: is the kubeconfig that of this cluster?"
    );
    ensure!(is_ready(&node), "the Node {name} is not Ready");
    let class = call(Api::<StorageClass>::all(client.clone()).get_opt(args.storage_class.as_str())).await;
    ensure!(
        class.context("cannot read the StorageClass")?.is_some(),
        "there is no StorageClass {}; `kubectl get storageclasses` lists them",
        args.storage_class
    );

    let (forecast, pods) = (forecast(args, cluster).await?, pods(args, client).await?);
    let what = match args.wait_for_fault {
        true => format!("This drill waits for you to make {name} fail, and Picket will then stop it"),
        false => format!("This drill stops {name} without warning"),
    };
    let warning = format!("{what}. It starts again only as the spec's afterFence says.\n{pods}\n{forecast}");
    Ok(Plan { epoch: known.epoch, node, warning })
}

/// Refuses a node whose death a guard would hold, or for which there would be no proof or no evidence.
async fn forecast(args: &Args, cluster: &mut Cluster) -> Result<String> {
    let (name, request) = (&args.node, v1::DoctorRequest { what_if: vec![args.node.to_string()] });
    let diagnosis: Diagnosis = cluster.read(async |mut client| client.doctor(request.clone()).await).await?;
    let forecast = diagnosis.forecasts.first().context("a drill needs a leader of 0.2.0 or later, with a quorum")?;
    let outcomes = forecast.nodes.get(name).with_context(|| format!("{name} is not running"))?;
    if let Some((by, why)) = outcomes.devices_answer.hold() {
        bail!("{name} would be held by {by}: {why}");
    }
    let mut text = match &outcomes.devices_die_too {
        Outcome::Released { seconds, .. } => {
            let time = duration::format(Duration::from_secs(seconds.ceil() as u64));
            format!("If no power device answers, the proof takes {time}.")
        }
        Outcome::Held { .. } => "If no power device answers, its pods wait for `picket confirm`.".into(),
    };
    if forecast.loses_control_plane {
        text += "\nThe control plane loses its majority, so no pod may move until this node is back.";
    }
    Ok(text)
}

async fn pods(args: &Args, client: &Client) -> Result<String> {
    let running = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", args.node);
    let pods = call(Api::<Pod>::all(client.clone()).list_metadata(&ListParams::default().fields(&running))).await;
    let pods = pods.context("cannot list the node's pods")?.items;
    let name = |pod: &kube::core::PartialObjectMeta<Pod>| {
        format!("\n  {}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
    };
    let names: String = pods.iter().take(PODS_SHOWN).map(name).collect();
    Ok(match pods.len() {
        0 => "It runs no pod now.".into(),
        1..=PODS_SHOWN => format!("These pods stop with it:{names}"),
        count => format!("These pods stop with it:{names}\n  and {} more", count - PODS_SHOWN),
    })
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether the writer could move there, going by the volume's affinity and the keys of the taints that it tolerates.
pub fn can_take_over(node: &Node, affinity: Option<&NodeSelector>, tolerated: &[String]) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let repels = taints.any(|taint| taint.effect != "PreferNoSchedule" && !tolerated.contains(&taint.key));
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let reaches_volume = affinity.is_none_or(|affinity| {
        affinity.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().all(|need| meets(node.labels().get(&need.key), need))
                && term.match_fields.iter().flatten().all(|need| meets(node.metadata.name.as_ref(), need))
        })
    });
    is_ready(node) && !repels && !is_cordoned && reaches_volume
}

fn meets(value: Option<&String>, need: &NodeSelectorRequirement) -> bool {
    let is_listed = need.values.iter().flatten().any(|listed| Some(listed) == value);
    match &*need.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "DoesNotExist" => value.is_none(),
        _ => value.is_some(),
    }
}
