//! Picket with Kubernetes, always under the rights of deploy/rbac.yaml. This file has what the scenarios share.

pub mod drill;
pub mod evidence;
pub mod failover;
pub mod fast_reboot;
pub mod forced_detach;
mod holds;
pub mod leases;
pub mod obstacles;
pub mod release;
pub mod remediation;
pub mod rules;

use crate::{
    kubernetes::{OUT_OF_SERVICE, PODS, condition, meta, taints, workload::idle_pod},
    prelude::*,
};

const CRDS: [&str; 3] = [
    include_str!("../../../../deploy/crds/nodefences.yaml"),
    include_str!("../../../../deploy/crds/picketremediations.yaml"),
    include_str!("../../../../deploy/crds/picketremediationtemplates.yaml"),
];
const FENCES: &str = "/apis/picket.dev/v1alpha1/nodefences";
const FENCED: &str = "picket.dev/fenced";

/// Kubernetes, and a Picket that has a BMC for each of its nodes.
struct Rig {
    lab: Lab,
    cluster: Kubernetes,
    site: Site,
    /// Picket's own.
    kubeconfig: String,
    bmcs: Vec<Bmc>,
}

/// Real kubelets behind the boot gate.
fn gated<'a>(control_plane: impl IntoIterator<Item = &'a Host>, nodes: &[&Host]) -> KubernetesPlan {
    KubernetesPlan::new(control_plane).with_kubelets(nodes.iter().copied()).gated()
}

impl Rig {
    /// Starts both, with the definitions installed, and applies [`Rig::spec`].
    fn start(lab: &Lab, plan: KubernetesPlan, coordinators: &[&Host]) -> Result<Self> {
        let (server, nodes) = (plan.control_plane[0].clone(), plan.kubelets.clone());
        let cluster = Kubernetes::start(lab, plan)?;
        install_definitions(&cluster)?;
        Self::join(lab, cluster, &server, SitePlan::new(coordinators.iter().copied(), &nodes))
    }

    /// Adds Picket to a running cluster, and waits until every node is Ready and could be fenced.
    fn join(lab: &Lab, cluster: Kubernetes, server: &Host, plan: SitePlan) -> Result<Self> {
        let kubeconfig = cluster.picket_kubeconfig(server)?;
        let bmcs = lab.bmcs(&plan.agents)?;
        let site = Site::start(lab, SitePlan { kubeconfig: Some(kubeconfig.clone()), ..plan })?;
        let rig = Self { lab: lab.clone(), cluster, site, kubeconfig, bmcs };
        rig.site.apply(&rig.spec())?;
        rig.cluster.wait_for_nodes(&rig.site.plan().agents)?;
        rig.site.plan().agents.iter().try_for_each(|host| rig.wait_until_fenceable(host).map(drop))?;
        Ok(rig)
    }

    /// With no watchdog, so that the BMC is what stops a hung host.
    fn spec(&self) -> Value {
        let nodes = self.bmcs.iter().map(|bmc| (bmc.host().name(), json!({"fence": [bmc.level()]})));
        json!({"timing": {"unhealthyAfter": "5m"}, "guards": {"maxPerHour": 20}, "defaults": {"watchdog": "off"},
            "nodes": nodes.collect::<Value>()})
    }

    /// Returns its epoch.
    fn wait_until_fenceable(&self, host: &Host) -> Result<u64> {
        let ready = |node: &Value| runs_present_boot(node, host) && items(&node["proofs"]).contains(&"power".into());
        self.site.wait_for_node(host.name(), "a power proof to be possible", ready)?["epoch"].as_u64().context("epoch")
    }

    fn other_than(&self, host: &Host) -> Result<&Host> {
        self.site.plan().agents.iter().find(|other| *other != host).context("there is only one node")
    }

    fn wait_for_node(&self, host: &Host, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("the Node {host}: {what}"), || {
            let node = self.cluster.node(host.name())?.context("there is none")?;
            ensure!(wanted(&node), "it has {} and {}", node["spec"], node["status"]["conditions"]);
            Ok(Some(node))
        })
    }

    /// Waits until the Node has the out-of-service taint and the condition Fenced, and returns it.
    fn wait_for_fenced_node(&self, host: &Host) -> Result<Value> {
        let fenced = |node: &Value| taint(node, OUT_OF_SERVICE).is_some() && condition(node, "Fenced") == Some("True");
        self.wait_for_node(host, "fenced", fenced)
    }

    fn wait_for_unfenced_node(&self, host: &Host) -> Result<Value> {
        self.wait_for_node(host, "no longer fenced", |node| condition(node, "Fenced") == Some("False"))
    }

    fn wait_for_fence_resource(&self, host: &Host, epoch: u64, phase: &str) -> Result<Value> {
        wait_for(&format!("the NodeFence of {host} to be {phase}"), || {
            let fence = self.cluster.api().get(&format!("{FENCES}/{host}-{epoch}"))?;
            ensure!(fence["status"]["phase"] == phase, "it has {}", fence["status"]);
            Ok(Some(fence))
        })
    }

    fn wait_for_kubernetes_event(&self, host: &Host, reason: &str) -> Result<()> {
        let selector = format!("fieldSelector=involvedObject.name%3D{host},reason%3D{reason},source%3Dpicket");
        wait_until(&format!("an Event that {host} is {reason}"), || {
            Ok(!self.cluster.api().list(&format!("/api/v1/events?{selector}"))?.is_empty())
        })
    }

    fn set_node_metadata(&self, host: &Host, metadata: Value) -> Result<()> {
        self.cluster.patch_node(host, &json!({"metadata": metadata}))
    }

    /// A pod of no controller's, bound to `host`. `extra` has more `metadata` and `spec`.
    fn bind_pod(&self, name: &str, host: &Host, extra: Value) -> Result<Value> {
        let mut pod = json!({"metadata": {"name": name}, "spec": idle_pod()});
        pod["spec"]["nodeName"] = host.name().into();
        merge(&mut pod, &extra);
        self.cluster.api().create(PODS, &pod)
    }

    fn is_gone(&self, pod: &str, uid: &str) -> Result<bool> {
        Ok(self.cluster.pod(pod)?.is_none_or(|pod| meta(&pod, "uid") != uid))
    }

    /// No harm to any host but these, and no right that Picket lacked.
    fn check_only_harmed(&self, victims: &[&Host]) -> Result<()> {
        for host in &self.site.plan().coordinators {
            let log = self.site.coordinator(host).log()?;
            if let Some(line) = log.lines().find(|line| line.contains("deploy/rbac.yaml has the rights")) {
                bail!("{host} lacked a right: {line}");
            }
        }
        self.lab.journal().check_unharmed(self.lab.all_hosts().iter().filter(|host| !victims.contains(host)))
    }
}

pub fn install_definitions(cluster: &Kubernetes) -> Result<()> {
    cluster.apply(&CRDS.join("---\n"))?;
    wait_for("the definitions to be served", || cluster.api().find(FENCES)).map(drop)
}

fn taint<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    taints(node).iter().find(|taint| taint["key"] == key)
}
