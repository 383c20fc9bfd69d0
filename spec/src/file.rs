//! The spec's keys as they are written, every one optional, and how they fall back on the defaults.
//!
//! The doc comments on the keys are the descriptions in the JSON Schema.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AfterFence, Checks, Guards, Level, NodeSpec, PairSpec, ReleaseMode, Share, Spec, Timing, WatchdogChoice,
    values::{Disk, Kubelet, Program, Runtime, Time, Unique, Version, Zone},
};
use crate::Name;

macro_rules! keys {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }
    )*};
}

keys! {
    /// What an operator asks of a Picket cluster.
    #[schemars(rename = "PicketSpec", extend("required" = ["cluster"]))]
    struct File {
        /// The version of this format.
        version: Version,
        /// The name that `picket init` was given.
        cluster: Name,
        /// Record what would have been done, and arm nothing.
        observe_only: bool,
        /// Another way to write `defaults.strict`.
        strict: bool,
        timing: TimingKeys,
        guards: GuardKeys,
        /// Lets either of two coordinators go on alone, once it has proved the other off. `{}` takes the defaults.
        pair: PairSpec,
        /// Covers every node, listed or not. Its strings may hold `{node}`.
        defaults: NodeKeys,
        /// By the name of each Node. Each key here overrides the same key in `defaults`.
        nodes: Unique<Name, Option<NodeKeys>>,
    }

    struct TimingKeys {
        /// How often each agent heartbeats. 500ms unless given.
        heartbeat: Time,
        /// How long a node may go unheard before it is condemned. 5s unless given.
        silence: Time,
        /// The same for a virtual machine. Unless given, it is `silence` if that is given, and otherwise 40s.
        vm_silence: Time,
        /// The watchdog's timeout, in whole seconds. 3s unless given.
        watchdog: Time,
        /// Another way to write `defaults.lease`.
        lease: Time,
        /// How long checks may fail, or a Node be NotReady, before it is condemned. 5m unless given.
        unhealthy_after: Time,
        /// How long the boot gate holds the kubelet with no answer. 5m unless given.
        gate_timeout: Time,
        /// The time allowed to a node that is starting, or that failed together with others. 20m unless given.
        start_grace: Time,
        /// The time allowed to a node that is shutting down, or whose agent stopped cleanly. 20m unless given.
        stop_grace: Time,
    }

    struct GuardKeys {
        /// Hold while more nodes than this look failed at once. One is always allowed. 50% unless given.
        max_unhealthy: Share,
        /// A node that is condemned more often than this in an hour is left off. 3 unless given.
        max_per_hour: u32,
        /// How many driver calls may run at once. 8 unless given.
        max_concurrent: u32,
    }

    #[derive(PartialEq, Eq)]
    struct NodeKeys {
        /// Its failure domain. Witnesses are spread over zones.
        zone: Zone,
        /// Taken from the Node's label unless given.
        control_plane: bool,
        /// When the agent pets the watchdog. `auto` unless given.
        watchdog: WatchdogChoice,
        /// How long a promise lasts. Unless given, 10m with a power device and 60s without.
        lease: Time,
        /// What happens to a machine that Picket switched off. `reboot` unless given.
        after_fence: AfterFence,
        /// How its pods are freed. `taint` unless given.
        release: ReleaseMode,
        /// Release pods only on sound evidence. True unless given. False also accepts the Node's boot id.
        strict: bool,
        checks: CheckKeys,
        /// Levels, tried in order. The list replaces an inherited one whole.
        fence: Vec<Level>,
    }

    #[derive(PartialEq, Eq)]
    struct CheckKeys {
        /// The kubelet's health URL, or true for the usual one.
        kubelet: Kubelet,
        /// The container runtime's CRI socket, or true for containerd's.
        runtime: Runtime,
        /// A folder to write in.
        disk: Disk,
        /// The name of a program in the agent's --checks-dir.
        command: Program,
        /// Whether a NotReady Node counts. True unless given.
        node_ready: bool,
        /// How often the checks run. 5s unless given.
        interval: Time,
        /// How long one check may take. 5s unless given.
        timeout: Time,
    }
}

impl NodeKeys {
    pub fn over(self, base: &NodeSpec) -> NodeSpec {
        NodeSpec {
            zone: self.zone.map(|zone| zone.0).or_else(|| base.zone.clone()),
            control_plane: self.control_plane.or(base.control_plane),
            watchdog: self.watchdog.unwrap_or(base.watchdog),
            lease: self.lease.map(|time| time.0).or(base.lease),
            after_fence: self.after_fence.unwrap_or(base.after_fence),
            release: self.release.unwrap_or(base.release),
            strict: self.strict.unwrap_or(base.strict),
            checks: self.checks.unwrap_or_default().over(base.checks.clone()),
            fence: self.fence.unwrap_or_else(|| base.fence.clone()),
        }
    }
}

