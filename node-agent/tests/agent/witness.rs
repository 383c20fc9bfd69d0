//! The witness's port.

use std::fs;

use picket_proto::{
    tls::Role,
    v1::{self, Verdict, grantor_client::GrantorClient},
    wire,
};
use tonic::{Code, transport::Channel};

use crate::rig::{CLUSTER, Rig};

type Client = GrantorClient<Channel>;

fn heartbeat(epoch: u64) -> v1::Heartbeat {
    v1::Heartbeat { admission: Some(v1::Admission { cluster: CLUSTER.0, epoch, nonce: 0 }), ..Default::default() }
}

async fn beat(client: &mut Client, heartbeat: v1::Heartbeat) -> Result<Verdict, Code> {
    let mut answers =
        client.heartbeats(tokio_stream::once(heartbeat)).await.map_err(|status| status.code())?.into_inner();
    Ok(answers.message().await.map_err(|status| status.code())?.unwrap().verdict())
}

/// Whether the witness testified to the revocation.
async fn revoke(client: &mut Client, epoch: u64) -> Result<bool, Code> {
    let inquiry = v1::Inquiry { cluster: CLUSTER.0, about: Vec::new(), revoke: vec![epoch], ..Default::default() };
    Ok(client.inquire(inquiry).await.map_err(|status| status.code())?.get_ref().revoked.contains_key(&epoch))
}

#[tokio::test]
async fn only_agents_get_promises_and_only_coordinators_revoke() {
    let rig = Rig::new().await;
    let _agent = rig.start();
    let (mut agent, mut coordinator) = (rig.client(Role::Agent, "n2").await, rig.client(Role::Coordinator, "c2").await);
    for role in [Role::Admin, Role::Viewer] {
        let mut client = rig.client(role, role.as_str()).await;
        assert_eq!(beat(&mut client, heartbeat(9)).await, Err(Code::PermissionDenied));
        assert_eq!(revoke(&mut client, 9).await, Err(Code::PermissionDenied));
    }
    assert_eq!(beat(&mut coordinator, heartbeat(9)).await, Err(Code::PermissionDenied));
    assert_eq!(revoke(&mut agent, 9).await, Err(Code::PermissionDenied));

    assert_eq!(beat(&mut agent, heartbeat(9)).await, Ok(Verdict::Promise));
    assert_eq!(revoke(&mut coordinator, 9).await, Ok(true));
    assert_eq!(beat(&mut agent, heartbeat(9)).await, Ok(Verdict::Revoked));
}

#[tokio::test]
async fn bad_messages_get_errors_and_do_no_harm() {
    let rig = Rig::new().await;
    let _agent = rig.start();
    let (mut agent, mut coordinator) = (rig.client(Role::Agent, "n2").await, rig.client(Role::Coordinator, "c2").await);
    for (claim, code) in [
        (b"\x01{".to_vec(), Code::InvalidArgument),
        (vec![1; wire::MAX_HEARTBEAT], Code::OutOfRange),
        (vec![1; wire::MAX_MESSAGE], Code::OutOfRange),
    ] {
        assert_eq!(beat(&mut agent, v1::Heartbeat { claim: Some(claim), ..heartbeat(9) }).await, Err(code));
    }
    let foreign = v1::Inquiry { cluster: CLUSTER.0 + 1, about: Vec::new(), revoke: vec![9], ..Default::default() };
    assert_eq!(coordinator.inquire(foreign).await.unwrap_err().code(), Code::FailedPrecondition);
    let huge = v1::Inquiry {
        cluster: CLUSTER.0,
        about: vec![u64::MAX; wire::MAX_MESSAGE / 8],
        revoke: vec![9],
        ..Default::default()
    };
    assert_eq!(coordinator.inquire(huge).await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(beat(&mut agent, heartbeat(9)).await, Ok(Verdict::Promise));
}

#[tokio::test]
async fn a_revocation_is_testified_to_only_once_it_would_outlive_a_restart() {
    let rig = Rig::new().await;
    let mut agent = rig.start();
    let mut coordinator = rig.client(Role::Coordinator, "c2").await;
    fs::rename(rig.path("run"), rig.path("gone")).unwrap();
    assert_eq!(revoke(&mut coordinator, 9).await, Ok(false));
    fs::rename(rig.path("gone"), rig.path("run")).unwrap();
    assert_eq!(revoke(&mut coordinator, 9).await, Ok(true));

    agent.kill().await.unwrap();
    let _agent = rig.start();
    rig.until(|world| world.report.facts.is_some()).await;
    let facts = rig.with(|world| world.report.facts.clone().unwrap());
    rig.assign(|assignment| assignment.facts = *facts).await;
    let mut other = rig.client(Role::Agent, "n2").await;
    assert_eq!(beat(&mut other, heartbeat(9)).await, Ok(Verdict::Revoked));
    assert_eq!(beat(&mut other, heartbeat(8)).await, Ok(Verdict::Promise));
}
