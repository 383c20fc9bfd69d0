//! Feeds the log to the [`Machine`], and keeps its latest snapshot in memory and on disk.

use std::{
    io,
    sync::{Arc, Mutex},
};

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
};
use picket_proto::v1 as pb;
use tokio::sync::{mpsc, oneshot};

use super::{
    Machine,
    codec::{self, LogId, Snapshot, SnapshotMeta, State, StoredMembership, Types},
};
use crate::store::{DataDir, locked};

type Call = Box<dyn FnOnce(&dyn Machine) + Send>;

pub struct Applier {
    /// To the machine's own thread. On a pool's, each thread's allocator would come to keep a snapshot's worth of memory.
    calls: mpsc::UnboundedSender<Call>,
    /// Where the machine stands.
    applied: SnapshotMeta,
    snapshots: Arc<Snapshots>,
}

struct Snapshots {
    data: DataDir,
    /// Apart from `latest`, so that a stalled disk does not hold up readers.
    saving: tokio::sync::Mutex<()>,
    latest: Mutex<Option<Snapshot>>,
}

pub struct Builder {
    taken: Option<io::Result<Snapshot>>,
    snapshots: Arc<Snapshots>,
}

impl Applier {
    pub async fn start(
        data: DataDir,
        machine: Arc<dyn Machine>,
        stored: Option<pb::StoredSnapshot>,
    ) -> io::Result<Self> {
        let (calls, mut queue) = mpsc::unbounded_channel::<Call>();
        data.workers().spawn("picket-apply", async move {
            while let Some(call) = queue.recv().await {
                call(&*machine);
            }
        })?;
        let snapshots = Arc::new(Snapshots { data, saving: Default::default(), latest: Mutex::default() });
        let mut applier = Self { calls, applied: SnapshotMeta::default(), snapshots };
        if let Some(stored) = stored {
            let snapshot = Snapshot { meta: codec::read_meta(stored.meta)?, snapshot: Arc::new(stored.state) };
            applier.restore(snapshot.clone()).await?;
            *locked(&applier.snapshots.latest) = Some(snapshot);
        }
        Ok(applier)
    }

    /// Keeps a slow machine off the runtime's threads, and turns its panic into an error.
    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Machine) -> anyhow::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, outcome) = oneshot::channel();
        self.calls.send(Box::new(move |machine| drop(done.send(call(machine))))).ok();
        let outcome = outcome.await.map_err(|_| io::Error::other("the state machine panicked"))?;
        outcome.map_err(|error| io::Error::other(format!("{error:#}")))
    }

    async fn restore(&mut self, Snapshot { meta, snapshot }: Snapshot) -> io::Result<()> {
        let index = meta.last_log_id.map_or(0, |id| id.index);
        self.call(move |machine| machine.restore(index, &snapshot)).await?;
        self.applied = meta;
        Ok(())
    }
}

impl Snapshots {
    /// One that was being built while a later one arrived from the leader is dropped.
    async fn save(&self, snapshot: &Snapshot) -> io::Result<()> {
        let _saving = self.saving.lock().await;
        if locked(&self.latest).as_ref().is_some_and(|latest| latest.meta.last_log_id >= snapshot.meta.last_log_id) {
            return Ok(());
        }
        let stored =
            pb::StoredSnapshot { meta: Some(codec::write_meta(&snapshot.meta)), state: snapshot.snapshot.to_vec() };
        self.data.write_snapshot(&stored).await.map_err(io::Error::other)?;
        *locked(&self.latest) = Some(snapshot.clone());
        Ok(())
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = State;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry.log_id;
            let answer = match entry.payload {
                EntryPayload::Blank => Vec::new(),
                EntryPayload::Normal(command) => {
                    self.call(move |machine| machine.apply(id.index, id.leader_id.term, &command.0)).await?
                }
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = StoredMembership::new(Some(id), members);
                    Vec::new()
                }
            };
            self.applied.last_log_id = Some(id);
            if let Some(responder) = responder {
                responder.send(answer);
            }
        }
        Ok(())
    }

    /// Takes the snapshot here, between two entries. The builder, which runs beside later ones, only saves it.
    async fn get_snapshot_builder(&mut self) -> Builder {
        let state = self.call(|machine| Ok(Arc::new(machine.snapshot()))).await;
        let taken = state.map(|snapshot| Snapshot { meta: self.applied.clone(), snapshot });
        Builder { taken: Some(taken), snapshots: self.snapshots.clone() }
    }

    /// Restores before saving, so that a snapshot which the machine refuses does not replace one that it can read.
    async fn install_snapshot(&mut self, meta: &SnapshotMeta, state: State) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: state };
        self.restore(snapshot.clone()).await?;
        self.snapshots.save(&snapshot).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(locked(&self.snapshots.latest).clone())
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.taken.take().ok_or_else(|| io::Error::other("a snapshot was built twice"))??;
        self.snapshots.save(&snapshot).await?;
        Ok(snapshot)
    }
}
