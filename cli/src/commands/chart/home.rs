//! The coordinator's folder on its host. It holds a copy of all that the coordinator needs from the API.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::json;

use super::api::Servers;

/// Each key of this Secret is a file that the spec may name.
const DEVICES: &str = "picket-devices";
/// A Secret with this label offers each of its keys as `SECRET/KEY`. Without one, whoever may edit the spec could have
/// any Secret sent to a device of their own.
const DEVICE_LABEL: &str = "picket.dev/device";
/// A lasting token, since one that expired during an outage would hold up the releases after it.
const TOKEN: &str = "picket-token";
pub const API_SERVERS: &str = "api-servers";

type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, clap::Args)]
pub struct Home {
    /// The host's folder for the coordinator, which the pod mounts under the same path
    #[arg(long = "home", env = "PICKET_HOME", value_name = "DIR")]
    pub dir: PathBuf,
}

impl Home {
    pub fn bundle(&self) -> PathBuf {
        self.dir.join("bundle")
    }

    /// Where the API servers were, the latest first.
    pub fn api_servers(&self) -> Vec<String> {
        fs::read_to_string(self.dir.join(API_SERVERS)).unwrap_or_default().lines().map(String::from).collect()
    }

    pub async fn copy_from(&self, client: &Client, servers: &Servers) -> Result<()> {
        let secrets = Api::<Secret>::default_namespaced(client.clone());
        let labelled = ListParams::default().labels(DEVICE_LABEL).match_any();
        let (devices, labelled, token) =
            tokio::try_join!(secrets.get_opt(DEVICES), secrets.list(&labelled), secrets.get(TOKEN))?;
        let mut files: Files = devices.into_iter().flat_map(keys).collect();
        for secret in labelled {
            let folder = PathBuf::from(secret.name_any());
            // A key of picket-devices keeps its name.
            if !files.contains_key(&folder) {
                files.extend(keys(secret).map(|(key, value)| (folder.join(key), value)));
            }
        }
        self.mirror(&self.dir.join("secrets"), &files)?;

        let account: Files = keys(token).collect();
        ensure!(account.contains_key(Path::new("token")), "the controller manager has not filled the Secret {TOKEN}");
        self.mirror(&self.dir.join("account"), &account)?;

        let addresses = servers.current(client, self.api_servers()).await?;
        self.write(&self.dir.join(API_SERVERS), (addresses.join("\n") + "\n").as_bytes())?;
        self.write(&self.dir.join("kubeconfig"), kubeconfig(&addresses[0]).as_bytes())?;
        self.make_folder(&self.dir.join("data"))
    }

    /// Gives all of it to the user that the coordinator runs as. Later files follow the folder's owner.
    pub fn give_to(&self, user: u32, group: u32) -> Result<()> {
        for path in tree(&self.dir)?.iter().chain([&self.dir]) {
            absent(lchown(path, Some(user), Some(group)))
                .with_context(|| format!("cannot chown {}", path.display()))?;
        }
        Ok(())
    }

    /// Removes the keys and the secrets. The log is kept, as data.removed.
    pub fn clear(&self) -> io::Result<()> {
        for folder in ["bundle", "secrets", "account"] {
            absent(fs::remove_dir_all(self.dir.join(folder)))?;
        }
        for file in ["kubeconfig", API_SERVERS] {
            absent(fs::remove_file(self.dir.join(file)))?;
        }
        let (data, kept) = (self.dir.join("data"), self.dir.join("data.removed"));
        if data.exists() {
            absent(fs::remove_dir_all(&kept))?;
            fs::rename(data, kept)?;
        }
        Ok(())
    }

    /// Makes `folder` hold just these files.
    fn mirror(&self, folder: &Path, files: &Files) -> Result<()> {
        self.make_folder(folder)?;
        for path in tree(folder)? {
            if !path.is_dir() && !files.contains_key(path.strip_prefix(folder)?) {
                fs::remove_file(path)?;
            } else if fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none()) {
                fs::remove_dir(path)?;
            }
        }
        files.iter().try_for_each(|(name, content)| self.write(&folder.join(name), content))
    }

    fn make_folder(&self, folder: &Path) -> Result<()> {
        let make = || {
            let owner = self.dir.metadata()?;
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            lchown(folder, Some(owner.uid()), Some(owner.gid()))
        };
        make().with_context(|| format!("cannot make {}", folder.display()))
    }

    /// A file that is up to date is not touched, which would ask for a refused login to be tried again.
    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        if fs::read(path).is_ok_and(|old| old == content) {
            return Ok(());
        }
        let folder = path.parent().context("no folder")?;
        self.make_folder(folder)?;
        let replace = || -> io::Result<()> {
            let (mut file, owner) = (tempfile::NamedTempFile::new_in(folder)?, self.dir.metadata()?);
            file.write_all(content)?;
            fchown(file.as_file(), Some(owner.uid()), Some(owner.gid()))?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            fs::File::open(folder)?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The API allows no key that could leave a folder.
fn keys(secret: Secret) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    secret.data.into_iter().flatten().map(|(key, value)| (key.into(), value.0))
}

/// Everything under `folder`, each folder after what it holds. Links are not followed.
fn tree(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            paths.extend(tree(&entry.path())?);
        }
        paths.push(entry.path());
    }
    Ok(paths)
}

/// Its paths are relative to its own folder.
fn kubeconfig(server: &str) -> String {
    let cluster = json!({"server": format!("https://{server}"), "certificate-authority": "account/ca.crt"});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "picket",
        "clusters": [{"name": "picket", "cluster": cluster}],
        "users": [{"name": "picket", "user": {"tokenFile": "account/token"}}],
        "contexts": [{"name": "picket", "context": {"cluster": "picket", "user": "picket"}}],
    });
    format!("{config:#}\n")
}

pub fn absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_follows_its_source_and_leaves_the_same_file_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let (home, folder) = (Home { dir: dir.path().into() }, dir.path().join("secrets"));
        let mirror = |files: &[(&str, &str)]| {
            let files = files.iter().map(|(name, text)| (name.into(), text.as_bytes().into())).collect();
            home.mirror(&folder, &files).unwrap();
        };
        mirror(&[("bmc", "1"), ("rack/password", "2"), ("old/password", "3")]);
        let before = folder.join("bmc").metadata().unwrap();
        assert_eq!(before.mode() & 0o777, 0o600);

        mirror(&[("bmc", "1"), ("rack", "4")]);
        assert_eq!(folder.join("bmc").metadata().unwrap().ino(), before.ino());
        assert_eq!(fs::read_to_string(folder.join("rack")).unwrap(), "4");
        assert_eq!(tree(&folder).unwrap().len(), 2);
    }
}
