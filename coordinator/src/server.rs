//! The coordinator's port: its services, and the threads that serve them.
//!
//! Agents' connections have a thread to themselves. So a vote or a fence never queues behind thousands of heartbeats,
//! nor a heartbeat behind thousands of handshakes.

use std::convert::Infallible;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::select_all};
use picket_proto::{
    batching,
    tls::{self, Connection, Role},
    v1::grantor_server::{Grantor, GrantorServer},
};
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::{Routes, interceptor::InterceptedService};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    admin, certificates::Certificates, device_checks::DeviceChecks, engine::Engine, grantor, members::Members,
};

/// Connections that wait for the agents' thread.
const BACKLOG: usize = 1024;

/// Serves until it is dropped.
pub struct Server {
    halves: JoinSet<Result<(), tonic::transport::Error>>,
    _agents: batching::Thread,
}

impl Server {
    pub fn start(
        listeners: Vec<TcpListener>,
        engine: &Engine,
        device_checks: &DeviceChecks,
        certificates: &Certificates,
        members: &Members,
    ) -> Result<Self> {
        let routes = routes(engine, device_checks, certificates)?.add_service(members.service());
        let accept = |listener| tls::incoming_with(listener, engine.credentials().clone(), Some(certificates.desk()));
        let (sender, agents) = mpsc::channel(BACKLOG);
        let others = select_all(listeners.into_iter().map(accept)).filter_map(move |Ok(connection)| {
            let sender = sender.clone();
            async move {
                if connection.peer().role != Role::Agent {
                    return Some(Ok::<_, Infallible>(connection));
                }
                // An agent that finds the backlog full dials again. Raft's connections must not wait behind it.
                let _ = sender.try_send(connection);
                None
            }
        });
        let agents = ReceiverStream::new(agents)
            .map(|connection: Connection| Ok::<_, Infallible>(connection.into_this_runtime()));

        let thread = batching::Thread::start("picket-agents", batching::LONGEST_NAP)
            .context("cannot start the agents' thread")?;
        let mut halves = JoinSet::new();
        halves.spawn(tls::server().add_routes(routes.clone()).serve_with_incoming(others));
        halves.spawn_on(tls::server().add_routes(routes).serve_with_incoming(agents), thread.handle());
        Ok(Self { halves, _agents: thread })
    }

    /// Returns once either half has stopped serving.
    pub async fn ended(&mut self) -> Result<()> {
        self.halves.join_next().await.transpose()?.transpose().map(drop).context("the server failed")
    }
}

/// Both halves serve them all: each service checks its caller's role itself.
fn routes(engine: &Engine, device_checks: &DeviceChecks, certificates: &Certificates) -> Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(engine.clone(), health));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(picket_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(admin::service(engine.clone(), device_checks.clone()))
        .add_service(certificates.service())
        .add_service(engine.pair_service())
        .add_service(InterceptedService::new(engine.raft().service(), certificates.guard()))
        .add_service(grantor::service(engine.clone(), certificates.streams())))
}

/// For a simulation, which has no certificates to renew.
pub fn grantor_alone(engine: Engine) -> GrantorServer<impl Grantor> {
    grantor::service(engine, Default::default())
}

/// The server as a whole is serving while it answers heartbeats, and `Admin` while there is a leader.
async fn report_health(engine: Engine, health: HealthReporter) {
    let mut views = engine.raft().watch();
    loop {
        let led = views.borrow_and_update().leader.is_some();
        let status = if led { ServingStatus::Serving } else { ServingStatus::NotServing };
        health.set_service_status(picket_proto::v1::admin_server::SERVICE_NAME, status).await;
        if views.changed().await.is_err() {
            return;
        }
    }
}
