//! Evidence for Picket's four promises: a deterministic simulation of the production core, and exhaustive models.
//!
//! [`run`] plays one seed. [`model`] holds what stateright explores.

mod climate;
mod dice;
pub mod model;
mod plan;
mod tally;
mod world;

pub use self::{
    climate::{Climate, Deceit, Handicap, Mishap},
    plan::Plan,
    tally::{Promise, Tally, Violation},
    world::{Run, run},
};
