//! What a leader proposes, given a log that was written by hand.

use std::time::Duration;

use picket_core::{
    coordinator::Coordinator,
    grantor::Revocations,
    leader::{Effect, Leader, Reply, Setup, Sighting},
    message::{Admission, Claim, Heartbeat, Peer, Report, Silence, Testimony},
    names::{ClusterId, CoordinatorId, Epoch, Nonce},
    power::{Belonging, Power, Reading, Switch},
    release::{Marked, Progress},
    state::{Change, Command, Description, Guard, Incarnation, Kind, Phase},
    terms::GrantorId,
    time::{Instant, WallTime},
};

use crate::transcript::{CLUSTER, Log, WITH_BMC, by, member, name};

const STEP: Duration = Duration::from_millis(50);

/// A new leader. All that it proposes is committed, every device reads on, and every mark finds a Node with no boot id.
struct Office {
    log: Log,
    me: Coordinator,
    leader: Leader,
    now: Instant,
    switched: Vec<Switch>,
    /// Whether `c2` answers, and says that it has just heard whoever is asked about.
    second_hears: bool,
}

impl Office {
    fn new(log: Log) -> Self {
        Self::with(log, false)
    }

    fn with(log: Log, kubernetes: bool) -> Self {
        let now = Instant(1);
        let mut me = Coordinator::new(CoordinatorId(1), Nonce(1), Revocations::default(), now);
        me.state = log.state.clone();
        let leader = Leader::new(Setup { term: 1, cluster: CLUSTER, kubernetes });
        Self { log, me, leader, now, switched: Vec::new(), second_hears: false }
    }

    fn hear(&mut self, node: &str, claim: Option<Claim>) {
        let Incarnation { epoch, nonce, .. } = *self.log.it(node);
        let admission = claim.is_none().then_some(Admission { cluster: CLUSTER, epoch, nonce });
        let report = Some(Report { heartbeat: self.log.state.spec.timing.heartbeat, ..Report::default() });
        self.me.heartbeat(&name(node), Heartbeat { sent: self.now, admission, claim, echo: None, report }, self.now);
    }

    /// While these nodes heartbeat.
    fn lead(&mut self, millis: u128, nodes: &[&str]) {
        for _ in 0..millis / STEP.as_millis() {
            self.now = self.now + STEP;
            nodes.iter().for_each(|node| self.hear(node, None));
            self.me.tick(self.now);
            for (ticket, effect) in self.leader.step(&self.me, self.now, WallTime(0)) {
                let reply = match effect {
                    Effect::Propose(proposal) => Reply::Proposed(Some({
                        self.log.clock = self.log.clock.max(proposal.clock);
                        self.log.commit(proposal.command)
                    })),
                    Effect::Read { .. } => Reply::Read(Ok(Reading { power: Power::On, belonging: Belonging::Matches })),
                    Effect::Switch { switch, .. } => {
                        self.switched.push(switch);
                        continue;
                    }
                    Effect::Release { .. } => {
                        Reply::Released(Ok(Progress::Marked(Marked { pods: Vec::new(), boot_id: None, saved: None })))
                    }
                    Effect::Inquire { peer, inquiry, .. }
                        if self.second_hears && peer == Peer::Coordinator(name("c2")) =>
                    {
                        let just = Silence { ever: true, plain: STEP, counted: STEP };
                        Reply::Testified(Some(Testimony {
                            grantor: GrantorId::Coordinator(CoordinatorId(2)),
                            epoch: None,
                            heard: inquiry.about.iter().map(|&epoch| (epoch, just)).collect(),
                            revoked: Vec::new(),
                            contradicted: Vec::new(),
                        }))
                    }
                    _ => Reply::Testified(None),
                };
                self.me.state = self.log.state.clone();
                self.leader.reply(&self.me, ticket, reply, self.now);
            }
        }
    }
}

#[test]
fn with_no_kubernetes_a_fence_is_released_before_the_next_boot_is_admitted() {
    let mut log = Log::with("", &["a"]);
    log.confirm("a");
    let (seen, claim) = (log.state.history.last(), log.claim("a", "a", "boot-2"));
    let mut office = Office::new(log);
    office.hear("a", Some(claim));
    office.lead(250, &[]);
    let kinds: Vec<_> = office.log.state.history.after(seen).map(|event| event.kind).collect();
    assert_eq!(kinds, [Kind::Released, Kind::Admitted]);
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
    let mut log = Log::with("timing: {heartbeat: 1s, silence: 3s}", &["a", "b", "c", "d"]);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = Office::new(log);
    office.lead(2000, &["a", "b", "c", "d"]);
    office.lead(950, &["b", "c", "d"]);
    office.lead(10_000, &[]);
    office.lead(950, &["b", "c", "d"]);
    assert_eq!(office.log.it("a").phase, Phase::Admitted);
    office.lead(2500, &["b", "c", "d"]);
    assert_eq!(office.log.it("a").phase, Phase::Condemned, "it really is silent");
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
    assert_eq!(office.log.it("a").phase, Phase::Admitted);
    office.lead(100, &["b", "c"]);
    assert_eq!(office.log.it("a").phase, Phase::Condemned);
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
            let admitted = office.log.state.nodes.get(&name(node)).is_some_and(|it| it.current.boot_id == "boot-2");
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
    assert_eq!(office.log.it("a").phase, Phase::Admitted);
}

