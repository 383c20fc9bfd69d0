//! From Admitted to Fenced: condemnations, power actions, proofs and alarms.

use std::time::Duration;

use super::{
    Action, Census, Charge, Condemnation, Fence, Guard, Hearing, Incarnation, Kind, Node, Phase, Proof, Reason,
    Refusal, State, Survey, event::Journal, guards::HOUR, require,
};
use crate::{
    names::{Epoch, Name},
    power::{PowerError, Switch, attribute},
    time::{LogTime, with_drift},
};

impl State {
    /// Each charge stands or falls alone. The outcome is that of the last.
    pub(super) fn condemn(&mut self, charges: Vec<Charge>, survey: &Survey) -> Result<(), Refusal> {
        let mut census = Census::take(self, survey);
        let mut outcome = Ok(());
        for charge in charges {
            outcome = self.judge(charge, &mut census);
        }
        outcome
    }

    fn judge(&mut self, charge: Charge, census: &mut Census) -> Result<(), Refusal> {
        let Charge { node: name, epoch, reason, force, level, hearings } = charge;
        let (index, clock) = (self.applied, self.clock);
        let node = self.node(&name)?;
        require(node.current.epoch == epoch && node.current.is_live())?;
        // Only a device that is known to be this machine's may condemn it.
        let identified = |level: &String| node.trusts(level) && node.current.seen_on.get(level) == Some(&true);
        require(level.as_ref().map_or(reason != Reason::Off, identified))?;

        if let Some(guard) = census.guard(self, &name, node, &reason, clock).filter(|_| !force) {
            if let Reason::Requested { by } = reason {
                let (node, mut journal) = self.open(&name)?;
                if node.current.refused.replace(guard) != Some(guard) {
                    journal.note_with(Kind::Held, guard.name(), format!("{by} asked for a fence, but {guard}"));
                }
            } else {
                self.hold(&name, epoch, Some(guard));
            }
            return Err(Refusal::Held(guard));
        }

        census.take_out(self, &name, node);
        let too_often = !force && self.is_over_hourly_limit(node, clock) && !node.settings.fence.is_empty();
        let (node, mut journal) = self.open(&name)?;
        node.condemned_at.retain(|&at| clock.since(at) < HOUR);
        node.condemned_at.push(clock);
        sentence(&mut node.current, reason, hearings, &mut journal);
        if too_often {
            node.current.left_off = true;
            let times = node.condemned_at.len();
            let detail = format!("condemned {times} times in an hour, so it stays off until `picket power-on`");
            journal.note_with(Kind::LeftOff, Guard::MaxPerHour.name(), detail);
        }
        if let Some(level) = level {
            fence(&mut node.current, Proof::Power { level }, index, &mut journal);
        }
        Ok(())
    }

    pub(super) fn hold(&mut self, name: &Name, epoch: Epoch, guard: Option<Guard>) {
        let Ok((Node { current: it, .. }, mut journal)) = self.open(name) else { return };
        if it.epoch == epoch && it.is_live() && it.held != guard {
            it.held = guard;
            if let Some(guard) = guard {
                journal.note_with(Kind::Held, guard.name(), guard.to_string());
            }
        }
    }
}

pub(super) fn sentence(it: &mut Incarnation, reason: Reason, hearings: Vec<Hearing>, journal: &mut Journal) {
    let detail = match &reason {
        Reason::Silent => "a majority of the coordinators stopped hearing it".into(),
        Reason::Off => "it missed two heartbeats, and its power reads off".into(),
        Reason::Unhealthy { what } => what.clone(),
        Reason::Requested { by } => format!("requested by {by}"),
    };
    journal.note_with(Kind::Condemned, reason.name(), detail);
    (it.phase, it.held, it.refused, it.power_on) = (Phase::Condemned, None, None, None);
    it.condemnation = Some(Condemnation { reason, at: journal.time, hearings });
}

pub(super) fn fence(it: &mut Incarnation, proof: Proof, index: u64, journal: &mut Journal) {
    let detail = match &proof {
        Proof::Power { level } => format!("{level} read off"),
        Proof::Lease { revoked_by } => {
            format!("{} grantors revoked its lease, and its watchdog has had time to fire", revoked_by.len())
        }
        Proof::Reboot { boot_id } => format!("the same machine is now in boot {boot_id}"),
        Proof::Manual { by } => format!("{by} confirmed that it is off"),
    };
    journal.note_with(Kind::Fenced, proof.name(), detail);
    (it.phase, it.held, it.fence) = (Phase::Fenced, None, Some(Fence { proof, at: journal.time, index }));
}

