//! What a run found, and what it reached.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Promise {
    OneWriter,
    QuorumDecides,
    NoHarm,
    ItFinishes,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub tally: Tally,
    pub violation: Option<Violation>,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub kind: Kind,
    pub seed: u64,
    pub at: Duration,
    pub promise: Promise,
    pub what: String,
}

/// Of the world that a seed was played in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Cluster,
    Pair,
    /// A cluster with [real](crate::real) coordinators.
    Real,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, seed, at, promise, what } = self;
        let promise = match promise {
            Promise::OneWriter => "One writer",
            Promise::QuorumDecides => "Quorum decides",
            Promise::NoHarm => "No harm",
            Promise::ItFinishes => "It finishes",
        };
        writeln!(f, "seed {seed} broke \"{promise}\" at {:.3} s: {what}", at.as_secs_f64())?;
        write!(f, "replay it with: ")?;
        match kind {
            Kind::Cluster => write!(f, "cargo run --profile sim -p picket-sim -- replay {seed}"),
            Kind::Pair => write!(f, "cargo run --profile sim -p picket-sim -- replay --pair {seed}"),
            Kind::Real => write!(f, "PICKET_SEED={seed} cargo test --workspace --test simulated -- --exact replay"),
        }
    }
}

/// Sums over one run or many.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub seeds: u64,
    /// Each leads to a new state of the simulated world.
    pub steps: u64,
    pub simulated: Duration,
    /// The least time from a machine's real end to its lease proof.
    pub margin: Option<Duration>,
    /// By group, and then by name.
    counts: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Tally {
    pub(crate) fn add(&mut self, group: &'static str, name: impl Into<String>) {
        *self.counts.entry(group.into()).or_default().entry(name.into()).or_default() += 1;
    }

    pub(crate) fn saw_margin(&mut self, margin: Duration) {
        self.margin = Some(self.margin.map_or(margin, |least| least.min(margin)));
    }

    pub fn count(&self, group: &str, name: &str) -> u64 {
        self.counts.get(group).and_then(|names| names.get(name)).map_or(0, |count| *count)
    }

    pub fn total(&self, group: &str) -> u64 {
        self.counts.get(group).map_or(0, |names| names.values().sum())
    }

    pub fn merge(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.steps += other.steps;
        self.simulated += other.simulated;
        other.margin.into_iter().for_each(|margin| self.saw_margin(margin));
        for (group, names) in other.counts {
            let own = self.counts.entry(group).or_default();
            names.into_iter().for_each(|(name, count)| *own.entry(name).or_default() += count);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, names) in &self.counts {
            names.iter().try_for_each(|(name, count)| writeln!(f, "{count:>12}  {group} {name}"))?;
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
