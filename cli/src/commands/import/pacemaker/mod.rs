//! Pacemaker's fencing topology becomes each node's levels, and its properties the spec's settings.

mod cib;
mod fencer;
mod settings;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use picket_core::names::Name;
use picket_spec::{AfterFence, text};

use self::{
    cib::{Cib, HOW_TO_PRINT, Pairs, Target},
    fencer::{Fencer, Reach},
};
use super::{
    Input, Notes, Output,
    draft::{Node, all_of},
};

/// A CIB also holds the history of every resource on every node.
pub const MAX_BYTES: usize = 16 << 20;

pub fn convert(inputs: &[Input], output: &mut Output) -> Result<()> {
    let (mut cib, mut sbd) = (None, None);
    for Input { name, bytes } in inputs {
        ensure!(
            bytes.len() <= MAX_BYTES,
            "{name} is over 16 MiB: print it with `cibadmin --query --scope configuration`"
        );
        let text = text::decode(bytes).with_context(|| name.clone())?;
        let was_given = if text.trim_start().starts_with('<') {
            cib.replace(Cib::parse(&text).with_context(|| name.clone())?).is_some()
        } else if let Some(settings) = settings::read_sbd(&text) {
            sbd.replace(settings).is_some()
        } else {
            bail!("{name} is neither the CIB's XML nor sbd's settings: {HOW_TO_PRINT}");
        };
        ensure!(!was_given, "{name} is the second of its kind: give one CIB, and at most one file of sbd's");
    }
    let mut cib = cib.with_context(|| format!("the input holds no CIB: {HOW_TO_PRINT}"))?;
    let timeout = settings::carry_properties(&cib, output);
    let read = |device| Fencer::new(device, timeout, &mut output.notes).with_context(|| format!("{:?}", device.id));
    let fencers = cib.devices.iter().map(read).collect::<Result<Vec<_>>>()?;
    let has_watchdog = settings::carry_sbd(&cib, sbd, fencers.iter().any(Fencer::is_watchdog), output);
    ensure!(!fencers.is_empty() || has_watchdog, "the CIB has no fence device, and does not use sbd");

    // A CIB that was made offline lists no nodes.
    if cib.nodes.is_empty() {
        let targets = cib.levels.iter().filter_map(|level| match &level.target {
            Target::Name(name) => Some(name),
            _ => None,
        });
        let names = fencers.iter().flat_map(Fencer::hosts).chain(targets);
        cib.nodes = names.map(|name| (name.to_lowercase(), Pairs::new())).collect();
    }
    let mut import = Import { cib: &cib, fencers: &fencers, output, used: BTreeSet::new() };
    for (name, attributes) in &cib.nodes {
        import.add_node(name, attributes).with_context(|| format!("the node {name:?}"))?;
    }
    import.note_the_rest();
    Ok(())
}

/// A time that a device may take, if it is one.
fn timeout(subject: &str, key: &str, text: &str, notes: &mut Notes) -> Option<Duration> {
    let time = fencer::time(text).filter(|time| (1..=3600).contains(&time.as_secs()));
    if time.is_none() {
        notes.add(subject, format_args!("{key} is left out: Picket takes a duration from 1s to 1h"));
    }
    time
}

struct Import<'a> {
    cib: &'a Cib,
    fencers: &'a [Fencer],
    output: &'a mut Output,
    /// The devices that are in some level.
    used: BTreeSet<&'a str>,
}

impl<'a> Import<'a> {
    /// A level that targets one node by its name also says whose a device is.
    fn reach(&self, fencer: &Fencer, node: &str) -> Reach {
        let levels = self.cib.levels.iter().filter(|level| level.devices.contains(&fencer.id));
        let mut owners = levels.filter(|level| matches!(level.target, Target::Name(_))).peekable();
        match fencer.reach(node) {
            Reach::Unknown if owners.peek().is_none() => Reach::Unknown,
            Reach::Unknown if owners.any(|level| level.target.matches(node, &Pairs::new())) => Reach::Yes,
            Reach::Unknown => Reach::No,
            known => known,
        }
    }

