//! The checkers: one for each of Picket's promises. They read only the history.

#[cfg(test)]
pub(super) mod tests;

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    cluster::{LEASE, WATCHDOG},
    facts::{Boot, Facts},
    history::What,
};
use crate::{
    lab::Cause,
    volume::{Write, overlaps},
};

pub const ONE_WRITER: &str = "One writer";
pub const QUORUM_DECIDES: &str = "Quorum decides";
pub const NO_HARM: &str = "No harm";
pub const IT_FINISHES: &str = "It finishes";
pub const WORKLOAD: &str = "Workload";

/// For this long after a fault is mended, a lease that lapsed during it may still end in a reset.
const AFTERMATH: f64 = (LEASE + 3 * WATCHDOG) as f64;
/// Events carry their time to the millisecond, rounded down.
const ROUNDING: f64 = 0.001;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub checker: &'static str,
    /// What it had to go on.
    pub examined: String,
    pub violations: Vec<Violation>,
}

#[derive(Debug, Serialize)]
pub struct Violation {
    pub at: f64,
    pub text: String,
}

pub fn all(facts: &Facts) -> Vec<Verdict> {
    let promises = [one_writer(facts), quorum_decides(facts), no_harm(facts), it_finishes(facts)];
    promises.into_iter().chain(workload(facts)).collect()
}

/// No writer outlasts the grant to its successor, and no boot outlasts its proof.
fn one_writer(facts: &Facts) -> Verdict {
    let (mut violations, mut handovers) = (Vec::new(), 0);
    for (volume, lines) in &facts.volumes {
        let lines = lines.iter().map(|&(at, access, grant)| Write {
            at,
            host: access.host.clone(),
            writer: access.writer.clone(),
            grant,
        });
        let lines: Vec<_> = lines.collect();
        handovers += lines.iter().filter(|line| line.grant).count().saturating_sub(1);
        for overlap in overlaps(&lines) {
            violations
                .push(Violation { at: overlap.successor.at, text: format!("two writers on {volume}: {overlap}") });
        }
    }
    if facts.volumes.values().flatten().all(|&(_, _, grant)| grant) {
        violations.push(Violation { at: facts.end, text: "nothing was ever written, so nothing is shown".into() });
    }
    let fences = facts.fences();
    for fence in fences.iter().filter(|fence| fence.margin < -ROUNDING) {
        let text = format!("{} ran for {:.2} s after its {} proof", fence.boot.label(), -fence.margin, fence.proof);
        violations.push(Violation { at: fence.at, text });
    }
    let examined = format!("{}, {}", count(fences.len(), "proof"), count(handovers, "handover"));
    Verdict { checker: ONE_WRITER, examined, violations }
}

/// Whatever reached a BMC or freed a volume has its entry in the log that the cluster ended with, and did not come
/// about while there was no quorum.
fn quorum_decides(facts: &Facts) -> Verdict {
    let (mut violations, mut calls, mut evictions) = (Vec::new(), 0, 0);
    let outages = facts.outages();
    let within_outage = |from: f64, to: f64| outages.iter().any(|&(start, end)| start < from && to < end);
    for op in facts.history {
        let mut violated = |text: String| violations.push(Violation { at: op.at, text });
        match &op.what {
            What::PowerOff { host } => {
                calls += 1;
                let ordered = |boot: &Boot| {
                    boot.host == host
                        && boot.when("powering-off").is_some_and(|at| at <= op.at)
                        && boot.succeeded.is_none_or(|at| op.at < at)
                };
                if !facts.boots.iter().any(ordered) {
                    violated(format!("{host} was told to power off, and no entry of its current epoch says so"));
                } else if within_outage(op.at - facts.pace.power_timeout(), op.at) {
                    violated(format!("{host} was told to power off long after the quorum was lost"));
                }
            }
            What::Evict { host, boot } => {
                evictions += 1;
                let proved = |boot: &Boot| boot.when("fenced").is_some() && boot.freed().is_some_and(|at| at <= op.at);
                // A reboot after a clean stop is no fence, so its only entry is the admission of the next boot.
                let rebooted =
                    |boot: &Boot| boot.when("stopped").is_some() && boot.succeeded.is_some_and(|at| at <= op.at);
                if !facts.boots.iter().any(|known| known.id == boot && (proved(known) || rebooted(known))) {
                    violated(format!("the volumes of {host} were given away, and the log holds no proof and release"));
                }
            }
            What::Event(entry) if !entry.kept => {
                violated(format!("event {} ({} {}) was shown, and later lost", entry.index, entry.node, entry.event));
            }
            What::Event(entry) if within_outage(op.at - ROUNDING, entry.seen) => {
                violated(format!("event {} ({} {}) came about with no quorum", entry.index, entry.node, entry.event));
            }
            _ => {}
        }
    }
    let examined = [count(calls, "power command"), count(evictions, "release"), count(facts.events.len(), "event")];
    Verdict { checker: QUORUM_DECIDES, examined: examined.join(", "), violations }
}

