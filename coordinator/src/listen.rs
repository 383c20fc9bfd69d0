//! The sockets that a coordinator serves on.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use picket_proto::{address, listen};
use tokio::net::TcpListener;

/// Binds `chosen` or, if that is empty, each of this coordinator's own addresses. Where one of those is a name, or is
/// not on this machine (behind NAT, or on a link that is not up yet), its port is bound on every address.
pub fn bind(chosen: &[SocketAddr], own: &[String]) -> Result<Vec<TcpListener>> {
    let fail = |address| format!("cannot listen on {address}; free the port, or choose another with --listen");
    if !chosen.is_empty() {
        return chosen.iter().map(|&address| listen::on(address).with_context(|| fail(address))).collect();
    }
    let port = |address: &String| address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let is_here = |address: &SocketAddr| address::is_local(address.ip());
    let local = |address: &String| address.parse::<SocketAddr>().ok().filter(is_here);
    let mut everywhere: Vec<_> = own.iter().filter(|address| local(address).is_none()).filter_map(port).collect();
    everywhere.sort_unstable();
    everywhere.dedup();

    let specific = own.iter().filter_map(local).filter(|address| !everywhere.contains(&address.port()));
    let specific = specific.map(|address| listen::on(address).with_context(|| fail(address)));
    let wildcard = everywhere
        .iter()
        .map(|&port| listen::everywhere(port).with_context(|| fail((Ipv4Addr::UNSPECIFIED, port).into())));
    specific.chain(wildcard).collect()
}

/// Whether none of these sockets can be reached any more.
pub fn is_lost(bound: &[SocketAddr]) -> bool {
    !bound.iter().any(|socket| socket.ip().is_unspecified() || address::is_local(socket.ip()))
}
