//! The log, and notices to systemd. Each has a thread and a bounded queue, so a stalled reader delays no heartbeat.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// For `-o`. `picket agent` nests these commands under its own flag of that name, so both must have this type.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

/// Lines that are queued and not yet written.
static PENDING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Dropping it gives the queue a second to drain.
pub struct Logs;

pub fn start_logging(format: LogFormat, filter: Targets) -> Result<Logs> {
    let (sender, lines) = sync_channel::<Vec<u8>>(1024);
    let write = move || {
        for line in lines {
            let _ = io::stderr().write_all(&line);
            PENDING.fetch_sub(1, Relaxed);
        }
    };
    crate::thread("log", write).context("cannot start the log's thread")?;
    let layer = fmt::layer().with_writer(move || Queue(sender.clone())).with_target(false).with_ansi(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).try_init().context("cannot start the log")?;
    Ok(Logs)
}

pub fn dropped_lines() -> usize {
    DROPPED.load(Relaxed)
}

impl Drop for Logs {
    fn drop(&mut self) {
        let since = Instant::now();
        while PENDING.load(Relaxed) > 0 && since.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Queue(SyncSender<Vec<u8>>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        PENDING.fetch_add(1, Relaxed);
        if self.0.try_send(line.to_vec()).is_err() {
            PENDING.fetch_sub(1, Relaxed);
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Does nothing outside a `Type=notify` unit.
pub struct Systemd(SyncSender<String>);

impl Systemd {
    pub fn connect() -> Self {
        let (sender, notices) = sync_channel::<String>(16);
        if std::env::var_os("NOTIFY_SOCKET").is_some() {
            let send = |notice: String| drop(sd_notify::notify(false, &[NotifyState::Custom(&notice)]));
            let _ = crate::thread("systemd", move || notices.into_iter().for_each(send));
        }
        Self(sender)
    }

    pub fn tell(&self, notice: impl Into<String>) {
        let _ = self.0.try_send(notice.into());
    }
}
