//! medik8s on the same lab: NodeHealthCheck, with fence-agents-remediation or with Picket to do its fencing.
//!
//! Whoever runs the benchmarks brings their programs and manifests.

mod operator;
pub mod requester;

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{kubernetes::meta, lab::SECRETS, prelude::*};

const NAMESPACE: &str = "medik8s";
const CHECKS: &str = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks";

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Paths {
    /// NodeHealthCheck's manager
    #[arg(long, value_name = "PROGRAM", value_parser = crate::choices::program, requires = "nhc_manifests")]
    pub nhc: Option<PathBuf>,
    /// The folder `bundle/manifests` of its source
    #[arg(long, value_name = "DIR", value_parser = crate::choices::folder, requires = "nhc")]
    nhc_manifests: Option<PathBuf>,
    /// fence-agents-remediation's manager
    #[arg(long, value_name = "PROGRAM", value_parser = crate::choices::program, requires = "far_manifests")]
    pub far: Option<PathBuf>,
    /// The folder `bundle/manifests` of its source
    #[arg(long, value_name = "DIR", value_parser = crate::choices::folder, requires = "far")]
    far_manifests: Option<PathBuf>,
}

/// NodeHealthCheck knows only what Kubernetes does. So Nodes report each second, and are given up after Picket's `silence`.
pub fn tune(plan: &mut KubernetesPlan) {
    plan.kubelet_config = json!({"nodeLeaseDurationSeconds": 4});
    plan.controller_manager_args
        .extend(["--node-monitor-grace-period=5s", "--node-monitor-period=1s"].map(String::from));
}

impl Paths {
    /// Has each of `hosts` fenced by `fence_ipmilan`, and freed by the out-of-service taint.
    pub fn start_fencing(&self, cluster: &Kubernetes, server: &Host, hosts: &[Host], tuned: bool) -> Result<()> {
        let (program, manifests) = self.far.as_ref().zip(self.far_manifests.as_ref()).context("give --far")?;
        operator::start(cluster, server, "far", program, manifests)?;
        let mut shared = json!({"--lanplus": "", "--cipher": "3"});
        if tuned {
            (shared["--action"], shared["--power-wait"]) = ("off".into(), "0".into());
        }
        let mut ports = json!({});
        for host in hosts {
            host.set_auto_boot(false);
            let bmc = server.lab().bmc(host)?;
            let level = bmc.level()["ipmi"].take();
            let password = format!("{SECRETS}/{}", level["passwordFile"].as_str().unwrap_or_default());
            (shared["--username"], shared["--password"]) =
                (level["username"].clone(), fs::read_to_string(password)?.into());
            shared["--ip"] = bmc.address().ip().to_string().into();
            ports[host.name()] = bmc.address().port().to_string().into();
        }
        let spec = json!({"agent": "fence_ipmilan", "remediationStrategy": "OutOfServiceTaint",
            "sharedparameters": shared, "nodeparameters": {"--ipport": ports}});
        let kind = ["fence-agents-remediation.medik8s.io/v1alpha1", "FenceAgentsRemediationTemplate"];
        self.start_checking(cluster, server, kind, spec, tuned)
    }

    /// Has NodeHealthCheck watch every Node, and make its requests from a template of this version, kind and spec.
    fn start_checking(
        &self,
        cluster: &Kubernetes,
        server: &Host,
        kind: [&str; 2],
        spec: Value,
        tuned: bool,
    ) -> Result<()> {
        let (program, manifests) = self.nhc.as_ref().zip(self.nhc_manifests.as_ref()).context("give --nhc")?;
        operator::start(cluster, server, "nhc", program, manifests)?;
        let [version, kind] = kind;
        let template = json!({"apiVersion": version, "kind": kind,
            "metadata": {"name": "lab", "namespace": NAMESPACE}, "spec": {"template": {"spec": spec}}});
        cluster.apply(&template.to_string())?;

        // Half of the nodes may be down at once, so its guard is lifted, as Picket's are.
        let mut spec = json!({"minHealthy": 0, "selector": {"matchLabels": {"kubernetes.io/os": "linux"}},
            "remediationTemplate": {"apiVersion": version, "kind": kind, "name": "lab", "namespace": NAMESPACE}});
        if tuned {
            let at_once = |status| json!({"type": "Ready", "status": status, "duration": "0s"});
            spec["unhealthyConditions"] = json!([at_once("Unknown")]);
        }
        let check = json!({"apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck",
            "metadata": {"name": "lab"}, "spec": spec});
        let path = format!("{CHECKS}/{}", meta(&cluster.api().create(CHECKS, &check)?, "name"));
        wait_until("NodeHealthCheck to be enabled", || {
            let status = cluster.api().get(&path)?["status"].take();
            ensure!(status["phase"] == "Enabled" && status["observedNodes"].as_u64() > Some(0), "it has {status}");
            Ok(true)
        })
    }
}
