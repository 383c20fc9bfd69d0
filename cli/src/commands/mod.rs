//! The commands, a module for each. A module has its `Args`, whose doc comment is its help, and `run(args, &Ui)`.
//! One that is asynchronous starts its own runtime, with `#[tokio::main]` on `run`.

mod check;
mod completions;
mod coordinator;
mod device;
mod import;
mod init;
mod issue;
mod schema;

use crate::ui::Ui;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Args),
    Issue(issue::Args),
    Coordinator(coordinator::Args),
    Check(check::Args),
    Device(device::Args),
    Import(import::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, ui: &Ui) -> anyhow::Result<()> {
        match self {
            Self::Init(args) => init::run(args, ui),
            Self::Issue(args) => issue::run(args, ui),
            Self::Coordinator(args) => coordinator::run(args, ui),
            Self::Check(args) => check::run(args, ui),
            Self::Device(args) => device::run(args, ui),
            Self::Import(args) => import::run(args, ui),
            Self::Schema(args) => schema::run(args, ui),
            Self::Completions(args) => completions::run(args, ui),
        }
    }
}
