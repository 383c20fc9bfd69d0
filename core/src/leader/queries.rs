//! Asking the other grantors what they have heard, and telling them to revoke.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Effect, Leader, Nodes, Pending, View, lone_words::LoneWords};
use crate::{
    coordinator::Coordinator,
    hearing::LastHeard,
    message::{Inquiry, Member, Peer, Silence, Testimony},
    names::{Epoch, Name},
    observer::Observer,
    reach::Reach,
    state::{Incarnation, ReleaseStage, State},
    terms::{GrantorId, majority},
    time::Instant,
    version::Build,
};

#[derive(Clone, Debug, Default)]
pub(super) struct PeerQueries {
    peers: BTreeMap<Peer, Asked>,
    /// What this step wants to know about, with the witnesses to ask, and whether a decision waits on it.
    about: BTreeMap<Epoch, Vec<Name>>,
    urgent: bool,
    /// For each condemned incarnation.
    revoked: BTreeMap<Epoch, BTreeMap<GrantorId, Revoked>>,
    contradicted: BTreeSet<(Epoch, u64)>,
    lone_words: LoneWords,
}

#[derive(Clone, Debug, Default)]
struct Asked {
    last: Option<Instant>,
    in_flight: Option<Vec<Epoch>>,
    /// The last finished query: when it was sent, and what it was about.
    finished: Option<(Instant, BTreeSet<Epoch>)>,
    /// `None` if that query failed.
    heard: Option<BTreeMap<Epoch, Silence>>,
    /// When the first query was sent of those that it has answered without a break.
    answering_since: Option<Instant>,
    /// From its last answer.
    build: Option<Build>,
    reach: Option<Reach>,
    stopping: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Revoked {
    pub at: Instant,
    /// The latest that it can have been.
    pub last_promise: Instant,
}

/// What one grantor has to say of one incarnation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Word {
    /// It has not been asked lately.
    Awaited,
    /// It was asked, and did not answer or does not know the incarnation.
    Absent,
    /// It answered some time after `asked`.
    Said { silence: Silence, asked: Instant },
}

/// What came of the last query to a coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Staying,
    Stopping,
    Away,
}

/// What every grantor has to say of one incarnation.
pub(super) struct Words {
    /// This coordinator's own is among them.
    pub coordinators: Vec<(Name, Word)>,
    pub witnesses: Vec<(Name, Word)>,
    /// From [`LoneWords`].
    standing: Vec<LastHeard>,
    heard_alone: Option<Instant>,
}

impl Word {
    pub fn said(self) -> Option<Silence> {
        if let Self::Said { silence, .. } = self { Some(silence) } else { None }
    }

    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Awaited)
    }
}

impl Words {
    pub fn all(&self) -> impl Iterator<Item = Word> {
        self.coordinators.iter().chain(&self.witnesses).map(|(_, word)| *word)
    }

    /// For certain, however long the answers took.
    pub fn heard_after(&self, at: Instant) -> bool {
        let says_so = |word| match word {
            Word::Said { silence, asked } => silence.ever && asked.back(silence.plain) > at,
            Word::Awaited | Word::Absent => false,
        };
        self.heard_alone > Some(at) || self.all().any(says_so)
    }

    /// As [`Self::heard_after`], but a heartbeat that was held up counts from when it was sent.
    pub fn sent_after(&self, at: Instant) -> bool {
        self.all().any(|word| match word {
            Word::Said { silence, asked } => {
                silence.ever && asked.back(silence.since_sent.unwrap_or(silence.plain)) > at
            }
            Word::Awaited | Word::Absent => false,
        })
    }

    pub fn last_heard(&self) -> Vec<LastHeard> {
        let said = |witness| {
            move |(name, word): &(Name, Word)| {
                word.said().map(|silence| LastHeard {
                    name: name.clone(),
                    witness,
                    ago: silence.ever.then_some(silence.plain),
                })
            }
        };
        let fresh =
            self.coordinators.iter().filter_map(said(false)).chain(self.witnesses.iter().filter_map(said(true)));
        fresh.chain(self.standing.iter().cloned()).collect()
    }
}

impl View<'_> {
    fn query_timeout(&self) -> Duration {
        self.timing.heartbeat.saturating_mul(2).clamp(Duration::from_millis(250), Duration::from_secs(2))
    }

    /// Older testimony is not acted on: it may be from before a freeze.
    fn is_fresh(&self, asked: Instant) -> bool {
        self.now.since(asked) <= self.query_timeout() * 2 + self.timing.heartbeat
    }
}

impl PeerQueries {
    /// Asks the coordinators and its witnesses about an incarnation.
    pub fn ask_about(&mut self, view: View, incarnation: &Incarnation, urgent: bool) {
        let witnesses = || view.state.witnesses_of(incarnation).into_iter().cloned().collect();
        self.about.entry(incarnation.epoch).or_insert_with(witnesses);
        self.urgent |= urgent;
    }

