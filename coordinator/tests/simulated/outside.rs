//! What one coordinator finds outside its process: the others over turmoil's TCP, and all else in the simulated world.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use futures_util::stream::BoxStream;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use picket_coordinator::engine::{Engine, Orchestrator, Power};
use picket_core::{
    leader::{Device, Effect, Reply},
    message,
    names::Name,
    power::{PowerError, Reading, Switch, SwitchError},
    release::{Progress, Step},
};
use picket_fence_drivers::Purpose;
use picket_proto::{
    address::COORDINATOR_PORT,
    clock,
    tls::{self, Dial, Peer, Role},
    v1::{
        self,
        grantor_server::{Grantor, GrantorServer},
    },
};
use picket_sim::real::{Call, Conditions};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status, Streaming, service::Routes, transport::Channel};
use tower::ServiceExt;

/// The engine gives up on a witness sooner, by its own deadline.
const LONG: Duration = Duration::from_secs(5);

/// Between the coordinators' tasks and the world.
#[derive(Default)]
pub struct Exchange {
    pub conditions: Vec<Conditions>,
    pub calls: Vec<(usize, Call)>,
    pub waiting: BTreeMap<u64, oneshot::Sender<Reply>>,
    pub engines: BTreeMap<usize, Engine>,
    numbers: u64,
}

/// The way out for the coordinator in one seat.
#[derive(Clone)]
pub struct Door {
    pub seat: usize,
    pub exchange: Arc<Mutex<Exchange>>,
}

impl Door {
    pub fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock().unwrap()
    }

    pub fn tell(&self, call: Call) {
        self.lock().calls.push((self.seat, call));
    }

    async fn ask(&self, term: Option<u64>, effect: Effect) -> Reply {
        let (waiter, reply) = oneshot::channel();
        let number = {
            let exchange = &mut *self.lock();
            exchange.numbers += 1;
            exchange.waiting.insert(exchange.numbers, waiter);
            exchange.numbers
        };
        self.tell(Call::Effect { number, term, effect: Box::new(effect) });
        reply.await.expect("the world answers every call")
    }

    pub async fn wait_for_disk(self) {
        sleep(Duration::from_millis(rand::random_range(0..5))).await;
        while self.lock().conditions[self.seat].disk_stalls {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// As its certificate would show it. There is no TLS here.
pub fn peer(role: Role, name: Name) -> Peer {
    Peer { role, serial: name.to_string(), name, expires: SystemTime::UNIX_EPOCH, lifetime: LONG, key: Vec::new() }
}

/// Answers one connection of this peer, until it ends.
pub async fn serve(routes: Routes, from: Peer, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = routes.map_request(move |mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(from.clone());
        request
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await.ok();
}

impl Dial for Door {
    fn channel(&self, _: &[String], role: Role, name: &Name) -> Channel {
        let (door, name) = (self.clone(), name.clone());
        if role == Role::Coordinator {
            return tls::channel_over(move || {
                let place = (name.to_string(), COORDINATOR_PORT);
                async move { timeout(LONG, turmoil::net::TcpStream::connect(place)).await? }
            });
        }
        tls::channel_over(move || {
            let (near, far) = tokio::io::duplex(64 << 10);
            let witness = GrantorServer::new(Witness(door.clone(), name.clone()));
            tokio::spawn(serve(Routes::new(witness), peer(role, name.clone()), far));
            async { std::io::Result::Ok(near) }
        })
    }
}

/// Passes inquiries on to an agent in the world, which also plays the network between them.
struct Witness(Door, Name);

#[tonic::async_trait]
impl Grantor for Witness {
    type HeartbeatsStream = BoxStream<'static, Result<v1::Answer, Status>>;

    async fn heartbeats(
        &self,
        _: Request<Streaming<v1::Heartbeat>>,
    ) -> Result<Response<Self::HeartbeatsStream>, Status> {
        unreachable!("a coordinator sends no heartbeats")
    }

    async fn inquire(&self, request: Request<v1::Inquiry>) -> Result<Response<v1::Testimony>, Status> {
        let (peer, inquiry) = (message::Peer::Witness(self.1.clone()), request.into_inner().into());
        let effect = Effect::Inquire { peer, addresses: Vec::new(), inquiry, deadline: clock::now() + LONG };
        let Reply::Testified(testimony) = self.0.ask(None, effect).await else { unreachable!() };
        testimony.map(|testimony| Response::new(testimony.into())).ok_or_else(|| Status::unavailable("no answer"))
    }
}

#[tonic::async_trait]
impl Power for Door {
    async fn read(&self, device: &Device, purpose: Purpose) -> Result<Reading, PowerError> {
        let effect = Effect::Read { device: device.clone(), routine: purpose == Purpose::Routine };
        let Reply::Read(result) = self.ask(None, effect).await else { unreachable!() };
        result
    }

    async fn switch(&self, device: &Device, switch: Switch) -> Result<(), SwitchError> {
        let effect = Effect::Switch { device: device.clone(), action: 0, switch };
        let Reply::Switched(result) = self.ask(None, effect).await else { unreachable!() };
        result
    }
}

/// The world shows the leader its Nodes, and runs the release procedure.
#[tonic::async_trait]
impl Orchestrator for Door {
    async fn lead(&self, _: Engine, _: u64) {}

    async fn release(&self, _: &Engine, term: u64, node: &Name, step: &Step) -> Result<Progress, String> {
        let effect = Effect::Release { node: node.clone(), step: step.clone() };
        let Reply::Released(result) = self.ask(Some(term), effect).await else { unreachable!() };
        result
    }

    async fn answers(&self) -> bool {
        self.lock().conditions[self.seat].reaches_api
    }

    async fn prevents_forced_detach(&self) -> Result<bool, String> {
        unreachable!("only `doctor` asks")
    }
}
