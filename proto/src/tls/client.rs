//! The dialling side: a race between a server's addresses, and channels that notice a silent connection.

use std::{io, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use hyper_util::rt::TokioIo;
use picket_core::names::Name;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};

use super::{ALPN, Credentials, verify};
use crate::identity::{self, Identity, Peer, Role};

/// For resolving, connecting and the handshake together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel waits a second or more to repeat a lost SYN. A fresh socket this often finds a healed network sooner.
const REDIAL_EVERY: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_millis(750);
/// A caller of [`connect`] notices silence by itself. Pings between its heartbeats would double a grantor's work.
const SELDOM: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_millis(1250);

#[derive(Debug, thiserror::Error)]
#[error("cannot reach {role} {name}: {why}")]
pub struct ConnectError {
    role: Role,
    name: Name,
    why: String,
}

/// Connects to one address now. The channel dials it again when it must; the peer describes the first connection.
pub async fn connect(
    credentials: &Credentials,
    address: &str,
    role: Role,
    name: &Name,
) -> Result<(Channel, Peer), ConnectError> {
    let target = Arc::new(Target::new(credentials, [address], role, name));
    let (stream, peer) = target.race().await?;
    let (mut first, again) = (Some(stream), target.clone());
    let connector = tower::service_fn(move |_| {
        let (first, target) = (first.take(), again.clone());
        async move {
            match first {
                Some(stream) => Ok(TokioIo::new(stream)),
                None => target.race().await.map(|(stream, _)| TokioIo::new(stream)),
            }
        }
    });
    let channel = endpoint(SELDOM).connect_with_connector(connector).await;
    Ok((channel.map_err(|error| target.error(format!("{address}: {error}")))?, peer))
}

/// A channel that dials when a call needs it to, and keeps the first address that answers. Call it inside a runtime.
pub fn channel(
    credentials: &Credentials,
    addresses: impl IntoIterator<Item = impl AsRef<str>>,
    role: Role,
    name: &Name,
) -> Channel {
    let target = Arc::new(Target::new(credentials, addresses, role, name));
    channel_over(move || {
        let target = target.clone();
        async move { target.race().await.map(|(stream, _)| stream) }
    })
}

/// The same over whatever `dial` opens.
pub fn channel_over<Stream, Error, Opening>(dial: impl Fn() -> Opening + Send + 'static) -> Channel
where
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Error: std::error::Error + Send + Sync + 'static,
    Opening: Future<Output = Result<Stream, Error>> + Send + 'static,
{
    endpoint(PING_AFTER).connect_with_connector_lazy(tower::service_fn(move |_| dial().map_ok(TokioIo::new)))
}

/// Makes channels as [`channel`] does, unless it is a simulation's.
pub trait Dial: Send + Sync + 'static {
    fn channel(&self, addresses: &[String], role: Role, name: &Name) -> Channel;
}

impl Dial for Credentials {
    fn channel(&self, addresses: &[String], role: Role, name: &Name) -> Channel {
        channel(self, addresses, role, name)
    }
}

fn endpoint(ping_after: Duration) -> Endpoint {
    // The connector has done TLS already. With an https URI here, tonic would do it a second time.
    Endpoint::from_static("http://picket")
        .origin(http::Uri::from_static("https://picket"))
        .http2_keep_alive_interval(ping_after)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
}

struct Target {
    credentials: Credentials,
    addresses: Vec<String>,
    identity: Identity,
}

impl Target {
    fn new(
        credentials: &Credentials,
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        role: Role,
        name: &Name,
    ) -> Self {
        Self {
            credentials: credentials.clone(),
            addresses: addresses.into_iter().map(|address| address.as_ref().to_owned()).collect(),
            identity: Identity { cluster: credentials.identity().cluster.clone(), role, name: name.clone() },
        }
    }

    fn error(&self, why: String) -> ConnectError {
        ConnectError { role: self.identity.role, name: self.identity.name.clone(), why }
    }

    /// Fails once every address has. Until then those that failed are tried again, so that one which hangs hides no
    /// other's recovery.
    async fn race(&self) -> Result<(TlsStream<TcpStream>, Peer), ConnectError> {
        let attempt = |index: usize, again: bool| async move {
            if again {
                sleep(REDIAL_EVERY).await;
            }
            let dialled = timeout(DIAL_TIMEOUT, self.dial(&self.addresses[index])).await;
            if matches!(&dialled, Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData) {
                self.credentials.set_in_doubt(true);
            }
            (index, dialled.unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer"))))
        };
        let mut attempts: FuturesUnordered<_> = (0..self.addresses.len()).map(|index| attempt(index, false)).collect();
        let mut failures = std::collections::BTreeMap::new();
        while let Some((index, outcome)) = attempts.next().await {
            match outcome {
                Ok(won) => return Ok(won),
                Err(error) => failures.insert(index, format!("{}: {}", self.addresses[index], verify::explain(&error))),
            };
            if failures.len() == self.addresses.len() {
                return Err(self.error(failures.into_values().collect::<Vec<_>>().join("; ")));
            }
            attempts.push(attempt(index, true));
        }
        Err(self.error("it has no address".into()))
    }

    async fn dial(&self, address: &str) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        // A name may stand for several networks too.
        let mut sockets: FuturesUnordered<_> = lookup_host(address)
            .await?
            .map(|socket| async move { self.handshake(open(socket).await?).await })
            .collect();
        let mut failure = io::Error::other("the name has no address");
        while let Some(outcome) = sockets.next().await {
            match outcome {
                Ok(won) => return Ok(won),
                // A refused certificate says more than a closed port.
                Err(_) if failure.kind() == io::ErrorKind::InvalidData => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn handshake(&self, tcp: TcpStream) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        tcp.set_nodelay(true)?;
        let config = self.credentials.client_config(self.identity.clone(), ALPN).map_err(io::Error::other)?;
        let host = ServerName::from(tcp.peer_addr()?.ip());
        let mut stream = TlsConnector::from(config).connect(host, tcp).await?;
        // In TLS 1.3 a client finishes before the server has judged its certificate. The server's first HTTP/2 frame,
        // which stays in the buffer, shows that it was accepted.
        if stream.fill_buf().await?.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let (_, peer) = identity::read(certificate.ok_or(io::ErrorKind::InvalidData)?).map_err(io::Error::other)?;
        self.credentials.accept(&peer).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?;
        Ok((stream, peer))
    }
}

async fn open(socket: std::net::SocketAddr) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(TcpStream::connect(socket));
        if let Ok(Some(outcome)) = timeout(REDIAL_EVERY, attempts.next()).await {
            return outcome;
        }
    }
}
