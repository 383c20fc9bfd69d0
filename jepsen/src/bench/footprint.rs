//! What the product's processes use when nothing happens: in a small cluster, and as one grows.

use std::{fs, os::unix::fs::symlink, thread::sleep};

use super::{
    Bench,
    fleet::Fleet,
    stage::{Stage, numbered},
    swarm::SwarmPlan,
    timeline::check_only_condemned,
    usage::Usage,
};
use crate::{lab::LOGS, prelude::*, site::Build};

/// For the work of joining to end.
const REST: std::time::Duration = secs(3);
/// A swarm that is not being timed joins in steps of this many.
const JOIN_AT_ONCE: usize = 500;

/// Armed agents, each with a BMC, and coordinators that follow Kubernetes.
pub fn idle(bench: &Bench) -> Result<()> {
    let (coordinators, nodes) = (numbered(&bench.lab, "c", 3)?, numbered(&bench.lab, "n", bench.settings.size)?);
    let stage = Stage::start(&bench.lab, SitePlan::new(&coordinators, &nodes), true, json!({}))?;
    stage.settle()?;
    stage.hush();
    let (site, status) = (&stage.site, stage.site.status()?);
    let mut units: Vec<_> = coordinators.iter().map(|host| ("coordinator", site.coordinator(host))).collect();
    for host in &nodes {
        let node = node_in(&status, host.name()).context("a node is missing")?;
        ensure!(node["watchdog"] == "lease", "{host} is not armed: {node}");
        units.push((if node["witness"] == true { "witness" } else { "agent" }, site.agent(host)));
    }
    bench.begin()?;
    sleep(REST);
    let before = units.iter().map(|(_, unit)| Usage::of(unit)).collect::<Result<Vec<_>>>()?;
    sleep(bench.duration());
    for ((role, unit), before) in units.iter().zip(before) {
        let after = Usage::of(unit)?;
        bench.record(&format!("{role} cpu"), after.cpu_since(&before)?);
        bench.record(&format!("{role} memory"), after.resident);
        bench.record(&format!("{role} own memory"), after.anonymous);
    }
    check_only_condemned(&site.events()?, &[])?;
    bench.lab.journal().check_unharmed(&bench.lab.all_hosts())
}

/// One coordinator, which leads, and one witness. The swarm plays the other two witnesses' answers, which would
/// otherwise double its own work and its open files.
pub fn scale(bench: &Bench) -> Result<()> {
    grow(bench, Build::Current, 1, true)
}

pub fn scale_released(bench: &Bench) -> Result<()> {
    grow(bench, Build::Released, 1, true)
}

/// The swarm plays every witness.
pub fn large(bench: &Bench) -> Result<()> {
    grow(bench, Build::Current, 2, false)
}

/// `heartbeat` is in seconds.
fn grow(bench: &Bench, build: Build, heartbeat: u32, with_witness: bool) -> Result<()> {
    let (lab, size) = (&bench.lab, bench.settings.size);
    ensure!(size >= 10, "the swarm grows tenfold, so --size must be 10 or more");
    let (coordinator, witnesses) = (lab.host("c1")?, numbered(lab, "w", 3)?);
    // The hosts' own disks are memory, where a write would not be counted.
    fs::create_dir(format!("{LOGS}/data"))?;
    symlink(format!("{LOGS}/data"), format!("{}/coordinator", coordinator.var()))?;
    let plan = SwarmPlan { size, played: 3 - usize::from(with_witness), ..SwarmPlan::default() };
    let spec = json!({"timing": {"heartbeat": format!("{heartbeat}s"), "silence": format!("{}s", heartbeat * 5)}});
    let fleet = Fleet::start(lab, SitePlan { build, ..SitePlan::new([&coordinator], &witnesses) }, plan, spec)?;
    let mut units = vec![("coordinator", fleet.site.coordinator(&coordinator))];
    if with_witness {
        units.push(("witness", fleet.site.agent(&fleet.real_witness()?)));
    }
    let read = || units.iter().map(|(_, unit)| Usage::of(unit)).collect::<Result<Vec<_>>>();
    ensure!(read()?[0].written > 0.0, "forming the cluster showed no disk write; put --out on a disk");
    bench.begin()?;

    let (mut joined, mut costs) = (0, Vec::new());
    for count in [size / 10, size / 2, size] {
        while joined < count {
            joined = count.min(joined + JOIN_AT_ONCE);
            fleet.swarm.boot(joined);
            fleet.wait_until_armed(None)?;
        }
        sleep(REST);
        fleet.swarm.take_tally();
        let (before, own) = (read()?, Usage::own()?);
        sleep(bench.duration());
        let (after, own, tally) = (read()?, Usage::own()?.cpu_since(&own)?, fleet.swarm.take_tally());
        // A process that could not keep up would look cheap.
        let due = (units.len() * count) as f64 * bench.duration().as_secs_f64() / f64::from(heartbeat);
        ensure!(tally.promises as f64 >= 0.9 * due, "only {} of {due} heartbeats were answered", tally.promises);
        ensure!(tally.lapses == 0, "{} leases lapsed under {count} agents", tally.lapses);

        let suffix = if count == size { String::new() } else { format!(" at 1/{}", size / count) };
        let mut cost = Vec::new();
        for ((role, _), (before, after)) in units.iter().zip(before.iter().zip(&after)) {
            let cpu = after.cpu_since(before)?;
            bench.record(&format!("{role} cpu{suffix}"), cpu);
            bench.record(&format!("{role} memory{suffix}"), after.resident);
            bench.record(&format!("{role} writes"), after.written - before.written);
            cost.extend([cpu / count as f64, after.resident / count as f64]);
        }
        bench.record(&format!("swarm cpu{suffix}"), own);
        costs.push(cost);
    }
    for (small, large) in costs[0].iter().zip(&costs[2]).filter(|(small, _)| **small > 0.0) {
        bench.record("growth", large / small);
    }
    fleet.check_only_condemned(&[])
}
