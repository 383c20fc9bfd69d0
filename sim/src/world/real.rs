//! The world's side of [`crate::real`]. Each real coordinator has a [`Process`] too, which holds a copy of its core for
//! the faults, the operator and the judge to read.

use std::{collections::BTreeMap, time::Duration};

use picket_core::{leader::Effect, state::State};

use super::{
    World,
    coordinator::{Caller, Process, Waiter},
    trace,
};
use crate::{
    Promise,
    real::{Call, Conditions, Coordinators, Order, TICK},
};

/// How old a copy may get while neither its state nor its term changes.
const TICKS_TO_A_COPY: u32 = 10;

type Confirming = Box<dyn FnOnce(&mut World, bool)>;

pub struct Real {
    pub coordinators: Box<dyn Coordinators>,
    ticks: u32,
    /// Every state that any of them was seen in, by the number of its last decision.
    states: BTreeMap<u64, State>,
    confirmations: u64,
    confirming: BTreeMap<u64, Confirming>,
}

impl Real {
    pub fn new(coordinators: Box<dyn Coordinators>) -> Self {
        Self { coordinators, ticks: 0, states: BTreeMap::new(), confirmations: 0, confirming: BTreeMap::new() }
    }

    pub fn confirm(&mut self, c: usize, term: u64, then: Confirming) {
        self.confirmations += 1;
        self.confirming.insert(self.confirmations, then);
        self.coordinators.order(c, Order::Confirm { number: self.confirmations, term });
    }
}

impl World {
    fn real(&mut self) -> &mut Real {
        self.real.as_mut().expect("this run has real coordinators")
    }

    pub fn tick_real(&mut self) {
        let (now, hosts): (_, Vec<_>) = (self.now, (0..self.seats.len()).map(|c| self.conditions(c)).collect());
        self.real().ticks += 1;
        let calls = self.real().coordinators.tick(now, &hosts);
        (0..self.seats.len()).for_each(|c| self.copy_core(c));
        self.find_real_leader();
        for (c, call) in calls {
            let Some(Process { pid, leader, .. }) = &self.seats[c].process else { continue };
            let (pid, term) = (*pid, leader.as_ref().map_or(0, |leader| leader.term()));
            self.on(pid, Duration::ZERO, move |w| w.take_call(c, term, call));
        }
        self.after(TICK, Self::tick_real);
    }

    fn conditions(&self, c: usize) -> Conditions {
        let seat = &self.seats[c];
        Conditions {
            reaches: self.seats.iter().map(|other| self.passes(seat.host, other.host)).collect(),
            is_slow: self.now < self.network.noisy_until[seat.host],
            is_frozen: seat.process.as_ref().is_some_and(|process| !self.is_awake(process.pid)),
            disk_stalls: self.now < seat.lags_until.max(self.weather.disks_stall_until),
            reaches_api: self.reaches_api(seat.host),
        }
    }

    fn copy_core(&mut self, c: usize) {
        let (Some(real), seat) = (&self.real, &mut self.seats[c]) else { return };
        let Some(process) = &mut seat.process else { return };
        let before = process.core.state.applied;
        real.coordinators.look(c, &mut |core, leader| {
            if leader.map(|leader| leader.term()) != process.leader.as_ref().map(|leader| leader.term()) {
                // A leader that lacked its quorum for a while starts afresh in the same term, as a successor would.
                process.sighted = None;
                let devices = self.machines.iter_mut().flat_map(|machine| &mut machine.devices);
                devices.for_each(|device| device.accepted = None);
            } else if core.state.applied == before && !real.ticks.is_multiple_of(TICKS_TO_A_COPY) {
                return;
            }
            (process.core, process.leader) = (core.clone(), leader.cloned());
            seat.member.id = core.id;
        });
        if process.core.state.applied != before {
            let state = process.core.state.clone();
            self.judge_state(c, state);
        }
    }

    /// Whatever any coordinator applies is committed, so the furthest state is the truth, and all must lead to it.
    fn judge_state(&mut self, c: usize, state: State) {
        let (number, truth) = (state.applied, &self.log.truth);
        let seen = truth.history.last();
        let known = |index: u64| truth.history.after(index - 1).next().filter(|known| known.index == index);
        let has_same_past = state.history.after(0).all(|event| known(event.index).is_none_or(|known| known == event));
        if !has_same_past || *self.real().states.entry(number).or_insert_with(|| state.clone()) != state {
            self.violate(Promise::QuorumDecides, format!("c{c} came to another state after decision {number}"));
        } else if number > self.log.truth.applied {
            trace!(self, "  decision {number} is committed");
            let votes = |c: &usize| state.cluster.member(self.seats[*c].member.id).is_some();
            self.log.voters = (0..self.seats.len()).filter(votes).collect();
            self.log.truth = state;
            self.judge_changes(seen);
        }
    }

    fn find_real_leader(&mut self) {
        let leaders = self.seats.iter().enumerate().filter_map(|(c, seat)| {
            let process = seat.process.as_ref()?;
            Some((process.leader.as_ref()?.term(), c, process.pid))
        });
        let latest = leaders.max_by_key(|(term, ..)| *term);
        self.log.leader = latest.map(|(_, c, pid)| (c, pid));
        if let Some((term, c, _)) = latest.filter(|(term, ..)| *term > self.log.term) {
            trace!(self, "c{c} leads in term {term}");
            self.tally.add("elected", "");
            self.log.term = term;
        }
    }

    fn take_call(&mut self, c: usize, leads_in: u64, call: Call) {
        match call {
            Call::Effect { number, term, effect } => {
                let (pid, term) = (self.member(c).pid, term.unwrap_or(leads_in));
                self.carry_out_for_real(Caller { seat: c, pid, term, waiter: Waiter::Real(number) }, *effect);
            }
            Call::Confirmed { number, passed } => {
                self.real().confirming.remove(&number).into_iter().for_each(|then| then(self, passed));
            }
            Call::Exited => {
                trace!(self, "c{c} has stopped cleanly");
                self.crash_coordinator(c);
            }
        }
    }

    fn carry_out_for_real(&mut self, caller: Caller, effect: Effect) {
        let Effect::Switch { device, switch, .. } = effect else { return self.carry_out(caller, effect) };
        // It has passed its own ReadIndex, and a driver is not told which action it serves.
        let node = self.member(caller.seat).core.state.nodes.get(&device.node);
        let mut actions = node.into_iter().flat_map(|node| &node.actions);
        let action = actions.rfind(|action| action.switch == switch && action.level == device.level.id());
        let action = action.map_or(0, |action| action.id);
        self.send_command(caller, device, action, switch);
    }
}
