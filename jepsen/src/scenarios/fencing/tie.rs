//! A node that hangs alone gets no grace, although one of the two coordinators that heard it lost every node just then.

use crate::{prelude::*, scenarios::script::*};

pub fn run(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3", "n4", "n5"])?);
    let (site, _) = start_wired(lab, SitePlan::new(&hosts, &nodes), json!({"defaults": {"watchdog": "off"}}))?;
    let leader = site.leader()?;
    let followers: Vec<_> = hosts.iter().filter(|host| **host != leader).collect();
    let [down, flapping] = followers[..] else { bail!("there should be two followers") };
    // A coordinator vouches for no silence that begins just after its own start.
    Spared::new(&nodes).hold(PAST_SILENCE)?;

    harms_only(&site, &nodes[0], "a node hangs while one coordinator is down and another hears no node", |victim| {
        site.coordinator(down).kill()?;
        lab.network().partition(&[&[flapping], &nodes.each_ref()])?;
        victim.host.hang()?;
        Spared::new(&nodes[1..]).hold(PAST_SILENCE)?;
        lab.network().heal_all()?;
        victim.wait_for_proof("power", &[Cause::Bmc])?;
        site.coordinator(down).start()?;
        victim.wait_for_return()
    })
}
