//! "It finishes": once the faults have ended, every dead node must be dealt with, and then the cluster must be whole.

use std::time::Duration;

use picket_core::{
    spec::AfterFence,
    state::{Guard, Node, Phase},
    terms::{GrantorId, majority},
};

use super::{SECOND, World, index, judge::boot_of, machine::End, trace};
use crate::Promise;

/// Generous beside the longest chain of graces, back-offs and proofs in a plan.
const LIMIT: Duration = Duration::from_secs(120);

type Check = fn(&mut World, usize) -> Result<(), String>;

impl World {
    pub fn heal(&mut self) {
        if self.now < self.weather.clear_at {
            return self.after(self.weather.clear_at - self.now, Self::heal);
        }
        trace!(self, "the faults have ended, and dead machines stay dead");
        self.demand(Self::is_dealt_with, self.now + LIMIT, |w| {
            trace!(w, "the operator brings every machine back");
            w.await_health(|w| w.finished = true);
        });
    }

    pub fn await_health(&mut self, then: fn(&mut World)) {
        self.demand(Self::is_whole, self.now + LIMIT, then);
    }

    fn demand(&mut self, check: Check, deadline: Duration, then: fn(&mut World)) {
        // Every machine is looked at, because a look also does the operator's part.
        let results: Vec<_> = (0..self.machines.len()).map(|m| check(self, m).map_err(|why| (m, why))).collect();
        match results.into_iter().find_map(Result::err) {
            None => then(self),
            Some((m, why)) if self.now >= deadline => {
                trace!(self, "{:#?}", self.node(m));
                trace!(self, "{:#?}", self.agent_of(m).map(|process| &process.agent));
                self.violate(Promise::ItFinishes, format!("n{m} {why}"));
            }
            Some(_) => self.after(SECOND / 2, move |w| w.demand(check, deadline, then)),
        }
    }

    fn runs_its_incarnation(&self, m: usize) -> bool {
        let boot = self.machines[m].boot.as_ref().map(|boot| boot.id);
        self.node(m).is_some_and(|node| Some(boot_of(&node.current)) == boot)
    }

    fn is_dealt_with(&mut self, m: usize) -> Result<(), String> {
        // The promise needs a quorum.
        if self.seats.iter().any(|seat| seat.host == m) && self.effective_leader().is_none() {
            self.power_on(m);
        }
        let Some(node) = self.node(m) else { return Ok(()) };
        let it = &node.current;
        let done = match it.phase {
            Phase::Admitted => self.runs_its_incarnation(m) || node.is_retired() || self.is_rightly_held(node),
            Phase::Condemned => !node.has_trusted_level() && !self.can_prove_lease(node),
            Phase::Fenced => self.lacks_evidence(m, node),
            Phase::Releasing => false,
            Phase::Released => true,
        };
        if done { Ok(()) } else { Err(format!("is still {:?}, and held by {:?}", it.phase, it.held)) }
    }

    /// Only the guards that last count, and only if that many machines really are down.
    fn is_rightly_held(&self, node: &Node) -> bool {
        let counted = |m: &usize| self.node(*m).is_some_and(|node| !node.is_retired());
        let down = |m: &usize| !self.runs_its_incarnation(*m) || self.node(*m).is_some_and(|it| !it.current.is_live());
        let expected = |m: &usize| self.node(*m).is_some_and(|node| node.current.is_running());
        let too_many = |among: &dyn Fn(&usize) -> bool| {
            let all = || (0..self.machines.len()).filter(among);
            self.log.truth.spec.guards.max_unhealthy.exceeded_by(all().filter(down).count(), all().count())
        };
        match node.current.held {
            Some(Guard::MassSilence) => too_many(&expected),
            Some(Guard::MaxUnhealthy) => too_many(&counted),
            _ => false,
        }
    }

