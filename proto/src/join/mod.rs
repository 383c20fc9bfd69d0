//! Joining: a host with no certificate shows a token and a public key, and gets a bundle.

mod token;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use picket_core::names::Name;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::{Instant, sleep};

pub use self::token::{BadToken, Token};
pub use crate::v1::join_request::Credential;
use crate::{
    bundle::{self, Bundle, BundleError, Coordinator, Issued},
    identity::{self, Identity, Role},
    pki::{self, Authority},
    roster,
    site::Founding,
    tls::joining,
    v1::{self, join_response::Outcome},
};

/// What a service account's token must be meant for. The API server itself accepts no such token.
pub const AUDIENCE: &str = "picket.dev/join";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the cluster refused: {0}")]
    Refused(String),
    #[error("no coordinator let this node join in time: {0}")]
    TimedOut(String),
    #[error("cannot join: {0}")]
    Unusable(String),
}

/// All that a joiner must know of a cluster. None of it is secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invitation {
    pub cluster: Name,
    pub authorities: Vec<CertificateDer<'static>>,
    pub coordinators: Vec<Coordinator>,
}

/// All that a new coordinator's host is given. It is secret.
pub struct Charter {
    pub authority: Authority,
    pub coordinators: Vec<Coordinator>,
    pub files: v1::CoordinatorFiles,
}

impl Invitation {
    /// Reads `ca.pem` and `cluster.json`.
    pub fn load(folder: &Path) -> Result<Self, BundleError> {
        let Founding { cluster, coordinators } = Founding::load(folder)?;
        Ok(Self { cluster, authorities: authorities(folder)?, coordinators })
    }

    /// Asks until the leader answers, or `patience` runs out. The key is made here, and only its public half is sent.
    /// The bundle is not yet written.
    pub async fn join(
        &self,
        credential: Credential,
        node: Option<&Name>,
        dir: PathBuf,
        patience: Duration,
    ) -> Result<(Bundle, Issued), JoinError> {
        let key = KeyPair::generate().map_err(|error| JoinError::Unusable(error.to_string()))?;
        let request = v1::JoinRequest {
            credential: Some(credential),
            node: node.map(Name::to_string).unwrap_or_default(),
            public_key: key.subject_public_key_info(),
            coordinator: false,
        };
        let (cert, coordinators, response) = self.ask(&request, Instant::now() + patience).await?;
        let der = CertificateDer::from_pem_slice(cert.as_bytes()).ok();
        let (Identity { cluster, role, name }, _) = der
            .and_then(|der| identity::read(&der).ok())
            .ok_or_else(|| JoinError::Unusable("the answer holds no certificate of Picket's".into()))?;
        let mut bundle = Bundle { dir, cluster, role, name, coordinators, addresses: Vec::new() };
        bundle.normalize().map_err(JoinError::Unusable)?;
        let ca = if response.trusted.is_empty() { pki::certificates_pem(&self.authorities) } else { response.trusted };
        Ok((bundle, Issued { ca, cert, key: key.serialize_pem() }))
    }

    /// Like [`Self::join`], with a token that is for coordinators.
    pub async fn join_as_coordinator(
        &self,
        token: String,
        name: &Name,
        patience: Duration,
    ) -> Result<Charter, JoinError> {
        let credential = Some(Credential::Token(token));
        let request = v1::JoinRequest { credential, node: name.to_string(), coordinator: true, ..Default::default() };
        let (_, coordinators, response) = self.ask(&request, Instant::now() + patience).await?;
        let signer = Authority::from_pem(&response.trusted, &response.ca_key);
        let authority = signer.map_err(|error| JoinError::Unusable(error.to_string()))?.among(response.trusted);
        Ok(Charter { authority, coordinators, files: response.files.unwrap_or_default() })
    }

    /// Gives the certificate, the coordinators as the leader knows them, and the rest of its answer.
    async fn ask(
        &self,
        request: &v1::JoinRequest,
        until: Instant,
    ) -> Result<(String, Vec<Coordinator>, v1::JoinResponse), JoinError> {
        let places = |all: &[Coordinator]| -> Vec<_> {
            all.iter()
                .flat_map(|member| member.addresses.iter().map(|address| (member.name.clone(), address.clone())))
                .collect()
        };
        let attempt = |place: (Name, String), delay| async move {
            sleep(delay).await;
            let server = Identity { cluster: self.cluster.clone(), role: Role::Coordinator, name: place.0.clone() };
            (joining::exchange(&place.1, &self.authorities, server, request).await, place)
        };
        let mut known: BTreeMap<_, String> = BTreeMap::new();
        let (mut attempts, mut news) = (FuturesUnordered::new(), places(&self.coordinators));
        loop {
            for place in news.drain(..) {
                if !known.contains_key(&place) {
                    known.insert(place.clone(), "no answer".into());
                    attempts.push(attempt(place, Duration::ZERO));
                }
            }
            let Ok(Some((answer, place))) = tokio::time::timeout_at(until, attempts.next()).await else {
                let causes: Vec<_> = known.iter().map(|((name, at), why)| format!("{name} at {at}: {why}")).collect();
                return Err(JoinError::TimedOut(causes.join("; ")));
            };
            let why = match answer {
                Ok(mut response) => {
                    let coordinators = roster::distinct(roster::from_wire(response.coordinators.clone()));
                    news = places(&coordinators);
                    match response.outcome.take() {
                        Some(Outcome::Certificate(pem)) => return Ok((pem, coordinators, response)),
                        Some(Outcome::Refusal(why)) => return Err(JoinError::Refused(why)),
                        Some(Outcome::Later(why)) => why,
                        None => "its answer is empty".into(),
                    }
                }
                Err(why) => why,
            };
            known.insert(place.clone(), why);
            attempts.push(attempt(place, RETRY));
        }
    }
}

/// The certificates in a folder's `ca.pem`. There is at least one.
pub fn authorities(folder: &Path) -> Result<Vec<CertificateDer<'static>>, BundleError> {
    let path = folder.join(bundle::CA);
    crate::tls::certificates("it", &bundle::read_text(&path)?).map_err(|why| BundleError::Invalid { path, why })
}
