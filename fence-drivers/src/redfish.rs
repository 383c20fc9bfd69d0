//! Redfish. Off is a ComputerSystem with `PowerState: Off`.
//!
//! It uses basic auth, since a BMC has few sessions and a crashed client leaks them.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode, Uri, header};
use picket_core::{
    power::{Identity, Power, Switch},
    spec::device::Redfish,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::{
    Purpose,
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    http::{Client, Reply, Trust, escape, request},
};

const ROOT: &str = "/redfish/v1/";
const MAX_REDIRECTS: usize = 3;

/// The path of the one system that each BMC was found to have.
pub type Systems = Memory<String>;

pub struct Bmc<'a> {
    spec: &'a Redfish,
    origin: &'a str,
    authorization: SecretString,
    client: Client<'a>,
    systems: &'a Systems,
    /// The system's path, once it is known.
    path: Option<String>,
    /// The system as it was last read.
    system: Value,
}

impl<'a> Bmc<'a> {
    pub async fn prepare(spec: &'a Redfish, systems: &'a Systems, call: &'a Call<'a>) -> Result<Self, Fault> {
        let password = call.password(&spec.password_file).await?;
        let account = BASE64_STANDARD.encode(format!("{}:{}", spec.username, password.expose_secret()));
        call.hide(&account);
        let trust = match (&spec.ca_file, &spec.fingerprint) {
            (Some(name), _) => match call.file(name).await? {
                Some(pem) => Trust::from_pem(pem.expose_secret())
                    .ok_or_else(|| Fault::refused(format!("the caFile {name} holds no certificate in PEM form")))?,
                None => Trust::System,
            },
            (_, Some(fingerprint)) => Trust::pinned(fingerprint),
            _ if spec.insecure_skip_verify => Trust::Anyone,
            _ => Trust::System,
        };

        let (origin, given) =
            spec.url.split_at(spec.url.match_indices('/').nth(2).map_or(spec.url.len(), |(at, _)| at));
        let path = match (given, spec.system.as_deref()) {
            ("" | "/redfish" | "/redfish/v1" | "/redfish/v1/Systems", system) => match system {
                Some(path) if path.starts_with('/') => Some(path.to_owned()),
                Some(id) => Some(format!("{ROOT}Systems/{}", escape(id))),
                // A standing check looks afresh, so that a fence can go straight to the system.
                None => systems.get(origin).filter(|_| call.purpose == Purpose::Fence),
            },
            (path, None) if path.starts_with("/redfish/v1/Systems/") => Some(path.to_owned()),
            _ => return Err(Fault::refused("give url as https://HOST, and the system's id or path as system")),
        };
        let (authorization, client) = (format!("Basic {account}").into(), Client::new(trust, false, call));
        Ok(Self { spec, origin, authorization, client, systems, path, system: Value::Null })
    }

    /// Of a link or a redirect only the path is used, so the password never goes to another host.
    async fn send(&mut self, link: &str, command: Option<&Value>, any_version: bool) -> Result<Reply, Fault> {
        let mut link = link.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let uri = link.parse::<Uri>().ok().filter(|uri| uri.path().starts_with('/'));
            let uri =
                uri.ok_or_else(|| Fault::unreachable(format!("{:?} is no path", self.client.call.quote(&link))))?;
            let (method, body) = command.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
            let url = format!("{}{}", self.origin, uri.path());
            let mut request = request(method, &url, Some(self.authorization.expose_secret()), body)?;
            let headers = [
                Some(("accept", "application/json")),
                Some(("odata-version", "4.0")),
                Some(("cache-control", "no-cache")),
                command.map(|_| ("content-type", "application/json")),
                any_version.then_some(("if-match", "*")),
            ];
            for (name, value) in headers.into_iter().flatten() {
                request.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            let reply = self.client.send(request, command.is_some()).await?;
            let moved = matches!((reply.status.as_u16(), command), (307 | 308, _) | (301..=303, None));
            match reply.headers.get(header::LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if moved => link = location.to_owned(),
                _ => return Ok(reply),
            }
        }
        Err(Fault::unreachable("the BMC redirects without end: check that url starts with https://"))
    }

    fn check(&self, reply: &Reply) -> Result<(), Fault> {
        if reply.status.is_success() {
            return Ok(());
        }
        let json = reply.json().unwrap_or_default();
        let (error, first) = (&json["error"], &json["error"]["@Message.ExtendedInfo"][0]);
        // iLO gives only an id, and iLO 4 spells its key otherwise.
        let said = [&first["Message"], &first["MessageId"], &first["MessageID"], &error["message"]];
        Err(reply.fault(said.into_iter().find_map(Value::as_str).unwrap_or_default(), self.client.call))
    }

