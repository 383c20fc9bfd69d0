//! A pair: its two boxes never both go on alone, and no committed entry is lost.
//!
//! The core's own [`right`] says when a box may go on alone. Raft and the log's rules are restated here. There is no time,
//! so a reading may be acted on however late, and either box may lose its power or its process between any two steps.
//!
//! A state holds only what the two logs do not agree on yet, and numbers its boots, terms and absences from zero. So there
//! are finitely many, and they cover any number of takeovers and returns.

mod log;

use picket_core::{
    names::Epoch,
    pair::right::{Footing, Right, Vote, may_be_current, right},
    state::Stage,
};
use stateright::{Model, Property};

use self::log::{Away, Entry, Log};
use super::Prepare;
use crate::pair::Voters;

/// Beyond that of the last entry that both know to be committed.
const MOST_TERMS: u8 = 3;

pub struct Pairing {
    votes: [[Vote; 5]; 2],
    prepare: Prepare,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Half {
    is_off: bool,
    /// The one that runs, or that ran last.
    boot: u8,
    term: u8,
    leads: bool,
    log: Log,
    /// The peer's boot that was the latest in this log when this process read the peer off.
    read_off: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    halves: [Half; 2],
    /// An entry was dropped by a box that knew it to be committed.
    has_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// By a fault, a shutdown or the peer's command.
    LosePower,
    Boot,
    Crash,
    ReadPeerOff,
    GoAlone,
    /// An operator says that the peer is off, and has not gone on alone.
    Confirm,
    Elect,
    /// The peer gets this leader's next entry.
    Replicate,
    Commit,
    /// The peer hears what this leader has committed.
    Announce,
    Admit(usize),
    HandOver(usize),
    Advance,
    Promote,
    Form,
}

/// Numbers them from zero, in the same order.
fn renumber<'a>(numbers: impl Iterator<Item = &'a mut u8>) {
    let numbers: Vec<_> = numbers.collect();
    let used = numbers.iter().fold(0_u32, |used, number| used | 1 << **number);
    numbers.into_iter().for_each(|number| *number = (used & ((1 << *number) - 1)).count_ones() as u8);
}

impl Site {
    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.halves.iter_mut().flat_map(|half| half.log.entries_mut())
    }

    fn tidy(mut self) -> Option<Self> {
        let second = |half: &Half| half.log.committed().get(1).copied();
        while second(&self.halves[0]).is_some() && second(&self.halves[0]) == second(&self.halves[1]) {
            self.halves.iter_mut().for_each(|half| half.log.drop_first());
        }
        let first_term = self.halves[0].log.entries()[0].term;
        self.entries().for_each(|entry| entry.term -= first_term);
        self.halves.iter_mut().for_each(|half| half.term -= first_term);
        renumber(self.entries().filter_map(|entry| Some(&mut entry.away.as_mut()?.number)));
        for b in 0..2 {
            let [own, peer] = self.halves.get_disjoint_mut([b, 1 - b]).expect("a pair has two boxes");
            let entries = own.log.entries_mut().iter_mut().chain(peer.log.entries_mut());
            renumber(entries.map(|entry| &mut entry.admitted[b]).chain([&mut own.boot]).chain(&mut peer.read_off));
        }
        self.halves.iter().all(|half| half.term <= MOST_TERMS).then_some(self)
    }

    fn is_alone(&self, b: usize) -> bool {
        self.halves[b].log.last().voters == Voters::Only(b as u8)
    }

    fn has_lost_an_entry(&self) -> bool {
        let [one, other] = self.halves.each_ref().map(|half| half.log.committed());
        let lacks = |b: usize| !self.halves[b].log.entries().starts_with(self.halves[1 - b].log.committed());
        let differ = !one.starts_with(other) && !other.starts_with(one);
        self.has_lost || differ || (0..2).any(|b| self.is_alone(b) && lacks(b))
    }
}

