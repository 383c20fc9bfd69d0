//! Why a command is refused. Each refusal names its rule.

use crate::{
    names::{Epoch, Name},
    proof::Unproved,
    release::evidence::NoEvidence,
    state::{Guard, Node, State, Superseded},
    version::Format,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the leader changed meanwhile; try again")]
    OtherTerm,
    #[error("another decision was committed meanwhile; try again")]
    OtherState,
    #[error("this needs format {0}, which not every coordinator speaks yet; `picket status` shows their versions")]
    NeedsFormat(Format),
    #[error("the rules of format 1, which the cluster still speaks, refuse it: {0}")]
    FirstFormat(String),
    #[error("the coordinator {0} is not known to speak that format")]
    Laggard(Name),
    #[error("the cluster speaks that format already")]
    AlreadyUpgraded,
    #[error("that is the last coordinator; add another one first")]
    LastCoordinator,
    #[error("the pause has not run out")]
    StillPaused,
    #[error("the name {0} is taken; if this is that node, use a token from `picket token create --node {0}`")]
    NameTaken(Name),

    #[error("without a quorum, only the other box of a pair can be confirmed off")]
    NotThePeer,
    #[error("this box may lack what the other has committed, so it cannot go on alone; start the other")]
    MayBeStale,
    #[error("a box of the pair has no vote")]
    NotWhole,
    #[error("the pair has moved on meanwhile")]
    OtherAbsence,

    #[error("no node named {0} has been admitted; `picket status` lists those that have")]
    UnknownNode(Name),
    #[error("{0} has booted again, and is now in epoch {1}")]
    OtherEpoch(Name, Epoch),
    #[error("it is condemned or forgotten already")]
    NotLive,

    #[error("the claim is out of date")]
    OldClaim,
    #[error("a power command may still land")]
    CommandMayLand,
    #[error("this boot was condemned; reboot the machine")]
    CondemnedBoot,
    #[error("another machine holds the name, and is not fenced; `picket confirm` or `picket forget` frees it")]
    NameHeld,
    #[error("the earlier boot must have been silent for `silence`")]
    HolderNotSilent,
    #[error("it may still be running; stop its agent cleanly, or fence it, or `picket confirm` it first")]
    MayBeRunning,

    #[error("its agent has stopped")]
    Stopped,
    #[error("its agent has not stopped")]
    NotStopped,
    #[error("an offer of terms is not yet acknowledged")]
    OfferOpen,
    #[error("those terms are not on offer")]
    NotOffered,
    #[error("armed terms need coordinators, and a timeout that was measured under unarmed ones")]
    Unmeasured,
    #[error("its watchdog does not keep to the timeout that was measured")]
    WatchdogTooSlow,
    #[error("its watchdog is not off")]
    WatchdogOn,

    #[error("held by the guard {}: {}; --force overrides it", .0.name(), .0)]
    Held(Guard),
    #[error("only a device that is known to be this machine's may condemn it by reading off")]
    Unverified,
    #[error("it is not waiting for a proof")]
    NotCondemned,
    #[error("it is fenced already")]
    AlreadyFenced,
    #[error(transparent)]
    Unproved(#[from] Unproved),
    #[error("that is not the proof that now stands")]
    OtherProof,
    #[error("it ran after its proof; check the machine, then run `picket confirm`")]
    Halted,
    #[error("none of its devices is distrusted")]
    NothingDistrusted,

    #[error("the spec gives this node no power device")]
    NoDevice,
    #[error("it is being fenced; wait for the proof")]
    BeingFenced,
    #[error("Picket did not switch it off or means to leave it off, and nobody has asked for it to be on")]
    NotOursToSwitchOn,
    #[error("a command to switch it on may still land; try again in a moment")]
    MayBeSwitchingOn,
    #[error("no such power command is under way")]
    UnknownAction,

    #[error(transparent)]
    NoEvidence(#[from] NoEvidence),
    #[error("none of its pods waits for a release")]
    NothingPending,
    #[error("none of its pods is being removed")]
    NotRemoving,
    #[error("its release is not over")]
    NotReleased,
    #[error("an earlier boot's pods are still being removed")]
    StillRemoving,
}

impl Refusal {
    /// The name of its variant, for the log.
    pub fn rule(&self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }
}

impl From<Superseded> for Refusal {
    fn from(why: Superseded) -> Self {
        match why {
            Superseded::OtherTerm => Self::OtherTerm,
            Superseded::OtherState => Self::OtherState,
        }
    }
}

pub(super) fn require(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl State {
    pub fn node(&self, name: &Name) -> Result<&Node, Refusal> {
        self.nodes.get(name).ok_or_else(|| Refusal::UnknownNode(name.clone()))
    }

    /// An order is about one incarnation, and must not fall on the next.
    pub fn node_in(&self, name: &Name, epoch: Epoch) -> Result<&Node, Refusal> {
        let node = self.node(name)?;
        require(node.current.epoch == epoch, Refusal::OtherEpoch(name.clone(), node.current.epoch))?;
        Ok(node)
    }
}
