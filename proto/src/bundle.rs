//! A bundle: the folder that gives one program its identity and the coordinators' addresses.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use picket_core::names::Name;
use picket_spec::text;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    address,
    identity::{Identity, Role},
    roster,
};

pub const MANIFEST: &str = "bundle.json";
pub const CA: &str = "ca.pem";
pub const CERT: &str = "cert.pem";
pub const KEY: &str = "key.pem";
/// Only in a coordinator's bundle, and only where nodes join and certificates renew.
pub const CA_KEY: &str = "ca-key.pem";

const VERSION: u32 = 1;
const MAX_FILE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("cannot read {path}: {cause}; name a folder that `picket init` or `picket issue` wrote")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("{0} exists already, and is never overwritten: remove it, or choose another folder")]
    Exists(PathBuf),
    #[error("{path} is unusable: {why}")]
    Invalid { path: PathBuf, why: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Coordinator {
    pub name: Name,
    /// Each is `HOST:PORT`. Any one that works is enough.
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    #[serde(skip)]
    pub dir: PathBuf,
    pub cluster: Name,
    pub role: Role,
    pub name: Name,
    /// Those that there were when it was issued. In a founder's bundle they are the founders, which form the cluster.
    pub coordinators: Vec<Coordinator>,
    /// The own addresses of a coordinator that is not a founder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}

/// The PEM files of a bundle.
pub struct Issued {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

impl Bundle {
    /// Reads the manifest. [`crate::tls::Credentials`] reads the rest.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, BundleError> {
        let path = dir.as_ref().join(MANIFEST);
        let mut bundle: Self = read_versioned(&path)?;
        bundle.dir = dir.as_ref().to_owned();
        bundle.normalize().map_err(|why| BundleError::Invalid { path, why })?;
        Ok(bundle)
    }

    /// Brings the addresses to one form, and refuses a list of coordinators that cannot work.
    pub fn normalize(&mut self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for Coordinator { name, addresses } in &self.coordinators {
            if addresses.is_empty() || !names.insert(name) {
                return Err(format!("coordinator {name} must be listed once, with at least one address"));
            }
        }
        for text in self.coordinators.iter_mut().flat_map(|c| &mut c.addresses).chain(&mut self.addresses) {
            *text = address::normalize(text, address::COORDINATOR_PORT).map_err(|error| error.to_string())?;
        }
        // A later coordinator may have taken over the address of one that has gone.
        for other in &mut self.coordinators {
            other.addresses.retain(|address| !self.addresses.contains(address));
        }
        self.coordinators.retain(|other| !other.addresses.is_empty());
        if self.coordinators.is_empty() {
            return Err("it lists no coordinator to join".into());
        }
        let mut seen = BTreeSet::new();
        for text in self.coordinators.iter().flat_map(|c| &c.addresses).chain(&self.addresses) {
            if !seen.insert(text) {
                return Err(format!("the address {text} is listed twice: give each coordinator its own"));
            }
        }
        Ok(())
    }

    pub fn identity(&self) -> Identity {
        Identity { cluster: self.cluster.clone(), role: self.role, name: self.name.clone() }
    }

    /// Whether this is one of the coordinators that form the cluster. A later one joins it.
    pub fn is_founder(&self) -> bool {
        self.addresses.is_empty() && !self.own_addresses().is_empty()
    }

    /// Those that form the cluster. A later coordinator is not among them, even if it has the name of one.
    pub fn founders(&self) -> Vec<Coordinator> {
        self.coordinators.iter().filter(|other| self.is_founder() || other.name != self.name).cloned().collect()
    }

    /// Where to look for the cluster: the members that the folder remembers, and those of the manifest.
    pub fn known_coordinators(&self) -> Vec<Coordinator> {
        roster::merge(roster::load(&self.dir).into_iter().chain(self.coordinators.iter().cloned()))
    }

    /// Where this coordinator is reached. Empty for the other roles.
    pub fn own_addresses(&self) -> &[String] {
        let own = self.coordinators.iter().find(|c| self.role == Role::Coordinator && c.name == self.name);
        own.filter(|_| self.addresses.is_empty()).map_or(&self.addresses, |founder| &founder.addresses)
    }

    /// Makes the folder `self.dir`, which must not exist, or leaves nothing behind.
    pub fn create(&self, issued: &Issued) -> Result<(), BundleError> {
        self.create_with(issued, None)
    }

    /// Like [`Self::create`], with the CA's key for a coordinator that is to sign.
    pub fn create_with(&self, issued: &Issued, ca_key: Option<&str>) -> Result<(), BundleError> {
        let manifest = versioned_json(self)
            .map_err(|error| BundleError::Write { path: self.dir.join(MANIFEST), cause: error.into() })?;
        // The manifest goes last, so a folder that a crash cut short is not taken for a bundle.
        let mut files = vec![(CA, &*issued.ca), (CERT, &issued.cert), (KEY, &issued.key)];
        files.extend(ca_key.map(|key| (CA_KEY, key)));
        files.push((MANIFEST, &manifest));
        create_folder(&self.dir, &files)
    }
}

/// The text of a manifest or of a site file.
pub(crate) fn versioned_json(body: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(&Versioned { version: VERSION, body })? + "\n")
}

/// The version is checked first, so that a newer file is refused as such, and not for one of its fields.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T, BundleError> {
    let invalid = |why: String| BundleError::Invalid { path: path.to_owned(), why };
    let Versioned::<serde_json::Value> { version, body } =
        serde_json::from_str(&read_text(path)?).map_err(|error| invalid(format!("it is damaged: {error}")))?;
    if version != VERSION {
        return Err(invalid(format!("it has version {version}, and this Picket reads {VERSION}: upgrade Picket")));
    }
    serde_json::from_value(body).map_err(|error| invalid(error.to_string()))
}

/// Makes a new private folder of private files, or leaves nothing behind.
pub fn create_folder(dir: &Path, files: &[(&str, &str)]) -> Result<(), BundleError> {
    let failed = |cause| BundleError::Write { path: dir.to_owned(), cause };
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    if let Some(parent) = dir.parent() {
        builder.recursive(true).create(parent).map_err(failed)?;
    }
    builder.recursive(false).create(dir).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => BundleError::Exists(dir.to_owned()),
        _ => failed(cause),
    })?;
    let written = files.iter().try_for_each(|(name, text)| {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(dir.join(name))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    });
    written.and_then(|()| File::open(dir)?.sync_all()).map_err(|cause| {
        let _ = fs::remove_dir_all(dir);
        failed(cause)
    })
}

/// Replaces a private file whole, even across a power cut. The spare's name starts with a dot, which a kubelet ignores.
pub fn replace_file(dir: &Path, name: &str, content: &[u8]) -> Result<(), BundleError> {
    let (path, spare) = (dir.join(name), dir.join(format!(".{name}.new")));
    let replace = || {
        let _ = fs::remove_file(&spare);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&spare)?;
        // Root may write in the bundle of another user, who must go on reading it.
        let folder = fs::metadata(dir)?;
        let _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&spare, &path)?;
        File::open(dir)?.sync_all()
    };
    replace().map_err(|cause| BundleError::Write { path, cause })
}

/// Reads a file of up to 1 MiB, however an editor encoded it.
pub fn read_text(path: &Path) -> Result<String, BundleError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| BundleError::Read { path: path.to_owned(), cause })?;
    let invalid = |why| BundleError::Invalid { path: path.to_owned(), why };
    if bytes.len() as u64 > MAX_FILE {
        return Err(invalid("it is larger than 1 MiB".into()));
    }
    text::decode(&bytes).map_err(|error| invalid(error.to_string()))
}
