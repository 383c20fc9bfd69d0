//! Adding and removing members, and coordinators that lose their disks.

use std::time::Duration;

use picket_core::version::Format;
use tokio::time::sleep;

use crate::harness::{ABC, Cluster, until};

/// Well past the time for which an empty founder listens.
const TIME_TO_FOUND: Duration = Duration::from_secs(4);

#[tokio::test]
async fn a_wiped_member_is_a_stranger_until_removed_and_added() {
    let mut cluster = Cluster::formed(&ABC).await;
    let old = cluster["a"].raft.id();
    cluster.wipe("a").await;
    assert_ne!(cluster["a"].raft.id(), old);
    cluster.commit("second").await;
    sleep(TIME_TO_FOUND).await;
    assert_eq!(cluster.view("a"), Default::default());
    assert_eq!(cluster["a"].raft.progress(), Default::default());

    let refusal = cluster.add("a").await.unwrap_err();
    assert!(refusal.contains("still a member") && refusal.contains("picket member remove"), "{refusal}");
    cluster.remove(old).await.unwrap();
    assert_eq!(cluster.add("a").await.unwrap().id, cluster["a"].raft.id());
    cluster.all_hold(&["first", "second"]).await;
    assert_eq!(cluster.voters().await, ABC);
}

#[tokio::test]
async fn wiped_founders_do_not_found_beside_later_members() {
    let mut cluster = Cluster::formed(&["a"]).await;
    cluster.start("d").await;
    cluster.add("d").await.unwrap();
    cluster.remove(cluster["a"].raft.id()).await.unwrap();
    assert_eq!(cluster.leader_besides("a").await.0, "d");

    cluster.wipe("a").await;
    sleep(TIME_TO_FOUND).await;
    assert_eq!(cluster.view("a"), Default::default());

    // It remembers, even when it can no longer hear the cluster.
    cluster.isolate("a");
    cluster.stop("a").await;
    cluster.start("a").await;
    sleep(TIME_TO_FOUND).await;
    assert_eq!(cluster.view("a"), Default::default());

    cluster.heal();
    cluster.add("a").await.unwrap();
    cluster.all_hold(&["first"]).await;
}

#[tokio::test]
async fn adding_and_removing_are_safe_to_repeat() {
    let mut cluster = Cluster::new(&ABC);
    for who in ["d", "c", "b", "a"] {
        cluster.start(who).await;
    }
    cluster.commit("first").await;
    assert_eq!(cluster.voters().await, ABC);
    assert_eq!(cluster.view("d"), Default::default());

    let added = cluster.add("d").await.unwrap();
    assert_eq!(cluster.add("d").await.unwrap(), added);
    assert_eq!(cluster.voters().await, ["a", "b", "c", "d"]);
    cluster.all_hold(&["first"]).await;

    let (leader, _) = cluster.leader().await;
    let id = cluster[leader].raft.id();
    cluster.remove(id).await.unwrap();
    let (successor, _) = cluster.leader_besides(leader).await;
    cluster.stop(leader).await;
    cluster.remove(id).await.unwrap();
    let gone = async || cluster.view(successor).members.iter().all(|member| member.id != id).then_some(());
    until("the old leader to leave the view", gone).await;
    cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
}

#[tokio::test]
async fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut cluster = Cluster::formed(&ABC).await;
    let [a, b, c] = ABC.map(|who| cluster[who].raft.id());
    cluster.stop("c").await;
    sleep(Duration::from_millis(2500)).await;
    assert!(cluster.remove(b).await.unwrap_err().contains("too few voters"));
    cluster.remove(c).await.unwrap();
    cluster.remove(b).await.unwrap();
    cluster.leader_besides("b").await;
    cluster.stop("b").await;
    assert!(cluster.remove(a).await.unwrap_err().contains("only voter"));
    cluster.commit("second").await;
}

#[tokio::test]
async fn a_coordinator_that_is_down_or_misnamed_is_not_added() {
    let mut cluster = Cluster::formed(&["a"]).await;
    cluster.start("c").await;
    let (raft, d) = (&cluster["a"].raft, cluster.coordinator("d"));
    for addresses in [d.addresses, cluster.coordinator("c").addresses, vec!["not an address".into()], vec![]] {
        assert!(raft.add_member(&d.name, &addresses, Format::LATEST, true).await.is_err(), "{addresses:?}");
    }
    assert_eq!(cluster.view("a").members.len(), 1);
}
