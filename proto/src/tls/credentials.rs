//! A bundle's certificates in memory, kept in step with its files.

use std::{
    collections::BTreeSet,
    fmt,
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError, RwLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use rustls::{ClientConfig, ServerConfig, client::Resumption, version::TLS13};

use super::{
    loaded::{Files, Loaded},
    verify::ExpectedServer,
};
use crate::{
    bundle::{Bundle, BundleError},
    identity::{Identity, Peer},
    pki::Authority,
    trust,
};

const RELOAD_EVERY: Duration = Duration::from_secs(2);
const OUT_OF_DATE: &str = "cert.pem has expired: unless it renews itself, check the clock, or issue the bundle again";

/// Cheap to clone. New connections use changed files within two seconds; open ones are left alone.
#[derive(Clone)]
pub struct Credentials(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub dir: PathBuf,
    identity: Identity,
    /// The files that `current` came from. Held for a whole reload, so that an older read cannot win.
    files: Mutex<Files>,
    pub current: RwLock<Arc<Loaded>>,
    denied: RwLock<BTreeSet<String>>,
    /// Held while a renewal is written.
    pub adopting: Mutex<()>,
    latest_revision: AtomicU64,
    in_doubt: AtomicBool,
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
        Ok(Self(Arc::new(Shared {
            dir,
            identity,
            files: files.into(),
            current,
            denied,
            adopting: Mutex::default(),
            latest_revision: 0.into(),
            in_doubt: false.into(),
        })))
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

    /// The text of the `ca.pem` now in use.
    pub fn trusted(&self) -> String {
        self.current().trusted.clone()
    }

    /// Whether `authority` signed the certificate now in use.
    pub fn is_from(&self, authority: &Authority) -> bool {
        trust::has_signed(&authority.cert_pem(), &self.current().chain)
    }

    /// Of the CAs now in use.
    pub fn revision(&self) -> u64 {
        self.current().revision
    }

    /// A coordinator has this revision.
    pub fn note_revision(&self, revision: u64) {
        self.0.latest_revision.fetch_max(revision, Ordering::Relaxed);
    }

    pub fn lags(&self) -> bool {
        self.0.latest_revision.load(Ordering::Relaxed) > self.revision()
    }

    /// Whether there is cause to ask for a renewal early, such as a handshake that failed over a certificate.
    pub fn is_in_doubt(&self) -> bool {
        self.0.in_doubt.load(Ordering::Relaxed)
    }

    pub fn set_in_doubt(&self, in_doubt: bool) {
        self.0.in_doubt.store(in_doubt, Ordering::Relaxed);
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

    pub(super) fn client_config(&self, server: Identity, alpn: &[u8]) -> Result<Arc<ClientConfig>, rustls::Error> {
        let loaded = self.current();
        let algorithms = loaded.provider.signature_verification_algorithms;
        let verifier = ExpectedServer { roots: loaded.roots.clone(), algorithms, identity: server };
        let mut config = ClientConfig::builder_with_provider(loaded.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(loaded.own.clone());
        config.alpn_protocols = vec![alpn.to_vec()];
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
