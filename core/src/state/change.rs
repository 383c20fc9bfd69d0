//! Changes to one incarnation: its terms, its release, and what operators say of it.

use super::{
    Change, Incarnation, Kind, Node, Phase, Proof, Reason, Refusal, State,
    event::Journal,
    fencing::{self, fence},
    require,
};
use crate::{
    message::Acknowledgement,
    names::{Epoch, Name},
    power::Switch,
    release::{Evidence, Release},
    terms::{Mode, Terms},
};

impl State {
    pub(super) fn change(&mut self, name: &Name, epoch: Epoch, change: Change) -> Result<(), Refusal> {
        let (index, clock) = (self.applied, self.clock);
        let witness_moved = matches!(change, Change::Facts(_)) && self.panel.contains(name);
        let (node, mut journal) = self.open(name)?;
        journal.epoch = Some(epoch);
        let outlives_epoch = matches!(change, Change::Alarm { .. } | Change::Released | Change::Evicted);
        require(outlives_epoch || node.current.epoch == epoch)?;
        let it = &mut node.current;
        match change {
            Change::Facts(facts) => {
                require(it.is_live())?;
                (it.facts, it.watchdog_error) = (*facts, None);
            }
            Change::Offer(terms) => {
                let measured = it.terms.mode != Mode::Off
                    && (it.terms.timeout, it.terms.watchdog) == (terms.timeout, terms.watchdog)
                    && !terms.watchdog.is_zero();
                let may_arm = measured && !terms.coordinators.is_empty();
                require(it.is_running() && it.offer.is_none() && (may_arm || !terms.armed()))?;
                it.offer = Some(Terms { serial: index, ..terms });
            }
            Change::Acknowledge(acknowledgement) => acknowledge(it, acknowledgement, &mut journal)?,
            Change::Settle => it.settled = true,
            Change::Stop => {
                require(it.is_running() && it.in_force().all(|terms| terms.mode == Mode::Off) && it.offer.is_none())?;
                it.stopped = Some(clock);
                journal.note(Kind::Stopped, "the agent stopped cleanly");
            }
            Change::Start => {
                require(it.is_live() && it.stopped.take().is_some())?;
                journal.note(Kind::Started, "the agent started again");
            }
            Change::SeenOn { level, matches } => {
                require(it.phase < Phase::Fenced)?;
                it.seen_on.insert(level, matches);
            }

            Change::BeginPower { switch, level, timeout } => {
                fencing::begin_power(node, switch, level, timeout, (index, clock), &mut journal)?;
            }
            Change::EndPower { action, result } => fencing::end_power(node, action, result, index, &mut journal)?,
            Change::Fence(proof) => {
                let sound = match &proof {
                    Proof::Power { level } => node.trusts(level),
                    Proof::Lease { .. } => it.is_armed(),
                    Proof::Reboot { .. } | Proof::Manual { .. } => false,
                };
                require(sound && node.current.phase == Phase::Condemned)?;
                fence(&mut node.current, proof, index, &mut journal);
            }
            Change::Alarm { proof } => fencing::alarm(node, epoch, proof, &mut journal)?,

            Change::BeginRelease(release) => begin_release(it, release, &mut journal)?,
            Change::Released => {
                let it = incarnation(node, epoch, Phase::Releasing)?;
                (it.phase, it.released_at) = (Phase::Released, Some(journal.time));
                let pods = it.release.as_ref().map_or(0, |release| release.pods.len());
                journal.note(Kind::Released, format!("pods removed: {pods}"));
            }
            Change::NothingToRelease => {
                require(it.phase == Phase::Fenced && !it.halted)?;
                (it.phase, it.released_at, it.evicted, it.closed) = (Phase::Released, Some(journal.time), true, true);
                journal.note(Kind::Released, "there was nothing to do in Kubernetes");
            }
            Change::Evicted => incarnation(node, epoch, Phase::Released)?.evicted = true,
            Change::Lifted => {
                require(it.is_live() && node.past.iter().all(|old| old.phase != Phase::Releasing))?;
                node.past.iter_mut().for_each(|old| old.closed = true);
                journal.note(Kind::Lifted, "the Node is back, and Picket's taints are lifted");
            }

            Change::Confirm { by } => {
                let waking = node.actions.iter().any(|action| action.switch == Switch::On && clock < action.until);
                refuse(waking, "a command to switch it on may still land; try again in a moment")?;
                confirm(node, by, index, &mut journal);
            }
            Change::Trust { by } => {
                refuse(node.distrusted.is_empty(), "none of its devices is distrusted")?;
                for level in std::mem::take(&mut node.distrusted) {
                    // What it showed before it was mended counts for nothing.
                    it.seen_on.remove(&level);
                    journal.note(Kind::Trusted, format!("{by} trusts {level} again"));
                }
            }
            Change::PowerOn { by } => {
                refuse(node.settings.fence.is_empty(), "the spec gives this node no power device")?;
                refuse(it.phase == Phase::Condemned, "it is being fenced; wait for the proof")?;
                refuse(it.halted, "it ran after its proof; check the machine, then run `picket confirm`")?;
                it.power_on = Some(by);
            }
            Change::Forget { by } => {
                let ended = node.has_ended();
                let it = &mut node.current;
                let why = "it may still be running; stop its agent cleanly, or fence it, or `picket confirm` it first";
                refuse(!ended && !it.forgotten, why)?;
                it.forgotten = true;
                journal.note(Kind::Forgotten, format!("{by} had it forgotten"));
            }
        }
        node.current.revision = index;
        if node.is_retired() {
            self.drop_old_retired();
        }
        if witness_moved {
            self.directory_revision = index;
        }
        Ok(())
    }
}

