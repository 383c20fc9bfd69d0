//! Two coordinators differ on whether a node went quiet alone, and the third never heard it. `silence` is 5 s.

use std::time::Duration;

use picket_core::{
    message::{Admission, Heartbeat, Peer, Silence},
    names::{Epoch, Nonce},
    power::Switch,
    rules::Command,
    state::{Guard, Incarnation, Reason},
};

use crate::{
    log::{CLUSTER, Log, WITH_BMC, member, name},
    office::Office,
};

const ALL: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// The leader has heard every node. `account` is what `c2` will say of a quiet one.
fn site(account: Silence) -> Office {
    let mut log = Log::with(WITH_BMC, &ALL);
    log.commit(Command::Members(vec![member(1, "c1"), member(2, "c2"), member(3, "c3")])).unwrap();
    let mut office = Office::new(log);
    (office.hearer, office.account) = (Some(Peer::Coordinator(name("c2"))), account);
    office.lead(6000, &ALL);
    office
}

fn together() -> Silence {
    Silence { grace_spent: Some(Duration::ZERO), ..Silence::default() }
}

/// `c2` loses `a` when the leader does, which hears these nodes for so many seconds each.
fn lose_a(office: &mut Office, spans: &[(u32, &[&str])]) {
    office.heard_ago = Duration::ZERO;
    for &(seconds, heard) in spans {
        for _ in 0..seconds * 10 {
            office.heard_ago += Duration::from_millis(100);
            office.lead(100, heard);
        }
    }
}

#[track_caller]
fn assert_has_its_grace(office: &Office) {
    assert_eq!((office.log.current("a").held(), &office.switched[..]), (Some(Guard::StartGrace), &[][..]));
}

#[test]
fn a_followers_own_outage_gives_no_grace_to_a_node_that_the_leader_saw_fail_alone() {
    let mut office = site(together());
    lose_a(&mut office, &[(15, &ALL[1..])]);
    assert_eq!(office.switched, [Switch::Off]);
}

#[test]
fn the_leaders_own_outage_gives_none_to_one_that_a_follower_saw_fail_alone() {
    let mut office = site(Silence { others_heard: true, ..Silence::default() });
    lose_a(&mut office, &[(3, &[]), (15, &ALL[1..])]);
    assert_eq!(office.switched, [Switch::Off]);
}

#[test]
fn a_follower_that_did_not_hear_every_other_node_takes_no_grace_away() {
    let mut office = site(Silence::default());
    lose_a(&mut office, &[(3, &[]), (15, &ALL[1..])]);
    assert_has_its_grace(&office);
}

#[test]
fn nor_does_a_leader_that_had_lost_another_node_earlier_although_that_one_is_back() {
    let mut office = site(together());
    office.lead(10_000, &["a", "c", "d", "e", "f"]);
    lose_a(&mut office, &[(3, &ALL[2..]), (15, &ALL[1..])]);
    assert_has_its_grace(&office);
}

#[test]
fn nor_does_a_leader_that_was_stalled_as_the_node_went_quiet() {
    let mut office = site(together());
    office.now = office.now + Duration::from_secs(3);
    lose_a(&mut office, &[(15, &ALL[1..])]);
    assert_has_its_grace(&office);
}

/// What the leader would tell another coordinator of `a`.
fn others_heard(office: &Office) -> bool {
    office.me.observer().silence(office.log.current("a").epoch, office.now).unwrap().others_heard
}

#[test]
fn a_coordinator_vouches_only_once_any_company_would_have_shown() {
    let mut office = site(together());
    office.lead(5500, &ALL[1..]);
    assert!(!others_heard(&office));
    office.lead(1000, &ALL[1..]);
    assert!(others_heard(&office));
}

#[test]
fn company_in_an_earlier_silence_or_long_after_this_one_began_does_not_count() {
    let mut office = site(together());
    office.lead(7000, &ALL[2..]);
    assert!(!others_heard(&office));
    office.lead(1000, &ALL);
    office.lead(5500, &ALL[1..]);
    office.lead(3000, &ALL[2..]);
    assert!(others_heard(&office));
}

#[test]
fn a_node_that_was_condemned_just_before_is_company_and_one_that_is_long_dead_is_not() {
    for (millis, is_alone) in [(1000, false), (10_000, true)] {
        let mut office = site(together());
        let without_b = ["a", "c", "d", "e", "f"];
        office.lead(10_000, &without_b);
        office.log.condemn("b", Reason::Silent).unwrap();
        office.lead(millis, &without_b);
        office.lead(7000, &ALL[2..]);
        assert_eq!(others_heard(&office), is_alone, "after {millis} ms");
    }
}

#[test]
fn a_heartbeat_that_was_held_up_does_not_hide_how_its_node_went_quiet() {
    let mut office = site(together());
    let (Incarnation { epoch, nonce, .. }, sent) =
        (office.log.current("a").clone(), office.now + Duration::from_secs(1));
    office.lead(3000, &ALL[2..]);
    office.lead(1000, &ALL[1..]);
    let admission = Some(Admission { cluster: CLUSTER, epoch, nonce });
    office.me.heartbeat(&name("a"), Heartbeat { sent, admission, claim: None, echo: None, report: None }, office.now);
    office.lead(7000, &ALL[1..]);
    assert!(!others_heard(&office));
}

#[test]
fn a_coordinator_whose_log_lacks_a_node_cannot_vouch() {
    let mut office = site(together());
    let admission = Some(Admission { cluster: CLUSTER, epoch: Epoch(1000), nonce: Nonce(1) });
    let heartbeat = Heartbeat { sent: office.now, admission, claim: None, echo: None, report: None };
    office.me.heartbeat(&name("g"), heartbeat, office.now);
    office.lead(7000, &ALL[1..]);
    assert!(!others_heard(&office));
}

#[test]
fn to_hear_one_other_node_shows_nothing_since_it_may_be_the_coordinators_own_host() {
    for (nodes, vouches) in [(&ALL[..2], false), (&ALL[..3], true)] {
        let mut office = Office::new(Log::with(WITH_BMC, nodes));
        office.lead(6000, nodes);
        office.lead(7000, &nodes[1..]);
        assert_eq!(others_heard(&office), vouches, "among {nodes:?}");
    }
}
