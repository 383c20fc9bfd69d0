//! Outlets and PoE ports that are switched over SNMP.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{Line, Oid, Outlet, SecretName, SnmpAddress};
use crate::duration;

/// An outlet of a power strip, or a port of a PoE switch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Snmp {
    pub address: SnmpAddress,
    /// Whose MIB it speaks. Give this and `outlet`, or else `custom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<SnmpModel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlet: Option<Outlet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom: Option<CustomOids>,
    /// For SNMP v2c: the community that may write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub community_file: Option<SecretName>,
    /// For SNMP v3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<Line>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_password_file: Option<SecretName>,
    /// `sha1` unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_protocol: Option<AuthProtocol>,
    /// Unless given, messages are signed and not encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy_password_file: Option<SecretName>,
    /// `aes128` unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy_protocol: Option<PrivacyProtocol>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SnmpModel {
    Apc,
    Eaton,
    Raritan,
    Cyberpower,
    Poe,
}

/// For any other device whose outlet is an integer to read and an integer to write.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomOids {
    /// The outlet's state, with its index.
    pub state_oid: Oid,
    pub on_state: i32,
    pub off_state: i32,
    /// `stateOid` unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_oid: Option<Oid>,
    /// `onState` unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_command: Option<i32>,
    /// `offState` unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub off_command: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AuthProtocol {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PrivacyProtocol {
    Aes128,
    Aes192,
    Aes256,
}

impl SnmpModel {
    /// It is part of a stored identity.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Apc => "apc",
            Self::Eaton => "eaton",
            Self::Raritan => "raritan",
            Self::Cyberpower => "cyberpower",
            Self::Poe => "poe",
        }
    }

    /// The number of the first unit in a chain or stack, if the MIB counts units.
    fn first_unit(self) -> Option<u8> {
        match self {
            Self::Apc | Self::Cyberpower => None,
            Self::Eaton => Some(0),
            Self::Raritan | Self::Poe => Some(1),
        }
    }

    /// An outlet's row in the MIB's tables.
    pub fn index(self, outlet: &Outlet) -> String {
        match self.first_unit() {
            Some(unit) if !outlet.contains('.') => format!("{unit}.{outlet}"),
            _ => outlet.to_string(),
        }
    }
}

impl CustomOids {
    /// What to write for on, and for off.
    pub fn commands(&self) -> (i32, i32) {
        (self.on_command.unwrap_or(self.on_state), self.off_command.unwrap_or(self.off_state))
    }
}

impl Snmp {
    pub(super) fn check(&self) -> Result<(), String> {
        match (self.model, &self.outlet, &self.custom) {
            (Some(model), Some(outlet), None) if model.first_unit().is_none() && outlet.contains('.') => {
                return Err(format!("an outlet of {} is one number", model.name()));
            }
            (Some(_), Some(_), None) => {}
            (None, None, Some(custom)) => {
                let (on, off) = custom.commands();
                if custom.on_state == custom.off_state || on == off {
                    return Err("custom has the same value for on and for off".to_owned());
                }
            }
            _ => return Err("give model and outlet, or else custom".to_owned()),
        }
        let has_options = self.auth_protocol.is_some() || self.privacy_password_file.is_some();
        match (&self.community_file, &self.username, &self.auth_password_file) {
            (Some(_), None, None) if !has_options => {}
            (None, Some(username), Some(_)) if (1..=32).contains(&username.len()) => {}
            (None, Some(_), Some(_)) => return Err("an SNMP username has from 1 to 32 bytes".to_owned()),
            _ => return Err("give communityFile for SNMP v2c, or else username and authPasswordFile for v3".to_owned()),
        }
        if self.privacy_protocol.is_some() && self.privacy_password_file.is_none() {
            return Err("privacyProtocol needs a privacyPasswordFile".to_owned());
        }
        Ok(())
    }
}
