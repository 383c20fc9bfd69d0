//! Telling the demo: its opening, and the steps that its plots are made of.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use picket_coordinator::report::{Event, status::Status};
use picket_proto::bundle::Bundle;
use tokio::time::{sleep, timeout};

use super::{Plot, Voice, fences, machine::Machine, pair, site::Site, stage::Stage, volume};
use crate::cluster::{Cluster, Events};

/// For each step. Only a broken or badly overloaded run comes near it.
const PATIENCE: Duration = Duration::from_secs(90);
/// How long a writer is left to itself, so that a second one would show.
pub const WATCH: Duration = Duration::from_millis(500);

pub async fn tell(stage: &Stage, voice: Voice, plot: Plot) -> Result<()> {
    let is_pair = plot == Plot::Pair;
    voice.line(if is_pair { pair::OPENING } else { fences::OPENING })?;
    voice.line("A workload appends to a shared file, and must never run in two places.\n")?;
    let site = if is_pair { Site::of_a_pair(stage, voice).await } else { Site::of_three(stage, voice).await }?;
    let story = Story { stage, voice, site: &site, events: RefCell::default() };
    site.machines.iter().filter(|_| is_pair).for_each(Machine::switch_on);
    story.until("the coordinators to form a cluster", story.status_shows(|_| true)).await?;
    stage.run("apply -f spec.yaml --bundle pki/admin").await?;
    voice.say("picket", "the coordinators have formed a cluster, and hold its spec")?;
    site.machines.iter().for_each(Machine::switch_on);
    tokio::select! {
        broken = story.follow(&site.admin) => broken,
        told = story.play_pair(), if is_pair => told,
        told = story.play_fences(plot == Plot::WithoutProof), if !is_pair => told,
    }
}

pub struct Story<'a> {
    pub stage: &'a Stage,
    pub voice: Voice,
    pub site: &'a Site,
    pub events: RefCell<Vec<Event>>,
}

impl Story<'_> {
    /// Prints the cluster's events as they come, and keeps them.
    async fn follow(&self, admin: &Bundle) -> Result<()> {
        let (mut cluster, mut events, ui) = (Cluster::open(admin)?, Events::new(None, None, true), self.voice.ui);
        while let Some(event) = events.next(&mut cluster, &ui).await? {
            let values: Vec<_> = event.attributes.values().map(|value| format!(" ({value})")).collect();
            let what = format!("{}{}", event.event, values.concat());
            if ui.is_json() {
                ui.print(serde_json::to_string(&event)?)?;
            } else if let Some(node) = event.node.as_ref().filter(|_| what != "watchdog (hang)") {
                self.voice.say("picket", format_args!("{node} {what}: {}", event.detail))?;
            }
            self.events.borrow_mut().push(event);
        }
        bail!("the events ended")
    }

    pub async fn until<T>(&self, what: &str, wait: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(PATIENCE, wait).await.unwrap_or_else(|_| {
            bail!("waited {} s for {what}; the logs end:{}", PATIENCE.as_secs(), self.stage.last_words())
        })
    }

    pub async fn status_shows(&self, wanted: impl Fn(&Status) -> bool) -> Result<()> {
        let mut cluster = Cluster::open(&self.site.admin)?;
        while !cluster.status().await.is_ok_and(|status| !status.stale && wanted(&status)) {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// The first such event, after the first `known`.
    pub async fn event(&self, machine: &Machine, kind: &str, known: usize) -> Result<Event> {
        let about = |event: &&Event| event.node.as_ref().is_some_and(|node| node.as_str() == machine.name());
        let find = || self.events.borrow()[known..].iter().filter(about).find(|event| event.event == kind).cloned();
        self.until(&format!("{} to be {kind}", machine.name()), poll(|| find().is_some())).await?;
        find().context("the event has gone")
    }

    pub async fn released(&self, machine: &Machine, proof: &str, fault: Instant, known: usize) -> Result<()> {
        self.event(machine, "released", known).await?;
        let (name, took) = (machine.name(), fault.elapsed().as_secs_f64());
        let fenced = self.event(machine, "fenced", known).await?;
        ensure!(
            fenced.attributes.values().any(|value| value == proof),
            "{name} was not fenced by a {proof} proof: {}",
            fenced.detail
        );
        self.voice.say("scheduler", format_args!("{name} is released, {took:.1} s after the fault, by a {proof} proof"))
    }

    pub async fn move_workload(&self, to: &Machine, turn: usize) -> Result<()> {
        self.voice.say("scheduler", format_args!("starts the workload on {}", to.name()))?;
        to.start_writer(turn)?;
        let wrote = || volume::read(self.stage.dir()).is_ok_and(|runs| runs.iter().any(|run| run.turn == turn));
        self.until("the workload to write", poll(wrote)).await
    }

    pub fn judge(&self, turns: usize) -> Result<()> {
        self.voice.heading("The shared file, in order:")?;
        let runs = volume::read(self.stage.dir())?;
        for (index, run) in runs.iter().enumerate().take(turns + 2) {
            let pause = index.checked_sub(1).map(|before| run.first.since(runs[before].last).as_secs_f64());
            let pause = pause.map(|pause| format!(", after {pause:.1} s with no writer")).unwrap_or_default();
            self.voice.line(format_args!("  {}: {:>4} writes{pause}", run.machine, run.writes))?;
        }
        volume::judge(&runs, turns)?;
        self.voice.line("There were never two writers.")
    }
}

pub async fn poll(holds: impl Fn() -> bool) -> Result<()> {
    while !holds() {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
