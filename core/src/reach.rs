//! What one coordinator could do if it led: which nodes it hears, which devices answer it, and whether Kubernetes does.
//!
//! A firewall, a missing secret or a missing route can keep any of these from one coordinator and not from the others.
//! The leader compares its own reach with theirs, and hands over to one that can do more.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::Level;

use crate::{
    names::{Epoch, Name},
    observer::{Heard, Observer},
    power::Identity,
    state::{Node, State},
    time::Instant,
};

/// Between trials of a device that failed or is wanted. The standing checks come sooner, and count as trials.
const DEVICE_AGAIN: Duration = Duration::from_secs(35);
/// Between trials of Kubernetes while it fails or is wanted, and otherwise.
const KUBERNETES_AGAIN: Duration = Duration::from_secs(5);
const KUBERNETES_ROUTINELY: Duration = Duration::from_secs(60);
/// A want that is not repeated lapses after this and a heartbeat.
const WANT_LAPSES: Duration = Duration::from_secs(5);
const MOST_TRIALS: usize = 8;
/// Of the calls and the claims in one report.
const MOST_LISTED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    Kubernetes,
    Hear(Epoch),
    /// The level at this place in the node's list.
    Use(Epoch, u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub has_kubeconfig: bool,
    /// What failed when it was last tried. A node that is dead is lacked by all.
    pub lacks: BTreeSet<Ability>,
    /// Of what the leader wants, that which has worked since it first asked.
    pub able: BTreeSet<Ability>,
    /// The nodes that it hears, and that have business with a leader.
    pub calls: BTreeSet<Epoch>,
    /// The names that it hears an agent ask for.
    pub claims: BTreeSet<Name>,
}

/// Something harmless to try. Its outcome goes to [`crate::coordinator::Coordinator::tried`].
#[derive(Clone, Debug)]
pub struct Trial {
    pub ability: Ability,
    /// What to read, as a standing check does. `None` for Kubernetes.
    pub device: Option<(Name, Level, Identity)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trials {
    pub reach: Reach,
    surveyed: Option<Instant>,
    spec_revision: u64,
    /// When the last trial began, and whether it worked.
    outcomes: BTreeMap<Ability, (Instant, bool)>,
    /// When each was first wanted, and last.
    wanted: BTreeMap<Ability, (Instant, Instant)>,
    running: BTreeSet<Ability>,
    pub due: Vec<Trial>,
}

impl Trials {
    pub fn want(&mut self, ability: Ability, now: Instant) {
        self.wanted.entry(ability).or_insert((now, now)).1 = now;
    }

    pub fn tried(&mut self, ability: Ability, began: Instant, worked: bool) {
        self.running.remove(&ability);
        let outcome = self.outcomes.entry(ability).or_insert((began, worked));
        *outcome = (began, worked).max(*outcome);
    }

    pub fn failed_after(&self, ability: Ability, at: Instant) -> bool {
        self.outcomes.get(&ability).is_some_and(|&(began, worked)| !worked && began > at)
    }

    /// It looks at every node, so it does so only once a heartbeat.
    pub fn survey(&mut self, state: &State, observer: &Observer, has_kubeconfig: bool, now: Instant) {
        let timing = &state.spec.timing;
        if self.surveyed.is_some_and(|at| now.since(at) < timing.heartbeat) {
            return;
        }
        self.surveyed = Some(now);
        self.wanted.retain(|_, (_, last)| now.since(*last) < WANT_LAPSES + timing.heartbeat);
        let mut before = std::mem::take(&mut self.outcomes);
        if std::mem::replace(&mut self.spec_revision, state.cluster.spec_revision) != self.spec_revision {
            before.retain(|ability, _| *ability == Ability::Kubernetes);
        }
        let claims = observer.claimants(now).map(|(name, _)| name.clone()).take(MOST_LISTED).collect();
        self.reach = Reach { has_kubeconfig, claims, ..Reach::default() };

        let ability = Ability::Kubernetes;
        if !has_kubeconfig {
            self.reach.lacks.insert(ability);
        } else if self.review(ability, before.get(&ability).copied(), now) {
            self.due.push(Trial { ability, device: None });
        }
        for (name, node) in state.nodes.iter().filter(|(_, node)| !node.is_retired()) {
            let epoch = node.current.epoch;
            let heard = observer.heard(epoch).filter(|heard| !heard.is_suspect(timing, now));
            if node.current.is_live() && heard.is_none() {
                self.reach.lacks.insert(Ability::Hear(epoch));
            } else if node.current.is_live() && self.reach.calls.len() < MOST_LISTED {
                self.reach.calls.extend(heard.filter(|heard| has_business(state, node, heard)).map(|_| epoch));
            }
            for (place, level) in (0..).zip(&node.settings.fence) {
                let ability = Ability::Use(epoch, place);
                if self.review(ability, before.get(&ability).copied(), now) {
                    let device = Some((name.clone(), level.clone(), node.current.facts.identity.clone()));
                    self.due.push(Trial { ability, device });
                }
            }
        }
    }

    /// Enters the last outcome in the reach, and says whether a trial is to begin.
    fn review(&mut self, ability: Ability, last: Option<(Instant, bool)>, now: Instant) -> bool {
        let wanted = self.wanted.get(&ability).map(|(first, _)| *first);
        let has_failed = last.is_some_and(|(_, worked)| !worked);
        let is_fresh = last.is_some_and(|(began, _)| Some(began) >= wanted);
        if has_failed {
            self.reach.lacks.insert(ability);
        } else if wanted.is_some() && is_fresh {
            self.reach.able.insert(ability);
        }
        let pause = match (ability, has_failed || wanted.is_some()) {
            (Ability::Kubernetes, true) => KUBERNETES_AGAIN,
            (Ability::Kubernetes, false) => KUBERNETES_ROUTINELY,
            (_, true) => DEVICE_AGAIN,
            (_, false) => return false,
        };
        self.outcomes.extend(last.map(|last| (ability, last)));
        let is_due = !is_fresh || last.is_some_and(|(began, _)| now.since(began) >= pause);
        is_due && self.running.len() < MOST_TRIALS && self.running.insert(ability)
    }
}

fn has_business(state: &State, node: &Node, heard: &Heard) -> bool {
    let current = &node.current;
    let has_news = heard.report().is_some_and(|report| {
        report.stopping != current.stopped().is_some() || report.failing.is_some() || report.facts.is_some()
    });
    let awaits_terms =
        || !current.settled || current.offer.is_some() || state.next_terms(node, state.wanted_mode(node)).is_some();
    has_news || current.is_running() && awaits_terms()
}
