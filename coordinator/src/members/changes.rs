//! Adding and removing a member, with the care that armed nodes need.

use std::time::Duration;

use picket_core::{
    names::{CoordinatorId, Name},
    rules::Command,
};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::{engine::Engine, raft::Removal};

/// How long armed agents get to take terms without a coordinator that is to be removed.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(20);

/// On an operator's order.
pub async fn add(engine: &Engine, name: &Name, addresses: &[String]) -> Result<(), Status> {
    let _place = engine.raft().take_turn().await?;
    put_in(engine, name, addresses).await
}

/// On an operator's order.
pub async fn remove(engine: &Engine, name: &Name) -> Result<(), Status> {
    let _place = engine.raft().take_turn().await?;
    let member = engine.raft().watch().borrow().members.iter().find(|member| member.name == *name).cloned();
    let missing = || Status::not_found(format!("no coordinator is named {name}; `picket member list` shows them"));
    take_out(engine, member.ok_or_else(missing)?.id, name, Removal::Final).await
}

pub(super) async fn put_in(engine: &Engine, name: &Name, addresses: &[String]) -> Result<(), Status> {
    let (format, may_vote) = engine.read(|me, _| (me.state.cluster.format, me.state.may_vote(name)));
    let member = engine.raft().add_member(name, addresses, format, may_vote).await?;
    // An earlier removal may have been cut short by a change of leader.
    if engine.read(|me, _| me.state.cluster.leaving.contains(&member.id)) {
        engine.command(Command::Leaving { id: member.id, leaving: false }).await?;
    }
    Ok(())
}

/// The coordinator first leaves all new terms, and goes only once no armed node needs it for a majority.
pub(super) async fn take_out(engine: &Engine, id: CoordinatorId, name: &Name, removal: Removal) -> Result<(), Status> {
    engine.command(Command::Leaving { id, leaving: true }).await?;

    let needy =
        || engine.read(|me, _| me.state.nodes_that_need(id).iter().map(ToString::to_string).collect::<Vec<_>>());
    let unneeded = async {
        let mut applied = engine.applied();
        while !needy().is_empty() && applied.changed().await.is_ok() {}
    };
    let outcome = match timeout(LEAVING_TIMEOUT, unneeded).await.is_ok() {
        true => engine.raft().remove_member_as(id, removal).await.map_err(Status::from),
        false => Err(Status::failed_precondition(format!(
            "these armed nodes need {name} for a lease proof, and have not taken new terms: {}; bring them back, or \
             fence or confirm them",
            needy().join(", ")
        ))),
    };
    if outcome.as_ref().is_err_and(|error| error.code() == Code::FailedPrecondition) {
        engine.command(Command::Leaving { id, leaving: false }).await?;
    }
    outcome
}
