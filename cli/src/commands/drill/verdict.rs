//! What came of a drill. These types are its JSON.

use anyhow::Result;
use clap::builder::styling::AnsiColor;
use picket_coordinator::report::word;
use picket_core::names::Name;
use picket_volume::{lost, overlaps};
use serde::Serialize;

use super::{
    Args,
    journal::{Journal, Step},
    stages::Volume,
};
use crate::ui;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    /// There were two writers, a write was lost, or the node ran on when it should have stopped.
    Failed,
    /// It shows neither.
    Unfinished,
}

impl Verdict {
    pub fn exit_status(self) -> Option<u8> {
        match self {
            Self::Passed => None,
            Self::Failed => Some(3),
            Self::Unfinished => Some(4),
        }
    }
}

/// Times count from the request for the fence or, without one, from the first writer's last acknowledged write.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub verdict: Verdict,
    /// Why, in sentences.
    pub findings: Vec<String>,
    pub node: Name,
    pub epoch: u64,
    pub storage_class: Name,
    pub started_at: String,
    /// These two are absent if the volume was not read.
    pub two_writers: Option<bool>,
    pub lost_writes: Option<usize>,
    /// From the first writer's last acknowledged write to the next one's first.
    pub failover_seconds: Option<f64>,
    pub steps: Vec<Step>,
    pub writers: Vec<Span>,
    /// What the drill could not remove.
    pub left: Vec<String>,
    pub timeline: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub node: String,
    pub acknowledged: usize,
    pub first_seconds: f64,
    pub last_acknowledged_seconds: f64,
    /// Of its last write on the volume, if that is later.
    pub last_seconds: f64,
}

fn to_milliseconds(seconds: f64) -> f64 {
    // The sum turns -0 into 0.
    (seconds * 1000.0).round() / 1000.0 + 0.0
}

/// Each thing that the volume or an alarm holds against the failover.
fn faults(steps: &[Step], volume: Option<&Volume>) -> Vec<String> {
    let alarms = steps.iter().filter(|step| step.step == "alarm");
    let mut faults: Vec<_> = alarms.map(|alarm| format!("Picket raised an alarm: {}.", alarm.detail)).collect();
    let Some(Volume { acknowledged, writes, .. }) = volume else { return faults };
    for overlap in overlaps(writes) {
        let (old, new) = (&overlap.stale.host, &overlap.successor.host);
        faults.push(format!("There were two writers: the one on {old} still wrote after the one on {new} had begun."));
    }
    if let lost @ [first, ..] = &lost(writes, acknowledged)[..] {
        let (count, all, node) = (lost.len(), acknowledged.len(), &first.host);
        faults.push(format!("Acknowledged writes were lost: {count} of {all}, the first of them from {node}."));
    }
    faults
}

fn judge(steps: &[Step], volume: &Result<Volume>) -> (Verdict, Vec<String>) {
    let mut faults = faults(steps, volume.as_ref().ok());
    let doubt = match volume {
        Ok(Volume { was_fenced: true, .. }) => None,
        Ok(_) => Some("The writer moved before Picket had proved its node stopped, so something else moved it.".into()),
        Err(error) => Some(format!("The volume was not read: {error:#}.")),
    };
    match (doubt, volume) {
        (doubt, _) if !faults.is_empty() => {
            faults.extend(doubt);
            (Verdict::Failed, faults)
        }
        (None, Ok(Volume { acknowledged, .. })) => {
            let count = acknowledged.len();
            (
                Verdict::Passed,
                vec![format!("There was one writer at a time, and all {count} acknowledged writes are there.")],
            )
        }
        (doubt, _) => (Verdict::Unfinished, doubt.into_iter().collect()),
    }
}

