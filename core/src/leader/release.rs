//! Running the release steps: each when it is due, and again until it has done its work.

use std::{collections::BTreeMap, time::Duration};

use picket_spec::ReleaseMode;

use super::{Effect, Leader, Pending, View, backoff};
use crate::{
    names::{Epoch, Name},
    release::{Progress, Step, evidence::NoEvidence},
    rules::Change,
    state::Node,
    time::Instant,
    version::Format,
};

/// Steps in flight, so that a storm does not swamp the API.
const MOST_STEPS: usize = 32;
/// The out-of-service taint stays for at least this long, so that storage operators which watch for it see it.
const TAINT_STANDS: Duration = Duration::from_secs(60);
/// Between sweeps while that taint may stand, and afterwards, when a late pod is merely stuck until the next.
const SWEEP_OFTEN: Duration = Duration::from_secs(2);
const SWEEP_SELDOM: Duration = Duration::from_secs(30);
/// While the API is down a step fails at its first read, which costs nothing, and every pod waits for the next try.
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
/// A controller that names the node in its pods makes every round find another, so each waits twice as long.
const FIRST_ROUND_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_ROUND_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub(super) struct Releases {
    runs: BTreeMap<Name, Run>,
    in_flight: usize,
}

#[derive(Clone, Debug)]
struct Run {
    step: Step,
    began: Instant,
    in_flight: bool,
    /// What the step came to, and when.
    result: Option<(Progress, Instant)>,
    due: Instant,
    failures: u32,
    obstacle: Option<String>,
    lacks_evidence: bool,
    /// Since when a reading of off is all that it lacks, and a level that could give one has read on.
    needs_off_since: Option<Instant>,
}

impl Run {
    fn new(step: Step, now: Instant) -> Self {
        let pause = match step {
            Step::Sweep { .. } => SWEEP_OFTEN,
            Step::Mark { round: round @ 1.., .. } => backoff(round, FIRST_ROUND_PAUSE, LONGEST_ROUND_PAUSE),
            _ => Duration::ZERO,
        };
        let due = now + pause;
        Self {
            step,
            began: now,
            in_flight: false,
            result: None,
            due,
            failures: 0,
            obstacle: None,
            lacks_evidence: false,
            needs_off_since: None,
        }
    }

    fn retry(&mut self, why: String, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.due = now + backoff(self.failures, Duration::from_millis(100), Duration::from_secs(3));
        (self.result, self.obstacle) = (None, Some(why));
    }

    fn sweep_again(&mut self, now: Instant) {
        let taint_is_off = matches!(self.step, Step::Sweep { stood: true, .. } | Step::Withdraw { .. });
        self.due = now + if taint_is_off { SWEEP_SELDOM } else { SWEEP_OFTEN };
        (self.result, self.obstacle, self.failures) = (None, None, 0);
    }

    fn wait_for_evidence(&mut self, name: &Name, why: &NoEvidence, reads_on: bool, now: Instant) {
        self.lacks_evidence = true;
        self.needs_off_since = self.needs_off_since.or(Some(now)).filter(|_| reads_on && *why == NoEvidence::Lacking);
        self.obstacle =
            Some(format!("its pods stay, since {why}; once it is off for certain, run `picket confirm {name}`"));
    }
}

impl Releases {
    pub fn returned(&mut self, name: &Name, result: Result<Progress, String>, api_is_up: bool, now: Instant) {
        self.in_flight -= 1;
        let Some(run) = self.runs.get_mut(name) else { return };
        run.in_flight = false;
        let is_outage = result.is_err() && !api_is_up;
        match result {
            Ok(Progress::Waiting(why)) | Err(why) => {
                run.lacks_evidence = false;
                run.retry(why, now);
                if is_outage {
                    run.due = run.due.min(now + OUTAGE_PAUSE);
                }
            }
            Ok(progress) => run.result = Some((progress, now)),
        }
    }

    /// The Node changed, which may be what a lift waits for.
    pub fn nudge(&mut self, name: &Name) {
        if let Some(Run { step: Step::Lift { .. }, due, .. }) = self.runs.get_mut(name) {
            *due = Instant(0);
        }
    }

    pub fn has_run(&self, name: &Name) -> bool {
        self.runs.contains_key(name)
    }

    pub fn obstacle(&self, name: &Name) -> Option<String> {
        self.runs.get(name)?.obstacle.clone()
    }

    pub fn lacks_evidence(&self, name: &Name) -> bool {
        self.runs.get(name).is_some_and(|run| run.lacks_evidence)
    }

    pub fn retain(&mut self, known: impl Fn(&Name) -> bool) {
        self.runs.retain(|name, run| run.in_flight || known(name));
    }
}

