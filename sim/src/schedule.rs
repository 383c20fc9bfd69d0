//! The queue of things to happen in a world, and the processes to which they happen.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use crate::dice::Dice;

/// Never used twice, so what was meant for a process dies with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(usize);

type Act<W> = Box<dyn FnOnce(&mut W)>;

pub struct Schedule<W> {
    /// The time in nanoseconds, a serial that breaks ties, and the slot.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<Option<(Option<Pid>, Act<W>)>>,
    free: Vec<usize>,
    serial: u64,
    /// Until when each is paused. `None` once it is dead.
    processes: Vec<Option<Duration>>,
}

impl<W> Default for Schedule<W> {
    fn default() -> Self {
        Self { queue: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), serial: 0, processes: Vec::new() }
    }
}

impl<W> Schedule<W> {
    pub fn push(&mut self, at: Duration, pid: Option<Pid>, act: Act<W>) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some((pid, act));
        self.serial += 1;
        self.queue.push(Reverse((at.as_nanos() as u64, self.serial, slot)));
    }

    /// The next time, and what happens then, unless its process is paused or dead.
    pub fn pop(&mut self, dice: &mut Dice) -> (Duration, Option<Act<W>>) {
        let Reverse((at, _, slot)) = self.queue.pop().expect("each world has a timer that never ends");
        let (pid, act) = self.slots[slot].take().expect("each slot is queued once");
        self.free.push(slot);
        let now = Duration::from_nanos(at);
        match pid.map_or(Some(Duration::ZERO), |pid| self.processes[pid.0]) {
            None => {}
            // A process that wakes finds its timers and its sockets ready in no particular order.
            Some(until) if until > now => self.push(until + dice.millis(0, 5), pid, act),
            Some(_) => return (now, Some(act)),
        }
        (now, None)
    }

    pub fn spawn(&mut self) -> Pid {
        self.processes.push(Some(Duration::ZERO));
        Pid(self.processes.len() - 1)
    }

    pub fn paused_until(&self, pid: Pid) -> Option<Duration> {
        self.processes[pid.0]
    }

    pub fn set_paused_until(&mut self, pid: Pid, until: Option<Duration>) {
        self.processes[pid.0] = until;
    }
}

/// Gives these verbs to a world that has a `schedule`, a `now` and `dice`.
macro_rules! scheduled {
    ($world:ty) => {
        impl $world {
            fn after(&mut self, delay: Duration, act: impl FnOnce(&mut Self) + 'static) {
                self.schedule.push(self.now + delay, None, Box::new(act));
            }

            /// Happens inside a process: late if that is paused, and never if it has died.
            fn on(&mut self, pid: Pid, delay: Duration, act: impl FnOnce(&mut Self) + 'static) {
                self.schedule.push(self.now + delay, Some(pid), Box::new(act));
            }

            fn spawn(&mut self) -> Pid {
                self.schedule.spawn()
            }

            fn kill(&mut self, pid: Pid) {
                self.schedule.set_paused_until(pid, None);
            }

            fn pause(&mut self, pid: Pid, span: Duration) {
                let until = self.schedule.paused_until(pid).map(|until| until.max(self.now + span));
                self.schedule.set_paused_until(pid, until);
            }

            fn is_awake(&self, pid: Pid) -> bool {
                self.schedule.paused_until(pid).is_some_and(|until| until <= self.now)
            }

            fn advance(&mut self) {
                let act;
                (self.now, act) = self.schedule.pop(&mut self.dice);
                act.into_iter().for_each(|act| act(self));
            }
        }
    };
}
pub(crate) use scheduled;

/// Writes a line of the world's trace, if it has one.
macro_rules! trace {
    ($world:expr, $($format:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:9.3}  {}", $world.now.as_secs_f64(), format_args!($($format)*));
            $world.trace.as_mut().into_iter().for_each(|trace| trace.push(line.clone()));
        }
    };
}
pub(crate) use trace;
