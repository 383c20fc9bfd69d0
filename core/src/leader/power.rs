//! Switching the power: level after level until one reads off, and back on after the release.

use std::time::Duration;

use picket_spec::{AfterFence, Level, LevelId};

use super::{Device, Effect, Leader, Pending, Topic, View, backoff, restarts::Restarts};
use crate::{
    message::Member,
    names::{Epoch, Name},
    power::{Power, PowerError, Switch, SwitchError},
    rules::{Change, Command},
    state::{Node, Phase, Stage},
    terms::majority,
    time::Instant,
};

/// A control-plane node may be what the API needs to come back, so it is not kept off for longer than this.
const WITHOUT_API: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Attempts {
    pub node: Name,
    /// The last time at which a command that ends a boot may have been about to land.
    pub end_possible_at: Option<Instant>,
    /// The level that a command last read back as off, and when.
    pub switched_off: Option<(LevelId, Instant)>,
    running: bool,
    /// A result that is not yet in the log.
    returned: Option<(u64, Result<(), PowerError>)>,
    /// Failed attempts at the current kind of switch. It also picks the level.
    failures: u32,
    switch: Switch,
    /// When the current attempt may begin.
    due: Instant,
    /// When the last attempt failed, if the pause after it is not yet worked out.
    failed_at: Option<Instant>,
    restarts: Restarts,
    /// The last level to have its turn was passed over, since the machine may be booting.
    pub awaits_restart: bool,
}

impl Attempts {
    pub fn is_running(&self) -> bool {
        self.running
    }

    fn failed(&mut self, now: Instant) {
        (self.failures, self.failed_at) = (self.failures.wrapping_add(1), Some(now));
    }
}

impl Leader {
    pub(super) fn drive_power(&mut self, view: View, name: &Name, node: &Node) {
        let current = &node.current;
        if node.settings.fence.is_empty() && !node.was_told_to_end() {
            return;
        }
        let plan = self.plan(view, name, node);
        let off_may_land = node.actions.iter().any(|action| action.switch == Switch::Off && view.clock < action.until);
        let resumed_at_cost = !current.switched_off().is_empty() && self.quorum_needs(view, name, node);
        let attempts = self.attempts.entry(current.epoch).or_insert_with(|| Attempts {
            node: name.clone(),
            end_possible_at: Some(view.now),
            switched_off: None,
            running: false,
            returned: None,
            failures: 0,
            switch: Switch::Off,
            due: view.now,
            failed_at: None,
            restarts: Restarts::default(),
            awaits_restart: false,
        });
        let end_may_land = node.actions.iter().any(|action| action.switch.ends_a_boot() && view.clock < action.until);
        if end_may_land || attempts.running && attempts.switch.ends_a_boot() {
            attempts.end_possible_at = Some(view.now);
        }
        let Some((switch, levels)) = plan.filter(|(_, levels)| !levels.is_empty() && !attempts.running) else { return };
        if attempts.switch != switch {
            (attempts.switch, attempts.failures, attempts.failed_at, attempts.due) = (switch, 0, None, view.now);
        }
        let (round, level) = (attempts.failures / levels.len() as u32, attempts.failures as usize % levels.len());
        if let Some(at) = attempts.failed_at.take() {
            // While an "on" may land no operator can confirm, so one that keeps failing must leave gaps.
            let blocks = switch == Switch::On && node.command_may_land(view.clock);
            let gap = if blocks { levels[level].timeout() * 4 } else { Duration::ZERO };
            // A retired node's instance has most likely been deleted, and will never start.
            let longest = Duration::from_secs(if node.is_retired() { 3600 } else { 15 });
            let pause = backoff(round, view.timing.heartbeat, gap.max(longest));
            attempts.due = if level == 0 { at + pause } else { at };
        }
        // Commands that keep failing must not keep out the boot that would settle the matter.
        let mut claimants = view.observer.claimants_of(name, view.now);
        let claimed = claimants.any(|claimant| claimant.is_other_boot_of(current) || current.is_proved());
        let yields = claimed && attempts.failures as usize >= levels.len();
        // An earlier leader may have lost its quorum by switching this host off, and someone has started it again. To
        // do the same would never end, so its new boot gets time to be the proof.
        let lately = |at: Instant| view.now.since(at) < view.timing.silence * 2;
        let awaits_boot = resumed_at_cost
            && switch == Switch::Off
            && attempts.failures == 0
            && attempts.end_possible_at.is_some_and(lately);
        if view.now < attempts.due || yields || awaits_boot || switch != Switch::Off && off_may_land {
            return;
        }

        let level = levels[level];
        if switch == Switch::Off {
            // Read first: a machine that someone else switched off is not the leader's to switch on again.
            let id = level.id();
            let since =
                if attempts.failures == 0 { attempts.due.back(view.timing.heartbeat * 2) } else { attempts.due };
            let Some(look) = self.devices.look(current.epoch, &id).filter(|look| look.returned >= since) else {
                return self.read_level(view, name, node, level, false);
            };
            let usable = look.power(node).is_some_and(|power| node.trusts(&id) || *power == Power::On);
            attempts.awaits_restart = attempts.restarts.may_be_booting(view, node, &id);
            if !usable || attempts.awaits_restart {
                return attempts.failed(view.now + Duration::from_nanos(1));
            }
            if !node.trusts(&id) {
                return;
            }
        }
        if !self.may_force(view, name, node, switch, level.id()) {
            return;
        }
        if self.attempts.values().filter(|attempts| attempts.running).count()
            >= view.state.spec.guards.max_concurrent as usize
        {
            return;
        }
        self.attempts.entry(current.epoch).and_modify(|attempts| attempts.running = true);
        let change = Change::BeginPower { switch, level: level.id(), timeout: level.timeout() };
        let command = Command::Change { node: name.clone(), epoch: current.epoch, change };
        self.proposing.begin(Topic::Node(name.clone()));
        // The deadline runs from before the proposal, so it has passed wherever the log's clock says that it has.
        let pending = Pending::BeginPower { epoch: current.epoch, device: view.device(name, node, level), switch };
        self.emit(pending, Effect::Propose(self.proposal(command, view.now, view.time)));
    }

