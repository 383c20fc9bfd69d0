//! Turns whatever results there are into Markdown, for the terminal or for the manual's page.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{
    ALL, find,
    outcome::{Outcome, Summary},
    plot,
    rows::{RATIOS, Ratio, Row, STEPS, TABLES, Target, Unit},
};

const BEGIN: &str = "<!-- results: written by `picket-jepsen bench report` -->";
const END: &str = "<!-- end of results -->";
const PLOT: &str = "performance.svg";
/// With more cores than this at other work, a run's figures say so.
const BUSY: f64 = 0.3;

pub fn write(dir: &Path, page: Option<&Path>) -> Result<()> {
    ensure!(dir.is_dir(), "{} is not a folder; give the --out of `bench run`", dir.display());
    let outcomes = ALL.iter().filter_map(|benchmark| Outcome::load(dir, benchmark.name).transpose());
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    let Some(page) = page else {
        print!("{}", markdown(&outcomes));
        return Ok(());
    };
    let old = fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let (mut results, svg) = (markdown(&outcomes), plot::draw(&timelines(&outcomes)));
    if svg.is_some() {
        results += &format!("\n![Where the time goes]({PLOT})\n");
    }
    let new =
        splice(&old, &results).with_context(|| format!("{} needs the lines {BEGIN} and {END}", page.display()))?;
    if let Some(svg) = svg {
        fs::write(page.with_file_name(PLOT), svg)?;
    }
    fs::write(page, new).with_context(|| format!("cannot write {}", page.display()))
}

fn splice(page: &str, results: &str) -> Option<String> {
    let (before, rest) = page.split_once(BEGIN)?;
    Some(format!("{before}{BEGIN}\n\n{results}\n{END}{}", rest.split_once(END)?.1))
}

/// When and where the results were measured. Where that differs among them, it says which are which.
fn origins(outcomes: &[Outcome]) -> String {
    let mut origins = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        origins.entry((&outcome.date, &outcome.machine)).or_default().push(format!("`{}`", outcome.settings.name));
    }
    let sentences = origins.iter().map(|((date, machine), names)| {
        let which = if origins.len() > 1 { format!(": {}", names.join(", ")) } else { String::new() };
        format!("Measured on {date}, on {machine}{which}.\n\n")
    });
    sentences.collect()
}

fn markdown(outcomes: &[Outcome]) -> String {
    let tables = TABLES.iter().map(|(title, rows)| {
        let lines: String = rows.iter().map(|row| line(row, outcomes)).collect();
        format!("| {title} | benchmark | median | worst | n | target | |\n|---|---|--:|--:|--:|---|---|\n{lines}")
    });
    origins(outcomes) + &tables.chain([ratios(outcomes)]).chain(steps(outcomes)).collect::<Vec<_>>().join("\n")
}

fn line(Row(words, benchmark, figure, unit, target): &Row, outcomes: &[Outcome]) -> String {
    let outcome = outcomes.iter().find(|outcome| outcome.settings.name == *benchmark);
    let summary = outcome.and_then(|outcome| outcome.summary(figure));
    let numbers = summary.map_or("| |".into(), |Summary { median, worst, count }| {
        format!("{} | {} | {count}", unit.show(median), unit.show(worst))
    });
    let aim = match *target {
        Target::Median(most) => format!("median {}", unit.show(most)),
        Target::Worst(most) => unit.show(most),
        Target::Free => String::new(),
    };
    let verdict = match (outcome, summary) {
        (Some(Outcome { error: Some(_), .. }), _) => "**the run failed**".into(),
        (Some(outcome), Some(summary)) => verdict(outcome, summary, *target),
        _ => "not measured".into(),
    };
    format!("| {words} | `{benchmark}` | {numbers} | {aim} | {verdict} |\n")
}

/// Only results of one day and one machine are compared.
fn ratios(outcomes: &[Outcome]) -> String {
    let line = |Ratio(words, names, figure, unit, most): &Ratio| {
        let [over, under] = names.map(|name| outcomes.iter().find(|outcome| outcome.settings.name == name));
        let alike = over.zip(under).filter(|(over, under)| over.date == under.date && over.machine == under.machine);
        let medians = alike.and_then(|(over, under)| over.summary(figure).zip(under.summary(figure)));
        let aim = most.map(|most| Unit::Times.show(most)).unwrap_or_default();
        let cells = medians.map_or(format!("| | {aim} | not measured"), |(over, under)| {
            let (ratio, over, under) = (over.median / under.median, unit.show(over.median), unit.show(under.median));
            let verdict = most.map(|most| met_or_missed(ratio <= most)).unwrap_or_default();
            format!("{over} / {under} | {} | {aim} | {verdict}", Unit::Times.show(ratio))
        });
        format!("| {words} | `{}` / `{}` | {cells} |\n", names[0], names[1])
    };
    let lines: String = RATIOS.iter().map(line).collect();
    format!("| side by side | benchmarks | medians | ratio | target | |\n|---|---|--:|--:|---|---|\n{lines}")
}

fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// Names whatever makes the run less than the target asks for.
fn verdict(outcome: &Outcome, summary: Summary, target: Target) -> String {
    let met = match target {
        Target::Median(most) => Some(summary.median <= most),
        Target::Worst(most) => Some(summary.worst <= most),
        Target::Free => None,
    };
    let settings =
        find(&outcome.settings.name).map(|benchmark| benchmark.describe(&outcome.settings)).unwrap_or_default();
    let short = settings.into_iter().filter(|(_, short)| *short).map(|(words, _)| format!("only {words}"));
    let mut notes: Vec<_> = met.map(|met| met_or_missed(met).to_owned()).into_iter().collect();
    notes.extend(short);
    notes.extend(outcome.debug.then(|| "debug build".into()));
    notes.extend((outcome.busy > BUSY).then(|| format!("{:.1} cores were busy with other work", outcome.busy)));
    notes.join("; ")
}

