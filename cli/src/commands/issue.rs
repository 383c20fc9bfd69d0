//! `picket issue`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    tls::Role,
};

use crate::{
    authority::{self, Site, Validity},
    ui::Ui,
};

/// Write a bundle for an agent, a viewer, another admin or a later coordinator
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket issue pki --node worker-1
  picket issue pki --viewer grafana --valid-for 365d
  picket issue pki --coordinator d=192.0.2.4:7420
  picket issue /etc/picket/coordinator --admin alice --out alice")]
pub struct Args {
    /// The folder that `picket init` wrote, or a coordinator's bundle
    dir: PathBuf,
    #[command(flatten)]
    holder: Holder,
    /// Where to write the bundle [default: DIR/NAME, or DIR/NAME-ROLE if another role has that name]
    #[arg(long, env = "PICKET_OUT", value_name = "FOLDER")]
    out: Option<PathBuf>,
    #[command(flatten)]
    validity: Validity,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Holder {
    /// For the agent of this Node
    #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
    node: Option<Name>,
    /// For someone who only reads
    #[arg(long, env = "PICKET_VIEWER", value_name = "NAME")]
    viewer: Option<Name>,
    /// For someone who gives orders, and is named in their record
    #[arg(long, env = "PICKET_ADMIN", value_name = "NAME")]
    admin: Option<Name>,
    /// For a coordinator that joins a running cluster; add further addresses after commas
    // Not PICKET_COORDINATOR, which may still be set from `init`.
    #[arg(long, env = "PICKET_NEW_COORDINATOR", value_delimiter = ',', value_name = "NAME=HOST:PORT")]
    coordinator: Vec<String>,
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    let site = Site::load(&args.dir)?;
    ensure!(args.out.is_some() || !authority::is_bundle(&args.dir), "pass --out: a bundle holds no other bundles");
    let Holder { node, viewer, admin, coordinator } = args.holder;
    let named = [(Role::Agent, node), (Role::Viewer, viewer), (Role::Admin, admin)];
    let mut bundle = match named.into_iter().find_map(|(role, name)| Some((role, name?))) {
        Some((role, name)) => Bundle { coordinators: site.coordinators(), ..site.bundle(role, &name) },
        None => later_coordinator(&site, &coordinator)?,
    };

    let mut moved = None;
    if let Some(out) = args.out {
        bundle.dir = out;
    } else if let Some(other) = other_role(&site, &bundle) {
        let usual = std::mem::replace(&mut bundle.dir, site.dir.join(format!("{}-{}", bundle.name, bundle.role)));
        moved = Some(format!(
            "{} is for the {other} of that name, so this bundle is {}",
            usual.display(),
            bundle.dir.display()
        ));
    }
    ensure!(
        bundle.dir.symlink_metadata().is_err(),
        "{} exists already, and is never overwritten: remove it, or name another folder with --out",
        bundle.dir.display()
    );
    let bundle = authority::checked(bundle)?;
    let lifetime = args.validity.lifetime(bundle.role, site.renews());
    let issued = site.authority.issue(&bundle.identity(), bundle.own_addresses(), lifetime)?;
    let ca_key = args.validity.ca_key(&site, &bundle);
    bundle.create_with(&issued, ca_key.as_deref()).context("no bundle was written; --out names another folder")?;
    if bundle.role == Role::Coordinator
        && let Err(error) =
            site.note_issued(Coordinator { name: bundle.name.clone(), addresses: bundle.addresses.clone() })
    {
        ui.warn(format_args!("later bundles will not name this coordinator: {error}"));
    }
    if let Some(moved) = moved {
        ui.note(moved);
    }
    authority::show(ui, &authority::describe(&bundle), &[bundle])
}

fn later_coordinator(site: &Site, items: &[String]) -> Result<Bundle> {
    let [own] = &authority::coordinators(items)?[..] else { bail!("name one coordinator at a time") };
    let mut bundle = site.bundle(Role::Coordinator, &own.name);
    bundle.addresses = own.addresses.clone();
    bundle.coordinators = site.coordinators();
    // Even under a founder's name it must join, and never help to form a second cluster.
    bundle.coordinators.retain(|founder| founder.name != own.name);
    ensure!(
        !bundle.coordinators.is_empty(),
        "{} is the only founder, so it has no one to join: use another name",
        own.name
    );
    Ok(bundle)
}

/// Who else `DIR/NAME` belongs to. What `init` wrote counts even after it was moved to its host.
fn other_role(site: &Site, bundle: &Bundle) -> Option<Role> {
    let founder = site.founders.iter().any(|founder| founder.name == bundle.name).then_some(Role::Coordinator);
    let admin = (bundle.name.as_str() == "admin").then_some(Role::Admin);
    founder.or(admin).or_else(|| Some(Bundle::load(&bundle.dir).ok()?.role)).filter(|role| *role != bundle.role)
}
