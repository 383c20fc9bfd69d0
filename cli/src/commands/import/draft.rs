//! The spec that an import prints: only the keys that it has a reason to set.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use picket_core::names::Name;
use picket_spec::{AfterFence, Device, Level, Share, WatchdogChoice, duration};
use serde::Serialize;
use serde_json::json;

use super::{Notes, flags};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    cluster: Name,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub observe_only: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    timing: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub guards: BTreeMap<&'static str, Share>,
    #[serde(skip_serializing_if = "Node::is_empty")]
    pub defaults: Node,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<Name, Node>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    #[serde(skip_serializing_if = "Option::is_none")]
    watchdog: Option<WatchdogChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_fence: Option<AfterFence>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub checks: BTreeMap<&'static str, bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fence: Vec<Level>,
}

impl Draft {
    pub fn new(cluster: Name) -> Self {
        let (timing, guards, defaults, nodes) = Default::default();
        Self { cluster, observe_only: false, timing, guards, defaults, nodes }
    }

    pub fn set_timing(&mut self, key: &'static str, time: Duration) {
        self.timing.insert(key, duration::format(time));
    }

    /// For a tool whose nodes reset themselves. It is not `lease`, since nothing in the input says that the nodes are
    /// not virtual machines, and one that is paused outlives its lease.
    pub fn use_watchdogs(&mut self, subject: &str, notes: &mut Notes) {
        self.defaults.watchdog = Some(WatchdogChoice::Auto);
        notes.add(
            subject,
            "it becomes `watchdog: auto`, which is `lease` on bare metal with a hardware watchdog; a virtual machine, \
             or a node with softdog, needs a power device",
        );
    }

    /// One outlet that is off says nothing of a machine's other supply. So all of a node's outlets make one level, in
    /// the place of the last level that had any, and that level's other devices stay with them.
    pub fn join_outlets(&mut self, notes: &mut Notes) -> Result<()> {
        let listed = self.nodes.iter_mut().map(|(name, node)| (name.as_str(), node));
        for (name, node) in listed.chain([("defaults", &mut self.defaults)]) {
            let has_outlet = |level: &Level| level.devices().iter().any(is_outlet);
            let Some(last) = node.fence.iter().rposition(has_outlet) else { continue };
            let earlier: Vec<_> = node.fence.extract_if(..last, |level| has_outlet(level)).collect();
            if earlier.is_empty() {
                continue;
            }
            let place = &mut node.fence[last - earlier.len()];
            let joined = all_of(earlier.iter().chain([&*place]).flat_map(Level::devices).cloned());
            *place = joined.with_context(|| format!("the outlets of {name}"))?;
            notes.add(name, "its outlets become one level, `all`: one supply that is off does not stop a machine");
        }
        Ok(())
    }
}

impl Node {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add_level(&mut self, level: Level) {
        if self.fence.iter().all(|known| known.id() != level.id()) {
            self.fence.push(level);
        }
    }
}

fn is_outlet(device: &Device) -> bool {
    match device {
        Device::Snmp(_) => true,
        Device::Agent(agent) => flags::may_switch_outlets(&agent.name),
        _ => false,
    }
}

/// A level of these devices, each of them once.
pub fn all_of(devices: impl IntoIterator<Item = Device>) -> Result<Level> {
    let mut distinct: Vec<Level> = Vec::new();
    for device in devices.into_iter().map(Level::from) {
        if distinct.iter().all(|known| known.id() != device.id()) {
            distinct.push(device);
        }
    }
    Ok(serde_json::from_value(json!({"all": distinct.iter().flat_map(Level::devices).collect::<Vec<_>>()}))?)
}
