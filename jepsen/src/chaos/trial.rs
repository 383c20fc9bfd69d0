//! One run: its cluster, its faults, and the gathering of its history.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, anyhow, bail};

use super::{
    check::{self, Verdict},
    cluster::{Cluster, Fittings, NODES},
    facts::Facts,
    feed::{self, Feed},
    history::{Entry, Fault, Op, What},
    nemesis::Blow,
    report,
    schedule::{Slot, Step},
    workload::Scheduler,
};
use crate::{
    lab::{Event, Host, Lab, Record, lock},
    time::{millis, now, secs, wait_for, wait_until, wait_within},
    volume::Volume,
};

/// If the machine under the lab stands still for this many seconds, so do the nodes, and none of them is healthy.
const STALL: f64 = 1.0;

pub struct Trial {
    pub cluster: Cluster,
    feed: Feed,
    scheduler: Arc<Mutex<Scheduler>>,
    record: Recorder,
}

pub struct Inflicted<'a> {
    blow: Blow<'a>,
    id: usize,
    record: Recorder,
}

impl Inflicted<'_> {
    pub fn mend(self) -> Result<()> {
        self.blow.mend()?;
        self.record.add(What::Stop { id: self.id });
        Ok(())
    }
}

pub struct Outcome {
    pub verdicts: Vec<Verdict>,
    pub fences: usize,
}

impl Outcome {
    pub fn violations(&self, checker: &str) -> impl Iterator<Item = &str> {
        let verdicts = self.verdicts.iter().filter(move |verdict| verdict.checker == checker);
        verdicts.flat_map(|verdict| &verdict.violations).map(|violation| violation.text.as_str())
    }

    pub fn check_valid(&self) -> Result<()> {
        match self.verdicts.iter().find_map(|verdict| Some((verdict.checker, verdict.violations.first()?))) {
            Some((checker, first)) => {
                bail!("{checker} is violated at {:.1} s: {}; see report.html", first.at, first.text)
            }
            None => Ok(()),
        }
    }
}

/// Runs `script`, and judges the history even if the script fails.
pub fn trial(lab: &Lab, name: &str, fittings: Fittings, script: impl FnOnce(&Trial) -> Result<()>) -> Result<Outcome> {
    let began = now();
    let trial = Trial::start(lab, fittings)?;
    let played = script(&trial);
    let history = trial.history(began)?;
    let facts = Facts { pace: fittings.pace, ..Facts::of(&history) };
    let outcome = Outcome { verdicts: check::all(&facts), fences: facts.fences().len() };
    let time = lab.time().map(|time| format!(" --time {}s", time.as_secs())).unwrap_or_default();
    let run = report::Run {
        name,
        seed: lab.seed(),
        command: format!("picket-jepsen run {name} --seed {}{time}{}", lab.seed(), lab.choices().flags()),
        error: played.as_ref().err().map(|error| format!("{error:#}")),
    };
    report::write(&run, &facts, &outcome.verdicts)?;
    played.map(|()| outcome)
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Op>>>);

impl Recorder {
    fn add(&self, what: What) {
        lock(&self.0).push(Op { at: now(), what });
    }

    fn start(&self, at: f64, fault: Fault) -> usize {
        let mut ops = lock(&self.0);
        let id = ops.len();
        ops.push(Op { at, what: What::Start(Fault { id, ..fault }) });
        id
    }

    fn watch_for_stalls(&self) {
        loop {
            let before = now();
            thread::sleep(millis(100));
            if now() - before > STALL {
                let (nemesis, text) = ("overload".into(), "the lab's own machine stalled".into());
                let id = self
                    .start(before, Fault { nemesis, text, exposes: NODES.map(Into::into).into(), ..Fault::default() });
                self.add(What::Stop { id });
            }
        }
    }
}

impl Trial {
    fn start(lab: &Lab, fittings: Fittings) -> Result<Self> {
        let record = Recorder::default();
        let watcher = record.clone();
        thread::spawn(move || watcher.watch_for_stalls());
        let cluster = Cluster::start(lab, fittings)?;
        let feed = Feed::follow(lab);
        let scheduler = Arc::new(Mutex::new(Scheduler::new(lab, feed.clone(), NODES.len())?));
        let (stepped, journal) = (scheduler.clone(), lab.journal().clone());
        thread::spawn(move || {
            let error = loop {
                thread::sleep(millis(20));
                if let Err(error) = lock(&stepped).step() {
                    break error;
                }
            };
            journal.report("", Err(error));
        });
        let trial = Self { cluster, feed, scheduler, record };
        trial.wait_for_writers()?;
        Ok(trial)
    }

    /// Inflicts the steps, each at its time, mends them all, and waits for the cluster to be well again.
    pub fn round(&self, steps: Vec<Step>) -> Result<()> {
        let Some(mishap) = steps.iter().find(|step| step.nemesis.is_mishap()) else { return self.overlap(steps) };
        self.cluster.tune_for(Some(mishap.nemesis))?;
        let fault = self.begin(mishap.clone(), &self.cluster.site.leader()?)?;
        fault.blow.hold()?;
        fault.blow.mend()?;
        // The machines are spared until the last is back.
        self.recover()?;
        self.record.add(What::Stop { id: fault.id });
        self.cluster.tune_for(None)
    }

