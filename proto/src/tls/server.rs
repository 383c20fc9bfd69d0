//! The serving side: TCP connections in, verified TLS connections out.

use std::{
    convert::Infallible,
    io,
    os::fd::AsFd,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use rustls::server::Acceptor;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tokio_stream::{Stream, wrappers::ReceiverStream};
use tonic::transport::{Server, server::Connected};

use super::{
    Credentials,
    joining::{self, Desk},
    verify,
};
use crate::identity::{self, Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 512;
/// When all the places are taken, a handshake this old gives way, so that idle sockets cannot lock agents out.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(1);
/// What TLS may hold back for a slow reader: one record.
const SEND_BUFFER: usize = 16 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A tonic server whose limits suit thousands of small connections.
pub fn server() -> Server {
    Server::builder().max_concurrent_streams(256).http2_max_header_list_size(8 << 10)
}

/// Connections for tonic's `serve_with_incoming`. Dropping the stream closes the listener. Call it inside a runtime.
pub fn incoming(
    listener: TcpListener,
    credentials: Credentials,
) -> impl Stream<Item = Result<Connection, Infallible>> + Send + Unpin + 'static {
    incoming_with(listener, credentials, None)
}

/// Like [`incoming`]. Joiners go to `desk`, and never appear in the stream.
pub fn incoming_with(
    listener: TcpListener,
    credentials: Credentials,
    desk: Option<Desk>,
) -> impl Stream<Item = Result<Connection, Infallible>> + Send + Unpin + 'static {
    let (sender, receiver) = mpsc::channel(64);
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = accept(listener, credentials, desk, &sender) => {}
        }
    });
    ReceiverStream::new(receiver)
}

async fn accept(
    listener: TcpListener,
    credentials: Credentials,
    desk: Option<Desk>,
    sender: &mpsc::Sender<Result<Connection, Infallible>>,
) {
    let mut handshakes = JoinSet::new();
    let mut by_age = std::collections::VecDeque::<(Instant, AbortHandle)>::new();
    let mut quiet_until = Instant::now();
    // A misconfigured agent dials twice a second for ever.
    let mut warn = |message: String| {
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARN_EVERY;
            tracing::warn!("{message}");
        }
    };
    loop {
        while by_age.front().is_some_and(|(_, task)| task.is_finished()) {
            by_age.pop_front();
        }
        let full = handshakes.len() >= MAX_HANDSHAKES;
        let give_way = by_age.front().filter(|_| full).map(|(started, _)| *started + GIVE_WAY_AFTER);
        tokio::select! {
            biased;
            Some(done) = handshakes.join_next() => match done {
                Ok((_, Ok(Some(connection)))) => drop(sender.send(Ok(connection)).await),
                Ok((from, Err(error))) if is_refusal(&error) => {
                    warn(format!("no TLS connection with {from}: {}", verify::explain(&error)));
                }
                _ => {}
            },
            () = async { tokio::time::sleep_until(give_way.unwrap_or_else(Instant::now)).await }, if give_way.is_some() => {
                if let Some((_, task)) = by_age.pop_front() {
                    task.abort();
                    tokio::task::yield_now().await;
                }
            }
            accepted = listener.accept(), if !full => match accepted {
                Ok((tcp, from)) => {
                    let handshake = handshake(tcp, credentials.clone(), desk.clone());
                    let task = handshakes.spawn(async move { (from, handshake.await) });
                    by_age.push_back((Instant::now(), task));
                }
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}; check the limit on open files"));
                    sleep(Duration::from_millis(50)).await;
                }
            },
        }
    }
}

/// Not a port probe, nor the loser of a client's race between addresses.
fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

/// `None` for a joiner, who has been answered.
async fn handshake(tcp: TcpStream, credentials: Credentials, desk: Option<Desk>) -> io::Result<Option<Connection>> {
    tcp.set_nodelay(true)?;
    // Clients that lose power never say goodbye. These free their connections within about half a minute.
    let socket = SockRef::from(&tcp);
    let probe = Duration::from_secs(5);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(3 * probe).with_interval(probe).with_retries(3))?;
    socket.set_tcp_user_timeout(Some(6 * probe))?;

    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let start = timeout_at(deadline, LazyConfigAcceptor::new(Acceptor::default(), tcp)).await??;
    let joins = start.client_hello().alpn().is_some_and(|mut offered| offered.any(|name| name == joining::ALPN));
    if let Some(desk) = desk.filter(|_| joins) {
        return joining::serve(start, credentials.joining_config(), desk).await.map(|()| None);
    }
    let mut stream = timeout_at(deadline, start.into_stream(credentials.server_config())).await??;
    let session = stream.get_mut().1;
    session.set_buffer_limit(Some(SEND_BUFFER));
    let certificate = session.peer_certificates().and_then(<[_]>::first).ok_or(io::ErrorKind::InvalidData)?;
    let (_, peer) = identity::read(certificate).map_err(io::Error::other)?;
    Ok(Some(Connection { stream: Box::new(stream), peer }))
}

/// A verified connection. Each of its requests carries its [`Peer`].
pub struct Connection {
    stream: Box<TlsStream<TcpStream>>,
    peer: Peer,
}

impl Connection {
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Has the calling runtime watch the socket. With no file to spare it stays with the one that accepted it, which
    /// only costs more.
    pub fn into_this_runtime(mut self) -> Self {
        let tcp = self.stream.get_mut().0;
        if let Ok(twin) = tcp.as_fd().try_clone_to_owned().and_then(|twin| TcpStream::from_std(twin.into())) {
            *tcp = twin;
        }
        self
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
