//! Who may call what, over every RPC that the coordinator serves, and what bad messages do to it.

use std::io::{Read, Write};

use futures_util::stream;
use picket_proto::v1;
use prost::{Message, bytes::BufMut};
use tonic::{Code, Request, Status, transport::Channel};

use crate::site::Site;

const ROLES: [(&str, &str); 4] =
    [("admin", "pki/admin"), ("viewer", "pki/viewer"), ("agent", "pki/n1"), ("coordinator", "pki/a")];

fn allowed(service: &str, method: &str) -> &'static [&'static str] {
    match (service, method) {
        ("Raft" | "Members" | "Pair", _) | ("Grantor", "Inquire") => &["coordinator"],
        ("Grantor", "Heartbeats") | ("Certificates", "Renew") => &["agent"],
        ("Admin", "Devices") => &["admin", "viewer", "coordinator"],
        ("Admin", "Locate") => &["admin", "viewer", "agent"],
        ("Admin", "Status" | "Explain" | "Doctor" | "Watch") => &["admin", "viewer"],
        ("Certificates", "List") => &["admin", "viewer"],
        ("Admin" | "Certificates", _) => &["admin"],
        _ => panic!("say here who may call {service}/{method}"),
    }
}

fn every_rpc() -> Vec<(String, String)> {
    let files = prost_types::FileDescriptorSet::decode(picket_proto::DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let all: Vec<_> = services
        .flat_map(|service| service.method.iter().map(|method| (service.name().into(), method.name().into())))
        .collect();
    assert!(all.len() > 20);
    all
}

/// Any bytes, as a message.
#[derive(Debug, Default)]
struct Raw(Vec<u8>);

impl Message for Raw {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: prost::encoding::WireType,
        buffer: &mut impl prost::bytes::Buf,
        context: prost::encoding::DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        prost::encoding::skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

async fn call(channel: &Channel, (service, method): &(String, String), message: Vec<u8>) -> Result<(), Status> {
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let path = format!("/picket.v1.{service}/{method}").parse().unwrap();
    let codec = tonic_prost::ProstCodec::<Raw, Raw>::default();
    let answer = grpc.streaming(Request::new(stream::iter([Raw(message)])), path, codec).await?;
    answer.into_inner().message().await.map(drop)
}

#[tokio::test]
async fn each_role_is_refused_what_it_may_not_do() {
    let site = Site::start();
    for (role, bundle) in ROLES {
        let channel = site.channel(bundle);
        for rpc in every_rpc() {
            let outcome = call(&channel, &rpc, Vec::new()).await;
            let refused = outcome.as_ref().is_err_and(|status| status.code() == Code::PermissionDenied);
            assert_eq!(refused, !allowed(&rpc.0, &rpc.1).contains(&role), "{role} calling {rpc:?}: {outcome:?}");
        }
    }
    let forget = async |node: &str| {
        let request = picket_proto::v1::NodeRequest { node: node.into(), epoch: None };
        let rpc = ("Admin".to_owned(), "Forget".to_owned());
        call(&site.channel("pki/n1"), &rpc, request.encode_to_vec()).await.err().map(|status| status.code())
    };
    assert_eq!(forget("n2").await, Some(Code::PermissionDenied), "an agent may name only its own node");
    assert_ne!(forget("n1").await, Some(Code::PermissionDenied));
    site.desk.run("pause --for 1h --bundle pki/viewer").refused("admin");
    assert!(site.status().unwrap()["pause"].is_null());
}

#[tokio::test]
async fn strangers_get_no_answer() {
    let site = Site::start();
    site.desk.run(&format!("init other --cluster test --coordinator a={}", site.address)).ok();
    // It trusts both CAs, so that it is the coordinator which refuses.
    site.desk.write("other/admin/ca.pem", site.desk.read("other/admin/ca.pem") + &site.desk.read("pki/admin/ca.pem"));
    let status = ("Admin".to_owned(), "Status".to_owned());
    call(&site.channel("other/admin"), &status, Vec::new()).await.unwrap_err();
    call(&site.channel("pki/admin"), &status, Vec::new()).await.unwrap();

    let mut plain = std::net::TcpStream::connect(&site.address).unwrap();
    plain.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    let mut answer = Vec::new();
    let _ = plain.read_to_end(&mut answer);
    const TLS_ALERT: u8 = 21;
    assert!(answer.first().is_none_or(|&kind| kind == TLS_ALERT), "{answer:?}");
}

#[tokio::test]
async fn an_agent_speaks_only_for_itself() {
    let site = Site::start();
    let _agent = site.agent("");
    site.desk.run("issue pki --node n2").ok();
    let answer = async |bundle, admission| {
        let mut client = v1::grantor_client::GrantorClient::new(site.channel(bundle));
        let heartbeats = stream::iter([v1::Heartbeat { admission, ..Default::default() }]);
        client.heartbeats(heartbeats).await.unwrap().into_inner().message().await.unwrap().unwrap()
    };
    let origin = answer("pki/n1", None).await.origin.unwrap();
    let admission = Some(v1::Admission { cluster: origin.cluster, epoch: origin.holder.unwrap(), nonce: 0 });
    assert_eq!(answer("pki/n1", admission).await.verdict(), v1::Verdict::Promise);
    assert_ne!(answer("pki/n2", admission).await.verdict(), v1::Verdict::Promise);
}

#[tokio::test]
async fn malformed_and_oversized_messages_get_an_error() {
    let mut site = Site::start();
    for rpc in every_rpc() {
        let (_, bundle) = ROLES.into_iter().find(|(role, _)| allowed(&rpc.0, &rpc.1).contains(role)).unwrap();
        let channel = site.channel(bundle);
        assert!(call(&channel, &rpc, vec![0xff; 32]).await.is_err(), "{rpc:?} took garbage");
        // A well-formed message, with 16 MiB in a field that nobody knows.
        let huge = [vec![0xfa, 0x07, 0x80, 0x80, 0x80, 0x08], vec![0; 16 << 20]].concat();
        assert!(call(&channel, &rpc, huge).await.is_err(), "{rpc:?} took 16 MiB");
    }
    assert!(site.coordinator.0.try_wait().unwrap().is_none());
    assert!(!site.desk.read("a.log").contains("panic"));
    assert_eq!(site.status().unwrap()["leader"], "a");
}
