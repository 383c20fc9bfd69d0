//! Reaching the coordinators with a kubeconfig alone, through the API server and the chart's gateway.
//!
//! The key is made here, and its certificate lasts an hour. The API server and the gateway only carry bytes: TLS ends
//! at the coordinator, which is checked against the CA that the API holds.

use std::{fs, net::Ipv4Addr, path::PathBuf, sync::mpsc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::ConfigMap};
use kube::{
    Api, Client, Config, ResourceExt,
    api::PostParams,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use picket_core::names::Name;
use picket_proto::{
    bundle::{self, Bundle, Coordinator, Issued},
    site::{self, Founding},
    tls::{Credentials, Role},
};
use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

/// The ConfigMap with the CA's certificate and the coordinators.
pub const PUBLIC: &str = "picket-cluster";
pub const SIGNER: &str = "picket.dev/operator";
pub const PROTOCOL: &str = "picket";
pub const LIFETIME: Duration = Duration::from_secs(3600);
const GATEWAY: &str = "/api/v1/namespaces/kube-system/services/picket:gateway/proxy";
/// The API server picks any of the gateway's pods, a dead host's too. So a call that is slow is made again.
const AGAIN_AFTER: Duration = Duration::from_millis(400);
const MOST_CALLS: u32 = 16;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct Granted {
    pub role: Role,
    pub name: Name,
    pub certificate: String,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Choice {
    /// Reach the chart's coordinators through this cluster's API [default: as kubectl chooses, if there is no bundle]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
}

/// Each coordinator's address is one of this machine's loopback, which leads to it for as long as the process runs.
pub struct Tunnels {
    pub credentials: Credentials,
    pub coordinators: Vec<Coordinator>,
}

struct Visitor {
    client: Client,
    key: KeyPair,
    /// Where credentials look for their files.
    folder: PathBuf,
}

impl Choice {
    pub fn is_made(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// The tunnels have a thread of their own, so that a command which waits for an answer to a question stalls none.
    pub fn open(&self) -> Result<Tunnels> {
        let (choice, (opened, tunnels)) = (self.clone(), mpsc::channel());
        std::thread::spawn(move || choice.serve(&opened));
        tunnels.recv().context("the tunnels' thread ended")?
    }

    #[tokio::main(flavor = "current_thread")]
    async fn serve(self, opened: &mpsc::Sender<Result<Tunnels>>) {
        let open = async {
            let folder = std::env::temp_dir().join(format!("picket-{:032x}", rand::random::<u128>()));
            let visitor = Visitor { client: self.client().await?, key: KeyPair::generate()?, folder };
            anyhow::Ok((visitor.arrive().await?, visitor))
        };
        match timeout(TIMEOUT, open).await.context("the API server does not answer in time").flatten() {
            Err(error) => drop(opened.send(Err(error))),
            Ok((tunnels, visitor)) => {
                let credentials = tunnels.credentials.clone();
                let _ = opened.send(Ok(tunnels));
                loop {
                    sleep(LIFETIME / 6).await;
                    let _ = timeout(TIMEOUT, visitor.with_bundle(|_| Ok(credentials.reload()?))).await;
                }
            }
        }
    }

    pub async fn client(&self) -> Result<Client> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let options = KubeConfigOptions { context: self.context.clone(), ..<_>::default() };
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await.context("cannot use the kubeconfig")?,
            // The parser quotes the lines around the fault, and they may hold a key.
            Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is damaged; `kubectl config view` says how"),
            Err(error) if self.is_made() => bail!("cannot use the kubeconfig: {error}"),
            Err(_) => Config::incluster().ok().context(super::NO_WAY_IN)?,
        };
        Ok(Client::try_from(config)?)
    }
}

impl Visitor {
    async fn arrive(&self) -> Result<Tunnels> {
        let load = |bundle: &Bundle| Ok((Credentials::load_once(bundle)?, bundle.coordinators.clone()));
        let (credentials, mut coordinators) = self.with_bundle(load).await?;
        for coordinator in &mut coordinators {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            coordinator.addresses = vec![listener.local_addr()?.to_string()];
            tokio::spawn(tunnel(self.client.clone(), listener, coordinator.name.clone()));
        }
        Ok(Tunnels { credentials, coordinators })
    }

    /// Gets a new bundle, whose files last only while `read` runs.
    async fn with_bundle<T>(&self, read: impl FnOnce(&Bundle) -> Result<T>) -> Result<T> {
        let public = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-system").get_opt(PUBLIC).await;
        let public = public.map_err(explain)?.and_then(|map| map.data).context(
            "Picket's chart is not running in this kubeconfig's cluster; see `kubectl -n kube-system get pods`, or pass \
             --bundle",
        )?;
        let file = |name| public.get(name).with_context(|| format!("the ConfigMap {PUBLIC} has no {name}"));
        let Granted { role, name, certificate } = self.certificate().await?;

        bundle::create_folder(&self.folder, &[(site::FILE, file(site::FILE)?)])?;
        let write_and_read = || {
            let Founding { cluster, coordinators } = Founding::load(&self.folder)?;
            let bundle =
                Bundle { dir: self.folder.join("bundle"), cluster, role, name, coordinators, addresses: Vec::new() };
            bundle.create(&Issued {
                ca: file(bundle::CA)?.clone(),
                cert: certificate,
                key: self.key.serialize_pem(),
            })?;
            read(&bundle)
        };
        let outcome = write_and_read();
        fs::remove_dir_all(&self.folder)?;
        outcome
    }

    async fn certificate(&self) -> Result<Granted> {
        let request = k8s_openapi::ByteString(CertificateParams::default().serialize_request(&self.key)?.pem()?.into());
        let request = serde_json::from_value(json!({
            "metadata": {"generateName": "picket-"},
            "spec": {"signerName": SIGNER, "usages": ["client auth"], "request": request},
        }))?;
        let requests = Api::<CertificateSigningRequest>::all(self.client.clone());
        let name = requests.create(&PostParams::default(), &request).await.map_err(explain)?.name_any();
        let answer = call(&self.client, || Request::get(format!("{GATEWAY}/certificates/{name}"))).await?;
        serde_json::from_slice(&answer.into_body().collect_bytes().await?).context("cannot read the gateway's answer")
    }
}

async fn tunnel(client: Client, listener: TcpListener, coordinator: Name) {
    let carry = async |client: Client, mut caller: TcpStream, path: String| {
        let upgrade = || Request::get(&path).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, PROTOCOL);
        let mut far_end = TokioIo::new(hyper::upgrade::on(call(&client, upgrade).await?).await?);
        caller.set_nodelay(true)?;
        anyhow::Ok(tokio::io::copy_bidirectional(&mut caller, &mut far_end).await?)
    };
    while let Ok((caller, _)) = listener.accept().await {
        let path = format!("{GATEWAY}/coordinators/{coordinator}");
        tokio::spawn(carry(client.clone(), caller, path));
    }
}

