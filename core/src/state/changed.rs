//! The nodes that are worth a look, so that nobody need look at all of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{mutant::Mutant, names::Name};

/// To look at a node in vain costs only time, so `All` is never wrong. A new one says that, and so does a copy, whose
/// reader may have missed anything. It is no part of its holder's value, and all are equal.
#[derive(Debug, Default)]
pub enum Changed {
    #[default]
    All,
    Only(BTreeSet<Name>),
}

impl Changed {
    pub fn note(&mut self, name: &Name) {
        if let Self::Only(names) = self {
            names.insert(name.clone());
        }
    }

    pub fn add(&mut self, other: &Self) {
        match other {
            Self::All => *self = Self::All,
            Self::Only(names) => names.iter().for_each(|name| self.note(name)),
        }
    }

    /// Leaves none.
    pub fn take(&mut self) -> Self {
        let taken = std::mem::replace(self, Self::Only(BTreeSet::new()));
        if Mutant::LooksAtEveryNode.is_on() { Self::All } else { taken }
    }

    /// All are those that there are `now`, and those that the reader knew `before`.
    pub fn into_names<A, B>(self, now: &BTreeMap<Name, A>, before: &BTreeMap<Name, B>) -> BTreeSet<Name> {
        match self {
            Self::All => now.keys().chain(before.keys()).cloned().collect(),
            Self::Only(names) => names,
        }
    }
}

impl Clone for Changed {
    fn clone(&self) -> Self {
        Self::All
    }
}

impl PartialEq for Changed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Changed {}
