//! One simulated machine that can be made to misbehave, behind every kind of device.

mod fronts;
mod hypervisors;
mod issuers;
mod redfish;
mod tls;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use picket_core::power::Switch;
use picket_spec::Level;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::Instant};

use crate::rig::{CANARY, Rig, UUID, level};

/// For HTTP, and for IPMI over UDP. The next one up is for HTTPS.
pub const PORT: u16 = 8000;
const LIBVIRT_PORT: u16 = PORT + 4;
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    On,
    Off,
    Stopping,
    /// Paused, suspended or hibernated.
    Asleep,
    Gone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Behaviour {
    #[default]
    Normal,
    /// Goes as far as `Stopping`.
    Stuck,
    Ignores,
    /// Acts, and answers with an error.
    FailsButActs,
    /// Throttles the next reading and the next command.
    Throttles,
    Garbage(&'static str),
    Endless,
    /// Answers with an error that repeats the credentials.
    Leaks,
    /// Meets a delete with a new machine of the same name.
    Recreates,
}

pub enum Answer {
    Is(Phase),
    Accepted,
    Denied,
    Leak,
    Throttled,
    Failed,
    Missing,
    Garbage(&'static str),
    Endless,
}

#[derive(Default)]
pub struct Machine {
    pub phase: Phase,
    pub behaviour: Behaviour,
    /// Those that it accepted.
    pub commands: Vec<Switch>,
    pub reads: usize,
    /// What the next readings show, whatever is true. [`Phase::Gone`] fails one.
    pub lies: VecDeque<Phase>,
    /// The BMC says that it is not ready.
    pub starting: bool,
    /// Counts the machines that have had this name.
    pub generation: u8,
    /// When a reading and a command were throttled.
    pub throttled: [Option<Instant>; 2],
    /// A request came before Retry-After had passed.
    pub pestered: bool,
    /// Method, path and query of every HTTP request.
    pub requests: Vec<String>,
    /// Fields to lay over the device's usual answers.
    pub quirks: Value,
    /// The Redfish sessions that are open, and how many have ever been.
    pub sessions: Vec<usize>,
    pub logins: usize,
    /// Redfish requests with a password that did not get in. A real BMC locks the account after a few.
    pub failed_logins: usize,
}

impl Machine {
    fn uuid(&self) -> String {
        UUID.replace("ff", &format!("{:02x}", 0xff - self.generation))
    }

    fn ask(&mut self, authorised: bool, command: Option<Switch>) -> Answer {
        self.pestered |= self.throttled.iter().flatten().any(|at| at.elapsed() < RETRY_AFTER);
        let throttled = &mut self.throttled[usize::from(command.is_some())];
        match self.behaviour {
            _ if !authorised => return Answer::Denied,
            Behaviour::Leaks => return Answer::Leak,
            Behaviour::Garbage(text) => return Answer::Garbage(text),
            Behaviour::Endless => return Answer::Endless,
            Behaviour::Throttles if throttled.is_none() => {
                *throttled = Some(Instant::now());
                return Answer::Throttled;
            }
            _ if self.phase == Phase::Gone => return Answer::Missing,
            _ => {}
        }
        let Some(command) = command else {
            self.reads += 1;
            return match self.lies.pop_front().unwrap_or(self.phase) {
                Phase::Gone => Answer::Failed,
                phase => Answer::Is(phase),
            };
        };
        self.commands.push(command);
        match (self.behaviour, command) {
            (Behaviour::Ignores, _) => {}
            (Behaviour::Stuck, _) => self.phase = Phase::Stopping,
            (Behaviour::Recreates, Switch::Replace) => self.generation += 1,
            (_, Switch::On) => self.phase = Phase::On,
            (_, Switch::Off) => self.phase = Phase::Off,
            (_, Switch::Replace) => self.phase = Phase::Gone,
        }
        if self.behaviour == Behaviour::FailsButActs { Answer::Failed } else { Answer::Accepted }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ipmi,
    Redfish,
    Agent,
    Aws,
    Azure,
    Gce,
    Hetzner,
    Proxmox,
    Vsphere,
    Libvirt,
    Snmp,
}

impl Kind {
    pub fn level(self, port: u16) -> Level {
        self.with(port, json!({}))
    }

    /// With some settings changed, or removed by `null`.
    pub fn with(self, port: u16, changes: Value) -> Level {
        let url = format!("http://127.0.0.1:{port}");
        let mut device = match self {
            Self::Ipmi => {
                json!({"address": format!("127.0.0.1:{port}"), "username": "admin", "passwordFile": "password"})
            }
            Self::Redfish => json!({"url": url, "username": "admin", "passwordFile": "password"}),
            Self::Agent => {
                json!({"name": "fence_mock", "options": {"url": url}, "secretOptions": {"password": "password"}})
            }
            Self::Aws => {
                json!({"region": "eu-west-1", "instanceId": "i-0abc", "credentialsFile": "aws", "endpoint": url})
            }
            Self::Azure => json!({
                "subscriptionId": "s", "resourceGroup": "g", "vm": "vm", "endpoint": url,
                "tenantId": "t", "clientId": "c", "clientSecretFile": "password",
                "authorityHost": format!("https://127.0.0.1:{}", PORT + 1),
            }),
            Self::Gce => {
                json!({"project": "p", "zone": "z", "instance": "vm", "credentialsFile": "gce", "endpoint": url})
            }
            Self::Hetzner => json!({"server": "4710", "tokenFile": "password", "endpoint": url}),
            Self::Proxmox => json!({"url": url, "tokenId": "picket@pve!fence", "tokenFile": "password", "vm": "101"}),
            Self::Vsphere => json!({"url": url, "username": "admin", "passwordFile": "password", "vm": "w1"}),
            Self::Libvirt => {
                let port = if port == PORT { LIBVIRT_PORT } else { port };
                json!({"uri": format!("qemu+tcp://127.0.0.1:{port}/system"), "vm": "w1"})
            }
            Self::Snmp => json!({
                "address": format!("127.0.0.1:{port}"), "model": "apc", "outlet": "1",
                "username": "picket", "authPasswordFile": "password", "privacyPasswordFile": "password",
            }),
        };
        overlay(&mut device, &changes);
        level(json!({format!("{self:?}").to_lowercase(): device}))
    }
}

pub fn overlay(json: &mut Value, changes: &Value) {
    for (key, value) in changes.as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
}

#[derive(Clone)]
pub struct Mock {
    machine: Arc<Mutex<Machine>>,
    /// The public half of the Google service account's key.
    google_key: Arc<Mutex<Vec<u8>>>,
}

impl Mock {
    /// Also writes what the levels need: credentials, `fence_mock`, `bmc.py`, and `ca.pem`, `cert.pem` and `key.pem`.
    pub async fn start(rig: &Rig) -> Self {
        let mock = Self { machine: Arc::default(), google_key: Arc::default() };
        let app = axum::Router::new().fallback(fronts::serve).with_state(mock.clone());
        tokio::spawn(axum::serve(TcpListener::bind(("127.0.0.1", PORT)).await.unwrap(), app.clone()).into_future());
        tokio::spawn(axum::serve(tls::Listener::bind(rig, PORT + 1).await, app).into_future());
        tokio::spawn(hypervisors::libvirt(TcpListener::bind(("127.0.0.1", LIBVIRT_PORT)).await.unwrap(), mock.clone()));
        rig.write("fence_mock", include_str!("fence_mock"));
        rig.write("bmc.py", include_str!("bmc.py"));
        mock.credentials(rig, Kind::Aws, true);
        mock
    }

    pub fn credentials(&self, rig: &Rig, kind: Kind, right: bool) {
        let (id, password) = if right { ("RIGHT", CANARY) } else { ("WRONG", "mistaken") };
        match kind {
            Kind::Aws => {
                let keys = format!("aws_secret_access_key = {password}\r\naws_session_token = session{password}");
                rig.write("aws", &format!("[default]\r\naws_access_key_id = {id}\r\n{keys}"));
            }
            Kind::Gce => {
                let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
                if right {
                    *self.google_key.lock().unwrap() = key.public_key_raw().to_vec();
                }
                let account = json!({
                    "type": "service_account", "project_id": "p", "client_email": "picket@p.invalid",
                    "private_key_id": id, "private_key": key.serialize_pem(),
                });
                rig.write("gce", &account.to_string());
            }
            _ => rig.write("password", password),
        }
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn reset(&self, phase: Phase, behaviour: Behaviour) {
        *self.machine() = Machine { phase, behaviour, ..Machine::default() };
    }
}
