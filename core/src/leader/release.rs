//! Running the release steps, and finding the evidence that lets a mark become a removal.

use std::{collections::BTreeMap, time::Duration};

use super::{Effect, Leader, Pending, View, backoff};
use crate::{
    names::{Epoch, Name},
    release::{Evidence, Marked, Progress, Release, Step},
    spec::ReleaseMode,
    state::{Change, Fence, Node, Proof},
    time::Instant,
};

/// Eviction deletes by name, so a NoExecute taint added while the old pods are still in the controller's view would
/// kill their replacements.
const BEFORE_EVICTION: Duration = Duration::from_secs(2);
/// Steps in flight, so that a storm does not swamp the API.
const MOST_STEPS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Releases {
    runs: BTreeMap<Name, Run>,
    in_flight: usize,
}

#[derive(Clone, Debug)]
struct Run {
    step: Step,
    in_flight: bool,
    /// What the step came to, and when.
    result: Option<(Progress, Instant)>,
    due: Instant,
    failures: u32,
    obstacle: Option<String>,
}

impl Run {
    fn retry(&mut self, why: String, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.due = now + backoff(self.failures, Duration::from_millis(100), Duration::from_secs(3));
        (self.result, self.obstacle) = (None, Some(why));
    }
}

impl Releases {
    pub fn returned(&mut self, name: &Name, result: Result<Progress, String>, now: Instant) {
        self.in_flight -= 1;
        let Some(run) = self.runs.get_mut(name) else { return };
        run.in_flight = false;
        match result {
            Ok(Progress::Waiting(why)) | Err(why) => run.retry(why, now),
            Ok(progress) => run.result = Some((progress, now)),
        }
    }

    /// The Node changed, which may be what a lift waits for.
    pub fn nudge(&mut self, name: &Name) {
        if let Some(Run { step: Step::Lift { .. }, due, .. }) = self.runs.get_mut(name) {
            *due = Instant(0);
        }
    }

    pub fn obstacle(&self, name: &Name) -> Option<String> {
        self.runs.get(name)?.obstacle.clone()
    }

    pub fn retain(&mut self, known: impl Fn(&Name) -> bool) {
        self.runs.retain(|name, run| run.in_flight || known(name));
    }
}

impl Leader {
    pub(super) fn release(&mut self, view: View, name: &Name, node: &Node) -> Option<(Epoch, Change)> {
        if self.releases.runs.get(name).is_some_and(|run| run.in_flight) {
            return None;
        }
        let Some(step) = node.release_step() else {
            self.releases.runs.remove(name);
            return None;
        };
        let epoch = step.epoch();
        match step {
            Step::Mark { mode, .. } if mode == ReleaseMode::None || !self.setup.kubernetes => {
                return Some((epoch, Change::NothingToRelease));
            }
            Step::Lift { ref releases, .. } if releases.is_empty() && !self.setup.kubernetes => {
                return Some((epoch, Change::Lifted));
            }
            // A leader with a kubeconfig began this, and it waits for another such.
            _ if !self.setup.kubernetes => return None,
            _ => {}
        }
        if !self.releases.runs.get(name).is_some_and(|run| run.step.is_same_as(&step)) {
            let due = view.now + if matches!(step, Step::Evict { .. }) { BEFORE_EVICTION } else { Duration::ZERO };
            let run = Run { step: step.clone(), in_flight: false, result: None, due, failures: 0, obstacle: None };
            self.releases.runs.insert(name.clone(), run);
        }
        let run = self.releases.runs.get_mut(name)?;
        let change = match (&step, run.result.clone()) {
            (_, None) => {
                if view.now >= run.due && self.releases.in_flight < MOST_STEPS {
                    (run.in_flight, self.releases.in_flight) = (true, self.releases.in_flight + 1);
                    self.emit(Pending::Release(name.clone()), Effect::Release { node: name.clone(), step });
                }
                return None;
            }
            (Step::Mark { .. }, Some((Progress::Marked(marked), at))) => {
                match self.evidence(view, name, node, &marked, at)? {
                    Ok(evidence) => Change::BeginRelease(Release { evidence, pods: marked.pods, saved: marked.saved }),
                    Err(why) => {
                        self.releases.runs.get_mut(name)?.retry(why.into(), view.now);
                        return None;
                    }
                }
            }
            (Step::Mark { .. }, Some((Progress::NoNode, _))) => Change::NothingToRelease,
            (Step::Mark { .. }, Some(_)) => {
                run.retry("the mark did not list its pods".into(), view.now);
                return None;
            }
            (Step::Remove { .. }, Some(_)) => Change::Released,
            (Step::Evict { .. }, Some(_)) => Change::Evicted,
            (Step::Lift { .. }, Some(_)) => Change::Lifted,
        };
        Some((epoch, change))
    }

    /// Why no later boot can have started a pod before the mark that ended at `ended`. `None` while a read is awaited.
    fn evidence(
        &mut self,
        view: View,
        name: &Name,
        node: &Node,
        marked: &Marked,
        ended: Instant,
    ) -> Option<Result<Evidence, &'static str>> {
        let it = &node.current;
        // Any later boot began after this epoch's last echo, and its gate holds the kubelet for the whole timeout.
        let echo = view.observer.heard(it.epoch).and_then(|heard| heard.echo);
        if echo.zip(it.facts.gate_timeout).is_some_and(|(echo, timeout)| ended.since(echo) <= timeout / 10 * 9) {
            return Some(Ok(Evidence::BootGate));
        }

        let Fence { proof, .. } = it.fence.as_ref()?;
        let confirmed = if let (Proof::Manual { by }, false) = (proof, it.woken) { Some(by) } else { None };
        // A device that gave no proof is most likely dead, and is worth waiting for only if nothing else will do.
        let worth_reading = |key: &String| match proof {
            Proof::Power { level } => level == key,
            _ => node.settings.strict && it.vouched.is_none() && confirmed.is_none(),
        };
        let mut awaited = false;
        for level in node.settings.fence.iter().filter(|it| node.trusts(&it.key()) && worth_reading(&it.key())) {
            match self.devices.look(it.epoch, &level.key()).filter(|look| look.asked >= ended) {
                Some(look) if look.proves_off() => return Some(Ok(Evidence::PowerOff)),
                Some(_) => {}
                None => {
                    self.read_level(view, name, node, level, false);
                    awaited = true;
                }
            }
        }
        if awaited {
            return None;
        }

        let known = marked.boot_id.as_ref().map(|shown| *shown == it.boot_id || node.earlier_boots.contains(shown));
        Some(match (&it.vouched, confirmed) {
            (Some(by), _) => Ok(Evidence::Operator(by.clone())),
            _ if known == Some(false) => Err("the Node shows a later boot, which has not been admitted"),
            (_, Some(by)) => Ok(Evidence::Operator(by.clone())),
            _ if known == Some(true) && !node.settings.strict => Ok(Evidence::BootId),
            _ => Err("nothing shows that the machine has not booted again; `picket confirm` vouches for it"),
        })
    }
}
