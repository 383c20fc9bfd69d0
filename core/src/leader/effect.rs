//! What a leader asks of the world, and what comes back.

use picket_spec::Level;

use crate::{
    message::{Inquiry, Peer, Testimony},
    names::{CoordinatorId, Name},
    power::{Identity, Instance, PowerError, Reading, Switch, SwitchError},
    release::{Progress, Step},
    rules::{Outcome, Proposal},
    state::Description,
    time::Instant,
};

/// Pairs an effect with its reply. Every effect must get exactly one reply, in bounded time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Have [`crate::rules::decide`] decide it, and reply once its entry has been applied *here*.
    Propose(Proposal),
    /// The peer may be this coordinator itself.
    Inquire { peer: Peer, addresses: Vec<String>, inquiry: Inquiry, deadline: Instant },
    /// Harmless. `routine` reads give way to those of a fence.
    Read { device: Device, routine: bool },
    /// The action is committed. Pass a ReadIndex in this term, ask [`crate::state::State::calls_for_action`], and send
    /// nothing after the deadline.
    Switch { device: Device, action: u64, switch: Switch },
    /// Before each write: read the object, pass a ReadIndex in this term, and ask [`crate::state::State::calls_for`].
    Release { node: Name, step: Step },
    /// Ask Raft to make this voter the leader.
    HandOver { to: CoordinatorId, why: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub node: Name,
    pub level: Level,
    /// As the agent reported it.
    pub identity: Identity,
    /// No command may go to another.
    pub instance: Instance,
    pub deadline: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// `None` if the outcome is unknown.
    Proposed(Option<Outcome>),
    /// `None` if the peer did not answer in time.
    Testified(Option<Testimony>),
    Read(Result<Reading, PowerError>),
    /// `Ok` only if the state was read back.
    Switched(Result<(), SwitchError>),
    Released(Result<Progress, String>),
    /// Only a leader that failed to gets this.
    HandedOver,
}

/// News from Kubernetes, which is a second opinion and never a dependency.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    Node {
        name: Name,
        description: Description,
        condition: NodeCondition,
        /// The boot that the condition is about.
        boot_id: Option<String>,
    },
    NodeGone(Name),
    /// These are all the Nodes that there are.
    Listed(Vec<Name>),
    /// Whether a write has just gone through. Due every few seconds, and `false` also when the watch is broken.
    Writable(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCondition {
    Ready,
    NotReady,
    /// NotReady, because the kubelet is stopping its pods ahead of the host's shutdown.
    ShuttingDown,
}
