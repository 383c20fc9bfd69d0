//! The whole site loses power, and its boxes come back in each order.

use super::{Boxes, play};
use crate::prelude::*;

pub fn run(lab: &Lab) -> Result<()> {
    play(lab, |boxes| {
        let [a, b] = &boxes.hosts;
        lab.note("a whole pair comes back when both boxes do");
        cut_all(boxes)?;
        waits_for_its_peer(boxes, a, "picket confirm b")?;
        b.power_on()?;
        boxes.wait_until_whole()?;

        lab.note("the box that was last alone comes back by itself, and the other does not");
        b.power_cut()?;
        boxes.wait_until_carried_by(a, now())?;
        cut_all(boxes)?;
        waits_for_its_peer(boxes, b, "a to come back")?;
        b.power_cut()?;
        a.power_on()?;
        boxes.wait_until_carried_by(a, now())?;
        b.power_on()?;
        boxes.wait_until_whole()?;

        lab.note("one box of a whole pair goes on by an operator's word");
        cut_all(boxes)?;
        waits_for_its_peer(boxes, b, "picket confirm a")?;
        boxes.site.admin(&["confirm", "a", "--yes"])?;
        boxes.wait_until_carried_by(b, now())?;
        a.power_on()?;
        boxes.wait_until_whole()?;
        ensure!(boxes.bmcs.iter().all(|bmc| bmc.off_calls().is_empty()), "a box was sent an \"off\"");
        lab.journal().check_unharmed(&boxes.hosts)
    })
}

/// Both are frozen first, so that neither outlives the other.
fn cut_all(boxes: &Boxes) -> Result<()> {
    let running = || boxes.hosts.iter().filter(|host| host.is_powered());
    running().try_for_each(Host::hang)?;
    running().try_for_each(Host::power_cut)
}

/// Switches it on. Its peer reads off, but may have gone on without it meanwhile.
fn waits_for_its_peer(boxes: &Boxes, host: &Host, words: &str) -> Result<()> {
    let since = now();
    host.power_on()?;
    let waits = |status: &Value| status["pair"]["waitingFor"].as_str().is_some_and(|what| what.contains(words));
    boxes.site.wait_for_status(&format!("{host} to say {words:?}"), waits)?;
    holds_for(secs(8), "it waits", || {
        ensure!(boxes.site.status()?["stale"] == true, "{host} went on alone");
        ensure!(boxes.scribe.first_write(host, since).is_none(), "the etcd of {host} took a write");
        Ok(())
    })
}
