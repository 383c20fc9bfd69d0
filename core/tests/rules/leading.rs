//! What a leader proposes, given a log that was written by hand.

use std::time::Duration;

use picket_core::{
    leader::{NodeCondition, Sighting},
    message::{Admission, Heartbeat, Report, Stamp},
    names::{ClusterId, Epoch, Nonce},
    power::Switch,
    rules::{Change, Command},
    state::{Description, Guard, Phase},
    time::WallTime,
};

use crate::{
    log::{CLUSTER, Log, WITH_BMC, by, member, name},
    office::Office,
};

#[test]
fn with_no_kubernetes_a_fence_is_released_before_the_next_boot_is_admitted() {
    let mut log = Log::with("", &["a"]);
    log.confirm("a");
    let claim = log.claim("a", "a", "boot-2");
    let mut office = Office::new(log);
    office.hear("a", Some(claim));
    office.lead(250, &[]);
    assert_eq!(office.log.timeline("a"), ["condemned requested", "fenced manual", "released", "admitted"]);
}

#[test]
fn with_no_kubernetes_a_fence_that_a_new_boot_cut_short_is_closed() {
    let mut log = Log::with("", &["a"]);
    log.confirm("a");
    log.reboot("a");
    let mut office = Office::new(log);
    office.lead(250, &[]);
    assert_eq!(office.log.node("a").release_step(), None);
}

#[test]
fn a_host_that_the_quorum_needs_is_not_switched_off_again_before_its_new_boot_can_be_the_proof() {
    let resumed = |host: &str| {
        let mut log = Log::with(WITH_BMC, &["a"]);
        log.commit(Command::Members(vec![member(1, host)])).unwrap();
        let level = log.see_on("a", true);
        log.force("a").unwrap();
        log.change("a", Change::BeginPower { switch: Switch::Off, level, timeout: Duration::from_secs(1) }).unwrap();
        let mut office = Office::new(log);
        office.lead(8000, &[]);
        office
    };
    assert_eq!(resumed("elsewhere").switched, [Switch::Off]);
    let mut office = resumed("a");
    assert_eq!(office.switched, []);
    office.lead(4000, &[]);
    assert_eq!(office.switched, [Switch::Off], "no new boot came, so the fence goes on");
}

#[test]
fn the_last_node_to_return_from_an_outage_of_the_network_is_not_condemned() {
    let mut log = Log::with("timing: {heartbeat: 1s, silence: 3s, startGrace: 3s}", &["a", "b", "c", "d"]);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = Office::new(log);
    office.lead(2000, &["a", "b", "c", "d"]);
    office.lead(950, &["b", "c", "d"]);
    office.lead(10_000, &[]);
    office.lead(950, &["b", "c", "d"]);
    assert_eq!(office.log.current("a").phase(), Phase::Admitted);
    office.lead(2500, &["b", "c", "d"]);
    assert_eq!(office.log.current("a").phase(), Phase::Condemned, "it really is silent");
}

#[test]
fn a_node_last_heard_just_before_a_late_tick_gets_all_of_its_silence() {
    let mut log = Log::with("timing: {silence: 3s}", &["a", "b", "c"]);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = Office::new(log);
    office.lead(2000, &["a", "b", "c"]);
    office.now = office.now + Duration::from_millis(400);
    office.hear("a", None);
    office.lead(2950, &["b", "c"]);
    assert_eq!(office.log.current("a").phase(), Phase::Admitted);
    office.lead(100, &["b", "c"]);
    assert_eq!(office.log.current("a").phase(), Phase::Condemned);
}

#[test]
fn an_agent_that_is_stopping_is_not_given_a_free_name() {
    let mut log = Log::with("", &["a"]);
    log.change("a", Change::Stop).unwrap();
    log.change("a", Change::Forget { by: "alice".into() }).unwrap();
    let mut office = Office::new(log);
    office.lead(200, &[]);
    for node in ["a", "b"] {
        for stopping in [true, false] {
            let claim = office.log.claim(node, "another", "boot-2");
            let report = Some(Report { heartbeat: Duration::from_millis(500), stopping, ..Report::default() });
            let heartbeat = Heartbeat { sent: office.now, admission: None, claim: Some(claim), echo: None, report };
            office.me.heartbeat(&name(node), heartbeat, office.now);
            office.lead(1000, &[]);
            let admitted =
                office.log.state.nodes.get(&name(node)).is_some_and(|record| record.current.boot_id == "boot-2");
            assert_eq!(admitted, !stopping, "{node}");
        }
    }
}

#[test]
fn an_agent_from_a_lost_cluster_is_admitted_although_it_is_stopping() {
    let mut office = Office::new(Log::with("", &[]));
    let claim = Some(office.log.claim("a", "a", "boot-1"));
    let admission = Some(Admission { cluster: ClusterId(1), epoch: Epoch(5), nonce: Nonce(5) });
    let report = Some(Report { heartbeat: Duration::from_millis(500), stopping: true, ..Report::default() });
    office.me.heartbeat(&name("a"), Heartbeat { sent: office.now, admission, claim, echo: None, report }, office.now);
    office.lead(500, &[]);
    assert_eq!(office.log.current("a").phase(), Phase::Admitted);
}

