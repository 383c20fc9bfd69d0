//! The replicated log, on openraft. None of openraft's types leave this module.
//!
//! Only a commit or [`Raft::read_index`] proves leadership. A [`View`] is a hint, and may be stale.
//!
//! openraft logs every failed heartbeat, several times a second. This module logs what an operator needs, so the
//! `openraft` target can be turned off.

mod alone;
mod codec;
mod formation;
mod log;
mod machine;
mod members;
mod network;
mod recovery;
mod service;
mod view;
mod whereabouts;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use openraft::{
    ReadPolicy, SnapshotPolicy,
    async_runtime::WatchReceiver,
    errors::{ClientWriteError, LinearizableReadError, RaftError},
};
use picket_core::names::{CoordinatorId, Name};
use picket_proto::{bundle::Coordinator, tls::Dial, v1::raft_server::RaftServer};
use prost::Message;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

pub use self::{
    alone::Tail,
    formation::recall_cluster,
    members::MemberError,
    recovery::{Committed, Salvage, restore, salvage},
    service::Service,
    view::{Progress, View},
    whereabouts::Removal,
};
use self::{
    codec::{Command, Types},
    formation::Standing,
    log::LogStore,
    machine::Applier,
    network::Network,
};
use crate::store::{DataDir, Log};

/// The largest command that may be proposed.
pub const MAX_COMMAND: usize = 8 << 20;
/// The largest state that a member accepts from the leader.
pub const MAX_SNAPSHOT: u64 = 1 << 30;
/// How much goes into one message, unless a single command is larger.
const BATCH_BYTES: usize = 1 << 20;
const MAX_MESSAGE: usize = MAX_COMMAND + BATCH_BYTES;
/// The log is compacted at this size, or after [`COMPACT_ENTRIES`], since all of it is held in memory.
const COMPACT_BYTES: usize = 8 << 20;
const COMPACT_ENTRIES: u64 = 4096;

/// For any one call, to this member or another.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For what moves a whole snapshot.
const BULK_TIMEOUT: Duration = Duration::from_secs(60);

/// The time that a call gets for carrying `bytes`: a second more for each 256 KiB.
fn allowance(bytes: usize) -> Duration {
    CALL_TIMEOUT + Duration::from_secs((bytes >> 18) as u64)
}

/// The state that the log builds. Calls come one at a time, in log order, on a thread that may block.
pub trait Machine: Send + Sync + 'static {
    /// The bytes go to the proposer. An error is fatal. Indexes have gaps, where Raft has entries of its own.
    fn apply(&self, index: u64, term: u64, command: &[u8]) -> anyhow::Result<Vec<u8>>;
    fn snapshot(&self) -> Vec<u8>;
    /// Replaces the whole state with the one that `snapshot` gave at `index`. An error is fatal.
    fn restore(&self, index: u64, snapshot: &[u8]) -> anyhow::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: CoordinatorId,
    pub name: Name,
    pub addresses: Vec<String>,
    pub voter: bool,
    /// The Node that it has been seen to run on.
    pub host: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Nothing was done, so it is safe to ask the leader instead.
    #[error("this coordinator is not the leader, or cannot reach a quorum")]
    NotLeader,
    /// A proposal may have been committed, or may be later.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
    #[error("a command of {0} bytes is over the limit of {MAX_COMMAND}")]
    TooLarge(usize),
}

impl CallError {
    fn timed_out() -> Self {
        Self::Unknown("no quorum answered in time".into())
    }

    fn of_write(error: RaftError<Types, ClientWriteError<Types>>) -> Self {
        match error {
            RaftError::APIError(ClientWriteError::ForwardToLeader(_)) => Self::NotLeader,
            other => Self::Unknown(other.to_string()),
        }
    }
}

/// One member of the cluster. It runs until [`Raft::shutdown`].
#[derive(Clone)]
pub struct Raft(Arc<Inner>);

struct Inner {
    id: CoordinatorId,
    name: Name,
    core: openraft::Raft<Types, Applier>,
    log: Log,
    network: Network,
    standing: Arc<Standing>,
    /// Sorted by name.
    founders: Vec<Coordinator>,
    view: watch::Sender<View>,
    /// Held through a change of members, which takes several commits.
    changing: Mutex<()>,
    /// See [`Raft::take_turn`].
    turn: Mutex<()>,
    stop: CancellationToken,
}

fn config() -> anyhow::Result<openraft::Config> {
    let config = openraft::Config {
        heartbeat_interval: 250,
        // A follower waits out the leader's lease, which is the maximum, and then its own timeout: 1.4 to 1.8 s.
        election_timeout_min: 500,
        election_timeout_max: 900,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // A leader that can send but not hear falls silent, so that its followers elect another.
        quorum_loss_probe_interval: Some(1800),
        backoff: "50ms 100ms ...250ms".into(),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(COMPACT_ENTRIES),
        max_in_snapshot_log_to_keep: 512,
        ..Default::default()
    };
    Ok(config.validate()?)
}

