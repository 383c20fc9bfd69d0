//! Which Leases are taken for the node's. It is called `n`.

use std::time::Duration;

use super::*;
use crate::release::leases::Held;
use crate::release::leases::Lease;

fn lease(holder: &str) -> Lease {
    Lease { name: holder.into(), holder: holder.into(), duration: Some(Duration::from_secs(15)), ..Lease::default() }
}

fn find(fake: &Fake, leases: Vec<Lease>, removed: &[Pod]) -> Vec<Held> {
    fake.world.borrow_mut().leases = leases;
    match fake.run(&Step::FindLeases { epoch: Epoch(1), removed: removed.into() }) {
        Ok(Progress::Found(found)) => found.held,
        other => panic!("{other:?}"),
    }
}

fn holders(held: &[Held]) -> Vec<&str> {
    held.iter().map(|held| held.lease.holder.as_str()).collect()
}

#[test]
fn a_holder_has_the_whole_name_of_the_host_or_of_a_pod() {
    let all = ["n", "n_1f", "N_1f", "n0", "n-1_1f", "n.example_1f", "m_n", "", "_", "db", "db_1f", "db-0", "gone_1f"];
    let held = find(&Fake::new(&["db"]), all.map(lease).into(), &[pod("gone").id]);
    assert_eq!(holders(&held), ["n", "n_1f", "N_1f", "db", "db_1f", "gone_1f"]);
}

#[test]
fn a_lease_that_is_no_election_is_left() {
    let lasting = Lease { duration: Some(Duration::from_secs(3600)), ..lease("n") };
    let locks = vec![lasting, Lease { duration: None, ..lease("n") }, Lease { owned: true, ..lease("n") }];
    assert_eq!(find(&Fake::new(&[]), locks, &[]), []);
}

#[test]
fn a_lease_is_left_if_a_pod_on_another_node_has_its_holders_name() {
    let fake = Fake::new(&["db", "web"]);
    let namesakes = ["n", "db", "gone"].map(|name| Pod { uid: "another".into(), ..pod(name).id });
    fake.world.borrow_mut().elsewhere = namesakes.into();
    let held = find(&fake, ["n", "db", "web", "gone"].map(lease).into(), &[pod("gone").id]);
    assert_eq!(holders(&held), ["web"]);
}

#[test]
fn a_lease_is_left_if_another_node_has_the_name_of_the_pod() {
    let fake = Fake::new(&["worker-1", "worker-2"]);
    fake.world.borrow_mut().other_nodes = vec!["worker-1"];
    assert_eq!(holders(&find(&fake, ["worker-1_1f", "worker-2_1f"].map(lease).into(), &[])), ["worker-2_1f"]);
}

#[test]
fn a_lease_that_was_renewed_since_it_was_read_is_left() {
    let fake = Fake::new(&[]);
    let held = find(&fake, ["n", "n_1f"].map(lease).into(), &[]);
    fake.world.borrow_mut().leases[0].version = "renewed".into();
    let leases = held.into_iter().map(|held| held.lease).collect();
    assert_eq!(fake.run(&Step::Vacate { epoch: Epoch(1), leases }), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().leases.iter().map(|lease| &lease.holder).collect::<Vec<_>>(), ["n", ""]);
}

#[test]
fn a_release_shows_only_its_own_pods_to_be_dead() {
    let removed = [pod("gone").id, Pod { uid: "earlier".into(), ..pod("db").id }];
    let held = find(&Fake::new(&["db", "spared"]), ["n", "db", "spared", "gone"].map(lease).into(), &removed);
    let dead = |is_off| held.iter().map(|held| held.is_dead(&removed, is_off, None)).collect::<Vec<_>>();
    assert_eq!(dead(false), [false, false, false, true]);
    assert_eq!(dead(true), [true; 4]);
}
