//! One box's log, and what the core is shown of it.

use picket_core::{
    message::Member,
    names::{CoordinatorId, Epoch, Name},
    pair::right::{Footing, Vote},
    state::Stage,
};

use crate::pair::Voters;

/// Of the entries that a box holds beyond the last that both know to be committed.
pub const MOST_ENTRIES: usize = 5;

/// An entry holds the whole state that comes of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub term: u8,
    pub voters: Voters,
    /// Each box's latest admitted boot.
    pub admitted: [u8; 2],
    pub away: Option<Away>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Away {
    pub who: u8,
    pub number: u8,
    pub stage: Stage,
}

/// It begins with the last entry that both boxes know to be committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    entries: [Entry; MOST_ENTRIES + 1],
    last: u8,
    /// The index of the last entry that this box knows to be committed.
    known: u8,
}

impl Entry {
    pub fn footing(&self, b: usize, boot: u8) -> Footing {
        let away = |who: usize| self.away.filter(|away| usize::from(away.who) == who);
        Footing {
            is_away: away(b).is_some(),
            peer_is_away: away(1 - b).map(|away| away.number.into()),
            is_admitted: self.admitted[b] == boot,
            peer: Some(Epoch(self.admitted[1 - b].into())),
        }
    }
}

/// The core's verdict on each of [`Voters::ALL`], for one box.
pub fn votes(b: usize) -> [Vote; 5] {
    let name = |b: usize| -> Name { crate::names::name('c', b) };
    let member = |b: usize| Member { id: CoordinatorId(b as u64), name: name(b), addresses: Vec::new() };
    Voters::ALL.map(|voters| Vote::of(&voters.sets(member), member(b).id, &name(1 - b)))
}

impl Log {
    pub fn entries(&self) -> &[Entry] {
        &self.entries[..=self.last.into()]
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries[..=self.last.into()]
    }

    pub fn committed(&self) -> &[Entry] {
        &self.entries[..=self.known.into()]
    }

    pub fn last_committed(&self) -> Entry {
        self.entries[usize::from(self.known)]
    }

    pub fn last(&self) -> Entry {
        self.entries[usize::from(self.last)]
    }

    pub fn has_tail(&self) -> bool {
        self.known < self.last
    }

    /// `None` if it is full.
    pub fn append(&mut self, entry: Entry) -> Option<()> {
        *self.entries.get_mut(usize::from(self.last) + 1)? = entry;
        self.last += 1;
        Some(())
    }

    /// How many entries Raft takes to be the same in both. It sees only their terms.
    pub fn matching(&self, other: &Self) -> usize {
        self.entries().iter().zip(other.entries()).take_while(|(ours, theirs)| ours.term == theirs.term).count()
    }

    pub fn keep(&mut self, count: usize) {
        self.entries[count..].fill(Entry::default());
        self.last = count as u8 - 1;
        self.known = self.known.min(self.last);
    }

    pub fn commit(&mut self, count: usize) {
        self.known = self.known.max(count as u8 - 1);
    }

    pub fn drop_first(&mut self) {
        self.entries.rotate_left(1);
        self.entries[MOST_ENTRIES] = Entry::default();
        (self.last, self.known) = (self.last - 1, self.known - 1);
    }
}
