//! `picket-agent`: the same program as `picket agent`, without the rest of Picket.

use std::{io::Write, process::ExitCode};

use clap::Parser;

/// Run Picket's node agent: heartbeats, witness, watchdog and local checks
#[derive(Parser)]
#[command(name = "picket-agent", version, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    args: picket_agent::Args,
}

fn main() -> ExitCode {
    picket_agent::resolver::use_no_modules();
    let Err(error) = picket_agent::run(Cli::parse().args) else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}
