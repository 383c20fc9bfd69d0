//! Every decision that Picket makes. Events and `now` go in, effects come out; nothing here reads a clock or does I/O.
//!
//! [`agent`] is a node's side, [`coordinator`] is what every coordinator does, and [`leader`] is what only the leader
//! does. They share [`state`], which Raft replicates and only [`rules`] change, and speak in [`message`]s.
//!
//! No type here is stored or sent as it stands, so any of them may be renamed or reshaped.

pub mod agent;
pub mod common_event;
pub mod coordinator;
pub mod firmware;
pub mod grantor;
pub mod hearing;
pub mod leader;
pub mod message;
pub mod mutant;
pub mod names;
pub mod observer;
pub mod pair;
pub mod power;
pub mod proof;
pub mod reach;
pub mod release;
pub mod rules;
pub mod state;
mod stopping;
pub mod terms;
pub mod time;
pub mod version;
