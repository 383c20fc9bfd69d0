//! The Nodes, as the hosts that coordinators run on.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use picket_core::names::Name;
use picket_proto::address;

use super::{Kubernetes, nodes::Nodes};
use crate::store::locked;

/// Cluster API puts this on each Node of its machines.
const MACHINE: &str = "cluster.x-k8s.io/machine";

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: Name,
    addresses: Vec<String>,
    /// It is Cluster API's, and cordoned, as it is before its machine is deleted.
    pub is_being_replaced: bool,
}

impl Host {
    pub(super) fn of(name: &Name, node: &Node) -> Self {
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        Self {
            name: name.clone(),
            addresses: addresses.map(|known| known.address.to_ascii_lowercase()).collect(),
            is_being_replaced: is_cordoned && node.annotations().contains_key(MACHINE),
        }
    }
}

pub struct Hosts(Arc<Nodes>);

impl Kubernetes {
    /// `None` unless this coordinator leads, and its watch of the Nodes is running.
    pub fn hosts(&self) -> Option<Hosts> {
        locked(&self.nodes).upgrade().filter(|nodes| nodes.known().current).map(Hosts)
    }
}

impl Hosts {
    pub fn get(&self, name: &Name) -> Option<Host> {
        self.0.known().nodes.get(name).map(|seen| seen.host.clone())
    }

    /// The Node with a coordinator's name, or else the only one that has an address of its.
    pub fn find(&self, name: &Name, addresses: &[String]) -> Option<Host> {
        self.get(name).or_else(|| {
            let (known, wanted) = (self.0.known(), addresses.iter().map(|at| address::host(at)).collect::<Vec<_>>());
            let hosts = known.nodes.values().map(|seen| &seen.host);
            let mut found = hosts.filter(|host| host.addresses.iter().any(|address| wanted.contains(address)));
            found.next().filter(|_| found.next().is_none()).cloned()
        })
    }
}
