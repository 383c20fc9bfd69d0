//! Terms: what an agent may assume of its grantors, and what a lease proof may assume of the agent.
//!
//! The arithmetic of both sides is in [`crate::proof::lease`].

use std::time::Duration;

use crate::names::{CoordinatorId, Name};

/// How the agent treats its watchdog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Never opened.
    #[default]
    Off,
    /// Petted while the agent runs.
    Hang,
    /// Armed: petted only under a lease.
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GrantorId {
    Coordinator(CoordinatorId),
    Witness(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// The number of the decision that offered them.
    pub serial: u64,
    pub mode: Mode,
    /// What the agent sets on the device.
    pub timeout: Duration,
    /// What the device really takes. The agent measures it under unarmed terms, and armed terms only ever repeat
    /// that measurement, so a device that rounds its timeout up cannot outlast a proof.
    pub watchdog: Duration,
    /// This and the two sets are empty in unarmed terms.
    pub lease: Duration,
    pub coordinators: Vec<CoordinatorId>,
    pub witnesses: Vec<Name>,
}

pub fn majority(of: usize) -> usize {
    of / 2 + 1
}

/// The fewest members that meet every majority.
pub fn blocking(of: usize) -> usize {
    of + 1 - majority(of)
}

impl Terms {
    pub fn armed(&self) -> bool {
        self.mode == Mode::Lease
    }

    /// How long a machine that gets no promise runs on, if its watchdog fires after one timeout.
    pub fn lapse(&self) -> Duration {
        self.lease + self.watchdog
    }

    /// The coordinators, and the witnesses if there is a panel.
    pub fn sets(&self) -> impl Iterator<Item = Vec<GrantorId>> {
        let coordinators: Vec<_> = self.coordinators.iter().copied().map(GrantorId::Coordinator).collect();
        let witnesses: Vec<_> = self.witnesses.iter().cloned().map(GrantorId::Witness).collect();
        [coordinators, witnesses].into_iter().filter(|set| !set.is_empty())
    }
}
