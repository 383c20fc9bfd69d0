//! Pods log to their hosts' disks, which go with the lab.

use std::process::Command;

use anyhow::Result;

use crate::lab::{Lab, log_file};

/// Keeps the end of each log in `kube-system`, as `HOST.pods.log`.
pub fn keep_pod_logs(lab: &Lab) -> Result<()> {
    for host in lab.all_hosts() {
        let mut logs = Command::new("sh");
        logs.args(["-c", &format!("tail -n 200 {}/log/pods/kube-system_*/*/*.log", host.var())]);
        logs.stdout(log_file(&format!("{host}.pods"))?).output()?;
    }
    Ok(())
}
