//! What would come of it if some machines died now. The guards, the lease's arithmetic and the weighing of evidence
//! are asked, as a fence asks them, and the simulator checks the answers against what then happens.
//!
//! To die is to hang for good, which is the slowest way: nothing reads off by itself, and no new boot comes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::ReleaseMode;

use super::{Leader, View};
use crate::{
    coordinator::Coordinator,
    message::Member,
    names::{CoordinatorId, Name},
    pair::Turns,
    proof::lease,
    reach::Ability,
    release::evidence::{Findings, Grounds},
    rules::GuardInputs,
    state::{Guard, Node, Reason},
    terms::{GrantorId, majority},
    time::{Instant, WallTime},
};

/// What dies. A coordinator dies with the node that hosts it.
#[derive(Clone, Debug, Default)]
pub struct Loss {
    pub nodes: BTreeSet<Name>,
    pub coordinators: BTreeSet<CoordinatorId>,
    /// Their power devices go too, as with a rack's power.
    pub with_devices: bool,
}

#[derive(Clone, Debug)]
pub struct Forecast {
    pub has_quorum: bool,
    /// That is by a pair's takeover, which brings etcd back too.
    pub is_taken_over: bool,
    /// For each of the nodes that is running.
    pub nodes: BTreeMap<Name, Result<Prospect, Hindrance>>,
}

/// A node that is released with nobody's help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prospect {
    pub proof: &'static str,
    /// `None` if there is nothing to do in Kubernetes.
    pub evidence: Option<&'static str>,
    /// From its death to its proof. What a device, an election and the API take comes on top.
    pub after: Duration,
    /// How long its release then waits for a new boot, before it is switched off for evidence.
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hindrance {
    #[error("the coordinators that are left have no quorum")]
    NoQuorum,
    #[error("{0}")]
    Guard(Guard),
    #[error("only an operator could prove it dead: no power device of its would answer, and it is not armed")]
    NoProof,
    #[error(
        "no power device of its would answer, and a lease proof needs a majority of its witnesses and coordinators"
    )]
    TooFewGrantors,
    #[error("no coordinator that is left reaches Kubernetes, and a power device too if the release needs one")]
    NoKubernetes,
    #[error(
        "its release would wait for a new boot or `picket confirm`: no boot gate would still hold, and no power device would read off"
    )]
    NoEvidence,
}

/// Counts the cluster once, so that it can be asked about each of thousands of nodes.
pub struct Forecaster<'a> {
    leader: &'a Leader,
    view: View<'a>,
    inputs: GuardInputs,
    running: usize,
    silent: usize,
}

/// One loss, while its proofs are worked out.
struct Scene<'a> {
    loss: &'a Loss,
    survivors: Vec<&'a Member>,
    together: bool,
    /// When a pair's survivor goes on alone. Nothing is proved before that.
    takeover: Option<Duration>,
    proofs: BTreeMap<&'a Name, (Duration, &'static str)>,
}

impl Leader {
    /// `None` while this leader is too new to know who answers.
    pub fn forecaster<'a>(&'a self, me: &'a Coordinator, now: Instant) -> Option<Forecaster<'a>> {
        let view = self.view(me, now, WallTime::default()).filter(|view| self.has_asked(*view))?;
        let running = || view.state.nodes.values().filter(|node| is_running(node));
        let silent = running().filter(|node| view.is_quiet(&node.current)).count();
        let inputs = GuardInputs::count(view.state, &self.health(view));
        Some(Forecaster { leader: self, view, inputs, running: running().count(), silent })
    }

    /// Whether it answers, or is a witness whose own proof stands for its revocation.
    pub(super) fn may_revoke(&self, view: View, grantor: &GrantorId) -> bool {
        match grantor {
            GrantorId::Coordinator(id) => {
                view.state.cluster.member(*id).is_some_and(|member| self.queries.answers(view, member))
            }
            GrantorId::Witness(name) => {
                view.state.nodes.get(name).is_some_and(|node| node.current.is_proved() || !view.is_quiet(&node.current))
            }
        }
    }
}

