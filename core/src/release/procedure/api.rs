//! The Kubernetes API as a release needs it: single calls, and plain views of the objects.

use std::collections::BTreeMap;

use crate::{
    names::Name,
    release::{Pod, leases::Lease},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The object is gone, or is no longer the one that was read. Nothing was written.
    #[error("it has changed since it was read")]
    Changed,
    /// A webhook or a policy, which this names, did not let it in. Nothing was written.
    #[error("{0}")]
    Denied(String),
    /// A write that fails so may still land, at any later time.
    #[error("{0}")]
    Failed(String),
}

/// Reads are linearizable, and every call returns in bounded time. Many calls are made at once, so limiting them is up
/// to the implementation.
#[allow(async_fn_in_trait, reason = "the simulator's futures are not Send, and a caller that knows the type can tell")]
pub trait Api {
    /// Passes a ReadIndex, and then asks [`crate::state::State::calls_for`] about the step that is being run.
    async fn confirm(&self) -> Result<(), String>;

    async fn node(&self, name: &Name) -> Result<Option<NodeView>, ApiError>;
    /// The pods that are bound to this node.
    async fn pods(&self, node: &Name) -> Result<Vec<PodView>, ApiError>;
    /// The pods of this name, in any namespace, that are bound to any node.
    async fn pods_named(&self, name: &str) -> Result<Vec<Pod>, ApiError>;
    /// In every namespace, but for the Nodes' own heartbeats.
    async fn leases(&self) -> Result<Vec<Lease>, ApiError>;
    /// The PersistentVolumes that have a VolumeAttachment to this node.
    async fn attachments(&self, node: &Name) -> Result<Vec<String>, ApiError>;
    /// The PersistentVolume that a claim is bound to.
    async fn volume(&self, namespace: &str, claim: &str) -> Result<Option<String>, ApiError>;

    /// Writes the taints, labels and annotations of `wanted`, if the Node still has the version of `read`.
    async fn update_node(&self, name: &Name, read: &NodeView, wanted: &NodeView) -> Result<(), ApiError>;
    /// If it still has the UID and the version of `read`.
    async fn delete_node(&self, name: &Name, read: &NodeView) -> Result<(), ApiError>;
    /// Deletes it with grace, which makes it Terminating, if it still has the version that was read.
    async fn mark_pod(&self, pod: &PodView, grace_seconds: u32) -> Result<(), ApiError>;
    /// Deletes it at once, unless a finalizer holds it, if it still has this UID.
    async fn remove_pod(&self, pod: &Pod) -> Result<(), ApiError>;
    /// Writes the pod's status, if it still has the version that was read.
    async fn report_pod(&self, pod: &PodView, report: Report) -> Result<(), ApiError>;
    /// Empties its holder, if it still has the version that was read.
    async fn vacate(&self, lease: &Lease) -> Result<(), ApiError>;
}

/// What a dead kubelet cannot say of its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    NotReady,
    /// The same, for the sake of the new version that this gives it.
    PassedOver,
    /// Not ready, and in the phase Failed.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeView {
    pub uid: String,
    pub version: String,
    pub taints: Vec<Taint>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub ready: bool,
    /// `None` until a kubelet has reported one.
    pub boot_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    /// Carried only so that another's taint is written back as it was.
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodView {
    pub id: Pod,
    pub version: String,
    pub mirror: bool,
    /// A DaemonSet owns it, so its replacement can only be on the same node.
    pub daemon: bool,
    pub tolerations: Vec<Toleration>,
    /// Its own `terminationGracePeriodSeconds`.
    pub grace_seconds: u32,
    pub terminating: bool,
    pub ready: bool,
    /// Its phase is Succeeded or Failed, so no kubelet will start it again.
    pub ended: bool,
    /// The PersistentVolumeClaims that it uses.
    pub claims: Vec<String>,
}

/// An empty key or effect matches any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Toleration {
    pub key: String,
    /// `None` for the operator `Exists`.
    pub value: Option<String>,
    pub effect: String,
    /// It has `tolerationSeconds`.
    pub limited: bool,
}

impl PodView {
    /// A running pod, with none of the things that make a release treat it specially.
    pub fn new(id: Pod, version: String) -> Self {
        Self {
            id,
            version,
            mirror: false,
            daemon: false,
            tolerations: Vec::new(),
            grace_seconds: 30,
            terminating: false,
            ready: true,
            ended: false,
            claims: Vec::new(),
        }
    }
}
