//! A machine that its group makes anew under the old name.

use picket_core::{
    leader::{Effect, Reply},
    power::{Belonging, Power, PowerError, Reading, Switch},
    proof::host::Wait,
    rules::{Change, Refusal},
    state::Phase,
};

use crate::{
    log::{Log, WITH_BMC, read_off},
    office::Office,
    site::Site,
};

const IN_A_CLOUD: &str = "timing: {silence: 5s}
nodes: {a: {afterFence: replace, fence: [{gce: {project: p, zone: z, instance: a}}]}}";
const ON_METAL: &str = "timing: {silence: 5s}
nodes: {a: {fence: [{ipmi: {address: bmc, username: a, passwordFile: b}}]}}";

fn made_anew(spec: &str, verified: bool, office: fn(Log) -> Office) -> Site {
    let mut site = Site { verified, ..Site::new(spec, office) };
    site.pass(3);
    (site.runs, site.instance) = (false, 2);
    site
}

#[test]
fn the_instance_that_was_seen_on_is_stopped_and_deleted() {
    let mut site = Site::new(IN_A_CLOUD, Office::new);
    site.pass(3);
    site.runs = false;
    site.pass(60);
    assert_eq!(site.commands, [(Switch::Off, 0, 1), (Switch::Replace, 0, 1)]);
}

#[test]
fn a_successor_is_the_proof_and_is_left_alone_and_admitted() {
    for (verified, condemned) in [(false, "condemned silent"), (true, "condemned off")] {
        let mut site = made_anew(IN_A_CLOUD, verified, Office::new);
        site.pass(60);
        assert_eq!(site.story(&["condemned", "fenced", "replaced"]), [condemned, "fenced power", "replaced"]);
        site.boot("successor");
        site.pass(2);
        assert!(site.is_new_boot_admitted());
        assert_eq!(site.commands, []);
    }
}

#[test]
fn a_new_leader_does_not_delete_the_successor() {
    let mut site = made_anew(IN_A_CLOUD, false, Office::new);
    site.office.log.confirm("a");
    site.elect();
    site.pass(5);
    assert_eq!((site.story(&["replaced"]).len(), site.commands), (1, vec![]));
}

#[test]
fn a_successor_does_not_wait_out_the_grace_of_a_clean_stop() {
    let mut site = made_anew(IN_A_CLOUD, false, Office::with_kubernetes);
    site.office.log.change("a", Change::Stop).unwrap();
    site.boot("successor");
    site.pass(10);
    assert_eq!(site.story(&["condemned", "fenced", "releasing", "admitted"]), ["fenced power", "admitted"]);
    assert_eq!(site.commands, []);
}

#[test]
fn a_stranger_does_not_get_the_name_of_an_instance_that_still_exists() {
    let mut site = Site::new(IN_A_CLOUD, Office::with_kubernetes);
    site.pass(3);
    site.office.log.change("a", Change::Stop).unwrap();
    site.boot("stranger");
    site.pass(10);
    assert!(!site.is_new_boot_admitted());
}

#[test]
fn an_instance_that_has_gone_is_no_evidence_while_its_successor_may_run_the_pods() {
    let mut site = made_anew(IN_A_CLOUD, false, Office::with_kubernetes);
    site.pass(60);
    assert_eq!(site.office.log.current("a").phase(), Phase::Fenced);
}

#[test]
fn a_reading_that_the_boot_did_not_outlive_binds_nothing() {
    let mut site = Site { runs: false, instance: 2, ..Site::new(IN_A_CLOUD, Office::new) };
    site.pass(2);
    site.office.log.force("a").unwrap();
    site.pass(20);
    assert!(site.office.log.current("a").seen_on.is_empty());
    assert_eq!((site.office.log.current("a").phase(), site.commands), (Phase::Condemned, vec![]));
}

#[test]
fn a_bmc_that_passes_to_another_machine_proves_nothing_and_is_not_switched() {
    let mut site = made_anew(ON_METAL, false, Office::new);
    site.pass(60);
    assert_eq!((site.office.log.current("a").phase(), site.commands), (Phase::Condemned, vec![]));
}

#[test]
fn only_a_cloud_proves_a_node_that_is_not_condemned() {
    let mut log = Log::with(WITH_BMC, &["a"]);
    let level = log.see_on("a", true);
    assert_eq!(log.change("a", Change::ProvePower(read_off(&level))), Err(Refusal::NotCondemned));
}

#[test]
fn an_instance_that_its_cloud_no_longer_has_is_proved_only_if_it_was_seen_on() {
    for (was_seen_on, phase) in [(true, Phase::Released), (false, Phase::Condemned)] {
        let mut site = Site::new(IN_A_CLOUD, Office::with_kubernetes);
        site.power = if was_seen_on { Power::On } else { Power::Gone };
        site.pass(3);
        (site.runs, site.power) = (false, Power::Gone);
        site.pass(60);
        assert_eq!(site.office.log.current("a").phase(), phase);
        assert!(site.commands.iter().all(|(switch, ..)| *switch == Switch::Replace));
    }
}

/// Its driver then has only the BMC of the host to go by, which reports nothing of the machine's own identity.
#[test]
fn a_machine_on_a_dead_hypervisor_is_proved_once_its_host_reads_off() {
    let spec = "timing: {silence: 5s}\nnodes: {a: {fence: [{libvirt: {uri: 'qemu:///system', vm: a}}]}}";
    let mut site = Site { verified: true, ..Site::new(spec, Office::with_kubernetes) };
    site.pass(3);
    let mut answer = |reading: Result<Reading, PowerError>| {
        for _ in 0..60 * 20 {
            site.office.lead(50, &["b", "c"]);
            for (ticket, effect) in site.office.for_devices.replace(Vec::new()).into_iter().flatten() {
                assert!(matches!(effect, Effect::Read { .. }), "nothing is switched");
                site.office.leader.reply(&site.office.me, ticket, Reply::Read(reading.clone()), site.office.now);
            }
        }
        (site.story(&["condemned", "fenced"]), site.office.log.current("a").phase())
    };
    let waits = PowerError { cause: Wait::HostNotOff.to_string(), may_land: false };
    assert_eq!(answer(Err(waits)).1, Phase::Condemned);
    let (story, phase) =
        answer(Ok(Reading { power: Power::Off, belonging: Belonging::Unknown, identifiers: [].into() }));
    assert_eq!(story, ["condemned silent", "fenced power"]);
    assert_eq!(phase, Phase::Released);
}
