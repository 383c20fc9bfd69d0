//! Devices beside the machine: BMCs, and whatever a fence agent drives.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::text::{Address, AgentName, Fingerprint, Line, OptionName, SecretName, Url};
use crate::{duration, values::Unique};

/// A BMC that speaks IPMI 2.0 over the network.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ipmi {
    pub address: Address,
    pub username: Line,
    pub password_file: SecretName,
    /// 17 or 3. Unless given, 17 is tried first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cipher_suite: Option<u8>,
    /// `operator` unless given, which is the least that may switch power.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privilege: Option<Privilege>,
    /// For a BMC that reports another UUID or serial than its machine does. Swapped addresses then go unnoticed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_identity_check: bool,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Privilege {
    Operator,
    Administrator,
}

impl Ipmi {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.cipher_suite.is_some_and(|suite| suite != 3 && suite != 17) {
            return Err("cipherSuite must be 17 or 3: the others do not protect the session".to_owned());
        }
        if self.username.replace("{node}", "x").len() > 16 {
            return Err("an IPMI username has at most 16 bytes".to_owned());
        }
        Ok(())
    }
}

/// A BMC that speaks Redfish.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Redfish {
    pub url: Url,
    pub username: Line,
    pub password_file: SecretName,
    /// The system's id or path. Needed where the BMC has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<Line>,
    /// The certificates to trust, in PEM, in place of the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<SecretName>,
    /// Trust exactly this certificate, whatever its names and dates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// The last resort: anyone on the path can then read the password and forge a proof.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_verify: bool,
    /// For a BMC that reports another UUID or serial than its machine does. Swapped addresses then go unnoticed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_identity_check: bool,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// For every device that is reached over HTTPS with a certificate of its own.
pub(super) fn check_trust(
    url: &Url,
    ca_file: &Option<SecretName>,
    fingerprint: &Option<Fingerprint>,
    insecure_skip_verify: bool,
) -> Result<(), String> {
    let trusts = u8::from(ca_file.is_some()) + u8::from(fingerprint.is_some());
    if trusts + u8::from(insecure_skip_verify) > 1 {
        return Err("give only one of caFile, fingerprint and insecureSkipVerify".to_owned());
    }
    if trusts > 0 && url.starts_with("http://") {
        return Err("caFile and fingerprint need an https:// url".to_owned());
    }
    if url.is_exposed() && !insecure_skip_verify {
        return Err("http:// sends the password in the clear: use https://, or set insecureSkipVerify".to_owned());
    }
    Ok(())
}

impl Redfish {
    pub(super) fn check(&self) -> Result<(), String> {
        check_trust(&self.url, &self.ca_file, &self.fingerprint, self.insecure_skip_verify)?;
        if self.username.contains(':') {
            return Err("a Redfish username cannot hold ':'".to_owned());
        }
        Ok(())
    }
}

/// A ClusterLabs fence agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Agent {
    pub name: AgentName,
    /// An empty value sets a flag.
    #[serde(default, deserialize_with = "options", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "options_schema")]
    pub options: BTreeMap<OptionName, Line>,
    /// Options whose values are read from files.
    #[serde(default, deserialize_with = "secret_options", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, SecretName>")]
    pub secret_options: BTreeMap<OptionName, SecretName>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

fn options<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<OptionName, Line>, D::Error> {
    let given = Option::<Unique<OptionName, Option<Line>>>::deserialize(deserializer)?;
    Ok(given
        .into_iter()
        .flat_map(|given| given.0)
        .map(|(name, value)| (name, value.unwrap_or(Line(String::new()))))
        .collect())
}

fn secret_options<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<OptionName, SecretName>, D::Error> {
    Ok(Option::<Unique<_, _>>::deserialize(deserializer)?.map(|given| given.0).unwrap_or_default())
}

fn options_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let scalars = ["string", "number", "boolean", "null"];
    schemars::json_schema!({"type": "object", "additionalProperties": {"type": scalars}})
}

impl Agent {
    /// Whether an option of this name holds a secret, and so belongs in `secretOptions`.
    pub fn is_secret(option: &str) -> bool {
        let endings =
            ["password", "passwd", "secret", "secret_key", "token", "apikey", "api_key", "hexadecimal_kg", "community"];
        endings.iter().any(|ending| option.to_ascii_lowercase().ends_with(ending))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.options.len() + self.secret_options.len() > 64 {
            return Err("an agent takes at most 64 options".to_owned());
        }
        for name in self.options.keys() {
            if Self::is_secret(name) {
                return Err(format!("{name} is a secret: put it in a file, and name that under secretOptions"));
            }
            if self.secret_options.contains_key(name) {
                return Err(format!("{name} is in both options and secretOptions: keep one"));
            }
        }
        Ok(())
    }
}
