//! The coordinator: Raft and its store, the services, and the engine that runs the core's effects.

mod admin;
pub mod backup;
mod certificates;
mod device_checks;
pub mod engine;
mod grantor;
pub mod kubernetes;
mod listen;
mod members;
mod metrics;
pub mod raft;
pub mod report;
mod run;
pub mod server;
mod signals;
pub mod store;

pub use self::{
    report::MAX_DOCUMENT,
    run::{Args, run},
};
