//! What the Raft service refuses.

use picket_proto::{
    tls::{self, Role},
    v1::{self as pb, raft_client::RaftClient},
};
use tonic::{Code, transport::Channel};

use crate::harness::{Cluster, name};

fn client(cluster: &Cluster, role: Role, who: &str) -> RaftClient<Channel> {
    let addresses = cluster.coordinator("a").addresses;
    RaftClient::new(tls::channel(&cluster.credentials(role, who), addresses, Role::Coordinator, &name("a")))
}

#[tokio::test]
async fn only_coordinators_speak_raft() {
    let mut cluster = Cluster::new(&["a", "b"]);
    cluster.start("a").await;
    for role in [Role::Agent, Role::Admin, Role::Viewer] {
        let mut client = client(&cluster, role, "b");
        let refusals = [
            client.greet(pb::RaftGreetRequest::default()).await.unwrap_err(),
            client.join(pb::RaftJoinRequest::default()).await.unwrap_err(),
            client.append(pb::RaftAppendRequest::default()).await.unwrap_err(),
            client.pre_vote(pb::RaftVoteRequest::default()).await.unwrap_err(),
            client.vote(pb::RaftVoteRequest::default()).await.unwrap_err(),
            client.install_snapshot(tokio_stream::empty()).await.unwrap_err(),
            client.hand_over(pb::RaftHandOverRequest::default()).await.unwrap_err(),
        ];
        assert_eq!(refusals.map(|status| status.code()), [Code::PermissionDenied; 7], "{role}");
    }
    let answer = client(&cluster, Role::Coordinator, "b").greet(pb::RaftGreetRequest::default()).await.unwrap();
    assert_eq!(answer.get_ref().id, cluster["a"].raft.id().0);
}

#[tokio::test]
async fn misaddressed_and_malformed_messages_change_nothing() {
    let cluster = Cluster::formed(&["a", "b"]).await;
    let [a, b] = ["a", "b"].map(|who| cluster[who].raft.id().0);
    let route = pb::RaftRoute { protocol: 1, group: a, from: b, to: a };
    let vote = pb::RaftVote { term: 1000, candidate: b, won: true };
    let good = pb::RaftAppendRequest { route: Some(route), vote: Some(vote), ..Default::default() };
    let routed = |route| pb::RaftAppendRequest { route, ..good.clone() };
    let voted = |vote| pb::RaftAppendRequest { vote, ..good.clone() };
    let carrying = |term, index, payload| pb::RaftAppendRequest {
        entries: vec![pb::RaftEntry { id: Some(pb::RaftLogId { term, index }), payload }],
        ..good.clone()
    };
    let mut as_b = client(&cluster, Role::Coordinator, "b");
    for (request, code) in [
        (routed(None), Code::InvalidArgument),
        (routed(Some(pb::RaftRoute { to: a ^ 1, ..route })), Code::FailedPrecondition),
        (routed(Some(pb::RaftRoute { group: b, ..route })), Code::FailedPrecondition),
        (routed(Some(pb::RaftRoute { protocol: 2, ..route })), Code::FailedPrecondition),
        (routed(Some(pb::RaftRoute { from: a, ..route })), Code::PermissionDenied),
        (routed(Some(pb::RaftRoute { from: b ^ 1, ..route })), Code::InvalidArgument),
        (voted(None), Code::InvalidArgument),
        (voted(Some(pb::RaftVote { won: false, ..vote })), Code::InvalidArgument),
        (voted(Some(pb::RaftVote { term: u64::MAX, ..vote })), Code::InvalidArgument),
        (carrying(1, 7, None), Code::InvalidArgument),
        (carrying(1001, 0, None), Code::InvalidArgument),
        (carrying(1, 0, Some(pb::raft_entry::Payload::Membership(Default::default()))), Code::InvalidArgument),
        (carrying(1, 0, Some(pb::raft_entry::Payload::Command(vec![0; 10 << 20]))), Code::OutOfRange),
    ] {
        let status = as_b.append(request).await.unwrap_err();
        assert_eq!(status.code(), code, "{status}");
    }
    let borrowed = client(&cluster, Role::Coordinator, "c").append(good.clone()).await.unwrap_err();
    assert_eq!(borrowed.code(), Code::PermissionDenied);
    let rejoin = pb::RaftJoinRequest { route: Some(pb::RaftRoute { group: b, ..route }), founding: false };
    assert_eq!(as_b.join(rejoin).await.unwrap_err().code(), Code::FailedPrecondition);

    let last = Some(pb::RaftLogId { term: 1000, index: 1000 });
    let membership = Some(pb::RaftMembership {
        voters: vec![pb::RaftVoters { ids: vec![b] }],
        members: vec![pb::RaftMember { id: b, name: "b".into(), ..Default::default() }],
    });
    let meta = Some(pb::RaftSnapshotMeta { last, membership_id: last, membership });
    let crc = crc32fast::hash(b"abc");
    for (size, crc32, why) in [(3, !crc, "checksum"), (4, crc, "size"), (2, crc, "size"), (1 << 40, crc, "up to")] {
        let start =
            pb::raft_snapshot_chunk::Start { route: Some(route), vote: Some(vote), meta: meta.clone(), size, crc32 };
        let chunk = pb::RaftSnapshotChunk { start: Some(start), data: b"abc".into() };
        let status = as_b.install_snapshot(tokio_stream::once(chunk)).await.unwrap_err();
        assert!(status.message().contains(why), "{status}");
    }

    assert!(cluster["a"].raft.progress().term < 1000);
    cluster.commit("second").await;
    cluster.all_hold(&["first", "second"]).await;
    as_b.append(good).await.expect("each message above had only its one fault");
}