impl Half {
    /// `entry` with `who` left behind, by a decision that neither log has had.
    fn leaving_behind(&self, peer: &Self, who: usize, entry: Entry) -> Entry {
        let absences = self.log.entries().iter().chain(peer.log.entries()).filter_map(|entry| entry.away);
        let number = absences.map(|away| away.number + 1).max().unwrap_or_default();
        Entry { away: Some(Away { who: who as u8, number, stage: Stage::Parting }), ..entry }
    }

    /// The entry that this leader would append. It has one in flight at a time.
    fn decide(&self, peer: &Self, b: usize, step: Step) -> Option<Entry> {
        let last = Some(self.log.last()).filter(|_| self.leads && !self.log.has_tail())?;
        let has_caught_up = last.away.is_some_and(|away| away.stage == Stage::CaughtUp);
        let both_vote = !matches!(last.voters, Voters::Only(_)) && (last.away.is_none() || has_caught_up);
        match step {
            Step::Admit(who) => {
                let mut admitted = last.admitted;
                admitted[who] = if who == b { self.boot } else { peer.boot };
                Some(Entry { admitted, ..last }).filter(|entry| *entry != last)
            }
            Step::HandOver(who) => both_vote.then(|| self.leaving_behind(peer, who, last)),
            Step::Advance => {
                let away = last.away.filter(|away| usize::from(away.who) != b)?;
                // The box that returns acts on each stage once it knows it to be committed.
                let has_acted = peer.log.last_committed().away == Some(away);
                let stage = match away.stage {
                    Stage::Parting if last.voters == Voters::Only(b as u8) => Stage::Out,
                    Stage::Out if has_acted => Stage::Joining,
                    Stage::Joining if has_acted => Stage::CaughtUp,
                    _ => return None,
                };
                Some(Entry { away: Some(Away { stage, ..away }), ..last })
            }
            Step::Promote => match last.voters {
                Voters::Only(only) if has_caught_up => Some(Entry { voters: Voters::Joint(only), ..last }),
                Voters::Joint(_) => Some(Entry { voters: Voters::Both, ..last }),
                _ => None,
            },
            _ => (both_vote && has_caught_up).then_some(Entry { away: None, ..last }),
        }
    }

    fn go_alone(&mut self, peer: &Self, b: usize) -> Option<()> {
        (self.term, self.leads, self.read_off) = (self.term + 1, false, None);
        // The command and the membership go to disk in one write.
        let entry = Entry { term: self.term, voters: Voters::Only(b as u8), ..self.log.last() };
        self.log.append(self.leaving_behind(peer, 1 - b, entry))
    }
}

impl Pairing {
    pub fn new(prepare: Prepare) -> Self {
        Self { votes: [0, 1].map(log::votes), prepare }
    }

    fn standing(&self, half: &Half, b: usize) -> (Footing, Footing, Vote) {
        let last = half.log.last();
        let at = Voters::ALL.iter().position(|voters| *voters == last.voters).expect("all are listed");
        (half.log.last_committed().footing(b, half.boot), last.footing(b, half.boot), self.votes[b][at])
    }

    fn right(&self, half: &Half, b: usize) -> Right {
        let (committed, whole, vote) = self.standing(half, b);
        right(committed, whole, vote)
    }

