//! Negative controls: runs that are unsafe on purpose, to show that the checkers can see it.

use crate::{
    kubernetes::{OUT_OF_SERVICE, PODS},
    prelude::*,
};

/// What an operator, or a tool that releases on a timer, does to a node that is only cut off.
pub fn no_fence(lab: &Lab) -> Result<()> {
    let [control, n1, n2] = lab.hosts(["control", "n1", "n2"])?;
    let cluster = Kubernetes::start(lab, KubernetesPlan::new([&control]).with_kubelets([&n1, &n2]))?;
    let database = cluster.create_database("db")?;
    cluster.wait_for_nodes([&n1, &n2])?;
    let (victim, old) = cluster.wait_for_database(&database)?;
    database.volume.check_one_writer()?;

    lab.network().cut(&victim)?;
    cluster.set_taint(victim.name(), OUT_OF_SERVICE, Some("NoSchedule"))?;
    let force = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": old.writer}});
    cluster.api().delete(&format!("{PODS}/{}", database.pod), &force)?;
    lab.note("tainted and force-deleted, with no fence");

    database.volume.wait_for_write(0.0, |write| write.host != victim.name())?;
    let overlap = wait_for("the checker to find two writers", || Ok(database.volume.overlaps()?.pop()))?;
    ensure!(overlap.stale.writer == old.writer, "the checker blames the wrong writer: {overlap}");
    let verdict = database.volume.check_one_writer().err().context("the checker passed two writers")?;
    lab.note(format!("as it should be: {verdict}"));
    Ok(())
}
