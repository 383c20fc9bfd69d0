//! Gathering the grounds for the power and lease proofs, which race; and noticing a machine that runs on regardless.

use std::collections::BTreeMap;

use picket_spec::LevelId;

use super::{
    Leader, View,
    queries::{Revoked, Word},
};
use crate::{
    hearing::{self, LastHeard},
    mutant::Mutant,
    names::{Epoch, Name},
    proof::{
        lease::{self, Revocation, RevocationTimes},
        power,
    },
    rules::{Change, Culprit},
    state::{Incarnation, Node},
    terms::{GrantorId, majority},
    time::Instant,
};

/// What the grantors make of a machine that should have stopped.
pub(super) enum Heartbeats {
    Stopped(Vec<LastHeard>),
    /// They have stopped, but went on for a while after they should have.
    StoppedLate(Vec<LastHeard>),
    /// A grantor heard it lately, or has yet to answer.
    Unsettled,
    /// It ran on.
    GoOn,
}

/// Whose answers a proof waits for. One that cannot be reached counts as answered once its query has timed out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Await {
    Everyone,
    /// For a node that went silent by itself, and whose own BMC reads off. It may have been a grantor, and to wait for
    /// that one would double the time of its fence.
    Majorities,
}

impl Leader {
    pub(super) fn prove(&mut self, view: View, node: &Node) -> Option<Change> {
        if !node.current.may_need_proof() {
            return None;
        }
        let by_power = self.weigh_off_reading(view, node);
        by_power.or_else(|| node.current.awaits_proof().then(|| self.lease_proof(view, node))?)
    }

    /// A trusted level that read off, by itself or after a command, and when.
    pub(super) fn read_off(&self, node: &Node) -> Option<(LevelId, Instant)> {
        let epoch = node.current.epoch;
        let commanded = self.attempts.get(&epoch).and_then(|attempts| attempts.switched_off.clone());
        let found = node.current.seen_on.keys().filter_map(|level| {
            let look = self.devices.look(epoch, level).filter(|look| look.proves_ended(node))?;
            Some((level.clone(), look.returned))
        });
        commanded.into_iter().chain(found).find(|(level, _)| node.trusts(level))
    }

    /// A level can be caught lying whether or not its node is condemned.
    fn weigh_off_reading(&mut self, view: View, node: &Node) -> Option<Change> {
        let (current, (level, at)) = (&node.current, self.read_off(node)?);
        match self.heartbeats(view, current, at, Await::Everyone) {
            Heartbeats::Stopped(heard) => {
                let grounds = power::Grounds { level, read_ago: Some(view.now.since(at)), heard };
                current.awaits_proof().then_some(Change::ProvePower(grounds))
            }
            // That may have been a heartbeat that lay in a socket, so the level is only read again.
            Heartbeats::StoppedLate(_) => {
                self.devices.forget(current.epoch, &level);
                self.attempts.entry(current.epoch).and_modify(|attempts| attempts.switched_off = None);
                None
            }
            Heartbeats::Unsettled => None,
            Heartbeats::GoOn => Some(Change::Distrust(Culprit::Level(level))),
        }
    }

    fn lease_proof(&mut self, view: View, node: &Node) -> Option<Change> {
        let revoked = self.revocations(view, &node.current).filter(|_| node.may_have_lease_proof())?;
        let last_promise = |grantor: &GrantorId| revoked.get(grantor).map(|revoked| revoked.last_promise);
        let stopped_by = lease::stopped_by(node.current.in_force(), last_promise).filter(|&at| at <= view.now)?;
        let revocation = |(grantor, Revoked { at, last_promise })| {
            let (revoked_ago, last_promise_ago) = (view.now.since(at), view.now.since(last_promise));
            Revocation { grantor, times: Some(RevocationTimes { revoked_ago, last_promise_ago }) }
        };
        match self.heartbeats(view, &node.current, stopped_by, Await::Everyone) {
            Heartbeats::Stopped(heard) | Heartbeats::StoppedLate(heard) => Some(Change::ProveLease(lease::Grounds {
                revocations: revoked.into_iter().map(revocation).collect(),
                heard,
            })),
            Heartbeats::Unsettled => None,
            Heartbeats::GoOn => Some(Change::Distrust(Culprit::Watchdog)),
        }
    }

