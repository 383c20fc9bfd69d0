//! A proof is made from grounds that suffice, and from no others; and what lied is not trusted again.

use std::time::Duration;

use picket_core::{
    message::{Acknowledgement, Claim, Facts, Peer},
    names::CoordinatorId,
    power::{Identity, Power, Switch},
    proof::{
        Unproved,
        lease::{self, Revocation, RevocationTimes},
        manual,
        power::{LevelIdentity, Untrusted},
    },
    release::Step,
    rules::{Change, CondemnRequest, Culprit, Refusal},
    state::{Phase, Reason},
    terms::{GrantorId, Mode, Terms},
};

use crate::{
    log::{Log, WITH_BMC, by, just_heard, name, read_off, switch},
    office::Office,
};

fn unproved(why: impl Into<Unproved>) -> Result<u64, Refusal> {
    Err(why.into().into())
}

fn arm(log: &mut Log, node: &str) {
    let (timeout, lease) = (Duration::from_secs(3), Duration::from_secs(5));
    for mode in [Mode::Hang, Mode::Lease] {
        let coordinators = [1, 2, 3].map(CoordinatorId).into();
        let terms = Terms { mode, timeout, watchdog: timeout, lease, coordinators, ..Terms::default() };
        let serial = log.change(node, Change::Offer(terms)).unwrap();
        log.change(node, Change::Acknowledge(Acknowledgement { serial, watchdog: Ok(timeout) })).unwrap();
    }
}

fn revoked_by(coordinators: &[u64], seconds_ago: u64) -> Change {
    let ago = Duration::from_secs(seconds_ago);
    let times = Some(RevocationTimes { revoked_ago: ago, last_promise_ago: ago });
    let revocation = |&id: &u64| Revocation { grantor: GrantorId::Coordinator(CoordinatorId(id)), times };
    Change::ProveLease(lease::Grounds { revocations: coordinators.iter().map(revocation).collect(), heard: Vec::new() })
}

#[test]
fn the_log_takes_no_made_up_proof() {
    let mut log = Log::with(WITH_BMC, &["a", "b", "c", "d", "e"]);
    arm(&mut log, "a");
    assert_eq!(log.change("a", revoked_by(&[1, 2], 60)), Err(Refusal::NotCondemned));
    log.force("a").unwrap();
    log.force("b").unwrap();

    assert_eq!(log.change("a", revoked_by(&[], 60)), unproved(Unproved::TooFewRevocations));
    assert_eq!(log.change("a", revoked_by(&[1, 9], 60)), unproved(Unproved::TooFewRevocations));
    assert_eq!(log.change("a", revoked_by(&[1, 2], 1)), unproved(Unproved::TooEarly));
    assert_eq!(log.change("b", revoked_by(&[1, 2], 60)), unproved(Unproved::NotArmed));
    assert_eq!(log.change("a", Change::ProvePower(read_off(&log.level("a")))), unproved(Untrusted::NeverSeenOn));
    assert!(log.change("a", Change::Confirm(manual::Grounds { by: by(), heard: just_heard() })).is_err());
    assert_eq!(log.current("a").phase(), Phase::Condemned);

    log.change("a", revoked_by(&[1, 2], 60)).unwrap();
    assert_eq!(log.timeline("a"), ["watchdog hang", "watchdog lease", "condemned requested", "fenced lease"]);
}

#[test]
fn only_a_device_that_is_known_to_be_the_nodes_condemns_it_by_reading_off() {
    let mut log = Log::with(WITH_BMC, &["a", "b", "c"]);
    let off = CondemnRequest { read_off: Some(read_off(&log.level("a"))), ..log.request("a", Reason::Off) };
    assert_eq!(log.judge(vec![off.clone()]), unproved(Untrusted::NeverSeenOn));
    log.see_on("a", false);
    assert_eq!(log.judge(vec![off.clone()]), Err(Refusal::Unverified));
    log.see_on("a", true);
    log.judge(vec![off]).unwrap();
    assert_eq!(log.timeline("a"), ["condemned off", "fenced power"]);
}