/// For each benchmark that follows a pod to its end, the median time of each of [`STEPS`] that it has.
fn timelines(outcomes: &[Outcome]) -> Vec<plot::Timeline<'_>> {
    let whole = outcomes.iter().filter(|outcome| outcome.summary("gone").is_some());
    whole
        .map(|outcome| (outcome.settings.name.as_str(), STEPS.map(|(step, _)| Some(outcome.summary(step)?.median))))
        .collect()
}

fn steps(outcomes: &[Outcome]) -> Option<String> {
    let line = |(name, times): plot::Timeline| {
        let cells = times.map(|time| time.map(|time| Unit::Seconds.show(time)).unwrap_or_default());
        format!("| `{name}` | {} |\n", cells.join(" | "))
    };
    let lines: String = timelines(outcomes).into_iter().map(line).collect();
    let (titles, rule) = (STEPS.map(|(_, words)| words).join(" | "), "--:|".repeat(STEPS.len()));
    (!lines.is_empty()).then(|| format!("| median time since the fault | {titles} |\n|---|{rule}\n{lines}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::bench::outcome::VERSION;

    fn outcome(name: &str, figure: &str, samples: &[f64]) -> Outcome {
        Outcome {
            version: VERSION,
            settings: find(name).unwrap().defaults(),
            seed: 1,
            date: "2026-01-01".into(),
            machine: "an abacus".into(),
            debug: false,
            busy: 0.0,
            beside: Vec::new(),
            error: None,
            figures: [(figure.into(), samples.into())].into(),
        }
    }

    fn row(outcome: Outcome, start: &str) -> String {
        markdown(&[outcome]).lines().find(|line| line.starts_with(start)).unwrap().into()
    }

    #[test]
    fn a_target_is_judged_by_its_own_statistic() {
        let met = row(outcome("hang", "gone", &[5.0, 5.1, 9.0]), "| lone hang, fenced");
        assert!(met.ends_with("| 5.10 s | 9.00 s | 3 | median 5.30 s | met |"), "{met}");
        assert!(row(outcome("hang", "gone", &[5.0, 5.4, 5.4]), "| lone hang, fenced").ends_with("| **missed** |"));
        assert!(row(outcome("storm", "all fenced", &[5.0, 5.1, 9.0]), "| 100 of").ends_with("| **missed** |"));
        assert!(row(outcome("hang", "gone", &[5.0]), "| 100 of").ends_with("| not measured |"));
    }

    #[test]
    fn a_lesser_run_says_so_and_a_failed_one_shows_no_figure() {
        let mut lesser = Outcome { debug: true, busy: 1.5, ..outcome("storm", "all fenced", &[6.0]) };
        lesser.settings.size = 10;
        let notes = "| met; only 10 agents; debug build; 1.5 cores were busy with other work |";
        assert!(row(lesser.clone(), "| 100 of").ends_with(notes));
        let failed = row(Outcome { error: Some("no".into()), ..lesser }, "| 100 of");
        assert!(failed.ends_with("| | | | 8.00 s | **the run failed** |"), "{failed}");
    }

    #[test]
    fn only_results_of_one_machine_and_day_give_a_ratio() {
        let (theirs, ours) = (outcome("medik8s", "gone", &[300.0]), outcome("failover", "gone", &[2.0]));
        assert!(ratios(&[theirs.clone(), ours.clone()]).contains("| 300.00 s / 2.00 s | 150.00x |"));
        assert!(!ratios(&[theirs, Outcome { machine: "a slide rule".into(), ..ours }]).contains("150.00x"));
    }

    #[test]
    fn results_from_several_machines_say_which_ran_where() {
        let (here, other) = (outcome("hang", "gone", &[5.0]), outcome("lease", "gone", &[15.0]));
        assert_eq!(origins(&[here.clone(), other.clone()]), "Measured on 2026-01-01, on an abacus.\n\n");
        let mixed = origins(&[here, Outcome { machine: "a slide rule".into(), ..other }]);
        assert!(mixed.contains("on an abacus: `hang`.") && mixed.contains("on a slide rule: `lease`."), "{mixed}");
    }

    #[test]
    fn the_manual_is_rewritten_between_its_markers_and_nowhere_else() {
        let dir = tempfile::tempdir().unwrap();
        let (page, manual) = (dir.path().join("page.md"), include_str!("../../../docs/performance.md"));
        fs::write(&page, manual).unwrap();
        outcome("hang", "gone", &[5.25]).save(dir.path()).unwrap();
        write(dir.path(), Some(&page)).unwrap();
        let once = fs::read_to_string(&page).unwrap();
        write(dir.path(), Some(&page)).unwrap();
        assert_eq!(fs::read_to_string(&page).unwrap(), once);
        assert_eq!(splice(&once, ""), splice(manual, ""));
        assert!(once.contains("on an abacus") && once.contains(PLOT));
        assert!(fs::read_to_string(dir.path().join(PLOT)).unwrap().contains("5.25 s"));

        fs::write(&page, "no markers").unwrap();
        assert!(write(dir.path(), Some(&page)).is_err());
        assert_eq!(fs::read_to_string(&page).unwrap(), "no markers");
    }

    #[test]
    fn every_benchmark_has_a_row_and_every_row_a_benchmark() {
        let in_rows = TABLES.iter().flat_map(|(_, rows)| rows.iter().map(|row| row.1));
        let named: BTreeSet<_> = in_rows.chain(RATIOS.iter().flat_map(|ratio| ratio.1)).collect();
        assert_eq!(named, ALL.iter().map(|benchmark| benchmark.name).collect());
    }
}
