//! How whole coordinators, with their own Raft, take the place of the simulated ones.
//!
//! They run a tick ahead of the world. What they asked of it in that tick reaches it at the tick's end, and they are
//! called only between ticks. A coordinator is known by the number of its seat.

use std::time::Duration;

use picket_core::{
    coordinator::Coordinator,
    leader::{Effect, Leader, Reply, Sighting},
    message::{Answer, Heartbeat, Member},
    names::{CoordinatorId, Name},
    rules::Command,
};

pub const TICK: Duration = Duration::from_millis(10);

pub trait Coordinators {
    /// Due once, first. The last seat is a spare, and the others found the cluster.
    fn prepare(&mut self, seats: &[Member], has_kubeconfig: bool);
    fn start(&mut self, c: usize);
    fn crash(&mut self, c: usize);
    /// Runs them up to `now`, which is a [`TICK`] later than the last time.
    fn tick(&mut self, now: Duration, hosts: &[Conditions]) -> Vec<(usize, Call)>;

    /// It and the next two do nothing to one that is still starting.
    fn look(&self, c: usize, look: &mut dyn FnMut(&Coordinator, Option<&Leader>));
    fn heartbeat(&self, c: usize, name: &Name, heartbeat: Heartbeat) -> Option<Answer>;
    fn sight(&self, c: usize, term: u64, sighting: Sighting);
    fn order(&self, c: usize, order: Order);
    fn reply(&self, call: u64, reply: Reply);
}

/// What the world does to one coordinator's host just now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conditions {
    /// For each seat, whether what this one sends gets there.
    pub reaches: Vec<bool>,
    pub is_slow: bool,
    /// Its packets wait, in both directions.
    pub is_frozen: bool,
    pub disk_stalls: bool,
    pub reaches_api: bool,
}

pub enum Call {
    /// It waits for [`Coordinators::reply`] under this number. A release names its term.
    Effect { number: u64, term: Option<u64>, effect: Box<Effect> },
    /// The outcome of [`Order::Confirm`].
    Confirmed { number: u64, passed: bool },
    /// It has stopped cleanly.
    Exited,
}

/// Each may come to nothing.
#[derive(Debug)]
pub enum Order {
    Command(Box<Command>),
    /// A ReadIndex.
    Confirm {
        number: u64,
        term: u64,
    },
    HandOver,
    Add(Member),
    Remove(CoordinatorId),
    Stop,
}
