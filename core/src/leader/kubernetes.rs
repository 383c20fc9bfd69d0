//! What the leader has seen of Kubernetes.

use std::{collections::BTreeMap, time::Duration};

use super::{Leader, Sighting};
use crate::{
    names::Name,
    state::{Description, Node},
    time::Instant,
};

/// A write shows that the API works for this long.
const WRITE_COUNTS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Kubernetes {
    /// With the time since which each has not been Ready.
    nodes: BTreeMap<Name, (Description, Option<Instant>)>,
    listed: bool,
    /// The first and the last of an unbroken run of writes.
    writable: Option<(Instant, Instant)>,
    reached: Option<Instant>,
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

    /// Counts only while the API takes writes. Otherwise a kubelet could not say that it is Ready either.
    pub fn not_ready_for(&self, name: &Name, now: Instant) -> Option<Duration> {
        let (first, last) = self.writable.filter(|&(_, last)| now.since(last) < WRITE_COUNTS)?;
        Some(last.since(self.nodes.get(name)?.1?.max(first)))
    }

    /// The Node's description, if it differs from what the log remembers.
    pub fn news_of(&self, name: &Name, node: &Node) -> Option<Description> {
        match self.nodes.get(name) {
            Some((description, _)) => (*description != node.description).then(|| description.clone()),
            None => (self.listed && !node.description.gone).then(|| Description {
                gone: true,
                excluded: None,
                ..node.description.clone()
            }),
        }
    }
}

impl Leader {
    pub fn sight(&mut self, sighting: Sighting, now: Instant) {
        let seen = &mut self.kubernetes;
        match sighting {
            Sighting::Node { name, description, ready } => {
                let since = seen.nodes.get(&name).and_then(|(_, since)| *since);
                self.releases.nudge(&name);
                seen.nodes.insert(name, (description, (!ready).then(|| since.unwrap_or(now))));
            }
            Sighting::NodeGone(name) => {
                seen.nodes.remove(&name);
            }
            Sighting::Listed(mut names) => {
                names.sort();
                seen.nodes.retain(|name, _| names.binary_search(name).is_ok());
                seen.listed = true;
            }
            Sighting::Writable(true) => {
                let unbroken = seen.writable.filter(|&(_, last)| now.since(last) < WRITE_COUNTS);
                seen.writable = Some((unbroken.map_or(now, |(first, _)| first), now));
                seen.reached(now);
            }
            Sighting::Writable(false) => seen.writable = None,
        }
    }
}
