//! The data directory: its lock, its owner, its side files, and damage to each of its files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use picket_coordinator::{
    raft::salvage,
    store::{DataDir, StoreError},
};
use tempfile::tempdir;

use crate::harness::{Cluster, files, name};

pub fn open(path: &Path) -> Result<DataDir, StoreError> {
    DataDir::open(path, &name("edge"), &name("a"))
}

#[test]
fn a_directory_has_one_owner_and_one_process() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("var/picket");
    let first = open(&path).unwrap();
    assert!(matches!(open(&path), Err(StoreError::Locked(_))));
    let id = first.id();
    drop(first);
    for (cluster, me) in [("core", "a"), ("edge", "b")] {
        let error = DataDir::open(&path, &name(cluster), &name(me)).err().unwrap().to_string();
        assert!(error.contains("belongs to coordinator a of cluster edge"), "{error}");
    }
    assert_eq!(open(&path).unwrap().id(), id);
}

#[test]
fn an_interrupted_first_start_begins_again_and_spares_other_files() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("log")).unwrap();
    for file in ["unfinished", "log/db", "notes"] {
        fs::write(folder.path().join(file), "half").unwrap();
    }
    let id = open(folder.path()).unwrap().id();
    assert_eq!(open(folder.path()).unwrap().id(), id);
    assert_eq!(fs::read(folder.path().join("notes")).unwrap(), b"half");
}

#[tokio::test]
async fn side_files_last_and_are_missed() {
    let folder = tempdir().unwrap();
    let data = open(folder.path()).unwrap();
    assert_eq!(data.read_file("revocations").unwrap(), None);
    data.write_file("revocations", b"one").await.unwrap();
    data.write_file("revocations", b"two").await.unwrap();
    data.write_file("empty", b"").await.unwrap();
    for bad in ["", "../identity", "a.new", "raft-snapshot", &"a".repeat(65)] {
        assert!(matches!(data.write_file(bad, b"").await, Err(StoreError::BadFileName(_))), "{bad}");
    }
    drop(data);

    let data = open(folder.path()).unwrap();
    assert_eq!(data.read_file("revocations").unwrap().unwrap(), b"two");
    assert_eq!(data.read_file("empty").unwrap().unwrap(), b"");
    fs::rename(folder.path().join("files/empty"), folder.path().join("files/revocations")).unwrap();
    for file in ["empty", "revocations"] {
        assert!(matches!(data.read_file(file), Err(StoreError::Damaged { .. })), "{file}");
    }
}

type Image = BTreeMap<PathBuf, Vec<u8>>;

fn image(path: &Path) -> Image {
    files(path).into_iter().map(|(file, bytes)| (file.strip_prefix(path).unwrap().into(), bytes)).collect()
}

fn unpack(image: &Image) -> tempfile::TempDir {
    let folder = tempdir().unwrap();
    for (file, bytes) in image {
        fs::create_dir_all(folder.path().join(file.parent().unwrap())).unwrap();
        fs::write(folder.path().join(file), bytes).unwrap();
    }
    folder
}

/// A directory with every kind of file, as it was half way and at the end.
async fn used_directory() -> (Image, Image) {
    let mut cluster = Cluster::formed(&["a"]).await;
    cluster["a"].data.write_file("revocations", b"some").await.unwrap();
    cluster["a"].raft.compact().await.unwrap();
    let mut images = Vec::new();
    for round in 0..2 {
        for number in 0..30 {
            cluster.commit(format!("{round} {number} {}", "x".repeat(300))).await;
        }
        cluster.stop("a").await;
        images.push(image(&cluster.path("a")));
        cluster.start("a").await;
    }
    (images.remove(0), images.remove(0))
}

#[tokio::test]
async fn damage_to_any_file_is_refused_or_loses_nothing() {
    let (earlier, whole) = used_directory().await;
    let expected = salvage(unpack(&whole).path()).unwrap();
    assert_eq!(expected.commands.len(), 60);
    let refused = |image: &Image, case: &str| {
        let folder = unpack(image);
        match open(folder.path()).map(drop) {
            Ok(()) => {
                assert!(salvage(folder.path()).unwrap() == expected, "{case} opened with other contents");
                false
            }
            Err(error) => {
                assert!(error.to_string().contains("picket member add"), "{case}: {error}");
                // sled tidies up as it opens, which must not make the second try succeed with less.
                if open(folder.path()).is_ok() {
                    assert!(salvage(folder.path()).unwrap() == expected, "{case} opened at the second try");
                }
                true
            }
        }
    };

    for (file, bytes) in &whole {
        // sled's files have padding and superseded pages, where damage is harmless.
        let is_sleds = file.starts_with("log");
        let used: Vec<_> = (0..bytes.len()).filter(|at| !is_sleds || bytes[*at] != 0).collect();
        let samples = if file.ends_with("db") { 24 } else { 5 };
        let mut cases = vec![("deleted".to_owned(), None)];
        for length in [0, used[used.len() / 2], used[used.len() - 1]] {
            cases.push((format!("cut to {length}"), Some(bytes[..length].to_vec())));
        }
        for at in (0..=samples).map(|step| used[step * (used.len() - 1) / samples]) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            cases.push((format!("flipped at {at}"), Some(flipped)));
        }

        let mut refusals = 0;
        for (case, contents) in &cases {
            let mut image = whole.clone();
            image.remove(file);
            image.extend(contents.clone().map(|contents| (file.clone(), contents)));
            refusals += usize::from(refused(&image, &format!("{} {case}", file.display())));
        }
        eprintln!("{}: {refusals} of {} refused", file.display(), cases.len());
        assert!(is_sleds || refusals == cases.len(), "{}", file.display());
        assert!(!file.ends_with("db") || refusals > 3);
    }

    // What a disk that lied about syncing leaves: a log that is sound, but short.
    let mut rolled_back = whole.clone();
    rolled_back.retain(|file, _| !file.starts_with("log"));
    assert!(refused(&rolled_back, "no log"));
    rolled_back.extend(earlier.clone().into_iter().filter(|(file, _)| file.starts_with("log")));
    assert!(refused(&rolled_back, "an earlier log"));

    // What a crash before the counter's sync leaves.
    let mut ahead = whole.clone();
    ahead.insert("counter".into(), earlier[Path::new("counter")].clone());
    assert!(!refused(&ahead, "an earlier counter"));

    let folder = unpack(&whole);
    let db = sled::open(folder.path().join("log")).unwrap();
    db.remove(db.iter().keys().nth(20).unwrap().unwrap()).unwrap();
    db.flush().unwrap();
    drop(db);
    let error = open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("entries are missing"), "{error}");
}
