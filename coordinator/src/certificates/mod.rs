//! Certificates after `picket init`: joining, renewal, denial, and a new CA.

mod files;
mod joining;
mod renewing;
mod replacing;
mod service;
mod streams;

use std::sync::Arc;

use picket_core::names::Name;
use picket_proto::{
    bundle::{self, Bundle},
    pki::Authority,
    renewal, roster,
    tls::{Identity, Peer, Role},
    trust::{SUCCESSION, Succession},
    v1,
};
use tokio::sync::{Mutex, Semaphore};
use tonic::{Request, Status, service::Interceptor};

pub use self::{files::Files, streams::Streams};
use crate::{engine::Engine, kubernetes::Kubernetes, members::Members};

/// Joiners that are attended to at once. Each may cost a call to Kubernetes before it has proved anything.
const JOINERS: usize = 4;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "joining")]
pub struct Args {
    /// Let this service account's pods join as the agents of the nodes that they run on
    #[arg(long, env = "PICKET_JOIN_ACCOUNT", value_name = "NAMESPACE/NAME", value_parser = user_name)]
    pub join_account: Option<String>,
}

fn user_name(text: &str) -> Result<String, &'static str> {
    let parts = text.trim().split_once('/').and_then(|(a, b)| a.parse::<Name>().ok().zip(b.parse::<Name>().ok()));
    let (namespace, name) = parts.ok_or("write it as NAMESPACE/NAME, such as kube-system/picket-agent")?;
    Ok(format!("system:serviceaccount:{namespace}:{name}"))
}

fn unusable(error: impl ToString) -> Status {
    Status::failed_precondition(error.to_string())
}

#[derive(Clone)]
pub struct Certificates {
    engine: Engine,
    bundle: Arc<Bundle>,
    /// With the user name of the service account whose pods may join.
    kubernetes: Option<(Arc<Kubernetes>, String)>,
    joiners: Arc<Semaphore>,
    members: Members,
    files: Arc<Files>,
    streams: Streams,
    /// Held through a step in replacing the CA.
    replacing: Arc<Mutex<()>>,
}

impl Certificates {
    pub fn new(
        args: Args,
        engine: Engine,
        bundle: &Bundle,
        members: Members,
        files: Files,
        kubernetes: Option<Arc<Kubernetes>>,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(
            args.join_account.is_none() || kubernetes.is_some(),
            "--join-account needs Kubernetes: add --kubeconfig or --in-cluster"
        );
        let (bundle, joiners) = (Arc::new(bundle.clone()), Arc::new(Semaphore::new(JOINERS)));
        Ok(Self {
            engine,
            bundle,
            kubernetes: kubernetes.zip(args.join_account),
            joiners,
            members,
            files: files.into(),
            streams: Streams::default(),
            replacing: Arc::default(),
        })
    }

    pub fn streams(&self) -> Streams {
        self.streams.clone()
    }

    /// Refuses denied certificates, for a service that does not look for itself.
    pub fn guard(&self) -> impl Interceptor + Clone + use<> {
        let engine = self.engine.clone();
        move |request: Request<()>| engine.accept(Peer::of(&request)?).map(|()| request)
    }

    /// Renews this coordinator's own certificate, and keeps it from dialling a denied one. It never returns.
    pub async fn run(&self) {
        let credentials = self.engine.credentials();
        // A bundle that was issued after a replacement lacks this, and the other coordinators have it.
        credentials.set_in_doubt(credentials.revision() > 0 && !self.bundle.dir.join(SUCCESSION).exists());
        let own = || self.own_renewal();
        let follow_denials = async {
            let mut applied = self.engine.applied();
            loop {
                self.engine.read(|me, _| credentials.set_denied(&me.state.cluster.denied));
                if applied.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::join!(renewal::keep(credentials.clone(), own), follow_denials);
    }

    /// Read for each use, so that a new key needs no restart.
    async fn authority(&self) -> Result<Authority, Status> {
        let (dir, name) = (self.bundle.dir.clone(), self.bundle.name.clone());
        let read = move || -> anyhow::Result<_> {
            anyhow::ensure!(
                dir.join(bundle::CA_KEY).exists(),
                "the coordinator {name} has no {}, so it signs nothing: use `picket issue`, or copy that file into \
                 each coordinator's bundle",
                bundle::CA_KEY
            );
            Ok(Authority::load(dir)?)
        };
        tokio::task::spawn_blocking(read).await.map_err(unusable)?.map_err(unusable)
    }

    async fn succession(&self) -> Result<Succession, Status> {
        let dir = self.bundle.dir.clone();
        tokio::task::spawn_blocking(move || Succession::load(&dir)).await.map_err(unusable)?.map_err(unusable)
    }

    fn identity(&self, role: Role, name: Name) -> Identity {
        Identity { cluster: self.bundle.cluster.clone(), role, name }
    }

    fn members(&self) -> Vec<v1::JoinAddress> {
        roster::to_wire(self.members.known())
    }

    /// After this the state holds every denial that was committed before the call.
    async fn lead(&self) -> Result<(), Status> {
        let term = self.engine.term().ok_or(crate::raft::CallError::NotLeader)?;
        Ok(self.engine.confirm(term).await.map_err(|_| crate::raft::CallError::NotLeader)?)
    }
}
