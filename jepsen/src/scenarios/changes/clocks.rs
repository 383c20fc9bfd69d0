//! Boxes that boot in the past, and a site that was off for a year, with certificates of the default lifetime.

use super::{ask_for_renewal, check_none_condemned, shut_down};
use crate::{prelude::*, scenarios::script::*};

const DAY: i64 = 86_400;

/// In days from the true time.
fn expiry(bundle: &str) -> Result<i64> {
    let shown = Site::picket(&["certificate", "show", &Site::bundle(bundle), "-o", "json"])?;
    let expires = serde_json::from_str::<Value>(&shown)?["expires"].as_str().context("no expiry")?.to_owned();
    let left =
        expires.parse::<k8s_openapi::jiff::Timestamp>()?.as_second() - k8s_openapi::jiff::Timestamp::now().as_second();
    Ok((left + DAY / 2) / DAY)
}

/// Shuts the site down, and starts it again `days` after the true time. The clocks of `stuck` do not follow.
fn sleep_until(site: &Site, days: i64, stuck: &[&Host]) -> Result<()> {
    let SitePlan { coordinators, agents, .. } = site.plan();
    let epochs = agents.iter().map(|host| shut_down(site, host)).collect::<Result<Vec<_>>>()?;
    coordinators.iter().try_for_each(Host::power_cut)?;
    for host in agents.iter().chain(coordinators) {
        if !stuck.contains(&host) {
            host.step_clock(days * DAY)?;
        }
        host.power_on()?;
    }
    agents.iter().zip(epochs).try_for_each(|(host, epoch)| site.wait_for_return(host.name(), epoch).map(drop))?;
    site.wait_for_coordinators()?;
    site.wait_for_armed(agents)
}

pub fn run(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3"])?);
    hosts.iter().chain(&nodes).try_for_each(Host::use_fake_clock)?;
    let site = Site::start(lab, SitePlan::new(&hosts, &nodes))?;
    for shelved in ["spare", "stolen", "ancient"] {
        Site::picket(&["issue", &Site::bundle(""), "--node", shelved])?;
    }
    let lifetimes = [expiry("co-c1")?, expiry("n1")?, expiry("admin")?];
    ensure!(lifetimes == [90, 90, 3650], "a coordinator, a node and an admin have {lifetimes:?} days");
    configure(&site, &json!({}))?;
    check_armed(&site, &nodes)?;

    part(lab, "a box boots twenty years in the past", || {
        let epoch = shut_down(&site, &nodes[0])?;
        nodes[0].step_clock(-20 * 365 * DAY)?;
        nodes[0].power_on()?;
        site.wait_for_return("n1", epoch)?;
        site.wait_for_armed(&nodes)
    })?;
    part(lab, "the site is off for a year, through which a node's clock and a coordinator's stand still", || {
        sleep_until(&site, 365, &[&nodes[0], &hosts[0]])?;
        let renewed = |bundle| wait_until(&format!("{bundle} to renew"), || Ok(expiry(bundle)? == 365 + 90));
        ["co-c1", "co-c2", "n1", "n2"].into_iter().try_for_each(renewed)
    })?;
    part(lab, "an expired certificate is renewed unless it is denied", || {
        let shown = Site::picket(&["certificate", "show", &Site::bundle("stolen"), "-o", "json"])?;
        let shown: Value = serde_json::from_str(&shown)?;
        site.admin(&["certificate", "deny", shown["serial"].as_str().context("no serial")?, "--yes"])?;
        wait_until("every coordinator to refuse it", || {
            Ok(ask_for_renewal("stolen")?.is_err_and(|why| why.matches("was denied").count() == 3))
        })?;
        // The coordinator whose clock stood still finds nothing due.
        hosts[0].step_clock(365 * DAY)?;
        wait_until("a renewal", || Ok(ask_for_renewal("spare")? == Ok(true)))
    })?;
    part(lab, "one that expired over two years ago is not", || {
        sleep_until(&site, 900, &[])?;
        let answer = ask_for_renewal("ancient")?;
        ensure!(answer.as_ref().is_err_and(|why| why.contains("too long ago")), "it was told {answer:?}");
        Ok(())
    })?;
    check_none_condemned(&site)
}
