//! Leading from where the work can be done.
//!
//! A leader hands over to a coordinator that can do all that it can, and more. Where each can do something that the
//! other cannot, it hands over only for work that is waiting, and the two take turns if both have some.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::Level;

use super::{Effect, Leader, Nodes, Pending, View, queries::Presence};
use crate::{
    message::Member,
    mutant::Mutant,
    names::{CoordinatorId, Epoch, Name},
    reach::{Ability, Reach},
    state::Guard,
    time::Instant,
};

/// Long enough for a fence, its release, and the minute for which the out-of-service taint stands.
const TURN: Duration = Duration::from_secs(90);
/// Each want makes every coordinator read a device.
const MOST_WANTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Handover {
    pub wants: Vec<Ability>,
    due: Instant,
    /// Since when each other coordinator has had each of its advantages.
    advantages: BTreeMap<(CoordinatorId, Advantage), Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Advantage {
    Ability(Ability),
    Claim(Name),
}

/// What waits for a leader that can do it.
struct Work {
    in_kubernetes: bool,
    for_devices: BTreeSet<Ability>,
    /// This leader counts no silence, so whichever node it does not hear may be what keeps it from a fence.
    mass_silence: bool,
}

impl Work {
    fn of(view: View, nodes: &Nodes) -> Self {
        let mut work =
            Self { in_kubernetes: false, for_devices: BTreeSet::new(), mass_silence: view.observer.mass_silence() };
        for (_, node) in nodes.iter().filter(|(_, node)| !node.is_retired()) {
            let current = &node.current;
            work.in_kubernetes |= node.release_step().is_some();
            let awaits_evidence = current.release_stage().is_some_and(|stage| stage.is_pending());
            let to_switch_on =
                current.power_on.is_some() || !current.switched_off().is_empty() && !current.is_left_off();
            let unseen = current.is_running() && current.seen_on.is_empty();
            let is_needed = |level: &Level| {
                current.awaits_proof() || to_switch_on || unseen || awaits_evidence && node.trusts(&level.id())
            };
            let needed = (0..).zip(&node.settings.fence).filter(|(_, level)| is_needed(level));
            work.for_devices.extend(needed.map(|(place, _)| Ability::Use(current.epoch, place)));
        }
        work
    }

    /// `holder` is the reach of the one that has the advantage.
    fn needs(&self, advantage: &Advantage, holder: &Reach) -> bool {
        match advantage {
            Advantage::Ability(Ability::Kubernetes) => self.in_kubernetes,
            Advantage::Ability(Ability::Hear(epoch)) => self.mass_silence || holder.calls.contains(epoch),
            Advantage::Ability(device @ Ability::Use(..)) => self.for_devices.contains(device),
            Advantage::Claim(_) => true,
        }
    }
}

/// What `one` is not known to lack, and `other` is.
fn advantages<'a>(one: &'a Reach, other: &'a Reach) -> impl Iterator<Item = Advantage> {
    let abilities = other.lacks.difference(&one.lacks).copied().map(Advantage::Ability);
    abilities.chain(one.claims.difference(&other.claims).cloned().map(Advantage::Claim))
}

