//! The calling side of the Raft service.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use openraft::{
    RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
};
use picket_core::names::{CoordinatorId, Name};
use picket_proto::{
    tls::{Dial, Role},
    v1::{self as pb, raft_append_response::Outcome, raft_client::RaftClient},
};
use prost::Message;
use tokio::time::Instant;
use tonic::{Response, Status, transport::Channel};

use super::{
    BATCH_BYTES, CALL_TIMEOUT, allowance,
    codec::{self, Malformed, Node, Snapshot, State, Types, Vote},
    formation::Standing,
};
use crate::store::locked;

pub const PROTOCOL: u32 = 1;

#[derive(Clone)]
pub struct Network {
    me: CoordinatorId,
    dial: Arc<dyn Dial>,
    standing: Arc<Standing>,
    /// openraft asks for a new client in every election, which must not wait for a handshake.
    links: Arc<Mutex<BTreeMap<Place, Link>>>,
    /// Where each member last said that it is.
    announced: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
    /// When a failure to reach each member was last logged.
    warned: Arc<Mutex<BTreeMap<u64, Instant>>>,
}

/// A name, and its addresses.
type Place = (String, BTreeSet<String>);

/// Two connections, so that heartbeats and votes never queue behind a large entry or a snapshot.
#[derive(Clone)]
struct Link {
    control: RaftClient<Channel>,
    bulk: RaftClient<Channel>,
}

/// More than any cluster has members. Only addresses tried and given up can bring the count this high.
const MAX_LINKS: usize = 64;
const WARN_EVERY: Duration = Duration::from_secs(30);

async fn within<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => answer.map(Response::into_inner),
        Err(_) => Err(Status::deadline_exceeded(format!("no answer in {limit:?}"))),
    }
}

impl Network {
    pub fn new(me: CoordinatorId, dial: Arc<dyn Dial>, standing: Arc<Standing>) -> Self {
        Self { me, dial, standing, links: Arc::default(), announced: Arc::default(), warned: Arc::default() }
    }

    pub fn note_announced(&self, name: &str, addresses: &[String]) {
        locked(&self.announced).insert(name.into(), addresses.into());
    }

    pub fn announced(&self, name: &str) -> Vec<String> {
        locked(&self.announced).get(name).cloned().unwrap_or_default()
    }

    fn link(&self, node: &Node) -> Result<Link, Status> {
        let place: Place =
            (node.name.clone(), node.addresses.iter().cloned().chain(self.announced(&node.name)).collect());
        let mut links = locked(&self.links);
        if let Some(link) = links.get(&place) {
            return Ok(link.clone());
        }
        let name = node.name.parse().map_err(|_| Malformed("a member's name is not valid"))?;
        let addresses: Vec<_> = place.1.iter().cloned().collect();
        let client = || RaftClient::new(self.dial.channel(&addresses, Role::Coordinator, &name));
        if links.len() >= MAX_LINKS {
            links.clear();
        }
        Ok(links.entry(place.clone()).or_insert(Link { control: client(), bulk: client() }).clone())
    }

    fn route(&self, to: u64) -> Option<pb::RaftRoute> {
        Some(pb::RaftRoute { protocol: PROTOCOL, group: self.standing.get().group, from: self.me.0, to })
    }

    pub async fn greet(&self, node: &Node, formed: bool) -> Result<pb::RaftGreetResponse, Status> {
        within(CALL_TIMEOUT, self.link(node)?.control.greet(pb::RaftGreetRequest { formed })).await
    }

    /// As a member, over a new connection to just these addresses.
    pub async fn greet_at(&self, name: &Name, addresses: &[String]) -> Result<pb::RaftGreetResponse, Status> {
        let mut client = RaftClient::new(self.dial.channel(addresses, Role::Coordinator, name));
        within(CALL_TIMEOUT, client.greet(pb::RaftGreetRequest { formed: true })).await
    }

    pub async fn join(&self, node: &Node, id: u64, founding: bool) -> Result<(), Status> {
        let request = pb::RaftJoinRequest { route: self.route(id), founding };
        within(CALL_TIMEOUT, self.link(node)?.control.join(request)).await.map(drop)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, node: &Node) -> Client {
        Client { network: self.clone(), id, node: node.clone() }
    }
}

pub struct Client {
    network: Network,
    id: u64,
    node: Node,
}

