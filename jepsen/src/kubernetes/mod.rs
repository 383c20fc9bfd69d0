//! A real Kubernetes control plane on the lab's hosts, with real kubelets or with Nodes that the lab plays.
//!
//! Each component is a service of its host, so `host.unit(ETCD).kill()` stops that member of etcd.

mod api;
mod control_plane;
pub mod csi;
mod kubelet;
mod pki;
mod played;
mod pod_logs;
mod scribe;
mod stacked;
pub mod workload;

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::pki::Pki;
pub use self::{
    api::{Api, refusal},
    kubelet::IMAGE,
    played::PlayedNode,
    pod_logs::keep_pod_logs,
    scribe::Scribe,
    stacked::ETCD_MANIFEST,
};
use crate::{
    command::{feed, run},
    json::items,
    lab::{Host, Lab, Net, ROOT, Unit},
    time::{wait_for, wait_until},
};

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";
pub const KUBELET: &str = "kubelet";
/// What the setting `fastKubelet` gives a kubelet.
pub const FAST_KUBELET: &str = "--node-status-update-frequency=1s";

pub const NODES: &str = "/api/v1/nodes";
/// Those of the namespace `default`.
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub const FORCED_DETACH: &str = include_str!("../../../deploy/forced-detach.yaml");
const RBAC: &str = include_str!("../../../deploy/rbac.yaml");

pub struct KubernetesPlan {
    /// Each runs a member of etcd and an API server.
    pub control_plane: Vec<Host>,
    /// Whether etcd is a static pod, as kubeadm's is, and no service. Its hosts must then be among `kubelets`.
    pub stacked_etcd: bool,
    /// Those of them that run a controller manager, and a scheduler. Several elect a leader.
    pub managers: Vec<Host>,
    /// Without it, pods must name their node.
    pub scheduler: bool,
    /// Hosts that get containerd, a kubelet and the CSI node plugin. They must be off.
    pub kubelets: Vec<Host>,
    /// A command that each kubelet waits for, at every start.
    pub gate: Option<Vec<String>>,
    pub api_server_args: Vec<String>,
    pub controller_manager_args: Vec<String>,
    pub kubelet_args: Vec<String>,
    /// More keys for each kubelet's configuration file.
    pub kubelet_config: Value,
}

impl KubernetesPlan {
    /// A whole control plane on each of these hosts, and no nodes.
    pub fn new<'a>(control_plane: impl IntoIterator<Item = &'a Host>) -> Self {
        let control_plane: Vec<_> = control_plane.into_iter().cloned().collect();
        Self {
            managers: control_plane.clone(),
            control_plane,
            stacked_etcd: false,
            scheduler: true,
            kubelets: Vec::new(),
            gate: None,
            api_server_args: Vec::new(),
            controller_manager_args: Vec::new(),
            kubelet_args: Vec::new(),
            kubelet_config: json!({}),
        }
    }

    /// Puts the kubelets behind Picket's boot gate.
    pub fn gated(self) -> Self {
        Self { gate: Some(vec!["picket-agent".into(), "gate".into()]), ..self }
    }

    pub fn with_kubelets<'a>(self, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        Self { kubelets: hosts.into_iter().cloned().collect(), ..self }
    }
}

pub struct Kubernetes {
    plan: KubernetesPlan,
    pki: Pki,
    api: Api,
}

