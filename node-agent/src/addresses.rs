//! Where the agent listens, the addresses that it gives others, and those at which it looks for them.

mod roster;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use picket_proto::{
    address::{self, COORDINATOR_PORT},
    listen::{self, everywhere},
};
use tokio::net::{TcpListener, lookup_host};

pub use self::roster::Roster;
use crate::node::Node;

const WITNESS_PORT: u16 = COORDINATOR_PORT + 1;
/// Every agent keeps a stream to each.
const MAX_ADVERTISED: usize = 8;

pub fn listen_as_witness(given: Option<&str>) -> Result<TcpListener> {
    match given {
        Some(text) => listen("--listen", text, Some(WITNESS_PORT)),
        None => everywhere(WITNESS_PORT).or_else(|_| everywhere(0)).context("cannot listen on any port"),
    }
}

/// Takes `HOST:PORT`, `:PORT` for every address, and `HOST` if there is a usual port.
pub fn listen(flag: &str, text: &str, usual_port: Option<u16>) -> Result<TcpListener> {
    let text = text.trim();
    let listener = match text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => everywhere(port),
        None => text
            .to_socket_addrs()
            .or_else(|error| (text.trim_matches(['[', ']']), usual_port.ok_or(error)?).to_socket_addrs())
            .and_then(|mut sockets| listen::on(sockets.next().ok_or(io::ErrorKind::AddrNotAvailable)?)),
    };
    listener.with_context(|| format!("cannot listen on {text:?}; give {flag} a free HOST:PORT of this machine"))
}

/// `None` where the routes must tell.
pub fn stated(advertise: &[String], bound: SocketAddr) -> Result<Option<Vec<String>>> {
    if advertise.is_empty() {
        return Ok((!bound.ip().is_unspecified()).then(|| vec![bound.to_string()]));
    }
    let all: Result<BTreeSet<_>, _> = advertise.iter().map(|text| address::normalize(text, bound.port())).collect();
    let all = all.context("cannot use --advertise")?;
    ensure!(all.len() <= MAX_ADVERTISED, "give --advertise at most {MAX_ADVERTISED} addresses");
    Ok(Some(all.into_iter().collect()))
}

/// Keeps the agent's addresses at those that route to the coordinators.
pub async fn follow_routes(node: Node, bound: SocketAddr, roster: Roster) {
    let mut sources = BTreeMap::<String, Vec<IpAddr>>::new();
    loop {
        let targets: BTreeSet<_> = roster.all().into_iter().flat_map(|known| known.addresses).collect();
        sources.retain(|target, _| targets.contains(target));
        let lookups = targets.into_iter().map(async |target| {
            let sockets = tokio::time::timeout(Duration::from_secs(5), lookup_host(target.clone())).await;
            (target, sockets.into_iter().flatten().flatten().filter_map(address::source).collect::<Vec<_>>())
        });
        // A network that is down keeps its address: it is wanted the moment that it is back.
        sources.extend(futures_util::future::join_all(lookups).await.into_iter().filter(|(_, ips)| !ips.is_empty()));
        let addresses = reachable(sources.values().flatten().copied(), bound);
        let pause = Duration::from_secs(if addresses.is_empty() { 1 } else { 30 });
        if !addresses.is_empty() {
            node.amend_facts(|facts| facts.addresses = addresses);
        }
        tokio::time::sleep(pause).await;
    }
}

fn reachable(sources: impl IntoIterator<Item = IpAddr>, bound: SocketAddr) -> Vec<String> {
    let usable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if bound.is_ipv4() || ip.is_unicast_link_local());
    let mut ips: BTreeSet<_> = sources.into_iter().filter(usable).collect();
    // A coordinator on this host may have a name that resolves to loopback here.
    if !ips.iter().all(IpAddr::is_loopback) {
        ips.retain(|ip| !ip.is_loopback());
    }
    ips.into_iter().take(MAX_ADVERTISED).map(|ip| SocketAddr::new(ip, bound.port()).to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_comes_before_the_listening_address_and_that_before_the_routes() {
        let (specific, any) = ("192.0.2.1:9".parse().unwrap(), "0.0.0.0:9".parse().unwrap());
        assert_eq!(stated(&["n1".into(), "n2:8".into()], specific).unwrap().unwrap(), ["n1:9", "n2:8"]);
        assert_eq!(stated(&[], specific).unwrap().unwrap(), ["192.0.2.1:9"]);
        assert_eq!(stated(&[], any).unwrap(), None);
        assert!(stated(&["0.0.0.0".into()], any).is_err());
    }

    #[test]
    fn only_addresses_that_others_can_reach_are_given() {
        let ips = ["127.0.0.1", "192.0.2.1", "192.0.2.1", "fe80::1", "2001:db8::1"].map(|ip| ip.parse().unwrap());
        assert_eq!(reachable(ips, "[::]:9".parse().unwrap()), ["192.0.2.1:9", "[2001:db8::1]:9"]);
        assert_eq!(reachable(ips, "0.0.0.0:9".parse().unwrap()), ["192.0.2.1:9"]);
        assert_eq!(reachable([ips[0]], "0.0.0.0:9".parse().unwrap()), ["127.0.0.1:9"]);
    }
}
