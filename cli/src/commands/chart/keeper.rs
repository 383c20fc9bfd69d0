//! What the installer's pod does while it is up. The coordinator fences without any of it.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use kube::Client;
use picket_coordinator::kubernetes::resources::spec::AUTHOR;
use picket_proto::{
    bundle::{self, Bundle, CA, Coordinator},
    pki::Authority,
    site::Founding,
    tls::{Credentials, Role},
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    api::Servers,
    founding::Papers,
    gateway::{self, Known},
    home::Home,
    spec::Resource,
};
use crate::{
    cluster::{Cluster, members},
    ui::Ui,
};

const EVERY: Duration = Duration::from_secs(3);
const ROUND_TIMEOUT: Duration = Duration::from_secs(150);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(2 * 3600);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where the API server reaches this pod, on the host's address
    #[arg(long, value_name = "PORT")]
    gateway_port: u16,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    api: Servers,
}

struct Keeper {
    args: Args,
    known: watch::Sender<Known>,
    admin: Option<Admin>,
    resource: Resource,
}

/// This pod's own way into the cluster.
struct Admin {
    cluster: Cluster,
    since: Instant,
    /// What the coordinator's bundle held then.
    trusted: String,
    roster: Vec<Coordinator>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let address = SocketAddr::new(args.api.host_ip, args.gateway_port);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let (known, for_gateway) = watch::channel(Known::default());
    let gateway = gateway::serve(listener, args.home.clone(), for_gateway, *ui);
    let mut keeper = Keeper { args, known, admin: None, resource: Resource::default() };
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        ended = gateway => ended,
        never = keeper.keep(ui) => never,
    }
}

impl Keeper {
    async fn keep(&mut self, ui: &Ui) -> ! {
        let mut said = None;
        loop {
            let outcome = timeout(ROUND_TIMEOUT, self.round(ui)).await.context("no answer in time");
            let trouble = outcome.flatten().err().map(|error| format!("{error:#}"));
            if said.as_ref() != Some(&trouble) {
                ui.note(trouble.as_deref().unwrap_or("the coordinator and the API are in step"));
            }
            said = Some(trouble);
            sleep(EVERY).await;
        }
    }

    async fn round(&mut self, ui: &Ui) -> Result<()> {
        let client = self.copy_from_api().await?;
        let bundle = Bundle::load(self.args.home.bundle())?;
        let trusted = bundle::read_text(&bundle.dir.join(CA))?;
        let roster = bundle.known_coordinators();
        let is_fresh = |admin: &Admin| {
            (&admin.trusted, &admin.roster) == (&trusted, &roster) && admin.since.elapsed() < CERTIFICATE_LIFETIME / 2
        };
        let admin = match self.admin.take().filter(is_fresh) {
            Some(admin) => admin,
            None => Admin::new(&bundle, trusted.clone(), roster)?,
        };
        let cluster = &mut self.admin.insert(admin).cluster;

        let (answerer, location) = cluster.locate().await?;
        let coordinators = members(&location);
        if !coordinators.is_empty() {
            self.known.send_modify(|known| known.coordinators.clone_from(&coordinators));
        }
        anyhow::ensure!(location.leading, "no leader has a quorum; every founder must be up once");
        // Only the leader's host is sure to hold the latest CA.
        if answerer == bundle.name {
            let founding = Founding { cluster: bundle.cluster.clone(), coordinators };
            Papers::new(trusted, Authority::load(&bundle.dir)?.key_pem(), &founding)?.publish(&client).await?;
        }
        self.resource.follow(&client, cluster, &location, ui).await
    }

    /// After a failure the next round looks for another API server.
    async fn copy_from_api(&mut self) -> Result<Client> {
        let (Args { home, api, .. }, earlier) = (&self.args, self.known.borrow().client.clone());
        if let Some(client) = earlier
            && home.copy_from(&client, api).await.is_ok()
        {
            return Ok(client);
        }
        let client = api.connect(home.api_servers()).await?;
        self.known.send_modify(|known| known.client = Some(client.clone()));
        home.copy_from(&client, api).await.map(|()| client)
    }
}

impl Admin {
    fn new(coordinator: &Bundle, trusted: String, roster: Vec<Coordinator>) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let (dir, name) = (scratch.path().join("admin"), AUTHOR.parse()?);
        let bundle = Bundle { dir, role: Role::Admin, name, addresses: Vec::new(), ..coordinator.clone() };
        Authority::load(&coordinator.dir)?.create_bundle(&bundle, CERTIFICATE_LIFETIME)?;
        let own = Coordinator { name: coordinator.name.clone(), addresses: coordinator.own_addresses().into() };
        let cluster = Cluster::direct(Credentials::load_once(&bundle)?, roster.iter().chain([&own]));
        Ok(Self { cluster, since: Instant::now(), trusted, roster })
    }
}
