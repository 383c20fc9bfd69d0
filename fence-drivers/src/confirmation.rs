//! When a device's "off" may be believed.
//!
//! A BMC that restarts stops answering, and may come back saying off until it has found that its machine runs. So one
//! reading is never enough. Off must be read again with nothing else in between: at once if this call watched its own
//! command take effect, after a pause if not, and later still if the device has only just come back.

use std::time::Duration;

use picket_core::power::Power;
use tokio::time::Instant;

use crate::driver::Memory;

/// How long a device must have answered again, after it failed to, before its "off" counts.
const RECOVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Outage {
    Ongoing,
    Ended(Instant),
}

/// By device. A restart outlasts a call, so the call that meets its end is seldom the one that met its start.
pub type Outages = Memory<Outage>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Nothing,
    On,
    /// It read on, accepted a command, and has answered every request since.
    Commanded,
    /// A reading that is asked for at this time or later can confirm it.
    Off {
        due: Instant,
    },
    Confirmed,
}

/// Follows one device through one call.
pub struct Confirmation<'a> {
    key: String,
    outages: &'a Outages,
    /// How long an "off" that no command explains must last.
    pause: Duration,
    seen: Seen,
}

impl<'a> Confirmation<'a> {
    pub fn new(key: String, outages: &'a Outages, pause: Duration) -> Self {
        Self { key, outages, pause, seen: Seen::Nothing }
    }

    pub fn went_unanswered(&mut self) {
        self.outages.set(&self.key, Outage::Ongoing);
        self.seen = Seen::Nothing;
    }

    pub fn command_accepted(&mut self) {
        if self.seen == Seen::On {
            self.seen = Seen::Commanded;
        }
    }

    pub fn read(&mut self, power: &Power, asked: Instant, returned: Instant) {
        let recovered = self.recovered(power, returned);
        self.seen = match (power, self.seen) {
            (Power::On | Power::Other(_), Seen::Commanded) => Seen::Commanded,
            (Power::On, _) => Seen::On,
            (Power::Other(_) | Power::Gone, _) => Seen::Nothing,
            (Power::Off, Seen::Commanded) => Seen::Off { due: recovered },
            (Power::Off, Seen::Nothing | Seen::On) => Seen::Off { due: recovered.max(returned + self.pause) },
            (Power::Off, Seen::Off { due }) if asked < due => Seen::Off { due },
            (Power::Off, Seen::Off { .. } | Seen::Confirmed) => Seen::Confirmed,
        };
    }

    /// When to read again, if the last reading was an "off" that is not yet confirmed.
    pub fn due(&self) -> Option<Instant> {
        match self.seen {
            Seen::Off { due } => Some(due),
            _ => None,
        }
    }

    /// Notes that the device answers, and gives the time from which it is past its last outage.
    fn recovered(&self, power: &Power, now: Instant) -> Instant {
        let mut outages = self.outages.lock();
        // A device that says on has found its machine.
        if *power == Power::On {
            outages.remove(&self.key);
        }
        let Some(outage) = outages.get_mut(&self.key) else { return now };
        let ended = match *outage {
            Outage::Ongoing => now,
            Outage::Ended(at) => at,
        };
        *outage = Outage::Ended(ended);
        now.max(ended + RECOVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a timeline of readings, commands and outages, and says whether it ends in a confirmed "off".
    fn confirms(timeline: &[(u64, &str)]) -> bool {
        let (outages, start) = (Outages::default(), Instant::now());
        let new_call = || Confirmation::new("bmc".into(), &outages, Duration::from_secs(1));
        let mut call = new_call();
        for (millis, what) in timeline {
            let at = start + Duration::from_millis(*millis);
            match *what {
                "new call" => call = new_call(),
                "silent" => call.went_unanswered(),
                "command" => call.command_accepted(),
                "on" => call.read(&Power::On, at, at),
                "off" => call.read(&Power::Off, at, at),
                other => call.read(&Power::Other(other.into()), at, at),
            }
        }
        call.seen == Seen::Confirmed
    }

    #[test]
    fn an_off_that_nothing_explains_must_last() {
        assert!(!confirms(&[(0, "off"), (999, "off")]));
        assert!(confirms(&[(0, "off"), (1000, "off")]));
        assert!(!confirms(&[(0, "off"), (500, "unknown"), (1000, "off")]));
        assert!(!confirms(&[(0, "off"), (1000, "new call"), (1000, "off")]));
    }

    #[test]
    fn an_off_that_was_watched_is_read_again_at_once() {
        assert!(!confirms(&[(0, "on"), (0, "command"), (10, "off")]));
        assert!(confirms(&[(0, "on"), (0, "command"), (10, "stopping"), (20, "off"), (20, "off")]));
        assert!(!confirms(&[(0, "starting"), (0, "command"), (20, "off"), (20, "off")]));
    }

    #[test]
    fn after_an_outage_off_counts_later_even_in_another_call() {
        assert!(!confirms(&[(0, "on"), (0, "command"), (10, "silent"), (20, "off"), (5019, "off")]));
        assert!(!confirms(&[(0, "silent"), (9000, "new call"), (9000, "off"), (13_999, "off")]));
        assert!(confirms(&[(0, "silent"), (10, "off"), (4000, "new call"), (4000, "off"), (5010, "off")]));
        assert!(confirms(&[(0, "silent"), (10, "on"), (10, "command"), (20, "off"), (20, "off")]));
    }
}
