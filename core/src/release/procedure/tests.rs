//! The races that a real API server cannot be made to show on demand. The lab's `release-rules` has the rest.

mod elections;
mod fake;

use futures_util::FutureExt;

use self::fake::{Fake, World};
use super::*;
use crate::release::evidence::{self, Confirmation, Evidence, Findings, Record};

fn pod(name: &str) -> PodView {
    PodView::new(Pod { namespace: "default".into(), name: name.into(), uid: name.into() }, String::new())
}

fn names(pods: &[Pod]) -> Vec<&str> {
    pods.iter().map(|pod| pod.name.as_str()).collect()
}

fn remove(release: &Release) -> Step {
    Step::Remove { epoch: Epoch(1), round: 0, release: release.clone(), keeps_node: false }
}

fn lift(releases: &[Release]) -> Step {
    Step::Lift { epoch: Epoch(2), boot_id: "second".into(), releases: releases.into() }
}

fn evidence() -> Evidence {
    let word = Confirmation { by: "alice".into(), after_proof: true };
    let record = Record {
        known_boots: Vec::new(),
        gate_timeout: None,
        level_is_trusted: false,
        cloned: false,
        confirmation: Some(&word),
        strict: true,
    };
    evidence::weigh(&Findings::default(), &record, &picket_spec::Timing::default()).unwrap()
}

const MARK: Step = Step::Mark { epoch: Epoch(1), round: 0, mode: ReleaseMode::Taint };
const SWEEP: Step = Step::Sweep { epoch: Epoch(1), round: 0, known_boots: Vec::new(), forgotten: false, stood: false };
const LAST_SWEEP: Step =
    Step::Sweep { epoch: Epoch(1), round: 0, known_boots: Vec::new(), forgotten: false, stood: true };
const MARKED: [&str; 1] = ["picket.dev/fenced:NoSchedule"];
const OUT: [&str; 2] = ["picket.dev/fenced:NoSchedule", "node.kubernetes.io/out-of-service:NoSchedule"];

#[test]
fn a_deposed_leader_writes_nothing_in_any_step() {
    let mut fake = Fake::new(&["a"]);
    let release = fake.mark(ReleaseMode::Taint);
    fake.run(&remove(&release)).unwrap();
    fake.world.borrow_mut().pods.extend([pod("a"), pod("b")]);
    fake.boot("old");
    fake.deposed = true;
    for step in [MARK, remove(&release), SWEEP, lift(&[]), Step::Vacate { epoch: Epoch(1), leases: Vec::new() }] {
        assert_eq!(fake.run(&step), Err("deposed".into()), "{step:?}");
    }
}

#[test]
fn the_mark_never_removes_a_pod_even_one_with_no_grace() {
    let fake = Fake::new(&["a"]);
    fake.world.borrow_mut().pods[0].grace_seconds = 0;
    assert_eq!(names(&fake.mark(ReleaseMode::Taint).pods), ["a"]);
    assert_eq!(fake.taints(), MARKED);
}

#[test]
fn pods_that_keep_coming_do_not_stall_the_mark_and_only_marked_ones_are_removed() {
    let fake = Fake::new(&["a"]);
    let bind = |world: &mut World| world.pods.push(pod(&format!("late-{}", world.pods.len())));
    fake.meddle.replace(Some(Box::new(bind)));
    let release = fake.mark(ReleaseMode::Taint);
    assert_eq!(names(&release.pods), ["a", "late-1", "late-2", "late-3", "late-4"]);
    fake.meddle.take();
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().pods, [pod("late-5")]);
}

#[test]
fn a_late_pod_is_made_terminating_only_while_the_node_is_in_service() {
    let fake = Fake::new(&["a"]);
    fake.run(&remove(&fake.mark(ReleaseMode::Taint))).unwrap();
    assert_eq!((fake.run(&SWEEP), fake.taints()), (Ok(Progress::Done), OUT.map(String::from).into()));

    fake.world.borrow_mut().pods.push(pod("late"));
    assert_eq!(fake.run(&SWEEP), Ok(Progress::LatePods));
    assert_eq!(fake.world.borrow().pods, [pod("late")]);
    assert_eq!(fake.taints(), MARKED);

    let release = fake.mark_round(1, ReleaseMode::Taint);
    assert_eq!(names(&release.pods), ["late"]);
    assert_eq!(fake.taints(), MARKED);
    fake.run(&remove(&release)).unwrap();
    assert_eq!(fake.taints(), OUT);
}

