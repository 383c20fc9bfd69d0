//! `picket demo`.

use anyhow::{Result, bail};

use crate::{
    demo::{self, Plot},
    ui::Ui,
};

/// Watch a whole cluster fence two machines, here and in under a minute
///
/// Real coordinators and agents run on simulated machines, on loopback, with the default timings. It needs no root and
/// no Kubernetes, touches no real watchdog, and leaves nothing behind. With -o json it prints what `picket events`
/// would, and tells its story on standard error.
#[derive(clap::Args)]
#[command(
    disable_help_subcommand = true,
    after_help = "\
Examples:
  picket demo
  picket demo -o json
  picket demo --pair
  picket demo --without-proof"
)]
pub struct Args {
    /// Move the workload on a timer, without waiting for a proof, and see the check for two writers fail
    #[arg(long, env = "PICKET_WITHOUT_PROOF", value_parser = clap::builder::BoolishValueParser::new())]
    without_proof: bool,
    /// Show two machines with no third vote, each of which goes on without the other
    #[arg(long, env = "PICKET_PAIR", value_parser = clap::builder::BoolishValueParser::new())]
    pair: bool,
    #[command(subcommand)]
    part: Option<demo::Part>,
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    match args.part {
        Some(part) => part.play(),
        None => match (args.pair, args.without_proof) {
            (false, false) => demo::run(Plot::Fences, ui),
            (false, true) => demo::run(Plot::WithoutProof, ui),
            (true, false) => demo::run(Plot::Pair, ui),
            (true, true) => bail!("--pair and --without-proof are two demos; choose one"),
        },
    }
}
