//! Noticing that this host has another address than the one on record, as after a new DHCP lease.

use std::net::SocketAddr;

use picket_proto::{address, bundle::Coordinator};

use crate::store::DataDir;

/// A side file, which exists once this host has had a recorded address on an interface of its own.
const DIRECT: &str = "direct";

pub struct Moves {
    data: DataDir,
    /// Behind NAT the recorded address is never this host's, and that is no move.
    is_direct: bool,
}

impl Moves {
    pub fn new(data: DataDir) -> Self {
        Self { is_direct: data.read_file(DIRECT).is_ok_and(|file| file.is_some()), data }
    }

    /// Where this coordinator is now. Names are left as they are: DNS follows a host by itself.
    pub async fn follow(&mut self, recorded: &[String], members: &[Coordinator]) -> Vec<String> {
        let own: Vec<_> = sockets(recorded).collect();
        if own.iter().any(|socket| address::is_local(socket.ip())) {
            self.is_direct = self.is_direct || self.data.write_file(DIRECT, []).await.is_ok();
            return recorded.to_vec();
        }
        if !self.is_direct {
            return recorded.to_vec();
        }
        let others: Vec<_> = members.iter().flat_map(|member| sockets(&member.addresses)).collect();
        let successor = |old: SocketAddr| {
            let targets = [&old].into_iter().chain(&others).filter(|target| target.is_ipv4() == old.is_ipv4());
            let source = targets.filter_map(|target| address::source(*target)).find(|ip| !ip.is_loopback())?;
            Some(SocketAddr::new(source, old.port()).to_string())
        };
        let mut now = Vec::new();
        for old in recorded {
            let new = old.parse().ok().and_then(successor).filter(|new| !now.contains(new));
            now.push(new.unwrap_or_else(|| old.clone()));
        }
        now
    }
}

fn sockets(addresses: &[String]) -> impl Iterator<Item = SocketAddr> {
    addresses.iter().filter_map(|address| address.parse().ok())
}

/// The port of `addresses`, on each host of `hosts`.
pub fn with_hosts_of(addresses: &[String], hosts: &[String]) -> Vec<String> {
    let Some(port) = sockets(addresses).next().map(|socket| socket.port()) else { return Vec::new() };
    sockets(hosts).map(|host| SocketAddr::new(host.ip(), port).to_string()).collect()
}
