//! The TLS handshake with a device that may be fifteen years old: what can be accepted, and what to say of the rest.

use std::{io, sync::Arc};

use aws_lc_rs::signature::{
    RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY, UnparsedPublicKey,
};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, PeerIncompatible, PeerMisbehaved,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use x509_parser::{parse_x509_certificate, x509::SubjectPublicKeyInfo};

use super::{
    Trust, chain,
    connection::{self, Connection},
    tls,
};
use crate::{call::Call, driver::Fault};

const NEWER_FIRMWARE: &str = "Enable that on the device or update its firmware, or use the ipmi driver for a BMC";

pub async fn secure(
    stream: Connection,
    host: &str,
    config: Arc<ClientConfig>,
    call: &Call<'_>,
) -> Result<TlsStream<Connection>, Fault> {
    let name =
        ServerName::try_from(host.to_owned()).map_err(|error| Fault::refused(format!("cannot connect: {error}")))?;
    let outcome = TlsConnector::from(config).connect(name, stream).await;
    outcome.map_err(|error| tls::distrust(&error).unwrap_or_else(|| explain(&error, call)))
}

/// Of the certificate that a server shows.
pub async fn fingerprint(url: &str, call: &Call<'_>) -> Result<String, Fault> {
    let url = url.parse().map_err(|_| Fault::refused("this is not a URL"))?;
    let stream = connection::open(&url, false, false, call.deadline).await;
    let stream = stream.map_err(|error| Fault::unreachable(format!("cannot connect: {}", chain(&*error))))?;
    let stream = secure(stream, connection::host(&url), Trust::Anyone.config()?, call).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    certificate.map(tls::fingerprint).ok_or_else(|| Fault::refused("it shows no certificate"))
}

fn explain(error: &io::Error, call: &Call<'_>) -> Fault {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    let said = call.quote(chain(error));
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(
            Error::AlertReceived(ProtocolVersion)
            | Error::PeerIncompatible(PeerIncompatible::ServerDoesNotSupportTls12Or13),
        ) => format!("it speaks only TLS 1.0 or 1.1, and Picket needs 1.2 or later. {NEWER_FIRMWARE}"),
        Some(
            Error::AlertReceived(HandshakeFailure | InsufficientSecurity)
            | Error::PeerIncompatible(_)
            | Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm),
        ) => format!(
            "it shares no cipher with Picket, which needs ECDHE, AES-GCM or ChaCha20, and SHA-2. {NEWER_FIRMWARE}"
        ),
        Some(Error::InvalidCertificate(_)) => {
            "its certificate's key is too weak or of an unknown kind: give it one with an RSA key of 2048 bits".into()
        }
        Some(Error::InvalidMessage(_)) => "it does not speak TLS there: check the port".into(),
        // A device that restarts does this too, so it is tried again.
        _ => {
            let hint = "If that lasts, check that it allows TLS 1.2 with ECDHE and AES-GCM";
            return Fault::unreachable(format!("cannot connect: it broke the TLS handshake off ({said}). {hint}"));
        }
    };
    Fault::refused(format!("cannot connect: {cause} ({said})"))
}

/// Also from a certificate that rustls would not read, such as one of X.509 version 1.
pub(super) fn key_of<'a>(certificate: &'a CertificateDer<'_>) -> Result<SubjectPublicKeyInfo<'a>, Error> {
    let (_, parsed) = parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_pki)
}

/// A TLS 1.2 signature, by the key of a certificate that is trusted as it is. That key may be RSA of only 1024 bits.
pub(super) fn verify_by_key(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let (key, signature) = (key_of(certificate)?.subject_public_key.data, signed.signature());
    let known = default_provider().signature_verification_algorithms.mapping;
    let mut usual = known.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| all.iter());
    let legacy = match signed.scheme {
        SignatureScheme::RSA_PKCS1_SHA256 => Some(&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY),
        SignatureScheme::RSA_PKCS1_SHA512 => Some(&RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY),
        _ => None,
    };
    let is_valid = usual.any(|algorithm| algorithm.verify_signature(&key, message, signature).is_ok())
        || legacy.is_some_and(|algorithm| UnparsedPublicKey::new(algorithm, &key).verify(message, signature).is_ok());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or_else(|| CertificateError::BadSignature.into())
}
