//! A drill from the writer's start to the reading of its volume.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use picket_coordinator::report::explain::Explanation;
use picket_proto::v1;
use picket_volume::Write;
use tokio::time::{sleep, timeout};

use super::{
    Args,
    journal::{Journal, Writer},
    watching,
    workload::Workload,
};
use crate::cluster::{Cluster, Events, UNSURE};

/// For a volume to be made and an image pulled.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The writes that the first writer makes before the fault, and the second before the reading. At ten a second, that
/// gives a first writer that still runs some seconds to show itself.
const WRITES_BEFORE: usize = 20;
const WRITES_AFTER: usize = 50;

pub struct Drill<'a> {
    pub args: &'a Args,
    pub epoch: u64,
    pub cluster: &'a Cluster,
    pub workload: &'a Workload<'a>,
    pub journal: &'a Journal<'a>,
}

pub struct Volume {
    /// All that was acknowledged before the reading began.
    pub acknowledged: Vec<Write>,
    pub writes: Vec<Write>,
    /// Whether Picket had proved the node stopped when the second writer was seen to write.
    pub was_fenced: bool,
}

impl Drill<'_> {
    pub async fn run(&self) -> Result<Volume> {
        let Self { args, workload, journal, .. } = self;
        journal.await_next(&format!("a writer to start on {}", args.node));
        let (mut cluster, mut history, mut newest) = (self.cluster.clone(), Events::new(None, None, false), None);
        while let Some(event) = history.next(&mut cluster, journal.ui).await? {
            newest = Some(event.index);
        }
        workload.start().await?;
        tokio::select! {
            volume = self.stages() => volume,
            error = watching::events(cluster, &args.node, newest, journal) => Err(error),
            never = watching::writers(workload, journal) => match never {},
            never = watching::warnings(workload, journal) => match never {},
        }
    }

    async fn stages(&self) -> Result<Volume> {
        let Self { args, workload, journal, .. } = self;
        let has_started = self.until(|writers| writers.iter().any(|writer| writer.acknowledged.len() >= WRITES_BEFORE));
        timeout(START_TIMEOUT, has_started).await.context("no writer started in 5m: see what Kubernetes said")??;
        workload.unpin().await?;
        ensure!(journal.writers().len() == 1, "something else replaced the writer's pod");

        if args.wait_for_fault {
            journal.set_begun(true);
            journal.await_next(&format!("the fault: make {} fail now", args.node));
            self.until(|writers| writers.len() > 1 || journal.has_step("condemned")).await?;
        } else {
            self.fence().await?;
        }
        journal.await_next("the writer to move");
        let successor_wrote = |count| {
            move |writers: &[Writer]| writers[1..].last().is_some_and(|writer| writer.acknowledged.len() >= count)
        };
        self.until(successor_wrote(1)).await?;
        let was_fenced = self.is_fenced().await?;
        journal.await_next("the new writer to write for a while");
        self.until(successor_wrote(WRITES_AFTER)).await?;

        journal.await_next("the volume to be read");
        let (acknowledged, node) = {
            let writers = journal.writers();
            let acknowledged = writers.iter().flat_map(|writer| writer.acknowledged.values().cloned());
            (acknowledged.collect(), writers[writers.len() - 1].node.clone())
        };
        Ok(Volume { acknowledged, writes: workload.read(&node).await?, was_fenced })
    }

    /// The request passes the guards as any other does.
    async fn fence(&self) -> Result<()> {
        let target = v1::NodeRequest { node: self.args.node.to_string(), epoch: Some(self.epoch) };
        let (request, mut cluster) = (v1::FenceRequest { target: Some(target), force: false }, self.cluster.clone());
        self.journal.set_begun(true);
        self.journal.add_step("requested", format!("the drill asks for the fence of {}", self.args.node));
        self.journal.await_next("the leader to take the request");
        match cluster.order(async |mut client| client.fence(request.clone()).await).await {
            Ok(_) => {}
            // The leader may have been on that node.
            Err(error) if error.to_string().contains(UNSURE) => self.journal.say(&format!("{error:#}")),
            Err(refusal) => {
                self.journal.set_begun(false);
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Asks, since the events may lag while a leader is elected.
    async fn is_fenced(&self) -> Result<bool> {
        if self.journal.has_step("fenced") {
            return Ok(true);
        }
        let request = v1::NodeRequest { node: self.args.node.to_string(), epoch: None };
        let story: Explanation =
            self.cluster.clone().read(async |mut client| client.explain(request.clone()).await).await?;
        Ok(story.fence.is_some_and(|fence| fence.epoch == self.epoch && fence.proof.is_some()))
    }

    /// After an alarm Picket releases nothing, so there is then no use in waiting for a second writer.
    async fn until(&self, holds: impl Fn(&[Writer]) -> bool) -> Result<()> {
        while !holds(&self.journal.writers()) {
            if self.journal.has_step("alarm") && self.journal.writers().len() < 2 {
                bail!("the writer was not released");
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
