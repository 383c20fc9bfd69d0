//! Workloads whose pods log each of their writes.

use anyhow::{Context, Result, ensure};
use picket_volume::writer_container;
use serde_json::{Value, json};

use super::{IMAGE, Kubernetes, condition, csi::DRIVER, is_terminating, meta};
use crate::{
    json::merge,
    lab::Host,
    time::wait_for,
    volume::{Volume, Write},
};

/// The spec of a pod that does nothing.
pub fn idle_pod() -> Value {
    json!({"automountServiceAccountToken": false,
        "containers": [{"name": "main", "image": IMAGE, "imagePullPolicy": "Never",
            "command": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]}]})
}

/// The spec of a pod that writes ten times a second, under its UID, to the volume `source`.
pub fn writer_pod(mut source: Value) -> Value {
    source["name"] = "data".into();
    json!({"automountServiceAccountToken": false, "volumes": [source], "containers": [writer_container(IMAGE)]})
}

/// A StatefulSet of one pod, on a ReadWriteOnce volume.
pub struct Database {
    pub volume: Volume,
    /// The pod's name.
    pub pod: String,
}

impl Kubernetes {
    /// Creates a controller of `kind`, such as `statefulsets` or `daemonsets`, for pods with this spec.
    pub fn create_workload(&self, kind: &str, name: &str, pod: &Value) -> Result<Value> {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let path = format!("/apis/apps/v1/namespaces/default/{kind}");
        self.api.create(&path, &json!({"metadata": {"name": name}, "spec": spec}))
    }

    /// Creates the volume `name`, and its PersistentVolume, whose spec also has `extra`.
    pub fn create_volume(&self, name: &str, extra: Value) -> Result<Volume> {
        let volume = Volume::new(name)?;
        let driver = json!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": true}});
        self.api.ensure("/apis/storage.k8s.io/v1/csidrivers", &driver)?;
        let mut spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": DRIVER, "volumeHandle": name}});
        merge(&mut spec, &extra);
        self.api.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": spec}))?;
        Ok(volume)
    }

    /// Creates the volume `name` and a StatefulSet that writes to it. Only a real kubelet runs the writer.
    pub fn create_database(&self, name: &str) -> Result<Database> {
        self.create_database_on(name, json!({}))
    }

    /// The same, on the Nodes that have these labels.
    pub fn create_database_on(&self, name: &str, labels: Value) -> Result<Database> {
        let (volume, size, modes) =
            (self.create_volume(name, json!({}))?, json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
        let spec =
            json!({"accessModes": modes, "volumeName": name, "storageClassName": "", "resources": {"requests": size}});
        let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
        self.api.create(claims, &json!({"metadata": {"name": name}, "spec": spec}))?;
        let mut pod = writer_pod(json!({"persistentVolumeClaim": {"claimName": name}}));
        pod["nodeSelector"] = labels;
        self.create_workload("statefulsets", name, &pod)?;
        Ok(Database { volume, pod: format!("{name}-0") })
    }

    /// Waits until the database's pod is Ready, has written, and its Node reports a volume in use. Returns its host and
    /// its first write, whose `writer` is the pod's UID.
    pub fn wait_for_database(&self, database: &Database) -> Result<(Host, Write)> {
        wait_for(&format!("{} to run", database.pod), || {
            let pod = self.pod(&database.pod)?.context("there is no such pod")?;
            ensure!(condition(&pod, "Ready") == Some("True") && !is_terminating(&pod), "it has {}", pod["status"]);
            let first = database.volume.writes()?.into_iter().find(|write| write.writer == meta(&pod, "uid"));
            let first = first.context("it has not written")?;
            let node = self.node(&first.host)?.context("its Node is gone")?;
            ensure!(node["status"]["volumesInUse"].is_array(), "its Node reports no volume in use");
            Ok(Some((self.plan.control_plane[0].lab().find_host(&first.host)?, first)))
        })
    }
}
