//! What the log says of a pair: two boxes, each a coordinator and a node, of which either may go on alone.

use picket_spec::Etcd;

use super::{Node, State};
use crate::{message::Member, names::Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    /// It has the first turn to switch the other off.
    pub preferred: Half,
    pub other: Half,
    pub etcd: Etcd,
    /// `None` while the pair is whole.
    pub away: Option<Away>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Half {
    pub coordinator: Name,
    pub node: Name,
}

/// One box may lack what the other has committed, and so has no right to go on without it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Away {
    pub node: Name,
    /// As it was when it last voted.
    pub coordinator: Option<Member>,
    /// The decision that left it behind.
    pub number: u64,
    pub stage: Stage,
    /// That rested on an operator's word.
    pub by_word: bool,
}

/// The way back, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// The other box's etcd may still count on this one's.
    Parting,
    /// That etcd runs alone, so this box may be switched on.
    Out,
    /// Its stale etcd is set aside, so its kubelet may start.
    Joining,
    /// Its etcd votes again, so its coordinator may too.
    CaughtUp,
}

impl Pair {
    pub fn halves(&self) -> [&Half; 2] {
        [&self.preferred, &self.other]
    }

    /// The half that `is_own` picks, and the other.
    pub fn sides(&self, is_own: impl Fn(&Half) -> bool) -> Option<(&Half, &Half)> {
        [(&self.preferred, &self.other), (&self.other, &self.preferred)].into_iter().find(|(own, _)| is_own(own))
    }

    pub fn absence_of(&self, half: &Half) -> Option<&Away> {
        self.away.as_ref().filter(|away| away.node == half.node)
    }
}

impl State {
    fn sides_of(&self, node: &Node) -> Option<(&Pair, &Half, &Half)> {
        let pair = self.cluster.pair.as_ref()?;
        let is_own =
            |half: &Half| self.nodes.get(&half.node).is_some_and(|own| own.current.epoch == node.current.epoch);
        pair.sides(is_own).map(|(own, peer)| (pair, own, peer))
    }

    pub fn is_paired(&self, node: &Node) -> bool {
        self.sides_of(node).is_some()
    }

    /// Whether this node is a pair's box that is away, and has yet to come to `stage`.
    pub fn is_short_of(&self, node: &Node, stage: Stage) -> bool {
        self.sides_of(node).and_then(|(pair, own, _)| pair.absence_of(own)).is_some_and(|away| away.stage < stage)
    }

    /// The box that would go on alone if this node died.
    pub fn survivor_of(&self, node: &Node) -> Option<&Half> {
        let (pair, own, peer) = self.sides_of(node)?;
        let is_able = self.nodes.get(&peer.node).is_some_and(|peer| peer.current.is_live());
        let by_proof = pair.away.is_none() && is_able && node.has_trusted_level();
        (by_proof || pair.absence_of(own).is_some()).then_some(peer)
    }

    /// Those that the agents heartbeat to. A box that returns is among them before it votes, since it may be alone next.
    pub(super) fn listeners(&self) -> Vec<Member> {
        let (members, away) = (&self.cluster.members, self.cluster.pair.as_ref().and_then(|pair| pair.away.as_ref()));
        let returning = away.filter(|away| away.stage >= Stage::Joining).and_then(|away| away.coordinator.as_ref());
        let returning = returning.filter(|returning| members.iter().all(|member| member.name != returning.name));
        members.iter().chain(returning).cloned().collect()
    }

    /// A box that is away stays a learner until its etcd has caught up.
    pub fn may_vote(&self, coordinator: &Name) -> bool {
        let Some(pair) = &self.cluster.pair else { return true };
        let away = pair.sides(|half| half.coordinator == *coordinator).and_then(|(own, _)| pair.absence_of(own));
        away.is_none_or(|away| away.stage == Stage::CaughtUp)
    }
}
