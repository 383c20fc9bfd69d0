//! What every kind of device does.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use picket_core::power::{Identity, Power, Switch};

use crate::Description;

/// One device, for the length of one call.
#[async_trait::async_trait]
pub trait Driver: Send {
    /// Asks the device, and never answers from memory.
    async fn observe(&mut self) -> Result<Observation, Fault>;

    /// Comes only after an observation. Success means that the command was accepted, not that it took effect.
    async fn command(&mut self, switch: Switch) -> Result<(), Fault>;

    /// Why the last command has failed after all, if the device works in the background and now says so. It only
    /// explains: a task's success proves nothing.
    async fn failure(&mut self) -> Option<Fault> {
        None
    }

    /// The machines that it could switch.
    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        Ok(vec![Found { name: None, identity: self.observe().await?.identity }])
    }

    /// Comes only after an observation. The caller quotes the words.
    async fn describe(&mut self) -> Result<Description, Fault> {
        Ok(Description::default())
    }

    /// Comes last, unless the call is cancelled. It must return by the call's deadline.
    async fn close(&mut self) {}

    fn pace(&self) -> Pace;
}

/// A machine behind a device.
#[derive(Clone, Debug)]
pub struct Found {
    /// What to give as `vm` or `system`, if the device has more than one machine.
    pub name: Option<String>,
    pub identity: Identity,
}

pub struct Observation {
    pub power: Power,
    pub identity: Identity,
    /// The instance is terminated, or its group has been told to replace it.
    pub replaced: bool,
}

impl Observation {
    /// An "off" from a BMC that says itself that it is not ready.
    pub fn while_starting(identity: Identity) -> Self {
        Self::new(Power::Other("unknown while the BMC starts".into()), identity)
    }

    pub fn new(power: Power, identity: Identity) -> Self {
        Self { power, identity, replaced: false }
    }
}

/// How often a device may be asked.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The wait between readings starts at this, and doubles up to `slowest`.
    pub fastest: Duration,
    pub slowest: Duration,
    /// A command that was accepted and changed nothing is sent again after this long; an "off" only once.
    pub repeat: Duration,
    /// How long an "off" that no command explains must last. `None` takes the first reading: a cloud's API is no BMC
    /// that could restart, and its quota is scarce.
    pub confirm: Option<Duration>,
}

impl Pace {
    /// For a device on the operator's own network. Its "off" is seen within a tenth of a second.
    pub const BRISK: Self = Self {
        fastest: Duration::from_millis(25),
        slowest: Duration::from_millis(80),
        repeat: Duration::from_secs(5),
        confirm: Some(Duration::from_secs(1)),
    };
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub kind: Kind,
    /// Whatever a device said has been through [`crate::call::Call::quote`].
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No answer, or one that makes no sense.
    Unreachable,
    /// Try again, and not before the time that the device asked for.
    Busy(Duration),
    /// Trying again would not help.
    Refused,
    /// The device refused the username or password, and may lock the account if they are tried again.
    BadLogin,
    /// No such instance or system was found, perhaps because it was looked for in the wrong place.
    Missing,
    /// The cloud knows the project or group, lets Picket read it, and has no instance of this name there.
    Gone,
}

impl Fault {
    pub fn new(kind: Kind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into() }
    }

    pub fn unreachable(cause: impl Into<String>) -> Self {
        Self::new(Kind::Unreachable, cause)
    }

    pub fn refused(cause: impl Into<String>) -> Self {
        Self::new(Kind::Refused, cause)
    }

    pub fn bad_login(cause: impl Into<String>) -> Self {
        Self::new(Kind::BadLogin, cause)
    }
}

/// What drivers remember from one call to the next. It ends with the process.
pub struct Memory<T>(Mutex<BTreeMap<String, T>>);

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memory<T> {
    const LIMIT: usize = 10_000;

    pub fn get(&self, key: &str) -> Option<T> {
        self.lock().get(key).cloned()
    }

    pub fn set(&self, key: &str, value: T) {
        let mut map = self.lock();
        if map.len() >= Self::LIMIT {
            map.pop_first();
        }
        map.insert(key.to_owned(), value);
    }

    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<String, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
