//! `picket device`.

mod addresses;
mod discover;
mod life;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use picket_core::{
    names::Name,
    power::{Identity, Instance, Power, PowerError, Switch},
};
use picket_fence_drivers::{Drivers, Purpose};
use picket_spec::{Device, Level, Spec};
use tokio::time::Instant;

use self::life::Pulse;
use crate::{input::SpecFile, ui::Ui};

/// Read or switch a node's power from here, with no cluster, or find out which device is whose
///
/// It prints `on` or `off`, and exits 0 only if it read that state back. This is not a fence: nothing is recorded, and
/// nothing is released.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket device status worker-1 -f spec.yaml --secrets-dir secrets
  picket device off worker-1 -f spec.yaml --secrets-dir secrets --agents-dir /usr/sbin --level 2
  picket device discover ipmi 192.0.2.10-40 --username picket --password-file bmc --secrets-dir secrets")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Read a node's power
    #[command(after_help = "Examples:\n  picket device status worker-1 -f spec.yaml --secrets-dir secrets")]
    Status(NodeArgs),
    /// Cut a node's power, and read that back
    #[command(
        after_help = "Examples:\n  picket device off edge-1 -f spec.yaml --secrets-dir secrets --probe 192.0.2.7"
    )]
    Off {
        #[command(flatten)]
        args: NodeArgs,
        /// Fail if the machine still answers here afterwards [default: for an outlet, the node's name, on port 10250 or 22]
        #[arg(long, env = "PICKET_PROBE", value_name = "HOST[:PORT]")]
        probe: Option<String>,
    },
    /// Switch a node on, and read that back
    #[command(after_help = "Examples:\n  picket device on worker-1 -f spec.yaml --secrets-dir secrets")]
    On(NodeArgs),
    Discover(Box<discover::Args>),
}

#[derive(clap::Args)]
struct NodeArgs {
    node: Name,
    #[command(flatten)]
    spec: SpecFile,
    /// The folder of the files that the spec names
    #[arg(long, env = "PICKET_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The folder of the fence_* programs
    #[arg(long, env = "PICKET_AGENTS_DIR", value_name = "DIR")]
    agents_dir: Option<PathBuf>,
    /// Use only this level, counted from 1 [default: each in turn, until one works]
    #[arg(long, env = "PICKET_LEVEL", value_name = "N")]
    level: Option<usize>,
    /// The Node's spec.providerID, for a cloud level that names no instance
    #[arg(long, env = "PICKET_PROVIDER_ID", value_name = "ID")]
    provider_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Status,
    Off,
    On,
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    let (action, args, probe) = match args.verb {
        Verb::Status(args) => (Action::Status, args, None),
        Verb::Off { args, probe } => (Action::Off, args, probe),
        Verb::On(args) => (Action::On, args, None),
        Verb::Discover(args) => return discover::run(*args, ui),
    };
    let levels = levels(&args, &args.spec.load()?)?;
    if action == Action::Off {
        let keys: Vec<_> = levels.iter().map(|(_, level)| level.to_string()).collect();
        ui.confirm(format_args!("Cut the power of {} through {}?", args.node, keys.join(", or else ")))?;
    }
    try_levels(action, args, probe, &levels, ui)
}

/// Each with its number.
fn levels(args: &NodeArgs, spec: &Spec) -> Result<Vec<(usize, Level)>> {
    let node = &args.node;
    let all = spec.levels(node);
    let count = all.len();
    ensure!(count > 0, "{node} has no power device in the spec: check its name, or give it a `fence` list");
    let chosen = (1..).zip(all).filter(|(number, _)| args.level.is_none_or(|only| only == *number));
    let chosen: Vec<_> = chosen.collect();
    ensure!(!chosen.is_empty(), "{node} has no such level: --level goes from 1 to {count}");
    let resolve = |(number, level): (usize, Level)| Some((number, level.resolve(node, args.provider_id.as_deref())?));
    Some(chosen.into_iter().filter_map(resolve).collect::<Vec<_>>())
        .filter(|levels| !levels.is_empty())
        .with_context(|| format!("the spec names no instance for {node}: pass a --provider-id that fits its level"))
}

#[tokio::main(flavor = "current_thread")]
async fn try_levels(
    action: Action,
    args: NodeArgs,
    probe: Option<String>,
    levels: &[(usize, Level)],
    ui: &Ui,
) -> Result<()> {
    let node = args.node;
    let drivers = Drivers::new(args.secrets_dir, args.agents_dir);
    let mut may_land = false;
    for (number, level) in levels {
        // Nothing else tells whether an outlet is all that feeds its machine.
        let has_outlet = level.devices().iter().any(|device| matches!(device, Device::Snmp(_)));
        let mut pulse = None;
        if let Some(place) = probe.as_deref().or((has_outlet && action == Action::Off).then_some(node.as_str())) {
            pulse = Pulse::find(place).await;
            if pulse.is_none() {
                ui.warn(format_args!(
                    "{place} does not answer, so a second supply or a battery would not show: see --probe"
                ));
            }
        }
        let outcome = tokio::select! {
            outcome = attempt(&drivers, level, action) => outcome,
            // Dropping the attempt closes its session, and ends its fence agent.
            _ = tokio::signal::ctrl_c() => bail!("interrupted: read the power with `picket device status`"),
        };
        match outcome {
            Ok(power) => {
                drivers.host_faults(level).into_iter().for_each(|fault| ui.warn(fault));
                if let Some(pulse) = pulse {
                    pulse.require_stopped().await?;
                }
                let json =
                    serde_json::json!({"node": node, "power": power, "level": number, "device": level.to_string()});
                return ui.show(&json, || power);
            }
            Err(error) => {
                may_land |= error.may_land;
                ui.warn(format_args!("level {number}: {error}"));
            }
        }
    }
    let pending = if may_land { ", though a command was sent and may still take effect" } else { "" };
    bail!("the power of {node} was not read back{pending}: put right what each level reported above")
}

async fn attempt(drivers: &Drivers, level: &Level, action: Action) -> Result<&'static str, PowerError> {
    // With no agent to ask, there is no identity to compare the device's with.
    let (anyone, deadline) = (Identity::default(), Instant::now() + level.timeout());
    let switch = async |switch| {
        drivers.switch(level, switch, &anyone, &Instance::default(), deadline).await.map_err(|failure| failure.error)
    };
    match action {
        Action::Off => switch(Switch::Off).await.map(|()| "off"),
        Action::On => switch(Switch::On).await.map(|()| "on"),
        Action::Status => match drivers.read(level, &anyone, Purpose::Routine, deadline).await?.power {
            Power::On => Ok("on"),
            Power::Off => Ok("off"),
            Power::Gone => {
                Err(PowerError { cause: format!("{level}: the cloud has no such instance"), may_land: false })
            }
            Power::Other(state) => {
                Err(PowerError { cause: format!("{level} is neither on nor off: {state}"), may_land: false })
            }
        },
    }
}
