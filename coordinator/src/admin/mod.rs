//! The `Admin` service: who may call what, and the way from each call to the part that does the work.

mod orders;
mod pair;
mod watch;

use std::time::Duration;

use futures_util::{StreamExt, stream::BoxStream};
use picket_core::{
    names::Name,
    rules::{Change, Refusal},
};
use picket_proto::{
    tls::{Peer, Role},
    v1::{
        self,
        admin_server::{Admin, AdminServer},
    },
};
use serde::Serialize;
use tonic::{Request, Response, Status};

use crate::{
    backup,
    device_checks::DeviceChecks,
    engine::{CommandError, Engine},
    raft::{CallError, MemberError},
    report::{doctor, dossier, explain, status},
};

const MAX_REQUEST: usize = picket_spec::MAX_BYTES + 1024;
/// A read waits this long for a quorum, and is then answered as stale.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Service {
    engine: Engine,
    device_checks: DeviceChecks,
}

pub fn service(engine: Engine, device_checks: DeviceChecks) -> AdminServer<Service> {
    AdminServer::new(Service { engine, device_checks }).max_decoding_message_size(MAX_REQUEST)
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    fn allow<T>(&self, request: Request<T>, roles: &[Role]) -> Result<(Peer, T), Status> {
        let peer = Peer::of(&request)?.require(roles)?.clone();
        self.engine.accept(&peer)?;
        Ok((peer, request.into_inner()))
    }

    fn reader<T>(&self, request: Request<T>) -> Result<T, Status> {
        Ok(self.allow(request, &[Role::Admin, Role::Viewer])?.1)
    }

    /// Gives the admin's name, for the record, once this coordinator's state is known to be current.
    async fn admin<T>(&self, request: Request<T>) -> Result<(String, T), Status> {
        let (peer, request) = self.allow(request, &[Role::Admin])?;
        self.require_lead().await?;
        Ok((peer.name.to_string(), request))
    }

    async fn require_lead(&self) -> Result<(), Status> {
        if self.confirmed().await { Ok(()) } else { Err(CallError::NotLeader.into()) }
    }

    async fn confirmed(&self) -> bool {
        let Some(term) = self.engine.term() else { return false };
        matches!(tokio::time::timeout(CONFIRM_TIMEOUT, self.engine.confirm(term)).await, Ok(Ok(())))
    }
}

fn document(value: &impl Serialize) -> Answer<v1::Document> {
    let json = serde_json::to_string(value).map_err(|error| Status::internal(error.to_string()))?;
    Ok(Response::new(v1::Document { json }))
}

fn name(text: &str) -> Result<Name, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// Empty means the whole cluster.
fn optional_name(text: &str) -> Result<Option<Name>, Status> {
    (!text.is_empty()).then(|| name(text)).transpose()
}

fn refused(refusal: Refusal) -> Status {
    match refusal {
        Refusal::OtherTerm | Refusal::OtherState => Status::unavailable(refusal.to_string()),
        Refusal::UnknownNode(_) => Status::not_found(refusal.to_string()),
        _ => Status::failed_precondition(refusal.to_string()),
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotLeader => Self::unavailable(error.to_string()),
            CallError::Unknown(_) => Self::unknown(error.to_string()),
            CallError::TooLarge(_) => Self::invalid_argument(error.to_string()),
        }
    }
}

impl From<CommandError> for Status {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Raft(error) => error.into(),
            CommandError::Refused(refusal) => refused(refusal),
        }
    }
}

impl From<MemberError> for Status {
    fn from(error: MemberError) -> Self {
        match error {
            MemberError::Call(error) => error.into(),
            MemberError::Refused(why) => Self::failed_precondition(why),
        }
    }
}

#[tonic::async_trait]
impl Admin for Service {
    type WatchStream = BoxStream<'static, Result<v1::Event, Status>>;
    type SaveSnapshotStream = BoxStream<'static, Result<v1::SnapshotPart, Status>>;

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Answer<v1::Location> {
        self.allow(request, &[Role::Admin, Role::Viewer, Role::Agent])?;
        let leading = self.confirmed().await;
        let members = self.engine.raft().watch().borrow().members.clone().into_iter();
        let coordinators =
            members.map(|member| v1::location::Coordinator { name: member.name.into(), addresses: member.addresses });
        let applied = *self.engine.applied().borrow();
        let (revision, spec_author) = self.engine.read(|me, _| orders::last_apply(&me.state));
        let (coordinators, spec_revision) = (coordinators.collect(), Some(revision));
        let paired = self.engine.read(|me, _| me.state.cluster.pair.is_some());
        Ok(Response::new(v1::Location { leading, applied, coordinators, spec_revision, spec_author, paired }))
    }

