//! `picket-sim`: replays a seed, runs many, or explores the models.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use picket_sim::{Run, Tally, model};

/// Tries to break Picket's core, on simulated machines and virtual time.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Plays one seed, and prints all that happened.
    Replay {
        seed: u64,
        /// Of a pair, and not of a cluster.
        #[arg(long)]
        pair: bool,
    },
    /// Plays many seeds, and prints each violation and what the runs reached.
    Run {
        #[arg(long, default_value_t = 2000)]
        seeds: u64,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// Of a pair, and not of a cluster.
        #[arg(long)]
        pair: bool,
    },
    /// Explores every state of each model.
    Model,
}

fn main() -> ExitCode {
    match execute(Command::parse(), &mut io::stdout().lock()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("cannot write to standard output: {error}");
            }
            ExitCode::FAILURE
        }
    }
}

fn play(pair: bool, seed: u64, traced: bool) -> Run {
    if pair { picket_sim::pair::run(seed, traced) } else { picket_sim::run(seed, traced) }
}

/// Whether every promise held.
fn execute(command: Command, out: &mut impl Write) -> io::Result<bool> {
    match command {
        Command::Replay { seed, pair } => {
            let run = play(pair, seed, true);
            run.trace.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            match &run.violation {
                Some(violation) => writeln!(out, "{violation}")?,
                None => writeln!(out, "seed {seed} kept all four promises")?,
            }
            Ok(run.violation.is_none())
        }
        Command::Run { seeds, from, pair } => {
            let (mut tally, mut violations) = (Tally::default(), 0);
            for seed in from..from.saturating_add(seeds) {
                let run = play(pair, seed, false);
                tally.merge(run.tally);
                if let Some(violation) = run.violation {
                    violations += 1;
                    writeln!(out, "{violation}")?;
                }
            }
            writeln!(out, "{tally}, {violations} violations")?;
            Ok(violations == 0)
        }
        Command::Model => {
            let mut sound = true;
            for shape in model::Shape::ALL {
                let findings = model::explore(shape, || {});
                writeln!(out, "{:>9} states  {shape:?}", findings.states)?;
                findings.failures.iter().try_for_each(|failure| writeln!(out, "{failure}"))?;
                sound &= findings.failures.is_empty();
            }
            Ok(sound)
        }
    }
}
