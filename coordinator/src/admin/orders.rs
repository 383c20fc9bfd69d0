//! An admin's orders. What is checked here is their form. The rules are in the core.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use picket_core::{
    message::Member,
    names::{Epoch, Name},
    proof::Unproved,
    rules::{Change, Command, Refusal},
    state::{Incarnation, Kind, Phase, State},
    version::Format,
};
use picket_format::{SpecNeeds, spec_needs};
use picket_proto::{clock, v1};
use picket_spec::{Level, Spec};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::{name, optional_name, refused};
use crate::{
    engine::{CommandError, Engine},
    raft::CallError,
};

/// A pause always ends: one that is forgotten would leave the cluster unprotected for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 86_400);
/// How long a spec waits for the format that it needs.
const RISE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn receipt(engine: &Engine, epoch: Option<Epoch>) -> v1::Receipt {
    v1::Receipt { epoch: epoch.map(|epoch| epoch.0), after: engine.read(|me, _| me.state.history.last()) }
}

/// An order is about one incarnation, and must not fall on the next.
pub fn target(engine: &Engine, request: &v1::NodeRequest) -> Result<(Name, Epoch), Status> {
    let node = name(&request.node)?;
    let epoch = engine.read(|me, _| {
        let meant = request.epoch.map_or(me.state.node(&node)?.current.epoch, Epoch);
        me.state.node_in(&node, meant).map(|_| meant)
    });
    Ok((node, epoch.map_err(refused)?))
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
    require_format(engine, &spec).await?;
    validate_devices(engine, &spec).await?;
    let (old, (revision, earlier_author)) = engine.read(|me, _| (me.state.spec.clone(), last_apply(&me.state)));
    if request.over_revision.is_some_and(|expected| expected != revision) {
        return Err(Status::aborted("another spec was applied meanwhile"));
    }
    let (changed, adopts) = (old != spec, request.over_revision.is_some() && earlier_author != by);
    let (after, pair_lacks) = (spec.resolved_yaml(), super::pair::lacks(engine, &spec).await);
    if (changed || adopts) && !request.dry_run {
        engine.command(Command::Apply { spec: Box::new(spec), by }).await?;
    }
    Ok(v1::Applied { before: old.resolved_yaml(), after, changed, earlier_author, pair_lacks })
}

/// The spec's revision and its author, whose name is the first word of the event in every format.
pub fn last_apply(state: &State) -> (u64, String) {
    let event = state.history.after(0).rfind(|event| event.kind == Kind::Applied);
    let author = event.and_then(|event| event.detail.split(' ').next());
    (state.cluster.spec_revision, author.unwrap_or_default().to_owned())
}

/// The log refuses it too, but cannot say which key it is, or who is behind.
///
/// The format rises a moment after a cluster is founded, or its last coordinator upgraded. So this waits for that, unless
/// a coordinator is known to be behind.
async fn require_format(engine: &Engine, spec: &Spec) -> Result<(), Status> {
    let SpecNeeds { format, key } = spec_needs(spec);
    let refuse = |cure: &str| {
        let why = format!("{key}: this needs format {format}, which the cluster does not speak yet; {cure}");
        Err(Status::failed_precondition(why))
    };
    let until = Instant::now() + RISE_TIMEOUT;
    while engine.read(|me, _| me.state.cluster.format < format) {
        let laggards = laggards(engine, format)?;
        if !laggards.is_empty() {
            return refuse(&format!("first upgrade {}", laggards.join(", ")));
        }
        if Instant::now() >= until {
            return refuse("it does once every coordinator votes and answers");
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// The coordinators that have told this leader that they cannot speak `format`.
fn laggards(engine: &Engine, format: Format) -> Result<Vec<String>, CallError> {
    engine.read(|me, leader| {
        let leader = leader.ok_or(CallError::NotLeader)?;
        let lags = |member: &&Member| leader.build_of(me, member.id).is_some_and(|build| build.format < format);
        Ok(me.state.cluster.members.iter().filter(lags).map(|member| member.name.to_string()).collect())
    })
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

/// Asking again for an incarnation that is already condemned succeeds, and ends its grace.
pub async fn fence(engine: &Engine, request: v1::FenceRequest, by: String) -> Result<v1::Receipt, Status> {
    let (node, epoch) = target(engine, &request.target.unwrap_or_default())?;
    let receipt = receipt(engine, Some(epoch));
    let condemned = || {
        let is_condemned =
            |incarnation: &Incarnation| incarnation.epoch == epoch && incarnation.phase() > Phase::Admitted;
        engine.read(|me, _| me.state.nodes.get(&node).is_some_and(|node| node.incarnations().any(is_condemned)))
    };
    let is_spared = engine.read(|me, leader| {
        leader.zip(me.state.nodes.get(&node)).is_some_and(|(leader, node)| leader.is_sparing(&node.current))
    });
    if condemned() && !is_spared {
        return Ok(receipt);
    }
    let outcome =
        engine.commit(|me, leader| leader.request(me, (&node, epoch), by.clone(), request.force, clock::now()));
    match outcome.await {
        Err(error) if is_spared || !condemned() => Err(error.into()),
        _ => Ok(receipt),
    }
}

pub async fn confirm(engine: &Engine, request: v1::NodeRequest, by: String) -> Result<v1::Receipt, Status> {
    let (node, epoch) = target(engine, &request)?;
    let receipt = receipt(engine, Some(epoch));
    let confirm = || engine.commit(|me, leader| leader.confirmation(me, (&node, epoch), by.clone(), clock::now()));
    let mut outcome = confirm().await;
    if still_heard(&outcome).is_some() {
        // It may have been switched off a moment ago, and what the others have heard is up to a heartbeat old.
        sleep(engine.read(|me, _| me.state.spec.timing.heartbeat * 4)).await;
        outcome = confirm().await;
    }
    if let Some(listener) = still_heard(&outcome) {
        return Err(Status::failed_precondition(format!(
            "{node} is still sending heartbeats, which {listener} hears, or heard a moment ago; switch it off and try again, or use `picket fence`"
        )));
    }
    outcome?;
    Ok(receipt)
}

/// By whom, if that is why it was refused.
fn still_heard(outcome: &Result<u64, CommandError>) -> Option<&Name> {
    match outcome {
        Err(CommandError::Refused(Refusal::Unproved(Unproved::StillHeard(heard)))) => Some(&heard.by),
        _ => None,
    }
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
    crate::members::add(engine, &name(&request.name)?, &request.addresses).await.map(|()| receipt)
}

pub async fn remove_member(engine: Engine, name: Name) -> Result<v1::Receipt, Status> {
    let receipt = receipt(&engine, None);
    crate::members::remove(&engine, &name).await.map(|()| receipt)
}
