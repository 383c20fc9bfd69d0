//! Network addresses as people write them, brought to the one form `HOST:PORT`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use picket_core::names::Name;

/// The port of a coordinator whose address names none.
pub const COORDINATOR_PORT: u16 = 7420;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address: write HOST:PORT, such as 192.0.2.1:7420, [2001:db8::1]:7420 or cp-1.example:7420")]
pub struct BadAddress(String);

/// Reads an IPv4 address, an IPv6 address or a name, with or without a port.
pub fn normalize(text: &str, default_port: u16) -> Result<String, BadAddress> {
    let text = text.trim();
    let bad = || BadAddress(text.chars().take(80).collect());
    let bracketed = || text.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    let bare = || Some(SocketAddr::new(text.parse().ok().or_else(bracketed)?, default_port));
    if let Some(socket) = text.parse().ok().or_else(bare) {
        return if socket.port() == 0 || socket.ip().is_unspecified() { Err(bad()) } else { Ok(socket.to_string()) };
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().map_err(|_| bad())?),
        None => (text, default_port),
    };
    let host = host.to_ascii_lowercase();
    let name = host.strip_suffix('.').unwrap_or(&host);
    // A name that ends in a number is a mistyped IPv4 address, which a resolver might read as another one.
    let numeric = name.rsplit('.').next().is_some_and(|label| label.bytes().all(|b| b.is_ascii_digit()));
    if port == 0 || numeric || name.parse::<Name>().is_err() { Err(bad()) } else { Ok(format!("{host}:{port}")) }
}

/// The host of a normalized address, without brackets, scope or final dot.
pub fn host(address: &str) -> String {
    match address.parse::<SocketAddr>() {
        Ok(socket) => socket.ip().to_string(),
        Err(_) => address.split(':').next().unwrap_or_default().trim_end_matches('.').to_owned(),
    }
}

/// This host's address on the way to `target`. Connecting a UDP socket picks a route, and sends nothing.
pub fn source(target: SocketAddr) -> Option<IpAddr> {
    let any = if target.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
}

/// Whether this host has the address. To bind it shows too little where `ip_nonlocal_bind` is set, as for a VIP.
pub fn is_local(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok_and(|socket| ip.is_loopback() || socket.connect((ip, COORDINATOR_PORT)).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_come_to_one_form() {
        for (text, address, name) in [
            ("192.0.2.1", "192.0.2.1:9", "192.0.2.1"),
            (" 192.0.2.1:1 ", "192.0.2.1:1", "192.0.2.1"),
            ("2001:db8::1", "[2001:db8::1]:9", "2001:db8::1"),
            ("[2001:DB8::1]", "[2001:db8::1]:9", "2001:db8::1"),
            ("[::1]:2", "[::1]:2", "::1"),
            ("CP-1.example.", "cp-1.example.:9", "cp-1.example"),
        ] {
            assert_eq!(normalize(text, 9).unwrap(), address);
            assert_eq!(host(address), name);
        }
        for bad in ["", ":1", "a:0", "a:70000", "a:b", "https://a:1", "0.0.0.0:1", "[::]:1", "192.0.2.256", "10.1:1"] {
            assert!(normalize(bad, 9).is_err(), "{bad:?}");
        }
    }
}
