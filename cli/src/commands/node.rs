//! The orders about one node: `picket fence`, `confirm`, `trust`, `power-on` and `forget`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use picket_coordinator::report::words::phase_name;
use picket_core::names::Name;
use picket_proto::v1;
use picket_spec::duration;

use super::status::notes;
use crate::{
    cluster::{Cluster, Events, Target, line},
    ui::Ui,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Subject {
    node: Name,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Wait {
    /// Return once the order is committed
    #[arg(long, env = "PICKET_NO_WAIT", value_parser = BoolishValueParser::new())]
    pub no_wait: bool,
    /// How long to wait. The order stands even if this passes
    #[arg(long, env = "PICKET_TIMEOUT", value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    pub timeout: Duration,
}

/// Fence a node now, and wait for the proof
///
/// The request passes the same guards as the leader's own decisions. It exits 0 only once the node is proved stopped.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket fence worker-1\n  picket fence worker-1 --force --yes --no-wait")]
pub struct Fence {
    #[command(flatten)]
    subject: Subject,
    /// Override every guard. It still takes a proof to release anything
    #[arg(long, env = "PICKET_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    #[command(flatten)]
    wait: Wait,
}

/// Vouch that a node is off, so that its pods are released
///
/// Your word is the proof, and your name goes on record. If the machine is running, two copies will write to one disk.
/// It also lets a release go on that an alarm halted, or that lacks evidence, and one box of a pair go on alone.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket confirm worker-1")]
pub struct Confirm {
    #[command(flatten)]
    subject: Subject,
}

/// Trust again a node's device that once said "off" while the machine ran, or a node that had a clone
///
/// Mend the device, or remove the clone, first. A device's "off" counts as a proof again once it has been seen on.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket trust worker-1")]
pub struct Trust {
    #[command(flatten)]
    subject: Subject,
}

/// Switch a node on, and wait until its power reads on
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket power-on worker-1")]
pub struct PowerOn {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    wait: Wait,
}

/// Retire a node that is fenced or was stopped cleanly
///
/// It then counts in no guard, and any machine may take its name.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket forget worker-1")]
pub struct Forget {
    #[command(flatten)]
    subject: Subject,
}

impl Subject {
    async fn open(&self) -> Result<(Cluster, v1::NodeRequest)> {
        let mut cluster = self.target.open()?;
        let target = cluster.target(&self.node).await?;
        Ok((cluster, target))
    }

    fn done(&self, ui: &Ui, receipt: v1::Receipt, outcome: &str) -> Result<()> {
        let json = serde_json::json!({"node": self.node, "epoch": receipt.epoch, "outcome": outcome});
        ui.show(&json, || format!("{}: {outcome}", self.node))
    }

    /// Narrates the node's events, from `after`, until one of the kind `goal`, or a later admission.
    async fn wait(&self, cluster: &mut Cluster, ui: &Ui, receipt: v1::Receipt, goal: &str, wait: &Wait) -> Result<()> {
        let mut events = Events::new(Some(&self.node), Some(receipt.after), true);
        let follow = async {
            while let Some(event) = events.next(cluster, ui).await? {
                ui.note(line(&event));
                if event.event == goal && event.epoch == receipt.epoch || event.epoch > receipt.epoch {
                    break;
                }
            }
            anyhow::Ok(())
        };
        if let Ok(followed) = tokio::time::timeout(wait.timeout, follow).await {
            return followed.and_then(|()| self.done(ui, receipt, goal));
        }
        let status = cluster.status().await.ok();
        let node = status.iter().flat_map(|status| &status.nodes).find(|node| node.name == self.node);
        let now = node
            .map_or(String::new(), |node| format!(" It is {}: {}.", phase_name(node.state), notes(node).join("; ")));
        bail!("{} is not {goal} after {}, and the leader keeps trying.{now}", self.node, duration::format(wait.timeout))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn fence(args: Fence, ui: &Ui) -> Result<()> {
    let Fence { subject, force, wait } = args;
    let (mut cluster, target) = subject.open().await?;
    let past = if force { ", past every guard" } else { "" };
    ui.confirm(format_args!("Stop {} without warning{past}?", subject.node))?;
    let request = v1::FenceRequest { target: Some(target), force };
    let receipt = cluster.order(async |mut client| client.fence(request.clone()).await).await?;
    if wait.no_wait {
        return subject.done(ui, receipt, "condemned");
    }
    // The proof may be older than the order.
    let status = cluster.status().await.ok();
    let mut nodes = status.iter().flat_map(|status| &status.nodes);
    match nodes.find(|node| node.name == subject.node && Some(node.epoch) == receipt.epoch && node.proof.is_some()) {
        Some(node) if node.halted => bail!("{} ran after its proof; see `picket explain {0}`", subject.node),
        Some(_) => subject.done(ui, receipt, "fenced"),
        None => subject.wait(&mut cluster, ui, receipt, "fenced", &wait).await,
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn confirm(args: Confirm, ui: &Ui) -> Result<()> {
    let (mut cluster, target) = args.subject.open().await?;
    let (node, status) = (&args.subject.node, cluster.status().await?);
    if status.stale && status.pair.is_some() {
        ui.warn(format_args!(
            "{} will go on alone. If {node} ever ran on while this box was off, all that it wrote then is lost: start \
             {node} instead if you can",
            status.answered_by
        ));
    }
    ui.confirm(format_args!("Is {node} off, and will it stay off until its pods are released?"))?;
    let receipt = cluster.confirm(target).await?;
    args.subject.done(ui, receipt, "confirmed")
}

#[tokio::main(flavor = "current_thread")]
pub async fn trust(args: Trust, ui: &Ui) -> Result<()> {
    let (mut cluster, target) = args.subject.open().await?;
    ui.confirm(format_args!(
        "Do the devices of {} now switch that machine and no other, and is any clone of it gone?",
        args.subject.node
    ))?;
    let receipt = cluster.order(async |mut client| client.trust(target.clone()).await).await?;
    args.subject.done(ui, receipt, "trusted")
}

#[tokio::main(flavor = "current_thread")]
pub async fn power_on(args: PowerOn, ui: &Ui) -> Result<()> {
    let (mut cluster, target) = args.subject.open().await?;
    let receipt = cluster.order(async |mut client| client.power_on(target.clone()).await).await?;
    match args.wait.no_wait {
        true => args.subject.done(ui, receipt, "requested"),
        false => args.subject.wait(&mut cluster, ui, receipt, "powered-on", &args.wait).await,
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn forget(args: Forget, ui: &Ui) -> Result<()> {
    let (mut cluster, target) = args.subject.open().await?;
    ui.confirm(format_args!("Forget {}?", args.subject.node))?;
    let receipt = cluster.order(async |mut client| client.forget(target.clone()).await).await?;
    args.subject.done(ui, receipt, "forgotten")
}
