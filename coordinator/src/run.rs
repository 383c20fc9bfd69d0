//! A coordinator process, from its flags to its clean stop.

use std::{net::SocketAddr, os::unix::process::CommandExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use picket_fence_drivers::Drivers;
use picket_proto::{
    bundle::Bundle,
    tls::{Credentials, Role},
};
use picket_spec::duration;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    certificates::{self, Certificates},
    device_checks::DeviceChecks,
    engine::{Engine, Orchestrator, Outside, PairArgs},
    kubernetes::{self, Kubernetes},
    listen,
    members::Members,
    metrics::Metrics,
    server::Server,
    signals::StopSignals,
    store::{self, DataDir},
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "coordinator")]
pub struct Args {
    /// This coordinator's bundle, from `picket init`
    #[arg(long, env = "PICKET_BUNDLE", value_name = "DIR")]
    pub bundle: PathBuf,
    /// Where the log is kept: a local disk that survives a reboot
    #[arg(long, env = "PICKET_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to serve; may be repeated [default: this coordinator's addresses in the bundle]
    #[arg(long, env = "PICKET_LISTEN", value_name = "IP:PORT", value_delimiter = ',')]
    pub listen: Vec<SocketAddr>,
    /// The folder of the files that the spec names
    #[arg(long, env = "PICKET_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// The folder of the fence_* programs
    #[arg(long, env = "PICKET_AGENTS_DIR", value_name = "DIR")]
    pub agents_dir: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, env = "PICKET_METRICS_LISTEN", value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    /// How often this coordinator checks each power device
    #[arg(long, env = "PICKET_CHECK_INTERVAL", value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub check_interval: Duration,
    #[command(flatten)]
    pub joining: certificates::Args,
    #[command(flatten)]
    pub kubernetes: kubernetes::Args,
    #[command(flatten)]
    pub pair: PairArgs,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(args: Args) -> Result<()> {
    let signals = StopSignals::catch()?;
    // Each agent holds a connection for each of this coordinator's addresses.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let end = runtime.block_on(serve(args, &signals));
    // A stalled disk must not keep the process from ending.
    runtime.shutdown_timeout(Duration::from_secs(1));
    match end? {
        End::Restart if signals.allow_restart() => {
            let mut arguments = std::env::args_os();
            let mut again = std::process::Command::new("/proc/self/exe");
            Err(again.arg0(arguments.next().unwrap_or_default()).args(arguments).exec()).context("cannot start again")
        }
        End::Stop | End::Restart => Ok(()),
    }
}

enum End {
    Stop,
    Restart,
}

async fn serve(args: Args, signals: &StopSignals) -> Result<End> {
    let bundle = Bundle::load(&args.bundle)?;
    ensure!(
        bundle.role == Role::Coordinator,
        "{} is the bundle of the {} {}; pass one that `picket init` wrote for a coordinator",
        args.bundle.display(),
        bundle.role,
        bundle.name
    );
    let credentials = Credentials::load(&bundle)?;
    let kubernetes = Kubernetes::new(&args.kubernetes)?.map(Arc::new);
    let orchestrator = kubernetes.clone().map(|kubernetes| kubernetes as Arc<dyn Orchestrator>);
    let data = DataDir::open(&args.data_dir, &bundle.cluster, &bundle.name)?;
    let listeners = listen::bind(&args.listen, bundle.own_addresses())?;
    let files =
        certificates::Files { kubeconfig: args.kubernetes.kubeconfig.clone(), secrets: args.secrets_dir.clone() };
    let drivers = Drivers::new(args.secrets_dir, args.agents_dir);
    let engine =
        Engine::start(&bundle, data.clone(), Outside::new(credentials, drivers, orchestrator), args.pair).await?;
    let device_checks = DeviceChecks::new(engine.clone());
    let metrics = Metrics::new(engine.clone(), device_checks.clone());
    if let Some(address) = args.metrics_listen {
        let listener = tokio::net::TcpListener::bind(address).await;
        let cure = || format!("cannot listen on {address}; free the port, or change --metrics-listen");
        tokio::spawn(metrics.clone().serve(listener.with_context(cure)?));
    }
    let members = Members::new(engine.clone(), &bundle, data.clone(), kubernetes.clone());
    let certificates = Certificates::new(args.joining, engine.clone(), &bundle, members.clone(), files, kubernetes)?;

    let addresses: Vec<_> = listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect();
    // The server outlives the rest: handing over the leadership needs it.
    let mut server = Server::start(listeners, &engine, &device_checks, &certificates, &members)?;
    tracing::info!(name = %bundle.name, id = %data.id(), ?addresses, "the coordinator has started");
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready]).ok();

    let stop = async {
        signals.wait().await?;
        tracing::info!("stopping; if the quorum ends with this coordinator, every node is disarmed first");
        if !engine.hand_over_to_peer().await {
            engine.prepare_to_stop().await;
        }
        anyhow::Ok(())
    };
    let restart = async {
        let why = tokio::select! {
            () = until_disk_is_back(&engine, &data) => "the data directory takes writes again",
            () = until_moved(&members, &addresses), if args.listen.is_empty() => "this host's address has changed",
        };
        // A stop that has begun may be disarming the nodes.
        if signals.came() {
            std::future::pending::<()>().await;
        }
        tracing::info!("{why}; starting again");
    };
    let end = tokio::select! {
        stopped = stop => stopped.map(|()| End::Stop)?,
        () = restart => End::Restart,
        () = engine.run() => End::Stop,
        abdication = engine.run_pair() => {
            engine.raft().shutdown().await;
            let kept = store::set_aside(&args.data_dir)?;
            tracing::error!(kept = %kept.display(), "both boxes have gone on alone, so this one gives way; reboot it, unless its watchdog does");
            engine.give_way(abdication).await;
            return Ok(End::Restart);
        }
        () = device_checks.run(args.check_interval.max(Duration::from_secs(1))) => End::Stop,
        () = certificates.run() => End::Stop,
        () = members.run() => End::Stop,
        () = log_events(&engine, &metrics) => End::Stop,
        ended = server.ended() => return ended.map(|()| End::Stop),
    };
    engine.leave_raft().await;
    tracing::info!("the coordinator has stopped");
    Ok(end)
}

