//! Releasing a fenced node's workloads: the steps, and what each reports.
//!
//! A proof says only that the *old* boot ended, and a new boot's kubelet restarts every pod that is not Terminating.
//! So pods are first marked, which is harmless, and removed only once the log records why no later boot can have
//! started them. Pods that are bound to the node after that go through the same steps, in a later *round*.

pub mod evidence;
pub mod leases;
pub mod procedure;

use std::{collections::BTreeMap, fmt};

use picket_spec::ReleaseMode;

use self::{
    evidence::Evidence,
    leases::{Found, Lease},
};
use crate::names::Epoch;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedNode {
    pub uid: String,
    pub boot_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub evidence: Evidence,
    pub pods: Vec<Pod>,
    /// Present if the Node is to be deleted.
    pub saved: Option<SavedNode>,
}

/// The first round is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Set the pods not Ready, add Picket's taint, and delete each pod gracefully.
    Mark { epoch: Epoch, round: u32, mode: ReleaseMode },
    /// Add the out-of-service taint, and force-delete the pods; then delete the Node, if it was saved. One that
    /// `keeps_node` deletes none: a later boot has been admitted, whose kubelet may start pods before it writes the Node.
    Remove { epoch: Epoch, round: u32, release: Release, keeps_node: bool },
    /// Look for pods that were bound after the mark. Take the out-of-service taint off again if there are any, or
    /// once it has `stood` for long enough.
    Sweep { epoch: Epoch, round: u32, known_boots: Vec<String>, forgotten: bool, stood: bool },
    /// Take the out-of-service taint off: the release is halted, or has to wait for the fence of a later boot.
    Withdraw { epoch: Epoch },
    /// Once the boot that `epoch` admitted is Ready, and the pods and their attachments are gone: lift the taints,
    /// and give a deleted Node its labels back.
    Lift { epoch: Epoch, boot_id: String, releases: Vec<Release> },

    // These two run beside the others.
    /// Look for Leases in the name of the host, of its pods, or of those that were `removed`.
    FindLeases { epoch: Epoch, removed: Vec<Pod> },
    /// Their holders are dead.
    Vacate { epoch: Epoch, leases: Vec<Lease> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Marked(Marked),
    /// There is no Node to mark.
    NoNode,
    Done,
    /// A sweep found pods that no round has covered.
    LatePods,
    Found(Found),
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

impl Step {
    pub fn epoch(&self) -> Epoch {
        self.place().0
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let keeps_node = |step: &Self| matches!(step, Self::Remove { keeps_node: true, .. });
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.place() == other.place()
            && keeps_node(self) == keeps_node(other)
    }

    fn place(&self) -> (Epoch, u32) {
        match *self {
            Self::Mark { epoch, round, .. } | Self::Remove { epoch, round, .. } | Self::Sweep { epoch, round, .. } => {
                (epoch, round)
            }
            Self::Withdraw { epoch }
            | Self::Lift { epoch, .. }
            | Self::FindLeases { epoch, .. }
            | Self::Vacate { epoch, .. } => (epoch, 0),
        }
    }
}
