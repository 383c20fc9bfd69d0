//! Asking the other grantors what they have heard, and telling them to revoke.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Effect, Leader, Pending, View};
use crate::{
    message::{Inquiry, Peer, Silence, Testimony},
    names::{Epoch, Name},
    state::{Hearing, Incarnation, Node, Phase, State},
    terms::GrantorId,
    time::Instant,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Inquiries {
    peers: BTreeMap<Peer, Asked>,
    /// What this step wants to know about, and whether a decision waits on it.
    about: BTreeMap<Epoch, Vec<Name>>,
    urgent: bool,
    /// For each condemned incarnation, the latest that each revoking grantor's last promise can have been.
    revoked: BTreeMap<Epoch, BTreeMap<GrantorId, Instant>>,
    contradicted: BTreeSet<(Epoch, u64)>,
}

#[derive(Clone, Debug, Default)]
struct Asked {
    last: Option<Instant>,
    in_flight: Option<Vec<Epoch>>,
    /// The last finished inquiry: when it was sent, and what it was about.
    finished: Option<(Instant, BTreeSet<Epoch>)>,
    /// `None` if that inquiry failed.
    heard: Option<BTreeMap<Epoch, Silence>>,
}

/// What one peer has to say of one incarnation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Word {
    /// It has not been asked lately.
    Awaited,
    /// It was asked, and did not answer or does not know the incarnation.
    Absent,
    Said(Silence),
}

impl Word {
    pub fn said(self) -> Option<Silence> {
        if let Self::Said(silence) = self { Some(silence) } else { None }
    }
}

impl View<'_> {
    fn inquiry_timeout(&self) -> Duration {
        self.timing.heartbeat.saturating_mul(2).clamp(Duration::from_millis(250), Duration::from_secs(2))
    }

    /// Older testimony is not acted on: it may be from before a freeze.
    fn is_fresh(&self, asked: Instant) -> bool {
        self.now.since(asked) <= self.inquiry_timeout() * 2 + self.timing.heartbeat
    }
}

impl Inquiries {
    /// Asks the coordinators, and these witnesses, about an incarnation.
    pub fn ask_about(&mut self, epoch: Epoch, witnesses: Vec<Name>, urgent: bool) {
        self.about.entry(epoch).or_default().extend(witnesses);
        self.urgent |= urgent;
    }

    pub fn word(&self, view: View, peer: &Peer, epoch: Epoch) -> Word {
        let Some(Asked { finished: Some((asked, about)), heard, .. }) = self.peers.get(peer) else {
            return Word::Awaited;
        };
        match heard {
            _ if !view.is_fresh(*asked) || !about.contains(&epoch) => Word::Awaited,
            Some(heard) => heard.get(&epoch).map_or(Word::Absent, |silence| Word::Said(*silence)),
            None => Word::Absent,
        }
    }

    /// One word for each coordinator, this one's own included.
    pub fn coordinators(&self, view: View, epoch: Epoch) -> Vec<(Name, Word)> {
        let word = |id, name: &Name| match id == view.me.id {
            true => view.observer.silence(epoch, view.now).map_or(Word::Absent, Word::Said),
            false => self.word(view, &Peer::Coordinator(name.clone()), epoch),
        };
        view.state.members.iter().map(|member| (member.name.clone(), word(member.id, &member.name))).collect()
    }

    pub fn hearings(&self, view: View, it: &Incarnation) -> Vec<Hearing> {
        let coordinators = self.coordinators(view, it.epoch).into_iter().map(|(name, word)| (name, false, word));
        let witness = |name: Name| (name.clone(), true, self.word(view, &Peer::Witness(name), it.epoch));
        let hearing = |(name, witness, word): (Name, bool, Word)| {
            word.said().map(|silence| Hearing { name, witness, ago: silence.ever.then_some(silence.plain) })
        };
        coordinators.chain(witnesses_of(view.state, it).into_iter().map(witness)).filter_map(hearing).collect()
    }

    pub fn answers(&self, view: View, name: &Name) -> bool {
        let asked = self.peers.get(&Peer::Coordinator(name.clone()));
        asked.is_some_and(|it| it.heard.is_some() && it.finished.as_ref().is_some_and(|(at, _)| view.is_fresh(*at)))
    }

    pub fn contradicts(&self, epoch: Epoch, proof: u64) -> bool {
        self.contradicted.contains(&(epoch, proof))
    }

    pub fn revoking(&self) -> BTreeSet<Epoch> {
        self.revoked.keys().copied().collect()
    }

    pub fn revocations(&self, epoch: Epoch) -> Option<&BTreeMap<GrantorId, Instant>> {
        self.revoked.get(&epoch)
    }

