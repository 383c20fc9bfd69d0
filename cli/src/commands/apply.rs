//! `picket apply`.

use anyhow::{Context, Result};
use picket_coordinator::kubernetes::resources;
use picket_proto::v1;
use picket_spec::Spec;

use crate::{
    cluster::Target,
    input::{self, SpecFile},
    ui::Ui,
};

/// Store a spec in the cluster, and show the difference
///
/// The spec replaces the old one whole, or not at all. The leader first checks that each device's secrets, driver and
/// fence agent are there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket apply -f spec.yaml --dry-run
  picket apply -f spec.yaml --bundle pki/admin")]
pub struct Args {
    #[command(flatten)]
    spec: SpecFile,
    /// Check it and show the difference, but store nothing
    #[arg(long, env = "PICKET_DRY_RUN", value_parser = clap::builder::BoolishValueParser::new())]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let spec = input::read(&args.spec.file, picket_spec::MAX_BYTES)?;
    Spec::parse(&spec).with_context(|| args.spec.file.display().to_string())?;
    let request = v1::ApplyRequest { spec, dry_run: args.dry_run, over_revision: None };
    let applied = args.target.open()?.order(async |mut client| client.apply(request.clone()).await).await?;

    if applied.changed && applied.earlier_author == resources::spec::AUTHOR {
        ui.warn(
            "this overrides the PicketSpec resource, which stays out of force until you put the same spec into it; \
             `kubectl describe picketspec` says how to go back instead",
        );
    }

    for what in &applied.pair_lacks {
        ui.warn(format_args!("neither box could go on alone: {what}"));
    }

    let mut config = similar::TextDiff::configure();
    let diff = config.timeout(std::time::Duration::from_secs(2)).diff_lines(&applied.before, &applied.after);
    let diff = diff.unified_diff().header("stored", "new").to_string();
    let verdict = match (applied.changed, args.dry_run) {
        (false, _) => "unchanged",
        (true, true) => "not applied (dry run)",
        (true, false) => "applied",
    };
    let json = serde_json::json!({"changed": applied.changed, "dryRun": args.dry_run, "diff": diff, "pairLacks": applied.pair_lacks});
    ui.show(&json, || format!("{diff}{verdict}"))
}
