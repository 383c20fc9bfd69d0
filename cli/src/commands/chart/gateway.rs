//! The way in for a kubeconfig. The API server's proxy calls this on an operator's behalf.
//!
//! It speaks plain HTTP and trusts no caller, so neither route gives anything away. One answers a signing request that
//! the API server has stamped with its author, with a certificate that only the request's key can use. The other
//! carries bytes to a coordinator, with mutual TLS inside. [`crate::cluster::kubernetes`] is the other end.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::future::select_ok;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
};
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams},
};
use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    pki::{Authority, digest},
    tls::{Identity, Role},
};
use rcgen::{CertificateSigningRequestParams, PublicKeyData};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};

use super::home::Home;
use crate::{
    cluster::kubernetes::{Granted, LIFETIME, PROTOCOL, SIGNER},
    ui::{self, Ui},
};

const MOST_SIGNINGS: usize = 8;
const MOST_TUNNELS: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The verb on `coordinators.picket.dev` that gives each role.
const ROLES: [(&str, Role); 2] = [("command", Role::Admin), ("view", Role::Viewer)];

/// What the keeper has found.
#[derive(Clone, Default)]
pub struct Known {
    pub client: Option<Client>,
    pub coordinators: Vec<Coordinator>,
}

#[derive(Clone)]
struct Gateway {
    home: Home,
    known: watch::Receiver<Known>,
    signings: Arc<Semaphore>,
    tunnels: Arc<Semaphore>,
    ui: Ui,
}

#[derive(Debug, thiserror::Error)]
#[error("Kubernetes does not let {0} use Picket: bind the ClusterRole picket-admin or picket-viewer")]
struct Forbidden(String);

pub async fn serve(listener: TcpListener, home: Home, known: watch::Receiver<Known>, ui: Ui) -> Result<()> {
    let [signings, tunnels] = [MOST_SIGNINGS, MOST_TUNNELS].map(|most| Arc::new(Semaphore::new(most)));
    let routes = Router::new()
        .route("/certificates/{request}", get(async |State(me): State<Gateway>, Path(name)| me.answer(name).await))
        .route(
            "/coordinators/{name}",
            get(async |State(me): State<Gateway>, Path(name), call| me.carry(name, call).await),
        );
    Ok(axum::serve(listener, routes.with_state(Gateway { home, known, signings, tunnels, ui })).await?)
}

fn failure(error: anyhow::Error) -> Response {
    let code = if error.is::<Forbidden>() { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{error:#}")).into_response()
}

impl Gateway {
    async fn answer(self, request: Name) -> Result<Json<Granted>, Response> {
        let signed = timeout(TIMEOUT, self.sign(request.as_str())).await.context("the API server does not answer");
        signed.flatten().map(Json).map_err(failure)
    }

    async fn sign(&self, name: &str) -> Result<Granted> {
        let _turn = self.signings.acquire().await?;
        let client = self.known.borrow().client.clone().context("this pod has not reached the API yet")?;
        let requests = Api::<CertificateSigningRequest>::all(client.clone());
        let request = requests.get(name).await?.spec;
        ensure!(request.signer_name == SIGNER, "that request is not for {SIGNER}");
        let user = request.username.clone().context("that request names no user")?;
        let role = role_of(&client, &request).await;
        // Each is answered once, so that it outlives neither the command nor the user's rights.
        requests.delete(name, &DeleteParams::default()).await?;

        let key = CertificateSigningRequestParams::from_pem(str::from_utf8(&request.request.0)?)?.public_key;
        let bundle = Bundle::load(self.home.bundle())?;
        let identity = Identity { cluster: bundle.cluster.clone(), role: role?, name: name_of(&user) };
        // One serial for each user, so that it can be denied.
        let serial = &digest(format!("kubernetes user {user}").as_bytes())[..32];
        let certificate = Authority::load(&bundle.dir)?.sign_as(
            Some(serial),
            &identity,
            &[],
            LIFETIME,
            &key.subject_public_key_info(),
        )?;
        self.ui.note(format_args!("{} is now the {} {}", ui::plain(&user), identity.role, identity.name));
        Ok(Granted { role: identity.role, name: identity.name, certificate })
    }

    async fn carry(self, name: Name, call: Request) -> Result<Response, Response> {
        let open = async {
            let place = self.tunnels.clone().try_acquire_owned().context("too many connections are open")?;
            let known = self.known.borrow().coordinators.iter().find(|known| known.name == name).cloned();
            let known = known.filter(|known| !known.addresses.is_empty());
            let addresses = known.with_context(|| format!("this pod knows no coordinator named {name}"))?.addresses;
            let dials = select_ok(addresses.into_iter().map(|address| Box::pin(TcpStream::connect(address))));
            let dialled = timeout(TIMEOUT, dials).await.context("no answer");
            let (stream, _) =
                dialled.and_then(|dialled| Ok(dialled?)).with_context(|| format!("cannot reach {name}"))?;
            stream.set_nodelay(true)?;
            anyhow::Ok((place, stream))
        };
        let (place, mut coordinator) = open.await.map_err(failure)?;
        tokio::spawn(async move {
            if let Ok(caller) = hyper::upgrade::on(call).await {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut coordinator).await;
            }
            drop(place);
        });
        Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "Upgrade"), (header::UPGRADE, PROTOCOL)])
            .into_response())
    }
}

async fn role_of(client: &Client, request: &CertificateSigningRequestSpec) -> Result<Role> {
    for (verb, role) in ROLES {
        let (group, resource) = (Some("picket.dev".into()), Some("coordinators".into()));
        let spec = SubjectAccessReviewSpec {
            user: request.username.clone(),
            uid: request.uid.clone(),
            groups: request.groups.clone(),
            extra: request.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                group,
                resource,
                verb: Some(verb.into()),
                ..<_>::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..<_>::default() };
        let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
        if review.status.is_some_and(|status| status.allowed) {
            return Ok(role);
        }
    }
    bail!(Forbidden(request.username.clone().unwrap_or_default()))
}

/// What the events call a Kubernetes user. The prefix keeps one from passing for an admin who has a bundle.
fn name_of(user: &str) -> Name {
    let user: String = user.chars().take(200).collect::<String>().to_lowercase();
    let words = user.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = format!("k8s.{}", words.collect::<Vec<_>>().join("-"));
    name.trim_end_matches('.').parse().expect("words of letters and digits make a name")
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_user_gets_a_name() {
        for (user, name) in [
            ("kubernetes-admin", "k8s.kubernetes-admin"),
            ("oidc:Ops@Example.org", "k8s.oidc-ops-example-org"),
            ("system:serviceaccount:ci:--chaos", "k8s.system-serviceaccount-ci-chaos"),
            ("運用", "k8s"),
        ] {
            assert_eq!(super::name_of(user).as_str(), name);
        }
    }
}
