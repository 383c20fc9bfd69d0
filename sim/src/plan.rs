//! What a seed decides before its run starts: the cluster, its spec and the kind of trouble that it gets.

use std::time::Duration;

use picket_core::spec::Spec;
use serde_json::{Map, Value, json};

use crate::dice::Dice;

/// "No harm" is a promise about healthy nodes, so most climates keep some machines out of all trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Climate {
    /// Any coordinator fails, or all do, and so does the API. No machine may be harmed.
    Outage,
    /// Operators stop agents, reboot, and change the spec and the coordinators. No machine may be harmed.
    Upkeep,
    /// Anything happens to the victims, and to one coordinator at a time. No other machine may be harmed.
    Victims,
    /// Anything happens to anything.
    Storm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Reports the machine's identity.
    Bmc,
    /// Reports none.
    Outlet,
    /// Always reads off, and switches nothing.
    EmptyOutlet,
    /// The BMC of a machine outside the cluster.
    Stranger,
}

#[derive(Clone, Debug)]
pub struct Hardware {
    pub has_watchdog: bool,
    pub virtual_machine: bool,
    pub nowayout: bool,
    /// How many times its timeout the watchdog really takes: 2 for iTCO.
    pub stages: u32,
    pub gate: bool,
    pub levels: Vec<Wiring>,
    pub strict: bool,
    pub control_plane: bool,
    pub delete_node: bool,
}

/// The part of the spec that an operator changes during a run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    heartbeat_ms: u64,
    silence: u64,
    watchdog: u64,
    lease: u64,
    mode: &'static str,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub climate: Climate,
    pub machines: Vec<Hardware>,
    /// The machines with a lower index than this may get faults.
    pub exposed: usize,
    pub coordinators: usize,
    /// Whether the first coordinators run on the first machines.
    pub shared_hosts: bool,
    pub kubernetes: bool,
    pub tuning: Tuning,
    pub gate_timeout: Duration,
    pub max_unhealthy: &'static str,
    pub max_per_hour: u32,
}

impl Tuning {
    pub(crate) fn draw(dice: &mut Dice) -> Self {
        Self {
            heartbeat_ms: dice.pick(&[1000, 1000, 1000, 500]),
            silence: dice.pick(&[3, 3, 5]),
            watchdog: dice.pick(&[1, 1, 2, 3]),
            lease: dice.pick(&[3, 3, 5, 10]),
            mode: dice.pick(&["auto", "auto", "auto", "auto", "auto", "auto", "hang", "off"]),
        }
    }
}

impl Plan {
    pub fn of_seed(seed: u64) -> Self {
        Self::draw(&mut Dice::new(seed))
    }

    pub(crate) fn draw(dice: &mut Dice) -> Self {
        use Climate::{Outage, Storm, Upkeep, Victims};
        let climate = dice.pick(&[Outage, Upkeep, Victims, Victims, Victims, Storm, Storm, Storm, Storm, Storm]);
        let nodes = dice.pick(if climate == Outage { &[3, 3, 4, 5] } else { &[2, 3, 3, 3, 4, 4, 5, 6] });
        let storm = climate == Storm;
        Self {
            climate,
            machines: (0..nodes).map(|_| Hardware::draw(dice)).collect(),
            exposed: match climate {
                Outage | Upkeep => 0,
                Victims => 1 + dice.below(nodes / 2),
                Storm => nodes,
            },
            coordinators: dice.pick(if climate == Victims { &[3] } else { &[1, 3, 3, 3, 3, 3, 3, 5] }),
            shared_hosts: storm && dice.percent(25),
            kubernetes: dice.percent(90),
            tuning: Tuning::draw(dice),
            gate_timeout: Duration::from_secs(dice.pick(&[5, 15, 40])),
            max_unhealthy: if storm && dice.percent(50) { "100%" } else { "50%" },
            max_per_hour: dice.pick(&[1, 3, 3]),
        }
    }

    /// As an operator would write it. The spans are short, so that a minute of simulated time sees each run out.
    pub fn spec_file(&self, tuning: Tuning) -> Value {
        let node = |(m, hardware): (usize, &Hardware)| {
            let level = |level| {
                let address = format!("192.0.2.{}{level}:623", m + 1);
                json!({"ipmi": {"address": address, "username": "admin", "passwordFile": "bmc", "timeout": "3s"}})
            };
            let keys = json!({
                "fence": (0..hardware.levels.len()).map(level).collect::<Vec<_>>(),
                "strict": hardware.strict,
                "release": if hardware.delete_node { "deleteNode" } else { "taint" },
            });
            (format!("n{m}"), keys)
        };
        let seconds = |count: u64| format!("{count}s");
        json!({
            "cluster": "sim",
            "timing": {
                "heartbeat": format!("{}ms", tuning.heartbeat_ms),
                "silence": seconds(tuning.silence),
                "watchdog": seconds(tuning.watchdog),
                "unhealthyAfter": "6s",
                "gateTimeout": seconds(self.gate_timeout.as_secs()),
                "startGrace": "10s",
                "stopGrace": "20s",
            },
            "guards": {"maxUnhealthy": self.max_unhealthy, "maxPerHour": self.max_per_hour, "maxConcurrent": 2},
            "defaults": {"watchdog": tuning.mode, "lease": seconds(tuning.lease)},
            "nodes": self.machines.iter().enumerate().map(node).collect::<Map<_, _>>(),
        })
    }

    /// Skips the YAML reader, which would take as long as the run. A test checks that it agrees.
    pub fn spec(&self, tuning: Tuning) -> Spec {
        serde_json::from_value(self.spec_file(tuning)).expect("the plan writes a valid spec")
    }
}

impl Hardware {
    fn draw(dice: &mut Dice) -> Self {
        use Wiring::{Bmc, EmptyOutlet, Outlet, Stranger};
        let levels: [&[Wiring]; 10] =
            [&[], &[], &[], &[], &[Bmc], &[Bmc], &[Outlet], &[Bmc, Outlet], &[EmptyOutlet], &[Stranger, Outlet]];
        Self {
            has_watchdog: dice.percent(92),
            virtual_machine: dice.percent(12),
            nowayout: dice.percent(20),
            stages: dice.pick(&[1, 1, 1, 2]),
            gate: dice.percent(50),
            levels: dice.pick(&levels).into(),
            strict: dice.percent(35),
            control_plane: dice.percent(25),
            delete_node: dice.percent(12),
        }
    }
}
