//! Elections, replication and compaction.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use picket_coordinator::raft::{CallError, MAX_COMMAND};
use tokio::time::sleep;

use crate::harness::{ABC, Cluster, files, until};

#[tokio::test]
async fn forms_only_once_every_founder_is_up() {
    let mut cluster = Cluster::new(&ABC);
    cluster.start("a").await;
    cluster.start("b").await;
    sleep(Duration::from_secs(4)).await;
    for who in ["a", "b"] {
        assert_eq!(cluster.view(who), Default::default());
        assert_eq!(cluster[who].raft.propose(b"early".into()).await, Err(CallError::NotLeader));
    }

    cluster.start("c").await;
    cluster.commit("first").await;
    cluster.all_hold(&["first"]).await;
    let members = cluster.view(cluster.leader().await.0).members;
    assert_eq!(members.len(), 3);
    for (member, who) in members.iter().zip(ABC) {
        assert_eq!((member.id, member.voter), (cluster[who].data.id(), true));
        assert_eq!(member.addresses, cluster.coordinator(who).addresses);
    }
}

#[tokio::test]
async fn a_hung_leader_is_replaced_and_cannot_read_when_it_wakes() {
    let cluster = Cluster::formed(&ABC).await;
    let (old, old_term) = cluster.leader().await;
    let hang = cluster.hang(old).await;
    let hung = Instant::now();
    let (new, term) = cluster.leader_besides(old).await;
    eprintln!("replaced after {:?}", hung.elapsed());
    assert!(term > old_term);
    assert_eq!(cluster.view(old).leading, Some(old_term), "it has had no chance to learn better");

    cluster.isolate(old);
    drop(hang);
    assert!(cluster[old].raft.read_index(old_term).await.is_err());
    assert!(cluster[new].raft.read_index(old_term).await.is_err());
    assert!(cluster[old].raft.propose(b"stale".into()).await.is_err());
    until("it to stop claiming the lead", async || cluster.view(old).leading.is_none().then_some(())).await;

    cluster.commit("second").await;
    cluster.heal();
    cluster.all_hold(&["first", "second"]).await;
}

#[tokio::test]
async fn entries_that_no_quorum_saw_are_dropped_from_the_disk_too() {
    let mut cluster = Cluster::formed(&ABC).await;
    let (old, _) = cluster.leader().await;
    cluster.isolate(old);
    let lost = join_all((0..5).map(|_| cluster[old].raft.propose(b"lost".into()))).await;
    assert!(lost.iter().all(Result::is_err));
    cluster.commit("second").await;
    cluster.heal();
    cluster.all_hold(&["first", "second"]).await;

    cluster.isolate(old);
    cluster.stop(old).await;
    cluster.start(old).await;
    assert_eq!(cluster[old].journal.lines(), ["first", "second"]);
}

#[tokio::test]
async fn an_isolated_member_does_not_raise_its_term() {
    let cluster = Cluster::formed(&ABC).await;
    let follower = cluster.follower().await;
    cluster.isolate(follower);
    sleep(Duration::from_millis(500)).await;
    let term = cluster[follower].raft.progress().term;
    // Several election timeouts. With no higher term, it has nothing to depose the leader with.
    sleep(Duration::from_secs(5)).await;
    assert_eq!(cluster[follower].raft.progress().term, term);
    cluster.heal();
    cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
}

#[tokio::test]
async fn a_restart_replays_what_was_committed_and_needs_a_new_election() {
    let mut cluster = Cluster::formed(&ABC).await;
    cluster["a"].raft.compact().await.unwrap();
    cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
    let (_, term) = cluster.leader().await;
    for who in ABC {
        cluster.stop(who).await;
        cluster.isolate(who);
    }
    for who in ABC {
        cluster.start(who).await;
        assert_eq!(cluster[who].journal.lines(), ["first", "second"]);
        assert_eq!((cluster.view(who).leading, cluster.view(who).members.len()), (None, 3));
    }
    cluster.heal();
    assert!(cluster.leader().await.1 > term);
}

