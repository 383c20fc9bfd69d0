//! Azure virtual machines, alone or in a scale set. Off is `stopped` or `deallocated`, and not hibernated.

use std::{env, sync::Arc};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::{Secret, TokenCredential},
    http::{ClientOptions, RetryOptions},
};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use http::{HeaderName, Uri};
use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::{Azure, CloudName};
use secrecy::{ExposeSecret, SecretString};

use super::{Api, Clouds, PACE, part};
use crate::{
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    http::{Reply, request},
};

const ENDPOINT: &str = "https://management.azure.com";
const API_VERSION: &str = "2024-07-01";

/// For each identity, the secret that it was made with, and the credential that holds its token.
pub type Logins = Memory<(Option<SecretString>, Arc<dyn TokenCredential>)>;

pub struct Machine<'a> {
    spec: &'a Azure,
    secret: Option<SecretString>,
    /// The path and query of the last command's long-running operation, until that has ended.
    operation: Option<String>,
    api: Api<'a>,
}

fn explain(reply: &Reply, call: &Call<'_>) -> Fault {
    let json = reply.json().unwrap_or_default();
    let [code, message] = ["code", "message"].map(|key| json["error"][key].as_str().unwrap_or_default());
    let fault = reply.fault(&format!("{code} {message}"), call);
    // A wrong subscription, group or scale set has a code of its own, and a lost permission gets 403.
    let gone = reply.status == 404 && matches!(code, "ResourceNotFound" | "NotFound");
    Fault { kind: if gone { Kind::Gone } else { fault.kind }, ..fault }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl<'a> Machine<'a> {
    pub async fn prepare(spec: &'a Azure, clouds: &'a Clouds, call: &'a Call<'a>) -> Result<Self, Fault> {
        let secret = match &spec.client_secret_file {
            Some(name) => Some(call.password(name).await?),
            None => variable("AZURE_CLIENT_SECRET").inspect(|secret| call.hide(secret)).map(Into::into),
        };
        Ok(Self {
            spec,
            secret,
            operation: None,
            api: Api::new(clouds, format!("azure {}", part(&spec.subscription_id)), call),
        })
    }

    /// In the order of the other Azure SDKs' default credential: client secret, workload identity, managed identity.
    fn log_in(&self) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let setting = |given: &Option<CloudName>, name| given.as_deref().map(str::to_owned).or_else(|| variable(name));
        let tenant_id = setting(&self.spec.tenant_id, "AZURE_TENANT_ID");
        let client_id = setting(&self.spec.client_id, "AZURE_CLIENT_ID");
        let cloud = self.spec.authority_host.as_ref().map(|host| {
            let mut cloud = CustomConfiguration::default();
            cloud.authority_host = host.to_string();
            Arc::new(cloud.into())
        });
        let client_options = ClientOptions { cloud, retry: RetryOptions::none(), ..ClientOptions::default() };
        Ok(if let Some(secret) = &self.secret {
            let (tenant_id, client_id) = (tenant_id.unwrap_or_default(), client_id.unwrap_or_default());
            let (secret, options) =
                (secret.expose_secret().to_owned(), ClientSecretCredentialOptions { client_options });
            ClientSecretCredential::new(&tenant_id, client_id, Secret::new(secret), Some(options))?
        } else if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() {
            let credential_options = ClientAssertionCredentialOptions { client_options };
            let options =
                WorkloadIdentityCredentialOptions { credential_options, client_id, tenant_id, token_file_path: None };
            WorkloadIdentityCredential::new(Some(options))?
        } else {
            let user_assigned_id = client_id.map(UserAssignedId::ClientId);
            ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions { user_assigned_id, client_options }))?
        })
    }

    async fn token(&self, endpoint: &str) -> azure_core::Result<Secret> {
        let Azure { tenant_id, client_id, client_secret_file, authority_host, .. } = self.spec;
        let (logins, key) =
            (&self.api.clouds.azure, format!("{:?}", (tenant_id, client_id, client_secret_file, authority_host)));
        let secret = self.secret.as_ref().map(ExposeSecret::expose_secret);
        let credential = match logins.get(&key) {
            Some((made_with, credential)) if made_with.as_ref().map(ExposeSecret::expose_secret) == secret => {
                credential
            }
            _ => self.log_in()?,
        };
        logins.set(&key, (self.secret.clone(), credential.clone()));
        Ok(credential.get_token(&[&format!("{endpoint}/.default")], None).await?.token)
    }

    /// `rest` follows the machine's path, and ends where the next query parameter can start.
    async fn send(&mut self, method: &str, rest: &str) -> Result<Reply, Fault> {
        let Azure { subscription_id, resource_group, scale_set, vm, .. } = self.spec;
        let set =
            scale_set.as_ref().map(|_| format!("virtualMachineScaleSets/{}/", part(scale_set))).unwrap_or_default();
        let group = format!("subscriptions/{}/resourceGroups/{}", part(subscription_id), part(resource_group));
        let machine = format!("providers/Microsoft.Compute/{set}virtualMachines/{}", part(vm));
        self.send_to(method, &format!("/{group}/{machine}{rest}api-version={API_VERSION}")).await
    }

    async fn send_to(&mut self, method: &str, path: &str) -> Result<Reply, Fault> {
        let endpoint = self.spec.endpoint.as_deref().unwrap_or(ENDPOINT);
        let token = self.token(endpoint).await.map_err(|error| {
            Fault::unreachable(format!(
                "no Azure token: check the credentials: {}",
                self.api.call.quote(error.to_string())
            ))
        })?;
        self.api.call.hide(token.secret());
        let url = format!("{endpoint}{path}");
        let request = request(method, &url, Some(&format!("Bearer {}", token.secret())), String::new())?;
        let reply = self.api.send(request, method != "GET", explain).await;
        if reply.as_ref().is_err_and(|fault| fault.kind == Kind::Refused) {
            // The token may be the cause, and would otherwise be kept for an hour.
            self.api.clouds.azure.lock().clear();
        }
        reply
    }
}

