//! The rules between a spec's keys: timings that must agree, and devices that must not be shared.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    AfterFence, Level, MAX_BYTES, NodeSpec, Spec,
    duration::format as show,
    file::{File, NodeKeys},
    outline::Path,
};
use crate::Name;

const MAX_NODES: usize = 10_000;
const MAX_LEVELS: usize = 8;
/// Every node inherits a copy.
const MAX_DEFAULTS_BYTES: usize = 16 << 10;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Fault {
    /// The keys that may be to blame, likeliest first.
    pub keys: Vec<Path>,
    pub message: String,
}

fn path(dotted: &str) -> Path {
    dotted.split('.').map(String::from).collect()
}

fn fault<T>(keys: &[&str], message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { keys: keys.iter().map(|key| path(key)).collect(), message: message.into() })
}

/// A fault in a key of one node, or of `defaults`, which the node may have inherited.
fn node_fault<T>(node: Option<&Name>, key: &str, others: &[&str], message: String) -> Result<T, Fault> {
    let own = node.map(|name| [vec!["nodes".into(), name.to_string()], path(key)].concat());
    let keys = own.into_iter().chain([path(&format!("defaults.{key}"))]).chain(others.iter().map(|key| path(key)));
    Err(Fault { keys: keys.collect(), message })
}

fn stored_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |bytes| bytes.len())
}

pub fn validate(file: File) -> Result<Spec, Fault> {
    if file.cluster.is_none() {
        return fault(&["cluster"], "this key is missing: add `cluster: NAME`, with the name given to `picket init`");
    }
    if let Some(defaults) = &file.defaults {
        if file.timing.as_ref().and_then(|timing| timing.lease).zip(defaults.lease).is_some_and(|(a, b)| a != b) {
            return fault(&["timing.lease"], "this contradicts defaults.lease: keep one");
        }
        if file.strict.zip(defaults.strict).is_some_and(|(a, b)| a != b) {
            return fault(&["strict"], "this contradicts defaults.strict: keep one");
        }
    }
    let spec = Spec::from(file);
    sizes(&spec)?;
    timing(&spec)?;
    for (key, count) in
        [("guards.maxPerHour", spec.guards.max_per_hour), ("guards.maxConcurrent", spec.guards.max_concurrent)]
    {
        if count == 0 {
            return fault(&[key], "this must be 1 or more; to fence nothing, set observeOnly");
        }
    }
    node(&spec, None, &spec.defaults)?;
    for name in spec.listed() {
        node(&spec, Some(name), &spec.merged(name))?;
    }
    devices(&spec)?;
    Ok(spec)
}

fn sizes(spec: &Spec) -> Result<(), Fault> {
    if spec.nodes.len() > MAX_NODES {
        return fault(&["nodes"], format!("at most {MAX_NODES} nodes may be listed: defaults covers the others"));
    }
    if stored_size(&NodeKeys::from(spec.defaults.clone())) > MAX_DEFAULTS_BYTES {
        return fault(&["defaults"], "this section is larger than 16 KiB: move some of it to the nodes");
    }
    if stored_size(spec) > MAX_BYTES {
        return fault(&["nodes"], "with aliases expanded the spec is over 2 MiB: move what nodes share to defaults");
    }
    Ok(())
}

fn timing(spec: &Spec) -> Result<(), Fault> {
    let timing = spec.timing;
    for (key, value, least, most) in [
        ("timing.heartbeat", timing.heartbeat, Duration::from_millis(10), 60 * SECOND),
        ("timing.silence", timing.silence, Duration::ZERO, HOUR),
        ("timing.vmSilence", spec.vm_silence(), timing.silence, HOUR),
        ("timing.watchdog", timing.watchdog, SECOND, 600 * SECOND),
        ("timing.unhealthyAfter", timing.unhealthy_after, Duration::ZERO, DAY),
        ("timing.gateTimeout", timing.gate_timeout, Duration::ZERO, DAY),
        ("timing.startGrace", timing.start_grace, Duration::ZERO, DAY),
        ("timing.stopGrace", timing.stop_grace, Duration::ZERO, DAY),
    ] {
        if value < least {
            return fault(&[key], format!("{} is too short: the least is {}", show(value), show(least)));
        }
        if value > most {
            return fault(&[key], format!("{} is too long: the most is {}", show(value), show(most)));
        }
    }
    if timing.watchdog.subsec_nanos() != 0 {
        return fault(&["timing.watchdog"], "a watchdog takes whole seconds: round this up");
    }
    for (key, value) in
        [("silence", timing.silence), ("unhealthyAfter", timing.unhealthy_after), ("gateTimeout", timing.gate_timeout)]
    {
        if let Some(message) = under_three_heartbeats(spec, key, value) {
            return fault(&[&format!("timing.{key}"), "timing.heartbeat"], message);
        }
    }
    Ok(())
}

