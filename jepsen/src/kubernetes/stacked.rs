//! etcd as kubeadm runs it: a static pod under each control-plane host's kubelet, with mutual TLS.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{IMAGE, Kubernetes, file};
use crate::{
    command::run,
    json::items,
    lab::{BIN, Host, ROOT},
};

/// As the host sees it.
pub const ETCD_MANIFEST: &str = "/var/manifests/etcd.yaml";
const DATA: &str = "/var/lib/etcd";

/// The flags of one end of a connection, after `prefix`.
fn tls(prefix: &str, names: [&str; 3]) -> impl Iterator<Item = String> {
    let files = ["ca.crt", "api.crt", "api.key"];
    names.into_iter().zip(files).map(move |(flag, name)| format!("--{prefix}{flag}={}", file(name)))
}

impl Kubernetes {
    pub(super) fn write_etcd_manifest(&self, host: &Host) -> Result<()> {
        let (peer, client) =
            (|host: &Host| format!("https://{}:2380", host.ip()), format!("https://{}:2379", host.ip()));
        let members: Vec<_> = self.plan.control_plane.iter().map(|host| format!("{host}={}", peer(host))).collect();
        let mut command = vec![
            format!("{BIN}/etcd"),
            format!("--name={host}"),
            format!("--data-dir={DATA}"),
            format!("--listen-client-urls=https://127.0.0.1:2379,{client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={}", peer(host)),
            format!("--initial-advertise-peer-urls={}", peer(host)),
            format!("--initial-cluster={}", members.join(",")),
            "--experimental-initial-corrupt-check=true".into(),
            "--snapshot-count=10000".into(),
            "--logger=zap".into(),
        ];
        for prefix in ["", "peer-"] {
            command.extend(tls(prefix, ["trusted-ca-file", "cert-file", "key-file"]));
            command.push(format!("--{prefix}client-cert-auth=true"));
        }
        let folders = [("data", DATA), ("lab", ROOT)];
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd", "namespace": "kube-system"},
        "spec": {"hostNetwork": true, "priorityClassName": "system-node-critical",
            "containers": [{"name": "etcd", "image": IMAGE, "imagePullPolicy": "Never", "command": command,
                "volumeMounts": folders.map(|(name, path)| json!({"name": name, "mountPath": path}))}],
            "volumes": folders.map(|(name, path)| {
                json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
            })}});
        fs::create_dir_all(format!("{}/manifests", host.var()))?;
        Ok(fs::write(format!("{}/manifests/etcd.yaml", host.var()), pod.to_string())?)
    }

    /// How an API server reaches its host's member.
    pub(super) fn stacked_etcd_flags() -> Vec<String> {
        let server = "--etcd-servers=https://127.0.0.1:2379".into();
        tls("etcd-", ["cafile", "certfile", "keyfile"]).chain([server]).collect()
    }

    /// Runs etcdctl against the stacked member on `host`.
    pub fn etcdctl(&self, host: &Host, args: &[&str]) -> Result<String> {
        let endpoint = format!("--endpoints=https://{}:2379", host.ip());
        let flags: Vec<_> = tls("", ["cacert", "cert", "key"]).chain([endpoint]).collect();
        run("etcdctl", &flags.iter().map(String::as_str).chain(args.iter().copied()).collect::<Vec<_>>())
    }

    pub fn make_etcd_leader(&self, host: &Host) -> Result<()> {
        let status = |host| {
            let answer: Value = serde_json::from_str(&self.etcdctl(host, &["endpoint", "status", "-w", "json"])?)?;
            let status = &items(&answer).first().context("no status")?["Status"];
            anyhow::Ok((status["header"]["member_id"].as_u64().context("no id")?, status["leader"].as_u64()))
        };
        crate::time::wait_until(&format!("{host} to lead etcd"), || {
            let (wanted, leader) = status(host)?;
            for other in &self.plan.control_plane {
                if leader != Some(wanted) && leader == Some(status(other)?.0) {
                    self.etcdctl(other, &["move-leader", &format!("{wanted:x}")])?;
                }
            }
            Ok(leader == Some(wanted))
        })
    }
}
