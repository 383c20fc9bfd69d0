//! Machines and their boots: what really runs, whatever anybody believes.

use std::time::Duration;

use picket_core::{
    agent::Memory,
    names::{Name, Nonce},
};

use super::{World, agent::Process, clock::Clock, name, power::Device, schedule::Pid, trace, watchdog::Watchdog};
use crate::plan::{Hardware, Wiring};

pub struct Machine {
    pub name: Name,
    pub powered: bool,
    /// An operator has pulled its plug, and no command switches it on.
    pub unplugged: bool,
    /// Counts the losses of power, so that one ends a start-up that is under way.
    cycles: u32,
    pub boot: Option<Boot>,
    pub devices: Vec<Device>,
    /// Its own index, or its twin's.
    board: usize,
    /// How many machines have had its name before it.
    pub generation: u32,
    /// Its cloud has deleted it, and has made no other yet.
    pub deleted: bool,
    pub watchdog_is_dead: bool,
    pub passed_test: Option<u64>,
    pub next_boot_skips_gate: bool,
    /// It was made anew, and has yet to boot. No gate holds a host that has not joined.
    pub has_fresh_disk: bool,
    /// What its next start-up takes beyond the usual.
    pub firmware: Duration,
    /// For how long its next kubelet reports NotReady.
    pub network_plugin: Duration,
    /// It starts again by itself after its next shutdown.
    pub restarts: bool,
    /// Its kubelet alone cannot reach the API until then.
    pub endpoint_down_until: Duration,
}

pub struct Boot {
    /// Unique in the run. The boot id is this number.
    pub id: usize,
    /// The kernel, systemd and the kubelet.
    pub pid: Pid,
    pub clock: Clock,
    pub gated: bool,
    /// Its gate was meant to run, and did not.
    pub skipped_gate: bool,
    /// It is the first of a machine that was made anew.
    pub is_first: bool,
    pub gate_times_out: Duration,
    pub watchdog: Watchdog,
    pub agent: Option<Process>,
    /// What the last agent left behind.
    pub tmpfs: Memory,
    pub tmpfs_full_until: Duration,
    /// Its kubelet and its local checks fail until then.
    pub sick_until: Duration,
    /// The UIDs and workloads of the pods that write.
    pub writers: Vec<(usize, usize)>,
    /// When its kubelet first wrote its boot id to the Node.
    pub reported: Option<Duration>,
    /// For how long after that it reports NotReady.
    pub network_plugin: Duration,
    pub shutting_down: bool,
}

/// Who ended a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Fault,
    Operator,
    Watchdog,
    Agent,
    PowerCommand,
}

impl Machine {
    pub fn new(m: usize, hardware: &Hardware) -> Self {
        let devices = hardware.levels.iter().copied().map(Device::new).collect();
        Self {
            name: name('n', m),
            powered: false,
            unplugged: false,
            cycles: 0,
            boot: None,
            devices,
            board: if let [Wiring::Twin(twin)] = hardware.levels[..] { m.min(twin) } else { m },
            generation: 0,
            deleted: false,
            watchdog_is_dead: hardware.failed_self_test,
            passed_test: None,
            next_boot_skips_gate: false,
            has_fresh_disk: false,
            firmware: Duration::ZERO,
            network_plugin: Duration::ZERO,
            restarts: false,
            endpoint_down_until: Duration::ZERO,
        }
    }

    pub fn id(&self) -> String {
        format!("{}-{}", self.name, self.generation)
    }

    pub fn uuid(&self) -> String {
        format!("4f1c2a9e-77b3-4d05-9c68-{:06x}{:06x}", 0xa0b0c0 + self.generation, 0xd0e0f0 + self.board)
    }
}

impl World {
    /// For what happens inside a process of that boot.
    pub fn boot(&mut self, m: usize) -> &mut Boot {
        self.machines[m].boot.as_mut().expect("a boot's processes die with it")
    }

    pub fn power_on(&mut self, m: usize) {
        let machine = &mut self.machines[m];
        if machine.powered || machine.unplugged {
            return;
        }
        (machine.powered, machine.deleted) = (true, false);
        let (cycles, firmware) = (machine.cycles, std::mem::take(&mut machine.firmware));
        let start_up = if self.now.is_zero() { self.dice.millis(0, 500) } else { self.dice.millis(300, 4000) };
        self.after(start_up + firmware, move |w| {
            if w.machines[m].cycles == cycles {
                w.begin_boot(m);
            }
        });
    }

    fn begin_boot(&mut self, m: usize) {
        let (id, clock) = (self.judge.new_boot(), Clock::new(&mut self.dice, self.now));
        trace!(self, "n{m} begins boot {id}");
        let skipped_gate = std::mem::take(&mut self.machines[m].next_boot_skips_gate);
        let has_fresh_disk = std::mem::take(&mut self.machines[m].has_fresh_disk);
        let network_plugin = std::mem::take(&mut self.machines[m].network_plugin);
        self.machines[m].boot = Some(Boot {
            gated: self.plan.machines[m].gate && !skipped_gate && !has_fresh_disk,
            skipped_gate,
            is_first: has_fresh_disk,
            tmpfs_full_until: Duration::ZERO,
            id,
            pid: self.spawn(),
            clock,
            gate_times_out: self.now + clock.takes(self.plan.gate_timeout),
            watchdog: Watchdog::new(Clock::new(&mut self.dice, self.now)),
            agent: None,
            tmpfs: Memory::blank(Nonce(self.dice.next())),
            sick_until: Duration::ZERO,
            writers: Vec::new(),
            reported: None,
            network_plugin,
            shutting_down: false,
        });
        let delay = if skipped_gate { self.plan.gate_timeout } else { self.agent_start_delay(m) };
        self.start_agent_after(m, delay);
        if self.plan.kubernetes {
            let delay = self.dice.millis(0, 500);
            self.sync_kubelet_after(m, delay);
        }
        self.seat_on(m).into_iter().for_each(|c| self.start_coordinator(c));
    }

    pub fn power_off(&mut self, m: usize, by: End) {
        if by == End::PowerCommand {
            self.judge_force(m);
        }
        let machine = &mut self.machines[m];
        (machine.powered, machine.cycles) = (false, machine.cycles + 1);
        let Some(boot) = machine.boot.take() else { return };
        trace!(self, "n{m} ends boot {}: {by:?}", boot.id);
        self.kill(boot.pid);
        boot.agent.iter().flat_map(Process::pids).for_each(|pid| self.kill(pid));
        self.seat_on(m).into_iter().for_each(|c| self.crash_coordinator(c));
        self.judge_end(m, boot.id, by);
    }

    pub fn reset(&mut self, m: usize, by: End) {
        self.power_off(m, by);
        self.power_on(m);
    }

    /// Stops every process, while the pods go on writing.
    pub fn freeze(&mut self, m: usize, span: Duration) {
        let Some(boot) = &self.machines[m].boot else { return };
        let hosted = self.seat_on(m).and_then(|c| self.seats[c].process.as_ref()).map(|process| process.pid);
        let pids: Vec<_> = boot.agent.iter().flat_map(Process::pids).chain([boot.pid]).chain(hosted).collect();
        pids.into_iter().for_each(|pid| self.pause(pid, span));
    }

    fn seat_on(&self, m: usize) -> Option<usize> {
        self.seats.iter().position(|seat| seat.host == m)
    }
}
