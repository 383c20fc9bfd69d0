//! Redfish. Off is a ComputerSystem with `PowerState: Off`, whose BMC does not say that it is starting.

mod account;
mod wire;

use std::time::Duration;

use http::{HeaderValue, StatusCode, header};
use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::Redfish;
use serde_json::{Value, json};

use self::{
    account::{Account, Habit},
    wire::{Ask, ROOT},
};
use crate::{
    Description, Purpose,
    call::Call,
    driver::{Driver, Fault, Found, Kind, Memory, Observation, Pace},
    http::{Reply, Trust, escape},
};

/// What has been learnt about each BMC.
#[derive(Default)]
pub struct Services {
    /// The path of the one system that it was found to have.
    systems: Memory<String>,
    habits: Memory<Habit>,
}

pub struct Bmc<'a> {
    spec: &'a Redfish,
    origin: &'a str,
    call: &'a Call<'a>,
    account: Account<'a>,
    systems: &'a Memory<String>,
    /// The system's path, once it is known.
    path: Option<String>,
    /// The system as it was last read, and its ETag.
    system: Value,
    version: Option<HeaderValue>,
}

/// Into the origin and the path.
pub fn split_url(url: &str) -> (&str, &str) {
    url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at))
}

impl<'a> Bmc<'a> {
    pub async fn prepare(spec: &'a Redfish, known: &'a Services, call: &'a Call<'a>) -> Result<Self, Fault> {
        let Services { systems, habits } = known;
        let password = call.password(&spec.password_file).await?;
        let trust = Trust::of(&spec.ca_file, &spec.fingerprint, spec.insecure_skip_verify, call).await?;

        let (origin, given) = split_url(&spec.url);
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
        let account = Account::new(origin, trust, (&spec.username, password), habits, call)?;
        Ok(Self { spec, origin, call, account, systems, path, system: Value::Null, version: None })
    }

    fn resource(&self, link: &str, reply: &Reply) -> Result<Value, Fault> {
        match reply.status {
            StatusCode::NOT_FOUND => {
                Err(Fault::new(Kind::Missing, format!("the BMC has no {}", self.call.quote(link))))
            }
            // The body is a task, and not what was asked for.
            StatusCode::ACCEPTED => Err(Fault::new(Kind::Busy(reply.retry_after()), "the BMC has no answer yet")),
            status if status.is_success() => reply.json(),
            _ => Err(self.account.wire.explain(reply)),
        }
    }

    async fn get(&mut self, link: &str) -> Result<Value, Fault> {
        let reply = self.account.send(Ask::new("GET", link)).await?;
        self.resource(link, &reply)
    }

