//! What `status`, `doctor` and `apply` must say of the builds that really run.

use super::rollout::{Rollout, build_of};
use crate::{lab::lock, prelude::*, site::Build};

const RELEASED_FORMAT: u64 = 1;
const CURRENT_FORMAT: u64 = 2;

/// Call it under an upgraded leader. The cluster's format must rise by itself, and only with the last coordinator.
pub fn check(rollout: &Rollout) -> Result<()> {
    let site = rollout.site;
    wait_for("`status` and `doctor` to show the versions", || {
        let status = site.status()?;
        let mut old_coordinators = false;
        for host in &site.plan().coordinators {
            let named = |member: &&Value| member["name"] == Site::coordinator_name(host);
            let member = items(&status["coordinators"]).iter().find(named).context("a coordinator is missing")?;
            let build = build_of(&site.coordinator(host))?;
            check_entry(member, build)?;
            old_coordinators |= build == Build::Released;
        }
        let mut old_agents = false;
        for host in &site.plan().agents {
            let build = build_of(&site.agent(host))?;
            check_entry(node_in(&status, host.name()).context("a node is missing")?, build)?;
            old_agents |= build == Build::Released;
        }

        let format = if old_coordinators { RELEASED_FORMAT } else { CURRENT_FORMAT };
        ensure!(status["format"] == format, "the cluster should speak format {format}, and not {}", status["format"]);
        let findings = site.doctor()?;
        let warns = findings.iter().any(|finding| finding.starts_with("warning mixedVersions "));
        ensure!(warns == (old_coordinators || old_agents), "doctor finds {findings:?}");
        Ok(Some(()))
    })
}

/// Call it under an upgraded leader, with the spec that is in force.
pub fn check_new_key_is_refused(rollout: &Rollout, mut spec: Value, laggard: &Host) -> Result<()> {
    spec["timing"]["vmSilence"] = "7s".into();
    let _turn = lock(&rollout.turn);
    let refusal = rollout.site.apply(&spec).err().context("a spec was taken that one coordinator cannot read")?;
    let (refusal, cure) = (format!("{refusal:#}"), format!("first upgrade {}", Site::coordinator_name(laggard)));
    ensure!(refusal.contains("timing.vmSilence") && refusal.contains(&cure), "it should say `{cure}`: {refusal}");
    Ok(())
}

/// The released build does not say which format it speaks, so that may be unknown.
fn check_entry(entry: &Value, build: Build) -> Result<()> {
    let (Some(format), Some(version)) = (entry.get("format"), entry.get("version")) else {
        bail!("there is no format or no version in {entry}");
    };
    let right = match build {
        Build::Current => *format == CURRENT_FORMAT && version.is_string(),
        Build::Released => *format == RELEASED_FORMAT || format.is_null(),
    };
    ensure!(right, "this runs the build {build:?}: {entry}");
    Ok(())
}
