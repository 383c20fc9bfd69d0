//! `picket certificate`.

mod replace_ca;

use std::path::{Path, PathBuf};

use anyhow::Result;
use picket_proto::{bundle, identity, v1};
use serde_json::json;

use crate::{
    cluster::{Cluster, Target},
    ui::{self, Ui},
};

/// Find a certificate's serial, deny one that was stolen, or replace the CA
///
/// A renewed certificate goes by the serial of the one that it renews, so a denial covers its renewals too.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket certificate list
  picket certificate show /etc/picket/agent
  picket certificate deny 5b1f0c7e9a2d4c68b3e1a7f04d9c2e86
  picket certificate replace-ca pki")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show those that were given to joiners, that have called the leader since it started, or that are denied
    List,
    /// Show a bundle's certificate. This needs no cluster
    Show {
        #[arg(value_name = "BUNDLE")]
        folder: PathBuf,
    },
    /// Refuse a certificate from now on
    Deny { serial: String },
    /// Accept a denied certificate again
    Allow { serial: String },
    /// Change to a new CA while the cluster runs. Nothing restarts, and it is safe to repeat
    ReplaceCa(replace_ca::Args),
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let request = match args.action {
        Action::Show { folder } => return show(&folder, ui),
        Action::ReplaceCa(replacing) => return replace_ca::run(replacing, &args.target, ui).await,
        Action::List => return list(&mut args.target.open()?, ui).await,
        Action::Deny { serial } => v1::DenyRequest { serial, denied: true },
        Action::Allow { serial } => v1::DenyRequest { serial, denied: false },
    };
    let mut cluster = args.target.open()?;
    if request.denied {
        let serial = &request.serial;
        ui.confirm(format_args!("Deny {serial}? A node that still uses it is fenced, and resets if it is armed."))?;
    }
    let serial = cluster.order_certificates(async |mut client| client.deny(request.clone()).await).await?.serial;
    let holder =
        entries(&mut cluster).await?.into_iter().find(|entry| entry.serial == serial && !entry.name.is_empty());
    let holder = holder.map(|entry| format!("{} {}", entry.role, entry.name));
    if holder.is_none() && request.denied {
        ui.warn("the leader knows no certificate with this serial; compare it with `picket certificate show BUNDLE`");
    }
    ui.show(&json!({"serial": serial, "denied": request.denied, "holder": holder}), || {
        let of = holder.as_ref().map(|holder| format!(", of {holder},")).unwrap_or_default();
        format!("{serial}{of} is {}", state(request.denied))
    })
}

fn state(denied: bool) -> &'static str {
    if denied { "denied" } else { "allowed" }
}

async fn entries(cluster: &mut Cluster) -> Result<Vec<v1::certificate_list::Entry>> {
    Ok(cluster.order_certificates(async |mut client| client.list(v1::ListCertificatesRequest {}).await).await?.entries)
}

async fn list(cluster: &mut Cluster, ui: &Ui) -> Result<()> {
    let entries = entries(cluster).await?;
    let json = entries
        .iter()
        .map(|entry| json!({"serial": entry.serial, "role": entry.role, "name": entry.name, "denied": entry.denied}));
    let rows = entries.iter().map(|entry| [&*entry.serial, &entry.role, &entry.name, state(entry.denied)]);
    ui.show(&json!({"certificates": json.collect::<Vec<_>>()}), || {
        ui::table(&["SERIAL", "ROLE", "NAME", "STATE"], rows)
    })
}

fn show(folder: &Path, ui: &Ui) -> Result<()> {
    let (identity, peer) = identity::read_pem(&bundle::read_text(&folder.join(bundle::CERT))?)?;
    let expires = jiff::Timestamp::try_from(peer.expires)?.to_string();
    let row = [&*peer.serial, peer.role.as_str(), peer.name.as_str(), identity.cluster.as_str(), &expires];
    let json = json!({"serial": row[0], "role": row[1], "name": row[2], "cluster": row[3], "expires": row[4]});
    ui.show(&json, || ui::table(&["SERIAL", "ROLE", "NAME", "CLUSTER", "EXPIRES"], [row]))
}
