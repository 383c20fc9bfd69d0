//! When each box may switch the other off, so that a cut link ends with exactly one of them on.
//!
//! The preferred box has fixed turns on its own clock. They count from its *origin*: the last of its words that the
//! other is known to have heard. The other knows only a span in which that origin lies, and acts only where it is between
//! two of those turns, wherever in the span the origin is and however the clocks drift. Each round is twice as long as
//! the last, so there comes to be room for any doubt.
//!
//! One writer does not rest on this. Only keeping a box on does.

use std::{ops::Range, time::Duration};

use picket_spec::Level;

use crate::{
    names::Name,
    state::{Half, State},
    time::{Instant, with_drift},
};

/// Enough for centuries.
const ROUNDS: u32 = 28;

/// The boxes count only the exchanges in which they agree on this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turns {
    /// A coordinator.
    pub preferred: Name,
    /// From the origin to the preferred box's first turn, that turn, and the gap after it.
    pub wait: Duration,
    pub turn: Duration,
    pub gap: Duration,
}

impl Turns {
    pub fn of(state: &State) -> Option<Self> {
        let (pair, silence) = (state.cluster.pair.as_ref()?, state.spec.timing.silence);
        let node = |half: &Half| state.nodes.get(&half.node);
        let (preferred, other) = (node(&pair.preferred)?, node(&pair.other)?);
        // Time to try each level, and to be late: the peer's agent may be heard a heartbeat after the origin.
        let slack = state.spec.timing.heartbeat + silence / 2;
        let turn_against = |levels: &[Level]| levels.iter().map(Level::timeout).sum::<Duration>() + slack;
        let (wait, turn) = (state.silence_of(other), turn_against(&other.settings.fence));
        // The other's turn, its doubt about the origin, and the drift at both ends.
        let gap = with_drift(turn_against(&preferred.settings.fence) + silence) + (wait + turn) / 8;
        Some(Self { preferred: pair.preferred.coordinator.clone(), wait, turn, gap })
    }

    /// The preferred box's turns, from the origin.
    fn rounds(&self) -> impl Iterator<Item = Range<Duration>> + Clone {
        (0..ROUNDS).map(|round| {
            let start = self.wait + (self.turn + self.gap).saturating_mul((1 << round) - 1);
            start..start + self.turn.saturating_mul(1 << round)
        })
    }

    /// How long after the last exchange a box may first act.
    pub fn first_of(&self, coordinator: &Name) -> Duration {
        if *coordinator == self.preferred { self.wait } else { with_drift(self.wait + self.turn) }
    }

    /// Whether the preferred box may have a command in flight throughout `span`.
    pub fn covers(&self, origin: Instant, span: Range<Instant>) -> bool {
        self.rounds().any(|turn| origin + turn.start <= span.start && span.end <= origin + turn.end)
    }

    /// The same for the other box, which knows that the origin is in `origins`.
    pub fn leaves(&self, origins: Range<Instant>, span: Range<Instant>) -> bool {
        self.rounds().zip(self.rounds().skip(1)).any(|(turn, next)| {
            origins.end + with_drift(turn.end) <= span.start && with_drift(span.end.since(origins.start)) <= next.start
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DRIFT;

    #[test]
    fn the_turns_never_meet_and_both_keep_coming() {
        let seconds = Duration::from_secs_f64;
        let turns =
            Turns { preferred: "a".parse().unwrap(), wait: seconds(5.0), turn: seconds(22.5), gap: seconds(32.3) };
        let start = Instant(0) + seconds(1000.0);
        for (doubt, ratio) in [(1.0, (1.0 + DRIFT) / (1.0 - DRIFT)), (1.0, (1.0 - DRIFT) / (1.0 + DRIFT)), (40.0, 1.0)]
        {
            for origins in [start..start + seconds(doubt), start.back(seconds(doubt))..start] {
                // Each is when a command of 20 s may begin, on the preferred box's clock.
                let span = |at: f64, rate: f64| start + seconds(at * rate)..start + seconds((at + 20.0) * rate);
                let times = || (0..8000).map(|quarter| f64::from(quarter) / 4.0);
                let first: Vec<_> = times().filter(|&at| turns.covers(start, span(at, 1.0))).collect();
                let second: Vec<_> = times().filter(|&at| turns.leaves(origins.clone(), span(at, ratio))).collect();
                assert!(first.iter().all(|one| second.iter().all(|other| (one - other).abs() >= 20.0)));
                assert!(first[0] == 5.0 && first.last() > Some(&1000.0) && second.last() > Some(&1000.0));
                assert!(doubt > 1.0 || second[0] < 32.0, "{}", second[0]);
            }
        }
    }
}
