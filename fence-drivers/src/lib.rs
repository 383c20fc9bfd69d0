//! Reads and switches power, with a module for each kind of device.
//!
//! A driver only observes and commands. The rules that make a proof of it (identity first, read back, nothing sent
//! after the deadline) are in `switching`, `confirmation` and `call`, and are the same for every driver.

mod agent;
mod call;

mod cloud;
mod confirmation;
mod description;
mod discovery;
mod driver;
mod http;
mod hypervisor;
mod identity;
mod ipmi;
mod logins;
mod redfish;
mod secrets;
mod snmp;
mod switching;

use std::{path::PathBuf, sync::Arc, time::Duration};

use picket_core::power::{Identity, Instance, PowerError, Reading, Switch, SwitchError};
use picket_spec::{Device, Level, device::Host};
use tokio::time::Instant;

pub use crate::{
    agent::{is_known_agent, why_agent_is_refused, why_options_are_refused},
    description::Description,
    driver::Found,
};
use crate::{
    call::Call,
    driver::{Driver, Fault},
    hypervisor::{Hypervisors, Machine, libvirt, proxmox, vsphere},
    secrets::Secrets,
    switching::Target,
};

/// Only a fence agent's `metadata` takes any time.
const VALIDATE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a device is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A decision waits for it. It is tried again while the device is busy.
    Fence,
    /// A standing check. It is tried once, and leaves a cloud's quota to fences.
    Routine,
}

/// Every kind of device. Clones share what has been learnt: IPMI suites, agents' metadata, refused logins,
/// tokens and throttling.
///
/// Dropping the future of a call ends it: its session is closed and its fence agent killed. A command that was sent
/// may still land until the deadline.
#[derive(Clone)]
pub struct Drivers(Arc<Shared>);

struct Shared {
    secrets: Secrets,
    agents: agent::Agents,
    outages: confirmation::Outages,
    logins: logins::Logins,
    ipmi: ipmi::Suites,
    redfish: redfish::Services,
    hypervisors: Hypervisors,

    clouds: cloud::Clouds,
}

