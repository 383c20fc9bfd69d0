//! A rolling upgrade from the released build, by the steps in that release's manual: the coordinators one at a time,
//! and then the agents. Meanwhile nodes are armed, fences are under way, specs are applied and certificates renew.

mod copies;
mod fence;
mod rollout;
mod versions;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use self::{fence::Fence, rollout::Rollout};
use super::{certificates, script::*};
use crate::{
    lab::lock,
    prelude::*,
    site::Build::{Current, Released},
};

/// Certificates renew every twenty seconds. Agents disarm if a grantor is away for longer, as they then take its
/// certificate to expire within a day.
const VALID_FOR: &str = "1d40s";

pub fn run(lab: &Lab) -> Result<()> {
    let coordinators = lab.hosts(["c1", "c2", "c3"])?;
    // The panel is spread by address. Numbered between the bystanders, the fenced nodes would not spread it better.
    let [n1, powered, n2, leased, n3, n4, n5] = lab.hosts(["n1", "powered", "n2", "leased", "n3", "n4", "n5"])?;
    let agents = [n1, n2, n3, n4, n5, powered, leased];
    let [bystanders @ .., powered, leased] = &agents;
    let bmc = lab.bmc(powered)?;
    let plan = SitePlan { build: Released, valid_for: Some(VALID_FOR), ..SitePlan::new(&coordinators, &agents) };
    let site = Site::install(lab, plan)?;
    // The bystanders take every seat of the panel, so that no witness is away for as long as a fence lasts.
    coordinators.iter().chain(bystanders).try_for_each(Host::power_on)?;
    site.leader()?;
    site.apply(&spec(&bmc, 0))?;
    site.wait_until_settled(bystanders)?;
    [powered, leased].into_iter().try_for_each(Host::power_on)?;
    settle(&site)?;
    site.wait_for_armed(&agents)?;

    let volumes = bystanders.iter().map(|host| Volume::new(host.name())).collect::<Result<Vec<_>>>()?;
    volumes.iter().zip(bystanders).try_for_each(|(volume, host)| volume.start_writer(host).map(drop))?;
    let epochs = || bystanders.iter().map(|host| site.epoch(host.name())).collect::<Result<Vec<_>>>();
    let before = epochs()?;
    let spared = Spared::all_but(lab, &[powered, leased]);

    let rollout = Rollout::new(&site)?;
    under_load(&rollout, &bmc, || {
        let since = now();
        upgrade_coordinators(&rollout, &bmc, leased)?;
        check_stayed_armed(&site, bystanders, since)?;
        part(lab, "the agents are upgraded", || {
            agents.iter().try_for_each(|host| rollout.replace_agent(host))?;
            versions::check(&rollout)
        })
    })?;

    // After three renewals, every certificate that was seen at the last restart is too old to arm under.
    let names = coordinators.iter().map(Site::coordinator_name).chain(agents.iter().map(Host::to_string));
    let names: Vec<_> = names.collect();
    (0..3).try_for_each(|_| certificates::wait_for_renewal(&names))?;
    site.wait_for_armed(&agents)?;
    rollout.check_coordinators()?;

    let condemned = site.events()?.iter().filter(|event| event["event"] == "condemned").count();
    ensure!(condemned == 4, "four nodes were cut off, and {condemned} were condemned");
    let stops = [powered, leased].map(|host| lab.journal().stops(host).len());
    ensure!(stops == [3, 1], "the fenced nodes should have stopped once for each fence, and not {stops:?} times");
    ensure!(epochs()? == before, "a node that was left alone was admitted again");
    for volume in &volumes {
        volume.wait_for_write(now(), |_| true)?;
    }
    spared.check_uncondemned(&site)?;
    lab.journal().check_unharmed(coordinators.iter().chain(bystanders))
}

fn upgrade_coordinators(rollout: &Rollout, bmc: &Bmc, leased: &Host) -> Result<()> {
    let site = rollout.site;
    let lab = site.lab();
    let last = site.leader()?;
    let followers: Vec<_> = site.plan().coordinators.iter().filter(|host| **host != last).collect();

    part(lab, "a fence ends under a released leader, whose followers were upgraded meanwhile", || {
        let fence = Fence::stuck_at_its_bmc(site, bmc)?;
        followers.iter().try_for_each(|host| rollout.replace_coordinator(host, Current))?;
        rollout.while_led_by(Released, || fence.release())?;
        fence.check_back()
    })?;
    part(lab, "a fence that a released leader began ends under an upgraded one", || {
        let fence = rollout.while_led_by(Released, || Fence::stuck_at_its_bmc(site, bmc))?;
        rollout.while_led_by(Current, || fence.release())?;
        versions::check(rollout)?;
        fence.check_back()
    })?;
    part(lab, "a spec that needs the new format is refused, and the released coordinator is named", || {
        rollout.while_led_by(Current, || versions::check_new_key_is_refused(rollout, spec(bmc, 0), &last))
    })?;
    part(lab, "an upgraded leader gets a lease proof from grantors of both builds", || {
        let fence = rollout.while_led_by(Current, || {
            let fence = Fence::by_lease(site, leased)?;
            fence.release().map(|()| fence)
        })?;
        fence.check_back()
    })?;

    let fence = Fence::stuck_at_its_bmc(site, bmc)?;
    part(lab, "the upgraded coordinators go back to the released build, and forward again", || {
        followers.iter().try_for_each(|host| rollout.replace_coordinator(host, Released))?;
        followers.iter().try_for_each(|host| rollout.replace_coordinator(host, Current))
    })?;
    part(lab, "the last coordinator is upgraded, and a released agent is fenced, admitted and armed", || {
        rollout.replace_coordinator(&last, Current)?;
        versions::check(rollout)?;
        fence.release()?;
        fence.check_back()?;
        rollout.check_coordinators()
    })
}

fn check_stayed_armed(site: &Site, hosts: &[Host], since: f64) -> Result<()> {
    for event in read(|| site.events())? {
        let is_new = time_of(&event)? >= since;
        let ours = hosts.iter().any(|host| event["node"] == host.name());
        ensure!(!(is_new && event["event"] == "panel"), "a bystander lost its seat: {event}");
        ensure!(!(is_new && ours && event["event"] == "watchdog"), "a node did not stay armed: {event}");
    }
    check_armed(site, hosts)
}

/// The lease of the node with the BMC is so long that only the BMC can stop it.
fn spec(bmc: &Bmc, round: u32) -> Value {
    json!({
        "timing": {"startGrace": "30s"},
        "defaults": {"lease": "10s"},
        "guards": {"maxConcurrent": 1 + round % 2, "maxPerHour": 100},
        "nodes": {bmc.host().name(): {"lease": "10m", "fence": [level(bmc)]}},
    })
}

/// Applies one spec after another during `work`. Each is a commit, and a new assignment for every agent.
fn under_load(rollout: &Rollout, bmc: &Bmc, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let done = AtomicBool::new(false);
    let apply = |round: &u32| {
        thread::sleep(millis(300));
        let _turn = lock(&rollout.turn);
        rollout.site.apply(&spec(bmc, *round)).is_ok()
    };
    thread::scope(|scope| {
        let load = scope.spawn(|| (1..4000).take_while(|_| !done.load(Ordering::SeqCst)).filter(apply).count());
        let outcome = work();
        done.store(true, Ordering::SeqCst);
        outcome?;
        ensure!(load.join().is_ok_and(|applied| applied > 0), "no spec was applied during the upgrade");
        Ok(())
    })
}
