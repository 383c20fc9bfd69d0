//! etcd's static pod: its flags, and having the kubelet start it anew.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use picket_proto::bundle;
use serde_json::Value;

/// The kubelet takes a manifest that differs for another pod.
const START: &str = "picket.dev/start";
/// With any of these, the flags do not say where the data is, or what a start does to it.
const UNSUPPORTED: [&str; 3] = ["config-file", "wal-dir", "force-new-cluster"];

pub struct Manifest {
    path: PathBuf,
    pod: Value,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let cure = "if this is not kubeadm's stacked etcd, set `pair.etcd` to `command` or `none`";
        let text = bundle::read_text(path).map_err(|error| anyhow!("{error}; {cure}"))?;
        let pod = serde_saphyr::from_str(&text).with_context(|| format!("{} is no manifest", path.display()))?;
        let manifest = Self { path: path.into(), pod };
        for flag in UNSUPPORTED {
            let is_given = manifest.words().any(|word| word.split('=').next() == Some(&format!("--{flag}")));
            ensure!(!is_given, "{} gives etcd --{flag}; take that out, or set `pair.etcd: command`", path.display());
        }
        Ok(manifest)
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let container = &self.pod["spec"]["containers"][0];
        ["command", "args"].into_iter().filter_map(|key| container[key].as_array()).flatten().filter_map(Value::as_str)
    }

    /// The last one counts, as it does for etcd.
    pub fn flag(&self, name: &str) -> Result<&str> {
        let value = self.words().filter_map(|word| word.strip_prefix(&format!("--{name}="))).last();
        value.with_context(|| format!("{} gives etcd no --{name}=VALUE", self.path.display()))
    }

    pub fn first_url(&self, flag: &str) -> Result<&str> {
        Ok(self.flag(flag)?.split(',').next().unwrap_or_default())
    }

    /// What is in the file that a flag names.
    pub fn file(&self, flag: &str) -> Result<Vec<u8>> {
        let path = self.flag(flag)?;
        std::fs::read(path).with_context(|| format!("cannot read {path}, which etcd's --{flag} names"))
    }

    /// What [`Self::join`] was last given, if anything.
    pub fn start(&self) -> &str {
        self.pod["metadata"]["annotations"][START].as_str().unwrap_or_default()
    }

    /// Writes it so that an etcd with no data joins these members. `start` must differ from that of the pod which runs.
    pub fn join(&mut self, start: &str, members: &str) -> Result<()> {
        let flags = [("initial-cluster", members), ("initial-cluster-state", "existing")];
        let container = &mut self.pod["spec"]["containers"][0];
        let key = if container["args"].is_array() { "args" } else { "command" };
        let words = container[key].as_array_mut().context("etcd's container has no command")?;
        for (name, value) in flags {
            words.retain(|word| !word.as_str().is_some_and(|word| word.starts_with(&format!("--{name}="))));
            words.push(format!("--{name}={value}").into());
        }
        self.pod["metadata"]["annotations"][START] = start.into();

        let text = picket_spec::to_yaml(&self.pod);
        ensure!(serde_saphyr::from_str::<Value>(&text)? == self.pod, "the manifest would not read back as it is");
        let (folder, name) = self.path.parent().zip(self.path.file_name()).context("the manifest has no folder")?;
        // The kubelet passes over the spare file, whose name begins with a dot.
        Ok(bundle::replace_file(folder, &name.to_string_lossy(), text.as_bytes())?)
    }
}
