//! A leader that cannot do all of its work, beside a coordinator that can.

use picket_core::{
    message::Peer,
    names::CoordinatorId,
    reach::{Ability, Reach},
    rules::Command,
    state::{Guard, Phase},
};

use crate::{
    log::{Log, WITH_BMC, by, name},
    office::Office,
};

const ALL: &[&str] = &["a", "b", "c"];

fn beside(mut office: Office, reach: Reach) -> Office {
    office.reaches.insert(Peer::Coordinator(name("c2")), reach);
    office
}

/// The first to which it tries to hand over, while it hears these nodes.
fn successor(office: &mut Office, nodes: &[&str]) -> Option<CoordinatorId> {
    office.lead(20_000, nodes);
    office.handed_to.first().copied()
}

#[test]
fn it_hands_over_to_one_that_hears_a_node_and_not_for_a_node_that_nobody_hears() {
    let log = || Log::with("", ALL);
    assert_eq!(successor(&mut beside(Office::new(log()), Reach::default()), &["b", "c"]), Some(CoordinatorId(2)));
    let dead =
        Reach { lacks: [Ability::Hear(log().current("a").epoch), Ability::Kubernetes].into(), ..Reach::default() };
    assert_eq!(successor(&mut beside(Office::new(log()), dead), &["b", "c"]), None);
}

#[test]
fn a_device_counts_only_once_the_other_has_tried_it_for_the_leader() {
    for has_tried in [false, true] {
        let log = Log::with(WITH_BMC, ALL);
        let able = has_tried.then(|| Ability::Use(log.current("a").epoch, 0)).into_iter().collect();
        let mut office =
            beside(Office { devices_answer: false, ..Office::new(log) }, Reach { able, ..Reach::default() });
        assert_eq!(successor(&mut office, ALL).is_some(), has_tried);
    }
}

#[test]
fn it_restarts_no_grace_for_a_device_that_no_work_needs() {
    for (heard, expected) in [(ALL, Some(CoordinatorId(2))), (&ALL[..2], None)] {
        let mut office = Office::new(Log::with(WITH_BMC, ALL));
        office.lead(20_000, heard);
        assert_eq!(office.log.current("c").held() == Some(Guard::StartGrace), expected.is_none());

        let able = [Ability::Use(office.log.current("a").epoch, 0)].into();
        let reach = Reach { able, ..office.me.reach().clone() };
        let level = office.log.state.spec.levels(&name("a")).remove(0);
        let mut office = beside(Office { devices_answer: false, ..office }, reach);
        for _ in 0..10 {
            office.me.read_device(&name("a"), &level, office.now, false);
            office.lead(1000, heard);
        }
        assert_eq!(office.handed_to.first().copied(), expected);
    }
}

#[test]
fn where_each_lacks_something_it_hands_over_only_for_work_that_waits() {
    let log = Log::with("", ALL);
    let [a, b] = ["a", "b"].map(|node| log.current(node).epoch);
    let mut reach = Reach { lacks: [Ability::Hear(b)].into(), ..Reach::default() };
    let mut office = beside(Office::new(log), reach.clone());
    assert_eq!(successor(&mut office, &["b", "c"]), None);
    reach.calls.insert(a);
    assert_eq!(successor(&mut beside(office, reach), &["b", "c"]), Some(CoordinatorId(2)));
}

#[test]
fn it_does_not_stay_for_a_device_that_can_give_no_evidence() {
    for is_trusted in [false, true] {
        let mut log = Log::with(WITH_BMC, ALL);
        if is_trusted {
            log.see_on("a", true);
        }
        log.confirm("a");
        let [a, b] = ["a", "b"].map(|node| log.current(node).epoch);
        let (lacks, calls) = ([Ability::Use(a, 0)].into(), [b].into());
        let office = Office { api_is_up: false, ..Office::with_kubernetes(log) };
        let mut office = beside(office, Reach { has_kubeconfig: true, lacks, calls, ..Reach::default() });
        assert_eq!(successor(&mut office, &["c"]).is_none(), is_trusted);
    }
}

#[test]
fn a_cluster_that_has_had_a_kubernetes_keeps_its_releases_for_a_leader_with_a_kubeconfig() {
    let mut first = beside(Office::new(Log::with("", ALL)), Reach { has_kubeconfig: true, ..Reach::default() });
    first.lead(2000, ALL);
    let mut office = Office::new(first.log);
    office.log.confirm("a");
    office.lead(20_000, &["b", "c"]);
    assert_eq!(office.log.current("a").phase(), Phase::Fenced);
    let why = office.leader.obstacle(&office.me, &name("a"), office.log.node("a"), office.now);
    assert!(why.is_some_and(|why| why.contains("--kubeconfig")));

    let spec = picket_spec::Spec::parse(b"cluster: test\ndefaults: {release: none}").unwrap();
    office.log.commit(Command::Apply { spec: Box::new(spec), by: by() }).unwrap();
    office.lead(1000, &["b", "c"]);
    assert_eq!(office.log.current("a").phase(), Phase::Released);
}
