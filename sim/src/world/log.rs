//! An abstract log in place of Raft. It promises what Raft does, and no more.
//!
//! An entry commits only while its leader has the newest term and reaches a majority. A new leader commits some prefix
//! of what its predecessor had appended. Followers lag, and a deposed leader goes on until somebody tells it.

use std::time::Duration;

use picket_core::{rules::Outcome, state::State, terms::majority};
use picket_format::{LogEntry, Replica};

use super::{SECOND, World, schedule::Pid, trace};
use crate::real::Order;

/// Calls to the log give up after this, with an unknown outcome.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct Entry {
    pub term: u64,
    pub content: LogEntry,
    /// Tells the proposer which entry is its own.
    pub serial: u64,
}

pub struct Log {
    pub voters: Vec<usize>,
    pub term: u64,
    /// The seat and the process that won `term`.
    pub leader: Option<(usize, Pid)>,
    /// Since when that leader has been without a majority.
    lost_since: Option<Duration>,
    /// What a restore left, before the first entry.
    pub base: (Replica, State),
    /// The entry at `i` has the index `i + 1`.
    pub committed: Vec<(Entry, Outcome)>,
    /// Appended in `term`, and not yet committed.
    tail: Vec<Entry>,
    serial: u64,
    /// The state after the last committed entry. Only the judge and the faults look at it.
    pub truth: State,
    pub replica: Replica,
}

impl Log {
    pub fn new(voters: usize) -> Self {
        Self {
            voters: (0..voters).collect(),
            term: 0,
            leader: None,
            lost_since: None,
            base: Default::default(),
            committed: Vec::new(),
            tail: Vec::new(),
            serial: 0,
            truth: State::default(),
            replica: Replica::default(),
        }
    }

    /// Another cluster's, which starts from a restored state.
    pub fn start_from(&mut self, state: State) {
        let base = (Replica::of_restored(), state);
        let (replica, truth) = base.clone();
        *self = Self {
            term: self.term,
            serial: self.serial,
            base,
            truth,
            replica,
            voters: self.voters.clone(),
            ..Self::new(0)
        };
    }
}

impl World {
    /// Over a connection that `one` opens.
    pub fn seats_talk(&self, one: usize, other: usize) -> bool {
        let awake = |c: usize| self.seats[c].process.as_ref().is_some_and(|process| self.is_awake(process.pid));
        let (from, to) = (self.seats[one].host, self.seats[other].host);
        awake(one) && awake(other) && self.connected(from, to) && self.can_dial(from, to)
    }

    pub fn reaches_majority(&self, c: usize, voters: &[usize]) -> bool {
        voters.iter().filter(|&&other| self.seats_talk(c, other)).count() >= majority(voters.len())
    }

    /// The seat that can commit now.
    pub fn effective_leader(&self) -> Option<usize> {
        let (c, pid) = self.log.leader?;
        (self.is_awake(pid) && self.log.voters.contains(&c) && self.reaches_majority(c, &self.log.voters)).then_some(c)
    }

    /// The election timer, and the leader's retries.
    pub fn watch_leader(&mut self) {
        if self.effective_leader().is_some() {
            self.log.lost_since = None;
            self.replicate();
        } else if self.now >= *self.log.lost_since.get_or_insert(self.now) + SECOND / 2 || self.log.term == 0 {
            self.elect();
        }
        let pause = self.dice.millis(200, 600);
        self.after(pause, Self::watch_leader);
    }

    pub fn elect(&mut self) {
        if let Some(real) = &self.real {
            return self.log.leader.into_iter().for_each(|(c, _)| real.coordinators.order(c, Order::HandOver));
        }
        let voters = &self.log.voters;
        let able: Vec<_> = voters.iter().copied().filter(|&c| self.reaches_majority(c, voters)).collect();
        if able.is_empty() {
            return;
        }
        let c = self.dice.pick(&able);
        self.elect_seat(c);
    }

    pub fn elect_seat(&mut self, c: usize) {
        let survivors = self.dice.below(self.log.tail.len() + 1);
        for entry in std::mem::take(&mut self.log.tail).into_iter().take(survivors) {
            self.reached("a new leader commits its predecessor's entry");
            self.commit(entry);
        }
        self.log.term += 1;
        (self.log.leader, self.log.lost_since) = (Some((c, self.member(c).pid)), None);
        trace!(self, "c{c} leads in term {}", self.log.term);
        self.take_office(c);
    }

    /// A deposed leader appends too, and nothing ever comes of it.
    pub fn append(&mut self, c: usize, content: LogEntry) -> u64 {
        self.log.serial += 1;
        let (term, serial) = (self.log.term, self.log.serial);
        if self.member(c).leader.as_ref().is_some_and(|leader| leader.term() == term) {
            self.log.tail.push(Entry { term, content, serial });
            let delay = self.commit_delay();
            self.after(delay, Self::replicate);
        }
        serial
    }

    fn replicate(&mut self) {
        let Some(c) = self.effective_leader().filter(|_| !self.log.tail.is_empty()) else { return };
        if self.now < self.weather.disks_stall_until {
            return;
        }
        std::mem::take(&mut self.log.tail).into_iter().for_each(|entry| self.commit(entry));
        let (pid, delay) = (self.member(c).pid, self.dice.millis(0, 2));
        self.on(pid, delay, move |w| w.catch_up(c, usize::MAX));
    }

    fn commit(&mut self, mut entry: Entry) {
        if self.plan.through_bytes {
            entry.content = LogEntry::from_bytes(&entry.content.to_bytes()).expect("an entry reads back");
        }
        let Log { committed, truth, replica, .. } = &mut self.log;
        let (index, seen) = (committed.len() as u64 + 1, truth.history.last());
        let outcome = replica.apply(truth, index, entry.term, entry.content.clone()).expect("an entry applies");
        trace!(self, "  entry {} is committed: {outcome:?}", entry.serial);
        self.judge_entry(&entry.content, &outcome, seen);
        self.log.committed.push((entry, outcome));
    }

    /// `then` is told whether a ReadIndex passed, inside that coordinator's process.
    pub fn after_read_index(&mut self, c: usize, term: u64, then: impl FnOnce(&mut Self, bool) + 'static) {
        if let Some(real) = &mut self.real {
            return real.confirm(c, term, Box::new(then));
        }
        let passed = self.read_index(c, term);
        then(self, passed);
    }

    /// Whether a ReadIndex passes now. If so, the coordinator has applied all that is committed.
    pub fn read_index(&mut self, c: usize, term: u64) -> bool {
        let passes = self.log.term == term && self.effective_leader() == Some(c);
        if passes {
            self.catch_up(c, usize::MAX);
        }
        passes
    }
}
