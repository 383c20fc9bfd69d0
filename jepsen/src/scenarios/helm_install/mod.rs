//! The image and the chart on real kubelets under real systemd, by the commands in the manual.

mod access;
pub mod changes;
mod desk;
pub mod pair;
mod spec;
mod stage;
pub mod upgrade;

use self::desk::{Desk, commands};
use crate::{kubernetes::API_SERVER, prelude::*};

const RESCUE: &str = "--bundle pki/rescue";

pub fn run(lab: &Lab) -> Result<()> {
    let outcome = play(lab);
    crate::kubernetes::keep_pod_logs(lab).and(outcome)
}

fn play(lab: &Lab) -> Result<()> {
    let [api, laptop] = lab.hosts(["api", "laptop"])?;
    let [cp1, cp2, cp3, bare, later] = &lab.hosts(["cp-1", "cp-2", "cp-3", "node-1", "node-2"])?;
    let (desk, bmc) = (Desk::new(&api)?, lab.bmc(later)?);
    let (control, first, all) = ([cp1, cp2, cp3], [cp1, cp2, cp3, bare], [cp1, cp2, cp3, bare, later]);
    all.into_iter().try_for_each(stage::give_systemd)?;
    let [build, import] = commands("The image")?;
    desk.follow(build)?;
    let cluster = stage::start(&desk, &api, &first, import)?;
    control.into_iter().try_for_each(|host| stage::make_control_plane(&cluster, host))?;
    let database = cluster.create_database("db")?;
    ensure!(cluster.wait_for_database(&database)?.0 == *bare, "the database should start on the only worker");

    install(lab, &desk, &first)?;
    control.into_iter().try_for_each(check_coordinator)?;
    access::check_roles(&desk, &cluster, &api, &laptop)?;
    access::check_pod_tokens(&desk, &cluster)?;
    desk.follow(commands::<1>("Access")?[0])?;
    spec::check(&desk, &bmc)?;

    lab.note("a new host joins by itself");
    cluster.add_kubelet(later)?;
    desk.wait_for_armed("", &all, true)?;
    kill_every_pod(lab, &desk, &all)?;

    lab.note("a host with no BMC dies, and its pod moves on the gate's evidence");
    bare.power_cut()?;
    database.volume.wait_for_write(now(), |write| write.host == later.name())?;
    let events = desk.sh("kubectl picket events --node node-1")?;
    ensure!(events.contains("fenced (lease)") && events.contains("releasing (gate)"), "its events are {events}");
    bare.power_on()?;
    desk.wait_for_armed("", &[bare], true)?;
    cluster.wait_for_nodes([bare])?;

    // From here on node-2 could be switched off, were it taken for dead.
    let mut values = json!({"spec": {"cluster": "picket", "nodes": {later.name(): {"fence": [bmc.level()]}}}});
    desk.write("values.yaml", &values)?;
    let before = processes(&all)?;
    desk.follow(commands::<1>("The spec")?[0])?;
    desk.wait_for_status("", "its BMC to be seen on", |status| {
        node_in(status, later.name()).is_some_and(|node| node["proofs"][0] == "power")
    })?;
    ensure!(processes(&all)? == before, "a change of the spec restarted a service");
    reboot_without_the_api(&desk, &cluster, &api, [cp3, later])?;

    // Every service's command changes, as its program would.
    let (since, before) = (now(), processes(&all)?);
    values["logFormat"] = "json".into();
    values["agent"] = json!({"maxUnavailable": 3});
    desk.write("values.yaml", &values)?;
    desk.sh(
        "kubectl patch crd picketspecs.picket.dev --type merge -p '{\"spec\": {\"names\": {\"categories\": null}}}'",
    )?;
    desk.follow(commands::<1>("Upgrade")?[0])?;
    desk.sh("kubectl -n kube-system rollout status daemonset picket-agent picket-installer --timeout 3m")?;
    ensure!(processes(&all)?.iter().all(|process| !before.contains(process)), "a service was not restarted");
    ensure!(desk.sh("kubectl get crd picketspecs.picket.dev -o yaml")?.contains("  categories:"), "the CRD is stale");
    desk.wait_for_armed("", &all, true)?;

    // The kubeconfig for coordinators on hosts needs the same service account.
    desk.follow(commands::<1>("Connecting")?[0])?;
    let who = desk.sh("kubectl --kubeconfig picket.conf auth whoami")?;
    ensure!(who.contains("system:serviceaccount:kube-system:picket"), "the kubeconfig is for {who}");

    desk.follow(commands::<1>("Uninstall")?[0])?;
    stage::check_removed(&cluster, &all)?;
    ensure!(desk.sh("kubectl -n kube-system get secret picket-ca").is_err(), "the CA that the chart made is left");
    desk.sh(&commands::<1>("Without Helm")?[0].replace("apply", "apply --dry-run=server"))?;
    database.volume.wait_for_write(now(), |_| true)?;
    database.volume.check_one_writer()?;
    lab.journal().check_unharmed([cp1, cp2, bare])?;
    lab.journal().check_unharmed_since(all, since)?;
    ensure!(bmc.off_calls().is_empty(), "node-2 was switched off");
    Ok(())
}

