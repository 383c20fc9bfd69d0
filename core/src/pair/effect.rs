//! What a box of a pair asks of the world, and what comes back. Every effect must get its reply, in bounded time.

use std::collections::BTreeSet;

use picket_spec::{Etcd, LevelId};

use super::Word;
use crate::{
    leader::Device,
    names::{Epoch, Name},
    power::{PowerError, Reading, Switch, SwitchError},
    rules::{Command, Warrant},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// To the coordinator of this name.
    Tell(Name, Word),
    /// Harmless. `routine` reads give way to those of a fence.
    Read {
        device: Device,
        routine: bool,
    },
    /// Send nothing after the deadline.
    Switch(Device, Switch),
    /// Store it durably, for [`super::Pairing::new`].
    Remember(Option<Intent>),
    Etcd(Job),
    /// As the leader.
    Propose(Command),
    /// Ask [`super::Pairing::go_alone`] with the log as it is then. Append the entry that comes of its command, and one
    /// that makes this the only voter, unless the log has changed meanwhile.
    GoAlone(Warrant),
    /// It has no reply.
    GiveWay(Abdication),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Told(Option<Box<Word>>),
    Read(Device, Result<Reading, PowerError>),
    /// `Ok` only if the state was read back.
    Switched(Result<(), SwitchError>),
    /// Whether it is on disk.
    Remembered(bool),
    /// What it printed, or why it failed.
    Etcd(Job, Result<String, String>),
    Proposed,
    WentAlone,
}

/// In order: set the data directory aside, have etcd do the job, revoke this box's boot so that its agent resets it, and
/// start again empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Abdication {
    pub job: Option<(Etcd, Errand)>,
    pub epoch: Option<Epoch>,
}

/// The levels by which this box may have switched its peer off, and so may switch it on again. A command may land on a
/// later boot than it was meant for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    pub levels: BTreeSet<LevelId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub etcd: Etcd,
    pub errand: Errand,
    /// Tells it from the same errand in another absence.
    pub(super) serial: u64,
}

/// What is asked of this box's etcd. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Errand {
    /// Succeeds if it is one of exactly two voters, and could go on alone.
    Check,
    /// Become the only member, with every entry that it holds.
    GoAlone,
    /// Once for this absence, stop and set the old data aside. Say what the other needs to know to invite this one.
    Retire(u64),
    /// Add the member that is described, with no vote, and say what it needs to know to join.
    Invite(String),
    /// Start as the member that was invited.
    Join(String),
    /// Give that member its vote. It fails until the member has caught up.
    Promote,
}
