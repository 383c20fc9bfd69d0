//! What only the leader does: it admits, offers terms, condemns, proves and releases.
//!
//! A leader holds nothing that its successor needs. Each step compares the state with what it has observed and asks
//! for whatever is missing, so a new leader resumes any fence from the log.

mod admit;
mod agenda;
mod decide;
mod devices;
mod effect;
mod evidence;
mod forecast;
mod grace;
mod handover;
mod health;
mod kubernetes;
mod leases;
mod lone_words;
mod orders;
mod panel;
mod power;
mod proposing;
mod prove;
mod queries;
mod quorum;
mod release;
mod renaming;
mod restarts;
mod silence;
mod succession;
mod upkeep;
mod waiting;

use std::{collections::BTreeMap, time::Duration};

use picket_spec::{LevelId, Timing};

use self::{
    agenda::{Agenda, Nodes},
    devices::Devices,
    grace::Graces,
    handover::Handover,
    health::Failures,
    kubernetes::Kubernetes,
    leases::Leases,
    power::Attempts,
    proposing::{Proposing, Topic},
    queries::PeerQueries,
    release::Releases,
};
pub use self::{
    effect::{Device, Effect, NodeCondition, Reply, Sighting, Ticket},
    forecast::{Forecast, Forecaster, Hindrance, Loss, Prospect},
    proposing::Refused,
};
use crate::{
    coordinator::Coordinator,
    message::{Member, Peer},
    names::{ClusterId, CoordinatorId, Epoch, Name},
    observer::Observer,
    power::Switch,
    rules::{Change, Command, Proposal},
    state::{Incarnation, Node, State},
    time::{Instant, LogTime, WallTime},
    version::Build,
};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub term: u64,
    /// Random. It names the cluster if this is its first leader.
    pub cluster: ClusterId,
}

#[derive(Clone, Debug)]
pub struct Leader {
    setup: Setup,
    /// The log's clock, and this machine's, when this leader's first entry had been applied.
    began: Option<(LogTime, Instant)>,
    voters: Vec<Member>,
    has_learners: bool,
    agenda: Agenda,
    panel_due: Instant,
    devices_due: Instant,
    tickets: u64,
    pending: BTreeMap<Ticket, Pending>,
    effects: Vec<(Ticket, Effect)>,
    proposing: Proposing,
    queries: PeerQueries,
    devices: Devices,
    attempts: BTreeMap<Epoch, Attempts>,
    releases: Releases,
    leases: Leases,
    kubernetes: Kubernetes,
    graces: Graces,
    failures: Failures,
    handover: Handover,
    /// For each silent incarnation whose machine is heard under another name, that name.
    renamed: BTreeMap<Epoch, Name>,
    /// For each condemned incarnation, when this leader first saw each of its witnesses fenced.
    fenced_witnesses: BTreeMap<Epoch, BTreeMap<Name, Instant>>,
    /// For each incarnation that should have stopped, since when it has been heard without a break.
    still_heard: BTreeMap<Epoch, Instant>,
}

#[derive(Clone, Debug)]
enum Pending {
    Lead,
    Proposal(Vec<Topic>),
    BeginPower { epoch: Epoch, device: Device, switch: Switch },
    Query(Peer),
    Read { epoch: Epoch, level: LevelId },
    Switch { epoch: Epoch, action: u64, level: LevelId },
    Release(Name),
    Leases(Epoch),
    HandOver,
}

/// What one step sees.
#[derive(Clone, Copy)]
struct View<'a> {
    me: &'a Coordinator,
    state: &'a State,
    observer: &'a Observer,
    timing: &'a Timing,
    now: Instant,
    clock: LogTime,
    time: WallTime,
}

impl View<'_> {
    /// Whether it has missed two heartbeats.
    fn is_quiet(&self, incarnation: &Incarnation) -> bool {
        self.observer.heard(incarnation.epoch).is_none_or(|heard| heard.is_suspect(self.timing, self.now))
    }

    /// Within `silence`.
    fn was_heard_lately(&self, incarnation: &Incarnation) -> bool {
        let heard = self.observer.heard(incarnation.epoch);
        heard.is_some_and(|heard| self.now.since(heard.at) < heard.allowance(self.timing))
    }
}

