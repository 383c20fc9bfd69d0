//! Where members are: the addresses that they announce, their Nodes, and those that left with theirs.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use picket_core::names::{CoordinatorId, Name};

use super::{
    CallError, MemberError, Raft,
    codec::{Membership, Node},
    members::answers,
    view::IN_TOUCH,
};

/// Cluster API's hosts never return, so the list would only grow.
const MOST_DEPARTED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Only an operator adds it again.
    Final,
    /// A Node that was deleted may register again.
    UntilItsHostReturns,
}

/// Oldest first. Every member's record holds the list, since a membership has no other place for it.
pub(super) fn departed(members: &Membership) -> Vec<u64> {
    let mut seen = BTreeSet::new();
    members.nodes().flat_map(|(_, node)| &node.departed).copied().filter(|id| seen.insert(*id)).collect()
}

impl Raft {
    /// Raft messages go to these addresses too, so that members which have moved can elect the leader that records it.
    pub fn note_announced(&self, id: CoordinatorId, name: &Name, addresses: &[String]) {
        if self.metrics().membership_config.get_node(&id.0).is_some_and(|node| node.name == name.as_str()) {
            self.0.network.note_announced(name.as_str(), addresses);
        }
    }

    pub fn announced(&self, name: &Name) -> Vec<String> {
        self.0.network.announced(name.as_str())
    }

    /// The id of the coordinator of that name which answers at just these addresses.
    pub async fn id_at(&self, name: &Name, addresses: &[String]) -> Option<CoordinatorId> {
        self.0.network.greet_at(name, addresses).await.ok().map(|found| CoordinatorId(found.id))
    }

    /// Only a leader knows.
    pub fn answers(&self, id: CoordinatorId) -> bool {
        answers(&self.metrics(), id.0, IN_TOUCH)
    }

    pub fn may_return(&self, id: CoordinatorId) -> bool {
        departed(self.metrics().committed_membership_config.membership()).contains(&id.0)
    }

    /// Records the Node that a member runs on.
    pub async fn set_host(&self, id: CoordinatorId, host: &Name) -> Result<(), MemberError> {
        let _changing = self.0.changing.lock().await;
        let Some(node) = self.members_as_leader().await?.get_node(&id.0).cloned() else { return Ok(()) };
        let node = Node { host: host.to_string(), ..node };
        Ok(self.change(ChangeMembers::SetNodes(BTreeMap::from([(id.0, node)]))).await?)
    }

    pub(super) async fn set_departed(&self, members: &Membership, id: u64, may_return: bool) -> Result<(), CallError> {
        let mut list = departed(members);
        if list.contains(&id) == may_return {
            return Ok(());
        }
        list.retain(|other| *other != id);
        list.extend(may_return.then_some(id));
        list.drain(..list.len().saturating_sub(MOST_DEPARTED));
        let nodes = members.nodes().map(|(id, node)| (*id, Node { departed: list.clone(), ..node.clone() }));
        self.change(ChangeMembers::SetNodes(nodes.collect())).await
    }
}
