//! The entries of the log, and the reasons for which one is refused.
//!
//! An entry carries all the soft state that its rule reads, so every coordinator comes to the same result.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Description, Guard, Hearing, Joined, Proof, Reason};
use crate::{
    message::{Acknowledgement, Claim, Facts, Member},
    names::{ClusterId, CoordinatorId, Epoch, Name},
    power::{PowerError, Switch},
    release::Release,
    spec::Spec,
    terms::Terms,
    time::{LogTime, WallTime},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// The Raft term in which this was decided. An entry of another term is refused, so a leader that stalled and was
    /// elected again cannot act on what it believed before.
    pub term: u64,
    pub clock: LogTime,
    pub time: WallTime,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    /// A leader's first entry. The first ever also names the cluster.
    Lead {
        cluster: ClusterId,
    },
    /// Only moves the log's clock.
    Tick,
    Members(Vec<Member>),
    /// Takes a coordinator out of all new terms, ahead of its removal; or puts it back.
    Leaving {
        id: CoordinatorId,
        leaving: bool,
    },
    Panel(Vec<Name>),
    Apply {
        spec: Box<Spec>,
        by: String,
    },
    Pause {
        node: Option<Name>,
        span: Duration,
        by: String,
    },
    /// With no `by`, only a pause that has run out.
    Resume {
        node: Option<Name>,
        by: Option<String>,
    },
    /// Refuses a certificate from now on, or accepts it again.
    Deny {
        serial: String,
        denied: bool,
        by: String,
    },
    /// Records a joiner's certificate. `named` says that its credential is for this very name.
    Join {
        node: Name,
        joined: Joined,
        named: bool,
        by: String,
    },

    /// `rebooted` says that no answering coordinator has heard the replaced epoch for `silence`.
    Admit {
        node: Name,
        claim: Box<Claim>,
        rebooted: bool,
        /// The agent may exit before it hears of this, so a new incarnation counts as stopped from the start.
        #[serde(default)]
        stopping: bool,
    },
    Describe {
        node: Name,
        description: Description,
    },
    Condemn {
        charges: Vec<Charge>,
        survey: Survey,
    },
    /// Names what keeps the leader from condemning, or that nothing does any more.
    Hold(Vec<(Name, Epoch, Option<Guard>)>),
    Change {
        node: Name,
        epoch: Epoch,
        change: Change,
    },
}

/// A change to one incarnation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Change {
    Facts(Box<Facts>),
    Offer(Terms),
    Acknowledge(Acknowledgement),
    Settle,
    Stop,
    Start,
    SeenOn {
        level: String,
        matches: bool,
    },

    BeginPower {
        switch: Switch,
        level: String,
        timeout: Duration,
    },
    EndPower {
        action: u64,
        result: Result<(), PowerError>,
    },
    Fence(Proof),
    /// It echoed a time later than the proof at this index.
    Alarm {
        proof: u64,
    },

    BeginRelease(Release),
    /// Step 3 is done.
    Released,
    /// There is no Node, or no Kubernetes, or the spec asks for no release.
    NothingToRelease,
    Evicted,
    /// Named by the admitted incarnation; it closes all the earlier ones.
    Lifted,

    Confirm {
        by: String,
    },
    /// The node's distrusted devices were mended.
    Trust {
        by: String,
    },
    PowerOn {
        by: String,
    },
    Forget {
        by: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    pub node: Name,
    pub epoch: Epoch,
    pub reason: Reason,
    /// An operator overrides the guards.
    pub force: bool,
    /// The level that read off, for [`Reason::Off`].
    pub level: Option<String>,
    pub hearings: Vec<Hearing>,
}

/// How the cluster looked to the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub suspects: Vec<Epoch>,
    pub failing: Vec<Epoch>,
    pub answering: Vec<CoordinatorId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Refusal {
    #[error("the leader changed meanwhile; try again")]
    OtherTerm,
    #[error("no node named {0} has been admitted; `picket status` lists those that have")]
    UnknownNode(Name),
    #[error("the node's state changed meanwhile; look at `picket status`, and try again")]
    Stale,
    #[error("held by the guard {}: {}; --force overrides it", .0.name(), .0)]
    Held(Guard),
    #[error("{0}")]
    NotAllowed(String),
}

/// On success, the index of the entry.
pub type Outcome = Result<u64, Refusal>;
