//! Raft for two members, message by message: each has its own log, and its own idea of what is committed.

use std::{rc::Rc, time::Duration};

use picket_format::LogEntry;

use super::{
    SECOND, World,
    disk::{Entry, Log, Voters},
};
use crate::schedule::trace;

/// A leader that has had no answer for this long takes no more proposals.
const IN_TOUCH: Duration = Duration::from_secs(2);
/// A follower that has heard its leader within this gives no vote.
const LEASE: Duration = Duration::from_millis(900);

pub struct Raft {
    leading: Option<Leading>,
    led_at: Duration,
    election_at: Duration,
}

#[derive(Default)]
struct Leading {
    /// How much of the log the peer is known to hold, and when it last said so.
    matched: usize,
    answered_at: Option<Duration>,
    is_promoting: bool,
}

impl Raft {
    pub fn new(now: Duration) -> Self {
        Self { leading: None, led_at: Duration::ZERO, election_at: now + SECOND }
    }
}

impl World {
    /// Whether its log says that it is the only voter.
    pub fn is_alone(&self, b: usize) -> bool {
        self.hosts[b].disk.voters() == Voters::Only(b as u8)
    }

    /// The term in which this box may propose.
    pub fn leading_term(&self, b: usize) -> Option<u64> {
        let (process, disk) = (self.process_of(b)?, &self.hosts[b].disk);
        let is_in_touch = process.raft.leading.as_ref()?.answered_at.is_some_and(|at| self.now < at + IN_TOUCH);
        let has_applied_its_own = disk.log[..process.applied].last()?.term == disk.term;
        (has_applied_its_own && (is_in_touch || self.is_alone(b))).then_some(disk.term)
    }

    /// Whether a ReadIndex passes now.
    pub fn confirms_lead(&self, b: usize) -> bool {
        let peer_answers = self.is_linked() && self.process_of(1 - b).is_some_and(|peer| self.is_awake(peer.pid));
        let peer_follows = peer_answers && self.hosts[1 - b].disk.term == self.hosts[b].disk.term;
        self.leading_term(b).is_some() && (self.is_alone(b) || peer_follows)
    }

    pub fn tick_raft(&mut self, b: usize) {
        let now = self.now;
        if self.process(b).raft.leading.is_some() {
            self.change_voters(b);
            self.replicate(b);
        } else if self.process(b).raft.election_at <= now {
            self.stand(b, false);
        }
    }

    fn put_off_election(&mut self, b: usize) {
        self.process(b).raft.election_at = self.now + self.dice.millis(1400, 2200);
    }

    fn enter_term(&mut self, b: usize, term: u64) {
        if self.hosts[b].disk.term < term {
            self.hosts[b].disk.term = term;
            self.process(b).raft.leading = None;
            self.follow_office(b);
        }
    }

    /// A candidate takes its new term only once it has won, as after a pre-vote. A voter that grants a term has entered
    /// it, and so cannot win it too.
    pub fn stand(&mut self, b: usize, is_invited: bool) {
        self.put_off_election(b);
        let (pid, disk) = (self.process(b).pid, &self.hosts[b].disk);
        let (term, place, peer) = (disk.term + 1, disk.place(), 1 - b);
        if self.is_alone(b) {
            return self.take_lead(b, term);
        } else if !disk.voters().includes(b) {
            return;
        }
        let vote = move |w: &mut World| {
            let is_led = w.leading_term(peer).is_some() || w.process(peer).raft.led_at + LEASE > w.now;
            let disk = &w.hosts[peer].disk;
            if w.is_alone(peer) || is_led && !is_invited {
                return None;
            } else if term <= disk.term || place < disk.place() {
                return Some(Err(disk.term));
            }
            w.enter_term(peer, term);
            w.put_off_election(peer);
            Some(Ok(()))
        };
        self.call((b, pid), peer, vote, move |w, answer| match answer {
            Ok(()) if w.hosts[b].disk.term < term => w.take_lead(b, term),
            Ok(()) => {}
            Err(later) => w.enter_term(b, later),
        });
    }

    fn take_lead(&mut self, b: usize, term: u64) {
        trace!(self, "c{b} leads in term {term}");
        self.enter_term(b, term);
        self.process(b).raft.leading = Some(Leading::default());
        self.append(b, None, self.hosts[b].disk.voters());
    }

    fn push(&mut self, b: usize, command: Option<LogEntry>, voters: Voters) -> u64 {
        let (serial, disk) = (self.next_serial(), &mut self.hosts[b].disk);
        disk.push(Rc::new(Entry { term: disk.term, serial, command, voters }));
        serial
    }

