//! How much of a node's silence a coordinator counts.

use std::time::Duration;

use picket_core::{
    message::{Claim, Report},
    observer::Observer,
    state::Changed,
    time::Instant,
};

use crate::log::{Log, name};

fn at(millis: u64) -> Instant {
    Instant(0) + Duration::from_millis(millis)
}

/// The milliseconds that are counted against a node heard at `heard`, after these ticks. The node is heard either
/// under its epoch or, just before its admission, as a claimant: both must come to the same.
fn counted(heard: u64, ticks: &[u64]) -> u128 {
    let (before, after) = (Log::with("", &[]), Log::with("", &["a"]));
    let node = after.current("a");
    let [admitted, claimant] = [false, true].map(|claims| {
        let mut observer = Observer::new(at(0));
        if claims {
            let claim = Claim { nonce: node.nonce, ..Log::with("", &[]).claim("a", "a", "boot-1") };
            observer.hear_claim(&name("a"), claim, false, None, Report::default(), at(heard));
        } else {
            observer.hear(&name("a"), node.epoch, None, None, at(heard));
        }
        let (&last, earlier) = ticks.split_last().unwrap();
        let state = if claims { &before.state } else { &after.state };
        earlier.iter().for_each(|&tick| observer.tick(state, &Changed::All, at(tick)));
        observer.tick(&after.state, &Changed::All, at(last));
        observer.silence(node.epoch, at(last)).unwrap().counted.as_millis()
    });
    assert_eq!(admitted, claimant);
    admitted
}

#[test]
fn silence_is_counted_from_the_heartbeat_and_not_from_the_tick_before_it() {
    assert_eq!(counted(40, &[50]), 10);
    assert_eq!(counted(390, &[400, 450]), 60, "a late tick");
}

#[test]
fn silence_that_began_in_a_stall_is_counted_from_its_end() {
    for heard in [40, 9990] {
        assert_eq!(counted(heard, &[10_000, 10_050, 10_100]), 100);
    }
}