/// With less, one late or lost heartbeat would be taken for a failure.
fn under_three_heartbeats(spec: &Spec, key: &str, value: Duration) -> Option<String> {
    let heartbeat = spec.timing.heartbeat;
    (value < 3 * heartbeat).then(|| {
        let (value, least, heartbeat) = (show(value), show(3 * heartbeat), show(heartbeat));
        format!("{key} ({value}) is under 3 heartbeats of {heartbeat}: make it {least} or more, or shorten heartbeat")
    })
}

fn node(spec: &Spec, name: Option<&Name>, node: &NodeSpec) -> Result<(), Fault> {
    if node.fence.len() > MAX_LEVELS {
        return node_fault(name, "fence", &[], format!("a node has at most {MAX_LEVELS} levels"));
    }
    // A node whose providerID is not known yet has no device, and so the shorter of the usual leases.
    let certain = node.fence.iter().filter(|level| !level.needs_provider_id()).cloned().collect();
    let lease = NodeSpec { lease: node.lease, fence: certain, ..NodeSpec::default() }.lease();
    let too_long = || (lease > HOUR).then(|| format!("{} is too long: the most is 1h", show(lease)));
    if let Some(message) = under_three_heartbeats(spec, "lease", lease).or_else(too_long) {
        return node_fault(name, "lease", &["timing.lease", "timing.heartbeat"], message);
    }

    // Defaults with no device may set this for listed nodes that bring their own.
    let only_inherited = name.is_none() && node.fence.is_empty() && !spec.nodes.is_empty();
    if node.after_fence == AfterFence::Replace && !only_inherited && !node.fence.iter().any(Level::can_replace) {
        let who = name.map_or("defaults".into(), Name::to_string);
        let message =
            format!("replace needs an aws, azure, gce or hetzner level, and {who} has none: use reboot or stayOff");
        return node_fault(name, "afterFence", &[], message);
    }

    let checks = &node.checks;
    for (key, value) in [("checks.interval", checks.interval), ("checks.timeout", checks.timeout)] {
        if value < Duration::from_millis(10) || value > HOUR {
            return node_fault(name, key, &[], format!("{} is out of range: write from 10ms to 1h", show(value)));
        }
    }
    let any = [&checks.kubelet, &checks.runtime, &checks.disk, &checks.command].iter().any(|check| check.is_some());
    if any && checks.interval > spec.timing.unhealthy_after {
        let message = format!(
            "checks.interval ({}) is longer than unhealthyAfter ({}), so one failed check would fence: shorten it",
            show(checks.interval),
            show(spec.timing.unhealthy_after)
        );
        return node_fault(name, "checks.interval", &["timing.unhealthyAfter"], message);
    }
    Ok(())
}

/// A device that two nodes share would switch off one machine, and prove the other dead.
fn devices(spec: &Spec) -> Result<(), Fault> {
    let keys = |level: &Level, name: &Name| {
        let level = level.named(name);
        let known = level.devices().iter().filter(|device| !device.needs_provider_id());
        known.map(|device| device.identity()).collect::<Vec<_>>()
    };
    let strangers: Vec<Name> = ["a", "b"].iter().filter_map(|name| name.parse().ok()).collect();
    for (index, level) in spec.defaults.fence.iter().enumerate() {
        let (one, other) = (keys(level, &strangers[0]), keys(level, &strangers[1]));
        if let Some((key, _)) = one.iter().zip(&other).find(|(one, other)| one == other) {
            let message = format!("every node would share {key}: put {{node}} in it, or move it to its node");
            return node_fault(None, &format!("fence.[{index}]"), &[], message);
        }
    }
    let mut owners = BTreeMap::new();
    for name in spec.listed() {
        for (index, level) in spec.levels(name).iter().enumerate() {
            for key in keys(level, name) {
                let owner = *owners.entry(key.to_ascii_lowercase()).or_insert(name);
                if owner != name {
                    let message = format!("{owner} and {name} share {key}: give each node its own device");
                    return node_fault(Some(name), &format!("fence.[{index}]"), &[], message);
                }
            }
        }
    }
    Ok(())
}
