//! The fenced host boots again in the middle of each release step. There is no boot gate here, so its kubelet starts at
//! once, and only the order of the steps keeps it from restarting a pod that has moved.

use super::Rig;
use crate::{
    kubernetes::{NODES, PODS, is_terminating, workload::Database},
    prelude::*,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    /// The Node is tainted, and the database's pod is not yet marked.
    BeforeItsMark,
    /// That pod is marked, and the BMC gives no evidence, so Releasing is not committed.
    AfterItsMark,
    BeforeItsRemoval,
    /// The replacement is already writing.
    AfterItsRemoval,
}

pub fn run(lab: &Lab) -> Result<()> {
    let [control, n1, n2] = lab.hosts(["control", "n1", "n2"])?;
    let rig = Rig::start(lab, KubernetesPlan::new([&control]).with_kubelets([&n1, &n2]), &[&control])?;
    let database = rig.cluster.create_database("db")?;
    rig.allow_holds()?;
    for moment in [Moment::BeforeItsMark, Moment::AfterItsMark, Moment::BeforeItsRemoval, Moment::AfterItsRemoval] {
        lab.note(format!("a reboot {moment:?}"));
        reboot_at(&rig, &database, moment).with_context(|| format!("with a reboot {moment:?}"))?;
    }
    rig.check_only_harmed(&[])
}

fn reboot_at(rig: &Rig, database: &Database, moment: Moment) -> Result<()> {
    let (Rig { cluster, site, .. }, volume) = (rig, &database.volume);
    let (victim, old) = cluster.wait_for_database(database)?;
    let epoch = rig.wait_until_fenceable(&victim)?;
    let bmc = rig.bmcs.iter().find(|bmc| *bmc.host() == victim).context("it has no BMC")?;
    let (held, step) = match moment {
        Moment::BeforeItsMark | Moment::AfterItsMark => (format!("{PODS}/{}", database.pod), "mark"),
        Moment::BeforeItsRemoval => (format!("{PODS}/{}", database.pod), "remove"),
        Moment::AfterItsRemoval => (format!("{NODES}/{victim}"), "nothing"),
    };
    rig.hold(&held, Some(step))?;

    victim.power_cut()?;
    if moment == Moment::AfterItsRemoval {
        volume.wait_for_write(old.at, |write| write.writer != old.writer)?;
    } else {
        rig.wait_until_held(&victim, step)?;
        if moment == Moment::AfterItsMark {
            bmc.set_mode(BmcMode::Dead)?;
            rig.hold(&held, None)?;
            wait_until("its mark", || Ok(cluster.pod(&database.pod)?.is_some_and(|pod| is_terminating(&pod))))?;
        }
        let pod = cluster.pod(&database.pod)?.context("the pod is gone already")?;
        ensure!(is_terminating(&pod) == (moment != Moment::BeforeItsMark), "the pod has {}", pod["metadata"]);
    }

    let booted = now();
    victim.power_on()?;
    bmc.set_mode(BmcMode::Working)?;
    let boot = victim.boot_id().context("it did not boot")?;
    rig.wait_for_node(&victim, "its new kubelet", |node| node["status"]["nodeInfo"]["bootID"] == boot.as_str())?;
    let next = site.wait_for_return(victim.name(), epoch)?;
    // Otherwise the new kubelet finishes the pod's deletion, and its label goes with it.
    if matches!(moment, Moment::BeforeItsMark | Moment::AfterItsRemoval) {
        rig.hold(&held, None)?;
    }
    site.wait_for_event(victim.name(), next, "lifted")?;
    cluster.wait_for_nodes([&victim])?;

    let write = volume.wait_for_write(now(), |_| true)?;
    if moment == Moment::BeforeItsMark {
        ensure!(write.writer == old.writer, "a pod that was never marked did not stay with its node");
        ensure!(cluster.pod(&database.pod)?.is_some_and(|pod| !is_terminating(&pod)), "it was marked after all");
    } else {
        let revived = volume.writes()?.into_iter().find(|write| write.at > booted && write.writer == old.writer);
        ensure!(revived.is_none(), "the new boot restarted a marked pod: {revived:?}");
    }
    let phase = if step == "mark" { "Superseded" } else { "Released" };
    rig.wait_for_fence_resource(&victim, epoch, phase)?;
    volume.check_one_writer()
}
