//! What a seed decides before its run starts: the boxes, their spec, and what befalls them.

use std::time::Duration;

use picket_spec::Spec;
use serde_json::{Map, Value, json};

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    /// One box loses its power or hangs, and the other must go on.
    Death,
    /// Exactly one box must be switched off.
    CutLink,
    /// Clean shutdowns and restarts, in which nothing may be switched off.
    Upkeep,
    /// The whole site loses its power, perhaps in the middle of a takeover or a return.
    Blackout,
    /// Anything to either box, at any step.
    Storm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    Bmc,
    /// It reports no identity, and feeds the BMC too.
    Outlet,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) story: Story,
    pub(super) preferred: usize,
    pub(super) levels: [&'static [Wiring]; 2],
    pub(super) has_etcd: bool,
    /// Whether an agent that is revoked resets its box.
    pub(super) agents_reset: bool,
    pub(super) gate_timeout: Duration,
    heartbeat_ms: u64,
    silence: u64,
    device_timeout: u64,
    start_grace: u64,
}

impl Plan {
    pub fn of_seed(seed: u64) -> Self {
        Self::draw(&mut Dice::new(seed))
    }

    pub(super) fn draw(dice: &mut Dice) -> Self {
        use self::{Story::*, Wiring::*};
        let levels: [&[Wiring]; 4] = [&[Bmc], &[Bmc], &[Bmc, Outlet], &[Outlet]];
        Self {
            story: dice.pick(&[Death, CutLink, Upkeep, Blackout, Blackout, Storm, Storm, Storm, Storm, Storm]),
            preferred: dice.below(2),
            levels: [dice.pick(&levels), dice.pick(&levels)],
            has_etcd: dice.percent(90),
            agents_reset: dice.percent(50),
            gate_timeout: Duration::from_secs(dice.pick(&[15, 300])),
            heartbeat_ms: dice.pick(&[1000, 1000, 500]),
            silence: dice.pick(&[3, 5]),
            device_timeout: dice.pick(&[3, 3, 8, 20]),
            start_grace: dice.pick(&[20, 60]),
        }
    }

    /// As an operator would write it.
    pub fn spec_file(&self) -> Value {
        let seconds = |count: u64| format!("{count}s");
        let node = |b: usize| {
            let level = |level: usize| {
                let (address, timeout) = (format!("192.0.2.{}{level}:623", b + 1), seconds(self.device_timeout));
                json!({"ipmi": {"address": address, "username": "admin", "passwordFile": "bmc", "timeout": timeout}})
            };
            (format!("n{b}"), json!({"fence": (0..self.levels[b].len()).map(level).collect::<Vec<_>>()}))
        };
        json!({
            "cluster": "sim",
            "pair": {"preferred": format!("n{}", self.preferred), "etcd": if self.has_etcd { "kubeadm" } else { "none" }},
            "timing": {
                "heartbeat": format!("{}ms", self.heartbeat_ms),
                "silence": seconds(self.silence),
                "gateTimeout": seconds(self.gate_timeout.as_secs()),
                "startGrace": seconds(self.start_grace),
                "stopGrace": "60s",
            },
            // A box that is over this limit is rightly left off.
            "guards": {"maxPerHour": 100},
            "nodes": (0..2).map(node).collect::<Map<_, _>>(),
        })
    }

    /// Skips the YAML reader, which would take as long as the run. A test checks that it agrees.
    pub fn spec(&self) -> Spec {
        serde_json::from_value(self.spec_file()).expect("the plan writes a valid spec")
    }
}
