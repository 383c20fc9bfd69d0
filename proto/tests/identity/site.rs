//! A CA with its bundles, and a gRPC server that remembers who called.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    pki::{Authority, LIFETIME},
    tls::{self, Credentials, Peer, Role},
};
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinHandle};
use tonic::{Request, Status, service::InterceptorLayer, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub struct Site {
    pub dir: TempDir,
    pub ca: Authority,
}

impl Site {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), ca: Authority::generate(&name("edge")).unwrap() }
    }

    pub fn bundle(&self, cluster: &str, role: Role, holder: &str) -> Bundle {
        let addresses = ["127.0.0.1:1", "[::1]:1", "cp.example:1"].map(String::from).to_vec();
        let bundle = Bundle {
            dir: self.dir.path().join(cluster).join(role.as_str()).join(holder),
            cluster: name(cluster),
            role,
            name: name(holder),
            coordinators: vec![Coordinator { name: name("cp"), addresses }],
            addresses: Vec::new(),
        };
        self.ca.create_bundle(&bundle, LIFETIME).unwrap();
        bundle
    }

    pub fn credentials(&self, role: Role, holder: &str) -> Credentials {
        Credentials::load(&self.bundle("edge", role, holder)).unwrap()
    }
}

/// Serves admins and agents.
pub struct Server {
    pub address: String,
    pub callers: Arc<Mutex<Vec<Peer>>>,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start(credentials: Credentials) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let callers = Arc::new(Mutex::new(Vec::new()));
        let seen = callers.clone();
        let check = move |request: Request<()>| {
            seen.lock().unwrap().push(Peer::of(&request)?.require(&[Role::Admin, Role::Agent])?.clone());
            Ok(request)
        };
        let router =
            tls::server().layer(InterceptorLayer::new(check)).add_service(tonic_health::server::health_reporter().1);
        let incoming = tls::incoming(listener, credentials);
        let task = tokio::spawn(async move { router.serve_with_incoming(incoming).await.unwrap() });
        Self { address, callers, task }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn call(channel: &Channel) -> Result<(), Status> {
    let mut client = HealthClient::new(channel.clone());
    let answer = tokio::time::timeout(Duration::from_secs(60), client.check(HealthCheckRequest::default())).await;
    answer.expect("the call hung").map(drop)
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
