//! `picket coordinator`.

use picket_agent::LogFormat;
use tracing_subscriber::filter::Targets;

use crate::{heap, ui::Ui};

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
    /// How to write the log, which goes to standard error
    #[arg(long, env = "PICKET_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// What Picket itself logs: a level, or a list such as `info,picket_coordinator=debug`
    #[arg(long, env = "PICKET_LOG", default_value = "info", value_name = "FILTER")]
    log: Targets,
}

pub fn run(args: Args, _: &Ui) -> anyhow::Result<()> {
    heap::keep_small()?;
    // Libraries stay silent at every level: the cloud SDKs and HTTP clients log credentials when asked for detail.
    let named = args.log.iter().filter(|(target, _)| target.starts_with("picket"));
    let filter =
        Targets::new().with_targets(args.log.default_level().map(|level| ("picket", level))).with_targets(named);
    let _logs = picket_agent::start_logging(args.log_format, filter)?;
    picket_coordinator::run(args.coordinator)
}