#[test]
fn an_outlet_that_is_not_the_nodes_own_raises_the_alarm_before_any_proof() {
    for hearer in [None, Some(Peer::Coordinator(name("c2"))), Some(Peer::Witness(name("w")))] {
        let mut log = Log::with(WITH_BMC, &["a", "w"]);
        log.give_witness("a");
        let level = log.see_on("a", false);
        log.force("a").unwrap();
        // Where no other grantor hears it, the leader does.
        let heard_here: &[&str] = if hearer.is_some() { &["w"] } else { &["a", "w"] };
        let mut office = Office { obedient: true, hearer, ..Office::with_kubernetes(log) };
        office.lead(15_000, heard_here);
        assert_eq!(office.log.timeline("a")[..3], ["condemned requested", "powering-off", "alarm"]);
        assert_eq!(office.log.current("a").phase(), Phase::Condemned);
        assert_eq!(office.log.node("a").trust(&level), Err(Untrusted::Lied));
    }
}

#[test]
fn a_device_is_caught_lying_before_any_condemnation_too() {
    for by_standing_check in [false, true] {
        let mut log = Log::with(WITH_BMC, &["a", "w"]);
        log.give_witness("a");
        let (level, epoch) = (log.see_on("a", true), log.current("a").epoch);
        let mut office = Office { hearer: Some(Peer::Witness(name("w"))), ..Office::new(log) };
        office.lead(1000, &["a", "w"]);
        office.power = Power::Off;
        if by_standing_check {
            office.leader.doubt(epoch, level.clone());
        }
        office.lead(15_000, if by_standing_check { &["a", "w"] } else { &["w"] });
        assert_eq!(office.log.node("a").trust(&level), Err(Untrusted::Lied));
        assert!(office.log.current("a").is_live());
    }
}

#[test]
fn a_leader_that_is_cut_off_does_not_take_that_for_the_nodes_silence() {
    let mut log = Log::with(WITH_BMC, &["a", "w"]);
    log.give_witness("a");
    log.see_on("a", true);
    log.force("a").unwrap();
    let mut office = Office { power: Power::Off, hearer: Some(Peer::Witness(name("w"))), ..Office::new(log) };
    for cut_off in [false, true, false] {
        office.cut_off = cut_off;
        office.lead(3000, &["w"]);
        assert_eq!(office.log.timeline("a"), ["condemned requested"]);
    }
}

#[test]
fn a_reading_that_the_node_outlived_is_no_proof() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.see_on("a", true);
    log.force("a").unwrap();
    let mut office = Office { power: Power::Off, ..Office::new(log) };
    office.lead(3000, &["a"]);
    office.power = Power::On;
    office.lead(3000, &[]);
    assert_eq!(office.log.timeline("a"), ["condemned requested", "powering-off"]);
}

#[test]
fn a_node_that_was_silent_already_is_proved_as_soon_as_it_reads_off() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.see_on("a", false);
    let mut office = Office { obedient: true, ..Office::new(log) };
    office.lead(2000, &["a"]);
    office.lead(2000, &[]);
    office.log.force("a").unwrap();
    office.lead(250, &[]);
    assert!(office.log.current("a").is_proved(), "{:?}", office.log.timeline("a"));
}

