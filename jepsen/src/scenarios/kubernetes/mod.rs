//! Picket with Kubernetes, always under the rights of deploy/rbac.yaml. This file has what the scenarios share.

pub mod failover;
pub mod fast_reboot;
pub mod remediation;
pub mod rules;

use crate::{
    kubernetes::{NODES, PODS, meta, taints, workload::idle_pod},
    prelude::*,
};

const RBAC: &str = include_str!("../../../../deploy/rbac.yaml");
const CRDS: [&str; 3] = [
    include_str!("../../../../deploy/crds/nodefences.yaml"),
    include_str!("../../../../deploy/crds/picketremediations.yaml"),
    include_str!("../../../../deploy/crds/picketremediationtemplates.yaml"),
];
const FENCES: &str = "/apis/picket.dev/v1alpha1/nodefences";
const FENCED: &str = "picket.dev/fenced";

/// Refuses Picket one step's write to any object with the label `hold=STEP`, which stops a release at a chosen point.
const HOLD: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hold}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions: [{name: picket, expression: "request.userInfo.username.endsWith(':picket')"}]
  variables: [{name: step, expression: "oldObject.metadata.?labels.?hold.orValue('')"}]
  validations:
    - {message: held at mark, expression: "variables.step != 'mark'"}
    - {message: held at remove, expression: "variables.step != 'remove' || request.options.gracePeriodSeconds > 0"}
    - message: held at evict
      expression: >-
        variables.step != 'evict' ||
        !object.spec.?taints.orValue([]).exists(t, t.key.endsWith('out-of-service') && t.effect == 'NoExecute')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hold}
spec: {policyName: hold, validationActions: [Deny]}
"#;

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
    let gate = Some(vec!["picket-agent".into(), "gate".into()]);
    KubernetesPlan { gate, ..KubernetesPlan::new(control_plane).with_kubelets(nodes.iter().copied()) }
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
        cluster.apply(RBAC)?;
        let kubeconfig = cluster.account_kubeconfig("kube-system", "picket", server)?;
        let bmcs = plan.agents.iter().map(|host| lab.bmc(host)).collect::<Result<_>>()?;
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
        let ready = |node: &Value| {
            let power = node["proofs"].as_array().is_some_and(|proofs| proofs.contains(&"power".into()));
            power && node["state"] == "admitted" && node["bootId"].as_str() == host.boot_id().as_deref()
        };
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
        self.cluster.api().patch(&format!("{NODES}/{host}"), &json!({"metadata": metadata})).map(drop)
    }

    /// A pod of no controller's, bound to `host`. `extra` has more `metadata` and `spec`.
    fn bind_pod(&self, name: &str, host: &Host, extra: Value) -> Result<Value> {
        let mut pod = json!({"metadata": {"name": name}, "spec": idle_pod()});
        pod["spec"]["nodeName"] = host.name().into();
        for (part, fields) in extra.as_object().into_iter().flatten() {
            for (key, value) in fields.as_object().into_iter().flatten() {
                pod[part][key] = value.clone();
            }
        }
        self.cluster.api().create(PODS, &pod)
    }

    /// Installs [`HOLD`], and waits until it is in force.
    fn allow_holds(&self) -> Result<()> {
        self.cluster.apply(HOLD)?;
        let probe = json!({"metadata": {"name": "probe", "labels": {"hold": "mark"}}, "spec": {
            "schedulerName": "none", "containers": idle_pod()["containers"]}});
        self.cluster.api().create(PODS, &probe)?;
        let (config, path) = (format!("--kubeconfig={}", self.kubeconfig), format!("{PODS}/probe?dryRun=All"));
        wait_until("the policy to be in force", || {
            let deletion = crate::command::run("kubectl", &[&config, "delete", "--raw", &path]);
            deletion
                .map(|_| false)
                .or_else(|why| if format!("{why:#}").contains("held at") { Ok(true) } else { Err(why) })
        })
    }

    /// Sets the label `hold` of the object at `path`, or takes it off.
    fn hold(&self, path: &str, step: Option<&str>) -> Result<()> {
        self.cluster.api().patch(path, &json!({"metadata": {"labels": {"hold": step}}})).map(drop)
    }

    fn wait_until_held(&self, host: &Host, step: &str) -> Result<()> {
        let held =
            |node: &Value| node["waitingFor"].as_str().is_some_and(|why| why.contains(&format!("held at {step}")));
        self.site.wait_for_node(host.name(), &format!("its release to stop at {step}"), held).map(drop)
    }

    fn is_gone(&self, pod: &str, uid: &str) -> Result<bool> {
        Ok(self.cluster.pod(pod)?.is_none_or(|pod| meta(&pod, "uid") != uid))
    }

    /// Kills the leader's coordinator, waits for another to lead, and starts it again.
    fn change_leader(&self) -> Result<()> {
        let old = self.site.coordinator(&self.site.leader()?);
        old.kill()?;
        self.site.leader()?;
        old.start()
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

fn install_definitions(cluster: &Kubernetes) -> Result<()> {
    cluster.apply(&CRDS.join("---\n"))?;
    wait_for("the definitions to be served", || cluster.api().find(FENCES)).map(drop)
}

fn taint<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    taints(node).iter().find(|taint| taint["key"] == key)
}
