//! Power devices, and the driver calls that read and switch them.

use std::time::Duration;

use picket_core::{
    leader::{self, Reply},
    power::{Belonging, Identity, Power, PowerError, Reading, Switch, SwitchError},
};

use super::{World, coordinator::Caller, index, machine::End, revivals::Accepted, trace};
use crate::{Handicap, Promise, plan::Wiring};

pub struct Device {
    wiring: Wiring,
    pub dead_until: Duration,
    /// Until then it answers slowly or not at all, and a command lands at any time before its deadline.
    pub slow_until: Duration,
    /// It switches nothing, and reads as it was last told.
    pub lies: Option<Power>,
    pub accepted: Option<Accepted>,
}

impl Device {
    pub fn new(wiring: Wiring) -> Self {
        Self { wiring, dead_until: Duration::ZERO, slow_until: Duration::ZERO, lies: None, accepted: None }
    }
}

fn failure(cause: &str, may_land: bool) -> PowerError {
    PowerError { cause: cause.into(), may_land }
}

fn failed_switch(cause: &str, may_land: bool) -> Reply {
    Reply::Switched(Err(failure(cause, may_land).into()))
}

impl World {
    /// The machine and the level that a device names, and the true time that is left until its deadline.
    fn locate(&mut self, caller: Caller, device: &leader::Device) -> (usize, usize, Duration) {
        let levels = &self.log.truth.nodes[&device.node].settings.fence;
        let level = levels.iter().position(|level| *level == device.level).expect("a run never changes its levels");
        let clock = self.member(caller.seat).clock;
        let left = if clock.read(self.now) < device.deadline {
            clock.until(device.deadline, self.now)
        } else {
            Duration::ZERO
        };
        (index(&device.node), level, left)
    }

    /// The machine that a level really switches.
    fn wired_to(&self, m: usize, level: usize) -> usize {
        if let Wiring::Twin(twin) = self.machines[m].devices[level].wiring { twin } else { m }
    }

    pub fn reading(&self, m: usize, level: usize) -> Reading {
        let (device, machine) = (&self.machines[m].devices[level], &self.machines[self.wired_to(m, level)]);
        if machine.deleted {
            return Reading { power: Power::Gone, belonging: Belonging::Unknown, identifiers: Default::default() };
        }
        let power = device.lies.clone().unwrap_or(if machine.powered { Power::On } else { Power::Off });
        let (power, belonging) = match device.wiring {
            Wiring::Bmc | Wiring::Twin(_) | Wiring::Hypervisor | Wiring::Named { verified: true } => {
                (power, Belonging::Matches)
            }
            Wiring::Outlet | Wiring::Named { verified: false } => (power, Belonging::Unknown),
            Wiring::EmptyOutlet => (Power::Off, Belonging::Unknown),
            Wiring::Stranger if self.now.as_secs() % 8 < 4 => (Power::On, Belonging::Mismatch("another serial".into())),
            Wiring::Stranger => (Power::Off, Belonging::Mismatch("another serial".into())),
        };
        let uuid = (belonging == Belonging::Matches).then(|| machine.uuid());
        let has_number = device.wiring == Wiring::Named { verified: false };
        let instance_id = has_number.then(|| format!("47{m}0{}", machine.generation));
        Reading { power, belonging, identifiers: Identity { uuid, serial: None, instance_id }.identifiers().collect() }
    }

    /// As a driver gives it, which compares it with what the node's agent reported.
    fn reading_for(&self, m: usize, level: usize, agent: &Identity) -> Reading {
        let mut reading = self.reading(m, level);
        let is_compared = self.is_named(m) && reading.belonging == Belonging::Matches;
        if is_compared && agent.uuid != Some(self.machines[m].uuid()) {
            reading.belonging = Belonging::Mismatch("another UUID".into());
        }
        reading
    }

    /// A spec that names an id goes on naming the instance that was terminated, so its successor has no device.
    fn replace_instance(&mut self, m: usize) {
        if !self.is_named(m) {
            self.machines[m].devices[0].wiring = Wiring::Stranger;
        }
        self.make_anew(m, End::PowerCommand);
    }

    /// One way to or from a device, within `left`.
    fn device_delay(&mut self, m: usize, level: usize, left: Duration) -> Duration {
        let slow = self.now < self.machines[m].devices[level].slow_until;
        let delay = if slow { self.dice.millis(0, 4000) } else { self.dice.millis(2, 200) };
        delay.min(left)
    }

    pub fn read_power(&mut self, caller: Caller, device: leader::Device) {
        let (m, level, left) = self.locate(caller, &device);
        // The reading that would bind the level is the one to race, and there are few of those.
        let node = self.member(caller.seat).core.state.nodes.get(&device.node);
        let would_bind = node.is_some_and(|node| node.current.is_live() && node.current.seen_on.is_empty());
        self.maybe_make_anew(m, if would_bind { 60 } else { 15 });
        let there = self.device_delay(m, level, left);
        let back = self.device_delay(m, level, left - there);
        let (c, began) = (caller.seat, self.seat_time(caller.seat));
        let identity = device.identity.clone();
        let end = move |w: &mut World, result: Result<Reading, PowerError>| {
            w.member(c).core.read_device(&device.node, &device.level, began, result.is_ok());
            w.reply(caller, Reply::Read(result));
        };
        if there + back == left || !self.device_answers(c, m, level) {
            return self.on(caller.pid, left, move |w| end(w, Err(failure("no answer", false))));
        }
        self.after(there, move |w| {
            let reading = w.reading_for(m, level, &identity);
            w.on(caller.pid, back, move |w| end(w, Ok(reading)));
        });
    }

