//! What a leader proposes, given a log that was written by hand.

use std::time::Duration;

use picket_core::{
    coordinator::Coordinator,
    grantor::Revocations,
    leader::{Effect, Leader, Reply, Setup},
    message::{Admission, Claim, Heartbeat, Report},
    names::{CoordinatorId, Nonce},
    power::{Belonging, Power, Reading, Switch},
    state::{Change, Command, Incarnation, Kind, Phase},
    time::{Instant, WallTime},
};

use crate::transcript::{CLUSTER, Log, WITH_BMC, member, name};

const STEP: Duration = Duration::from_millis(50);

/// A new leader with no Kubernetes. All that it proposes is committed, and every device reads on.
struct Office {
    log: Log,
    me: Coordinator,
    leader: Leader,
    now: Instant,
    switched: Vec<Switch>,
}

impl Office {
    fn new(log: Log) -> Self {
        let now = Instant(1);
        let mut me = Coordinator::new(CoordinatorId(1), Nonce(1), Revocations::default(), now);
        me.state = log.state.clone();
        let leader = Leader::new(Setup { term: 1, cluster: CLUSTER, kubernetes: false });
        Self { log, me, leader, now, switched: Vec::new() }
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
                    Effect::Propose(proposal) => Reply::Proposed(Some(self.log.commit(proposal.command))),
                    Effect::Read { .. } => Reply::Read(Ok(Reading { power: Power::On, belonging: Belonging::Matches })),
                    Effect::Switch { switch, .. } => {
                        self.switched.push(switch);
                        continue;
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