impl CheckKeys {
    fn over(self, base: Checks) -> Checks {
        Checks {
            kubelet: self.kubelet.map_or(base.kubelet, |given| given.0),
            runtime: self.runtime.map_or(base.runtime, |given| given.0),
            disk: self.disk.map_or(base.disk, |given| given.0),
            command: self.command.map_or(base.command, |given| given.0),
            node_ready: self.node_ready.unwrap_or(base.node_ready),
            interval: self.interval.map_or(base.interval, |time| time.0),
            timeout: self.timeout.map_or(base.timeout, |time| time.0),
        }
    }
}

impl From<NodeSpec> for NodeKeys {
    fn from(node: NodeSpec) -> Self {
        let Checks { kubelet, runtime, disk, command, node_ready, interval, timeout } = node.checks;
        Self {
            zone: node.zone.map(Zone),
            control_plane: node.control_plane,
            watchdog: Some(node.watchdog),
            lease: node.lease.map(Time),
            after_fence: Some(node.after_fence),
            release: Some(node.release),
            strict: Some(node.strict),
            checks: Some(CheckKeys {
                kubelet: Some(Kubelet(kubelet)),
                runtime: Some(Runtime(runtime)),
                disk: Some(Disk(disk)),
                command: Some(Program(command)),
                node_ready: Some(node_ready),
                interval: Some(Time(interval)),
                timeout: Some(Time(timeout)),
            }),
            fence: Some(node.fence),
        }
    }
}

impl From<File> for Spec {
    fn from(file: File) -> Self {
        let (timing, guards) = (file.timing.unwrap_or_default(), file.guards.unwrap_or_default());
        let Self { timing: usual, guards: usual_guards, defaults, .. } = Self::default();
        let or = |given: Option<Time>, usual| given.map_or(usual, |time| time.0);
        let strict = file.strict.unwrap_or(defaults.strict);
        let base = NodeSpec { lease: timing.lease.map(|time| time.0), strict, ..defaults };
        let silence = or(timing.silence, usual.silence);
        let is_usual = |vm_silence: &Duration| (silence, *vm_silence) == (usual.silence, Self::default().vm_silence());
        Self {
            cluster: file.cluster,
            observe_only: file.observe_only.unwrap_or_default(),
            timing: Timing {
                heartbeat: or(timing.heartbeat, usual.heartbeat),
                silence,
                watchdog: or(timing.watchdog, usual.watchdog),
                unhealthy_after: or(timing.unhealthy_after, usual.unhealthy_after),
                gate_timeout: or(timing.gate_timeout, usual.gate_timeout),
                start_grace: or(timing.start_grace, usual.start_grace),
                stop_grace: or(timing.stop_grace, usual.stop_grace),
            },
            vm_silence: timing.vm_silence.or(timing.silence).map(|time| time.0).filter(|given| !is_usual(given)),
            guards: Guards {
                max_unhealthy: guards.max_unhealthy.unwrap_or(usual_guards.max_unhealthy),
                max_per_hour: guards.max_per_hour.unwrap_or(usual_guards.max_per_hour),
                max_concurrent: guards.max_concurrent.unwrap_or(usual_guards.max_concurrent),
            },
            pair: file.pair,
            defaults: file.defaults.unwrap_or_default().over(&base),
            nodes: file
                .nodes
                .into_iter()
                .flat_map(|nodes| nodes.0)
                .map(|(name, keys)| (name, keys.unwrap_or_default()))
                .collect(),
        }
    }
}

impl From<Spec> for File {
    fn from(Spec { cluster, observe_only, timing, vm_silence, guards, pair, defaults, nodes }: Spec) -> Self {
        Self {
            version: Some(Version),
            cluster,
            observe_only: Some(observe_only),
            strict: None,
            timing: Some(TimingKeys {
                heartbeat: Some(Time(timing.heartbeat)),
                silence: vm_silence.map(|_| Time(timing.silence)),
                vm_silence: vm_silence.filter(|&given| given != timing.silence).map(Time),
                watchdog: Some(Time(timing.watchdog)),
                lease: None,
                unhealthy_after: Some(Time(timing.unhealthy_after)),
                gate_timeout: Some(Time(timing.gate_timeout)),
                start_grace: Some(Time(timing.start_grace)),
                stop_grace: Some(Time(timing.stop_grace)),
            }),
            guards: Some(GuardKeys {
                max_unhealthy: Some(guards.max_unhealthy),
                max_per_hour: Some(guards.max_per_hour),
                max_concurrent: Some(guards.max_concurrent),
            }),
            pair,
            defaults: Some(defaults.into()),
            nodes: Some(Unique(nodes.into_iter().map(|(name, keys)| (name, Some(keys))).collect())),
        }
    }
}