/// No running machine is condemned, reset or switched off unless a fault touched that machine.
fn no_harm(facts: &Facts) -> Verdict {
    let (mut violations, mut blows) = (Vec::new(), 0);
    for boot in &facts.boots {
        let ended = boot.halt.map_or(f64::INFINITY, |(at, _)| at);
        // A condemnation is final, so the reset that follows it may come at any time.
        let (at, how) = match (boot.when("condemned").filter(|&at| at < ended), boot.halt) {
            (Some(at), _) => (at, "condemned"),
            (None, Some((at, Cause::Bmc))) => (at, "switched off"),
            (None, Some((at, Cause::Watchdog | Cause::Reboot))) => (at, "reset"),
            (None, _) => continue,
        };
        blows += 1;
        let exposed = facts.faults.iter().any(|span| {
            span.fault.exposes.iter().any(|host| host == boot.host) && (span.from..span.until + AFTERMATH).contains(&at)
        });
        // Until it is admitted, a new boot cannot be told from the condemned one before it.
        let mistaken = how == "switched off"
            && boot.events.is_empty()
            && facts.boots.iter().any(|old| {
                old.host == boot.host
                    && old.when("condemned").is_some_and(|condemned| condemned <= at)
                    && old.succeeded.is_none_or(|succeeded| at < succeeded)
            });
        if !exposed && !mistaken {
            violations.push(Violation { at, text: format!("{} was healthy, and was {how}", boot.label()) });
        }
    }
    for op in facts.history {
        if let What::PowerOff { host } = &op.what
            && facts.faults_at(op.at).any(|fault| fault.spares.contains(host))
        {
            violations.push(Violation { at: op.at, text: format!("{host} was on its way back, and was switched off") });
        }
    }
    let examined = format!("{}, {blows} condemned or reset", count(facts.boots.len(), "boot"));
    Verdict { checker: NO_HARM, examined, violations }
}

/// Every incarnation that died, fell silent or was condemned is released in time, and every healing ends well.
fn it_finishes(facts: &Facts) -> Verdict {
    let (mut violations, mut deaths, mut healings) = (Vec::new(), 0, 0);
    for boot in &facts.boots {
        let Some(admitted) = boot.when("admitted") else { continue };
        let freed = boot.freed().unwrap_or(facts.end);
        let doomed = boot.halt.map(|(at, _)| at).into_iter().chain(boot.when("condemned")).reduce(f64::min);
        let silences = facts.faults.iter().filter(|span| span.fault.silences.iter().any(|host| host == boot.host));
        let silences = silences.map(|span| (span.from.max(admitted), span.until.min(freed)));
        deaths += usize::from(doomed.is_some());
        let mut spans = doomed.map(|at| (at, freed)).into_iter().chain(silences);
        if let Some((at, until)) =
            spans.find(|&(from, until)| fair_time(facts, boot, from, until) > facts.pace.to_finish())
        {
            let text =
                format!("{} was dead and not released for {:.0} s, and no guard said why", boot.label(), until - at);
            violations.push(Violation { at, text });
        }
    }
    for op in facts.history {
        if let What::Recover { error } = &op.what {
            healings += 1;
            violations
                .extend(error.iter().map(|error| Violation { at: op.at, text: format!("after healing, {error}") }));
        }
    }
    let examined = format!("{}, {}", count(deaths, "dead node"), count(healings, "healing"));
    Verdict { checker: IT_FINISHES, examined, violations }
}

/// The seconds of a span in which there was a quorum, a working proof for `boot`, and no guard that held.
fn fair_time(facts: &Facts, boot: &Boot, from: f64, until: f64) -> f64 {
    const STEP: f64 = 0.25;
    let fair = |&at: &f64| {
        let latest = |names: &[&str]| {
            boot.events
                .iter()
                .rfind(|(when, entry)| *when <= at && names.contains(&entry.event.as_str()))
                .map(|(_, entry)| entry)
        };
        let held = latest(&["held", "condemned", "fenced"]).is_some_and(|entry| entry.event == "held");
        let armed = latest(&["watchdog"]).is_some_and(|entry| entry.value == "lease");
        let hampered: BTreeSet<_> = facts.faults_at(at).flat_map(|fault| &fault.hampers).collect();
        let blind = facts.faults_at(at).flat_map(|fault| &fault.blinds).any(|host| host == boot.host);
        !held && hampered.len() < 2 && (armed || !blind)
    };
    (0..).map(|step| from + f64::from(step) * STEP).take_while(|&at| at < until).filter(fair).count() as f64 * STEP
}

/// Present only if the user gave a workload.
fn workload(facts: &Facts) -> Option<Verdict> {
    let (mut violations, mut audits) = (Vec::new(), 0);
    for op in facts.history {
        if let What::Audit { subject, error } = &op.what {
            audits += 1;
            violations.extend(error.iter().map(|error| Violation { at: op.at, text: format!("{subject}: {error}") }));
        }
    }
    (audits > 0).then(|| Verdict { checker: WORKLOAD, examined: count(audits, "check"), violations })
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
