//! One agent and one coordinator, with the log written by hand. The simulation, or its review, found each of these.

use std::time::Duration;

use picket_core::{
    agent::{Agent, Memory, Setup},
    coordinator::Coordinator,
    grantor::Revocations,
    message::{Claim, Facts, Peer},
    names::{CoordinatorId, Nonce},
    state::{Change, Command},
    time::Instant,
};

use crate::transcript::{Log, name};

struct Pair {
    log: Log,
    agent: Agent,
    coordinator: Coordinator,
    now: Instant,
}

/// Its bundle lists `c1` alone.
fn start(memory: Memory, now: Instant) -> Agent {
    let coordinators = vec![(name("c1"), vec!["c1:7000".into()])];
    let (machine_id, boot_id) = ("a".into(), "boot-1".into());
    Agent::new(Setup { name: name("a"), machine_id, boot_id, coordinators, facts: Facts::default() }, memory, now)
}

impl Pair {
    fn new() -> Self {
        let now = Instant(1);
        let coordinator = Coordinator::new(CoordinatorId(1), Nonce(1), Revocations::default(), now);
        Self { log: Log::with("", &[]), agent: start(Memory::blank(Nonce(10)), now), coordinator, now }
    }

    /// One heartbeat to `c1`, and its answer. Gives the claim, if it had one.
    fn beat(&mut self) -> Option<Claim> {
        self.now = self.now + Duration::from_millis(500);
        self.coordinator.state = self.log.state.clone();
        let peer = Peer::Coordinator(name("c1"));
        let (_, heartbeat) = self.agent.beat(self.now).into_iter().find(|(to, _)| *to == peer).unwrap();
        let answer = self.coordinator.heartbeat(&name("a"), heartbeat.clone(), self.now);
        self.agent.answered(&peer, answer, self.now);
        heartbeat.claim
    }

    fn admit(&mut self, claim: Claim) {
        self.log.commit(Command::Admit { node: name("a"), claim: Box::new(claim), rebooted: false }).unwrap();
        self.beat();
    }

    /// The first heartbeat learns who holds the name, and the second says so.
    fn claim(&mut self) -> Claim {
        self.beat();
        self.beat().unwrap()
    }

    fn admitted() -> Self {
        let mut pair = Self::new();
        let claim = pair.claim();
        pair.admit(claim);
        pair
    }
}

#[test]
fn a_claim_reaches_a_leader_that_the_bundle_does_not_list() {
    let mut pair = Pair::new();
    pair.beat();
    let leader = Peer::Coordinator(name("c3"));
    assert_eq!(pair.agent.peers(pair.now)[&leader], ["c3:7000"]);
    assert!(pair.agent.beat(pair.now).iter().any(|(to, heartbeat)| *to == leader && heartbeat.claim.is_some()));
}

#[test]
fn a_second_stop_does_not_rely_on_the_record_of_the_first() {
    let mut pair = Pair::admitted();
    pair.agent.stop(pair.now);
    pair.log.change("a", Change::Stop).unwrap();
    pair.beat();
    assert!(pair.agent.may_exit());

    pair.agent = start(pair.agent.memory().clone(), pair.now);
    pair.beat();
    pair.log.change("a", Change::Start).unwrap();
    pair.agent.stop(pair.now);
    assert!(!pair.agent.may_exit(), "the log says that it runs, so its silence would be condemned");
    pair.beat();
    pair.log.change("a", Change::Stop).unwrap();
    pair.beat();
    assert!(pair.agent.may_exit());
}

#[test]
fn an_agent_that_a_late_claim_displaced_claims_again() {
    let mut pair = Pair::admitted();
    let [late, own] = [20, 30].map(|nonce| {
        pair.agent = start(Memory::blank(Nonce(nonce)), pair.now);
        pair.claim()
    });
    pair.admit(own);
    pair.admit(late);
    let again = pair.claim();
    pair.admit(again);
    assert_eq!(pair.agent.admission().unwrap().nonce, pair.log.it("a").nonce);
}
