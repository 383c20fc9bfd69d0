//! The way back from losing the quorum for good: read a survivor, and start a new cluster from a state.

use std::path::Path;

use picket_core::names::{CoordinatorId, Name};
use picket_proto::{bundle::Coordinator, v1 as pb};

use super::{MAX_SNAPSHOT, codec::MAX_NUMBER};
use crate::store::{self, Change, Seed, StoreError};

/// What a stopped coordinator's directory holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Salvage {
    /// The index and the bytes of its snapshot.
    pub snapshot: Option<(u64, Vec<u8>)>,
    /// The commands after the snapshot that it knew to be committed, in order.
    pub commands: Vec<Committed>,
    /// The end of its log. The cluster may have committed entries up to here, and beyond, without its knowing.
    pub last_index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub index: u64,
    pub term: u64,
    pub command: Vec<u8>,
}

/// Reads the directory of a coordinator that is not running. This blocks.
pub fn salvage(path: impl AsRef<Path>) -> Result<Salvage, StoreError> {
    let (log, snapshot) = store::inspect(path.as_ref())?;
    let snapshot = snapshot.and_then(|snapshot| Some((snapshot.meta?.last?.index, snapshot.state)));
    let covered = snapshot.as_ref().map(|(index, _)| *index);
    let command = |entry: &pb::RaftEntry| match (entry.id?, entry.payload.as_ref()?) {
        (pb::RaftLogId { term, index }, pb::raft_entry::Payload::Command(command))
            if covered < Some(index) && Some(index) <= log.committed.map(|id| id.index) =>
        {
            Some(Committed { index, term, command: command.clone() })
        }
        _ => None,
    };
    Ok(Salvage {
        commands: log.entries.values().filter_map(|entry| command(entry)).collect(),
        last_index: log.last().map(|id| id.index).max(covered).unwrap_or(0),
        snapshot,
    })
}

/// Makes a new data directory, under a new id, for a cluster whose only member is `me`. Its machine starts from
/// `snapshot`, its log goes on above `index`, and its terms start again. This blocks.
pub fn restore(
    path: impl AsRef<Path>,
    cluster: &Name,
    me: &Coordinator,
    index: u64,
    snapshot: Vec<u8>,
) -> anyhow::Result<CoordinatorId> {
    anyhow::ensure!(index < MAX_NUMBER / 2, "the index {index} is too large to be from a real cluster");
    anyhow::ensure!(snapshot.len() as u64 <= MAX_SNAPSHOT, "a snapshot may have up to {MAX_SNAPSHOT} bytes");
    let seed = |CoordinatorId(id)| {
        let last = pb::RaftLogId { term: 1, index };
        let membership = pb::RaftMembership {
            voters: vec![pb::RaftVoters { ids: vec![id] }],
            members: vec![pb::RaftMember {
                id,
                name: me.name.to_string(),
                addresses: me.addresses.clone(),
                ..Default::default()
            }],
        };
        let meta = pb::RaftSnapshotMeta { last: Some(last), membership_id: Some(last), membership: Some(membership) };
        Seed {
            // The log starts out compacted, so whoever joins can only catch up from the snapshot.
            changes: vec![
                Change::Vote(pb::RaftVote { term: last.term, candidate: id, won: false }),
                Change::Purge(last),
                Change::Commit(Some(last)),
            ],
            snapshot: Some(pb::StoredSnapshot { meta: Some(meta), state: snapshot }),
            standing: Some(pb::StoredStanding { group: id, latecomer: false }),
        }
    };
    Ok(store::create(path.as_ref(), cluster, &me.name, seed)?)
}
