//! Switching the power: level after level until one reads off, and back on after the release.

use std::time::Duration;

use super::{Device, Effect, Leader, NEVER, Pending, View, backoff};
use crate::{
    message::Member,
    names::{Epoch, Name},
    power::{Power, PowerError, Switch},
    spec::{AfterFence, Level},
    state::{Change, Command, Node, Phase, runs_on},
    terms::majority,
    time::Instant,
};

/// A control-plane node may be what the API needs to come back, so it is not kept off for longer than this.
const WITHOUT_API: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Attempts {
    pub node: Name,
    /// The last time at which an "off" may have been about to land.
    pub off_possible_at: Option<Instant>,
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
        let it = &node.current;
        if node.settings.fence.is_empty() && it.switched_off.is_empty() {
            return;
        }
        let plan = self.plan(view, node);
        let off_may_land = node.actions.iter().any(|it| it.switch == Switch::Off && view.clock < it.until);
        let resumed_at_cost = !it.switched_off.is_empty() && self.quorum_needs(view, name, node);
        let attempts = self.attempts.entry(it.epoch).or_insert_with(|| Attempts {
            node: name.clone(),
            off_possible_at: Some(view.now),
            running: false,
            returned: None,
            failures: 0,
            switch: Switch::Off,
            due: view.now,
            failed_at: None,
        });
        if off_may_land || attempts.running && attempts.switch == Switch::Off {
            attempts.off_possible_at = Some(view.now);
        }
        let Some((switch, levels)) = plan.filter(|(_, levels)| !levels.is_empty() && !attempts.running) else { return };
        if attempts.switch != switch {
            (attempts.switch, attempts.failures, attempts.failed_at, attempts.due) = (switch, 0, None, view.now);
        }
        let (round, level) = (attempts.failures / levels.len() as u32, attempts.failures as usize % levels.len());
        if let Some(at) = attempts.failed_at.take() {
            let pause = backoff(round, view.timing.heartbeat, Duration::from_secs(15));
            attempts.due = if level == 0 { at + pause } else { at };
        }
        // Commands that keep failing must not keep out the boot that would settle the matter.
        let mut claimants = view.observer.claimants_of(name, view.now);
        let rebooted = claimants.any(|new| new.claim.machine_id == it.machine_id && new.claim.boot_id != it.boot_id);
        let yields = rebooted && attempts.failures as usize >= levels.len();
        // An earlier leader may have lost its quorum by switching this host off, and someone has started it again. To
        // do the same would never end, so its new boot gets time to be the proof.
        let lately = |at: Instant| view.now.since(at) < view.timing.silence * 2;
        let awaits_boot = resumed_at_cost
            && switch == Switch::Off
            && attempts.failures == 0
            && attempts.off_possible_at.is_some_and(lately);
        if view.now < attempts.due || yields || awaits_boot || switch != Switch::Off && off_may_land {
            return;
        }

        let level = levels[level];
        if switch == Switch::Off {
            // Read first: a machine that someone else switched off is not the leader's to switch on again.
            let key = level.key();
            let since =
                if attempts.failures == 0 { attempts.due.back(view.timing.heartbeat * 2) } else { attempts.due };
            let Some(look) = self.devices.look(it.epoch, &key).filter(|look| look.returned >= since) else {
                return self.read_level(view, name, node, level, false);
            };
            let usable = look.reading().is_some_and(|reading| node.trusts(&key) || reading.power == Power::On);
            if !usable {
                return attempts.failed(view.now + Duration::from_nanos(1));
            }
            if !node.trusts(&key) {
                return;
            }
        }
        if self.attempts.values().filter(|it| it.running).count() >= view.state.spec.guards.max_concurrent as usize {
            return;
        }
        self.attempts.entry(it.epoch).and_modify(|attempts| attempts.running = true);
        let change = Change::BeginPower { switch, level: level.key(), timeout: level.timeout() };
        let command = Command::Change { node: name.clone(), epoch: it.epoch, change };
        self.busy.insert(Some(name.clone()), NEVER);
        // The deadline runs from before the proposal, so it has passed wherever the log's clock says that it has.
        let pending = Pending::BeginPower { epoch: it.epoch, device: view.device(name, node, level), switch };
        self.emit(pending, Effect::Propose(self.proposal(command, view.now, view.time)));
    }

    /// Whether this node hosts a coordinator, and the others that answer are no majority.
    fn quorum_needs(&self, view: View, name: &Name, node: &Node) -> bool {
        let members = &view.state.members;
        let answers = |member: &&Member| member.id == view.me.id || self.inquiries.answers(view, &member.name);
        let others = members.iter().filter(|member| !runs_on(member, name, node)).filter(answers).count();
        members.iter().any(|member| runs_on(member, name, node)) && others < majority(members.len())
    }

    /// What the power should do next, and the levels to try in turn.
    fn plan<'a>(&self, view: View, node: &'a Node) -> Option<(Switch, Vec<&'a Level>)> {
        let (it, levels) = (&node.current, node.settings.fence.iter());
        if it.halted {
            return None;
        }
        if it.phase == Phase::Condemned {
            return Some((Switch::Off, levels.filter(|level| !node.distrusted.contains(&level.key())).collect()));
        }
        // Last off, first on: a BMC has no power while its outlet is off.
        let ours: Vec<_> = levels.clone().rev().filter(|level| it.switched_off.contains(&level.key())).collect();
        if it.power_on.is_some() {
            return Some((Switch::On, if ours.is_empty() { levels.collect() } else { ours }));
        }
        let began = self.began.map_or(view.now, |(_, at)| at);
        let needed = node.is_control_plane() && self.kubernetes.unreached_for(began, view.now) >= WITHOUT_API;
        match node.settings.after_fence {
            _ if it.left_off || it.forgotten => None,
            AfterFence::Reboot if it.phase == Phase::Released || needed => Some((Switch::On, ours)),
            AfterFence::Replace if it.phase == Phase::Released && !it.replaced => {
                Some((Switch::Replace, levels.filter(|it| it.can_replace() && node.trusts(&it.key())).collect()))
            }
            _ => None,
        }
    }

    /// `action` is the index of the entry, if it was committed.
    pub(super) fn power_begun(&mut self, epoch: Epoch, device: Device, switch: Switch, action: Option<u64>) {
        match action {
            Some(action) => self.emit(Pending::Switch { epoch, action }, Effect::Switch { device, action, switch }),
            None => {
                self.attempts.entry(epoch).and_modify(|attempts| attempts.running = false);
            }
        }
    }

    pub(super) fn power_returned(&mut self, epoch: Epoch, action: u64, result: Result<(), PowerError>, now: Instant) {
        let Some(attempts) = self.attempts.get_mut(&epoch) else { return };
        if result.is_err() {
            attempts.failed(now);
        }
        if attempts.switch == Switch::Off {
            attempts.off_possible_at = Some(now);
        }
        (attempts.running, attempts.returned) = (false, Some((action, result)));
    }

    pub(super) fn end_power(&mut self, node: &Node) -> Option<Change> {
        let returned = &mut self.attempts.get_mut(&node.current.epoch)?.returned;
        returned.take_if(|(id, _)| !node.actions.iter().any(|action| action.id == *id && !action.returned));
        returned.clone().map(|(action, result)| Change::EndPower { action, result })
    }
}
