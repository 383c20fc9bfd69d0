//! A coordinator's data directory, with its copy of the log.

use std::rc::Rc;

use picket_core::{grantor::Revocations, pair::Intent};
use picket_format::LogEntry;

use crate::dice::Dice;

/// Raft's membership. A box with no vote is a learner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Voters {
    #[default]
    Both,
    Only(u8),
    /// On the way from only this one to both.
    Joint(u8),
}

pub struct Entry {
    pub term: u64,
    /// Only the judge can tell entries apart by this.
    pub serial: u64,
    pub command: Option<LogEntry>,
    /// From this entry on.
    pub voters: Voters,
}

/// The entry at `i` has the index `i + 1`.
pub type Log = Rc<Vec<Rc<Entry>>>;

#[derive(Default)]
pub struct Disk {
    pub term: u64,
    pub log: Log,
    /// How much of the log this box knows to be committed.
    pub committed: usize,
    /// How much of it a crash would keep, and would still know to be committed.
    pub synced: usize,
    synced_committed: usize,
    pub intent: Option<Intent>,
    pub revocations: Revocations,
}

impl Voters {
    pub const ALL: [Self; 5] = [Self::Both, Self::Only(0), Self::Only(1), Self::Joint(0), Self::Joint(1)];

    pub fn includes(self, b: usize) -> bool {
        self != Self::Only(1 - b as u8)
    }

    pub fn sets<T>(self, member: impl Fn(usize) -> T) -> Vec<Vec<T>> {
        match self {
            Self::Both => vec![vec![member(0), member(1)]],
            Self::Only(b) => vec![vec![member(b.into())]],
            Self::Joint(b) => vec![vec![member(b.into())], vec![member(0), member(1)]],
        }
    }
}

impl Disk {
    /// By the last membership in the log, committed or not.
    pub fn voters(&self) -> Voters {
        self.log.last().map_or(Voters::Both, |entry| entry.voters)
    }

    pub fn committed_voters(&self) -> Voters {
        self.log[..self.committed].last().map_or(Voters::Both, |entry| entry.voters)
    }

    /// The greater is the more up to date.
    pub fn place(&self) -> (u64, usize) {
        (self.log.last().map_or(0, |entry| entry.term), self.log.len())
    }

    pub fn push(&mut self, entry: Rc<Entry>) {
        Rc::make_mut(&mut self.log).push(entry);
    }

    pub fn keep(&mut self, count: usize) {
        Rc::make_mut(&mut self.log).truncate(count);
        self.synced = self.synced.min(count);
    }

    pub fn sync(&mut self) {
        (self.synced, self.synced_committed) = (self.log.len(), self.committed);
    }

    /// Writes reach the disk in order, and each is whole or absent.
    pub fn crash(&mut self, dice: &mut Dice) {
        if dice.percent(50) {
            self.keep(self.synced);
            self.committed = self.synced_committed;
        }
        self.sync();
    }
}
