//! The core behind one lock, and Raft's way into it.

use std::sync::{Mutex, MutexGuard};

use anyhow::Context;
use picket_core::{
    coordinator::Coordinator,
    leader::Leader,
    state::{Proposal, State},
};
use tokio::sync::{Notify, watch};

use crate::raft::Machine;

pub(super) struct Core {
    pub me: Coordinator,
    pub leader: Option<Leader>,
}

impl Core {
    /// The leader of that term, and not a later one.
    pub fn leader(&mut self, term: u64) -> Option<(&Coordinator, &mut Leader)> {
        self.leader.as_mut().filter(|leader| leader.term() == term).map(|leader| (&self.me, leader))
    }
}

pub(super) struct Shared {
    /// Heartbeats take this lock, so nothing waits or touches a disk while holding it.
    core: Mutex<Core>,
    pub applied: watch::Sender<u64>,
    /// Something happened that the leader may want to act on before the next tick.
    pub wake: Notify,
}

impl Shared {
    pub fn new(me: Coordinator) -> Self {
        Self { core: Mutex::new(Core { me, leader: None }), applied: watch::Sender::new(0), wake: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock().unwrap_or_else(|_| {
            // A half-applied entry must never decide anything. A restart replays the log.
            tracing::error!("the core panicked; stopping");
            std::process::abort()
        })
    }

    fn advanced(&self, index: u64, leading: bool) {
        self.applied.send_replace(index);
        if leading {
            self.wake.notify_one();
        }
    }
}

impl Machine for Shared {
    fn apply(&self, index: u64, term: u64, command: &[u8]) -> anyhow::Result<Vec<u8>> {
        let proposal = Proposal::from_bytes(command).with_context(|| format!("cannot read log entry {index}"))?;
        let mut core = self.lock();
        let (outcome, leading) = (core.me.state.apply(index, term, proposal), core.leader.is_some());
        drop(core);
        self.advanced(index, leading);
        Ok(serde_json::to_vec(&outcome)?)
    }

    fn snapshot(&self) -> Vec<u8> {
        let state = self.lock().me.state.clone();
        state.to_bytes()
    }

    fn restore(&self, index: u64, snapshot: &[u8]) -> anyhow::Result<()> {
        let state = State::from_bytes(snapshot).context("cannot read the snapshot")?;
        let old = std::mem::replace(&mut self.lock().me.state, state);
        drop(old);
        self.advanced(index, false);
        Ok(())
    }
}
