//! Runtimes for threads that handle many small messages.
//!
//! To wake a thread, and warm its caches again, costs more than to answer a heartbeat. So while messages come close
//! together, the thread naps before it looks at its sockets again, and then handles all that came meanwhile.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// A nap is also the most that this delays a message or a timer.
pub const SHORTEST_NAP: Duration = Duration::from_millis(4);
pub const LONGEST_NAP: Duration = Duration::from_millis(25);
/// A connection has two tasks, so naps grow from 800 connections to 5,000. Such a cluster has a slow heartbeat.
const NAP_FOR_EACH_TASK: Duration = Duration::from_nanos(2500);

/// When the thread last began to wait for its sockets, and how long that took.
struct Wait {
    began: Instant,
    took: Duration,
}

/// A runtime of one thread.
pub fn runtime(longest_nap: Duration) -> Builder {
    let wait = Arc::new(Mutex::new(Wait { began: Instant::now(), took: longest_nap }));
    let same = wait.clone();
    let mut builder = Builder::new_current_thread();
    builder.enable_all().on_thread_park(move || {
        let mut wait = wait.lock().unwrap_or_else(PoisonError::into_inner);
        let tasks = Handle::current().metrics().num_alive_tasks() as u32;
        let nap = (NAP_FOR_EACH_TASK * tasks).clamp(SHORTEST_NAP, longest_nap);
        if wait.took < nap {
            std::thread::sleep(nap);
        }
        wait.began = Instant::now();
    });
    builder.on_thread_unpark(move || {
        let mut wait = same.lock().unwrap_or_else(PoisonError::into_inner);
        wait.took = wait.began.elapsed();
    });
    builder
}

/// A [`runtime`] on a thread of its own. Dropping this ends the thread and its tasks, without waiting for them.
pub struct Thread {
    handle: Handle,
    _alive: oneshot::Sender<()>,
}

impl Thread {
    pub fn start(name: &str, longest_nap: Duration) -> io::Result<Self> {
        let ((_alive, dropped), (built, handle)) = (oneshot::channel(), std::sync::mpsc::channel());
        // Built on its thread, since to drop a runtime inside another would panic.
        std::thread::Builder::new().name(name.into()).spawn(move || match runtime(longest_nap).build() {
            Ok(runtime) => {
                let _ = built.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(dropped);
            }
            Err(error) => drop(built.send(Err(error))),
        })?;
        Ok(Self { handle: handle.recv().map_err(io::Error::other)??, _alive })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}