    fn act(&self, mut site: Site, b: usize, step: Step) -> Option<Site> {
        let (is_alone, peer_is_alone) = (site.is_alone(b), site.is_alone(1 - b));
        let [own, peer] = site.halves.get_disjoint_mut([b, 1 - b]).expect("a pair has two boxes");
        // The only voter follows nobody.
        let peer_listens = !peer.is_off && !peer_is_alone;
        match step {
            Step::Boot if own.is_off => (own.is_off, own.boot) = (false, own.boot + 1),
            _ if own.is_off => return None,
            Step::LosePower => (own.is_off, own.leads, own.read_off) = (true, false, None),
            Step::Crash => (own.leads, own.read_off) = (false, None),
            Step::ReadPeerOff if peer.is_off && !is_alone => own.read_off = Some(own.log.last().admitted[1 - b]),
            Step::GoAlone if !is_alone => match self.right(own, b) {
                Right::OnProof(epoch) if own.read_off.map(|boot| Epoch(boot.into())) != Some(epoch) => return None,
                Right::OnProof(_) | Right::Outright(_) => own.go_alone(peer, b)?,
                Right::None => return None,
            },
            Step::Confirm if peer.is_off && !is_alone => {
                let (committed, whole, vote) = self.standing(own, b);
                // Where this log shows that the peer may have gone on, the operator need not know.
                let is_misled = peer_is_alone && !committed.is_away && !whole.is_away;
                (may_be_current(committed, whole, vote) && !is_misled).then(|| own.go_alone(peer, b))??;
            }
            Step::Elect if !own.leads && own.log.last().voters.includes(b) => {
                let place = |half: &Half| (half.log.last().term, half.log.entries().len());
                own.term += 1;
                if !is_alone {
                    (peer_listens && place(own) >= place(peer)).then_some(())?;
                    own.term = own.term.max(peer.term + 1);
                    (peer.term, peer.leads) = (own.term, false);
                }
                own.leads = true;
                own.log.append(Entry { term: own.term, ..own.log.last() })?;
            }
            Step::Replicate if own.leads && peer_listens && peer.term > own.term => {
                (own.term, own.leads) = (peer.term, false);
            }
            Step::Replicate if own.leads && peer_listens => {
                let matching = own.log.matching(&peer.log);
                let next = *own.log.entries().get(matching)?;
                site.has_lost |= peer.log.committed().len() > matching;
                (peer.term, peer.leads) = (own.term, false);
                peer.log.keep(matching);
                peer.log.append(next)?;
            }
            // The peer's answer may arrive long after it has stopped.
            Step::Commit if own.leads => {
                let held = if is_alone { own.log.entries().len() } else { own.log.matching(&peer.log) };
                (own.log.entries()[held - 1].term == own.term).then(|| own.log.commit(held))?;
            }
            Step::Announce if own.leads && peer_listens && peer.term == own.term => {
                peer.log.commit(own.log.committed().len().min(own.log.matching(&peer.log)));
            }
            Step::Admit(_) | Step::HandOver(_) | Step::Advance | Step::Promote | Step::Form => {
                own.log.append(own.decide(peer, b, step)?)?;
            }
            _ => return None,
        }
        site.tidy()
    }
}

impl Model for Pairing {
    type State = Site;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<Site> {
        vec![Site::default()]
    }

    fn actions(&self, _: &Site, actions: &mut Vec<Self::Action>) {
        use Step::*;
        let faults = [LosePower, Boot, Crash, ReadPeerOff, GoAlone, Confirm];
        let raft = [Elect, Replicate, Commit, Announce];
        let decisions = [Admit(0), Admit(1), HandOver(0), HandOver(1), Advance, Promote, Form];
        actions.extend(faults.into_iter().chain(raft).chain(decisions).flat_map(|step| [(0, step), (1, step)]));
    }

    fn next_state(&self, site: &Site, (b, step): Self::Action) -> Option<Site> {
        (self.prepare)();
        self.act(*site, b, step).filter(|next| next != site)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("at most one box is alone", |_, site| !(site.is_alone(0) && site.is_alone(1))),
            Property::<Self>::always("no committed entry is lost", |_, site| !site.has_lost_an_entry()),
            Property::<Self>::sometimes(
                "a box goes on with a tail that only its peer knew to be committed",
                |_, site| {
                    site.is_alone(0) && site.halves[0].log.committed().len() < site.halves[1].log.committed().len()
                },
            ),
            Property::<Self>::sometimes("a box that returned leads, and makes the pair whole", |_, site| {
                let log = &site.halves[0].log;
                site.halves[0].leads && log.last_committed().footing(0, 0).is_away && log.last().away.is_none()
            }),
        ]
    }
}
