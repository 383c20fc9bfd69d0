//! The folder that `init` writes and `issue` adds to: the CA, and what every bundle of the cluster has in common.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use picket_core::names::Name;
use picket_proto::{
    bundle::{self, Bundle, CA, CA_KEY, Coordinator},
    pki::{self, Authority},
    renewal, roster,
    site::{self, Founding},
    tls::Role,
};
use picket_spec::duration;

use crate::ui::{self, Ui};

/// No node can have this name.
pub const FOLDER: &str = "_ca";

/// An empty file in [`FOLDER`], which says that the coordinators were given the CA's key.
const RENEWS: &str = "renews";

pub struct Site {
    pub dir: PathBuf,
    pub cluster: Name,
    pub founders: Vec<Coordinator>,
    pub authority: Authority,
}

impl Site {
    pub fn load(dir: &Path) -> Result<Self> {
        let folder = if dir.join(CA_KEY).exists() { dir.to_owned() } else { dir.join(FOLDER) };
        let cure = "name the folder that `picket init` wrote, or a coordinator's bundle";
        ensure!(folder.exists(), "{} holds no CA: {cure}", dir.display());
        let (cluster, founders) = match Founding::load(&folder) {
            Err(_) if is_bundle(&folder) => {
                Bundle::load(&folder).map(|bundle| (bundle.cluster, bundle.coordinators))?
            }
            founding => founding.map(|founding| (founding.cluster, founding.coordinators))?,
        };
        let authority =
            Authority::load(&folder).with_context(|| format!("cannot use the CA in {}", folder.display()))?;
        Ok(Self { dir: dir.to_owned(), cluster, founders, authority })
    }

    /// Where a new bundle is to look for the cluster: at the members that were last seen from this folder, or else at
    /// the founders, and at the coordinators that it has issued for since.
    pub fn coordinators(&self) -> Vec<Coordinator> {
        let seen = roster::load(&if is_bundle(&self.dir) { self.dir.clone() } else { self.dir.join("admin") });
        let members = if seen.is_empty() { self.founders.clone() } else { seen };
        roster::distinct(members.into_iter().chain(roster::load(&self.dir.join(FOLDER))))
    }

    pub fn note_issued(&self, coordinator: Coordinator) -> Result<()> {
        let folder = self.dir.join(FOLDER);
        let others = roster::load(&folder).into_iter().filter(|other| other.name != coordinator.name);
        let all = roster::distinct([coordinator.clone()].into_iter().chain(others));
        if folder.exists() { Ok(roster::store(&folder, &all)?) } else { Ok(()) }
    }

    /// Whether the coordinators are known to sign.
    pub fn renews(&self) -> bool {
        is_bundle(&self.dir) || self.dir.join(FOLDER).join(RENEWS).exists()
    }

    pub fn create(&self, renews: bool) -> Result<()> {
        let stored = Founding { cluster: self.cluster.clone(), coordinators: self.founders.clone() };
        let (cert, key) = (self.authority.cert_pem(), self.authority.key_pem());
        let stored = stored.to_json()?;
        let mut files = vec![(CA, &*cert), (CA_KEY, &*key), (site::FILE, &*stored)];
        files.extend(renews.then_some((RENEWS, "")));
        Ok(bundle::create_folder(&self.dir.join(FOLDER), &files)?)
    }

    /// The bundle `DIR/NAME`, not yet written.
    pub fn bundle(&self, role: Role, name: &Name) -> Bundle {
        Bundle {
            dir: self.dir.join(name.as_str()),
            cluster: self.cluster.clone(),
            role,
            name: name.clone(),
            coordinators: self.founders.clone(),
            addresses: Vec::new(),
        }
    }
}

pub fn is_bundle(dir: &Path) -> bool {
    dir.join(bundle::MANIFEST).exists()
}

pub fn read_authority(cert: &Path, key: &Path) -> Result<Authority> {
    Authority::from_pem(&bundle::read_text(cert)?, &bundle::read_text(key)?)
        .with_context(|| format!("cannot use {} and {}", cert.display(), key.display()))
}

#[derive(clap::Args)]
pub struct Validity {
    /// How long the certificates last; none outlasts its CA [default: 90d for one that renews itself, or else 3650d]
    #[arg(long, env = "PICKET_VALID_FOR", value_name = "DURATION", value_parser = lifetime)]
    valid_for: Option<Duration>,
    /// Keep the CA's key out of the coordinators' bundles. Then no node can join, and no certificate renews itself
    #[arg(long, env = "PICKET_OFFLINE_CA", value_parser = clap::builder::BoolishValueParser::new())]
    pub offline_ca: bool,
}

impl Validity {
    /// `renews` says whether the cluster's coordinators sign.
    pub fn lifetime(&self, role: Role, renews: bool) -> Duration {
        let renews = renews && !self.offline_ca && matches!(role, Role::Agent | Role::Coordinator);
        self.valid_for.unwrap_or(if renews { renewal::LIFETIME } else { pki::LIFETIME })
    }

    /// The CA's key, if `bundle` is to hold it.
    pub fn ca_key(&self, site: &Site, bundle: &Bundle) -> Option<String> {
        (bundle.role == Role::Coordinator && !self.offline_ca).then(|| site.authority.key_pem())
    }
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = duration::parse(text)?;
    ensure!(lifetime >= Duration::from_secs(60), "the least is 1m");
    Ok(lifetime)
}

/// Reads `NAME=ADDRESS`, where a name may be repeated, and a bare address belongs to the name before it.
pub fn coordinators(items: &[String]) -> Result<Vec<Coordinator>> {
    let (mut all, mut current) = (Vec::<Coordinator>::new(), None);
    for item in items {
        let address = match item.split_once('=') {
            Some((name, address)) => {
                let name: Name = name.trim().parse()?;
                current = all.iter().position(|known| known.name == name).or_else(|| {
                    all.push(Coordinator { name, addresses: Vec::new() });
                    Some(all.len() - 1)
                });
                address
            }
            None => item,
        };
        let Some(index) = current else { bail!("{item:?} has no name: write NAME=HOST:PORT") };
        all[index].addresses.push(picket_proto::address::normalize(address, picket_proto::address::COORDINATOR_PORT)?);
    }
    Ok(all)
}

pub fn checked(mut bundle: Bundle) -> Result<Bundle> {
    bundle.normalize().map_err(|why| anyhow!("cannot make a bundle for {}: {why}", bundle.name))?;
    Ok(bundle)
}

pub fn describe(bundle: &Bundle) -> serde_json::Value {
    serde_json::json!({
        "cluster": bundle.cluster,
        "role": bundle.role,
        "name": bundle.name,
        "path": bundle.dir.to_string_lossy(),
    })
}

pub fn show(ui: &Ui, json: &serde_json::Value, bundles: &[Bundle]) -> Result<()> {
    let rows = bundles
        .iter()
        .map(|bundle| [bundle.name.to_string(), bundle.role.to_string(), bundle.dir.display().to_string()]);
    ui.show(json, || ui::table(&["NAME", "ROLE", "BUNDLE"], rows))
}
