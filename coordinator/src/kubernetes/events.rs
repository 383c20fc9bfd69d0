//! The history of each fence, as Events on its Node.

use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use picket_core::state::{Event, Kind, State};

use super::{MANAGER, Pace, Reign, nodes::Nodes, settle, time};

/// Where Kubernetes keeps the Events of objects that have no namespace.
const NAMESPACE: &str = "default";
/// The API server drops an Event after an hour, so an older one is not worth writing.
const KEPT_MILLISECONDS: u64 = 3_600_000;
/// The most that are caught up with after an outage, a restore or a change of leader.
const BACKLOG: usize = 500;

/// It never returns.
pub(super) async fn publish(reign: &Reign, client: &Client, nodes: &Nodes) {
    let events = Api::<core::Event>::namespaced(client.clone(), NAMESPACE);
    let mut pace = Pace::new("write Events", reign);
    let (mut written, mut lists) = (0, 0);
    loop {
        let (current, lists_now) = {
            let known = nodes.known();
            (known.current, known.lists)
        };
        // An Event's name comes from its index, so writing one again does no harm.
        if std::mem::replace(&mut lists, lists_now) != lists_now {
            written = 0;
        }
        let pass = async {
            for (index, event) in reign.glance(|state| if current { due(state, written) } else { Vec::new() }) {
                settle(events.create(&PostParams::default(), &event).await)?;
                written = index;
            }
            Ok(())
        };
        pace.after(pass.await, &nodes.relisted).await;
    }
}

/// Committed entries stay true whoever leads, so these need no ReadIndex.
fn due(state: &State, written: u64) -> Vec<(u64, core::Event)> {
    let since = picket_proto::clock::wall_now().0.saturating_sub(KEPT_MILLISECONDS);
    let recent = state.history.after(written).rev().take_while(|event| event.time.0 >= since);
    let mut due: Vec<_> =
        recent.filter_map(|event| Some((event.index, translate(state, event)?))).take(BACKLOG).collect();
    due.reverse();
    due
}

fn translate(state: &State, event: &Event) -> Option<core::Event> {
    let kind = match event.kind {
        Kind::Held | Kind::Condemned | Kind::PoweringOff | Kind::PowerFailed => "Warning",
        Kind::Fenced | Kind::Alarm | Kind::LeftOff | Kind::LatePods | Kind::SharedIdentity => "Warning",
        Kind::Confirmed | Kind::Releasing | Kind::Released | Kind::PoweredOn | Kind::Replaced | Kind::Lifted => {
            "Normal"
        }
        _ => return None,
    };
    let (node, at) = (event.node.as_ref()?.to_string(), time(event.time));
    Some(core::Event {
        metadata: ObjectMeta {
            name: Some(format!("picket.{}.{:012}", state.cluster.id?, event.index)),
            ..ObjectMeta::default()
        },
        // As in a kubelet's Events, the name stands for the UID. `kubectl describe node` looks for that.
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.clone()),
            uid: Some(node),
            ..ObjectReference::default()
        },
        type_: Some(kind.into()),
        reason: Some(event.kind.name().split('-').map(capitalised).collect()),
        message: Some(format!("epoch {}: {}", event.epoch?, event.detail)),
        source: Some(EventSource { component: Some(MANAGER.into()), host: None }),
        reporting_component: Some(MANAGER.into()),
        count: Some(1),
        first_timestamp: Some(at.clone()),
        last_timestamp: Some(at),
        ..core::Event::default()
    })
}

fn capitalised(word: &str) -> String {
    word.chars().take(1).map(|first| first.to_ascii_uppercase()).chain(word.chars().skip(1)).collect()
}