fn refuse(when: bool, why: &str) -> Result<(), Refusal> {
    if when { Err(Refusal::NotAllowed(why.into())) } else { Ok(()) }
}

fn incarnation(node: &mut Node, epoch: Epoch, phase: Phase) -> Result<&mut Incarnation, Refusal> {
    node.incarnations_mut().find(|it| it.epoch == epoch && it.phase == phase && !it.halted).ok_or(Refusal::Stale)
}

/// Condemned freezes the terms, so this is refused from then on.
fn acknowledge(it: &mut Incarnation, acknowledgement: Acknowledgement, journal: &mut Journal) -> Result<(), Refusal> {
    let Acknowledgement { serial, watchdog } = acknowledgement;
    let offer = it.offer.clone().filter(|offer| it.is_live() && offer.serial == serial).ok_or(Refusal::Stale)?;
    let before = it.terms.mode;
    it.terms = match (offer.mode, watchdog) {
        (Mode::Lease, watchdog) => {
            require(watchdog.is_ok_and(|real| real <= offer.watchdog))?;
            offer
        }
        (Mode::Hang, Ok(watchdog)) => Terms { watchdog: watchdog.max(offer.timeout), ..offer },
        (Mode::Off, Ok(_)) => offer,
        (_, Err(cause)) => {
            journal.note_with(Kind::Watchdog, "off", format!("the watchdog cannot be used: {cause}"));
            it.watchdog_error = Some(cause);
            Terms { serial, ..Terms::default() }
        }
    };
    it.offer = None;
    match (before == it.terms.mode || it.watchdog_error.is_some(), it.terms.mode) {
        (true, _) => {}
        (_, Mode::Lease) => journal.note_with(Kind::Watchdog, "lease", "armed: the machine resets without a lease"),
        (_, Mode::Hang) => journal.note_with(Kind::Watchdog, "hang", "the machine resets only if it hangs"),
        (_, Mode::Off) => journal.note_with(Kind::Watchdog, "off", "disarmed"),
    }
    Ok(())
}

/// Only for the current incarnation: once a later boot is admitted, its kubelet deals with the pods.
fn begin_release(it: &mut Incarnation, release: Release, journal: &mut Journal) -> Result<(), Refusal> {
    require(it.phase == Phase::Fenced && !it.halted)?;
    let why = match &release.evidence {
        Evidence::PowerOff => "the power read off again after the mark".into(),
        Evidence::BootGate => "the mark ended before any boot gate could open".into(),
        Evidence::Operator(by) => format!("{by} vouched that the machine is off"),
        Evidence::BootId => "after the mark, the Node showed no later boot".into(),
    };
    journal.note_with(Kind::Releasing, release.evidence.name(), format!("{why}; pods marked: {}", release.pods.len()));
    (it.phase, it.release) = (Phase::Releasing, Some(release));
    Ok(())
}

/// An operator's word that the machine has stopped. It overrides every guard.
fn confirm(node: &mut Node, by: String, index: u64, journal: &mut Journal) {
    // While an alarm stands, the word is about the boot that raised it, and not about a later one that now runs.
    let alarmed = node.incarnations().any(|it| it.halted);
    if !alarmed && node.current.phase < Phase::Fenced {
        let it = &mut node.current;
        if it.phase == Phase::Admitted {
            fencing::sentence(it, Reason::Requested { by: by.clone() }, Vec::new(), journal);
        }
        return fence(it, Proof::Manual { by }, index, journal);
    }
    let current = node.current.epoch;
    for it in node.incarnations_mut().filter(|it| it.halted || !alarmed && it.epoch == current) {
        (it.halted, it.vouched, journal.epoch) = (false, Some(by.clone()), Some(it.epoch));
        it.fence.iter_mut().for_each(|fence| fence.index = index);
        journal.note(Kind::Confirmed, format!("{by} confirmed that it has stopped"));
    }
}
