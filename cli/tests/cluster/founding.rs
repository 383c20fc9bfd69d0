//! A cluster comes to exist only once, and takes orders from its first moment.

use std::time::Duration;

use picket_proto::{
    bundle::Coordinator,
    roster,
    v1::{ApplyRequest, admin_client::AdminClient},
};
use tonic::Code;

use crate::{
    desk::Desk,
    site::{channel, free_address, spawn, wait_for},
};

#[test]
fn a_lone_founder_that_knows_of_later_members_founds_nothing_on_an_empty_disk() {
    let desk = Desk::new();
    desk.run(&format!("init pki --cluster test --coordinator a={}", free_address())).ok();
    let unreachable = Coordinator { name: "b".parse().unwrap(), addresses: vec![free_address()] };
    roster::store(&desk.path("pki/a"), &[unreachable]).unwrap();

    let _coordinator = spawn(&desk, "a.log", "coordinator --bundle pki/a --data-dir data");
    let decided = |log: &String| log.contains("has formed already") || log.contains("formed the cluster");
    let log = wait_for("it to decide", || Some(desk.read("a.log")).filter(decided));
    assert!(!log.contains("formed the cluster"), "{log}");
}

/// A cluster begins in the first format, and rises a moment after it has a leader.
#[tokio::test]
async fn the_first_leader_takes_a_spec_that_needs_the_latest_format() {
    let (desk, a, b) = (Desk::new(), free_address(), free_address());
    desk.run(&format!("init pki --cluster test --coordinator a={a},b={b}")).ok();
    let start =
        |name| spawn(&desk, &format!("{name}.log"), &format!("coordinator --bundle pki/{name} --data-dir {name}"));
    let _coordinators = ["a", "b"].map(start);

    let mut clients = [("a", a), ("b", b)].map(|to| AdminClient::new(channel(&desk, "pki/admin", to.0, &to.1)));
    let request = ApplyRequest { spec: "{cluster: test, timing: {vmSilence: 7s}}".into(), ..Default::default() };
    let first_verdict = async {
        loop {
            for client in &mut clients {
                match client.apply(request.clone()).await {
                    Err(status) if status.code() == Code::Unavailable => {}
                    verdict => return verdict,
                }
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let verdict = tokio::time::timeout(Duration::from_secs(90), first_verdict).await.expect("there is no leader");
    assert!(verdict.unwrap().into_inner().changed);
}
