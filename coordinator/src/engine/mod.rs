//! Runs the core: feeds it the log, the clock and the network, and carries out its effects.

mod effects;
mod machine;
mod outside;
mod pairing;
mod seen;
mod stepping;
mod writing;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use picket_core::{
    coordinator::Coordinator,
    grantor::Revocations,
    leader::{Leader, Sighting},
    message::{Answer, Heartbeat, Inquiry, Peer, Testimony},
    names::{Epoch, Name, Nonce},
    rules::{Command, Refusal},
    time::Instant,
};
use picket_fence_drivers::Drivers;
use picket_format::documents::Document;
use picket_proto::{bundle::Bundle, clock, tls::Credentials};
use picket_spec::{Level, LevelId};
use tokio::sync::watch;
use tonic::{Status, transport::Channel};

use self::{machine::Shared, pairing::Half, seen::Seen, writing::Proposals};
pub use self::{
    outside::{Orchestrator, Outside, Power},
    pairing::Args as PairArgs,
};
use crate::{
    raft::{CallError, Machine, Raft},
    store::DataDir,
};

const REVOCATIONS: &str = "revocations";

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Raft(#[from] CallError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    raft: Raft,
    data: DataDir,
    outside: Outside,
    /// The revocations that are on disk. Held while they are written, so that an older record never lands last.
    stored: tokio::sync::Mutex<Revocations>,
    channels: Mutex<BTreeMap<Peer, (Vec<String>, Channel)>>,
    seen: Seen,
    proposals: Proposals,
    half: Half,
}

impl Engine {
    /// Loads the revocations, and then replays the log. Nothing ticks until [`Self::run`].
    pub async fn start(bundle: &Bundle, data: DataDir, outside: Outside, pair: PairArgs) -> anyhow::Result<Self> {
        let half = Half::new(pair, &data)?;
        let stored = data.read_file(REVOCATIONS)?.map(|bytes| Revocations::from_bytes(&bytes)).transpose();
        let stored: Revocations = stored.context("cannot read the revocations")?.unwrap_or_default();
        let mut me = Coordinator::new(data.id(), Nonce(rand::random()), stored.clone(), clock::now());
        me.has_kubeconfig = outside.orchestrator.is_some();
        let shared = Arc::new(Shared::new(me));
        crate::raft::recall_cluster(&data, bundle).await?;
        let raft = Raft::start(data.clone(), outside.dial.clone(), bundle.founders(), shared.clone()).await?;
        Ok(Self(Arc::new(Inner {
            shared,
            raft,
            data,
            outside,
            stored: stored.into(),
            channels: Mutex::default(),
            seen: Seen::default(),
            proposals: Proposals::default(),
            half,
        })))
    }

    pub fn raft(&self) -> &Raft {
        &self.0.raft
    }

    pub fn name(&self) -> &Name {
        self.0.data.name()
    }

    pub fn credentials(&self) -> &Credentials {
        &self.0.outside.credentials
    }

    pub(crate) fn seen(&self) -> &Seen {
        &self.0.seen
    }

    pub fn drivers(&self) -> &Drivers {
        &self.0.outside.drivers
    }

    pub fn has_kubernetes(&self) -> bool {
        self.0.outside.orchestrator.is_some()
    }

