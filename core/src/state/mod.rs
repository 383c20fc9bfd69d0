//! The replicated state. Every coordinator builds it from the log's entries, which record what [`crate::rules`] decided.

mod assignment;
mod changed;
mod entry;
mod event;
mod guard;
mod incarnation;
mod life;
mod node;
mod pair;
mod release_steps;
mod restore;
mod timings;

use std::collections::{BTreeMap, BTreeSet};

use picket_spec::Spec;

pub use self::{
    changed::Changed,
    entry::{Entry, NodeUpdate, Superseded},
    event::{Event, HISTORY, History, Kind},
    guard::Guard,
    incarnation::{Incarnation, WatchdogFailure},
    life::{Admitted, Condemnation, Fence, LatePods, Life, Phase, ProofTrust, Reason, ReleaseStage},
    node::{Action, Description, Node, Pause},
    pair::{Away, Half, Pair, Stage},
};
use crate::{
    message::Member,
    names::{ClusterId, CoordinatorId, Epoch, Name},
    terms::majority,
    time::{LogTime, WallTime},
    version::Format,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    /// The number, clock and time of the last decision. Numbers only grow.
    pub applied: u64,
    pub clock: LogTime,
    pub time: WallTime,

    pub cluster: Cluster,
    pub spec: Spec,
    /// The nodes that were given a certificate by joining.
    pub joined: BTreeMap<Name, Joined>,
    pub nodes: BTreeMap<Name, Node>,
    pub history: History,

    /// The nodes that entries have had a bearing on, since this coordinator last ticked. It is not stored.
    pub changed: Changed,
}

/// What is not about any one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub id: Option<ClusterId>,
    /// The clusters that this one was restored from.
    pub ancestors: Vec<ClusterId>,
    /// What every coordinator speaks, and so what the log is written in.
    pub format: Format,
    /// The decision that applied the spec. Zero before the first.
    pub spec_revision: u64,
    /// Some coordinator has had a kubeconfig. One that starts without its own does not undo that.
    pub kubernetes: bool,
    pub members: Vec<Member>,
    pub leaving: BTreeSet<CoordinatorId>,
    pub panel: Vec<Name>,
    /// The decision by which a coordinator, a witness or one of their addresses last changed.
    pub directory_revision: u64,
    pub pause: Option<Pause>,
    pub pair: Option<Pair>,
    /// The serial numbers of certificates that are refused.
    pub denied: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    /// Every later join under this name gets the same one until it is denied, so one denial ends them all.
    pub serial: String,
    /// The digest of the newest joiner's public key.
    pub key: String,
}

impl Cluster {
    /// The coordinators that new terms name.
    pub fn grantors(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !self.leaving.contains(&member.id))
    }

    pub fn member(&self, id: CoordinatorId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }
}

impl State {
    /// Fills in each node's settings, which are not stored, from the spec.
    pub fn resolve_settings(&mut self) {
        for (name, node) in &mut self.nodes {
            node.resolve_settings(name, &self.spec);
        }
    }

    pub fn live_epochs(&self) -> impl Iterator<Item = Epoch> {
        self.nodes.values().filter(|node| node.current.is_live()).map(|node| node.current.epoch)
    }

    pub fn is_paused(&self, node: &Node) -> bool {
        self.cluster.pause.is_some() || node.pause.is_some()
    }

    /// Asked after a ReadIndex, just before a power command is sent.
    pub fn calls_for_action(&self, name: &Name, action: u64) -> bool {
        self.nodes.get(name).is_some_and(|node| node.actions.iter().any(|listed| listed.id == action))
    }

    /// The armed, unfenced nodes whose lease proof would lose its majority of coordinators without this one.
    pub fn nodes_that_need(&self, id: CoordinatorId) -> Vec<&Name> {
        let stays = |other: &&CoordinatorId| **other != id && self.cluster.member(**other).is_some();
        let needs = |set: &[CoordinatorId]| set.contains(&id) && set.iter().filter(stays).count() < majority(set.len());
        let unproved = self.nodes.iter().filter(|(_, node)| node.current.may_need_proof());
        let needy = unproved.filter(|(_, node)| node.current.in_force().any(|terms| needs(&terms.coordinators)));
        needy.map(|(name, _)| name).collect()
    }
}
