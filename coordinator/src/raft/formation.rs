//! How a cluster comes to exist exactly once.
//!
//! A *group* is one Raft cluster, named by the id of the coordinator that founded or restored it. A data directory
//! joins one group, durably, before it takes any Raft message, and never another. Only the founder whose name sorts
//! first founds, and only after every founder has joined it, so no two groups can share a member.
//!
//! That leaves founders that were all wiped while later members carry on. So members keep greeting the founders, an
//! empty founder listens for a while before it takes part, and one that has heard of a cluster never founds.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use futures_util::future::join_all;
use picket_core::version::Format;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    roster, v1 as pb,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::{CALL_TIMEOUT, Raft, codec::Node};
use crate::store::{DataDir, locked};

const GREET_EVERY: Duration = Duration::from_millis(500);
/// Long enough for several greetings.
const LISTEN: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_millis(100);
const REMIND_EVERY: Duration = Duration::from_secs(30);

/// Which group this coordinator belongs to, or why it may not found one.
pub struct Standing {
    data: DataDir,
    started: Instant,
    now: Mutex<pb::StoredStanding>,
    /// Held from deciding on a change until it is durable.
    changing: tokio::sync::Mutex<()>,
}

/// A bundle that remembers a member who is no founder shows that the cluster has formed, and may live on without the
/// founders. Such a coordinator must not found another on an empty disk, even while it reaches nobody.
pub async fn recall_cluster(data: &DataDir, bundle: &Bundle) -> anyhow::Result<()> {
    let is_founder = |member: &Coordinator| bundle.coordinators.iter().any(|founder| founder.name == member.name);
    if !roster::load(&bundle.dir).iter().all(is_founder) {
        let standing = Standing::load(data.clone())?.get();
        if standing == pb::StoredStanding::default() {
            data.write_standing(pb::StoredStanding { latecomer: true, ..standing }).await?;
        }
    }
    Ok(())
}

impl Standing {
    /// This blocks, so it is for start-up.
    pub fn load(data: DataDir) -> anyhow::Result<Self> {
        let now = data.read_standing()?;
        Ok(Self { data, started: Instant::now(), now: Mutex::new(now), changing: Default::default() })
    }

    pub fn get(&self) -> pb::StoredStanding {
        *locked(&self.now)
    }

    fn may_found(&self) -> bool {
        self.get() == pb::StoredStanding::default() && self.started.elapsed() >= LISTEN
    }

    pub async fn heard_of_cluster(&self) {
        if self.get() != pb::StoredStanding::default() {
            return;
        }
        let _changing = self.changing.lock().await;
        if self.get() == pb::StoredStanding::default() {
            // Memory first, so that this holds until a restart even if the disk fails.
            locked(&self.now).latecomer = true;
            if let Err(error) = self.data.write_standing(self.get()).await {
                tracing::error!("cannot record that the cluster has formed already: {error}");
            }
        }
    }

    pub async fn join(&self, group: u64, founding: bool) -> Result<(), Status> {
        let _changing = self.changing.lock().await;
        let now = self.get();
        if now.group == group {
            return Ok(());
        }
        if now.group != 0 {
            return Err(Status::failed_precondition("it belongs to another cluster"));
        }
        if founding && !self.may_found() {
            return Err(Status::failed_precondition("it may not found a cluster"));
        }
        let next = pb::StoredStanding { group, ..now };
        self.data.write_standing(next).await.map_err(|error| Status::unavailable(error.to_string()))?;
        *locked(&self.now) = next;
        Ok(())
    }
}

fn node(founder: &Coordinator) -> Node {
    Node { name: founder.name.to_string(), addresses: founder.addresses.clone(), ..Node::default() }
}

impl Raft {
    /// From now on this coordinator, if it is empty, never founds a cluster.
    pub async fn heard_of_cluster(&self) {
        self.0.standing.heard_of_cluster().await;
    }

    /// Whether it holds a log.
    pub fn is_formed(&self) -> bool {
        self.0.log.read(|log| log.last().is_some())
    }

    pub(super) fn introduction(&self) -> pb::RaftGreetResponse {
        pb::RaftGreetResponse {
            id: self.0.id.0,
            name: self.0.name.to_string(),
            group: self.0.standing.get().group,
            formed: self.is_formed(),
            may_found: self.0.standing.may_found(),
            founders: self.0.founders.iter().map(|founder| founder.name.to_string()).collect(),
            format: Format::LATEST.0,
        }
    }