impl Leader {
    pub(super) fn consider_handover(&mut self, view: View, nodes: &Nodes) {
        if view.now < self.handover.due {
            return;
        }
        self.handover.due = view.now + view.timing.heartbeat;
        let (mine, work) = (view.me.reach(), Work::of(view, nodes));
        let mut wants: Vec<_> = mine.lacks.iter().copied().filter(|lack| !matches!(lack, Ability::Hear(_))).collect();
        wants.sort_by_key(|&lack| !work.needs(&Advantage::Ability(lack), mine));
        wants.truncate(MOST_WANTS);
        self.handover.wants = wants;

        let before = std::mem::take(&mut self.handover.advantages);
        let is_timing = self.is_timing(nodes);
        let has_had_its_turn = !is_timing && self.began.is_some_and(|(_, at)| view.now.since(at) >= TURN);
        // A grace may be running only because this leader does not hear its node.
        let is_worth_it = |gain: &&Advantage| !is_timing || matches!(gain, Advantage::Ability(Ability::Hear(_)));
        let mut choices = Vec::new();
        for member in view.state.cluster.grantors().filter(|member| member.id != view.me.id) {
            let is_there =
                self.queries.answers(view, member) && self.queries.presence(member) == Some(Presence::Staying);
            let Some(theirs) = self.queries.reach_of(member).filter(|_| is_there) else { continue };
            let mut gains = Vec::new();
            for advantage in advantages(theirs, mine).filter(|advantage| is_shown(advantage, theirs)) {
                let key = (member.id, advantage.clone());
                let since = before.get(&key).copied().unwrap_or(view.now);
                self.handover.advantages.insert(key, since);
                gains.extend(has_lasted(view, &advantage, since).then_some(advantage));
            }
            let losses: Vec<_> = advantages(mine, theirs).collect();
            let needed = gains.iter().find(|gain| work.needs(gain, theirs));
            let is_busy = losses.iter().any(|loss| work.needs(loss, mine)) && !has_had_its_turn;
            let reason =
                if losses.is_empty() { needed.or(gains.iter().find(is_worth_it)) } else { needed.filter(|_| !is_busy) };
            choices.extend(reason.map(|reason| (theirs.lacks.len(), member, reason.clone())));
        }

        // A command that is cut short would keep the next boot out until its deadline.
        let is_switching = self.attempts.values().any(|attempts| attempts.is_running());
        let is_handing_over = self.pending.values().any(|pending| matches!(pending, Pending::HandOver));
        if let Some((_, member, reason)) = choices.into_iter().min_by_key(|(lacks, ..)| *lacks)
            && !(is_switching || is_handing_over || Mutant::NoHandover.is_on())
        {
            self.handover.advantages.clear();
            self.emit(Pending::HandOver, Effect::HandOver { to: member.id, why: explain(view, member, &reason) });
        }
    }

    /// A grace and a failure are timed from the leader's election, so neither would end if that came round again.
    fn is_timing(&self, nodes: &Nodes) -> bool {
        nodes.iter().map(|(_, node)| &node.current).any(|current| {
            let fails = current.is_live() && self.failures.contains(current.epoch) && current.held().is_none();
            fails || current.held() == Some(Guard::StartGrace) || self.is_sparing(current)
        })
    }
}

/// A device may have died since the other last tried it, as a BMC does with its machine.
fn is_shown(advantage: &Advantage, theirs: &Reach) -> bool {
    match advantage {
        Advantage::Ability(Ability::Hear(_)) | Advantage::Claim(_) => true,
        Advantage::Ability(tried) => theirs.able.contains(tried),
    }
}

/// What comes back for all comes back for one of them first.
fn has_lasted(view: View, advantage: &Advantage, since: Instant) -> bool {
    match advantage {
        Advantage::Ability(Ability::Hear(_)) | Advantage::Claim(_) => view.now.since(since) >= view.timing.silence,
        Advantage::Ability(Ability::Kubernetes) if !view.me.has_kubeconfig => true,
        Advantage::Ability(tried) => view.me.trials.failed_after(*tried, since),
    }
}

fn explain(view: View, member: &Member, advantage: &Advantage) -> String {
    let node = |epoch: &Epoch| {
        let found = view.state.nodes.iter().find(|(_, node)| node.current.epoch == *epoch);
        found.map_or("a node", |(name, _)| name.as_str())
    };
    let what = match advantage {
        Advantage::Ability(Ability::Kubernetes) => "reaches Kubernetes".to_owned(),
        Advantage::Ability(Ability::Hear(epoch)) => format!("hears {}", node(epoch)),
        Advantage::Ability(Ability::Use(epoch, _)) => format!("reaches a power device of {}", node(epoch)),
        Advantage::Claim(name) => format!("hears an agent ask for the name {name}"),
    };
    format!("{} {what}, and this coordinator does not", member.name)
}
