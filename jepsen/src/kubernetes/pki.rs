//! The cluster's certificates and kubeconfigs.

use std::fs;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use super::file;

pub(super) struct Pki {
    issuer: Issuer<'static, KeyPair>,
    authority: String,
}

impl Pki {
    /// Writes `ca.crt`, and the service accounts' key as `sa.key` and `sa.pub`.
    pub fn create() -> Result<Self> {
        let (mut params, key) = (subject("lab-ca", None, Vec::new())?, KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = params.self_signed(&key)?.pem();
        fs::write(file("ca.crt"), &authority)?;
        let accounts = KeyPair::generate()?;
        fs::write(file("sa.key"), accounts.serialize_pem())?;
        fs::write(file("sa.pub"), accounts.public_key_pem())?;
        Ok(Self { issuer: Issuer::new(params, key), authority })
    }

    /// Writes `STEM.crt` and `STEM.key`, and returns them as a kubeconfig's user.
    pub fn issue(&self, stem: &str, user: &str, group: Option<&str>, addresses: Vec<String>) -> Result<Value> {
        let key = KeyPair::generate()?;
        let (certificate, key) =
            (subject(user, group, addresses)?.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem());
        fs::write(file(&format!("{stem}.crt")), &certificate)?;
        fs::write(file(&format!("{stem}.key")), &key)?;
        Ok(json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key)}))
    }

    /// Writes `STEM.conf`, and returns its path.
    pub fn kubeconfig(&self, stem: &str, server: &str, user: &Value) -> Result<String> {
        let cluster = json!({"server": server, "certificate-authority-data": STANDARD.encode(&self.authority)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        let path = file(&format!("{stem}.conf"));
        fs::write(&path, config.to_string())?;
        Ok(path)
    }
}

fn subject(user: &str, group: Option<&str>, addresses: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(addresses)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, user);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    Ok(params)
}
