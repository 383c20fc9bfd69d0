//! `picket demo`: real coordinators and agents, around which this process plays everything else. It is each machine's
//! power, BMC, watchdog and network, and it stands in for Kubernetes by moving the workload on a `released` event.

mod bmc;
mod fences;
mod machine;
mod network;
mod pair;
mod site;
mod stage;
mod story;
mod volume;
mod watchdog;

use std::{ffi::OsString, fmt::Display, path::PathBuf, time::Instant};

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use self::stage::Stage;
use crate::ui::{self, Ui};

/// The demo's other processes. They are this same executable, so that nothing else need be installed.
#[derive(clap::Subcommand)]
pub enum Part {
    #[command(hide = true)]
    Janitor,
    #[command(hide = true)]
    Tethered {
        parent: i32,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Writer { volume: PathBuf, machine: String, turn: usize },
}

impl Part {
    pub fn play(self) -> Result<()> {
        match self {
            Self::Janitor => stage::janitor(),
            Self::Tethered { parent, command } => stage::tethered(parent, &command),
            Self::Writer { volume, machine, turn } => volume::write(&volume, &machine, turn),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plot {
    Fences,
    WithoutProof,
    Pair,
}

pub fn run(plot: Plot, ui: &Ui) -> Result<()> {
    // A child dies with the thread that started it, so there is only this one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let interrupted = runtime.block_on(async { interruption() })?;
    let (stage, janitor) = Stage::set()?;
    let voice = Voice { ui: *ui, start: Instant::now() };
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = story::tell(&stage, voice, plot) => outcome,
            () = interrupted => Err(anyhow!("interrupted")),
        }
    });
    // Each process ends as its owner is dropped.
    drop((runtime, stage));
    outcome.and(janitor.wait())
}

/// Catches the signals that ask a process to end, from now on.
fn interruption() -> Result<impl Future<Output = ()> + use<>> {
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

/// Tells the story, with times.
#[derive(Clone, Copy)]
struct Voice {
    ui: Ui,
    start: Instant,
}

impl Voice {
    fn say(&self, who: &str, what: impl Display) -> Result<()> {
        self.line(ui::plain(&format!("{:5.1}s  {who:<9} {what}", self.start.elapsed().as_secs_f64())))
    }

    fn heading(&self, text: impl Display) -> Result<()> {
        self.line(format_args!("\n{text}"))
    }

    fn line(&self, text: impl Display) -> Result<()> {
        if self.ui.is_json() {
            self.ui.note(text);
            return Ok(());
        }
        self.ui.print(text)
    }
}
