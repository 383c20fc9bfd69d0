//! `picket completions`.

use clap::CommandFactory;

use crate::{Cli, ui::Ui};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(picket completions bash)\n  picket completions fish | source")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, ui: &Ui) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "picket", &mut script);
    let script = String::from_utf8(script)?;
    ui.show(&serde_json::json!({"shell": args.shell.to_string(), "script": script}), || &script)
}
