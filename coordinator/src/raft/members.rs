//! Adding and removing members, and handing over the leadership.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use openraft::{ChangeMembers, Instant, RaftMetrics, ServerState};
use picket_core::{
    names::{CoordinatorId, Name},
    version::Format,
};
use picket_proto::{address, wire};
use tokio::{sync::MutexGuard, time::timeout};

use super::{
    BULK_TIMEOUT, CALL_TIMEOUT, CallError, Member, Raft, Removal,
    codec::{Membership, Node, Types},
    view::IN_TOUCH,
    whereabouts::departed,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemberError {
    #[error(transparent)]
    Call(#[from] CallError),
    /// Says why, and what to do about it.
    #[error("{0}")]
    Refused(String),
}

fn refuse<T>(why: String) -> Result<T, MemberError> {
    Err(MemberError::Refused(why))
}

/// Whether the leader has heard from `id` within `age`.
pub fn answers(metrics: &RaftMetrics<Types>, id: u64, age: Duration) -> bool {
    let heard = metrics.heartbeat.as_ref().and_then(|heard| heard.get(&id)?.as_ref());
    id == metrics.id || heard.is_some_and(|when| when.elapsed() < age)
}

/// The index up to which the leader knows that `id` has its log.
pub fn matched(metrics: &RaftMetrics<Types>, id: u64) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index)
}

