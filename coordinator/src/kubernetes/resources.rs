//! Picket's custom resources. deploy/crds is generated from these types.

pub mod spec;

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The boot that was fenced.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "picket.dev", version = "v1alpha1", kind = "NodeFence", status = "NodeFenceStatus", category = "picket")]
#[kube(doc = "One fence of one boot of a node. It is a copy of Picket's own record: changes to it are undone.")]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.node"}"#)]
#[kube(printcolumn = r#"{"name": "Epoch", "type": "integer", "jsonPath": ".spec.epoch"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#)]
#[kube(printcolumn = r#"{"name": "Proof", "type": "string", "jsonPath": ".status.proof"}"#)]
#[kube(printcolumn = r#"{"name": "Pods", "type": "integer", "jsonPath": ".status.pods"}"#)]
#[kube(printcolumn = r#"{"name": "Fenced", "type": "date", "jsonPath": ".status.fencedAt"}"#)]
#[kube(printcolumn = r#"{"name": "Evidence", "type": "string", "jsonPath": ".status.evidence", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "Detail", "type": "string", "jsonPath": ".status.detail", "priority": 1}"#)]
#[serde(rename_all = "camelCase")]
pub struct NodeFenceSpec {
    pub node: String,
    /// It only grows, so it is also a fencing token.
    pub epoch: i64,
    pub boot_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFenceStatus {
    /// Condemned, Fenced, Releasing, Released or Halted; or Superseded, if the next boot came before the release.
    pub phase: Option<String>,
    /// Why it was condemned: silent, off, unhealthy or requested.
    pub reason: Option<String>,
    /// What was unhealthy, or who asked.
    pub detail: Option<String>,
    /// Why it can no longer write: power, lease, reboot or manual.
    pub proof: Option<String>,
    /// Why no later boot can have started its pods: power, gate, operator or bootId.
    pub evidence: Option<String>,
    /// How many pods the release removes.
    pub pods: Option<i64>,
    pub condemned_at: Option<Time>,
    pub fenced_at: Option<Time>,
    pub released_at: Option<Time>,
    /// Nothing of this fence is left on the Node.
    pub closed: Option<bool>,
}

/// Empty: Picket's own spec says how each node is fenced.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "picket.dev", version = "v1alpha1", kind = "PicketRemediation", namespaced, category = "picket")]
#[kube(status = "PicketRemediationStatus")]
#[kube(doc = "A request to fence a node, once. It passes the same guards as any other.")]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.node"}"#)]
#[kube(printcolumn = r#"{"name": "Epoch", "type": "integer", "jsonPath": ".status.epoch"}"#)]
#[kube(
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Succeeded\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct PicketRemediationSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PicketRemediationStatus {
    pub node: Option<String>,
    /// The id of the Picket cluster that took the request. The epoch means something only beside it.
    pub cluster: Option<String>,
    /// The one boot that this request may fence.
    pub epoch: Option<i64>,
    /// Processing, Succeeded and PermanentNodeDeletionExpected.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "picket.dev", version = "v1alpha1", kind = "PicketRemediationTemplate", namespaced, category = "picket")]
#[kube(doc = "What a NodeHealthCheck or a MachineHealthCheck makes its PicketRemediations from.")]
pub struct PicketRemediationTemplateSpec {
    pub template: Template,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub spec: PicketRemediationSpec,
}

pub fn definitions() -> [CustomResourceDefinition; 4] {
    let (mut fence, mut request, mut template) =
        (NodeFence::crd(), PicketRemediation::crd(), PicketRemediationTemplate::crd());
    // Only Picket writes a NodeFence, and all of it at once.
    fence.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    // Cluster API finds the version to use by the label of its contract.
    let contracts =
        ["v1beta1", "v1beta2"].map(|version| (format!("cluster.x-k8s.io/{version}"), "v1alpha1".to_owned()));
    for definition in [&mut request, &mut template] {
        definition.metadata.labels = Some(BTreeMap::from(contracts.clone()));
    }
    [fence, request, template, spec::definition()]
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs, path::Path};

    use super::*;

    #[test]
    fn deploy_has_these_definitions() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/crds");
        let cure = "run `PICKET_WRITE_CRDS=1 cargo test --workspace --lib definitions`, then deploy/helm/render.sh";
        let mut files = BTreeSet::new();
        for definition in definitions() {
            let path = folder.join(format!("{}.yaml", definition.spec.names.plural));
            let yaml = serde_saphyr::to_string(&definition).unwrap();
            let text = format!("# Generated from coordinator/src/kubernetes/resources.rs. Do not edit.\n{yaml}");
            if std::env::var_os("PICKET_WRITE_CRDS").is_some() {
                fs::write(&path, &text).unwrap();
            }
            assert_eq!(fs::read_to_string(&path).ok(), Some(text), "{} is out of date: {cure}", path.display());
            files.insert(path);
        }
        assert_eq!(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>(), files);
    }
}
