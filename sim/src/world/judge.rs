//! The three safety promises, judged by what the machines really did. "It finishes" is judged in [`super::healing`].

use std::{collections::BTreeMap, time::Duration};

use picket_core::{
    power::Switch,
    release::{
        Evidence, Step,
        procedure::{NodeView, OUT_OF_SERVICE},
    },
    state::{Change, Command, Event, Incarnation, Kind, Outcome, Refusal},
};

use super::{World, index, kubernetes::Pod, machine::End, trace};
use crate::{Promise, Violation};

#[derive(Default)]
pub struct Judge {
    pub violation: Option<Violation>,
    /// When each boot ended.
    ended: Vec<Option<Duration>>,
    /// The committed power actions, with their machines.
    actions: BTreeMap<u64, (usize, Switch)>,
    /// The pods of committed releases by UID, each with the evidence, and the boot that was fenced.
    released: BTreeMap<String, (Evidence, usize)>,
    /// For each machine, until when the log last called for a mark or a removal.
    release_due_until: BTreeMap<usize, Duration>,
    /// When Picket first deleted each pod gracefully.
    marked: BTreeMap<usize, Duration>,
    /// The pods that slipped through the window which boot-id evidence leaves open.
    slipped: Vec<usize>,
}

impl Judge {
    pub fn new_boot(&mut self) -> usize {
        self.ended.push(None);
        self.ended.len() - 1
    }

    pub fn allows_power(&self, action: u64, m: usize, switch: Switch) -> bool {
        self.actions.get(&action) == Some(&(m, switch))
    }
}

pub fn boot_of(it: &Incarnation) -> usize {
    it.boot_id.parse().expect("a boot id is a number")
}

impl World {
    pub fn violate(&mut self, promise: Promise, what: String) {
        trace!(self, "VIOLATION: {what}");
        self.judge.violation.get_or_insert(Violation { seed: self.seed, at: self.now, promise, what });
        self.finished = true;
    }

    /// After each commit. `seen` is the last event before it.
    pub fn judge_entry(&mut self, command: &Command, outcome: &Outcome, seen: u64) {
        match (command, outcome) {
            (Command::Change { node, change: Change::BeginPower { switch, .. }, .. }, Ok(action)) => {
                self.judge.actions.insert(*action, (index(node), *switch));
            }
            (Command::Change { node, change: Change::BeginRelease(release), .. }, Ok(_)) => {
                let boot = boot_of(&self.log.truth.nodes[node].current);
                self.judge
                    .released
                    .extend(release.pods.iter().map(|pod| (pod.uid.clone(), (release.evidence.clone(), boot))));
            }
            (Command::Change { node, change: Change::Offer(terms), .. }, Ok(_)) if terms.armed() => {
                self.strike_during_offer(index(node));
            }
            (Command::Change { node, change: Change::Acknowledge(_), .. }, Ok(_)) => {
                self.strike_after_acknowledgement(index(node));
            }
            (_, Err(Refusal::OtherTerm)) => self.reached("an entry of an earlier term is refused"),
            (_, Err(Refusal::Stale)) => self.reached("a stale entry is refused"),
            _ => {}
        }
        for (name, node) in &self.log.truth.nodes {
            let due = matches!(node.release_step(), Some(Step::Mark { .. } | Step::Remove { .. }));
            let until = self.judge.release_due_until.entry(index(name)).or_default();
            *until = if due { Duration::MAX } else { self.now.min(*until) };
        }
        for event in self.log.truth.history.after(seen).cloned().collect::<Vec<_>>() {
            self.tally.add(event.kind.name(), event.value.clone().unwrap_or_default());
            self.judge_event(&event);
        }
    }

    fn judge_event(&mut self, event: &Event) {
        let Event { node: Some(name), epoch, kind, value, detail, .. } = event else { return };
        trace!(self, "{name} {}: {detail}", kind.name());
        match kind {
            Kind::Fenced => {
                let it = self.log.truth.nodes[name].incarnations().find(|it| Some(it.epoch) == *epoch);
                let boot = boot_of(it.expect("a fenced incarnation is kept"));
                match self.judge.ended[boot] {
                    None => {
                        self.violate(Promise::OneWriter, format!("{name} is fenced while boot {boot} runs: {detail}"))
                    }
                    Some(ended) if value.as_deref() == Some("lease") => self.tally.saw_margin(self.now - ended),
                    Some(_) => {}
                }
            }
            Kind::Alarm => self.violate(Promise::NoHarm, format!("{name} raised an alarm, though its proof was sound")),
            Kind::Condemned if index(name) >= self.plan.exposed => {
                self.violate(Promise::NoHarm, format!("{name} is healthy, and was condemned: {detail}"));
            }
            Kind::Condemned => self.strike_while_condemned(index(name)),
            _ => {}
        }
    }

