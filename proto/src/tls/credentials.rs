//! A bundle's certificates in memory, kept in step with its files.

use std::{
    collections::BTreeSet,
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, RwLock, Weak},
    thread,
    time::{Duration, SystemTime},
};

use rustls::{
    CertificateError, ClientConfig, RootCertStore, ServerConfig,
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use super::{
    ALPN, joining,
    verify::{ClusterClients, ExpectedServer},
};
use crate::{
    bundle::{self, Bundle, BundleError},
    identity::{self, Identity, Peer},
};

const RELOAD_EVERY: Duration = Duration::from_secs(2);
const OUT_OF_DATE: &str = "cert.pem has expired or is not valid yet: check the clock, or issue the bundle again";

/// Cheap to clone. New connections use changed files within two seconds; open ones are left alone.
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    identity: Identity,
    /// The files that `current` came from. Held for a whole reload, so that an older read cannot win.
    files: Mutex<Files>,
    current: RwLock<Arc<Loaded>>,
    denied: RwLock<BTreeSet<String>>,
}

#[derive(PartialEq)]
struct Files {
    ca: String,
    cert: String,
    key: String,
}

struct Loaded {
    provider: Arc<CryptoProvider>,
    roots: Arc<RootCertStore>,
    own: Arc<SingleCertAndKey>,
    server: Arc<ServerConfig>,
    joining: Arc<ServerConfig>,
    certificate: Peer,
    in_date: bool,
}

impl Credentials {
    pub fn load(bundle: &Bundle) -> Result<Self, BundleError> {
        let credentials = Self::load_once(bundle)?;
        // A thread of its own, so that a stalled disk delays no handshake. Its stack is small because an agent locks
        // its memory.
        let weak = Arc::downgrade(&credentials.0);
        thread::Builder::new()
            .name("credentials".into())
            .stack_size(256 << 10)
            .spawn(move || watch(&weak))
            .map_err(|cause| BundleError::Read { path: bundle.dir.clone(), cause })?;
        Ok(credentials)
    }

