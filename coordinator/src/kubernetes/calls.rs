//! The API calls that a release is made of.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, time::Duration};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, PersistentVolumeClaim, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions, Request},
};
use picket_core::{
    names::Name,
    release::{
        self, leases,
        procedure::{self, ApiError, NodeView, PodView, Report},
    },
    state::State,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use super::{MANAGER, Reign, explain, is_denied, is_stale, now, views};

const PAGE: u32 = 500;
/// A pod write that takes longer is waiting for a webhook, and no longer keeps the next from starting.
const TURN: Duration = Duration::from_secs(1);

pub(super) struct Calls<'a> {
    pub reign: &'a Reign,
    pub client: &'a Client,
    pub pod_writes: &'a Semaphore,
    /// Whether the state still calls for the step.
    pub is_due: &'a (dyn Fn(&State) -> bool + Sync),
}

impl Calls<'_> {
    fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    async fn in_turn<T>(&self, write: impl Future<Output = T>) -> T {
        let (turn, mut write) = (self.pod_writes.acquire().await, pin!(write));
        let soon = timeout(TURN, &mut write).await;
        drop(turn);
        match soon {
            Ok(outcome) => outcome,
            Err(_) => write.await,
        }
    }

    async fn delete_pod(&self, pod: &release::Pod, params: DeleteParams) -> Result<(), ApiError> {
        // `Api::delete` would parse each whole pod that comes back, twice.
        let request = Request::new(self.pods_of(pod).resource_url()).delete(&pod.name, &params);
        let request = request.map_err(|error| ApiError::Failed(error.to_string()))?;
        written(self.in_turn(self.client.request_text(request)).await)
    }

    fn pods_of(&self, pod: &release::Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace)
    }
}

