//! A leader at work on a log that was written by hand.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_core::{
    coordinator::Coordinator,
    grantor::Revocations,
    leader::{Effect, Leader, Reply, Setup, Ticket},
    message::{Admission, Claim, Heartbeat, Inquiry, Peer, Report, Silence, Testimony},
    names::{CoordinatorId, Nonce},
    power::{Belonging, Power, PowerError, Reading, Switch},
    reach::Reach,
    release::{
        Marked, Progress, Step,
        leases::{Found, Held},
    },
    state::Incarnation,
    terms::GrantorId,
    time::{Instant, WallTime},
    version::Build,
};

use crate::log::{CLUSTER, Log, name};

const STEP: Duration = Duration::from_millis(50);

/// The coordinator `c1`, newly elected. All that it proposes is decided and committed at once.
pub struct Office {
    pub log: Log,
    pub me: Coordinator,
    pub leader: Leader,
    pub now: Instant,
    pub switched: Vec<Switch>,
    /// What every device reads. A command gets no answer, unless `obedient`.
    pub power: Power,
    pub obedient: bool,
    pub devices_answer: bool,
    /// Whether a lift finds the Node Ready.
    pub gets_ready: bool,
    /// The boot that a mark finds on the Node.
    pub shown_boot: Option<String>,
    pub api_is_up: bool,
    /// The Leases in a fenced node's name, and the names of those that were vacated.
    pub leases: Vec<Held>,
    pub vacated: Vec<String>,
    /// This grantor says that it has heard whoever is asked about, `heard_ago`. No other witness answers.
    pub hearer: Option<Peer>,
    pub heard_ago: Duration,
    /// How it says that node went quiet, beyond the times.
    pub account: Silence,
    /// No grantor answers.
    pub cut_off: bool,
    /// If set, readings and commands are left here for the test to answer.
    pub for_devices: Option<Vec<(Ticket, Effect)>>,
    /// These coordinators say that they are stopping, and these have been permitted to.
    pub stopping: BTreeSet<Peer>,
    pub permitted: BTreeSet<Peer>,
    /// What agents report, where that is more than their heartbeat.
    pub reports: BTreeMap<&'static str, Report>,
    /// What the other coordinators say that they can do, and to whom the leader has tried to hand over.
    pub reaches: BTreeMap<Peer, Reach>,
    pub handed_to: Vec<CoordinatorId>,
}

impl Office {
    pub fn new(log: Log) -> Self {
        Self::with(log, false)
    }

    pub fn with_kubernetes(log: Log) -> Self {
        Self::with(log, true)
    }

    fn with(log: Log, kubernetes: bool) -> Self {
        let now = Instant(1);
        let mut me = Coordinator::new(CoordinatorId(1), Nonce(1), Revocations::default(), now);
        me.state = log.state.clone();
        me.has_kubeconfig = kubernetes;
        let leader = Leader::new(Setup { term: 1, cluster: CLUSTER });
        let switched = Vec::new();
        Self {
            log,
            me,
            leader,
            now,
            switched,
            power: Power::On,
            obedient: false,
            devices_answer: true,
            gets_ready: true,
            shown_boot: None,
            api_is_up: true,
            leases: Vec::new(),
            vacated: Vec::new(),
            hearer: None,
            heard_ago: STEP,
            account: Silence::default(),
            cut_off: false,
            for_devices: None,
            stopping: BTreeSet::new(),
            permitted: BTreeSet::new(),
            reports: BTreeMap::new(),
            reaches: BTreeMap::new(),
            handed_to: Vec::new(),
        }
    }

    pub fn hear(&mut self, node: &str, claim: Option<Claim>) {
        let Incarnation { epoch, nonce, .. } = *self.log.current(node);
        let admission = claim.is_none().then_some(Admission { cluster: CLUSTER, epoch, nonce });
        let report = Some(Report {
            heartbeat: self.log.state.spec.timing.heartbeat,
            ..self.reports.get(node).cloned().unwrap_or_default()
        });
        self.me.heartbeat(&name(node), Heartbeat { sent: self.now, admission, claim, echo: None, report }, self.now);
    }

