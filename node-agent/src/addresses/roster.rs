//! Which coordinators to look for: those of the bundle, of the last boot, and those that have called to say where they are.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    roster,
    tls::{Credentials, Peer, Role},
    v1,
};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::{lock, node::Node};

const EVERY: Duration = Duration::from_millis(500);
/// More than any cluster has members.
const MOST_CALLERS: usize = 32;

#[derive(Clone)]
pub struct Roster {
    node: Node,
    credentials: Credentials,
    bundle: Arc<Bundle>,
    known: Arc<Mutex<Known>>,
}

#[derive(Default)]
struct Known {
    /// As the log last gave them, in this boot or an earlier one.
    members: Vec<Coordinator>,
    /// What each caller last said, of itself and of the others.
    told: BTreeMap<Name, Vec<Coordinator>>,
}

impl Roster {
    pub fn new(node: Node, credentials: Credentials, bundle: &Bundle) -> Self {
        let known = Known { members: roster::load(&bundle.dir), ..Known::default() };
        Self { node, credentials, bundle: Arc::new(bundle.clone()), known: Arc::new(known.into()) }
    }

    pub fn all(&self) -> Vec<Coordinator> {
        let known = lock(&self.known);
        roster::merge(known.told.values().flatten().chain(&known.members).chain(&self.bundle.coordinators).cloned())
    }

    fn tell_agent(&self) {
        let all = self.all().into_iter().map(|coordinator| (coordinator.name, coordinator.addresses)).collect();
        self.node.update(|agent, _| agent.set_coordinators(all));
    }

    /// Keeps the members in the bundle, for the next boot. It never returns.
    pub async fn remember(self) {
        let mut stored = Vec::new();
        loop {
            let members = self.node.read(|agent| Some(agent.assignment()?.directory.coordinators.clone()));
            let members = members.into_iter().flatten();
            let members: Vec<_> =
                members.map(|member| Coordinator { name: member.name, addresses: member.addresses }).collect();
            if !members.is_empty() && members != stored {
                *lock(&self.known) = Known { members: members.clone(), ..Known::default() };
                self.tell_agent();
                let (dir, list) = (self.bundle.dir.clone(), members.clone());
                match crate::aside("roster", move || roster::store(&dir, &list)).await {
                    Ok(Ok(())) => stored = members,
                    Ok(Err(error)) => {
                        tracing::warn!("the next boot may not know the present coordinators: {error}");
                        sleep(EVERY * 1200).await;
                    }
                    Err(_) => {}
                }
            }
            sleep(EVERY).await;
        }
    }
}

#[tonic::async_trait]
impl v1::members_server::Members for Roster {
    async fn announce(&self, request: Request<v1::Announcement>) -> Result<Response<v1::Acquaintance>, Status> {
        let peer = Peer::of(&request)?.require(&[Role::Coordinator])?.clone();
        self.credentials.accept(&peer).map_err(Status::permission_denied)?;
        let said = request.into_inner();
        let mut told = roster::from_wire(said.coordinators);
        told.retain(|other| other.name != peer.name);
        told.push(Coordinator { name: peer.name.clone(), addresses: roster::read_addresses(&said.addresses) });
        let mut known = lock(&self.known);
        if known.told.len() >= MOST_CALLERS {
            known.told.clear();
        }
        known.told.insert(peer.name, told);
        drop(known);
        self.tell_agent();
        Ok(Response::new(v1::Acquaintance { coordinators: roster::to_wire(self.all()), ..Default::default() }))
    }
}
