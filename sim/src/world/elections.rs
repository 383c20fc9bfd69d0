//! Leader election through Leases. Each host has a daemon that no boot gate holds, and each workload's pod elects too.

use std::{collections::BTreeMap, time::Duration};

use picket_core::{
    release::{leases::Lease, procedure::ApiError},
    time::WallTime,
};

use super::{World, trace};
use crate::Promise;

const DURATION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Elections {
    leases: BTreeMap<String, Record>,
    version: u64,
}

struct Record {
    /// `None` once it is vacated.
    holder: Option<Elector>,
    version: u64,
    acquired: WallTime,
    renewed: Duration,
}

/// A process in one boot of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Elector {
    machine: usize,
    boot: usize,
    /// Its pod's UID and workload.
    pod: Option<(usize, usize)>,
}

impl Elector {
    /// It does not tell one boot, or one pod of a workload, from the next.
    fn host_name(self) -> String {
        self.pod.map_or(format!("n{}", self.machine), |(_, workload)| format!("workload-{workload}"))
    }
}

impl World {
    fn electors(&self, machine: usize) -> Vec<Elector> {
        let Some(boot) = &self.machines[machine].boot else { return Vec::new() };
        let pods = boot.writers.iter().copied().map(Some).chain([None]);
        pods.map(|pod| Elector { machine, boot: boot.id, pod }).collect()
    }

    /// Each holder renews, and each other takes its Lease if that is vacant or has expired.
    pub fn hold_elections(&mut self) {
        let time = self.wall_time();
        let connected = (0..self.machines.len()).filter(|&m| self.reaches_api(m));
        for elector in connected.flat_map(|m| self.electors(m)).collect::<Vec<_>>() {
            let Elections { leases, version } = &mut self.kubernetes.elections;
            let is_taken = |record: &Record| {
                record.holder.is_some_and(|holder| holder != elector) && self.now < record.renewed + DURATION
            };
            if !leases.get(&elector.host_name()).is_some_and(is_taken) {
                *version += 1;
                let own = leases.get(&elector.host_name()).filter(|record| record.holder == Some(elector));
                let acquired = own.map_or(time, |record| record.acquired);
                let record = Record { holder: Some(elector), version: *version, acquired, renewed: self.now };
                leases.insert(elector.host_name(), record);
            }
        }
    }

    pub fn leases(&self) -> Vec<Lease> {
        let view = |(name, record): (&String, &Record)| Lease {
            namespace: "default".into(),
            name: name.clone(),
            version: record.version.to_string(),
            holder: record.holder.map(|holder| format!("{}_unique", holder.host_name())).unwrap_or_default(),
            acquired: Some(record.acquired),
            duration: Some(DURATION),
            owned: false,
        };
        self.kubernetes.elections.leases.iter().map(view).collect()
    }

    pub fn vacate_lease(&mut self, lease: &Lease) -> Result<(), ApiError> {
        let Elections { leases, version } = &mut self.kubernetes.elections;
        let record = leases.get_mut(&lease.name).filter(|record| record.version.to_string() == lease.version);
        let record = record.ok_or(ApiError::Changed)?;
        *version += 1;
        record.version = *version;
        let Some(holder) = record.holder.take() else { return Ok(()) };
        trace!(self, "Picket vacates the Lease of {holder:?}");
        self.reached(if holder.pod.is_some() { "a pod's Lease is vacated" } else { "a host's Lease is vacated" });
        if self.electors(holder.machine).contains(&holder) {
            self.violate(Promise::OneWriter, format!("the Lease {} is vacated while {holder:?} leads", lease.name));
        }
        Ok(())
    }
}
