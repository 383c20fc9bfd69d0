//! The queue of things to happen, and the processes to which they happen.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use super::World;

/// Never used twice, so what was meant for a process dies with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(usize);

type Act = Box<dyn FnOnce(&mut World)>;

#[derive(Default)]
pub struct Schedule {
    /// The time in nanoseconds, a serial that breaks ties, and the slot.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<Option<(Option<Pid>, Act)>>,
    free: Vec<usize>,
    serial: u64,
    /// Until when each is paused. `None` once it is dead.
    processes: Vec<Option<Duration>>,
}

impl Schedule {
    fn push(&mut self, at: Duration, pid: Option<Pid>, act: Act) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some((pid, act));
        self.serial += 1;
        self.queue.push(Reverse((at.as_nanos() as u64, self.serial, slot)));
    }
}

impl World {
    pub fn after(&mut self, delay: Duration, act: impl FnOnce(&mut World) + 'static) {
        self.schedule.push(self.now + delay, None, Box::new(act));
    }

    /// Happens inside a process: late if that is paused, and never if it has died.
    pub fn on(&mut self, pid: Pid, delay: Duration, act: impl FnOnce(&mut World) + 'static) {
        self.schedule.push(self.now + delay, Some(pid), Box::new(act));
    }

    pub fn spawn(&mut self) -> Pid {
        self.schedule.processes.push(Some(Duration::ZERO));
        Pid(self.schedule.processes.len() - 1)
    }

    pub fn kill(&mut self, pid: Pid) {
        self.schedule.processes[pid.0] = None;
    }

    pub fn pause(&mut self, pid: Pid, span: Duration) {
        if let Some(until) = &mut self.schedule.processes[pid.0] {
            *until = (self.now + span).max(*until);
        }
    }

    pub fn is_awake(&self, pid: Pid) -> bool {
        self.schedule.processes[pid.0].is_some_and(|until| until <= self.now)
    }

    pub fn advance(&mut self) {
        let Reverse((at, _, slot)) = self.schedule.queue.pop().expect("the election timer never ends");
        let (pid, act) = self.schedule.slots[slot].take().expect("each slot is queued once");
        self.schedule.free.push(slot);
        self.now = Duration::from_nanos(at);
        match pid.map_or(Some(Duration::ZERO), |pid| self.schedule.processes[pid.0]) {
            None => {}
            // A process that wakes finds its timers and its sockets ready in no particular order.
            Some(until) if until > self.now => self.schedule.push(until + self.dice.millis(0, 5), pid, act),
            Some(_) => act(self),
        }
    }
}
