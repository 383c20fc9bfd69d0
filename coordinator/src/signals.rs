//! The order to stop, which must not be lost when the process starts itself again.
//!
//! A process keeps its id through `exec`, so whoever sent the signal would go on waiting for it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default)]
pub struct StopSignals {
    came: Arc<AtomicBool>,
    ends_at_once: Arc<AtomicBool>,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        let signals = Self::default();
        for number in [SIGTERM, SIGINT] {
            flag::register(number, signals.came.clone())?;
            flag::register_conditional_shutdown(number, 0, signals.ends_at_once.clone())?;
        }
        Ok(signals)
    }

    pub fn came(&self) -> bool {
        self.came.load(Ordering::SeqCst)
    }

    pub async fn wait(&self) -> io::Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        if !self.came() {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        }
        Ok(())
    }

    /// Says whether none has come. From now on, one ends the process at once.
    pub fn allow_restart(self) -> bool {
        self.ends_at_once.store(true, Ordering::SeqCst);
        !self.came()
    }
}
