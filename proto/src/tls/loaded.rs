//! A bundle's files, and the TLS settings that are made from them.

use std::{path::Path, sync::Arc};

use rustls::{
    CertificateError, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use super::{ALPN, joining, verify::Clients};
use crate::{
    bundle::{self, BundleError},
    identity::{self, Identity, Peer},
    trust::{self, Succession},
};

#[derive(Clone, PartialEq)]
pub(super) struct Files {
    pub ca: String,
    pub cert: String,
    pub key: String,
    /// As in [`Succession`].
    pub bridges: Vec<String>,
}

pub(super) struct Loaded {
    pub provider: Arc<CryptoProvider>,
    pub roots: Arc<RootCertStore>,
    pub own: Arc<SingleCertAndKey>,
    pub server: Arc<ServerConfig>,
    pub joining: Arc<ServerConfig>,
    pub certificate: Peer,
    pub chain: Vec<CertificateDer<'static>>,
    pub in_date: bool,
    pub trusted: String,
    pub revision: u64,
}

impl Files {
    pub fn read(dir: &Path) -> Result<Self, BundleError> {
        let read = |name| bundle::read_text(&dir.join(name));
        // Without them only a node that missed a replacement is kept out.
        let bridges = Succession::load(dir).unwrap_or_default().bridges;
        Ok(Self { ca: read(bundle::CA)?, cert: read(bundle::CERT)?, key: read(bundle::KEY)?, bridges })
    }
}

impl Loaded {
    pub fn new(files: &Files, identity: &Identity) -> Result<Self, String> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        for root in certificates(bundle::CA, &files.ca)? {
            roots.add(root).map_err(|error| format!("{}: {error}", bundle::CA))?;
        }
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|error| error.to_string())?;

        let chain = certificates(bundle::CERT, &files.cert)?;
        let (found, peer) = identity::read(&chain[0]).map_err(|error| error.to_string())?;
        if found != *identity {
            return Err(format!("{} is for {found}, but {} is for {identity}", bundle::CERT, bundle::MANIFEST));
        }
        let now = trust::time_for(&chain[0], &chain[1..], UnixTime::now());
        let in_date = match verifier.verify_client_cert(&chain[0], &chain[1..], now) {
            Ok(_) => true,
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => false,
            Err(error) => return Err(format!("{} does not verify ({error}): issue the bundle again", bundle::CERT)),
        };
        // The parser's own errors may quote the key.
        let key = PrivateKeyDer::from_pem_slice(files.key.as_bytes())
            .map_err(|_| format!("{} holds no unencrypted PEM key", bundle::KEY))?;
        let own = CertifiedKey::from_der(chain.clone(), key, &provider)
            .map_err(|error| format!("{} is not the key of {} ({error})", bundle::KEY, bundle::CERT))?;
        let mut bridged = own.clone();
        bridged.cert.extend(files.bridges.iter().filter_map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).ok()));
        let own = Arc::new(SingleCertAndKey::from(own));

        let serve = |clients: Clients, own: Arc<SingleCertAndKey>, alpn: &[u8]| {
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[&TLS13])
                .map_err(|error| error.to_string())?
                .with_client_cert_verifier(Arc::new(clients))
                .with_cert_resolver(own);
            server.alpn_protocols = vec![alpn.to_vec()];
            // A resumed session would skip the certificate's checks.
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Ok::<_, String>(Arc::new(server))
        };
        let server = serve(Clients { chain: verifier.clone(), cluster: Some(found.cluster) }, own.clone(), ALPN)?;
        let joining = serve(Clients { chain: verifier, cluster: None }, Arc::new(bridged.into()), joining::ALPN)?;
        let (trusted, revision) = (files.ca.clone(), trust::revision(&files.ca));
        Ok(Self { provider, roots, own, server, joining, certificate: peer, chain, in_date, trusted, revision })
    }
}

/// At least one.
pub fn certificates(file: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{file} holds no whole PEM certificate"))
}
