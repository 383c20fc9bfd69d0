//! The witness's port: promises for agents, and testimony for coordinators.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use picket_proto::{
    tls::{self, Credentials, Peer, Role},
    v1::{
        self,
        grantor_server::{Grantor, GrantorServer},
        members_server::MembersServer,
    },
    wire,
};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, Streaming};

use crate::{addresses::Roster, node::Node};

pub async fn serve(listener: TcpListener, credentials: Credentials, node: Node, roster: Roster) {
    let service = GrantorServer::from_arc(Arc::new(Witness(node, credentials.clone())))
        .max_decoding_message_size(wire::MAX_MESSAGE);
    let members = MembersServer::new(roster).max_decoding_message_size(wire::MAX_HEARTBEAT);
    let server = tls::server().add_service(service).add_service(members);
    if let Err(error) = server.serve_with_incoming(tls::incoming(listener, credentials)).await {
        tracing::error!("the witness has stopped serving: {error}");
    }
}

struct Witness(Node, Credentials);

fn accept(credentials: &Credentials, peer: &Peer) -> Result<(), Status> {
    credentials.accept(peer).map_err(Status::permission_denied)
}

#[tonic::async_trait]
impl Grantor for Witness {
    type HeartbeatsStream = BoxStream<'static, Result<v1::Answer, Status>>;

    /// There is no task and no queue: a heartbeat is read only when its answer can be sent.
    async fn heartbeats(
        &self,
        request: Request<Streaming<v1::Heartbeat>>,
    ) -> Result<Response<Self::HeartbeatsStream>, Status> {
        let peer = Peer::of(&request)?.require(&[Role::Agent])?.clone();
        let (node, credentials) = (self.0.clone(), self.1.clone());
        let answers = request.into_inner().map(move |heartbeat| {
            accept(&credentials, &peer)?;
            Ok(node.witness(&heartbeat?.try_into()?).into())
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn inquire(&self, request: Request<v1::Inquiry>) -> Result<Response<v1::Testimony>, Status> {
        accept(&self.1, Peer::of(&request)?.require(&[Role::Coordinator])?)?;
        let testimony = self.0.testify(&request.into_inner().into());
        let testimony =
            testimony.ok_or_else(|| Status::failed_precondition("this agent is not admitted to that cluster"));
        Ok(Response::new(testimony?.into()))
    }
}