    fn other_founders(&self) -> impl Iterator<Item = Node> {
        self.0.founders.iter().filter(|founder| founder.name != self.0.name).map(node)
    }

    /// Founds the cluster or waits to be brought into one, and then greets the founders for ever.
    pub(super) async fn form(self) {
        let mut said: Option<(String, Instant)> = None;
        while !self.is_formed() {
            if let Err(why) = self.try_to_found().await
                && said.as_ref().is_none_or(|(last, when)| *last != why || when.elapsed() > REMIND_EVERY)
            {
                if self.0.standing.get() == (pb::StoredStanding { group: 0, latecomer: true }) {
                    tracing::warn!("{why}");
                } else {
                    tracing::info!("{why}");
                }
                said = Some((why, Instant::now()));
            }
            sleep(if self.0.standing.get().latecomer { GREET_EVERY } else { RETRY_EVERY }).await;
        }
        let network = &self.0.network;
        join_all(self.other_founders().map(|founder| async move {
            loop {
                network.greet(&founder, true).await.ok();
                sleep(GREET_EVERY).await;
            }
        }))
        .await;
    }

    /// The error says what this coordinator is waiting for.
    async fn try_to_found(&self) -> Result<(), String> {
        let (me, name, standing) = (self.0.id.0, &self.0.name, self.0.standing.get());
        if standing.group != 0 && standing.group != me {
            return Err(format!(
                "{name} has joined a cluster and waits for its log. If this lasts, run `picket member add` for it \
                 again or, if the cluster never formed, empty every founder's data directory"
            ));
        }
        if standing.latecomer {
            return Err(format!(
                "{name} is empty, and its cluster has formed already: it asks the leader to add it, as `picket \
                 member add` would. To start a new cluster instead, stop all the \
                 coordinators, empty all their data directories, and delete members.json from their bundles"
            ));
        }
        let Some(own) = self.0.founders.iter().find(|founder| founder.name == *name) else {
            return Err(format!("{name} is empty and not a founder: it looks for a leader that will add it"));
        };

        let mut members = self.ready_founders().await?;
        if self.0.standing.get().group == 0 && !self.0.standing.may_found() {
            return Err("listening for a live cluster before forming one".into());
        }
        let first = &self.0.founders[0].name;
        if first != name {
            return Err(format!("waiting for {first} to form the cluster"));
        }

        let refused = |who: &str, status: Status| format!("cannot form the cluster with {who}: {}", status.message());
        self.0.standing.join(me, true).await.map_err(|status| refused(name.as_str(), status))?;
        for (id, founder) in &members {
            self.0.network.join(founder, *id, true).await.map_err(|status| refused(&founder.name, status))?;
        }
        members.insert(me, node(own));
        match timeout(CALL_TIMEOUT, self.0.core.initialize(members)).await {
            Ok(Ok(())) => tracing::info!("formed the cluster"),
            Ok(Err(error)) => return Err(format!("cannot form the cluster: {error}")),
            Err(_) => return Err("cannot form the cluster: the disk is stalled".into()),
        }
        Ok(())
    }

    /// The other founders, if every one of them is up and empty.
    async fn ready_founders(&self) -> Result<BTreeMap<u64, Node>, String> {
        let network = &self.0.network;
        let answers = join_all(self.other_founders().map(|founder| async move {
            let answer = network.greet(&founder, false).await;
            (founder, answer)
        }))
        .await;
        if answers.iter().any(|(_, answer)| answer.as_ref().is_ok_and(|answer| answer.formed)) {
            self.0.standing.heard_of_cluster().await;
            return Err("the cluster has formed".into());
        }

        let mine = self.introduction();
        let check = |(founder, answer): (Node, Result<pb::RaftGreetResponse, Status>)| {
            let name = &founder.name;
            match answer {
                Err(status) => Err(format!("the cluster forms once all its founders are up: {}", status.message())),
                Ok(answer) if answer.founders != mine.founders => Err(format!(
                    "{name}'s bundle lists other founders than this one: make all their bundles with one `picket init`"
                )),
                // One that joined this group did so in an attempt that was interrupted.
                Ok(answer) if answer.may_found || answer.group == mine.id => Ok((answer.id, founder)),
                Ok(_) => Err(format!("waiting for {name} to be ready to form the cluster; its log says why")),
            }
        };
        answers.into_iter().map(check).collect()
    }
}
