//! From Admitted to Condemned, unless a guard holds.

use std::collections::BTreeSet;

use super::{
    CondemnRequest, GuardInputs, HealthSummary, Refusal,
    draft::{Draft, Subject},
    guards::{HOUR, is_over_hourly_limit},
    refusal::require,
};
use crate::{
    hearing::LastHeard,
    names::{Epoch, Name},
    proof::power::{self, Trust},
    state::{Condemnation, Guard, Kind, Life, Reason, ReleaseStage},
};

impl Draft<'_> {
    pub(super) fn condemn(&mut self, requests: Vec<CondemnRequest>, health: &HealthSummary) -> Result<(), Refusal> {
        let mut inputs = GuardInputs::count(self.state, health);
        let mut outcome = Ok(());
        for request in requests {
            outcome = self.condemn_one(request, &mut inputs);
        }
        outcome
    }

    fn condemn_one(&mut self, request: CondemnRequest, inputs: &mut GuardInputs) -> Result<(), Refusal> {
        let CondemnRequest { node: name, epoch, reason, force, read_off, heard } = request;
        let (state, clock) = (&*self.state, self.state.clock);
        let node = state.node_in(&name, epoch)?;
        if let Reason::Requested { by } = &reason
            && node.current.awaits_proof()
            && node.current.was_condemned_as_absent()
        {
            self.subject(&name)?.insist(by);
            return Ok(());
        }
        require(node.current.is_live(), Refusal::NotLive)?;
        let proof = match read_off {
            Some(grounds) => {
                let trust = node.trust(&grounds.level);
                require(trust != Ok(Trust::Unverified), Refusal::Unverified)?;
                Some(power::prove(grounds, trust, &state.spec.timing)?)
            }
            None => require(reason != Reason::Off, Refusal::Unverified).map(|()| None)?,
        };

        if let Some(guard) = inputs.guard(state, &name, node, &reason, clock).filter(|_| !force) {
            match reason {
                Reason::Requested { by } => self.subject(&name)?.refuse_request(&by, guard)?,
                _ => self.hold(&name, epoch, Some(guard)),
            }
            return Err(Refusal::Held(guard));
        }

        inputs.take_out(state, &name, node);
        let too_often = !force && is_over_hourly_limit(state, node, clock) && !node.settings.fence.is_empty();
        let mut subject = self.subject(&name)?;
        subject.count_condemnation();
        subject.condemn(reason, heard, too_often);
        if let Some(proof) = proof {
            subject.fence(proof, ReleaseStage::Pending);
        }
        Ok(())
    }

    pub(super) fn hold(&mut self, name: &Name, epoch: Epoch, guard: Option<Guard>) {
        let Some(mut subject) = self.subject(name).ok().filter(|subject| subject.node.current.epoch == epoch) else {
            return;
        };
        let Ok(admitted) = subject.admitted() else { return };
        let before = std::mem::replace(&mut admitted.held, guard);
        if let Some(guard) = guard.filter(|_| before != guard) {
            subject.journal.note_with(Kind::Held, guard.name(), guard.to_string());
        }
    }
}

impl Subject<'_> {
    fn refuse_request(&mut self, by: &str, guard: Guard) -> Result<(), Refusal> {
        if self.admitted()?.refused.replace(guard) != Some(guard) {
            self.journal.note_with(Kind::Held, guard.name(), format!("{by} asked for a fence, but {guard}"));
        }
        Ok(())
    }

    /// No grace holds back the fence of a node that someone has asked for.
    fn insist(&mut self, by: &str) {
        let reason = Reason::Requested { by: by.into() };
        self.journal.note_with(Kind::Condemned, reason.name(), format!("requested by {by}, so force waits no longer"));
        if let Some(condemnation) = self.node.current.condemnation_mut() {
            condemnation.reason = reason;
        }
    }

    pub(super) fn count_condemnation(&mut self) {
        self.node.condemned_at.retain(|&at| self.clock.since(at) < HOUR);
        self.node.condemned_at.push(self.clock);
    }

    pub(super) fn condemn(&mut self, reason: Reason, heard: Vec<LastHeard>, left_off: bool) {
        let detail = match &reason {
            Reason::Silent => "a majority of the coordinators stopped hearing it".into(),
            Reason::Off => "it missed two heartbeats, and its power reads off".into(),
            Reason::Unhealthy { what } => what.clone(),
            Reason::Requested { by } => format!("requested by {by}"),
        };
        self.journal.note_with(Kind::Condemned, reason.name(), detail);
        if left_off {
            let times = self.node.condemned_at.len();
            let detail = format!("condemned {times} times in an hour, so it stays off until `picket power-on`");
            self.journal.note_with(Kind::LeftOff, Guard::MaxPerHour.name(), detail);
        }
        let condemnation =
            Condemnation { reason, at: self.journal.time, heard, switched_off: BTreeSet::new(), left_off };
        self.node.current.life = Life::Condemned(Box::new(condemnation));
        self.node.current.power_on = None;
    }
}