impl Raft {
    /// For a caller that decides on a change from the members as they are, and takes several steps over it.
    pub async fn take_turn(&self) -> Result<MutexGuard<'_, ()>, MemberError> {
        timeout(BULK_TIMEOUT, self.0.turn.lock()).await.or_else(|_| busy())
    }

    /// Adds a running, empty coordinator as a learner and, if it `may_vote`, makes it a voter once it has caught up.
    /// Repeating the call finishes what was interrupted; for a member that kept its data, it changes the addresses. It
    /// must be able to read entries of `format`.
    pub async fn add_member(
        &self,
        name: &Name,
        addresses: &[String],
        format: Format,
        may_vote: bool,
    ) -> Result<Member, MemberError> {
        let addresses = addresses.iter().map(|text| address::normalize(text, address::COORDINATOR_PORT));
        let addresses: Vec<_> = addresses.collect::<Result<_, _>>().or_else(|error| refuse(error.to_string()))?;
        let _changing = self.0.changing.lock().await;
        let members = self.members_as_leader().await?;
        let mut node = Node { name: name.to_string(), addresses: addresses.clone(), ..Node::default() };

        let found = self.0.network.greet_at(name, &addresses).await.or_else(|status| {
            refuse(format!("{name} must be running, with an empty data directory: {}", status.message()))
        })?;
        let id = found.id;
        if wire::format(found.format) < format {
            return refuse(format!(
                "{name} runs a version of Picket that cannot read format {format}: upgrade it first"
            ));
        }
        if let Some((old, _)) = members.nodes().find(|(other, known)| known.name == node.name && **other != id) {
            return refuse(format!(
                "{name} is still a member, as {}, with a data directory that it no longer has: run `picket member \
                 remove` for it first",
                CoordinatorId(*old)
            ));
        }
        if members.get_node(&id).is_some_and(|known| known.name != node.name) {
            return refuse(format!("{name} has another member's id: empty its data directory"));
        }
        if found.group != 0 && found.group != self.0.standing.get().group {
            return refuse(format!(
                "{name} holds another cluster's data, or this one's from before a restore: stop it, move its data \
                 directory aside, and start it again"
            ));
        }
        let joined = self.0.network.join(&node, id, false).await;
        joined.or_else(|status| refuse(format!("{name} cannot join: {}", status.message())))?;

        node.host = members.get_node(&id).map(|known| known.host.clone()).unwrap_or_default();
        node.departed = departed(&members);
        let host = node.host.parse().ok();
        if members.get_node(&id) != Some(&node) {
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, node)]))).await?;
        }
        let votes = members.voter_ids().any(|voter| voter == id);
        if may_vote && !votes {
            let target = self.metrics().last_log_index;
            let done = |now: &RaftMetrics<Types>| now.state != ServerState::Leader || matched(now, id) >= target;
            if self.0.core.wait(Some(BULK_TIMEOUT)).metrics(done, "catch up").await.is_err() {
                return refuse(format!("{name} is a learner and has not caught up yet: run `picket member add` again"));
            }
            self.change(ChangeMembers::AddVoterIds(BTreeSet::from([id]))).await?;
        }
        Ok(Member { id: CoordinatorId(id), name: name.clone(), addresses, voter: votes || may_vote, host })
    }

    /// Removing what is not a member succeeds, so the call is safe to repeat. A leader may remove itself.
    pub async fn remove_member(&self, id: CoordinatorId) -> Result<(), MemberError> {
        self.remove_member_as(id, Removal::Final).await
    }

    pub async fn remove_member_as(&self, id: CoordinatorId, removal: Removal) -> Result<(), MemberError> {
        let _changing = self.0.changing.lock().await;
        let members = self.members_as_leader().await?;
        let Some(Node { name, .. }) = members.get_node(&id.0) else { return Ok(()) };
        self.set_departed(&members, id.0, removal == Removal::UntilItsHostReturns).await?;
        let (leaving, staying): (BTreeSet<_>, BTreeSet<_>) = members.voter_ids().partition(|voter| *voter == id.0);
        if leaving.is_empty() {
            return Ok(self.change(ChangeMembers::RemoveNodes(BTreeSet::from([id.0]))).await?);
        }
        if staying.is_empty() {
            return refuse(format!("{name} is the only voter: add another coordinator first"));
        }
        // A change takes effect before it commits, so one that cannot commit would stop the cluster.
        let quorum = |now: &RaftMetrics<Types>| {
            staying.iter().filter(|voter| answers(now, **voter, IN_TOUCH)).count() > staying.len() / 2
        };
        if self.0.core.wait(Some(IN_TOUCH)).metrics(quorum, "a quorum of those that stay").await.is_err() {
            return refuse(format!(
                "without {name}, too few voters are answering to make a quorum: bring back or remove the silent \
                 ones first"
            ));
        }
        Ok(self.change(ChangeMembers::RemoveVoters(leaving)).await?)
    }

    /// Passes the leadership to the voter that is furthest along. Does nothing unless this member leads and another
    /// voter is answering.
    pub async fn hand_over(&self) -> Result<(), CallError> {
        let now = self.metrics();
        let others = now.membership_config.voter_ids().filter(|id| *id != now.id && answers(&now, *id, IN_TOUCH));
        // A voter that has only just stopped still counts as in touch, so prefer one that answered the last round.
        let best = others.max_by_key(|id| (answers(&now, *id, IN_TOUCH / 4), matched(&now, *id)));
        let Some(successor) = best.filter(|_| now.state == ServerState::Leader) else { return Ok(()) };
        self.hand_over_to(CoordinatorId(successor)).await
    }

    pub async fn hand_over_to(&self, CoordinatorId(successor): CoordinatorId) -> Result<(), CallError> {
        let now = self.metrics();
        let transfer = async {
            self.0.core.trigger().transfer_leader(successor).await.map_err(|error| error.to_string())?;
            let replaced = |later: &RaftMetrics<Types>| later.current_leader.is_some_and(|leader| leader != now.id);
            self.0.core.wait(None).metrics(replaced, "a new leader").await.map_err(|error| error.to_string())
        };
        timeout(CALL_TIMEOUT, transfer).await.map_err(|_| CallError::timed_out())?.map_err(CallError::Unknown)?;
        self.publish_view();
        Ok(())
    }

    /// A change of voters takes two entries. If its leader died between them, every commit needs a quorum of the old
    /// voters as well as of the new, until the second is written.
    pub(super) async fn finish_abandoned_change(&self) {
        let leading = self.0.view.borrow().leading.is_some();
        if leading
            && self.metrics().membership_config.get_joint_config().len() > 1
            && let Ok(_changing) = self.0.changing.try_lock()
            && let Err(error) = self.members_as_leader().await
        {
            tracing::warn!("cannot finish the last change of members yet: {error}");
        }
    }

    /// The members, with no change under way.
    pub(super) async fn members_as_leader(&self) -> Result<Membership, CallError> {
        let term = self.0.view.borrow().leading.ok_or(CallError::NotLeader)?;
        self.read_index(term).await?;
        if self.metrics().membership_config.get_joint_config().len() > 1 {
            self.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await?;
        }
        Ok(self.metrics().membership_config.membership().clone())
    }

    pub(super) async fn change(&self, change: ChangeMembers<u64, Node>) -> Result<(), CallError> {
        let commit = async {
            let written = self.0.core.change_membership(change, false).await.map_err(CallError::of_write)?;
            let reported = |now: &RaftMetrics<Types>| *now.committed_membership_config.log_id() >= Some(written.log_id);
            self.0.core.wait(None).metrics(reported, "new members").await.ok();
            self.publish_view();
            Ok(())
        };
        timeout(2 * CALL_TIMEOUT, commit).await.map_err(|_| CallError::timed_out())?
    }
}

fn busy<T>() -> Result<T, MemberError> {
    refuse("another change of members is under way: try again when it has finished".into())
}
