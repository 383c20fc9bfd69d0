//! What a leader makes of the things that happen to every site. Times are in seconds, at a `silence` of 5.

use picket_core::{
    leader::{NodeCondition, Sighting},
    message::{Facts, Peer, Report},
    power::{Power, Switch},
    rules::{Change, Command},
    state::{Guard, Phase},
};

use crate::{
    log::{Log, WITH_BMC, member, name, requested},
    office::Office,
};

const ALL: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const TIMING: &str = "timing: {unhealthyAfter: 10s, startGrace: 30s, stopGrace: 30s}";

/// Six nodes with BMCs under one coordinator, which has heard them all.
fn site(open: fn(Log) -> Office) -> Office {
    let mut log = Log::with(&format!("{TIMING}\n{WITH_BMC}"), &ALL);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = open(log);
    office.reports = ALL.map(|node| (node, Report { gate_open: true, ..Report::default() })).into();
    office.pass(2, &ALL);
    office
}

/// The same on Kubernetes, with these Nodes Ready.
fn cluster(ready: &[&str]) -> Office {
    let mut office = site(Office::with_kubernetes);
    office.show(&ALL, NodeCondition::NotReady);
    office.show(ready, NodeCondition::Ready);
    office.pass(1, &ALL);
    office
}

impl Office {
    /// While these nodes heartbeat, and the API takes writes.
    fn pass(&mut self, seconds: u32, nodes: &[&str]) {
        for _ in 0..seconds {
            self.leader.sight(Sighting::Writable(true), self.now);
            self.lead(1000, nodes);
        }
    }

    fn show(&mut self, nodes: &[&str], condition: NodeCondition) {
        for node in nodes {
            let boot_id = Some(self.log.current(node).boot_id.clone());
            let seen = Sighting::Node { name: name(node), description: Default::default(), condition, boot_id };
            self.leader.sight(seen, self.now);
        }
    }

    fn condemned(&self) -> Vec<&'static str> {
        ALL.into_iter().filter(|node| self.log.current(node).phase() != Phase::Admitted).collect()
    }

    #[track_caller]
    fn assert_held(&self, node: &str, guard: Guard) {
        assert_eq!((self.condemned(), self.log.current(node).held()), (vec![], Some(guard)));
    }
}

#[test]
fn a_node_that_is_silent_alone_has_no_grace() {
    let mut office = site(Office::new);
    office.pass(6, &ALL[1..]);
    assert_eq!((office.condemned(), office.switched), (vec!["a"], vec![Switch::Off]));
}

#[test]
fn stragglers_get_a_full_grace_from_the_last_return() {
    // Most of the site, and then only a rack of it.
    for quiet in [6, 3] {
        let mut office = site(Office::new);
        office.pass(20, &ALL[quiet..]);
        office.pass(25, &ALL[2..]);
        office.pass(29, &ALL[1..]);
        office.assert_held("a", Guard::StartGrace);
        office.pass(2, &ALL[1..]);
        assert_eq!(office.condemned(), ["a"]);
    }
}

#[test]
fn a_straggler_that_reads_off_is_proved_at_once_and_with_no_force() {
    let mut office = site(Office::new);
    office.pass(4, &ALL[2..]);
    office.power = Power::Off;
    office.pass(2, &ALL[2..]);
    assert_eq!(office.log.timeline("a"), ["condemned off", "fenced power", "released"]);
    assert_eq!(office.switched, []);
}

