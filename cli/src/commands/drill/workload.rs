//! The drill's objects in Kubernetes: a claim, a StatefulSet that writes to it, and a pod that reads it.
//!
//! A Job that runs nothing owns them all. It expires with the drill's timeout, and takes them with it, so even a drill that
//! is killed leaves nothing for long.

use std::{cell::OnceCell, fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::StatefulSet,
        batch::v1::Job,
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams},
};
use picket_volume::{Write, writer_container};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Args, checks::can_take_over};

pub const POLL: Duration = Duration::from_millis(250);
/// The API server that a call went to may have been on the fenced node.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const LABEL: &str = "picket.dev/drill";
/// What a crash left half written may be any bytes. The count shows whether the log had room for it all.
const READER: &str = r#"tr -cd '\n -~' <writes | awk '{ print } END { print NR }'"#;

pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(CALL_TIMEOUT, call).await.context("the API server does not answer in time")? {
        Err(kube::Error::Api(status)) => bail!(crate::ui::plain(&status.message)),
        other => Ok(other?),
    }
}

/// A kind of object that lives in a namespace.
trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug
{
}
impl<T: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug> Kind
    for T
{
}

pub struct Workload<'a> {
    args: &'a Args,
    pub client: Client,
    pub namespace: String,
    /// Of the Job, the claim and the StatefulSet.
    pub name: String,
    /// The keys of the node's taints.
    taints: Vec<String>,
    owner: OnceCell<Value>,
    /// The claim's volume, if it is to outlive the claim.
    retained: OnceCell<String>,
}

