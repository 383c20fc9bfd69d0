//! A level as it is written and stored.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, Aws, Azure, Device, Gce, Hetzner, Ipmi, Level, Libvirt, Proxmox, Redfish, Snmp, Vsphere};
use crate::duration;

const MAX_DEVICES: usize = 8;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// One kind of device, or `all` of several.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FenceLevel")]
pub(super) struct Written {
    #[serde(skip_serializing_if = "Option::is_none")]
    ipmi: Option<Ipmi>,
    #[serde(skip_serializing_if = "Option::is_none")]
    redfish: Option<Redfish>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<Agent>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    aws: Option<Aws>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    azure: Option<Azure>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    gce: Option<Gce>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hetzner: Option<Hetzner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxmox: Option<Proxmox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vsphere: Option<Vsphere>,
    #[serde(skip_serializing_if = "Option::is_none")]
    libvirt: Option<Libvirt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snmp: Option<Snmp>,
    /// Devices that must be off together, such as the outlets of two power supplies.
    #[serde(skip_serializing_if = "Option::is_none")]
    all: Option<Vec<Device>>,
    /// For the whole level. Unless given, it is the longest of its devices' timeouts.
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
}

/// A bare `aws:` reads as `aws: {}`.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}

impl TryFrom<Written> for Level {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let Written { ipmi, redfish, agent, aws, azure, gce, hetzner, proxmox, vsphere, libvirt, snmp, all, timeout } =
            written;
        let single = [
            ipmi.map(Device::Ipmi),
            redfish.map(Device::Redfish),
            agent.map(Device::Agent),
            aws.map(Device::Aws),
            azure.map(Device::Azure),
            gce.map(Device::Gce),
            hetzner.map(Device::Hetzner),
            proxmox.map(Device::Proxmox),
            vsphere.map(Device::Vsphere),
            libvirt.map(Device::Libvirt),
            snmp.map(Device::Snmp),
        ];
        let mut given = single.into_iter().flatten().map(|device| vec![device]).chain(all);
        let (Some(devices), None) = (given.next(), given.next()) else {
            return Err("a level is exactly one of ipmi, redfish, agent, aws, azure, gce, hetzner, proxmox, vsphere, \
                        libvirt, snmp and all: start each with its own '-'"
                .to_owned());
        };
        if !(1..=MAX_DEVICES).contains(&devices.len()) {
            return Err(format!("all takes from 1 to {MAX_DEVICES} devices"));
        }
        let mut identities = BTreeSet::new();
        for device in &devices {
            device.check()?;
            // One outlet listed twice would prove off a machine that still runs on its other supply.
            if !identities.insert(device.identity()) {
                return Err(format!("all lists {device} twice"));
            }
        }
        if devices.iter().map(Device::timeout).chain(timeout).any(|time| time.is_zero() || time > MAX_TIMEOUT) {
            return Err("timeout must be more than 0s and at most 1h".to_owned());
        }
        Ok(Self { devices, timeout })
    }
}

impl From<Level> for Written {
    fn from(Level { devices, timeout }: Level) -> Self {
        let base = Self { timeout, ..Self::default() };
        match <[Device; 1]>::try_from(devices) {
            Ok([Device::Ipmi(ipmi)]) => Self { ipmi: Some(ipmi), ..base },
            Ok([Device::Redfish(redfish)]) => Self { redfish: Some(redfish), ..base },
            Ok([Device::Agent(agent)]) => Self { agent: Some(agent), ..base },
            Ok([Device::Aws(aws)]) => Self { aws: Some(aws), ..base },
            Ok([Device::Azure(azure)]) => Self { azure: Some(azure), ..base },
            Ok([Device::Gce(gce)]) => Self { gce: Some(gce), ..base },
            Ok([Device::Hetzner(hetzner)]) => Self { hetzner: Some(hetzner), ..base },
            Ok([Device::Proxmox(proxmox)]) => Self { proxmox: Some(proxmox), ..base },
            Ok([Device::Vsphere(vsphere)]) => Self { vsphere: Some(vsphere), ..base },
            Ok([Device::Libvirt(libvirt)]) => Self { libvirt: Some(libvirt), ..base },
            Ok([Device::Snmp(snmp)]) => Self { snmp: Some(snmp), ..base },
            Err(devices) => Self { all: Some(devices), ..base },
        }
    }
}
