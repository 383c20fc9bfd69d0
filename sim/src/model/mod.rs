//! Exhaustive models, explored by stateright. They are far smaller than the simulation's world, and miss no order of
//! events in it.

mod lease;
mod pair;
mod release;
mod replay;

use std::{fmt::Debug, hash::Hash};

use stateright::{Checker, Expectation, HasDiscoveries, Model};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Three coordinators, which lose answers and restart, while the agent arms, gets a shorter lease and disarms.
    NewTimings,
    /// Three coordinators and three witnesses.
    BothSets,
    /// One coordinator, and a first panel of three.
    FirstPanel,
    /// One of three coordinators is replaced.
    NewCoordinator,
    /// A release that races the next boot, whose gate holds its kubelet for a while.
    ReleaseWithGate,
    ReleaseWithoutGate,
    /// Two boxes that take over from each other, hand over and return.
    Pair,
}

impl Shape {
    pub const ALL: [Self; 7] = [
        Self::NewTimings,
        Self::BothSets,
        Self::FirstPanel,
        Self::NewCoordinator,
        Self::ReleaseWithGate,
        Self::ReleaseWithoutGate,
        Self::Pair,
    ];
}

pub struct Findings {
    pub states: usize,
    /// Each property that was broken, with the actions that break it; or else each that was never reached.
    pub failures: Vec<String>,
}

/// Runs on the checker's own thread before it calls the core, so that a test can switch a mutant on there.
type Prepare = Box<dyn Fn() + Send + Sync>;

pub fn explore(shape: Shape, prepare: impl Fn() + Send + Sync + 'static) -> Findings {
    let prepare = Box::new(prepare);
    match shape {
        Shape::ReleaseWithGate => check(release::Releasing { gate: true, prepare }),
        Shape::ReleaseWithoutGate => check(release::Releasing { gate: false, prepare }),
        Shape::Pair => check(pair::Pairing::new(prepare)),
        _ => check(lease::Leasing::new(shape, prepare)),
    }
}

fn check<M>(model: M) -> Findings
where
    M: Model<State: Clone + Debug + Hash + PartialEq + Send + Sync, Action: Clone + Debug + PartialEq>,
    M: Send + Sync + 'static,
{
    let properties = model.properties();
    let checker = model.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let mut discoveries = checker.discoveries();
    let (mut broken, mut unreached) = (Vec::new(), Vec::new());
    for property in properties {
        match (property.expectation, discoveries.remove(property.name)) {
            (Expectation::Always, Some(path)) => {
                broken.push(format!("broken: {}: {:?}", property.name, path.into_actions()))
            }
            (Expectation::Sometimes, None) => unreached.push(format!("never reached: {}", property.name)),
            _ => {}
        }
    }
    Findings { states: checker.unique_state_count(), failures: if broken.is_empty() { unreached } else { broken } }
}
