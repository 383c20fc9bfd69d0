//! Coordinators get other addresses, as from DHCP, under armed agents of which none may reset.

use std::fs;

use super::{check_none_condemned, issue_admin_from, shut_down, voters};
use crate::{prelude::*, scenarios::script::*};

fn address(last: u8) -> String {
    format!("10.77.0.{last}")
}

fn renumber(host: &Host, last: u8) -> Result<()> {
    host.sh(&format!("ip -4 addr flush dev eth0 && ip addr add {}/24 dev eth0", address(last))).map(drop)
}

fn wait_for_address(site: &Site, host: &Host, last: u8) -> Result<()> {
    let wanted = json!([format!("{}:7420", address(last))]);
    wait_until(&format!("{host} to be at {wanted}"), || Ok(voters(site)?[Site::coordinator_name(host)] == wanted))
}

pub fn run(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3", "n4"])?);
    let site = Site::start(lab, SitePlan::new(&hosts, &nodes))?;
    configure(&site, &json!({}))?;
    check_armed(&site, &nodes)?;

    part(lab, "a coordinator's address changes while it runs", || {
        renumber(&hosts[0], 101)?;
        wait_for_address(&site, &hosts[0], 101)?;
        site.wait_for_coordinators()
    })?;

    let away = &nodes[3];
    let epoch = shut_down(&site, away)?;
    check_armed(&site, &nodes[..3])?;
    part(lab, "all come back on other addresses, one of them another's", || {
        let places = [hosts[1].number(), 112, 113];
        hosts.iter().try_for_each(|host| site.coordinator(host).kill())?;
        for (host, last) in hosts.iter().zip(places).rev() {
            renumber(host, last)?;
        }
        hosts.iter().try_for_each(|host| site.coordinator(host).start())?;
        let roster = format!("{}/members.json", Site::bundle("co-c3"));
        wait_until("them to find each other", || Ok(fs::read_to_string(&roster)?.contains(&address(113))))?;
        issue_admin_from(&hosts[2])?;
        hosts.iter().zip(places).try_for_each(|(host, last)| wait_for_address(&site, host, last))?;
        site.wait_for_coordinators()?;
        check_armed(&site, &nodes[..3])
    })?;
    part(lab, "a node that was off meanwhile is told where they are", || {
        away.power_on()?;
        site.wait_for_return(away.name(), epoch).map(drop)
    })?;
    check_none_condemned(&site)?;
    lab.journal().check_unharmed(hosts.iter().chain(&nodes[..3]))
}
