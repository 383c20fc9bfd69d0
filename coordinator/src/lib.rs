//! The coordinator: Raft and its store, the services, and the engine that runs the core's effects.

pub mod engine;
mod grantor;
mod listen;
pub mod raft;
mod run;
pub mod standing;
pub mod store;

pub use self::run::{Args, run};
