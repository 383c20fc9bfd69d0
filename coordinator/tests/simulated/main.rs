//! The simulation's seeds, played against whole coordinators: the engine, openraft, its gRPC network and the store.
//!
//! `PICKET_SEEDS=100..200` chooses other seeds for [`every_seed_keeps_the_four_promises`], and `PICKET_SEED=7` has
//! [`replay`] print all that happened.

mod hosts;
mod outside;
mod process;
mod randomness;

use std::{env, ops::Range, process::Command, thread};

use picket_proto::{
    bundle::Bundle,
    pki::{Authority, LIFETIME},
    tls::{Credentials, Role},
};
use picket_sim::{Promise, Run, Tally};

const SEEDS: Range<u64> = 0..12;
const SEED: &str = "PICKET_SEED";
/// For a child: where to put its result, and whether disks forget.
const RESULT: &str = "PICKET_RESULT";
const DISKS_FORGET: &str = "PICKET_DISKS_FORGET";

/// Plays the seed in this process.
#[test]
fn replay() {
    let seed = env::var(SEED).map_or(0, |seed| seed.parse().expect("a seed is a number"));
    // The store syncs each write, which costs nothing in memory.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let (cluster, name) = ("sim".parse().unwrap(), "c0".parse().unwrap());
    let (dir, role) = (folder.path().join("bundle"), Role::Coordinator);
    let bundle = Bundle { dir, cluster, role, name, coordinators: Vec::new(), addresses: Vec::new() };
    Authority::generate(&bundle.cluster).unwrap().create_bundle(&bundle, LIFETIME).unwrap();
    let credentials = Credentials::load_once(&bundle).unwrap();

    let play = || {
        randomness::follow(seed);
        let hosts = hosts::Hosts::new(seed, folder.path(), (bundle, credentials), env::var(DISKS_FORGET).is_ok());
        picket_sim::run_with(seed, true, Box::new(hosts))
    };
    let run = thread::scope(|scope| scope.spawn(play).join().unwrap());
    if let Ok(path) = env::var(RESULT) {
        return std::fs::write(path, serde_json::to_vec(&run).unwrap()).unwrap();
    }
    println!("{}", run.trace.join("\n"));
    if let Some(violation) = run.violation {
        panic!("{violation}");
    }
}

fn play_in_child(seed: u64, disks_forget: bool) -> Run {
    let result = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "replay", "--nocapture"]).env(SEED, seed.to_string()).env(RESULT, result.path());
    let output = child.envs(disks_forget.then_some((DISKS_FORGET, "1"))).output().unwrap();
    // A task that panics ends only itself, and a test's name is the only other thing that is printed.
    assert!(output.status.success() && output.stderr.is_empty(), "seed {seed}: {}", output.stderr.escape_ascii());
    serde_json::from_slice(&std::fs::read(result).unwrap()).unwrap()
}

#[test]
fn every_seed_keeps_the_four_promises() {
    let seeds = env::var("PICKET_SEEDS").map_or(SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("write the seeds as FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let (mut tally, mut broken) = (Tally::default(), 0);
    for run in seeds.map(|seed| play_in_child(seed, false)) {
        tally.merge(run.tally);
        if let Some(violation) = run.violation {
            println!("{violation}");
            broken += 1;
        }
    }
    println!("{tally}");
    assert_eq!(broken, 0, "some seeds broke a promise");
    assert!(tally.total("fenced") > 0 && tally.total("elected") > tally.seeds, "no fence, or no change of leader");
}

#[test]
fn a_seed_replays_alike() {
    let (first, second) = (play_in_child(3, false), play_in_child(3, false));
    assert!(first.tally.total("elected") > 1, "choose a seed with a change of leader");
    assert!(first.trace == second.trace);
}

#[test]
fn disks_that_forget_what_was_committed_are_found_out() {
    let mut violations = (0..100).filter_map(|seed| play_in_child(seed, true).violation);
    assert!(violations.any(|violation| violation.promise == Promise::QuorumDecides));
}
