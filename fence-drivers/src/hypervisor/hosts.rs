//! The BMCs of a hypervisor's hosts. They are only ever read: one host carries many machines.

use std::time::Duration;

use picket_core::{
    power::{Identity, Reading},
    proof::host::BmcRecord,
};
use picket_spec::{Device, Level};
use tokio::time::Instant;

use super::Host;
use crate::{Drivers, Purpose, call::Call, driver::Memory};

/// However many machines a host carries, their standing checks read its BMC only this often.
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// The longest that a BMC holds up the reading of a machine whose host answers.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Bmcs {
    began: Instant,
    /// By host and BMC, with the time of the last check.
    records: Memory<(BmcRecord, Instant)>,
    /// By BMC, what its last check found wrong.
    faults: Memory<String>,
}

impl Default for Bmcs {
    fn default() -> Self {
        Self { began: Instant::now(), records: Memory::default(), faults: Memory::default() }
    }
}

impl Drivers {
    /// What routine readings found wrong with the BMCs under a level's `hosts`. The level itself works without them.
    pub fn host_faults(&self, level: &Level) -> Option<String> {
        let bmcs = level.devices().iter().flat_map(Device::hosts).filter_map(|host| host.bmc());
        let faults: Vec<_> = bmcs.filter_map(|bmc| self.0.hypervisors.bmcs.faults.get(&bmc.to_string())).collect();
        (!faults.is_empty()).then(|| format!("a dead host would not prove its machines: {}", faults.join("; ")))
    }
}

pub struct HostBmc<'a> {
    key: String,
    level: Level,
    identity: Identity,
    drivers: &'a Drivers,
}

impl<'a> HostBmc<'a> {
    pub fn of(host: &Host, device: &Device, drivers: &'a Drivers) -> Option<Self> {
        let is_named = |name: &str| name.eq_ignore_ascii_case(&host.name);
        let level = device.hosts().iter().find(|given| given.name.as_deref().map_or(host.is_lone, is_named))?.bmc()?;
        Some(Self { key: format!("{} {level}", host.name), level, identity: host.identity.clone(), drivers })
    }

    fn bmcs(&self) -> &Bmcs {
        &self.drivers.0.hypervisors.bmcs
    }

    pub fn record(&self) -> BmcRecord {
        self.bmcs().records.get(&self.key).map(|(record, _)| record).unwrap_or_default()
    }

    pub async fn read(&self, purpose: Purpose, end: Instant) -> Result<Reading, String> {
        let deadline = end.min(Instant::now() + self.level.timeout());
        self.drivers.read(&self.level, &self.identity, purpose, deadline).await.map_err(|error| error.cause)
    }

    /// Learns, while the host answers, whether this BMC is its own. A faulty one must not keep a machine from being
    /// fenced in the usual way, so it earns only a warning.
    pub async fn check(&self, call: &Call<'_>) {
        let (Bmcs { began, records, faults }, now) = (self.bmcs(), Instant::now());
        if records.get(&self.key).is_some_and(|(_, at)| now < at + CHECK_EVERY) {
            return;
        }
        records.set(&self.key, (self.record(), now));
        let patience = CHECK_TIMEOUT.min(call.end.saturating_duration_since(now) / 2);
        let reading = self.read(Purpose::Routine, now + patience).await;
        let record = reading.as_ref().map_or(self.record(), |reading| self.record().after(reading, began.elapsed()));
        records.set(&self.key, (record, now));
        let bmc = self.level.to_string();
        let fault = match (reading, record) {
            (Err(cause), _) => cause,
            (Ok(_), BmcRecord::SeenOn) => return drop(faults.lock().remove(&bmc)),
            (Ok(_), _) => format!("{bmc} is not on while its host answers, or reports another machine"),
        };
        tracing::warn!("a dead host would not prove its machines: {fault}");
        faults.set(&bmc, fault);
    }
}
