//! An outlet or a PoE port, over SNMP v2c or v3. Off is the one value that its MIB has for off.

mod link;
mod mibs;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_snmp::{
    Auth, AuthProtocol as Hash, Client, ClientBuilder, Error, ErrorStatus, Oid, PrivProtocol as Cipher, Retry,
    UsmConfig, Value, v3::ReportStatus,
};
use picket_core::power::{Identity, Switch};
use picket_spec::device::{AuthProtocol, PrivacyProtocol, SecretName, Snmp};
use secrecy::{ExposeSecret, SecretString};

use self::{link::Link, mibs::Outlet};
use crate::{
    Description,
    call::Call,
    driver::{Driver, Fault, Kind, Observation, Pace},
};

/// A request is sent this many times more, each after this long without an answer.
const RETRANSMISSIONS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(1);
/// sysDescr, in which a device names both its model and its firmware.
const SYSTEM_DESCRIPTION: &str = "1.3.6.1.2.1.1.1.0";

pub struct Strip<'a> {
    spec: &'a Snmp,
    call: &'a Call<'a>,
    outlet: Outlet,
    auth: Auth,
    /// Dropped after a failure, since the device may have restarted.
    client: Option<Client<Link<'a>>>,
    is_command: Arc<AtomicBool>,
}

async fn passphrase(name: &SecretName, call: &Call<'_>) -> Result<SecretString, Fault> {
    let secret = call.password(name).await?;
    if secret.expose_secret().len() < 8 {
        return Err(Fault::refused(format!("the secret {name} is too short: SNMP v3 takes 8 bytes or more")));
    }
    Ok(secret)
}

async fn auth(spec: &Snmp, call: &Call<'_>) -> Result<Auth, Fault> {
    if let Some(name) = &spec.community_file {
        return Ok(Auth::v2c(call.password(name).await?.expose_secret()));
    }
    let (username, name) = spec.username.as_ref().zip(spec.auth_password_file.as_ref()).ok_or_else(incomplete)?;
    let (user, password) = (UsmConfig::new(username.to_string()), passphrase(name, call).await?);
    let hash = match spec.auth_protocol.unwrap_or(AuthProtocol::Sha1) {
        AuthProtocol::Md5 => Hash::Md5,
        AuthProtocol::Sha1 => Hash::Sha1,
        AuthProtocol::Sha224 => Hash::Sha224,
        AuthProtocol::Sha256 => Hash::Sha256,
        AuthProtocol::Sha384 => Hash::Sha384,
        AuthProtocol::Sha512 => Hash::Sha512,
    };
    let cipher = match spec.privacy_protocol.unwrap_or(PrivacyProtocol::Aes128) {
        PrivacyProtocol::Aes128 => Cipher::Aes128,
        PrivacyProtocol::Aes192 => Cipher::Aes192Blumenthal,
        PrivacyProtocol::Aes256 => Cipher::Aes256Blumenthal,
    };
    let user = match &spec.privacy_password_file {
        None => user.auth(hash, password.expose_secret()),
        Some(name) => {
            user.auth_priv(hash, password.expose_secret(), cipher, passphrase(name, call).await?.expose_secret())
        }
    };
    user.map(Auth::from).map_err(|error| Fault::refused(error.to_string()))
}

fn incomplete() -> Fault {
    Fault::refused("its settings are incomplete")
}

fn oid(text: &str) -> Result<Oid, Fault> {
    Oid::parse(text).map_err(|error| Fault::refused(error.to_string()))
}

impl<'a> Strip<'a> {
    pub async fn prepare(spec: &'a Snmp, call: &'a Call<'a>) -> Result<Self, Fault> {
        let (outlet, auth) = (Outlet::of(spec).ok_or_else(incomplete)?, auth(spec, call).await?);
        Ok(Self { spec, call, outlet, auth, client: None, is_command: Arc::default() })
    }

    async fn take_client(&mut self) -> Result<Client<Link<'a>>, Fault> {
        if let Some(client) = self.client.take() {
            return Ok(client);
        }
        let link = Link::open(&self.spec.address, self.is_command.clone(), self.call).await;
        let link = link.map_err(|error| Fault::unreachable(format!("cannot reach the device: {error}")))?;
        let retry = Retry::fixed(RETRANSMISSIONS, Duration::ZERO).unwrap_or_else(|_| Retry::none());
        let builder = ClientBuilder::new(self.auth.clone()).request_timeout(PATIENCE).retry(retry);
        builder.build_with_transport(link).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &Error) -> Fault {
        match error.exchange_source() {
            Error::SharedOperation { source } => self.explain(source),
            // A device does not answer what it cannot read, or is not meant to.
            Error::Timeout { .. } if self.spec.community_file.is_some() => {
                Fault::unreachable("no answer: check the address, communityFile, and the device's access list")
            }
            Error::Timeout { .. } => Fault::unreachable("no answer: check the address, and the privacy settings"),
            Error::Auth { .. } => {
                Fault::bad_login("the login was refused: check username, the passwords and protocols")
            }
            Error::Report { status, .. } if !matches!(**status, ReportStatus::NotInTimeWindow { .. }) => {
                Fault::bad_login(format!("the login was refused: {}", self.call.quote(status.to_string())))
            }
            Error::Snmp { status: status @ (ErrorStatus::GenErr | ErrorStatus::ResourceUnavailable), .. } => {
                Fault::unreachable(format!("the device failed the request: {status}"))
            }
            Error::Snmp { status, .. } => {
                Fault::refused(format!("the device answers {status}: check the outlet, and the right to write"))
            }
            other => Fault::unreachable(self.call.quote(other.to_string())),
        }
    }
}

#[async_trait::async_trait]
impl Driver for Strip<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        self.is_command.store(false, Ordering::Relaxed);
        let (client, mut values) = (self.take_client().await?, Vec::new());
        for state in &self.outlet.states {
            let asked = oid(&state.oid)?;
            let reply = client.get(&asked).await.map_err(|error| self.explain(&error))?;
            values.push(match reply.single().filter(|answer| answer.oid == asked).map(|answer| &answer.value) {
                Some(Value::Integer(value)) => *value,
                Some(Value::NoSuchObject | Value::NoSuchInstance) => {
                    return Err(Fault::new(
                        Kind::Missing,
                        format!("the device has no {asked}: check model and outlet"),
                    ));
                }
                _ => return Err(Fault::unreachable(format!("the device gave no integer for {asked}"))),
            });
        }
        self.client = Some(client);
        Ok(Observation::new(self.outlet.power(&values), Identity::default()))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let client = self.take_client().await?;
        let (target, value) = if switch == Switch::On { &self.outlet.switch_on } else { &self.outlet.switch_off };
        self.is_command.store(true, Ordering::Relaxed);
        client.set(&oid(target)?, Value::Integer(*value)).await.map_err(|error| self.explain(&error))?;
        self.client = Some(client);
        Ok(())
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        let (client, asked) = (self.take_client().await?, oid(SYSTEM_DESCRIPTION)?);
        let reply = client.get(&asked).await.map_err(|error| self.explain(&error))?;
        let model = match reply.single().map(|answer| &answer.value) {
            Some(Value::OctetString(text)) => Some(String::from_utf8_lossy(text).into_owned()),
            _ => None,
        };
        Ok(Description { model, firmware: None })
    }

    fn pace(&self) -> Pace {
        Pace::BRISK
    }
}
