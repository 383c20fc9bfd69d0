//! A restored snapshot is out of date, so nothing that it says may be acted on.

use std::time::Duration;

use picket_core::{
    names::ClusterId,
    power::Switch,
    release::Step,
    state::{Change, Command, Description, Phase, Proof, Reason},
    time::WallTime,
};

use crate::transcript::{CLUSTER, Log, WITH_BMC, name, release};

const NODES: [&str; 5] = ["admitted", "condemned", "fenced", "releasing", "released"];

fn restored() -> (Log, u64) {
    let mut log = Log::with(WITH_BMC, &NODES);
    log.commit(Command::Panel(NODES[..3].iter().map(|node| name(node)).collect())).unwrap();
    for node in &NODES[1..] {
        let level = log.see_on(node, true);
        log.force(node).unwrap();
        let off = Change::BeginPower { switch: Switch::Off, level, timeout: Duration::from_secs(20) };
        let action = log.change(node, off).unwrap();
        if *node != "condemned" {
            log.change(node, Change::EndPower { action, result: Ok(()) }).unwrap();
        }
    }
    log.change("releasing", release()).unwrap();
    log.change("released", release()).unwrap();
    log.change("released", Change::Released).unwrap();
    let last = log.state.applied;
    log.state.restore_as(ClusterId(8), WallTime(5));
    (log, last)
}

#[test]
fn it_is_a_new_cluster_whose_epochs_are_far_ahead() {
    let (mut log, last) = restored();
    assert_eq!((log.state.cluster, &log.state.ancestors[..]), (Some(ClusterId(8)), &[CLUSTER][..]));
    assert!(log.state.members.is_empty() && log.state.panel.is_empty());
    assert!(log.admit("admitted", "admitted", "boot-1", false).unwrap() > last + 1_000_000);
}

#[test]
fn no_condemnation_proof_or_power_action_survives() {
    let (mut log, _) = restored();
    for node in NODES {
        let record = log.node(node);
        assert!(record.actions.is_empty() && record.current.switched_off.is_empty(), "{node}");
        assert!(matches!(record.release_step(), None | Some(Step::Lift { .. })), "{node}");
        assert_eq!(record.current.phase, Phase::Admitted, "{node}");
    }
    // A node that really is dead is found so again, by a device that is seen on again.
    log.condemn("fenced", Reason::Silent).unwrap();
    let level = log.node("fenced").settings.fence[0].key();
    assert!(log.change("fenced", Change::Fence(Proof::Power { level })).is_err());
}

#[test]
fn the_taints_of_old_fences_are_lifted_once_their_nodes_are_back() {
    let (mut log, _) = restored();
    for node in ["fenced", "releasing", "released"] {
        log.admit(node, node, "boot-2", false).unwrap();
        assert!(matches!(log.node(node).release_step(), Some(Step::Lift { .. })), "{node}");
        log.change(node, Change::Lifted).unwrap();
        assert_eq!(log.node(node).release_step(), None);
    }
}

#[test]
fn a_machine_whose_node_is_gone_may_have_left_after_the_snapshot() {
    let (mut log, _) = restored();
    log.describe("admitted", Description { gone: true, ..Description::default() });
    assert!(log.node("admitted").is_retired());
    log.admit("admitted", "admitted", "boot-1", false).unwrap();
    assert!(!log.node("admitted").is_retired());
}
