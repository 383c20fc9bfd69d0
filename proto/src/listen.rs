//! Listening sockets, for coordinators and witnesses.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Thousands of agents dial in the same instant, after an outage or a change of panel.
const BACKLOG: i32 = 4096;

pub fn on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// On every address, of both families where the machine has IPv6.
pub fn everywhere(port: u16) -> io::Result<TcpListener> {
    on((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| on((Ipv4Addr::UNSPECIFIED, port).into()))
}