#[test]
fn an_alarm_halts_a_release_and_distrusts_the_device_until_an_operator_undoes_each() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    let (proof, level) = (log.fence_by_power("a"), log.level("a"));
    log.release("a").unwrap();
    log.change("a", Change::Alarm { proof }).unwrap();
    assert!(matches!(log.node("a").release_step(), Some(Step::Withdraw { .. })));
    assert_eq!(log.change("a", Change::Released), Err(Refusal::Halted));
    assert_eq!(log.change("a", Change::Forget { by: by() }), Err(Refusal::MayBeRunning));
    assert_eq!(log.admit("a", "other", "boot-9", false), Err(Refusal::NameHeld));

    log.confirm("a");
    assert_eq!(log.change("a", Change::Alarm { proof }), Err(Refusal::OtherProof));
    log.change("a", Change::Released).unwrap();
    log.reboot("a");
    log.see_on("a", true);
    assert_eq!(log.node("a").trust(&level), Err(Untrusted::Lied));

    log.change("a", Change::Trust { by: by() }).unwrap();
    assert_eq!(log.node("a").trust(&level), Err(Untrusted::NeverSeenOn));
    log.see_on("a", true);
    assert!(log.node("a").trusts(&level));
    assert_eq!(log.change("a", Change::Trust { by: by() }), Err(Refusal::NothingDistrusted));
}

#[test]
fn a_watchdog_that_failed_to_reset_its_machine_is_trusted_only_after_a_new_test() {
    let mut log = Log::with("", &["a"]);
    log.change("a", Change::PassedTest(1)).unwrap();
    arm(&mut log, "a");
    log.force("a").unwrap();
    let proof = log.change("a", revoked_by(&[1, 2], 60)).unwrap();
    log.change("a", Change::Alarm { proof }).unwrap();
    log.reboot("a");
    log.change("a", Change::PassedTest(1)).unwrap();
    arm(&mut log, "a");
    assert!(!log.node("a").may_have_lease_proof(), "that test was passed before it failed");

    log.change("a", Change::PassedTest(2)).unwrap();
    assert!(log.node("a").may_have_lease_proof());
}

#[test]
fn a_new_boot_proves_nothing_of_a_machine_that_has_a_clone() {
    let mut log = Log::with("", &["a"]);
    log.change("a", Change::Distrust(Culprit::MachineId)).unwrap();
    assert_eq!(log.admit("a", "a", "boot-2", true), unproved(Unproved::Cloned));
    log.change("a", Change::Trust { by: by() }).unwrap();
    log.admit("a", "a", "boot-2", true).unwrap();
    assert_eq!(log.timeline("a"), ["shared-identity", "trusted", "fenced reboot", "admitted"]);
}

#[test]
fn a_clone_gets_no_proof_of_a_node_that_only_its_witness_hears() {
    for (hearer, proved) in [(Some(Peer::Witness(name("w"))), false), (None, true)] {
        let mut log = Log::with("", &["a", "w"]);
        log.give_witness("a");
        let clone = log.claim("a", "a", "boot-2");
        let mut office = Office { hearer, ..Office::new(log) };
        for _ in 0..20 {
            office.hear("a", Some(clone.clone()));
            office.lead(500, &["w"]);
        }
        assert_eq!(office.log.timeline("a").contains(&"fenced reboot".into()), proved);
    }
}

#[test]
fn a_uuid_that_two_boards_share_verifies_neither_bmc_and_is_named() {
    let mut log = Log::with(WITH_BMC, &[]);
    let identity = Identity { uuid: Some("00112233-4455-6677-8899-aabbccddeeff".into()), ..Identity::default() };
    for node in ["a", "b"] {
        let facts = Facts { identity: identity.clone(), ..Facts::default() };
        log.admit_claim(node, Claim { facts, ..log.claim(node, node, "boot-1") }, None).unwrap();
        let identity = LevelIdentity { matches: true, identifiers: identity.identifiers().collect() };
        log.change(node, Change::SeenOn { level: log.level(node), identity }).unwrap();
    }
    log.force("a").unwrap();
    let (level, shared) = (log.level("a"), Untrusted::Shared(identity.identifiers().next().unwrap()));
    assert_eq!(log.change("a", switch(Switch::Off, &level)), unproved(shared.clone()), "it may be b's");
    assert_eq!(log.change("a", Change::ProvePower(read_off(&level))), unproved(shared));
    assert_eq!(log.timeline("b"), ["shared-identity"]);

    log.change("b", Change::Stop).unwrap();
    log.change("b", Change::Forget { by: by() }).unwrap();
    assert!(log.node("a").trusts(&level));
}