/// Four nodes, whose agents have all stopped cleanly. Those in `down` are NotReady.
fn after_stop_grace(down: &[&str], writable: bool, seconds: u32) -> Log {
    let nodes = ["a", "b", "c", "d"];
    let mut log = Log::with("timing: {stopGrace: 6s, unhealthyAfter: 15s}", &nodes);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = Office::with_kubernetes(log);
    office.lead(500, &nodes);
    for node in nodes {
        office.log.change(node, Change::Stop).unwrap();
        let condition = if down.contains(&node) { NodeCondition::NotReady } else { NodeCondition::Ready };
        let seen = Sighting::Node { name: name(node), description: Default::default(), condition, boot_id: None };
        office.leader.sight(seen, office.now);
    }
    for _ in 0..seconds {
        office.leader.sight(Sighting::Writable(writable), office.now);
        office.lead(1000, &[]);
    }
    office.log
}

#[test]
fn a_stopped_agent_gets_its_node_fenced_only_if_kubernetes_misses_it_too() {
    assert_eq!(after_stop_grace(&["a"], true, 10).current("a").held(), Some(Guard::StopGrace));
    let log = after_stop_grace(&["a"], true, 20);
    assert_eq!(log.current("a").phase(), Phase::Condemned);
    assert_eq!((log.current("b").phase(), log.current("b").held()), (Phase::Admitted, Some(Guard::StopGrace)));
    assert_eq!(after_stop_grace(&["a"], false, 20).current("a").held(), Some(Guard::StopGrace));
    assert_eq!(after_stop_grace(&["a", "b", "c"], true, 20).current("a").held(), Some(Guard::MaxUnhealthy));
}

fn with_an_instance_to_replace() -> Office {
    let mut log = Log::with("defaults: {afterFence: replace, fence: [{aws: {}}]}", &["a"]);
    let provider_id = Some("aws:///eu-west-1a/i-0123456789abcdef0".into());
    log.describe("a", Description { provider_id, ..Description::default() });
    log.force("a").unwrap();
    Office { obedient: true, ..Office::new(log) }
}

#[test]
fn an_instance_known_only_by_its_provider_id_is_stopped_and_then_replaced() {
    let mut office = with_an_instance_to_replace();
    office.lead(3000, &[]);
    assert_eq!(office.switched, [Switch::Off, Switch::Replace]);
    let story = ["condemned requested", "powering-off", "fenced power", "released", "replaced"];
    assert_eq!(office.log.timeline("a"), story);
    assert!(office.log.node("a").settings.fence[0].to_string().contains("i-0123456789abcdef0"));
}

#[test]
fn a_boot_that_the_replacement_may_have_ended_is_not_admitted() {
    let mut office = with_an_instance_to_replace();
    let mut before_the_command = office.now;
    for _ in 0..30 {
        if !office.switched.contains(&Switch::Replace) {
            before_the_command = office.now;
        }
        office.lead(100, &[]);
    }
    assert!(office.log.current("a").is_replaced());

    let claim = Some(office.log.claim("a", "a", "boot-2"));
    for (ran_at, admitted) in [(before_the_command, false), (office.now + Duration::from_millis(1000), true)] {
        let report = Some(Report { heartbeat: Duration::from_secs(1), ..Report::default() });
        let echo = Some(Stamp { run: Nonce(1), at: ran_at });
        let heartbeat = Heartbeat { sent: office.now, admission: None, claim: claim.clone(), echo, report };
        office.me.heartbeat(&name("a"), heartbeat, office.now);
        office.lead(1000, &[]);
        assert_eq!(office.log.current("a").boot_id == "boot-2", admitted);
    }
}

#[test]
fn nodes_that_left_after_a_snapshot_are_no_mass_silence_and_can_be_forgotten() {
    let mut log = Log::with("", &["a", "b", "c"]);
    log.state.restore_as(CLUSTER, WallTime(0));
    for node in ["b", "c"] {
        log.describe(node, Description { gone: true, ..Description::default() });
    }
    let mut office = Office::new(log);
    office.lead(2000, &["a"]);
    assert!(!office.me.observer().mass_silence());
    assert!(office.log.change("a", Change::Forget { by: by() }).is_err());
    office.log.change("b", Change::Forget { by: by() }).unwrap();
}

#[test]
fn a_boot_that_is_stopping_already_is_admitted_as_stopped() {
    for stopping in [true, false] {
        let mut log = Log::with("", &["a"]);
        log.change("a", Change::Stop).unwrap();
        let mut office = Office::new(log);
        office.lead(6000, &[]);
        let claim = Some(office.log.claim("a", "a", "boot-2"));
        let report = Some(Report { heartbeat: Duration::from_secs(1), stopping, ..Report::default() });
        let heartbeat = Heartbeat { sent: office.now, admission: None, claim, echo: None, report };
        office.me.heartbeat(&name("a"), heartbeat, office.now);
        office.lead(1500, &[]);
        let admitted = office.log.current("a");
        assert_eq!((admitted.boot_id.as_str(), admitted.stopped().is_some()), ("boot-2", stopping));
    }
}
