//! Kubernetes: an output and a second opinion, never a dependency. Only the leader talks to it.
//!
//! The release itself is [`picket_core::release::procedure`], over [`calls`]. Everything else here mirrors the state or
//! feeds it, apart from the release, so that none of it can delay one.

mod access;
mod calls;
mod condition;
mod connection;
mod events;
mod fences;
mod follow;
mod forced_detach;
mod hosts;
mod nodes;
mod probe;
mod remediation;
pub mod resources;
mod review;
mod server;
mod views;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::future::OptionFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_core::{
    names::Name,
    release::{Progress, Step, procedure},
    state::State,
    time::WallTime,
};
use tokio::sync::{Notify, Semaphore, watch};

pub use self::{access::Args, hosts::Hosts};
use self::{calls::Calls, connection::Connection, nodes::Nodes, remediation::Cluster};
use crate::engine::{Engine, Orchestrator};

/// Names Picket as the author of fields and Events.
const MANAGER: &str = "picket";
/// Pod writes that the server works on, over all releases.
const POD_WRITES: usize = 16;

pub struct Kubernetes {
    own: Connection,
    management: Option<Connection>,
    pod_writes: Semaphore,
    /// While this coordinator leads.
    nodes: Mutex<Weak<Nodes>>,
    /// Why Leases could last not be vacated. That holds up nothing, so only the log tells of it, once.
    lease_trouble: Mutex<Option<String>>,
}

impl Kubernetes {
    /// `None` if the flags name no cluster. This reads the credentials, and does not need the API to be up.
    pub fn new(args: &Args) -> anyhow::Result<Option<Self>> {
        let Some(own) = args.own()? else { return Ok(None) };
        let management = args.management().map(Connection::new).transpose()?;
        Ok(Some(Self {
            own: Connection::new(own)?,
            management,
            pod_writes: Semaphore::new(POD_WRITES),
            nodes: Mutex::default(),
            lease_trouble: Mutex::default(),
        }))
    }
}

#[tonic::async_trait]
impl Orchestrator for Kubernetes {
    async fn lead(&self, engine: Engine, term: u64) {
        let reign = &Reign { engine, term };
        let (client, nodes) = (&self.own.client(), &Arc::new(Nodes::default()));
        *crate::store::locked(&self.nodes) = Arc::downgrade(nodes);
        let management = self.management.as_ref().map(|connection| async {
            tokio::join!(connection.steer(), remediation::serve(reign, connection.client(), Cluster::Management))
        });
        tokio::join!(
            self.own.steer(),
            nodes.watch(reign, client),
            nodes.prove_writable(reign, client),
            condition::keep(reign, client, nodes, &self.pod_writes),
            events::publish(reign, client, nodes),
            fences::mirror(reign, client),
            remediation::serve(reign, client.clone(), Cluster::Own),
            OptionFuture::from(management),
        );
    }

    async fn release(&self, engine: &Engine, term: u64, node: &Name, step: &Step) -> Result<Progress, String> {
        let calls = Calls {
            reign: &Reign { engine: engine.clone(), term },
            client: &self.own.client(),
            pod_writes: &self.pod_writes,
            is_due: &|state| state.calls_for(node, step),
        };
        let result = procedure::run(&calls, node, step).await;
        if let (Step::FindLeases { .. } | Step::Vacate { .. }, Err(why)) = (step, &result)
            && crate::store::locked(&self.lease_trouble).replace(why.clone()).as_ref() != Some(why)
        {
            tracing::warn!(%node, "{why}");
        }
        result
    }

    async fn answers(&self) -> bool {
        probe::answers(&self.own).await
    }

    async fn prevents_forced_detach(&self) -> Result<bool, String> {
        forced_detach::is_prevented(&self.own.client()).await
    }
}

/// This coordinator, as the leader of one term.
struct Reign {
    engine: Engine,
    term: u64,
}

impl Reign {
    /// The state as last applied, which may be out of date.
    fn glance<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.engine.read(|me, _| look(&me.state))
    }

    /// The state after a ReadIndex. Only this may justify a write.
    async fn confirmed<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, String> {
        self.engine.confirm(self.term).await.map_err(|why| format!("cannot confirm the leadership: {why}"))?;
        Ok(self.glance(look))
    }
}

/// Paces a loop that brings Kubernetes into line with the state, and logs each of its troubles once.
struct Pace {
    job: &'static str,
    applied: watch::Receiver<u64>,
    trouble: Option<String>,
}

impl Pace {
    /// Gathers a burst of entries into one pass, and lets a release that they start go first.
    const GATHER: Duration = Duration::from_millis(300);
    const RETRY: Duration = Duration::from_secs(2);

    fn new(job: &'static str, reign: &Reign) -> Self {
        Self { job, applied: reign.engine.applied(), trouble: None }
    }

    /// Returns when another pass is worth making: the state or `news` changed, or the last one failed.
    async fn after(&mut self, pass: Result<(), String>, news: &Notify) {
        if let Some(why) = pass.as_ref().err().filter(|why| self.trouble.as_ref() != Some(why)) {
            tracing::warn!("cannot {}, and will keep trying: {why}", self.job);
        }
        self.trouble = pass.err();
        if self.trouble.is_some() {
            return tokio::time::sleep(Self::RETRY).await;
        }
        tokio::select! {
            Ok(()) = self.applied.changed() => {}
            () = news.notified() => {}
        }
        tokio::time::sleep(Self::GATHER).await;
        self.applied.mark_unchanged();
    }
}

/// Kubernetes keeps whole seconds.
fn time(wall: WallTime) -> Time {
    Time(jiff::Timestamp::from_second((wall.0 / 1000) as i64).unwrap_or_default())
}

fn now() -> Time {
    time(picket_proto::clock::wall_now())
}

fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether admission control stopped a write. A webhook chooses the code, so only the server's words tell.
fn is_denied(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if names_admission(&status.message))
}

fn names_admission(message: &str) -> bool {
    const WORDS: [&str; 3] = ["admission webhook \"", "failed calling webhook \"", "ValidatingAdmissionPolicy '"];
    WORDS.iter().any(|words| message.contains(words))
}

/// Whether a conditional write found its object gone or changed.
fn is_stale(error: &kube::Error) -> bool {
    matches!(code(error), Some(404 | 409)) && !is_denied(error)
}

fn explain(error: kube::Error) -> String {
    let is_denied = is_denied(&error);
    match error {
        kube::Error::Api(status) if status.code == 403 && !is_denied => {
            format!("{}; deploy/rbac.yaml has the rights that Picket needs", status.message)
        }
        kube::Error::Api(status) => format!("the API answered {}: {}", status.code, status.message),
        kube::Error::Service(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// For a write that the next pass makes again if it is still wanted.
fn settle<T>(write: kube::Result<T>) -> Result<(), String> {
    write.map(drop).or_else(|error| if is_stale(&error) { Ok(()) } else { Err(explain(error)) })
}