impl Leader {
    pub(super) fn release(&mut self, view: View, name: &Name, node: &Node) -> Option<(Epoch, Change)> {
        let awaits_leases = self.vacate_leases(view, name, node);
        if self.releases.runs.get(name).is_some_and(|run| run.in_flight) {
            return None;
        }
        let Some(step) = node.release_step() else {
            self.releases.runs.remove(name);
            return None;
        };
        let epoch = step.epoch();
        let is_unneeded = node.settings.release == ReleaseMode::None || self.has_no_kubernetes(view);
        match step {
            Step::Mark { round: 0, .. } if is_unneeded => return Some((epoch, Change::NothingToRelease)),
            _ if view.me.has_kubeconfig => {}
            Step::Lift { ref releases, .. } if releases.is_empty() && is_unneeded => {
                return Some((epoch, Change::Lifted));
            }
            // It waits for a leader that has one.
            _ => return None,
        }
        if !self.releases.runs.get(name).is_some_and(|run| run.step.is_same_as(&step)) {
            self.releases.runs.insert(name.clone(), Run::new(step.clone(), view.now));
        }
        match self.releases.runs.get(name)?.result.clone() {
            // The machine is switched on once this is committed, and then nothing shows that their holders are dead.
            Some(_) if awaits_leases && matches!(step, Step::Remove { .. }) => None,
            Some((progress, at)) => Some((epoch, self.conclude(view, name, node, progress, at)?)),
            None => {
                self.run_step(view, name, node, step);
                None
            }
        }
    }

    /// A machine that its watchdog has reset is left to boot, which ends the wait too. One that has not asked for its name
    /// after `startGrace` is not going to.
    pub(super) fn needs_off_as_evidence(&self, view: View, name: &Name, node: &Node) -> bool {
        let since = self.releases.runs.get(name).filter(|run| run.lacks_evidence).and_then(|run| run.needs_off_since);
        let has_stayed_on = |since| self.read_off(node).is_none_or(|(_, at)| at < since);
        since.is_some_and(|since| view.now.since(since) >= view.timing.start_grace && has_stayed_on(since))
            && node.current.may_be_switched_off()
            && view.observer.claimants_of(name, view.now).next().is_none()
            && view.state.cluster.format > Format::FIRST
    }

    fn run_step(&mut self, view: View, name: &Name, node: &Node, mut step: Step) {
        let Some(run) = self.releases.runs.get_mut(name).filter(|run| view.now >= run.due) else { return };
        if self.releases.in_flight >= MOST_STEPS {
            return;
        }
        if let Step::Sweep { stood, .. } = &mut step {
            *stood = view.now.since(run.began) >= TAINT_STANDS;
        }
        run.step = step.clone();
        run.in_flight = true;
        self.releases.in_flight += 1;
        self.find_leases(view, name, node, &step);
        self.emit(Pending::Release(name.clone()), Effect::Release { node: name.clone(), step });
    }

    /// What to commit of a step that ended at `ended`.
    fn conclude(&mut self, view: View, name: &Name, node: &Node, progress: Progress, ended: Instant) -> Option<Change> {
        let run = self.releases.runs.get_mut(name)?;
        match (&run.step, progress) {
            (Step::Mark { .. }, Progress::Marked(marked)) => {
                let (outcome, reading) = self.seek_evidence(view, name, node, &marked, ended);
                let (reads_on, last_off) = (self.devices.reads_on(node), self.read_off(node).map(|(_, at)| at));
                let run = self.releases.runs.get_mut(name)?;
                // A machine that has been off meanwhile gets its time to boot again.
                run.needs_off_since.take_if(|since| last_off >= Some(*since));
                match outcome {
                    Ok(findings) if !reading => {
                        return Some(Change::BeginRelease { findings, pods: marked.pods, saved: marked.saved });
                    }
                    // A device that answers at all does so within moments.
                    _ if reading && view.now.since(ended) < view.timing.silence => {}
                    Ok(_) => {}
                    Err(why) if reading => run.wait_for_evidence(name, &why, reads_on, view.now),
                    Err(why) => {
                        run.retry(String::new(), view.now);
                        run.wait_for_evidence(name, &why, reads_on, view.now);
                    }
                }
            }
            (Step::Mark { .. }, Progress::NoNode) => return Some(Change::NothingToRelease),
            (Step::Mark { .. }, _) => run.retry("the mark did not list its pods".into(), view.now),
            (Step::Remove { .. }, _) => return Some(Change::Released),
            (Step::Sweep { .. }, Progress::LatePods) => return Some(Change::LatePods),
            (Step::Sweep { .. } | Step::Withdraw { .. }, _) => run.sweep_again(view.now),
            (Step::Lift { .. }, _) => return Some(Change::Lifted),
            (Step::FindLeases { .. } | Step::Vacate { .. }, _) => {}
        }
        None
    }
}