#[async_trait::async_trait]
impl Driver for Machine<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let machine = self.send("GET", "?$expand=instanceView&").await?.json()?;
        let properties = machine.get("properties").ok_or_else(|| Fault::unreachable("the answer is not a machine"))?;
        let statuses = properties["instanceView"]["statuses"].as_array().into_iter().flatten();
        let codes: Vec<_> =
            statuses.filter_map(|status| status["code"].as_str()).map(str::to_ascii_lowercase).collect();
        let power = match codes.iter().find_map(|code| code.strip_prefix("powerstate/")).unwrap_or("unknown") {
            "running" => Power::On,
            // It would wake with its memory, and carry on writing.
            _ if codes.iter().any(|code| code.starts_with("hibernationstate/hibernat")) => {
                Power::Other("hibernated".into())
            }
            "stopped" | "deallocated" => Power::Off,
            other => Power::Other(self.api.call.quote(other)),
        };
        // A machine finds its vmId in SMBIOS, as its UUID.
        let uuid = properties["vmId"].as_str().map(str::to_owned);
        Ok(Observation::new(power, Identity { uuid, ..Identity::default() }))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let (method, rest) = match switch {
            Switch::Off => ("POST", "/powerOff?skipShutdown=true&"),
            Switch::On => ("POST", "/start?"),
            Switch::Replace => ("DELETE", "?forceDeletion=true&"),
        };
        let reply = self.send(method, rest).await?;
        // Only its path is used, so the token goes to no other host.
        let link = reply.header(HeaderName::from_static("azure-asyncoperation"));
        self.operation = link.and_then(|link| Some(link.parse::<Uri>().ok()?.path_and_query()?.to_string()));
        Ok(())
    }

    async fn failure(&mut self) -> Option<Fault> {
        let operation = self.send_to("GET", &self.operation.clone()?).await.ok()?.json().ok()?;
        let status = operation["status"].as_str()?.to_ascii_lowercase();
        self.operation.take_if(|_| matches!(&*status, "succeeded" | "failed" | "canceled"));
        let [code, message] = ["code", "message"].map(|key| operation["error"][key].as_str().unwrap_or_default());
        let cause = format!("its operation {status}: {}", self.api.call.quote(format!("{code} {message}")));
        match (&*status, code) {
            // Another operation took its place, or Azure itself was at fault.
            ("canceled", _) | ("failed", "InternalExecutionError" | "InternalOperationError" | "RetryableError") => {
                Some(Fault::unreachable(cause))
            }
            ("failed", _) => Some(Fault::refused(cause)),
            _ => None,
        }
    }

    fn pace(&self) -> Pace {
        PACE
    }
}
