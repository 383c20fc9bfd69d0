//! Asks the leader what would come of some deaths, brings them about, and holds it to its answer.

use std::time::Duration;

use picket_core::{
    leader::{Forecast, Hindrance, Loss, Prospect},
    proof::lease::proof_wait,
    state::Phase,
};

use super::{SECOND, World, index, machine::End, trace};
use crate::{Climate, Promise, plan::Tuning};

/// Longer than any forecast of a plan, and than a chain of two proofs after a grace.
const WATCHED: Duration = Duration::from_secs(70);
/// What a forecast leaves out: heartbeats, an election, and devices.
const SLACK: Duration = Duration::from_secs(7);
/// And with a handicapped coordinator, its election and its handover.
const HANDOVER: Duration = Duration::from_secs(20);

impl World {
    pub fn test_forecast(&mut self) {
        if self.plan.climate == Climate::Forecast(None) {
            return self.after(3 * SECOND, Self::ask_and_kill);
        }
        self.fault("a leader cannot do all of its work", Duration::ZERO);
        (self.weather.handicapped, self.weather.reelects) = (true, true);
        self.elect_seat(0);
        if self.dice.percent(50) {
            return self.after(3 * SECOND, Self::ask_and_kill);
        }
        self.after(SECOND, |w| {
            let tuning = Tuning::draw(&mut w.dice);
            w.apply(w.plan.spec(tuning));
            w.after(SECOND, |w| w.await_health(|w| w.after(3 * SECOND, Self::ask_and_kill)));
        });
    }

    fn ask_and_kill(&mut self) {
        let mut loss = Loss { with_devices: self.dice.percent(40), ..Loss::default() };
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 2, 3]) {
            loss.nodes.insert(self.machines[self.dice.below(self.machines.len())].name.clone());
        }
        let Some(c) = self.effective_leader() else { return self.after(SECOND, Self::ask_and_kill) };
        let (now, process) = (self.seat_time(c), self.member(c));
        // A leader that misses a node which the others hear is about to hand over.
        let forecaster = process.leader.as_ref().and_then(|leader| leader.forecaster(&process.core, now));
        let (state, observer) = (&process.core.state, process.core.observer());
        let hears = |epoch| observer.heard(epoch).is_some_and(|heard| !heard.is_suspect(&state.spec.timing, now));
        let hears_all = state.nodes.values().all(|node| hears(node.current.epoch));
        let Some(forecast) = forecaster.filter(|_| hears_all).map(|forecaster| forecaster.forecast(&loss)) else {
            if self.now > self.weather.clear_at + 4 * WATCHED {
                return self.violate(Promise::ItFinishes, format!("c{c} keeps leading, and does not hear every node"));
            }
            return self.after(SECOND, Self::ask_and_kill);
        };
        trace!(self, "{loss:?}: {forecast:?}");
        self.fault("machines hang for good", WATCHED);
        self.weather.ends_quorum = !forecast.has_quorum;
        self.weather.doomed = loss.nodes.iter().map(index).collect();
        for m in loss.nodes.iter().map(index) {
            self.power_off(m, End::Fault);
            (self.machines[m].powered, self.machines[m].unplugged) = (true, true);
            let until = if loss.with_devices { self.now + WATCHED } else { self.now };
            self.machines[m].devices.iter_mut().for_each(|device| device.dead_until = until);
        }
        let died = self.now;
        self.after(WATCHED, move |w| w.judge_forecast(&forecast, died));
    }

    /// An election starts every wait afresh, and no forecast counts on one. So this one follows the last proof.
    pub fn reelect_for_the_release(&mut self) {
        let is_proved = |&m: &usize| self.node(m).is_some_and(|node| node.current.is_proved());
        if self.weather.doomed.iter().all(is_proved) && std::mem::take(&mut self.weather.reelects) {
            self.after(Duration::ZERO, |w| w.elect_seat(0));
        }
    }

    fn judge_forecast(&mut self, forecast: &Forecast, died: Duration) {
        if forecast.has_quorum != self.effective_leader().is_some() {
            self.violate(Promise::ItFinishes, "the forecast was wrong about the quorum".into());
        }
        for (name, expected) in &forecast.nodes {
            let kind = match expected {
                Ok(prospect) => prospect.proof.into(),
                Err(hindrance) => format!("{hindrance:?}"),
            };
            self.tally.add("forecast", kind);
            if let Err(what) = self.compare(index(name), expected, died) {
                self.violate(Promise::ItFinishes, format!("{name} was forecast {expected:?}, and {what}"));
            }
        }
        self.finished = true;
    }

    fn compare(&self, m: usize, expected: &Result<Prospect, Hindrance>, died: Duration) -> Result<(), String> {
        let node = self.node(m).ok_or("is unknown")?;
        let (current, slack) = (&node.current, if self.weather.handicapped { SLACK + HANDOVER } else { SLACK });
        let proof =
            current.fence().map(|fence| (fence.proof.name(), Duration::from_millis(fence.at.0).saturating_sub(died)));
        let is_freed = current.phase() == Phase::Released && self.kubernetes.pods.iter().all(|pod| pod.machine != m);
        // Of two proofs that are due within moments of each other, either may come first.
        let by_lease = proof_wait(current.terms.lease, current.terms.watchdog).max(self.log.truth.silence_of(node));
        let is_race = |after: Duration| {
            node.has_trusted_level() && node.may_have_lease_proof() && by_lease.abs_diff(after) <= slack
        };
        let holds = match (expected, proof) {
            (Ok(prospect), Some((proof, after))) => {
                let is_on_time = after + 2 * SECOND >= prospect.after && after <= prospect.after + slack;
                is_freed && is_on_time && (proof == prospect.proof || is_race(after))
            }
            (Ok(_), None) => false,
            (Err(Hindrance::NoQuorum), _) => current.is_live(),
            (Err(Hindrance::Guard(guard)), _) => current.held() == Some(*guard),
            (Err(Hindrance::NoProof | Hindrance::TooFewGrantors), _) => current.awaits_proof(),
            // A forecast does not count on evidence that may just be had.
            (Err(Hindrance::NoEvidence), Some((_, after))) => {
                let gate_is_close = node.next_gate().is_some_and(|gate| gate.abs_diff(after) <= SECOND * 3);
                current.phase() == Phase::Fenced || is_race(after) || gate_is_close
            }
            (Err(Hindrance::NoEvidence | Hindrance::NoKubernetes), _) => current.phase() == Phase::Fenced,
        };
        let outcome = format!("is {:?}, held by {:?}, with the proof {proof:?}", current.phase(), current.held());
        if holds { Ok(()) } else { Err(outcome) }
    }
}
