//! `picket doctor`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use picket_coordinator::report::{
    doctor::{Diagnosis, Severity},
    forecast::{Forecast, Kind, Outcome},
    word,
};
use picket_core::names::Name;
use picket_proto::v1;
use picket_spec::duration;

use crate::{
    cluster::Target,
    ui::{self, Ui},
};

/// In one row of the table. The JSON has them all.
const NAMES_SHOWN: usize = 6;

/// Say what would come of each death, and list what would stop a fence today
///
/// To die is to hang for good. The times run to the proof, and leave out what devices, elections and the API take. It
/// exits non-zero if it finds a problem, and zero if it finds only warnings.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket doctor\n  picket doctor --what-if w1 w2 cp1")]
pub struct Args {
    /// Ask only about these nodes or coordinators dying together; exits non-zero unless all would be released
    #[arg(long, env = "PICKET_WHAT_IF", value_name = "NODE", num_args = 1.., value_delimiter = ',')]
    what_if: Vec<Name>,
    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let mut cluster = args.target.open()?;
    let request = v1::DoctorRequest { what_if: args.what_if.iter().map(Name::to_string).collect() };
    let diagnosis: Diagnosis = cluster.read(async |mut client| client.doctor(request.clone()).await).await?;
    if !args.what_if.is_empty() {
        return show_what_if(&diagnosis, ui);
    }
    let rows = diagnosis.findings.iter().map(|finding| {
        let subject = finding.subject.as_ref().map_or("cluster".into(), ToString::to_string);
        [word(&finding.severity), subject, finding.code.clone(), finding.message.clone()]
    });
    let findings = match diagnosis.findings.is_empty() {
        true => "Nothing would stop a fence.".into(),
        false => ui::table(&["SEVERITY", "SUBJECT", "CODE", "FINDING"], rows),
    };
    ui.show(&diagnosis, || timings(&diagnosis) + &forecasts(&diagnosis.forecasts) + &advice(&diagnosis) + &findings)?;
    let problems = diagnosis.findings.iter().filter(|finding| finding.severity == Severity::Problem).count();
    ensure!(problems == 0, "problems that would stop a fence: {problems}");
    Ok(())
}

fn show_what_if(diagnosis: &Diagnosis, ui: &Ui) -> Result<()> {
    let forecast = diagnosis
        .forecasts
        .first()
        .context("only a leader with a quorum makes a forecast, from version 0.2.0 on; see `picket status`")?;
    let outcomes =
        || forecast.nodes.values().flat_map(|outcomes| [&outcomes.devices_answer, &outcomes.devices_die_too]);
    let reasons: BTreeMap<_, _> = outcomes().filter_map(Outcome::hold).collect();
    let reasons: String = reasons.iter().map(|(by, why)| format!("{by}: {why}\n")).collect();
    ui.show(forecast, || (forecasts(&diagnosis.forecasts) + &reasons).trim_end().to_owned())?;
    let held = forecast.nodes.values().filter(|outcomes| outcomes.devices_answer.hold().is_some()).count();
    ensure!(held == 0, "nodes that would not be released: {held}");
    ensure!(forecast.keeps_quorum, "the coordinators would lose their quorum");
    Ok(())
}

/// A row for each group of nodes that fare alike, in one loss or each in its own.
fn forecasts(forecasts: &[Forecast]) -> String {
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for forecast in forecasts {
        let loss = match forecast.kind {
            Kind::Node | Kind::Coordinator => String::new(),
            Kind::Zone => format!("zone {}: ", forecast.name),
            Kind::Asked => "together: ".into(),
        };
        let note = match forecast {
            Forecast { keeps_quorum: false, .. } => "the quorum ends",
            Forecast { loses_control_plane: true, .. } => "the control plane loses its majority",
            _ => "",
        };
        let mut add = |name, outcomes: [String; 2]| {
            groups.entry((forecast.kind, loss.clone(), outcomes, note)).or_default().push(name)
        };
        if forecast.nodes.is_empty() {
            add(forecast.name.as_str(), ["no pods to release".into(), "-".into()]);
        }
        for (name, outcomes) in &forecast.nodes {
            add(name.as_str(), [&outcomes.devices_answer, &outcomes.devices_die_too].map(outcome));
        }
    }
    if groups.is_empty() {
        return String::new();
    }
    let rows = groups.into_iter().map(|((_, loss, [alone, with_devices], note), mut names)| {
        names.sort_unstable();
        [loss + &some_of(&names), alone, with_devices, note.into()]
    });
    ui::table(&["IF-IT-DIED", "DEVICES-ANSWER", "DEVICES-DIE-TOO", "NOTES"], rows) + "\n\n"
}

fn some_of(names: &[&str]) -> String {
    let (shown, more) = names.split_at(names.len().min(NAMES_SHOWN));
    shown.join(", ") + &if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) }
}

fn advice(diagnosis: &Diagnosis) -> String {
    let paragraphs = diagnosis.advice.iter().map(|advice| {
        let names: Vec<_> = advice.nodes.iter().map(Name::as_str).collect();
        format!("{}\n  {}\n\n", some_of(&names), advice.message)
    });
    paragraphs.collect()
}

fn outcome(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Released { proof, seconds, .. } => {
            format!("released by {proof} in {}", duration::format(Duration::from_secs(seconds.ceil() as u64)))
        }
        Outcome::Held { by, .. } => format!("held by {by}"),
    }
}

/// A paragraph for each group of nodes whose timings are alike.
fn timings(diagnosis: &Diagnosis) -> String {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, timings) in &diagnosis.timings {
        let stall = match timings.rides_out_seconds {
            Some(_) => format!("a stall of the whole network for {}", timings.rides_out()),
            None => "any stall of the whole network".into(),
        };
        let failover = match timings.failover_without_device_seconds {
            Some(_) => format!("a failover takes {}", timings.failover_without_device()),
            None => "a failover waits for a new boot or `picket confirm`".into(),
        };
        let silence = timings.silence();
        let text = format!(
            "  rides out {stall}, and {silence} out of reach alone\n  with no power device answering, {failover}"
        );
        groups.entry(text).or_default().push(name.as_str());
    }
    groups.iter().map(|(text, names)| format!("{}\n{text}\n\n", names.join(", "))).collect()
}