#[test]
fn a_removal_frees_no_late_pod_that_someone_else_has_deleted() {
    let fake = Fake::new(&["a"]);
    let release = fake.mark(ReleaseMode::DeleteNode);
    let late = PodView { terminating: true, ..pod("late") };
    fake.world.borrow_mut().pods.push(late.clone());
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().pods, [late]);
    assert_eq!(fake.taints(), MARKED, "and the Node is still there");
}

#[test]
fn the_out_of_service_taint_comes_off_once_it_has_stood_and_freed_the_volumes() {
    let fake = Fake::new(&["a"]);
    fake.world.borrow_mut().attachments.push("pv-a".into());
    fake.run(&remove(&fake.mark(ReleaseMode::Taint))).unwrap();
    assert!(matches!(fake.run(&LAST_SWEEP), Ok(Progress::Waiting(_))));
    assert_eq!(fake.taints(), OUT);
    fake.world.borrow_mut().attachments.clear();
    assert_eq!(fake.run(&LAST_SWEEP), Ok(Progress::Done));
    assert_eq!(fake.taints(), MARKED);
}

fn tolerant(name: &str) -> PodView {
    PodView { tolerations: vec![Toleration::default()], ..pod(name) }
}

#[test]
fn a_pod_that_tolerates_the_taint_needs_evidence_once_someone_deletes_it() {
    let fake = Fake::new(&[]);
    fake.world.borrow_mut().pods.push(tolerant("db"));
    fake.run(&remove(&fake.mark(ReleaseMode::Taint))).unwrap();
    assert_eq!(fake.run(&SWEEP), Ok(Progress::Done));

    fake.world.borrow_mut().pods[0].terminating = true;
    assert_eq!(fake.run(&SWEEP), Ok(Progress::LatePods));
    assert_eq!(fake.taints(), MARKED);
    assert_eq!(names(&fake.mark_round(1, ReleaseMode::Taint).pods), ["db"]);
}

#[test]
fn a_node_is_deleted_only_with_evidence_for_the_pods_that_tolerate_the_taint_too() {
    let fake = Fake::new(&[]);
    fake.world.borrow_mut().pods.push(tolerant("db"));
    let release = fake.mark(ReleaseMode::DeleteNode);
    assert_eq!(names(&release.pods), ["db"]);
    fake.world.borrow_mut().pods.push(tolerant("late"));
    fake.run(&remove(&release)).unwrap();
    assert_eq!(fake.the_node().uid, "old");
}

#[test]
fn a_stuck_volume_does_not_keep_the_taint_on_a_late_pod_until_kubernetes_evicts_it() {
    let fake = Fake::new(&["a"]);
    fake.world.borrow_mut().attachments.push("pv-a".into());
    fake.run(&remove(&fake.mark(ReleaseMode::Taint))).unwrap();
    fake.world.borrow_mut().pods.push(pod("late"));
    assert!(matches!(fake.run(&SWEEP), Ok(Progress::Waiting(_))));
    assert_eq!(fake.run(&LAST_SWEEP), Ok(Progress::LatePods));
    assert_eq!(fake.taints(), MARKED);
}

#[test]
fn pods_that_a_restore_of_etcd_brings_back_get_a_round_and_a_later_boots_do_not() {
    let restored = Fake::new(&["a"]);
    let sweep =
        Step::Sweep { epoch: Epoch(1), round: 0, known_boots: vec!["first".into()], forgotten: false, stood: true };
    assert_eq!(restored.run(&sweep), Ok(Progress::LatePods));
    restored.boot("old");
    assert_eq!(restored.run(&sweep), Ok(Progress::Done));
}

#[test]
fn the_pods_of_a_boot_that_died_before_it_was_admitted_get_a_round() {
    let fake = Fake::new(&["a"]);
    fake.boot("unknown");
    fake.world.borrow_mut().node.as_mut().unwrap().ready = false;
    assert_eq!(fake.run(&SWEEP), Ok(Progress::LatePods));
    let forgotten = Step::Sweep { epoch: Epoch(1), round: 0, known_boots: Vec::new(), forgotten: true, stood: false };
    assert_eq!(fake.run(&forgotten), Ok(Progress::Done));
}

#[test]
fn a_replacement_with_the_same_name_is_not_removed() {
    let fake = Fake::new(&["a"]);
    let release = fake.mark(ReleaseMode::Taint);
    fake.meddle.replace(Some(Box::new(|world| world.pods[0].id.uid = "replacement".into())));
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().pods.len(), 1);
}

#[test]
fn the_boot_id_is_read_after_the_last_mark() {
    let fake = Fake::new(&["a"]);
    let boot_once_tainted = |world: &mut World| {
        world
            .node
            .iter_mut()
            .filter(|node| node.is_tainted_by_picket())
            .for_each(|node| node.boot_id = Some("second".into()));
    };
    fake.meddle.replace(Some(Box::new(boot_once_tainted)));
    let marked = fake.run(&MARK);
    assert!(matches!(marked, Ok(Progress::Marked(Marked { boot_id: Some(id), .. })) if id == "second"));
}

