//! What the hypervisors' drivers share: a virtual machine is read from its host, or else from that host's BMC.

mod hosts;
pub mod libvirt;
pub mod proxmox;
pub mod vsphere;

use std::time::Duration;

use picket_core::{
    power::{Identity, Power, Switch},
    proof::host::{self, Memory as VmMemory, Placement, Recovery, Wait},
};
use picket_spec::Device;

use self::hosts::{Bmcs, HostBmc};
use crate::{
    Description, Drivers, Purpose,
    call::Call,
    driver::{Driver, Fault, Found, Kind, Memory, Observation, Pace},
};

/// What is remembered of hypervisors from one call to the next.
#[derive(Default)]
pub struct Hypervisors {
    pub proxmox: proxmox::Clusters,
    pub vsphere: vsphere::Servers,
    bmcs: Bmcs,
    /// For each machine on a host that is in no cluster, that host's last word. Nobody else can speak for it.
    last_words: Memory<(Host, VmMemory)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// Of its hardware, where the hypervisor tells that.
    pub identity: Identity,
    /// It is in no cluster, so nothing takes its machines elsewhere.
    pub is_lone: bool,
}

pub enum Sight {
    /// From the machine's own host.
    Answered(Host, Observation),
    /// From a cluster that has lost touch with that host.
    Stranded { host: Host, memory: VmMemory, recovery: Recovery },
}

#[async_trait::async_trait]
pub trait Hypervisor: Send {
    async fn look(&mut self) -> Result<Sight, Fault>;

    /// Comes only after a look. It goes to the machine, and never to its host.
    async fn command(&mut self, switch: Switch) -> Result<(), Fault>;

    /// As [`Driver::failure`].
    async fn failure(&mut self) -> Option<Fault> {
        None
    }

    /// Every machine that the account can see.
    async fn list(&mut self) -> Result<Vec<Found>, Fault>;

    /// The hypervisor's own product and version. Comes only after a look.
    async fn describe(&mut self) -> Result<Description, Fault>;

    async fn close(&mut self) {}

    /// Whether an "off" for a stranded machine keeps the hypervisor's HA from starting it elsewhere.
    fn can_stop_recovery(&self) -> bool {
        false
    }
}

pub struct Machine<'a> {
    hypervisor: Box<dyn Hypervisor + 'a>,
    device: &'a Device,
    drivers: &'a Drivers,
    call: &'a Call<'a>,
}

impl<'a> Machine<'a> {
    pub fn new(hypervisor: impl Hypervisor + 'a, device: &'a Device, drivers: &'a Drivers, call: &'a Call<'a>) -> Self {
        Self { hypervisor: Box::new(hypervisor), device, drivers, call }
    }

    fn bmc_of(&self, host: &Host) -> Option<HostBmc<'a>> {
        HostBmc::of(host, self.device, self.drivers)
    }

    /// A lone host that does not answer is taken at its last word.
    async fn look(&mut self) -> Result<Sight, Fault> {
        let (last_words, key) = (&self.drivers.0.hypervisors.last_words, self.device.to_string());
        let outcome = self.hypervisor.look().await;
        match &outcome {
            Ok(Sight::Answered(host, seen)) if host.is_lone && self.bmc_of(host).is_some() => {
                let is_settled = matches!(seen.power, Power::On | Power::Off);
                last_words.set(&key, (host.clone(), if is_settled { VmMemory::OnHost } else { VmMemory::Saved }));
            }
            Err(fault) if fault.kind == Kind::Unreachable => {
                if let Some((host, memory)) = last_words.get(&key) {
                    return Ok(Sight::Stranded { host, memory, recovery: Recovery::None });
                }
            }
            _ => drop(last_words.lock().remove(&key)),
        }
        outcome
    }

    async fn require_host_off(&mut self, host: &Host, before: Placement) -> Result<(), Wait> {
        before.require_held()?;
        let bmc = self.bmc_of(host).ok_or_else(|| before.without_bmc())?;
        let reading = bmc.read(self.call.purpose, self.call.end).await.map_err(Wait::Unread)?;
        // A second look can take seconds, and only an "off" needs one.
        let mut after = None;
        if reading.power == Power::Off
            && let Ok(Sight::Stranded { host, memory, recovery }) = self.look().await
        {
            after = Some(Placement { host: host.name, memory, recovery });
        }
        host::require_off(&before, bmc.record(), &reading, after.as_ref())
    }
}

#[async_trait::async_trait]
impl Driver for Machine<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let (host, placement) = match self.look().await? {
            Sight::Answered(host, seen) => {
                if let Some(bmc) = self.bmc_of(&host).filter(|_| self.call.purpose == Purpose::Routine) {
                    bmc.check(self.call).await;
                }
                return Ok(seen);
            }
            Sight::Stranded { host, memory, recovery } => {
                let placement = Placement { host: host.name.clone(), memory, recovery };
                (host, placement)
            }
        };
        let lost = format!("its host {} does not answer", self.call.quote(&host.name));
        let power = match self.require_host_off(&host, placement).await {
            Ok(()) => Power::Off,
            Err(Wait::Restartable) if self.hypervisor.can_stop_recovery() => {
                Power::Other(format!("to be restarted by HA, since {lost}"))
            }
            // Asking again at once would only wear the BMC out.
            Err(wait) => return Err(Fault::refused(format!("{lost}, and {wait}"))),
        };
        Ok(Observation::new(power, Identity::default()))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        self.hypervisor.command(switch).await
    }

    async fn failure(&mut self) -> Option<Fault> {
        self.hypervisor.failure().await
    }

    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        self.hypervisor.list().await
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        self.hypervisor.describe().await
    }

    async fn close(&mut self) {
        self.hypervisor.close().await;
    }

    fn pace(&self) -> Pace {
        // A hypervisor knows its own processes, so its first "off" counts. A host's BMC is confirmed as any other.
        Pace { repeat: Duration::from_secs(30), confirm: None, ..Pace::BRISK }
    }
}

fn uuid_identity(uuid: Option<&str>) -> Identity {
    Identity { uuid: uuid.map(str::to_owned), ..Identity::default() }
}
