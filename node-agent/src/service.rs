//! Puts the agent together, and runs its main loop.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use picket_core::{
    agent::{Agent, Setup},
    message::Facts,
};
use picket_proto::{
    bundle::Bundle,
    clock,
    tls::{Credentials, Role},
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::{sleep_until, timeout},
};
use tracing::{error, info, warn};

use crate::{
    Args,
    addresses::{self, Roster},
    arming::Obstacles,
    certificates, checks,
    gate::{Latch, NextBoot},
    kubelet,
    links::Links,
    machine::{self, Machine},
    memory::{Owner, Store},
    metrics,
    narrator::Narrator,
    node::Node,
    self_test::History,
    survival, upkeep,
    watchdog::{self, Choice, Progress},
    witness,
};

const FIRST_LOOK: Duration = Duration::from_millis(100);

pub async fn run(args: Args) -> Result<()> {
    let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    // A closed terminal must not end the agent, which would reset the machine.
    let _hangups = signal(SignalKind::hangup())?;

    let bundle = Bundle::load(args.bundle.as_ref().context("pass --bundle")?)?;
    ensure!(
        bundle.role == Role::Agent,
        "{} is the bundle of {}: make one for this node with `picket issue DIR --node NAME`",
        bundle.dir.display(),
        bundle.identity()
    );
    let credentials = Credentials::load(&bundle)?;
    let choice = args.watchdog.clone().unwrap_or(Choice::Linux(None));
    let simulated = matches!(choice, Choice::Simulated(_));
    let boot_id = match (&args.boot_id, &choice) {
        (None, _) => machine::boot_id()?,
        (Some(_), Choice::Linux(_)) => anyhow::bail!("--boot-id is only for simulated machines: leave it out"),
        (Some(given), _) => machine::plain("--boot-id", given)?,
    };
    let Machine { id: machine_id, identity } = Machine::identify(Path::new("/"), args.machine_id.as_deref())?;
    info!(machine_id, boot_id, "starting {}, version {}", bundle.identity(), env!("CARGO_PKG_VERSION"));
    if simulated {
        warn!("THE WATCHDOG IS SIMULATED: nothing resets this machine, and its lease proof is false. Tests only!");
    }
    survival::protect();

    let (name, cluster) = (bundle.name.clone(), bundle.cluster.clone());
    let owner = Owner { boot_id: boot_id.clone(), machine_id: machine_id.clone(), cluster, name: name.clone() };
    let (store, memory) = Store::open(&args.run_dir, owner)?;
    let facts = Facts {
        version: env!("CARGO_PKG_VERSION").into(),
        identity,
        virtual_machine: !simulated && args.boot_id.is_none() && machine::is_virtual(Path::new("/")),
        ..Facts::default()
    };
    let coordinators = bundle.known_coordinators().into_iter().map(|known| (known.name, known.addresses)).collect();
    let setup =
        Setup { name, machine_id, boot_id: boot_id.clone(), coordinators, facts: facts.clone(), passed_test: None };
    let agent = Agent::new(setup, memory, clock::now());

    // After a restart the timer is running, so the keeper comes before all that may be slow.
    let running = agent.watchdog_may_run();
    let found = choice.find(agent.owns_timer());
    let (keeper, progress) = watchdog::Thread::start(found.clone().ok(), agent.orders(), running)
        .context("cannot start the watchdog's thread")?;
    let node = Node::new(agent, facts, store, Latch::new(&args.run_dir, &boot_id), keeper.clone());
    let obstacles = Obstacles::new(read_self_tests(&args.state_dir, &boot_id));
    node.amend_arming(&obstacles, |facts| upkeep::describe_watchdog(facts, &found));
    if found.is_err() && choice != Choice::None {
        tokio::spawn(upkeep::await_watchdog(node.clone(), choice, keeper.clone(), obstacles.clone()));
    }

    if args.boot_gate {
        warn!("--boot-gate is ignored: only a gate that has held the kubelet in this boot counts");
    }
    let mut next_boot = NextBoot::new(Path::new("/"), &args.run_dir, &args.state_dir, &boot_id);
    // A restart must not withdraw a gate that still counts, but a disk that hangs must not hold up the heartbeats.
    let _ = timeout(FIRST_LOOK, next_boot.look()).await;

    let links = Links::new(node.clone(), credentials.clone());
    let results = checks::Results::default();
    tokio::spawn(checks::run(node.clone(), args.checks_dir.clone(), results.clone()));
    tokio::spawn(upkeep::certificates(node.clone(), credentials.clone(), links.clone(), obstacles.clone()));
    tokio::spawn(upkeep::self_tests(node.clone(), args.state_dir.clone(), boot_id.clone(), obstacles));
    let roster = Roster::new(node.clone(), credentials.clone(), &bundle);
    tokio::spawn(roster.clone().remember());
    tokio::spawn(certificates::run(node.clone(), credentials.clone(), roster.clone()));
    tokio::spawn(upkeep::gate(node.clone(), next_boot));
    tokio::spawn(kubelet::follow(node.clone()));

    let witnessing = start_witness(&args, &roster, &credentials, &node);
    let sources = metrics::Sources { node: node.clone(), links: links.clone(), keeper, checks: results, credentials };
    let measuring = args.metrics_listen.as_ref().map_or(Ok(()), |address| start_metrics(address, sources));
    for outcome in [witnessing, measuring] {
        match outcome {
            Err(cause) if running => error!("{cause:#}; going on without, since to exit would reset the machine"),
            outcome => outcome?,
        }
    }

    // The tasks above fill in the facts, which the first claim should carry.
    tokio::task::yield_now().await;
    heartbeat(&node, &links, progress, stops).await
}

