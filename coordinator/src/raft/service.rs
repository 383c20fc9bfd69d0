//! The answering side of the Raft service. openraft trusts what it is given, so everything is checked here first.

use std::{fmt::Display, time::Duration};

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse};
use picket_core::names::CoordinatorId;
use picket_proto::{
    tls::{Peer, Role},
    v1::{self as pb, raft_append_response as append},
};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::{
    CALL_TIMEOUT, MAX_SNAPSHOT, Raft, allowance,
    codec::{self, Entry, LogId, Malformed, Snapshot, Types, Vote},
    network::PROTOCOL,
};

/// The handlers behind [`Raft::service`].
pub struct Service(pub(super) Raft);

type Answer<T> = Result<Response<T>, Status>;

fn open<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    let peer = Peer::of(&request)?.require(&[Role::Coordinator])?.clone();
    Ok((peer, request.into_inner()))
}

async fn within<T, E: Display>(limit: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T, Status> {
    let outcome = tokio::time::timeout(limit, call).await;
    let outcome = outcome.map_err(|_| Status::deadline_exceeded(format!("it did not finish in {limit:?}")))?;
    outcome.map_err(|error| Status::unavailable(error.to_string()))
}

/// A leader sends its own winning vote, and a candidate its own open one.
fn own_vote(route: &pb::RaftRoute, vote: Option<pb::RaftVote>, won: bool) -> Result<Vote, Malformed> {
    let vote = codec::read_vote(vote)?;
    if vote.leader_id.voted_for == route.from && vote.committed == won {
        Ok(vote)
    } else {
        Err(Malformed("its vote is not its sender's"))
    }
}

fn check_order(vote: &Vote, mut previous: Option<LogId>, entries: &[Entry]) -> Result<(), Malformed> {
    for entry in entries {
        if entry.log_id.index != previous.map_or(0, |id| id.index + 1) || Some(entry.log_id) < previous {
            return Err(Malformed("its entries do not follow each other"));
        }
        previous = Some(entry.log_id);
    }
    if previous.is_some_and(|id| id.leader_id.term > vote.leader_id.term) {
        return Err(Malformed("it is from a later term than its leader"));
    }
    Ok(())
}

fn write_answer(answer: VoteResponse<Types>) -> Response<pb::RaftVoteResponse> {
    Response::new(pb::RaftVoteResponse {
        vote: Some(codec::write_vote(&answer.vote)),
        granted: answer.vote_granted,
        last: answer.last_log_id.map(codec::write_id),
    })
}

impl Service {
    fn addressed_to_me(&self, route: Option<pb::RaftRoute>) -> Result<pb::RaftRoute, Status> {
        let route = route.filter(|route| route.group != 0).ok_or(Malformed("it has no route"))?;
        if route.protocol != PROTOCOL {
            let why = format!("it speaks Raft protocol {PROTOCOL}, not {}: upgrade the older one", route.protocol);
            return Err(Status::failed_precondition(why));
        }
        if route.to != self.0.id().0 {
            return Err(Status::failed_precondition(format!(
                "it is {}, not {}: its data directory was replaced, so it asks to be added afresh",
                self.0.id(),
                CoordinatorId(route.to)
            )));
        }
        Ok(route)
    }

    /// A sender that is not a known member passes, if it is of this group: it may have been added since.
    async fn admit(&self, peer: &Peer, route: Option<pb::RaftRoute>) -> Result<pb::RaftRoute, Status> {
        let raft = &self.0.0;
        if route.is_some_and(|route| route.group != 0) {
            raft.standing.heard_of_cluster().await;
        }
        let route = self.addressed_to_me(route)?;
        if route.group != raft.standing.get().group {
            return Err(Status::failed_precondition("it has not joined the sender's cluster"));
        }
        if self.0.is_only_voter() {
            return Err(Status::failed_precondition("it is the only voter, and follows nobody"));
        }
        let known = self.0.metrics().membership_config;
        if route.from == route.to || known.get_node(&route.from).is_some_and(|node| node.name != peer.name.as_str()) {
            let from = CoordinatorId(route.from);
            return Err(Status::permission_denied(format!("{from} is not the id of coordinator {}", peer.name)));
        }
        Ok(route)
    }

    async fn read_candidacy(&self, request: Request<pb::RaftVoteRequest>) -> Result<VoteRequest<Types>, Status> {
        let (peer, request) = open(request)?;
        let route = self.admit(&peer, request.route).await?;
        Ok(VoteRequest {
            vote: own_vote(&route, request.vote, false)?,
            last_log_id: codec::read_id(request.last)?,
            leadership_transfer: request.hand_over,
        })
    }
}

#[tonic::async_trait]
impl pb::raft_server::Raft for Service {
    async fn greet(&self, request: Request<pb::RaftGreetRequest>) -> Answer<pb::RaftGreetResponse> {
        if open(request)?.1.formed {
            self.0.0.standing.heard_of_cluster().await;
        }
        Ok(Response::new(self.0.introduction()))
    }

    async fn join(&self, request: Request<pb::RaftJoinRequest>) -> Answer<pb::RaftJoinResponse> {
        let (_, request) = open(request)?;
        let route = self.addressed_to_me(request.route)?;
        self.0.0.standing.join(route.group, request.founding).await?;
        Ok(Response::new(pb::RaftJoinResponse {}))
    }

    async fn append(&self, request: Request<pb::RaftAppendRequest>) -> Answer<pb::RaftAppendResponse> {
        let (peer, request) = open(request)?;
        let route = self.admit(&peer, request.route).await?;
        let limit = allowance(request.encoded_len());
        let rpc = AppendEntriesRequest {
            vote: own_vote(&route, request.vote, true)?,
            prev_log_id: codec::read_id(request.previous)?,
            entries: request.entries.into_iter().map(codec::read_entry).collect::<Result<_, _>>()?,
            leader_commit: codec::read_id(request.committed)?,
        };
        check_order(&rpc.vote, rpc.prev_log_id, &rpc.entries)?;
        let outcome = match within(limit, self.0.0.core.append_entries(rpc)).await? {
            AppendEntriesResponse::Success => append::Outcome::Accepted(append::Accepted {}),
            AppendEntriesResponse::Conflict => append::Outcome::Conflict(append::Conflict {}),
            AppendEntriesResponse::HigherVote(vote) => append::Outcome::HigherVote(codec::write_vote(&vote)),
            // Only a transport makes this one up. The leader sends everything again.
            AppendEntriesResponse::PartialSuccess(_) => return Err(Status::aborted("only some entries were stored")),
        };
        Ok(Response::new(pb::RaftAppendResponse { outcome: Some(outcome) }))
    }

    async fn pre_vote(&self, request: Request<pb::RaftVoteRequest>) -> Answer<pb::RaftVoteResponse> {
        let rpc = self.read_candidacy(request).await?;
        within(CALL_TIMEOUT, self.0.0.core.pre_vote(rpc)).await.map(write_answer)
    }

    async fn vote(&self, request: Request<pb::RaftVoteRequest>) -> Answer<pb::RaftVoteResponse> {
        let rpc = self.read_candidacy(request).await?;
        within(CALL_TIMEOUT, self.0.0.core.vote(rpc)).await.map(write_answer)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::RaftSnapshotChunk>>,
    ) -> Answer<pb::RaftSnapshotResponse> {
        let (peer, mut chunks) = open(request)?;
        let first = within(CALL_TIMEOUT, chunks.message()).await?.unwrap_or_default();
        let start = first.start.ok_or(Malformed("a snapshot has no start"))?;
        let route = self.admit(&peer, start.route).await?;
        let (vote, meta) = (own_vote(&route, start.vote, true)?, codec::read_meta(start.meta)?);
        check_order(&vote, meta.last_log_id, &[])?;
        if meta.last_membership.voter_ids().next().is_none() || *meta.last_membership.log_id() > meta.last_log_id {
            return Err(Malformed("a snapshot does not include its membership").into());
        }
        if start.size > MAX_SNAPSHOT {
            return Err(Status::resource_exhausted(format!("a snapshot may have up to {MAX_SNAPSHOT} bytes")));
        }

        let (size, mut state) = (start.size as usize, first.data);
        let receive = async {
            while state.len() <= size
                && let Some(chunk) = chunks.message().await?
            {
                state.extend(chunk.data);
            }
            Ok::<_, Status>(())
        };
        within(allowance(size), receive).await?;
        if state.len() != size || crc32fast::hash(&state) != start.crc32 {
            return Err(Malformed("a snapshot's size or checksum is wrong").into());
        }
        let install = self.0.0.core.install_full_snapshot(vote, Snapshot { meta, snapshot: state.into() });
        let answer = within(allowance(size), install).await?;
        Ok(Response::new(pb::RaftSnapshotResponse { vote: Some(codec::write_vote(&answer.vote)) }))
    }

    async fn hand_over(&self, request: Request<pb::RaftHandOverRequest>) -> Answer<pb::RaftHandOverResponse> {
        let (peer, request) = open(request)?;
        let route = self.admit(&peer, request.route).await?;
        let vote = own_vote(&route, request.vote, true)?;
        let rpc = TransferLeaderRequest::new(vote, request.successor, codec::read_id(request.last)?);
        let outcome = within(CALL_TIMEOUT, self.0.0.core.handle_transfer_leader(rpc)).await?;
        outcome.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(pb::RaftHandOverResponse {}))
    }
}
