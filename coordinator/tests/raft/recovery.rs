//! Losing the quorum for good.

use std::time::Duration;

use picket_coordinator::{
    raft::{Machine, restore, salvage},
    store::StoreError,
};

use crate::harness::{ABC, Cluster, Journal, name};

#[tokio::test]
async fn a_survivor_seeds_a_new_cluster_that_the_old_cannot_touch() {
    let mut cluster = Cluster::formed(&ABC).await;
    cluster["a"].raft.compact().await.unwrap();
    let index = cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
    assert!(matches!(salvage(cluster.path("a")), Err(StoreError::Locked(_))));
    let old = cluster["a"].raft.id();
    cluster.stop("a").await;

    let found = salvage(cluster.path("a")).unwrap();
    let journal = Journal::default();
    let (covered, bytes) = found.snapshot.unwrap();
    journal.restore(covered, &bytes).unwrap();
    assert_eq!(journal.lines(), ["first"]);
    assert_eq!(found.commands.last().unwrap().index, index);
    for entry in found.commands {
        journal.apply(entry.index, entry.term, &entry.command).unwrap();
    }

    let (path, me, above) = (cluster.path("a"), cluster.coordinator("a"), found.last_index + 1000);
    let restore = || restore(&path, &name("edge"), &me, above, journal.snapshot());
    assert!(restore().unwrap_err().to_string().contains("already holds"));
    std::fs::remove_dir_all(&path).unwrap();
    let id = restore().unwrap();
    assert_ne!(id, old);

    // The rest of the old cluster runs on, and keeps calling at the same address.
    cluster.commit("old").await;
    cluster.start("a").await;
    assert_eq!(cluster["a"].raft.id(), id);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(cluster["a"].journal.lines(), ["first", "second"]);
    cluster.stop("b").await;
    cluster.stop("c").await;
    assert_eq!(cluster.leader().await, ("a", 2));
    assert!(cluster.commit("third").await > above);

    cluster.start("b").await;
    assert!(cluster.add("b").await.unwrap_err().contains("from before a restore"));
    cluster.wipe("b").await;
    cluster.add("b").await.unwrap();
    cluster.all_hold(&["first", "second", "third"]).await;
    assert_eq!(*cluster["b"].journal.restored_at.lock().unwrap(), [above]);
    assert_eq!(cluster.voters().await, ["a", "b"]);
}

#[tokio::test]
async fn salvage_leaves_out_what_was_not_committed() {
    let mut cluster = Cluster::formed(&["a", "b"]).await;
    let (leader, _) = cluster.leader().await;
    cluster.isolate(leader);
    cluster[leader].raft.propose(b"unsure".into()).await.unwrap_err();
    let end = cluster[leader].raft.progress().last_index;
    cluster.stop(leader).await;

    let found = salvage(cluster.path(leader)).unwrap();
    assert_eq!((found.snapshot, found.last_index), (None, end));
    assert!(!found.commands.is_empty() && found.commands.iter().all(|entry| entry.command == b"first"));
}

#[test]
fn salvage_makes_nothing_where_there_is_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(salvage(folder.path()), Err(StoreError::Vacant(_))));
    assert!(salvage(folder.path().join("missing")).is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
