//! Which certificates a device may show.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WantsClientCert, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        CryptoProvider, aws_lc_rs::default_provider, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

use picket_spec::device::{Fingerprint, SecretName};
use secrecy::ExposeSecret;

use super::handshake::{key_of, verify_by_key};
use crate::{call::Call, driver::Fault};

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

pub(super) fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    hex::encode(digest(&SHA256, certificate))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(default_provider())
}

impl Trust {
    /// By a device's settings, of which at most one is given.
    pub async fn of(
        ca_file: &Option<SecretName>,
        fingerprint: &Option<Fingerprint>,
        insecure_skip_verify: bool,
        call: &Call<'_>,
    ) -> Result<Self, Fault> {
        Ok(match (ca_file, fingerprint) {
            (Some(name), _) => match call.file(name).await? {
                Some(pem) => Self::from_pem(pem.expose_secret())
                    .ok_or_else(|| Fault::refused(format!("the caFile {name} holds no certificate in PEM form")))?,
                None => Self::System,
            },
            (_, Some(fingerprint)) => Self::Only { pinned: vec![fingerprint.to_string()], authorities: None },
            _ if insecure_skip_verify => Self::Anyone,
            _ => Self::System,
        })
    }

    /// Whether this very certificate is trusted, so that nothing in it matters but its key.
    fn takes_as_it_is(&self, certificate: &CertificateDer<'_>) -> bool {
        match self {
            Self::Anyone => true,
            Self::Only { pinned, .. } => pinned.contains(&fingerprint(certificate)),
            Self::System => false,
        }
    }

    /// The file may also hold the BMC's own certificate. Those are self-signed, and seldom name the BMC's address.
    fn from_pem(pem: &str) -> Option<Self> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
        let pinned: Vec<_> = certificates.iter().map(fingerprint).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok();
        let authorities = authorities.map(|verifier| verifier as Arc<dyn ServerCertVerifier>);
        (!pinned.is_empty()).then_some(Self::Only { pinned, authorities })
    }

    pub(super) fn config(&self) -> Result<Arc<ClientConfig>, Fault> {
        Ok(Arc::new(self.builder()?.with_no_client_auth()))
    }

    /// For a server that demands a client's certificate. Both are in PEM.
    pub fn config_as(&self, certificate: &str, key: &str) -> Result<Arc<ClientConfig>, Fault> {
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).filter_map(Result::ok).collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
        let key = key.map_err(|_| Fault::refused("keyFile holds no private key in PEM form"))?;
        let config = self.builder()?.with_client_auth_cert(chain, key);
        config
            .map(Arc::new)
            .map_err(|error| Fault::refused(format!("certificateFile does not go with keyFile: {error}")))
    }

    fn builder(&self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Fault> {
        /// Loading these takes longer than a request.
        static SYSTEM: OnceLock<Arc<dyn ServerCertVerifier>> = OnceLock::new();
        let trust = match (self, SYSTEM.get()) {
            (Self::System, Some(system)) => Self::Only { pinned: Vec::new(), authorities: Some(system.clone()) },
            (Self::System, None) => {
                let system = rustls_platform_verifier::Verifier::new(provider()).map_err(|error| {
                    Fault::refused(format!("this host trusts no CA: install ca-certificates ({error})"))
                })?;
                SYSTEM.get_or_init(|| Arc::new(system));
                return self.builder();
            }
            _ => self.clone(),
        };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Fault::refused(error.to_string()))?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(trust)))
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
            _ if self.takes_as_it_is(certificate) => return Ok(ServerCertVerified::assertion()),
            Self::Only { authorities: Some(authorities), .. } => {
                match authorities.verify_server_cert(certificate, chain, name, ocsp, now) {
                    Ok(verified) => return Ok(verified),
                    Err(error) => {
                        format!("{error}. For a device with a certificate of its own, give caFile or fingerprint")
                    }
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
        if self.takes_as_it_is(certificate) {
            return verify_by_key(message, certificate, signature);
        }
        verify_tls12_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = provider().signature_verification_algorithms;
        if self.takes_as_it_is(certificate) {
            return verify_tls13_signature_with_raw_key(
                message,
                &key_of(certificate)?.raw.into(),
                signature,
                &algorithms,
            );
        }
        verify_tls13_signature(message, certificate, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
