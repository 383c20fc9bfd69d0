//! Decisions about the power. Each command is committed before it is sent, and its result afterwards.

use std::time::Duration;

use picket_spec::LevelId;

use super::{Refusal, draft::Subject, refusal::require};
use crate::{
    power::{PowerError, Switch, attribute},
    proof::{Unproved, power::LevelIdentity},
    state::{Action, Kind, Phase},
    time::with_drift,
};

impl Subject<'_> {
    pub(super) fn see_on(&mut self, level: LevelId, identity: LevelIdentity) -> Result<(), Refusal> {
        require(self.node.current.fence().is_none(), Refusal::AlreadyFenced)?;
        self.node.current.seen_on.insert(level, identity);
        Ok(())
    }

    pub(super) fn ask_for_power(&mut self, by: String) -> Result<(), Refusal> {
        require(!self.node.settings.fence.is_empty(), Refusal::NoDevice)?;
        require(!self.node.current.awaits_proof(), Refusal::BeingFenced)?;
        require(!self.node.current.is_halted(), Refusal::Halted)?;
        self.node.current.power_on = Some(by);
        Ok(())
    }

    fn may_switch(&self, switch: Switch, level: &LevelId) -> Result<(), Refusal> {
        let incarnation = &self.node.current;
        require(!incarnation.is_halted(), Refusal::Halted)?;
        match switch {
            Switch::Off => require(incarnation.may_be_switched_off(), Refusal::NotCondemned)?,
            Switch::Replace => require(incarnation.phase() == Phase::Released, Refusal::NotReleased)?,
            Switch::On => {
                let ours = incarnation.is_proved() && incarnation.switched_off().contains(level);
                let wanted = ours && !incarnation.is_left_off() || incarnation.power_on.is_some();
                return require(wanted, Refusal::NotOursToSwitchOn);
            }
        }
        self.node.trust(level).map_err(Unproved::from)?;
        Ok(())
    }

    pub(super) fn begin_power(&mut self, switch: Switch, level: LevelId, timeout: Duration) -> Result<(), Refusal> {
        self.may_switch(switch, &level)?;
        if let (Switch::On, Some(fence)) = (switch, self.node.current.fence_mut()) {
            fence.drop_confirmation();
        }
        let first = switch == Switch::Off
            && self
                .node
                .current
                .condemnation_mut()
                .is_some_and(|condemned| condemned.switched_off.insert(level.clone()));
        if first {
            self.journal.note(Kind::PoweringOff, format!("through {}", self.node.level_name(&level)));
        }
        let actions = &mut self.node.actions;
        actions.retain(|action| self.clock < action.until);
        // Whatever becomes of an earlier action on this level, this one may switch it off too.
        actions.iter_mut().filter(|earlier| earlier.level == level).for_each(|earlier| earlier.first = false);
        let until = self.clock + with_drift(timeout);
        actions.push(Action { id: self.number, switch, level, until, first, returned: false });
        Ok(())
    }

    /// An "off" that succeeded is no proof yet: that needs the grantors' word too.
    pub(super) fn end_power(&mut self, id: u64, result: Result<(), PowerError>) -> Result<(), Refusal> {
        let at = self.node.actions.iter().position(|action| action.id == id).ok_or(Refusal::UnknownAction)?;
        let action = self.node.actions[at].clone();
        if result.as_ref().is_err_and(|error| error.may_land) {
            self.node.actions[at].returned = true;
        } else {
            self.node.actions.remove(at);
        }
        match result {
            Ok(()) => self.power_switched(&action),
            Err(error) => self.power_failed(action, &error),
        }
        Ok(())
    }

    fn power_switched(&mut self, Action { switch, level, .. }: &Action) {
        let name = self.node.level_name(level);
        let incarnation = &mut self.node.current;
        incarnation.power_errors.remove(level);
        match switch {
            Switch::Off => {}
            Switch::On => {
                let asked = incarnation.power_on.as_ref().map_or(String::new(), |by| format!(", as {by} asked"));
                self.journal.note(Kind::PoweredOn, format!("through {name}{asked}"));
                if let Some(condemnation) = incarnation.condemnation_mut() {
                    condemnation.switched_off.remove(level);
                    condemnation.left_off &= !condemnation.switched_off.is_empty();
                }
                if incarnation.switched_off().is_empty() {
                    incarnation.power_on = None;
                }
            }
            Switch::Replace => {
                incarnation.fence_mut().into_iter().for_each(|fence| fence.replaced = true);
                self.journal.note(Kind::Replaced, format!("through {name}"));
            }
        }
    }

    fn power_failed(&mut self, Action { level, first, .. }: Action, error: &PowerError) {
        let cause = attribute(&self.node.level_name(&level), &error.cause);
        if let Some(condemnation) = self.node.current.condemnation_mut().filter(|_| first && !error.may_land) {
            condemnation.switched_off.remove(&level);
        }
        // Retries go on for ever, and must not flush the history.
        if self.node.current.power_errors.insert(level, cause.clone()).is_none() {
            self.journal.note(Kind::PowerFailed, cause);
        }
    }
}
