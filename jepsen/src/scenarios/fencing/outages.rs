//! Picket's own troubles, and the network's, reset no healthy node. Every node here is armed, and has a BMC.

use std::net::SocketAddr;

use crate::{
    prelude::*,
    scenarios::script::*,
    site::{AGENT_PORT, COORDINATOR_PORT},
};

fn start(lab: &Lab, plan: SitePlan) -> Result<(Site, Value)> {
    let (site, bmcs) = start_wired(lab, plan, json!({}))?;
    check_armed(&site, &site.plan().agents)?;
    Ok((site, json!({"nodes": wired(&bmcs)})))
}

pub fn coordinators(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3"])?);
    let (site, spec) = start(lab, SitePlan { small_disks: true, ..SitePlan::new(&hosts, &nodes) })?;
    let units = hosts.each_ref().map(|host| site.coordinator(host));
    let each = |act: fn(&Unit) -> Result<()>| units.iter().try_for_each(act);
    let disks = |act: fn(&Disk) -> Result<()>| hosts.iter().try_for_each(|host| act(&host.disk()?));

    harmless(&site, "every coordinator is frozen", |spared| {
        each(Unit::freeze)?;
        spared.hold(PAST_LEASE)?;
        each(Unit::thaw)
    })?;
    let spoil = |fault, spared: &Spared| {
        disks(fault).and_then(|()| spoiled(&site, &spec)).and_then(|()| spared.hold(PAST_LEASE))
    };
    let wait_for_a_write = || wait_for("a write to succeed again", || apply(&site, &spec).map(Some));
    harmless(&site, "every disk is stalled", |spared| {
        let held = spoil(Disk::stall, spared);
        disks(Disk::resume).and(held).and_then(|()| wait_for_a_write())
    })?;
    harmless(&site, "every disk is full, and one coordinator is stopped just as its disk comes back", |spared| {
        spoil(Disk::fill, spared)?;
        hosts[1..].iter().try_for_each(|host| host.disk()?.free())?;
        wait_for_a_write()?;
        // Its next try of the disk waits, and succeeds once the stop has begun.
        let disk = hosts[0].disk()?;
        disk.free().and_then(|()| disk.stall())?;
        let told = spared.hold(secs(3)).and_then(|()| units[0].terminate());
        disk.resume().and(told)?;
        ensure!(units[0].wait()?.success(), "a clean stop failed");
        units[0].start().and_then(|()| site.wait_for_coordinators())
    })?;
    harmless(&site, "a rolling restart", |_| {
        units.iter().try_for_each(|unit| {
            ensure!(unit.stop()?.success(), "a clean stop failed");
            unit.start().and_then(|()| site.wait_for_coordinators())
        })
    })?;

    harms_only(&site, &nodes[0], "every coordinator is killed, and then a node is cut off", |victim| {
        check_armed(&site, &nodes)?;
        each(Unit::kill)?;
        Spared::new(&nodes).hold(PAST_LEASE)?;
        lab.network().cut(&victim.host)?;
        let (_, cause) = lab.journal().wait_for_stop(&victim.host, victim.since)?;
        ensure!([Cause::Watchdog, Cause::Reboot].contains(&cause), "it was stopped by {cause:?}");
        Spared::all_but(lab, &[&victim.host]).hold(secs(2))?;
        lab.network().heal_all()?;
        each(Unit::start)?;
        victim.wait_for_proof("reboot", &[cause]).map(drop)
    })
}

/// Writes until a write fails. An idle cluster writes nothing, and a store on a full disk still has blocks to reuse.
fn spoiled(site: &Site, spec: &Value) -> Result<()> {
    let (mut large, mut round) = (spec.clone(), 0);
    wait_until("a write to fail", || {
        round += 1;
        (0..2000).for_each(|number| large["nodes"][format!("spare-{number}")] = json!({"zone": format!("z{round}")}));
        Ok(apply(site, &large).is_err())
    })
}

/// IPv4 on one network, and IPv6 on the other.
fn both(host: &Host, port: u16) -> String {
    format!("{},{}", SocketAddr::new(host.ipv4(Net::A), port), SocketAddr::new(host.ipv6(Net::B), port))
}

pub fn nodes(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3"])?);
    let all: Vec<_> = hosts.iter().chain(&nodes).collect();
    let plan = SitePlan {
        coordinator_address: |host| both(host, COORDINATOR_PORT),
        agent_address: |_| format!(":{AGENT_PORT}"),
        agent: Box::new(|host, service| service.args(["--advertise", &both(host, AGENT_PORT)])),
        ..SitePlan::new(&hosts, &nodes)
    };
    let (site, mut spec) = start(lab, plan)?;

    for net in Net::BOTH {
        harmless(&site, &format!("network {net:?} is lost"), |spared| {
            lab.network().cut_all(&[net], &all)?;
            spared.hold(PAST_LEASE)?;
            // The other one carries Raft and the operator's commands too.
            settle(&site)?;
            lab.network().heal_all()
        })?;
    }
    harmless(&site, "one agent is killed and restarted, and another is stopped cleanly", |spared| {
        let (killed, stopped) = (site.agent(&nodes[0]), site.agent(&nodes[1]));
        killed.kill().and_then(|()| killed.start())?;
        ensure!(stopped.stop()?.success() && !nodes[1].watchdog().is_armed(), "a clean stop left the watchdog running");
        spared.hold(PAST_LEASE)?;
        check_armed(&site, [&nodes[0]])?;
        stopped.start()
    })?;
    harmless(&site, "every link freezes for longer than silence, and shorter than the lease", |spared| {
        merge(&mut spec, &json!({"defaults": {"lease": "10s"}}));
        configure(&site, &spec)?;
        check_armed(&site, &nodes)?;
        lab.network().cut_all(&Net::BOTH, &all)?;
        spared.hold(secs(7))?;
        lab.network().heal_all()?;
        spared.hold(secs(8))
    })
}

pub fn clocks(lab: &Lab) -> Result<()> {
    let hosts = lab.hosts(["h1", "h2", "h3"])?;
    hosts.iter().try_for_each(Host::use_fake_clock)?;
    let (site, _) = start(lab, SitePlan::new(&hosts, &hosts))?;
    let spared = Spared::new(&hosts);
    // In the second round each agent must also shake hands anew, with peers two hours away.
    for (steps, restart) in [([3600, -3600, 3600], false), ([-3600, 3600, -3600], true)] {
        hosts.iter().zip(steps).try_for_each(|(host, seconds)| host.step_clock(seconds))?;
        for agent in hosts.iter().filter(|_| restart).map(|host| site.agent(host)) {
            agent.kill().and_then(|()| agent.start())?;
        }
        spared.hold(PAST_LEASE)?;
        settle(&site)?;
        check_armed(&site, &hosts)?;
    }
    site.admin(&["pause", "h1", "--for", "2h"])?;
    let paused = site.events()?.into_iter().find(|event| event["event"] == "paused").context("no event")?;
    ensure!((time_of(&paused)? - now()).abs() > 3000.0, "the leader's wall clock did not step: {paused}");
    spared.check()
}
