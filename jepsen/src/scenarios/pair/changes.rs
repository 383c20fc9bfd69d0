//! A pair with no Kubernetes: what it lacks, clean shutdowns, a dead BMC, and a third coordinator that comes and goes.

use super::{spec, wait_until_whole};
use crate::{prelude::*, scenarios::script::part};

pub fn run(lab: &Lab) -> Result<()> {
    let [a, b, c] = lab.hosts(["a", "b", "c"])?;
    let hosts = [a.clone(), b.clone()];
    let (bmcs, site) = (lab.bmcs(&hosts)?, Site::start(lab, SitePlan::new([&a, &b, &c], &hosts))?);
    let wish = || json!({"etcd": "none"});
    let whole = || wait_until_whole(&site, &hosts);
    let alone = |away: &Host| {
        let is_alone = |status: &Value| status["stale"] == false && status["pair"]["away"] == away.name();
        site.wait_for_status(&format!("the other to go on without {away}"), is_alone).map(drop)
    };
    let lacks = |spec: &Value, what: &str| {
        let applied = site.apply(spec)?;
        ensure!(applied["pairLacks"].to_string().contains(what), "apply says {}", applied["pairLacks"]);
        wait_until("status to say it too", || Ok(site.status()?["pair"]["waitingFor"].to_string().contains(what)))
    };
    site.wait_for_admission()?;

    part(lab, "three become a pair, once nothing is missing", || {
        lacks(&spec(&bmcs, wish()), "this cluster has 3")?;
        site.apply(&spec(&bmcs[..1], wish()))?;
        site.admin(&["member", "remove", &Site::coordinator_name(&c), "--yes"])?;
        site.coordinator(&c).kill()?;
        lacks(&spec(&bmcs[..1], wish()), "gives b no power device")?;
        lacks(&spec(&bmcs, json!({})), "nothing listens")?;
        site.wait_for_findings(&["problem pair cluster"])?;
        site.apply(&spec(&bmcs, wish()))?;
        whole()?;
        site.wait_for_findings(&[])
    })?;
    part(lab, "a clean shutdown of either hands over, with no fence", || {
        for host in &hosts {
            // With no BMC, so that it cannot be a reading that lets the other go on.
            bmcs.iter().try_for_each(|bmc| bmc.set_mode(BmcMode::Dead))?;
            site.agent(host).stop()?;
            site.coordinator(host).stop()?;
            host.power_cut()?;
            alone(host)?;
            bmcs.iter().try_for_each(|bmc| bmc.set_mode(BmcMode::Working))?;
            host.power_on()?;
            whole()?;
        }
        ensure!(site.events()?.iter().all(|event| event["event"] != "condemned"), "a box was condemned");
        Ok(())
    })?;
    part(lab, "a box that dies with its BMC leaves the other waiting for an operator", || {
        site.refuses(&["confirm", "b", "--yes"], "hear")?;
        let epoch = site.epoch("b")?;
        bmcs[1].set_mode(BmcMode::Dead)?;
        b.power_cut()?;
        let waits = |status: &Value| status["pair"]["waitingFor"].to_string().contains("picket confirm b");
        site.wait_for_status("a to ask for an operator", waits)?;
        holds_for(secs(8), "it waits", || {
            ensure!(site.status()?["stale"] == true, "it went on alone");
            Ok(())
        })?;
        site.admin(&["confirm", "b", "--yes"])?;
        site.wait_for_event("b", epoch, "released")?;
        bmcs[1].set_mode(BmcMode::Working)?;
        b.power_on()?;
        whole()
    })?;
    lab.journal().check_unharmed(&hosts)?;
    part(lab, "a box that went on by a wrong word gives way, and is reset", || {
        a.power_cut()?;
        alone(&a)?;
        b.power_cut()?;
        a.power_on()?;
        wait_for("a to take the word", || site.admin(&["confirm", "b", "--yes"]).map(Some))?;
        let is_admitted = |node: &Value| runs_present_boot(node, &a);
        site.wait_for_node("a", "its new boot to be admitted", |node| is_admitted(node) && node["watchdog"] == "hang")?;
        let since = now();
        lab.network().partition(&[&[&a], &[&b]])?;
        let admissions = || anyhow::Ok(site.agent(&b).log()?.matches("admitted as").count());
        let before = admissions()?;
        b.power_on()?;
        wait_until("b to admit its own boot", || Ok(admissions()? > before))?;
        lab.network().heal_all()?;
        lab.journal().wait_for_stop(&a, since)?;
        whole()?;
        let events = site.events()?;
        let last = events
            .iter()
            .rfind(|event| event["event"] == "pair" && event["detail"].to_string().contains("goes on alone"));
        ensure!(last.is_some_and(|event| event["node"] == "a"), "the log that is left has {last:?}");
        lab.journal().check_unharmed_since([&b], since)
    })?;
    let since = now();
    part(lab, "a pair gains a third coordinator, and then loses a box as any three do", || {
        std::fs::remove_dir_all(site.data_dir(&c)?)?;
        site.coordinator(&c).start()?;
        site.wait_for_status("the pair to end", |status| status["pair"]["state"] == "unformed")?;
        site.wait_for_coordinators()?;
        site.wait_until_settled(&hosts)?;
        let epoch = site.epoch("a")?;
        a.power_cut()?;
        site.wait_for_event("a", epoch, "released").map(drop)
    })?;
    ensure!(bmcs.iter().all(|bmc| bmc.off_calls().is_empty()), "a box was sent an \"off\"");
    lab.journal().check_unharmed_since(&hosts, since)
}
