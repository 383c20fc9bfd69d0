//! A cluster to install the chart in. Its API server is on a host of its own, as a managed one is.

use std::fs;

use super::desk::{Desk, PODS};
use crate::prelude::*;

pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// Starts it with `nodes`, which must be off. Each loads the desk's image archives before its kubelet starts.
pub fn start(desk: &Desk, api: &Host, nodes: &[&Host], import: &str) -> Result<Kubernetes> {
    start_with(desk, KubernetesPlan::new([api]), nodes, import)
}

pub fn start_with(desk: &Desk, plan: KubernetesPlan, nodes: &[&Host], import: &str) -> Result<Kubernetes> {
    let api = plan.control_plane[0].clone();
    let import = import.trim().replace("picket.tar", "$image");
    // The one rule of kube-proxy's that Picket's pods need.
    let service = format!(
        "table ip proxy {{ chain output {{ type nat hook output priority 0; \
         ip daddr 10.96.0.1 tcp dport 443 dnat to {}:6443; }}; }}",
        api.ip()
    );
    let gate = format!(
        "cd {}; ip route replace 10.96.0.1 via {}; echo '{service}' | nft -f -
        for image in *.tar; do until [ -e /var/$image ]; do {import} && : >/var/$image || sleep 1; done; done",
        desk.dir,
        api.ip()
    );
    let plan = KubernetesPlan { gate: Some(vec!["sh".into(), "-c".into(), gate]), ..plan };
    let cluster = Kubernetes::start(api.lab(), plan.with_kubelets(nodes.iter().copied()))?;
    cluster.wait_for_nodes(nodes.iter().copied())?;
    Ok(cluster)
}

/// Where a real machine has /dev/watchdog0, an agent's service is told of the lab's.
pub fn give_systemd(host: &Host) -> Result<()> {
    host.give_systemd()?;
    // A unit's sandbox has a fresh /proc, with the real machine's boot id.
    let folder = format!("{}/systemd/system/picket-.service.d", host.etc()?);
    fs::create_dir(&folder)?;
    fs::write(format!("{folder}/lab.conf"), "[Service]\nBindReadOnlyPaths=/proc/sys/kernel/random/boot_id\n")?;
    let folder = format!("{}/picket", host.etc()?);
    fs::create_dir(&folder)?;
    Ok(fs::write(format!("{folder}/agent.env"), format!("PICKET_WATCHDOG=simulated:{}\n", host.watchdog().path()))?)
}

pub fn make_control_plane(cluster: &Kubernetes, host: &Host) -> Result<()> {
    cluster.set_taint(host.name(), CONTROL_PLANE_ROLE, Some("NoSchedule"))?;
    cluster.patch_node(host, &json!({"metadata": {"labels": {CONTROL_PLANE_ROLE: ""}}}))
}

/// Nothing of Picket's runs or would run on `hosts`, and no key of a coordinator is left there.
pub fn check_removed(cluster: &Kubernetes, hosts: &[&Host]) -> Result<()> {
    let is_pickets = |pod: &Value| crate::kubernetes::meta(pod, "name").starts_with("picket");
    wait_until("Picket's pods to go", || Ok(!cluster.api().list(PODS)?.iter().any(is_pickets)))?;
    for host in hosts {
        ensure!(!host.watchdog().is_armed(), "the watchdog of {host} still runs");
        wait_for("Picket's processes to end", || {
            host.sh("! ls -l /proc/*/exe | grep -E '(usr|picket)/bin/picket'").map(Some)
        })?;
        let left = host
            .sh("find /etc /opt /var/manifests -path '*picket*' ! -type d ! -name agent.env ! -name lab.conf
            ls -A /var/lib/picket-coordinator | grep -vx data.removed || true")?;
        ensure!(left.is_empty(), "{host} still has {left}");
    }
    Ok(())
}
