//! The simulation and the models hold, reach what they are meant to, and notice when a safety rule is weakened.

mod mutants;
mod pair;
mod simulation;

use picket_sim::model::{Shape, explore};

#[test]
fn every_state_of_every_model_keeps_its_promises() {
    for shape in Shape::ALL {
        assert_eq!(explore(shape, || {}).failures, [""; 0], "{shape:?}");
    }
}