impl Drivers {
    /// A level that needs a folder which is not given fails with an error that names the flag.
    pub fn new(secrets_dir: Option<PathBuf>, agents_dir: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared {
            secrets: Secrets::new(secrets_dir),
            agents: agent::Agents::new(agents_dir),
            outages: Default::default(),
            logins: Default::default(),
            ipmi: Default::default(),
            redfish: Default::default(),
            hypervisors: Default::default(),

            clouds: Default::default(),
        }))
    }

    /// Reads a resolved level, and compares its identity with `expected`. Sends no command. An "off" has been
    /// confirmed, which can take seconds.
    pub async fn read(
        &self,
        level: &Level,
        expected: &Identity,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, PowerError> {
        let call = Call::new(&self.0.secrets, purpose, None, deadline);
        let mut targets = self.targets(level, &call).await.map_err(|cause| call.error(cause))?;
        let result = switching::read(&mut targets, expected, &call).await;
        switching::close(&mut targets).await;
        result.map_err(|cause| call.error(cause))
    }

    /// Switches a resolved level, unless its identity contradicts `expected`, and succeeds only once it has read the
    /// new state back: from every device in one round. A level that is in that state already gets no command.
    ///
    /// No command goes to another machine than `instance`. Success with [`Switch::Replace`] proves nothing about power,
    /// since an instance that cannot be found, or whose name another has, counts as replaced.
    pub async fn switch(
        &self,
        level: &Level,
        switch: Switch,
        expected: &Identity,
        instance: &Instance,
        deadline: Instant,
    ) -> Result<(), SwitchError> {
        let call = Call::new(&self.0.secrets, Purpose::Fence, Some(switch), deadline);
        if switch == Switch::Replace && !level.can_replace() {
            return Err(call.error(format!("{level}: only a cloud instance can be replaced")).into());
        }
        let mut targets = self.targets(level, &call).await.map_err(|cause| call.error(cause))?;
        let result = switching::switch(&mut targets, switch, expected, instance, &call).await;
        switching::close(&mut targets).await;
        result.map_err(|cause| SwitchError { error: call.error(cause), accepted: switching::accepted(&targets) })
    }

    /// Checks all that can be checked with no call to the device. The level need not be resolved, but a secret whose
    /// name still holds `{node}` is then passed over.
    pub async fn validate(&self, level: &Level) -> Result<(), String> {
        let call = Call::for_validation(&self.0.secrets, Instant::now() + VALIDATE_TIMEOUT);
        let bmcs: Vec<_> = level.devices().iter().flat_map(Device::hosts).filter_map(Host::bmc).collect();
        for device in level.devices().iter().chain(bmcs.iter().flat_map(Level::devices)) {
            self.prepare(device, &call).await.map_err(|fault| format!("{device}: {fault}"))?;
        }
        Ok(())
    }

    async fn targets<'a>(&'a self, level: &'a Level, call: &'a Call<'a>) -> Result<Vec<Target<'a>>, String> {
        let mut targets = Vec::new();
        for device in level.devices() {
            let key = device.to_string();
            if device.needs_provider_id() {
                return Err(format!("{key}: no instance is known: name it in the spec, or give the Node a providerID"));
            }
            let driver = call.bounded(self.guarded(device, call)).await.map_err(|fault| format!("{key}: {fault}"))?;
            targets.push(Target::new(key, driver, &self.0.outages, call));
        }
        Ok(targets)
    }

    /// A device's driver, kept from repeating a login that was refused.
    async fn guarded<'a>(&'a self, device: &'a Device, call: &'a Call<'a>) -> Result<Box<dyn Driver + 'a>, Fault> {
        let login = self.0.logins.of(device, &self.0.secrets).await;
        // Its errors come first: they say more of what is wrong.
        let driver = self.prepare(device, call).await?;
        Ok(match login? {
            Some(login) => login.guard(driver, call.purpose),
            None => driver,
        })
    }

    /// Reads a device's secrets and checks its settings. Nothing is sent to it.
    async fn prepare<'a>(&'a self, device: &'a Device, call: &'a Call<'a>) -> Result<Box<dyn Driver + 'a>, Fault> {
        Ok(match device {
            Device::Ipmi(spec) => Box::new(ipmi::Bmc::prepare(spec, &self.0.ipmi, call).await?),
            Device::Agent(spec) => Box::new(self.0.agents.prepare(spec, call).await?),
            Device::Redfish(spec) => Box::new(redfish::Bmc::prepare(spec, &self.0.redfish, call).await?),
            Device::Snmp(spec) => Box::new(snmp::Strip::prepare(spec, call).await?),
            Device::Proxmox(spec) => {
                let api = proxmox::Api::prepare(spec, &self.0.hypervisors.proxmox, call).await?;
                Box::new(Machine::new(api, device, self, call))
            }
            Device::Vsphere(spec) => {
                let api = vsphere::Api::prepare(spec, &self.0.hypervisors.vsphere, call).await?;
                Box::new(Machine::new(api, device, self, call))
            }
            Device::Libvirt(spec) => {
                Box::new(Machine::new(libvirt::Daemon::prepare(spec, call).await?, device, self, call))
            }
            Device::Hetzner(spec) => Box::new(cloud::hetzner::Server::prepare(spec, &self.0.clouds, call).await?),
            #[cfg(feature = "aws")]
            Device::Aws(spec) => Box::new(cloud::aws::Instance::prepare(spec, &self.0.clouds, call).await?),
            #[cfg(feature = "azure")]
            Device::Azure(spec) => Box::new(cloud::azure::Machine::prepare(spec, &self.0.clouds, call).await?),
            #[cfg(feature = "gce")]
            Device::Gce(spec) => Box::new(cloud::gce::Instance::prepare(spec, &self.0.clouds, call).await?),
            #[cfg(not(all(feature = "aws", feature = "azure", feature = "gce")))]
            _ => return Err(Fault::refused("this build leaves that cloud out: build Picket with its cargo feature")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cloud_is_refused_exactly_if_it_is_compiled_out() {
        for (cloud, built) in
            [("aws", cfg!(feature = "aws")), ("azure", cfg!(feature = "azure")), ("gce", cfg!(feature = "gce"))]
        {
            let level = serde_json::from_value(serde_json::json!({cloud: {}})).unwrap();
            match Drivers::new(None, None).validate(&level).await {
                Ok(()) => assert!(built),
                Err(why) => assert!(!built && why.starts_with(cloud) && why.contains("cargo feature"), "{why}"),
            }
        }
    }
}
