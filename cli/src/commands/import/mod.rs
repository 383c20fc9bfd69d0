//! `picket import`: another tool's configuration in, a spec out.

mod devices;
mod draft;
mod far;
mod flags;
mod medik8s;
mod metal3;
mod pacemaker;
mod resources;
mod secrets;

use std::path::PathBuf;

use anyhow::{Context, Result};
use picket_core::names::Name;
use picket_spec::Spec;

use self::{draft::Draft, secrets::SecretFiles};
use crate::{input, ui::Ui};

/// Print a spec from another tool's configuration
///
/// Whatever cannot be carried over is named on standard error.
#[derive(clap::Args)]
#[command(after_help = ["Examples:", PACEMAKER, METAL3, MEDIK8S, FAR].join("\n"))]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// From the XML of Pacemaker's CIB, and sbd's settings
    #[command(after_help = format!("Examples:\n{PACEMAKER}"))]
    Pacemaker(Common),
    /// From Metal3's BareMetalHosts and their Secrets, and the Nodes if you have them
    #[command(after_help = format!("Examples:\n{METAL3}"))]
    Metal3(Common),
    /// From NodeHealthChecks, self-node-remediation's configuration, and fence-agents-remediation's templates and Secrets
    #[command(after_help = format!("Examples:\n{MEDIK8S}"))]
    Medik8s(Common),
    /// From fence-agents-remediation's templates alone, and the Secrets that they name
    #[command(after_help = format!("Examples:\n{FAR}"))]
    Far(Common),
}

const PACEMAKER: &str =
    "  cibadmin --query | picket import pacemaker - --cluster edge-7 --secrets-dir secrets > spec.yaml
  picket import pacemaker cib.xml /etc/sysconfig/sbd --secrets-dir secrets";
const METAL3: &str = "  kubectl get baremetalhosts,secrets,nodes -n NAMESPACE -o yaml |
    picket import metal3 - --secrets-dir secrets";
const MEDIK8S: &str = "  kubectl get nodehealthchecks,selfnoderemediationconfigs,fenceagentsremediationtemplates,secrets \\
    -n NAMESPACE -o yaml | picket import medik8s - --secrets-dir secrets";
const FAR: &str = "  picket import far template.yaml --cluster edge-7 --secrets-dir secrets > spec.yaml
  kubectl get fenceagentsremediationtemplates,secrets -n NAMESPACE -o yaml |
    picket import far - --secrets-dir secrets";

#[derive(clap::Args)]
struct Common {
    /// What to read; - reads standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name that `picket init` was given [default: imported]
    #[arg(long, env = "PICKET_CLUSTER", value_name = "NAME")]
    cluster: Option<Name>,
    /// Where to write the passwords and keys; nothing in it is overwritten
    #[arg(long, env = "PICKET_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
}

/// A file as it was given.
struct Input {
    name: String,
    bytes: Vec<u8>,
}

/// All that an import makes.
struct Output {
    draft: Draft,
    files: SecretFiles,
    notes: Notes,
}

/// What was not carried over as it stood, each thing once. A note never holds a parameter's value.
#[derive(Default)]
struct Notes {
    seen: std::collections::BTreeSet<String>,
    in_order: Vec<String>,
}

impl Notes {
    fn add(&mut self, subject: &str, note: impl std::fmt::Display) {
        let note = format!("{subject}: {note}").replace(char::is_control, " ");
        if self.seen.insert(note.clone()) {
            self.in_order.push(note);
        }
    }
}

pub fn run(Args { source }: Args, ui: &Ui) -> Result<()> {
    type Convert = fn(&[Input], &mut Output) -> Result<()>;
    let (args, convert, limit): (_, Convert, _) = match source {
        Source::Pacemaker(args) => (args, pacemaker::convert, pacemaker::MAX_BYTES),
        Source::Metal3(args) => (args, metal3::convert, picket_spec::MAX_BYTES),
        Source::Medik8s(args) => (args, medik8s::convert, picket_spec::MAX_BYTES),
        Source::Far(args) => (args, far::convert, picket_spec::MAX_BYTES),
    };
    let read = |path: &PathBuf| Ok(Input { name: path.display().to_string(), bytes: input::read(path, limit)? });
    let inputs = args.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut notes = Notes::default();
    let cluster = match args.cluster {
        Some(cluster) => cluster,
        None => {
            notes.add("cluster", "it is called imported: change that to your cluster's name, or pass --cluster");
            "imported".parse()?
        }
    };
    let mut output = Output { draft: Draft::new(cluster), files: SecretFiles::default(), notes };
    let converted = convert(&inputs, &mut output).and_then(|()| output.draft.join_outlets(&mut output.notes));
    output.notes.in_order.iter().for_each(|note| ui.warn(note));
    converted?;
    let yaml = picket_spec::to_yaml(&output.draft);
    Spec::parse(yaml.as_bytes())
        .map_err(|error| anyhow::anyhow!("{}: {}", error.key, error.message))
        .context("the input makes no valid spec")?;
    output.files.write(args.secrets_dir.as_deref(), &serde_json::to_value(&output.draft)?)?;
    ui.show(&output.draft, || yaml)
}