    pub fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        self.0.outside.orchestrator.as_deref()
    }

    /// Heartbeats wait while `look` runs, so it should copy what it needs and return.
    pub fn read<T>(&self, look: impl FnOnce(&Coordinator, Option<&Leader>) -> T) -> T {
        let core = self.0.shared.lock();
        look(&core.me, core.leader.as_ref())
    }

    /// The state in the format that the cluster speaks. Heartbeats wait only while it is copied.
    pub fn snapshot(&self) -> Vec<u8> {
        self.0.shared.snapshot()
    }

    /// The index of the last entry that was applied.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.shared.applied.subscribe()
    }

    /// The term in which this coordinator believes that it leads. Only [`Self::confirm`] or a commit proves it.
    pub fn term(&self) -> Option<u64> {
        self.read(|_, leader| leader.map(Leader::term))
    }

    /// A ReadIndex: after it, the state holds everything that was committed before the call.
    pub async fn confirm(&self, term: u64) -> Result<(), CallError> {
        self.0.raft.read_index(term).await
    }

    /// A level was read, by a fence or by a standing check.
    pub fn note_reading(&self, node: &Name, level: &Level, began: Instant, answered: bool) {
        self.0.shared.lock().me.read_device(node, level, began, answered);
    }

    pub fn sight(&self, term: u64, sighting: Sighting) {
        if sighting == Sighting::Writable(false) {
            self.0.shared.lock().me.doubt_kubernetes(clock::now());
        }
        if let Some((_, leader)) = self.0.shared.lock().leader(term) {
            leader.sight(sighting, clock::now());
        }
        self.0.shared.wake.notify_one();
    }

    /// Returns once this coordinator may stop without taking a lease with it. [`Self::run`] must go on meanwhile.
    pub async fn prepare_to_stop(&self) {
        self.0.shared.lock().me.stop(clock::now());
        while !self.read(|me, _| me.may_exit(clock::now())) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// The last step of a clean stop. Its services must still be served.
    pub async fn leave_raft(&self) {
        if let Err(error) = self.raft().hand_over().await {
            tracing::warn!("cannot hand over the leadership, so the others will elect a leader: {error}");
        }
        self.raft().shutdown().await;
    }

    /// Tells the leader, if this is it, of a level that read off.
    pub fn doubt(&self, epoch: Epoch, level: LevelId) {
        if let Some(leader) = &mut self.0.shared.lock().leader {
            leader.doubt(epoch, level);
        }
    }

    /// Commits an operator's command, and gives the number of the decision.
    pub async fn command(&self, command: Command) -> Result<u64, CommandError> {
        self.commit(|_, _| Ok(Some(command.clone()))).await
    }

    /// `build` gives `None` while the leader is too new, and is then asked again.
    pub async fn commit(
        &self,
        build: impl Fn(&Coordinator, &Leader) -> Result<Option<Command>, Refusal>,
    ) -> Result<u64, CommandError> {
        loop {
            let proposal = self.read(|me, leader| -> Result<_, CommandError> {
                let (leader, now) = (leader.ok_or(CallError::NotLeader)?, clock::now());
                let command = if leader.clock(now).is_some() { build(me, leader)? } else { None };
                Ok(command.map(|command| leader.proposal(command, now, clock::wall_now())))
            })?;
            match proposal {
                Some(proposal) => return Ok(self.propose(proposal).await??),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// `peer` is the sender's certificate.
    pub fn heartbeat(&self, peer: &picket_proto::tls::Peer, heartbeat: Heartbeat) -> Result<Answer, Status> {
        let mut core = self.0.shared.lock();
        if core.me.state.cluster.denied.contains(&peer.serial) {
            return Err(denied(peer));
        }
        // An agent that waits for an entry should not also wait for the next tick.
        let waits = heartbeat.claim.is_some()
            || heartbeat.report.as_ref().is_some_and(|report| report.acknowledgement.is_some());
        if waits && core.leader.is_some() {
            self.0.shared.wake.notify_one();
        }
        Ok(core.me.heartbeat(&peer.name, heartbeat, clock::now()))
    }

    /// Refuses a certificate that an operator has denied.
    pub fn accept(&self, peer: &picket_proto::tls::Peer) -> Result<(), Status> {
        self.0.seen.note(peer);
        if self.read(|me, _| me.state.cluster.denied.contains(&peer.serial)) { Err(denied(peer)) } else { Ok(()) }
    }

    /// Answers only once the revocations are on disk.
    pub async fn testify(&self, inquiry: &Inquiry) -> Result<Testimony, Status> {
        let testimony = self.0.shared.lock().me.testify(inquiry, clock::now());
        let testimony =
            testimony.ok_or_else(|| Status::failed_precondition("this coordinator is not in that cluster"))?;
        if !inquiry.revoke.is_empty() {
            let mut stored = self.0.stored.lock().await;
            if !inquiry.revoke.iter().all(|&epoch| stored.contains(epoch)) {
                let record = self.read(|me, _| me.revocations().clone());
                let written = self.0.data.write_file(REVOCATIONS, record.to_bytes()).await;
                written.map_err(|error| Status::unavailable(format!("cannot record the revocation: {error}")))?;
                *stored = record;
            }
        }
        Ok(testimony)
    }
}

fn denied(peer: &picket_proto::tls::Peer) -> Status {
    Status::permission_denied(format!("the certificate {} was denied; have a new one issued", peer.serial))
}
