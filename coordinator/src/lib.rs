//! The coordinator.

pub mod raft;
pub mod store;