fn is_running(node: &Node) -> bool {
    node.current.is_running() && !node.is_retired()
}

impl Forecaster<'_> {
    pub fn forecast(&self, loss: &Loss) -> Forecast {
        let (view, state) = (self.view, self.view.state);
        let named = || loss.nodes.iter().filter_map(|name| Some((name, state.nodes.get(name)?)));
        let dead: Vec<_> = named().filter(|(_, node)| is_running(node)).collect();
        let survives = |member: &&Member| {
            let is_lost =
                loss.coordinators.contains(&member.id) || named().any(|(name, node)| node.hosts(name, member));
            !is_lost && self.leader.queries.answers(view, member)
        };
        let survivors: Vec<_> = state.cluster.members.iter().filter(survives).collect();
        let has_majority = survivors.len() >= majority(state.cluster.members.len());
        let takeover = named().find_map(|(_, node)| self.takeover(loss, &survivors, node)).filter(|_| !has_majority);
        let has_quorum = has_majority || takeover.is_some();

        let mut inputs = self.inputs.clone();
        dead.iter().for_each(|(name, node)| inputs.take_out(state, name, node));
        let silent = self.silent + dead.iter().filter(|(_, node)| !view.is_quiet(&node.current)).count();
        let mass_silence =
            state.spec.guards.max_unhealthy.exceeded_by(silent, self.running).then_some(Guard::MassSilence);
        let hold = |name, node| match has_quorum {
            true => mass_silence
                .or_else(|| inputs.guard(state, name, node, &Reason::Silent, view.clock))
                .map(Hindrance::Guard),
            false => Some(Hindrance::NoQuorum),
        };

        let together = dead.len() > 1 && !view.timing.start_grace.is_zero();
        let mut scene = Scene { loss, survivors, together, takeover, proofs: BTreeMap::new() };
        // The proof of a witness counts as its revocation, so one proof can make way for another.
        loop {
            let unheld = dead.iter().filter(|(name, node)| hold(name, node).is_none());
            let proofs = unheld.filter_map(|&(name, node)| Some((name, self.first_proof(&scene, node)?))).collect();
            if std::mem::replace(&mut scene.proofs, proofs) == scene.proofs {
                break;
            }
        }
        let outcome = |name, node| hold(name, node).map_or_else(|| self.release(&scene, name, node), Err);
        Forecast {
            has_quorum,
            is_taken_over: takeover.is_some(),
            nodes: dead.iter().map(|&(name, node)| (name.clone(), outcome(name, node))).collect(),
        }
    }

    /// How long a pair takes to go on without this node's box, if it does.
    fn takeover(&self, loss: &Loss, survivors: &[&Member], node: &Node) -> Option<Duration> {
        let state = self.view.state;
        let half = state.survivor_of(node)?;
        let survivor = survivors.iter().find(|member| member.name == half.coordinator)?;
        if state.cluster.pair.as_ref()?.away.is_some() {
            return Some(self.view.timing.silence);
        }
        self.level_for(loss, survivor, node)?;
        Some(Turns::of(state)?.first_of(&survivor.name))
    }

    fn can(&self, member: &Member, ability: Ability) -> bool {
        let reach = if member.id == self.view.me.id {
            Some(self.view.me.reach())
        } else {
            self.leader.queries.reach_of(member)
        };
        reach.is_none_or(|reach| !reach.lacks.contains(&ability))
    }

    /// The first trusted level that answers this coordinator.
    fn level_for(&self, loss: &Loss, member: &Member, node: &Node) -> Option<picket_spec::LevelId> {
        let levels = (0..).zip(&node.settings.fence).filter(|_| !loss.with_devices);
        let answering = levels.filter(|&(place, _)| self.can(member, Ability::Use(node.current.epoch, place)));
        answering.map(|(_, level)| level.id()).find(|level| node.trusts(level))
    }

    /// When force may be used.
    fn forced_after(&self, scene: &Scene, node: &Node) -> Duration {
        let timing = self.view.timing;
        let grace = if scene.together { timing.silence / 2 + timing.start_grace } else { Duration::ZERO };
        self.view.state.silence_of(node).max(grace).max(scene.takeover.unwrap_or_default())
    }

    fn first_proof(&self, scene: &Scene, node: &Node) -> Option<(Duration, &'static str)> {
        let has_power = scene.survivors.iter().any(|member| self.level_for(scene.loss, member, node).is_some());
        let by_power = has_power.then(|| (self.forced_after(scene, node), "power"));
        by_power
            .into_iter()
            .chain(self.lease_proof(scene, node).map(|after| (after, "lease")))
            .min_by_key(|(after, _)| *after)
    }

    fn lease_proof(&self, scene: &Scene, node: &Node) -> Option<Duration> {
        let (current, death) = (&node.current, Instant(0));
        let lives = |grantor: &GrantorId| match grantor {
            GrantorId::Coordinator(id) => scene.survivors.iter().any(|member| member.id == *id),
            GrantorId::Witness(name) => !scene.loss.nodes.contains(name) && self.leader.may_revoke(self.view, grantor),
        };
        // Within its grace it is condemned only if a majority of its witnesses says that it is silent.
        let is_borne_out = lease::stopped_by(current.in_force(), |grantor| lives(grantor).then_some(death)).is_some();
        let silent = if is_borne_out { self.view.state.silence_of(node) } else { self.forced_after(scene, node) };
        let condemned = if node.has_trusted_level() { silent } else { silent.max(current.terms.lapse()) };
        // A fenced witness counts from when the leader needs its word.
        let last_promise = |grantor: &GrantorId| match grantor {
            _ if lives(grantor) => Some(death),
            GrantorId::Witness(name) => scene.proofs.get(name).map(|&(proved, _)| death + proved.max(condemned)),
            GrantorId::Coordinator(_) => None,
        };
        let stopped = lease::stopped_by(current.in_force(), last_promise).filter(|_| node.may_have_lease_proof())?;
        Some(stopped.since(death).max(condemned))
    }

    fn release(&self, scene: &Scene, name: &Name, node: &Node) -> Result<Prospect, Hindrance> {
        let unproved = if node.may_have_lease_proof() { Hindrance::TooFewGrantors } else { Hindrance::NoProof };
        let &(after, proof) = scene.proofs.get(name).ok_or(unproved)?;
        if !self.leader.has_kubernetes(self.view) || node.settings.release == ReleaseMode::None {
            return Ok(Prospect { proof, evidence: None, after, wait: Duration::ZERO });
        }
        let timing = self.view.timing;
        // A machine that its lease has proved is left to boot, unless the power is sure to come first.
        let is_switched_off =
            proof == "power" && self.lease_proof(scene, node).is_none_or(|lease| lease > after + timing.heartbeat * 4);
        let weigh = |member: &Member| {
            let findings = Findings {
                shown_boot: Some(node.current.boot_id.clone()),
                read_off: self.level_for(scene.loss, member, node),
                // Its last echo is up to two heartbeats older than its death.
                marked_after: Some(after + timing.heartbeat * 2),
                ..Findings::default()
            };
            node.evidence(&findings, timing).ok()
        };
        let mut releasers = scene.survivors.iter().filter(|member| self.can(member, Ability::Kubernetes));
        match releasers.find_map(|member| weigh(member)) {
            Some(evidence) => {
                let waits = matches!(evidence.grounds(), Grounds::PowerOff(_)) && !is_switched_off;
                let wait = if waits { timing.start_grace } else { Duration::ZERO };
                Ok(Prospect { proof, evidence: Some(evidence.name()), after, wait })
            }
            None if scene.survivors.iter().any(|member| weigh(member).is_some()) => Err(Hindrance::NoKubernetes),
            None => Err(Hindrance::NoEvidence),
        }
    }
}
