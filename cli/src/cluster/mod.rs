//! Talking to a running cluster: finding its leader, and following its events.

mod events;
pub mod kubernetes;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use picket_coordinator::{MAX_DOCUMENT, report::status::Status};
use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    roster,
    tls::{self, Credentials, Role},
    v1::{self, admin_client::AdminClient, certificates_client::CertificatesClient},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, transport::Channel};

pub use self::events::{Events, line};

pub type Client = AdminClient<Channel>;

/// For one coordinator to say whether it leads.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a read waits for an election before it settles for a stale answer, and how long an order does.
const READ_PATIENCE: Duration = Duration::from_secs(3);
const ORDER_PATIENCE: Duration = Duration::from_secs(15);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

pub const UNSURE: &str = "the order may or may not have been carried out; look at `picket events`";
const NO_WAY_IN: &str = "no bundle and no kubeconfig: pass --bundle or --kubeconfig, or copy the admin folder from \
                         `picket init` to ~/.config/picket/admin";

#[derive(clap::Args)]
#[group(skip)]
pub struct Target {
    /// An admin's or a viewer's bundle [default: ~/.config/picket/admin, or else /etc/picket/admin]
    #[arg(long, env = "PICKET_BUNDLE", value_name = "DIR", global = true)]
    pub bundle: Option<PathBuf>,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

impl Target {
    /// Under kubectl, the cluster is the one that kubectl would choose, whatever bundle lies about.
    fn bundle_dir(&self) -> Option<PathBuf> {
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
        let mut usual = config.into_iter().chain(["/etc".into()]).map(|folder| folder.join("picket/admin"));
        self.bundle.clone().or_else(|| usual.find(|dir| dir.is_dir() && !program.ends_with("kubectl-picket")))
    }

    pub fn bundle(&self) -> Result<Bundle> {
        Ok(Bundle::load(self.bundle_dir().context("no bundle: pass --bundle")?)?)
    }

    /// Call it inside a runtime.
    pub fn open(&self) -> Result<Cluster> {
        if !self.kubernetes.is_made() && self.bundle_dir().is_some() {
            return Cluster::open(&self.bundle()?);
        }
        let kubernetes::Tunnels { credentials, coordinators } = self.kubernetes.open()?;
        Ok(Cluster { has_routes: false, ..Cluster::direct(credentials, &coordinators) })
    }

    /// For a command that needs both. A bundle that is named is then used beside the kubeconfig.
    pub async fn open_with_kubernetes(&self) -> Result<(Cluster, kube::Client)> {
        let cluster = if self.bundle.is_some() { Cluster::open(&self.bundle()?)? } else { self.open()? };
        let client = self.kubernetes.client().await.map_err(|error| match error.to_string() == NO_WAY_IN {
            true => anyhow!("no kubeconfig: pass --kubeconfig"),
            false => error,
        });
        Ok((cluster, client?))
    }
}

#[derive(Clone)]
pub struct Cluster {
    credentials: Credentials,
    /// The bundle's coordinators, and those that they have told of.
    known: BTreeMap<Name, (Vec<String>, Channel)>,
    /// Whether the addresses that coordinators tell of mean anything on this machine.
    has_routes: bool,
    /// The one that it was opened with, which is to remember the members.
    pub bundle: Option<Bundle>,
}

/// The leader or, without a quorum, the coordinator that is furthest along.
struct Found {
    name: Name,
    channel: Channel,
    location: v1::Location,
}

impl Cluster {
    /// Call it inside a runtime.
    pub fn open(bundle: &Bundle) -> Result<Self> {
        let cluster = Self::direct(Credentials::load(bundle)?, &bundle.known_coordinators());
        Ok(Self { bundle: Some(bundle.clone()), ..cluster })
    }

    pub fn direct<'a>(credentials: Credentials, coordinators: impl IntoIterator<Item = &'a Coordinator>) -> Self {
        let mut cluster = Self { credentials, known: BTreeMap::new(), has_routes: true, bundle: None };
        for coordinator in coordinators {
            cluster.learn(&coordinator.name, &coordinator.addresses);
        }
        cluster
    }

