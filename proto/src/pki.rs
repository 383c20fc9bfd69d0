//! The certificate authority, Picket's own or the operator's, and the certificates that it issues.

use std::{
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::{digest, hmac};
use picket_core::names::Name;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber, SubjectPublicKeyInfo,
};
pub use rustls::pki_types::CertificateDer;
use rustls::{
    RootCertStore,
    pki_types::{PrivateKeyDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};

use x509_parser::{der_parser::asn1_rs::Tag, x509::X509Name};

use crate::{
    address,
    bundle::{self, Bundle, BundleError, Issued},
    identity::{self, BACKDATE, Identity, Role},
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a certificate lasts that nothing renews, unless asked otherwise. None outlasts its CA.
pub const LIFETIME: Duration = DAY.saturating_mul(3650);
const CA_LIFETIME: Duration = LIFETIME.saturating_mul(2);

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("the CA's key is not an unencrypted ECDSA, Ed25519 or RSA key in PEM form: convert it with `openssl pkey`")]
    Key,
    #[error("the CA's certificate file holds no PEM certificate that matches the CA's key")]
    Mismatch,
    #[error("the CA's certificate may not sign others: it needs basicConstraints CA:TRUE and keyUsage keyCertSign")]
    NotCa,
    #[error("the CA's certificate has expired: renew it, or check this machine's clock")]
    Expired,
    #[error("a certificate from this CA does not verify ({0}): use a CA with no name constraints and a plain subject")]
    Unusable(String),
    #[error("cannot make a certificate: {0}")]
    Make(String),
    #[error(transparent)]
    Bundle(#[from] BundleError),
}

impl From<rcgen::Error> for PkiError {
    fn from(error: rcgen::Error) -> Self {
        Self::Make(error.to_string())
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    /// Kept as it came, because rcgen would label a PKCS #1 or SEC 1 key as PKCS #8.
    key: PrivateKeyDer<'static>,
    expires: SystemTime,
    /// The text of the `ca.pem` of its bundles.
    trusted: String,
}

impl Authority {
    pub fn generate(cluster: &Name) -> Result<Self, PkiError> {
        let key = KeyPair::generate()?;
        let mut params = params(&format!("Picket CA {cluster}"), SystemTime::now(), CA_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Self::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())
    }

    /// Takes an existing CA, which may be an intermediate. Of a chain only the certificate that matches the key is
    /// kept, so that the root's other intermediates cannot issue for this cluster.
    pub fn from_pem(certificates: &str, key: &str) -> Result<Self, PkiError> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| PkiError::Key)?;
        let pair = KeyPair::try_from(&key).map_err(|_| PkiError::Key)?;
        for der in CertificateDer::pem_slice_iter(certificates.as_bytes()).map_while(Result::ok) {
            let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&der) else { continue };
            if *parsed.public_key().subject_public_key.data != *pair.public_key_raw() {
                continue;
            }
            if !parsed.is_ca() || parsed.key_usage().ok().flatten().is_some_and(|usage| !usage.value.key_cert_sign()) {
                return Err(PkiError::NotCa);
            }
            let expires = identity::expiry(&parsed);
            let trusted = to_pem("CERTIFICATE", &der);
            return Ok(Self { issuer: Issuer::from_ca_cert_der(&der, pair)?, certificate: der, key, expires, trusted });
        }
        Err(PkiError::Mismatch)
    }

    /// The CA that signs now, from a coordinator's bundle or from the folder `_ca`.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, PkiError> {
        let read = |file| bundle::read_text(&dir.as_ref().join(file));
        let trusted = read(bundle::CA)?;
        let signer = Self::from_pem(&trusted, &read(bundle::CA_KEY)?)?;
        Ok(Self { trusted, ..signer })
    }

    /// Every CA that is trusted. While one is being replaced, that is more than this one.
    pub fn trusted_pem(&self) -> &str {
        &self.trusted
    }

    pub fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, PkiError> {
        crate::tls::certificates(bundle::CA, &self.trusted).map_err(PkiError::Make)
    }

    /// The same signer, in a cluster that has this `ca.pem`.
    pub fn among(self, trusted: String) -> Self {
        Self { trusted, ..self }
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    /// A PEM certificate by which whoever trusts only this CA accepts what `successor` signs.
    pub fn endorse(&self, successor: &Self) -> Result<String, PkiError> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&successor.certificate).map_err(|_| PkiError::NotCa)?;
        let mut params = params("", SystemTime::now(), CA_LIFETIME)?;
        params.distinguished_name =
            copy_name(parsed.subject()).ok_or_else(|| PkiError::Unusable("its subject is not plain text".into()))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(parsed.public_key().raw)?, &self.issuer)?.pem())
    }

    pub fn cert_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.certificate)
    }

    pub fn key_pem(&self) -> String {
        let label = match self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        to_pem(label, self.key.secret_der())
    }

    /// What seals join tokens.
    pub(crate) fn token_key(&self) -> hmac::Key {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.key.secret_der()), b"picket join tokens");
        hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
    }

    /// Makes a key and its certificate. The hosts of `addresses` go into it for tools that verify by host name.
    pub fn issue(&self, identity: &Identity, addresses: &[String], lifetime: Duration) -> Result<Issued, PkiError> {
        let key = KeyPair::generate()?;
        let cert = self.sign(identity, addresses, lifetime, &key.subject_public_key_info())?;
        Ok(Issued { ca: self.trusted.clone(), cert, key: key.serialize_pem() })
    }

    /// Issues for `bundle`, and makes its folder.
    pub fn create_bundle(&self, bundle: &Bundle, lifetime: Duration) -> Result<(), PkiError> {
        Ok(bundle.create(&self.issue(&bundle.identity(), bundle.own_addresses(), lifetime)?)?)
    }

    /// The PEM certificate for a key that its holder keeps. `public_key` is a DER SubjectPublicKeyInfo.
    pub fn sign(
        &self,
        identity: &Identity,
        addresses: &[String],
        lifetime: Duration,
        public_key: &[u8],
    ) -> Result<String, PkiError> {
        self.sign_as(None, identity, addresses, lifetime, public_key)
    }

    /// Like [`Self::sign`]. With a `serial`, the certificate goes by that one instead of its own.
    pub fn sign_as(
        &self,
        serial: Option<&str>,
        identity: &Identity,
        addresses: &[String],
        lifetime: Duration,
        public_key: &[u8],
    ) -> Result<String, PkiError> {
        let now = SystemTime::now();
        let left = self.expires.duration_since(now).map_err(|_| PkiError::Expired)?;
        let mut params = params(&format!("{} {}", identity.role, identity.name), now, lifetime.min(left))?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        // An agent serves too, as a witness.
        if matches!(identity.role, Role::Coordinator | Role::Agent) {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        params.subject_alt_names = vec![SanType::URI(identity.uri().try_into()?)];
        if let Some(serial) = serial {
            params.subject_alt_names.push(SanType::URI(format!("{}{serial}", identity::RENEWS).try_into()?));
        }
        for host in addresses.iter().map(|text| address::host(text)) {
            let name = match host.parse::<IpAddr>() {
                Ok(ip) => SanType::IpAddress(ip),
                Err(_) => SanType::DnsName(host.try_into()?),
            };
            if !params.subject_alt_names.contains(&name) {
                params.subject_alt_names.push(name);
            }
        }
        let certificate = params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?;
        self.verify(certificate.der()).map_err(|error| PkiError::Unusable(error.to_string()))?;
        Ok(certificate.pem())
    }

    /// An operator's CA may have constraints that would otherwise show only at the first handshake.
    fn verify(&self, certificate: &CertificateDer<'_>) -> Result<(), Box<dyn std::error::Error>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?;
        verifier.verify_client_cert(certificate, &[], UnixTime::now())?;
        Ok(())
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

pub fn certificates_pem(all: &[CertificateDer<'_>]) -> String {
    all.iter().map(|der| to_pem("CERTIFICATE", der)).collect()
}

/// With the same encoding, since names are compared as bytes.
fn copy_name(name: &X509Name<'_>) -> Option<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let text = std::str::from_utf8(attribute.attr_value().data).ok()?;
        let value = match attribute.attr_value().header.tag() {
            Tag::Utf8String => DnValue::Utf8String(text.into()),
            Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
            _ => return None,
        };
        copy.push(DnType::from_oid(&attribute.attr_type().iter()?.collect::<Vec<_>>()), value);
    }
    Some(copy)
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

fn params(common_name: &str, now: SystemTime, lifetime: Duration) -> Result<CertificateParams, PkiError> {
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| PkiError::Make("the system gave no random numbers".into()))?;
    // Positive and with no leading zero, so that every tool prints it alike.
    serial[0] = serial[0] & 0x3f | 0x40;

    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = (now - BACKDATE).into();
    params.not_after = (now + lifetime).into();
    params.distinguished_name = DistinguishedName::new();
    // RFC 5280 allows 64 characters here. It is only for people; the whole name is in the URI.
    params.distinguished_name.push(DnType::CommonName, common_name.chars().take(64).collect::<String>());
    Ok(params)
}
