//! The parts of the state that formats 1 and 2 store alike.

use std::{collections::BTreeMap, time::Duration};

use picket_core::{hearing, names::Name, power, release, state, terms};

use crate::mirror::{choice, record};

record! {
    Description = state::Description {
        "gone" gone: bool,
        "controlPlane" control_plane: bool,
        "providerId" provider_id: Option<String>,
        "zone" zone: Option<String>,
        "excluded" excluded: Option<String>,
    }

    Pause = state::Pause {
        "until" until: u64,
        "by" by: String,
    }

    Joined = state::Joined {
        "serial" serial: String,
        "key" key: String,
    }

    Action = state::Action {
        "id" id: u64,
        "switch" switch: Switch,
        "level" level: String,
        "until" until: u64,
        "first" first: bool,
        "returned" returned: bool,
    }

    LastHeard = hearing::LastHeard {
        "name" name: Name,
        "witness" witness: bool,
        "ago" ago: Option<Duration>,
    }

    Pod = release::Pod {
        "namespace" namespace: String,
        "name" name: String,
        "uid" uid: String,
    }

    SavedNode = release::SavedNode {
        "uid" uid: String,
        "bootId" boot_id: Option<String>,
        "labels" labels: BTreeMap<String, String>,
        "annotations" annotations: BTreeMap<String, String>,
    }

    Event = state::Event {
        "index" index: u64,
        "time" time: u64,
        "node" node: Option<Name>,
        "epoch" epoch: Option<u64>,
        "kind" kind: Kind,
        "value" value: Option<String>,
        "detail" detail: String,
    }
}

choice! {
    Switch = power::Switch {
        "off" Off,
        "on" On,
        "replace" Replace,
    }

    GrantorId = terms::GrantorId {
        "coordinator" Coordinator(id: u64),
        "witness" Witness(name: Name),
    }

    Reason = state::Reason {
        "silent" Silent,
        "off" Off,
        "unhealthy" Unhealthy { "what" what: String },
        "requested" Requested { "by" by: String },
    }

    Guard = state::Guard {
        "massSilence" MassSilence,
        "startGrace" StartGrace,
        "witnesses" Witnesses,
        "stopGrace" StopGrace,
        "maintenance" Maintenance,
        "excluded" Excluded,
        "maxUnhealthy" MaxUnhealthy,
        "controlPlaneMajority" ControlPlaneMajority,
        "coordinatorMajority" CoordinatorMajority,
        "maxPerHour" MaxPerHour,
        "observeOnly" ObserveOnly,
        // Since format 2.
        "neverReady" NeverReady,
    }

    Kind = state::Kind {
        "admitted" Admitted,
        "rejoined" Rejoined,
        "watchdog" Watchdog,
        "stopped" Stopped,
        "started" Started,
        "held" Held,
        "condemned" Condemned,
        "powering-off" PoweringOff,
        "power-failed" PowerFailed,
        "fenced" Fenced,
        "alarm" Alarm,
        "confirmed" Confirmed,
        "trusted" Trusted,
        "releasing" Releasing,
        "released" Released,
        "left-off" LeftOff,
        "powered-on" PoweredOn,
        "replaced" Replaced,
        "lifted" Lifted,
        "forgotten" Forgotten,
        "paused" Paused,
        "resumed" Resumed,
        "applied" Applied,
        "panel" Panel,
        "members" Members,
        "joined" Joined,
        "denied" Denied,
        "allowed" Allowed,
        "restored" Restored,
        // Since format 2.
        "upgraded" Upgraded,
        "shared-identity" SharedIdentity,
        "late-pods" LatePods,
        "pair" Pair,
    }
}
