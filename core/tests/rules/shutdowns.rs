//! A machine that is shut down cleanly, with its pods still on it.

use picket_core::power::Power;

use crate::{office::Office, site::Site};

const WITH_BMC: &str = "nodes: {a: {fence: [{ipmi: {address: bmc, username: a, passwordFile: b}}]}}";
const FENCING: &[&str] = &["condemned", "fenced", "releas"];

fn stopped(spec: &str, verified: bool) -> Site {
    let mut site = Site { verified, ..Site::new(spec, Office::with_kubernetes) };
    site.pass(3);
    site.stopping = true;
    site.pass(1);
    site.runs = false;
    assert!(site.office.log.current("a").stopped().is_some());
    site.pass(20);
    site
}

#[test]
fn one_that_stays_off_is_released_within_90_s_and_gets_no_command() {
    let replaced = "nodes: {a: {afterFence: replace, fence: [{gce: {project: p, zone: z, instance: a}}]}}";
    for spec in [WITH_BMC, replaced] {
        let mut site = stopped(spec, true);
        site.power = Power::Off;
        site.pass(55);
        assert_eq!(site.story(FENCING), [""; 0]);
        site.pass(30);
        assert_eq!(site.story(FENCING), ["condemned off", "fenced power", "releasing power", "released"]);
        site.pass(1500);
        assert_eq!(site.commands, []);
    }
}

#[test]
fn one_that_cycles_its_power_while_it_reboots_moves_nothing() {
    let mut site = stopped(WITH_BMC, true);
    for power in [Power::Off, Power::On, Power::Off, Power::On] {
        site.power = power;
        site.pass(45);
    }
    site.boot("a");
    site.pass(10);
    assert!(site.is_new_boot_admitted());
    assert_eq!(site.story(FENCING), [""; 0]);
}

#[test]
fn a_device_that_may_be_anothers_does_not_cut_the_grace_short() {
    let mut site = stopped(WITH_BMC, false);
    site.power = Power::Off;
    site.pass(120);
    assert_eq!(site.story(FENCING), [""; 0]);
}
