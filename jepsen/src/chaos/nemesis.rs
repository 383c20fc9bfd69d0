//! Inflicting one step of the schedule on the lab, and mending it.

use std::{fs, thread::sleep, time::Instant};

use anyhow::{Context, Result};

use super::{
    cluster::{BOOT_DELAY, Cluster},
    history::Fault,
    schedule::{Step, Target},
};
use crate::{
    choices::Nemesis::*,
    lab::{Bmc, BmcMode, Host, Unit},
    site::{COORDINATOR_PORT, Site},
    time::{secs, wait_until},
};

/// A step, with hosts in place of its targets.
pub struct Blow<'a> {
    cluster: &'a Cluster,
    pub step: Step,
    nodes: Vec<&'a Host>,
    coordinators: Vec<&'a Host>,
    /// The boots of `nodes` when it was aimed. A fault in a boot ends with that boot.
    pub boots: Vec<Option<String>>,
}

impl<'a> Blow<'a> {
    pub fn aim(cluster: &'a Cluster, step: Step, leader: &Host) -> Self {
        let (mut nodes, mut coordinators) = (Vec::new(), Vec::new());
        for target in &step.targets {
            let mut all = cluster.coordinators.iter();
            match target {
                Target::Node(number) => nodes.push(&cluster.nodes[*number]),
                Target::Leader => coordinators.extend(all.find(|host| *host == leader)),
                Target::Follower => coordinators.extend(all.find(|host| *host != leader)),
                Target::Coordinators => coordinators.extend(all),
            }
        }
        Self { cluster, step, boots: nodes.iter().map(|node| node.boot_id()).collect(), nodes, coordinators }
    }

    /// `alone` says that nothing else in the round touches the coordinators.
    pub fn describe(&self, alone: bool) -> Fault {
        let names = |hosts: &[&Host]| hosts.iter().map(ToString::to_string).collect::<Vec<_>>();
        let (step, who) = (&self.step, names(&self.hosts()).join(", "));
        let program = if self.nodes.is_empty() { "coordinator" } else { "agent" };
        let text = match step.nemesis {
            Isolate => format!("{who} cut off"),
            Majority => format!("{who} parted from the majority"),
            Bridge => format!("{who} parted from all but {}", names(self.bridge().as_slice()).concat()),
            OneWay if step.flip => format!("packets to {who} dropped"),
            OneWay => format!("packets from {who} dropped"),
            Flapping => format!("link to {who} flapping"),
            Kill => format!("{program} killed on {who}"),
            Pause if self.hangs() => format!("{who} hung"),
            Pause => format!("{program} frozen on {who}"),
            PowerCut => format!("power cut on {who}"),
            Clock => format!("clock {:+} min on {who}", step.offset / 60),
            DiskFull => format!("disk full on {who}"),
            DiskStall => format!("disk stalled on {who}"),
            BmcDead => format!("BMC of {who} dead"),
            BmcSlow => format!("BMC of {who} slow"),
            DeafLeader => format!("nobody can dial {who}"),
            HubLeader => format!("{who} has no route to the BMCs"),
            Membership => format!("{who} removed, wiped and added"),
            SwitchReboot => format!("switch of {who} rebooting"),
            PowerDip => format!("power dip on {who}"),
            Shutdown => "every host shut down".into(),
        };
        let when = |applies: bool, hosts: &[&Host]| if applies { names(hosts) } else { Vec::new() };
        // Across a bridge a node still reaches two coordinators, which is all that it needs.
        let exposes = step.silences() || step.nemesis == Flapping || step.nemesis == Bridge && !alone;
        let beyond_bridge = self.cluster.coordinators.iter().filter(|host| Some(*host) != self.bridge());
        Fault {
            id: 0,
            nemesis: step.nemesis.name(),
            text,
            exposes: when(exposes, &self.nodes),
            silences: when(step.silences(), &self.nodes),
            hampers: match step.nemesis {
                Bridge if !alone => names(&beyond_bridge.collect::<Vec<_>>()),
                nemesis => when(nemesis != Clock, &self.coordinators),
            },
            blinds: when(matches!(step.nemesis, BmcDead | BmcSlow), &self.nodes),
            spares: when(step.nemesis.is_mishap(), &self.nodes),
        }
    }

    pub fn inflict(&self) -> Result<()> {
        let (network, hosts, rest) = (self.cluster.lab.network(), self.hosts(), self.rest());
        match self.step.nemesis {
            Isolate | SwitchReboot => hosts.iter().try_for_each(|host| network.cut(host)),
            Majority | Bridge | Flapping => network.partition(&[&hosts, &rest]),
            OneWay if self.step.flip => network.block(&rest, &hosts),
            OneWay => network.block(&hosts, &rest),
            Kill => self.each_boot(|host| self.unit(host).kill()),
            Pause if self.hangs() => self.each_boot(Host::hang),
            Pause => self.each_boot(|host| self.unit(host).freeze()),
            PowerCut | PowerDip => hosts.iter().try_for_each(|host| host.power_cut()),
            Clock => hosts.iter().try_for_each(|host| host.step_clock(self.step.offset)),
            DiskFull => hosts.iter().try_for_each(|host| host.disk()?.fill()),
            DiskStall => hosts.iter().try_for_each(|host| host.disk()?.stall()),
            BmcDead => self.bmc()?.set_mode(BmcMode::Dead),
            BmcSlow => self.bmc()?.set_mode(BmcMode::Slow(secs(1))),
            DeafLeader | HubLeader => self.set_handicapped(true),
            Membership => hosts.iter().try_for_each(|host| self.remove(host)),
            Shutdown => self.raggedly(|host| self.unit(host).stop().and_then(|_| host.power_cut())),
        }
    }

