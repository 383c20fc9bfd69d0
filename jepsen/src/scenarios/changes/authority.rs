//! The CA is replaced, twice, under armed agents of which none may reset.

use std::fs;

use super::{ask_for_renewal, check_none_condemned, shut_down};
use crate::{command::run as run_program, lab::ROOT, prelude::*, scenarios::script::*};

fn trusted(bundle: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("{}/ca.pem", Site::bundle(bundle)))?)
}

/// Whether a thief of the first CA's key gets a certificate for `node` renewed. It trusts the present CA.
fn thief_renews(node: &str) -> Result<bool> {
    let _ = fs::remove_dir_all(Site::bundle("forged"));
    Site::picket(&["issue", &format!("{ROOT}/stolen"), "--node", node, "--out", &Site::bundle("forged")])?;
    fs::write(format!("{}/ca.pem", Site::bundle("forged")), trusted("forged")? + &trusted("admin")?)?;
    match ask_for_renewal("forged")? {
        Err(why) if why.contains("CA is not trusted") => Ok(false),
        answer => answer.map_err(anyhow::Error::msg),
    }
}

pub fn run(lab: &Lab) -> Result<()> {
    let (hosts, nodes) = (lab.hosts(["c1", "c2", "c3"])?, lab.hosts(["n1", "n2", "n3", "n4"])?);
    let site = Site::start(lab, SitePlan::new(&hosts, &nodes))?;
    let (running, away, folder) = (&nodes[..3], &nodes[3], Site::bundle(""));
    configure(&site, &json!({}))?;
    check_armed(&site, &nodes)?;
    let epoch = shut_down(&site, away)?;
    Site::picket(&["issue", &folder, "--viewer", "old"])?;
    Site::picket(&["issue", &folder, "--coordinator", "outsider=127.0.0.1:1"])?;
    run_program("cp", &["-r", &folder, &format!("{ROOT}/stolen")])?;
    let first = trusted("admin")?;

    // Open connections outlive any CA, so only new ones show that everyone accepts everyone.
    let reconnect = || {
        for unit in hosts.iter().map(|host| site.coordinator(host)) {
            unit.kill()?;
            unit.start()?;
            site.wait_for_coordinators()?;
        }
        site.agent(&running[0]).stop()?;
        site.agent(&running[0]).start()?;
        site.wait_for_armed(running)
    };
    let check_replaced = || {
        let now = trusted("admin")?;
        ensure!(now.matches("BEGIN").count() == 1 && !now.contains(&first), "the admin trusts {now}");
        for bundle in ["_ca", "co-c1", "co-c2", "co-c3", "n1", "n2", "n3"] {
            ensure!(trusted(bundle)? == now, "{bundle} trusts {}", trusted(bundle)?);
        }
        reconnect()
    };

    part(lab, "a replacement waits for a member that is down, and for an agent that cannot store a step", || {
        site.coordinator(&hosts[2]).kill()?;
        site.refuses(&["certificate", "replace-ca", "--yes", "--timeout", "1s"], "coordinator co-c3")?;
        ensure!(trusted("co-c1")? == first, "a step was taken without it");
        site.coordinator(&hosts[2]).start()?;
        site.wait_for_coordinators()?;

        let obstacle = format!("{}/.cert.pem.new", Site::bundle("n2"));
        fs::create_dir(&obstacle)?;
        site.refuses(&["certificate", "replace-ca", "--yes", "--timeout", "12s"], "agent n2")?;
        ensure!(trusted("co-c1")?.contains(&first), "the old CA was dropped while n2 had no other certificate");
        let refusal = ask_for_renewal("outsider")?;
        ensure!(refusal.as_ref().is_err_and(|why| why.contains("only a member")), "a non-member was told {refusal:?}");
        reconnect()?;
        Ok(fs::remove_dir(obstacle)?)
    })?;
    part(lab, "the next one finishes", || {
        let done = site.admin(&["certificate", "replace-ca", &folder, "--yes"])?;
        ensure!(done["absent"] == json!(["n4"]), "it says {done}");
        check_replaced()?;
        ensure!(Site::picket(&["status", "--bundle", &Site::bundle("old")]).is_err(), "the old CA's viewer is served");
        ensure!(!thief_renews("n1")? && !thief_renews("n9")?, "the old CA's key still makes agents");
        Site::picket(&["issue", &folder, "--viewer", "new"])?;
        Site::picket(&["status", "--bundle", &Site::bundle("new")]).map(drop)
    })?;
    part(lab, "an operator's CA follows", || {
        let (cert, key) = (format!("{ROOT}/own.pem"), format!("{ROOT}/own.key"));
        let make =
            "req -x509 -newkey rsa:2048 -nodes -days 999 -subj /C=NL/O=Example/CN=CA -addext keyUsage=keyCertSign";
        run_program("openssl", &make.split(' ').chain(["-keyout", &key, "-out", &cert]).collect::<Vec<_>>())?;
        site.admin(&["certificate", "replace-ca", &folder, "--yes", "--ca-cert", &cert, "--ca-key", &key])?;
        ensure!(trusted("n1")?.contains(&fs::read_to_string(cert)?), "n1 does not trust it");
        check_replaced()
    })?;
    part(lab, "the node that was off through both comes back, which ends the first CA's last use", || {
        away.power_on()?;
        site.wait_for_return(away.name(), epoch)?;
        site.wait_for_armed(&nodes)?;
        ensure!(trusted("n4")? == trusted("admin")? && !thief_renews("n4")?, "the first CA lives on");
        Ok(())
    })?;
    check_none_condemned(&site)?;
    lab.journal().check_unharmed(hosts.iter().chain(running))
}