#[test]
fn a_conflict_keeps_the_other_writers_taint() {
    let fake = Fake::new(&[]);
    let taint_once = |world: &mut World| {
        for node in world.node.iter_mut().filter(|node| node.taints.is_empty()) {
            node.taints.push(Taint { key: "theirs".into(), effect: NO_EXECUTE.into(), ..Taint::default() });
            node.version.push('+');
        }
    };
    fake.meddle.replace(Some(Box::new(taint_once)));
    fake.mark(ReleaseMode::Taint);
    assert_eq!(fake.taints(), ["theirs:NoExecute", "picket.dev/fenced:NoSchedule"]);
}

#[test]
fn a_lift_that_finds_no_taint_still_shuts_out_a_late_mark() {
    let fake = Fake::new(&[]);
    fake.boot("old");
    let before = fake.the_node().version;
    assert_eq!(fake.run(&lift(&[])), Ok(Progress::Done));
    assert_ne!(fake.the_node().version, before);
}

#[test]
fn the_lift_waits_for_the_new_boot_and_the_removed_pods_volumes_only() {
    let fake = Fake::new(&["a", "stays"]);
    let mut world = fake.world.borrow_mut();
    (world.pods[1].mirror, world.pods[1].claims) = (true, vec!["kept".into()]);
    world.attachments = vec!["pv-kept".into(), "pv-a".into()];
    drop(world);
    let releases = [fake.mark(ReleaseMode::Taint)];
    let waits_for = |what: &str| matches!(fake.run(&lift(&releases)), Ok(Progress::Waiting(why)) if why.contains(what));
    assert!(waits_for("new boot"));
    fake.boot("old");
    assert!(waits_for("default/a"));
    fake.run(&remove(&releases[0])).unwrap();
    assert_eq!(fake.taints(), OUT);
    assert!(waits_for("pv-a"));
    fake.world.borrow_mut().attachments.pop();
    assert_eq!(fake.run(&lift(&releases)), Ok(Progress::Done));
    assert!(fake.taints().is_empty());
}

#[test]
fn a_node_is_deleted_after_its_volumes_and_its_successor_is_left_alone() {
    let fake = Fake::new(&["a"]);
    fake.world.borrow_mut().attachments.push("pv-a".into());
    let release = fake.mark(ReleaseMode::DeleteNode);
    assert!(matches!(fake.run(&remove(&release)), Ok(Progress::Waiting(_))));
    fake.world.borrow_mut().attachments.clear();
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().node, None);

    // A new leader runs the step again, and the machine has come back meanwhile.
    fake.boot("new");
    let fresh = fake.the_node();
    fake.run(&remove(&release)).and(fake.run(&SWEEP)).unwrap();
    assert_eq!(fake.the_node(), fresh);
}

#[test]
fn a_node_is_not_deleted_under_the_kubelet_of_a_new_boot() {
    let fake = Fake::new(&[]);
    let release = fake.mark(ReleaseMode::DeleteNode);
    let boot_at_the_last_moment = |world: &mut World| {
        for node in world.node.iter_mut().filter(|node| node.has_taint(OUT_OF_SERVICE, NO_SCHEDULE)) {
            node.boot_id = Some("second".into());
            node.version.push('+');
        }
    };
    fake.meddle.replace(Some(Box::new(boot_at_the_last_moment)));
    assert!(matches!(fake.run(&remove(&release)), Ok(Progress::Waiting(_))));
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.the_node().uid, "old");
}

#[test]
fn a_node_that_is_kept_after_all_voids_a_deletion_that_was_held_up() {
    for has_booted in [false, true] {
        let api = Fake::new(&["a"]);
        let release = api.mark(ReleaseMode::DeleteNode);
        api.world.borrow_mut().attachments.push("pv".into());
        assert!(matches!(api.run(&remove(&release)), Ok(Progress::Waiting(_))));
        let read = api.the_node();

        api.world.borrow_mut().attachments.clear();
        api.world.borrow_mut().pods.extend((!has_booted).then(|| tolerant("late")));
        let step = Step::Remove { epoch: Epoch(1), round: 0, release, keeps_node: has_booted };
        assert_eq!(api.run(&step), Ok(Progress::Done));
        assert_ne!(api.the_node().version, read.version);
    }
}

