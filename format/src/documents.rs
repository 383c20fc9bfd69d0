//! What agents are sent, send and remember, a grantor's revocations and a pair's intent. All of it is still in format 1,
//! so an agent of any release works with coordinators of any other.

use std::{collections::BTreeSet, time::Duration};

use picket_core::{agent, grantor, message, names::Name, power, terms, version::Format};
use serde::{Deserialize, Serialize};

use crate::{
    FormatError, framing,
    mirror::{Stores, choice, record, store},
};

/// A core type that travels, or is stored, by itself.
pub trait Document: Sized {
    fn to_bytes(&self) -> Vec<u8>;
    fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError>;
}

macro_rules! documents {
    ($($live:ty as $stored:ty,)*) => {$(
        impl Document for $live {
            fn to_bytes(&self) -> Vec<u8> {
                framing::encode(Format::FIRST, &<$stored>::store(self))
            }

            fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
                framing::decode::<$stored>(Format::FIRST, bytes).map(Stores::load)
            }
        }
    )*};
}

documents! {
    message::Claim as Claim,
    message::Acknowledgement as Acknowledgement,
    message::Failing as Failing,
    Box<message::Facts> as Box<Facts>,
    Box<message::Assignment> as Box<Assignment>,
    Vec<message::Member> as Vec<Member>,
    grantor::Revocations as Revocations,
    Option<picket_core::pair::Intent> as Option<crate::two::pair::Intent>,
}

/// An agent's memory is part of a file of the agent's own.
impl From<&agent::Memory> for Memory {
    fn from(memory: &agent::Memory) -> Self {
        store(memory)
    }
}

impl From<Memory> for agent::Memory {
    fn from(memory: Memory) -> Self {
        memory.load()
    }
}

record! {
    Memory = agent::Memory {
        "nonce" nonce: u64,
        "assignment" assignment: Option<Assignment>,
        "terms" terms: Terms,
        "leaseUntil" lease_until: Option<u64>,
        "revoked" revoked: bool,
        "gateOpened" gate_opened: Option<u64>,
        "watchdogMayRun" watchdog_may_run: bool,
        "revocations" revocations: Revocations,
        "mayWitness" may_witness: bool,
    }

    Claim = message::Claim {
        "nonce" nonce: u64,
        "machineId" machine_id: String,
        "bootId" boot_id: String,
        "replaces" replaces: Option<u64>,
        "facts" facts: Facts,
    }

    Facts = message::Facts {
        "version" version: String,
        "identity" identity: Identity,
        "addresses" addresses: Vec<String>,
        "virtualMachine" virtual_machine: bool,
        "watchdog" watchdog: Option<WatchdogFacts>,
        "watchdogProblem" watchdog_problem: Option<String>,
        "cannotArm" cannot_arm: Option<String>,
        "gateTimeout" gate_timeout: Option<Duration>,
        "certificateExpires" certificate_expires: Option<u64>,
    }

    Identity = power::Identity {
        "uuid" uuid: Option<String>,
        "serial" serial: Option<String>,
        "instanceId" instance_id: Option<String>,
    }

    WatchdogFacts = message::WatchdogFacts {
        "identity" identity: String,
        "hardware" hardware: bool,
        "survivesClose" survives_close: bool,
        "nowayout" nowayout: bool,
        "minTimeout" min_timeout: Option<Duration>,
        "maxTimeout" max_timeout: Option<Duration>,
        "causedLastReset" caused_last_reset: bool,
    }

    Acknowledgement = message::Acknowledgement {
        "serial" serial: u64,
        "watchdog" watchdog: Result<Duration, String>,
    }

    Failing = message::Failing {
        "what" what: String,
        "lasted" lasted: Duration,
    }

    Assignment = message::Assignment {
        "admission" admission: Admission,
        "revision" revision: u64,
        "terms" terms: Terms,
        "offer" offer: Option<Terms>,
        "stopped" stopped: bool,
        "mayStart" may_start: bool,
        "directory" directory: Directory,
        "timing" timing: Timing,
        "checks" checks: Checks,
        "facts" facts: Facts,
    }

    Admission = message::Admission {
        "cluster" cluster: u64,
        "epoch" epoch: u64,
        "nonce" nonce: u64,
    }

    Terms = terms::Terms {
        "serial" serial: u64,
        "mode" mode: Mode,
        "timeout" timeout: Duration,
        "watchdog" watchdog: Duration,
        "lease" lease: Duration,
        "coordinators" coordinators: Vec<u64>,
        "witnesses" witnesses: Vec<Name>,
    }

    Directory = message::Directory {
        "revision" revision: u64,
        "coordinators" coordinators: Vec<Member>,
        "panel" panel: Vec<Name>,
        "witnesses" witnesses: Vec<(Name, Vec<String>)>,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        "denied" denied: BTreeSet<String>,
    }

    Member = message::Member {
        "id" id: u64,
        "name" name: Name,
        "addresses" addresses: Vec<String>,
    }

    Timing = picket_spec::Timing {
        "heartbeat" heartbeat: Duration,
        "silence" silence: Duration,
        "watchdog" watchdog: Duration,
        "unhealthyAfter" unhealthy_after: Duration,
        "gateTimeout" gate_timeout: Duration,
        "startGrace" start_grace: Duration,
        "stopGrace" stop_grace: Duration,
    }

    Checks = picket_spec::Checks {
        "kubelet" kubelet: Option<String>,
        "runtime" runtime: Option<String>,
        "disk" disk: Option<String>,
        "command" command: Option<String>,
        "nodeReady" node_ready: bool,
        "interval" interval: Duration,
        "timeout" timeout: Duration,
    }
}

choice! {
    Mode = terms::Mode {
        "off" Off,
        "hang" Hang,
        "lease" Lease,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revocations {
    through: u64,
    live: BTreeSet<u64>,
    loose: BTreeSet<u64>,
}

impl Stores<grantor::Revocations> for Revocations {
    fn store(revocations: &grantor::Revocations) -> Self {
        let (through, live, loose) = revocations.parts();
        Self { through: store(&through), live: store(live), loose: store(loose) }
    }

    fn load(self) -> grantor::Revocations {
        grantor::Revocations::from_parts(self.through.load(), self.live.load(), self.loose.load())
    }
}
