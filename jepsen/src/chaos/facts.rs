//! A history, sorted into the spans that the checkers and the report ask about.

use std::collections::BTreeMap;

use super::{
    cluster::Pace,
    history::{Access, Entry, Fault, Op, What},
};
use crate::lab::Cause;

pub struct Facts<'a> {
    pub history: &'a [Op],
    pub pace: Pace,
    /// When the cluster had formed, and the workload began.
    pub start: f64,
    pub end: f64,
    pub faults: Vec<Span<'a>>,
    pub boots: Vec<Boot<'a>>,
    /// In the order of the log.
    pub events: Vec<(f64, &'a Entry)>,
    /// Each volume's lines, in the order of its file. `true` marks a grant.
    pub volumes: BTreeMap<&'a str, Vec<(f64, &'a Access, bool)>>,
}

pub struct Span<'a> {
    pub from: f64,
    pub until: f64,
    pub fault: &'a Fault,
}

/// One boot of one host: what it really did, and what Picket said of it.
pub struct Boot<'a> {
    pub host: &'a str,
    pub id: &'a str,
    pub from: f64,
    pub halt: Option<(f64, Cause)>,
    /// Starts with its admission. Empty if it was never admitted.
    pub events: Vec<(f64, &'a Entry)>,
    /// When a later boot of this host was admitted.
    pub succeeded: Option<f64>,
}

impl<'a> Boot<'a> {
    pub fn event(&self, name: &str) -> Option<(f64, &'a Entry)> {
        self.events.iter().find(|(_, entry)| entry.event == name).copied()
    }

    pub fn when(&self, name: &str) -> Option<f64> {
        self.event(name).map(|(at, _)| at)
    }

    /// From when its workloads were free to run elsewhere.
    pub fn freed(&self) -> Option<f64> {
        self.when("released").or(self.succeeded)
    }

    pub fn label(&self) -> String {
        match self.events.first() {
            Some((_, entry)) => format!("{}/{}", self.host, entry.epoch),
            None => self.host.into(),
        }
    }
}

/// A proof, beside the truth.
pub struct Fence<'a> {
    pub boot: &'a Boot<'a>,
    pub at: f64,
    pub proof: &'a str,
    /// How long the machine had really been stopped. Negative if it still ran.
    pub margin: f64,
}

impl<'a> Facts<'a> {
    /// `history` is in the order of time.
    pub fn of(history: &'a [Op]) -> Self {
        let end = history.last().map_or(0.0, |op| op.at);
        let start = history.iter().find(|op| matches!(op.what, What::Grant(_))).map_or(0.0, |op| op.at);
        let (mut faults, mut boots, mut events) = (Vec::<Span>::new(), Vec::<Boot>::new(), Vec::new());
        let mut volumes: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for &Op { at, ref what } in history {
            match what {
                What::Start(fault) => faults.push(Span { from: at, until: end, fault }),
                What::Stop { id } => {
                    faults.iter_mut().filter(|span| span.fault.id == *id).for_each(|span| span.until = at)
                }
                What::Boot { host, boot } => {
                    boots.push(Boot { host, id: boot, from: at, halt: None, events: Vec::new(), succeeded: None });
                }
                What::Halt { boot, cause, .. } => {
                    boots.iter_mut().filter(|known| known.id == boot).for_each(|known| known.halt = Some((at, *cause)));
                }
                What::Event(entry) => events.push((at, entry)),
                What::Grant(line) => volumes.entry(&line.volume).or_default().push((at, line, true)),
                What::Write(line) => volumes.entry(&line.volume).or_default().push((at, line, false)),
                _ => {}
            }
        }
        events.sort_by_key(|(_, entry)| entry.index);
        volumes.values_mut().for_each(|lines| lines.sort_by_key(|(_, access, _)| access.line));

        for &(at, entry) in events.iter().filter(|(_, entry)| entry.kept) {
            for boot in boots.iter_mut().filter(|boot| boot.host == entry.node) {
                match boot.events.first() {
                    Some((_, first)) if first.epoch == entry.epoch => boot.events.push((at, entry)),
                    Some(_) if entry.admits().is_some() => boot.succeeded = boot.succeeded.or(Some(at)),
                    None if entry.admits() == Some(boot.id) => boot.events.push((at, entry)),
                    _ => {}
                }
            }
        }
        Self { history, pace: Pace::default(), start, end, faults, boots, events, volumes }
    }

    /// In the order of time.
    pub fn fences(&self) -> Vec<Fence<'_>> {
        let fence = |boot| {
            let (at, entry) = Boot::event(boot, "fenced")?;
            let margin = at - boot.halt.map_or(self.end, |(halted, _)| halted);
            Some(Fence { boot, at, proof: &entry.value, margin })
        };
        let mut fences: Vec<_> = self.boots.iter().filter_map(fence).collect();
        fences.sort_by(|one, other| one.at.total_cmp(&other.at));
        fences
    }

    pub fn faults_at(&self, at: f64) -> impl Iterator<Item = &'a Fault> {
        self.faults.iter().filter(move |span| (span.from..span.until).contains(&at)).map(|span| span.fault)
    }

    /// When fewer than two coordinators ran. The lab always has two or three voters, so there was no quorum then.
    pub fn outages(&self) -> Vec<(f64, f64)> {
        let (mut running, mut since, mut outages) = (BTreeMap::new(), None, Vec::new());
        for op in self.history {
            match &op.what {
                What::Coordinator { host, runs } => running.insert(host, *runs),
                What::Halt { host, .. } if running.contains_key(host) => running.insert(host, false),
                _ => continue,
            };
            if running.values().filter(|runs| **runs).count() < 2 {
                since = since.or(Some(op.at));
            } else {
                outages.extend(since.take().map(|since| (since, op.at)));
            }
        }
        outages.extend(since.map(|since| (since, self.end)));
        outages
    }
}
