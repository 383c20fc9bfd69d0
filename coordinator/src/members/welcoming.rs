//! What the leader does about an announcement.

use picket_core::names::{CoordinatorId, Name};
use picket_proto::{roster, v1};
use tonic::{Code, Status};

use super::{Members, changes};
use crate::{
    raft::{Member, Removal},
    store::locked,
};

pub struct Caller {
    pub id: CoordinatorId,
    /// From its certificate.
    pub name: Name,
    pub addresses: Vec<String>,
    pub formed: bool,
}

impl Caller {
    pub fn new(name: Name, said: &v1::Announcement) -> Self {
        Self {
            id: CoordinatorId(said.id),
            name,
            addresses: roster::read_addresses(&said.addresses),
            formed: said.formed,
        }
    }
}

impl Members {
    /// Returns at once. While one change is under way others are passed over, since their callers ask again.
    pub(super) fn consider(&self, caller: Caller) {
        if self.0.engine.term().is_none() || !self.calls_for_change(&caller) {
            return;
        }
        let Ok(changing) = self.0.changing.clone().try_lock_owned() else { return };
        let members = self.clone();
        tokio::spawn(async move {
            let _changing = changing;
            if let Err(status) = members.welcome(&caller).await
                && status.code() == Code::FailedPrecondition
            {
                locked(&members.0.obstacles).insert(caller.name, status.message().into());
            }
        });
    }

    fn calls_for_change(&self, caller: &Caller) -> bool {
        let may_vote = || self.0.engine.read(|me, _| me.state.may_vote(&caller.name));
        match self.committed().iter().find(|member| member.id == caller.id) {
            Some(member) => !member.voter && may_vote() || member.addresses != caller.addresses,
            // One that has a log was a member, and an operator's removal stands.
            None if caller.formed => self.0.engine.raft().may_return(caller.id) && self.has_lasting_host(caller),
            None => true,
        }
    }

    async fn welcome(&self, caller: &Caller) -> Result<(), Status> {
        let (engine, name) = (&self.0.engine, &caller.name);
        let _place = engine.raft().take_turn().await?;
        // An operator's change may have come first.
        if !self.calls_for_change(caller) {
            return Ok(());
        }
        let found = engine.raft().id_at(name, &caller.addresses).await;
        if found != Some(caller.id) {
            let addresses = caller.addresses.join(", ");
            return Err(Status::failed_precondition(format!("it cannot reach {name} at {addresses}")));
        }
        if let Some(Member { id, addresses, voter, .. }) = self.committed().into_iter().find(|old| old.name == *name) {
            let answers = engine.raft().id_at(name, &addresses).await == Some(id);
            match (id == caller.id, answers) {
                (true, true) if voter => return Ok(()),
                (true, _) => {}
                (false, true) => {
                    let why =
                        format!("another coordinator named {name} is a member, and answers: rename one, or stop it");
                    return Err(Status::failed_precondition(why));
                }
                (false, false) => {
                    tracing::info!("removing the silent coordinator {name}, since an empty one has taken its name");
                    changes::take_out(engine, id, name, Removal::Final).await?;
                }
            }
        }
        changes::put_in(engine, name, &caller.addresses).await?;
        tracing::info!(addresses = ?caller.addresses, "coordinator {name} is a member");
        Ok(())
    }
}