    pub fn word(&self, view: View, peer: &Peer, epoch: Epoch) -> Word {
        let Some(Asked { finished: Some((asked, about)), heard, .. }) = self.peers.get(peer) else {
            return Word::Awaited;
        };
        match heard {
            _ if !view.is_fresh(*asked) || !about.contains(&epoch) => Word::Awaited,
            Some(heard) => heard.get(&epoch).map_or(Word::Absent, |&silence| Word::Said { silence, asked: *asked }),
            None if self.was_in_touch(view, *asked) => Word::Absent,
            None => Word::Awaited,
        }
    }

    /// Whether a majority of the coordinators was answering at this time. A leader that is cut off for a moment gets no
    /// answers either, and must not take that to mean that nobody hears a node.
    fn was_in_touch(&self, view: View, at: Instant) -> bool {
        let spans = |asked: &Asked| {
            asked.answering_since.is_some_and(|since| since <= at) && asked.finished.iter().any(|(last, _)| at <= *last)
        };
        let answered = |member: &&Member| {
            member.id == view.me.id || self.peers.get(&Peer::Coordinator(member.name.clone())).is_some_and(spans)
        };
        let members = &view.state.cluster.members;
        members.iter().filter(answered).count() >= majority(members.len())
    }

    /// One word for each coordinator, this one's own included.
    pub fn coordinators(&self, view: View, epoch: Epoch) -> Vec<(Name, Word)> {
        let own = |silence| Word::Said { silence, asked: view.now };
        let word = |member: &Member| match member.id == view.me.id {
            true => view.observer.silence(epoch, view.now).map_or(Word::Absent, own),
            false => self.word(view, &Peer::Coordinator(member.name.clone()), epoch),
        };
        view.state.cluster.members.iter().map(|member| (member.name.clone(), word(member))).collect()
    }

    pub fn words(&self, view: View, incarnation: &Incarnation) -> Words {
        let epoch = incarnation.epoch;
        let witness = |name: &Name| (name.clone(), self.word(view, &Peer::Witness(name.clone()), epoch));
        let is_grantor = |peer: &Peer| grantors(view.state, incarnation).any(|(_, grantor)| grantor == *peer);
        let is_away = |peer: &Peer| !is_grantor(peer) || self.word(view, peer, epoch).said().is_none();
        Words {
            coordinators: self.coordinators(view, epoch),
            witnesses: view.state.witnesses_of(incarnation).into_iter().map(witness).collect(),
            standing: self.lone_words.standing(view, epoch, is_away),
            heard_alone: self.lone_words.latest(epoch),
        }
    }

    pub fn answers(&self, view: View, member: &Member) -> bool {
        let answered = |asked: &Asked| asked.heard.is_some() && asked.finished.iter().any(|(at, _)| view.is_fresh(*at));
        member.id == view.me.id || self.peers.get(&Peer::Coordinator(member.name.clone())).is_some_and(answered)
    }

    /// `None` until it has been asked.
    pub fn presence(&self, member: &Member) -> Option<Presence> {
        let asked = self.peers.get(&Peer::Coordinator(member.name.clone())).filter(|asked| asked.finished.is_some())?;
        Some(match asked.heard {
            None => Presence::Away,
            Some(_) if asked.stopping => Presence::Stopping,
            Some(_) => Presence::Staying,
        })
    }

    pub fn build_of(&self, member: &Member) -> Option<&Build> {
        self.peers.get(&Peer::Coordinator(member.name.clone()))?.build.as_ref()
    }

    pub fn reach_of(&self, member: &Member) -> Option<&Reach> {
        self.peers.get(&Peer::Coordinator(member.name.clone()))?.reach.as_ref()
    }

    pub fn contradicts(&self, epoch: Epoch, proof: u64) -> bool {
        self.contradicted.contains(&(epoch, proof))
    }

    pub fn contradicted_epochs(&self) -> impl Iterator<Item = Epoch> {
        self.contradicted.iter().map(|(epoch, _)| *epoch)
    }

    pub fn revocations(&self, epoch: Epoch) -> Option<&BTreeMap<GrantorId, Revoked>> {
        self.revoked.get(&epoch)
    }

    pub fn answered(&mut self, me: &Coordinator, peer: Peer, testimony: Option<Testimony>, now: Instant) {
        let state = &me.state;
        let testimony = testimony.filter(|testimony| match (&peer, &testimony.grantor) {
            (Peer::Coordinator(name), GrantorId::Coordinator(id)) => {
                state.cluster.member(*id).is_some_and(|member| member.name == *name)
            }
            (Peer::Witness(name), GrantorId::Witness(said)) => {
                name == said && state.nodes.get(name).map(|node| node.current.epoch) == testimony.epoch
            }
            _ => false,
        });
        let asked = self.peers.entry(peer.clone()).or_default();
        asked.finished = asked.last.zip(asked.in_flight.take().map(BTreeSet::from_iter));
        asked.heard = testimony.as_ref().map(|testimony| testimony.heard.iter().copied().collect());
        asked.answering_since = asked.answering_since.or(asked.last).filter(|_| testimony.is_some());
        let Some(Testimony { grantor, heard, revoked, contradicted, build, stopping, reach, .. }) = testimony else {
            return;
        };
        self.lone_words.answered(me, &peer, asked.last.unwrap_or(now), &heard);
        asked.build = Some(build);
        asked.stopping = stopping;
        asked.reach = reach;
        self.contradicted.extend(contradicted);
        for (epoch, age) in revoked {
            // Counted back from the answer's arrival, so a slow answer only makes the promise look newer.
            if let Some(revocations) = self.revoked.get_mut(&epoch) {
                revocations.entry(grantor.clone()).or_insert(Revoked { at: now, last_promise: now.back(age) });
            }
        }
    }

