//! An entry of the log: the records that some decisions changed, as they are afterwards.
//!
//! Applying one runs no rule, and reads no guard or default. So a log replays the same under every build that can read
//! it. What keeps a deposed leader from passing a guard is that an entry applies only to the very state in which it was
//! decided, and only in the term in which it was decided.

use picket_spec::Spec;

use super::{Changed, Cluster, Event, Joined, Node, State};
use crate::{
    names::Name,
    time::{LogTime, WallTime},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub term: u64,
    /// [`State::applied`] before and after it.
    pub follows: u64,
    pub applied: u64,
    pub clock: LogTime,
    pub time: WallTime,

    pub cluster: Option<Cluster>,
    pub spec: Option<Box<Spec>>,
    pub joined: Vec<(Name, Option<Joined>)>,
    pub nodes: Vec<(Name, NodeUpdate)>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeUpdate {
    Whole(Box<Node>),
    /// Its past incarnations, which may list hundreds of pods, stay as they are and are left out.
    SamePast(Box<Node>),
    Dropped,
}

/// Why an entry has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Superseded {
    /// Its leader stalled, and was elected again.
    OtherTerm,
    /// Another entry came first.
    OtherState,
}

impl State {
    /// `term` is the one in which Raft took the entry.
    pub fn apply(&mut self, term: u64, entry: Entry) -> Result<(), Superseded> {
        if entry.term != term {
            return Err(Superseded::OtherTerm);
        }
        if entry.follows != self.applied {
            return Err(Superseded::OtherState);
        }
        (self.applied, self.clock, self.time) = (entry.applied, entry.clock, entry.time);
        if entry.cluster.is_some() || entry.spec.is_some() {
            self.changed = Changed::All;
        }
        if let Some(cluster) = entry.cluster {
            self.cluster = cluster;
        }
        if let Some(spec) = entry.spec {
            self.spec = *spec;
            self.resolve_settings();
        }
        for (name, joined) in entry.joined {
            match joined {
                Some(joined) => self.joined.insert(name, joined),
                None => self.joined.remove(&name),
            };
        }
        for (name, update) in entry.nodes {
            self.update_node(name, update);
        }
        entry.events.into_iter().for_each(|event| self.history.push(event));
        Ok(())
    }

    fn update_node(&mut self, name: Name, update: NodeUpdate) {
        self.changed.note(&name);
        let before = self.nodes.remove(&name);
        let mut node = match update {
            NodeUpdate::Whole(node) => *node,
            NodeUpdate::SamePast(node) => Node { past: before.map(|before| before.past).unwrap_or_default(), ..*node },
            NodeUpdate::Dropped => return,
        };
        node.resolve_settings(&name, &self.spec);
        self.nodes.insert(name, node);
    }
}
