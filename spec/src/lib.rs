//! The spec: what the operator asks of a cluster.

pub mod device;
pub mod duration;
mod file;
mod name;
mod outline;
mod parse;
mod rules;
#[cfg(test)]
mod tests;
pub mod text;
mod values;

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::file::{File, NodeKeys};
pub use self::{
    device::{Device, Level, LevelId},
    name::{BadName, Name},
    parse::{MAX_BYTES, SpecError, read_documents},
};

/// A validated spec. `Spec::default()` is what a cluster runs on before its first `apply`.
///
/// Its serde form is for storage: the file's keys, with every default that is the same for all nodes written out, so
/// that an upgrade cannot change it. Reading that form does not validate it again. Whatever comes from outside goes through [`Spec::parse`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "File", into = "File")]
pub struct Spec {
    pub cluster: Option<Name>,
    /// Record what would have been done, and arm nothing.
    pub observe_only: bool,
    pub timing: Timing,
    /// The `silence` of a virtual machine. `None` if the spec gives neither key.
    vm_silence: Option<Duration>,
    pub guards: Guards,
    /// Whether two coordinators are to work as a pair, and how.
    pub pair: Option<PairSpec>,
    defaults: NodeSpec,
    nodes: BTreeMap<Name, NodeKeys>,
}

impl Spec {
    /// The settings of any node, listed or not. `provider_id` is its Node's, from which a cloud device may take the
    /// instance. A level that needs a providerID and has none is left out.
    pub fn node(&self, name: &Name, provider_id: Option<&str>) -> NodeSpec {
        let mut node = self.merged(name);
        node.fence = node.fence.iter().filter_map(|level| level.resolve(name, provider_id)).collect();
        node
    }

    /// A cloud pauses a healthy virtual machine for up to 30 s, and it then needs a moment to reconnect.
    pub fn vm_silence(&self) -> Duration {
        self.vm_silence.unwrap_or(Duration::from_secs(40))
    }

    pub fn listed(&self) -> impl Iterator<Item = &Name> {
        self.nodes.keys()
    }

    /// All the levels of a node, with `{node}` filled in, also those that still need a providerID.
    pub fn levels(&self, name: &Name) -> Vec<Level> {
        self.merged(name).fence.iter().map(|level| level.named(name)).collect()
    }

    /// The levels of a node that is not listed, with `{node}` still in them.
    pub fn default_levels(&self) -> &[Level] {
        &self.defaults.fence
    }

    /// The spec with nothing left to inherit, for people to read and compare. It is itself a valid spec.
    pub fn resolved(&self) -> impl Serialize + use<> {
        let whole = |node: NodeSpec| NodeKeys::from(NodeSpec { lease: Some(node.lease()), ..node });
        let node = |name| NodeSpec { fence: self.levels(name), ..self.merged(name) };
        let nodes = self.listed().map(|name| (name.clone(), Some(whole(node(name)))));
        File {
            defaults: Some(whole(self.defaults.clone())),
            nodes: Some(values::Unique(nodes.collect())),
            ..Self { vm_silence: Some(self.vm_silence()), ..self.clone() }.into()
        }
    }

    /// [`Spec::resolved`], one key to a line.
    pub fn resolved_yaml(&self) -> String {
        to_yaml(&self.resolved())
    }

    /// The JSON Schema of the file. It knows the keys and their types, and not the rules between them.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(File).to_value()
    }

    /// With `{node}` filled in everywhere but in the levels.
    fn merged(&self, name: &Name) -> NodeSpec {
        let mut node = self.nodes.get(name).cloned().unwrap_or_default().over(&self.defaults);
        let Checks { kubelet, runtime, disk, command, .. } = &mut node.checks;
        for text in [&mut node.zone, kubelet, runtime, disk, command].into_iter().flatten() {
            *text = text.replace("{node}", name.as_str());
        }
        node
    }
}

/// YAML in the style in which Picket prints specs.
pub fn to_yaml(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|error| format!("unprintable: {error}\n"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
            unhealthy_after: Duration::from_secs(300),
            gate_timeout: Duration::from_secs(300),
            start_grace: Duration::from_secs(1200),
            stop_grace: Duration::from_secs(1200),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PairSpec {
    /// The node that stays on if only the link is cut. The first by name unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred: Option<Name>,
    /// How the survivor's etcd is brought back. `kubeadm` unless given.
    #[serde(default)]
    pub etcd: Etcd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Etcd {
    #[default]
    Kubeadm,
    Command,
    None,
}

/// One node's settings, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub zone: Option<String>,
    /// `None` leaves it to the Node's label.
    pub control_plane: Option<bool>,
    pub watchdog: WatchdogChoice,
    pub lease: Option<Duration>,
    pub after_fence: AfterFence,
    pub release: ReleaseMode,
    /// Refuse the Node's boot id as evidence for a release, since a kubelet can start pods before it reports one.
    pub strict: bool,
    pub checks: Checks,
    pub fence: Vec<Level>,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            zone: None,
            control_plane: None,
            watchdog: WatchdogChoice::default(),
            lease: None,
            after_fence: AfterFence::default(),
            release: ReleaseMode::default(),
            strict: true,
            checks: Checks::default(),
            fence: Vec::new(),
        }
    }
}

impl NodeSpec {
    /// Spanning tree takes up to 50 s to converge. A node with a power device rarely needs its lease proof, so its
    /// lease also rides out a switch's reboot.
    pub fn lease(&self) -> Duration {
        self.lease.unwrap_or(Duration::from_secs(if self.fence.is_empty() { 60 } else { 600 }))
    }
}

/// What makes a node that still heartbeats *unhealthy*.
#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WatchdogChoice {
    #[default]
    Auto,
    Lease,
    Hang,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AfterFence {
    #[default]
    Reboot,
    StayOff,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReleaseMode {
    #[default]
    Taint,
    DeleteNode,
    None,
}
