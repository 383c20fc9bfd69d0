//! The rustls verifiers: the usual chain check, and then the identity.

use std::sync::Arc;

use picket_core::names::Name;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use crate::{
    identity::{self, Identity},
    trust,
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn refuse(why: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(Refusal(why)))).into()
}

fn identify(certificate: &CertificateDer<'_>) -> Result<Identity, Error> {
    identity::read(certificate).map(|(identity, _)| identity).map_err(|error| refuse(error.to_string()))
}

/// A handshake's failure, in words that lead to its cure.
pub(super) fn explain(error: &std::io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(Error::InvalidCertificate(CertificateError::Other(why))) => why.0.to_string(),
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            "its certificate is from another CA: both bundles must come from the same `picket init`".into()
        }
        Some(Error::AlertReceived(alert)) => {
            format!("it refused the handshake ({alert:?}): check that both bundles are of one cluster and in date")
        }
        _ => error.to_string(),
    }
}

/// Accepts exactly one identity.
#[derive(Debug)]
pub(super) struct ExpectedServer {
    pub roots: Arc<RootCertStore>,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub identity: Identity,
}

impl ServerCertVerifier for ExpectedServer {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, now) =
            (ParsedCertificate::try_from(certificate)?, trust::time_for(certificate, intermediates, now));
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        let found = identify(certificate)?;
        if found != self.identity {
            return Err(refuse(format!("it is {found}, not {}: check the address and the bundle", self.identity)));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Accepts any role of one cluster. Each service then says which roles it serves.
#[derive(Debug)]
pub(super) struct Clients {
    pub chain: Arc<dyn ClientCertVerifier>,
    /// `None` at the joining desk, which takes any certificate or none, and judges it by itself. The handshake still
    /// shows that the client has the key.
    pub cluster: Option<Name>,
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.cluster.is_some()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let Some(cluster) = &self.cluster else { return Ok(ClientCertVerified::assertion()) };
        let now = trust::time_for(certificate, intermediates, now);
        let verified = self.chain.verify_client_cert(certificate, intermediates, now)?;
        let found = identify(certificate)?;
        if found.cluster != *cluster {
            return Err(refuse(format!("it is {found}, and this is cluster {cluster}")));
        }
        Ok(verified)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
