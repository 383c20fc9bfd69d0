//! A cluster comes to exist only once.

use picket_proto::{bundle::Coordinator, roster};

use crate::{
    desk::Desk,
    site::{free_address, spawn, wait_for},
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