    fn overlap(&self, steps: Vec<Step>) -> Result<()> {
        let leader = self.cluster.site.leader()?;
        let alone = steps.iter().all(|step| step.slot() != Slot::Coordinators);
        let blows: Vec<_> = steps.into_iter().map(|step| Blow::aim(&self.cluster, step, &leader)).collect();
        let (handicaps, blows): (Vec<_>, Vec<_>) = blows.into_iter().partition(|blow| blow.step.nemesis.is_handicap());
        let handicaps: Vec<_> = handicaps.into_iter().map(|blow| self.strike(blow, alone)).collect::<Result<_>>()?;
        // Long enough for the round's other faults to end, and for a release that is overdue to show as one.
        let others = blows.iter().map(|blow| blow.step.after + blow.step.lasts).max().unwrap_or_default();
        let patience = others + secs(self.cluster.pace.to_finish() as u64 + 5);
        let play = |blow: Blow| {
            thread::sleep(blow.step.after);
            let fault = self.strike(blow, alone)?;
            let Blow { step, boots, .. } = &fault.blow;
            fault.blow.hold()?;
            if step.to_the_end && step.silences() {
                let released = || boots.iter().flatten().all(|boot| lock(&self.scheduler).has_evicted(boot));
                // Whether this was too long is for the checker to say.
                let _ = wait_within(patience, "a release", || Ok(released().then_some(())));
            }
            fault.mend()
        };
        thread::scope(|scope| {
            let threads: Vec<_> = blows.into_iter().map(|blow| scope.spawn(move || play(blow))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a nemesis panicked"))?)
        })?;
        handicaps.into_iter().try_for_each(Inflicted::mend)?;
        self.recover()
    }

    /// Inflicts one fault now. It lasts until it is mended.
    pub fn begin(&self, step: Step, leader: &Host) -> Result<Inflicted<'_>> {
        self.strike(Blow::aim(&self.cluster, step, leader), false)
    }

    fn strike<'a>(&self, blow: Blow<'a>, alone: bool) -> Result<Inflicted<'a>> {
        let id = self.record.start(now(), blow.describe(alone));
        blow.inflict()?;
        Ok(Inflicted { blow, id, record: self.record.clone() })
    }

    /// Demands progress: every node back, and every volume written to again.
    pub fn recover(&self) -> Result<()> {
        let result = self.cluster.wait_until_well().and_then(|()| self.wait_for_writers());
        self.record.add(What::Recover { error: result.as_ref().err().map(|error| format!("{error:#}")) });
        result
    }

    /// The first such event of a node, if the lab has learnt of one.
    pub fn event(&self, node: &Host, event: &str) -> Option<Entry> {
        self.feed
            .after(0)
            .into_iter()
            .map(|(_, entry)| entry)
            .find(|entry| entry.node == node.name() && entry.event == event)
    }

    pub fn wait_for_event(&self, node: &Host, event: &str) -> Result<Entry> {
        wait_for(&format!("{node} to be {event}"), || Ok(self.event(node, event)))
    }

    /// Gives a node's volumes away without Picket's word.
    pub fn evict(&self, node: &Host) {
        lock(&self.scheduler).evict(node.name(), &node.boot_id().unwrap_or_default());
    }

    pub fn volumes(&self) -> Vec<Volume> {
        lock(&self.scheduler).volumes()
    }

    fn wait_for_writers(&self) -> Result<()> {
        wait_until("a writer on every node", || lock(&self.scheduler).is_busy())
    }

    /// Ends the workload, and puts together what the lab did, what the machines did, and what Picket said.
    fn history(&self, began: f64) -> Result<Vec<Op>> {
        let mut ops = lock(&self.scheduler).finish()?;
        if let Some(databases) = &self.cluster.databases {
            ops.extend(databases.history()?);
        }
        ops.extend(self.cluster.lab.journal().records().into_iter().filter_map(observed));
        ops.extend(lock(&self.record.0).iter().cloned());

        let shown = self.feed.after(0);
        // A cluster that no longer answers has failed its healing already, and should still get its report.
        let log = self.cluster.site.events().ok();
        let log: BTreeMap<_, _> = log.iter().flatten().map(feed::entry).map(|entry| (entry.index, entry)).collect();
        for (at, entry) in shown {
            let trimmed = log.keys().next().is_none_or(|&oldest| entry.index < oldest);
            let kept = trimmed || log.get(&entry.index) == Some(&Entry { seen: 0.0, ..entry.clone() });
            ops.push(Op { at, what: What::Event(Entry { seen: entry.seen - began, kept, ..entry }) });
        }
        ops.iter_mut().for_each(|op| op.at = (op.at - began).max(0.0));
        ops.sort_by(|one, other| one.at.total_cmp(&other.at));
        Ok(ops)
    }
}

fn observed(Record { at, host, event }: Record) -> Option<Op> {
    let what = match event {
        Event::Booted { id } => What::Boot { host, boot: id },
        Event::Stopped { id, cause } => What::Halt { host, boot: id, cause },
        Event::BmcCall { call } if !["get power", "set power 1"].contains(&call.as_str()) => What::PowerOff { host },
        // One that is told to stop goes on working until it has exited.
        Event::Service { name, change } if name == "coordinator" && change != "stopped" => {
            What::Coordinator { host, runs: change == "started" || change == "thawed" }
        }
        _ => return None,
    };
    Some(Op { at, what })
}
