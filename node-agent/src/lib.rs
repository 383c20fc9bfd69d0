//! The node agent: a thin shell that gives [`picket_core::agent`] its clock, network, memory and watchdog.
//!
//! One thread heartbeats and witnesses, and nothing may block it: whatever can wait on a disk, a pipe or a program has
//! a thread of its own.

mod addresses;
mod args;
mod arming;
mod certificates;
mod checks;
mod files;
mod gate;
mod join;
mod kubelet;
mod leave;
mod links;
mod machine;
mod memory;
mod metrics;
mod narrator;
mod node;
mod output;
pub mod resolver;
mod self_test;
mod service;
mod survival;
mod sys;
mod upkeep;
mod watchdog;
mod witness;

use anyhow::{Context, Result};

pub use self::{
    args::Args,
    join::{enable_service, host_name, read_token},
    output::{Format, LogFormat, Logs, start_logging},
};

/// Runs the agent until it has stopped cleanly, or one of its commands.
pub fn run(args: Args) -> Result<()> {
    let _logs = output::start_logging(args.log_format, args.log.clone())?;
    if let Some(args::Command::Gate(gate)) = &args.command {
        gate::hold(gate, &args.run_dir, &args.state_dir, &machine::boot_id()?);
        return Ok(());
    }
    if let Some(args::Command::Disarmed) = args.command {
        return memory::check_disarmed(&args.run_dir);
    }
    if let Some(args::Command::Leave(leave)) = args.command {
        return leave::run(leave, &args.run_dir);
    }
    if let Some(args::Command::Join(args)) = args.command {
        return join::run(args);
    }
    let runtime = picket_proto::batching::runtime(picket_proto::batching::LONGEST_NAP).thread_stack_size(STACK).build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = match args.command.clone() {
        Some(args::Command::SelfTest(test)) => runtime.block_on(self_test::run(test, &args.run_dir, &args.state_dir)),
        _ => runtime.block_on(service::run(args)),
    };
    // A name lookup may hang for ever.
    runtime.shutdown_background();
    outcome
}

/// Of every thread but the first.
const STACK: usize = 256 << 10;

fn thread(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).stack_size(STACK).spawn(work).map(drop)
}

/// Runs `work` on a thread of its own: tokio's pool may be full of hung lookups. With no thread to be had, the
/// receiver gives an error.
fn aside<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> tokio::sync::oneshot::Receiver<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let _ = thread(name, move || drop(sender.send(work())));
    receiver
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
