//! What an agent makes of the answers to its heartbeats.

use super::{Agent, keeper::Standing};
use crate::{
    grantor::{Grantor, Revocations},
    message::{Answer, Assignment, Origin, Peer, Verdict},
    names::{Name, Nonce},
    terms::{GrantorId, Mode, Terms},
    time::Instant,
};

impl Agent {
    pub fn answered(&mut self, from: &Peer, answer: Answer, now: Instant) {
        let Answer { sent, verdict, origin, assignment, revocations } = answer;
        if sent > now {
            return;
        }
        let (reached, armed, admission) = (self.reaches(now), self.memory.terms.armed(), self.admission());
        let grantor = match (from, &origin) {
            (Peer::Coordinator(name), Some(origin)) => {
                self.note_origin(name, sent, origin);
                GrantorId::Coordinator(origin.id)
            }
            (Peer::Coordinator(_), None) => return,
            (Peer::Witness(name), _) => GrantorId::Witness(name.clone()),
        };
        if sent >= self.admitted_at && self.assignment().is_some() {
            self.take_verdict(grantor, verdict, sent);
            if let (Some(revocations), Verdict::Promise) = (revocations, verdict) {
                self.grantor.merge(&revocations);
                self.memory.revocations = self.grantor.record().clone();
                self.memory.may_witness = true;
            }
        }
        if let (Some(assignment), Some(origin)) = (assignment, origin) {
            self.assigned(*assignment, &origin, now);
        }
        self.take_up_offer(now);
        if armed || admission != self.admission() {
            self.stopping = self.stopping.map(|_| now);
        }
        let earned = self.memory.terms.lease_until(|grantor| self.promises.get(grantor).copied());
        self.memory.lease_until = self.memory.lease_until.max(earned);
        self.news |= self.reaches(now) > reached;
    }

    fn note_origin(&mut self, name: &Name, sent: Instant, origin: &Origin) {
        let known = self.origins.get(name);
        if known.is_none_or(|(newest, _)| *newest <= sent) {
            self.news |= self.assignment().is_none() && known.is_none_or(|(_, old)| old.holder != origin.holder);
            self.origins.insert(name.clone(), (sent, origin.clone()));
        }
    }

    fn take_verdict(&mut self, grantor: GrantorId, verdict: Verdict, sent: Instant) {
        let stopped = self.assignment().is_some_and(|assignment| assignment.stopped);
        match (verdict, grantor) {
            (Verdict::Promise, grantor) => {
                let newest = self.promises.entry(grantor).or_insert(sent);
                *newest = sent.max(*newest);
            }
            // A witness cannot tell a stopped incarnation that was forgotten from one that was condemned.
            (Verdict::Revoked, GrantorId::Witness(_)) if stopped => {}
            (Verdict::Revoked, _) => self.memory.revoked = true,
            (Verdict::Forgotten, GrantorId::Coordinator(_)) => self.leave(),
            (Verdict::Unknown | Verdict::Forgotten, _) => {}
        }
    }

    fn leave(&mut self) {
        let memory = &mut self.memory;
        (memory.assignment, memory.terms, memory.lease_until) = (None, Terms::default(), None);
        (memory.revoked, memory.may_witness) = (false, false);
        self.standing = Standing { obeyed: None, ..self.standing };
        self.promises.clear();
        self.news = true;
    }

    fn assigned(&mut self, new: Assignment, origin: &Origin, now: Instant) {
        match self.assignment() {
            Some(old) if old.admission == new.admission => {
                if new.revision <= old.revision {
                    return;
                }
            }
            old if new.admission.nonce == self.memory.nonce && (old.is_none() || self.may_move_to(origin)) => {
                self.leave();
                // Another cluster's epochs mean nothing here. Within one cluster the record is fetched again before
                // the next promise, and by then it holds all that this one does.
                self.grantor = Grantor::new(Revocations::default(), now);
                self.refused.clear();
                self.last_sent.clear();
                self.memory.revocations = Revocations::default();
                self.memory.nonce = Nonce(self.memory.nonce.0.wrapping_add(1));
                self.origins.retain(|_, (_, other)| other.cluster == origin.cluster);
                self.admitted_at = Instant(now.0.saturating_add(1));
            }
            // A late claim, from a process that lost its memory before this one did, was admitted after this one's.
            // That left the terms unarmed, and nothing that this agent reports counts until it has claimed again.
            Some(Assignment { admission, revision, .. })
                if (admission.cluster, admission.epoch) == (new.admission.cluster, new.admission.epoch)
                    && *revision < new.revision
                    && !self.memory.revoked =>
            {
                return self.leave();
            }
            _ => return,
        }
        // Terms in force can differ from the offer that was taken up: the log adds the measured timeout to them.
        if new.terms.serial >= self.memory.terms.serial && new.terms != self.memory.terms {
            self.obey(new.terms.clone());
        }
        self.memory.may_witness &= !new.stopped;
        self.earlier_stop &= new.stopped;
        if new.may_start && !self.memory.revoked {
            self.memory.gate_opened.get_or_insert(now);
        }
        self.memory.assignment = Some(new);
        self.news = true;
    }

    /// Unarmed terms are taken up at once. Armed ones wait for a lease that is good under them.
    fn take_up_offer(&mut self, now: Instant) {
        let offer = self.assignment().and_then(|assignment| assignment.offer.as_ref());
        let Some(offer) = offer.filter(|offer| offer.serial > self.memory.terms.serial) else { return };
        let lease = offer.lease_until(|grantor| self.promises.get(grantor).copied());
        let safe = !offer.armed() || lease.is_some_and(|until| now + offer.lease / 2 < until);
        if safe && !self.gave_up_stopping() {
            self.obey(offer.clone());
        }
    }

    /// Drops the lease that the old terms gave.
    fn obey(&mut self, terms: Terms) {
        self.memory.lease_until = terms.lease_until(|grantor| self.promises.get(grantor).copied());
        self.memory.watchdog_may_run |= terms.mode != Mode::Off;
        self.memory.terms = terms;
    }
}