    /// Lets the step's time pass.
    pub fn hold(&self) -> Result<()> {
        if self.step.nemesis != Flapping {
            sleep(self.step.lasts);
            return Ok(());
        }
        for (beat, pause) in self.step.rhythm.iter().enumerate() {
            sleep(*pause);
            if beat % 2 == 0 { self.mend()? } else { self.inflict()? }
        }
        Ok(())
    }

    pub fn mend(&self) -> Result<()> {
        let hosts = self.hosts();
        match self.step.nemesis {
            Isolate | Majority | Bridge | OneWay | Flapping => self.cluster.lab.network().heal_all(),
            Kill => self.each_boot(|host| self.unit(host).start()),
            Pause if self.hangs() => self.each_boot(Host::resume),
            Pause => self.each_boot(|host| self.unit(host).thaw()),
            PowerCut => hosts.iter().try_for_each(|host| host.power_on()),
            Clock => hosts.iter().try_for_each(|host| host.step_clock(0)),
            DiskFull => hosts.iter().try_for_each(|host| host.disk()?.free()),
            DiskStall => hosts.iter().try_for_each(|host| host.disk()?.resume()),
            BmcDead | BmcSlow => self.bmc()?.set_mode(BmcMode::Working),
            DeafLeader | HubLeader => self.set_handicapped(false),
            Membership => hosts.iter().try_for_each(|host| self.add(host)),
            SwitchReboot => self.raggedly(|host| self.cluster.lab.network().heal(host)),
            PowerDip | Shutdown => {
                for (host, pause) in hosts.iter().zip(self.step.rhythm.iter().rev()) {
                    host.set_boot_delay(BOOT_DELAY + *pause * 2);
                    host.power_on()?;
                }
                wait_until("them to boot", || Ok(hosts.iter().all(|host| host.is_up())))?;
                hosts.iter().for_each(|host| host.set_boot_delay(BOOT_DELAY));
                Ok(())
            }
        }
    }

    fn set_handicapped(&self, handicapped: bool) -> Result<()> {
        let network = self.cluster.lab.network();
        self.coordinators.iter().try_for_each(|host| match self.step.nemesis {
            DeafLeader => network.set_firewalled(host, COORDINATOR_PORT, handicapped),
            _ => network.set_reaches_bmcs(host, !handicapped),
        })
    }

    /// Each host at its own time in the rhythm.
    fn raggedly(&self, act: impl Fn(&Host) -> Result<()>) -> Result<()> {
        let mut turns: Vec<_> = self.step.rhythm.iter().map(|pause| *pause * 2).zip(self.hosts()).collect();
        turns.sort_by_key(|(at, _)| *at);
        let began = Instant::now();
        turns.into_iter().try_for_each(|(at, host)| {
            sleep(at.saturating_sub(began.elapsed()));
            act(host)
        })
    }

    fn hosts(&self) -> Vec<&'a Host> {
        [&self.coordinators[..], &self.nodes].concat()
    }

    fn rest(&self) -> Vec<&'a Host> {
        let (all, hosts) = (self.cluster.coordinators.iter().chain(&self.cluster.nodes), self.hosts());
        all.filter(|host| !hosts.contains(host) && Some(*host) != self.bridge()).collect()
    }

    fn bridge(&self) -> Option<&'a Host> {
        self.cluster.coordinators.iter().rfind(|host| self.step.nemesis == Bridge && !self.coordinators.contains(host))
    }

    fn hangs(&self) -> bool {
        self.step.flip && !self.nodes.is_empty()
    }

    fn unit(&self, host: &Host) -> Unit {
        if self.nodes.contains(&host) { self.cluster.site.agent(host) } else { self.cluster.site.coordinator(host) }
    }

    fn bmc(&self) -> Result<&Bmc> {
        self.cluster.bmcs.iter().find(|bmc| self.nodes.contains(&bmc.host())).context("that node has no BMC")
    }

    /// Skips a node whose boot has ended, which it may do at any moment.
    fn each_boot(&self, act: impl Fn(&Host) -> Result<()>) -> Result<()> {
        self.coordinators.iter().try_for_each(|host| act(host))?;
        for (node, boot) in self.nodes.iter().zip(&self.boots) {
            if node.boot_id() == *boot
                && let Err(error) = act(node)
                && node.boot_id() == *boot
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// An order may be refused or cut short while other faults last, and is then given again.
    fn remove(&self, host: &Host) -> Result<()> {
        let (site, name) = (&self.cluster.site, Site::coordinator_name(host));
        wait_until(&format!("{name} to be removed"), || {
            let status = site.status()?;
            let listed =
                status["coordinators"].as_array().is_none_or(|all| all.iter().any(|member| member["name"] == *name));
            if listed {
                site.admin(&["member", "remove", &name, "--yes"])?;
            }
            Ok(!listed && status["stale"] == false)
        })?;
        site.coordinator(host).kill()
    }

    fn add(&self, host: &Host) -> Result<()> {
        let site = &self.cluster.site;
        let (member, bundle) = (site.member(host), format!("{}.2", Site::coordinator_name(host)));
        if !fs::exists(Site::bundle(&bundle))? {
            Site::picket(&["issue", &Site::bundle(""), "--coordinator", &member, "--out", &Site::bundle(&bundle)])?;
        }
        fs::remove_dir_all(site.data_dir(host)?)?;
        host.install(site.coordinator_service(host, &bundle)?)?;
        site.add_member(host)
    }
}
