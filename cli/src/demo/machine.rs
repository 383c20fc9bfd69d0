//! A simulated machine: an agent, perhaps a coordinator and the workload, and the power that they share.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::{
    Voice,
    stage::{Process, Stage},
    volume,
};

const BOOT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Machine(Arc<Inner>);

struct Inner {
    name: &'static str,
    uuid: String,
    /// For `picket agent`, beside those that name the machine.
    flags: String,
    /// The command of the coordinator that it hosts.
    coordinator: Option<String>,
    stage: Stage,
    voice: Voice,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    powered: bool,
    /// Counts each time that everything on the machine stopped.
    boot: u32,
    agent: Option<Process>,
    coordinator: Option<Process>,
    writer: Option<Process>,
}

impl Machine {
    /// It starts out switched off.
    pub fn new(name: &'static str, flags: String, coordinator: Option<String>, stage: &Stage, voice: Voice) -> Self {
        let uuid = format!("{:08x}-7069-436b-a574-{:012x}", rand::random::<u32>(), rand::random::<u64>() >> 16);
        Self(Arc::new(Inner { name, uuid, flags, coordinator, stage: stage.clone(), voice, state: Mutex::default() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    pub fn uuid(&self) -> &str {
        &self.0.uuid
    }

    pub fn is_powered(&self) -> bool {
        self.state().powered
    }

    pub fn boot(&self) -> u32 {
        self.state().boot
    }

    pub fn agent(&self) -> Option<u32> {
        self.state().agent.as_ref().map(Process::id)
    }

    /// If the reader has gone, the story's next line finds that out.
    pub fn say(&self, what: impl std::fmt::Display) {
        let _ = self.0.voice.say(self.name(), what);
    }

    pub fn switch_on(&self) {
        if !std::mem::replace(&mut self.state().powered, true) {
            tokio::spawn(self.clone().start(self.boot()));
        }
    }

    /// Returns only once its processes are dead.
    pub fn switch_off(&self) {
        let mut state = self.state();
        *state = State { boot: state.boot + 1, ..State::default() };
    }

    pub fn reset(&self) {
        self.switch_off();
        self.switch_on();
    }

    /// The workload does not come back with a boot: on a real node, the boot gate holds the kubelet.
    async fn start(self, boot: u32) {
        if boot > 0 {
            tokio::time::sleep(BOOT_TIME).await;
        }
        let (Inner { name, uuid, flags, coordinator, stage, .. }, mut state) = (&*self.0, self.state());
        if state.boot != boot {
            return;
        }
        let agent = format!(
            "agent --bundle pki/{name} --run-dir {name}/run --state-dir {name}/state --machine-id {uuid} \
             --boot-id {name}-{boot} {flags}"
        );
        let start =
            |command| stage.start(&format!("{name}-coordinator"), &format!("{command} --boot-id {name}-{boot}"));
        match stage
            .start(name, &agent)
            .and_then(|agent| Ok((Some(agent), coordinator.as_ref().map(start).transpose()?)))
        {
            Ok(processes) => {
                self.say("boots");
                (state.agent, state.coordinator) = processes;
            }
            Err(error) => self.say(format_args!("does not boot: {error:#}")),
        }
    }

    pub fn start_writer(&self, turn: usize) -> Result<()> {
        let args = format!("demo writer {} {} {turn}", volume::FILE, self.name());
        let mut state = self.state();
        state.agent.as_ref().with_context(|| format!("{} is down", self.name()))?;
        state.writer = Some(self.0.stage.start("writer", &args)?);
        Ok(())
    }

    pub fn hang(&self) {
        self.signal(Signal::STOP);
    }

    pub fn end_hang(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        let state = self.state();
        state.agent.iter().chain(&state.coordinator).chain(&state.writer).for_each(|process| process.signal(signal));
    }
}
