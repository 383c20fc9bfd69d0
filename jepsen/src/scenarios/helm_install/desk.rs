//! The operator's side: a folder that looks like the top of the repository after a build, and the manual.

use std::{fs, io::Write, os::unix::fs::symlink, process::Command};

use crate::{
    command::stdout_of,
    lab::{BIN, ROOT, SECRETS, log_file},
    prelude::*,
};

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MANUAL: &str = concat!(
    include_str!("../../../../docs/install-helm.md"),
    include_str!("../../../../docs/kubernetes.md"),
    include_str!("../../../../docs/two-nodes.md"),
);

/// The shell blocks under one heading of the manual.
pub fn commands<const N: usize>(heading: &str) -> Result<[&'static str; N]> {
    let section = MANUAL.split("\n## ").find(|section| section.lines().next() == Some(heading));
    let blocks = section.unwrap_or_default().split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.collect::<Vec<_>>().try_into().ok().with_context(|| format!("{heading:?} should have {N} shell blocks"))
}

pub struct Desk {
    lab: Lab,
    pub dir: String,
    kubeconfig: String,
}

impl Desk {
    pub fn new(server: &Host) -> Result<Self> {
        let dir = format!("{ROOT}/desk");
        fs::create_dir_all(format!("{dir}/target"))?;
        symlink(format!("{REPOSITORY}/deploy"), format!("{dir}/deploy"))?;
        symlink(BIN, format!("{dir}/target/release"))?;
        symlink(SECRETS, format!("{dir}/secrets"))?;
        symlink("picket", format!("{BIN}/kubectl-picket"))?;
        Ok(Self { lab: server.lab().clone(), dir, kubeconfig: format!("{ROOT}/kubernetes/admin-{server}.conf") })
    }

    pub fn sh(&self, script: &str) -> Result<String> {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.dir).env("HOME", &self.dir).env("KUBECONFIG", &self.kubeconfig);
        stdout_of(script, &command.env("PATH", format!("{BIN}:{}", std::env::var("PATH")?)).output()?)
    }

    /// Runs commands of the manual, and keeps what they print.
    pub fn follow(&self, script: &str) -> Result<()> {
        self.lab.note(script.trim());
        let printed = self.sh(script)?;
        Ok(log_file("desk")?.write_all(format!("{script}{printed}\n\n").as_bytes())?)
    }

    pub fn write(&self, name: &str, content: &Value) -> Result<()> {
        Ok(fs::write(format!("{}/{name}", self.dir), content.to_string())?)
    }

    /// `access` is `--bundle DIR`, or nothing for the kubeconfig.
    pub fn wait_for_status(&self, access: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(what, || {
            let status = serde_json::from_str(&self.sh(&format!("picket status {access} -o json"))?)?;
            ensure!(wanted(&status), "the status is {status}");
            Ok(Some(status))
        })
    }

    /// With a boot gate on each host that has systemd, if `gated`.
    pub fn wait_for_armed(&self, access: &str, hosts: &[&Host], gated: bool) -> Result<Value> {
        self.wait_for_status(access, "the agents to be armed", |status| {
            hosts.iter().all(|host| {
                let has_its_gate = |node: &Value| node["bootGate"] == (gated && host.has_systemd());
                let ready = |node: &Value| runs_present_boot(node, host) && is_armed(node) && has_its_gate(node);
                node_in(status, host.name()).is_some_and(ready) && host.watchdog().is_armed()
            })
        })
    }

    /// Waits until the resource's present generation has this reason, and gives its status.
    pub fn wait_for_spec(&self, reason: &str) -> Result<Value> {
        wait_for(&format!("the PicketSpec to be {reason}"), || {
            let resource: Value = serde_json::from_str(&self.sh("kubectl get picketspec picket -o json")?)?;
            let status = &resource["status"];
            let is_current = status["observedGeneration"] == resource["metadata"]["generation"];
            ensure!(is_current && status["conditions"][0]["reason"] == reason, "its status is {status}");
            Ok(Some(status.clone()))
        })
    }
}
