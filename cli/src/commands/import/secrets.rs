//! The files that an import puts in `--secrets-dir`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// By name. One with no text is for the operator to write.
#[derive(Default)]
pub struct SecretFiles(BTreeMap<String, Option<String>>);

impl SecretFiles {
    /// Returns the file's name, which differs from that of any other text.
    pub fn add(&mut self, owner: &str, what: &str, text: Option<&str>) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
        let base: String = owner.trim_start_matches(['.', '-']).chars().map(plain).take(180).collect();
        let base = format!("{base}-{}", what.chars().map(plain).take(60).collect::<String>());
        let (mut name, mut count) = (base.clone(), 1);
        while self.0.entry(name.clone()).or_insert_with(|| text.map(str::to_owned)).as_deref() != text {
            count += 1;
            name = format!("{base}-{count}");
        }
        name
    }

    /// Writes those that `spec` names, and nothing if any of them is there already with other contents.
    pub fn write(&self, dir: Option<&Path>, spec: &Value) -> Result<()> {
        let (mut new, named) = (Vec::new(), strings(spec));
        let used = self.0.iter().filter(|(name, _)| named.contains(name.as_str()));
        for (name, text) in used.filter_map(|(name, text)| Some((name, text.as_ref()?))) {
            let Some(dir) = dir else { bail!("the input holds secrets, which a spec may not: pass --secrets-dir") };
            let path = dir.join(name);
            match fs::read(&path) {
                Ok(old) => ensure!(
                    old.strip_suffix(b"\n").unwrap_or(&old) == text.as_bytes(),
                    "{} holds another secret, and is never overwritten: remove it, or choose another --secrets-dir",
                    path.display()
                ),
                Err(error) if error.kind() == ErrorKind::NotFound => new.push((dir, path, text)),
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
            }
        }
        for (dir, path, text) in new {
            let write = || -> std::io::Result<()> {
                DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
                let mut file = tempfile::NamedTempFile::new_in(dir)?;
                file.write_all(text.as_bytes())?;
                file.persist_noclobber(&path)?.sync_all()
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn strings(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(keys) => keys.values().flat_map(strings).collect(),
        other => other.as_str().into_iter().collect(),
    }
}
