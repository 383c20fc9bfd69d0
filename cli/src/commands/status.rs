//! `picket status`.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::Result;
use clap::builder::{BoolishValueParser, styling::AnsiColor};
use picket_coordinator::report::{
    status::{NodeStatus, Status},
    words::{mode_name, phase_name},
};
use picket_core::state::Phase;

use crate::{
    cluster::Target,
    ui::{self, Ui},
};

/// Show the coordinators and the nodes
///
/// RIDES-OUT is the longest stall of the whole network that does not reset the node. WITHOUT-DEVICE is how long its proof
/// takes if it dies and no power device answers. Without a quorum it shows one coordinator's copy, marked as stale.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket status --watch
  picket status -o json | jq -r '.nodes[] | select(.proofs == []) | .name'")]
pub struct Args {
    /// Keep going, and print again whenever something changes; with -o json, one line each time
    #[arg(short, long, env = "PICKET_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,
    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let mut cluster = args.target.open()?;
    let mut status = Ok(cluster.status().await?);
    let mut shown = String::new();
    loop {
        let text = status.as_ref().map_or_else(|error: &anyhow::Error| format!("{error:#}"), render);
        match &status {
            Ok(status) if !args.watch => return ui.show(status, || text),
            _ if text == shown => {}
            Err(_) => ui.warn(&text),
            Ok(status) if ui.is_json() => ui.print(serde_json::to_string(status)?)?,
            Ok(_) if stdout().is_terminal() => ui.print(format_args!("\x1b[H\x1b[2J{text}"))?,
            Ok(_) => ui.print(format_args!("{}{text}", if shown.is_empty() { "" } else { "\n" }))?,
        }
        shown = text;
        tokio::time::sleep(Duration::from_millis(500)).await;
        status = cluster.status().await;
    }
}

fn render(status: &Status) -> String {
    let mut lines = Vec::new();
    let mut alert = |text: String| lines.push(ui::paint(&stdout(), AnsiColor::Yellow, ui::plain(&text)));
    if status.stale {
        alert(format!("STALE: no leader has a quorum. This is what {} last knew.", status.answered_by));
    }
    if status.observe_only {
        alert("Observing only: nothing is armed or fenced.".into());
    }
    if let Some(pause) = &status.pause {
        alert(format!("Paused by {}, for {} more.", pause.by, minutes(pause.seconds_left)));
    }
    if let Some(guard) = &status.guard {
        alert(format!("Held by {}: {guard}.", guard.name()));
    }
    if let Some(versions) = status.mixed_versions() {
        alert(format!("Mixed versions: {versions}. The cluster speaks format {}.", status.format));
    }
    let coordinators = status.coordinators.iter().map(|member| match (member.leader, member.voter, member.answering) {
        (true, ..) => format!("{} (leader)", member.name),
        (_, false, _) => format!("{} (learner)", member.name),
        (_, _, Some(false)) => format!("{} (down)", member.name),
        _ => member.name.to_string(),
    });
    lines.push(format!("Cluster:       {}", status.cluster));
    lines.push(format!("Coordinators:  {}", list(coordinators)));
    if let Some(pair) = &status.pair {
        let away = pair.away.iter().map(|node| format!("{node} is away"));
        let preferred = pair.preferred.iter().map(|node| format!("{node} is preferred"));
        let waiting = pair.waiting_for.iter().map(|what| format!("waiting: {what}"));
        let words: Vec<_> = [pair.state.clone()].into_iter().chain(away).chain(preferred).chain(waiting).collect();
        lines.push(ui::plain(&format!("Pair:          {}", words.join("; "))));
    }
    lines.push(format!("Witnesses:     {}\n", list(status.witnesses.iter().map(ToString::to_string))));

    let known = status.nodes.iter().map(|node| {
        let watchdog = format!("{}{}", mode_name(node.watchdog), if node.settled { "" } else { " (changing)" });
        let (name, proofs) = (node.name.to_string(), list(node.proofs.iter().cloned()));
        let timings = node.timings.filter(|_| node.state == Phase::Admitted);
        let rides_out = timings.map_or("-".into(), |timings| timings.rides_out());
        let failover = timings.map_or("-".into(), |timings| timings.failover_without_device());
        let (state, epoch) = (phase_name(node.state).into(), node.epoch.to_string());
        [name, state, epoch, watchdog, proofs, rides_out, failover, notes(node).join("; ")]
    });
    let absent = status.absent.iter();
    let absent =
        absent.map(|name| [name.as_str(), "absent", "-", "-", "none", "-", "-", "no agent yet"].map(String::from));
    let headings = ["NODE", "STATE", "EPOCH", "WATCHDOG", "PROOFS", "RIDES-OUT", "WITHOUT-DEVICE", "NOTES"];
    lines.push(ui::table(&headings, known.chain(absent)));
    lines.join("\n")
}

/// What is out of the ordinary about a node.
pub fn notes(node: &NodeStatus) -> Vec<String> {
    let flags = [
        (node.suspect, "silent"),
        (node.stopped, "stopped"),
        (node.retired, "retired"),
        (node.halted, "ALARM"),
        (node.cloned, "CLONED"),
    ];
    let mut notes: Vec<String> = flags.into_iter().filter(|(set, _)| *set).map(|(_, word)| word.into()).collect();
    notes.extend(node.reason.iter().map(|reason| format!("reason: {reason}")));
    notes.extend(node.proof.iter().map(|proof| format!("proof: {proof}")));
    notes.extend(
        node.guard
            .iter()
            .map(|guard| format!("{} by {}", if node.left_off { "left off" } else { "held" }, guard.name())),
    );
    notes.extend(node.refused.iter().map(|guard| format!("last request held by {}", guard.name())));
    notes.extend(node.pause.iter().map(|pause| format!("paused for {}", minutes(pause.seconds_left))));
    notes.extend(node.failing.iter().map(|what| format!("failing: {what}")));
    notes.extend(node.devices.iter().filter_map(|device| Some(format!("{}: {}", device.device, device.fault()?))));
    notes.extend(node.watchdog_problem.clone().filter(|_| node.state == Phase::Admitted));
    notes.extend(node.waiting_for.iter().map(|why| format!("waiting: {why}")));
    notes
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty()).unwrap_or("none".into())
}

fn minutes(seconds: u64) -> String {
    format!("{}m", seconds.div_ceil(60))
}
