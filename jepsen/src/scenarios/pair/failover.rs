//! Each box dies in turn, with the database on it, and nobody helps.

use super::{Boxes, play};
use crate::prelude::*;

const FAILOVERS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    PowerCut,
    Hang,
}

/// The rounds go through each victim, each leader of Raft and of etcd, and each death.
pub fn run(lab: &Lab) -> Result<()> {
    play(lab, |boxes| {
        for round in 0..FAILOVERS {
            let [victim, raft, etcd] = [1, 2, 4].map(|every| &boxes.hosts[round / every % 2]);
            let death = [Death::PowerCut, Death::Hang][round / 8 % 2];
            lab.note(format!("round {round}: {death:?} of {victim}, while {raft} leads Raft and {etcd} etcd"));
            boxes.put_database_on(victim)?;
            boxes.make_raft_leader(raft)?;
            boxes.cluster.make_etcd_leader(etcd)?;
            lose(boxes, victim, death)?;
        }
        Ok(())
    })
}

/// Returns how long the API and the database were out, once the pair is whole again.
pub fn lose(boxes: &Boxes, victim: &Host, death: Death) -> Result<(f64, f64)> {
    let (survivor, journal, since) = (boxes.other_than(victim), boxes.lab.journal(), now());
    // Its watchdog resets a box that hangs, and a server's firmware then takes longer than any turn.
    victim.set_auto_boot(false);
    if death == Death::Hang { victim.hang() } else { victim.power_cut() }?;
    let (api, database) = boxes.wait_until_carried_by(survivor, now())?;
    let (stopped, _) = journal.wait_for_stop(victim, since)?;
    ensure!(stopped < api, "{survivor} took writes alone before {victim} had stopped");
    if death == Death::Hang {
        wait_until(&format!("Picket to switch {victim} on again"), || Ok(victim.is_powered()))?;
    } else {
        ensure!(!victim.is_powered(), "Picket switched on a machine that it had not switched off");
    }
    victim.power_on()?;
    boxes.wait_until_whole()?;
    let stops = |host| journal.stops(host).into_iter().filter(|(at, _)| *at > since).collect::<Vec<_>>();
    ensure!(stops(survivor).is_empty(), "{survivor} stopped: {:?}", stops(survivor));
    boxes.lab.note(format!(
        "the pair is whole {:.1} s after the fault; {victim} stopped {:?}",
        now() - since,
        stops(victim)
    ));
    Ok((api - since, database - since))
}
