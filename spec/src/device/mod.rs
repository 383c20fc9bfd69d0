//! The power devices that a spec can name. A [`Level`] is one item of a node's `fence:` list.

mod cloud;
mod hypervisor;
mod identity;
mod libvirt_uri;
mod local;
mod snmp;
#[cfg(test)]
mod tests;
mod text;
mod written;

use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::written::Written;
pub use self::{
    cloud::{Aws, Azure, Gce, Hetzner, ReplaceBy},
    hypervisor::{Host, Libvirt, Proxmox, Vsphere},
    identity::LevelId,
    libvirt_uri::{Route, UriParts},
    local::{Agent, Ipmi, Privilege, Redfish},
    snmp::{AuthProtocol, CustomOids, PrivacyProtocol, Snmp, SnmpModel},
    text::{
        Address, AgentName, CloudName, Fingerprint, LibvirtUri, Line, Oid, OptionName, Outlet, SecretName, SnmpAddress,
        Url, is_one_line, why_forbidden,
    },
};
use crate::Name;

/// One way to switch a node off. Every device in it must read off.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Level {
    devices: Vec<Device>,
    timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Device {
    Ipmi(Ipmi),
    Redfish(Redfish),
    Agent(Agent),
    Aws(Aws),
    Azure(Azure),
    Gce(Gce),
    Hetzner(Hetzner),
    Proxmox(Proxmox),
    Vsphere(Vsphere),
    Libvirt(Libvirt),
    Snmp(Snmp),
}

impl From<Device> for Level {
    fn from(device: Device) -> Self {
        Self { devices: vec![device], timeout: None }
    }
}

impl Level {
    /// Never empty.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Whether `afterFence: replace` means anything to this level.
    pub fn can_replace(&self) -> bool {
        self.devices
            .iter()
            .all(|device| matches!(device, Device::Aws(_) | Device::Azure(_) | Device::Gce(_) | Device::Hetzner(_)))
    }

    /// How long one attempt to switch this level may take, reading it back included.
    pub fn timeout(&self) -> Duration {
        self.timeout.or_else(|| self.devices.iter().map(Device::timeout).max()).unwrap_or_default()
    }

    /// Whether it leaves a cloud instance to the Node's providerID.
    pub fn needs_provider_id(&self) -> bool {
        self.devices.iter().any(Device::needs_provider_id)
    }

    /// This level with only `{node}` filled in.
    pub(super) fn named(&self, node: &Name) -> Level {
        let mut level = self.clone();
        level.devices.iter_mut().for_each(|device| device.fill(node));
        level
    }

    /// This level for one node, with `{node}` and the instance filled in. `None` if it needs a providerID and has
    /// none that fits: one of another cloud, or one that contradicts the level's other settings.
    pub fn resolve(&self, node: &Name, provider_id: Option<&str>) -> Option<Level> {
        let mut level = self.named(node);
        for device in &mut level.devices {
            match device {
                Device::Aws(aws) if aws.instance_id.is_none() => aws.adopt(provider_id?)?,
                Device::Azure(azure) if azure.vm.is_none() => azure.adopt(provider_id?)?,
                Device::Gce(gce) if gce.instance.is_none() => gce.adopt(provider_id?)?,
                Device::Hetzner(hetzner) if hetzner.server.is_none() => hetzner.adopt(provider_id?)?,
                Device::Vsphere(vsphere) if vsphere.vm.is_none() => vsphere.adopt(provider_id?)?,
                _ => {}
            }
        }
        Some(level)
    }
}

/// For people. Nothing is filed under this text, so its wording is free to change.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices: Vec<_> = self.devices.iter().map(Device::to_string).collect();
        f.pad(&devices.join(" + "))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.identity())
    }
}

impl Device {
    pub fn needs_provider_id(&self) -> bool {
        matches!(
            self,
            Self::Aws(Aws { instance_id: None, .. })
                | Self::Azure(Azure { vm: None, .. })
                | Self::Gce(Gce { instance: None, .. })
                | Self::Hetzner(Hetzner { server: None, .. })
                | Self::Vsphere(Vsphere { vm: None, .. })
        )
    }