impl Kubernetes {
    /// Switches the plan's hosts on, and waits for the control plane to work. It does not wait for the kubelets, which
    /// may be behind a gate: see [`Kubernetes::wait_for_nodes`].
    pub fn start(lab: &Lab, plan: KubernetesPlan) -> Result<Self> {
        ensure!(!plan.control_plane.is_empty(), "a control plane needs a host");
        fs::create_dir(file("")).context("a lab holds one Kubernetes cluster")?;
        plan.kubelets.iter().try_for_each(Host::delegate_cgroups)?;
        let pki = Pki::create()?;
        let addresses = plan.control_plane.iter().flat_map(|host| {
            let ips = Net::BOTH.into_iter().flat_map(|net| [host.ipv4(net), host.ipv6(net)]);
            ips.map(|ip| ip.to_string()).chain([host.to_string(), "127.0.0.1".into()])
        });
        pki.issue("api", "api", None, addresses.chain(["kubernetes.default.svc".into()]).collect())?;
        let admin = pki.issue("admin", "admin", Some("system:masters"), Vec::new())?;
        let config = |host: &Host| Ok((host.clone(), pki.kubeconfig(&format!("admin-{host}"), &url(host), &admin)?));
        let api = Api::new(plan.control_plane.iter().map(config).collect::<Result<_>>()?)?;
        let cluster = Self { plan, pki, api };

        lab.import(ETCD)?;
        lab.import(API_SERVER)?;
        for host in &cluster.plan.control_plane {
            if cluster.plan.stacked_etcd {
                cluster.write_etcd_manifest(host)?;
                cluster.add_kubelet(host)?;
            } else {
                host.install(cluster.etcd(host))?;
            }
            host.install(cluster.api_server(host))?;
            host.power_on()?;
        }
        cluster.wait_for_api()?;
        for host in &cluster.plan.managers {
            let manager = cluster.manager(host, CONTROLLER_MANAGER)?.args([
                "--use-service-account-credentials".into(),
                format!("--service-account-private-key-file={}", file("sa.key")),
                format!("--root-ca-file={}", file("ca.crt")),
                "--flex-volume-plugin-dir=/var/flex".into(),
            ]);
            host.install(manager.args(&cluster.plan.controller_manager_args))?;
            if cluster.plan.scheduler {
                host.install(cluster.manager(host, SCHEDULER)?)?;
            }
        }
        let has_one = |host: &Host| cluster.plan.stacked_etcd && cluster.plan.control_plane.contains(host);
        for host in cluster.plan.kubelets.iter().filter(|host| !has_one(host)) {
            cluster.add_kubelet(host)?;
        }
        csi::start_attacher(&cluster.api);
        if !cluster.plan.managers.is_empty() {
            let account = "/api/v1/namespaces/default/serviceaccounts/default";
            wait_for("the controllers to start", || cluster.api.find(account))?;
        }
        lab.note("Kubernetes is up");
        Ok(cluster)
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A component on every host that may run it: `for etcd in cluster.units(ETCD) { etcd.kill()? }`.
    pub fn units(&self, component: &str) -> Vec<Unit> {
        let hosts = match component {
            ETCD | API_SERVER => &self.plan.control_plane,
            CONTROLLER_MANAGER | SCHEDULER => &self.plan.managers,
            _ => &self.plan.kubelets,
        };
        hosts.iter().map(|host| host.unit(component)).collect()
    }

    /// Waits until the API server of every host that is up is ready.
    pub fn wait_for_api(&self) -> Result<()> {
        for (index, host) in self.plan.control_plane.iter().enumerate().filter(|(_, host)| host.is_up()) {
            wait_until(&format!("the API server of {host}"), || self.api.is_ready(index))?;
        }
        Ok(())
    }

    /// Waits until the Node of each host is Ready in the host's present boot, with no taint.
    pub fn wait_for_nodes<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Result<()> {
        hosts.into_iter().try_for_each(|host| {
            wait_until(&format!("the Node {host} to be ready"), || {
                let node = self.node(host.name())?.context("it has not registered")?;
                ensure!(taints(&node).is_empty(), "it has the taints {}", node["spec"]["taints"]);
                let current = host.boot_id().is_some_and(|id| node["status"]["nodeInfo"]["bootID"] == id.as_str());
                Ok(current && condition(&node, "Ready") == Some("True"))
            })
        })
    }

    pub fn node(&self, name: &str) -> Result<Option<Value>> {
        self.api.find(&format!("{NODES}/{name}"))
    }

    pub fn patch_node(&self, host: &Host, patch: &Value) -> Result<()> {
        self.api.patch(&format!("{NODES}/{host}"), patch).map(drop)
    }

    /// In the namespace `default`.
    pub fn pod(&self, name: &str) -> Result<Option<Value>> {
        self.api.find(&format!("{PODS}/{name}"))
    }

    /// Replaces a Node's taint of this key, or with no `effect` lifts it.
    pub fn set_taint(&self, node: &str, key: &str, effect: Option<&str>) -> Result<()> {
        wait_for(&format!("the taints of {node} to change"), || {
            let read = self.api.get(&format!("{NODES}/{node}"))?;
            let mut taints: Vec<_> = taints(&read).iter().filter(|taint| taint["key"] != key).cloned().collect();
            taints.extend(effect.map(|effect| json!({"key": key, "effect": effect})));
            let version = &read["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
            self.api.patch(&format!("{NODES}/{node}"), &patch).map(|_| Some(()))
        })
    }

    /// The path of an administrator's kubeconfig for the API server on `server`.
    pub fn admin_kubeconfig(&self, server: &Host) -> String {
        file(&format!("admin-{server}.conf"))
    }

    /// The path of a kubeconfig with the rights of a service account, which is created if need be.
    pub fn account_kubeconfig(&self, namespace: &str, account: &str, server: &Host) -> Result<String> {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.api.ensure("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}))?;
        self.api.ensure(&accounts, &json!({"metadata": {"name": account}}))?;
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        let user =
            json!({"token": self.api.create(&format!("{accounts}/{account}/token"), &request)?["status"]["token"]});
        self.pki.kubeconfig(&format!("account-{namespace}-{account}-{server}"), &url(server), &user)
    }

    /// The path of a kubeconfig with only the rights of deploy/rbac.yaml. It applies that and
    /// deploy/forced-detach.yaml, as an install does.
    pub fn picket_kubeconfig(&self, server: &Host) -> Result<String> {
        self.apply(&[RBAC, FORCED_DETACH].join("---\n"))?;
        self.account_kubeconfig("kube-system", "picket", server)
    }

    /// Runs kubectl as an administrator.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        let [config, cache] = self.kubectl_args()?;
        run("kubectl", &[&[config.as_str(), &cache], args].concat())
    }

    /// `kubectl apply` of manifests in YAML or JSON.
    pub fn apply(&self, manifests: &str) -> Result<String> {
        let [config, cache] = self.kubectl_args()?;
        feed("kubectl", &[&config, &cache, "apply", "--validate=false", "-f", "-"], manifests)
    }

    fn kubectl_args(&self) -> Result<[String; 2]> {
        Ok([
            format!("--kubeconfig={}", self.admin_kubeconfig(self.api.server()?)),
            format!("--cache-dir={}", file("cache")),
        ])
    }
}

/// The address of the API server on `host`.
pub fn url(host: &Host) -> String {
    format!("https://{}", SocketAddr::new(host.ip(), 6443))
}

/// The status of an object's condition: `True`, `False` or `Unknown`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a str> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)?["status"].as_str()
}

pub fn taints(node: &Value) -> &[Value] {
    items(&node["spec"]["taints"])
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// A text field of an object's metadata, such as `name` or `uid`; empty if it has none.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

fn file(name: &str) -> String {
    format!("{ROOT}/kubernetes/{name}")
}
