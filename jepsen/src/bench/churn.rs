//! Many fences, one after another, and what they leave behind in a coordinator.
//!
//! Each is a whole life: admitted, condemned on request, switched off, proved, released, switched on, and booted.

use std::{fs, path::Path};

use super::{
    Bench,
    fleet::Fleet,
    stage::numbered,
    swarm::SwarmPlan,
    usage::{MIB, Usage},
};
use crate::prelude::*;

const MACHINES: usize = 100;
const CHECKPOINTS: usize = 10;

pub fn run(bench: &Bench) -> Result<()> {
    let fences = bench.settings.size;
    ensure!(fences >= CHECKPOINTS, "--size must be {CHECKPOINTS} or more");
    let (coordinators, size) = (numbered(&bench.lab, "c", 3)?, MACHINES.min(fences / CHECKPOINTS));
    // With a watchdog, a condemned agent would reset its machine before the device could switch it off.
    let spec = json!({"guards": {"maxPerHour": fences}, "defaults": {"watchdog": "off"}});
    let plan = SwarmPlan { size, devices: true, ..SwarmPlan::default() };
    let fleet = Fleet::start(&bench.lab, SitePlan::new(&coordinators, []), plan, spec)?;
    // One is restarted, and another never is, so that its memory tells of the whole run.
    let veteran = fleet.leader()?;
    let follower = coordinators.iter().find(|host| **host != veteran).context("there is no follower")?;
    let born = Usage::of(&fleet.site.coordinator(&veteran))?;
    bench.begin()?;

    let (mut requested, mut condemned, mut series) = (0, vec![None; size], [const { Vec::new() }; 3]);
    for checkpoint in 1..=CHECKPOINTS {
        let (goal, leader, start) = (fences * checkpoint / CHECKPOINTS, fleet.leader()?, (now(), requested));
        while requested < goal {
            let ready = |index: &usize| fleet.swarm.machines()[*index].epoch() > condemned[*index];
            let ready: Vec<_> = wait_for("a machine to be admitted", || {
                fleet.swarm.boot(size);
                Ok(Some((0..size).filter(ready).collect()).filter(|ready: &Vec<_>| !ready.is_empty()))
            })?;
            for index in ready.into_iter().take(goal - requested) {
                let machine = &fleet.swarm.machines()[index];
                condemned[index] = machine.epoch();
                fleet.fence(&leader, machine.name().into(), condemned[index].context("no epoch")?)?;
                requested += 1;
            }
        }
        wait_until("every machine to be back", || {
            fleet.swarm.boot(size);
            Ok(fleet.swarm.machines().iter().zip(&condemned).all(|(machine, old)| machine.epoch() > *old))
        })?;
        let offs = fleet.swarm.tally().offs;
        ensure!(offs == requested, "{requested} fences switched {offs} machines off");
        bench.record("fences a second", (requested - start.1) as f64 / (now() - start.0));

        let usage = Usage::of(&fleet.site.coordinator(&veteran))?;
        usage.cpu_since(&born)?;
        series[0].push(usage.resident);
        series[1].push(size_of_tree(Path::new(&fleet.site.data_dir(&veteran)?))? as f64 / MIB);
        series[2].push(restart(&fleet, &leader, follower)?);
    }
    for (name, series) in ["memory", "data", "restart"].into_iter().zip(series) {
        series.iter().for_each(|sample| bench.record(name, *sample));
        // The history takes the first fifth to fill. Compaction makes a sawtooth, so peaks are compared.
        let peak = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
        bench.record(&format!("{name} growth"), peak(&series[6..]) / peak(&series[..5]));
    }
    let odd = |event: &Value| event["event"] == "alarm" || event["event"] == "fenced" && event["proof"] != "power";
    fleet.site.events()?.into_iter().find(odd).map_or(Ok(()), |event| bail!("a fence went wrong: {event}"))
}

/// From starting a killed coordinator until it has applied all that the leader had.
fn restart(fleet: &Fleet, leader: &Host, host: &Host) -> Result<f64> {
    let (unit, applied) = (fleet.site.coordinator(host), fleet.locate(leader)?.applied);
    unit.kill()?;
    let start = now();
    unit.start()?;
    wait_until("a coordinator to catch up", || Ok(fleet.locate(host)?.applied >= applied))?;
    Ok(now() - start)
}

fn size_of_tree(path: &Path) -> Result<u64> {
    // A file may be replaced while this looks.
    let Ok(found) = fs::metadata(path) else { return Ok(0) };
    if found.is_dir() { fs::read_dir(path)?.map(|entry| size_of_tree(&entry?.path())).sum() } else { Ok(found.len()) }
}
