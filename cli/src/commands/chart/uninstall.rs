//! Takes Picket off a cluster in the one order that resets nothing: watchdogs, then agents, then coordinators.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use picket_coordinator::report::status::NodeStatus;
use picket_core::{state::Phase, terms::Mode};
use picket_proto::{
    tls::{Credentials, Role},
    v1,
};
use picket_spec::duration;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    api::Servers,
    founding::{self, Papers},
};
use crate::{cluster::Cluster, ui::Ui};

/// The chart's DaemonSets. Each name is also its pods' `app.kubernetes.io/name`.
const AGENT: &str = "picket-agent";
const INSTALLER: &str = "picket-installer";
const PAUSE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// How long each of the three steps may take
    #[arg(long, env = "PICKET_TIMEOUT", default_value = "90s", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    api: Servers,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let client = args.api.connect(Vec::new()).await?;
    let mut cluster = Papers::read(&client).await?.map(|papers| as_admin(&papers)).transpose()?;
    // An installation that never came up has no quorum, and no agent that got as far as its watchdog. Nor has one whose
    // agents an earlier try removed.
    let may_be_armed = pods(&client, AGENT).await?.iter().any(|pod| has_joined(pod) && !is_removed(pod));
    let status = match &mut cluster {
        Some(cluster) => cluster.status().await.ok(),
        None => None,
    };
    let has_quorum = status.as_ref().is_some_and(|status| !status.stale);
    if let Some(away) = status.and_then(|status| status.pair?.away) {
        anyhow::bail!("nothing was removed: {away} is away, and only Picket brings its etcd back. Start it first");
    }
    let mut make_harmless = async || match may_be_armed || has_quorum {
        true => disarm(cluster.as_mut().context("the Secret picket-ca is gone for now")?, args.timeout).await,
        false => Ok(()),
    };
    make_harmless().await.context("nothing was removed")?;
    ui.note("no node is armed");

    // An agent that is disarmed harms nothing, so a node that is down does not hold up the rest.
    let skip_joining = json!({"name": "join", "$patch": "delete"});
    match remove(&client, AGENT, "agent", [skip_joining], args.timeout).await {
        Ok(()) => ui.note("the agents are removed"),
        Err(error) => ui.warn(format_args!("run /opt/picket/remove-picket-agent on these nodes: {error:#}")),
    }
    make_harmless().await.context("the coordinators stay")?;
    remove(&client, INSTALLER, "installer", [], args.timeout).await.context(
        "no node is armed, but these hosts still have a coordinator: bring them back or delete their Nodes, and \
         uninstall again",
    )?;
    ui.note("the coordinators are removed");
    founding::discard(&client).await
}

fn as_admin(papers: &Papers) -> Result<Cluster> {
    let (site, _scratch) = papers.site()?;
    let bundle = site.bundle(Role::Admin, &"helm".parse()?);
    site.authority.create_bundle(&bundle, PAUSE)?;
    Ok(Cluster::direct(Credentials::load_once(&bundle)?, &bundle.coordinators))
}

async fn pods(client: &Client, set: &str) -> Result<Vec<Pod>> {
    let selector = ListParams::default().labels(&format!("app.kubernetes.io/name={set}"));
    Ok(Api::<Pod>::default_namespaced(client.clone()).list(&selector).await?.items)
}

fn has_joined(pod: &Pod) -> bool {
    let first = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten()).next();
    first.is_some_and(|container| container.ready)
}

/// A pod runs only once its `install` has done its work, which is to remove if it has that variable.
fn is_removed(pod: &Pod) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let removes =
        containers.flat_map(|container| container.env.iter().flatten()).any(|env| env.name == "PICKET_REMOVE");
    removes && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
}

/// Has every pod of a DaemonSet take its service off its host. Fails with the hosts that are left.
async fn remove(
    client: &Client,
    set: &str,
    container: &str,
    other_changes: impl IntoIterator<Item = Value>,
    timeout: Duration,
) -> Result<()> {
    let env = json!([{"name": "PICKET_REMOVE", "value": "true"}]);
    let first: Vec<_> = other_changes.into_iter().chain([json!({"name": "install", "env": env})]).collect();
    let patch = json!({"spec": {
        "minReadySeconds": 0,
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
        "template": {"spec": {
            "initContainers": first,
            "containers": [{"name": container, "readinessProbe": null, "env": env}],
        }},
    }});
    let sets = Api::<DaemonSet>::default_namespaced(client.clone());
    sets.patch(set, &PatchParams::default(), &Patch::Strategic(patch)).await?;
    until_none(timeout, async || {
        // The count leaves out a deleted Node, whose pod lingers.
        let hosts = sets.get(set).await?.status.map_or(0, |status| status.desired_number_scheduled);
        let (done, left): (Vec<_>, Vec<_>) = pods(client, set).await?.into_iter().partition(is_removed);
        if done.len() >= usize::try_from(hosts)? {
            return Ok(Vec::new());
        }
        anyhow::ensure!(!left.is_empty(), "{} of {hosts} hosts have a pod", done.len());
        Ok(left.into_iter().map(|pod| pod.spec.and_then(|spec| spec.node_name).unwrap_or_default()).collect())
    })
    .await
}

/// A pause turns every watchdog off. If one stays on, a cluster that was not paused is resumed.
async fn disarm(cluster: &mut Cluster, timeout: Duration) -> Result<()> {
    let earlier = cluster.status().await?.pause;
    if earlier.as_ref().is_none_or(|pause| pause.seconds_left < PAUSE.as_secs()) {
        let request = v1::PauseRequest { node: String::new(), milliseconds: PAUSE.as_millis() as u64 };
        cluster.order(async |mut client| client.pause(request.clone()).await).await?;
    }
    let outcome = until_none(timeout, async || {
        let status = cluster.status().await?;
        anyhow::ensure!(!status.stale, "no leader has a quorum");
        Ok(status.nodes.iter().filter(|node| may_reset(node)).map(|node| node.name.to_string()).collect())
    })
    .await;
    if outcome.is_err() && earlier.is_none() {
        cluster.order(async |mut client| client.resume(v1::ResumeRequest::default()).await).await?;
    }
    outcome.context("these nodes have not disarmed: bring them back, or `picket fence` or `picket confirm` them")
}

/// A silent node that is armed may be alive on its witnesses' promises. One that is not needs no one.
fn may_reset(node: &NodeStatus) -> bool {
    let risky = |mode| mode == Mode::Lease || mode == Mode::Hang && !node.suspect;
    node.state == Phase::Admitted && !node.retired && node.offered.into_iter().chain([node.watchdog]).any(risky)
}

/// Fails with the names that are left.
async fn until_none(timeout: Duration, mut left: impl AsyncFnMut() -> Result<Vec<String>>) -> Result<()> {
    let until = Instant::now() + timeout;
    loop {
        match left().await {
            Ok(names) if names.is_empty() => return Ok(()),
            outcome if Instant::now() >= until => bail!(outcome?.join(", ")),
            _ => sleep(Duration::from_millis(500)).await,
        }
    }
}
