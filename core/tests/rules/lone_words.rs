//! A grantor heard a machine when the leader did not, and then gives no answer.

use std::time::Duration;

use picket_core::{
    message::Peer,
    power::{Power, Switch},
    proof::Unproved,
    rules::{Change, Refusal},
    state::Phase,
    terms::Terms,
};
use picket_spec::LevelId;

use crate::{
    log::{Log, WITH_BMC, by, name},
    office::Office,
};

/// `a` is condemned and reads off, and only its witness hears it.
fn heard_by_its_witness_alone() -> (Office, LevelId) {
    let mut log = Log::with(WITH_BMC, &["a", "w"]);
    log.give_witness("a");
    let level = log.see_on("a", true);
    log.force("a").unwrap();
    (Office { power: Power::Off, hearer: Some(Peer::Witness(name("w"))), ..Office::new(log) }, level)
}

#[test]
fn a_lost_query_does_not_take_back_a_witness_that_heard_the_node() {
    for heard_for in [500, 3000] {
        let (mut office, level) = heard_by_its_witness_alone();
        office.lead(heard_for, &["w"]);
        office.hearer = None;
        office.lead(9000, &["w"]);
        assert_eq!(office.log.current("a").phase(), Phase::Condemned);

        office.lead(2000, &["w"]);
        assert!(office.log.current("a").is_proved(), "one that stays away holds up no proof for ever");
        assert!(office.log.node("a").trusts(&level));
    }
}

#[test]
fn a_device_that_lies_is_caught_by_a_witness_that_keeps_dropping_out() {
    let (mut office, level) = heard_by_its_witness_alone();
    for _ in 0..4 {
        office.lead(3000, &["w"]);
        let witness = office.hearer.take();
        office.lead(1000, &["w"]);
        office.hearer = witness;
    }
    assert!(!office.log.node("a").trusts(&level));
    assert!(!office.log.current("a").is_proved());
}

#[test]
fn a_grantor_that_ends_with_the_node_does_not_hold_up_its_proof() {
    let (mut office, _) = heard_by_its_witness_alone();
    office.power = Power::On;
    office.obedient = true;
    let is_switched_off = (0..100).any(|_| {
        office.lead(50, &["a", "w"]);
        office.power == Power::Off
    });
    assert!(is_switched_off);
    office.hearer = None;
    office.lead(2000, &["w"]);
    assert!(office.log.current("a").is_proved());
}

#[test]
fn a_lost_query_gives_a_clone_no_proof() {
    let mut log = Log::with("", &["a", "w"]);
    log.give_witness("a");
    let clone = log.claim("a", "a", "boot-2");
    let mut office = Office::new(log);
    for round in 0..60 {
        office.hearer = (round % 20 < 16).then(|| Peer::Witness(name("w")));
        office.hear("a", Some(clone.clone()));
        office.lead(500, &["w"]);
    }
    assert!(!office.log.timeline("a").contains(&"fenced reboot".into()));
}

#[test]
fn a_stray_heartbeat_at_the_leader_does_not_take_the_word_back() {
    let (mut office, _) = heard_by_its_witness_alone();
    office.lead(3000, &["w"]);
    office.hearer = None;
    office.lead(1000, &["w"]);
    office.hear("a", None);
    office.lead(7000, &["w"]);
    assert_eq!(office.log.current("a").phase(), Phase::Condemned);
}

#[test]
fn a_witness_that_loses_its_seat_keeps_its_word() {
    let mut log = Log::with("", &["a", "w"]);
    log.give_witness("a");
    let clone = log.claim("a", "a", "boot-2");
    let mut office = Office { hearer: Some(Peer::Witness(name("w"))), ..Office::new(log) };
    let claim_for = |office: &mut Office, seconds: u32| {
        for _ in 0..seconds * 2 {
            office.hear("a", Some(clone.clone()));
            office.lead(500, &["w"]);
        }
        office.log.timeline("a").contains(&"fenced reboot".into())
    };
    assert!(!claim_for(&mut office, 8));

    office.log.acknowledge("a");
    office.log.change("a", Change::Offer(Terms::default())).unwrap();
    office.log.acknowledge("a");
    assert!(office.log.state.witnesses_of(office.log.current("a")).is_empty());
    assert!(!claim_for(&mut office, 8));
    assert!(claim_for(&mut office, 4));
}

#[test]
fn a_reading_that_the_node_was_heard_to_outlive_is_no_proof_once_the_word_has_lapsed() {
    let (mut office, _) = heard_by_its_witness_alone();
    office.lead(3000, &["w"]);
    (office.hearer, office.power) = (None, Power::On);
    office.lead(15_000, &["w"]);
    assert_eq!(office.log.current("a").phase(), Phase::Condemned);
    assert_eq!(office.switched, [Switch::Off]);
}

#[test]
fn a_machine_that_has_rebooted_is_admitted_before_it_may_be_switched_off() {
    let mut log = Log::with(WITH_BMC, &["a", "w"]);
    log.give_witness("a");
    log.see_on("a", true);
    let next_boot = log.claim("a", "a", "boot-2");
    let mut office = Office { hearer: Some(Peer::Witness(name("w"))), ..Office::new(log) };
    office.lead(2000, &["w"]);
    for round in 1..40 {
        office.heard_ago = Duration::from_millis(500 * round);
        office.hearer = office.hearer.filter(|_| round < 9);
        office.lead(500, &["w"]);
        office.hear("a", Some(next_boot.clone()));
        if round == 2 {
            office.log.force("a").unwrap();
        }
    }
    assert!(office.log.timeline("a").contains(&"fenced reboot".into()));
    assert_eq!(office.switched, []);
}

#[test]
fn the_word_holds_up_a_confirmation() {
    let (mut office, _) = heard_by_its_witness_alone();
    office.power = Power::On;
    let confirm = |office: &mut Office| {
        let epoch = office.log.current("a").epoch;
        let command = office.leader.confirmation(&office.me, (&name("a"), epoch), by(), office.now);
        office.log.commit(command.unwrap().unwrap())
    };
    office.lead(1000, &["w"]);
    office.hearer = None;
    office.lead(3000, &["w"]);
    assert!(matches!(confirm(&mut office), Err(Refusal::Unproved(Unproved::StillHeard(_)))));

    office.lead(8000, &["w"]);
    confirm(&mut office).unwrap();
}

#[test]
fn the_word_holds_up_a_release() {
    let mut log = Log::with(WITH_BMC, &["a", "w"]);
    log.give_witness("a");
    log.fence_by_power("a");
    let hearer = Some(Peer::Witness(name("w")));
    let mut office = Office { power: Power::Off, hearer, ..Office::with_kubernetes(log) };
    office.lead(2000, &["w"]);
    office.hearer = None;
    office.lead(8000, &["w"]);
    assert_eq!(office.log.timeline("a"), ["condemned requested", "fenced power"]);

    office.lead(6000, &["w"]);
    assert_eq!(office.log.timeline("a")[2..], ["releasing power", "released"]);
}
