//! Keeps a wrong password from locking an account, for every kind of device that has one.
//!
//! Secrets that a device refused are not sent again until their files change, or a pause has passed. Calls that share
//! an account take turns to find out, so that many outlets or checks cost one failed login between them.

mod record;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use picket_core::power::Switch;
use picket_spec::{Device, device::SecretName};
use tokio::time::{Instant, timeout};

use self::record::{Advice, Record};
use crate::{
    Description, Purpose,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    redfish,
    secrets::{Secrets, Version},
};

/// The longest that a fence waits for another call's login, unless the last was refused.
const FENCE_PATIENCE: Duration = Duration::from_secs(1);
/// A fence agent's options that choose a machine, and not an account.
const OUTLET_OPTIONS: [&str; 4] = ["plug", "port", "uuid", "systems_uri"];

#[derive(Default)]
pub struct Logins(Memory<Arc<Account>>);

#[derive(Default)]
struct Account {
    record: Mutex<Record>,
    turn: tokio::sync::Mutex<()>,
}

/// An account, with its secrets as one call found them.
pub struct Login {
    account: Arc<Account>,
    secrets: Vec<Version>,
}

/// The account that a device logs in to, and the files of its secrets. A cloud locks nothing.
fn account_of(device: &Device) -> Option<(String, Vec<&SecretName>)> {
    match device {
        Device::Ipmi(ipmi) => Some((format!("ipmi {} {}", ipmi.address, ipmi.username), vec![&ipmi.password_file])),
        Device::Redfish(bmc) => {
            let (origin, _) = redfish::split_url(&bmc.url);
            Some((format!("redfish {origin} {}", bmc.username), vec![&bmc.password_file]))
        }
        Device::Agent(agent) => {
            let options = agent.options.iter().map(|(name, value)| (&**name, &**value));
            // Without an `ip`, the `plug` is the device's address.
            let has_address = options.clone().any(|(name, _)| matches!(name, "ip" | "ipaddr"));
            let options: Vec<_> = options.filter(|(name, _)| !has_address || !OUTLET_OPTIONS.contains(name)).collect();
            Some((format!("agent {} {options:?}", agent.name), agent.secret_options.values().collect()))
        }
        Device::Proxmox(pve) => Some((format!("proxmox {} {}", pve.url, pve.token_id), vec![&pve.token_file])),
        Device::Vsphere(vim) => Some((format!("vsphere {} {}", vim.url, vim.username), vec![&vim.password_file])),
        Device::Libvirt(libvirt) => Some((format!("libvirt {}", libvirt.uri), libvirt.key_file.iter().collect())),
        Device::Snmp(snmp) => {
            let files = [&snmp.community_file, &snmp.auth_password_file, &snmp.privacy_password_file];
            let login = (&snmp.username, snmp.auth_protocol, snmp.privacy_protocol);
            Some((format!("snmp {} {login:?}", snmp.address), files.into_iter().flatten().collect()))
        }
        Device::Aws(_) | Device::Azure(_) | Device::Gce(_) | Device::Hetzner(_) => None,
    }
}

impl Logins {
    /// Comes before the driver reads the secrets, so that a mended one is never blamed for the refusal of the old.
    pub async fn of(&self, device: &Device, files: &Secrets) -> Result<Option<Login>, Fault> {
        let Some((account, names)) = account_of(device) else { return Ok(None) };
        let mut secrets = Vec::new();
        for name in &names {
            secrets.push(files.version(name).await.map_err(Fault::refused)?);
        }
        let account = self.0.lock().entry(format!("{account} {names:?}")).or_default().clone();
        Ok(Some(Login { account, secrets }))
    }
}

impl Login {
    pub fn guard<'a>(self, driver: Box<dyn Driver + 'a>, purpose: Purpose) -> Box<dyn Driver + 'a> {
        Box::new(Guarded { driver, login: self, purpose, is_in: false })
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.account.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advice(&self, purpose: Purpose) -> Result<Advice, Fault> {
        match self.record().advise(&self.secrets, purpose, Instant::now()) {
            Advice::Hold(cause) => Err(Fault::refused(cause)),
            advice => Ok(advice),
        }
    }

    /// Returns once this call may log in. Others wait for as long as it keeps what it is given.
    async fn await_turn(&self, purpose: Purpose) -> Result<Option<tokio::sync::MutexGuard<'_, ()>>, Fault> {
        let turn = match (self.advice(purpose)?, purpose) {
            (Advice::Go, _) => return Ok(None),
            (Advice::TryFirst, Purpose::Fence) => timeout(FENCE_PATIENCE, self.account.turn.lock()).await.ok(),
            _ => Some(self.account.turn.lock().await),
        };
        let advice = self.advice(purpose)?;
        Ok(turn.filter(|_| advice != Advice::Go))
    }
}

/// A driver whose logins are noted, and held back. A command follows a reading, so only readings need that.
struct Guarded<'a> {
    driver: Box<dyn Driver + 'a>,
    login: Login,
    purpose: Purpose,
    /// The device has answered this call, which therefore goes on whatever others meet.
    is_in: bool,
}

#[async_trait::async_trait]
impl Driver for Guarded<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let _turn = if self.is_in { None } else { self.login.await_turn(self.purpose).await? };
        let outcome = self.driver.observe().await;
        match &outcome {
            Ok(_) => {
                self.login.record().accepted(&self.login.secrets, Instant::now());
                self.is_in = true;
            }
            Err(fault) if fault.kind == Kind::BadLogin => {
                self.login.record().refused(&self.login.secrets, &fault.cause, self.purpose, Instant::now());
            }
            Err(_) => {}
        }
        outcome
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        // The reading that follows a refusal shows whether the password is at fault.
        self.driver.command(switch).await.map_err(|fault| match fault.kind {
            Kind::BadLogin => Fault::refused(fault.cause),
            _ => fault,
        })
    }

    async fn failure(&mut self) -> Option<Fault> {
        self.driver.failure().await
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        self.driver.describe().await
    }

    async fn close(&mut self) {
        self.driver.close().await;
    }

    fn pace(&self) -> Pace {
        self.driver.pace()
    }
}