    async fn collection(&mut self) -> Result<Value, Fault> {
        // The root should be open to all, and a wrong password sent to it could count as one more failed login.
        let reply = self.account.wire.send(Ask::new("GET", ROOT), None).await?;
        let root = match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => self.get(ROOT).await?,
            _ => self.resource(ROOT, &reply)?,
        };
        self.get(root["Systems"]["@odata.id"].as_str().unwrap_or("/redfish/v1/Systems")).await
    }

    /// Finds the BMC's only system. Among several it never guesses.
    async fn discover(&mut self) -> Result<String, Fault> {
        let systems = self.collection().await?;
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
                let paths = self.call.quote(paths.join(", "));
                Err(Fault::refused(format!("the BMC has several systems: set system to one of {paths}")))
            }
        }
    }

    /// The reset types are listed in the action, or in an ActionInfo that it links to, as on OpenBMC.
    async fn offers_only_force_on(&mut self, reset: &Value) -> bool {
        let mut offered = reset["ResetType@Redfish.AllowableValues"].clone();
        if offered.is_null()
            && let Some(link) = reset["@Redfish.ActionInfo"].as_str()
            && let Ok(info) = self.get(link).await
            && let Some(parameter) =
                info["Parameters"].as_array().into_iter().flatten().find(|parameter| parameter["Name"] == "ResetType")
        {
            offered = parameter["AllowableValues"].clone();
        }
        offered.as_array().is_some_and(|all| all.contains(&"ForceOn".into()) && !all.contains(&"On".into()))
    }

    /// Asks the system's manager. A BMC that shows none to this account says nothing either way.
    async fn is_starting(&mut self) -> Result<bool, Fault> {
        let Some(link) = self.system["Links"]["ManagedBy"][0]["@odata.id"].as_str().map(str::to_owned) else {
            return Ok(false);
        };
        match self.get(&link).await {
            Ok(manager) => Ok(manager["Status"]["State"] == "Starting"),
            Err(fault) if matches!(fault.kind, Kind::Refused | Kind::BadLogin | Kind::Missing) => Ok(false),
            Err(fault) => Err(fault),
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
        let reply = self.account.send(Ask::new("GET", &path)).await?;
        self.system = match self.resource(&path, &reply) {
            // New firmware may move the system, so what was remembered is looked up again.
            Err(fault) if fault.kind == Kind::Missing && self.systems.get(self.origin).as_ref() == Some(&path) => {
                self.systems.lock().remove(self.origin);
                self.path.take_if(|_| self.spec.system.is_none() && !self.spec.url.contains("/Systems/"));
                return Err(Fault::unreachable(fault.cause));
            }
            system => system?,
        };
        self.path = Some(path);
        let version = reply.header(header::ETAG).or(self.system["@odata.etag"].as_str());
        self.version = version.and_then(|version| version.parse().ok());
        // A chassis or a manager has a PowerState too, which says nothing of this machine.
        if self.system["@odata.type"].as_str().is_some_and(|kind| !kind.contains("ComputerSystem.")) {
            return Err(Fault::refused("that resource is not a ComputerSystem: check system"));
        }
        let power = match self.system["PowerState"].as_str().map(str::trim) {
            Some(state) if state.eq_ignore_ascii_case("On") => Power::On,
            Some(state) if state.eq_ignore_ascii_case("Off") => Power::Off,
            Some(state) => Power::Other(self.call.quote(state)),
            None if self.system.get("PowerState").is_some() => Power::Other("unknown".into()),
            None => return Err(Fault::unreachable("the system has no PowerState")),
        };
        if power == Power::Off && self.is_starting().await? {
            return Ok(Observation::while_starting(self.identity()));
        }
        Ok(Observation::new(power, self.identity()))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let reset = self.system["Actions"]["#ComputerSystem.Reset"].clone();
        // Never GracefulShutdown, which a hung machine ignores, nor PushPowerButton, which toggles.
        let body = json!({"ResetType": match switch {
            Switch::On if self.offers_only_force_on(&reset).await => "ForceOn",
            Switch::On => "On",
            _ => "ForceOff",
        }});
        let usual =
            format!("{}/Actions/ComputerSystem.Reset", self.path.as_deref().unwrap_or("").trim_end_matches('/'));
        let target = reset["target"].as_str().map_or(usual, str::to_owned);
        let ask = Ask { body: Some(&body), is_command: true, ..Ask::new("POST", &target) };
        // iDRAC 10 refuses an action that has If-Match. Others demand it, and not all of those take `*`.
        let mut reply = self.account.send(ask).await?;
        for version in self.version.iter().chain([&HeaderValue::from_static("*")]) {
            if matches!(reply.status, StatusCode::PRECONDITION_REQUIRED | StatusCode::PRECONDITION_FAILED) {
                reply = self.account.send(Ask { if_match: Some(version), ..ask }).await?;
            }
        }
        // The task of a 202 is not followed: only a reading would prove anything.
        if reply.status.is_success() { Ok(()) } else { Err(self.account.wire.explain(&reply)) }
    }

    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        let (mut page, mut found) = (self.collection().await?, Vec::new());
        loop {
            for path in page["Members"].as_array().into_iter().flatten().filter_map(|link| link["@odata.id"].as_str()) {
                self.system = self.get(path).await?;
                found.push(Found { name: Some(path.to_owned()), identity: self.identity() });
            }
            let Some(next) = page["Members@odata.nextLink"].as_str() else { break };
            page = self.get(next).await?;
        }
        if let [only] = &mut found[..] {
            only.name = None;
        }
        Ok(found)
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        let system = self.system.clone();
        // An account that may only switch the system sees no manager.
        let manager = match system["Links"]["ManagedBy"][0]["@odata.id"].as_str() {
            Some(link) => self.get(link).await.unwrap_or_default(),
            None => Value::Null,
        };
        let join = |parts: &[(&str, &Value)]| {
            let known = parts.iter().filter_map(|(label, value)| Some(format!("{label}{}", value.as_str()?)));
            Some(known.collect::<Vec<_>>().join(", "))
        };
        Ok(Description {
            model: join(&[("", &system["Manufacturer"]), ("", &system["Model"]), ("BMC ", &manager["Model"])]),
            firmware: join(&[("BMC ", &manager["FirmwareVersion"]), ("BIOS ", &system["BiosVersion"])]),
        })
    }

    async fn close(&mut self) {
        self.account.close().await;
    }

    fn pace(&self) -> Pace {
        Pace { repeat: Duration::from_secs(15), ..Pace::BRISK }
    }
}
