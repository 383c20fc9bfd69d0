//! Coordinators come, go and are rebuilt, under armed agents of which none may reset.

use std::fs;

use crate::{lab::ROOT, prelude::*, scenarios::script::*};

/// The id of each coordinator, by name.
fn members(site: &Site) -> Result<Value> {
    let list = site.admin(&["member", "list"])?;
    let members = list["members"].as_array().context("no members")?.iter();
    Ok(members.map(|member| (member["name"].as_str().unwrap_or_default(), member["id"].clone())).collect())
}

fn wipe(site: &Site, host: &Host) -> Result<()> {
    site.coordinator(host).kill()?;
    Ok(fs::remove_dir_all(site.data_dir(host)?)?)
}

fn add(site: &Site, host: &Host) -> Result<()> {
    site.coordinator(host).start()?;
    site.add_member(host)
}

fn remove(site: &Site, host: &Host) -> Result<()> {
    site.admin(&["member", "remove", &Site::coordinator_name(host), "--yes"]).map(drop)
}

fn start(lab: &Lab) -> Result<Site> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3"])?);
    let bmc = lab.bmc(&nodes[0])?;
    let site = Site::start(lab, SitePlan::new(&hosts, &nodes))?;
    configure(&site, &json!({"nodes": wired([&bmc])}))?;
    check_armed(&site, &nodes)?;
    Ok(site)
}

/// The cluster is not only up, but does its job.
fn check_fences(site: &Site) -> Result<()> {
    let nodes = &site.plan().agents;
    check_armed(site, nodes)?;
    let (victim, others) = (Victim::new(site, &nodes[0])?, Spared::all_but(site.lab(), &[&nodes[0]]));
    victim.host.set_auto_boot(false);
    victim.host.hang()?;
    victim.wait_for_proof("power", &[Cause::Bmc, Cause::Watchdog])?;
    others.check_uncondemned(site)
}

pub fn changes(lab: &Lab) -> Result<()> {
    let site = start(lab)?;
    let hosts = &site.plan().coordinators;

    harmless(&site, "a clean stop hands over the leadership", |_| {
        // Nobody stands for election while the leader lives, so only a handover lets it see its successor.
        let leader = site.coordinator(&site.leader()?);
        let before = leader.log()?.len();
        ensure!(leader.stop()?.success(), "a clean stop failed");
        let last_words = leader.log()?.split_off(before);
        let succeeds =
            |host: &Host| last_words.contains(&format!("coordinator {} leads", Site::coordinator_name(host)));
        ensure!(hosts.iter().any(|host| host != leader.host() && succeeds(host)), "it saw no successor: {last_words}");
        site.leader()?;
        leader.start()
    })?;

    harmless(&site, "a wiped coordinator returns only under a new id", |spared| {
        let (wiped, name) = (&hosts[0], Site::coordinator_name(&hosts[0]));
        let old = members(&site)?[&name].take();
        wipe(&site, wiped)?;
        // If it could vote as its old self, it and one other would be a quorum.
        site.coordinator(&hosts[1]).kill()?;
        site.coordinator(wiped).start()?;
        spared.hold(PAST_SILENCE)?;
        ensure!(site.status()?["stale"] == true, "a wiped coordinator helped to make a quorum");
        site.coordinator(&hosts[1]).start()?;
        site.leader()?;
        wait_until("it to take its old place", || {
            let new = members(&site)?[&name].take();
            Ok(new.is_string() && new != old)
        })?;
        site.add_member(wiped)
    })?;

    let c4 = lab.host("c4")?;
    harmless(&site, "a new coordinator takes the leader's place", |_| {
        Site::picket(&["issue", &Site::bundle(""), "--coordinator", &site.member(&c4)])?;
        c4.install(site.coordinator_service(&c4, &Site::coordinator_name(&c4))?)?;
        c4.power_on()?;
        add(&site, &c4)?;
        let leader = site.leader()?;
        remove(&site, &leader)?;
        leader.power_cut()?;
        site.leader()?;
        let now = members(&site)?;
        let replaced = now["co-c4"].is_string() && now[Site::coordinator_name(&leader)].is_null();
        ensure!(replaced && now.as_object().is_some_and(|all| all.len() == 3), "the members are {now}");
        Ok(())
    })?;
    part(lab, "the newcomer makes the quorum for a fence", || {
        hosts.iter().find(|host| host.is_up()).context("no founder is left")?.power_cut()?;
        site.leader()?;
        check_fences(&site)
    })
}

pub fn restores(lab: &Lab) -> Result<()> {
    let site = start(lab)?;
    let (hosts, nodes) = (&site.plan().coordinators, &site.plan().agents);
    let (snapshot, salvaged) = (format!("{ROOT}/snapshot"), format!("{ROOT}/salvaged"));
    let rebuild = |spared: &Spared, on: &Host, source: &[&str], epoch: u64| {
        spared.hold(PAST_LEASE)?;
        let (bundle, data) = (Site::bundle(&Site::coordinator_name(on)), site.data_dir(on)?);
        Site::picket(&[&["snapshot", "restore", "--yes", "--bundle", &bundle, "--data-dir", &data], source].concat())?;
        site.coordinator(on).start()?;
        // Epochs are fencing tokens, so they must keep rising.
        site.wait_for_return("n1", epoch)?;
        hosts.iter().filter(|host| *host != on).try_for_each(|host| add(&site, host))?;
        settle(&site)?;
        check_armed(&site, nodes)
    };

    harmless(&site, "every coordinator is lost, and a snapshot is restored", |spared| {
        let epoch = site.epoch("n1")?;
        site.admin(&["snapshot", "save", &snapshot])?;
        hosts.iter().try_for_each(|host| wipe(&site, host))?;
        rebuild(spared, &hosts[1], &[&snapshot], epoch)
    })?;
    harmless(&site, "two are lost, and the survivor is salvaged", |spared| {
        let epoch = site.epoch("n1")?;
        hosts[..2].iter().try_for_each(|host| wipe(&site, host))?;
        site.coordinator(&hosts[2]).stop()?;
        fs::rename(site.data_dir(&hosts[2])?, &salvaged)?;
        rebuild(spared, &hosts[2], &["--from-data-dir", &salvaged], epoch)
    })?;
    part(lab, "the restored spec fences", || check_fences(&site))
}
