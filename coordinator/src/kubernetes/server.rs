//! One address of the API, and the name that its certificate is checked against.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use http::{Request, Response, Uri};
use kube::{Client, Config, client::Body};

/// Every API server's certificate has this name. OpenShift's have no address of their hosts.
const SERVICE_NAME: &str = "kubernetes.default.svc";

#[derive(Clone)]
pub struct Server {
    pub address: Uri,
    client: Client,
    /// Only where the cluster's own CA is all that is trusted, and the kubeconfig asks for no other name.
    by_service_name: Option<Client>,
    lacks_its_address: Arc<AtomicBool>,
}

impl Server {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let address = config.cluster_url.clone();
        let connect = |config: Config| {
            let client = Client::try_from(config).map_err(|error| anyhow::Error::msg(cause(&error)));
            client.with_context(|| format!("cannot use the credentials for {address}"))
        };
        let mut renamed = config.clone();
        let has_own_ca = config.root_cert.is_some() || config.root_cert_file.is_some();
        let may_rename = has_own_ca && renamed.tls_server_name.replace(SERVICE_NAME.into()).is_none();
        let (client, by_service_name) = (connect(config)?, may_rename.then(|| connect(renamed)).transpose()?);
        Ok(Self { address, client, by_service_name, lacks_its_address: Arc::default() })
    }

    /// A handshake that fails has sent nothing, so this never repeats a write.
    pub async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let Some(by_service_name) = &self.by_service_name else { return self.client.send(request).await };
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = || Request::from_parts(head.clone(), Body::from(body.clone()));
        if !self.lacks_its_address.load(Ordering::Relaxed) {
            match self.client.send(request()).await {
                Err(error) if cause(&error).contains("not valid for name") => {
                    self.lacks_its_address.store(true, Ordering::Relaxed)
                }
                answer => return answer,
            }
        }
        by_service_name.send(request()).await
    }

    /// Every user may ask this, and it is never throttled.
    pub async fn is_ready(&self) -> bool {
        let Ok(request) = Request::get("/readyz").body(Body::empty()) else { return false };
        self.send(request).await.is_ok_and(|answer| answer.status().is_success())
    }
}

/// The innermost error. The outer ones only name the layers of the client.
pub fn cause(error: &kube::Error) -> String {
    // A failed plugin's error carries its whole output, which may hold a token.
    if let kube::Error::Auth(_) = error {
        return "the kubeconfig's user gave no credentials; try it with kubectl".into();
    }
    let mut error: &dyn std::error::Error = error;
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };
    use tokio_rustls::{
        TlsAcceptor,
        rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer},
    };

    use super::*;

    /// A server on loopback whose certificate has only this name, and a configuration that trusts its CA.
    async fn serve(name: &str) -> Config {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "cluster");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let chain = vec![CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority).unwrap().into()];
        let tls = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        let (acceptor, listener) =
            (TlsAcceptor::from(Arc::new(tls.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut config = Config::new(format!("https://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(vec![authority.der().to_vec()]);
        tokio::spawn(async move {
            loop {
                let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
                let mut request = Vec::new();
                while !request.ends_with(b"\r\n\r\n") {
                    request.push(stream.read_u8().await.unwrap());
                }
                stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await.unwrap();
                stream.shutdown().await.ok();
            }
        });
        config
    }

    #[tokio::test]
    async fn a_certificate_must_name_the_address_or_the_service_under_the_clusters_ca() {
        let is_accepted = async |config| Server::new(config).unwrap().is_ready().await;
        assert!(is_accepted(serve("127.0.0.1").await).await);
        assert!(is_accepted(serve(SERVICE_NAME).await).await);
        assert!(!is_accepted(serve("a-kubelet").await).await);

        let (mut stranger, mut renamed) = (serve(SERVICE_NAME).await, serve(SERVICE_NAME).await);
        stranger.root_cert.clone_from(&renamed.root_cert);
        renamed.tls_server_name = Some("api.example".into());
        assert!(!is_accepted(stranger).await);
        assert!(!is_accepted(renamed).await);
    }
}
