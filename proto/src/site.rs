//! The public part of the folder `_ca` that `picket init` writes: what every bundle of the cluster has in common.

use std::path::Path;

use picket_core::names::Name;
use serde::{Deserialize, Serialize};

use crate::bundle::{self, BundleError, Coordinator};

pub const FILE: &str = "cluster.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Founding {
    version: u32,
    pub cluster: Name,
    pub coordinators: Vec<Coordinator>,
}

impl Founding {
    pub fn new(cluster: Name, coordinators: Vec<Coordinator>) -> Self {
        Self { version: VERSION, cluster, coordinators }
    }

    pub fn load(folder: &Path) -> Result<Self, BundleError> {
        let path = folder.join(FILE);
        let invalid = |why| BundleError::Invalid { path: path.clone(), why };
        let founding: Self = serde_json::from_str(&bundle::read_text(&path)?)
            .map_err(|error| invalid(format!("it is damaged: {error}")))?;
        if founding.version != VERSION {
            return Err(invalid(format!("it has version {}: upgrade Picket", founding.version)));
        }
        Ok(founding)
    }
}
