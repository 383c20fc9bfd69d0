//! A UDP socket for the SNMP client that hears only one device, and sends nothing after the deadline.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_snmp::{Candidate, Error, RequestRegistration, ResponseIdentity, Transport};
use bytes::Bytes;
use tokio::{net::UdpSocket, time::timeout_at};

use crate::call::Call;

/// The answer for one integer is far smaller.
const MAX_REPLY: usize = 2048;

/// A device cannot sign its refusal of a login, so the client ignores it and would try again, towards a lockout. The
/// refusal names a counter of RFC 3414: an unsupported level, an unknown user, a wrong digest, or a failed decryption.
fn refuses_login(reply: &[u8]) -> bool {
    reply.windows(10).any(|oid| matches!(oid, [0x2b, 6, 1, 6, 3, 15, 1, 1, 1 | 3 | 5 | 6, 0]))
}

pub struct Link<'a> {
    socket: UdpSocket,
    local: SocketAddr,
    peer: SocketAddr,
    call: &'a Call<'a>,
    /// Set while a command is being sent, which the client's packets do not tell.
    is_command: Arc<AtomicBool>,
}

impl<'a> Link<'a> {
    pub async fn open(address: &str, is_command: Arc<AtomicBool>, call: &'a Call<'a>) -> io::Result<Self> {
        let mut addresses: Vec<_> = tokio::net::lookup_host(address).await?.collect();
        // Few of these devices listen on IPv6, whatever their names say.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let peer = *addresses.first().ok_or_else(|| io::Error::other("its name has no address"))?;
        let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        socket.connect(peer).await?;
        Ok(Self { local: socket.local_addr()?, socket, peer, call, is_command })
    }

    fn broken(&self, source: io::Error) -> Box<Error> {
        Error::Network { target: self.peer, source }.boxed()
    }
}

impl Transport for Link<'_> {
    async fn send(&self, packet: &[u8]) -> async_snmp::Result<()> {
        self.socket.writable().await.map_err(|error| self.broken(error))?;
        let is_command = self.is_command.load(Ordering::Relaxed);
        self.call.may_send(is_command).map_err(|fault| self.broken(io::Error::other(fault)))?;
        self.socket.try_send(packet).map(drop).map_err(|error| self.broken(error))
    }

    async fn request_with<T: Send, F>(
        &self,
        packet: &[u8],
        request: RequestRegistration,
        mut validate: F,
    ) -> async_snmp::Result<T>
    where
        F: FnMut(Bytes, SocketAddr) -> async_snmp::Result<Candidate<T>> + Send,
    {
        self.send(packet).await?;
        let mut buffer = vec![0; MAX_REPLY];
        while let Ok(received) = timeout_at(request.deadline(), self.socket.recv(&mut buffer)).await {
            let reply = &buffer[..received.map_err(|error| self.broken(error))?];
            if request.evaluate_response_identity(reply, true) == ResponseIdentity::Reject {
                continue;
            }
            match validate(Bytes::copy_from_slice(reply), self.peer)? {
                Candidate::Accept(answer) => return Ok(answer),
                Candidate::Reject if refuses_login(reply) => return Err(Error::Auth { target: self.peer }.boxed()),
                Candidate::Reject => {}
            }
        }
        Err(Error::Timeout { target: self.peer, elapsed: Duration::ZERO, retries: 0 }.boxed())
    }

    fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    fn local_addr(&self) -> SocketAddr {
        self.local
    }

    fn is_reliable(&self) -> bool {
        false
    }
}
