//! What the rest of the coordinator sees of Raft: who leads, who belongs, and how far the log has come.

use std::{collections::BTreeMap, time::Duration};

use openraft::{Instant, RaftMetrics, ServerState, async_runtime::WatchReceiver, errors::Fatal};
use picket_core::names::CoordinatorId;
use tokio::time::{sleep, timeout};

use super::{
    Member, Raft,
    codec::{LogId, Types},
    members::matched,
};

/// How long a member may be silent and still count as answering. By then its followers have replaced a leader.
pub const IN_TOUCH: Duration = Duration::from_secs(2);
/// Losing touch, and a failure of the disk while idle, are not events that openraft reports.
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The last leader that this member heard from, until an election starts. Its own id only while `leading`.
    pub leader: Option<CoordinatorId>,
    /// This member's term as leader, once its machine has applied all earlier terms. It lapses after two seconds
    /// without a quorum, and may then come back with the same term.
    pub leading: Option<u64>,
    /// The committed members, by name.
    pub members: Vec<Member>,
    /// Why this member has stopped taking part, until it is restarted.
    pub fatal: Option<String>,
}

/// Figures for metrics. An index is zero while there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub term: u64,
    pub last_index: u64,
    pub committed: u64,
    pub applied: u64,
    pub snapshot: u64,
    pub purged: u64,
    pub log_bytes: usize,
    /// Batches made durable since the start.
    pub syncs: u64,
    /// How long the log's current write has taken so far.
    pub writing_for: Duration,
    /// On the leader, how much of the log each member is known to have.
    pub matched: BTreeMap<CoordinatorId, u64>,
}

impl View {
    /// Returns whether that changed anything.
    pub(super) fn stand_down(&mut self) -> bool {
        self.leading.take().is_some() | self.leader.take().is_some()
    }

    fn of(now: &RaftMetrics<Types>, disk_failure: Option<String>) -> Self {
        let committed = &now.committed_membership_config;
        let mut members: Vec<_> = committed
            .nodes()
            .filter_map(|(id, node)| {
                let (name, addresses) = (node.name.parse().ok()?, node.addresses.clone());
                let voter = committed.voter_ids().any(|voter| voter == *id);
                Some(Member { id: CoordinatorId(*id), name, addresses, voter, host: node.host.parse().ok() })
            })
            .collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));

        let fatal = match &now.running_state {
            Ok(()) | Err(Fatal::Stopped) => disk_failure,
            Err(error) => disk_failure.or_else(|| Some(error.to_string())),
        };
        if fatal.is_some() || now.running_state.is_err() {
            return Self { members, fatal, ..Self::default() };
        }
        let alone = now.membership_config.voter_ids().eq([now.id]);
        let leads = now.state == ServerState::Leader
            && now.last_applied.is_some_and(|id| id.leader_id.term == now.current_term)
            && (alone || now.last_quorum_acked.as_ref().is_some_and(|when| when.elapsed() < IN_TOUCH));
        let leader = now.current_leader.filter(|leader| leads || *leader != now.id).map(CoordinatorId);
        Self { leader, leading: leads.then_some(now.current_term), members, fatal }
    }
}

impl Raft {
    pub fn progress(&self) -> Progress {
        let (now, health) = (self.metrics(), self.0.log.health());
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        let followed = now.replication.iter().flat_map(BTreeMap::keys);
        Progress {
            term: now.current_term,
            last_index: now.last_log_index.unwrap_or(0),
            committed: index(now.local_committed),
            applied: index(now.last_applied),
            snapshot: index(now.snapshot),
            purged: index(now.purged),
            log_bytes: self.log_bytes(),
            syncs: health.syncs,
            writing_for: health.writing_since.map_or(Duration::ZERO, |since| since.elapsed()),
            matched: followed.map(|id| (CoordinatorId(*id), matched(&now, *id).unwrap_or(0))).collect(),
        }
    }

    /// Reads Raft's state under the channel's lock, so that an older view never replaces a newer one.
    pub(super) fn publish_view(&self) {
        self.0.view.send_if_modified(|view| {
            if view.fatal.is_some() || self.0.stop.is_cancelled() {
                return false;
            }
            let next = View::of(&self.metrics(), self.0.log.health().failure);
            if let Some(leader) = next.members.iter().find(|member| Some(member.id) == next.leader)
                && next.leader != view.leader
            {
                tracing::info!("coordinator {} leads", leader.name);
            }
            std::mem::replace(view, next) != *view
        });
    }

    pub(super) async fn publish_views(self) {
        let mut metrics = self.0.core.metrics();
        let fatal = loop {
            self.publish_view();
            if let Some(fatal) = self.0.view.borrow().fatal.clone() {
                break fatal;
            }
            if let Ok(Err(_closed)) = timeout(RECHECK, metrics.changed()).await {
                // openraft's task has gone. After a panic, only asking it tells why.
                if let Err(error) = self.0.core.is_initialized().await {
                    self.publish_view();
                    self.0.view.send_if_modified(|view| {
                        let first = view.fatal.is_none();
                        view.fatal.get_or_insert_with(|| error.to_string());
                        view.stand_down() || first
                    });
                }
                sleep(RECHECK).await;
            }
        };
        tracing::error!("this coordinator takes no more part in Raft until it is restarted: {fatal}");
        // openraft may not have noticed, and must not go on leading without a disk.
        self.0.core.shutdown().await.ok();
    }
}
