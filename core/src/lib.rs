//! Every decision that Picket makes. Events and `now` go in, effects come out; nothing here reads a clock or does I/O.
//!
//! [`agent`] is a node's side, [`coordinator`] is what every coordinator does, and [`leader`] is what only the leader
//! does. They share [`state`], which Raft replicates, and speak in [`message`]s.

pub mod agent;
pub mod coordinator;
pub mod firmware;
pub mod grantor;
pub mod leader;
pub mod message;
pub mod mutant;
pub mod names;
pub mod observer;
pub mod power;
pub mod release;
pub mod spec;
pub mod state;
pub mod terms;
pub mod text;
pub mod time;
