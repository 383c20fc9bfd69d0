//! The `picket` command.

mod authority;
mod cluster;
mod commands;
mod input;
mod ui;

use std::process::ExitCode;

use clap::Parser;

/// Picket fences Kubernetes nodes: it proves that a failed machine can no longer write, and only then lets its
/// workloads start elsewhere.
#[derive(Parser)]
#[command(name = "picket", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    ui: ui::Ui,
}

const EXAMPLES: &str = "\
Examples:
  picket init pki --cluster edge-7 --coordinator a=192.0.2.1,b=192.0.2.2,c=192.0.2.3
  picket issue pki --node worker-1
  picket check -f spec.yaml

`picket COMMAND --help` shows each command's flags, and the PICKET_* variable that may stand in for each.";

fn main() -> ExitCode {
    let Cli { command, ui } = Cli::parse();
    match command.run(&ui) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ui.fail(&error),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }
}
