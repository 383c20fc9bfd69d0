//! Making this member the only voter, with its whole log. [`picket_core::pair::right`] says when that is sound.
//!
//! A stand-in for the absent member wins this one's vote in a new term, and then sends it two entries. So Raft's own rules
//! see to it that the log has not changed since it was read, and that no other leader has that term.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use openraft::{
    EntryPayload,
    raft::{AppendEntriesRequest, VoteRequest},
};
use picket_core::{message::Member, names::CoordinatorId};
use picket_proto::v1 as pb;
use tokio::time::timeout;

use super::{
    CALL_TIMEOUT, Committed, Raft,
    codec::{self, Command, Entry, LogId, Membership, Vote},
};

/// No data directory has this id.
const STAND_IN: u64 = 0;

/// The end of this member's log, at one moment.
#[derive(Clone)]
pub struct Tail {
    /// The commands after the index that was asked for, committed or not.
    pub commands: Vec<Committed>,
    /// One set, or two while they change.
    pub voters: Vec<Vec<Member>>,
    pub has_learners: bool,
    /// The one in which [`Raft::go_alone`] would append.
    pub next_term: u64,
    members: Membership,
    last: Option<LogId>,
}

impl Raft {
    /// `None` if the log no longer reaches back to `applied`.
    pub fn tail(&self, applied: u64) -> Option<Tail> {
        let (entries, membership, last, vote) = self.0.log.read(|log| {
            let is_members =
                |entry: &&Arc<pb::RaftEntry>| matches!(entry.payload, Some(pb::raft_entry::Payload::Membership(_)));
            let is_whole = log.purged.is_none_or(|purged| purged.index <= applied);
            let entries: Vec<_> = log.entries.range(applied + 1..).map(|(_, entry)| entry.clone()).collect();
            is_whole.then(|| (entries, log.entries.values().rfind(is_members).cloned(), log.last(), log.vote))
        })?;
        let read = |entry: &pb::RaftEntry| codec::read_entry(entry.clone()).ok();
        let members = match membership.as_deref().and_then(read).map(|entry| entry.payload) {
            Some(EntryPayload::Membership(members)) => members,
            _ => self.metrics().membership_config.membership().clone(),
        };
        let command = |Entry { log_id, payload }| match payload {
            EntryPayload::Normal(Command(command)) => {
                Some(Committed { index: log_id.index, term: log_id.leader_id.term, command })
            }
            _ => None,
        };
        let voter = |id: &u64| {
            let node = members.get_node(id)?;
            Some(Member { id: CoordinatorId(*id), name: node.name.parse().ok()?, addresses: node.addresses.clone() })
        };
        let voters = members.get_joint_config().iter().map(|set| set.iter().filter_map(voter).collect()).collect();
        let has_learners = members.learner_ids().next().is_some();
        Some(Tail {
            commands: entries.iter().filter_map(|entry| command(read(entry)?)).collect(),
            voters,
            has_learners,
            next_term: vote.map_or(0, |vote| vote.term) + 1,
            last: codec::read_id(last).ok()?,
            members,
        })
    }

    /// Appends `command` to `tail`, and then makes every other member a learner. It fails if the log has changed.
    pub async fn go_alone(&self, tail: Tail, command: Vec<u8>) -> Result<()> {
        let (core, Tail { next_term, members, last, .. }) = (&self.0.core, tail);
        let nodes: BTreeMap<_, _> = members.nodes().map(|(id, node)| (*id, node.clone())).collect();
        let alone = Membership::new(vec![BTreeSet::from([self.0.id.0])], nodes).context("this is no member")?;
        let payloads = [EntryPayload::Normal(Command(command)), EntryPayload::Membership(alone)];
        let indexes = last.map_or(0, |id| id.index + 1)..;
        let entry = |(index, payload)| Entry { log_id: LogId::new_term_index(next_term, index), payload };
        let entries = indexes.zip(payloads).map(entry).collect();

        let vote = Vote::new(next_term, STAND_IN);
        let seize = async {
            let answer = core.vote(VoteRequest { vote, last_log_id: last, leadership_transfer: true }).await?;
            ensure!(answer.vote_granted, "the log has changed meanwhile");
            let vote = Vote { committed: true, ..vote };
            // Nothing is committed until this member has elected itself, and so has it all on disk.
            let request = AppendEntriesRequest { vote, prev_log_id: last, entries, leader_commit: None };
            ensure!(core.append_entries(request).await?.is_success(), "there has been an election meanwhile");
            Ok(core.trigger().elect(false).await?)
        };
        timeout(CALL_TIMEOUT, seize).await.context("the disk is stalled")?
    }

    /// The only voter follows nobody. Another that claims to lead has gone on alone too, and their logs must not mix.
    pub(super) fn is_only_voter(&self) -> bool {
        self.metrics().membership_config.voter_ids().eq([self.0.id.0])
    }
}
