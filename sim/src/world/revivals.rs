//! Machines that come back by themselves: a group makes an instance anew under its name, and a hypervisor restarts a
//! machine that was forced off. Neither may be harmed for what its predecessor did.

use std::time::Duration;

use picket_core::{names::Epoch, power::Switch};

use super::{SECOND, World, machine::End};
use crate::{Promise, plan::Wiring};

/// The "offs" that a hypervisor told one leader that it had accepted, in one epoch.
#[derive(Clone, Copy)]
pub struct Accepted {
    term: u64,
    epoch: Option<Epoch>,
    count: u32,
    last: Duration,
}

impl World {
    pub fn is_named(&self, m: usize) -> bool {
        matches!(self.plan.machines[m].levels[..], [Wiring::Named { .. }])
    }

    /// Format 1 cannot record which instance was seen on, so no fault may keep such a cluster from leaving it.
    pub fn needs_latest_format(&self) -> bool {
        (0..self.machines.len()).any(|m| self.is_named(m))
    }

    /// With a chance of `percent`.
    pub fn maybe_make_anew(&mut self, m: usize, percent: usize) {
        if self.is_named(m) && self.is_exposed(m) && self.dice.percent(percent) {
            self.fault("a group makes an instance anew", 5 * SECOND);
            self.make_anew(m, End::Fault);
        }
    }

    /// As a cloud takes back a Spot instance. Only an operator makes another.
    pub fn delete_instance(&mut self, m: usize) {
        self.fault("a cloud deletes an instance", Duration::ZERO);
        self.power_off(m, End::Fault);
        let machine = &mut self.machines[m];
        (machine.deleted, machine.has_fresh_disk, machine.generation) = (true, true, machine.generation + 1);
    }

    pub fn make_anew(&mut self, m: usize, by: End) {
        self.power_off(m, by);
        self.machines[m].generation += 1;
        self.machines[m].has_fresh_disk = true;
        let launch = if self.dice.percent(50) { Duration::ZERO } else { self.dice.millis(0, 5000) };
        self.after(launch, move |w| w.power_on(m));
    }

    /// A command reaches whichever instance has the name. `meant` is the machine that the log's order was about.
    pub fn judge_instance(&mut self, m: usize, switch: Switch, meant: &str) {
        let reached = self.machines[m].id();
        if self.is_named(m) && reached != meant {
            self.violate(Promise::NoHarm, format!("{reached} is switched {switch:?} in place of {meant}"));
        }
    }

    /// An "off" reaches a hypervisor. Its firmware may take longer than `startGrace`.
    pub fn restart(&mut self, m: usize, term: u64, answered: bool) {
        let epoch = self.node(m).map(|node| node.current.epoch);
        let before = self.machines[m].devices[0].accepted.filter(|offs| (offs.term, offs.epoch) == (term, epoch));
        let grace = self.log.truth.spec.timing.start_grace * 9 / 10;
        if before.is_some_and(|offs| offs.count >= 2 && self.now < offs.last + grace) {
            self.violate(Promise::NoHarm, format!("n{m} was restarted twice, and is given no time to boot"));
        }
        if answered {
            let count = before.map_or(0, |offs| offs.count) + 1;
            self.machines[m].devices[0].accepted = Some(Accepted { term, epoch, count, last: self.now });
        }
        if self.machines[m].powered {
            self.reached("a hypervisor restarts a machine that is forced off");
            self.power_off(m, End::PowerCommand);
            self.machines[m].firmware = self.dice.millis(0, 15_000);
            self.power_on(m);
        }
    }
}
