//! The seeds that every change must pass, and what they must reach.

use std::process::Command;

use picket_core::mutant::{Mutant, switch_to};
use picket_sim::{Plan, Run, Tally, run};
use picket_spec::Spec;

pub const SEEDS: u64 = 2000;

/// A check that never runs cannot fail, so the seeds must get to each of these.
const RARE: &[(&str, &[&str])] = &[
    ("condemned", &["silent", "off", "unhealthy", "requested"]),
    ("fenced", &["power", "lease", "reboot", "manual"]),
    ("releasing", &["power", "gate", "operator"]),
    ("watchdog", &["lease", "hang", "off"]),
    ("boot ended by", &["Watchdog", "Agent", "PowerCommand"]),
    ("held", &["massSilence", "startGrace", "witnesses", "stopGrace", "maintenance", "maxUnhealthy", "maxPerHour"]),
    ("held", &["controlPlaneMajority", "coordinatorMajority", "neverReady"]),
    ("left-off", &["maxPerHour"]),
    ("forecast", &["power", "lease", "NoQuorum", "Guard(MassSilence)", "NoProof", "TooFewGrantors", "NoEvidence"]),
    ("fault", &["a cloud deletes an instance", "a leader cannot do all of its work"]),
    ("rejoined", &[""]),
    ("forgotten", &[""]),
    ("started", &[""]),
    ("powered-on", &[""]),
    ("power-failed", &[""]),
    ("lifted", &[""]),
    ("late-pods", &[""]),
    ("alarm", &[""]),
    ("shared-identity", &[""]),
    ("trusted", &[""]),
    ("replaced", &[""]),
    ("restored", &[""]),
    ("upgraded", &["2"]),
    ("needed an operator", &["for evidence", "for late pods"]),
    (
        "reached",
        &[
            "a boot lingers for three timeouts",
            "a watchdog refuses a timeout",
            "a boot gate times out",
            "a taint outlives the record of its fence",
            "several decisions share an entry",
            "a Node is deleted",
            "a confirmation stops a write",
            "a late write lands",
            "a late write is refused",
            "a power action fails its ReadIndex",
            "a power command lands after its call returned",
            "a power command spares a successor",
            "a hypervisor restarts a machine that is forced off",
            "a stalled leader misses a power deadline",
            "a deposed leader acts before it knows",
            "a new leader commits its predecessor's entry",
            "a proposal's outcome is unknown",
            "an entry of an earlier term has no effect",
            "an entry that another overtook has no effect",
            "a coordinator starts from a snapshot",
            "a coordinator is removed",
            "a leader hands over",
            "a fenced machine is switched off for evidence",
            "a webhook denies a deletion",
            "a pod that cannot be deleted leaves its endpoints",
            "a host's Lease is vacated",
            "a pod's Lease is vacated",
        ],
    ),
];

/// Every seed must keep the four promises, and together they must reach the `rare` branches.
pub fn play_all(run: fn(u64, bool) -> Run, rare: &[(&str, &[&str])]) -> Tally {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        let run = run(seed, false);
        if let Some(violation) = run.violation {
            panic!("{violation}");
        }
        tally.merge(run.tally);
    }
    println!("{tally}");
    let all = rare.iter().flat_map(|(group, names)| names.iter().map(move |name| (*group, *name)));
    let missed: Vec<_> = all.filter(|(group, name)| tally.count(group, name) == 0).collect();
    assert_eq!(missed, [], "no seed reached these");
    tally
}

#[test]
fn every_seed_keeps_the_four_promises_and_together_they_reach_the_rare_branches() {
    let tally = play_all(run, RARE);
    assert_eq!(tally.count("releasing", "bootId"), 0, "the defaults accept only sound evidence");
}

#[test]
fn a_seed_replays_alike_in_another_process_and_without_its_trace() {
    for seed in 0..5 {
        let (traced, plain) = (run(seed, true), run(seed, false));
        assert_eq!(traced.tally, plain.tally);
        let replay = Command::new(env!("CARGO_BIN_EXE_picket-sim")).args(["replay", &seed.to_string()]).output();
        let expected = format!("{}\nseed {seed} kept all four promises\n", traced.trace.join("\n"));
        assert!(replay.unwrap().stdout == expected.as_bytes(), "seed {seed} replays differently");
    }
}

#[test]
fn the_simulated_specs_are_ones_that_an_operator_could_apply() {
    for plan in (0..40).map(Plan::of_seed) {
        let file = plan.spec_file(plan.tuning).to_string();
        assert_eq!(Spec::parse(file.as_bytes()).unwrap(), plan.spec(plan.tuning));
    }
}

#[test]
fn to_look_at_every_node_in_each_step_changes_nothing() {
    for seed in 0..SEEDS / 4 {
        let usual = run(seed, false);
        switch_to(Some(Mutant::LooksAtEveryNode));
        let thorough = run(seed, false);
        switch_to(None);
        assert!(usual.tally == thorough.tally, "in seed {seed} a node that was taken for calm had work to be done");
    }
}
