//! Answers a joiner: who may have which name, and the certificate for it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use picket_core::{names::Name, rules::Command, state::Joined};
use picket_proto::{
    identity,
    join::{Credential, Token},
    pki::{self, Authority, CertificateDer},
    renewal,
    tls::{Renewal, Role, joining::Desk},
    v1::{self, join_response::Outcome},
};
use tonic::{Code, Status};

use super::Certificates;

/// A refusal holds its place this long, which bounds what strangers can make Kubernetes and the log do.
const REFUSAL_PAUSE: Duration = Duration::from_millis(250);

/// What a credential allows.
struct Warrant {
    node: Name,
    /// It is for this very name, and so may take it from an earlier holder.
    named: bool,
    coordinator: bool,
    by: String,
}

impl Certificates {
    pub fn desk(&self) -> Desk {
        let certificates = self.clone();
        Arc::new(move |request, chain| Box::pin(certificates.clone().answer(request, chain)))
    }

    async fn answer(self, request: v1::JoinRequest, chain: Vec<CertificateDer<'static>>) -> v1::JoinResponse {
        let mut response = v1::JoinResponse::default();
        let (given, _place) = match request.credential {
            // Strangers must not be able to keep a renewal waiting.
            Some(Credential::Renewal(revision)) => (self.renewal_for(&chain, revision).await, None),
            _ => {
                let place = self.joiners.acquire().await.ok();
                let is_coordinator = request.coordinator;
                let given = self.join(request).await;
                if is_coordinator && given.is_ok() {
                    response.files = Some(self.files.clone().read().await);
                }
                (given, place)
            }
        };
        let outcome = match given {
            Ok(Renewal { certificate, trusted, ca_key, succession }) => {
                response = v1::JoinResponse { trusted, ca_key, succession, ..response };
                Outcome::Certificate(certificate)
            }
            Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown) => {
                Outcome::Later(status.message().into())
            }
            // Where the CA is kept offline, every agent is told so each hour.
            Err(status) if !chain.is_empty() && status.code() == Code::FailedPrecondition => {
                Outcome::Refusal(status.message().into())
            }
            Err(status) => {
                tracing::warn!("refused a joiner or a renewal: {}", status.message());
                tokio::time::sleep(REFUSAL_PAUSE).await;
                Outcome::Refusal(status.message().into())
            }
        };
        v1::JoinResponse { outcome: Some(outcome), coordinators: self.members(), ..response }
    }

    async fn join(&self, request: v1::JoinRequest) -> Result<Renewal, Status> {
        self.lead().await?;
        let authority = self.authority().await?;
        let wanted = (!request.node.is_empty()).then(|| request.node.parse::<Name>()).transpose();
        let wanted = wanted.map_err(|_| Status::invalid_argument("the name that it asks for is not a node's name"))?;
        let Warrant { node, named, coordinator, by } = match request.credential {
            Some(Credential::Token(token)) => self.by_token(&token, &authority, wanted.as_ref())?,
            Some(Credential::ServiceAccount(token)) => self.by_account(token).await?,
            Some(Credential::Renewal(_)) | None => return Err(Status::permission_denied("it showed no token")),
        };
        if let Some(wanted) = wanted.filter(|wanted| *wanted != node) {
            return Err(Status::permission_denied(format!("the token is for {node}, and not for {wanted}")));
        }

        let trusted = authority.trusted_pem().to_owned();
        if request.coordinator {
            if !coordinator {
                return Err(Status::permission_denied(
                    "the token is not for coordinators: make one with `picket token create --coordinator`",
                ));
            }
            tracing::info!("{node} was given the CA's key, to join as a coordinator, for {by}");
            return Ok(Renewal { trusted, ca_key: authority.key_pem(), ..Renewal::default() });
        }

        let identity = self.identity(Role::Agent, node.clone());
        let lifetime = renewal::next_lifetime(&self.engine.credentials().own());
        let sign = |serial| {
            let signed = authority.sign_as(serial, &identity, &[], lifetime, &request.public_key);
            signed.map_err(|error| Status::failed_precondition(error.to_string()))
        };
        let fresh = sign(None)?;
        let (_, peer) = identity::read_pem(&fresh).map_err(|error| Status::internal(error.to_string()))?;
        let joined = Joined { serial: peer.serial.clone(), key: pki::digest(&peer.key) };
        self.engine.command(Command::Join { node: node.clone(), joined, named, by }).await?;
        let certificate = match self.engine.read(|me, _| me.state.joined.get(&node).map(|joined| joined.serial.clone()))
        {
            Some(serial) if serial == peer.serial => Ok(fresh),
            Some(serial) => sign(Some(&serial)),
            None => Err(Status::unavailable("the node was retired meanwhile")),
        }?;
        Ok(Renewal { certificate, trusted, ..Renewal::default() })
    }

    fn by_token(&self, text: &str, authority: &Authority, wanted: Option<&Name>) -> Result<Warrant, Status> {
        let token = Token::open(text, authority, SystemTime::now());
        let token = token.map_err(|error| Status::permission_denied(error.to_string()))?;
        let v1::JoinToken { cluster, id, by, by_serial, .. } = &token.0;
        if cluster != self.bundle.cluster.as_str() {
            return Err(Status::permission_denied(format!("the token is for the cluster {cluster}")));
        }
        if self.engine.read(|me, _| [id, by_serial].iter().any(|serial| me.state.cluster.denied.contains(*serial))) {
            return Err(Status::permission_denied(format!("the token {id} was revoked, or its maker denied")));
        }
        let node = token.node().or(wanted.cloned()).ok_or_else(|| Status::invalid_argument("it gave no name"))?;
        Ok(Warrant {
            node,
            named: token.node().is_some(),
            coordinator: token.0.coordinator,
            by: format!("the token {id}, which {by} made"),
        })
    }

    async fn by_account(&self, token: String) -> Result<Warrant, Status> {
        let closed = || Status::permission_denied("no service account may join: give the coordinators --join-account");
        let (kubernetes, account) = self.kubernetes.as_ref().ok_or_else(closed)?;
        // Pods join unasked, and would otherwise be armed by the defaults before the spec could say otherwise.
        if self.engine.read(|me, _| me.state.cluster.spec_revision == 0) {
            return Err(Status::unavailable("pods join only once a spec has been applied"));
        }
        let verdict = kubernetes.node_of(token, account).await.map_err(Status::unavailable)?;
        Ok(Warrant {
            node: verdict.map_err(Status::permission_denied)?,
            named: true,
            coordinator: false,
            by: format!("a pod of {account}"),
        })
    }
}
