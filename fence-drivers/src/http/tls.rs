//! Which certificates a device may show.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs::default_provider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::driver::Fault;

#[derive(Clone, Debug)]
pub enum Trust {
    /// The host's CAs.
    System,
    /// Certificates with these fingerprints, whatever their names and dates, and any that `authorities` accepts.
    Only {
        pinned: Vec<String>,
        authorities: Option<Arc<dyn ServerCertVerifier>>,
    },
    Anyone,
}

fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    hex::encode(digest(&SHA256, certificate))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(default_provider())
}

impl Trust {
    pub fn pinned(fingerprint: &str) -> Self {
        Self::Only { pinned: vec![fingerprint.to_owned()], authorities: None }
    }

    /// The file may also hold the BMC's own certificate. Those are self-signed, and seldom name the BMC's address.
    pub fn from_pem(pem: &str) -> Option<Self> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
        let pinned = certificates.iter().map(fingerprint).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok()?;
        Some(Self::Only { pinned, authorities: Some(authorities) })
    }

    pub(super) fn config(&self) -> Result<Arc<ClientConfig>, Fault> {
        /// Loading these takes longer than a request.
        static SYSTEM: OnceLock<Arc<dyn ServerCertVerifier>> = OnceLock::new();
        let trust = match (self, SYSTEM.get()) {
            (Self::System, Some(system)) => Self::Only { pinned: Vec::new(), authorities: Some(system.clone()) },
            (Self::System, None) => {
                let system = rustls_platform_verifier::Verifier::new(provider()).map_err(|error| {
                    Fault::refused(format!("this host trusts no CA: install ca-certificates ({error})"))
                })?;
                SYSTEM.get_or_init(|| Arc::new(system));
                return self.config();
            }
            _ => self.clone(),
        };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Fault::refused(error.to_string()))?.dangerous();
        Ok(Arc::new(builder.with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its certificate, with the fingerprint {fingerprint}, is not trusted: {reason}")]
struct Distrusted {
    fingerprint: String,
    reason: String,
}

/// Picks this module's verdict out of a failed handshake.
pub(super) fn distrust(error: &io::Error) -> Option<Fault> {
    let Error::InvalidCertificate(rustls::CertificateError::Other(other)) = error.get_ref()?.downcast_ref()? else {
        return None;
    };
    Some(Fault::refused(other.0.downcast_ref::<Distrusted>()?.to_string()))
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let fingerprint = fingerprint(certificate);
        let reason = match self {
            Self::Anyone => return Ok(ServerCertVerified::assertion()),
            Self::Only { pinned, .. } if pinned.contains(&fingerprint) => return Ok(ServerCertVerified::assertion()),
            Self::Only { authorities: Some(authorities), .. } => {
                match authorities.verify_server_cert(certificate, chain, name, ocsp, now) {
                    Ok(verified) => return Ok(verified),
                    Err(error) => format!("{error}. For a BMC, give caFile or fingerprint"),
                }
            }
            _ => "another fingerprint is pinned".to_owned(),
        };
        let verdict = rustls::OtherError(Arc::new(Distrusted { fingerprint, reason }));
        Err(Error::InvalidCertificate(rustls::CertificateError::Other(verdict)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
