//! The cluster under test: three coordinators, and five nodes that between them have every automatic proof.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, json};

use super::databases::Databases;
use crate::{
    choices::Nemesis,
    lab::{Bmc, Host, Lab},
    site::{Site, SitePlan, node_in, runs_present_boot},
    time::{secs, wait_for, wait_within},
};

pub const COORDINATORS: [&str; 3] = ["c1", "c2", "c3"];
pub const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
/// The first so many nodes have a BMC. All but the first are armed.
pub const WITH_BMC: usize = 3;

// In seconds. Shorter than the defaults, so that a run holds more fences, and each has less slack.
pub const LEASE: u64 = 3;
pub const WATCHDOG: u64 = 2;
pub const POWER_TIMEOUT: u64 = 8;
const SILENCE: u64 = 3;
const START_GRACE: u64 = 8;
/// The lease and the grace that ride out a mishap.
const AMPLE: u64 = 40;
/// Of an IPMI level that names none.
const DEFAULT_POWER_TIMEOUT: f64 = 20.0;
pub(super) const BOOT_DELAY: Duration = secs(2);
const TO_RECOVER: Duration = secs(120);

pub struct Cluster {
    pub lab: Lab,
    pub site: Site,
    pub coordinators: [Host; 3],
    pub nodes: [Host; 5],
    pub bmcs: Vec<Bmc>,
    pub pace: Pace,
    pub(super) databases: Option<Databases>,
}

/// Costly things that only some faults need.
#[derive(Clone, Copy, Default)]
pub struct Fittings {
    pub fake_clocks: bool,
    pub small_disks: bool,
    pub kubelets: bool,
    pub pace: Pace,
}

/// Which timings Picket is given.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pace {
    /// Those above.
    #[default]
    Quick,
    Defaults,
}

impl Pace {
    /// The seconds with a quorum and a working proof within which a dead node must be released. By default a lease proof
    /// takes 72.5 s, where it otherwise takes 9.5.
    pub fn to_finish(self) -> f64 {
        if self == Self::Quick { 40.0 } else { 103.0 }
    }

    /// The seconds within which a power command lands.
    pub fn power_timeout(self) -> f64 {
        if self == Self::Quick { POWER_TIMEOUT as f64 } else { DEFAULT_POWER_TIMEOUT }
    }
}

impl Cluster {
    pub(super) fn start(lab: &Lab, fittings: Fittings) -> Result<Self> {
        let (coordinators, nodes) = (lab.hosts(COORDINATORS)?, lab.hosts(NODES)?);
        if fittings.fake_clocks {
            coordinators.iter().chain(&nodes).try_for_each(Host::use_fake_clock)?;
        }
        let bmcs = lab.bmcs(&nodes[..WITH_BMC])?;
        nodes.iter().for_each(|node| node.set_boot_delay(BOOT_DELAY));
        let databases = fittings.kubelets.then(|| Databases::start(lab, &nodes)).transpose()?;
        let kubeconfig = databases.as_ref().map(|databases| databases.kubeconfig.clone());
        let plan = SitePlan { small_disks: fittings.small_disks, kubeconfig, ..SitePlan::new(&coordinators, &nodes) };
        let site = Site::start(lab, plan)?;
        let mut cluster = Self { lab: lab.clone(), site, coordinators, nodes, bmcs, pace: fittings.pace, databases };
        cluster.tune_for(None)?;
        cluster.databases.iter_mut().try_for_each(|databases| databases.create(&cluster.nodes))?;
        Ok(cluster)
    }

    /// Applies the timings for a round with this mishap, or for any other.
    pub(super) fn tune_for(&self, mishap: Option<Nemesis>) -> Result<()> {
        let mut listed = Map::new();
        for (number, node) in self.nodes.iter().enumerate() {
            let mut levels: Vec<_> = self.bmcs.get(number).map(Bmc::level).into_iter().collect();
            if self.pace == Pace::Quick {
                levels.iter_mut().for_each(|level| level["timeout"] = format!("{POWER_TIMEOUT}s").into());
            }
            let watchdog = if number == 0 { "off" } else { "lease" };
            listed.insert(node.to_string(), json!({"watchdog": watchdog, "fence": levels}));
        }
        let lease = if mishap == Some(Nemesis::SwitchReboot) { AMPLE } else { LEASE };
        let grace = if mishap.is_some() { AMPLE } else { START_GRACE };
        let [lease, watchdog, silence, grace] = [lease, WATCHDOG, SILENCE, grace].map(|seconds| format!("{seconds}s"));
        let mut spec = json!({"guards": {"maxPerHour": 3600}, "nodes": listed});
        if self.pace == Pace::Quick {
            spec["timing"] = json!({"lease": lease, "watchdog": watchdog, "silence": silence, "startGrace": grace});
        }
        wait_for("the spec to be applied", || self.site.apply(&spec).map(Some))?;
        self.wait_until_well()
    }

    /// Waits for three voters, a full panel, and every node's present boot to be admitted with all its proofs.
    pub(super) fn wait_until_well(&self) -> Result<()> {
        wait_within(TO_RECOVER, "the cluster to be well", || {
            let status = self.site.status()?;
            let members = status["coordinators"].as_array().context("status lists no coordinators")?;
            let voters = members.iter().filter(|member| member["voter"] == true && member["answering"] == true).count();
            ensure!(voters == COORDINATORS.len(), "the coordinators are {}", status["coordinators"]);
            for (number, host) in self.nodes.iter().enumerate() {
                let node = node_in(&status, host.name()).with_context(|| format!("{host} is not admitted"))?;
                let proofs = [("power", number < WITH_BMC), ("lease", number > 0)];
                let proofs: Vec<_> = proofs.iter().filter(|(_, has)| *has).map(|(proof, _)| proof).collect();
                let well = runs_present_boot(node, host)
                    && node["suspect"] == false
                    && node["settled"] == true
                    && node["witness"] == true
                    && node["proofs"] == json!(proofs);
                ensure!(well, "{host} is {node}");
            }
            Ok(Some(()))
        })?;
        self.databases.iter().try_for_each(|databases| databases.wait_until_well(&self.nodes))
    }
}
