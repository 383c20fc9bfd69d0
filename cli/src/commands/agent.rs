//! `picket agent`: the same program as `picket-agent`.

pub use picket_agent::Args;

use crate::ui::Ui;

pub fn run(args: Args, _: &Ui) -> anyhow::Result<()> {
    picket_agent::run(args)
}
