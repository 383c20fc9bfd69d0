//! Two hosts with stacked etcd become a pair by the commands of docs/two-nodes.md, and then each goes away.

use super::{
    desk::{Desk, commands},
    stage,
};
use crate::{
    kubernetes::keep_pod_logs,
    prelude::*,
    scenarios::pair::{is_whole, spec},
};

pub fn run(lab: &Lab) -> Result<()> {
    let outcome = play(lab);
    keep_pod_logs(lab).and(outcome)
}

fn play(lab: &Lab) -> Result<()> {
    let hosts = lab.hosts(["a", "b"])?;
    let [a, b] = &hosts;
    let (desk, bmcs) = (Desk::new(a)?, lab.bmcs(&hosts)?);
    hosts.iter().try_for_each(stage::give_systemd)?;
    let [build, import] = commands("The image")?;
    desk.follow(build)?;
    let plan = KubernetesPlan { stacked_etcd: true, ..KubernetesPlan::new(&hosts) };
    let cluster = stage::start_with(&desk, plan, &[a, b], import)?;
    hosts.iter().try_for_each(|host| stage::make_control_plane(&cluster, host))?;
    desk.follow("kubectl taint nodes --all node-role.kubernetes.io/control-plane-")?;

    let mut values = json!({"spec": spec(&bmcs, json!({})), "coordinator": {"manifestsDir": "/var/manifests"}});
    values["spec"]["cluster"] = "edge".into();
    desk.write("values.yaml", &values)?;
    desk.follow(commands::<1>("Install the pair")?[0])?;
    let whole = || {
        desk.wait_for_status("", "the pair to be whole", |status| {
            let runs = |host: &Host| node_in(status, host.name()).is_some_and(|node| runs_present_boot(node, host));
            is_whole(status) && hosts.iter().all(runs)
        })?;
        cluster.wait_for_nodes(&hosts)
    };
    whole()?;
    wait_for("a clean doctor", || desk.sh("kubectl picket doctor").map(Some))?;
    let (scribe, database) = (cluster.start_scribe()?, cluster.create_database("db")?);
    let (victim, _) = cluster.wait_for_database(&database)?;
    let survivor = if victim == *a { b } else { a };

    lab.note(format!("the plug of {victim} is pulled"));
    victim.power_cut()?;
    database.volume.wait_for_write(now(), |write| write.host == survivor.name())?;
    victim.power_on()?;
    whole()?;

    lab.note(format!("{survivor} reboots, and {victim} goes on meanwhile"));
    let since = now();
    survivor.set_auto_boot(false);
    survivor.reboot()?;
    lab.journal().wait_for_stop(survivor, since)?;
    scribe.wait_for_write(&victim, now())?;
    survivor.power_on()?;
    whole()?;

    lab.note("Picket is uninstalled, and etcd keeps both members");
    desk.follow(commands::<1>("Uninstall")?[0])?;
    stage::check_removed(&cluster, &[a, b])?;
    hosts.iter().try_for_each(|host| scribe.wait_for_write(host, now()).map(drop))?;

    hosts.iter().try_for_each(|host| scribe.check_kept(host).map(drop))?;
    ensure!(bmcs.iter().all(|bmc| bmc.off_calls().is_empty()), "a box was sent an \"off\"");
    database.volume.check_one_writer()
}