fn install(lab: &Lab, desk: &Desk, hosts: &[&Host]) -> Result<()> {
    let ([install, doctor], began) = (commands("Install")?, now());
    desk.follow(install)?;
    desk.wait_for_armed("", hosts, true)?;
    wait_until("a clean doctor", || {
        let diagnosis: Value = serde_json::from_str(&desk.sh(&format!("{} -o json || true", doctor.trim()))?)?;
        ensure!(diagnosis["findings"] == json!([]), "it finds {}", diagnosis["findings"]);
        Ok(true)
    })?;
    lab.note(format!("doctor is clean {:.1} s after `helm install` began", now() - began));
    desk.follow(doctor)?;
    let members = desk.sh("kubectl picket member list")?;
    ensure!(members.lines().count() == 4, "the coordinators are {members}");
    Ok(())
}

fn check_coordinator(host: &Host) -> Result<()> {
    let keys = host.sh("find /var/lib/picket-coordinator /var/lib/picket-agent -name '*key.pem' -printf '%m %u\\n'")?;
    ensure!(keys.lines().eq(["600 picket", "600 picket", "600 root"]), "the keys on {host} are {keys}");
    ensure!(host.sh("ls -A /var/manifests")?.is_empty(), "{host} has a static pod");
    Ok(())
}

/// Each running service of Picket's, as its host and the id of its run.
fn processes(hosts: &[&Host]) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for host in hosts {
        let ids = host.sh("systemctl show --value -p InvocationID picket-agent picket-coordinator")?;
        all.extend(ids.split_whitespace().map(|id| format!("{host} {id}")));
    }
    ensure!(all.len() == hosts.len() + 3, "these services run: {all:?}");
    Ok(all)
}

fn kill_every_pod(lab: &Lab, desk: &Desk, hosts: &[&Host]) -> Result<()> {
    lab.note("every pod is killed and force-deleted, and the CA's Secret too; no service notices");
    let (before, authority) = (processes(hosts)?, "kubectl -n kube-system get secret picket-ca -o jsonpath={.data}");
    let ca = desk.sh(authority)?;
    for host in hosts {
        let containers = "ctr -n k8s.io containers ls -q 'labels.\"io.kubernetes.pod.namespace\"==kube-system'";
        host.sh(&format!("for id in $({containers}); do ctr -n k8s.io tasks kill --all -s KILL $id || true; done"))?;
    }
    desk.sh("kubectl -n kube-system delete secret picket-ca")?;
    desk.sh("kubectl -n kube-system delete pods -l app.kubernetes.io/part-of=picket --force --grace-period=0")?;
    wait_until("the same CA to be written again", || Ok(desk.sh(authority)? == ca))?;
    wait_for("new pods to be Ready", || {
        let ready = desk.sh("kubectl -n kube-system get pods --no-headers | grep -c 1/1")?;
        Ok((ready == before.len().to_string()).then_some(()))
    })?;
    ensure!(processes(hosts)? == before, "a service restarted");
    lab.journal().check_unharmed(hosts.iter().copied())
}

fn reboot_without_the_api(desk: &Desk, cluster: &Kubernetes, api: &Host, hosts: [&Host; 2]) -> Result<()> {
    let lab = api.lab();
    lab.note("with the API server stopped, a coordinator's host and a worker reboot, and are not fenced");
    api.unit(API_SERVER).kill()?;
    for host in hosts {
        let since = now();
        host.set_boot_delay(secs(10));
        host.reboot()?;
        lab.journal().wait_for_boot(host, since)?;
        desk.wait_for_armed(RESCUE, &[host], true)?;
        let events = desk.sh(&format!("picket events --node {host} {RESCUE}"))?;
        ensure!(events.contains("stopped") && !events.contains("condemned"), "the events of {host} are {events}");
        ensure!(matches!(lab.journal().stops(host)[..], [(_, Cause::Reboot)]), "{host} did not stop by itself");
    }
    let answers = |status: &Value| is_answering(status, hosts[0].name()) == Some(true);
    desk.wait_for_status(RESCUE, "the rebooted coordinator to answer", answers)?;
    api.unit(API_SERVER).start()?;
    cluster.wait_for_api()
}
