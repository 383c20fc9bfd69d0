//! When a box of a pair may go on alone.
//!
//! Two voters commit only what both hold, so either one's log has every committed entry. What lacks is the other's vote,
//! and one of two things stands in for it:
//!
//! - The other's latest admitted boot has read off. Two boxes cannot both have that: the one that read second was off
//!   before it read, so it runs in a later boot, whose admission is in the first one's log or never happened.
//! - The log says that the other is away, which takes all its rights.
//!
//! A right must be committed, since the peer may not know of it otherwise. It must also outlast the tail of the log,
//! since the peer may have committed that.

use crate::{
    message::Member,
    mutant::Mutant,
    names::{CoordinatorId, Epoch, Name},
    state::{Node, State},
};

/// What one state of the log says to one box. The default is that of a log with no pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footing {
    pub is_away: bool,
    /// The decision that left the peer behind.
    pub peer_is_away: Option<u64>,
    /// The very boot that asks is admitted, and not condemned.
    pub is_admitted: bool,
    /// The peer's latest boot, unless an operator wants it left alone.
    pub peer: Option<Epoch>,
}

/// What the last membership in a box's log, committed or not, says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    Only,
    /// No quorum can be had without it, and only its peer votes too.
    Needed,
    /// The others may have committed what it lacks.
    Dispensable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    None,
    /// Once this boot of the peer has read off.
    OnProof(Epoch),
    /// The peer is away, since this decision.
    Outright(u64),
}

impl Footing {
    pub fn of(state: &State, coordinator: &Name, boot_id: &str) -> Self {
        let Some(pair) = &state.cluster.pair else { return Self::default() };
        let Some((own, peer)) = pair.sides(|half| half.coordinator == *coordinator) else { return Self::default() };
        let is_this_boot = |node: &Node| node.current.boot_id == boot_id && node.current.is_live();
        let is_spared = |node: &Node| {
            let is_resting = state.spec.observe_only || state.is_paused(node) || node.description.excluded.is_some();
            (is_resting || state.spec.pair.is_none()) && node.current.is_live() || node.current.is_forgotten()
        };
        Self {
            is_away: pair.absence_of(own).is_some(),
            peer_is_away: pair.absence_of(peer).map(|away| away.number),
            is_admitted: state.nodes.get(&own.node).is_some_and(is_this_boot),
            peer: state.nodes.get(&peer.node).filter(|node| !is_spared(node)).map(|node| node.current.epoch),
        }
    }
}

impl Vote {
    /// `sets` holds one set of voters, or two while they change.
    pub fn of(sets: &[Vec<Member>], own: CoordinatorId, peer: &Name) -> Self {
        let is_in_each = !sets.is_empty() && sets.iter().all(|set| set.iter().any(|member| member.id == own));
        let mut others = sets.iter().flatten().filter(|member| member.id != own);
        if !is_in_each || others.clone().any(|member| member.name != *peer) {
            Self::Dispensable
        } else if others.next().is_some() {
            Self::Needed
        } else {
            Self::Only
        }
    }
}

/// Whether this box holds all that was committed, as far as its own log can tell. An operator's word needs no more.
pub fn may_be_current(committed: Footing, whole: Footing, vote: Vote) -> bool {
    !committed.is_away && !whole.is_away && vote != Vote::Dispensable
}

/// `whole` comes of the log with its tail.
pub fn right(committed: Footing, whole: Footing, vote: Vote) -> Right {
    let committed = if Mutant::UncommittedRight.is_on() { whole } else { committed };
    let whole = if Mutant::TailUnread.is_on() { committed } else { whole };
    let is_admitted = committed.is_admitted && whole.is_admitted || Mutant::FreshBootGoesOn.is_on();
    match (whole.peer_is_away, whole.peer) {
        _ if !may_be_current(committed, whole, vote) => Right::None,
        (Some(number), _) if committed.peer_is_away == Some(number) => Right::Outright(number),
        (_, Some(epoch)) if is_admitted => Right::OnProof(epoch),
        _ => Right::None,
    }
}