    pub fn device_answers(&self, c: usize, m: usize, level: usize) -> bool {
        self.machines[m].devices[level].dead_until <= self.now && !self.suffers(c, Handicap::NoDevices)
    }

    pub fn switch_power(&mut self, caller: Caller, device: leader::Device, action: u64, switch: Switch) {
        let confirmed = self.read_index(caller.seat, caller.term);
        if !confirmed || !self.member(caller.seat).core.state.calls_for_action(&device.node, action) {
            self.reached("a power action fails its ReadIndex");
            return self.reply(caller, failed_switch("it is no longer due", false));
        }
        self.maybe_stall(caller.seat, 80);
        self.on(caller.pid, Duration::ZERO, move |w| w.send_command(caller, device, action, switch));
    }

    pub fn send_command(&mut self, caller: Caller, device: leader::Device, action: u64, switch: Switch) {
        let (m, level, left) = self.locate(caller, &device);
        let fail = |w: &mut World, wait, cause: &'static str, may_land| {
            w.on(caller.pid, wait, move |w| w.reply(caller, failed_switch(cause, may_land)));
        };
        let Device { wiring, slow_until, .. } = self.machines[m].devices[level];
        if left.is_zero() {
            self.reached("a stalled leader misses a power deadline");
            return fail(self, left, "the deadline passed", false);
        } else if !self.device_answers(caller.seat, m, level) {
            return fail(self, left, "no answer", false);
        } else if wiring == Wiring::Stranger {
            return fail(self, Duration::ZERO, "it is another machine's", false);
        }
        if !self.judge.allows_power(action, m, switch) {
            self.violate(Promise::QuorumDecides, format!("n{m} is switched {switch:?} with no committed action"));
        }
        let there = self.device_delay(m, level, left);
        let gives_up = self.now < slow_until && self.dice.percent(50);
        if gives_up {
            fail(self, there / 4, "the connection broke", true);
        }
        self.maybe_make_anew(m, 15);
        let meant = self.log.truth.nodes[&device.node].current.machine_id.clone();
        self.after(there, move |w| {
            let reply = |w: &mut World, wait, reply| {
                if !gives_up {
                    w.on(caller.pid, wait, move |w| w.reply(caller, reply));
                }
            };
            let back = w.device_delay(m, level, left - there);
            // A driver reads the device right before each command.
            let Reading { power, belonging, identifiers } = w.reading_for(m, level, &device.identity);
            if power == Power::Gone {
                let missing = failed_switch("there is no such instance", false);
                return reply(w, back, if switch == Switch::Replace { Reply::Switched(Ok(())) } else { missing });
            } else if device.instance.is_not(&belonging, &identifiers) {
                w.reached("a power command spares a successor");
                let spared = failed_switch("another machine has its name", false);
                return reply(w, back, if switch == Switch::Replace { Reply::Switched(Ok(())) } else { spared });
            } else if matches!(belonging, Belonging::Mismatch(_)) {
                return reply(w, back, failed_switch("it is another machine's", false));
            }

            trace!(w, "n{m} gets the command {switch:?} of entry {action}");
            if switch == Switch::Off && w.node(m).is_some_and(|node| node.current.is_proved()) {
                w.reached("a fenced machine is switched off for evidence");
            }
            w.judge_instance(m, switch, &meant);
            w.obey(m, level, switch, caller.term, !gives_up);
            if gives_up {
                return w.reached("a power command lands after its call returned");
            }
            let wanted = if switch == Switch::On { Power::On } else { Power::Off };
            let switched = w.reading(m, level).power == wanted || switch == Switch::Replace;
            if switched && there + back < left {
                return reply(w, back, Reply::Switched(Ok(())));
            }
            let error = failure("it was not read back in time", true);
            reply(w, left - there, Reply::Switched(Err(SwitchError { error, accepted: 1 })));
        });
    }

    fn obey(&mut self, m: usize, level: usize, switch: Switch, term: u64, answered: bool) {
        if switch != Switch::Replace && self.is_exposed(m) && self.dice.percent(5) {
            return self.fault("a power device drops a command", Duration::ZERO);
        }
        let wired_to = self.wired_to(m, level);
        match (switch, &mut self.machines[m].devices[level]) {
            (Switch::On, Device { lies: Some(told), .. }) => *told = Power::On,
            (_, Device { lies: Some(told), .. }) => *told = Power::Off,
            (_, Device { wiring: Wiring::EmptyOutlet | Wiring::Stranger, .. }) => {}
            (Switch::On, _) => self.power_on(wired_to),
            (Switch::Off, Device { wiring: Wiring::Hypervisor, .. }) => self.restart(m, term, answered),
            (Switch::Off, _) => self.power_off(wired_to, End::PowerCommand),
            (Switch::Replace, _) => self.replace_instance(m),
        }
    }
}