    /// Gives a channel if this is news.
    fn learn(&mut self, name: &Name, addresses: &[String]) -> Option<Channel> {
        let mut all = self.known.get(name).map(|(known, _)| known.clone()).unwrap_or_default();
        let new: Vec<_> = addresses.iter().filter(|address| !all.contains(address)).cloned().collect();
        if new.is_empty() || !self.has_routes {
            return None;
        }
        all.extend(new);
        let channel = tls::channel(&self.credentials, &all, Role::Coordinator, name);
        self.known.insert(name.clone(), (all, channel.clone()));
        Some(channel)
    }

    /// A bundle may be read-only, and then goes on with the addresses that it has.
    fn remember(&self, location: &v1::Location) {
        if let Some(bundle) = &self.bundle {
            let _ = roster::store(&bundle.dir, &members(location));
        }
    }

    /// Asks every coordinator at once, so that a dead one delays nothing.
    async fn survey(&mut self) -> Result<Found, tonic::Status> {
        let ask = |(name, client): (Name, Channel)| async move {
            let answer = timeout(LOCATE_TIMEOUT, admin(client.clone()).locate(v1::LocateRequest {})).await;
            (name, client, answer.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer in time"))))
        };
        let mut asked: FuturesUnordered<_> =
            self.known.iter().map(|(name, (_, client))| ask((name.clone(), client.clone()))).collect();
        let (mut best, mut causes) = (None, Vec::new());
        while let Some((name, channel, answer)) = asked.next().await {
            match answer.map(Response::into_inner) {
                Ok(location) => {
                    for Coordinator { name, addresses } in members(&location) {
                        asked.extend(self.learn(&name, &addresses).map(|channel| ask((name, channel))));
                    }
                    let found = Found { name, channel, location };
                    if found.location.leading {
                        self.remember(&found.location);
                        return Ok(found);
                    }
                    best = best.into_iter().chain([found]).max_by_key(|found| found.location.applied);
                }
                Err(status) if status.code() == Code::PermissionDenied => return Err(status),
                Err(status) => causes.push(cause(&status)),
            }
        }
        causes.sort();
        causes.dedup();
        best.ok_or_else(|| tonic::Status::unavailable(causes.join("; ")))
    }

    async fn find(&mut self, until: Instant) -> Result<Found> {
        loop {
            match self.survey().await {
                Ok(found) if !found.location.leading && Instant::now() < until => {}
                Err(status) if status.code() == Code::Unavailable && Instant::now() < until => {}
                Err(status) if status.code() == Code::Unavailable => {
                    bail!(
                        "no coordinator answers; check that they run, and that the bundle is theirs: {}",
                        status.message()
                    )
                }
                found => return found.map_err(|status| anyhow!(cause(&status))),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The leader or, without a quorum, any coordinator; and whether it is the leader.
    async fn anyone(&mut self) -> Result<(Client, bool)> {
        let found = self.find(Instant::now() + READ_PATIENCE).await?;
        Ok((admin(found.channel), found.location.leading))
    }

    /// What the leader or, without a quorum, any coordinator says of itself; and who that is.
    pub async fn locate(&mut self) -> Result<(Name, v1::Location)> {
        let found = self.find(Instant::now() + READ_PATIENCE).await?;
        Ok((found.name, found.location))
    }

    /// Reads change nothing, so one that is cut short is simply made again.
    pub async fn read<T: DeserializeOwned>(
        &mut self,
        call: impl AsyncFn(Client) -> Result<Response<v1::Document>, tonic::Status>,
    ) -> Result<T> {
        let mut tries = 0;
        loop {
            let answer = timeout(CALL_TIMEOUT, call(self.anyone().await?.0)).await.context("no answer in time")?;
            match answer {
                Ok(document) => {
                    return serde_json::from_str(&document.get_ref().json).context("cannot read the answer");
                }
                Err(status) if is_passing(&status) && tries < 2 => tries += 1,
                Err(status) => bail!(cause(&status)),
            }
        }
    }

    pub async fn status(&mut self) -> Result<Status> {
        self.read(async |mut client| client.status(v1::StatusRequest {}).await).await
    }

    /// Sends an order to the leader. It is sent again only if the coordinator itself said that it did nothing.
    pub async fn order<T>(&mut self, call: impl AsyncFn(Client) -> Result<Response<T>, tonic::Status>) -> Result<T> {
        self.order_over(async |channel| call(admin(channel)).await).await
    }

    /// With no leader it goes to the box of a pair that answers.
    pub async fn confirm(&mut self, target: v1::NodeRequest) -> Result<v1::Receipt> {
        let Found { channel, location, .. } = self.find(Instant::now() + READ_PATIENCE).await?;
        if location.leading || !location.paired {
            return self.order(async |mut client| client.confirm(target.clone()).await).await;
        }
        let answer = timeout(CALL_TIMEOUT, admin(channel).confirm(target)).await.context(UNSURE)?;
        answer.map(Response::into_inner).map_err(|status| anyhow!(cause(&status)))
    }

    pub async fn order_certificates<T>(
        &mut self,
        call: impl AsyncFn(CertificatesClient<Channel>) -> Result<Response<T>, tonic::Status>,
    ) -> Result<T> {
        let client = |channel| CertificatesClient::new(channel).max_decoding_message_size(MAX_DOCUMENT);
        self.order_over(async |channel| call(client(channel)).await).await
    }

    async fn order_over<T>(&mut self, call: impl AsyncFn(Channel) -> Result<Response<T>, tonic::Status>) -> Result<T> {
        let until = Instant::now() + ORDER_PATIENCE;
        loop {
            let Found { channel, location, .. } = self.find(until).await?;
            if !location.leading {
                bail!("nothing was done: no leader has a quorum; start a majority of the coordinators");
            }
            match timeout(CALL_TIMEOUT, call(channel)).await.context(UNSURE)? {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) if !is_passing(&status) => bail!(cause(&status)),
                Err(status) => {
                    let declined = status.code() == Code::Unavailable && std::error::Error::source(&status).is_none();
                    if !declined {
                        bail!("{UNSURE}: {}", cause(&status));
                    } else if Instant::now() >= until {
                        bail!("nothing was done: {}", cause(&status));
                    }
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Names the node's present incarnation, so that an order that is slow to be confirmed cannot fall on the next.
    pub async fn target(&mut self, node: &Name) -> Result<v1::NodeRequest> {
        let status = self.status().await?;
        let known = status.nodes.iter().find(|listed| listed.name == *node).filter(|_| !status.stale);
        if known.is_none() && !status.stale {
            bail!("no node named {node} has been admitted; `picket status` lists those that have");
        }
        Ok(v1::NodeRequest { node: node.to_string(), epoch: known.map(|listed| listed.epoch) })
    }
}

/// By name.
pub fn members(location: &v1::Location) -> Vec<Coordinator> {
    let read = |member: &v1::location::Coordinator| {
        Some(Coordinator { name: member.name.parse().ok()?, addresses: member.addresses.clone() })
    };
    let mut members: Vec<_> = location.coordinators.iter().filter_map(read).collect();
    members.sort_by(|one, other| one.name.cmp(&other.name));
    members
}

fn admin(channel: Channel) -> Client {
    AdminClient::new(channel).max_decoding_message_size(MAX_DOCUMENT)
}

/// A lost connection or leader, as against a refusal.
fn is_passing(status: &tonic::Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal)
}

/// tonic's own message is often just "transport error".
fn cause(status: &tonic::Status) -> String {
    let deepest = std::iter::successors(std::error::Error::source(status), |error| error.source()).last();
    deepest.map_or_else(|| status.message().to_owned(), ToString::to_string)
}
