//! `picket check`.

use crate::{input::SpecFile, ui::Ui};

/// Validate a spec offline, and print it with every default filled in
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket check -f spec.yaml\n  picket check -f spec.yaml -o json | jq .nodes")]
pub struct Args {
    #[command(flatten)]
    spec: SpecFile,
}

pub fn run(args: Args, ui: &Ui) -> anyhow::Result<()> {
    let spec = args.spec.load()?;
    ui.show(&spec.resolved(), || spec.resolved_yaml())
}
