//! An admin's orders. Each is checked here for what only the leader can know, and then by the log.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use picket_core::{
    names::{Epoch, Name},
    spec::{Level, Spec},
    state::{Change, Command, Phase, Refusal},
};
use picket_proto::{clock, v1};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{name, optional_name, refused};
use crate::engine::Engine;

/// A pause always ends: one that is forgotten would leave the cluster unprotected for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 86_400);
/// How long armed agents get to take terms without a coordinator that is to be removed.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(20);

fn receipt(engine: &Engine, epoch: Option<Epoch>) -> v1::Receipt {
    v1::Receipt { epoch: epoch.map(|epoch| epoch.0), after: engine.read(|me, _| me.state.history.last()) }
}

/// An order is about one incarnation, and must not fall on the next.
fn target(engine: &Engine, request: &v1::NodeRequest) -> Result<(Name, Epoch), Status> {
    let node = name(&request.node)?;
    let epoch = engine.read(|me, _| me.state.node(&node).map(|node| node.current.epoch)).map_err(refused)?;
    if request.epoch.is_some_and(|meant| meant != epoch.0) {
        return Err(Status::failed_precondition(format!("{node} has booted again, and is now in epoch {epoch}")));
    }
    Ok((node, epoch))
}

pub async fn apply(engine: &Engine, request: v1::ApplyRequest, by: String) -> Result<v1::Applied, Status> {
    let parse = tokio::task::spawn_blocking(move || Spec::parse(&request.spec)).await;
    let spec = parse.map_err(|error| Status::internal(error.to_string()))?;
    let spec = spec.map_err(|error| Status::invalid_argument(error.to_string()))?;
    let ours = &engine.credentials().identity().cluster;
    if let Some(theirs) = spec.cluster.as_ref().filter(|theirs| *theirs != ours) {
        let why = format!("cluster: the spec is for {theirs}, and this is {ours}; check the file and the bundle");
        return Err(Status::invalid_argument(why));
    }
    validate_devices(engine, &spec).await?;
    let old = engine.read(|me, _| me.state.spec.clone());
    let applied = v1::Applied { before: old.resolved_yaml(), after: spec.resolved_yaml(), changed: old != spec };
    if applied.changed && !request.dry_run {
        engine.command(Command::Apply { spec: Box::new(spec), by }).await?;
    }
    Ok(applied)
}

/// A missing program or secret must show now, and not in the middle of a failure.
async fn validate_devices(engine: &Engine, spec: &Spec) -> Result<(), Status> {
    let mut names: Vec<Name> = engine.read(|me, _| {
        me.state.nodes.iter().filter(|(_, node)| !node.is_retired()).map(|(name, _)| name.clone()).collect()
    });
    names.extend(spec.listed().cloned());
    names.sort();
    names.dedup();
    let of_node = |name: &Name| {
        let place = format!("nodes.{name}");
        spec.levels(name).into_iter().map(move |level| (place.clone(), level))
    };
    let defaults = spec.default_levels().iter().map(|level| ("defaults".to_owned(), level.clone()));
    let levels: Vec<(String, Level)> = defaults.chain(names.iter().flat_map(of_node)).collect();
    let validate = |(place, level): (String, Level)| async move {
        engine.drivers().validate(&level).await.map_err(|why| format!("{place}.fence, on {}: {why}", engine.name()))
    };
    let mut results = stream::iter(levels).map(validate).buffered(8);
    while let Some(result) = results.next().await {
        result.map_err(Status::invalid_argument)?;
    }
    Ok(())
}

/// Asking again for an incarnation that is already condemned succeeds.
pub async fn fence(engine: &Engine, request: v1::FenceRequest, by: String) -> Result<v1::Receipt, Status> {
    let (node, epoch) = target(engine, &request.target.unwrap_or_default())?;
    let receipt = receipt(engine, Some(epoch));
    let condemned = || {
        let is = |it: &picket_core::state::Incarnation| it.epoch == epoch && it.phase > Phase::Admitted;
        engine.read(|me, _| me.state.nodes.get(&node).is_some_and(|node| node.incarnations().any(is)))
    };
    if condemned() {
        return Ok(receipt);
    }
    let outcome = engine.commit(|me, leader| match me.state.node(&node)?.current.epoch == epoch {
        true => Ok(leader.request(me, &node, by.clone(), request.force, clock::now())),
        false => Err(Refusal::Stale),
    });
    match outcome.await {
        Err(error) if !condemned() => Err(error.into()),
        _ => Ok(receipt),
    }
}

