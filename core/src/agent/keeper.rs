//! Decides each call to the watchdog device.
//!
//! One thread runs this, under an exclusive lock, and makes every device call. Opening the device and setting its
//! timeout pet it too, so each call follows a lease check of its own, with a fresh `now`.

use std::time::Duration;

use crate::{message::Acknowledgement, terms::Mode, time::Instant};

/// What the rest of the agent tells the keeper. If that stalls, the lease in here runs out by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Orders {
    /// Of the terms that these orders come from.
    pub serial: u64,
    pub mode: Mode,
    pub timeout: Duration,
    pub lease_until: Option<Instant>,
    pub revoked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Open,
    /// Answers with what the device really takes.
    SetTimeout(Duration),
    /// Sets the longest timeout, on a device that cannot be stopped.
    Park,
    Pet,
    /// The magic close.
    Disarm,
    /// At once: no sync, and no shutdown of devices.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Call(Call),
    /// Until then, or until the orders change.
    Sleep(Instant),
}

/// What the keeper tells the rest of the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Standing {
    /// The last orders that the device was brought into line with.
    pub obeyed: Option<Acknowledgement>,
    /// Whether the timer may be running.
    pub running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Setting {
    Unknown,
    Timeout { asked: Duration, real: Duration },
    Parked,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Keeper {
    nowayout: bool,
    open: bool,
    setting: Setting,
    /// The serial of the last call, and when the next one under that serial is due.
    due: (u64, Instant),
    standing: Standing,
}

const IDLE: Duration = Duration::from_secs(3600);

impl Keeper {
    /// `running` is [`super::Agent::watchdog_may_run`]: an earlier process of this boot may have left the timer on.
    pub fn new(nowayout: bool, running: bool) -> Self {
        let standing = Standing { obeyed: None, running };
        Self { nowayout, open: false, setting: Setting::Unknown, due: (0, Instant(0)), standing }
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    pub fn next(&mut self, orders: &Orders, now: Instant) -> Next {
        if orders.revoked {
            return if self.open { Next::Call(Call::Reset) } else { Next::Sleep(now + IDLE) };
        }
        if orders.mode == Mode::Lease && orders.lease_until.is_none_or(|until| now >= until) {
            let reset_at = orders.lease_until.unwrap_or_default() + orders.timeout;
            return match (self.open, now >= reset_at) {
                (true, true) => Next::Call(Call::Reset),
                (true, false) => Next::Sleep(reset_at),
                (false, _) => Next::Sleep(now + IDLE),
            };
        }
        if orders.mode == Mode::Off && !self.standing.running {
            self.standing.obeyed = Some(Acknowledgement { serial: orders.serial, watchdog: Ok(Duration::ZERO) });
            return Next::Sleep(now + IDLE);
        }
        if self.due.0 == orders.serial && now < self.due.1 {
            return Next::Sleep(self.due.1);
        }
        Next::Call(match (orders.mode, self.setting) {
            _ if !self.open => Call::Open,
            (Mode::Off, _) if !self.nowayout => Call::Disarm,
            (Mode::Off, Setting::Parked) => Call::Pet,
            (Mode::Off, _) => Call::Park,
            (_, Setting::Timeout { asked, .. }) if asked == orders.timeout => Call::Pet,
            _ => Call::SetTimeout(orders.timeout),
        })
    }

    /// `orders` are those that the call was made under. Only [`Call::SetTimeout`] gives a span; the others give zero.
    pub fn done(&mut self, orders: &Orders, call: Call, result: Result<Duration, String>, now: Instant) {
        let pause = (orders.timeout / 6).clamp(Duration::from_millis(100), Duration::from_secs(1));
        let (serial, mut due) = (orders.serial, now);
        match (call, result) {
            (_, Err(cause)) => {
                due = now + pause;
                // Acknowledging armed terms says "I have petted". A failure can only be reported under unarmed ones.
                if orders.mode != Mode::Lease {
                    self.standing.obeyed = Some(Acknowledgement { serial, watchdog: Err(cause) });
                }
                if call == Call::Park {
                    self.setting = Setting::Parked;
                }
            }
            (Call::Open, _) => (self.open, self.standing.running, self.setting) = (true, true, Setting::Unknown),
            (Call::SetTimeout(asked), Ok(real)) => self.setting = Setting::Timeout { asked, real },
            (Call::Park, _) => self.setting = Setting::Parked,
            (Call::Disarm, _) => (self.open, self.standing.running) = (false, false),
            (Call::Pet, _) => {
                due = now + pause;
                let real = if let Setting::Timeout { real, .. } = self.setting { real } else { Duration::ZERO };
                self.standing.obeyed = Some(Acknowledgement { serial, watchdog: Ok(real) });
            }
            (Call::Reset, _) => {}
        }
        self.due = (serial, due);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(3);

    fn at(seconds: u64) -> Instant {
        Instant(0) + Duration::from_secs(seconds)
    }

    fn orders(serial: u64, mode: Mode) -> Orders {
        Orders { serial, mode, timeout: TIMEOUT, lease_until: Some(at(10)), revoked: false }
    }

    fn calls(keeper: &mut Keeper, orders: &Orders, now: Instant) -> Vec<Call> {
        let mut made = Vec::new();
        while let Next::Call(call) = keeper.next(orders, now) {
            made.push(call);
            if call == Call::Reset {
                break;
            }
            keeper.done(orders, call, Ok(TIMEOUT * 2), now);
        }
        made
    }

    #[test]
    fn an_armed_keeper_pets_under_a_lease_and_resets_one_timeout_after_it() {
        let (mut keeper, armed) = (Keeper::new(false, false), orders(1, Mode::Lease));
        assert_eq!(calls(&mut keeper, &armed, at(1)), [Call::Open, Call::SetTimeout(TIMEOUT), Call::Pet]);
        assert_eq!(keeper.standing().obeyed, Some(Acknowledgement { serial: 1, watchdog: Ok(TIMEOUT * 2) }));
        assert_eq!(calls(&mut keeper, &armed, at(9)), [Call::Pet]);
        assert_eq!(calls(&mut keeper, &armed, at(10)), []);
        assert_eq!(calls(&mut keeper, &armed, at(13)), [Call::Reset]);
    }

    #[test]
    fn a_restarted_keeper_does_not_touch_the_device_without_a_lease() {
        assert_eq!(calls(&mut Keeper::new(false, true), &orders(1, Mode::Lease), at(10)), []);
        let revoked = Orders { revoked: true, ..orders(1, Mode::Hang) };
        assert_eq!(calls(&mut Keeper::new(false, true), &revoked, at(1)), []);
    }

    #[test]
    fn disarming_stops_the_timer_or_parks_it() {
        let off = orders(2, Mode::Off);
        assert_eq!(calls(&mut Keeper::new(false, false), &off, at(1)), []);
        assert_eq!(calls(&mut Keeper::new(false, true), &off, at(1)), [Call::Open, Call::Disarm]);
        assert_eq!(calls(&mut Keeper::new(true, true), &off, at(1)), [Call::Open, Call::Park, Call::Pet]);
    }
}
