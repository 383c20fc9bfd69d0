//! `picket init`.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use picket_core::names::Name;
use picket_proto::{pki::Authority, tls::Role};

use crate::{
    authority::{self, Site, Validity},
    ui::Ui,
};

/// Start a cluster: write a CA, a bundle for each coordinator, and one for its admin
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket init pki --cluster edge-7 --coordinator a=192.0.2.1,b=192.0.2.2,c=192.0.2.3
  picket init pki --cluster lab --coordinator 'a=192.0.2.1:7420,[2001:db8::1]:7420'
  picket init pki --cluster lab --coordinator a=cp.example --ca-cert ca.pem --ca-key ca-key.pem")]
pub struct Args {
    /// The folder to write in; nothing in it is overwritten
    dir: PathBuf,
    /// The cluster's name
    #[arg(long, env = "PICKET_CLUSTER", value_name = "NAME")]
    cluster: Name,
    /// A founding coordinator; the port is 7420 unless given. For several networks, repeat the name or add addresses
    /// after commas
    #[arg(long, env = "PICKET_COORDINATOR", required = true, value_delimiter = ',', value_name = "NAME=HOST:PORT")]
    coordinator: Vec<String>,
    /// Issue from this CA, which may be an intermediate, instead of making one
    #[arg(long, env = "PICKET_CA_CERT", requires = "ca_key", value_name = "PEM")]
    ca_cert: Option<PathBuf>,
    /// That CA's key; it is copied into DIR/_ca and, without --offline-ca, into each coordinator's bundle
    #[arg(long, env = "PICKET_CA_KEY", requires = "ca_cert", value_name = "PEM")]
    ca_key: Option<PathBuf>,
    #[command(flatten)]
    validity: Validity,
}

pub fn run(args: Args, ui: &Ui) -> Result<()> {
    let founders = authority::coordinators(&args.coordinator)?;
    let admin: Name = "admin".parse()?;
    ensure!(
        founders.iter().all(|founder| founder.name != admin),
        "admin names the admin's bundle: rename that coordinator"
    );
    let authority = match args.ca_cert.zip(args.ca_key) {
        Some((cert, key)) => authority::read_authority(&cert, &key)?,
        None => Authority::generate(&args.cluster)?,
    };
    let site = Site { dir: args.dir, cluster: args.cluster, founders, authority };

    // Whatever can be refused is, before anything is written.
    let holders = site.founders.iter().map(|founder| (Role::Coordinator, &founder.name)).chain([(Role::Admin, &admin)]);
    let bundles =
        holders.map(|(role, name)| authority::checked(site.bundle(role, name))).collect::<Result<Vec<_>>>()?;
    let ca = site.dir.join(authority::FOLDER);
    for path in [&ca].into_iter().chain(bundles.iter().map(|bundle| &bundle.dir)) {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists already, and is never overwritten: choose another folder, or add to it with `picket issue`",
            path.display()
        );
    }
    let issued = bundles.iter().map(|bundle| {
        site.authority.issue(&bundle.identity(), bundle.own_addresses(), args.validity.lifetime(bundle.role, true))
    });
    let issued = issued.collect::<Result<Vec<_>, _>>()?;

    site.create(!args.validity.offline_ca)?;
    for (index, (bundle, issued)) in bundles.iter().zip(&issued).enumerate() {
        if let Err(error) = bundle.create_with(issued, args.validity.ca_key(&site, bundle).as_deref()) {
            for made in bundles[..index].iter().map(|bundle| &bundle.dir).chain([&ca]) {
                let _ = fs::remove_dir_all(made);
            }
            return Err(error.into());
        }
    }

    if site.founders.len() < 3 {
        ui.warn("with fewer than three coordinators, losing one stops all fencing");
    }
    let described: Vec<_> = bundles.iter().map(authority::describe).collect();
    let json = serde_json::json!({"cluster": site.cluster, "ca": ca.to_string_lossy(), "bundles": described});
    authority::show(ui, &json, &bundles)?;
    ui.note(format_args!(
        "Copy each bundle to its host, and keep {} private. For each agent: picket issue {} --node NAME",
        ca.display(),
        site.dir.display()
    ));
    Ok(())
}