/// A machine that is heard after the operator spoke is not off, whatever the operator believes.
pub async fn confirm(engine: &Engine, mut wanted: v1::NodeRequest, by: String) -> Result<v1::Receipt, Status> {
    let (node, epoch) = target(engine, &wanted)?;
    let listen = engine.read(|me, _| me.state.spec.timing.heartbeat * 2);
    let recently = || {
        engine.read(|me, leader| {
            let Some((node, leader)) = me.state.nodes.get(&node).zip(leader) else { return false };
            let vouched_for = node.incarnations().find(|it| it.halted).unwrap_or(&node.current);
            leader.is_heard(me, vouched_for, listen, clock::now())
        })
    };
    if recently() {
        // What the others have heard is up to a heartbeat old.
        sleep(listen * 2).await;
        if recently() {
            let why =
                format!("{node} is still sending heartbeats, so it is not off; switch it off, or use `picket fence`");
            return Err(Status::failed_precondition(why));
        }
    }
    wanted.epoch = Some(epoch.0);
    change(engine, wanted, Change::Confirm { by }).await
}

pub async fn change(engine: &Engine, request: v1::NodeRequest, change: Change) -> Result<v1::Receipt, Status> {
    let (node, epoch) = target(engine, &request)?;
    let receipt = receipt(engine, Some(epoch));
    engine.command(Command::Change { node, epoch, change }).await?;
    Ok(receipt)
}

pub async fn pause(engine: &Engine, request: v1::PauseRequest, by: String) -> Result<v1::Receipt, Status> {
    let span = Duration::from_millis(request.milliseconds);
    if span < Duration::from_secs(1) || span > LONGEST_PAUSE {
        return Err(Status::invalid_argument("a pause lasts from 1s to 30 days; for longer, use observeOnly"));
    }
    let receipt = receipt(engine, None);
    engine.command(Command::Pause { node: optional_name(&request.node)?, span, by }).await?;
    Ok(receipt)
}

pub async fn resume(engine: &Engine, request: v1::ResumeRequest, by: String) -> Result<v1::Receipt, Status> {
    let receipt = receipt(engine, None);
    engine.command(Command::Resume { node: optional_name(&request.node)?, by: Some(by) }).await?;
    Ok(receipt)
}

pub async fn add_member(engine: &Engine, request: v1::AddMemberRequest) -> Result<v1::Receipt, Status> {
    let receipt = receipt(engine, None);
    let member = engine.raft().add_member(&name(&request.name)?, &request.addresses).await?;
    // An earlier removal may have been cut short by a change of leader.
    if engine.read(|me, _| me.state.leaving.contains(&member.id)) {
        engine.command(Command::Leaving { id: member.id, leaving: false }).await?;
    }
    Ok(receipt)
}

/// The coordinator first leaves all new terms, and goes only once no armed node needs it for a majority.
pub async fn remove_member(engine: Engine, name: Name) -> Result<v1::Receipt, Status> {
    let receipt = receipt(&engine, None);
    let member = engine.raft().watch().borrow().members.iter().find(|member| member.name == name).cloned();
    let missing = || Status::not_found(format!("no coordinator is named {name}; `picket member list` shows them"));
    let id = member.ok_or_else(missing)?.id;
    engine.command(Command::Leaving { id, leaving: true }).await?;

    let needy =
        || engine.read(|me, _| me.state.nodes_that_need(id).iter().map(|it| it.to_string()).collect::<Vec<_>>());
    let unneeded = async {
        let mut applied = engine.applied();
        while !needy().is_empty() && applied.changed().await.is_ok() {}
    };
    let outcome = match timeout(LEAVING_TIMEOUT, unneeded).await.is_ok() {
        true => engine.raft().remove_member(id).await.map_err(Status::from),
        false => Err(Status::failed_precondition(format!(
            "these armed nodes need {name} for a lease proof, and have not taken new terms: {}; bring them back, or \
             fence or confirm them",
            needy().join(", ")
        ))),
    };
    if outcome.as_ref().is_err_and(|error| error.code() == tonic::Code::FailedPrecondition) {
        engine.command(Command::Leaving { id, leaving: false }).await?;
    }
    outcome.map(|()| receipt)
}
