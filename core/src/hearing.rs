//! Who last heard an incarnation, and when. A machine that anyone still hears has not stopped, whatever else says so.

use std::time::Duration;

use picket_spec::Timing;

use crate::{
    mutant::Mutant,
    names::Name,
    time::{Instant, with_drift},
};

/// What one grantor said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastHeard {
    pub name: Name,
    pub witness: bool,
    /// `None` if it had not heard the incarnation since it started.
    pub ago: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is still sending heartbeats, which {by} hears")]
pub struct StillHeard {
    pub by: Name,
}

/// The latest that an incarnation's newest heartbeat can have been sent, on the listener's clock.
///
/// Heartbeats may be held up on their way, and trickle in long after their machine has stopped. Each carries its
/// sender's clock, which says how long after an earlier one it was sent.
#[derive(Clone, Copy, Debug)]
pub struct LastSent {
    pub at: Instant,
    by_its_clock: Instant,
}

impl LastSent {
    pub fn after(before: Option<Self>, by_its_clock: Instant, now: Instant) -> Self {
        match before {
            None => Self { at: now, by_its_clock },
            Some(before) if by_its_clock <= before.by_its_clock => before,
            Some(before) => {
                let at = before.at + with_drift(by_its_clock.since(before.by_its_clock));
                Self { at: at.min(now), by_its_clock }
            }
        }
    }
}

/// Its heartbeats are seen to have stopped once it has missed two.
pub fn require_stopped(heard: &[LastHeard], timing: &Timing) -> Result<(), StillHeard> {
    require_silence(heard, timing.heartbeat * 2)
}

pub fn require_silence(heard: &[LastHeard], span: Duration) -> Result<(), StillHeard> {
    match heard.iter().find(|grantor| grantor.ago.is_some_and(|ago| ago < span)) {
        Some(grantor) if !Mutant::Deaf.is_on() => Err(StillHeard { by: grantor.name.clone() }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_that_trickle_in_do_not_show_that_their_machine_ran_on() {
        let at = |seconds| Instant(0) + Duration::from_secs(seconds);
        let last_sent = |heartbeats: &[(u64, u64)]| {
            let hear = |before, &(sent, arrived): &(u64, u64)| Some(LastSent::after(before, at(sent), at(arrived)));
            heartbeats.iter().fold(None, hear).unwrap().at
        };
        assert_eq!(last_sent(&[(500, 10), (501, 11), (508, 18)]), at(18));
        assert_eq!(last_sent(&[(500, 10), (502, 15), (501, 18)]), at(12) + Duration::from_millis(100));
    }
}
