//! The power devices that a spec can name.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One way to switch a node off. Every device in it must read off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub devices: Vec<Device>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Device {
    Ipmi { address: String, username: String, password_file: String },
}

impl Level {
    /// Names the machine or outlets that this level points at, for people and for the log. What Picket has learnt of
    /// a level is filed under this key, so it changes whenever the level could mean another machine, and it leaves
    /// out credentials and timeouts.
    pub fn key(&self) -> String {
        let keys: Vec<_> = self.devices.iter().map(|Device::Ipmi { address, .. }| format!("ipmi {address}")).collect();
        keys.join(" + ")
    }

    /// Whether [`crate::power::Switch::Replace`] means anything to this level.
    pub fn can_replace(&self) -> bool {
        false
    }
}
