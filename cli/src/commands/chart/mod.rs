//! `picket chart`: what the pods of the Helm chart run.
//!
//! Fencing must go on with no API server and no kubelet. So these pods only put the agent and the coordinator on
//! their hosts, and copy to them what the API holds. Nothing that fences depends on one of them staying up.

mod agent;
mod api;
mod coordinator;
mod definitions;
mod founding;
mod gateway;
mod home;
mod host;
mod keeper;
mod service;
mod spec;
mod uninstall;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::ui::Ui;

/// What the Helm chart's pods run
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Take the agent or the coordinator off this host instead
    #[arg(long, global = true, env = "PICKET_REMOVE", value_parser = clap::builder::BoolishValueParser::new())]
    remove: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put the agent and the boot gate on this host, if it can run them as services
    InstallAgent(agent::Args),
    /// Show the log of this host's agent or, where it is no service, be the agent
    RunAgent(agent::Args),
    /// Put a coordinator on this host, as a service or else as a static pod
    InstallCoordinator(coordinator::Args),
    /// Keep the API and this host's coordinator in step, and let kubeconfigs reach it
    Keep(keeper::Args),
    /// Bring the custom resources' definitions up to date
    Definitions(api::Servers),
    /// Disarm every node, and then remove the agents and the coordinators
    Uninstall(uninstall::Args),
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    match (args.action, args.remove) {
        (Action::InstallAgent(args), false) => agent::install(&args, ui),
        (Action::InstallAgent(_), true) => agent::remove(),
        (Action::InstallCoordinator(args), false) => coordinator::install(args, ui),
        (Action::InstallCoordinator(args), true) => coordinator::remove(&args),
        (Action::RunAgent(_) | Action::Keep(_), true) => idle(),
        (Action::RunAgent(args), false) => agent::run(args, ui),
        (Action::Keep(args), false) => keeper::run(args, ui),
        (Action::Definitions(servers), _) => definitions::run(servers, ui),
        (Action::Uninstall(args), _) => uninstall::run(args, ui),
    }
}

/// A DaemonSet's container must not end by itself.
#[tokio::main(flavor = "current_thread")]
async fn idle() -> Result<()> {
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}
