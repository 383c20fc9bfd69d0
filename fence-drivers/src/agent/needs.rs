//! What an agent needs on this host besides its own file: its interpreter, and the programs that it runs.

use std::{os::unix::fs::MetadataExt, path::Path};

use tokio::io::AsyncReadExt;

use super::metadata::Metadata;

/// Their metadata lists `gnutls-cli`, as that of every agent with TLS does, but they have clients of their own.
const OWN_TLS: [&str; 2] = ["fence_docker", "fence_redfish"];

/// `program` is a path, or a name on `PATH`.
pub fn is_installed(program: &str) -> bool {
    let runs = |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let folders = std::env::var_os("PATH").unwrap_or_default();
    match program.contains('/') {
        true => runs(program.as_ref()),
        false => std::env::split_paths(&folders).any(|folder| runs(&folder.join(program))),
    }
}

pub async fn require_interpreter(agent: &Path) -> Result<(), String> {
    let mut head = Vec::new();
    if let Ok(file) = tokio::fs::File::open(agent).await {
        let _ = file.take(256).read_to_end(&mut head).await;
    }
    let head = String::from_utf8_lossy(&head);
    let line = head.strip_prefix("#!").and_then(|rest| rest.split('\n').next()).unwrap_or_default();
    let mut words = line.split([' ', '\t']).filter(|word| !word.is_empty());
    let interpreter = match words.next() {
        Some(env) if env.ends_with("/env") => words.find(|word| !word.starts_with('-') && !word.contains('=')),
        first => first,
    };
    match interpreter.filter(|program| !is_installed(program)) {
        Some(program) if program.ends_with('\r') => Err("its lines end in CRLF: save it with Unix line ends".into()),
        Some(program) => Err(format!("its interpreter {program} is not on this host: install it")),
        None => Ok(()),
    }
}

/// An agent's metadata has an option `NAME_path` for each program that it may run. Which it does run depends on others.
pub fn require_helpers(metadata: &Metadata, options: &[(&str, &str)]) -> Result<(), String> {
    let is_set = |flag| metadata.is_set(flag, options);
    let runs = |helper: &str| match helper {
        "api" => false,
        "sudo" => is_set("use_sudo"),
        "ssh" => is_set("ssh"),
        "telnet" => !is_set("ssh") && !is_set("ssl"),
        "gnutlscli" => is_set("ssl") && !metadata.name.as_deref().is_some_and(|name| OWN_TLS.contains(&name)),
        _ => true,
    };
    let programs = metadata.defaults().filter(|(option, _)| option.strip_suffix("_path").is_some_and(runs));
    match programs.filter_map(|(_, command)| command.split_whitespace().next()).find(|program| !is_installed(program)) {
        Some(program) => Err(format!("it runs {program}, which is not on this host: install it")),
        None => Ok(()),
    }
}
