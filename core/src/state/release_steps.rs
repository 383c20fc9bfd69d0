//! Which step of a release is due, and what the log knows that bears on its evidence.

use picket_spec::{ReleaseMode, Timing};

use super::{Fence, LatePods, Node, ReleaseStage, State};
use crate::{
    mutant::Mutant,
    names::{Epoch, Name},
    release::{
        Pod, Release, SavedNode, Step,
        evidence::{self, Evidence, Findings, NoEvidence},
    },
};

impl Node {
    /// The one step that is due.
    pub fn release_step(&self) -> Option<Step> {
        self.open_fences().next()?;
        let epoch = self.current.epoch;
        if self.open_fences().any(|(_, fence)| fence.is_halted()) {
            return Some(Step::Withdraw { epoch });
        }
        let mut removals = self.open_fences().filter_map(|(fenced, fence)| Some((fenced, removal(&fence.release)?)));
        if let Some((fenced, (round, release))) = removals.next() {
            let keeps_node = release.saved.is_some() && fenced != epoch;
            return Some(Step::Remove { epoch: fenced, round, release, keeps_node });
        }
        match self.current.release_stage() {
            Some(ReleaseStage::Pending) => Some(Step::Mark { epoch, round: 0, mode: self.settings.release }),
            Some(&ReleaseStage::Released { round, late_pods: LatePods::Pending, ref release, .. }) => {
                let mode = if release.saved.is_some() { ReleaseMode::DeleteNode } else { ReleaseMode::Taint };
                Some(Step::Mark { epoch, round, mode })
            }
            Some(&ReleaseStage::Released { round, .. }) => {
                let known_boots = self.known_boots().map(String::from).collect();
                Some(Step::Sweep { epoch, round, known_boots, forgotten: self.current.is_forgotten(), stood: false })
            }
            _ => self.lift().or(Some(Step::Withdraw { epoch })),
        }
    }

    /// While the release of the current boot goes on. A forgotten node's name may be another machine's by now.
    pub fn calls_for_vacating(&self, epoch: Epoch) -> bool {
        let is_releasing = |step: Step| {
            matches!(step, Step::Mark { .. } | Step::Remove { .. } | Step::Sweep { .. }) && step.epoch() == epoch
        };
        epoch == self.current.epoch && !self.current.is_forgotten() && self.release_step().is_some_and(is_releasing)
    }

    /// Those of the current boot's first release, and of a later round that is being removed.
    pub fn removed_pods(&self) -> Vec<Pod> {
        let stage = self.current.release_stage();
        let late = match stage {
            Some(ReleaseStage::Released { late_pods: LatePods::Removing(late), .. }) => Some(late),
            _ => None,
        };
        let releases = stage.and_then(ReleaseStage::release).into_iter().chain(late);
        releases.flat_map(|release| release.pods.clone()).collect()
    }

    fn known_boots(&self) -> impl Iterator<Item = &str> {
        self.earlier_boots.iter().chain([&self.current.boot_id]).map(String::as_str)
    }

    /// The lift for a taint that has outlived every fence, as one does when etcd is restored from a backup.
    /// `ready_boot` is the boot in which the Node is Ready.
    pub fn lift_for_stray_taint(&self, ready_boot: &str) -> Option<Step> {
        let is_stray = self.open_fences().next().is_none() && ready_boot == self.current.boot_id;
        self.lift().filter(|_| is_stray)
    }

    fn lift(&self) -> Option<Step> {
        self.current.is_live().then(|| Step::Lift {
            epoch: self.current.epoch,
            boot_id: self.current.boot_id.clone(),
            releases: self.open_fences().filter_map(|(_, fence)| fence.release.release().cloned()).collect(),
        })
    }

    fn open_fences(&self) -> impl Iterator<Item = (Epoch, &Fence)> {
        let fences = self.incarnations().filter_map(|incarnation| Some((incarnation.epoch, incarnation.fence()?)));
        fences.filter(|(_, fence)| !fence.release.is_closed())
    }

    /// For the current incarnation's pods.
    pub fn evidence(&self, findings: &Findings, timing: &Timing) -> Result<Evidence, NoEvidence> {
        let record = evidence::Record {
            known_boots: self.known_boots().collect(),
            gate_timeout: self.next_gate(),
            level_is_trusted: findings.read_off.as_ref().is_some_and(|level| self.trusts(level)),
            cloned: self.cloned,
            confirmation: self.current.fence().and_then(Fence::confirmation),
            strict: self.settings.strict,
        };
        evidence::weigh(findings, &record, timing)
    }
}

/// The round that is being removed, and its release.
fn removal(stage: &ReleaseStage) -> Option<(u32, Release)> {
    match stage {
        ReleaseStage::Removing(release) => Some((0, release.clone())),
        ReleaseStage::Released { release: first, round, late_pods: LatePods::Removing(late), .. } => {
            // A Node that has registered since is not the one to delete, and is released by its taint.
            let is_same_node = |saved: &SavedNode| late.saved.as_ref().is_none_or(|seen| seen.uid == saved.uid);
            let saved = first.saved.clone().filter(is_same_node);
            Some((*round, Release { saved, ..late.clone() }))
        }
        _ => None,
    }
}

impl State {
    /// Asked after a ReadIndex, between reading an object and writing it.
    pub fn calls_for(&self, name: &Name, step: &Step) -> bool {
        let is_due = |node: &Node| match step {
            Step::Vacate { epoch, .. } => node.calls_for_vacating(*epoch),
            _ => node.release_step().is_some_and(|due| due.is_same_as(step)),
        };
        self.nodes.get(name).is_some_and(is_due) || Mutant::NoConfirmation.is_on()
    }
}