/// Four nodes, whose agents have all stopped cleanly. Those in `down` are NotReady.
fn after_stop_grace(down: &[&str], writable: bool, seconds: u32) -> Log {
    let nodes = ["a", "b", "c", "d"];
    let mut log = Log::with("timing: {stopGrace: 6s, unhealthyAfter: 15s}", &nodes);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    let mut office = Office::with(log, true);
    office.lead(500, &nodes);
    for node in nodes {
        office.log.change(node, Change::Stop).unwrap();
        let seen = Sighting::Node { name: name(node), description: Default::default(), ready: !down.contains(&node) };
        office.leader.sight(seen, office.now);
    }
    office.me.state = office.log.state.clone();
    for _ in 0..seconds {
        office.leader.sight(Sighting::Writable(writable), office.now);
        office.lead(1000, &[]);
    }
    office.log
}

#[test]
fn a_stopped_agent_gets_its_node_fenced_only_if_kubernetes_misses_it_too() {
    assert_eq!(after_stop_grace(&["a"], true, 10).it("a").held, Some(Guard::StopGrace));
    let log = after_stop_grace(&["a"], true, 20);
    assert_eq!(log.it("a").phase, Phase::Condemned);
    assert_eq!((log.it("b").phase, log.it("b").held), (Phase::Admitted, Some(Guard::StopGrace)));
    assert_eq!(after_stop_grace(&["a"], false, 20).it("a").held, Some(Guard::StopGrace));
    assert_eq!(after_stop_grace(&["a", "b", "c"], true, 20).it("a").held, Some(Guard::MaxUnhealthy));
}

#[test]
fn an_operators_word_is_no_evidence_once_the_machine_has_been_switched_on() {
    for confirmations in [1, 2] {
        let mut log = Log::with(WITH_BMC, &["a"]);
        (0..confirmations).for_each(|_| log.confirm("a"));
        log.change("a", Change::PowerOn { by: by() }).unwrap();
        let (level, timeout) = (log.node("a").settings.fence[0].key(), Duration::from_secs(1));
        let action = log.change("a", Change::BeginPower { switch: Switch::On, level, timeout }).unwrap();
        assert!(log.change("a", Change::Confirm { by: by() }).is_err());
        log.change("a", Change::EndPower { action, result: Ok(()) }).unwrap();
        let mut office = Office::with(log, true);
        office.lead(2000, &[]);
        assert_eq!(office.log.it("a").phase, Phase::Fenced);

        office.log.confirm("a");
        office.me.state = office.log.state.clone();
        office.lead(4000, &[]);
        assert!(office.log.it("a").phase >= Phase::Releasing);
    }
}

#[test]
fn a_node_that_only_another_coordinator_hears_is_heard() {
    for (second_hears, condemned) in [(true, false), (true, true), (false, true)] {
        let mut log = Log::with("", &["a"]);
        if condemned {
            log.force("a").unwrap();
        }
        let mut office = Office { second_hears, ..Office::new(log) };
        office.lead(3000, &[]);
        let heard = office.leader.is_heard(&office.me, office.log.it("a"), Duration::from_secs(1), office.now);
        assert_eq!(heard, second_hears);
    }
}

#[test]
fn an_instance_known_only_by_its_provider_id_is_stopped_and_then_replaced() {
    let mut log = Log::with("defaults: {afterFence: replace, fence: [{aws: {}}]}", &["a"]);
    let provider_id = Some("aws:///eu-west-1a/i-0123456789abcdef0".into());
    log.describe("a", Description { provider_id, ..Description::default() });
    log.force("a").unwrap();
    for switch in [Switch::Off, Switch::Replace] {
        let mut office = Office::new(log);
        office.lead(1000, &[]);
        assert_eq!(office.switched, [switch]);
        log = office.log;
        let action = log.node("a").actions[0].clone();
        assert!(action.level.contains("i-0123456789abcdef0"), "{action:?}");
        log.change("a", Change::EndPower { action: action.id, result: Ok(()) }).unwrap();
    }
    let mut office = Office::new(log);
    office.lead(1000, &[]);
    assert_eq!((office.log.it("a").phase, office.switched), (Phase::Released, vec![]));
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
        let it = office.log.it("a");
        assert_eq!((it.boot_id.as_str(), it.stopped.is_some()), ("boot-2", stopping));
    }
}
