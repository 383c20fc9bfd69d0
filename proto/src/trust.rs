//! Which CAs are trusted while one replaces another, and what remains of those that were replaced.
//!
//! A bundle's `ca.pem` begins with a revision, which rises at each step of a replacement. Whoever learns of a higher one
//! asks a coordinator for it, and gets with it all else that the step calls for.

use std::{io, path::Path, sync::Arc, time::Duration};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime},
    server::WebPkiClientVerifier,
};
use serde::{Deserialize, Serialize};

use crate::{
    bundle::{self, BundleError},
    pki, tls,
};

/// Only in a coordinator's bundle, and only once a CA has been replaced.
pub const SUCCESSION: &str = "succession.json";
/// PEM readers skip such a line.
const HEADING: &str = "# Picket's trusted CAs, revision ";
const RANDOM_BITS: u32 = 16;

/// Of the text of a `ca.pem`. It is zero until the first replacement.
pub fn revision(trusted: &str) -> u64 {
    trusted.lines().next().and_then(|line| line.trim().strip_prefix(HEADING)?.parse().ok()).unwrap_or(0)
}

/// The `ca.pem` that follows `trusted`. Its revision ends in random bits, so two leaders' differ, and one of them wins.
pub fn revise(trusted: &str, authorities: &[CertificateDer<'_>]) -> String {
    let mut random = [0; 2];
    let _ = aws_lc_rs::rand::fill(&mut random);
    let next = ((revision(trusted) >> RANDOM_BITS) + 1) << RANDOM_BITS | u64::from(u16::from_le_bytes(random));
    format!("{HEADING}{next}\n{}", pki::certificates_pem(authorities))
}

/// What lets a node come back that was off through a replacement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    /// PEM. Each is a CA's certificate, signed by the CA before it, so such a node can tell its coordinators.
    pub bridges: Vec<String>,
    pub former: Vec<Former>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Former {
    /// PEM.
    pub authorities: String,
    /// The epochs of the nodes that were not running when these ceased to be trusted.
    pub absent: Vec<u64>,
}

impl Succession {
    pub fn load(dir: &Path) -> Result<Self, BundleError> {
        match bundle::read_versioned(&dir.join(SUCCESSION)) {
            Err(BundleError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read,
        }
    }

    pub fn to_json(&self) -> String {
        bundle::versioned_json(self).unwrap_or_default()
    }
}

/// The time at which to verify a chain. That a CA has signed it shows that its start has passed, whatever this clock
/// says: a box with no clock battery boots in the past.
pub(crate) fn time_for(leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>], now: UnixTime) -> UnixTime {
    let start = |der: &CertificateDer<'_>| {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        u64::try_from(parsed.validity().not_before.timestamp()).ok()
    };
    let latest = intermediates.iter().chain([leaf]).filter_map(start).fold(now.as_secs(), u64::max);
    UnixTime::since_unix_epoch(Duration::from_secs(latest))
}

/// Whether one of `authorities`, in PEM, has signed this chain, even if that has expired since.
pub fn has_signed(authorities: &str, chain: &[CertificateDer<'_>]) -> bool {
    let verify = || {
        let ((leaf, rest), mut roots) = (chain.split_first()?, RootCertStore::empty());
        roots.add_parsable_certificates(tls::certificates("it", authorities).ok()?);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().ok()?;
        verifier.verify_client_cert(leaf, rest, time_for(leaf, rest, UnixTime::since_unix_epoch(Duration::ZERO))).ok()
    };
    verify().is_some()
}