    /// Whether this node hosts a coordinator, and the others that answer are no majority.
    fn quorum_needs(&self, view: View, name: &Name, node: &Node) -> bool {
        let members = &view.state.cluster.members;
        let (hosted, others): (Vec<&Member>, Vec<&Member>) =
            members.iter().partition(|member| node.hosts(name, member));
        let answering = others.into_iter().filter(|member| self.queries.answers(view, member)).count();
        !hosted.is_empty() && answering < majority(members.len())
    }

    /// What the power should do next, and the levels to try in turn.
    fn plan<'a>(&self, view: View, name: &Name, node: &'a Node) -> Option<(Switch, Vec<&'a Level>)> {
        let (current, levels) = (&node.current, node.settings.fence.iter());
        if current.is_halted() {
            return None;
        }
        if current.awaits_proof() {
            // A level that reads off waits for the heartbeats to stop. If they go on it is distrusted, and the next tried.
            let usable = levels.filter(|level| !node.distrusted.contains(&level.id())).collect();
            return self.read_off(node).is_none().then_some((Switch::Off, usable));
        }
        // Last off, first on: a BMC has no power while its outlet is off.
        let ours: Vec<_> = levels.clone().rev().filter(|level| current.switched_off().contains(&level.id())).collect();
        if current.power_on.is_some() {
            return Some((Switch::On, if ours.is_empty() { levels.collect() } else { ours }));
        }
        if self.needs_off_as_evidence(view, name, node) {
            return Some((Switch::Off, levels.filter(|level| node.trusts(&level.id())).collect()));
        }
        let began = self.began.map_or(view.now, |(_, at)| at);
        let needed = node.is_control_plane() && self.kubernetes.unreached_for(began, view.now) >= WITHOUT_API;
        match node.settings.after_fence {
            _ if current.is_left_off() || current.is_forgotten() || view.state.is_short_of(node, Stage::Out) => None,
            AfterFence::Reboot if current.phase() == Phase::Released || needed => Some((Switch::On, ours)),
            AfterFence::Replace if current.phase() == Phase::Released && !current.is_replaced() => Some((
                Switch::Replace,
                levels.filter(|level| level.can_replace() && node.trusts(&level.id())).collect(),
            )),
            _ => None,
        }
    }

    /// `action` is the number of the decision, if it was committed.
    pub(super) fn power_begun(&mut self, epoch: Epoch, device: Device, switch: Switch, action: Option<u64>) {
        match action {
            Some(action) => {
                let pending = Pending::Switch { epoch, action, level: device.level.id() };
                self.emit(pending, Effect::Switch { device, action, switch });
            }
            None => {
                self.attempts.entry(epoch).and_modify(|attempts| attempts.running = false);
            }
        }
    }

    pub(super) fn power_returned(
        &mut self,
        epoch: Epoch,
        action: u64,
        level: LevelId,
        result: Result<(), SwitchError>,
        now: Instant,
    ) {
        let Some(attempts) = self.attempts.get_mut(&epoch) else { return };
        if result.is_err() {
            attempts.failed(now);
        }
        if attempts.switch.ends_a_boot() {
            attempts.end_possible_at = Some(now);
        }
        if attempts.switch == Switch::Off {
            if let Err(failure) = &result {
                attempts.restarts.off_failed(&level, failure, now);
            }
            attempts.switched_off = result.is_ok().then_some((level, now));
        }
        attempts.running = false;
        attempts.returned = Some((action, result.map_err(|failure| failure.error)));
    }

    pub(super) fn end_power(&mut self, node: &Node) -> Option<Change> {
        let attempts = self.attempts.get_mut(&node.current.epoch)?;
        attempts.switched_off.take_if(|(level, _)| !node.trusts(level));
        // In format 1 this entry is itself the proof, so it waits for that.
        if attempts.switched_off.is_some() && node.current.awaits_proof() {
            return None;
        }
        let returned = &mut attempts.returned;
        returned.take_if(|(id, _)| !node.actions.iter().any(|action| action.id == *id && !action.returned));
        returned.clone().map(|(action, result)| Change::EndPower { action, result })
    }
}
