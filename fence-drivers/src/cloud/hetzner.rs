//! Hetzner Cloud. Off is `off`.

use std::time::Duration;

use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::Hetzner;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::Instant;

use super::{Api, Clouds, PACE};
use crate::{
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    http::{Reply, request},
};

const ENDPOINT: &str = "https://api.hetzner.cloud";
/// A project has 3600 requests an hour, for its cloud controller and its storage driver too.
const SPACING: Duration = Duration::from_secs(5);
/// A server is read briskly for this long after a command, which costs about a hundred of them.
const BRISK_FOR: Duration = Duration::from_secs(10);
/// How far back, in pages of 50 actions, a server's deletion is looked for.
const HISTORY: u32 = 4;

/// The servers that were found in a project's history as deleted.
pub type Deleted = Memory<()>;

pub struct Server<'a> {
    spec: &'a Hetzner,
    id: u64,
    token: SecretString,
    commanded: Option<Instant>,
    /// The last command's, until it has ended.
    action: Option<u64>,
    api: Api<'a>,
}

fn explain(reply: &Reply, call: &Call<'_>) -> Fault {
    let json = reply.json().unwrap_or_default();
    let [code, message] = ["code", "message"].map(|key| json["error"][key].as_str().unwrap_or_default());
    let fault = reply.fault(&format!("{code} {message}"), call);
    let kind = match code {
        // The quota refills by one request a second, and `RateLimit-Reset` is only when it will be full.
        "rate_limit_exceeded" => Kind::Busy(reply.retry_after().max(Duration::from_secs(1))),
        // Another action is running.
        "locked" | "conflict" => Kind::Unreachable,
        "not_found" => Kind::Missing,
        _ => fault.kind,
    };
    Fault { kind, ..fault }
}

impl<'a> Server<'a> {
    pub async fn prepare(spec: &'a Hetzner, clouds: &'a Clouds, call: &'a Call<'a>) -> Result<Self, Fault> {
        let token = call.password(&spec.token_file).await?;
        let api = Api { spacing: SPACING, ..Api::new(clouds, format!("hetzner {}", spec.token_file), call) };
        Ok(Self { spec, id: spec.id().unwrap_or_default(), token, commanded: None, action: None, api })
    }

    fn url(&self, path: &str) -> String {
        format!("{}/v1/{path}", self.spec.endpoint.as_deref().unwrap_or(ENDPOINT).trim_end_matches("/v1"))
    }

    async fn send(&mut self, method: &str, path: &str) -> Result<Value, Fault> {
        let authorization = format!("Bearer {}", self.token.expose_secret());
        let request = request(method, &self.url(path), Some(&authorization), String::new())?;
        self.api.send(request, method != "GET", explain).await?.json()
    }

    /// Another project's token finds no server either, and a running server can be moved to another project. So only
    /// the record of its deletion shows that it has gone.
    async fn was_deleted(&mut self) -> Result<bool, Fault> {
        let (deleted, key, id) = (&self.api.clouds.hetzner, self.url(&self.id.to_string()), self.id);
        let ends_it = |action: &Value| {
            let mut resources = action["resources"].as_array().into_iter().flatten();
            let is_ours = resources.any(|resource| resource["type"] == "server" && resource["id"] == id);
            is_ours && action["command"] == "delete_server" && action["status"] == "success"
        };
        for page in 1..=HISTORY {
            if deleted.get(&key).is_some() {
                break;
            }
            let history = self.send("GET", &format!("servers/actions?sort=id:desc&per_page=50&page={page}")).await?;
            if history["actions"].as_array().is_some_and(|actions| actions.iter().any(ends_it)) {
                deleted.set(&key, ());
            } else if history["meta"]["pagination"]["next_page"].is_null() {
                break;
            }
        }
        Ok(deleted.get(&key).is_some())
    }
}

#[async_trait::async_trait]
impl Driver for Server<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let reply = match self.send("GET", &format!("servers/{}", self.id)).await {
            Err(fault) if fault.kind == Kind::Missing && self.was_deleted().await.unwrap_or(false) => {
                return Err(Fault::new(Kind::Gone, "the server was deleted"));
            }
            reply => reply?,
        };
        let power = match reply["server"]["status"].as_str().filter(|_| reply["server"]["id"] == self.id) {
            Some("running") => Power::On,
            Some("off") => Power::Off,
            Some(other) => Power::Other(self.api.call.quote(other)),
            None => return Err(Fault::unreachable("the answer is not that server")),
        };
        // A server finds its id in SMBIOS, as its serial number.
        Ok(Observation::new(power, Identity { serial: Some(self.id.to_string()), ..Identity::default() }))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let (method, rest) = match switch {
            Switch::Off => ("POST", "/actions/poweroff"),
            Switch::On => ("POST", "/actions/poweron"),
            Switch::Replace => ("DELETE", ""),
        };
        self.action = self.send(method, &format!("servers/{}{rest}", self.id)).await?["action"]["id"].as_u64();
        self.commanded.get_or_insert_with(Instant::now);
        Ok(())
    }

    async fn failure(&mut self) -> Option<Fault> {
        let action = self.send("GET", &format!("actions/{}", self.action?)).await.ok()?["action"].take();
        self.action.take_if(|_| action["status"] != "running");
        let message = action["error"]["message"].as_str()?;
        Some(Fault::refused(format!("its action failed: {}", self.api.call.quote(message))))
    }

    fn pace(&self) -> Pace {
        let is_brisk = self.commanded.is_some_and(|at| at.elapsed() < BRISK_FOR);
        let slowest = if is_brisk { Pace::BRISK.slowest } else { Duration::from_secs(2) };
        Pace { fastest: Pace::BRISK.fastest, slowest, ..PACE }
    }
}
