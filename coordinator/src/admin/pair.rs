//! An admin's orders, where they are about a pair.

use picket_core::{message::Member, pair::Errand};
use picket_proto::v1;
use picket_spec::{Etcd, Spec};
use tonic::Status;

use super::{
    orders::{receipt, target},
    refused,
};
use crate::engine::Engine;

/// An operator's word that the peer is off, which lets this box go on alone.
pub async fn confirm(
    engine: &Engine,
    request: v1::NodeRequest,
    by: String,
    no_quorum: Status,
) -> Result<v1::Receipt, Status> {
    if engine.read(|me, _| me.state.cluster.pair.is_none()) {
        return Err(no_quorum);
    }
    let (node, epoch) = target(engine, &request)?;
    let receipt = receipt(engine, Some(epoch));
    let warrant = engine.pairing(|pairing, scene| pairing.confirmation(scene, &node, by)).ok_or(no_quorum)?;
    let outcome = engine.go_alone(warrant.map_err(refused)?).await;
    outcome.map_err(|error| Status::unknown(format!("{error:#}")))?.map_err(refused)?;
    Ok(receipt)
}

/// What would keep the coordinators from being the pair that this spec asks for. `doctor` says the rest once it is in force.
pub async fn lacks(engine: &Engine, spec: &Spec) -> Vec<String> {
    let Some(wish) = &spec.pair else { return Vec::new() };
    let mut lacks = Vec::new();
    engine.read(|me, _| {
        let (state, voters) = (&me.state, &me.state.cluster.members);
        let host =
            |voter: &Member| state.nodes.iter().find(|(name, node)| !node.is_retired() && node.hosts(name, voter));
        let mut boxes: Vec<_> =
            state.cluster.pair.iter().flat_map(|pair| pair.halves()).map(|half| &half.node).collect();
        if boxes.is_empty() {
            if voters.len() != 2 {
                return lacks
                    .push(format!("a pair is two coordinators that vote, and this cluster has {}", voters.len()));
            }
            for voter in voters {
                match host(voter) {
                    Some((name, _)) => boxes.push(name),
                    None => lacks.push(format!("no admitted node is known to host the coordinator {}", voter.name)),
                }
            }
        }
        let unwired = boxes.iter().filter(|name| spec.levels(name).is_empty());
        lacks.extend(unwired.map(|name| format!("the spec gives {name} no power device")));
        let stranger = wish.preferred.as_ref().filter(|name| boxes.len() == 2 && !boxes.contains(name));
        lacks.extend(stranger.map(|name| format!("pair.preferred is {name}, which hosts no coordinator")));
    });
    if wish.etcd != Etcd::None && lacks.is_empty() {
        let checked = engine.ask_etcd(wish.etcd, Errand::Check).await;
        lacks
            .extend(checked.err().map(|why| format!("the etcd beside {} could not go on alone: {why}", engine.name())));
    }
    lacks
}
