//! Watching the Nodes, and showing that the API takes writes: the leader's second opinion.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::Event,
};
use picket_core::{
    leader::{NodeCondition, Sighting},
    names::Name,
    state::Description,
};
use serde_json::json;
use tokio::{sync::Notify, time::timeout};

use super::{
    MANAGER, Reign,
    condition::{self, Condition},
    explain,
    follow::follow,
    hosts::Host,
    views,
};

/// The Lease that the leader renews. Nothing reads it.
const LEASE: (&str, &str) = ("kube-system", "picket");
const WRITE_EVERY: Duration = Duration::from_secs(2);
/// A kubelet's own writes are in trouble too when one takes longer than this.
const SLOW_WRITE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Nodes {
    known: Mutex<Known>,
    /// A Node changed in a way that may call for a write to it.
    pub changed: Notify,
    /// The Nodes were listed again, so etcd may have been restored.
    pub relisted: Notify,
}

#[derive(Default)]
pub(super) struct Known {
    pub nodes: BTreeMap<Name, Seen>,
    /// The watch is running.
    pub current: bool,
    pub lists: u64,
}

/// The few hundred bytes that are kept of a Node.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    description: Description,
    pub readiness: NodeCondition,
    pub boot_id: Option<String>,
    pub tainted: bool,
    pub condition: Option<Condition>,
    pub version: String,
    pub host: Host,
}

impl Seen {
    pub fn is_ready(&self) -> bool {
        self.readiness == NodeCondition::Ready
    }
}

impl Nodes {
    pub fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("nothing panics under this lock")
    }

    /// It never returns.
    pub async fn watch(&self, reign: &Reign, client: &Client) {
        let mut listed = BTreeSet::new();
        let name = |node: &Node| node.name_any().parse::<Name>().ok();
        let take = |event: Option<Event<Node>>| {
            let sighting = match event {
                None | Some(Event::Init) => {
                    listed.clear();
                    self.known().current = false;
                    Some(Sighting::Writable(false))
                }
                Some(Event::InitApply(node)) => name(&node).and_then(|name| {
                    listed.insert(name.clone());
                    self.see(name, node)
                }),
                Some(Event::InitDone) => {
                    let mut known = self.known();
                    known.nodes.retain(|name, _| listed.contains(name));
                    (known.current, known.lists) = (true, known.lists + 1);
                    self.changed.notify_one();
                    self.relisted.notify_one();
                    Some(Sighting::Listed(std::mem::take(&mut listed).into_iter().collect()))
                }
                Some(Event::Apply(node)) => name(&node).and_then(|name| self.see(name, node)),
                Some(Event::Delete(node)) => name(&node).map(|name| {
                    self.known().nodes.remove(&name);
                    Sighting::NodeGone(name)
                }),
            };
            if let Some(sighting) = sighting {
                reign.engine.sight(reign.term, sighting);
            }
        };
        follow(Api::all(client.clone()), take).await;
    }

    /// Gives a sighting only if there is news in it.
    fn see(&self, name: Name, node: Node) -> Option<Sighting> {
        let (description, condition) = (views::description(&node), condition::of(&node));
        let readiness = views::readiness(&node);
        let host = Host::of(&name, &node);
        let view = views::node(node);
        let tainted = view.is_tainted_by_picket();
        let seen =
            Seen { description, readiness, boot_id: view.boot_id, tainted, condition, version: view.version, host };
        let before = self.known().nodes.insert(name.clone(), seen.clone());
        if before.is_some_and(|before| Seen { version: seen.version.clone(), ..before } == seen) {
            return None;
        }
        self.changed.notify_one();
        Some(Sighting::Node { name, description: seen.description, condition: readiness, boot_id: seen.boot_id })
    }

    /// It never returns.
    pub async fn prove_writable(&self, reign: &Reign, client: &Client) {
        let leases = Api::<Lease>::namespaced(client.clone(), LEASE.0);
        let mut before = Ok(());
        loop {
            // The time makes it a real write: the server skips one that changes nothing.
            let spec = json!({"holderIdentity": reign.engine.name(), "renewTime": MicroTime(jiff::Timestamp::now())});
            let lease = Patch::Apply(json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE.1}, "spec": spec,
            }));
            let write = timeout(SLOW_WRITE, leases.patch(LEASE.1, &PatchParams::apply(MANAGER).force(), &lease)).await;
            let write =
                write.map_err(|_| "it is too slow".to_owned()).and_then(|write| write.map(drop).map_err(explain));
            match &write {
                _ if write == before => {}
                Err(why) => tracing::warn!("Kubernetes takes no writes, so NotReady does not count: {why}"),
                Ok(()) => tracing::info!("Kubernetes takes writes again"),
            }
            let watching = self.known().current;
            reign.engine.sight(reign.term, Sighting::Writable(write.is_ok() && watching));
            before = write;
            tokio::time::sleep(WRITE_EVERY).await;
        }
    }
}
