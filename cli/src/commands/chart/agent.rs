//! The agent and its boot gate as services of the host; or the agent in its pod, where the host can have none.

use std::{
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{
    host::{self, Host, PREFIX, Services},
    service::{Parts, Service, UNITS, exec_start, relocated},
};
use crate::ui::Ui;

const AGENT: Service = Service("picket-agent");
const PROGRAM: &str = "/usr/bin/picket-agent";
/// Where the pod's first container has joined, and where the packages' units look.
const BUNDLE: &str = "/var/lib/picket-agent/bundle";
const BUNDLE_LINK: &str = "/etc/picket/agent";
const HOLD_KUBELET: &str = "/usr/libexec/picket-hold-kubelet";
const TUNE_KUBELET: &str = "/usr/libexec/picket-tune-kubelet";

macro_rules! deployed {
    ($path:literal) => {
        relocated(include_str!(concat!("../../../../deploy/", $path)))
    };
}
pub(super) use deployed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Whether to use the host's systemd
    #[arg(long, env = "PICKET_HOST_SERVICES", default_value = "auto", value_name = "WHEN")]
    host_services: Services,
    /// Have the kubelet look at its status every second, from its next start
    #[arg(long, env = "PICKET_FAST_KUBELET")]
    fast_kubelet: bool,
    /// The agent's own flags
    #[arg(last = true)]
    flags: Vec<String>,
}

impl Args {
    fn flags(&self) -> Vec<String> {
        [format!("--bundle={BUNDLE}")].into_iter().chain(self.flags.iter().cloned()).collect()
    }
}

pub fn install(args: &Args, ui: &Ui) -> Result<()> {
    let program = fs::read(PROGRAM).with_context(|| format!("cannot read {PROGRAM}"))?;
    host::enter(|host| {
        if AGENT.is_packaged(host) {
            ui.note("this host has the package picket-agent, which is left as it is");
            return Ok(());
        }
        if let Some(why) = AGENT.why_a_pod(host, args.host_services)? {
            ui.note(format_args!("the agent runs in this pod, and there is no boot gate, since {why}"));
            return AGENT.remove(host);
        }
        let kubelets = host.kubelet_units();
        AGENT.install(host, &parts(args, &program, &kubelets), link_bundle)?;
        ui.note("the agent runs as picket-agent.service");
        prove_the_gate(host, &kubelets, ui)
    })
}

fn parts<'a>(args: &Args, program: &'a [u8], kubelets: &[String]) -> Parts<'a> {
    let command = exec_start(&format!("{PREFIX}/bin/picket-agent"), &args.flags());
    let mut files = vec![
        (relocated(HOLD_KUBELET), deployed!("systemd/picket-hold-kubelet")),
        (relocated(TUNE_KUBELET), deployed!("systemd/picket-tune-kubelet")),
        (AGENT.drop_in(), format!("[Unit]\nRequiresMountsFor={PREFIX}\n\n[Service]\n{command}")),
        (format!("{UNITS}/picket-agent.service"), deployed!("systemd/picket-agent.service")),
        (format!("{UNITS}/picket-agent-shutdown.service"), deployed!("systemd/picket-agent-shutdown.service")),
        (format!("{UNITS}/picket-gate.service"), deployed!("systemd/picket-gate.service")),
    ];
    let fast = if args.fast_kubelet { "Environment=PICKET_FAST_KUBELET=true\n" } else { "" };
    let gate = |unit| (format!("{UNITS}/{unit}.d/picket-gate.conf"), deployed!("systemd/picket-gate.conf") + fast);
    files.extend(kubelets.iter().map(gate));
    let package = deployed!("packages/picket-agent.sh");
    let stop = format!("{package}\nbefore_removal\nrm -f {BUNDLE_LINK} /var/lib/picket-agent/gate-timeout.json");
    Parts { program: ("picket-agent", program), files, stop }
}

fn link_bundle() -> Result<()> {
    if fs::read_link(BUNDLE_LINK).is_ok_and(|target| target == Path::new(BUNDLE)) {
        return Ok(());
    }
    symlink(BUNDLE, BUNDLE_LINK)
        .with_context(|| format!("cannot make {BUNDLE_LINK} on the host; if an earlier install left it, move it away"))
}

/// The agent reports a gate once that has run to its end in this boot. The kubelet has started already, so the gate
/// is run here as its unit would run it.
fn prove_the_gate(host: &Host, kubelets: &[String], ui: &Ui) -> Result<()> {
    let running: Vec<_> = kubelets.iter().filter(|unit| host.run("systemctl", &["is-active", unit]).is_ok()).collect();
    let Some(unit) = running.first() else {
        ui.warn("no service of this host runs the kubelet, so there is no boot gate");
        return Ok(());
    };
    ui.note("waiting for the coordinators to admit this node");
    let status = host.command("/bin/sh").args([&relocated(HOLD_KUBELET), unit]).status()?;
    ensure!(status.success(), "the boot gate failed: {status}");
    ui.note(format_args!("from the next boot on, the gate holds {unit}"));
    Ok(())
}

pub fn remove() -> Result<()> {
    host::enter(|host| AGENT.remove(host))
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    let journal = host::enter(|host| {
        let follow = ["--follow", "--output=cat", "--lines=100", "--unit", &AGENT.unit()];
        let is_service = AGENT.is_installed(host) || AGENT.is_packaged(host);
        Ok(is_service.then(|| host.command("journalctl").args(follow).spawn()))
    })?;
    let Some(journal) = journal else {
        // A pod can be killed, or restarted too slowly, so it takes no watchdog unless a flag names one.
        let failure = Command::new(PROGRAM).env("PICKET_WATCHDOG", "none").args(args.flags()).exec();
        return Err(failure).with_context(|| format!("cannot run {PROGRAM}"));
    };
    ui.note("the agent is the host's picket-agent.service, and does not need this pod; its log follows");
    super::idle()?;
    if let Ok(mut journal) = journal {
        let _ = journal.kill();
    }
    Ok(())
}
