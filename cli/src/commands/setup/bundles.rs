//! The three bundles of a coordinator's host. Each key is made here, and signed here.

use std::{
    fs,
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use picket_core::names::Name;
use picket_proto::{
    address::{self, COORDINATOR_PORT},
    bundle::{Bundle, Coordinator},
    join::{self, Charter, Token},
    pki::{self, Authority},
    renewal, roster,
    tls::{Credentials, Role},
};

use super::{Args, host};
use crate::{authority::checked, ui::Ui};

/// Reserved for documentation, so that only a default route leads there. Nothing is sent to them.
const FAR_AWAY: [&str; 2] = ["203.0.113.1:9", "[2001:db8::1]:9"];

pub async fn for_coordinator(args: &Args, ui: &Ui) -> Result<Bundle> {
    let text = args.token_file.as_deref().map(picket_agent::read_token).transpose()?;
    let token = text.as_deref().map(Token::peek).transpose()?;
    let invitation = token.as_ref().map(Token::invitation).transpose()?;
    let cluster = args.cluster.as_ref().or(invitation.as_ref().map(|invitation| &invitation.cluster));
    let cluster = cluster.context("pass --cluster or --token-file")?;

    let dir = Path::new(host::COORDINATOR);
    if dir.exists() {
        let old = Bundle::load(dir)?;
        let trusted = join::authorities(dir)?;
        let shares_ca = invitation.iter().all(|new| new.authorities.iter().any(|ca| trusted.contains(ca)));
        ensure!(
            old.cluster == *cluster && shares_ca,
            "this host is {} already, which is another cluster",
            old.identity()
        );
        host::install_given(args)?;
        return Ok(old);
    }
    host::check_no_data()?;

    let name = args.node.clone().or(token.and_then(|token| token.node())).map_or_else(picket_agent::host_name, Ok)?;
    let others = invitation.iter().flat_map(|invitation| &invitation.coordinators);
    let addresses = own_addresses(&args.address, others)?;
    let (authority, coordinators, addresses) = match invitation.as_ref().zip(text) {
        Some((invitation, text)) => {
            let Charter { authority, coordinators, files } =
                invitation.join_as_coordinator(text, &name, args.timeout).await?;
            host::install_handed(&files)?;
            if !files.left_out.is_empty() {
                ui.warn(format_args!("copy these from the leader's host by hand: {}", files.left_out.join(", ")));
            }
            (authority, coordinators, addresses)
        }
        None => (Authority::generate(cluster)?, vec![Coordinator { name: name.clone(), addresses }], Vec::new()),
    };
    host::install_given(args)?;
    if !host::has_kubeconfig() {
        ui.warn("with no --kubeconfig, nodes are fenced but their pods are not freed");
    }
    let bundle =
        Bundle { dir: dir.into(), cluster: cluster.clone(), role: Role::Coordinator, name, coordinators, addresses };
    write(checked(bundle)?, &authority, renewal::LIFETIME)
}

fn own_addresses<'a>(given: &[String], others: impl Iterator<Item = &'a Coordinator>) -> Result<Vec<String>> {
    if !given.is_empty() {
        return Ok(given.iter().map(|text| address::normalize(text, COORDINATOR_PORT)).collect::<Result<_, _>>()?);
    }
    let targets = others.flat_map(|other| &other.addresses).map(String::as_str).chain(FAR_AWAY);
    let mut sources = targets.flat_map(ToSocketAddrs::to_socket_addrs).flatten().filter_map(address::source);
    let ip = sources.find(|ip| !ip.is_loopback()).context("this host has no default route: pass --address")?;
    Ok(vec![SocketAddr::new(ip, COORDINATOR_PORT).to_string()])
}

/// The coordinator writes its list of members once it holds a log.
pub fn has_joined(coordinator: &Bundle) -> bool {
    roster::load(&coordinator.dir).iter().any(|member| member.name == coordinator.name)
}

/// One that a new CA has left behind is replaced.
pub fn for_admin(coordinator: &Bundle) -> Result<Bundle> {
    let (dir, authority) = (Path::new(host::ADMIN), Authority::load(&coordinator.dir)?);
    if dir.exists() {
        let old = Bundle::load(dir)?;
        ensure!(old.cluster == coordinator.cluster, "{} is of another cluster: move it aside", dir.display());
        if Credentials::load_once(&old)?.is_from(&authority) {
            return Ok(old);
        }
        fs::remove_dir_all(dir)?;
    }
    let bundle = write(beside(coordinator, dir, Role::Admin, "admin".parse()?), &authority, pki::LIFETIME)?;
    // So that it knows every address that the coordinator does, however seldom it is used.
    std::os::unix::fs::symlink(coordinator.dir.join(roster::FILE), dir.join(roster::FILE))?;
    Ok(bundle)
}

pub fn for_agent(coordinator: &Bundle) -> Result<()> {
    let dir = Path::new(host::AGENT);
    if dir.exists() {
        let (old, trusted) = (Bundle::load(dir)?, join::authorities(&coordinator.dir)?);
        let shares_ca = join::authorities(dir)?.iter().any(|ca| trusted.contains(ca));
        let cure = "remove that agent from its cluster, and move the folder aside";
        ensure!(
            old.cluster == coordinator.cluster && shares_ca,
            "{} is of another cluster or CA: {cure}",
            dir.display()
        );
        return Ok(());
    }
    let bundle = beside(coordinator, dir, Role::Agent, coordinator.name.clone());
    write(bundle, &Authority::load(&coordinator.dir)?, renewal::LIFETIME).map(drop)
}

fn beside(coordinator: &Bundle, dir: &Path, role: Role, name: Name) -> Bundle {
    let own = Coordinator { name: coordinator.name.clone(), addresses: coordinator.own_addresses().to_vec() };
    let all = roster::load(&coordinator.dir).into_iter().chain([own]).chain(coordinator.coordinators.iter().cloned());
    let coordinators = roster::distinct(all);
    Bundle { dir: dir.into(), cluster: coordinator.cluster.clone(), role, name, coordinators, addresses: Vec::new() }
}

/// A crash leaves the whole bundle or none.
fn write(bundle: Bundle, authority: &Authority, lifetime: Duration) -> Result<Bundle> {
    let draft = Bundle { dir: bundle.dir.with_added_extension("new"), ..bundle.clone() };
    let _ = fs::remove_dir_all(&draft.dir);
    let is_coordinator = bundle.role == Role::Coordinator;
    let issued = authority.issue(&bundle.identity(), bundle.own_addresses(), lifetime)?;
    draft.create_with(&issued, is_coordinator.then(|| authority.key_pem()).as_deref())?;
    if is_coordinator {
        host::give_to_coordinator(&draft.dir)?;
    }
    fs::rename(&draft.dir, &bundle.dir)?;
    fs::File::open(host::ETC)?.sync_all()?;
    Ok(bundle)
}
