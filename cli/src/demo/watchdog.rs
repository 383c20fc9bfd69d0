//! A machine's watchdog, on the socket that `--watchdog simulated:` names. Like hardware, it runs outside the machine.

use std::{fs::File, os::fd::AsRawFd, path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::{Instant, sleep_until},
};

use super::machine::Machine;

const INFO: &str = "ok identity=demo min=1 max=600 nowayout=0 stages=1 hardware=1 bootstatus=0";

pub fn socket(machine: &str) -> String {
    format!("{machine}.watchdog")
}

pub fn attach(machine: Machine, dir: &Path) -> Result<()> {
    // A socket's path may have only 107 bytes, and TMPDIR may be longer.
    let dir = File::open(dir)?;
    let path = format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), socket(machine.name()));
    let listener = UnixListener::bind(path).context("cannot make a socket: set TMPDIR to a local folder")?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(machine.clone(), stream));
        }
    });
    Ok(())
}

/// The demo restarts no agent within a boot, so a timer can belong to the connection that started it.
async fn serve(machine: Machine, mut stream: UnixStream) {
    let (reader, mut writer) = stream.split();
    let (boot, mut lines) = (machine.boot(), BufReader::new(reader).lines());
    let (mut timeout, mut deadline) = (Duration::from_secs(30), None);
    let cause = loop {
        let request = tokio::select! {
            // If this process was stalled, a pet that is waiting came in time.
            biased;
            request = lines.next_line() => request.ok().flatten(),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break "its watchdog fires",
        };
        let Some(request) = request else {
            if deadline.is_none() {
                return;
            }
            // Closing pets once more.
            tokio::time::sleep(timeout).await;
            break "its watchdog fires";
        };
        let seconds = request.strip_prefix("timeout ").and_then(|seconds| seconds.parse().ok());
        timeout = seconds.map_or(timeout, Duration::from_secs);
        let pet = Some(Instant::now() + timeout);
        let answer;
        (answer, deadline) = match (&*request, seconds) {
            (_, Some(seconds)) => (format!("ok {seconds}"), pet),
            ("open" | "pet", _) => ("ok".into(), pet),
            ("disarm", _) => ("ok".into(), None),
            ("info", _) => (INFO.into(), deadline),
            ("reset", _) => break "its agent gives up",
            _ => ("error unknown request".into(), deadline),
        };
        let _ = writer.write_all(format!("{answer}\n").as_bytes()).await;
    };
    if machine.boot() == boot {
        machine.reset();
        machine.say(format_args!("{cause}: the machine resets, and all that ran on it is dead"));
    }
}
