//! What format 1 wrote must keep opening, and keep its meaning. The files in format-1/ are never written again.

use picket_core::{
    release::Evidence,
    state::{Phase, Proof, Proposal, State, format::FormatError},
    terms::Mode,
};

use crate::transcript::name;

/// Both are stored here without their version byte. The proposals, one to a line, lead to the snapshot.
const SNAPSHOT: &str = include_str!("format-1/snapshot.json");
const PROPOSALS: &str = include_str!("format-1/proposals.jsonl");

fn stored(json: &str) -> Vec<u8> {
    [&[1], json.as_bytes()].concat()
}

#[test]
fn a_snapshot_opens() {
    let state = State::from_bytes(&stored(SNAPSHOT)).unwrap();
    let (a, b) = (&state.nodes[&name("a")], &state.nodes[&name("b")]);
    assert_eq!((a.current.terms.mode, a.current.terms.witnesses.len()), (Mode::Lease, 3));
    assert_eq!(a.settings.fence[0].key(), "ipmi a-bmc:623");
    assert_eq!(b.past[0].phase, Phase::Released);
    assert_eq!(b.past[0].fence.as_ref().unwrap().proof, Proof::Power { level: "ipmi b-bmc:623".into() });
    assert_eq!(b.past[0].release.as_ref().unwrap().evidence, Evidence::BootGate);
    assert_eq!(State::from_bytes(&state.to_bytes()).unwrap(), state);
}

#[test]
fn a_log_replays_to_its_snapshot() {
    let mut state = State::default();
    for (index, line) in (1..).zip(PROPOSALS.lines()) {
        let outcome = state.apply(index, 1, Proposal::from_bytes(&stored(line)).unwrap());
        assert_eq!(outcome, Ok(index), "{line}");
    }
    let snapshot = State::from_bytes(&stored(SNAPSHOT)).unwrap();
    // The wording of events is free to change.
    let events = |state: &State| state.history.after(0).map(|it| (it.kind, it.value.clone())).collect::<Vec<_>>();
    assert_eq!(events(&state), events(&snapshot));
    assert_eq!(State { history: snapshot.history.clone(), ..state }, snapshot);
}

#[test]
fn other_formats_and_damage_are_refused() {
    assert!(matches!(State::from_bytes(&[2, b'{', b'}']), Err(FormatError::Version(2))));
    assert!(matches!(State::from_bytes(&[]), Err(FormatError::Empty)));
    assert!(matches!(State::from_bytes(&stored(&SNAPSHOT[..SNAPSHOT.len() / 2])), Err(FormatError::Content(_))));
}
