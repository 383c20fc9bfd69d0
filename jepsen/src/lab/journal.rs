//! The record of what the machines really did. It is kept as `journal.jsonl` among the logs.

use std::{
    fs::File,
    io::Write,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail};
use serde::Serialize;

use super::{Host, LOGS, lock};
use crate::time::{now, wait_for};

/// Why a boot ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The scenario cut the power.
    PowerCut,
    /// The scenario pressed the reset button.
    Button,
    /// The BMC switched it off, or reset it.
    Bmc,
    Watchdog,
    /// The host reset itself: by `reboot(2)`, or by `reset` on its simulated watchdog.
    Reboot,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    /// Recorded before any service starts.
    Booted {
        id: String,
    },
    /// From this time on, nothing of that boot ran.
    Stopped {
        id: String,
        cause: Cause,
    },
    Hung,
    Resumed,
    WatchdogArmed,
    WatchdogDisarmed,
    /// The timer ran out. [`Event::Stopped`] follows, unless this watchdog never fires.
    WatchdogExpired,
    /// A request reached the BMC: `get power`, `set power 0`, `set power 1`, `set reset 1` or `set shutdown 1`.
    BmcCall {
        call: String,
    },
    /// A service was `started`, `stopped`, `killed`, `frozen` or `thawed`, or it `exited`, with its status.
    Service {
        name: String,
        change: String,
    },
    /// The scenario broke or mended something else.
    Fault {
        what: String,
    },
    Note {
        text: String,
    },
    /// The lab failed at something that it did in the background. This fails the scenario.
    LabError {
        error: String,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    /// On the clock of [`now`].
    pub at: f64,
    /// Empty when it concerns no one host.
    pub host: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone)]
pub struct Journal(Arc<Mutex<(Vec<Record>, File)>>);

impl Journal {
    pub(super) fn create() -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new((Vec::new(), File::create(format!("{LOGS}/journal.jsonl"))?)))))
    }

    pub fn add(&self, host: &str, event: Event) {
        self.add_at(now(), host, event);
    }

    pub(crate) fn add_at(&self, at: f64, host: &str, event: Event) {
        let record = Record { at, host: host.into(), event };
        let (records, file) = &mut *lock(&self.0);
        if !matches!(&record.event, Event::BmcCall { call } if call == "get power") {
            println!("{at:10.3} {host:8} {:?}", record.event);
        }
        // Verdicts rest on the copy in memory, so a full log disk costs only the log.
        let _ = file.write_all(format!("{}\n", serde_json::json!(record)).as_bytes());
        records.insert(records.partition_point(|earlier| earlier.at <= at), record);
    }

    pub(crate) fn fault(&self, host: &str, what: impl Into<String>) {
        self.add(host, Event::Fault { what: what.into() });
    }

    /// For threads that have no caller to tell.
    pub(crate) fn report(&self, host: &str, result: Result<()>) {
        if let Err(error) = result {
            self.add(host, Event::LabError { error: format!("{error:#}") });
        }
    }

    /// Everything so far, oldest first.
    pub fn records(&self) -> Vec<Record> {
        lock(&self.0).0.clone()
    }

    /// The records of `host`, from `since` on, whose event is `wanted`.
    pub fn find(&self, host: &Host, since: f64, wanted: impl Fn(&Event) -> bool) -> Vec<Record> {
        let fits = |record: &&Record| record.host == host.name() && record.at >= since && wanted(&record.event);
        lock(&self.0).0.iter().filter(fits).cloned().collect()
    }

    /// When and why each boot of `host` ended.
    pub fn stops(&self, host: &Host) -> Vec<(f64, Cause)> {
        let stop = |record: Record| match record.event {
            Event::Stopped { cause, .. } => Some((record.at, cause)),
            _ => None,
        };
        self.find(host, 0.0, |_| true).into_iter().filter_map(stop).collect()
    }

    /// Waits for the first stop of `host` from `since` on.
    pub fn wait_for_stop(&self, host: &Host, since: f64) -> Result<(f64, Cause)> {
        wait_for(&format!("{host} to stop"), || Ok(self.stops(host).into_iter().find(|(at, _)| *at >= since)))
    }

    /// Waits for the first boot of `host` from `since` on, and returns its time.
    pub fn wait_for_boot(&self, host: &Host, since: f64) -> Result<f64> {
        let first =
            || self.find(host, since, |event| matches!(event, Event::Booted { .. })).first().map(|boot| boot.at);
        wait_for(&format!("{host} to boot"), || Ok(first().filter(|_| host.is_up())))
    }

    /// No harm: none of `hosts` was ever stopped, other than by the scenario, and no BMC was asked to stop one.
    pub fn check_unharmed<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Result<()> {
        self.check_unharmed_since(hosts, 0.0)
    }

    pub fn check_unharmed_since<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>, since: f64) -> Result<()> {
        let harm = |event: &Event| match event {
            Event::Stopped { cause, .. } => !matches!(cause, Cause::PowerCut | Cause::Button),
            Event::BmcCall { call } => !["get power", "set power 1"].contains(&call.as_str()),
            Event::WatchdogExpired => true,
            _ => false,
        };
        match hosts.into_iter().flat_map(|host| self.find(host, since, harm)).next() {
            Some(Record { at, host, event }) => bail!("no harm is violated: {host} suffered {event:?} at {at:.3}"),
            None => Ok(()),
        }
    }

    pub(crate) fn check_lab(&self) -> Result<()> {
        for Record { host, event, .. } in self.records() {
            if let Event::LabError { error } = event {
                bail!("the lab itself failed on {host}: {error}");
            }
        }
        Ok(())
    }
}
