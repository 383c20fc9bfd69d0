//! `picket etcd`.

use picket_agent::LogFormat;
use tracing_subscriber::filter::{LevelFilter, Targets};

use crate::ui::Ui;

/// Do to this host's etcd what a pair's coordinator asks: make it go on alone, or rejoin
///
/// It runs as root, and picket-etcd.socket starts it when it is first asked.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo picket etcd --manifest /etc/kubernetes/manifests/etcd.yaml")]
pub struct Args {
    #[command(flatten)]
    helper: picket_etcd::Args,
}

#[tokio::main(worker_threads = 1)]
pub async fn run(args: Args, _: &Ui) -> anyhow::Result<()> {
    let _logs = picket_agent::start_logging(LogFormat::Text, Targets::new().with_target("picket", LevelFilter::INFO))?;
    picket_etcd::serve(args.helper).await
}
