//! What a seed decides before its run starts: the cluster, its spec and the kind of trouble that it gets.

use std::time::Duration;

use picket_spec::Spec;
use serde_json::{Map, Value, json};

use crate::{Climate, Deceit, Handicap, Mishap, dice::Dice};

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
    /// The BMC of that machine, which reports the same UUID as this one.
    Twin(usize),
    /// As a BMC, but it starts the machine again the moment that it is forced off.
    Hypervisor,
    /// Whichever cloud instance has the node's name. Only some clouds report an identity that its agent knows too.
    Named { verified: bool },
}

/// An interrupt some time before a watchdog's timeout, on which the kernel panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pretimeout {
    None,
    Set,
    /// It cannot be cleared.
    Stuck,
}

#[derive(Clone, Debug)]
pub struct Hardware {
    pub has_watchdog: bool,
    pub virtual_machine: bool,
    /// Its watchdog never fires, and its self-test has said so.
    pub failed_self_test: bool,
    pub nowayout: bool,
    /// How many times its timeout the watchdog really takes: 2 for iTCO.
    pub stages: u32,
    /// It refuses a shorter timeout, and does not say so beforehand.
    pub least_timeout: Duration,
    pub pretimeout: Pretimeout,
    pub gate: bool,
    pub levels: Vec<Wiring>,
    /// A cloud instance, which is terminated after its fence, and whose group makes another under its name.
    pub replaced: bool,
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
    /// Until then the first coordinator speaks only format 1, as in the middle of an upgrade.
    pub upgraded_at: Duration,
    /// Whether entries are written out as bytes and read again, which is most of the cost of a run that does.
    pub through_bytes: bool,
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
        let deceit = Climate::Deceit(dice.pick(&Deceit::ALL));
        let bad_day = Climate::BadDay(dice.pick(&Mishap::ALL));
        let forecast = Climate::Forecast(Some(dice.pick(&Handicap::ALL)).filter(|_| dice.percent(50)));
        let calmer = [Outage, Upkeep, deceit, bad_day, bad_day, forecast, Victims, Victims, Victims];
        let climate = dice.pick(&[&calmer[..], &[Storm; 5]].concat());
        let nodes = dice.pick(match climate {
            Outage => &[3, 3, 4, 5],
            Climate::Deceit(_) => &[4, 5],
            Climate::Forecast(_) => &[3, 4, 5, 6, 6],
            _ => &[2, 3, 3, 3, 4, 4, 5, 6],
        });
        let storm = climate == Storm;
        let mut plan = Self {
            climate,
            machines: (0..nodes).map(|_| Hardware::draw(dice)).collect(),
            exposed: match climate {
                Outage | Upkeep | Climate::BadDay(_) | Climate::Forecast(_) => 0,
                Victims => 1 + dice.below(nodes / 2),
                Storm => nodes,
                Climate::Deceit(_) => 1,
            },
            coordinators: dice.pick(if climate == Victims || climate == deceit {
                &[3]
            } else {
                &[1, 3, 3, 3, 3, 3, 3, 5]
            }),
            shared_hosts: storm && dice.percent(25),
            kubernetes: dice.percent(90),
            tuning: Tuning::draw(dice),
            gate_timeout: Duration::from_secs(dice.pick(&[5, 15, 40])),
            max_unhealthy: if storm && dice.percent(50) { "100%" } else { "50%" },
            max_per_hour: dice.pick(&[1, 3, 3]),
            upgraded_at: if dice.percent(10) { dice.millis(0, 60_000) } else { Duration::ZERO },
            through_bytes: dice.percent(5),
        };
        // Format 1 cannot record which instance was seen on, and no operator stops a successor that the quorum needs.
        if !plan.upgraded_at.is_zero() || plan.shared_hosts {
            let levels = plan.machines.iter_mut().flat_map(|hardware| &mut hardware.levels);
            levels.filter(|level| matches!(level, Wiring::Named { .. })).for_each(|level| *level = Wiring::Bmc);
        }
        match climate {
            Climate::Deceit(deceit) => plan.set_stage(deceit, dice),
            Climate::BadDay(mishap) => plan.prepare_for(mishap, dice),
            Climate::Forecast(handicap) => plan.prepare_forecast(handicap, dice),
            _ => {}
        }
        plan
    }

    /// Real coordinators are of one version, and none can be made to lead.
    pub(crate) fn draw_for_real(dice: &mut Dice) -> Self {
        loop {
            let plan = Self::draw(dice);
            if plan.upgraded_at.is_zero() && !matches!(plan.climate, Climate::Forecast(_)) {
                return plan;
            }
        }
    }

    pub fn is_handicapped(&self, c: usize, handicap: Handicap) -> bool {
        c == 0 && self.climate == Climate::Forecast(Some(handicap))
    }

    /// The dead are to stay dead, and the others' leases to outlast whatever the loss costs them.
    fn prepare_forecast(&mut self, handicap: Option<Handicap>, dice: &mut Dice) {
        self.machines.iter_mut().for_each(|machine| machine.replaced = false);
        (self.upgraded_at, self.shared_hosts) = (Duration::ZERO, handicap.is_none() && dice.percent(30));
        self.gate_timeout = Duration::from_secs(dice.pick(&[5, 100]));
        if handicap.is_some() {
            (self.coordinators, self.kubernetes) = (3, true);
        }
    }

    /// Gives the cluster what the mishap needs, and the timings that are meant to ride it out.
    fn prepare_for(&mut self, mishap: Mishap, dice: &mut Dice) {
        // To a sole coordinator on one of two machines, the other one fails alone whatever happens to both.
        let sees_two = self.machines.len() > 2 || self.coordinators > 1 || mishap == Mishap::Shutdown;
        self.shared_hosts = dice.percent(50) && sees_two && mishap != Mishap::HostMaintenance;
        match mishap {
            Mishap::SwitchReboots => self.tuning.lease = 30,
            Mishap::PowerDips => {
                // An instance that reads off is rightly replaced. And a host that loses its power takes a grantor along.
                self.machines.iter_mut().for_each(|machine| machine.replaced = false);
                self.tuning.lease = if self.shared_hosts { 30 } else { self.tuning.lease };
            }
            Mishap::EndpointFails | Mishap::SlowReboot => self.kubernetes = true,
            Mishap::Shutdown => {}
            Mishap::UnrecordedStop => self.tuning.mode = dice.pick(&["hang", "off"]),
            Mishap::HostMaintenance => (self.machines[0].virtual_machine, self.upgraded_at) = (true, Duration::ZERO),
        }
    }

    /// Gives the first machine what its deceit needs.
    fn set_stage(&mut self, deceit: Deceit, dice: &mut Dice) {
        // Format 1 cannot record that something lied.
        self.upgraded_at = Duration::ZERO;
        let last = self.machines.len() - 1;
        let first = &mut self.machines[0];
        (first.virtual_machine, first.failed_self_test, first.replaced) = (false, false, false);
        match deceit {
            Deceit::LyingDevice => {
                first.levels = vec![dice.pick(&[Wiring::Bmc, Wiring::Outlet])];
                first.levels.extend(dice.percent(30).then_some(Wiring::Outlet));
                // A revoked agent resets its machine if it can. With no gate either, nothing would show that boot.
                first.has_watchdog = first.gate && dice.percent(50);
            }
            Deceit::DeadWatchdog | Deceit::SkippedGate => {
                (first.has_watchdog, first.gate, first.levels) = (true, true, Vec::new());
                (self.tuning.mode, self.gate_timeout, self.kubernetes) = ("auto", Duration::from_secs(40), true);
            }
            // A machine that restarts when it is forced off has only its new boot for a proof, which a clone rules out.
            Deceit::Clone => first.levels.retain(|level| *level != Wiring::Hypervisor),
            Deceit::SwappedTwins => {
                first.levels = vec![Wiring::Twin(last)];
                (self.machines[last].levels, self.machines[last].replaced) = (vec![Wiring::Twin(0)], false);
            }
        }
    }

    /// As an operator would write it. The spans are short, so that a minute of simulated time sees each run out.
    pub fn spec_file(&self, tuning: Tuning) -> Value {
        let node = |(m, hardware): (usize, &Hardware)| {
            let level = |level: usize| {
                let address = format!("192.0.2.{}{level}:623", m + 1);
                let ipmi = json!({"address": address, "username": "admin", "passwordFile": "bmc", "timeout": "3s"});
                let aws = json!({"region": "eu-west-1", "instanceId": format!("i-{m}"), "timeout": "3s"});
                let gce = json!({"project": "p", "zone": "z", "instance": format!("n{m}"), "timeout": "3s"});
                let azure =
                    json!({"subscriptionId": "s", "resourceGroup": "g", "vm": format!("n{m}"), "timeout": "3s"});
                match hardware.levels[level] {
                    Wiring::Named { verified: false } => json!({"gce": gce}),
                    Wiring::Named { verified: true } => json!({"azure": azure}),
                    _ if hardware.replaced => json!({"aws": aws}),
                    _ => json!({"ipmi": ipmi}),
                }
            };
            let keys = json!({
                "fence": (0..hardware.levels.len()).map(level).collect::<Vec<_>>(),
                "afterFence": if hardware.replaced { "replace" } else { "reboot" },
                "release": if hardware.delete_node { "deleteNode" } else { "taint" },
            });
            (format!("n{m}"), keys)
        };
        let seconds = |count: u64| format!("{count}s");
        let mut file = json!({
            "cluster": "sim",
            "timing": {
                "heartbeat": format!("{}ms", tuning.heartbeat_ms),
                "silence": seconds(tuning.silence),
                "watchdog": seconds(tuning.watchdog),
                "unhealthyAfter": "6s",
                "gateTimeout": seconds(self.gate_timeout.as_secs()),
                "startGrace": if let Climate::BadDay(_) = self.climate { "20s" } else { "10s" },
                "stopGrace": "20s",
            },
            "guards": {"maxUnhealthy": self.max_unhealthy, "maxPerHour": self.max_per_hour, "maxConcurrent": 2},
            "defaults": {"watchdog": tuning.mode, "lease": seconds(tuning.lease)},
            "nodes": self.machines.iter().enumerate().map(node).collect::<Map<_, _>>(),
        });
        if self.climate == Climate::BadDay(Mishap::HostMaintenance) {
            file["timing"]["vmSilence"] = json!("15s");
        }
        file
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
        let levels = match dice.below(100) {
            0..4 => vec![Wiring::Named { verified: false }],
            4..6 => vec![Wiring::Named { verified: true }],
            6..9 => vec![Wiring::Hypervisor],
            9 => vec![Wiring::Hypervisor, Outlet],
            _ => dice.pick(&levels).into(),
        };
        let replaced = matches!(levels[..], [Bmc | Wiring::Named { .. }]) && dice.percent(35);
        Self {
            has_watchdog: dice.percent(92),
            virtual_machine: dice.percent(12),
            failed_self_test: dice.percent(5),
            nowayout: dice.percent(20),
            stages: dice.pick(&[1, 1, 1, 2]),
            least_timeout: Duration::from_secs(if dice.percent(10) { 4 } else { 1 }),
            pretimeout: if dice.percent(10) {
                dice.pick(&[Pretimeout::Set, Pretimeout::Stuck])
            } else {
                Pretimeout::None
            },
            gate: dice.percent(50),
            levels,
            replaced,
            control_plane: dice.percent(25),
            delete_node: dice.percent(12),
        }
    }
}