#[test]
fn a_server_that_is_slow_after_a_power_cut_gets_the_whole_start_grace() {
    let mut office = Office::new(site(Office::new).log);
    office.pass(40, &[]);
    office.pass(29, &ALL[1..]);
    office.assert_held("a", Guard::StartGrace);
    office.pass(2, &ALL[1..]);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn the_last_kubelets_to_find_the_api_again_get_a_grace() {
    let mut office = cluster(&ALL);
    office.show(&ALL, NodeCondition::NotReady);
    office.pass(60, &ALL);
    office.assert_held("a", Guard::MaxUnhealthy);
    office.show(&ALL[1..], NodeCondition::Ready);
    office.pass(29, &ALL);
    office.assert_held("a", Guard::StartGrace);
    office.pass(2, &ALL);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn a_node_that_was_ready_gets_unhealthy_after_and_one_that_is_starting_gets_start_grace() {
    let mut office = cluster(&ALL);
    office.show(&["a"], NodeCondition::NotReady);
    office.pass(12, &ALL);
    assert_eq!(office.condemned(), ["a"]);

    let mut office = cluster(&ALL[1..]);
    office.pass(26, &ALL);
    office.assert_held("a", Guard::StartGrace);
    office.pass(2, &ALL);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn a_node_that_a_fence_did_not_make_ready_is_not_fenced_again() {
    let mut office = Office { obedient: true, gets_ready: false, ..cluster(&ALL[1..]) };
    office.pass(29, &ALL);
    office.pass(5, &ALL[1..]);
    assert_eq!(office.switched, [Switch::Off, Switch::On]);
    office.log.reboot("a");
    office.pass(120, &ALL);
    office.assert_held("a", Guard::NeverReady);
}

#[test]
fn a_graceful_shutdown_gets_stop_grace_whether_or_not_the_agent_is_heard() {
    for heard in [&ALL[..], &ALL[1..]] {
        let mut office = cluster(&ALL);
        office.show(&["a"], NodeCondition::ShuttingDown);
        office.pass(15, heard);
        // The node controller overwrites the kubelet's last word.
        office.show(&["a"], NodeCondition::NotReady);
        office.pass(14, heard);
        office.assert_held("a", Guard::StopGrace);
        office.pass(3, heard);
        assert_eq!(office.condemned(), ["a"]);
    }
}

#[test]
fn a_stop_that_a_coordinator_heard_counts_although_it_was_never_recorded() {
    let mut office = site(Office::new);
    office.reports.insert("a", Report { stopping: true, ..Report::default() });
    office.hear("a", None);
    office.now = office.now + office.log.state.spec.timing.heartbeat * 2;
    office.pass(28, &ALL[1..]);
    assert_eq!(office.log.current("a").stopped(), None);
    office.assert_held("a", Guard::StopGrace);
    office.pass(3, &ALL[1..]);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn a_site_that_was_shut_down_gets_stop_grace_again_once_most_of_it_is_back() {
    let mut office = site(Office::new);
    for node in ALL {
        office.log.change(node, Change::Stop).unwrap();
    }
    office.pass(100, &[]);
    office.assert_held("a", Guard::MaxUnhealthy);
    ALL[1..].iter().for_each(|node| office.log.reboot(node));
    office.pass(29, &ALL[1..]);
    office.assert_held("a", Guard::StopGrace);
    office.pass(2, &ALL[1..]);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn a_blip_of_the_network_gives_no_grace_to_a_guest_that_had_hung_long_before() {
    let mut office = site(Office::new);
    office.log.change("a", Change::Facts(Box::new(Facts { virtual_machine: true, ..Facts::default() }))).unwrap();
    office.pass(20, &ALL[1..]);
    office.pass(2, &[]);
    office.pass(10, &ALL[1..]);
    assert_eq!(office.me.observer().silence(office.log.current("a").epoch, office.now).unwrap().grace_spent, None);
}

#[test]
fn a_write_that_fails_does_not_end_a_stragglers_grace() {
    let mut office = cluster(&ALL);
    office.show(&ALL, NodeCondition::NotReady);
    office.pass(20, &ALL);
    office.show(&ALL[1..], NodeCondition::Ready);
    office.pass(2, &ALL);
    office.leader.sight(Sighting::Writable(false), office.now);
    office.lead(1000, &ALL);
    office.pass(20, &ALL);
    office.assert_held("a", Guard::StartGrace);
}

/// A rack is shut down, and is without power, its BMCs too, until after it has been condemned.
fn rack_whose_power_has_just_returned() -> Office {
    let mut office = site(Office::new);
    for node in ["a", "b"] {
        office.reports.insert(node, Report { stopping: true, ..Report::default() });
    }
    office.pass(1, &ALL);
    office.devices_answer = false;
    office.pass(100, &ALL[2..]);
    assert_eq!(office.condemned(), ["a", "b"]);
    office.devices_answer = true;
    office.pass(29, &ALL[2..]);
    office
}

#[test]
fn a_rack_gets_time_to_boot_from_when_its_bmcs_answer_again() {
    let mut office = rack_whose_power_has_just_returned();
    assert_eq!(office.switched, []);
    assert!(
        office
            .leader
            .obstacle(&office.me, &name("a"), office.log.node("a"), office.now)
            .is_some_and(|why| why.contains("its grace"))
    );
    office.pass(35, &ALL[2..]);
    assert_eq!(office.switched, [Switch::Off; 2]);
}

#[test]
fn a_request_ends_the_grace_of_a_node_that_is_condemned() {
    let mut office = rack_whose_power_has_just_returned();
    office.log.condemn("a", requested()).unwrap();
    office.lead(200, &ALL[2..]);
    assert_eq!(office.switched, [Switch::Off]);
}

#[test]
fn a_machine_whose_next_boot_is_asking_for_its_name_is_not_switched_off() {
    let mut office = site(Office::new);
    office.log.force("a").unwrap();
    let claim = office.log.claim("a", "a", "boot-2");
    for _ in 0..12 {
        office.hear("a", Some(claim.clone()));
        office.lead(500, &ALL[1..]);
    }
    assert_eq!(office.log.timeline("a")[..2], ["condemned requested", "fenced reboot"]);
    assert_eq!(office.switched, []);
}

#[test]
fn the_old_name_of_a_machine_is_forgotten() {
    // It is the same boot, or the old name had stopped.
    for (boot, stopped) in [("boot-1", false), ("boot-2", true)] {
        let mut office = site(Office::new);
        if stopped {
            office.log.change("a", Change::Stop).unwrap();
        }
        office.log.admit("renamed", "a", boot, false).unwrap();
        office.pass(40, &["renamed", "b", "c", "d", "e", "f"]);
        assert!(office.log.current("a").is_forgotten(), "{boot}");
        assert_eq!(office.switched, []);
    }
}

#[test]
fn a_board_that_merely_shares_a_machine_id_is_still_fenced() {
    let mut office = site(Office::new);
    office.log.admit("twin", "a", "boot-2", false).unwrap();
    office.pass(6, &["twin", "b", "c", "d", "e", "f"]);
    assert_eq!(office.condemned(), ["a"]);
}

#[test]
fn a_coordinator_may_stop_at_once_if_a_quorum_stays() {
    let mut office = Office::new(Log::with("", &["a"]));
    office.stopping.insert(Peer::Coordinator(name("c2")));
    office.pass(1, &["a"]);
    assert_eq!(office.permitted, office.stopping);
}

#[test]
fn a_coordinator_that_takes_the_quorum_with_it_waits_until_every_node_has_disarmed() {
    let mut office = Office::new(Log::with("", &[]));
    office.log.admit_armed("a");
    office.stopping.extend(["c2", "c3"].map(|other| Peer::Coordinator(name(other))));
    office.pass(3, &["a"]);
    assert!(office.permitted.is_empty());
    assert!(office.log.current("a").offer.as_ref().is_some_and(|offer| !offer.armed()));
    office.log.acknowledge("a");
    office.pass(1, &["a"]);
    assert_eq!(office.permitted, office.stopping);
    assert_eq!(office.log.current("a").offer, None, "it is not armed again");
}
