//! Keeps heartbeats going on a host that is out of CPU or memory, as far as the agent's privileges allow.

use std::{fs, io};

use rustix::{
    mm::{MlockAllFlags, mlockall},
    process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit},
};

use crate::sys;

/// Call it on the thread that heartbeats.
pub fn protect() {
    // A witness holds a connection for each node.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    // Not real-time: thousands of handshakes at once would then take a whole core from the host's workloads.
    let priority = sys::schedule(libc::SCHED_OTHER, 0).and_then(|()| Ok(setpriority_process(None, -20)?));
    let steps = [
        ("raise its priority (CAP_SYS_NICE)", priority),
        ("lock its memory (CAP_IPC_LOCK)", lock_memory()),
        ("avoid the OOM killer (CAP_SYS_RESOURCE)", fs::write("/proc/self/oom_score_adj", "-1000")),
    ];
    let refused: Vec<_> = steps.iter().filter(|(_, outcome)| outcome.is_err()).map(|(step, _)| *step).collect();
    if !refused.is_empty() {
        tracing::warn!("an overloaded host may stall this agent, which may not {}", refused.join(", nor "));
    }
}

/// Only pages that were used, and only with no limit: past one, allocations would fail.
fn lock_memory() -> io::Result<()> {
    let limit = getrlimit(Resource::Memlock);
    // Under a limit of zero, only a process that is exempt from limits succeeds.
    setrlimit(Resource::Memlock, Rlimit { current: limit.maximum.map(|_| 0), ..limit })?;
    let locked = mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT);
    setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit })?;
    Ok(locked?)
}
