//! What operators do: upkeep, which must harm nothing, and interventions in a fence.

use std::time::Duration;

use picket_core::{
    coordinator::Coordinator,
    leader::Leader,
    names::{Epoch, Name},
    rules::{Change, Command, Refusal},
    state::{Fence, Incarnation, Node, Phase, ReleaseStage},
    time::Instant,
};
use picket_spec::Spec;

use super::{SECOND, World, agent::Afterwards, coordinator::Process, machine::End, schedule::Pid, trace};
use crate::{Climate, plan::Tuning, real};

type Order = Result<Option<Command>, Refusal>;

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
        if let Some(real) = &self.real {
            return real.coordinators.order(c, real::Order::Command(Box::new(command)));
        }
        let (now, time) = (self.seat_time(c), self.wall_time());
        if let Some(proposal) = self.member(c).leader.as_ref().map(|leader| leader.proposal(command, now, time)) {
            self.propose(c, proposal, None);
        }
    }

    fn change(&mut self, m: usize, change: Change) {
        if let Some(epoch) = self.node(m).map(|node| node.current.epoch) {
            self.command(Command::Change { node: self.machines[m].name.clone(), epoch, change });
        }
    }

    /// Applies the first spec, and then lets the faults begin: half of the storms at once, all else once it is calm.
    pub fn commission(&mut self) {
        if self.log.truth.cluster.spec_revision == 0 {
            if self.effective_leader().is_some() {
                self.apply(self.plan.spec(self.plan.tuning));
            }
            self.after(SECOND / 2, Self::commission);
        } else if self.plan.climate == Climate::Storm && self.dice.percent(30) && !self.needs_latest_format() {
            self.begin_faults();
        } else {
            self.await_health(Self::begin_faults);
        }
    }

    pub fn apply(&mut self, spec: Spec) {
        self.command(Command::Apply { spec: Box::new(spec), by: operator() });
    }

    /// Where some machines must come to no harm, agents are stopped only on the others, or when nothing else fails.
    pub fn keep_up(&mut self) {
        let upkeep = self.plan.climate == Climate::Upkeep;
        let m = self.dice.below(if upkeep { self.machines.len() } else { self.plan.exposed });
        let span = self.dice.millis(10, 8000);
        match self.dice.below(10) {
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
            7 if self.plan.climate != Climate::Victims => {
                let c = self.dice.below(self.plan.coordinators);
                if self.seats[c].process.is_some() {
                    self.fault("a coordinator is stopped, and started again", span);
                    self.stop_coordinator(c);
                    self.restart_coordinator(c, self.seats[c].process.as_ref().map(|process| process.pid), span);
                }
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

    /// Once the process `old` has exited.
    fn restart_coordinator(&mut self, c: usize, old: Option<Pid>, downtime: Duration) {
        self.weather.clear_at = self.weather.clear_at.max(self.now + downtime + SECOND);
        match self.seats[c].process.as_ref().map(|process| process.pid) == old {
            true => self.after(SECOND / 5, move |w| w.restart_coordinator(c, old, downtime)),
            false => self.after(downtime, move |w| w.start_coordinator(c)),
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
        } else if !state.cluster.leaving.contains(&id) {
            self.command(Command::Leaving { id, leaving: true });
        } else if state.nodes_that_need(id).is_empty() {
            voters.retain(|&c| c != old);
        }
        if let Some(c) = self.effective_leader().filter(|&c| self.reaches_majority(c, &voters))
            && voters != self.log.voters
        {
            trace!(self, "the voters are to be {voters:?}");
            let added = voters.contains(&old).then(|| real::Order::Add(self.seats[spare].member.clone()));
            match &self.real {
                Some(real) => real.coordinators.order(c, added.unwrap_or(real::Order::Remove(id))),
                None => self.log.voters = voters,
            }
        }
        self.after(SECOND, move |w| w.replace_coordinator(old));
    }

    pub fn intervene(&mut self) {
        let m = self.dice.below(self.plan.exposed);
        match self.dice.below(6) {
            // Amid the faults, the quorum may need that machine.
            0 if self.plan.shared_hosts => {}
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
        if self.effective_leader().is_some() {
            self.fault("a fence is requested", Duration::ZERO);
        }
        self.order(m, |leader, me, target, now| leader.request(me, target, operator(), force, now));
    }

    /// An order that the leader puts into words, about the incarnation that the operator sees.
    fn order(&mut self, m: usize, build: impl FnOnce(&Leader, &Coordinator, (&Name, Epoch), Instant) -> Order) {
        let Some((c, epoch)) = self.effective_leader().zip(self.node(m).map(|node| node.current.epoch)) else { return };
        let (name, now) = (self.machines[m].name.clone(), self.seat_time(c));
        let Process { core, leader: Some(leader), .. } = self.member(c) else { return };
        if let Ok(Some(command)) = build(leader, core, (&name, epoch), now) {
            self.command(command);
        }
    }

    /// An operator's word is taken on trust, so this one keeps it: the machine stays off until its release is committed.
    pub fn unplug_and_confirm(&mut self, m: usize) {
        if self.node(m).is_some() && !self.machines[m].unplugged {
            self.fault("an operator pulls a plug, and confirms", Duration::ZERO);
            self.power_off(m, End::Operator);
            self.machines[m].unplugged = true;
            self.confirm_until_released(m);
        }
    }

    fn confirm_until_released(&mut self, m: usize) {
        // A restore may bring back a state that does not know the node, or one from before the operator spoke.
        let current = self.node(m).map(|node| &node.current);
        let is_over = |current: &Incarnation| {
            current.phase() >= Phase::Releasing && !current.release_stage().is_some_and(ReleaseStage::is_pending)
        };
        if current.is_none_or(is_over) {
            self.machines[m].unplugged = false;
            return self.power_on(m);
        }
        let confirmation = current.and_then(Incarnation::fence).and_then(Fence::confirmation);
        if !confirmation.is_some_and(|confirmation| confirmation.after_proof) {
            self.confirm(m);
        }
        self.after(SECOND, move |w| w.confirm_until_released(m));
    }

    pub fn confirm(&mut self, m: usize) {
        self.order(m, |leader, me, target, now| leader.confirmation(me, target, operator(), now));
    }

    pub fn trust(&mut self, m: usize) {
        self.change(m, Change::Trust { by: operator() });
    }

    pub fn ask_for_power(&mut self, m: usize) {
        self.change(m, Change::PowerOn { by: operator() });
    }
}
