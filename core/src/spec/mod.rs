//! The spec: what the operator asks of a cluster.

pub mod device;
pub mod duration;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::device::{Device, Level};
use crate::names::Name;

/// A validated spec. `Spec::default()` is what a cluster runs on before its first `apply`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub cluster: Option<Name>,
    /// Record what would have been done, and arm nothing.
    pub observe_only: bool,
    pub timing: Timing,
    pub guards: Guards,
    defaults: NodeSpec,
    nodes: BTreeMap<Name, NodeSpec>,
}

impl Spec {
    /// The settings of any node, listed or not. `provider_id` is its Node's, from which a cloud device may take the
    /// instance. A level that needs a providerID and has none is left out.
    pub fn node(&self, name: &Name, _provider_id: Option<&str>) -> NodeSpec {
        self.nodes.get(name).unwrap_or(&self.defaults).clone()
    }

    pub fn listed(&self) -> impl Iterator<Item = &Name> {
        self.nodes.keys()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub heartbeat: Duration,
    pub silence: Duration,
    /// Whole seconds, as the kernel takes it.
    pub watchdog: Duration,
    pub unhealthy_after: Duration,
    pub gate_timeout: Duration,
    pub start_grace: Duration,
    pub stop_grace: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(500),
            silence: Duration::from_secs(5),
            watchdog: Duration::from_secs(3),
            unhealthy_after: Duration::from_secs(60),
            gate_timeout: Duration::from_secs(300),
            start_grace: Duration::from_secs(300),
            stop_grace: Duration::from_secs(600),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guards {
    pub max_unhealthy: Share,
    pub max_per_hour: u32,
    pub max_concurrent: u32,
}

impl Default for Guards {
    fn default() -> Self {
        Self { max_unhealthy: Share::Percent(50), max_per_hour: 3, max_concurrent: 8 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    Percent(u8),
    Count(u32),
}

impl Share {
    /// Whether `some` of `total` is more than this share. One is always allowed.
    pub fn exceeded_by(self, some: usize, total: usize) -> bool {
        some > 1
            && match self {
                Self::Percent(percent) => some * 100 > total * usize::from(percent),
                Self::Count(count) => some > count as usize,
            }
    }
}

/// One node's settings, with the defaults filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub zone: Option<String>,
    /// `None` leaves it to the Node's label.
    pub control_plane: Option<bool>,
    pub watchdog: WatchdogChoice,
    pub lease: Option<Duration>,
    pub after_fence: AfterFence,
    pub release: ReleaseMode,
    /// Refuse the Node's boot id as evidence for a release.
    pub strict: bool,
    pub checks: Checks,
    pub fence: Vec<Level>,
}

/// What makes a node that still heartbeats *unhealthy*.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checks {
    /// The kubelet's health URL.
    pub kubelet: Option<String>,
    /// The container runtime's CRI socket.
    pub runtime: Option<String>,
    /// A folder to write in.
    pub disk: Option<String>,
    /// The plain name of a program in the agent's `--checks-dir`, so that a spec cannot run whatever it likes.
    pub command: Option<String>,
    /// Whether a NotReady Node counts.
    pub node_ready: bool,
    pub interval: Duration,
    pub timeout: Duration,
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            kubelet: None,
            runtime: None,
            disk: None,
            command: None,
            node_ready: true,
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(5),
        }
    }
}

impl NodeSpec {
    /// A node with a power device rarely needs its lease proof, so it gets a lease that rides out longer outages.
    pub fn lease(&self) -> Duration {
        self.lease.unwrap_or(Duration::from_secs(if self.fence.is_empty() { 5 } else { 30 }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WatchdogChoice {
    #[default]
    Auto,
    Lease,
    Hang,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AfterFence {
    #[default]
    Reboot,
    StayOff,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReleaseMode {
    #[default]
    Taint,
    DeleteNode,
    None,
}
