//! Format 1, byte for byte. A change that breaks these tests needs a new format, and code that reads the old one.

use std::{fs, path::Path};

use picket_coordinator::{
    raft::{Committed, Salvage, salvage},
    store::StoreError,
};
use picket_core::names::CoordinatorId;

use crate::{
    harness::{Cluster, files},
    store::open,
};

const IDENTITY: &[u8] = b"\x0a\x04edge\x12\x01a\x19\x07\0\0\0\0\0\0\0\x22\x0draft-snapshot\x22\x0draft-standing";
const STANDING: &[u8] = b"\x09\x07\0\0\0\0\0\0\0";
/// At term 1 and index 5, with member 7 as the only voter, and the state "old\n".
const SNAPSHOT: &[u8] =
    b"\x0a\x2d\x0a\x04\x08\x01\x10\x05\x12\x04\x08\x01\x10\x05\x1a\x1f\x0a\x0a\x0a\x08\x07\0\0\0\0\0\0\0\
    \x12\x11\x09\x07\0\0\0\0\0\0\0\x12\x01a\x1a\x03h:1\x12\x04old\n";
/// The command "new", at term 2 and index 6.
const ENTRY: &[u8] = b"\x0a\x04\x08\x02\x10\x06\x12\x03new";
/// What follows the digest in the head: member 7 won term 2, index 6 is committed, and index 5 purged.
const HEAD_END: &[u8] =
    b"\x1a\x0d\x08\x02\x11\x07\0\0\0\0\0\0\0\x18\x01\x22\x04\x08\x02\x10\x06\x2a\x04\x08\x01\x10\x05";

fn frame(name: &str, format: u8, payload: &[u8]) -> Vec<u8> {
    let body = [b"PCKT", &[format, 0, 0, 0], payload].concat();
    let sum = crc32fast::hash(&[name.as_bytes(), &body].concat());
    [&body, &sum.to_le_bytes()[..]].concat()
}

/// Writes the part called `newer` as format 2.
fn write_by_hand(path: &Path, newer: &str) {
    let frame = |name: &str, payload: &[u8]| frame(name, 1 + u8::from(name == newer), payload);
    fs::create_dir_all(path.join("files")).unwrap();
    fs::write(path.join("identity"), frame("identity", IDENTITY)).unwrap();
    fs::write(path.join("counter"), frame("counter", b"\x03\0\0\0\0\0\0\0")).unwrap();
    fs::write(path.join("files/raft-standing"), frame("raft-standing", STANDING)).unwrap();
    fs::write(path.join("files/raft-snapshot"), frame("raft-snapshot", SNAPSHOT)).unwrap();
    let db = sled::open(path.join("log")).unwrap();
    let digest = u64::from(crc32fast::hash(ENTRY)).to_le_bytes();
    db.insert("head", frame("log", &[b"\x08\x03\x11", &digest[..], HEAD_END].concat())).unwrap();
    db.insert(b"e\0\0\0\0\0\0\0\x06\0\0\0\0", ENTRY).unwrap();
    db.flush().unwrap();
}

#[tokio::test]
async fn format_1_is_read() {
    let mut cluster = Cluster::new(&["a"]);
    write_by_hand(&cluster.path("a"), "");
    let commands = vec![Committed { index: 6, term: 2, command: b"new".into() }];
    let expected = Salvage { snapshot: Some((5, b"old\n".into())), commands, last_index: 6 };
    assert_eq!(salvage(cluster.path("a")).unwrap(), expected);

    cluster.start("a").await;
    assert_eq!(cluster["a"].raft.id(), CoordinatorId(7));
    assert_eq!(cluster["a"].journal.lines(), ["old", "new"]);
    assert_eq!(cluster.leader().await, ("a", 3));
    assert_eq!(cluster.view("a").members[0].addresses, ["h:1"]);
}

#[test]
fn a_newer_format_is_refused() {
    for part in ["identity", "counter", "raft-standing", "raft-snapshot", "log"] {
        let folder = tempfile::tempdir().unwrap();
        write_by_hand(folder.path(), part);
        let ours = || files(&folder.path().join("files"));
        let before = ours();
        let error = open(folder.path()).err().unwrap();
        assert!(matches!(error, StoreError::Newer { found: 2, .. }), "{part}: {error}");
        assert_eq!(ours(), before);
    }
}
