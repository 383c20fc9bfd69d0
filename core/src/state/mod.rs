//! The replicated state, and the rule for each entry of the log.
//!
//! The leader only proposes. Whatever must hold even when it is stale is checked here, as the entry is applied.

mod admission;
mod assignment;
mod change;
mod cluster;
mod command;
mod event;
mod fencing;
pub mod format;
mod guards;
mod joining;
mod node;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::event::Journal;
pub use self::{
    admission::Way,
    command::{Change, Charge, Command, Outcome, Proposal, Refusal, Survey},
    event::{Event, HISTORY, History, Kind},
    guards::{Census, Guard, runs_on},
    joining::Joined,
    node::{Action, Condemnation, Description, Fence, Hearing, Incarnation, Node, Pause, Phase, Proof, Reason},
};
use crate::{
    message::Member,
    names::{ClusterId, CoordinatorId, Epoch, Name},
    spec::Spec,
    time::{LogTime, WallTime},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct State {
    pub cluster: Option<ClusterId>,
    /// The clusters that this one was restored from.
    pub ancestors: Vec<ClusterId>,
    /// The index, clock and time of the last entry.
    pub applied: u64,
    pub clock: LogTime,
    pub time: WallTime,

    pub spec: Spec,
    pub spec_revision: u64,
    pub members: Vec<Member>,
    pub leaving: BTreeSet<CoordinatorId>,
    pub panel: Vec<Name>,
    /// The index at which a coordinator, a witness or one of their addresses last changed.
    pub directory_revision: u64,
    pub pause: Option<Pause>,
    /// The serial numbers of certificates that are refused.
    pub denied: BTreeSet<String>,
    pub joined: BTreeMap<Name, Joined>,

    pub nodes: BTreeMap<Name, Node>,
    pub history: History,
}

impl State {
    pub fn apply(&mut self, index: u64, term: u64, proposal: Proposal) -> Outcome {
        self.applied = index;
        if proposal.term != term {
            return Err(Refusal::OtherTerm);
        }
        self.clock = self.clock.max(proposal.clock);
        self.time = proposal.time;
        match proposal.command {
            Command::Lead { cluster } => self.cluster = self.cluster.or(Some(cluster)),
            Command::Tick => {}
            Command::Members(members) => self.set_members(members),
            Command::Leaving { id, leaving } => self.set_leaving(id, leaving)?,
            Command::Panel(panel) => self.set_panel(panel),
            Command::Apply { spec, by } => self.set_spec(*spec, &by),
            Command::Pause { node, span, by } => self.begin_pause(node.as_ref(), span, by)?,
            Command::Resume { node, by } => self.end_pause(node.as_ref(), by)?,
            Command::Deny { serial, denied, by } => self.deny(serial, denied, &by),
            Command::Join { node, joined, named, by } => self.join(node, joined, named, &by)?,
            Command::Admit { node, claim, rebooted, stopping } => self.admit(&node, *claim, rebooted, stopping)?,
            Command::Describe { node, description } => self.describe(&node, description)?,
            Command::Condemn { charges, survey } => self.condemn(charges, &survey)?,
            Command::Hold(holds) => holds.into_iter().for_each(|(node, epoch, guard)| self.hold(&node, epoch, guard)),
            Command::Change { node, epoch, change } => self.change(&node, epoch, change)?,
        }
        Ok(index)
    }

    pub fn node(&self, name: &Name) -> Result<&Node, Refusal> {
        self.nodes.get(name).ok_or_else(|| Refusal::UnknownNode(name.clone()))
    }

    /// For events about the cluster as a whole.
    fn journal(&mut self) -> Journal<'_> {
        Journal { history: &mut self.history, time: self.time, node: None, epoch: None }
    }

    /// A node, with the means to write its events.
    fn open<'a>(&'a mut self, name: &'a Name) -> Result<(&'a mut Node, Journal<'a>), Refusal> {
        let node = self.nodes.get_mut(name).ok_or_else(|| Refusal::UnknownNode(name.clone()))?;
        let epoch = Some(node.current.epoch);
        Ok((node, Journal { history: &mut self.history, time: self.time, node: Some(name), epoch }))
    }

    fn resolve_settings(&mut self) {
        for (name, node) in &mut self.nodes {
            node.settings = self.spec.node(name, node.description.provider_id.as_deref());
        }
    }

    pub fn live_epochs(&self) -> impl Iterator<Item = Epoch> {
        self.nodes.values().filter(|node| node.current.is_live()).map(|node| node.current.epoch)
    }
}

fn require(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Stale) }
}
