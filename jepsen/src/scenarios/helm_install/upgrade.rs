//! The released chart, upgraded in place. One host has no systemd, and keeps its pods.

use super::{
    desk::{Desk, PODS, REPOSITORY, commands},
    stage,
};
use crate::{
    lab::{BIN, RELEASED_BIN},
    prelude::*,
};

const RELEASED: &str = "2e1757e39653204a6269b7da6d0683ff27bf5b10";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const ADMIN: &str = "--bundle pki/admin";

pub fn run(lab: &Lab) -> Result<()> {
    let outcome = play(lab);
    crate::kubernetes::keep_pod_logs(lab).and(outcome)
}

fn values(api: &Host, bmc: &Bmc) -> Value {
    // A container gets a fresh /proc and /sys, and so the real machine's boot id and UUID, not its lab host's.
    let shared = [("proc", "/proc"), ("class", "/sys/class"), ("hosts", "/run/lab/hosts")];
    json!({
        "spec": {
            "cluster": "edge-7",
            "timing": {"silence": "15s", "watchdog": "10s"},
            "defaults": {"lease": "30s"},
            // This is what Helm makes of `watchdog: off`.
            "nodes": {"cp-1": {"watchdog": false}, bmc.host().name(): {"fence": [bmc.level()]}},
        },
        "kubernetes": {"apiServers": [api.ip()]},
        "coordinator": {"manifestsDir": "/var/manifests"},
        "agent": {
            "watchdog": format!("simulated:{}", api.watchdog().path().replace(api.name(), "$(NODE)")),
            "maxUnavailable": 2,
            "extraVolumes": shared.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})),
            "extraVolumeMounts": shared.map(|(name, path)| json!({"name": name, "mountPath": path})),
        },
    })
}

fn play(lab: &Lab) -> Result<()> {
    let [api, cp1, cp2, plain, worker] = &lab.hosts(["api", "cp-1", "cp-2", "cp-3", "node-1"])?;
    let (desk, bmc, all) = (Desk::new(api)?, lab.bmc(worker)?, [cp1, cp2, plain, worker]);
    [cp1, cp2, worker].into_iter().try_for_each(stage::give_systemd)?;
    let [build, import] = commands("The image")?;
    desk.follow(build)?;
    desk.follow(&format!(
        "mkdir old; git -c safe.directory='*' -C {REPOSITORY} archive {RELEASED} deploy | tar -x -C old
        old/deploy/image/build.sh {RELEASED_BIN} localhost/picket:0.1.0 old.tar
        deploy/image/build.sh --agents {home}/.cache/picket/guests/agents-root {BIN} localhost/picket:{VERSION}-agents agents.tar",
        home = std::env::var("HOME")?,
    ))?;
    let cluster = stage::start(&desk, api, &all, import)?;
    [cp1, cp2, plain].into_iter().try_for_each(|host| stage::make_control_plane(&cluster, host))?;
    let database = cluster.create_database("db")?;

    let mut values = values(api, &bmc);
    desk.write("values.yaml", &values)?;
    let founders = [cp1, cp2, plain].map(|host| format!("{host}={}", host.ip())).join(",");
    desk.follow(&format!(
        "{RELEASED_BIN}/picket init pki --cluster edge-7 --coordinator {founders}
        kubectl -n kube-system create secret generic picket-ca --from-file=pki/_ca
        kubectl -n kube-system create configmap picket-cluster --from-file=pki/_ca/ca.pem --from-file=pki/_ca/cluster.json
        kubectl -n kube-system create secret generic picket-devices --from-file=secrets/
        helm install picket old/deploy/helm/picket -n kube-system --values values.yaml --wait --wait-for-jobs"
    ))?;
    let armed = [cp2, plain, worker];
    let before = desk.wait_for_armed(ADMIN, &armed, false)?;

    desk.follow(&format!("kubectl apply -f deploy/crds\n{}", commands::<1>("Upgrade")?[0]))?;
    desk.sh("kubectl -n kube-system rollout status daemonset picket-agent picket-installer --timeout 5m")?;
    desk.wait_for_status("", "the format to rise", |status| status["format"] == 2)?;
    desk.wait_for_spec("InForce")?;
    let after = desk.wait_for_armed("", &armed, true)?;
    for (list, key) in [("coordinators", "id"), ("nodes", "epoch")] {
        let of = |status: &Value| items(&status[list]).iter().map(|item| item[key].clone()).collect::<Vec<_>>();
        ensure!(of(&before) == of(&after), "the {list} were {}, and are {}", before[list], after[list]);
    }
    for host in [cp1, cp2] {
        host.sh("systemctl is-active picket-coordinator && test ! -e /var/manifests/picket-coordinator.yaml")?;
    }
    cluster.api().get(&format!("{PODS}/picket-coordinator-{plain}"))?;
    ensure!(cp1.watchdog().timeout().is_none(), "cp-1's watchdog was opened, though the spec turns it off");

    lab.note("by default an agent in a pod takes no watchdog, and killing it resets nothing");
    values["agent"]["watchdog"] = "".into();
    values["image"] = json!({"fenceAgents": true});
    desk.write("values.yaml", &values)?;
    desk.follow(commands::<1>("Upgrade")?[0])?;
    desk.wait_for_status("", "cp-3 to have no watchdog", |status| {
        node_in(status, plain.name()).is_some_and(|node| node.to_string().contains("--watchdog none"))
    })?;
    desk.sh("kubectl -n kube-system delete pods -l app.kubernetes.io/name=picket-agent --force --grace-period=0")?;
    ensure!(!plain.watchdog().is_armed(), "cp-3's watchdog runs");
    desk.sh("kubectl -n kube-system rollout status daemonset picket-agent --timeout 3m")?;
    desk.wait_for_armed("", &[cp2, worker], true)?;

    check_fence_agent(&desk, &bmc)?;

    desk.follow(commands::<1>("Uninstall")?[0])?;
    stage::check_removed(&cluster, &all)?;
    desk.sh("kubectl -n kube-system get secret picket-ca").context("the operator's own CA should stay")?;
    database.volume.wait_for_write(now(), |_| true)?;
    lab.journal().check_unharmed(all)
}

