//! The one exchange that needs no valid client certificate, for joining and renewal. It has an ALPN name of its own and is not gRPC, so no mistake in
//! a service can open that service to a stranger.

use std::{io, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use prost::Message;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, ServerName},
    version::TLS13,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{StartHandshake, TlsConnector};

use super::{
    Credentials,
    verify::{self, ExpectedServer},
};
use crate::{
    identity::{self, Identity, Peer},
    v1::{JoinRequest, JoinResponse},
};

pub(super) const ALPN: &[u8] = b"picket-join/1";
/// Anyone may send one.
const MAX_REQUEST: usize = 16 << 10;
pub const MAX_RESPONSE: usize = u16::MAX as usize;
/// It includes a call to Kubernetes and a commit.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);

/// Answers joiners. It is given the caller's certificates, if any, which are not verified.
pub type Desk =
    Arc<dyn Fn(JoinRequest, Vec<CertificateDer<'static>>) -> BoxFuture<'static, JoinResponse> + Send + Sync>;

pub(super) async fn serve(start: StartHandshake<TcpStream>, config: Arc<ServerConfig>, desk: Desk) -> io::Result<()> {
    let serve = async {
        let mut stream = start.into_stream(config).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let response = desk(receive(&mut stream, MAX_REQUEST).await?, chain).await;
        send(&mut stream, &response).await?;
        stream.shutdown().await
    };
    timeout(TIMEOUT, serve).await?
}

/// Sends nothing until the other end has shown that it is `server`, by a certificate from one of `authorities`.
pub async fn exchange(
    address: &str,
    authorities: &[CertificateDer<'static>],
    server: Identity,
    request: &JoinRequest,
) -> Result<JoinResponse, String> {
    let config = client_config(authorities, server).map_err(|error| error.to_string())?;
    Ok(exchange_with(config.into(), address, request).await?.0)
}

/// Like [`exchange`], for the holder of a bundle.
pub async fn exchange_as(
    credentials: &Credentials,
    address: &str,
    server: Identity,
    request: &JoinRequest,
) -> Result<JoinResponse, String> {
    let config = credentials.client_config(server, ALPN).map_err(|error| error.to_string())?;
    exchange_with(config, address, request).await.and_then(|(response, server)| {
        credentials.accept(&server)?;
        Ok(response)
    })
}

async fn exchange_with(
    config: Arc<ClientConfig>,
    address: &str,
    request: &JoinRequest,
) -> Result<(JoinResponse, Peer), String> {
    let exchange = async {
        let tcp = TcpStream::connect(address).await?;
        let host = ServerName::from(tcp.peer_addr()?.ip());
        let mut stream = TlsConnector::from(config).connect(host, tcp).await?;
        send(&mut stream, request).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let (_, server) = identity::read(certificate.ok_or(io::ErrorKind::InvalidData)?).map_err(io::Error::other)?;
        Ok((receive(&mut stream, MAX_RESPONSE).await?, server))
    };
    timeout(TIMEOUT, exchange).await.map_err(|_| "no answer")?.map_err(|error| verify::explain(&error))
}

fn client_config(authorities: &[CertificateDer<'static>], identity: Identity) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    authorities.iter().try_for_each(|authority| roots.add(authority.clone()))?;
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ExpectedServer { roots: roots.into(), algorithms, identity }))
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.enable_sni = false;
    Ok(config)
}

fn checked(length: usize, most: usize) -> io::Result<u16> {
    let fits = u16::try_from(length).ok().filter(|_| length <= most);
    fits.ok_or_else(|| io::Error::other(format!("a join's message is larger than {most} bytes")))
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let body = message.encode_to_vec();
    stream.write_all(&[&checked(body.len(), MAX_RESPONSE)?.to_be_bytes()[..], &body].concat()).await?;
    stream.flush().await
}

async fn receive<T: Message + Default>(stream: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<T> {
    let mut body = vec![0; checked(stream.read_u16().await?.into(), most)?.into()];
    stream.read_exact(&mut body).await?;
    T::decode(&*body).map_err(io::Error::other)
}
