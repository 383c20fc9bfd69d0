//! The three safety promises, judged by what the machines really did. "It finishes" is judged in [`super::healing`].

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_core::{
    power::Switch,
    release::{
        Step,
        procedure::{NodeView, OUT_OF_SERVICE},
    },
    rules::{Outcome, Refusal},
    state::{Event, Incarnation, Kind},
    version::Format,
};
use picket_format::LogEntry;

use super::{World, index, kubernetes::Pod, machine::End, trace};
use crate::{Climate, Deceit, Mishap, Promise, Violation};

#[derive(Default)]
pub struct Judge {
    pub violation: Option<Violation>,
    /// When each boot ended.
    ended: Vec<Option<Duration>>,
    /// The committed power actions, with their machines.
    actions: BTreeMap<u64, (usize, Switch)>,
    /// The UIDs of the pods of committed releases.
    released: BTreeSet<String>,
    /// For each machine, until when the log last called for a mark or a removal.
    release_due_until: BTreeMap<usize, Duration>,
    /// For each machine, the serial of the last armed offer that was seen, while it is open.
    offers: BTreeMap<usize, u64>,
}

impl Judge {
    pub fn new_boot(&mut self) -> usize {
        self.ended.push(None);
        self.ended.len() - 1
    }

    pub fn end_boot(&mut self, boot: usize, at: Duration) {
        self.ended[boot] = Some(at);
    }

    pub fn ended(&self, boot: usize) -> Option<Duration> {
        self.ended[boot]
    }

    pub fn allows_power(&self, action: u64, m: usize, switch: Switch) -> bool {
        self.actions.get(&action) == Some(&(m, switch))
    }
}

pub fn boot_of(incarnation: &Incarnation) -> usize {
    incarnation.boot_id.parse().expect("a boot id is a number")
}

impl World {
    pub fn violate(&mut self, promise: Promise, what: String) {
        trace!(self, "VIOLATION: {what}");
        let kind = if self.real.is_some() { crate::Kind::Real } else { crate::Kind::Cluster };
        self.judge.violation.get_or_insert(Violation { kind, seed: self.seed, at: self.now, promise, what });
        self.finished = true;
    }

    /// After each commit. `seen` is the last event before it.
    pub fn judge_entry(&mut self, entry: &LogEntry, outcome: &Outcome, seen: u64) {
        match outcome {
            Err(Refusal::OtherTerm) => self.reached("an entry of an earlier term has no effect"),
            Err(Refusal::OtherState) => self.reached("an entry that another overtook has no effect"),
            _ => {}
        }
        if entry.format() > Format::FIRST && self.now < self.plan.upgraded_at && self.log.voters.contains(&0) {
            self.violate(Promise::ItFinishes, "c0 is sent an entry that it cannot read".into());
        }
        self.judge_changes(seen);
    }

    /// After the truth has moved on from the event `seen`.
    pub fn judge_changes(&mut self, seen: u64) {
        self.note_orders();
        (0..self.machines.len()).for_each(|m| self.follow_offer(m));
        for event in self.log.truth.history.after(seen).cloned().collect::<Vec<_>>() {
            self.tally.add(event.kind.name(), event.value.clone().unwrap_or_default());
            self.judge_event(&event);
        }
    }

    pub fn judge_restore(&mut self) {
        self.tally.add("restored", "");
        self.note_orders();
    }

    /// What the log calls for now.
    fn note_orders(&mut self) {
        for m in 0..self.machines.len() {
            let node = self.log.truth.nodes.get(&self.machines[m].name);
            let actions = node.iter().flat_map(|node| &node.actions);
            self.judge.actions.extend(actions.map(|action| (action.id, (m, action.switch))));
            let step = node.and_then(|node| node.release_step());
            if let Some(Step::Remove { release, .. }) = &step {
                self.judge.released.extend(release.pods.iter().map(|pod| pod.uid.clone()));
            }
            let due = matches!(step, Some(Step::Mark { .. } | Step::Remove { .. }));
            let until = self.judge.release_due_until.entry(m).or_default();
            *until = if due { Duration::MAX } else { self.now.min(*until) };
        }
    }

    fn follow_offer(&mut self, m: usize) {
        let offer = self.node(m).and_then(|node| node.current.offer.as_ref());
        match offer.filter(|offer| offer.armed()).map(|offer| offer.serial) {
            Some(serial) if self.judge.offers.insert(m, serial) != Some(serial) => self.strike_during_offer(m),
            None if self.judge.offers.remove(&m).is_some() => self.strike_after_acknowledgement(m),
            _ => {}
        }
    }