    /// The ids of the devices in each of its levels. With no topology, any device that reaches it will do.
    fn levels(&self, node: &str, attributes: &Pairs) -> Vec<Vec<&'a str>> {
        let topology = self.cib.levels.iter().filter(|level| level.target.matches(node, attributes));
        let levels: Vec<_> = topology.map(|level| level.devices.iter().map(String::as_str).collect()).collect();
        if !levels.is_empty() {
            return levels;
        }
        let mut able: Vec<_> = self.fencers.iter().filter(|fencer| self.reach(fencer, node) == Reach::Yes).collect();
        able.sort_by_key(|fencer| fencer.may_be_outlet());
        able.into_iter().map(|fencer| vec![&*fencer.id]).collect()
    }

    fn add_node(&mut self, uname: &str, attributes: &Pairs) -> Result<()> {
        let name: Name = uname.to_lowercase().parse()?;
        let (mut node, mut actions) = (Node::default(), BTreeSet::new());
        for ids in self.levels(uname, attributes) {
            match self.level(uname, &ids)? {
                Ok((fencers, _)) if fencers.is_empty() => {}
                Ok((fencers, devices)) => {
                    node.add_level(all_of(devices)?);
                    self.used.extend(fencers.iter().map(|fencer| &*fencer.id));
                    actions.extend(fencers.iter().filter_map(|fencer| fencer.action.as_deref()));
                }
                Err(why) => {
                    self.output.notes.add(uname, format_args!("the level {} is left out: {why}", ids.join(",")))
                }
            }
        }
        // Before Pacemaker could reboot through two strips, each was given twice: to switch off, and then on.
        if actions.contains("off") && !actions.contains("on") {
            node.after_fence = Some(AfterFence::StayOff);
        }
        if node.fence.is_empty() {
            self.output.notes.add(uname, "it has no power device, so only its watchdog can prove that it has stopped");
        }
        ensure!(self.output.draft.nodes.insert(name, node).is_none(), "another node's name differs only in case");
        Ok(())
    }

    /// All of a level's power devices, or why it cannot have them all: with fewer, its "off" would prove nothing. A level
    /// with an outlet needs every outlet that may feed the node, whatever the topology says.
    fn level(&mut self, node: &str, ids: &[&str]) -> Result<Result<Built<'a>, String>> {
        let mut fencers = Vec::new();
        for id in ids {
            match self.fencers.iter().find(|fencer| fencer.id == *id) {
                Some(fencer) => fencers.extend(Some(fencer).filter(|fencer| fencer.cuts_power())),
                None => return Ok(Err(format!("there is no device {id}"))),
            }
        }
        if fencers.iter().any(|fencer| fencer.may_be_outlet()) {
            let feeds = |fencer: &&Fencer| fencer.may_be_outlet() && self.reach(fencer, node) != Reach::No;
            let mut outlets: Vec<_> = self.fencers.iter().filter(feeds).collect();
            if outlets.iter().any(|outlet| !ids.contains(&&*outlet.id)) {
                let note =
                    "its outlets are switched together, by `all`: one supply that is off does not stop a machine";
                self.output.notes.add(node, note);
            }
            fencers.retain(|fencer| outlets.iter().all(|outlet| outlet.id != fencer.id));
            fencers.append(&mut outlets);
        }
        let mut devices = Vec::new();
        for fencer in &fencers {
            let id = &fencer.id;
            if self.reach(fencer, node) != Reach::Yes {
                return Ok(Err(format!("it needs {id}, which has no pcmk_host_list or pcmk_host_map with this node")));
            }
            match fencer.devices(node, self.output).with_context(|| format!("{id:?}"))? {
                Ok(built) => devices.extend(built),
                Err(why) => return Ok(Err(format!("it needs {id}, and {why}"))),
            }
        }
        Ok(Ok((fencers, devices)))
    }

    fn note_the_rest(&mut self) {
        let (cib, notes) = (self.cib, &mut self.output.notes);
        for fencer in self.fencers {
            if !self.used.contains(&*fencer.id) {
                let why = fencer.obstacle.as_deref().unwrap_or("it is in no node's levels; see its pcmk_host_list");
                notes.add(&fencer.id, format_args!("it is left out: {why}"));
            }
            for host in fencer.hosts().filter(|host| cib.nodes.keys().all(|node| !node.eq_ignore_ascii_case(host))) {
                notes.add(&fencer.id, format_args!("{host} is left out: it is not one of the cluster's nodes"));
            }
        }
        for level in &cib.levels {
            if !cib.nodes.iter().any(|(name, attributes)| level.target.matches(name, attributes)) {
                let devices = level.devices.join(",");
                notes.add(
                    "topology",
                    format_args!("level {} of {devices} is left out: it targets no node", level.index),
                );
            }
        }
        if !self.used.is_empty() {
            notes.add("operations", "they are left out: Picket checks every device by itself");
        }
        if !cib.other_resources.is_empty() {
            notes.add(
                "resources",
                format_args!("Picket only fences, and leaves out {}", cib.other_resources.join(", ")),
            );
        }
        if cib.has_constraints {
            notes.add("constraints", "they are left out: any coordinator may use any device");
        }
        notes.add("nodes", "they keep Pacemaker's names, in lower case: check that their Nodes have the same");
    }
}

/// A level's devices, as Pacemaker and as Picket has them.
type Built<'a> = (Vec<&'a Fencer>, Vec<picket_spec::Device>);
