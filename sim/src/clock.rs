//! A machine's clock, which has its own origin and runs at its own rate.

use std::time::Duration;

use picket_core::time::{DRIFT, Instant};

use crate::dice::Dice;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Duration,
    offset: Instant,
    rate: f64,
}

impl Clock {
    pub const TRUE: Self = Self { started: Duration::ZERO, offset: Instant(0), rate: 1.0 };

    /// Most clocks sit at a limit of the assumed drift, where the margins are smallest.
    pub fn new(dice: &mut Dice, now: Duration) -> Self {
        let rate = 1.0 + DRIFT * dice.pick(&[-1.0, -1.0, 0.0, 1.0, 1.0]);
        Self { started: now, offset: Instant(0) + dice.millis(1000, 100_000), rate }
    }

    pub fn read(&self, now: Duration) -> Instant {
        Instant(self.offset.0 + ((now - self.started).as_nanos() as u64 as f64 * self.rate) as u64)
    }

    /// How long `span` on this clock really takes, rounded up so that a timer is never early.
    pub fn takes(&self, span: Duration) -> Duration {
        Duration::from_nanos((span.as_nanos() as u64 as f64 / self.rate) as u64 + 2)
    }

    pub fn until(&self, then: Instant, now: Duration) -> Duration {
        self.takes(then.since(self.read(now)))
    }
}
