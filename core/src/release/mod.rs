//! Releasing a fenced node's workloads: which step is due, and what a step reports.
//!
//! A proof says only that the *old* boot ended, and a new boot's kubelet restarts every pod that is not Terminating.
//! So pods are first marked, which is harmless, and removed only once the log records why no later boot can have
//! started them.

pub mod procedure;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    mutant::Mutant,
    names::{Epoch, Name},
    spec::ReleaseMode,
    state::{Incarnation, Node, Phase, State},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What `release: deleteNode` gives back to the Node when it registers again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedNode {
    pub uid: String,
    pub boot_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Why no later boot can have started a pod before the mark.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Evidence {
    /// The power read off again after the mark.
    PowerOff,
    /// The mark ended before any later boot's gate can have timed out.
    BootGate,
    Operator(String),
    /// After the mark, the Node still showed this boot or an earlier one. A kubelet that read its pods and was cut
    /// off before its first status write escapes this, so `strict` refuses it.
    BootId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub evidence: Evidence,
    pub pods: Vec<Pod>,
    /// Present if the Node is to be deleted.
    pub saved: Option<SavedNode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Add Picket's taint, and delete each pod gracefully.
    Mark { epoch: Epoch, mode: ReleaseMode },
    /// Add the out-of-service taint as NoSchedule, and force-delete the pods; then delete the Node, if it was saved.
    Remove { epoch: Epoch, release: Release },
    /// Turn the out-of-service taint to NoExecute.
    Evict { epoch: Epoch },
    /// Once the boot that `epoch` admitted is Ready, and the pods and their attachments are gone: lift the taints,
    /// and give a deleted Node its labels back.
    Lift { epoch: Epoch, boot_id: String, releases: Vec<Release> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Marked(Marked),
    /// There is no Node to mark.
    NoNode,
    Done,
    /// Nothing failed, but the step has to wait for this.
    Waiting(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marked {
    pub pods: Vec<Pod>,
    /// From the Node as it was read *after* the last pod was marked.
    pub boot_id: Option<String>,
    pub saved: Option<SavedNode>,
}

impl Evidence {
    pub fn name(&self) -> &'static str {
        match self {
            Self::PowerOff => "power",
            Self::BootGate => "gate",
            Self::Operator(_) => "operator",
            Self::BootId => "bootId",
        }
    }
}

impl Step {
    pub fn epoch(&self) -> Epoch {
        let (Self::Mark { epoch, .. } | Self::Remove { epoch, .. } | Self::Evict { epoch } | Self::Lift { epoch, .. }) =
            self;
        *epoch
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.epoch() == other.epoch()
    }
}

impl Node {
    /// The one step that is due.
    pub fn release_step(&self) -> Option<Step> {
        let open = || self.incarnations().filter(|it| it.phase >= Phase::Fenced && !it.closed);
        if open().next().is_none() || open().any(|it| it.halted) {
            return None;
        }
        let current = &self.current;
        if let Some(Incarnation { epoch, release: Some(release), .. }) = open().find(|it| it.phase == Phase::Releasing)
        {
            Some(Step::Remove { epoch: *epoch, release: release.clone() })
        } else if current.phase == Phase::Fenced {
            Some(Step::Mark { epoch: current.epoch, mode: self.settings.release })
        } else if let Some(released) = open().find(|it| it.phase == Phase::Released && !it.evicted) {
            Some(Step::Evict { epoch: released.epoch })
        } else {
            current.is_live().then(|| Step::Lift {
                epoch: current.epoch,
                boot_id: current.boot_id.clone(),
                releases: open().filter_map(|it| it.release.clone()).collect(),
            })
        }
    }
}

impl State {
    /// Asked after a ReadIndex, between reading an object and writing it.
    pub fn calls_for(&self, name: &Name, step: &Step) -> bool {
        let due = self.nodes.get(name).and_then(Node::release_step);
        due.is_some_and(|due| due.is_same_as(step)) || Mutant::NoConfirmation.is_on()
    }
}
