//! One simulated cluster on virtual time. Everything that decides is the production core; everything here is the world
//! around it, and the judge.

mod agent;
mod api;
mod bad_day;
mod coordinator;
mod deceit;
mod elections;
mod faults;
mod forecast;
mod handicaps;
mod healing;
mod judge;
mod kubernetes;
mod log;
mod machine;
mod network;
mod operator;
mod power;
mod real;
mod restoring;
mod revivals;
mod watchdog;
mod writing;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use self::{
    coordinator::Seat, faults::Weather, judge::Judge, kubernetes::Kubernetes, log::Log, machine::Machine,
    network::Network, real::Real,
};
use crate::{
    Plan, Promise, Run, Tally, clock,
    dice::Dice,
    names::{index, name},
    real::Coordinators,
    schedule::{self, Pid, Schedule, scheduled, trace},
};

struct World {
    seed: u64,
    plan: Plan,
    dice: Dice,
    /// True time, which no simulated process can read.
    now: Duration,
    schedule: Schedule<Self>,
    network: Network,
    machines: Vec<Machine>,
    seats: Vec<Seat>,
    log: Log,
    /// In place of the abstract log, and of the shell around each coordinator's core.
    real: Option<Real>,
    kubernetes: Kubernetes,
    weather: Weather,
    judge: Judge,
    tally: Tally,
    trace: Option<Vec<String>>,
    finished: bool,
}

scheduled!(World);

const SECOND: Duration = Duration::from_secs(1);

/// Plays one seed to its end, or to its first violation.
pub fn run(seed: u64, traced: bool) -> Run {
    finish(World::new(seed, traced, None))
}

/// The same against whole coordinators. A seed gives another run than it does without them.
pub fn run_with(seed: u64, traced: bool, coordinators: Box<dyn Coordinators>) -> Run {
    finish(World::new(seed, traced, Some(Real::new(coordinators))))
}

fn finish(mut world: World) -> Run {
    // A panic in an agent resets its machine, so one anywhere is a finding, and gets a seed to replay.
    if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
        world.violate(Promise::NoHarm, "a panic".into());
    }
    (world.tally.seeds, world.tally.simulated) = (1, world.now);
    Run { tally: world.tally, violation: world.judge.violation, trace: world.trace.unwrap_or_default() }
}

impl World {
    fn new(seed: u64, traced: bool, real: Option<Real>) -> Self {
        let mut dice = Dice::new(seed);
        let plan = if real.is_some() { Plan::draw_for_real(&mut dice) } else { Plan::draw(&mut dice) };
        Self {
            seed,
            now: Duration::ZERO,
            schedule: Schedule::default(),
            network: Network::default(),
            machines: plan.machines.iter().enumerate().map(|(m, hardware)| Machine::new(m, hardware)).collect(),
            // The last is a spare, for a change of membership.
            seats: (0..=plan.coordinators).map(|c| Seat::new(c, &plan, &mut dice)).collect(),
            log: Log::new(plan.coordinators),
            kubernetes: Kubernetes::new(plan.machines.len()),
            weather: Weather::default(),
            judge: Judge::default(),
            tally: Tally::default(),
            trace: traced.then(Vec::new),
            finished: false,
            plan,
            real,
            dice,
        }
    }

    fn play(&mut self) {
        trace!(self, "{:#?}", self.plan);
        self.tally.add("climate", format!("{:?}", self.plan.climate));
        if let Some(real) = &mut self.real {
            let members: Vec<_> = self.seats.iter().map(|seat| seat.member.clone()).collect();
            real.coordinators.prepare(&members, self.plan.kubernetes);
        }
        self.after(self.plan.upgraded_at, Self::upgrade_first_coordinator);
        (0..self.machines.len()).for_each(|m| self.power_on(m));
        (0..self.plan.coordinators).for_each(|c| self.start_coordinator(c));
        if self.real.is_some() {
            self.tick_real()
        } else {
            self.watch_leader()
        }
        if self.plan.kubernetes {
            self.run_controllers();
        }
        self.commission();
        while !self.finished {
            self.tally.steps += 1;
            self.advance();
        }
    }

    fn reached(&mut self, branch: &'static str) {
        trace!(self, "({branch})");
        self.tally.add("reached", branch);
    }
}
