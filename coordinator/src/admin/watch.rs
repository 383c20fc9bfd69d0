//! The stream of committed events. A slow reader costs nothing: it only falls behind in the history.

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use picket_core::{
    names::Name,
    state::{Event, Kind},
};
use picket_proto::{tls::Peer, v1};
use tonic::Status;

use crate::{engine::Engine, report::wire_event};

const BATCH: usize = 256;

pub fn events(
    engine: Engine,
    peer: Peer,
    node: Option<Name>,
    after: Option<u64>,
    follow: bool,
) -> BoxStream<'static, Result<v1::Event, Status>> {
    let next = move |(engine, peer, after): (Engine, Peer, Option<u64>)| async move {
        let mut applied = engine.applied();
        loop {
            engine.accept(&peer)?;
            let batch: Vec<Event> =
                engine.read(|me, _| me.state.history.after(after.unwrap_or(0)).take(BATCH).cloned().collect());
            if let (Some(first), Some(last)) = (batch.first(), batch.last()) {
                // A restore jumps ahead, and says so with its own event.
                if let Some(after) = after.filter(|&after| first.index != after + 1 && first.kind != Kind::Restored) {
                    let why = format!("the events after {after} are no longer kept; the oldest is {}", first.index);
                    return Err(Status::out_of_range(why));
                }
                let after = Some(last.index);
                return Ok(Some((batch, (engine, peer, after))));
            }
            if !follow || applied.changed().await.is_err() {
                return Ok(None);
            }
        }
    };
    let wanted = move |batch: Vec<Event>| {
        let wanted = batch.iter().filter(|event| node.is_none() || event.node == node);
        stream::iter(wanted.map(|event| Ok(wire_event(event))).collect::<Vec<_>>())
    };
    stream::try_unfold((engine, peer, after), next).map_ok(wanted).try_flatten().boxed()
}