    pub fn answered(&mut self, state: &State, peer: Peer, testimony: Option<Testimony>, now: Instant) {
        let testimony = testimony.filter(|testimony| match (&peer, &testimony.grantor) {
            (Peer::Coordinator(name), GrantorId::Coordinator(id)) => {
                state.members.iter().any(|member| member.id == *id && member.name == *name)
            }
            (Peer::Witness(name), GrantorId::Witness(said)) => {
                name == said && state.nodes.get(name).map(|node| node.current.epoch) == testimony.epoch
            }
            _ => false,
        });
        let asked = self.peers.entry(peer).or_default();
        asked.finished = asked.last.zip(asked.in_flight.take().map(BTreeSet::from_iter));
        asked.heard = testimony.as_ref().map(|testimony| testimony.heard.iter().copied().collect());
        let Some(Testimony { grantor, revoked, contradicted, .. }) = testimony else { return };
        self.contradicted.extend(contradicted);
        for (epoch, age) in revoked {
            // Counted back from the answer's arrival, so a slow answer only makes the promise look newer.
            if let Some(revocations) = self.revoked.get_mut(&epoch) {
                revocations.entry(grantor.clone()).or_insert(now.back(age));
            }
        }
    }
}

/// Those that it heartbeats to: the panel, and the witnesses of its own terms.
pub(super) fn witnesses_of(state: &State, it: &Incarnation) -> Vec<Name> {
    let named: BTreeSet<_> = it.in_force().flat_map(|terms| &terms.witnesses).chain(&state.panel).collect();
    named.into_iter().cloned().collect()
}

impl Leader {
    /// Sends what this step asked for. The coordinators are asked every heartbeat even with nothing to ask, which
    /// tells which of them answer, and fetches their alarms.
    pub(super) fn inquire(&mut self, view: View) {
        let Some(cluster) = view.state.cluster else { return };
        let Inquiries { about, urgent, revoked, contradicted, peers } = &mut self.inquiries;
        let (mut about, urgent) = (std::mem::take(about), std::mem::take(urgent));
        // An operator may be about to confirm these, which is refused while they are heard.
        let doubtful = |it: &&Incarnation| it.phase == Phase::Condemned || it.halted;
        for it in view.state.nodes.values().flat_map(Node::incarnations).filter(doubtful) {
            about.entry(it.epoch).or_default();
        }
        let blank = || Inquiry { cluster, about: Vec::new(), revoke: Vec::new() };
        let mut questions: BTreeMap<Peer, Inquiry> = BTreeMap::new();
        for member in &view.state.members {
            let about = about.keys().copied().collect();
            questions.insert(Peer::Coordinator(member.name.clone()), Inquiry { about, ..blank() });
        }
        for (epoch, witnesses) in about {
            for name in witnesses {
                questions.entry(Peer::Witness(name)).or_insert_with(blank).about.push(epoch);
            }
        }

        let mut before = std::mem::take(revoked);
        for it in view.state.nodes.values().map(|node| &node.current).filter(|it| it.phase == Phase::Condemned) {
            let done = revoked.entry(it.epoch).or_insert(before.remove(&it.epoch).unwrap_or_default());
            let coordinators = view.state.members.iter();
            let coordinators =
                coordinators.map(|it| (GrantorId::Coordinator(it.id), Peer::Coordinator(it.name.clone())));
            let witnesses = witnesses_of(view.state, it).into_iter();
            let witnesses = witnesses.map(|name| (GrantorId::Witness(name.clone()), Peer::Witness(name)));
            for (_, peer) in coordinators.chain(witnesses).filter(|(grantor, _)| !done.contains_key(grantor)) {
                questions.entry(peer).or_insert_with(blank).revoke.push(it.epoch);
            }
        }
        contradicted.retain(|(epoch, _)| view.observer.heard(*epoch).is_some());
        peers.retain(|peer, asked| {
            questions.contains_key(peer) || asked.in_flight.is_some() || asked.last.is_some_and(|at| view.is_fresh(at))
        });

        for (peer, inquiry) in questions {
            let asked = self.inquiries.peers.entry(peer.clone()).or_default();
            let eager = urgent || !inquiry.revoke.is_empty() && asked.heard.is_some();
            let pause = if eager { crate::observer::Observer::period(view.timing) / 2 } else { view.timing.heartbeat };
            if asked.in_flight.is_some() || asked.last.is_some_and(|last| view.now < last + pause) {
                continue;
            }
            let addresses = match &peer {
                Peer::Coordinator(name) => {
                    view.state.members.iter().find(|it| it.name == *name).map(|it| &it.addresses)
                }
                Peer::Witness(name) => view.state.nodes.get(name).map(|node| &node.current.facts.addresses),
            };
            (asked.last, asked.in_flight) = (Some(view.now), Some(inquiry.about.clone()));
            let (addresses, deadline) = (addresses.cloned().unwrap_or_default(), view.now + view.inquiry_timeout());
            self.emit(Pending::Inquiry(peer.clone()), Effect::Inquire { peer, addresses, inquiry, deadline });
        }
    }
}
