//! Cloud instances, named in the spec or by their Node's providerID.
//!
//! Where the instance comes from the providerID, whatever else the spec gives must agree with it. That lets an
//! operator confine Picket to one region, project or resource group.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{CloudName, SecretName, Url, cloud_name};
use crate::duration;

/// An EC2 instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Aws {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<CloudName>,
    /// Taken from the Node's providerID unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<CloudName>,
    /// How `afterFence: replace` is done: `terminate` unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace_by: Option<ReplaceBy>,
    /// In the form of `~/.aws/credentials`. Unless given, the AWS SDK's usual sources are used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<SecretName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Url>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReplaceBy {
    Terminate,
    /// Tell the instance's Auto Scaling group that it is unhealthy.
    MarkUnhealthy,
}

/// An Azure virtual machine, alone or in a scale set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Azure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription_id: Option<CloudName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_group: Option<CloudName>,
    /// Only for a scale set with uniform orchestration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_set: Option<CloudName>,
    /// The machine's name or, in `scaleSet`, its instance id. Taken from the Node's providerID unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vm: Option<CloudName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<CloudName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<CloudName>,
    /// Unless given: the environment's client secret or workload identity, else the managed identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret_file: Option<SecretName>,
    /// Where tokens come from, in a sovereign cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority_host: Option<Url>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Url>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// A Google Compute Engine instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gce {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<CloudName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<CloudName>,
    /// Taken from the Node's providerID unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<CloudName>,
    /// A service account's key, in JSON. Unless given, Application Default Credentials are used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<SecretName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Url>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// A server in Hetzner Cloud.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hetzner {
    /// An API token of the server's project, which may read and write.
    pub token_file: SecretName,
    /// The server's id. Taken from the Node's providerID unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<CloudName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Url>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// Fills a setting from the providerID, or fails if the two disagree. Azure varies the case of its names.
fn take(setting: &mut Option<CloudName>, found: &str) -> Option<()> {
    let found = CloudName(cloud_name(found).ok().filter(|name| !name.contains('{'))?);
    setting.get_or_insert_with(|| found.clone()).eq_ignore_ascii_case(&found).then_some(())
}

fn check_urls(urls: &[&Option<Url>]) -> Result<(), String> {
    if urls.iter().any(|url| url.as_ref().is_some_and(Url::is_exposed)) {
        return Err("http:// sends credentials in the clear: use https://".to_owned());
    }
    Ok(())
}

impl Aws {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.instance_id.is_some() && self.region.is_none() {
            return Err("instanceId needs a region".to_owned());
        }
        if self.region.as_deref().is_some_and(|region| !is_region(region)) {
            return Err("this is not an AWS region: write one such as eu-west-1".to_owned());
        }
        check_urls(&[&self.endpoint])
    }

    /// `aws:///eu-west-1a/i-0abc`. The zone may also be `us-west-2-lax-1a`, or missing.
    pub(super) fn adopt(&mut self, provider_id: &str) -> Option<()> {
        let mut parts = provider_id.strip_prefix("aws://")?.rsplit('/');
        take(&mut self.instance_id, parts.next().filter(|id| id.starts_with("i-"))?)?;
        let Some(zone) = parts.next().filter(|zone| !zone.is_empty()) else { return self.region.as_ref().map(drop) };
        let number = zone.find(|c: char| c.is_ascii_digit())?;
        let end = zone[number..].find(|c: char| !c.is_ascii_digit()).map_or(zone.len(), |length| number + length);
        take(&mut self.region, Some(&zone[..end]).filter(|region| is_region(region))?)
    }
}

/// A region becomes part of a host name.
fn is_region(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

impl Azure {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.vm.is_some() && (self.subscription_id.is_none() || self.resource_group.is_none()) {
            return Err("vm needs a subscriptionId and a resourceGroup".to_owned());
        }
        if self.client_secret_file.is_some() && (self.tenant_id.is_none() || self.client_id.is_none()) {
            return Err("clientSecretFile needs a tenantId and a clientId".to_owned());
        }
        check_urls(&[&self.endpoint, &self.authority_host])
    }

    /// `azure://` and the machine's resource id.
    pub(super) fn adopt(&mut self, provider_id: &str) -> Option<()> {
        let parts: Vec<_> = provider_id.strip_prefix("azure://")?.trim_start_matches('/').split('/').collect();
        let value = |key: &str| parts.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case(key)).map(|p| p[1]);
        value("providers").filter(|provider| provider.eq_ignore_ascii_case("Microsoft.Compute"))?;
        take(&mut self.subscription_id, value("subscriptions")?)?;
        take(&mut self.resource_group, value("resourceGroups")?)?;
        match value("virtualMachineScaleSets") {
            Some(set) => take(&mut self.scale_set, set)?,
            None if self.scale_set.is_some() => return None,
            None => {}
        }
        take(&mut self.vm, value("virtualMachines")?)
    }
}

impl Gce {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.instance.is_some() && (self.project.is_none() || self.zone.is_none()) {
            return Err("instance needs a project and a zone".to_owned());
        }
        check_urls(&[&self.endpoint])
    }

    /// `gce://PROJECT/ZONE/INSTANCE`.
    pub(super) fn adopt(&mut self, provider_id: &str) -> Option<()> {
        let parts: Vec<_> = provider_id.strip_prefix("gce://")?.split('/').collect();
        let [project, zone, instance] = parts[..] else { return None };
        take(&mut self.project, project)?;
        take(&mut self.zone, zone)?;
        take(&mut self.instance, instance)
    }
}

impl Hetzner {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.server.is_some() && self.id().is_none() {
            return Err("server is a server's id, such as 4711, and not its name".to_owned());
        }
        check_urls(&[&self.endpoint])
    }

    pub fn id(&self) -> Option<u64> {
        self.server.as_deref().filter(|id| !id.starts_with('0'))?.parse().ok()
    }

    /// `hcloud://ID`. A dedicated server has `hrobot://ID` or `hcloud://bm-ID`, and is not in this API.
    pub(super) fn adopt(&mut self, provider_id: &str) -> Option<()> {
        self.server = Some(CloudName(provider_id.strip_prefix("hcloud://")?.to_owned()));
        self.id().map(drop)
    }
}
