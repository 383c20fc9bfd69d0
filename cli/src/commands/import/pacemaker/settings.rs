//! The cluster's properties, and sbd's settings.

use std::time::Duration;

use picket_spec::AfterFence;

use super::{
    cib::{Cib, Pairs, is_true},
    fencer,
};
use crate::commands::import::Output;

/// Pacemaker 3 says `fencing-` where earlier versions say `stonith-`.
fn property<'a>(cib: &'a Cib, name: &str) -> Option<&'a str> {
    ["fencing", "stonith"].iter().find_map(|prefix| cib.properties.get(&format!("{prefix}-{name}"))).map(String::as_str)
}

/// Returns the timeout of the devices that have none of their own.
pub fn carry_properties(cib: &Cib, Output { draft, notes, .. }: &mut Output) -> Option<Duration> {
    if property(cib, "action").is_some_and(|action| matches!(&*action.to_lowercase(), "off" | "poweroff")) {
        draft.defaults.after_fence = Some(AfterFence::StayOff);
    }
    if property(cib, "enabled").is_some_and(|enabled| !is_true(enabled)) {
        draft.observe_only = true;
        notes.add("properties", "fencing is disabled, so the spec says observeOnly: take that out to fence");
    }
    for (name, value) in &cib.properties {
        let why = match name.strip_prefix("stonith-").or(name.strip_prefix("fencing-")).unwrap_or(name) {
            "action" | "enabled" | "timeout" | "have-watchdog" => continue,
            // Pacemaker's own records.
            "dc-version" | "cluster-infrastructure" | "cluster-name" | "last-lrm-refresh" => continue,
            "maintenance-mode" if !is_true(value) => continue,
            "maintenance-mode" => "use `picket pause`",
            "watchdog-timeout" => "that time follows from lease and timing.watchdog",
            "max-attempts" => "Picket tries until the node is fenced",
            _ => "Picket has no such setting",
        };
        notes.add("properties", format_args!("{name} is left out: {why}"));
    }
    super::timeout("properties", "stonith-timeout", property(cib, "timeout")?, notes)
}

/// /etc/sysconfig/sbd or /etc/default/sbd. `None` for any other text.
pub fn read_sbd(text: &str) -> Option<Pairs> {
    let mut settings = Pairs::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        if !name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
            return None;
        }
        let value = value.split(" #").next().unwrap_or(value);
        settings.insert(name.into(), value.trim().trim_matches(['"', '\'']).into());
    }
    settings.keys().any(|name| name.starts_with("SBD_")).then_some(settings)
}

/// Returns whether sbd is in use.
pub fn carry_sbd(cib: &Cib, file: Option<Pairs>, has_device: bool, Output { draft, notes, .. }: &mut Output) -> bool {
    // A negative time stands for twice the watchdog's.
    let waits = property(cib, "watchdog-timeout").is_some_and(|text| fencer::time(text) != Some(Duration::ZERO));
    let has_watchdog = cib.properties.get("have-watchdog").is_some_and(|value| is_true(value));
    if !(waits || has_watchdog || has_device || file.is_some()) {
        return false;
    }
    draft.use_watchdogs("sbd", notes);
    let Some(file) = file else {
        notes.add("sbd", "its settings are not in the CIB: import /etc/sysconfig/sbd or /etc/default/sbd with it");
        return true;
    };
    for (name, value) in file.iter().filter(|(_, value)| !value.is_empty()) {
        let seconds = value.parse().ok().filter(|seconds| (1..=600).contains(seconds));
        let why = match (&**name, seconds) {
            ("SBD_WATCHDOG_TIMEOUT", Some(seconds)) => {
                draft.set_timing("watchdog", Duration::from_secs(seconds));
                continue;
            }
            ("SBD_WATCHDOG_TIMEOUT", None) => "Picket takes from 1 to 600 seconds",
            ("SBD_WATCHDOG_DEV", _) if value == "/dev/watchdog" => continue,
            ("SBD_WATCHDOG_DEV", _) => "give it to the agent as --watchdog",
            ("SBD_DEVICE", _) => "Picket uses no shared disk",
            _ => "Picket has no such setting",
        };
        notes.add("sbd", format_args!("{name} is left out: {why}"));
    }
    true
}
