//! Reading the events, through changes of leader.

use std::time::Duration;

use anyhow::{Result, bail};
use picket_coordinator::report::Event;
use picket_core::names::Name;
use picket_proto::v1;
use tonic::Streaming;

use super::{Cluster, cause, is_passing};
use crate::ui::{self, Ui};

/// A coordinator that lost its quorum keeps its streams open and says nothing, so a quiet one is left after this.
const QUIET: Duration = Duration::from_secs(3);

pub struct Events {
    request: v1::WatchRequest,
    /// Picked out here, so that the others' events keep `after` from falling out of the history.
    node: Option<Name>,
    stream: Option<Streaming<v1::Event>>,
    /// Whether any coordinator has answered yet. Until one has, a failure is more likely a mistake than an outage.
    began: bool,
    stale: bool,
}

impl Events {
    pub fn new(node: Option<&Name>, after: Option<u64>, follow: bool) -> Self {
        let request = v1::WatchRequest { after, follow, node: String::new() };
        Self { request, node: node.cloned(), stream: None, began: false, stale: false }
    }

    /// `None` after the newest, unless following.
    pub async fn next(&mut self, cluster: &mut Cluster, ui: &Ui) -> Result<Option<Event>> {
        loop {
            let failure = match &mut self.stream {
                Some(stream) => match tokio::time::timeout(QUIET, stream.message()).await {
                    Ok(Ok(Some(event))) => {
                        self.request.after = Some(event.index);
                        if self.node.as_ref().is_some_and(|node| node.as_str() != event.node) {
                            continue;
                        }
                        return Ok(Some(event.into()));
                    }
                    Ok(Ok(None)) if !self.request.follow => return Ok(None),
                    Ok(Err(status)) => Some(status),
                    _ => None,
                },
                None => None,
            };
            if let Some(status) = failure.filter(|status| !is_passing(status)) {
                bail!(cause(&status));
            }
            self.stream = None;
            let (mut client, leads) = match cluster.anyone().await {
                Ok(found) => found,
                Err(error) if self.began && self.request.follow => {
                    self.note_stale(true, ui, format_args!("{error:#}; still trying"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            self.note_stale(!leads, ui, format_args!("no leader has a quorum, so the newest events may be missing"));
            match client.watch(self.request.clone()).await {
                Ok(stream) => (self.stream, self.began) = (Some(stream.into_inner()), true),
                Err(status) if is_passing(&status) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(status) => bail!(cause(&status)),
            }
        }
    }

    fn note_stale(&mut self, stale: bool, ui: &Ui, why: std::fmt::Arguments) {
        if stale && !self.stale {
            ui.warn(why);
        }
        self.stale = stale;
    }
}

/// An event, for people.
pub fn line(event: &Event) -> String {
    let what = event.attributes.values().fold(event.event.clone(), |what, value| format!("{what} ({value})"));
    let who = event.node.as_ref().map_or("cluster".into(), |node| format!("{node}/{}", event.epoch.unwrap_or(0)));
    ui::plain(&format!("{}  {who:<16}  {what:<22}  {}", event.time, event.detail))
}
