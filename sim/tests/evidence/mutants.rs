//! Each safety rule is weakened in turn, and a promise must break.

use picket_core::mutant::{Mutant, switch_to};
use picket_sim::{
    Promise, Run,
    model::{Shape, explore},
    pair, run,
};

use crate::simulation::SEEDS;

#[track_caller]
fn assert_simulation_catches(mutant: Mutant, promise: Promise) {
    assert_seeds_catch(run, mutant, promise);
}

/// Within the seeds that pass without the mutant.
#[track_caller]
fn assert_seeds_catch(run: fn(u64, bool) -> Run, mutant: Mutant, promise: Promise) {
    switch_to(Some(mutant));
    let caught =
        (0..SEEDS).filter_map(|seed| run(seed, false).violation).find(|violation| violation.promise == promise);
    switch_to(None);
    let violation = caught.unwrap_or_else(|| panic!("{mutant:?} survived {SEEDS} seeds"));
    assert_eq!(run(violation.seed, false).violation, None, "the seed fails without {mutant:?} too");
    println!("{mutant:?}: seed {}: {}", violation.seed, violation.what);
}

#[track_caller]
fn assert_model_catches(mutant: Mutant, shape: Shape) {
    let failures = explore(shape, move || switch_to(Some(mutant))).failures;
    assert!(failures.iter().any(|failure| failure.starts_with("broken")), "{mutant:?} survived: {failures:?}");
    println!("{mutant:?}: {}", failures[0]);
}

#[test]
fn two_watchdog_timeouts_for_three() {
    assert_model_catches(Mutant::TwoTimeouts, Shape::NewCoordinator);
    assert_simulation_catches(Mutant::TwoTimeouts, Promise::OneWriter);
}

#[test]
fn a_minority_for_a_majority() {
    assert_model_catches(Mutant::Minority, Shape::NewCoordinator);
    assert_simulation_catches(Mutant::Minority, Promise::OneWriter);
}

/// The witnesses that keep the node alive also hear it, so there is no proof. Its sound watchdog gets the blame.
#[test]
fn no_witness_revocation() {
    assert_simulation_catches(Mutant::NoWitnessRevocation, Promise::NoHarm);
}

#[test]
fn acknowledging_terms_on_receipt() {
    assert_simulation_catches(Mutant::AcknowledgeOnReceipt, Promise::OneWriter);
}

#[test]
fn no_mark() {
    assert_model_catches(Mutant::NoMark, Shape::ReleaseWithoutGate);
    assert_simulation_catches(Mutant::NoMark, Promise::OneWriter);
}

#[test]
fn no_confirmation_before_a_write() {
    assert_simulation_catches(Mutant::NoConfirmation, Promise::QuorumDecides);
}

#[test]
fn strict_turned_off() {
    assert_model_catches(Mutant::NotStrict, Shape::ReleaseWithoutGate);
    assert_simulation_catches(Mutant::NotStrict, Promise::OneWriter);
}

#[test]
fn a_gate_that_a_later_boot_contradicts() {
    assert_simulation_catches(Mutant::GateUncontradicted, Promise::OneWriter);
}

#[test]
fn late_pods_with_no_evidence() {
    assert_simulation_catches(Mutant::LatePodsUnproved, Promise::OneWriter);
}

#[test]
fn a_lease_that_a_later_boot_may_hold() {
    assert_simulation_catches(Mutant::LeaseOnProofAlone, Promise::OneWriter);
}

#[test]
fn a_lease_that_the_next_pod_of_that_name_may_hold() {
    assert_simulation_catches(Mutant::LeaseOfNamesake, Promise::OneWriter);
}

#[test]
fn a_proof_of_a_node_that_is_heard() {
    assert_simulation_catches(Mutant::Deaf, Promise::OneWriter);
}

#[test]
fn an_identity_that_two_nodes_share() {
    assert_simulation_catches(Mutant::SharedIdentity, Promise::NoHarm);
}

#[test]
fn switching_whichever_instance_has_the_name() {
    assert_simulation_catches(Mutant::AnyInstance, Promise::NoHarm);
}

#[test]
fn binding_a_level_to_a_successor() {
    assert_simulation_catches(Mutant::SuccessorSeenOn, Promise::NoHarm);
}

#[test]
fn an_instance_that_has_gone_for_evidence() {
    assert_simulation_catches(Mutant::GoneIsEvidence, Promise::OneWriter);
}

#[test]
fn no_time_to_boot() {
    assert_simulation_catches(Mutant::NoTimeToBoot, Promise::NoHarm);
}

#[test]
fn each_node_taken_to_have_failed_alone() {
    assert_simulation_catches(Mutant::NoCommonEvents, Promise::NoHarm);
}

#[test]
fn a_coordinator_that_takes_the_quorum_with_it_at_once() {
    assert_simulation_catches(Mutant::AbruptStop, Promise::NoHarm);
}

#[test]
fn the_gate_of_an_instance_that_may_be_made_anew() {
    assert_simulation_catches(Mutant::GateOfSuccessor, Promise::OneWriter);
}

#[test]
fn a_leader_that_never_hands_over() {
    assert_simulation_catches(Mutant::NoHandover, Promise::ItFinishes);
}

#[test]
fn a_missing_kubeconfig_for_a_missing_kubernetes() {
    assert_simulation_catches(Mutant::OwnKubeconfig, Promise::ItFinishes);
}

#[test]
fn a_box_that_goes_on_in_a_boot_that_was_never_admitted() {
    assert_model_catches(Mutant::FreshBootGoesOn, Shape::Pair);
    assert_seeds_catch(pair::run, Mutant::FreshBootGoesOn, Promise::QuorumDecides);
}

#[test]
fn a_right_that_is_not_committed() {
    assert_model_catches(Mutant::UncommittedRight, Shape::Pair);
}

#[test]
fn a_right_that_the_tail_of_the_log_takes_away() {
    assert_model_catches(Mutant::TailUnread, Shape::Pair);
}

#[test]
fn a_peers_silence_for_a_reading() {
    assert_seeds_catch(pair::run, Mutant::NoReading, Promise::QuorumDecides);
}

#[test]
fn both_boxes_in_the_same_turn() {
    assert_seeds_catch(pair::run, Mutant::NoTurns, Promise::NoHarm);
}

#[test]
fn a_vote_before_etcd_has_caught_up() {
    assert_seeds_catch(pair::run, Mutant::VoteBeforeEtcd, Promise::ItFinishes);
}