    pub fn judge_end(&mut self, m: usize, boot: usize, by: End) {
        self.judge.ended[boot] = Some(self.now);
        self.tally.add("boot ended by", format!("{by:?}"));
        let current = self.log.truth.nodes.get(&self.machines[m].name).map(|node| &node.current);
        let admitted = current.is_some_and(|it| it.is_live() && boot_of(it) == boot);
        if by == End::PowerCommand && admitted {
            self.violate(Promise::NoHarm, format!("a power command ended boot {boot} of n{m}, which is admitted"));
        } else if m >= self.plan.exposed && by != End::Operator {
            self.violate(Promise::NoHarm, format!("n{m} is healthy, and was reset by: {by:?}"));
        }
    }

    /// Picket deletes a pod. That may land late, but the pod must be one that the log's order was about.
    pub fn judge_deletion(&mut self, pod: Pod, by_force: bool) {
        let Pod { uid, machine: m, bound, .. } = pod;
        if !by_force {
            self.judge.marked.entry(uid).or_insert(self.now);
        }
        if by_force && !self.judge.released.contains_key(&uid.to_string()) {
            self.violate(Promise::QuorumDecides, format!("pod {uid} is removed, and no committed release lists it"));
        } else if self.judge.release_due_until.get(&m).is_none_or(|&until| until < bound) {
            self.violate(Promise::QuorumDecides, format!("pod {uid} is deleted, and came to n{m} after its release"));
        }
    }

    /// The out-of-service taint takes the volumes from whatever runs on the node.
    pub fn judge_taints(&mut self, m: usize, old: &NodeView, new: &NodeView) {
        let added = || new.taints.iter().filter(|taint| !old.taints.contains(taint));
        if added().next().is_some() && self.judge.release_due_until.get(&m).is_none_or(Duration::is_zero) {
            self.violate(Promise::QuorumDecides, format!("n{m} is tainted, and was never fenced"));
        }
        if added().any(|taint| taint.key == OUT_OF_SERVICE) {
            let pods: Vec<_> = self.kubernetes.pods.iter().filter(|pod| pod.machine == m).copied().collect();
            pods.into_iter().for_each(|pod| self.judge_removal(pod));
        }
    }

    /// A pod's workload is set free without its kubelet's word.
    pub fn judge_removal(&mut self, pod: Pod) {
        let Some(boot) = &self.machines[pod.machine].boot else { return };
        if boot.writers.iter().any(|&(uid, _)| uid == pod.uid) && !self.slips_through(pod) {
            self.violate(
                Promise::OneWriter,
                format!("pod {} is released while it writes on n{}", pod.uid, pod.machine),
            );
        }
    }

    /// A kubelet starts a pod, on the strength of what it read a moment ago.
    pub fn judge_start(&mut self, pod: Pod) {
        trace!(self, "n{} starts pod {}", pod.machine, pod.uid);
        let gone = self.kubernetes.pods.iter().all(|it| it.uid != pod.uid);
        if gone && !self.slips_through(pod) {
            self.violate(Promise::OneWriter, format!("n{} starts pod {}, which was released", pod.machine, pod.uid));
        }
        let writers = self.machines.iter().flat_map(|machine| &machine.boot).flat_map(|boot| &boot.writers);
        let rival = writers.copied().find(|&(_, workload)| workload == pod.workload).map(|(uid, _)| uid);
        if let Some(rival) = rival.filter(|rival| ![*rival, pod.uid].iter().any(|it| self.judge.slipped.contains(it))) {
            self.violate(Promise::OneWriter, format!("pods {rival} and {} of one workload both write", pod.uid));
        }
    }

    /// The one window that Picket admits to: without `strict`, a later boot's kubelet read the pod before the mark, and
    /// had not yet written its boot id to the Node.
    fn slips_through(&mut self, pod: Pod) -> bool {
        if self.judge.slipped.contains(&pod.uid) {
            return true;
        }
        let Some(boot) = &self.machines[pod.machine].boot else { return false };
        let Some((Evidence::BootId, fenced)) = self.judge.released.get(&pod.uid.to_string()) else { return false };
        let unseen = self.judge.marked.get(&pod.uid).is_some_and(|&mark| boot.reported.is_none_or(|at| at >= mark));
        let slips = boot.id != *fenced && unseen && !self.plan.machines[pod.machine].strict;
        if slips {
            self.reached("a pod slips through the boot-id window");
            self.judge.slipped.push(pod.uid);
        }
        slips
    }
}