/// After a failure of the disk this coordinator leaves Raft, but goes on answering heartbeats, so that a full disk
/// resets no node. It starts again once there is room.
async fn until_disk_is_back(engine: &Engine, data: &DataDir) {
    let mut views = engine.raft().watch();
    let Ok(cause) = views.wait_for(|view| view.fatal.is_some()).await.map(|view| view.fatal.clone()) else {
        return std::future::pending().await;
    };
    tracing::error!(cause, "out of Raft until the data directory takes writes again; heartbeats are still answered");
    loop {
        tokio::time::sleep(Duration::from_secs(3)).await;
        if data.write_file("probe", vec![0; 1 << 20]).await.is_ok() && data.write_file("probe", []).await.is_ok() {
            return;
        }
    }
}

/// A socket that is bound to an address which the host has lost takes no connection to its new one.
async fn until_moved(members: &Members, bound: &[SocketAddr]) {
    let mut moves = members.moves();
    while moves.changed().await.is_ok() && !listen::is_lost(bound) {}
}

async fn log_events(engine: &Engine, metrics: &Metrics) {
    let (mut applied, mut logged) = (engine.applied(), engine.read(|me, _| me.state.history.last()));
    while applied.changed().await.is_ok() {
        for event in engine.read(|me, _| me.state.history.after(logged).cloned().collect::<Vec<_>>()) {
            logged = event.index;
            engine.read(|me, _| metrics.count(&event, &me.state));
            let (node, epoch) = (event.node.as_ref().map(|node| node.as_str()), event.epoch.map(|epoch| epoch.0));
            tracing::info!(event = event.kind.name(), node, epoch, value = event.value, detail = event.detail);
        }
    }
}