impl Outcome {
    pub fn new(args: &Args, epoch: u64, journal: &Journal<'_>, volume: Result<Volume>, left: Vec<String>) -> Self {
        let (mut steps, writers) = (journal.steps(), journal.writers());
        let (verdict, findings) = judge(&steps, &volume);
        let volume = volume.ok();
        let wrote: Vec<_> = writers.iter().filter_map(|writer| Some((writer, writer.span()?))).collect();
        let (old, new) = (wrote.first().map(|(_, span)| span.1), wrote.get(1).map(|(_, span)| span.0));
        let requested = steps.iter().find(|step| step.step == "requested").map(|step| step.seconds);
        let zero = requested.or(old).unwrap_or_default();
        let since_zero = |seconds: f64| to_milliseconds(seconds - zero);

        let marks =
            [("last-write", old, "the last write that was acknowledged"), ("first-write", new, "the first write")];
        for ((step, seconds, what), (writer, _)) in marks.into_iter().zip(&wrote) {
            let detail = format!("{what} on {}", writer.node);
            steps.extend(seconds.map(|seconds| Step { step: step.into(), seconds, detail }));
        }
        steps.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        steps.iter_mut().for_each(|step| step.seconds = since_zero(step.seconds));
        let spans = wrote.iter().map(|&(writer, (first, last))| {
            let own = volume.iter().flat_map(|volume| &volume.writes).filter(|write| write.writer == writer.uid);
            Span {
                node: writer.node.clone(),
                acknowledged: writer.acknowledged.len(),
                first_seconds: since_zero(first),
                last_acknowledged_seconds: since_zero(last),
                last_seconds: since_zero(own.map(|write| writer.time_of(write)).fold(last, f64::max)),
            }
        });
        Self {
            verdict,
            findings,
            node: args.node.clone(),
            epoch,
            storage_class: args.storage_class.clone(),
            started_at: format!("{:.0}", journal.started_at),
            two_writers: volume.as_ref().map(|volume| !overlaps(&volume.writes).is_empty()),
            lost_writes: volume.as_ref().map(|volume| lost(&volume.writes, &volume.acknowledged).len()),
            failover_seconds: old.zip(new).map(|(old, new)| to_milliseconds(new - old)),
            writers: spans.collect(),
            steps,
            left,
            timeline: None,
        }
    }

    pub fn title(&self) -> String {
        let ending = if self.verdict == Verdict::Unfinished { "did not finish".into() } else { word(&self.verdict) };
        format!("The drill of {} {ending}", self.node)
    }

    /// The findings, and the time that a failover which passed has taken.
    pub fn sentences(&self) -> Vec<String> {
        let time = self.failover_seconds.filter(|_| self.verdict == Verdict::Passed);
        let time = time.map(|seconds| format!("From the last write on {} to the next took {seconds:.1} s.", self.node));
        self.findings.iter().map(|finding| ui::plain(finding)).chain(time).collect()
    }

    pub fn text(&self) -> String {
        let rows =
            self.steps.iter().map(|step| [format!("{:.1}", step.seconds), step.step.clone(), step.detail.clone()]);
        let colour = match self.verdict {
            Verdict::Passed => AnsiColor::Green,
            Verdict::Failed => AnsiColor::Red,
            Verdict::Unfinished => AnsiColor::Yellow,
        };
        let mut lines = vec![ui::table(&["SECONDS", "STEP", "DETAIL"], rows), String::new()];
        lines.push(ui::paint(&std::io::stdout(), colour, self.title() + "."));
        lines.extend(self.sentences());
        lines.extend(self.timeline.iter().map(|file| format!("The timeline is in {file}.")));
        lines.push(format!("`picket explain {}` says how the node is now.", self.node));
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use picket_volume::Write;

    use super::*;

    #[test]
    fn only_a_fenced_failover_that_was_read_and_has_no_fault_passes() {
        let volume = |writes: &str, was_fenced| {
            let parse = |lines: &str| lines.split(',').filter_map(Write::parse).collect();
            Ok(Volume { acknowledged: parse("1 a x,2 b y"), writes: parse(writes), was_fenced })
        };
        let alarm = [Step { step: "alarm".into(), seconds: 0.0, detail: String::new() }];
        for (steps, volume, verdict) in [
            (&[][..], volume("1 a x,2 b y", true), "passed"),
            (&[], volume("1 a x,2 b y", false), "unfinished"),
            (&[], Err(anyhow::anyhow!("interrupted")), "unfinished"),
            (&[], volume("1 a x,2 b y,3 a x", false), "failed"),
            (&[], volume("2 b y", true), "failed"),
            (&alarm, volume("1 a x,2 b y", true), "failed"),
            (&alarm, Err(anyhow::anyhow!("not released")), "failed"),
        ] {
            let (given, findings) = judge(steps, &volume);
            assert_eq!(word(&given), verdict, "{findings:?}");
        }
    }
}
