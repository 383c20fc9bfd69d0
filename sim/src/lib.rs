//! Evidence for Picket's four promises: a deterministic simulation of the production core, and exhaustive models.
//!
//! [`run`] plays one seed of a cluster, and [`pair::run`] one of a pair. [`model`] holds what stateright explores.

mod climate;
mod clock;
mod dice;
pub mod model;
mod names;
pub mod pair;
mod plan;
pub mod real;
mod schedule;
mod tally;
mod world;

pub use self::{
    climate::{Climate, Deceit, Handicap, Mishap},
    plan::Plan,
    tally::{Kind, Promise, Run, Tally, Violation},
    world::{run, run_with},
};