#[test]
fn labels_come_back_before_the_node_is_ready_and_newer_ones_win() {
    let labels = |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let fake = Fake::new(&[]);
    let saved = SavedNode { uid: "older".into(), labels: labels(&[("rack", "7"), ("os", "1")]), ..Default::default() };
    fake.world.borrow_mut().node.as_mut().unwrap().labels = labels(&[("os", "2")]);
    let release = Release { evidence: evidence(), pods: Vec::new(), saved: Some(saved) };
    assert!(matches!(fake.run(&lift(&[release])), Ok(Progress::Waiting(_))));
    assert_eq!(fake.the_node().labels, labels(&[("rack", "7"), ("os", "2")]));
}

#[test]
fn only_an_unlimited_toleration_of_the_eviction_spares_a_pod() {
    let toleration = |key: &str, value: Option<&str>, effect: &str, limited| Toleration {
        key: key.into(),
        value: value.map(String::from),
        effect: effect.into(),
        limited,
    };
    let spared = |tolerations: &[Toleration]| PodView { tolerations: tolerations.into(), ..pod("a") }.is_spared();
    let (everything, for_a_while) = (toleration("", None, "", false), toleration("", None, NO_EXECUTE, true));
    assert!(spared(&[everything.clone(), for_a_while.clone()]));
    assert!(!spared(&[for_a_while, everything]));
    assert!(!spared(&[toleration("", None, NO_SCHEDULE, false)]));
    assert!(!spared(&[toleration(OUT_OF_SERVICE, Some("other"), NO_EXECUTE, false)]));
    assert!(!spared(&[toleration("node.kubernetes.io/unreachable", None, NO_EXECUTE, false)]));
}

#[test]
fn a_removal_lasts_until_a_pod_that_was_bound_as_its_node_went_is_collected() {
    let fake = Fake::new(&["a"]);
    let release = fake.mark(ReleaseMode::DeleteNode);
    let bind_once_empty = |world: &mut World| {
        if world.pods.is_empty() {
            world.pods.push(pod("late"));
        }
    };
    fake.meddle.replace(Some(Box::new(bind_once_empty)));
    assert!(matches!(fake.run(&remove(&release)), Ok(Progress::Waiting(_))));
    assert!(fake.world.borrow().node.is_none());
    fake.meddle.take();
    assert!(matches!(fake.run(&remove(&release)), Ok(Progress::Waiting(_))));
    fake.world.borrow_mut().pods.clear();
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
}

#[test]
fn a_pod_that_a_webhook_protects_holds_up_no_other_and_gets_a_round_of_its_own() {
    let fake = Fake::new(&["kept", "free"]);
    fake.protected.set("kept");
    let release = fake.mark(ReleaseMode::Taint);
    assert_eq!(names(&release.pods), ["free"]);
    assert_eq!(fake.run(&remove(&release)), Ok(Progress::Done));
    assert_eq!(fake.world.borrow().pods, [PodView { ready: false, version: "++".into(), ..pod("kept") }]);
    assert!(fake.the_node().is_out_of_service(), "the other's volume is freed");

    let why = fake.run(&Step::Mark { epoch: Epoch(1), round: 1, mode: ReleaseMode::Taint }).unwrap_err();
    assert!(why.contains("default/kept") && why.contains("guard.example"), "{why}");
    assert!(!fake.the_node().is_out_of_service());
    fake.protected.set("");
    assert_eq!(names(&fake.mark_round(1, ReleaseMode::Taint).pods), ["kept"]);
}

#[test]
fn a_refused_removal_leaves_no_late_pod_under_the_taint() {
    let fake = Fake::new(&["kept"]);
    let release = fake.mark(ReleaseMode::Taint);
    fake.protected.set("kept");
    fake.world.borrow_mut().pods.push(pod("late"));
    assert!(fake.run(&remove(&release)).unwrap_err().contains("guard.example"));
    assert_eq!(fake.taints(), MARKED);
}

#[test]
fn a_mark_that_was_held_up_cannot_land_on_a_pod_that_was_passed_over() {
    let fake = Fake::new(&["kept", "free"]);
    fake.world.borrow_mut().pods[0].ready = false;
    let as_it_was_marked = fake.world.borrow().pods[0].clone();
    fake.protected.set("kept");
    fake.guards_status.set(true);
    assert!(fake.run(&MARK).unwrap_err().contains("so the others wait"));

    fake.guards_status.set(false);
    assert_eq!(names(&fake.mark(ReleaseMode::Taint).pods), ["free"]);
    fake.protected.set("");
    fake.confirmed.set(true);
    assert_eq!(fake.mark_pod(&as_it_was_marked, 30).now_or_never(), Some(Err(ApiError::Changed)));
}
