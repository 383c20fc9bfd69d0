//! The power proof: a level that is trusted read off, and the machine's heartbeats have stopped.
//!
//! A level is bound to the instance that it was seen on with. A cloud gives a name to one instance at a time, so once
//! another has it the first has gone, and that counts as reading off. So does the cloud's word that no instance has
//! the name any more.

use std::{collections::BTreeSet, time::Duration};

use picket_spec::{Level, LevelId, Timing};

use super::{Proof, Unproved};
use crate::{
    hearing::{self, LastHeard},
    mutant::Mutant,
    power::{Belonging, Identifier, Identity, Instance, Power, Reading},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grounds {
    pub level: LevelId,
    /// How long before the proof it read off. `None` in a proof that was stored in format 1.
    pub read_ago: Option<Duration>,
    pub heard: Vec<LastHeard>,
}

/// Whose a level says that it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LevelIdentity {
    /// Its driver found that it matches the agent's.
    pub matches: bool,
    pub identifiers: BTreeSet<Identifier>,
}

/// What a level's readings and commands are held to, for the rest of an epoch.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    pub instance: Instance,
    matches: bool,
    /// The number of its devices, if each is a cloud's instance whose id was seen.
    cloud_instances: Option<usize>,
}

/// A reading, as far as it is about the instance that its level is bound to.
#[derive(Clone, Debug)]
pub struct BoundReading {
    pub reading: Reading,
    /// The instance no longer exists. The power is that of its successor.
    pub gone: bool,
}

/// How well a trusted level is known to be its node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// By an identity that is this machine's alone. Only such a level may condemn a node by reading off.
    Verified,
    /// It has no identity, as with an outlet, so only the spec says whose it is.
    Unverified,
}

/// Why a level's "off" proves nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untrusted {
    #[error("the spec no longer gives it to this node")]
    NotInSpec,
    #[error("it once said off while the machine ran")]
    Lied,
    /// An outlet with nothing in it is always off.
    #[error("it was never seen on during this epoch")]
    NeverSeenOn,
    #[error("{0}")]
    Mismatch(String),
    #[error("it reports the {0}, as another node or its device does, so it may be that node's")]
    Shared(Identifier),
}

impl LevelIdentity {
    pub fn of(reading: &Reading) -> Result<Self, Untrusted> {
        match &reading.belonging {
            Belonging::Mismatch(how) => Err(Untrusted::Mismatch(how.clone())),
            belonging => {
                Ok(Self { matches: *belonging == Belonging::Matches, identifiers: reading.identifiers.clone() })
            }
        }
    }

    /// `shared` are the identifiers that another node, or another node's device, reports too.
    pub fn trust(&self, agent: &Identity, shared: &BTreeSet<Identifier>) -> Result<Trust, Untrusted> {
        let Some(common) = self.identifiers.intersection(shared).next().filter(|_| !Mutant::SharedIdentity.is_on())
        else {
            return Ok(if self.matches { Trust::Verified } else { Trust::Unverified });
        };
        // Blades share their chassis's serial, and some boards a factory UUID. The other of the two may still tell.
        let tells_apart = |id: Identifier| self.identifiers.contains(&id) && !shared.contains(&id);
        if self.matches && agent.identifiers().any(tells_apart) {
            Ok(Trust::Verified)
        } else {
            Err(Untrusted::Shared(common.clone()))
        }
    }
}

impl Binding {
    /// `seen` is what the level reported when it was seen on, if it was.
    pub fn of(level: &Level, seen: Option<&LevelIdentity>) -> Self {
        let Some(seen) = seen.filter(|_| !Mutant::AnyInstance.is_on()) else { return Self::default() };
        let devices = level.devices().len();
        let cloud_instances = (level.can_replace() && seen.identifiers.len() == devices).then_some(devices);
        Self { instance: Instance(seen.identifiers.clone()), matches: seen.matches, cloud_instances }
    }

    /// Whether a reading could show that the instance has gone.
    pub fn can_tell_successor(&self) -> bool {
        self.cloud_instances.is_some()
    }

    /// A reading of the instance that the level is bound to.
    fn of_instance(&self, power: Power) -> Reading {
        let belonging = if self.matches { Belonging::Matches } else { Belonging::Unknown };
        Reading { power, belonging, identifiers: self.instance.0.clone() }
    }

    pub fn apply(&self, reading: Reading) -> BoundReading {
        // With no successor nothing runs under the name, just as if the instance were off.
        if reading.power == Power::Gone && self.can_tell_successor() {
            return BoundReading { reading: self.of_instance(Power::Off), gone: false };
        }
        if !self.instance.is_not(&reading.belonging, &reading.identifiers) {
            return BoundReading { reading, gone: false };
        }
        if self.cloud_instances == Some(reading.identifiers.len()) {
            return BoundReading { reading: self.of_instance(reading.power), gone: true };
        }
        // A BMC's address can pass to another machine while the first runs on.
        let belonging = match reading.belonging {
            Belonging::Mismatch(how) => Belonging::Mismatch(how),
            _ => Belonging::Mismatch("it is now another machine's than when it was seen on".into()),
        };
        BoundReading { reading: Reading { belonging, ..reading }, gone: false }
    }
}

/// `trust` is the node's in the level that read off.
pub fn prove(grounds: Grounds, trust: Result<Trust, Untrusted>, timing: &Timing) -> Result<Proof, Unproved> {
    trust?;
    hearing::require_stopped(&grounds.heard, timing)?;
    Ok(Proof(super::Grounds::Power(grounds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACTORY_UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

    fn board(serial: Option<&str>) -> Identity {
        Identity { uuid: Some(FACTORY_UUID.into()), serial: serial.map(String::from), instance_id: None }
    }

    fn bmc_of(board: &Identity) -> LevelIdentity {
        LevelIdentity { matches: true, identifiers: board.identifiers().collect() }
    }

    #[test]
    fn a_shared_identity_verifies_nothing_unless_another_tells_the_machines_apart() {
        let (mine, theirs) = (board(Some("cz1001")), board(Some("cz1002")));
        let shared = board(None).identifiers().collect();
        assert_eq!(bmc_of(&board(None)).trust(&mine, &BTreeSet::new()), Ok(Trust::Verified));
        assert!(matches!(bmc_of(&board(None)).trust(&mine, &shared), Err(Untrusted::Shared(_))));
        assert!(matches!(bmc_of(&theirs).trust(&mine, &shared), Err(Untrusted::Shared(_))));
        assert_eq!(bmc_of(&mine).trust(&mine, &shared), Ok(Trust::Verified));
        assert_eq!(LevelIdentity::default().trust(&mine, &shared), Ok(Trust::Unverified), "an outlet");
    }

    #[test]
    fn off_is_no_proof_from_an_untrusted_level_or_of_a_node_that_is_heard() {
        let outcome = |trust, silent_for| {
            let witness = LastHeard { name: "w".parse().unwrap(), witness: true, ago: Some(silent_for) };
            let level = LevelId::from_stored("outlet".into());
            prove(Grounds { level, read_ago: Some(Duration::ZERO), heard: vec![witness] }, trust, &Timing::default())
        };
        let second = Duration::from_secs(1);
        assert!(outcome(Ok(Trust::Unverified), second).is_ok());
        assert_eq!(outcome(Err(Untrusted::NeverSeenOn), second), Err(Untrusted::NeverSeenOn.into()));
        assert!(matches!(outcome(Ok(Trust::Verified), second / 2), Err(Unproved::StillHeard(_))));
    }
}
