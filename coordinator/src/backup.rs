//! Saved snapshots, and the way back from losing the quorum for good.
//!
//! A snapshot file is the line `picket-snapshot VERSION CLUSTER CRC32`, and then the state, which names its own format.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use picket_core::{
    names::{ClusterId, CoordinatorId, Name},
    state::State,
};
use picket_format::{LogEntry, Replica};
use picket_proto::{
    bundle::{Bundle, Coordinator},
    clock,
    tls::Role,
};

use crate::raft;

const MAGIC: &str = "picket-snapshot";
const VERSION: &str = "1";
pub const MAX_BYTES: usize = raft::MAX_SNAPSHOT as usize;

pub fn encode(cluster: &Name, state: Vec<u8>) -> Vec<u8> {
    [format!("{MAGIC} {VERSION} {cluster} {:08x}\n", crc32fast::hash(&state)).into_bytes(), state].concat()
}

pub fn decode(cluster: &Name, bytes: &[u8]) -> Result<State> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
    let end = bytes.iter().take(512).position(|&byte| byte == b'\n').unwrap_or(0);
    let (header, state) = (String::from_utf8_lossy(&bytes[..end]), bytes.get(end + 1..).unwrap_or_default());
    let [MAGIC, version, ref rest @ ..] = header.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("it is not a file that `picket snapshot save` wrote");
    };
    ensure!(version == VERSION, "it has format {version}; restore it with the version of Picket that saved it");
    let sum = format!("{:08x}", crc32fast::hash(state));
    ensure!(rest.get(1) == Some(&&*sum), "it is damaged or cut short; use another copy");
    ensure!(rest[0] == cluster.as_str(), "it is of the cluster {}, and the bundle of {cluster}", rest[0]);
    Ok(Replica::open(state)?.1)
}

/// The state that a stopped coordinator knew to be committed.
pub fn salvage(data_dir: &Path) -> Result<State> {
    let salvage = raft::salvage(data_dir)?;
    let opened = salvage.snapshot.map(|(_, bytes)| Replica::open(&bytes)).transpose()?;
    let (mut replica, mut state) = opened.unwrap_or_default();
    for raft::Committed { index, term, command } in salvage.commands {
        let applied = LogEntry::from_bytes(&command).and_then(|entry| replica.apply(&mut state, index, term, entry));
        applied.with_context(|| format!("cannot read log entry {index}"))?.ok();
    }
    ensure!(state.cluster.id.is_some(), "it holds no cluster: this coordinator never joined one");
    Ok(state)
}

/// Makes `data_dir` the only member of a new cluster that succeeds the one of `state`.
pub fn restore(bundle: &Bundle, data_dir: &Path, mut state: State) -> Result<CoordinatorId> {
    ensure!(bundle.role == Role::Coordinator, "pass the bundle of the coordinator that will run on this directory");
    state.restore_as(ClusterId(rand::random()), clock::wall_now());
    let me = Coordinator { name: bundle.name.clone(), addresses: bundle.own_addresses().to_vec() };
    raft::restore(data_dir, &bundle.cluster, &me, state.applied, Replica::of_restored().snapshot(&state).to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_snapshot_of_this_cluster_is_read() {
        let (ours, theirs): (Name, Name) = ("ours".parse().unwrap(), "theirs".parse().unwrap());
        let state = State { applied: 7, ..State::default() };
        let bytes = encode(&ours, Replica::of_restored().snapshot(&state).to_bytes());
        assert_eq!(decode(&ours, &bytes).unwrap(), state);

        let error = |cluster, bytes: &[u8]| decode(cluster, bytes).unwrap_err().to_string();
        assert!(error(&theirs, &bytes).contains("of the cluster ours"));
        assert!(error(&ours, &bytes[..bytes.len() - 1]).contains("damaged"));
        assert!(error(&ours, b"picket-snapshot 2 x\n").contains("format 2"));
        assert!(error(&ours, b"picket-snapshot 1\n").contains("damaged"));
        assert!(error(&ours, b"").contains("not a file"));
    }
}