    /// Like [`Self::load`], but only [`Self::reload`] notices changed files.
    pub fn load_once(bundle: &Bundle) -> Result<Self, BundleError> {
        let (dir, identity) = (bundle.dir.clone(), bundle.identity());
        let files = Files::read(&dir)?;
        let invalid = |why| BundleError::Invalid { path: bundle.dir.clone(), why };
        let loaded = Loaded::new(&files, &identity).map_err(invalid)?;
        // A clock may be wrong until it is set, and an agent that cannot start cannot pet its watchdog.
        if !loaded.in_date {
            tracing::warn!("{OUT_OF_DATE}");
        }
        let (current, denied) = (Arc::new(loaded).into(), RwLock::default());
        Ok(Self(Arc::new(Shared { dir, identity, files: files.into(), current, denied })))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// When the certificate now in use expires.
    pub fn expires(&self) -> SystemTime {
        self.current().certificate.expires
    }

    /// The certificate now in use, as others see it.
    pub fn own(&self) -> Peer {
        self.current().certificate.clone()
    }

    /// From now on no server with one of these serials is dialled.
    pub fn set_denied(&self, serials: &BTreeSet<String>) {
        let mut denied = self.0.denied.write().unwrap_or_else(PoisonError::into_inner);
        if *denied != *serials {
            denied.clone_from(serials);
        }
    }

    /// Refuses a peer that [`Self::set_denied`] named.
    pub fn accept(&self, peer: &Peer) -> Result<(), String> {
        let denied = self.0.denied.read().unwrap_or_else(PoisonError::into_inner).contains(&peer.serial);
        if denied { Err(format!("the certificate {} was denied; have a new one issued", peer.serial)) } else { Ok(()) }
    }

    /// Stores and uses a renewed certificate, if it is a good one. This waits for the disk.
    pub fn adopt(&self, cert: String) -> Result<(), String> {
        let Shared { dir, identity, .. } = &*self.0;
        let files = Files { cert, ..Files::read(dir).map_err(|error| error.to_string())? };
        let new = Loaded::new(&files, identity)?;
        if !new.in_date {
            return Err("the new one is not in date: compare this clock with the coordinators'".into());
        }
        if new.certificate.expires <= self.expires() {
            return Err("the new one would last no longer: the CA is about to expire, or a clock is wrong".into());
        }
        let stored = bundle::replace_file(dir, bundle::CERT, files.cert.as_bytes()).and_then(|()| self.reload());
        stored.map(drop).map_err(|error| error.to_string())
    }

    /// Reads the files now, and says whether they had changed. On an error the old ones stay in use.
    pub fn reload(&self) -> Result<bool, BundleError> {
        let Shared { dir, identity, files, current, .. } = &*self.0;
        let mut files = files.lock().unwrap_or_else(PoisonError::into_inner);
        let new = Files::read(dir)?;
        if new == *files {
            return Ok(false);
        }
        let loaded = Loaded::new(&new, identity).map_err(|why| BundleError::Invalid { path: dir.clone(), why })?;
        if !loaded.in_date {
            return Err(BundleError::Invalid { path: dir.clone(), why: OUT_OF_DATE.into() });
        }
        *current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(loaded);
        *files = new;
        Ok(true)
    }

    pub(super) fn server_config(&self) -> Arc<ServerConfig> {
        self.current().server.clone()
    }

    pub(super) fn joining_config(&self) -> Arc<ServerConfig> {
        self.current().joining.clone()
    }

    pub(super) fn client_config(&self, server: Identity) -> Result<Arc<ClientConfig>, rustls::Error> {
        let loaded = self.current();
        let algorithms = loaded.provider.signature_verification_algorithms;
        let verifier = ExpectedServer { roots: loaded.roots.clone(), algorithms, identity: server };
        let mut config = ClientConfig::builder_with_provider(loaded.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(loaded.own.clone());
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.enable_sni = false;
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }

    fn current(&self) -> Arc<Loaded> {
        self.0.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credentials({})", self.0.identity)
    }
}

fn watch(shared: &Weak<Shared>) {
    let mut failing = false;
    loop {
        thread::sleep(RELOAD_EVERY);
        let Some(credentials) = shared.upgrade().map(Credentials) else { return };
        let outcome = credentials.reload();
        match &outcome {
            Ok(true) => tracing::info!("loaded the bundle's new certificates"),
            Err(error) if !failing => tracing::warn!(%error, "keeping the old certificates"),
            _ => {}
        }
        failing = outcome.is_err();
    }
}

impl Files {
    fn read(dir: &std::path::Path) -> Result<Self, BundleError> {
        let read = |name| bundle::read_text(&dir.join(name));
        Ok(Self { ca: read(bundle::CA)?, cert: read(bundle::CERT)?, key: read(bundle::KEY)? })
    }
}

impl Loaded {
    fn new(files: &Files, identity: &Identity) -> Result<Self, String> {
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
        let in_date = match verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()) {
            Ok(_) => true,
            Err(rustls::Error::InvalidCertificate(
                CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
            )) => false,
            Err(error) => return Err(format!("{} does not verify ({error}): issue the bundle again", bundle::CERT)),
        };
        // The parser's own errors may quote the key.
        let key = PrivateKeyDer::from_pem_slice(files.key.as_bytes())
            .map_err(|_| format!("{} holds no unencrypted PEM key", bundle::KEY))?;
        let own = CertifiedKey::from_der(chain, key, &provider)
            .map_err(|error| format!("{} is not the key of {} ({error})", bundle::KEY, bundle::CERT))?;
        let own = Arc::new(SingleCertAndKey::from(own));

        let serve = |clients: Arc<dyn ClientCertVerifier>, alpn: &[u8]| {
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[&TLS13])
                .map_err(|error| error.to_string())?
                .with_client_cert_verifier(clients)
                .with_cert_resolver(own.clone());
            server.alpn_protocols = vec![alpn.to_vec()];
            // A resumed session would skip the certificate's checks.
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Ok::<_, String>(Arc::new(server))
        };
        let server = serve(Arc::new(ClusterClients { chain: verifier, cluster: found.cluster }), ALPN)?;
        let joining = serve(WebPkiClientVerifier::no_client_auth(), joining::ALPN)?;
        Ok(Self { provider, roots, own, server, joining, certificate: peer, in_date })
    }
}

/// At least one.
pub fn certificates(file: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{file} holds no whole PEM certificate"))
}