    async fn status(&self, request: Request<v1::StatusRequest>) -> Answer<v1::Document> {
        self.reader(request)?;
        document(&status::status(&self.engine, &self.device_checks, self.confirmed().await))
    }

    async fn explain(&self, request: Request<v1::NodeRequest>) -> Answer<v1::Document> {
        let node = name(&self.reader(request)?.node)?;
        document(&explain::explain(&self.engine, &self.device_checks, &node, self.confirmed().await).map_err(refused)?)
    }

    async fn devices(&self, request: Request<v1::DevicesRequest>) -> Answer<v1::Document> {
        self.allow(request, &[Role::Admin, Role::Viewer, Role::Coordinator])?;
        document(&doctor::local(&self.engine, &self.device_checks))
    }

    async fn doctor(&self, request: Request<v1::DoctorRequest>) -> Answer<v1::Document> {
        let what_if = self.reader(request)?.what_if;
        let diagnosis = doctor::diagnose(&self.engine, &self.device_checks, self.confirmed().await, &what_if).await;
        document(&diagnosis.map_err(Status::failed_precondition)?)
    }

    async fn dossier(&self, request: Request<v1::DossierRequest>) -> Answer<v1::Document> {
        self.allow(request, &[Role::Admin])?;
        document(&dossier::dossier(&self.engine).await)
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Answer<Self::WatchStream> {
        let (peer, request) = self.allow(request, &[Role::Admin, Role::Viewer])?;
        let node = optional_name(&request.node)?;
        Ok(Response::new(watch::events(self.engine.clone(), peer, node, request.after, request.follow)))
    }

    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Answer<v1::Applied> {
        let (by, request) = self.admin(request).await?;
        orders::apply(&self.engine, request, by).await.map(Response::new)
    }

    async fn fence(&self, request: Request<v1::FenceRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        orders::fence(&self.engine, request, by).await.map(Response::new)
    }

    async fn confirm(&self, request: Request<v1::NodeRequest>) -> Answer<v1::Receipt> {
        let (peer, request) = self.allow(request, &[Role::Admin])?;
        match self.require_lead().await {
            Ok(()) => orders::confirm(&self.engine, request, peer.name.to_string()).await,
            Err(no_quorum) => pair::confirm(&self.engine, request, peer.name.to_string(), no_quorum).await,
        }
        .map(Response::new)
    }

    async fn trust(&self, request: Request<v1::NodeRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        orders::change(&self.engine, request, Change::Trust { by }).await.map(Response::new)
    }

    async fn power_on(&self, request: Request<v1::NodeRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        orders::change(&self.engine, request, Change::PowerOn { by }).await.map(Response::new)
    }

    async fn forget(&self, request: Request<v1::NodeRequest>) -> Answer<v1::Receipt> {
        let (peer, request) = self.allow(request, &[Role::Admin, Role::Agent])?;
        if peer.role == Role::Agent && request.node != peer.name.as_str() {
            return Err(Status::permission_denied("an agent may have only its own node forgotten"));
        }
        self.require_lead().await?;
        let change = match (peer.role, request.epoch) {
            (Role::Agent, Some(_)) => Change::Leave { why: "its agent is being removed".into() },
            _ => Change::Forget { by: peer.name.to_string() },
        };
        orders::change(&self.engine, request, change).await.map(Response::new)
    }

    async fn pause(&self, request: Request<v1::PauseRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        orders::pause(&self.engine, request, by).await.map(Response::new)
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        orders::resume(&self.engine, request, by).await.map(Response::new)
    }

    async fn add_member(&self, request: Request<v1::AddMemberRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        tracing::info!(by, member = ?request.name, "asked to add a coordinator");
        orders::add_member(&self.engine, request).await.map(Response::new)
    }

    async fn remove_member(&self, request: Request<v1::RemoveMemberRequest>) -> Answer<v1::Receipt> {
        let (by, request) = self.admin(request).await?;
        tracing::info!(by, member = ?request.name, "asked to remove a coordinator");
        // A caller that hangs up must not leave a coordinator half removed.
        let removal = tokio::spawn(orders::remove_member(self.engine.clone(), name(&request.name)?));
        removal.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }

    async fn save_snapshot(&self, request: Request<v1::SaveSnapshotRequest>) -> Answer<Self::SaveSnapshotStream> {
        self.admin(request).await?;
        let bytes = backup::encode(&self.engine.credentials().identity().cluster, self.engine.snapshot());
        let parts: Vec<_> = bytes.chunks(1 << 20).map(|data| Ok(v1::SnapshotPart { data: data.to_vec() })).collect();
        Ok(Response::new(futures_util::stream::iter(parts).boxed()))
    }
}