    async fn get(&mut self, link: &str) -> Result<Value, Fault> {
        let reply = self.send(link, None, false).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Err(Fault::new(Kind::Missing, format!("the BMC has no {}", self.client.call.quote(link))));
        }
        self.check(&reply)?;
        reply.json()
    }

    /// Finds the BMC's only system. Among several it never guesses.
    async fn discover(&mut self) -> Result<String, Fault> {
        let root = self.get(ROOT).await?;
        let systems = self.get(root["Systems"]["@odata.id"].as_str().unwrap_or("/redfish/v1/Systems")).await?;
        let members = systems["Members"].as_array().map(Vec::as_slice).unwrap_or_default();
        let paths: Vec<_> = members.iter().map(|member| member["@odata.id"].as_str().unwrap_or("?")).collect();
        let more = systems["Members@odata.nextLink"].is_string() || systems["Members@odata.count"].as_u64() > Some(1);
        match paths[..] {
            [] => Err(Fault::unreachable("the BMC lists no system")),
            [path] if !more => {
                self.systems.set(self.origin, path.to_owned());
                Ok(path.to_owned())
            }
            _ => {
                self.systems.lock().remove(self.origin);
                let paths = self.client.call.quote(paths.join(", "));
                Err(Fault::refused(format!("the BMC has several systems: set system to one of {paths}")))
            }
        }
    }

    fn identity(&self) -> Identity {
        let text = |key: &str| self.system[key].as_str().filter(|_| !self.spec.skip_identity_check).map(str::to_owned);
        // Dell's SerialNumber may be the board's. The service tag, which the host reports, is in SKU.
        let dell = text("Manufacturer").is_some_and(|maker| maker.starts_with("Dell"));
        Identity { uuid: text("UUID"), serial: text(if dell { "SKU" } else { "SerialNumber" }), instance_id: None }
    }
}

#[async_trait::async_trait]
impl Driver for Bmc<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let path = match self.path.clone() {
            Some(path) => path,
            None => self.discover().await?,
        };
        self.system = match self.get(&path).await {
            // New firmware may move the system, so what was remembered is looked up again.
            Err(fault) if fault.kind == Kind::Missing && self.systems.get(self.origin).as_ref() == Some(&path) => {
                self.systems.lock().remove(self.origin);
                self.path.take_if(|_| self.spec.system.is_none() && !self.spec.url.contains("/Systems/"));
                return Err(Fault::unreachable(fault.cause));
            }
            system => system?,
        };
        self.path = Some(path);
        // A chassis or a manager has a PowerState too, which says nothing of this machine.
        if self.system["@odata.type"].as_str().is_some_and(|kind| !kind.contains("ComputerSystem.")) {
            return Err(Fault::refused("that resource is not a ComputerSystem: check system"));
        }
        let power = match self.system["PowerState"].as_str().map(str::trim) {
            Some(state) if state.eq_ignore_ascii_case("On") => Power::On,
            Some(state) if state.eq_ignore_ascii_case("Off") => Power::Off,
            Some(state) => Power::Other(self.client.call.quote(state)),
            None if self.system.get("PowerState").is_some() => Power::Other("unknown".into()),
            None => return Err(Fault::unreachable("the system has no PowerState")),
        };
        Ok(Observation::new(power, self.identity()))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let reset = &self.system["Actions"]["#ComputerSystem.Reset"];
        let offers = |name: &str| {
            reset["ResetType@Redfish.AllowableValues"].as_array().is_some_and(|all| all.contains(&name.into()))
        };
        // Never GracefulShutdown, which a hung machine ignores, nor PushPowerButton, which toggles.
        let body = json!({"ResetType": match switch {
            Switch::On if offers("ForceOn") && !offers("On") => "ForceOn",
            Switch::On => "On",
            _ => "ForceOff",
        }});
        let usual =
            format!("{}/Actions/ComputerSystem.Reset", self.path.as_deref().unwrap_or("").trim_end_matches('/'));
        let target = reset["target"].as_str().map_or(usual, str::to_owned);
        let mut reply = self.send(&target, Some(&body), false).await?;
        if reply.status == StatusCode::PRECONDITION_REQUIRED {
            reply = self.send(&target, Some(&body), true).await?;
        }
        self.check(&reply)
    }

    fn pace(&self) -> Pace {
        Pace {
            fastest: Duration::from_millis(100),
            slowest: Duration::from_millis(500),
            repeat: Duration::from_secs(15),
        }
    }
}
