//! Kubernetes' objects, cut down to what the core looks at.

use std::time::Duration;

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, NodeCondition, Pod},
};
use kube::ResourceExt;
use picket_core::{
    leader,
    release::{
        self, leases,
        procedure::{NodeView, PodView, Taint, Toleration},
    },
    state::Description,
    time::WallTime,
};

/// Reboot and upgrade tools set this on a Node. Any value but "false" counts.
const PAUSE: &str = "picket.dev/pause";
const EXCLUDE: &str = "remediation.medik8s.io/exclude-from-remediation";
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const ZONE: &str = "topology.kubernetes.io/zone";
/// What names a failure domain where there are no zones, the widest first.
const RACKS: [&str; 3] = ["topology.kubernetes.io/rack", "topology.rook.io/rack", "topology.rook.io/chassis"];
const MIRROR: &str = "kubernetes.io/config.mirror";
/// The kubelet gives a graceful shutdown no reason of its own. It lists this among the causes in the message.
const SHUTTING_DOWN: &str = "node is shutting down";

pub fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

pub fn readiness(node: &Node) -> leader::NodeCondition {
    let is_shutting_down = |ready: &NodeCondition| ready.message.iter().any(|text| text.contains(SHUTTING_DOWN));
    match condition(node, "Ready") {
        Some(ready) if ready.status == "True" => leader::NodeCondition::Ready,
        Some(ready) if is_shutting_down(ready) => leader::NodeCondition::ShuttingDown,
        _ => leader::NodeCondition::NotReady,
    }
}

pub fn description(node: &Node) -> Description {
    let labels = node.labels();
    let paused = node.annotations().get(PAUSE).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    let excluded = labels.get(EXCLUDE).is_some_and(|value| value == "true");
    Description {
        gone: false,
        control_plane: CONTROL_PLANE.iter().any(|label| labels.contains_key(*label)),
        provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.clone()).filter(|id| !id.is_empty()),
        zone: [ZONE].iter().chain(&RACKS).filter_map(|label| labels.get(*label)).find(|zone| !zone.is_empty()).cloned(),
        excluded: excluded.then_some(EXCLUDE).or(paused.then_some(PAUSE)).map(str::to_owned),
    }
}

pub fn node(node: Node) -> NodeView {
    let ready = condition(&node, "Ready").is_some_and(|condition| condition.status == "True");
    let taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten().map(|taint| Taint {
        key: taint.key,
        value: taint.value.unwrap_or_default(),
        effect: taint.effect,
        time_added: taint.time_added.map(|time| time.0.to_string()),
    });
    NodeView {
        uid: node.metadata.uid.unwrap_or_default(),
        version: node.metadata.resource_version.unwrap_or_default(),
        taints: taints.collect(),
        labels: node.metadata.labels.unwrap_or_default(),
        annotations: node.metadata.annotations.unwrap_or_default(),
        ready,
        boot_id: node.status.and_then(|status| status.node_info).map(|info| info.boot_id).filter(|id| !id.is_empty()),
    }
}

pub fn pod(pod: Pod) -> PodView {
    let (name, mirror) = (pod.name_any(), pod.annotations().contains_key(MIRROR));
    let daemon = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let (meta, spec, status) = (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    // An operator that compares numbers can match no value that Picket writes.
    let tolerations = spec.tolerations.into_iter().flatten().map(|toleration| Toleration {
        key: toleration.key.unwrap_or_default(),
        value: (toleration.operator.as_deref() != Some("Exists")).then(|| toleration.value.unwrap_or_default()),
        effect: toleration.effect.unwrap_or_default(),
        limited: toleration.toleration_seconds.is_some(),
    });
    let claims = spec.volumes.into_iter().flatten().filter_map(|volume| match volume.persistent_volume_claim {
        Some(claim) => Some(claim.claim_name),
        None => volume.ephemeral.map(|_| format!("{name}-{}", volume.name)),
    });
    PodView {
        claims: claims.collect(),
        id: release::Pod { namespace: meta.namespace.unwrap_or_default(), name, uid: meta.uid.unwrap_or_default() },
        version: meta.resource_version.unwrap_or_default(),
        mirror,
        daemon,
        tolerations: tolerations.collect(),
        grace_seconds: spec.termination_grace_period_seconds.unwrap_or(30).clamp(0, u32::MAX.into()) as u32,
        terminating: meta.deletion_timestamp.is_some(),
        ready: status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        ended: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
    }
}

pub fn lease(lease: Lease) -> leases::Lease {
    let (name, owned) = (lease.name_any(), !lease.owner_references().is_empty());
    let spec = lease.spec.unwrap_or_default();
    leases::Lease {
        namespace: lease.metadata.namespace.unwrap_or_default(),
        name,
        version: lease.metadata.resource_version.unwrap_or_default(),
        holder: spec.holder_identity.unwrap_or_default(),
        acquired: spec.acquire_time.map(|time| WallTime(time.0.as_millisecond().try_into().unwrap_or_default())),
        duration: spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
        owned,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn described(metadata: Value) -> Description {
        description(&from_value(json!({"metadata": metadata, "spec": {"providerID": "aws:///a/i-1"}})).unwrap())
    }

    #[test]
    fn a_node_is_described_by_its_labels() {
        let found = described(json!({"labels": {"node-role.kubernetes.io/control-plane": "", ZONE: "a"}}));
        let (provider_id, zone) = (Some("aws:///a/i-1".into()), Some("a".into()));
        assert_eq!(found, Description { gone: false, control_plane: true, provider_id, zone, excluded: None });
        assert_eq!(described(json!({"labels": {"topology.rook.io/rack": "r1"}})).zone.as_deref(), Some("r1"));
    }

    #[test]
    fn a_node_opts_out_by_label_or_annotation() {
        let excluded = |metadata| described(metadata).excluded;
        assert_eq!(excluded(json!({"labels": {EXCLUDE: "true"}})).as_deref(), Some(EXCLUDE));
        assert_eq!(excluded(json!({"annotations": {PAUSE: ""}})).as_deref(), Some(PAUSE));
        assert_eq!(excluded(json!({"labels": {EXCLUDE: "false"}, "annotations": {PAUSE: "False"}})), None);
    }

    #[test]
    fn a_graceful_shutdown_is_told_from_a_failure() {
        let of = |status, message| {
            let ready = json!({"type": "Ready", "status": status, "reason": "KubeletNotReady", "message": message});
            readiness(&from_value(json!({"status": {"conditions": [ready]}})).unwrap())
        };
        assert_eq!(of("False", "[PLEG is not healthy, node is shutting down]"), leader::NodeCondition::ShuttingDown);
        assert_eq!(of("False", "PLEG is not healthy"), leader::NodeCondition::NotReady);
        assert_eq!(of("True", ""), leader::NodeCondition::Ready);
    }

    #[test]
    fn a_pod_names_its_ephemeral_claims_too() {
        let volumes = json!([
            {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "b", "ephemeral": {}},
            {"name": "c", "emptyDir": {}},
        ]);
        let object = json!({"metadata": {"name": "db-0"}, "spec": {"containers": [], "volumes": volumes}});
        assert_eq!(pod(from_value(object).unwrap()).claims, ["data", "db-0-b"]);
    }
}
