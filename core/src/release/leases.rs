//! The leader-election Leases that a fenced node held. Whoever waits for one to expire can be told at once.
//!
//! To take a Lease from a holder that lives makes two leaders, and a later boot has the same host name as the fenced
//! one. So a Lease is read first, its holder is shown to be dead *after* that, and it is vacated only in the version
//! that was read. Any holder that has started since has changed that version.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::{join, join_all};

use super::{
    Pod, Progress,
    procedure::{Api, ApiError},
};
use crate::{mutant::Mutant, names::Name, time::WallTime};

/// A Lease that lasts for longer is somebody's lock, which may be meant to outlast a reboot.
const LONGEST: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub namespace: String,
    pub name: String,
    pub version: String,
    /// Empty if nobody holds it.
    pub holder: String,
    /// By its holder's clock.
    pub acquired: Option<WallTime>,
    /// `None` if it never expires.
    pub duration: Option<Duration>,
    /// It belongs to another object, whose controller gives it a meaning of its own.
    pub owned: bool,
}

/// A Lease whose holder can have run only on the fenced node's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub lease: Lease,
    pub by: Holder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A process with the host's name. No boot gate need hold it back.
    Host,
    /// One of these, which have the same name.
    Pods(BTreeSet<Pod>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub held: Vec<Held>,
    /// From the Node, as it was read after the Leases.
    pub boot_id: Option<String>,
}

impl Lease {
    /// Kubernetes' libraries make a holder's identity of its host name, alone or before `_` and something unique. No
    /// name of a node or a pod has that character.
    fn host_name(&self) -> Option<String> {
        let is_election = !self.owned && self.duration.is_some_and(|duration| duration <= LONGEST);
        self.holder.split('_').next().filter(|_| is_election).map(str::to_ascii_lowercase)
    }
}

impl Held {
    /// `removed` are the pods of committed releases. `is_off` is evidence, from after the Lease was read, that the
    /// machine runs nothing. `last_heard` is of the fenced boot.
    ///
    /// A Lease that was acquired after that may be a later boot's, whatever a device says. Wall clocks only ever spare one.
    pub fn is_dead(&self, removed: &[Pod], is_off: bool, last_heard: Option<WallTime>) -> bool {
        let is_removed = matches!(&self.by, Holder::Pods(pods) if pods.iter().all(|pod| removed.contains(pod)));
        is_off && self.lease.acquired <= last_heard || is_removed || Mutant::LeaseOnProofAlone.is_on()
    }
}

/// It only reads.
pub(super) async fn find(api: &impl Api, node: &Name, removed: &[Pod]) -> Result<Progress, String> {
    let failed = |why| format!("cannot tell which Leases it held: {why}");
    let (leases, bound) = join(api.leases(), api.pods(node)).await;
    let (leases, bound) = (leases.map_err(failed)?, bound.map_err(failed)?);
    let own: BTreeSet<&Pod> = bound.iter().map(|pod| &pod.id).chain(removed).collect();

    let mut held = Vec::new();
    for lease in leases {
        let Some(name) = lease.host_name() else { continue };
        let pods: BTreeSet<Pod> = own.iter().copied().filter(|pod| pod.name == name).cloned().collect();
        if name == node.as_str() {
            held.push((name, Held { lease, by: Holder::Host }));
        } else if !pods.is_empty() {
            held.push((name, Held { lease, by: Holder::Pods(pods) }));
        }
    }
    if held.is_empty() {
        return Ok(Progress::Found(Found::default()));
    }

    let names: BTreeSet<&String> = held.iter().map(|(name, _)| name).collect();
    let answers = join_all(names.iter().map(|name| is_shared(api, name, node, &own)));
    let (answers, shown) = join(answers, api.node(node)).await;
    let Some(shown) = shown.map_err(failed)? else { return Ok(Progress::Found(Found::default())) };
    let mut unshared = BTreeSet::new();
    for (name, is_shared) in names.into_iter().zip(answers) {
        if !is_shared.map_err(failed)? || Mutant::LeaseOfNamesake.is_on() {
            unshared.insert(name);
        }
    }
    let held = held.iter().filter(|(name, _)| unshared.contains(name)).map(|(_, held)| held.clone()).collect();
    Ok(Progress::Found(Found { held, boot_id: shown.boot_id }))
}

/// Whether something that may live has this name too: a StatefulSet's next pod, a pod in another namespace, or another
/// Node, as `worker-1` may be both a pod and a host.
async fn is_shared(api: &impl Api, name: &str, node: &Name, own: &BTreeSet<&Pod>) -> Result<bool, ApiError> {
    let is_another_node = match name.parse::<Name>() {
        Ok(name) => name != *node && api.node(&name).await?.is_some(),
        // There is no asking, so it may be.
        Err(_) => true,
    };
    Ok(is_another_node || api.pods_named(name).await?.iter().any(|pod| !own.contains(pod)))
}

pub(super) async fn vacate(api: &impl Api, leases: &[Lease]) -> Result<Progress, String> {
    api.confirm().await?;
    let outcomes = join_all(leases.iter().map(|lease| api.vacate(lease))).await;
    for (Lease { namespace, name, .. }, outcome) in leases.iter().zip(outcomes) {
        match outcome {
            Ok(()) | Err(ApiError::Changed) => {}
            Err(why) => return Err(format!("cannot vacate the Lease {namespace}/{name}: {why}")),
        }
    }
    Ok(Progress::Done)
}
