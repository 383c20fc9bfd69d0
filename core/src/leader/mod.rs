//! What only the leader does: it admits, offers terms, condemns, proves and releases.
//!
//! A leader holds nothing that its successor needs. Each step compares the state with what it has observed and asks
//! for whatever is missing, so a new leader resumes any fence from the log.

mod admit;
mod decide;
mod devices;
mod effect;
mod inquiries;
mod kubernetes;
mod panel;
mod power;
mod prove;
mod release;
mod silence;
mod upkeep;

use std::{collections::BTreeMap, time::Duration};

pub use self::effect::{Device, Effect, Reply, Sighting, Ticket};
use self::{devices::Devices, inquiries::Inquiries, kubernetes::Kubernetes, power::Attempts, release::Releases};
use crate::{
    coordinator::Coordinator,
    message::{Member, Peer},
    names::{ClusterId, CoordinatorId, Epoch, Name},
    observer::Observer,
    power::Switch,
    spec::Timing,
    state::{Change, Command, Node, Outcome, Phase, Proposal, State},
    time::{Instant, LogTime, WallTime},
};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub term: u64,
    /// Random. It names the cluster if this is its first leader.
    pub cluster: ClusterId,
    pub kubernetes: bool,
}

#[derive(Clone, Debug)]
pub struct Leader {
    setup: Setup,
    /// The log's clock, and this machine's, when this leader's first entry had been applied.
    began: Option<(LogTime, Instant)>,
    voters: Vec<Member>,
    panel_due: Instant,
    tickets: u64,
    pending: BTreeMap<Ticket, Pending>,
    effects: Vec<(Ticket, Effect)>,
    /// Each node, and the cluster (`None`), has one proposal in flight at most. The value is when it may have the next.
    busy: BTreeMap<Option<Name>, Instant>,
    inquiries: Inquiries,
    devices: Devices,
    attempts: BTreeMap<Epoch, Attempts>,
    releases: Releases,
    kubernetes: Kubernetes,
    /// For each condemned incarnation, when this leader first saw each of its witnesses fenced.
    fenced_witnesses: BTreeMap<Epoch, BTreeMap<Name, Instant>>,
}