fn read_self_tests(state_dir: &Path, boot_id: &str) -> History {
    let history = History::read(state_dir, boot_id);
    if let Err(error) = history.keep_if_cut_short(state_dir) {
        warn!("cannot note in {} that the last self-test was cut short: {error}", state_dir.display());
    }
    history
}

fn start_witness(args: &Args, roster: &Roster, credentials: &Credentials, node: &Node) -> Result<()> {
    let listener = addresses::listen_as_witness(args.listen.as_deref())?;
    let bound = listener.local_addr()?;
    let advertised = addresses::stated(&args.advertise, bound)?.unwrap_or_else(|| {
        tokio::spawn(addresses::follow_routes(node.clone(), bound, roster.clone()));
        // A restarted witness stays on the panel while names are looked up.
        let committed = node.read(|agent| agent.assignment().map(|assignment| assignment.facts.addresses.clone()));
        committed.into_iter().flatten().filter(|address| address.ends_with(&format!(":{}", bound.port()))).collect()
    });
    node.amend_facts(|facts| facts.addresses = advertised);
    info!("serving as a witness on {bound}");
    tokio::spawn(witness::serve(listener, credentials.clone(), node.clone(), roster.clone()));
    Ok(())
}

fn start_metrics(address: &str, sources: metrics::Sources) -> Result<()> {
    let listener = addresses::listen("--metrics-listen", address, None)?;
    info!("serving metrics on {}", listener.local_addr()?);
    tokio::spawn(metrics::serve(listener, sources));
    Ok(())
}

/// Runs until the agent may exit.
async fn heartbeat(
    node: &Node,
    links: &Links,
    mut progress: watch::Receiver<Progress>,
    stops: [Signal; 2],
) -> Result<()> {
    let [mut terminate, mut interrupt] = stops;
    let mut narrator = Narrator::ready();
    let mut known = Progress::default();
    loop {
        if node.read(Agent::next_beat) <= clock::now() {
            links.send(node.beat());
        }
        node.read(|agent| narrator.observe(agent, clock::now()));
        if node.read(Agent::may_exit) {
            info!("stopped");
            return Ok(());
        }
        tokio::select! {
            () = sleep_until(clock::deadline(node.read(Agent::next_beat))) => {}
            () = node.changed() => {}
            _ = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                narrator.stopping(clock::now());
                node.update(Agent::stop);
            }
            changed = progress.changed() => {
                changed.context("the watchdog's thread has died")?;
                let new = progress.borrow_and_update().clone();
                if let Some(fault) = new.fault.as_ref().filter(|_| new.fault != known.fault) {
                    error!("{fault}");
                }
                if new.refused_real_time && new.standing.running && !known.standing.running {
                    warn!("the watchdog's thread may not run in real time (CAP_SYS_NICE), so load can delay a pet");
                }
                node.update(|agent, _| agent.keeper_reports(new.standing.clone()));
                known = new;
            }
        }
    }
}
