//! Each box's supply, and the driver calls that read and switch it.

use std::time::Duration;

use picket_core::{
    leader::Device,
    power::{Belonging, Identity, Power, PowerError, Reading, Switch, SwitchError},
};

use super::{World, plan::Wiring};
use crate::{names::index, schedule::trace};

/// A box that gets its mains back returns to the state that it was in.
#[derive(Default)]
pub struct Supply {
    /// How many faults keep the mains from it, and whether one of those takes its devices along.
    cuts: u32,
    devices_are_dark: bool,
    outlet_is_off: bool,
    chassis_is_on: bool,
    /// It switched itself off, and waits for an operator.
    pub is_halted: bool,
    /// Until then its devices answer slowly, and a command lands at any time before its deadline, or never.
    pub slow_until: Duration,
    /// Until then the other box cannot reach its devices.
    pub unreachable_until: Duration,
}

impl Supply {
    pub fn is_on(&self) -> bool {
        self.cuts == 0 && !self.is_switched_off() && !self.is_halted
    }

    pub fn is_switched_off(&self) -> bool {
        self.outlet_is_off || !self.chassis_is_on
    }
}

pub fn identity(b: usize) -> Identity {
    Identity { uuid: Some(format!("4f1c2a9e-77b3-4d05-9c68-a0b0c0d0e0f{b}")), ..Identity::default() }
}

fn failure(cause: &str, may_land: bool) -> PowerError {
    PowerError { cause: cause.into(), may_land }
}

impl World {
    pub fn press_button(&mut self, b: usize) {
        let supply = &mut self.hosts[b].supply;
        (supply.outlet_is_off, supply.chassis_is_on, supply.is_halted) = (false, true, false);
        self.follow_power(b);
    }

    pub fn halt(&mut self, b: usize) {
        self.hosts[b].supply.is_halted = true;
        self.follow_power(b);
    }

    pub fn cut_mains(&mut self, b: usize, with_devices: bool) {
        let supply = &mut self.hosts[b].supply;
        (supply.cuts, supply.devices_are_dark) = (supply.cuts + 1, supply.devices_are_dark || with_devices);
        self.follow_power(b);
    }

    pub fn restore_mains(&mut self, b: usize) {
        trace!(self, "a cut of n{b}'s mains ends");
        let supply = &mut self.hosts[b].supply;
        supply.cuts -= 1;
        supply.devices_are_dark &= supply.cuts > 0;
        self.follow_power(b);
    }

    pub fn device_answers(&self, caller: usize, b: usize, level: usize) -> bool {
        let supply = &self.hosts[b].supply;
        let is_unfed = supply.outlet_is_off && self.plan.levels[b][level] == Wiring::Bmc;
        !supply.devices_are_dark && !is_unfed && (caller == b || supply.unreachable_until <= self.now)
    }

    fn reading(&self, b: usize, level: usize) -> Reading {
        let supply = &self.hosts[b].supply;
        let (is_on, belonging, identity) = match self.plan.levels[b][level] {
            Wiring::Bmc => (supply.is_on(), Belonging::Matches, identity(b)),
            Wiring::Outlet => (supply.cuts == 0 && !supply.outlet_is_off, Belonging::Unknown, Identity::default()),
        };
        let power = if is_on { Power::On } else { Power::Off };
        Reading { power, belonging, identifiers: identity.identifiers().collect() }
    }

    /// The box and the level that a device names, and the true time that is left until its deadline.
    fn locate(&mut self, caller: usize, device: &Device) -> (usize, usize, Duration) {
        let levels = &self.judge.truth.nodes[&device.node].settings.fence;
        let level = levels.iter().position(|level| *level == device.level).expect("a run never changes its levels");
        let (clock, is_late) = (self.boot(caller).clock, self.time(caller) >= device.deadline);
        let left = if is_late { Duration::ZERO } else { clock.until(device.deadline, self.now) };
        (index(&device.node), level, left)
    }

    fn is_slow(&self, b: usize) -> bool {
        self.now < self.hosts[b].supply.slow_until
    }

    /// One way to or from a device, within `left`.
    fn device_delay(&mut self, b: usize, longest: u64, left: Duration) -> Duration {
        self.dice.millis(2, if self.is_slow(b) { longest.max(2) } else { 200 }).min(left)
    }

    pub fn read_power(
        &mut self,
        caller: usize,
        device: Device,
        reply: impl FnOnce(&mut World, Device, Result<Reading, PowerError>) + 'static,
    ) {
        let (pid, (b, level, left)) = (self.process(caller).pid, self.locate(caller, &device));
        let there = self.device_delay(b, 2000, left);
        let back = self.device_delay(b, 2000, left - there);
        self.after(there, move |w| {
            if there + back < left && w.device_answers(caller, b, level) {
                let reading = w.reading(b, level);
                w.on(pid, back, move |w| reply(w, device, Ok(reading)));
            } else {
                w.on(pid, left - there, move |w| reply(w, device, Err(failure("no answer", false))));
            }
        });
    }

    pub fn switch_power(
        &mut self,
        caller: usize,
        device: Device,
        switch: Switch,
        reply: impl FnOnce(&mut World, Result<(), SwitchError>) + 'static,
    ) {
        let (pid, (b, level, left)) = (self.process(caller).pid, self.locate(caller, &device));
        trace!(self, "c{caller} sends {switch:?} to level {level} of n{b}");
        if left.is_zero() || !self.device_answers(caller, b, level) {
            return self.on(pid, left, move |w| reply(w, Err(failure("no answer", false).into())));
        }
        let there = self.device_delay(b, left.as_millis() as u64, left);
        let is_dropped = self.is_slow(b) && self.dice.percent(15);
        let land = move |w: &mut World| {
            if !is_dropped && w.device_answers(b, b, level) {
                w.obey(b, level, switch);
                w.at_step(caller);
            }
        };
        if self.is_slow(b) && self.dice.percent(40) {
            self.reached("a power command lands after its call returned");
            self.on(pid, there / 4, move |w| reply(w, Err(failure("the connection broke", true).into())));
            return self.after(there, land);
        }
        self.after(there, move |w| {
            land(w);
            let wanted = if switch == Switch::On { Power::On } else { Power::Off };
            let back = w.device_delay(b, 2000, left - there);
            if there + back < left && w.device_answers(caller, b, level) && w.reading(b, level).power == wanted {
                return w.on(pid, back, move |w| reply(w, Ok(())));
            }
            let error = failure("it was not read back in time", true);
            w.on(pid, left - there, move |w| reply(w, Err(SwitchError { error, accepted: 1 })));
        });
    }

    fn obey(&mut self, b: usize, level: usize, switch: Switch) {
        trace!(self, "level {level} of n{b} switches {switch:?}");
        if switch == Switch::Off {
            self.judge_off(b);
        }
        let (supply, is_on) = (&mut self.hosts[b].supply, switch == Switch::On);
        match self.plan.levels[b][level] {
            Wiring::Bmc => supply.chassis_is_on = is_on,
            Wiring::Outlet => supply.outlet_is_off = !is_on,
        }
        supply.is_halted &= !is_on;
        self.follow_power(b);
    }
}
