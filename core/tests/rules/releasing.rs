//! Pods are removed on evidence that nothing contradicts. With none, a release waits, and says for what.

use std::time::Duration;

use picket_core::{
    message::{Claim, Facts, Peer},
    power::{Power, Switch},
    release::{
        SavedNode, Step,
        evidence::{Findings, NoEvidence},
    },
    rules::{Change, Refusal},
};

use crate::{
    log::{Log, WITH_BMC, by, confirmation, just_heard, name, release_on, switch},
    office::Office,
};

/// Its node `a` has a boot gate, and is fenced by power.
fn gated() -> Log {
    let mut log = Log::with(WITH_BMC, &[]);
    let facts = Facts { gate_timeout: Some(Duration::from_secs(300)), ..Facts::default() };
    log.admit_claim("a", Claim { facts, ..log.claim("a", "a", "boot-1") }, None).unwrap();
    log.fence_by_power("a");
    log
}

fn marked_after(seconds: u64) -> Findings {
    let marked_after = Some(Duration::from_secs(seconds));
    Findings { marked_after, shown_boot: Some("boot-1".into()), ..Findings::default() }
}

#[test]
fn the_log_takes_no_made_up_evidence() {
    let mut log = gated();
    let mut refusal = |findings| match log.change("a", release_on(findings)) {
        Err(Refusal::NoEvidence(why)) => why,
        outcome => panic!("{outcome:?}"),
    };
    assert_eq!(refusal(Findings::default()), NoEvidence::Lacking);
    assert_eq!(refusal(marked_after(300)), NoEvidence::Lacking);
    assert_eq!(refusal(Findings { claimed: true, ..marked_after(1) }), NoEvidence::Lacking);
    assert_eq!(refusal(Findings { shown_boot: Some("boot-2".into()), ..marked_after(1) }), NoEvidence::UnknownBoot);
    assert!(matches!(refusal(Findings { heard: just_heard(), ..marked_after(1) }), NoEvidence::StillHeard(_)));

    log.change("a", release_on(marked_after(1))).unwrap();
    assert_eq!(log.timeline("a"), ["condemned requested", "fenced power", "releasing gate"]);
}

#[test]
fn by_default_a_release_with_no_evidence_waits_and_names_the_command_that_ends_the_wait() {
    let on_again = |spec: &str| {
        let mut log = Log::with(&WITH_BMC.replace("{fence", &format!("{{{spec}fence")), &["a"]);
        log.fence_by_power("a");
        let mut office = Office { shown_boot: Some("boot-1".into()), ..Office::with_kubernetes(log) };
        office.lead(10_000, &[]);
        office
    };
    assert_eq!(on_again("strict: false, ").log.timeline("a")[2..], ["releasing bootId", "released"]);

    let mut office = on_again("");
    assert_eq!(office.log.timeline("a"), ["condemned requested", "fenced power"]);
    assert!(office.leader.lacks_evidence(&name("a")));
    office.log.confirm("a");
    office.lead(4000, &[]);
    assert_eq!(office.log.timeline("a")[2..], ["confirmed", "releasing operator", "released"]);
}

#[test]
fn a_machine_that_stays_on_without_booting_is_switched_off_again_for_evidence() {
    let mut log = Log::with(&format!("{WITH_BMC}\ntiming: {{startGrace: 30s}}"), &["a"]);
    log.see_on("a", true);
    log.force("a").unwrap();
    let mut office = Office { obedient: true, api_is_up: false, ..Office::with_kubernetes(log) };
    office.lead(5000, &[]);
    assert!(office.log.current("a").is_proved());

    (office.power, office.api_is_up) = (Power::On, true);
    office.lead(29_000, &[]);
    assert_eq!(office.switched, [Switch::Off]);
    office.lead(40_000, &[]);
    assert_eq!(office.switched[..2], [Switch::Off, Switch::Off]);
    assert!(office.log.timeline("a").contains(&"releasing power".into()));
}

#[test]
fn a_machine_that_is_switched_on_before_its_off_served_as_evidence_has_its_time_again() {
    let mut log = Log::with(&format!("{WITH_BMC}\ntiming: {{startGrace: 30s}}"), &["a"]);
    log.fence_by_power("a");
    let mut office = Office { obedient: true, ..Office::with_kubernetes(log) };
    office.lead(29_000, &[]);
    for _ in 0..200 {
        office.lead(50, &[]);
        office.api_is_up = office.switched.is_empty();
    }
    assert_eq!(office.switched, [Switch::Off]);

    (office.power, office.api_is_up) = (Power::On, true);
    office.lead(29_000, &[]);
    assert_eq!(office.switched, [Switch::Off]);
    office.lead(10_000, &[]);
    assert_eq!(office.switched[..2], [Switch::Off, Switch::Off]);
    assert!(office.log.timeline("a").contains(&"releasing power".into()));
}

