//! The same for a pair.

use picket_sim::pair::{Plan, run};
use picket_spec::Spec;

use crate::simulation::play_all;

const RARE: &[(&str, &[&str])] = &[
    ("went alone by", &["power", "operator", "away"]),
    ("pair", &["whole", "alone", "handed-over", "out", "joining", "caught-up"]),
    (
        "reached",
        &[
            "a fault strikes at a step",
            "a tail is dropped",
            "a box goes on with a tail that only its peer knew to be committed",
            "a box with no right switches its peer on again",
            "a power command lands after its call returned",
            "an errand crashes half-way",
            "a stale etcd starts, since its gate timed out",
            "the preferred box outlasts a cut link",
            "the other box outlasts a cut link",
            "the box that was last alone boots first",
        ],
    ),
];

#[test]
fn every_seed_keeps_the_four_promises_and_together_they_reach_the_rare_branches() {
    play_all(run, RARE);
}

/// In most of these an "off" lands late: on the peer's next boot, or after the peer was found off or confirmed. In the
/// last, a box is left alone just after its return.
#[test]
fn seeds_that_are_hard_to_come_by_keep_them_too() {
    for seed in [19830, 19872, 23136, 27450, 28823, 35630, 52633, 132260, 211000, 55231] {
        assert_eq!(run(seed, false).violation, None);
    }
}

#[test]
fn a_seed_replays_alike_without_its_trace() {
    for seed in 0..5 {
        assert_eq!(run(seed, true).tally, run(seed, false).tally);
    }
}

#[test]
fn the_simulated_specs_are_ones_that_an_operator_could_apply() {
    for plan in (0..40).map(Plan::of_seed) {
        assert_eq!(Spec::parse(plan.spec_file().to_string().as_bytes()).unwrap(), plan.spec());
    }
}
