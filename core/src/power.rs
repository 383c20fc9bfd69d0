//! What the core and the fence drivers say to each other.

use std::collections::BTreeSet;

use crate::firmware;

/// A power state that was read from a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    On,
    Off,
    /// The cloud says with authority that it has no instance of this name. That proves something only of one that it had.
    Gone,
    /// Transitional, paused, suspended, hibernated, mixed or unknown, in the device's words. Never a proof.
    Other(String),
}

/// What tells one machine from another, as its agent or its device reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub instance_id: Option<String>,
}

/// One UUID, serial or instance id, spelt the same way whoever reported it.
pub type Identifier = String;

impl Identity {
    /// Placeholders are left out.
    pub fn identifiers(&self) -> impl Iterator<Item = Identifier> {
        let uuid = self.uuid.as_deref().and_then(firmware::uuid).map(|uuid| format!("UUID {uuid}"));
        let serial = self.serial.as_deref().and_then(firmware::identifier).map(|serial| format!("serial {serial}"));
        let instance = self.instance_id.as_deref().and_then(firmware::identifier).map(|id| format!("instance {id}"));
        [uuid, serial, instance].into_iter().flatten()
    }
}

/// The machine that a level was seen on with, by all that its devices reported then. Empty if that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance(pub BTreeSet<Identifier>);

impl Instance {
    /// Whether a device that reports this is now another machine's. The agent's word outweighs an earlier reading.
    pub fn is_not(&self, belonging: &Belonging, reported: &BTreeSet<Identifier>) -> bool {
        let comparable = !self.0.is_empty() && !reported.is_empty();
        comparable && *belonging != Belonging::Matches && self.0.is_disjoint(reported)
    }
}

/// Whether a device belongs to the machine that the agent runs on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Belonging {
    Matches,
    /// The two report no identity of the same kind, as with a PDU.
    Unknown,
    /// With both identities, for the operator.
    Mismatch(String),
}

/// One look at a level. For `all`, the power is on or off only if every device agrees, and the level matches only
/// if every device does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub power: Power,
    pub belonging: Belonging,
    /// All that its devices report.
    pub identifiers: BTreeSet<Identifier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Switch {
    Off,
    On,
    /// Terminate the instance, or have its group do so.
    Replace,
}

impl Switch {
    /// Whether it ends whichever boot is running when it lands.
    pub fn ends_a_boot(self) -> bool {
        self != Self::On
    }
}

/// Why a device gave no reading, or did not end in the state that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{cause}")]
pub struct PowerError {
    /// Holds no secret.
    pub cause: String,
    /// A command may have reached the device, and may still land until its deadline.
    pub may_land: bool,
}

/// After this many "offs" that a device accepted, a machine that still reads on is taken to be booting. The second is
/// for a device that dropped the first.
pub const OFFS_IN_A_ROW: u32 = 2;

/// Why a switch did not end in the state that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct SwitchError {
    pub error: PowerError,
    /// The most commands that one of the level's devices accepted.
    pub accepted: u32,
}

impl From<PowerError> for SwitchError {
    fn from(error: PowerError) -> Self {
        Self { error, accepted: 0 }
    }
}

/// A cause, led by its level's name. A driver's own errors already name their device, which is often the whole level.
pub(crate) fn attribute(level: &str, cause: &str) -> String {
    format!("{level}: {}", cause.strip_prefix(&format!("{level}: ")).unwrap_or(cause))
}
