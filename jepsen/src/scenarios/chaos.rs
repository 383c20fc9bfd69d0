//! The scenarios that are judged by their history: random faults, two set pieces, and two negative controls.

use std::{thread::sleep, time::Instant};

use crate::{
    chaos::{
        Trial,
        check::{ONE_WRITER, QUORUM_DECIDES},
        cluster::{Fittings, LEASE, POWER_TIMEOUT, Pace, WATCHDOG},
        schedule::{Schedule, Step, Target::*},
        trial,
    },
    choices::Nemesis::*,
    prelude::*,
};

/// A node that only its BMC can fence.
const POWER_ONLY: usize = 0;
/// A node that only its watchdog can.
const LEASE_ONLY: usize = 4;

pub fn mixed(lab: &Lab) -> Result<()> {
    let mut schedule = Schedule::new(lab.rng(), &lab.choices().nemeses);
    let small_disks = schedule.uses(DiskFull) || schedule.uses(DiskStall);
    let pace = if lab.choices().default_timings { Pace::Defaults } else { Pace::Quick };
    let fittings = Fittings { fake_clocks: schedule.uses(Clock), small_disks, kubelets: lab.choices().kubelets, pace };
    let outcome = trial(lab, "mixed", fittings, |trial| {
        // The round that is under way when the time is up is played to its end.
        let (began, time) = (Instant::now(), lab.time().unwrap_or(secs(30)));
        loop {
            trial.round(schedule.round())?;
            if began.elapsed() >= time {
                return Ok(());
            }
        }
    })?;
    outcome.check_valid()?;
    ensure!(outcome.fences > 0, "nothing was ever fenced, so the run shows nothing; add a nemesis such as isolate");
    Ok(())
}

pub fn bad_day(lab: &Lab) -> Result<()> {
    let mut schedule = Schedule::new(lab.rng(), &[]);
    let outcome = trial(lab, "bad-day", Fittings::default(), |trial| {
        [SwitchReboot, PowerDip, Shutdown].into_iter().try_for_each(|mishap| trial.round(vec![schedule.mishap(mishap)]))
    })?;
    outcome.check_valid()
}

pub fn coordinators_down(lab: &Lab) -> Result<()> {
    let outcome = trial(lab, "coordinators-down", Fittings::default(), |trial| {
        let (nodes, leader) = (&trial.cluster.nodes, trial.cluster.site.leader()?);
        let (victim, lapse) = (&nodes[LEASE_ONLY], secs(LEASE + 3 * WATCHDOG));
        let outage = trial.begin(Step::new(PowerCut, &[Coordinators]), &leader)?;
        holds_for(2 * lapse, "no reset with no coordinator", || lab.journal().check_unharmed(nodes))?;

        let cut = trial.begin(Step::new(Isolate, &[Node(LEASE_ONLY)]), &leader)?;
        lab.journal().wait_for_stop(victim, 0.0)?;
        holds_for(lapse, "no other reset", || lab.journal().check_unharmed(&nodes[..LEASE_ONLY]))?;
        ensure!(trial.event(victim, "released").is_none(), "{victim} was released with no coordinator running");

        outage.mend()?;
        trial.wait_for_event(victim, "released")?;
        let proof = trial.wait_for_event(victim, "fenced")?.value;
        ensure!(proof == "lease", "{victim} is still cut off, and yet its proof is {proof}");
        cut.mend()?;
        trial.recover()
    })?;
    outcome.check_valid()
}

