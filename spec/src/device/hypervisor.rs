//! Virtual machines on the operator's own hypervisors, and the BMCs of those hosts.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Device, Ipmi, Level, Redfish, Route,
    local::check_trust,
    text::{Fingerprint, LibvirtUri, Line, SecretName, Url},
};
use crate::duration;

const MAX_HOSTS: usize = 128;
const MAX_OTHER_URLS: usize = 8;

/// A QEMU virtual machine in Proxmox VE.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Proxmox {
    /// Any host of the cluster, such as `https://pve1:8006`.
    pub url: Url,
    /// More hosts of the same cluster, for when that one is down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_urls: Vec<Url>,
    /// `USER@REALM!NAME`.
    pub token_id: Line,
    pub token_file: SecretName,
    /// The VM's id or name.
    pub vm: Line,
    /// The certificates to trust, in PEM, in place of the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<SecretName>,
    /// Trust exactly this certificate, whatever its names and dates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// The last resort: anyone on the path can then read the token and forge a proof.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_verify: bool,
    /// The hosts' BMCs, which prove the VMs of a dead host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// A virtual machine in vCenter, or on a lone ESXi host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Vsphere {
    pub url: Url,
    pub username: Line,
    pub password_file: SecretName,
    /// The VM's BIOS UUID or name. Taken from the Node's providerID unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Line>,
    /// The certificates to trust, in PEM, in place of the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<SecretName>,
    /// Trust exactly this certificate, whatever its names and dates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// The last resort: anyone on the path can then read the password and forge a proof.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_verify: bool,
    /// The hosts' BMCs, which prove the VMs of a dead host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// A domain of a libvirt daemon.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Libvirt {
    pub uri: LibvirtUri,
    /// The domain's name or UUID.
    pub vm: Line,
    /// For TLS: the CA of the daemon's certificate, in PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<SecretName>,
    /// For TLS: Picket's own certificate, in PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_file: Option<SecretName>,
    /// The private key of that certificate, or of the SSH user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_file: Option<SecretName>,
    /// For SSH: the host's key, as `ssh-keyscan` prints it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_hosts_file: Option<SecretName>,
    /// The BMC of the one host, which proves its VMs when it is dead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(default, with = "duration::option", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// A hypervisor's host and its BMC, which is read and never switched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Host {
    /// As its cluster calls it. A host that is in no cluster needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Line>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipmi: Option<Ipmi>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redfish: Option<Redfish>,
}

impl Host {
    /// `None` only in a host that has not been checked.
    pub fn bmc(&self) -> Option<Level> {
        match (&self.ipmi, &self.redfish) {
            (Some(ipmi), None) => Some(Device::Ipmi(ipmi.clone()).into()),
            (None, Some(redfish)) => Some(Device::Redfish(redfish.clone()).into()),
            _ => None,
        }
    }
}

fn check_hosts(hosts: &[Host]) -> Result<(), String> {
    if hosts.len() > MAX_HOSTS {
        return Err(format!("hosts takes at most {MAX_HOSTS}"));
    }
    let (mut names, mut bmcs) = (BTreeSet::new(), BTreeSet::new());
    for host in hosts {
        let bmc = host.bmc().ok_or("each of hosts has exactly one of ipmi and redfish")?;
        bmc.devices.iter().try_for_each(Device::check)?;
        if serde_json::json!(host).to_string().contains("{node}") {
            return Err("{node} has no place in hosts: a host's BMC is the same for all its VMs".to_owned());
        }
        if host.name.is_none() && hosts.len() > 1 {
            return Err("each of several hosts needs its name".to_owned());
        }
        if !names.insert(host.name.as_deref().map(str::to_ascii_lowercase)) || !bmcs.insert(bmc.id()) {
            return Err(format!("hosts lists {bmc}, or its host, twice"));
        }
    }
    Ok(())
}

fn check_vm(vm: &Line) -> Result<(), String> {
    if vm.trim().is_empty() { Err("vm is empty: name the virtual machine".to_owned()) } else { Ok(()) }
}

impl Proxmox {
    pub fn urls(&self) -> impl Iterator<Item = &Url> {
        std::iter::once(&self.url).chain(&self.other_urls)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.other_urls.len() > MAX_OTHER_URLS {
            return Err(format!("otherUrls takes at most {MAX_OTHER_URLS}"));
        }
        if self.fingerprint.is_some() && !self.other_urls.is_empty() {
            return Err("a fingerprint fits only one host: with otherUrls, give pve-root-ca.pem as caFile".to_owned());
        }
        // The error does not repeat the text, which may hold the secret.
        if !self.token_id.contains('@') || !self.token_id.contains('!') || self.token_id.contains(['=', ' ']) {
            return Err("write tokenId as USER@REALM!NAME, and put its secret in tokenFile".to_owned());
        }
        for url in self.urls() {
            check_trust(url, &self.ca_file, &self.fingerprint, self.insecure_skip_verify)?;
        }
        check_vm(&self.vm)?;
        check_hosts(&self.hosts)
    }
}

impl Vsphere {
    pub(super) fn check(&self) -> Result<(), String> {
        check_trust(&self.url, &self.ca_file, &self.fingerprint, self.insecure_skip_verify)?;
        self.vm.iter().try_for_each(check_vm)?;
        check_hosts(&self.hosts)
    }

    /// `vsphere://` and the BIOS UUID.
    pub(super) fn adopt(&mut self, provider_id: &str) -> Option<()> {
        let uuid = provider_id.strip_prefix("vsphere://")?;
        let is_uuid = uuid.len() == 36 && uuid.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
        self.vm = Some(Line(is_uuid.then(|| uuid.to_ascii_lowercase())?));
        Some(())
    }
}

impl Libvirt {
    pub(super) fn check(&self) -> Result<(), String> {
        let given =
            [&self.ca_file, &self.certificate_file, &self.key_file, &self.known_hosts_file].map(Option::is_some);
        let (needed, cure) = match self.uri.parts().route {
            Route::Socket(_) | Route::Tcp(_) => ([false; 4], "this uri takes no certificate, key or known hosts"),
            Route::Tls(_) => ([true, true, true, false], "TLS takes exactly caFile, certificateFile and keyFile"),
            Route::Ssh { .. } => ([false, false, true, true], "SSH takes exactly keyFile and knownHostsFile"),
        };
        if given != needed {
            return Err(cure.to_owned());
        }
        if self.hosts.len() > 1 || self.hosts.iter().any(|host| host.name.is_some()) {
            return Err("a libvirt daemon has one host: list only its BMC, with no name".to_owned());
        }
        check_vm(&self.vm)?;
        check_hosts(&self.hosts)
    }
}
