//! What tells one level from another.
//!
//! What Picket has learnt of a level is stored under its identity: that it was seen on, or that it once lied. So an
//! identity changes whenever the level could mean another machine, it leaves out credentials and timeouts, and the way
//! it is spelt here must never change.

use super::{Agent, Azure, CloudName, Device, Level, Redfish, Snmp, Url};

/// It is compared and stored. People are shown the [`Level`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LevelId(String);

impl LevelId {
    pub fn from_stored(stored: String) -> Self {
        Self(stored)
    }

    pub fn as_stored(&self) -> &str {
        &self.0
    }
}

impl Level {
    pub fn id(&self) -> LevelId {
        let devices: Vec<_> = self.devices.iter().map(Device::identity).collect();
        LevelId(devices.join(" + "))
    }
}

impl Device {
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Ipmi(ipmi) => format!("ipmi {}", ipmi.address),
            Self::Redfish(Redfish { url, system: Some(system), .. }) => format!("redfish {url} {system}"),
            Self::Redfish(Redfish { url, .. }) => format!("redfish {url}"),
            Self::Agent(agent) => agent.identity(),
            Self::Aws(aws) => instance("aws", &[&aws.region, &aws.instance_id], &aws.endpoint),
            Self::Azure(Azure { subscription_id, resource_group, scale_set, vm, endpoint, .. }) => match scale_set {
                Some(_) => instance("azure", &[subscription_id, resource_group, scale_set, vm], endpoint),
                None => instance("azure", &[subscription_id, resource_group, vm], endpoint),
            },
            Self::Gce(gce) => instance("gce", &[&gce.project, &gce.zone, &gce.instance], &gce.endpoint),
            Self::Hetzner(hetzner) => instance("hetzner", &[&hetzner.server], &hetzner.endpoint),
            Self::Proxmox(proxmox) => format!("proxmox {} {}", proxmox.url, proxmox.vm),
            Self::Vsphere(vsphere) => format!("vsphere {} {}", vsphere.url, vsphere.vm.as_deref().unwrap_or("*")),
            Self::Libvirt(libvirt) => format!("libvirt {} {}", libvirt.uri, libvirt.vm),
            Self::Snmp(Snmp { address, model: Some(model), outlet: Some(outlet), .. }) => {
                format!("snmp {address} {} {}", model.name(), model.index(outlet))
            }
            Self::Snmp(Snmp { address, custom, .. }) => {
                format!("snmp {address} {}", custom.as_ref().map_or("*", |custom| &custom.state_oid))
            }
        }
    }
}

/// Joins the parts of an instance's name, with `*` for those that the providerID is still to give.
fn instance(cloud: &str, parts: &[&Option<CloudName>], endpoint: &Option<Url>) -> String {
    let path: Vec<_> = parts.iter().map(|part| part.as_deref().unwrap_or("*")).collect();
    let place = endpoint.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
    format!("{cloud} {}{place}", path.join("/"))
}

impl Agent {
    fn identity(&self) -> String {
        let aims = |name: &str| {
            !matches!(name, "username" | "login" | "access_key" | "delay" | "power_wait" | "retry_on")
                && !name.ends_with("_timeout")
        };
        // An address or outlet may be kept in a file, and then the file's name says which machine is meant.
        let hidden = self.secret_options.iter().filter(|(name, _)| !Self::is_secret(name));
        let hidden = hidden.map(|(name, file)| (name, format!("<{file}>")));
        let options = self.options.iter().map(|(name, value)| (name, value.to_string())).chain(hidden);
        let options: String =
            options.filter(|(name, _)| aims(name)).map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{}{options}", self.name)
    }
}
