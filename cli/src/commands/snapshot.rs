//! `picket snapshot`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use picket_coordinator::backup;
use picket_proto::{bundle::Bundle, v1};

use crate::{
    cluster::{Cluster, Target},
    input,
    ui::Ui,
};

/// Save the cluster's state, or make a new cluster from it after losing the quorum for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket snapshot save picket.snapshot
  picket snapshot restore picket.snapshot --bundle pki/a --data-dir /var/lib/picket
  picket snapshot restore --from-data-dir /var/lib/picket.old --bundle pki/a --data-dir /var/lib/picket")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the spec, the nodes and the history to a file. It holds no secret
    Save { file: PathBuf },
    /// Make a data directory for a new cluster of one, with that coordinator's --bundle
    ///
    /// Every coordinator of the old cluster must be stopped for good first: the agents leave it for the new one. Then
    /// start this coordinator, and add the others, on empty directories, with `picket member add`.
    Restore {
        /// A file from `picket snapshot save`
        #[arg(required_unless_present = "from_data_dir", conflicts_with = "from_data_dir")]
        file: Option<PathBuf>,
        /// The data directory of a stopped survivor, instead of a file
        #[arg(long, env = "PICKET_FROM_DATA_DIR", value_name = "DIR")]
        from_data_dir: Option<PathBuf>,
        /// The new data directory, which must be empty
        #[arg(long, env = "PICKET_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    let bundle = args.target.bundle()?;
    let (file, from_data_dir, data_dir) = match args.action {
        Action::Save { file } => return save(&bundle, &file, ui),
        Action::Restore { file, from_data_dir, data_dir } => (file, from_data_dir, data_dir),
    };
    let source = file.as_ref().or(from_data_dir.as_ref()).context("give a file, or --from-data-dir")?;
    let state = match &file {
        Some(file) => backup::decode(&bundle.cluster, &input::read(file, backup::MAX_BYTES)?),
        None => backup::salvage(source),
    };
    let state = state.with_context(|| format!("cannot restore from {}", source.display()))?;
    let nodes = state.nodes.len();
    ui.confirm("Is every coordinator of the old cluster stopped for good?")?;
    let id = backup::restore(&bundle, &data_dir, state)?;
    let json = serde_json::json!({"dataDir": data_dir, "id": id.to_string(), "nodes": nodes});
    ui.show(&json, || format!("restored {nodes} nodes; now start {} on {}", bundle.name, data_dir.display()))
}

/// An older file of the same name is replaced only by a whole and checked one.
#[tokio::main(flavor = "current_thread")]
async fn save(bundle: &Bundle, file: &Path, ui: &Ui) -> Result<()> {
    let request = async |mut client: crate::cluster::Client| client.save_snapshot(v1::SaveSnapshotRequest {}).await;
    let (mut parts, mut bytes) = (Cluster::open(bundle)?.order(request).await?, Vec::new());
    while let Some(part) = parts.message().await.context("the snapshot was cut short; try again")? {
        bytes.extend(part.data);
    }
    let state = backup::decode(&bundle.cluster, &bytes).context("the snapshot did not arrive whole")?;
    let write = || -> std::io::Result<()> {
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(&bytes)?;
        new.as_file().sync_all()?;
        new.persist(file)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    let json = serde_json::json!({"file": file, "index": state.applied, "nodes": state.nodes.len()});
    ui.show(&json, || format!("saved {} nodes at index {} to {}", state.nodes.len(), state.applied, file.display()))
}
