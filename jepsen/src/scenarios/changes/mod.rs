//! Sites that change under a running cluster: its hosts, its addresses, its clocks and its CA.

pub mod addresses;
pub mod authority;
pub mod clocks;
pub mod hosts;
pub mod setup;

use std::fs;

use picket_proto::{bundle::Bundle, renewal, tls::Credentials};

use crate::{prelude::*, scenarios::script::read};

/// Gives the admin a new bundle, which names the members that the coordinator on `host` knows.
fn issue_admin_from(host: &Host) -> Result<()> {
    let (source, admin) = (Site::bundle(&Site::coordinator_name(host)), Site::bundle("admin"));
    fs::remove_dir_all(&admin)?;
    Site::picket(&["issue", &source, "--admin", "admin", "--out", &admin]).map(drop)
}

/// Each voter's addresses, by name.
fn voters(site: &Site) -> Result<Value> {
    let list = read(|| site.admin(&["member", "list"]))?;
    ensure!(list["stale"] == false, "there is no leader");
    let voters = items(&list["members"]).iter().filter(|member| member["voter"] == true);
    Ok(voters.map(|member| (member["name"].as_str().unwrap_or_default(), member["addresses"].clone())).collect())
}

/// Stops its agent cleanly, and switches it off. Gives its epoch.
fn shut_down(site: &Site, host: &Host) -> Result<u64> {
    let epoch = site.epoch(host.name())?;
    site.agent(host).stop()?;
    host.power_cut()?;
    Ok(epoch)
}

/// Asks as its agent would, and stores nothing. Gives whether a certificate came, or else why the answer was no.
fn ask_for_renewal(bundle: &str) -> Result<Result<bool, String>> {
    let bundle = Bundle::load(Site::bundle(bundle))?;
    let (credentials, runtime) = (Credentials::load_once(&bundle)?, tokio::runtime::Runtime::new()?);
    let answer = runtime.block_on(renewal::ask(&credentials, &bundle.known_coordinators()));
    Ok(answer.map(|renewal| !renewal.certificate.is_empty()))
}

fn check_none_condemned(site: &Site) -> Result<()> {
    let is_silent = |event: &Value| event["event"] == "condemned" && event["reason"] == "silent";
    let condemned: Vec<_> = site.events()?.into_iter().filter(is_silent).collect();
    ensure!(condemned.is_empty(), "nodes were condemned: {condemned:?}");
    Ok(())
}