    fn can_prove_lease(&self, node: &Node) -> bool {
        let revokes = |grantor: &&GrantorId| match grantor {
            GrantorId::Coordinator(id) => self.seats.iter().any(|seat| seat.member.id == *id && seat.process.is_some()),
            GrantorId::Witness(name) => {
                let (m, it) = (index(name), &self.log.truth.nodes[name].current);
                // An agent that lost its memory after it was condemned is never admitted again, and cannot testify.
                let admitted = self.agent_of(m).is_none_or(|process| process.agent.admission().is_some());
                it.phase >= Phase::Fenced || self.runs_its_incarnation(m) && !it.forgotten && (admitted || it.is_live())
            }
        };
        let mut sets = node.current.in_force().flat_map(|terms| terms.sets());
        node.current.is_armed() && sets.all(|set| set.iter().filter(revokes).count() >= majority(set.len()))
    }

    /// A release rightly waits for an operator where nothing shows that no later boot ran, if the leader says so.
    fn lacks_evidence(&self, m: usize, node: &Node) -> bool {
        let shown = self.kubernetes.node(m).and_then(|it| it.boot_id.as_ref());
        let unknown_boot = shown.is_some_and(|it| *it != node.current.boot_id && !node.earlier_boots.contains(it));
        let leader = self.effective_leader().and_then(|c| self.seats[c].process.as_ref()?.leader.as_ref());
        let explained = leader.is_some_and(|leader| leader.obstacle(&self.machines[m].name, node).is_some());
        (node.settings.strict || unknown_boot) && explained && !self.machines[m].unplugged
    }

    /// What only a person can do: start a machine that Picket did not switch off, and reboot one that it cannot.
    fn repair(&mut self, m: usize) {
        let Some(node) = self.node(m) else { return self.power_on(m) };
        let it = &node.current;
        let picket_will = it.phase == Phase::Released && node.settings.after_fence == AfterFence::Reboot;
        if !self.machines[m].powered {
            if it.switched_off.is_empty() || it.forgotten || !picket_will || self.effective_leader().is_none() {
                self.power_on(m);
            } else if it.left_off && it.power_on.is_none() {
                self.ask_for_power(m);
            }
        } else if self.runs_its_incarnation(m) && it.phase == Phase::Condemned && !node.has_trusted_level() {
            let resets_itself = self.machines[m].boot.as_ref().is_some_and(|boot| boot.watchdog.fires_at.is_some());
            if !resets_itself || !it.is_armed() {
                self.reset(m, End::Operator);
            }
        }
    }

    fn is_whole(&mut self, m: usize) -> Result<(), String> {
        self.repair(m);
        let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(otherwise.to_owned()) };
        let (state, node) = (&self.log.truth, self.node(m).ok_or("was never admitted")?);
        let it = &node.current;
        require(self.runs_its_incarnation(m) && it.is_running(), "is not admitted in its present boot")?;
        require(self.agent_of(m).is_some_and(|process| process.agent.gate_open()), "has not opened its gate")?;
        require(!state.is_paused(node) && it.held.is_none(), "is still held")?;
        let final_terms = it.offer.is_none() && state.next_terms(node, state.wanted_mode(node)).is_none();
        require(final_terms, "has not reached the terms that the spec calls for")?;
        let obeyed = self.agent_of(m).is_some_and(|process| process.orders.mode == it.terms.mode);
        require(obeyed, "obeys other terms than the log's")?;
        require(state.panel.is_empty() == (self.machines.len() < 3), "has no panel")?;
        require(node.release_step().is_none(), "has an unfinished release")?;
        if self.plan.kubernetes {
            let api = &self.kubernetes;
            require(api.node(m).is_some_and(|node| node.ready && node.taints.is_empty()), "is tainted or NotReady")?;
            let writers = || self.machines.iter().flat_map(|machine| &machine.boot).flat_map(|boot| &boot.writers);
            let runs = |workload| writers().filter(|&&(_, it)| it == workload).count() == 1;
            require(api.workloads > 0 && (0..api.workloads).all(runs), "is whole, but a workload does not run")?;
        }
        Ok(())
    }
}
