//! What a run found, and what it reached.

use std::{collections::BTreeMap, fmt, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    OneWriter,
    QuorumDecides,
    NoHarm,
    ItFinishes,
}

pub struct Run {
    pub tally: Tally,
    pub violation: Option<Violation>,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub of_pair: bool,
    pub seed: u64,
    pub at: Duration,
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { of_pair, seed, at, promise, what } = self;
        let promise = match promise {
            Promise::OneWriter => "One writer",
            Promise::QuorumDecides => "Quorum decides",
            Promise::NoHarm => "No harm",
            Promise::ItFinishes => "It finishes",
        };
        writeln!(f, "seed {seed} broke \"{promise}\" at {:.3} s: {what}", at.as_secs_f64())?;
        let world = if *of_pair { " --pair" } else { "" };
        write!(f, "replay it with: cargo run --profile sim -p picket-sim -- replay{world} {seed}")
    }
}

/// Sums over one run or many.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub seeds: u64,
    /// Each leads to a new state of the simulated world.
    pub steps: u64,
    pub simulated: Duration,
    /// The least time from a machine's real end to its lease proof.
    pub margin: Option<Duration>,
    counts: BTreeMap<(&'static str, String), u64>,
}

impl Tally {
    pub(crate) fn add(&mut self, group: &'static str, name: impl Into<String>) {
        *self.counts.entry((group, name.into())).or_default() += 1;
    }

    pub(crate) fn saw_margin(&mut self, margin: Duration) {
        self.margin = Some(self.margin.map_or(margin, |least| least.min(margin)));
    }

    pub fn count(&self, group: &str, name: &str) -> u64 {
        self.counts.iter().filter(|((of, named), _)| *of == group && named == name).map(|(_, count)| count).sum()
    }

    pub fn total(&self, group: &str) -> u64 {
        self.counts.iter().filter(|((of, _), _)| *of == group).map(|(_, count)| count).sum()
    }

    pub fn merge(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.steps += other.steps;
        self.simulated += other.simulated;
        other.margin.into_iter().for_each(|margin| self.saw_margin(margin));
        for (key, count) in other.counts {
            *self.counts.entry(key).or_default() += count;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((group, name), count) in &self.counts {
            writeln!(f, "{count:>12}  {group} {name}")?;
        }
        let (hours, faults, fences) =
            (self.simulated.as_secs_f64() / 3600.0, self.total("fault"), self.total("fenced"));
        write!(
            f,
            "{} seeds, {} steps, {hours:.1} simulated hours, {faults} faults, {fences} fences",
            self.seeds, self.steps
        )?;
        let waits = self.total("needed an operator");
        write!(f, ", {waits} of which ({:.2}%) needed an operator", waits as f64 * 100.0 / fences.max(1) as f64)?;
        self.margin.map_or(Ok(()), |margin| write!(f, ", smallest margin {} ms", margin.as_millis()))
    }
}
