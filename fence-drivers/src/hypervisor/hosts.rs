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
}

impl Default for Bmcs {
    fn default() -> Self {
        Self { began: Instant::now(), records: Memory::default() }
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
        let (Bmcs { began, records }, now) = (self.bmcs(), Instant::now());
        if records.get(&self.key).is_some_and(|(_, at)| now < at + CHECK_EVERY) {
            return;
        }
        records.set(&self.key, (self.record(), now));
        let patience = CHECK_TIMEOUT.min(call.end.saturating_duration_since(now) / 2);
        let fault = match self.read(Purpose::Routine, now + patience).await {
            Err(cause) => cause,
            Ok(reading) => match self.record().after(&reading, began.elapsed()) {
                BmcRecord::SeenOn => return records.set(&self.key, (BmcRecord::SeenOn, now)),
                record => {
                    records.set(&self.key, (record, now));
                    format!("{} is not on while its host answers, or reports another machine", self.level)
                }
            },
        };
        tracing::warn!("a dead host's machines may not be proved by its BMC: {fault}");
    }
}