    /// What this step has to ask of each peer. The coordinators are asked even with nothing to ask, which tells which
    /// of them answer, and fetches their alarms.
    fn questions(&mut self, view: View, nodes: &Nodes, blank: &Inquiry) -> BTreeMap<Peer, Inquiry> {
        let mut questions: BTreeMap<Peer, Inquiry> = BTreeMap::new();
        let mut revoked_before = std::mem::take(&mut self.revoked);
        for incarnation in nodes.iter().flat_map(|(_, node)| node.incarnations()) {
            if must_be_unheard(incarnation) {
                self.ask_about(view, incarnation, false);
            }
            if incarnation.awaits_proof() {
                let done = revoked_before.remove(&incarnation.epoch).unwrap_or_default();
                for (_, peer) in grantors(view.state, incarnation).filter(|(grantor, _)| !done.contains_key(grantor)) {
                    questions.entry(peer).or_insert_with(|| blank.clone()).revoke.push(incarnation.epoch);
                }
                self.revoked.insert(incarnation.epoch, done);
            }
        }

        let about = std::mem::take(&mut self.about);
        for member in &view.state.cluster.members {
            let peer = Peer::Coordinator(member.name.clone());
            questions.entry(peer).or_insert_with(|| blank.clone()).about.extend(about.keys());
        }
        for (epoch, witnesses) in about {
            for name in witnesses {
                questions.entry(Peer::Witness(name)).or_insert_with(|| blank.clone()).about.push(epoch);
            }
        }
        questions
    }
}

/// No proof, confirmation or release goes ahead while such a one is heard.
pub(super) fn must_be_unheard(incarnation: &Incarnation) -> bool {
    let is_pending = incarnation.release_stage().is_some_and(ReleaseStage::is_pending);
    incarnation.awaits_proof() || incarnation.is_halted() || is_pending
}

fn grantors<'a>(state: &'a State, incarnation: &'a Incarnation) -> impl Iterator<Item = (GrantorId, Peer)> {
    let coordinator = |member: &Member| (GrantorId::Coordinator(member.id), Peer::Coordinator(member.name.clone()));
    let witness = |name: &Name| (GrantorId::Witness(name.clone()), Peer::Witness(name.clone()));
    state.cluster.members.iter().map(coordinator).chain(state.witnesses_of(incarnation).into_iter().map(witness))
}

fn addresses(state: &State, peer: &Peer) -> Vec<String> {
    let mut members = state.cluster.members.iter();
    let known = match peer {
        Peer::Coordinator(name) => members.find(|member| member.name == *name).map(|member| &member.addresses),
        Peer::Witness(name) => state.nodes.get(name).map(|node| &node.current.facts.addresses),
    };
    known.cloned().unwrap_or_default()
}

impl Leader {
    /// Sends what this step asked for: once a heartbeat, and more often while a decision waits on it.
    pub(super) fn query_peers(&mut self, view: View, nodes: &Nodes) {
        let Some(cluster) = view.state.cluster.id else { return };
        let may_stop = self.permits_stops(view);
        let blank = Inquiry { cluster, about: Vec::new(), revoke: Vec::new(), may_stop, wants: Vec::new() };
        let questions = self.queries.questions(view, nodes, &blank);
        let urgent = std::mem::take(&mut self.queries.urgent);
        self.queries.contradicted.retain(|(epoch, _)| view.observer.heard(*epoch).is_some());
        self.queries.peers.retain(|peer, asked| {
            questions.contains_key(peer) || asked.in_flight.is_some() || asked.last.is_some_and(|at| view.is_fresh(at))
        });

        for (peer, mut inquiry) in questions {
            let asked = self.queries.peers.entry(peer.clone()).or_default();
            inquiry.may_stop &= asked.stopping && asked.heard.is_some();
            let eager = urgent || (asked.stopping || !inquiry.revoke.is_empty()) && asked.heard.is_some();
            let pause = if eager { Observer::period(view.timing) / 2 } else { view.timing.heartbeat };
            if asked.in_flight.is_some() || asked.last.is_some_and(|last| view.now < last + pause) {
                continue;
            }
            (asked.last, asked.in_flight) = (Some(view.now), Some(inquiry.about.clone()));
            if let Peer::Coordinator(_) = peer {
                inquiry.wants.clone_from(&self.handover.wants);
            }
            let (addresses, deadline) = (addresses(view.state, &peer), view.now + view.query_timeout());
            self.emit(Pending::Query(peer.clone()), Effect::Inquire { peer, addresses, inquiry, deadline });
        }
    }
}
