//! Format 2. An entry holds the records that its decisions changed, and a snapshot holds them all.

mod grounds;
mod node;
pub mod pair;

use std::collections::{BTreeMap, BTreeSet};

use picket_core::{names::Name, state, version::Format};
use picket_spec::Spec;
use serde::{Deserialize, Serialize};

use self::{node::Node, pair::Pair};
use crate::{
    documents::Member,
    mirror::{Stores, choice, record, store},
    records::{Event, Joined, Pause},
};

pub const FORMAT: Format = Format(2);

record! {
    Entry = state::Entry {
        "term" term: u64,
        "follows" follows: u64,
        "applied" applied: u64,
        "clock" clock: u64,
        "time" time: u64,
        "cluster" cluster: Option<Cluster>,
        "spec" spec: Option<Box<Spec>>,
        "joined" joined: Vec<(Name, Option<Joined>)>,
        "nodes" nodes: Vec<(Name, NodeUpdate)>,
        "events" events: Vec<Event>,
    }

    Cluster = state::Cluster {
        "id" id: Option<u64>,
        "ancestors" ancestors: Vec<u64>,
        "format" format: u32,
        "specRevision" spec_revision: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "kubernetes" kubernetes: bool,
        "members" members: Vec<Member>,
        "leaving" leaving: BTreeSet<u64>,
        "panel" panel: Vec<Name>,
        "directoryRevision" directory_revision: u64,
        "pause" pause: Option<Pause>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        "pair" pair: Option<Pair>,
        "denied" denied: BTreeSet<String>,
    }
}

choice! {
    NodeUpdate = state::NodeUpdate {
        "whole" Whole(node: Box<Node>),
        "samePast" SamePast(node: Box<Node>),
        "dropped" Dropped,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    applied: u64,
    clock: u64,
    time: u64,
    cluster: Cluster,
    spec: Spec,
    joined: BTreeMap<Name, Joined>,
    nodes: BTreeMap<Name, Node>,
    history: Vec<Event>,
}

impl Stores<state::State> for State {
    fn store(state: &state::State) -> Self {
        let state::State { applied, clock, time, cluster, spec, joined, nodes, history, changed: _ } = state;
        Self {
            applied: *applied,
            clock: store(clock),
            time: store(time),
            cluster: store(cluster),
            spec: store(spec),
            joined: store(joined),
            nodes: store(nodes),
            history: history.after(0).map(store).collect(),
        }
    }

    fn load(self) -> state::State {
        let mut state = state::State {
            changed: state::Changed::All,
            applied: self.applied,
            clock: self.clock.load(),
            time: self.time.load(),
            cluster: self.cluster.load(),
            spec: self.spec,
            joined: self.joined.load(),
            nodes: self.nodes.load(),
            history: self.history.into_iter().map(Stores::load).collect(),
        };
        state.resolve_settings();
        state
    }
}
