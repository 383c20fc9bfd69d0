//! A TCP connection that sends nothing after a deadline, and does not let the kernel do so either.

use std::{
    error::Error,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use rustix::net::sockopt::{set_socket_linger, set_tcp_user_timeout};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::Instant,
};
use tower::ServiceExt;

use crate::{call::Call, driver::Fault};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    stream: TcpStream,
    deadline: Instant,
}

pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// To `HOST:PORT`, with no proxy, for another protocol than HTTP. Commands may be sent on it.
pub async fn connect(address: &str, call: &Call<'_>) -> Result<Connection, Fault> {
    let failed = |error: &dyn Error| Fault::unreachable(format!("cannot connect: {}", super::chain(error)));
    let url = format!("tcp://{address}").parse().map_err(|error| failed(&error))?;
    open(&url, false, true, call.deadline).await.map_err(|error| failed(&*error))
}

pub async fn open(
    url: &Uri,
    proxied: bool,
    is_command: bool,
    deadline: Instant,
) -> Result<Connection, Box<dyn Error + Send + Sync>> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let proxy = (proxied && url.scheme_str() == Some("https")).then(|| Matcher::from_env().intercept(url)).flatten();
    let stream = match proxy {
        None => connector.oneshot(url.clone()).await?,
        Some(proxy) if proxy.uri().scheme_str() != Some("http") => return Err("HTTPS_PROXY must be http://".into()),
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), connector);
            proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).oneshot(url.clone()).await?
        }
    };
    let stream = stream.into_inner();
    if is_command {
        // Closing then discards what is still unacknowledged, so a command that was given up stays so.
        set_socket_linger(&stream, Some(Duration::ZERO))?;
    }
    Ok(Connection { stream, deadline })
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let left = self.deadline.saturating_duration_since(Instant::now()).as_millis();
        // This stops retransmissions even while the process is frozen and cannot close the socket. The kernel counts
        // from the first of them and not from now, so it gets only half of the time.
        let allowed = i32::try_from(left / 2).unwrap_or(i32::MAX) as u32;
        if allowed == 0 {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        set_tcp_user_timeout(&self.stream, allowed)?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}
