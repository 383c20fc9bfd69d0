//! The `picket-jepsen` command.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use picket_jepsen::{bench, kubernetes::csi, probe, runner, volume};

/// Runs Picket on lab machines, breaks things, and judges by what the machines really did.
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// List the scenarios
    List(runner::ListOptions),
    /// Run scenarios, each in a lab of its own (needs root)
    Run(runner::RunOptions),
    /// Measure speed, cost and scale
    #[command(subcommand)]
    Bench(bench::Command),
    #[command(flatten)]
    Internal(Internal),
}

/// The parts that this program plays inside a lab.
#[derive(Subcommand)]
enum Internal {
    #[command(hide = true)]
    Supervise(runner::Job),
    #[command(hide = true)]
    Play(runner::Job),
    #[command(hide = true)]
    Write { file: PathBuf, host: String, writer: String },
    #[command(hide = true)]
    CsiNode { node: String },
    #[command(hide = true, subcommand)]
    Probe(probe::Probe),
}

fn run(cli: Cli) -> Result<bool> {
    match cli {
        Cli::List(options) => runner::list(&options),
        Cli::Run(options) => return runner::run(&options),
        Cli::Bench(command) => return command.run(),
        Cli::Internal(Internal::Supervise(job)) => return runner::supervise(&job),
        Cli::Internal(Internal::Play(job)) => runner::play(&job)?,
        Cli::Internal(Internal::Write { file, host, writer }) => volume::write_for_ever(&file, &host, &writer)?,
        Cli::Internal(Internal::CsiNode { node }) => csi::serve_node(node)?,
        Cli::Internal(Internal::Probe(probe)) => probe.run()?,
    }
    Ok(true)
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
