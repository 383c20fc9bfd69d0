//! When a virtual machine counts as off because its host is, so that its hypervisor can say nothing.
//!
//! The machine's place is read, then the BMC of that host, and then the place again. If the machine was held on that host
//! before and after, and the host was off in between, then at that moment it ran nowhere. That is an ordinary reading of
//! "off", which the [power proof](super::power) and the release treat like any other. A host is only ever read.

use std::time::Duration;

use crate::power::{Belonging, Power, Reading};

/// A hypervisor's manager may speak for a dead host for a minute. A BMC that disagrees for longer is not that host's.
const STALE_FOR: Duration = Duration::from_secs(120);

/// Where a virtual machine is, by the word of its cluster's manager or the last word of a host that is in no cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub host: String,
    pub memory: Memory,
    pub recovery: Recovery,
}

/// What a power cut of the host would leave of the machine's running state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Nothing.
    OnHost,
    /// It may be on a disk, to be resumed.
    Saved,
    /// It may be on another host too, as in a migration.
    Elsewhere,
}

/// What the hypervisor's own high availability does about a dead host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    None,
    /// It starts the machine on another host.
    Restarts,
    /// It fences the host, and then shows the machine as stopped on another.
    KeepsStopped,
}

/// What a host's BMC has read while that host was said to answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BmcRecord {
    #[default]
    Unseen,
    SeenOn,
    /// The host may just have died.
    OffSince {
        at: Duration,
        seen_on: bool,
    },
    Wrong,
}

/// Why a machine whose host does not answer is not yet off, and what would end the wait.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("its memory may be saved, so it could resume: it waits for the host, or for `picket confirm`")]
    Saved,
    #[error("it was locked or moving, so it may run elsewhere: it waits for the host, or for `picket confirm`")]
    Elsewhere,
    #[error("the hypervisor's HA may have restarted it elsewhere: it waits for that boot, or to be shown stopped")]
    Restartable,
    #[error("it waits for the hypervisor's HA to fence that host")]
    OwnFencing,
    #[error("it waits for the host, or for `picket confirm`; with that host's BMC under hosts, Picket could prove it")]
    NoBmc,
    #[error("that host's BMC cannot be read: {0}")]
    Unread(String),
    #[error("that host's BMC does not read off, and Picket never switches a hypervisor: it waits for the host")]
    HostNotOff,
    #[error("this coordinator never saw that host's BMC on while the host ran: it waits for `picket confirm`")]
    NeverSeenOn,
    #[error("the BMC that hosts gives for it is another machine's: correct the spec")]
    WrongBmc,
    #[error("it moved, or its host answered, while that host's BMC was read")]
    Changed,
}

impl BmcRecord {
    /// After a reading that was taken while the host was said to answer. `now` is on any monotonic clock.
    pub fn after(self, reading: &Reading, now: Duration) -> Self {
        match (self, &reading.power) {
            _ if matches!(reading.belonging, Belonging::Mismatch(_)) => Self::Wrong,
            (Self::Wrong, _) | (_, Power::Other(_) | Power::Gone) => self,
            (_, Power::On) => Self::SeenOn,
            (Self::OffSince { at, .. }, Power::Off) if now.saturating_sub(at) > STALE_FOR => Self::Wrong,
            (Self::OffSince { .. }, Power::Off) => self,
            (_, Power::Off) => Self::OffSince { at: now, seen_on: self == Self::SeenOn },
        }
    }
}

impl Placement {
    /// Whether this host's being off would show the machine to be off, and to stay so.
    pub fn require_held(&self) -> Result<(), Wait> {
        match (self.memory, self.recovery) {
            (Memory::Saved, _) => Err(Wait::Saved),
            (Memory::Elsewhere, _) => Err(Wait::Elsewhere),
            (Memory::OnHost, Recovery::Restarts) => Err(Wait::Restartable),
            (Memory::OnHost, Recovery::None | Recovery::KeepsStopped) => Ok(()),
        }
    }

    /// What is left to wait for if the spec gives no BMC for this host.
    pub fn without_bmc(&self) -> Wait {
        if self.recovery == Recovery::KeepsStopped { Wait::OwnFencing } else { Wait::NoBmc }
    }
}

/// `bmc` was read between `before` and `after`. The last is `None` if the host has answered since.
pub fn require_off(
    before: &Placement,
    record: BmcRecord,
    bmc: &Reading,
    after: Option<&Placement>,
) -> Result<(), Wait> {
    before.require_held()?;
    match (record, &bmc.belonging) {
        (BmcRecord::Wrong, _) | (_, Belonging::Mismatch(_)) => Err(Wait::WrongBmc),
        _ if bmc.power != Power::Off => Err(Wait::HostNotOff),
        _ if after != Some(before) => Err(Wait::Changed),
        (BmcRecord::SeenOn | BmcRecord::OffSince { seen_on: true, .. }, _) | (_, Belonging::Matches) => Ok(()),
        _ => Err(Wait::NeverSeenOn),
    }
}

#[cfg(test)]
mod tests;
