//! The `Grantor` service of a coordinator: promises for agents, and testimony for the leader.

use futures_util::{StreamExt, stream::BoxStream};
use picket_proto::{
    tls::{Peer, Role},
    v1::{
        self,
        grantor_server::{Grantor, GrantorServer},
    },
    wire,
};
use tonic::{Request, Response, Status, Streaming};

use crate::{certificates::Streams, engine::Engine};

pub struct Service(Engine, Streams);

pub fn service(engine: Engine, streams: Streams) -> GrantorServer<Service> {
    GrantorServer::new(Service(engine, streams)).max_decoding_message_size(wire::MAX_MESSAGE)
}

#[tonic::async_trait]
impl Grantor for Service {
    type HeartbeatsStream = BoxStream<'static, Result<v1::Answer, Status>>;

    async fn heartbeats(
        &self,
        request: Request<Streaming<v1::Heartbeat>>,
    ) -> Result<Response<Self::HeartbeatsStream>, Status> {
        let (peer, engine) = (Peer::of(&request)?.require(&[Role::Agent])?.clone(), self.0.clone());
        engine.accept(&peer)?;
        let stream = self.1.open(&peer);
        let answer = move |heartbeat: Result<v1::Heartbeat, Status>| {
            let heartbeat = heartbeat?;
            stream.note(heartbeat.trust);
            let answer = engine.heartbeat(&peer, heartbeat.try_into()?)?;
            Ok(v1::Answer { trust: engine.credentials().revision(), ..answer.into() })
        };
        Ok(Response::new(request.into_inner().map(answer).boxed()))
    }

    async fn inquire(&self, request: Request<v1::Inquiry>) -> Result<Response<v1::Testimony>, Status> {
        self.0.accept(Peer::of(&request)?.require(&[Role::Coordinator])?)?;
        Ok(Response::new(self.0.testify(&request.into_inner().into()).await?.into()))
    }
}
