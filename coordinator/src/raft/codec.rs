//! openraft's types, and their translation to and from Picket's own messages.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    sync::Arc,
};

use openraft::{EntryPayload, type_config::alias};
use picket_proto::v1 as pb;

openraft::declare_raft_types!(
    pub Types:
        D = Command,
        R = Vec<u8>,
        Node = Node,
        // One leader for each term, so that a term names a leadership.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
);

pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Membership = openraft::Membership<u64, Node>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
/// The machine's bytes, shared between the transfers that are under way.
pub type State = Arc<Vec<u8>>;
pub type Snapshot = alias::SnapshotOf<Types, State>;

/// Shows only its size, since openraft logs entries.
pub struct Command(pub Vec<u8>);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node {
    pub name: String,
    pub addresses: Vec<String>,
    /// Empty until it has been seen to have a Node.
    pub host: String,
    pub departed: Vec<u64>,
}

/// Far above any real term or index, and far enough below the end that counting on cannot overflow.
pub const MAX_NUMBER: u64 = 1 << 62;

#[derive(Debug, thiserror::Error)]
#[error("malformed Raft message: {0}")]
pub struct Malformed(pub &'static str);

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

fn number(value: u64) -> Result<u64, Malformed> {
    if value <= MAX_NUMBER { Ok(value) } else { Err(Malformed("a term or an index is out of range")) }
}

pub fn write_id(id: LogId) -> pb::RaftLogId {
    pb::RaftLogId { term: id.leader_id.term, index: id.index }
}

pub fn read_id(id: Option<pb::RaftLogId>) -> Result<Option<LogId>, Malformed> {
    id.map(|id| Ok(LogId::new_term_index(number(id.term)?, number(id.index)?))).transpose()
}

pub fn write_vote(vote: &Vote) -> pb::RaftVote {
    pb::RaftVote { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, won: vote.committed }
}

pub fn read_vote(vote: Option<pb::RaftVote>) -> Result<Vote, Malformed> {
    let vote = vote.ok_or(Malformed("it has no vote"))?;
    Ok(Vote { committed: vote.won, ..Vote::new(number(vote.term)?, vote.candidate) })
}

fn write_membership(membership: &Membership) -> pb::RaftMembership {
    let voters = |set: &BTreeSet<u64>| pb::RaftVoters { ids: set.iter().copied().collect() };
    let member = |(id, node): (&u64, &Node)| pb::RaftMember {
        id: *id,
        name: node.name.clone(),
        addresses: node.addresses.clone(),
        host: node.host.clone(),
        departed: node.departed.clone(),
    };
    pb::RaftMembership {
        voters: membership.get_joint_config().iter().map(voters).collect(),
        members: membership.nodes().map(member).collect(),
    }
}

fn read_membership(membership: pb::RaftMembership) -> Result<Membership, Malformed> {
    let voters: Vec<BTreeSet<u64>> = membership.voters.into_iter().map(|set| set.ids.into_iter().collect()).collect();
    if voters.is_empty() {
        return Err(Malformed("a membership has no voters"));
    }
    let node = |pb::RaftMember { id, name, addresses, host, departed }| (id, Node { name, addresses, host, departed });
    let nodes: BTreeMap<u64, Node> = membership.members.into_iter().map(node).collect();
    Membership::new(voters, nodes).map_err(|_| Malformed("a set of voters is empty, or names a stranger"))
}

pub fn write_entry(entry: Entry) -> pb::RaftEntry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(command) => Some(pb::raft_entry::Payload::Command(command.0)),
        EntryPayload::Membership(members) => Some(pb::raft_entry::Payload::Membership(write_membership(&members))),
    };
    pb::RaftEntry { id: Some(write_id(entry.log_id)), payload }
}

pub fn read_entry(entry: pb::RaftEntry) -> Result<Entry, Malformed> {
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(pb::raft_entry::Payload::Command(command)) => EntryPayload::Normal(Command(command)),
        Some(pb::raft_entry::Payload::Membership(members)) => EntryPayload::Membership(read_membership(members)?),
    };
    Ok(Entry { log_id: read_id(entry.id)?.ok_or(Malformed("an entry has no id"))?, payload })
}

pub fn write_meta(meta: &SnapshotMeta) -> pb::RaftSnapshotMeta {
    let membership_id = meta.last_membership.log_id().map(write_id);
    pb::RaftSnapshotMeta {
        last: meta.last_log_id.map(write_id),
        membership_id,
        membership: membership_id.map(|_| write_membership(meta.last_membership.membership())),
    }
}

pub fn read_meta(meta: Option<pb::RaftSnapshotMeta>) -> Result<SnapshotMeta, Malformed> {
    let meta = meta.ok_or(Malformed("a snapshot has no description"))?;
    let membership = meta.membership.map(read_membership).transpose()?.unwrap_or_default();
    Ok(SnapshotMeta {
        last_log_id: read_id(meta.last)?,
        last_membership: StoredMembership::new(read_id(meta.membership_id)?, membership),
    })
}