/// The lab's hosts see this machine's /usr, so the coordinators must also be shown not to.
fn check_fence_agent(desk: &Desk, bmc: &Bmc) -> Result<()> {
    let (lab, ipmi) = (bmc.host().lab(), &bmc.level()["ipmi"]);
    lab.note("every coordinator reads a BMC with a fence agent of its image");
    desk.sh("kubectl -n kube-system rollout status daemonset picket-installer --timeout 5m")?;
    let root = "/proc/$(systemctl show --value -p MainPID picket-coordinator)/root";
    lab.find_host("cp-1")?
        .sh(&format!("test -x {root}/usr/sbin/fence_ipmilan && test ! -e {root}/usr/bin/containerd"))?;
    let (ip, port) = (bmc.address().ip(), bmc.address().port().to_string());
    let options = json!({"ip": ip, "ipport": port, "username": ipmi["username"], "lanplus": true, "cipher": "3"});
    let agent =
        json!({"name": "fence_ipmilan", "options": options, "secretOptions": {"password": ipmi["passwordFile"]}});
    let patch = json!({"spec": {"nodes": {bmc.host().name(): {"fence": [{"agent": agent}]}}}});
    desk.sh(&format!("kubectl patch picketspec picket --type merge -p '{patch}'"))?;
    desk.wait_for_spec("InForce")?;
    desk.wait_for_status("", "the agent to read on", |status| {
        let node = node_in(status, bmc.host().name());
        node.is_some_and(|node| node["proofs"][0] == "power" && node["devices"].to_string().contains("fence_ipmilan"))
    })?;
    wait_until("no coordinator to find fault with it", || {
        let diagnosis: Value = serde_json::from_str(&desk.sh("kubectl picket doctor -o json || true")?)?;
        let findings = items(&diagnosis["findings"]);
        ensure!(findings.iter().all(|finding| finding["subject"] != bmc.host().name()), "doctor finds {findings:?}");
        Ok(true)
    })
}
