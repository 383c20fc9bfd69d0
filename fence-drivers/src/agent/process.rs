//! Runs a fence agent once, and sees to it that nothing of it outlives the deadline.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    path::Path,
    process::{ExitStatus, Stdio},
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, getpid, kill_process, kill_process_group},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::Instant,
};

use crate::{call::Call, driver::Fault};

const MAX_OUTPUT: u64 = 1 << 20;

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Dropping the future kills the agent and its children.
pub async fn run(
    program: &Path,
    arguments: &[&str],
    input: &str,
    is_command: bool,
    call: &Call<'_>,
) -> Result<Output, Fault> {
    let broken = |error: io::Error| Fault::unreachable(format!("cannot run the agent: {error}"));
    // An agent that reads no action reboots, so its whole input is in place before it starts.
    let mut stdin = File::from(memfd_create("options", MemfdFlags::CLOEXEC).map_err(|error| broken(error.into()))?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).map_err(broken)?;

    // timeout(1) kills the group at the deadline even if this process is frozen or dead by then. Zero would disarm it.
    let seconds = call.deadline.saturating_duration_since(Instant::now()).as_secs_f64().max(0.001);
    let mut command = Command::new("timeout");
    command.args(["-s", "KILL", &format!("{seconds:.3}")]).arg(program).args(arguments);
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    call.may_send(is_command)?;
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            Fault::refused("agents run under timeout(1), which is not on PATH: install coreutils")
        }
        _ => broken(error),
    })?;
    let mut group = Group { leader: child.id().and_then(|id| Pid::from_raw(id as i32)), running: true };

    let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
    let exit = async {
        let status = child.wait().await;
        // Whatever it left behind could still act, and would hold its output open.
        group.running = false;
        group.end();
        status
    };
    let (status, stdout, stderr) = tokio::try_join!(exit, stdout, stderr).map_err(broken)?;
    Ok(Output { status, stdout, stderr })
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT
    {
        return Err(io::Error::other("it printed more than 1 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

struct Group {
    leader: Option<Pid>,
    running: bool,
}

impl Group {
    fn end(&mut self) {
        let Some(leader) = self.leader.take() else { return };
        if self.running {
            // Agents run ssh and telnet in sessions of their own, which a signal to the group misses.
            let _ = kill_process_group(leader, Signal::STOP);
            for process in descendants(leader) {
                let _ = kill_process(process, Signal::KILL);
            }
        }
        let _ = kill_process_group(leader, Signal::KILL);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}

fn descendants(root: Pid) -> Vec<Pid> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    // The /proc of another PID namespace would name other processes.
    if fs::read_link("/proc/self").ok().and_then(|link| pid(link.to_str()?)) != Some(getpid()) {
        return Vec::new();
    }
    let with_parent = |entry: fs::DirEntry| {
        let process = pid(entry.file_name().to_str()?)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        Some((process, pid(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?)?))
    };
    let mut others: Vec<_> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let mut found = vec![root];
    while let Some(at) = others.iter().position(|(_, parent)| found.contains(parent)) {
        found.push(others.swap_remove(at).0);
    }
    found
}
