//! `picket coordinator`.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use crate::ui::Ui;

/// Run a coordinator
///
/// The cluster forms by itself once all the coordinators that `picket init` listed are up and empty.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket coordinator --bundle pki/a --data-dir /var/lib/picket --secrets-dir /etc/picket/secrets")]
pub struct Args {
    #[command(flatten)]
    coordinator: picket_coordinator::Args,
}

pub fn run(args: Args, _: &Ui) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_env("PICKET_LOG").unwrap_or_else(|_| "warn,picket=info,openraft=off".into());
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(colour).with_writer(std::io::stderr).init();
    picket_coordinator::run(args.coordinator)
}