impl Leader {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            began: None,
            voters: Vec::new(),
            has_learners: false,
            agenda: Agenda::default(),
            panel_due: Instant(0),
            devices_due: Instant(0),
            tickets: 0,
            pending: BTreeMap::new(),
            effects: Vec::new(),
            proposing: Proposing::default(),
            queries: PeerQueries::default(),
            devices: Devices::default(),
            attempts: BTreeMap::new(),
            releases: Releases::default(),
            leases: Leases::default(),
            kubernetes: Kubernetes::default(),
            graces: Graces::default(),
            failures: Failures::default(),
            handover: Handover::default(),
            renamed: BTreeMap::new(),
            fenced_witnesses: BTreeMap::new(),
            still_heard: BTreeMap::new(),
        }
    }

    pub fn term(&self) -> u64 {
        self.setup.term
    }

    /// Raft's voters, which the state follows, and whether any other coordinator is sent the log.
    pub fn set_members(&mut self, mut voters: Vec<Member>, has_learners: bool) {
        voters.sort_by_key(|member| member.id);
        (self.voters, self.has_learners) = (voters, has_learners);
    }

    /// `None` until this leader has applied all that its predecessors committed.
    pub fn clock(&self, now: Instant) -> Option<LogTime> {
        self.began.map(|(clock, at)| clock + now.since(at))
    }

    /// Wraps a command for the rules. An operator's commands go this way too.
    pub fn proposal(&self, command: Command, now: Instant, time: WallTime) -> Proposal {
        Proposal { term: self.setup.term, clock: self.clock(now).unwrap_or_default(), time, command }
    }

    /// Due after each [`Coordinator::tick`], and worth doing, after another tick, soon after each reply.
    pub fn step(&mut self, me: &Coordinator, now: Instant, time: WallTime) -> Vec<(Ticket, Effect)> {
        self.proposing.tick(now);
        self.kubernetes.is_expected = me.has_kubeconfig;
        if let Some(view) = self.view(me, now, time) {
            let may_arm = !self.quorum_is_ending(view);
            let nodes = self.open_agenda(view, may_arm);
            self.look_after_cluster(view, &nodes);
            self.admit(view);
            self.decide(view, &nodes);
            for (name, node) in &nodes {
                if !self.proposing.is_busy_with(name) {
                    self.look_after_node(view, name, node, may_arm);
                }
            }
            self.consider_handover(view, &nodes);
            self.query_peers(view, &nodes);
            self.forget_ended(view);
            self.close_agenda(view, &nodes);
        } else if !self.proposing.is_busy(&Topic::Cluster) {
            self.proposing.begin(Topic::Cluster);
            let proposal = self.proposal(Command::Lead { cluster: self.setup.cluster }, now, time);
            self.emit(Pending::Lead, Effect::Propose(proposal));
        }
        std::mem::take(&mut self.effects)
    }

    fn view<'a>(&self, me: &'a Coordinator, now: Instant, time: WallTime) -> Option<View<'a>> {
        let (state, observer) = (&me.state, me.observer());
        Some(View { me, state, observer, timing: &state.spec.timing, now, clock: self.clock(now)?, time })
    }

    /// The first part that has something to commit wins; the others get their turn in the next step.
    fn look_after_node(&mut self, view: View, name: &Name, node: &Node, may_arm: bool) {
        let current = &node.current;
        let recordable = |(_, change): &(Epoch, Change)| change.format() <= view.state.cluster.format;
        let of_current = |change: Option<Change>| change.map(|change| (current.epoch, change)).filter(recordable);
        let change = None
            .or_else(|| self.raise_alarm(view, node))
            .or_else(|| of_current(self.prove(view, node)))
            .or_else(|| of_current(self.prove_gone(view, name, node)))
            .or_else(|| of_current(admit::find_clone(view, name, node)))
            .or_else(|| of_current(self.retire_old_name(node)))
            .or_else(|| self.release(view, name, node).filter(recordable))
            .or_else(|| of_current(self.end_power(node)))
            .or_else(|| of_current(upkeep::record_test(view, node)))
            .or_else(|| of_current(upkeep::keep_terms(view, node, may_arm)))
            .or_else(|| of_current(self.see_on(view, name, node)));
        if let Some((epoch, change)) = change {
            self.propose(view, vec![Topic::Node(name.clone())], Command::Change { node: name.clone(), epoch, change });
        } else if let Some(description) = self.kubernetes.news_of(name, node) {
            self.propose(view, vec![Topic::Node(name.clone())], Command::Describe { node: name.clone(), description });
        } else if current.awaits_proof() || current.fence().is_some() || current.power_on.is_some() {
            self.drive_power(view, name, node);
        }
    }

    pub fn reply(&mut self, me: &Coordinator, ticket: Ticket, reply: Reply, now: Instant) {
        match (self.pending.remove(&ticket), reply) {
            (Some(Pending::Lead), Reply::Proposed(outcome)) => {
                if let Some(Ok(_)) = outcome {
                    self.began = Some((me.state.clock, now));
                }
                self.proposing.end(Topic::Cluster, &outcome, now);
            }
            (Some(Pending::Proposal(topics)), Reply::Proposed(outcome)) => {
                topics.into_iter().for_each(|topic| self.proposing.end(topic, &outcome, now));
            }
            (Some(Pending::BeginPower { epoch, device, switch }), Reply::Proposed(outcome)) => {
                self.proposing.end(Topic::Node(device.node.clone()), &outcome, now);
                self.power_begun(epoch, device, switch, outcome.and_then(Result::ok));
            }
            (Some(Pending::Query(peer)), Reply::Testified(testimony)) => {
                self.queries.answered(me, peer, testimony, now);
            }
            (Some(Pending::Read { epoch, level }), Reply::Read(result)) => {
                self.graces.device_read(epoch, &level, result.is_ok(), now);
                self.devices.read(epoch, &level, result, now)
            }
            (Some(Pending::Switch { epoch, action, level }), Reply::Switched(result)) => {
                self.power_returned(epoch, action, level, result, now);
            }
            (Some(Pending::Release(name)), Reply::Released(result)) => {
                if result.is_ok() {
                    self.kubernetes.reached(now);
                }
                self.releases.returned(&name, result, self.kubernetes.takes_writes(now), now);
            }
            (Some(Pending::Leases(epoch)), Reply::Released(result)) => self.leases.returned(epoch, result, now),
            _ => {}
        }
    }

    /// The refusals since the last call, for the log. One that repeats the last about its node is left out.
    pub fn take_refusals(&mut self) -> Vec<Refused> {
        self.proposing.take_news()
    }

    fn emit(&mut self, pending: Pending, effect: Effect) {
        self.tickets += 1;
        self.pending.insert(Ticket(self.tickets), pending);
        self.effects.push((Ticket(self.tickets), effect));
    }

    fn propose(&mut self, view: View, topics: Vec<Topic>, command: Command) {
        topics.iter().for_each(|topic| self.proposing.begin(topic.clone()));
        self.emit(Pending::Proposal(topics), Effect::Propose(self.proposal(command, view.now, view.time)));
    }

    /// Drops what this leader knows of incarnations that were succeeded or dropped.
    fn forget_ended(&mut self, view: View) {
        let is_current = |name: &Name, epoch: Epoch| view.state.node_in(name, epoch).is_ok();
        // Only this has an entry for each calm node.
        if view.now >= self.devices_due {
            self.devices_due = view.now + devices::SLOW;
            self.devices.retain(is_current);
        }
        self.devices.drop_doubts();
        self.leases.retain(is_current);
        self.attempts.retain(|&epoch, attempts| is_current(&attempts.node, epoch) || attempts.is_running());
        self.releases.retain(|name| view.state.nodes.contains_key(name));
        self.fenced_witnesses.retain(|&epoch, _| self.queries.revocations(epoch).is_some());
        self.still_heard.retain(|&epoch, _| view.observer.heard(epoch).is_some());
    }

    /// Whether a voting coordinator answers this leader.
    pub fn answers(&self, me: &Coordinator, id: CoordinatorId, now: Instant) -> Option<bool> {
        Some(self.queries.answers(self.view(me, now, WallTime::default())?, me.state.cluster.member(id)?))
    }

    /// What a voting coordinator ran when it last answered this leader.
    pub fn build_of<'a>(&'a self, me: &'a Coordinator, id: CoordinatorId) -> Option<&'a Build> {
        if id == me.id { Some(&me.build) } else { self.queries.build_of(me.state.cluster.member(id)?) }
    }

    pub fn has_lost_kubernetes(&self, now: Instant) -> bool {
        self.kubernetes.is_expected && self.began.is_some_and(|(_, at)| self.kubernetes.is_lost(at, now))
    }

    /// Whether this node's release has found no evidence, and so waits for an operator or a new boot.
    pub fn lacks_evidence(&self, name: &Name) -> bool {
        self.releases.lacks_evidence(name)
    }
}

/// Doubles from `first` with each failure, up to `longest`. Nothing gives up for good.
fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(longest)
}
