//! Whether systemd's next boot will run the gate before the kubelet.
//!
//! This reads the files, because `systemctl show` tells what this boot loaded, and not what the next one will.

use std::{collections::BTreeMap, fs, path::Path};

use picket_proto::bundle::MANIFEST;

/// What the kubelet's drop-in runs. The packages and the chart keep it in different folders.
const SCRIPT: &str = "picket-hold-kubelet";
const BUNDLE: &str = "etc/picket/agent";
/// Of two drop-ins with one name, that in the later folder wins. Those in /run do not outlive this boot.
const UNIT_FOLDERS: [&str; 4] =
    ["lib/systemd/system", "usr/lib/systemd/system", "usr/local/lib/systemd/system", "etc/systemd/system"];

/// The error says why the next boot would not hold `unit`.
pub fn check(root: &Path, unit: &str, timeout_file: &Path) -> Result<(), String> {
    let Some(script) = script_of(root, unit) else {
        return Err(format!("no drop-in of {unit} runs {SCRIPT} any more: restore picket-gate.conf"));
    };
    if !root.join(&script).is_file() {
        return Err(format!("/{script} is gone: install the package again"));
    }
    // With neither, the script takes the host for one that has not joined.
    if !timeout_file.exists() && !root.join(BUNDLE).join(MANIFEST).exists() {
        return Err(format!("the next boot would skip it, with no bundle in /{BUNDLE}"));
    }
    Ok(())
}

/// The script's path from the root, if a drop-in of `unit` runs it.
fn script_of(root: &Path, unit: &str) -> Option<String> {
    let folders = UNIT_FOLDERS.map(|folder| root.join(folder).join(format!("{unit}.d")));
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let drop_ins: BTreeMap<_, _> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
    let mut script = None;
    for path in drop_ins.values().filter(|path| path.extension().is_some_and(|extension| extension == "conf")) {
        let bytes = fs::read(path).ok()?;
        for (key, command) in String::from_utf8_lossy(&bytes).lines().filter_map(|line| line.split_once('=')) {
            if key.trim() == "ExecStartPre" {
                let named = command.split_whitespace().find(|word| word.ends_with(SCRIPT));
                let named = named.map(|path| path.trim_start_matches(['+', '/']).to_owned());
                // An empty value drops every command before it.
                script = script.or(named).filter(|_| !command.trim().is_empty());
            }
        }
    }
    script
}
