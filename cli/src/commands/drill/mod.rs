//! `picket drill`: a real failover, judged by what landed on a volume.

mod checks;
mod journal;
mod stages;
mod timeline;
mod verdict;
mod watching;
mod workload;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use picket_core::names::Name;
use picket_spec::duration;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::{journal::Journal, stages::Drill, verdict::Outcome, workload::Workload};
use crate::{
    cluster::Target,
    output::Destination,
    ui::{Exit, Ui},
};

/// The writes of a longer drill would not fit in the log through which they are read.
const LONGEST: Duration = Duration::from_secs(3600);

/// Run a real failover of one node, and judge it
///
/// It starts a writer on the node, has the node fenced, follows the writer to another, and reads its volume: did two ever
/// write at once, and was an acknowledged write lost? Every pod on the node is stopped without warning.
///
/// It exits 0 if the drill passed, 3 if it failed, 4 if it did not finish, and 1 if it did not begin.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  picket drill worker-1 --storage-class fast
  picket drill worker-1 --storage-class fast --wait-for-fault --yes -o json")]
pub struct Args {
    node: Name,
    /// The StorageClass to test. Its volumes must be able to move between nodes
    #[arg(long, env = "PICKET_STORAGE_CLASS", value_name = "NAME")]
    storage_class: Name,
    /// Fence nothing, and wait while you pull a plug or run a chaos tool
    #[arg(long, env = "PICKET_WAIT_FOR_FAULT", value_parser = BoolishValueParser::new())]
    wait_for_fault: bool,
    /// Where to run the writer [default: the kubeconfig's]
    #[arg(short, long, env = "PICKET_DRILL_NAMESPACE", value_name = "NAME")]
    namespace: Option<Name>,
    /// The writer's image: any with a shell and its usual tools
    #[arg(long, env = "PICKET_DRILL_IMAGE", default_value = "busybox:1.37", value_name = "IMAGE")]
    image: String,
    /// The size of the volume
    #[arg(long, env = "PICKET_DRILL_SIZE", default_value = "1Gi", value_name = "QUANTITY")]
    size: String,
    /// For the whole drill; at most 1h
    #[arg(long, env = "PICKET_TIMEOUT", value_name = "DURATION", default_value = "30m", value_parser = duration::parse)]
    timeout: Duration,
    /// Where to write the HTML timeline [default: picket-drill-NODE-TIME.html]
    #[arg(long, env = "PICKET_TIMELINE", value_name = "FILE")]
    timeline: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

struct Interruptions([Signal; 3]);

impl Interruptions {
    fn catch() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    ensure!(args.timeout <= LONGEST && !args.timeout.is_zero(), "--timeout must be more than 0s, and at most 1h");
    let timeline = Destination::choose(args.timeline.clone(), &format!("picket-drill-{}", args.node), "html", ui)?;
    let (mut cluster, client) = args.target.open_with_kubernetes().await?;
    let plan = checks::plan(&args, &mut cluster, &client).await?;
    ui.note(&plan.warning);
    ui.confirm(format_args!("Run the drill on {}?", args.node))?;

    let mut interruptions = Interruptions::catch()?;
    let (workload, journal) = (Workload::new(&args, client, &plan.node), Journal::new(ui));
    let drill = Drill { args: &args, epoch: plan.epoch, cluster: &cluster, workload: &workload, journal: &journal };
    let volume = tokio::select! {
        volume = drill.run() => volume,
        () = tokio::time::sleep(args.timeout) => {
            Err(anyhow!("after {} it was still waiting for {}", duration::format(args.timeout), journal.awaited()))
        }
        () = interruptions.next() => Err(anyhow!("it was interrupted while it waited for {}", journal.awaited())),
    };

    journal.await_next("its objects to be deleted");
    let left = tokio::select! {
        left = workload.remove() => left,
        () = interruptions.next() => vec![workload.what_may_be_left()],
    };
    left.iter().for_each(|thing| ui.warn(thing));
    if !journal.has_begun() {
        return volume.map(drop).map_err(|error| error.context("the drill did not begin, and fenced nothing"));
    }

    let mut outcome = Outcome::new(&args, plan.epoch, &journal, volume, left);
    match timeline.write(&timeline::render(&outcome)) {
        Ok(()) => outcome.timeline = Some(timeline.path().display().to_string()),
        Err(error) => ui.warn(format_args!("{error:#}")),
    }
    ui.show(&outcome, || outcome.text())?;
    outcome.verdict.exit_status().map_or(Ok(()), |status| Err(Exit(status).into()))
}