    /// The peer may have it before the leader's own disk does. Gives its serial.
    pub fn append(&mut self, b: usize, command: Option<LogEntry>, voters: Voters) -> u64 {
        let serial = self.push(b, command, voters);
        let (pid, takes) = (self.process(b).pid, self.dice.millis(1, 10));
        self.replicate(b);
        self.at_step(b);
        self.on(pid, takes, move |w| {
            w.hosts[b].disk.sync();
            w.commit_as_leader(b);
        });
        serial
    }

    /// Appends the command that leaves the peer behind, and the membership, in the next term.
    pub fn seize(&mut self, b: usize, command: LogEntry) {
        self.enter_term(b, self.hosts[b].disk.term + 1);
        self.push(b, Some(command), self.hosts[b].disk.voters());
        self.push(b, None, Voters::Only(b as u8));
        self.judge_going_alone(b);
        self.at_step(b);
        let (pid, takes) = (self.process(b).pid, self.dice.millis(1, 20));
        self.on(pid, takes, move |w| {
            w.hosts[b].disk.sync();
            w.stand(b, false);
        });
    }

    fn replicate(&mut self, b: usize) {
        let (pid, disk) = (self.process(b).pid, &self.hosts[b].disk);
        let (term, log, committed) = (disk.term, disk.log.clone(), disk.committed);
        let serve = move |w: &mut World| (!w.is_alone(1 - b)).then(|| w.follow(1 - b, term, &log, committed));
        self.call((b, pid), 1 - b, serve, move |w, answer| match answer {
            Err(later) => w.enter_term(b, later),
            Ok(matched) => {
                let (now, is_current) = (w.now, w.hosts[b].disk.term == term);
                if let Some(leading) = w.process(b).raft.leading.as_mut().filter(|_| is_current) {
                    (leading.matched, leading.answered_at) = (leading.matched.max(matched), Some(now));
                    w.commit_as_leader(b);
                }
            }
        });
    }

    /// Gives how much of the leader's log this box now holds, or its own later term.
    fn follow(&mut self, b: usize, term: u64, log: &Log, committed: usize) -> Result<usize, u64> {
        if term < self.hosts[b].disk.term {
            return Err(self.hosts[b].disk.term);
        }
        self.enter_term(b, term);
        self.put_off_election(b);
        self.process(b).raft.led_at = self.now;

        let own = &self.hosts[b].disk.log;
        let matching = own.iter().zip(log.iter()).rposition(|(ours, theirs)| ours.term == theirs.term);
        let mut held = matching.map_or(0, |at| at + 1);
        if held < log.len() {
            if held < own.len() {
                self.judge_truncation(b, held);
                self.hosts[b].disk.keep(held);
            }
            let batch = if self.dice.percent(30) { 1 + self.dice.below(log.len() - held) } else { usize::MAX };
            log[held..].iter().take(batch).for_each(|entry| self.hosts[b].disk.push(entry.clone()));
            self.hosts[b].disk.sync();
            held = self.hosts[b].disk.log.len();
            self.at_step(b);
        }
        self.commit(b, committed.min(held));
        Ok(held)
    }

    fn commit_as_leader(&mut self, b: usize) {
        let Some(matched) = self.process(b).raft.leading.as_ref().map(|leading| leading.matched) else { return };
        let disk = &self.hosts[b].disk;
        let held = if self.is_alone(b) { disk.synced } else { disk.synced.min(matched) };
        if disk.committed < held && disk.log[held - 1].term == disk.term {
            self.commit(b, held);
            self.replicate(b);
        }
    }

    fn commit(&mut self, b: usize, count: usize) {
        if self.hosts[b].disk.committed < count {
            self.hosts[b].disk.committed = count;
            self.judge_commit(b);
            self.apply(b);
            self.at_step(b);
        }
    }

    /// Gives a learner its vote, in two entries. Whether it may have one is asked a while before.
    fn change_voters(&mut self, b: usize) {
        let (term, voters) = (self.leading_term(b), self.hosts[b].disk.voters());
        if term.is_none() || voters != self.hosts[b].disk.committed_voters() {
            return;
        }
        let (peer, now) = (self.hosts[1 - b].member.name.clone(), self.now);
        let process = self.process(b);
        let Some(leading) = &mut process.raft.leading else { return };
        let answers = leading.answered_at.is_some_and(|at| now < at + IN_TOUCH);
        match voters {
            Voters::Joint(_) => drop(self.append(b, None, Voters::Both)),
            Voters::Only(only) if answers && !leading.is_promoting && process.core.state.may_vote(&peer) => {
                leading.is_promoting = true;
                let (pid, target, takes) = (process.pid, self.hosts[b].disk.log.len(), self.dice.millis(10, 1500));
                self.on(pid, takes, move |w| {
                    let Some(leading) = &mut w.process(b).raft.leading else { return };
                    leading.is_promoting = false;
                    if leading.matched >= target && w.hosts[b].disk.voters() == voters {
                        w.append(b, None, Voters::Joint(only));
                    }
                });
            }
            _ => {}
        }
    }
}