#[test]
fn a_node_that_a_grantor_hears_is_not_released_although_it_reads_off() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.fence_by_power("a");
    let hearer = Some(Peer::Coordinator(name("c2")));
    let mut office = Office { power: Power::Off, hearer, ..Office::with_kubernetes(log) };
    office.lead(10_000, &[]);
    assert_eq!(office.log.timeline("a"), ["condemned requested", "fenced power"]);

    office.hearer = None;
    office.lead(5000, &[]);
    assert_eq!(office.log.timeline("a")[2..], ["releasing power", "released"]);
}

#[test]
fn an_operators_word_is_no_evidence_once_the_machine_has_been_switched_on() {
    for confirmations in [1, 2] {
        let mut log = Log::with(WITH_BMC, &["a"]);
        (0..confirmations).for_each(|_| log.confirm("a"));
        log.change("a", Change::PowerOn { by: by() }).unwrap();
        let action = log.change("a", switch(Switch::On, &log.level("a"))).unwrap();
        assert_eq!(log.change("a", confirmation()), Err(Refusal::MayBeSwitchingOn));
        log.change("a", Change::EndPower { action, result: Ok(()) }).unwrap();
        assert_eq!(log.release("a"), Err(NoEvidence::Lacking.into()));

        log.confirm("a");
        log.release("a").unwrap();
    }
}

#[test]
fn pods_that_were_bound_late_need_evidence_of_their_own() {
    let mut log = gated();
    log.confirm("a");
    log.change("a", release_on(marked_after(1))).unwrap();
    log.change("a", Change::Released).unwrap();

    log.change("a", Change::LatePods).unwrap();
    assert!(matches!(log.node("a").release_step(), Some(Step::Mark { round: 1, .. })));
    let past_the_gate = release_on(marked_after(600));
    assert_eq!(log.change("a", past_the_gate), Err(NoEvidence::Lacking.into()), "neither the gate nor the old word");

    log.release("a").unwrap();
    assert!(matches!(log.node("a").release_step(), Some(Step::Remove { round: 1, .. })));
    log.change("a", Change::Released).unwrap();
    assert_eq!(log.timeline("a")[3..], ["releasing gate", "released", "late-pods", "releasing power", "released"]);
}

#[test]
fn an_alarm_takes_the_taint_off_and_a_confirmation_frees_the_volumes_again() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    let proof = log.fence_by_power("a");
    log.release("a").unwrap();
    log.change("a", Change::Released).unwrap();
    log.change("a", Change::Alarm { proof }).unwrap();
    assert!(matches!(log.node("a").release_step(), Some(Step::Withdraw { .. })));

    log.confirm("a");
    let mut office = Office::with_kubernetes(log);
    office.lead(1000, &[]);
    assert_eq!(office.log.timeline("a")[4..], ["alarm", "confirmed", "releasing operator", "released"]);
}

#[test]
fn the_taint_comes_off_although_the_next_boot_is_condemned_before_the_lift() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.fence_by_power("a");
    log.release("a").unwrap();
    log.change("a", Change::Released).unwrap();
    log.reboot("a");
    log.force("a").unwrap();
    assert!(matches!(log.node("a").release_step(), Some(Step::Withdraw { .. })));
}

#[test]
fn the_deletion_of_a_node_is_called_off_once_a_later_boot_is_admitted() {
    let mut log = Log::with("defaults: {release: deleteNode}", &["a"]);
    log.confirm("a");
    let (labels, annotations) = Default::default();
    let saved = Some(SavedNode { uid: "u".into(), boot_id: Some("boot-1".into()), labels, annotations });
    log.change("a", Change::BeginRelease { findings: Findings::default(), pods: Vec::new(), saved }).unwrap();
    let deletion = log.node("a").release_step().unwrap();
    assert!(matches!(deletion, Step::Remove { keeps_node: false, .. }));

    log.reboot("a");
    assert!(!log.state.calls_for(&name("a"), &deletion));
    assert!(matches!(log.node("a").release_step(), Some(Step::Remove { keeps_node: true, .. })));
}
