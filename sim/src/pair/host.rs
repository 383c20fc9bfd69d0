//! The boxes and their boots: what really runs, whatever anybody believes.

use std::time::Duration;

use picket_core::{message::Member, names::CoordinatorId, time::Instant};

use super::{World, agent, coordinator, disk::Disk, etcd, power::Supply};
use crate::{
    clock::Clock,
    dice::Dice,
    names::name,
    schedule::{Pid, trace},
};

pub struct Host {
    pub member: Member,
    pub supply: Supply,
    /// The firmware, while that runs.
    starting: Option<Pid>,
    pub boot: Option<Boot>,
    pub disk: Disk,
    pub etcd: etcd::Data,
}

pub struct Boot {
    /// The boot id is this number.
    pub id: u64,
    /// The kernel, the kubelet and etcd's helper.
    pub pid: Pid,
    pub clock: Clock,
    pub agent: Option<agent::Process>,
    pub coordinator: Option<coordinator::Process>,
    pub etcd: etcd::Process,
    pub is_shutting_down: bool,
}

impl Host {
    pub fn new(b: usize, dice: &mut Dice) -> Self {
        let member =
            Member { id: CoordinatorId(dice.next()), name: name('c', b), addresses: vec![format!("host-{b}:1")] };
        let (supply, disk) = Default::default();
        Self { member, supply, starting: None, boot: None, disk, etcd: etcd::Data::founder(b) }
    }
}

impl World {
    /// For what happens inside a process of that boot.
    pub fn boot(&mut self, b: usize) -> &mut Boot {
        self.hosts[b].boot.as_mut().expect("a boot's processes die with it")
    }

    pub fn time(&mut self, b: usize) -> Instant {
        let now = self.now;
        self.boot(b).clock.read(now)
    }

    /// Starts or ends a boot, after a change of its supply.
    pub fn follow_power(&mut self, b: usize) {
        let host = &mut self.hosts[b];
        if !host.supply.is_on() {
            host.starting.take().into_iter().for_each(|pid| self.kill(pid));
            self.end_boot(b);
        } else if host.starting.is_none() && host.boot.is_none() {
            let pid = self.spawn();
            let firmware =
                if self.dice.percent(15) { self.dice.millis(5000, 40_000) } else { self.dice.millis(300, 5000) };
            self.hosts[b].starting = Some(pid);
            self.on(pid, firmware, move |w| w.begin_boot(b, pid));
        }
    }

    pub fn reset(&mut self, b: usize) {
        self.end_boot(b);
        self.follow_power(b);
    }

    fn begin_boot(&mut self, b: usize, pid: Pid) {
        let (id, clock) = (self.next_serial(), Clock::new(&mut self.dice, self.now));
        trace!(self, "n{b} begins boot {id}");
        let etcd = etcd::Process::new(self.is_etcd_stale(b));
        self.hosts[b].starting = None;
        self.hosts[b].boot =
            Some(Boot { id, pid, clock, agent: None, coordinator: None, etcd, is_shutting_down: false });
        let (agent, coordinator) = (self.dice.millis(0, 2000), self.dice.millis(0, 2000));
        self.on(pid, agent, move |w| w.start_agent(b));
        self.on(pid, coordinator, move |w| w.start_coordinator(b));
        self.on(pid, clock.takes(self.plan.gate_timeout), move |w| w.time_gate_out(b));
    }

    fn end_boot(&mut self, b: usize) {
        let pids = self.pids(b);
        self.end_coordinator(b);
        pids.into_iter().for_each(|pid| self.kill(pid));
        if let Some(boot) = self.hosts[b].boot.take() {
            trace!(self, "n{b} ends boot {}", boot.id);
        }
    }

    fn pids(&self, b: usize) -> Vec<Pid> {
        let of_boot = |boot: &Boot| {
            [Some(boot.pid), boot.agent.as_ref().map(|agent| agent.pid), boot.coordinator.as_ref().map(|own| own.pid)]
        };
        self.hosts[b].boot.iter().flat_map(of_boot).flatten().collect()
    }

    pub fn freeze(&mut self, b: usize, span: Duration) {
        self.pids(b).into_iter().for_each(|pid| self.pause(pid, span));
    }

    /// As systemd does it: the agent stops, then the coordinator, and then the box switches itself off.
    pub fn shut_down(&mut self, b: usize) {
        let Some(boot) = self.hosts[b].boot.as_mut().filter(|boot| !boot.is_shutting_down) else { return };
        boot.is_shutting_down = true;
        let pid = boot.pid;
        self.on(pid, Duration::ZERO, move |w| w.go_down(b));
    }

    fn go_down(&mut self, b: usize) {
        let (pid, pause) = (self.boot(b).pid, self.dice.millis(50, 300));
        if self.boot(b).agent.is_some() {
            self.stop_agent(b);
        } else if self.boot(b).coordinator.is_some() {
            self.stop_coordinator(b);
        } else {
            return self.halt(b);
        }
        self.on(pid, pause, move |w| w.go_down(b));
    }
}
