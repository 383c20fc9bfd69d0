//! The `Certificates` service.

use std::{collections::BTreeSet, ops::RangeInclusive};

use picket_core::{names::Name, rules::Command};
use picket_proto::{
    clock,
    join::{self, Token},
    pki::Authority,
    tls::{Peer, Role},
    v1::{self, certificate_list::Entry, certificates_server::CertificatesServer},
};
use tonic::{Request, Response, Status};

use super::{Certificates, unusable};

const MAX_REQUEST: usize = 16 << 10;
const TOKEN_SECONDS: RangeInclusive<u64> = 1..=86_400;
/// Every agent is sent the whole list.
const MOST_DENIED: usize = 1000;

type Answer<T> = Result<Response<T>, Status>;

impl Certificates {
    pub fn service(&self) -> CertificatesServer<Self> {
        CertificatesServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST)
    }

    async fn admin<T>(&self, request: Request<T>) -> Result<(Peer, T), Status> {
        let peer = Peer::of(&request)?.require(&[Role::Admin])?.clone();
        self.lead().await?;
        self.engine.accept(&peer)?;
        Ok((peer, request.into_inner()))
    }
}

/// Takes a serial as OpenSSL prints it, too.
fn serial(text: &str) -> Result<String, Status> {
    let serial = text.trim().trim_start_matches("serial=").replace(':', "").to_ascii_lowercase();
    let whole = (2..=40).contains(&serial.len()) && serial.len().is_multiple_of(2);
    if whole && serial.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(serial);
    }
    Err(Status::invalid_argument("a serial is up to 20 bytes in hexadecimal; `picket certificate list` shows them"))
}

#[tonic::async_trait]
impl v1::certificates_server::Certificates for Certificates {
    async fn renew(&self, request: Request<v1::RenewRequest>) -> Answer<v1::Renewed> {
        let holder = Peer::of(&request)?.require(&[Role::Agent])?;
        self.engine.accept(holder)?;
        Ok(Response::new(v1::Renewed { certificate: self.sign_again(&self.authority().await?, holder)? }))
    }

    async fn replace_authority(&self, request: Request<v1::ReplaceAuthorityRequest>) -> Answer<v1::Replacement> {
        let (admin, request) = self.admin(request).await?;
        let new = Authority::from_pem(&request.certificate, &request.key).map_err(unusable)?;
        // A caller that hangs up must not leave a step half taken.
        let certificates = self.clone();
        let step = tokio::spawn(async move { certificates.replace(&new, &admin.name, request.revision).await });
        step.await.map_err(unusable)?.map(Response::new)
    }

    async fn list(&self, request: Request<v1::ListCertificatesRequest>) -> Answer<v1::CertificateList> {
        self.engine.accept(Peer::of(&request)?.require(&[Role::Admin, Role::Viewer])?)?;
        let (joined, denied) = self.engine.read(|me, _| (me.state.joined.clone(), me.state.cluster.denied.clone()));
        let (own, mut known) = (self.engine.credentials().own(), self.engine.seen().all());
        known.insert((own.role, own.name, own.serial));
        known.extend(joined.into_iter().map(|(name, joined)| (Role::Agent, name, joined.serial)));
        let held: BTreeSet<_> = known.iter().map(|(.., serial)| serial.clone()).collect();
        let known = known.into_iter().map(|(role, name, serial)| Entry {
            denied: denied.contains(&serial),
            serial,
            role: role.to_string(),
            name: name.into(),
        });
        let others =
            denied.difference(&held).map(|serial| Entry { serial: serial.clone(), denied: true, ..Entry::default() });
        Ok(Response::new(v1::CertificateList { entries: known.chain(others).collect() }))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Answer<v1::CreatedToken> {
        let (admin, v1::CreateTokenRequest { node, seconds, coordinator }) = self.admin(request).await?;
        if !TOKEN_SECONDS.contains(&seconds) {
            return Err(Status::invalid_argument("a token lasts from 1s to 24h"));
        }
        if let Some(Err(error)) = (!node.is_empty()).then(|| node.parse::<Name>()) {
            return Err(Status::invalid_argument(format!("{error}")));
        }
        let authority = self.authority().await?;
        let pinned =
            join::authorities(&self.bundle.dir).map_err(|error| Status::failed_precondition(error.to_string()))?;
        let (id, expires) = (format!("{:016x}", rand::random::<u64>()), clock::wall_now().0 / 1000 + seconds);
        let token = Token(v1::JoinToken {
            cluster: self.bundle.cluster.to_string(),
            authorities: pinned.iter().map(|der| der.to_vec()).collect(),
            coordinators: self.members(),
            node,
            expires,
            id: id.clone(),
            by: admin.name.to_string(),
            by_serial: admin.serial,
            coordinator,
        });
        tracing::info!(id, by = %admin.name, node = token.0.node, seconds, coordinator, "made a join token");
        Ok(Response::new(v1::CreatedToken { token: token.seal(&authority), id, expires }))
    }

    async fn deny(&self, request: Request<v1::DenyRequest>) -> Answer<v1::Denied> {
        let (admin, request) = self.admin(request).await?;
        let (serial, denied) = (serial(&request.serial)?, request.denied);
        if denied && serial == admin.serial {
            let why = "that is your own certificate: issue another admin's bundle, and deny this one with it";
            return Err(Status::failed_precondition(why));
        }
        // Its followers would refuse the very entries that allow it again.
        if denied && serial == self.engine.credentials().own().serial {
            let why = "that is the leader's certificate: restart it with a new bundle, or remove it, first";
            return Err(Status::failed_precondition(why));
        }
        if denied && self.engine.read(|me, _| me.state.cluster.denied.len()) >= MOST_DENIED {
            let why = format!(
                "{MOST_DENIED} are denied already: `picket certificate allow` tokens that have expired, and certificates of a former CA"
            );
            return Err(Status::failed_precondition(why));
        }
        self.engine.command(Command::Deny { serial: serial.clone(), denied, by: admin.name.to_string() }).await?;
        Ok(Response::new(v1::Denied { serial }))
    }
}
