//! Telling the other coordinators, and the agents that have lost touch, where this one is.

use std::time::Duration;

use futures_util::future::join_all;
use picket_core::{message::Peer, names::Name, state::Node};
use picket_proto::{
    bundle::Coordinator,
    clock, roster,
    tls::{self, Role},
    v1::{self, members_client::MembersClient},
};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use super::{Members, moving, welcoming::Caller};

const EVERY: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Most agents that are not heard are off, so they are called seldom, and few at a time.
const AGENTS_EVERY: Duration = Duration::from_secs(3);
const AGENTS_AT_ONCE: usize = 16;

impl Members {
    fn announcement(&self) -> v1::Announcement {
        let raft = self.0.engine.raft();
        v1::Announcement {
            id: raft.id().0,
            addresses: self.0.addresses.borrow().clone(),
            formed: raft.is_formed(),
            coordinators: roster::to_wire(self.known()),
        }
    }

    async fn announce_over(&self, channel: Channel) -> Option<v1::Acquaintance> {
        let mut client = MembersClient::new(channel);
        Some(timeout(CALL_TIMEOUT, client.announce(self.announcement())).await.ok()?.ok()?.into_inner())
    }

    /// The revision of the CAs that each other member has now, if it answers.
    pub async fn trust_of_others(&self) -> Vec<(Name, Option<u64>)> {
        let others = self.known().into_iter().filter(|other| other.name != *self.0.engine.name());
        let ask = |other: Coordinator| async {
            (other.name.clone(), self.announce_over(self.channel_to(other)).await.map(|answer| answer.trust))
        };
        join_all(others.map(ask)).await
    }

    /// Whether this is a member, at the addresses on record, of a cluster that has a leader.
    fn is_in_place(&self) -> bool {
        let raft = self.0.engine.raft();
        let view = raft.watch().borrow().clone();
        let own = view.members.iter().find(|member| member.id == raft.id());
        view.leader.is_some() && own.is_some_and(|own| own.addresses == *self.0.addresses.borrow())
    }

    pub(super) async fn announce_to_coordinators(&self) {
        let (engine, bundled) = (&self.0.engine, self.0.bundle.known_coordinators());
        let mut moves = moving::Moves::new(self.0.data.clone());
        let (mut leads, mut said) = (Vec::new(), String::new());
        loop {
            let known = self.known();
            let recorded = self.committed().into_iter().find(|member| member.id == engine.raft().id());
            let recorded = recorded.map_or_else(|| self.0.bundle.own_addresses().to_vec(), |own| own.addresses);
            let addresses = moves.follow(&recorded, &known).await;
            self.0.addresses.send_if_modified(|old| std::mem::replace(old, addresses) != *old);
            self.consider(Caller::new(engine.name().clone(), &self.announcement()));

            let further = if self.is_in_place() { Vec::new() } else { [&bundled[..], &leads].concat() };
            let others = roster::merge(known.into_iter().chain(further));
            // A namesake is called only by the coordinator that is to replace it.
            let others = others.into_iter().filter(|other| other.name != *engine.name() || !engine.raft().is_formed());
            let calls = others.map(|other| self.announce_over(self.channel_to(other)));
            let answers: Vec<_> = join_all(calls).await.into_iter().flatten().collect();

            leads.clear();
            for answer in answers {
                engine.credentials().note_revision(answer.trust);
                if !answer.obstacle.is_empty() && answer.obstacle != said {
                    tracing::warn!("the leader says: {}", answer.obstacle);
                    said = answer.obstacle;
                }
                leads.extend(roster::from_wire(answer.coordinators));
            }
            if !leads.is_empty() {
                engine.raft().heard_of_cluster().await;
            }
            sleep(EVERY).await;
        }
    }

    fn channel_to(&self, Coordinator { name, addresses }: Coordinator) -> Channel {
        let engine = &self.0.engine;
        // The shared channel is to a member's recorded addresses, and must not be dropped for others.
        match self.committed().iter().any(|member| member.name == name && member.addresses == addresses) {
            true => engine.channel(&Peer::Coordinator(name), addresses),
            false => tls::channel(engine.credentials(), addresses, Role::Coordinator, &name),
        }
    }

    /// An agent may know no address that still works: the coordinators moved, or were replaced while it was off. And
    /// coordinators that have all moved find each other through an agent that has not.
    pub(super) async fn announce_to_agents(&self) {
        let engine = &self.0.engine;
        let mut turn = 0;
        loop {
            sleep(AGENTS_EVERY).await;
            if self.is_in_place() && engine.term().is_none() {
                continue;
            }
            let unheard = self.unheard_agents();
            let these =
                unheard.iter().cycle().skip(turn % unheard.len().max(1)).take(AGENTS_AT_ONCE.min(unheard.len()));
            turn += AGENTS_AT_ONCE;
            let call = |(name, addresses): &(Name, Vec<String>)| {
                self.announce_over(tls::channel(engine.credentials(), addresses, Role::Agent, name))
            };
            let answers = join_all(these.map(call)).await.into_iter().flatten();
            let leads = roster::merge(answers.flat_map(|answer| roster::from_wire(answer.coordinators)));
            if !self.is_in_place() {
                let others = leads.into_iter().filter(|lead| lead.name != *engine.name());
                join_all(others.map(|lead| self.announce_over(self.channel_to(lead)))).await;
            }
        }
    }

    /// With the addresses to try. While this coordinator is not in place, that is every agent.
    fn unheard_agents(&self) -> Vec<(Name, Vec<String>)> {
        let (is_in_place, own) = (self.is_in_place(), self.0.addresses.borrow().clone());
        self.0.engine.read(|me, _| {
            let is_heard = |node: &Node| {
                let heard = me.observer().heard(node.current.epoch);
                heard.is_some_and(|heard| !heard.is_suspect(&me.state.spec.timing, clock::now()))
            };
            let lost = |node: &Node| !(node.is_retired() || is_in_place && is_heard(node));
            // An agent on this host has moved with it, and is the only one that can answer there.
            let here = |node: &Node| moving::with_hosts_of(&node.current.facts.addresses, &own);
            let is_here = |node: &Node| here(node).iter().any(|address| node.current.facts.addresses.contains(address));
            let is_taken = me.state.nodes.values().any(|node| is_heard(node) && is_here(node));
            let with_addresses = |(name, node): (&Name, &Node)| {
                let moved = if is_taken { Vec::new() } else { here(node) };
                (name.clone(), [node.current.facts.addresses.clone(), moved].concat())
            };
            me.state.nodes.iter().filter(|(_, node)| lost(node)).map(with_addresses).collect()
        })
    }
}
