//! "It finishes": once the faults have ended, every dead node must be dealt with, and then the cluster must be whole.

use std::time::Duration;

use picket_core::{
    power::Power,
    state::{Guard, LatePods, Life, Node, Phase, ReleaseStage},
    terms::{GrantorId, Mode, majority},
    version::Format,
};
use picket_spec::AfterFence;

use super::{SECOND, World, index, judge::boot_of, machine::End, trace};
use crate::{Promise, plan::Wiring};

/// Generous beside the longest chain of graces, back-offs and proofs in a plan.
const LIMIT: Duration = Duration::from_secs(120);

type Check = fn(&mut World, usize) -> Result<(), String>;

impl World {
    pub fn heal(&mut self) {
        let clear_at = self.weather.clear_at.max(self.plan.upgraded_at);
        if self.now < clear_at {
            return self.after(clear_at - self.now, Self::heal);
        }
        trace!(self, "the faults have ended, and dead machines stay dead");
        self.demand(Self::is_dealt_with, self.now + LIMIT, |w| {
            trace!(w, "the operator brings every machine back");
            (0..w.machines.len()).for_each(|m| w.count_wait(m));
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
        let current = &node.current;
        let done = match &current.life {
            Life::Forgotten => true,
            Life::Admitted(_) => self.runs_its_incarnation(m) || node.is_retired() || self.is_rightly_held(m, node),
            Life::Condemned(_) => !node.has_trusted_level() && !self.can_prove_lease(node),
            Life::Fenced(fence) if fence.release.is_pending() => self.rightly_lacks_evidence(m, node),
            Life::Fenced(fence) => match fence.release {
                // A Node that registered again after its node was forgotten is no longer Picket's.
                ReleaseStage::Released { .. } if fence.forgotten && !self.is_tainted(m) => true,
                ReleaseStage::Released { late_pods: LatePods::None, .. } => !self.has_stuck_pod(m),
                _ => fence.release.is_closed(),
            },
        };
        if done { Ok(()) } else { Err(format!("is still {:?}, and held by {:?}", current.phase(), current.held())) }
    }

    fn is_tainted(&self, m: usize) -> bool {
        self.kubernetes.node(m).is_some_and(|node| node.is_tainted_by_picket())
    }

    fn has_stuck_pod(&self, m: usize) -> bool {
        // Format 1 cannot record a later round, and a coordinator that died with its host keeps the cluster there.
        let can_release = self.log.truth.cluster.format > Format::FIRST;
        can_release && self.machines[m].boot.is_none() && self.kubernetes.pods.iter().any(|pod| pod.machine == m)
    }

    /// The fences that only a person can finish, now that the faults have ended and Picket has done all that it can.
    fn count_wait(&mut self, m: usize) {
        let Some(current) = self.node(m).map(|node| &node.current) else { return };
        if current.release_stage().is_some_and(ReleaseStage::is_pending) {
            self.tally.add(
                "needed an operator",
                if current.phase() == Phase::Fenced { "for evidence" } else { "for late pods" },
            );
        } else if current.awaits_proof() {
            self.tally.add("condemned, with no proof to be had", "");
        }
    }

    /// Only the guards that last count, and only if that many machines really are down, or this one really works.
    fn is_rightly_held(&self, m: usize, node: &Node) -> bool {
        let counted = |m: &usize| self.node(*m).is_some_and(|node| !node.is_retired());
        // A boot that was condemned stays out for good, even if a restore has lost the record of that.
        let condemned = |m: usize| {
            self.node(m).is_some_and(|node| !node.current.is_live())
                || self.agent_of(m).is_some_and(|process| process.orders.revoked)
        };
        let down = |m: &usize| !self.runs_its_incarnation(*m) || condemned(*m);
        let expected = |m: &usize| self.node(*m).is_some_and(|node| node.current.is_running());
        let too_many = |among: &dyn Fn(&usize) -> bool| {
            let all = || (0..self.machines.len()).filter(among);
            self.log.truth.spec.guards.max_unhealthy.exceeded_by(all().filter(down).count(), all().count())
        };
        match node.current.held() {
            Some(Guard::MassSilence) => too_many(&expected),
            Some(Guard::MaxUnhealthy) => too_many(&counted),
            // It said that it was stopping, and has no Node: there is nothing to free.
            Some(Guard::StopGrace) => self.plan.kubernetes && self.kubernetes.node(m).is_none(),
            Some(Guard::StartGrace) => {
                self.machines[m].boot.is_some() && self.kubernetes.node(m).is_some_and(|node| node.ready)
            }
            _ => false,
        }
    }

    fn can_prove_lease(&self, node: &Node) -> bool {
        let revokes = |grantor: &&GrantorId| match grantor {
            GrantorId::Coordinator(id) => self.seats.iter().any(|seat| seat.member.id == *id && seat.process.is_some()),
            GrantorId::Witness(name) => {
                let (m, witness) = (index(name), &self.log.truth.nodes[name].current);
                // An agent that lost its memory after it was condemned is never admitted again, and cannot testify.
                let admitted = self.agent_of(m).is_none_or(|process| process.agent.admission().is_some());
                witness.is_proved()
                    || self.runs_its_incarnation(m) && !witness.is_forgotten() && (admitted || witness.is_live())
            }
        };
        let mut sets = node.current.in_force().flat_map(|terms| terms.sets());
        node.may_have_lease_proof() && sets.all(|set| set.iter().filter(revokes).count() >= majority(set.len()))
    }

    /// A release may wait only if no evidence could end the wait, and the leader says what it waits for.
    fn rightly_lacks_evidence(&self, m: usize, node: &Node) -> bool {
        let current = &node.current;
        let shown = self.kubernetes.node(m).and_then(|node| node.boot_id.as_ref());
        let contradicted =
            node.cloned || shown.is_some_and(|boot| *boot != current.boot_id && !node.earlier_boots.contains(boot));
        let mut levels = node.settings.fence.iter().enumerate();
        let may_switch = current.may_be_switched_off() && self.log.truth.cluster.format > Format::FIRST;
        let can_read_off = levels.any(|(at, level)| {
            let obeys = matches!(self.plan.machines[m].levels[at], Wiring::Bmc | Wiring::Outlet);
            let reads_off = matches!(self.reading(m, at).power, Power::Off | Power::Gone);
            node.trusts(&level.id()) && (reads_off || obeys && may_switch)
        });
        let gate = self.judge.ended(boot_of(current)).zip(current.facts.gate_timeout);
        let may_be_made_anew = self.is_named(m) || self.plan.machines[m].replaced;
        let gate_holds = !may_be_made_anew && gate.is_some_and(|(ended, timeout)| self.now < ended + timeout);

        let leader = self.effective_leader().and_then(|c| self.seats[c].process.as_ref()?.leader.as_ref());
        let says_so = leader.is_some_and(|leader| leader.lacks_evidence(&self.machines[m].name));
        says_so && !self.machines[m].unplugged && (contradicted || !can_read_off && !gate_holds)
    }

    /// What only a person can do: start a machine that Picket did not switch off, and reboot one that it cannot.
    fn repair(&mut self, m: usize) {
        self.mend_deceit(m);
        let is_parked = self.agent_of(m).is_some_and(|process| process.orders.mode == Mode::Off);
        let resets_itself =
            !is_parked && self.machines[m].boot.as_ref().is_some_and(|boot| boot.watchdog.fires_at.is_some());
        // Its condemnation may have been lost in a restore.
        if self.agent_of(m).is_some_and(|process| process.orders.revoked)
            && !resets_itself
            && self.log.truth.cluster.ancestors.len() == 1
        {
            return self.reset(m, End::Operator);
        }
        let Some(node) = self.node(m) else { return self.power_on(m) };
        let current = &node.current;
        let picket_will = current.phase() == Phase::Released
            && node.settings.after_fence == AfterFence::Reboot
            && current.machine_id == self.machines[m].id();
        if !self.machines[m].powered {
            if current.switched_off().is_empty()
                || current.is_forgotten()
                || !picket_will
                || self.effective_leader().is_none()
            {
                self.power_on(m);
            } else if current.is_left_off() && current.power_on.is_none() {
                self.ask_for_power(m);
            }
        } else if self.runs_its_incarnation(m) && current.awaits_proof() && !node.has_trusted_level() {
            if !resets_itself || !current.is_armed() {
                self.reset(m, End::Operator);
            }
        } else if current.machine_id != self.machines[m].id()
            && current.may_need_proof()
            && self.machines.iter().all(|machine| !machine.unplugged)
        {
            // Picket has no record that it was made anew, and its successor may run its pods. One at a time keeps the quorum.
            self.unplug_and_confirm(m);
        }
    }

    fn is_whole(&mut self, m: usize) -> Result<(), String> {
        self.repair(m);
        let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(otherwise.to_owned()) };
        let (state, node) = (&self.log.truth, self.node(m).ok_or("was never admitted")?);
        let current = &node.current;
        require(self.runs_its_incarnation(m) && current.is_running(), "is not admitted in its present boot")?;
        require(self.agent_of(m).is_some_and(|process| process.agent.gate_open()), "has not opened its gate")?;
        require(!state.is_paused(node) && current.held().is_none(), "is still held")?;
        let final_terms = current.offer.is_none() && state.next_terms(node, state.wanted_mode(node)).is_none();
        require(final_terms, "has not reached the terms that the spec calls for")?;
        let obeyed = self.agent_of(m).is_some_and(|process| process.orders.mode == current.terms.mode);
        require(obeyed, "obeys other terms than the log's")?;
        require(state.cluster.panel.is_empty() == (self.machines.len() < 3), "has no panel")?;
        require(
            state.cluster.format == Format::LATEST || self.now < self.plan.upgraded_at,
            "is in a cluster that never upgraded",
        )?;
        require(!node.cloned && !node.watchdog_distrusted && node.distrusted.is_empty(), "is still distrusted")?;
        require(node.release_step().is_none(), "has an unfinished release")?;
        if self.plan.kubernetes {
            let api = &self.kubernetes;
            require(api.node(m).is_some_and(|node| node.ready && node.taints.is_empty()), "is tainted or NotReady")?;
            let writers = || self.machines.iter().flat_map(|machine| &machine.boot).flat_map(|boot| &boot.writers);
            let runs = |workload| writers().filter(|&&(_, written)| written == workload).count() == 1;
            require(api.workloads > 0 && (0..api.workloads).all(runs), "is whole, but a workload does not run")?;
        }
        Ok(())
    }
}