pub(super) fn begin_power(
    node: &mut Node,
    switch: Switch,
    level: String,
    timeout: Duration,
    (id, clock): (u64, LogTime),
    journal: &mut Journal,
) -> Result<(), Refusal> {
    let it = &node.current;
    require(match switch {
        Switch::Off => it.phase == Phase::Condemned && node.trusts(&level),
        Switch::Replace => it.phase == Phase::Released && !it.halted && node.trusts(&level),
        Switch::On => {
            let ours = it.phase >= Phase::Fenced && it.switched_off.contains(&level) && !it.left_off;
            !it.halted && (ours || it.power_on.is_some())
        }
    })?;
    if switch == Switch::On && it.phase == Phase::Fenced {
        (node.current.woken, node.current.vouched) = (true, None);
    }
    let first = switch == Switch::Off && node.current.switched_off.insert(level.clone());
    if first {
        journal.note(Kind::PoweringOff, format!("through {level}"));
    }
    node.actions.retain(|action| clock < action.until);
    // Whatever becomes of an earlier action on this level, this one may switch it off too.
    node.actions.iter_mut().filter(|earlier| earlier.level == level).for_each(|earlier| earlier.first = false);
    node.actions.push(Action { id, switch, level, until: clock + with_drift(timeout), first, returned: false });
    Ok(())
}

pub(super) fn end_power(
    node: &mut Node,
    id: u64,
    result: Result<(), PowerError>,
    index: u64,
    journal: &mut Journal,
) -> Result<(), Refusal> {
    let at = node.actions.iter().position(|action| action.id == id).ok_or(Refusal::Stale)?;
    let Action { switch, level, first, .. } = node.actions[at].clone();
    let may_land = result.as_ref().is_err_and(|error| error.may_land);
    if may_land {
        node.actions[at].returned = true;
    } else {
        node.actions.remove(at);
    }
    let trusted = node.trusts(&level);
    let it = &mut node.current;
    match (switch, result) {
        (_, Err(PowerError { cause, .. })) => {
            if first && !may_land {
                it.switched_off.remove(&level);
            }
            // Retries go on for ever, and must not flush the history.
            let cause = attribute(&level, &cause);
            if it.power_errors.insert(level, cause.clone()).is_none() {
                journal.note(Kind::PowerFailed, cause);
            }
        }
        (Switch::Off, Ok(())) => {
            it.power_errors.remove(&level);
            if it.phase == Phase::Condemned && trusted {
                fence(it, Proof::Power { level }, index, journal);
            }
        }
        (Switch::On, Ok(())) => {
            it.power_errors.remove(&level);
            it.switched_off.remove(&level);
            let by = it.power_on.as_ref().map_or(String::new(), |by| format!(", as {by} asked"));
            journal.note(Kind::PoweredOn, format!("through {level}{by}"));
            if it.switched_off.is_empty() {
                (it.power_on, it.left_off) = (None, false);
            }
        }
        (Switch::Replace, Ok(())) => {
            it.power_errors.remove(&level);
            it.replaced = true;
            journal.note(Kind::Replaced, format!("through {level}"));
        }
    }
    Ok(())
}

pub(super) fn alarm(node: &mut Node, epoch: Epoch, proof: u64, journal: &mut Journal) -> Result<(), Refusal> {
    let contradicted = |it: &&mut Incarnation| {
        it.epoch == epoch && !it.halted && it.fence.as_ref().is_some_and(|fence| fence.index == proof)
    };
    let it = node.incarnations_mut().find(contradicted).ok_or(Refusal::Stale)?;
    (it.halted, it.vouched) = (true, None);
    let mut detail = "it ran after its proof, so its release is halted until `picket confirm`".to_owned();
    if let Some(Fence { proof: Proof::Power { level }, .. }) = it.fence.clone() {
        detail += &format!("; {level} is no longer trusted");
        node.distrusted.insert(level);
    }
    journal.note(Kind::Alarm, detail);
    Ok(())
}
