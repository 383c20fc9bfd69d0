//! Two boxes with no third vote, on virtual time. The agents, the coordinators, the leader and each box's half of the pair
//! are the production core. Raft, etcd, the devices and the judge are here.
//!
//! A box is a *host* in this code, and is known by its index `b`. Its peer is `1 - b`.

mod agent;
mod coordinator;
mod disk;
mod etcd;
mod faults;
mod host;
mod judge;
mod leading;
mod network;
mod pairing;
mod plan;
mod power;
mod raft;
mod stories;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

pub(crate) use self::disk::Voters;
pub use self::plan::Plan;
use self::{faults::Weather, host::Host, judge::Judge, network::Network};
use crate::{
    Promise, Run, Tally,
    dice::Dice,
    schedule::{Pid, Schedule, scheduled, trace},
};

struct World {
    seed: u64,
    plan: Plan,
    dice: Dice,
    /// True time, which no simulated process can read.
    now: Duration,
    schedule: Schedule<Self>,
    network: Network,
    hosts: [Host; 2],
    weather: Weather,
    judge: Judge,
    /// The last number that was given to a boot, an entry, a reign or a member of etcd.
    serial: u64,
    tally: Tally,
    trace: Option<Vec<String>>,
    finished: bool,
}

scheduled!(World);

const SECOND: Duration = Duration::from_secs(1);

/// Plays one seed to its end, or to its first violation.
pub fn run(seed: u64, traced: bool) -> Run {
    let mut world = World::new(seed, traced);
    if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
        world.violate(Promise::NoHarm, "a panic".into());
    }
    (world.tally.seeds, world.tally.simulated) = (1, world.now);
    Run { tally: world.tally, violation: world.judge.violation, trace: world.trace.unwrap_or_default() }
}

impl World {
    fn new(seed: u64, traced: bool) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            seed,
            plan: Plan::draw(&mut dice),
            now: Duration::ZERO,
            schedule: Schedule::default(),
            network: Network::default(),
            hosts: [0, 1].map(|b| Host::new(b, &mut dice)),
            weather: Weather::default(),
            judge: Judge::default(),
            serial: 1,
            tally: Tally::default(),
            trace: traced.then(Vec::new),
            finished: false,
            dice,
        }
    }

    fn play(&mut self) {
        trace!(self, "{:#?}", self.plan);
        self.tally.add("story", format!("{:?}", self.plan.story));
        (0..2).for_each(|b| self.press_button(b));
        self.write_to_etcd();
        self.commission();
        while !self.finished {
            self.tally.steps += 1;
            self.advance();
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn reached(&mut self, branch: &'static str) {
        trace!(self, "({branch})");
        self.tally.add("reached", branch);
    }
}