    fn judge_event(&mut self, event: &Event) {
        let Event { node: Some(name), epoch, kind, value, detail, .. } = event else { return };
        trace!(self, "{name} {}: {detail}", kind.name());
        match kind {
            Kind::Fenced => {
                self.reelect_for_the_release();
                let fenced = self.log.truth.nodes[name].incarnations().rfind(|known| Some(known.epoch) == *epoch);
                let boot = boot_of(fenced.expect("a fenced incarnation is kept"));
                match self.judge.ended[boot] {
                    None => {
                        self.violate(Promise::OneWriter, format!("{name} is fenced while boot {boot} runs: {detail}"))
                    }
                    Some(ended) if value.as_deref() == Some("lease") => self.tally.saw_margin(self.now - ended),
                    Some(_) => {}
                }
            }
            Kind::Alarm
                if !matches!(self.plan.climate, Climate::Deceit(Deceit::LyingDevice | Deceit::DeadWatchdog)) =>
            {
                self.violate(Promise::NoHarm, format!("{name} raised an alarm, though nothing lied: {detail}"));
            }
            Kind::SharedIdentity
                if !matches!(self.plan.climate, Climate::Deceit(Deceit::Clone | Deceit::SwappedTwins)) =>
            {
                self.violate(Promise::NoHarm, format!("{name} has an identity of its own: {detail}"));
            }
            Kind::Condemned if self.is_healthy(index(name)) && !self.was_switched_off(index(name)) => {
                self.violate(Promise::NoHarm, format!("{name} is healthy, and was condemned: {detail}"));
            }
            Kind::Condemned => self.strike_while_condemned(index(name)),
            _ => {}
        }
    }

    fn is_healthy(&self, m: usize) -> bool {
        m >= self.plan.exposed && !self.weather.doomed.contains(&m)
    }

    /// On these days a boot ends for longer than Picket need wait with a proof that takes no force.
    fn was_switched_off(&self, m: usize) -> bool {
        matches!(self.plan.climate, Climate::BadDay(Mishap::PowerDips | Mishap::Shutdown))
            && self.node(m).is_some_and(|node| self.judge.ended(boot_of(&node.current)).is_some())
    }

    /// A machine need not have booted to be harmed.
    pub fn judge_force(&mut self, m: usize) {
        if self.is_healthy(m) {
            self.violate(Promise::NoHarm, format!("n{m} is healthy, and is switched off or deleted"));
        }
    }

    pub fn judge_end(&mut self, m: usize, boot: usize, by: End) {
        self.judge.end_boot(boot, self.now);
        self.tally.add("boot ended by", format!("{by:?}"));
        let current = self.log.truth.nodes.get(&self.machines[m].name).map(|node| &node.current);
        let admitted = current.is_some_and(|current| current.is_live() && boot_of(current) == boot);
        // A lease lapses once all its grantors are dead. The agent resets the machine itself if its watchdog is slow.
        if matches!(by, End::Watchdog | End::Agent) && self.weather.ends_quorum {
            self.weather.doomed.push(m);
        }
        if by == End::PowerCommand && admitted {
            self.violate(Promise::NoHarm, format!("a power command ended boot {boot} of n{m}, which is admitted"));
        } else if self.is_healthy(m) && by != End::Operator {
            self.violate(Promise::NoHarm, format!("n{m} is healthy, and was reset by: {by:?}"));
        }
    }

    /// Picket deletes a pod. That may land late, but the pod must be one that the log's order was about.
    pub fn judge_deletion(&mut self, pod: Pod, by_force: bool) {
        let Pod { uid, machine: m, bound, .. } = pod;
        if by_force && !self.judge.released.contains(&uid.to_string()) {
            self.violate(Promise::QuorumDecides, format!("pod {uid} is removed, and no committed release lists it"));
        } else if self.judge.release_due_until.get(&m).is_none_or(|&until| until < bound) {
            self.violate(Promise::QuorumDecides, format!("pod {uid} is deleted, and came to n{m} after its release"));
        }
    }

    /// Under the out-of-service taint, Kubernetes removes every Terminating pod as soon as the Node is NotReady.
    pub fn judge_taints(&mut self, m: usize, old: &NodeView, new: &NodeView) {
        let added = || new.taints.iter().filter(|taint| !old.taints.contains(taint));
        if added().next().is_some() && self.judge.release_due_until.get(&m).is_none_or(Duration::is_zero) {
            self.violate(Promise::QuorumDecides, format!("n{m} is tainted, and was never fenced"));
        }
        if added().any(|taint| taint.key == OUT_OF_SERVICE) {
            let pods: Vec<_> =
                self.kubernetes.pods.iter().filter(|pod| pod.machine == m && pod.terminating).copied().collect();
            pods.into_iter().for_each(|pod| self.judge_removal(pod));
        }
    }

    /// A pod's workload is set free without its kubelet's word.
    pub fn judge_removal(&mut self, pod: Pod) {
        let Some(boot) = &self.machines[pod.machine].boot else { return };
        if boot.writers.iter().any(|&(uid, _)| uid == pod.uid) {
            self.violate(
                Promise::OneWriter,
                format!("pod {} is released while it writes on n{}", pod.uid, pod.machine),
            );
        }
    }

    /// A kubelet starts a pod, on the strength of what it read a moment ago.
    pub fn judge_start(&mut self, pod: Pod) {
        trace!(self, "n{} starts pod {}", pod.machine, pod.uid);
        let gone = self.kubernetes.pods.iter().all(|other| other.uid != pod.uid);
        if gone {
            self.violate(Promise::OneWriter, format!("n{} starts pod {}, which was released", pod.machine, pod.uid));
        }
        let writers = self.machines.iter().flat_map(|machine| &machine.boot).flat_map(|boot| &boot.writers);
        let rival = writers.copied().find(|&(_, workload)| workload == pod.workload).map(|(uid, _)| uid);
        if let Some(rival) = rival {
            self.violate(Promise::OneWriter, format!("pods {rival} and {} of one workload both write", pod.uid));
        }
    }
}