#[derive(Clone, Debug)]
enum Pending {
    Lead,
    Proposal(Vec<Option<Name>>),
    BeginPower { epoch: Epoch, device: Device, switch: Switch },
    Inquiry(Peer),
    Read { epoch: Epoch, key: String },
    Switch { epoch: Epoch, action: u64 },
    Release(Name),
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

const NEVER: Instant = Instant(u64::MAX);
/// After a proposal that failed or was refused.
const RETRY: Duration = Duration::from_millis(100);

impl Leader {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            began: None,
            voters: Vec::new(),
            panel_due: Instant(0),
            tickets: 0,
            pending: BTreeMap::new(),
            effects: Vec::new(),
            busy: BTreeMap::new(),
            inquiries: Inquiries::default(),
            devices: Devices::default(),
            attempts: BTreeMap::new(),
            releases: Releases::default(),
            kubernetes: Kubernetes::default(),
            fenced_witnesses: BTreeMap::new(),
        }
    }

    pub fn term(&self) -> u64 {
        self.setup.term
    }

    /// Raft's voters, which the state follows.
    pub fn set_voters(&mut self, mut voters: Vec<Member>) {
        voters.sort_by_key(|member| member.id);
        self.voters = voters;
    }

    /// `None` until this leader has applied all that its predecessors committed.
    pub fn clock(&self, now: Instant) -> Option<LogTime> {
        self.began.map(|(clock, at)| clock + now.since(at))
    }

    /// Wraps a command for the log. An operator's commands go this way too.
    pub fn proposal(&self, command: Command, now: Instant, time: WallTime) -> Proposal {
        Proposal { term: self.setup.term, clock: self.clock(now).unwrap_or_default(), time, command }
    }

    /// Due after each [`Coordinator::tick`], and worth doing, after another tick, soon after each reply.
    pub fn step(&mut self, me: &Coordinator, now: Instant, time: WallTime) -> Vec<(Ticket, Effect)> {
        self.busy.retain(|_, until| now < *until);
        if let Some(view) = self.view(me, now, time) {
            self.look_after_cluster(view);
            self.admit(view);
            self.decide(view);
            for (name, node) in &view.state.nodes {
                if !self.is_busy(name) {
                    self.look_after_node(view, name, node);
                }
            }
            self.inquire(view);
            self.forget_ended(view);
        } else if self.busy.is_empty() {
            self.busy.insert(None, NEVER);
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
    fn look_after_node(&mut self, view: View, name: &Name, node: &Node) {
        let it = &node.current;
        let change = None
            .or_else(|| self.raise_alarm(view, node))
            .or_else(|| self.end_power(node).map(|change| (it.epoch, change)))
            .or_else(|| self.prove(view, node).map(|change| (it.epoch, change)))
            .or_else(|| self.release(view, name, node))
            .or_else(|| self.keep_terms(view, node).map(|change| (it.epoch, change)))
            .or_else(|| self.see_on(view, name, node).map(|change| (it.epoch, change)));
        if let Some((epoch, change)) = change {
            self.propose(view, vec![Some(name.clone())], Command::Change { node: name.clone(), epoch, change });
        } else if let Some(description) = self.kubernetes.news_of(name, node) {
            self.propose(view, vec![Some(name.clone())], Command::Describe { node: name.clone(), description });
        } else if it.phase > Phase::Admitted || it.power_on.is_some() {
            self.drive_power(view, name, node);
        }
    }

    pub fn reply(&mut self, me: &Coordinator, ticket: Ticket, reply: Reply, now: Instant) {
        match (self.pending.remove(&ticket), reply) {
            (Some(Pending::Lead), Reply::Proposed(outcome)) => {
                if let Some(Ok(_)) = outcome {
                    self.began = Some((me.state.clock, now));
                }
                self.free(None, &outcome, now);
            }
            (Some(Pending::Proposal(subjects)), Reply::Proposed(outcome)) => {
                subjects.into_iter().for_each(|subject| self.free(subject, &outcome, now));
            }
            (Some(Pending::BeginPower { epoch, device, switch }), Reply::Proposed(outcome)) => {
                self.free(Some(device.node.clone()), &outcome, now);
                self.power_begun(epoch, device, switch, outcome.and_then(Result::ok));
            }
            (Some(Pending::Inquiry(peer)), Reply::Testified(testimony)) => {
                self.inquiries.answered(&me.state, peer, testimony, now);
            }
            (Some(Pending::Read { epoch, key }), Reply::Read(result)) => self.devices.read(epoch, &key, result, now),
            (Some(Pending::Switch { epoch, action }), Reply::Switched(result)) => {
                self.power_returned(epoch, action, result, now);
            }
            (Some(Pending::Release(name)), Reply::Released(result)) => {
                if result.is_ok() {
                    self.kubernetes.reached(now);
                }
                self.releases.returned(&name, result, now);
            }
            _ => {}
        }
    }

    fn free(&mut self, subject: Option<Name>, outcome: &Option<Outcome>, now: Instant) {
        if let Some(Ok(_)) = outcome {
            self.busy.remove(&subject);
        } else {
            self.busy.insert(subject, now + RETRY);
        }
    }

    fn is_busy(&self, name: &Name) -> bool {
        !self.busy.is_empty() && self.busy.contains_key(&Some(name.clone()))
    }

    fn emit(&mut self, pending: Pending, effect: Effect) {
        self.tickets += 1;
        self.pending.insert(Ticket(self.tickets), pending);
        self.effects.push((Ticket(self.tickets), effect));
    }

    fn propose(&mut self, view: View, subjects: Vec<Option<Name>>, command: Command) {
        self.busy.extend(subjects.iter().map(|subject| (subject.clone(), NEVER)));
        self.emit(Pending::Proposal(subjects), Effect::Propose(self.proposal(command, view.now, view.time)));
    }

    fn raise_alarm(&self, view: View, node: &Node) -> Option<(Epoch, Change)> {
        node.incarnations().filter(|it| !it.halted && !it.forgotten).find_map(|it| {
            let proof = it.fence.as_ref()?.index;
            let contradicted = self.inquiries.contradicts(it.epoch, proof)
                || view.observer.heard(it.epoch).is_some_and(|heard| heard.contradicts() == Some(proof));
            contradicted.then_some((it.epoch, Change::Alarm { proof }))
        })
    }

    /// Drops what this leader knows of incarnations that were succeeded or dropped.
    fn forget_ended(&mut self, view: View) {
        let current =
            |name: &Name, epoch: Epoch| view.state.nodes.get(name).is_some_and(|it| it.current.epoch == epoch);
        self.devices.retain(current);
        self.attempts.retain(|&epoch, attempts| current(&attempts.node, epoch) || attempts.is_running());
        self.releases.retain(|name| view.state.nodes.contains_key(name));
        let condemned = self.inquiries.revoking();
        self.fenced_witnesses.retain(|epoch, _| condemned.contains(epoch));
    }

    /// Whether a voting coordinator answers this leader.
    pub fn answers(&self, me: &Coordinator, id: CoordinatorId, now: Instant) -> Option<bool> {
        let member = me.state.members.iter().find(|member| member.id == id)?;
        Some(id == me.id || self.inquiries.answers(self.view(me, now, WallTime::default())?, &member.name))
    }

    pub fn has_lost_kubernetes(&self, now: Instant) -> bool {
        self.setup.kubernetes && self.began.is_some_and(|(_, at)| self.kubernetes.is_lost(at, now))
    }

    /// What this node's fence or release is waiting for, if this leader knows of anything.
    pub fn obstacle(&self, name: &Name, node: &Node) -> Option<String> {
        let device = || self.devices.obstacle(node).filter(|_| node.current.phase == Phase::Condemned);
        self.releases.obstacle(name).or_else(device)
    }
}

/// Doubles from `first` with each failure, up to `longest`. Nothing gives up for good.
fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(longest)
}
