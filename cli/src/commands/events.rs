//! `picket events`.

use anyhow::Result;
use picket_core::names::Name;

use crate::{
    cluster::{Events, Target, line},
    ui::Ui,
};

/// Print the cluster's history, oldest first; with -o json, one line for each event
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket events --follow
  picket events --node worker-1 -o json")]
pub struct Args {
    /// Keep going, through changes of leader too
    #[arg(short, long, env = "PICKET_FOLLOW", value_parser = clap::builder::BoolishValueParser::new())]
    follow: bool,
    /// Only this node's events
    #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
    node: Option<Name>,
    /// Start after the event with this index
    #[arg(long, env = "PICKET_AFTER", value_name = "INDEX")]
    after: Option<u64>,
    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let (mut cluster, mut events) = (args.target.open()?, Events::new(args.node.as_ref(), args.after, args.follow));
    while let Some(event) = events.next(&mut cluster, ui).await? {
        ui.print(if ui.is_json() { serde_json::to_string(&event)? } else { line(&event) })?;
    }
    Ok(())
}