    /// Of the grantors that its terms name.
    fn revocations(&mut self, view: View, incarnation: &Incarnation) -> Option<BTreeMap<GrantorId, Revoked>> {
        // A fenced witness promises nothing more, and its next boot learns of this condemnation before it promises.
        let fenced = self.fenced_witnesses.entry(incarnation.epoch).or_default();
        for name in incarnation.in_force().flat_map(|terms| &terms.witnesses) {
            let Some(Node { current: witness, .. }) = view.state.nodes.get(name) else { continue };
            if witness.is_halted() {
                fenced.remove(name);
            } else if witness.is_proved() && !witness.restored {
                fenced.entry(name.clone()).or_insert(view.now);
            }
        }
        let answered = self.queries.revocations(incarnation.epoch)?;
        let earliest = |grantor: GrantorId| {
            let fenced = if let GrantorId::Witness(name) = &grantor { fenced.get(name) } else { None };
            let fenced = fenced.map(|&at| Revoked { at, last_promise: at });
            let revoked = answered.get(&grantor).copied().into_iter().chain(fenced).min_by_key(|by| by.last_promise)?;
            Some((grantor, revoked))
        };
        Some(incarnation.in_force().flat_map(|terms| terms.sets()).flatten().filter_map(earliest).collect())
    }

    /// Whether the grantors bear out that this machine stopped by `due`. Of one that has long been silent they have all
    /// been asked already, so this costs it nothing.
    pub(super) fn heartbeats(
        &mut self,
        view: View,
        incarnation: &Incarnation,
        due: Instant,
        wait: Await,
    ) -> Heartbeats {
        let words = self.queries.words(view, incarnation);
        let own = view.observer.heard(incarnation.epoch);
        let echoed_later = own.is_some_and(|own| own.echo > Some(due)) && !Mutant::Deaf.is_on();
        let heard = words.last_heard();
        let answered = |set: &[(Name, Word)]| match wait {
            _ if !set.iter().any(|(_, word)| word.is_awaited()) => true,
            Await::Majorities => set.iter().filter_map(|(_, word)| word.said()).count() >= majority(set.len()),
            Await::Everyone => false,
        };
        let period = own.map_or(view.timing.heartbeat, |own| own.period(view.timing));
        let heard_since = self.still_heard.remove(&incarnation.epoch).unwrap_or(view.now);

        if view.observer.was_stalled(view.timing, view.now) {
            Heartbeats::Unsettled
        } else if hearing::require_silence(&heard, period.saturating_mul(2)).is_err() || echoed_later {
            // An echo shows when it ran. Without one there is only an upper bound, so it must go on for a while.
            let goes_on = echoed_later || words.sent_after(heard_since.max(due) + view.timing.silence * 2);
            self.still_heard.insert(incarnation.epoch, heard_since);
            self.queries.ask_about(view, incarnation, !goes_on);
            if goes_on { Heartbeats::GoOn } else { Heartbeats::Unsettled }
        } else if answered(&words.coordinators) && answered(&words.witnesses) {
            let is_late = words.heard_after(due + period * 2) && !Mutant::Deaf.is_on();
            if is_late { Heartbeats::StoppedLate(heard) } else { Heartbeats::Stopped(heard) }
        } else {
            self.queries.ask_about(view, incarnation, true);
            Heartbeats::Unsettled
        }
    }

    /// For an incarnation that some coordinator has heard echo a time after its proof.
    pub(super) fn raise_alarm(&self, view: View, node: &Node) -> Option<(Epoch, Change)> {
        node.incarnations().find_map(|incarnation| {
            let proof = incarnation.fence().filter(|fence| !fence.is_halted() && !fence.forgotten)?.number;
            let contradicted = self.queries.contradicts(incarnation.epoch, proof)
                || view.observer.heard(incarnation.epoch).is_some_and(|heard| heard.contradicts() == Some(proof));
            contradicted.then_some((incarnation.epoch, Change::Alarm { proof }))
        })
    }
}