impl<'a> Workload<'a> {
    pub fn new(args: &'a Args, client: Client, node: &Node) -> Self {
        let namespace = args.namespace.as_ref().map_or(client.default_namespace(), |name| name.as_str()).to_owned();
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| taint.key.clone());
        let name = format!("picket-drill-{:08x}", rand::random::<u32>());
        Self {
            args,
            client,
            namespace,
            name,
            taints: taints.collect(),
            owner: <_>::default(),
            retained: <_>::default(),
        }
    }

    fn api<T: Kind>(&self) -> Api<T> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn pods(&self) -> Api<Pod> {
        self.api()
    }

    pub fn writer_name(&self) -> String {
        format!("{}-0", self.name)
    }

    pub fn reader_name(&self) -> String {
        format!("{}-reader", self.name)
    }

    /// The first writer may run on a node that was drained for the drill. The second takes no such liberty.
    fn lasting_taints(&self) -> Vec<String> {
        self.taints.iter().filter(|key| !key.starts_with("node.kubernetes.io/")).cloned().collect()
    }

    /// It meets the restricted Pod Security Standard.
    fn pod(&self, taints: &[String]) -> Value {
        let mut container = writer_container(&self.args.image);
        container["securityContext"] = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        container["resources"] =
            json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "64Mi"}});
        let nobody = 65534;
        json!({
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}],
            "tolerations": taints.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Vec<_>>(),
            "securityContext": {"runAsNonRoot": true, "runAsUser": nobody, "runAsGroup": nobody, "fsGroup": nobody,
                "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 5,
        })
    }

    /// `operator` is `In` for the drilled node, and `NotIn` for any other.
    fn writer(&self, operator: &str, taints: &[String]) -> Value {
        let mut pod = self.pod(taints);
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [self.args.node]}]});
        pod["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        json!({"metadata": {"labels": {LABEL: self.name}}, "spec": pod})
    }

    async fn create<T: Kind>(&self, name: &str, spec: Value) -> Result<T> {
        let metadata = json!({"name": name, "labels": {LABEL: self.name}, "ownerReferences": self.owner.get()});
        let object = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        let created = call(self.api::<T>().create(&PostParams::default(), &object)).await;
        created.with_context(|| format!("cannot create a {} in the namespace {}", T::kind(&()), self.namespace))
    }

    pub async fn start(&self) -> Result<()> {
        let mut unused = self.pod(&[]);
        unused["restartPolicy"] = "Never".into();
        let lifetime = self.args.timeout.as_secs() + 10;
        let job = json!({"parallelism": 0, "completions": 1, "activeDeadlineSeconds": lifetime,
            "ttlSecondsAfterFinished": 0, "template": {"spec": unused}});
        let job: Job = self.create(&self.name, job).await?;
        let _ = self.owner.set(json!([job.owner_ref(&())]));

        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": self.args.storage_class,
            "resources": {"requests": {"storage": self.args.size}}});
        self.create::<PersistentVolumeClaim>(&self.name, claim).await?;
        let set = json!({"serviceName": self.name, "selector": {"matchLabels": {LABEL: self.name}},
            "updateStrategy": {"type": "OnDelete"}, "template": self.writer("In", &self.taints)});
        self.create::<StatefulSet>(&self.name, set).await.map(drop)
    }

    /// Has the running writer's successor go to another node. It fails if there is none that could take it.
    pub async fn unpin(&self) -> Result<()> {
        let claim = call(self.api::<PersistentVolumeClaim>().get(&self.name)).await?;
        let name = claim.spec.and_then(|spec| spec.volume_name).context("the claim has no volume")?;
        let volume = call(Api::<PersistentVolume>::all(self.client.clone()).get(&name)).await?.spec.unwrap_or_default();
        if volume.persistent_volume_reclaim_policy.as_deref() == Some("Retain") {
            let _ = self.retained.set(name);
        }
        let (affinity, taints) = (volume.node_affinity.and_then(|affinity| affinity.required), self.lasting_taints());
        let nodes = call(Api::<Node>::all(self.client.clone()).list(&ListParams::default())).await?;
        let mut others = nodes.iter().filter(|node| node.name_any() != self.args.node.as_str());
        ensure!(
            others.any(|node| can_take_over(node, affinity.as_ref(), &taints)),
            "the writer could not move: no other node is Ready, takes pods, and can reach this volume of {}",
            self.args.storage_class
        );
        let patch = Patch::Merge(json!({"spec": {"template": self.writer("NotIn", &taints)}}));
        call(self.api::<StatefulSet>().patch(&self.name, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Every whole write on the volume, in order. `node` is the one that has it.
    pub async fn read(&self, node: &str) -> Result<Vec<Write>> {
        let (name, mut pod, pods) = (self.reader_name(), self.pod(&self.lasting_taints()), self.pods());
        (pod["nodeName"], pod["restartPolicy"]) = (node.into(), "Never".into());
        pod["containers"][0]["command"] = json!(["sh", "-c", READER]);
        self.create::<Pod>(&name, pod).await?;
        let text = loop {
            let phase = call(pods.get(&name)).await.ok().and_then(|pod| pod.status?.phase);
            ensure!(phase.as_deref() != Some("Failed"), "the pod that was to read the volume failed");
            if phase.as_deref() == Some("Succeeded")
                && let Ok(text) = call(pods.logs(&name, &LogParams::default())).await
            {
                break text;
            }
            sleep(POLL).await;
        };
        let mut lines: Vec<_> = text.lines().collect();
        let count = lines.pop().and_then(|count| count.parse().ok());
        ensure!(count == Some(lines.len()), "the volume could not be read whole through its reader's log");
        Ok(lines.into_iter().filter_map(Write::parse).collect())
    }

    /// Deletes them as anyone would, and never by force. Returns a sentence for each thing that is left.
    pub async fn remove(&self) -> Vec<String> {
        if self.owner.get().is_none() {
            // Its creation may have been cut short after it took effect.
            self.delete::<Job>(&self.name).await;
            return Vec::new();
        }
        // A claim outlasts the pods that use it.
        let remove = async {
            let reader = self.reader_name();
            loop {
                let gone = tokio::join!(
                    self.delete::<StatefulSet>(&self.name),
                    self.delete::<Pod>(&reader),
                    self.delete::<PersistentVolumeClaim>(&self.name),
                    self.delete::<Job>(&self.name),
                );
                let writer = call(self.pods().get_opt(&self.writer_name())).await;
                if gone == (true, true, true, true) && writer.is_ok_and(|pod| pod.is_none()) {
                    break;
                }
                sleep(2 * POLL).await;
            }
        };
        let slow = timeout(REMOVAL_TIMEOUT, remove).await.err().map(|_| self.what_may_be_left());
        let retained =
            self.retained.get().map(|name| format!("the PersistentVolume {name} stays, by its policy Retain"));
        slow.into_iter().chain(retained).collect()
    }

    /// Whether it was gone already.
    async fn delete<T: Kind>(&self, name: &str) -> bool {
        let answer = timeout(CALL_TIMEOUT, self.api::<T>().delete(name, &DeleteParams::background())).await;
        matches!(answer, Ok(Err(kube::Error::Api(status))) if status.code == 404)
    }

    pub fn what_may_be_left(&self) -> String {
        let Self { namespace, name, .. } = self;
        format!(
            "some objects are not gone yet, and will go by themselves: kubectl -n {namespace} get pods,pvc -l {LABEL}={name}"
        )
    }
}