impl Client {
    /// Every failure makes openraft back off, a refusal too: asking a stranger again at once would only spin.
    fn failed(&self, status: Status) -> Unreachable<Types> {
        let mut warned = locked(&self.network.warned);
        warned.retain(|_, when| when.elapsed() < WARN_EVERY);
        warned.entry(self.id).or_insert_with(|| {
            tracing::warn!("coordinator {} takes no Raft messages: {}", self.node.name, status.message());
            Instant::now()
        });
        Unreachable::from_string(format!("{}: {}", self.node.name, status.message()))
    }

    async fn append(&self, rpc: AppendEntriesRequest<Types>) -> Result<AppendEntriesResponse<Types>, Status> {
        let link = self.network.link(&self.node)?;
        let mut client = if rpc.entries.is_empty() { link.control } else { link.bulk };
        let request = pb::RaftAppendRequest {
            route: self.network.route(self.id),
            vote: Some(codec::write_vote(&rpc.vote)),
            previous: rpc.prev_log_id.map(codec::write_id),
            entries: rpc.entries.into_iter().map(codec::write_entry).collect(),
            committed: rpc.leader_commit.map(codec::write_id),
        };
        match within(allowance(request.encoded_len()), client.append(request)).await?.outcome {
            Some(Outcome::Accepted(_)) => Ok(AppendEntriesResponse::Success),
            Some(Outcome::Conflict(_)) if rpc.prev_log_id.is_some() => Ok(AppendEntriesResponse::Conflict),
            Some(Outcome::HigherVote(vote)) => Ok(AppendEntriesResponse::HigherVote(codec::read_vote(Some(vote))?)),
            _ => Err(Malformed("the answer has no possible outcome").into()),
        }
    }

    async fn ask(&self, rpc: VoteRequest<Types>, binding: bool) -> Result<VoteResponse<Types>, Status> {
        let mut client = self.network.link(&self.node)?.control;
        let request = pb::RaftVoteRequest {
            route: self.network.route(self.id),
            vote: Some(codec::write_vote(&rpc.vote)),
            last: rpc.last_log_id.map(codec::write_id),
            hand_over: rpc.leadership_transfer,
        };
        let answer = if binding {
            within(CALL_TIMEOUT, client.vote(request)).await?
        } else {
            within(CALL_TIMEOUT, client.pre_vote(request)).await?
        };
        Ok(VoteResponse::new(codec::read_vote(answer.vote)?, codec::read_id(answer.last)?, answer.granted))
    }

    async fn send_snapshot(&self, vote: Vote, Snapshot { meta, snapshot: state }: Snapshot) -> Result<Vote, Status> {
        let size = state.len();
        let start = pb::raft_snapshot_chunk::Start {
            route: self.network.route(self.id),
            vote: Some(codec::write_vote(&vote)),
            meta: Some(codec::write_meta(&meta)),
            size: size as u64,
            crc32: crc32fast::hash(&state),
        };
        let first = pb::RaftSnapshotChunk { start: Some(start), data: Vec::new() };
        let rest = (0..size)
            .step_by(BATCH_BYTES)
            .map(move |at| pb::RaftSnapshotChunk { start: None, data: state[at..size.min(at + BATCH_BYTES)].to_vec() });
        let chunks = tokio_stream::iter(std::iter::once(first).chain(rest));
        let answer = within(allowance(size), self.network.link(&self.node)?.bulk.install_snapshot(chunks)).await?;
        Ok(codec::read_vote(answer.vote)?)
    }

    async fn hand_over(&self, rpc: TransferLeaderRequest<Types>) -> Result<(), Status> {
        let request = pb::RaftHandOverRequest {
            route: self.network.route(self.id),
            vote: Some(codec::write_vote(rpc.from_leader())),
            successor: *rpc.to_node_id(),
            last: rpc.last_log_id().copied().map(codec::write_id),
        };
        within(CALL_TIMEOUT, self.network.link(&self.node)?.control.hand_over(request)).await.map(drop)
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<Types>> {
        Ok(self.append(rpc).await.map_err(|status| self.failed(status))?)
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.ask(rpc, true).await.map_err(|status| self.failed(status))?)
    }

    /// The trait's own version grants without asking.
    async fn pre_vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.ask(rpc, false).await.map_err(|status| self.failed(status))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => {
                Ok(SnapshotResponse::new(sent.map_err(|status| self.failed(status))?))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(Ok(self.hand_over(rpc).await.map_err(|status| self.failed(status))?))
    }
}
