//! Letting go of the members whose hosts Kubernetes has given up.

use std::{collections::BTreeMap, time::Duration};

use picket_core::names::CoordinatorId;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::{Members, changes, welcoming::Caller};
use crate::{
    kubernetes::Hosts,
    raft::{Member, Removal},
};

const EVERY: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// For how long a member's Node must be gone, and the member silent. A coordinator restarts in less.
const GONE_FOR: Duration = Duration::from_secs(10);

impl Members {
    /// `None` unless this coordinator leads, and its watch of the Nodes is running.
    fn hosts(&self) -> Option<Hosts> {
        self.0.kubernetes.as_ref()?.hosts()
    }

    pub(super) fn has_lasting_host(&self, caller: &Caller) -> bool {
        let host = self.hosts().and_then(|hosts| hosts.find(&caller.name, &caller.addresses));
        host.is_some_and(|host| !host.is_being_replaced)
    }

    pub(super) async fn follow_hosts(&self) {
        let (mut gone_since, mut said) = (BTreeMap::new(), String::new());
        loop {
            sleep(EVERY).await;
            let Some(hosts) = self.hosts() else {
                gone_since.clear();
                continue;
            };
            let Err(status) = self.review(&hosts, &mut gone_since).await else { continue };
            if status.message() != said {
                said = status.message().into();
                tracing::warn!("cannot bring the members into line with the Nodes, and will keep trying: {said}");
            }
            sleep(RETRY).await;
        }
    }

    async fn review(&self, hosts: &Hosts, gone_since: &mut BTreeMap<CoordinatorId, Instant>) -> Result<(), Status> {
        let (raft, members) = (self.0.engine.raft(), self.committed());
        for member in &members {
            let host = member.host.as_ref().and_then(|name| hosts.get(name));
            // The address of one that is silent may have passed to another host.
            if host.is_none()
                && raft.answers(member.id)
                && let Some(found) = hosts.find(&member.name, &member.addresses)
            {
                return Ok(raft.set_host(member.id, &found.name).await?);
            }
            let is_gone = member.host.is_some() && host.is_none() && !raft.answers(member.id);
            if !is_gone {
                gone_since.remove(&member.id);
            } else if gone_since.entry(member.id).or_insert_with(Instant::now).elapsed() >= GONE_FOR {
                return self.let_go(member, "its Node was deleted, and it does not answer").await;
            }
        }
        // Of two voters neither can be removed once it is dead. So when a site's only control-plane host is replaced,
        // the old one must go while it still runs.
        let is_going = |member: &Member| Some(hosts.get(member.host.as_ref()?)?.is_being_replaced);
        if let [one, other] = members.iter().filter(|member| member.voter).collect::<Vec<_>>()[..] {
            for (old, new) in [(one, other), (other, one)] {
                if (is_going(old), is_going(new)) == (Some(true), Some(false)) && raft.answers(new.id) {
                    return self.let_go(old, "Cluster API drains its host, and the quorum would end with that").await;
                }
            }
        }
        Ok(())
    }

    async fn let_go(&self, member: &Member, why: &str) -> Result<(), Status> {
        let engine = &self.0.engine;
        let _place = engine.raft().take_turn().await?;
        if self.committed().contains(member) {
            changes::take_out(engine, member.id, &member.name, Removal::UntilItsHostReturns).await?;
            tracing::info!("removed coordinator {}: {why}", member.name);
        }
        Ok(())
    }
}
