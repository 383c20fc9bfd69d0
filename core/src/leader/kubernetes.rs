//! What the leader has seen of Kubernetes.

use std::{collections::BTreeMap, time::Duration};

use super::{Leader, NodeCondition, Sighting, View};
use crate::{
    mutant::Mutant,
    names::Name,
    state::{Changed, Description, Node},
    time::Instant,
};

/// A write shows that the API works for this long.
const WRITE_COUNTS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Kubernetes {
    /// This leader has a kubeconfig.
    pub is_expected: bool,
    nodes: BTreeMap<Name, Seen>,
    listed: bool,
    /// The first and the last of an unbroken run of writes.
    writable: Option<(Instant, Instant)>,
    reached: Option<Instant>,
}

#[derive(Clone, Debug)]
struct Seen {
    description: Description,
    boot_id: Option<String>,
    not_ready_since: Option<Instant>,
    /// The kubelet's word is overwritten once it stops reporting, so this stands until the Node is Ready or has rebooted.
    shutting_down_since: Option<Instant>,
}

impl Kubernetes {
    pub fn reached(&mut self, now: Instant) {
        self.reached = Some(now);
    }

    pub fn unreached_for(&self, began: Instant, now: Instant) -> Duration {
        now.since(self.reached.unwrap_or(began))
    }

    pub fn is_lost(&self, began: Instant, now: Instant) -> bool {
        self.unreached_for(began, now) >= WRITE_COUNTS
    }

    /// The present run of writes. Without one, a Node's condition tells nothing: no kubelet could change it either.
    fn writable(&self, now: Instant) -> Option<(Instant, Instant)> {
        self.writable.filter(|&(_, last)| now.since(last) < WRITE_COUNTS)
    }

    pub fn takes_writes(&self, now: Instant) -> bool {
        self.writable(now).is_some()
    }

    pub fn not_ready_for(&self, name: &Name, now: Instant) -> Option<Duration> {
        let (first, last) = self.writable(now)?;
        Some(last.since(self.nodes.get(name)?.not_ready_since?.max(first)))
    }

    /// As it was last seen, whether or not that counts now.
    pub fn shows_not_ready(&self, name: &Name) -> bool {
        self.nodes.get(name).is_some_and(|seen| seen.not_ready_since.is_some())
    }

    pub fn shows_boot(&self, name: &Name, boot_id: &str) -> bool {
        self.nodes.get(name).is_some_and(|seen| seen.boot_id.as_deref() == Some(boot_id))
    }

    pub fn is_ready(&self, name: &Name, now: Instant) -> bool {
        self.takes_writes(now) && self.nodes.get(name).is_some_and(|seen| seen.not_ready_since.is_none())
    }

    /// What the Node shows, unless that is left over from an earlier boot.
    fn of_present_boot(&self, name: &Name, node: &Node) -> Option<&Seen> {
        let is_earlier = |boot: &String| *boot != node.current.boot_id && node.earlier_boots.contains(boot);
        self.nodes.get(name).filter(|seen| !seen.boot_id.as_ref().is_some_and(is_earlier))
    }

    pub fn has_started(&self, name: &Name, node: &Node) -> bool {
        self.of_present_boot(name, node).is_some_and(|seen| seen.not_ready_since.is_none())
    }

    pub fn shutting_down_for(&self, name: &Name, node: &Node, now: Instant) -> Option<Duration> {
        Some(now.since(self.of_present_boot(name, node)?.shutting_down_since?))
    }

    /// The Node's description, if it differs from what the log remembers.
    pub fn news_of(&self, name: &Name, node: &Node) -> Option<Description> {
        match self.nodes.get(name) {
            Some(Seen { description, .. }) => (*description != node.description).then(|| description.clone()),
            None => (self.listed && !node.description.gone).then(|| Description {
                gone: true,
                excluded: None,
                ..node.description.clone()
            }),
        }
    }
}

impl Leader {
    /// Whether the cluster has a Kubernetes, whether or not this coordinator has a kubeconfig.
    pub(super) fn has_kubernetes(&self, view: View) -> bool {
        let mut reaches = view.state.cluster.members.iter().filter_map(|member| self.queries.reach_of(member));
        let is_known = view.state.cluster.kubernetes || reaches.any(|reach| reach.has_kubeconfig);
        view.me.has_kubeconfig || is_known && !Mutant::OwnKubeconfig.is_on()
    }

    /// Format 1 cannot record that it has one, so every coordinator must have been asked.
    pub(super) fn has_no_kubernetes(&self, view: View) -> bool {
        !self.has_kubernetes(view)
            && view.state.cluster.members.iter().all(|member| self.queries.presence(member).is_some())
    }

    pub fn sight(&mut self, sighting: Sighting, now: Instant) {
        let seen = &mut self.kubernetes;
        match sighting {
            Sighting::Node { name, description, condition, boot_id } => {
                let before = seen.nodes.remove(&name).filter(|_| condition != NodeCondition::Ready);
                let not_ready_since = before.as_ref().and_then(|before| before.not_ready_since);
                let not_ready_since = not_ready_since.or((condition != NodeCondition::Ready).then_some(now));
                let shutting_down_since = before
                    .filter(|before| before.boot_id == boot_id)
                    .and_then(|before| before.shutting_down_since)
                    .or((condition == NodeCondition::ShuttingDown).then_some(now));
                self.releases.nudge(&name);
                self.agenda.due.note(&name);
                seen.nodes.insert(name, Seen { description, boot_id, not_ready_since, shutting_down_since });
            }
            Sighting::NodeGone(name) => {
                self.agenda.due.note(&name);
                seen.nodes.remove(&name);
            }
            Sighting::Listed(mut names) => {
                names.sort();
                seen.nodes.retain(|name, _| names.binary_search(name).is_ok());
                seen.listed = true;
                self.agenda.due = Changed::All;
            }
            Sighting::Writable(true) => {
                seen.writable = Some((seen.writable(now).map_or(now, |(first, _)| first), now));
                seen.reached(now);
            }
            Sighting::Writable(false) => seen.writable = None,
        }
    }
}
