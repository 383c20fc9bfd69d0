//! Only the link between the boxes is cut. Both run on, and reach both BMCs and the volume.

use super::{Boxes, play};
use crate::prelude::*;

pub fn run(lab: &Lab) -> Result<()> {
    play(lab, |boxes| {
        let [preferred, other] = &boxes.hosts;
        lab.note("the preferred box stays on, though the other leads Raft and etcd, and has the database");
        boxes.put_database_on(other)?;
        boxes.make_raft_leader(other)?;
        boxes.cluster.make_etcd_leader(other)?;
        split(boxes, other)?;

        lab.note("if the preferred box reaches no BMC, the other has its turn");
        lab.network().set_reaches_bmcs(preferred, false)?;
        split(boxes, preferred)
    })
}

fn split(boxes: &Boxes, loser: &Host) -> Result<()> {
    let (lab, winner, since) = (&boxes.lab, boxes.other_than(loser), now());
    lab.network().partition(&[&[winner], &[loser]])?;
    let (api, _) = boxes.wait_until_carried_by(winner, now() + 1.0)?;
    let (stopped, cause) = lab.journal().wait_for_stop(loser, since)?;
    ensure!(cause == Cause::Bmc && stopped < api, "{loser} was stopped by {cause:?}, {:.1} s late", stopped - api);

    // It is switched on again, and finds the link still cut. This outlasts its first turn, were it to have one.
    lab.network().set_reaches_bmcs(loser, true)?;
    let booted = lab.journal().wait_for_boot(loser, stopped)?;
    holds_for(secs(15), "a box that has just booted does nothing", || {
        ensure!(boxes.scribe.first_write(loser, booted).is_none(), "the stale etcd of {loser} took a write");
        lab.journal().check_unharmed_since([winner], since)
    })?;
    let calls = boxes.bmcs.iter().filter(|bmc| bmc.host() == winner).flat_map(Bmc::off_calls);
    ensure!(calls.filter(|at| *at > since).count() == 0, "{winner} was sent an \"off\" too");
    lab.network().heal_all()?;
    boxes.wait_until_whole()?;
    lab.journal().check_unharmed_since([winner], since)
}