// No read here names a resourceVersion, so each is linearizable.
impl procedure::Api for Calls<'_> {
    async fn confirm(&self) -> Result<(), String> {
        self.reign.confirmed(self.is_due).await?.then_some(()).ok_or_else(|| "the step is no longer due".into())
    }

    async fn node(&self, name: &Name) -> Result<Option<NodeView>, ApiError> {
        Ok(self.nodes().get_opt(name.as_str()).await.map_err(failed)?.map(views::node))
    }

    async fn pods(&self, node: &Name) -> Result<Vec<PodView>, ApiError> {
        let bound = ListParams::default().fields(&format!("spec.nodeName={node}"));
        // With a limit the server may read every pod of the cluster from etcd, instead of asking its index.
        let pods = Api::<Pod>::all(self.client.clone()).list(&bound).await.map_err(failed)?;
        Ok(pods.items.into_iter().map(views::pod).collect())
    }

    async fn pods_named(&self, name: &str) -> Result<Vec<release::Pod>, ApiError> {
        let named = ListParams::default().fields(&format!("metadata.name={name},spec.nodeName!="));
        let pods = Api::<Pod>::all(self.client.clone()).list(&named).await.map_err(failed)?;
        Ok(pods.items.into_iter().map(|pod| views::pod(pod).id).collect())
    }

    async fn leases(&self) -> Result<Vec<leases::Lease>, ApiError> {
        let wanted = ListParams::default().fields("metadata.namespace!=kube-node-lease");
        let leases = Api::<Lease>::all(self.client.clone()).list(&wanted).await.map_err(failed)?;
        Ok(leases.items.into_iter().map(views::lease).collect())
    }

    async fn attachments(&self, node: &Name) -> Result<Vec<String>, ApiError> {
        let volume = |attachment: VolumeAttachment| {
            attachment.spec.source.persistent_volume_name.filter(|_| attachment.spec.node_name == node.as_str())
        };
        sift(Api::all(self.client.clone()), volume).await
    }

    async fn volume(&self, namespace: &str, claim: &str) -> Result<Option<String>, ApiError> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        Ok(claims.get_opt(claim).await.map_err(failed)?.and_then(|claim| claim.spec?.volume_name))
    }

    async fn update_node(&self, name: &Name, read: &NodeView, wanted: &NodeView) -> Result<(), ApiError> {
        let taints = wanted.taints.iter().map(|taint| {
            json!({"key": taint.key, "value": taint.value, "effect": taint.effect, "timeAdded": taint.time_added})
        });
        let patch = Patch::Merge(json!({
            "metadata": {
                "resourceVersion": read.version,
                "labels": difference(&read.labels, &wanted.labels),
                "annotations": difference(&read.annotations, &wanted.annotations),
            },
            "spec": {"taints": taints.collect::<Value>()},
        }));
        written(self.nodes().patch(name.as_str(), &as_picket(), &patch).await)
    }

    async fn delete_node(&self, name: &Name, read: &NodeView) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: Some(read.uid.clone()), resource_version: Some(read.version.clone()) };
        written(self.nodes().delete(name.as_str(), &DeleteParams::default().preconditions(unchanged)).await)
    }

    async fn mark_pod(&self, pod: &PodView, grace_seconds: u32) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: Some(pod.id.uid.clone()), resource_version: Some(pod.version.clone()) };
        self.delete_pod(&pod.id, DeleteParams::default().preconditions(unchanged).grace_period(grace_seconds)).await
    }

    async fn remove_pod(&self, pod: &release::Pod) -> Result<(), ApiError> {
        self.delete_pod(pod, only(&pod.uid).grace_period(0)).await
    }

    async fn report_pod(&self, pod: &PodView, report: Report) -> Result<(), ApiError> {
        let message = match report {
            // A write that changes nothing would leave the version as it is.
            Report::PassedOver => format!("Picket fenced the pod's node, and could not delete version {}", pod.version),
            _ => "Picket fenced the pod's node".into(),
        };
        let condition = |kind: &str, status: &str| {
            let reason = "NodeFenced";
            json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now()})
        };
        let status = match report {
            Report::NotReady | Report::PassedOver => json!({"conditions": [condition("Ready", "False")]}),
            // DisruptionTarget lets a Job's failure policy see that the pod was not at fault.
            Report::Failed => {
                let conditions = [condition("Ready", "False"), condition("DisruptionTarget", "True")];
                json!({"phase": "Failed", "conditions": conditions})
            }
        };
        let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": pod.version}, "status": status}));
        let (pods, id) = (self.pods_of(&pod.id), pod.id.clone());
        let write = async move {
            let result = written(pods.patch_status(&id.name, &as_picket(), &patch).await);
            if let (Report::NotReady, Err(ApiError::Failed(why) | ApiError::Denied(why))) = (report, &result) {
                tracing::warn!("cannot take the pod {id} out of its Services: {why}");
            }
            result
        };
        if report != Report::NotReady {
            return self.in_turn(write).await;
        }
        // The mark comes next, and does not wait for a webhook that holds this up.
        let _turn = self.pod_writes.acquire().await;
        let soon = timeout(TURN, tokio::spawn(write)).await.ok().and_then(Result::ok);
        soon.unwrap_or_else(|| Err(ApiError::Failed("it has not landed yet".into())))
    }

    async fn vacate(&self, lease: &leases::Lease) -> Result<(), ApiError> {
        let leases::Lease { namespace, name, version, holder, .. } = lease;
        // As a holder that steps down leaves it. Some candidates heed only the duration.
        let vacant = json!({"holderIdentity": "", "leaseDurationSeconds": 1});
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": vacant}));
        written(Api::<Lease>::namespaced(self.client.clone(), namespace).patch(name, &as_picket(), &patch).await)?;
        tracing::info!(holder, "vacated the Lease {namespace}/{name}, whose holder is dead");
        Ok(())
    }
}

pub fn as_picket() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

pub fn only(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None })
}

/// Lists a page at a time, and keeps only what `pick` takes.
async fn sift<K, T>(api: Api<K>, pick: impl Fn(K) -> Option<T>) -> Result<Vec<T>, ApiError>
where
    K: Clone + DeserializeOwned + Debug,
{
    let (mut picked, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let page = api.list(&params).await.map_err(failed)?;
        picked.extend(page.items.into_iter().filter_map(&pick));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(picked);
        }
    }
}

/// As a merge patch, in which null removes a key.
fn difference(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Value {
    let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.map(|key| (key.clone(), after.get(key).cloned())).collect()
}

fn failed(error: kube::Error) -> ApiError {
    if is_denied(&error) { ApiError::Denied(explain(error)) } else { ApiError::Failed(explain(error)) }
}

fn written<T>(result: kube::Result<T>) -> Result<(), ApiError> {
    result.map(drop).map_err(|error| if is_stale(&error) { ApiError::Changed } else { failed(error) })
}