pub fn stalled_leader(lab: &Lab) -> Result<()> {
    let outcome = trial(lab, "stalled-leader", Fittings::default(), |trial| {
        let (site, victim, bmc) =
            (&trial.cluster.site, &trial.cluster.nodes[POWER_ONLY], &trial.cluster.bmcs[POWER_ONLY]);
        let (leader, epoch) = (site.leader()?, site.epoch(victim.name())?);
        // The slow BMC holds the leader between its committed decision and its command.
        let slow = trial.begin(Step::new(BmcSlow, &[Node(POWER_ONLY)]), &leader)?;
        let cut = trial.begin(Step::new(Isolate, &[Node(POWER_ONLY)]), &leader)?;
        trial.wait_for_event(victim, "powering-off")?;
        let pause = trial.begin(Step::new(Pause, &[Leader]), &leader)?;
        ensure!(trial.event(victim, "fenced").is_none(), "the fence was over before the leader was paused");
        lab.note(format!("paused mid-fence, after {} off commands", bmc.off_calls().len()));
        slow.mend()?;

        trial.wait_for_event(victim, "released")?;
        cut.mend()?;
        site.wait_for_return(victim.name(), epoch)?;
        let (boot, calls) = (victim.boot_id(), bmc.off_calls().len());
        pause.mend()?;
        holds_for(secs(POWER_TIMEOUT + 2), "the node that came back is left alone", || {
            ensure!(victim.boot_id() == boot && bmc.off_calls().len() == calls, "the old leader sent its command");
            Ok(())
        })?;
        trial.recover()
    })?;
    outcome.check_valid()
}

/// Each handicap lasts until a node that only its BMC can fence has been released.
pub fn handicapped_leader(lab: &Lab) -> Result<()> {
    let outcome = trial(lab, "handicapped-leader", Fittings::default(), |trial| {
        let (site, victim) = (&trial.cluster.site, &trial.cluster.nodes[POWER_ONLY]);
        [HubLeader, DeafLeader].into_iter().try_for_each(|nemesis| {
            let (leader, epoch) = (site.leader()?, site.epoch(victim.name())?);
            let handicap = trial.begin(Step::new(nemesis, &[Leader]), &leader)?;
            let cut = trial.begin(Step::new(Isolate, &[Node(POWER_ONLY)]), &leader)?;
            site.wait_for_event(victim.name(), epoch, "released")?;
            ensure!(site.leader()? != leader, "{leader} still leads");
            cut.mend()?;
            handicap.mend()?;
            trial.recover()
        })
    })?;
    outcome.check_valid()
}

/// The lease proof's one assumption, broken: the watchdog says all the right things, and never fires.
pub fn dead_watchdog(lab: &Lab) -> Result<()> {
    let outcome = trial(lab, "control-dead-watchdog", Fittings::default(), |trial| {
        let victim = &trial.cluster.nodes[LEASE_ONLY];
        victim.watchdog().set_model(WatchdogModel { fires: false, obeys_reset: false, ..WatchdogModel::default() });
        let _cut = trial.begin(Step::new(Isolate, &[Node(LEASE_ONLY)]), &trial.cluster.site.leader()?)?;
        trial.wait_for_event(victim, "released")?;
        let_both_write(trial)
    })?;
    expect(outcome.violations(ONE_WRITER), "two writers")?;
    expect(outcome.violations(ONE_WRITER), "after its lease proof")
}

/// A tool that releases on a timer, where Picket, with no proof to be had, waits.
pub fn timer(lab: &Lab) -> Result<()> {
    let outcome = trial(lab, "control-timer", Fittings::default(), |trial| {
        let (victim, leader) = (&trial.cluster.nodes[POWER_ONLY], trial.cluster.site.leader()?);
        let _dead = trial.begin(Step::new(BmcDead, &[Node(POWER_ONLY)]), &leader)?;
        let _cut = trial.begin(Step::new(Isolate, &[Node(POWER_ONLY)]), &leader)?;
        trial.wait_for_event(victim, "condemned")?;
        trial.evict(victim);
        let_both_write(trial)?;
        ensure!(trial.event(victim, "fenced").is_none(), "Picket fenced {victim}, which it could not reach");
        Ok(())
    })?;
    expect(outcome.violations(ONE_WRITER), "two writers")?;
    expect(outcome.violations(QUORUM_DECIDES), "no proof and release")
}

fn let_both_write(trial: &Trial) -> Result<()> {
    let overlap = || Ok(trial.volumes().iter().any(|volume| volume.overlaps().is_ok_and(|all| !all.is_empty())));
    wait_until("a second writer", overlap)?;
    // Only so that the overlap is wide enough to see in the report.
    sleep(secs(2));
    Ok(())
}

fn expect<'a>(mut violations: impl Iterator<Item = &'a str>, words: &str) -> Result<()> {
    let found = violations.find(|text| text.contains(words));
    println!("as it should be: {}", found.with_context(|| format!("the checker did not report {words:?}"))?);
    Ok(())
}
