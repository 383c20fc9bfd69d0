//! The coordinator's process: it applies its log, ticks the core, and stops.

use std::time::Duration;

use picket_core::{
    coordinator::Coordinator,
    names::Nonce,
    pair::Pairing,
    reach::{Ability, Trial},
    state::State,
    time::WallTime,
};
use picket_format::Replica;

use super::{SECOND, World, leading::Reign, raft::Raft};
use crate::{
    names::index,
    schedule::{Pid, trace},
};

pub struct Process {
    pub pid: Pid,
    pub core: Coordinator,
    pub pairing: Pairing,
    pub raft: Raft,
    pub reign: Option<Reign>,
    pub replica: Replica,
    /// How much of the log it has applied.
    pub applied: usize,
    /// The state at the end of the log, with the serial of the last entry.
    pub whole: Option<(u64, State)>,
    stop: Option<Stop>,
    step_is_due: bool,
}

#[derive(Clone, Copy)]
enum Stop {
    HandingOver,
    Disarming,
}

impl World {
    /// For what happens inside that process.
    pub fn process(&mut self, b: usize) -> &mut Process {
        self.boot(b).coordinator.as_mut().expect("a coordinator's tasks die with it")
    }

    pub fn process_of(&self, b: usize) -> Option<&Process> {
        self.hosts[b].boot.as_ref()?.coordinator.as_ref()
    }

    pub fn wall_time(&self) -> WallTime {
        WallTime(self.now.as_millis() as u64)
    }

    pub fn start_coordinator(&mut self, b: usize) {
        if self.boot(b).is_shutting_down {
            return;
        }
        trace!(self, "c{b} starts");
        let (pid, now, boot_id) = (self.spawn(), self.time(b), self.boot(b).id.to_string());
        let (host, run) = (&self.hosts[b], Nonce(self.dice.next()));
        self.boot(b).coordinator = Some(Process {
            pid,
            core: Coordinator::new(host.member.id, run, host.disk.revocations.clone(), now),
            pairing: Pairing::new(host.member.name.clone(), boot_id, run, host.disk.intent.clone(), now),
            raft: Raft::new(self.now),
            reign: None,
            replica: Replica::default(),
            applied: 0,
            whole: None,
            stop: None,
            step_is_due: false,
        });
        self.apply(b);
        self.tick(b);
    }

    /// systemd starts it again, unless its box is going down.
    pub fn crash_coordinator(&mut self, b: usize, rest: Duration) {
        if self.end_coordinator(b) {
            let pid = self.boot(b).pid;
            self.on(pid, rest, move |w| w.start_coordinator(b));
        }
    }

    /// Whether there was one.
    pub fn end_coordinator(&mut self, b: usize) -> bool {
        let Some(process) = self.hosts[b].boot.as_mut().and_then(|boot| boot.coordinator.take()) else { return false };
        trace!(self, "c{b} ends");
        self.kill(process.pid);
        self.hosts[b].disk.crash(&mut self.dice);
        true
    }

    /// It exits in a later tick.
    pub fn stop_coordinator(&mut self, b: usize) {
        let now = self.time(b);
        let process = self.process(b);
        process.pairing.stop(now);
        process.stop.get_or_insert(Stop::HandingOver);
    }

    fn may_exit(&mut self, b: usize) -> bool {
        let now = self.time(b);
        match self.process(b).stop {
            None => false,
            Some(Stop::Disarming) => self.process(b).core.may_exit(now),
            Some(Stop::HandingOver) => {
                let has_handed_over = self.in_scene(b, |pairing, scene| pairing.has_handed_over(scene));
                if has_handed_over == Some(false) {
                    self.process(b).core.stop(now);
                    self.process(b).stop = Some(Stop::Disarming);
                }
                has_handed_over == Some(true)
            }
        }
    }

    /// Applies all that this box knows to be committed.
    pub fn apply(&mut self, b: usize) {
        while let at = self.process(b).applied
            && at < self.hosts[b].disk.committed
        {
            let entry = self.hosts[b].disk.log[at].clone();
            let Process { core, replica, applied, .. } = self.process(b);
            *applied += 1;
            if let Some(command) = entry.command.clone() {
                let outcome = replica.apply(&mut core.state, at as u64 + 1, entry.term, command);
                self.entry_applied(b, entry.serial, outcome.expect("an entry applies"));
            }
            self.step_soon(b);
        }
    }

    fn tick(&mut self, b: usize) {
        // The step comes first, so that a process which wakes from a pause acts on what it last knew.
        self.step(b);
        self.tick_raft(b);
        if self.may_exit(b) {
            self.hosts[b].disk.sync();
            let rest = self.dice.millis(100, 8000);
            return self.crash_coordinator(b, rest);
        }
        // Idle ticks are most of a run's cost. They come late, though never so late as to count as a stall.
        let Process { pid, core, .. } = self.process(b);
        let (pid, pause) = (*pid, core.state.spec.timing.heartbeat * 2 / 5);
        self.on(pid, pause, move |w| w.tick(b));
    }

    pub fn step_soon(&mut self, b: usize) {
        let process = self.process(b);
        if !std::mem::replace(&mut process.step_is_due, true) {
            let pid = process.pid;
            self.on(pid, Duration::from_millis(5), move |w| {
                w.process(b).step_is_due = false;
                w.step(b);
            });
        }
    }

    fn step(&mut self, b: usize) {
        let (pid, now) = (self.process(b).pid, self.time(b));
        self.process(b).core.tick(now);
        for Trial { ability, device } in self.process(b).core.take_trials() {
            let worked = match (ability, device) {
                (Ability::Use(_, level), Some((node, ..))) => self.device_answers(b, index(&node), level as usize),
                _ => false,
            };
            let takes = if worked { SECOND / 20 } else { 3 * SECOND };
            self.on(pid, takes, move |w| w.process(b).core.tried(ability, now, worked));
        }
        self.step_leader(b);
        self.step_pairing(b);
    }
}