    /// While these nodes heartbeat.
    pub fn lead(&mut self, millis: u128, nodes: &[&str]) {
        for _ in 0..millis / STEP.as_millis() {
            self.now = self.now + STEP;
            self.me.state = self.log.state.clone();
            nodes.iter().for_each(|node| self.hear(node, None));
            self.me.tick(self.now);
            for (ticket, effect) in self.leader.step(&self.me, self.now, WallTime(0)) {
                if let (Some(left), Effect::Read { .. } | Effect::Switch { .. }) = (&mut self.for_devices, &effect) {
                    left.push((ticket, effect));
                    continue;
                }
                let Some(reply) = self.carry_out(effect) else { continue };
                self.me.state = self.log.state.clone();
                self.leader.reply(&self.me, ticket, reply, self.now);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Reply> {
        Some(match effect {
            Effect::Propose(proposal) => {
                self.log.clock = self.log.clock.max(proposal.clock);
                Reply::Proposed(Some(self.log.commit(proposal.command)))
            }
            Effect::Read { device, .. } if !self.devices_answer => {
                self.me.read_device(&device.node, &device.level, self.now, false);
                Reply::Read(Err(PowerError { cause: "no answer".into(), may_land: false }))
            }
            Effect::Read { .. } => Reply::Read(Ok(Reading {
                power: self.power.clone(),
                belonging: Belonging::Matches,
                identifiers: BTreeSet::new(),
            })),
            Effect::Switch { switch, .. } => {
                self.switched.push(switch);
                if !self.obedient {
                    return None;
                }
                self.power = if switch == Switch::On { Power::On } else { Power::Off };
                Reply::Switched(Ok(()))
            }
            Effect::Release { .. } if !self.api_is_up => Reply::Released(Err("connection refused".into())),
            Effect::Release { step: Step::FindLeases { .. }, .. } => Reply::Released(Ok(Progress::Found(Found {
                held: self.leases.clone(),
                boot_id: self.shown_boot.clone(),
            }))),
            Effect::Release { node, step: ref step @ Step::Vacate { ref leases, .. } } => {
                assert!(self.log.state.calls_for(&node, step));
                self.vacated.extend(leases.iter().map(|lease| lease.name.clone()));
                Reply::Released(Ok(Progress::Done))
            }
            Effect::Release { step: Step::Mark { .. }, .. } => {
                let marked = Marked { pods: Vec::new(), boot_id: self.shown_boot.clone(), saved: None };
                Reply::Released(Ok(Progress::Marked(marked)))
            }
            Effect::Release { step: Step::Lift { .. }, .. } if !self.gets_ready => {
                Reply::Released(Ok(Progress::Waiting("it is NotReady".into())))
            }
            Effect::Release { .. } => Reply::Released(Ok(Progress::Done)),
            Effect::HandOver { to, .. } => {
                self.handed_to.push(to);
                Reply::HandedOver
            }
            Effect::Inquire { peer, inquiry, .. } => {
                self.permitted.extend(inquiry.may_stop.then(|| peer.clone()));
                Reply::Testified(self.testify(&peer, &inquiry))
            }
        })
    }

    fn testify(&self, peer: &Peer, inquiry: &Inquiry) -> Option<Testimony> {
        let state = &self.log.state;
        let hears = self.hearer.as_ref() == Some(peer);
        let (grantor, epoch) = match peer {
            _ if self.cut_off => return None,
            Peer::Witness(_) if !hears => return None,
            Peer::Witness(name) => (GrantorId::Witness(name.clone()), Some(state.nodes[name].current.epoch)),
            Peer::Coordinator(name) => {
                (GrantorId::Coordinator(state.cluster.members.iter().find(|member| member.name == *name)?.id), None)
            }
        };
        let said = Silence { ever: true, plain: self.heard_ago, counted: self.heard_ago, ..self.account };
        let heard = inquiry.about.iter().filter(|_| hears).map(|&epoch| (epoch, said)).collect();
        let stopping = self.stopping.contains(peer);
        Some(Testimony {
            grantor,
            epoch,
            heard,
            revoked: Vec::new(),
            contradicted: Vec::new(),
            build: Build::this(),
            stopping,
            reach: self.reaches.get(peer).cloned(),
        })
    }
}
