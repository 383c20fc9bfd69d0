//! What `status`, `explain` and `doctor` say. These types are their JSON, which programs rely on: fields may be added,
//! and none may be renamed or dropped.

pub mod doctor;
pub mod dossier;
pub mod explain;
mod forced_detach;
pub mod forecast;
mod grounds;
mod node;
pub mod pair;
pub mod status;
pub mod timings;
pub mod words;

use std::{collections::BTreeMap, time::Duration};

use picket_core::{state, time::WallTime};
use picket_proto::v1;
use serde::{Deserialize, Serialize};

/// The largest answer that a client must take: the status of 50,000 nodes fits.
pub const MAX_DOCUMENT: usize = 64 << 20;

/// One line of `picket events`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: String,
    pub node: Option<String>,
    pub epoch: Option<u64>,
    pub event: String,
    #[serde(flatten)]
    pub attributes: BTreeMap<String, String>,
    pub detail: String,
    pub index: u64,
}

pub fn wire_event(event: &state::Event) -> v1::Event {
    v1::Event {
        index: event.index,
        time: event.time.0,
        node: event.node.as_ref().map(ToString::to_string).unwrap_or_default(),
        epoch: event.epoch.map(|epoch| epoch.0),
        event: event.kind.name().into(),
        attributes: event.kind.key().map(String::from).zip(event.value.clone()).into_iter().collect(),
        detail: event.detail.clone(),
    }
}

impl From<v1::Event> for Event {
    fn from(event: v1::Event) -> Self {
        let v1::Event { index, time, node, epoch, event, attributes, detail } = event;
        let node = Some(node).filter(|node| !node.is_empty());
        Self { time: timestamp(WallTime(time)), node, epoch, event, attributes, detail, index }
    }
}

/// RFC 3339, in UTC, to the millisecond.
pub fn timestamp(time: WallTime) -> String {
    let time = i64::try_from(time.0).ok().and_then(|time| jiff::Timestamp::from_millisecond(time).ok());
    format!("{:.3}", time.unwrap_or(jiff::Timestamp::MAX))
}

/// The word that the JSON has for a value.
pub fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}
