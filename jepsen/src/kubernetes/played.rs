//! Nodes that the lab plays, for scenarios that need the API's side of a kubelet and no containers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Instant,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Api, Kubernetes, NODES, condition, csi::DRIVER, is_terminating, meta};
use crate::{
    lab::Host,
    time::{millis, secs},
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Does for a host what a kubelet would: registers its Node, reports its boot id, renews its lease, calls its pods
/// Ready, and finishes their deletion. It falls silent whenever the host is off, hung, or cut off from the API.
/// It mounts nothing, and so reports no volume in use.
#[derive(Clone)]
pub struct PlayedNode {
    api: Api,
    host: Host,
    running: Arc<AtomicBool>,
}

impl Kubernetes {
    /// Switches `host` on, and plays its kubelet from now on.
    pub fn play_node(&self, host: &Host) -> Result<PlayedNode> {
        host.power_on()?;
        let node = PlayedNode { api: self.api.clone(), host: host.clone(), running: Arc::new(true.into()) };
        let player = node.clone();
        thread::spawn(move || player.play());
        Ok(node)
    }
}

impl PlayedNode {
    /// Stops or starts the kubelet. Unlike a service, it stays so across boots, which can stand in for a boot gate.
    pub fn set_running(&self, running: bool) {
        self.running.store(running, Ordering::SeqCst);
        self.host.lab().journal().fault(self.host.name(), format!("played kubelet running: {running}"));
    }

    fn play(&self) {
        let mut reported: Option<(String, Instant)> = None;
        loop {
            if let Some(boot) = self.host.boot_id().filter(|boot| self.acts_for(boot)) {
                let fresh = reported.as_ref().is_some_and(|(id, at)| *id == boot && at.elapsed() < secs(5));
                if !fresh {
                    reported = self.report(&boot).ok().map(|()| (boot.clone(), Instant::now()));
                }
                // Like a kubelet, it tries again for as long as the API is down.
                if reported.is_some() {
                    let _ = self.tend_pods(&boot);
                }
            }
            thread::sleep(millis(500));
        }
    }

    fn acts_for(&self, boot: &str) -> bool {
        let reaches = self.api.server().is_ok_and(|server| self.host.lab().network().connects(&self.host, server));
        reaches
            && self.running.load(Ordering::SeqCst)
            && self.host.is_up()
            && self.host.boot_id().as_deref() == Some(boot)
    }

    fn report(&self, boot: &str) -> Result<()> {
        let (name, time) = (self.host.name(), format!("{:.6}", k8s_openapi::jiff::Timestamp::now()));
        let node = match self.api.find(&format!("{NODES}/{name}"))? {
            Some(node) => node,
            None => {
                let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
                let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
                let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
                let drivers =
                    json!({"metadata": {"name": name}, "spec": {"drivers": [{"name": DRIVER, "nodeID": name}]}});
                self.api.ensure("/apis/storage.k8s.io/v1/csinodes", &drivers)?;
                self.api.create(NODES, &json!({"metadata": metadata}))?
            }
        };
        let stale = condition(&node, "Ready") != Some("True") || node["status"]["nodeInfo"]["bootID"] != boot;
        if stale && self.acts_for(boot) {
            let room = json!({"cpu": "64", "memory": "256Gi", "pods": "250"});
            let conditions =
                [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")]
                    .map(|(kind, status)| {
                        json!({"type": kind, "status": status, "reason": "Played", "message": "played by the lab",
                        "lastHeartbeatTime": time, "lastTransitionTime": time})
                    });
            let status = json!({"capacity": room, "allocatable": room, "conditions": conditions,
                "addresses": [{"type": "InternalIP", "address": self.host.ip()}],
                "nodeInfo": {"bootID": boot, "systemUUID": self.host.product_uuid()}});
            self.api.merge(&format!("{NODES}/{name}/status"), &json!({"status": status}))?;
        }
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": time});
        let lease = json!({"metadata": {"name": name}, "spec": spec});
        self.api.patch(&format!("{LEASES}/{name}"), &lease).or_else(|_| self.api.create(LEASES, &lease))?;
        Ok(())
    }

    fn tend_pods(&self, boot: &str) -> Result<()> {
        let pods =
            self.api.list(&format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D{}", self.host))?;
        let address = |pod: &Value| pod["status"]["podIP"].as_str().map(String::from);
        let taken: Vec<_> = pods.iter().filter_map(address).collect();
        let mut free = (2..255).map(|n| format!("10.244.{}.{n}", self.host.number())).filter(|ip| !taken.contains(ip));
        for pod in pods.iter().take_while(|_| self.acts_for(boot)) {
            let (uid, name) = (meta(pod, "uid"), meta(pod, "name"));
            let path = format!("/api/v1/namespaces/{}/pods/{name}", meta(pod, "namespace"));
            if is_terminating(pod) {
                if pod["metadata"]["deletionGracePeriodSeconds"] != 0 {
                    self.api.delete(&path, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}))?;
                }
            } else if condition(pod, "Ready") != Some("True") {
                let ip = address(pod).or_else(|| free.next());
                let conditions =
                    ["Initialized", "ContainersReady", "Ready"].map(|kind| json!({"type": kind, "status": "True"}));
                let status = json!({"phase": "Running", "conditions": conditions, "podIP": ip, "podIPs": [{"ip": ip}]});
                self.api.merge(&format!("{path}/status"), &json!({"metadata": {"uid": uid}, "status": status}))?;
            }
        }
        Ok(())
    }
}