impl Raft {
    /// Returns once the machine holds everything that this member knew to be committed. Serve [`Raft::service`]
    /// straight away: the cluster cannot form, nor this member be added, without it.
    pub async fn start(
        data: DataDir,
        dial: Arc<dyn Dial>,
        mut founders: Vec<Coordinator>,
        machine: Arc<dyn Machine>,
    ) -> anyhow::Result<Self> {
        founders.sort_by(|a, b| a.name.cmp(&b.name));
        let (id, name) = (data.id(), data.name().clone());
        let stored = data.take_raft_data().context("Raft was already started on this data directory")?;
        let standing = Arc::new(Standing::load(data.clone())?);
        let network = Network::new(id, dial, standing.clone());
        let applier = Applier::start(data, machine, stored.snapshot).await.context("cannot load the snapshot")?;
        let core =
            openraft::Raft::new(id.0, Arc::new(config()?), network.clone(), LogStore(stored.log.clone()), applier)
                .await
                .context("cannot replay the log")?;

        let raft = Self(Arc::new(Inner {
            id,
            name,
            core,
            log: stored.log,
            network,
            standing,
            founders,
            view: watch::Sender::default(),
            changing: Mutex::default(),
            turn: Mutex::default(),
            stop: CancellationToken::new(),
        }));
        raft.spawn(raft.clone().publish_views());
        raft.spawn(raft.clone().form());
        raft.spawn(raft.clone().keep_house());
        // openraft reports its stored membership only once its task has run.
        let ready = raft.0.core.is_initialized();
        timeout(BULK_TIMEOUT, ready).await.context("Raft did not start in time")??;
        raft.publish_view();
        Ok(raft)
    }

    pub fn id(&self) -> CoordinatorId {
        self.0.id
    }

    /// The gRPC service, which refuses every role but the coordinator's.
    pub fn service(&self) -> RaftServer<Service> {
        RaftServer::new(Service(self.clone())).max_decoding_message_size(MAX_MESSAGE)
    }

    /// Wakes its receivers only when the view differs.
    pub fn watch(&self) -> watch::Receiver<View> {
        self.0.view.subscribe()
    }

    /// Commits a command, and returns what this member's machine made of it.
    pub async fn propose(&self, command: Vec<u8>) -> Result<Vec<u8>, CallError> {
        if command.len() > MAX_COMMAND {
            return Err(CallError::TooLarge(command.len()));
        }
        let written = timeout(allowance(command.len()), self.0.core.client_write(Command(command))).await;
        Ok(written.map_err(|_| CallError::timed_out())?.map_err(CallError::of_write)?.data)
    }

    /// Succeeds only if a quorum, asked after this call began, still follows this member in `term`, and the machine
    /// has applied all that was committed before.
    pub async fn read_index(&self, term: u64) -> Result<(), CallError> {
        let read = timeout(CALL_TIMEOUT, self.0.core.ensure_linearizable(ReadPolicy::ReadIndex)).await;
        match read.map_err(|_| CallError::timed_out())? {
            Ok(read) if read.committed_leader_id().term == term => Ok(()),
            Ok(_) | Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(_))) => Err(CallError::NotLeader),
            Err(other) => Err(CallError::Unknown(other.to_string())),
        }
    }

    /// Replaces the committed log with a snapshot. This also happens by itself as the log grows.
    pub async fn compact(&self) -> anyhow::Result<()> {
        let core = &self.0.core;
        let compact = async {
            // Not from the metrics, which lag behind what a proposer has already been told.
            let Some(upto) = core.with_raft_state(|state| state.local_committed().copied()).await? else {
                return Ok(());
            };
            // A snapshot already under way swallows the request, and may end short of `upto`.
            while self.metrics().snapshot < Some(upto) {
                core.trigger().snapshot().await?;
                let wait = core.wait(Some(Duration::from_secs(1)));
                wait.metrics(|now| now.snapshot >= Some(upto), "snapshot").await.ok();
            }
            core.trigger().purge_log(upto.index).await?;
            core.wait(None).metrics(|now| now.purged >= Some(upto), "purge").await?;
            Ok(())
        };
        timeout(BULK_TIMEOUT, compact).await.context("compaction did not finish in time")?
    }

    /// Stops this member and writes out what it has queued. Call [`Raft::hand_over`] first for a clean stop.
    pub async fn shutdown(&self) {
        self.0.stop.cancel();
        let stop = async {
            self.0.core.shutdown().await.ok();
            // A failure is in the view already.
            self.0.log.close().await.ok();
        };
        if timeout(CALL_TIMEOUT, stop).await.is_err() {
            tracing::warn!("stopping without the last writes, none of which was acknowledged: the disk is stalled");
        }
        self.0.view.send_if_modified(View::stand_down);
    }

    fn metrics(&self) -> openraft::RaftMetrics<Types> {
        self.0.core.metrics().borrow_watched().clone()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stop.clone().run_until_cancelled_owned(task));
    }

    fn log_bytes(&self) -> usize {
        self.0.log.read(|log| log.entries.values().map(|entry| entry.encoded_len()).sum())
    }

    async fn keep_house(self) {
        while self.0.view.borrow().fatal.is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.finish_abandoned_change().await;
            if self.log_bytes() > COMPACT_BYTES
                && let Err(error) = self.compact().await
            {
                tracing::warn!("cannot compact the log: {error:#}");
            }
        }
    }
}
