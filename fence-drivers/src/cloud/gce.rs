//! Google Compute Engine. Off is `TERMINATED` or `STOPPED`.

use std::time::Duration;

use google_cloud_auth::credentials::{self, AccessTokenCredentials, service_account};
use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::Gce;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{Api, Clouds, PACE, part};
use crate::{
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    http::{Reply, chain, escape, request},
};

const ENDPOINT: &str = "https://compute.googleapis.com";

/// For each key file, or none, the text that it had and the credentials that hold its token.
pub type Logins = Memory<(Option<SecretString>, AccessTokenCredentials)>;

pub struct Instance<'a> {
    spec: &'a Gce,
    key: Option<SecretString>,
    has_local_ssd: bool,
    /// The last command's, until it has ended.
    operation: Option<String>,
    api: Api<'a>,
}

fn explain(reply: &Reply, call: &Call<'_>) -> Fault {
    let json = reply.json().unwrap_or_default();
    let message = json["error"]["message"].as_str().unwrap_or_default();
    let fault = reply.fault(message, call);
    let kind = match json["error"]["errors"][0]["reason"].as_str() {
        // Compute Engine throttles with 403.
        Some("rateLimitExceeded" | "userRateLimitExceeded") => Kind::Busy(reply.retry_after()),
        Some("resourceNotReady") => Kind::Unreachable,
        // Of a wrong project or zone, the message names only that.
        Some("notFound") if reply.status == 404 && message.contains("/instances/") => Kind::Gone,
        _ => fault.kind,
    };
    Fault { kind, ..fault }
}

fn parse_key(text: &SecretString) -> Option<Value> {
    let key: Value = serde_json::from_str(text.expose_secret()).ok()?;
    (key["type"] == "service_account" && key["private_key"].is_string()).then_some(key)
}

impl<'a> Instance<'a> {
    pub async fn prepare(spec: &'a Gce, clouds: &'a Clouds, call: &'a Call<'a>) -> Result<Self, Fault> {
        let mut key = None;
        if let Some(name) = &spec.credentials_file
            && let Some(text) = call.file(name).await?
        {
            let parsed = parse_key(&text);
            let parsed =
                parsed.ok_or_else(|| Fault::refused(format!("{name} is not a service account's key in JSON")))?;
            call.hide(parsed["private_key"].as_str().unwrap_or_default());
            key = Some(text);
        }
        Ok(Self {
            spec,
            key,
            has_local_ssd: false,
            operation: None,
            api: Api::new(clouds, format!("gce {}", part(&spec.project)), call),
        })
    }

    fn login(&self) -> &str {
        self.spec.credentials_file.as_deref().unwrap_or_default()
    }

    async fn token(&self) -> Result<String, Fault> {
        let logins = &self.api.clouds.gce;
        let failed = |cause: String| {
            Fault::unreachable(format!("no Google token: check the credentials: {}", self.api.call.quote(cause)))
        };
        let key = self.key.as_ref().map(ExposeSecret::expose_secret);
        let credentials = match logins.get(self.login()) {
            Some((made_with, credentials)) if made_with.as_ref().map(ExposeSecret::expose_secret) == key => {
                Ok(credentials)
            }
            _ => match self.key.as_ref().and_then(parse_key) {
                Some(key) => service_account::Builder::new(key).build_access_token_credentials(),
                None => credentials::Builder::default().build_access_token_credentials(),
            },
        };
        let credentials = credentials.map_err(|error| failed(chain(&error)))?;
        logins.set(self.login(), (self.key.clone(), credentials.clone()));
        credentials.access_token().await.map(|access| access.token).map_err(|error| {
            // Credentials that have failed may never try again.
            logins.lock().remove(self.login());
            failed(chain(&error))
        })
    }

    /// `rest` follows the instance's path.
    async fn send(&mut self, method: &str, rest: &str) -> Result<Value, Fault> {
        self.send_in_zone(method, &format!("instances/{}{rest}", part(&self.spec.instance))).await
    }

    /// Keeps the name of an operation that has not ended, and fails if it has failed.
    fn follow(&mut self, operation: &Value) -> Result<(), Fault> {
        self.operation = operation["name"].as_str().filter(|_| operation["status"] != "DONE").map(escape);
        match operation["error"]["errors"][0]["message"].as_str() {
            Some(message) => Err(Fault::unreachable(format!("the operation failed: {}", self.api.call.quote(message)))),
            None => Ok(()),
        }
    }

    async fn send_in_zone(&mut self, method: &str, rest: &str) -> Result<Value, Fault> {
        let token = self.token().await?;
        self.api.call.hide(&token);
        let Gce { project, zone, endpoint, .. } = self.spec;
        let endpoint = endpoint.as_deref().unwrap_or(ENDPOINT).trim_end_matches("/compute/v1");
        let path = format!("projects/{}/zones/{}/", part(project), part(zone));
        let url = format!("{endpoint}/compute/v1/{path}{rest}");
        let request = request(method, &url, Some(&format!("Bearer {token}")), String::new())?;
        let reply = self.api.send(request, method != "GET", explain).await;
        if reply.as_ref().is_err_and(|fault| fault.kind == Kind::Refused) {
            self.api.clouds.gce.lock().remove(self.login());
        }
        reply?.json()
    }
}

#[async_trait::async_trait]
impl Driver for Instance<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let instance = self.send("GET", "").await?;
        let power = match instance["status"].as_str().filter(|_| instance["kind"] == "compute#instance") {
            Some("RUNNING") => Power::On,
            Some("TERMINATED" | "STOPPED") => Power::Off,
            Some(other) => Power::Other(self.api.call.quote(other)),
            None => return Err(Fault::unreachable("the answer is not an instance")),
        };
        self.has_local_ssd = instance["disks"].as_array().into_iter().flatten().any(|disk| disk["type"] == "SCRATCH");
        let instance_id = instance["id"].as_str().map(str::to_owned);
        Ok(Observation::new(power, Identity { instance_id, ..Identity::default() }))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let (method, rest) = match switch {
            // With a local SSD the API demands a choice, and fencing should destroy no data.
            Switch::Off if self.has_local_ssd => ("POST", "/stop?noGracefulShutdown=true&discardLocalSsd=false"),
            Switch::Off => ("POST", "/stop?noGracefulShutdown=true"),
            Switch::On => ("POST", "/start"),
            Switch::Replace => ("DELETE", "?noGracefulShutdown=true"),
        };
        let operation = self.send(method, rest).await?;
        self.follow(&operation)
    }

    async fn failure(&mut self) -> Option<Fault> {
        let operation = self.send_in_zone("GET", &format!("operations/{}", self.operation.as_ref()?)).await.ok()?;
        self.follow(&operation).err()
    }

    fn pace(&self) -> Pace {
        Pace { slowest: Duration::from_secs(2), ..PACE }
    }
}
