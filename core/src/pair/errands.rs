//! Having this box's etcd do something, again and again until it has.

use std::time::Duration;

use picket_spec::Etcd;

use super::{Effect, Errand, Job};
use crate::{state::Stage, time::Instant};

const RETRY: Duration = Duration::from_secs(1);
/// How long a check stands.
const RECHECK: Duration = Duration::from_secs(10);

/// What errands are run for. Their results count for nothing else.
pub(super) type Occasion = (Etcd, Option<(u64, Stage)>);

#[derive(Clone, Debug, Default)]
pub(super) struct Errands {
    occasion: Occasion,
    serial: u64,
    runs: Vec<Run>,
}

#[derive(Clone, Debug)]
struct Run {
    errand: Errand,
    is_running: bool,
    last: Option<(Result<String, String>, Instant)>,
}

impl Errands {
    pub fn follow(&mut self, occasion: Occasion) {
        if self.occasion != occasion {
            *self = Self { occasion, serial: self.serial + 1, runs: Vec::new() };
        }
    }

    /// Gives what it printed once it has succeeded, and until then what is in its way.
    pub fn want(&mut self, errand: Errand, now: Instant, effects: &mut Vec<Effect>) -> Result<String, String> {
        let (etcd, _) = self.occasion;
        if etcd == Etcd::None {
            return Ok(String::new());
        }
        let at = self.runs.iter().position(|run| run.errand == errand).unwrap_or_else(|| {
            self.runs.push(Run { errand: errand.clone(), is_running: false, last: None });
            self.runs.len() - 1
        });
        let run = &mut self.runs[at];
        let is_due = match &run.last {
            None => true,
            Some((Err(_), at)) => now.since(*at) >= RETRY,
            Some((Ok(_), at)) => errand == Errand::Check && now.since(*at) >= RECHECK,
        };
        if is_due && !std::mem::replace(&mut run.is_running, true) {
            effects.push(Effect::Etcd(Job { etcd, errand, serial: self.serial }));
        }
        run.last.clone().map_or_else(|| Err("that is under way".into()), |(result, _)| result)
    }

    pub fn returned(&mut self, job: Job, result: Result<String, String>, now: Instant) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.errand == job.errand && job.serial == self.serial) {
            (run.is_running, run.last) = (false, Some((result, now)));
        }
    }
}
