//! Jepsen's method: run a workload, inflict faults, record a history, and only then judge it.
//!
//! [`trial`] gives a scenario a well cluster with a writer on every node. Whatever the scenario then does, the run ends
//! with a history, the checkers' verdicts and a report among the logs.

pub mod check;
pub mod cluster;
mod databases;
mod facts;
mod feed;
pub mod history;
mod nemesis;
mod report;
pub mod schedule;
mod trial;
pub(crate) mod workload;

pub use self::trial::{Inflicted, Outcome, Trial, trial};
