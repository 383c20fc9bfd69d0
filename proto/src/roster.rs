//! The coordinators that there are now, as a bundle remembers them beside those that it was issued with.

use std::{collections::BTreeMap, path::Path};

use picket_core::names::Name;
use serde::{Deserialize, Serialize};

use crate::{
    address::{self, COORDINATOR_PORT},
    bundle::{self, BundleError, Coordinator},
    v1,
};

pub const FILE: &str = "members.json";
/// What is taken from one message.
const MOST_COORDINATORS: usize = 32;
const MOST_ADDRESSES: usize = 16;

#[derive(Serialize, Deserialize)]
struct Roster {
    coordinators: Vec<Coordinator>,
}

/// Empty if the file is missing or damaged: it is only a help, and is written again.
pub fn load(dir: &Path) -> Vec<Coordinator> {
    bundle::read_versioned(&dir.join(FILE)).map(|roster: Roster| roster.coordinators).unwrap_or_default()
}

/// Writes only news, and never an empty list, nor over a link to another bundle's. This waits for the disk.
pub fn store(dir: &Path, coordinators: &[Coordinator]) -> Result<(), BundleError> {
    let coordinators = merge(coordinators.iter().cloned());
    if coordinators.is_empty() || dir.join(FILE).is_symlink() || load(dir) == coordinators {
        return Ok(());
    }
    let text = bundle::versioned_json(&Roster { coordinators })
        .map_err(|error| BundleError::Write { path: dir.join(FILE), cause: error.into() })?;
    bundle::replace_file(dir, FILE, text.as_bytes())
}

/// Each name once, in order, with every address that is given for it.
pub fn merge(all: impl IntoIterator<Item = Coordinator>) -> Vec<Coordinator> {
    let mut merged = BTreeMap::<Name, Vec<String>>::new();
    for Coordinator { name, addresses } in all {
        let known = merged.entry(name).or_default();
        for address in addresses {
            if !known.contains(&address) {
                known.push(address);
            }
        }
    }
    merged.into_iter().map(|(name, addresses)| Coordinator { name, addresses }).collect()
}

/// As a manifest needs them: an address stays with the first that has it, and one that is left with none goes.
pub fn distinct(all: impl IntoIterator<Item = Coordinator>) -> Vec<Coordinator> {
    let mut taken = std::collections::BTreeSet::new();
    let keep = |mut coordinator: Coordinator| {
        coordinator.addresses.retain(|address| taken.insert(address.clone()));
        (!coordinator.addresses.is_empty()).then_some(coordinator)
    };
    merge(all.into_iter().filter_map(keep))
}

/// Leaves out what is not an address.
pub fn read_addresses(all: &[String]) -> Vec<String> {
    all.iter().filter_map(|text| address::normalize(text, COORDINATOR_PORT).ok()).take(MOST_ADDRESSES).collect()
}

/// Leaves out what is not a coordinator.
pub fn from_wire(all: Vec<v1::JoinAddress>) -> Vec<Coordinator> {
    let read = |member: v1::JoinAddress| {
        Some(Coordinator { name: member.name.parse().ok()?, addresses: read_addresses(&member.addresses) })
    };
    all.into_iter().filter_map(read).take(MOST_COORDINATORS).collect()
}

pub fn to_wire(all: impl IntoIterator<Item = Coordinator>) -> Vec<v1::JoinAddress> {
    all.into_iter().map(|member| v1::JoinAddress { name: member.name.into(), addresses: member.addresses }).collect()
}
