//! An operator's commands, and the gRPC calls for other programs.

use futures_util::stream;
use picket_proto::v1::{self, admin_client::AdminClient};
use serde_json::{Value, json};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1 as reflection;

use crate::site::{Site, free_address, spawn, wait_for};

#[test]
fn a_spec_is_stored_whole_or_not_at_all() {
    let site = Site::start();
    let apply = |spec: &str, flags: &str| {
        site.desk.write("spec.yaml", spec);
        site.admin(&format!("apply -f spec.yaml {flags}"))
    };
    let spec = "cluster: test\ntiming: {silence: 7s}\n";
    let tried = apply(spec, "--dry-run").json();
    assert!(tried["diff"].as_str().unwrap().contains("+  silence: 7s"), "{tried}");

    apply("cluster: other\n", "").refused("the spec is for other");
    let fence = |device: &str| format!("{spec}nodes: {{n1: {{fence: [{device}]}}}}");
    apply(&fence("{ipmi: {address: 127.0.0.1, username: u, passwordFile: nowhere}}"), "").refused("nowhere");
    apply(&fence("{agent: {name: fence_missing}}"), "").refused("fence_missing");
    assert_eq!(apply(spec, "").json()["diff"], tried["diff"]);
    assert_eq!(apply(spec, "").json()["changed"], false);
}

#[test]
fn an_operator_cannot_vouch_for_a_machine_that_is_heard() {
    let site = Site::start();
    let agent = site.agent("");
    site.admin("confirm n1 --yes").refused("still sending heartbeats");
    site.admin("forget n1 --yes").refused("may still be running");
    site.admin("power-on n1").refused("no power device");
    site.admin("fence n2 --yes").refused("no node named n2");
    site.admin("fence n1").refused("nothing was done");
    assert_eq!(site.status().unwrap()["nodes"][0]["state"], "admitted");

    drop(agent);
    site.admin("fence n1 --yes --timeout 1s").refused("picket confirm");
    site.admin("confirm n1 --yes").ok();
    site.wait_for_node("the release", |node| node["state"] == "released");
    assert_eq!(site.admin("explain n1").json()["fence"]["proof"], "manual");
    assert!(site.admin("events").ok().out.contains("admin confirmed that it is off"));
    site.admin("forget n1 --yes").ok();
    assert_eq!(site.status().unwrap()["nodes"], json!([]));
}

#[test]
fn without_a_quorum_status_is_stale_and_orders_fail() {
    let site = Site::start();
    let _agent = site.agent("");
    let address = free_address();
    site.desk.run(&format!("issue pki --coordinator b={address}")).ok();
    let second = spawn(&site.desk, "b.log", "coordinator --bundle pki/b --data-dir data-b");
    wait_for("b to be added", || (site.admin(&format!("member add b={address}")).code == Some(0)).then_some(()));
    drop(second);

    let status = wait_for("a stale status", || site.status().filter(|status| status["stale"] == true));
    assert_eq!((&status["leader"], &status["nodes"][0]["name"]), (&Value::Null, &json!("n1")));
    assert!(site.desk.run("status --bundle pki/viewer").ok().out.starts_with("STALE"));
    assert!(site.admin("doctor").out.contains("noQuorum"));
    site.admin("fence n1 --yes --force").refused("nothing was done");
}

#[tokio::test]
async fn a_watch_resumes_from_an_index_and_then_follows() {
    let site = Site::start();
    let agent = site.agent("");
    let mut client = AdminClient::new(site.channel("pki/viewer"));
    let mut watch = async |after, follow| {
        client.watch(v1::WatchRequest { after, follow, node: "n1".into() }).await.unwrap().into_inner()
    };
    let mut history = watch(None, false).await;
    let admitted = history.message().await.unwrap().unwrap();
    assert_eq!((&*admitted.event, history.message().await.unwrap()), ("admitted", None));

    let mut news = watch(Some(admitted.index), true).await;
    drop(agent);
    site.admin("confirm n1 --yes").ok();
    for kind in ["condemned", "fenced", "released"] {
        let event = news.message().await.unwrap().unwrap();
        assert_eq!((&*event.event, event.epoch), (kind, admitted.epoch));
        assert_eq!(event.attributes.get("proof").map(String::as_str), (kind == "fenced").then_some("manual"));
    }
}

#[tokio::test]
async fn health_and_reflection_are_served() {
    let site = Site::start();
    let channel = site.channel("pki/viewer");
    for service in ["", "picket.v1.Admin"] {
        let health = HealthClient::new(channel.clone()).check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);
    }
    let message_request = Some(reflection::server_reflection_request::MessageRequest::ListServices(String::new()));
    let request = stream::iter([reflection::ServerReflectionRequest { host: String::new(), message_request }]);
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(channel);
    let listed = client.server_reflection_info(request).await.unwrap().into_inner().message().await.unwrap();
    assert!(format!("{listed:?}").contains("picket.v1.Admin"), "{listed:?}");
}
