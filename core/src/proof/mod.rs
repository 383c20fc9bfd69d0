//! Why an incarnation can no longer write. Each proof has a module, and only that module's `prove` makes one.
//!
//! The leader gathers [`Grounds`]. The rule that fences takes a [`Proof`], so it cannot fence on grounds that fall short.

pub mod host;
pub mod lease;
pub mod manual;
pub mod power;
pub mod reboot;

use crate::hearing::{LastHeard, StillHeard};

/// Grounds that were found sufficient.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof(Grounds);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grounds {
    Power(power::Grounds),
    Lease(lease::Grounds),
    Reboot(reboot::Grounds),
    Manual(manual::Grounds),
}

/// Why grounds fall short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unproved {
    #[error(transparent)]
    StillHeard(#[from] StillHeard),
    #[error(transparent)]
    Untrusted(#[from] power::Untrusted),
    #[error("it may be running under unarmed terms")]
    NotArmed,
    #[error("its watchdog once failed to reset it, and has not passed a self-test since")]
    WatchdogDistrusted,
    #[error("no majority of its coordinators, or of its witnesses, has revoked")]
    TooFewRevocations,
    #[error("its watchdog has not had time to fire")]
    TooEarly,
    #[error("the claim is not from another boot of the same machine")]
    NoReboot,
    #[error("two machines have run with its machine id; remove the clone, then run `picket trust`")]
    Cloned,
}

impl Proof {
    /// A proof that the log holds already. It is not judged again: the rules may have changed since it was made.
    /// This is for reading storage alone. No command carries a proof, so it cannot bring one into the log.
    pub fn from_stored(grounds: Grounds) -> Self {
        Self(grounds)
    }

    pub fn grounds(&self) -> &Grounds {
        &self.0
    }

    pub fn name(&self) -> &'static str {
        match self.0 {
            Grounds::Power(_) => "power",
            Grounds::Lease(_) => "lease",
            Grounds::Reboot(_) => "reboot",
            Grounds::Manual(_) => "manual",
        }
    }

    /// What the grantors had heard when it was made.
    pub fn heard(&self) -> &[LastHeard] {
        match &self.0 {
            Grounds::Power(grounds) => &grounds.heard,
            Grounds::Lease(grounds) => &grounds.heard,
            Grounds::Reboot(grounds) => &grounds.heard,
            Grounds::Manual(grounds) => &grounds.heard,
        }
    }
}
