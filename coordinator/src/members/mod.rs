//! Keeps the members in step with the site, with no operator.
//!
//! Every coordinator announces itself to the others each second. From that the leader adds an empty one, and follows
//! one to a new address. From the Nodes it learns which hosts have gone. All changes go through Raft, as an operator's do.

mod announcing;
mod changes;
mod hosts;
mod moving;
mod welcoming;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    roster,
    tls::{Peer, Role},
    v1::{self, members_server::MembersServer},
};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

pub use self::changes::{add, remove};
use self::welcoming::Caller;
use crate::{
    engine::Engine,
    kubernetes::Kubernetes,
    raft::Member,
    store::{DataDir, locked},
};

const MAX_REQUEST: usize = 64 << 10;

#[derive(Clone)]
pub struct Members(Arc<Inner>);

struct Inner {
    engine: Engine,
    bundle: Bundle,
    data: DataDir,
    kubernetes: Option<Arc<Kubernetes>>,
    /// Where this coordinator can be reached now.
    addresses: watch::Sender<Vec<String>>,
    /// Held through a change that this leader makes by itself.
    changing: Arc<tokio::sync::Mutex<()>>,
    /// Why the last change that each caller asked for was not made.
    obstacles: Mutex<BTreeMap<Name, String>>,
}

impl Members {
    pub fn new(engine: Engine, bundle: &Bundle, data: DataDir, kubernetes: Option<Arc<Kubernetes>>) -> Self {
        Self(Arc::new(Inner {
            engine,
            bundle: bundle.clone(),
            data,
            kubernetes,
            addresses: watch::Sender::new(bundle.own_addresses().to_vec()),
            changing: Arc::default(),
            obstacles: Mutex::default(),
        }))
    }

    pub fn service(&self) -> MembersServer<Self> {
        MembersServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST)
    }

    /// Never returns.
    pub async fn run(&self) {
        tokio::join!(self.announce_to_coordinators(), self.announce_to_agents(), self.follow_hosts(), self.remember());
    }

    /// Where this coordinator can be reached now.
    pub fn moves(&self) -> watch::Receiver<Vec<String>> {
        self.0.addresses.subscribe()
    }

    fn committed(&self) -> Vec<Member> {
        self.0.engine.raft().watch().borrow().members.clone()
    }

    /// The members, with the addresses that they have announced, too.
    pub fn known(&self) -> Vec<Coordinator> {
        let raft = self.0.engine.raft();
        let with_news = |Member { name, addresses, .. }| Coordinator {
            addresses: [raft.announced(&name), addresses].concat(),
            name,
        };
        roster::merge(self.committed().into_iter().map(with_news))
    }

    /// Keeps the members in the bundle, for `picket issue`, and for a start on an empty disk.
    async fn remember(&self) {
        let mut views = self.0.engine.raft().watch();
        loop {
            let members = views.borrow_and_update().members.clone().into_iter();
            let members: Vec<_> =
                members.map(|Member { name, addresses, .. }| Coordinator { name, addresses }).collect();
            let dir = self.0.bundle.dir.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || roster::store(&dir, &members)).await {
                tracing::warn!("cannot keep the list of members: {error}");
            }
            if views.changed().await.is_err() {
                return;
            }
        }
    }
}

#[tonic::async_trait]
impl v1::members_server::Members for Members {
    async fn announce(&self, request: Request<v1::Announcement>) -> Result<Response<v1::Acquaintance>, Status> {
        let peer = Peer::of(&request)?.require(&[Role::Coordinator])?.clone();
        self.0.engine.accept(&peer)?;
        let caller = Caller::new(peer.name, request.get_ref());
        self.0.engine.raft().note_announced(caller.id, &caller.name, &caller.addresses);
        if caller.formed {
            self.0.engine.raft().heard_of_cluster().await;
        }
        let obstacle = locked(&self.0.obstacles).remove(&caller.name).unwrap_or_default();
        self.consider(caller);
        let trust = self.0.engine.credentials().revision();
        Ok(Response::new(v1::Acquaintance { coordinators: roster::to_wire(self.known()), obstacle, trust }))
    }
}
