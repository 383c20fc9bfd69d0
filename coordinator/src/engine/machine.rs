//! The core behind one lock, and Raft's way into it.

use std::sync::{Mutex, MutexGuard};

use anyhow::Context;
use picket_core::{coordinator::Coordinator, leader::Leader, rules::Outcome, state::State};
use picket_format::{LogEntry, Replica};
use tokio::sync::{Notify, watch};

use crate::raft::{Committed, Machine};

pub(super) struct Core {
    pub me: Coordinator,
    pub leader: Option<Leader>,
    replica: Replica,
    /// Of the last command or snapshot that the state has.
    pub index: u64,
    /// The index of the last entry, and what came of it.
    last: Option<(u64, Outcome)>,
}

impl Core {
    /// The state as it would be after these commands.
    pub fn with(&self, commands: &[Committed]) -> anyhow::Result<State> {
        let (mut replica, mut state) = (self.replica.clone(), self.me.state.clone());
        for Committed { index, term, command } in commands {
            replica.apply(&mut state, *index, *term, LogEntry::from_bytes(command)?)?.ok();
        }
        Ok(state)
    }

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
        let core = Core { me, leader: None, replica: Replica::default(), index: 0, last: None };
        Self { core: Mutex::new(core), applied: watch::Sender::new(0), wake: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock().unwrap_or_else(|_| {
            // A half-applied entry must never decide anything. A restart replays the log.
            tracing::error!("the core panicked; stopping");
            std::process::abort()
        })
    }

    /// Of the entry for which Raft gave this receipt, while that is the last.
    pub fn outcome_of(&self, receipt: &[u8]) -> Option<Outcome> {
        self.lock().last.take_if(|(index, _)| index.to_be_bytes() == receipt).map(|(_, outcome)| outcome)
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
        let unreadable = || format!("cannot read log entry {index}");
        let entry = LogEntry::from_bytes(command).with_context(unreadable)?;
        let mut guard = self.lock();
        let core = &mut *guard;
        let outcome = core.replica.apply(&mut core.me.state, index, term, entry).with_context(unreadable)?;
        core.index = index;
        core.last = Some((index, outcome));
        let leading = core.leader.is_some();
        drop(guard);
        self.advanced(index, leading);
        Ok(index.to_be_bytes().into())
    }

    fn snapshot(&self) -> Vec<u8> {
        let core = self.lock();
        let snapshot = core.replica.snapshot(&core.me.state);
        drop(core);
        snapshot.to_bytes()
    }

    fn restore(&self, index: u64, snapshot: &[u8]) -> anyhow::Result<()> {
        let (replica, state) = Replica::open(snapshot).context("cannot read the snapshot")?;
        let mut core = self.lock();
        core.index = index;
        let old = (std::mem::replace(&mut core.replica, replica), std::mem::replace(&mut core.me.state, state));
        drop(core);
        drop(old);
        self.advanced(index, false);
        Ok(())
    }
}
