//! When a leader vacates a fenced node's Leases.

use std::time::Duration;

use picket_core::{
    power::{Power, Switch},
    release::{
        Pod,
        evidence::Findings,
        leases::{Held, Holder, Lease},
    },
    state::Phase,
    time::WallTime,
};

use crate::{
    log::{Log, WITH_BMC, release_on},
    office::Office,
};

/// The Lease `host` is in the host's name, and `pod` in that of the pod which [`release_on`] lists.
fn office(log: Log, power: Power) -> Office {
    let held = |name: &str, by| Held { lease: Lease { name: name.into(), ..Lease::default() }, by };
    let pod = Pod { namespace: "default".into(), name: "db-0".into(), uid: "u1".into() };
    let mut office = Office::with_kubernetes(log);
    office.leases = vec![held("host", Holder::Host), held("pod", Holder::Pods([pod].into()))];
    office.power = power;
    office
}

fn fenced() -> Log {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.fence_by_power("a");
    log
}

#[test]
fn they_are_vacated_as_soon_as_the_api_is_back_and_before_the_machine_is_switched_on() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    log.see_on("a", true);
    log.force("a").unwrap();
    let mut office = office(log, Power::On);
    (office.obedient, office.api_is_up) = (true, false);
    office.lead(12_000, &[]);
    assert_eq!((office.log.current("a").phase(), office.vacated.len()), (Phase::Fenced, 0));
    office.api_is_up = true;
    office.lead(700, &[]);
    assert_eq!(office.vacated, ["host", "pod"]);
    assert_eq!(office.switched, [Switch::Off, Switch::On]);
}

#[test]
fn a_machine_that_is_on_again_keeps_them() {
    let mut office = office(fenced(), Power::On);
    office.lead(10_000, &[]);
    assert!(office.vacated.is_empty());
}

#[test]
fn a_lease_that_was_acquired_after_the_boot_was_last_heard_is_kept_though_the_power_reads_off() {
    let mut office = office(fenced(), Power::Off);
    office.leases[0].lease.acquired = Some(WallTime(1));
    office.lead(10_000, &[]);
    assert_eq!(office.vacated, ["pod"]);
}

#[test]
fn a_machine_whose_node_shows_an_unknown_boot_keeps_them() {
    let mut office = office(fenced(), Power::Off);
    office.shown_boot = Some("later".into());
    office.lead(10_000, &[]);
    assert!(office.vacated.is_empty());
}

#[test]
fn the_boot_gate_frees_a_removed_pods_lease_and_not_the_hosts() {
    let mut log = Log::with(WITH_BMC, &[]);
    let mut claim = log.claim("a", "a", "boot-1");
    claim.facts.gate_timeout = Some(Duration::from_secs(300));
    log.admit_claim("a", claim, None).unwrap();
    log.fence_by_power("a");
    log.change("a", release_on(Findings { marked_after: Some(Duration::ZERO), ..Findings::default() })).unwrap();
    let mut office = office(log, Power::On);
    office.for_devices = Some(Vec::new());
    office.lead(1000, &[]);
    assert_eq!(office.log.current("a").phase(), Phase::Releasing, "a reading is awaited");
    office.lead(5000, &[]);
    assert_eq!(office.log.current("a").phase(), Phase::Released, "but not for ever");
    assert_eq!(office.vacated, ["pod"]);
}

#[test]
fn so_does_an_operators_word() {
    let mut log = Log::with("", &["a"]);
    log.confirm("a");
    log.release("a").unwrap();
    let mut office = office(log, Power::On);
    office.lead(5000, &[]);
    assert_eq!(office.vacated, ["pod"]);
}