    /// The hosts of its hypervisor whose BMCs are known.
    pub fn hosts(&self) -> &[Host] {
        match self {
            Self::Proxmox(Proxmox { hosts, .. })
            | Self::Vsphere(Vsphere { hosts, .. })
            | Self::Libvirt(Libvirt { hosts, .. }) => hosts,
            _ => &[],
        }
    }

    fn timeout(&self) -> Duration {
        let (given, default) = match self {
            Self::Ipmi(ipmi) => (ipmi.timeout, 20),
            Self::Redfish(redfish) => (redfish.timeout, 30),
            Self::Agent(agent) => (agent.timeout, 60),
            Self::Aws(Aws { timeout, .. }) | Self::Azure(Azure { timeout, .. }) | Self::Gce(Gce { timeout, .. }) => {
                (*timeout, 300)
            }
            Self::Hetzner(hetzner) => (hetzner.timeout, 120),
            Self::Proxmox(proxmox) => (proxmox.timeout, 90),
            Self::Vsphere(Vsphere { timeout, .. }) | Self::Libvirt(Libvirt { timeout, .. }) => (*timeout, 60),
            Self::Snmp(snmp) => (snmp.timeout, 30),
        };
        given.unwrap_or(Duration::from_secs(default))
    }

    fn check(&self) -> Result<(), String> {
        match self {
            Self::Ipmi(ipmi) => ipmi.check(),
            Self::Redfish(redfish) => redfish.check(),
            Self::Agent(agent) => agent.check(),
            Self::Aws(aws) => aws.check(),
            Self::Azure(azure) => azure.check(),
            Self::Gce(gce) => gce.check(),
            Self::Hetzner(hetzner) => hetzner.check(),
            Self::Proxmox(proxmox) => proxmox.check(),
            Self::Vsphere(vsphere) => vsphere.check(),
            Self::Libvirt(libvirt) => libvirt.check(),
            Self::Snmp(snmp) => snmp.check(),
        }
    }

    fn fill(&mut self, node: &Name) {
        macro_rules! fill {
            ($device:ident: $($always:ident),*; $($optional:ident),*) => {
                text::fill(node, [
                    $(Some(&mut $device.$always.0),)*
                    $($device.$optional.as_mut().map(|text| &mut text.0),)*
                ])
            };
        }
        match self {
            Self::Ipmi(ipmi) => fill!(ipmi: address, username, password_file;),
            Self::Redfish(redfish) => fill!(redfish: url, username, password_file; system, ca_file),
            Self::Agent(agent) => {
                text::fill(node, agent.options.values_mut().map(|value| Some(&mut value.0)));
                text::fill(node, agent.secret_options.values_mut().map(|file| Some(&mut file.0)));
            }
            Self::Aws(aws) => fill!(aws: ; instance_id, credentials_file, endpoint),
            Self::Azure(azure) => {
                fill!(azure: ; subscription_id, resource_group, scale_set, vm, endpoint);
                fill!(azure: ; tenant_id, client_id, client_secret_file, authority_host);
            }
            Self::Gce(gce) => fill!(gce: ; project, zone, instance, credentials_file, endpoint),
            Self::Hetzner(hetzner) => fill!(hetzner: token_file; endpoint),
            Self::Proxmox(proxmox) => {
                fill!(proxmox: url, token_id, token_file, vm; ca_file);
                text::fill(node, proxmox.other_urls.iter_mut().map(|url| Some(&mut url.0)));
            }
            Self::Vsphere(vsphere) => fill!(vsphere: url, username, password_file; vm, ca_file),
            Self::Libvirt(libvirt) => fill!(libvirt: uri, vm; ca_file, certificate_file, key_file, known_hosts_file),
            Self::Snmp(snmp) => {
                fill!(snmp: address; community_file, username, auth_password_file, privacy_password_file);
            }
        }
    }
}
