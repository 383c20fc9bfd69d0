//! A pair's record in the log, and the intent that each of its boxes keeps beside that.

use std::collections::BTreeSet;

use picket_core::{names::Name, pair, state};

use crate::{
    documents::Member,
    mirror::{choice, record},
};

record! {
    Pair = state::Pair {
        "preferred" preferred: Half,
        "other" other: Half,
        "etcd" etcd: Etcd,
        "away" away: Option<Away>,
    }

    Half = state::Half {
        "coordinator" coordinator: Name,
        "node" node: Name,
    }

    Away = state::Away {
        "node" node: Name,
        "coordinator" coordinator: Option<Member>,
        "number" number: u64,
        "stage" stage: Stage,
        "byWord" by_word: bool,
    }

    Intent = pair::Intent {
        "levels" levels: BTreeSet<String>,
    }
}

choice! {
    Etcd = picket_spec::Etcd {
        "kubeadm" Kubeadm,
        "command" Command,
        "none" None,
    }

    Stage = state::Stage {
        "parting" Parting,
        "out" Out,
        "joining" Joining,
        "caughtUp" CaughtUp,
    }
}
