//! The commands, a module for each. A module has its `Args`, whose doc comment is its help, and `run(args, &Ui)`.
//! One that is asynchronous starts its own runtime, with `#[tokio::main]` on `run`.

mod agent;
mod apply;
mod certificate;
mod chart;
mod check;
mod completions;
mod coordinator;
mod demo;
mod device;
mod doctor;
mod drill;
mod etcd;
mod events;
mod explain;
mod import;
mod init;
mod issue;
mod member;
mod node;
mod pause;
mod report;
mod schema;
mod setup;
mod snapshot;
mod status;
mod token;

use crate::ui::Ui;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Command {
    Demo(demo::Args),
    Setup(setup::Args),
    Init(init::Args),
    Issue(issue::Args),
    Token(token::Args),
    Certificate(certificate::Args),
    Coordinator(coordinator::Args),
    Agent(Box<agent::Args>),
    Etcd(etcd::Args),
    Check(check::Args),
    Apply(apply::Args),
    Status(status::Args),
    Events(events::Args),
    Explain(explain::Args),
    Doctor(doctor::Args),
    Report(report::Args),
    Drill(drill::Args),
    Fence(node::Fence),
    Confirm(node::Confirm),
    Trust(node::Trust),
    PowerOn(node::PowerOn),
    Forget(node::Forget),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Member(member::Args),
    Snapshot(snapshot::Args),
    Device(device::Args),
    Import(import::Args),
    Chart(chart::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, ui: &Ui) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args, ui),
            Self::Setup(args) => setup::run(args, ui),
            Self::Init(args) => init::run(args, ui),
            Self::Issue(args) => issue::run(args, ui),
            Self::Token(args) => token::run(args, ui),
            Self::Certificate(args) => certificate::run(args, ui),
            Self::Coordinator(args) => coordinator::run(args, ui),
            Self::Agent(args) => agent::run(*args, ui),
            Self::Etcd(args) => etcd::run(args, ui),
            Self::Check(args) => check::run(args, ui),
            Self::Apply(args) => apply::run(args, ui),
            Self::Status(args) => status::run(args, ui),
            Self::Events(args) => events::run(args, ui),
            Self::Explain(args) => explain::run(args, ui),
            Self::Doctor(args) => doctor::run(args, ui),
            Self::Report(args) => report::run(args, ui),
            Self::Drill(args) => drill::run(args, ui),
            Self::Fence(args) => node::fence(args, ui),
            Self::Confirm(args) => node::confirm(args, ui),
            Self::Trust(args) => node::trust(args, ui),
            Self::PowerOn(args) => node::power_on(args, ui),
            Self::Forget(args) => node::forget(args, ui),
            Self::Pause(args) => pause::pause(args, ui),
            Self::Resume(args) => pause::resume(args, ui),
            Self::Member(args) => member::run(args, ui),
            Self::Snapshot(args) => snapshot::run(args, ui),
            Self::Device(args) => device::run(args, ui),
            Self::Import(args) => import::run(args, ui),
            Self::Chart(args) => chart::run(args, ui),
            Self::Schema(args) => schema::run(args, ui),
            Self::Completions(args) => completions::run(args, ui),
        }
    }
}