#[tokio::test]
async fn a_member_behind_the_compacted_log_gets_a_snapshot_in_chunks() {
    let mut cluster = Cluster::formed(&ABC).await;
    let behind = cluster.follower().await;
    cluster.stop(behind).await;
    let large = "x".repeat(1_300_000);
    cluster.commit(&large).await;
    let index = cluster.commit("second").await;
    cluster.all_hold(&["first", &large, "second"]).await;
    for who in ABC.into_iter().filter(|who| *who != behind) {
        cluster[who].raft.compact().await.unwrap();
        assert!(cluster[who].raft.progress().purged >= index);
    }

    cluster.start(behind).await;
    cluster.commit("third").await;
    cluster.all_hold(&["first", &large, "second", "third"]).await;
    assert!(cluster[behind].journal.restored_at.lock().unwrap()[0] >= index);
    cluster.isolate(behind);
    cluster.stop(behind).await;
    cluster.start(behind).await;
    assert!(cluster[behind].journal.lines() == ["first", &large, "second", "third"]);
}

#[tokio::test]
async fn the_largest_command_is_replicated_and_makes_no_blob() {
    let mut cluster = Cluster::formed(&["a", "b"]).await;
    let too_large = cluster["a"].raft.propose(vec![b'x'; MAX_COMMAND + 1]).await;
    assert_eq!(too_large, Err(CallError::TooLarge(MAX_COMMAND + 1)));
    let largest = "x".repeat(MAX_COMMAND);
    cluster.commit(&largest).await;
    cluster.commit("second").await;
    cluster.all_hold(&["first", &largest, "second"]).await;
    cluster.stop("b").await;
    assert_eq!(files(&cluster.path("b").join("log/blobs")).len(), 0);
    cluster.start("b").await;
    assert!(cluster["b"].journal.lines() == ["first", &largest, "second"]);
}

#[tokio::test]
async fn the_log_compacts_itself_by_count_and_by_size() {
    let cluster = Cluster::formed(&["a"]).await;
    let raft = &cluster["a"].raft;
    for _ in 0..9 {
        let before = raft.progress().syncs;
        assert!(join_all((0..500).map(|_| raft.propose(vec![0]))).await.iter().all(Result::is_ok));
        assert!(raft.progress().syncs - before < 250, "concurrent proposals share their syncs");
    }
    until("compaction by count", async || (raft.progress().purged > 3000).then_some(())).await;

    let purged = raft.progress().purged;
    for _ in 0..33 {
        cluster.commit(vec![0; 1 << 20]).await;
    }
    until("compaction by size", async || (raft.progress().log_bytes < 8 << 20).then_some(())).await;
    assert!(raft.progress().snapshot > purged + 512);
}

#[tokio::test]
async fn an_idle_cluster_writes_nothing_and_wakes_no_watcher() {
    let cluster = Cluster::formed(&ABC).await;
    let written = || {
        let all = ABC.into_iter().flat_map(|who| files(&cluster.path(who)).into_keys());
        all.map(|path| path.metadata().unwrap().modified().unwrap()).collect::<Vec<_>>()
    };
    // An election, which a loaded machine may cause, is not idleness; nor is the last commit index being written.
    until("two quiet seconds", async || {
        let (leader, term) = cluster.leader().await;
        let (before, watch) = (written(), cluster[leader].raft.watch());
        sleep(Duration::from_secs(2)).await;
        cluster[leader].raft.read_index(term).await.ok()?;
        (written() == before && !watch.has_changed().unwrap()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_leader_hands_over() {
    let cluster = Cluster::formed(&ABC).await;
    let follower = cluster.follower().await;
    assert_eq!(cluster[follower].raft.hand_over().await, Ok(()));
    // A leader with no voter in touch, as on a loaded machine, has nobody to hand over to.
    let (old, term) = until("a hand-over", async || {
        let (old, term) = cluster.leader().await;
        cluster[old].raft.hand_over().await.ok()?;
        cluster.view(old).leader.is_some_and(|id| id != cluster[old].raft.id()).then_some((old, term))
    })
    .await;
    assert!(cluster[old].raft.read_index(term).await.is_err());
    cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
}

#[tokio::test]
async fn a_command_that_the_machine_refuses_is_fatal() {
    let cluster = Cluster::formed(&["a"]).await;
    assert!(matches!(cluster["a"].raft.propose(b"poison".into()).await, Err(CallError::Unknown(_))));
    let fatal = until("the failure to show", async || cluster.view("a").fatal).await;
    assert!(fatal.contains("from a newer version"), "{fatal}");
    assert_eq!(cluster.view("a").leading, None);
}