/// The first good answer of any of the gateway's pods.
async fn call(client: &Client, request: impl Fn() -> http::request::Builder) -> Result<Response<Body>> {
    let attempt = async |turn: u32| {
        sleep(AGAIN_AFTER * turn).await;
        let answer = timeout(TIMEOUT / 2, client.send(request().body(Body::empty())?)).await;
        anyhow::Ok(answer.context("no answer")??)
    };
    let (mut attempts, mut cause) = ((0..MOST_CALLS).map(attempt).collect::<FuturesUnordered<_>>(), None);
    while let Some(outcome) = attempts.next().await {
        let answer = match outcome {
            Ok(answer) if matches!(answer.status(), StatusCode::OK | StatusCode::SWITCHING_PROTOCOLS) => {
                return Ok(answer);
            }
            Ok(answer) => answer,
            Err(error) => {
                cause.get_or_insert(format!("{error:#}"));
                continue;
            }
        };
        let (status, body) = (answer.status(), answer.into_body().collect_bytes().await?);
        let message = serde_json::from_slice::<kube::core::Status>(&body).map(|status| status.message);
        let message = crate::ui::plain(&message.unwrap_or_else(|_| String::from_utf8_lossy(&body).into()));
        if status == StatusCode::FORBIDDEN {
            bail!(message);
        }
        cause = Some(message);
    }
    bail!(
        "the API server cannot reach a picket-installer pod on the gateway's port; pass --bundle instead: {}",
        cause.unwrap_or_default()
    )
}

fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            anyhow!("{}: bind the ClusterRole picket-admin or picket-viewer", status.message)
        }
        other => anyhow!(other).context("cannot use the API server; while it is down, pass --bundle"),
    }
}
