//! What operators do: upkeep, which must harm nothing, and interventions in a fence.

use std::time::Duration;

use picket_core::{
    spec::Spec,
    state::{Change, Command, Node, Phase},
};

use super::{SECOND, World, agent::Afterwards, coordinator::Process, machine::End, trace};
use crate::{Climate, plan::Tuning};

fn operator() -> String {
    "the operator".into()
}

impl World {
    pub fn node(&self, m: usize) -> Option<&Node> {
        self.log.truth.nodes.get(&self.machines[m].name)
    }

    /// Hands a command to the leader, if one is awake. It may come to nothing.
    fn command(&mut self, command: Command) {
        let Some((c, _)) = self.log.leader.filter(|&(_, pid)| self.is_awake(pid)) else { return };
        let (now, time) = (self.seat_time(c), self.wall_time());
        if let Some(proposal) = self.member(c).leader.as_ref().map(|leader| leader.proposal(command, now, time)) {
            self.append(c, proposal);
        }
    }

    fn change(&mut self, m: usize, change: Change) {
        if let Some(epoch) = self.node(m).map(|node| node.current.epoch) {
            self.command(Command::Change { node: self.machines[m].name.clone(), epoch, change });
        }
    }

    /// Applies the first spec, and then lets the faults begin: half of the storms at once, all else once it is calm.
    pub fn commission(&mut self) {
        if self.log.truth.spec_revision == 0 {
            if self.effective_leader().is_some() {
                self.apply(self.plan.spec(self.plan.tuning));
            }
            self.after(SECOND / 2, Self::commission);
        } else if self.plan.climate == Climate::Storm && self.dice.percent(30) {
            self.begin_faults();
        } else {
            self.await_health(Self::begin_faults);
        }
    }

    fn apply(&mut self, spec: Spec) {
        self.command(Command::Apply { spec: Box::new(spec), by: operator() });
    }

    /// Where some machines must come to no harm, agents are stopped only on the others, or when nothing else fails.
    pub fn keep_up(&mut self) {
        let upkeep = self.plan.climate == Climate::Upkeep;
        let m = self.dice.below(if upkeep { self.machines.len() } else { self.plan.exposed });
        let span = self.dice.millis(10, 8000);
        match self.dice.below(9) {
            0 | 1 => {
                self.fault("the terms change", Duration::ZERO);
                let tuning = Tuning::draw(&mut self.dice);
                self.apply(self.plan.spec(tuning));
            }
            2 => {
                self.fault("a node is paused for maintenance", span);
                let node = self.dice.percent(70).then(|| self.machines[m].name.clone());
                self.command(Command::Pause { node, span, by: operator() });
            }
            3 => {
                self.fault("an agent is stopped, and started again", span);
                self.stop_agent(m, Afterwards::Restart(span));
            }
            4 => {
                self.fault("an agent is stopped twice in a row", span + 2 * SECOND);
                self.stop_agent(m, Afterwards::Restart(SECOND / 10));
                let pause = self.dice.millis(100, 2000);
                self.after(pause, move |w| w.stop_agent(m, Afterwards::Restart(span)));
            }
            5 => {
                self.fault("a machine is rebooted on purpose", Duration::ZERO);
                self.stop_agent(m, Afterwards::Reboot);
            }
            6 => {
                self.fault("an agent crashes, and is back at once", Duration::ZERO);
                self.crash_agent(m, span / 50);
            }
            _ if self.weather.membership_changed || self.plan.climate == Climate::Victims => {}
            _ => {
                self.fault("a coordinator is replaced", span);
                self.weather.membership_changed = true;
                let old = self.dice.below(self.plan.coordinators);
                if !upkeep && self.plan.coordinators > 1 && self.dice.percent(50) {
                    self.fault("a coordinator loses its disk", Duration::ZERO);
                    self.retire_seat(old);
                }
                self.start_coordinator(self.plan.coordinators);
                self.replace_coordinator(old);
            }
        }
    }

    fn retire_seat(&mut self, c: usize) {
        self.seats[c].gone = true;
        self.crash_coordinator(c);
    }

    /// `picket member add` of the spare, and then `picket member remove`, each tried until it succeeds.
    fn replace_coordinator(&mut self, old: usize) {
        let (spare, id) = (self.plan.coordinators, self.seats[old].member.id);
        let (state, mut voters) = (&self.log.truth, self.log.voters.clone());
        if !voters.contains(&old) {
            self.reached("a coordinator is removed");
            return self.retire_seat(old);
        } else if !voters.contains(&spare) {
            voters.push(spare);
        } else if !state.leaving.contains(&id) {
            self.command(Command::Leaving { id, leaving: true });
        } else if state.nodes_that_need(id).is_empty() {
            voters.retain(|&c| c != old);
        }
        if self.effective_leader().is_some_and(|c| self.reaches_majority(c, &voters)) && voters != self.log.voters {
            trace!(self, "the voters are {voters:?}");
            self.log.voters = voters;
        }
        self.after(SECOND, move |w| w.replace_coordinator(old));
    }

    pub fn intervene(&mut self) {
        let m = self.dice.below(self.plan.exposed);
        match self.dice.below(6) {
            0 => self.unplug_and_confirm(m),
            1 => {
                self.fault("a node is forgotten", 3 * SECOND);
                self.stop_agent(m, Afterwards::Restart(3 * SECOND));
                self.after(2 * SECOND, move |w| w.change(m, Change::Forget { by: operator() }));
            }
            choice => self.request_fence(m, choice == 2),
        }
    }

    pub fn request_fence(&mut self, m: usize, force: bool) {
        let Some(c) = self.effective_leader() else { return };
        self.fault("a fence is requested", Duration::ZERO);
        let (name, now) = (self.machines[m].name.clone(), self.seat_time(c));
        let Process { core, leader, .. } = self.member(c);
        if let Some(command) = leader.as_ref().and_then(|leader| leader.request(core, &name, operator(), force, now)) {
            self.command(command);
        }
    }

    /// An operator's word is taken on trust, so this one keeps it: the machine stays off until its release is committed.
    fn unplug_and_confirm(&mut self, m: usize) {
        if self.node(m).is_some() && !self.machines[m].unplugged && !self.plan.shared_hosts {
            self.fault("an operator pulls a plug, and confirms", Duration::ZERO);
            self.power_off(m, End::Operator);
            self.machines[m].unplugged = true;
            self.confirm_until_released(m);
        }
    }

    fn confirm_until_released(&mut self, m: usize) {
        let Some(it) = self.node(m).map(|node| &node.current) else { return };
        if it.phase >= Phase::Releasing {
            self.machines[m].unplugged = false;
            return self.power_on(m);
        }
        if it.vouched.is_none() {
            self.change(m, Change::Confirm { by: operator() });
        }
        self.after(SECOND, move |w| w.confirm_until_released(m));
    }

    pub fn ask_for_power(&mut self, m: usize) {
        self.change(m, Change::PowerOn { by: operator() });
    }
}
