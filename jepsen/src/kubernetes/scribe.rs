//! Clients that write to every API server for as long as the lab lives, and keep what was acknowledged.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Api, Kubernetes, meta};
use crate::{
    json::items,
    lab::{Host, lock},
    time::{millis, now, secs, wait_for},
};

const RECORDS: &str = "/api/v1/namespaces/scribe/configmaps";

#[derive(Clone)]
struct Acknowledged {
    name: String,
    server: Host,
    sent: f64,
    at: f64,
}

pub struct Scribe {
    api: Api,
    acknowledged: Arc<Mutex<Vec<Acknowledged>>>,
}

impl Kubernetes {
    pub fn start_scribe(&self) -> Result<Scribe> {
        self.api.ensure("/api/v1/namespaces", &json!({"metadata": {"name": "scribe"}}))?;
        let scribe = Scribe { api: self.api.clone(), acknowledged: Arc::default() };
        for server in self.plan.control_plane.clone() {
            let (api, acknowledged) = (self.api.clone(), scribe.acknowledged.clone());
            thread::spawn(move || {
                for name in (0_u64..).map(|number| format!("{server}-{number}")) {
                    let (record, sent) = (json!({"metadata": {"name": name}}), now());
                    if api.call_on(&server, "POST", RECORDS, Some(&record), secs(1)).is_ok() {
                        lock(&acknowledged).push(Acknowledged { name, server: server.clone(), sent, at: now() });
                    }
                    thread::sleep(millis(100));
                }
            });
        }
        Ok(scribe)
    }
}

impl Scribe {
    /// When `server` first acknowledged a write that was sent after `since`.
    pub fn first_write(&self, server: &Host, since: f64) -> Option<f64> {
        let acknowledged = lock(&self.acknowledged);
        acknowledged.iter().find(|write| write.server == *server && write.sent > since).map(|write| write.at)
    }

    pub fn wait_for_write(&self, server: &Host, since: f64) -> Result<f64> {
        wait_for(&format!("the API server of {server} to take a write"), || Ok(self.first_write(server, since)))
    }

    /// Checks that `server` has every write that any has acknowledged, and returns how many those are.
    pub fn check_kept(&self, server: &Host) -> Result<usize> {
        let acknowledged = lock(&self.acknowledged).clone();
        let list =
            wait_for("the writes to be read", || self.api.call_on(server, "GET", RECORDS, None, secs(60)).map(Some))?;
        let kept: BTreeSet<_> = items(&list["items"]).iter().map(|record| meta(record, "name")).collect();
        let lost: Vec<_> = acknowledged.iter().map(|write| &*write.name).filter(|name| !kept.contains(name)).collect();
        ensure!(lost.is_empty(), "{server} lacks acknowledged writes: {lost:?}");
        Ok(acknowledged.len())
    }
}
