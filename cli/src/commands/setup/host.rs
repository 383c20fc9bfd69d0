//! The places and services that the packages make.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use picket_coordinator::kubernetes::{self, Kubernetes};
use picket_proto::{bundle, v1::CoordinatorFiles};

use super::Args;
use crate::input;

pub const ETC: &str = "/etc/picket";
pub const COORDINATOR: &str = "/etc/picket/coordinator";
pub const AGENT: &str = "/etc/picket/agent";
pub const ADMIN: &str = "/etc/picket/admin";
const SECRETS: &str = "/etc/picket/secrets";
const SETTINGS: &str = "/etc/picket/coordinator.env";
const KUBECONFIG: &str = "/etc/picket/kubeconfig";
const DATA: &str = "/var/lib/picket";
const MAX_FILE: usize = 4 << 20;
const COORDINATOR_UNIT: &str = "picket-coordinator.service";
pub const AGENT_UNIT: &str = "picket-agent.service";

pub fn check() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "this writes in {ETC}: run it with sudo");
    ensure!(has_unit(COORDINATOR_UNIT), "systemd has no {COORDINATOR_UNIT}: install the package picket");
    Ok(fs::create_dir_all(SECRETS)?)
}

pub fn check_no_data() -> Result<()> {
    let is_used = Path::new(DATA).join("identity").exists();
    ensure!(!is_used, "{DATA} holds the data of an earlier coordinator: put its bundle back, or move that aside");
    Ok(())
}

pub fn has_unit(unit: &str) -> bool {
    let mut command = Command::new("systemctl");
    command.args(["cat", unit]).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().is_ok_and(|status| status.success())
}

pub fn start_coordinator() -> Result<()> {
    picket_agent::enable_service(COORDINATOR_UNIT)
}

pub fn give_to_coordinator(path: &Path) -> Result<()> {
    let status = Command::new("chown").args(["-R", "picket:"]).arg(path).status().context("cannot run chown")?;
    ensure!(status.success(), "cannot give {} to the user picket, whom the package makes", path.display());
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = input::read(path, MAX_FILE)?;
    ensure!(bytes.len() <= MAX_FILE, "{} is larger than 4 MiB", path.display());
    Ok(bytes)
}

fn put(path: &Path, content: &[u8]) -> Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).context("no file is named")?;
    bundle::replace_file(dir, &name.to_string_lossy(), content)?;
    give_to_coordinator(path)
}

/// What the flags name. It replaces what is there.
pub fn install_given(args: &Args) -> Result<()> {
    if let Some(folder) = &args.secrets {
        for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
            let entry = entry?;
            if !entry.file_name().to_string_lossy().starts_with('.') {
                put(&Path::new(SECRETS).join(entry.file_name()), &read(&entry.path())?)?;
            }
        }
    }
    args.kubeconfig.iter().try_for_each(|path| install_kubeconfig(&read(path)?))
}

/// What the leader has. A file that this host has already is kept.
pub fn install_handed(files: &CoordinatorFiles) -> Result<()> {
    for (name, content) in &files.secrets {
        ensure!(!name.contains('/') && !name.starts_with('.'), "the leader sent a secret named {name:?}");
        let path = Path::new(SECRETS).join(name);
        if !path.exists() {
            put(&path, content)?;
        }
    }
    if files.kubeconfig.is_empty() || has_kubeconfig() { Ok(()) } else { install_kubeconfig(&files.kubeconfig) }
}

pub fn has_kubeconfig() -> bool {
    let settings = bundle::read_text(Path::new(SETTINGS)).unwrap_or_default();
    settings.lines().any(|line| line.trim_start().starts_with("PICKET_KUBECONFIG="))
}

fn install_kubeconfig(content: &[u8]) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(ETC)?;
    draft.write_all(content)?;
    let trial = kubernetes::Args { kubeconfig: Some(draft.path().into()), ..Default::default() };
    Kubernetes::new(&trial)
        .context("the kubeconfig must work from /etc/picket: `kubectl config view --flatten` helps")?;
    put(Path::new(KUBECONFIG), content)?;
    if !has_kubeconfig() {
        let mut settings = fs::File::options().append(true).create(true).open(SETTINGS)?;
        writeln!(settings, "\nPICKET_KUBECONFIG={KUBECONFIG}")?;
        settings.sync_all()?;
    }
    Ok(())
}
