//! One boot of one machine.

use std::collections::{BTreeMap, BTreeSet};

use picket_spec::{LevelId, Timing};

use super::{Admitted, Condemnation, Fence, Guard, Life, Phase, Reason, ReleaseStage};
use crate::{
    message::{Claim, Facts},
    names::{Epoch, Nonce},
    proof::power::LevelIdentity,
    terms::Terms,
    time::{LogTime, WallTime},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incarnation {
    pub epoch: Epoch,
    pub machine_id: String,
    pub boot_id: String,
    pub nonce: Nonce,
    pub facts: Facts,
    pub admitted_at: WallTime,
    /// It comes from a restored snapshot, and may be long out of date.
    pub restored: bool,
    /// The last decision that changed what its agent is told.
    pub revision: u64,
    pub life: Life,

    pub terms: Terms,
    pub offer: Option<Terms>,
    /// The first terms that the spec calls for are in force.
    pub settled: bool,
    pub watchdog_failure: Option<WatchdogFailure>,

    /// The levels that were seen on during this epoch.
    pub seen_on: BTreeMap<LevelId, LevelIdentity>,
    /// The last failure of each level.
    pub power_errors: BTreeMap<LevelId, String>,
    /// The operator who asked for it to be switched on.
    pub power_on: Option<String>,
}

/// Why the agent could not use its watchdog. New facts or a new spec earn another try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchdogFailure {
    pub cause: String,
    pub spec_revision: u64,
}

impl Incarnation {
    /// As it is when the decision `number` has just admitted it.
    pub fn new(claim: Claim, number: u64, admitted_at: WallTime) -> Self {
        Self {
            epoch: Epoch(number),
            machine_id: claim.machine_id,
            boot_id: claim.boot_id,
            nonce: claim.nonce,
            facts: claim.facts,
            admitted_at,
            restored: false,
            revision: number,
            life: Life::Admitted(Admitted::default()),
            terms: Terms { serial: number, ..Terms::default() },
            offer: None,
            settled: false,
            watchdog_failure: None,
            seen_on: BTreeMap::new(),
            power_errors: BTreeMap::new(),
            power_on: None,
        }
    }

    pub fn phase(&self) -> Phase {
        self.life.phase()
    }

    pub fn admitted(&self) -> Option<&Admitted> {
        if let Life::Admitted(admitted) = &self.life { Some(admitted) } else { None }
    }

    /// It is kept after the proof.
    pub fn condemnation(&self) -> Option<&Condemnation> {
        match &self.life {
            Life::Condemned(condemnation) => Some(condemnation),
            Life::Fenced(fence) => fence.condemnation.as_ref(),
            Life::Admitted(_) | Life::Forgotten => None,
        }
    }

    pub(crate) fn condemnation_mut(&mut self) -> Option<&mut Condemnation> {
        match &mut self.life {
            Life::Condemned(condemnation) => Some(condemnation),
            Life::Fenced(fence) => fence.condemnation.as_mut(),
            Life::Admitted(_) | Life::Forgotten => None,
        }
    }

    pub fn fence(&self) -> Option<&Fence> {
        if let Life::Fenced(fence) = &self.life { Some(fence) } else { None }
    }

    pub(crate) fn fence_mut(&mut self) -> Option<&mut Fence> {
        if let Life::Fenced(fence) = &mut self.life { Some(fence) } else { None }
    }

    pub fn release_stage(&self) -> Option<&ReleaseStage> {
        self.fence().map(|fence| &fence.release)
    }

    /// Whether grantors may promise to it.
    pub fn is_live(&self) -> bool {
        self.admitted().is_some()
    }

    /// Whether heartbeats are expected of it.
    pub fn is_running(&self) -> bool {
        self.admitted().is_some_and(|admitted| admitted.stopped.is_none())
    }

    /// When its agent stopped cleanly, while it is live.
    pub fn stopped(&self) -> Option<LogTime> {
        self.admitted()?.stopped
    }

    pub fn held(&self) -> Option<Guard> {
        self.admitted()?.held
    }

    /// Whether it is condemned, and not yet fenced.
    pub fn awaits_proof(&self) -> bool {
        matches!(self.life, Life::Condemned(_))
    }

    /// For its proof, or for the evidence of its release.
    pub fn may_be_switched_off(&self) -> bool {
        self.condemnation().is_some() && self.phase() <= Phase::Fenced && !self.is_forgotten()
    }

    pub fn may_need_proof(&self) -> bool {
        self.is_live() || self.awaits_proof()
    }

    /// Whether it has a proof that nothing contradicts.
    pub fn is_proved(&self) -> bool {
        self.fence().is_some_and(|fence| !fence.is_halted())
    }

    pub fn is_halted(&self) -> bool {
        self.fence().is_some_and(Fence::is_halted)
    }

    pub fn is_removing(&self) -> bool {
        self.release_stage().is_some_and(ReleaseStage::is_removing)
    }

    pub fn is_forgotten(&self) -> bool {
        self.life == Life::Forgotten || self.fence().is_some_and(|fence| fence.forgotten)
    }

    /// Whether it was condemned because it was not heard.
    pub fn was_condemned_as_absent(&self) -> bool {
        self.condemnation().is_some_and(|condemnation| matches!(condemnation.reason, Reason::Silent | Reason::Off))
    }

    pub fn is_left_off(&self) -> bool {
        self.condemnation().is_some_and(|condemnation| condemnation.left_off)
    }

    pub fn is_replaced(&self) -> bool {
        self.fence().is_some_and(|fence| fence.replaced)
    }

    pub fn switched_off(&self) -> &BTreeSet<LevelId> {
        const NONE: &BTreeSet<LevelId> = &BTreeSet::new();
        self.condemnation().map_or(NONE, |condemnation| &condemnation.switched_off)
    }

    /// Whether its agent stopped cleanly less than `stopGrace` before `clock`.
    pub fn is_in_stop_grace(&self, timing: &Timing, clock: LogTime) -> bool {
        self.stopped().is_some_and(|at| clock < at + timing.stop_grace)
    }

    /// Between an offer and its acknowledgement the agent may obey either.
    pub fn in_force(&self) -> impl Iterator<Item = &Terms> {
        std::iter::once(&self.terms).chain(&self.offer)
    }

    /// Whether the agent pets its watchdog only under a lease, whichever terms it obeys.
    pub fn is_armed(&self) -> bool {
        self.in_force().all(Terms::armed)
    }
}
