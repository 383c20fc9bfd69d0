//! One client over several API servers. Every call ends in bounded time, a dead address is left within two seconds, and
//! a server that asks for a pause gets one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use kube::{Client, Config, client::Body, core::Status};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::BoxError;

use super::{
    access::Access,
    names_admission,
    server::{Server, cause},
};

const CALL: Duration = Duration::from_secs(10);
/// A webhook that died with its node holds each write for up to 30 s, and the server gives a write 34 s in all. One
/// that is given up sooner is cancelled, however often it is tried.
const WRITE: Duration = Duration::from_secs(36);
/// What the server is asked to end a watch after. A watch that has died in silence is cut off a little later.
pub const WATCH_SECONDS: u32 = 15;
const WATCH: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long the address in use may take to say that it is ready before the others are asked.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const REREAD_EVERY: Duration = Duration::from_secs(30);

type Answer = Response<http_body_util::combinators::UnsyncBoxBody<prost::bytes::Bytes, kube::Error>>;

pub struct Connection {
    client: Client,
    shared: Arc<Shared>,
}

struct Shared {
    access: Access,
    /// Its receivers hear only of a change of address, which ends the calls that are in flight.
    route: watch::Sender<Route>,
    failed: Notify,
    paused_until: Mutex<Instant>,
}

struct Route {
    /// Empty until a credential plugin has run.
    servers: Vec<Server>,
    at: usize,
}

impl Connection {
    pub fn new(access: Access) -> anyhow::Result<Self> {
        let configs = access.read()?;
        let namespace = configs[0].default_namespace.clone();
        // A plugin may call a cloud that is down, which must not keep a coordinator from starting.
        let servers = if configs[0].auth_info.exec.is_some() { Vec::new() } else { servers(configs)? };
        let route = watch::Sender::new(Route { servers, at: 0 });
        let shared = Arc::new(Shared { access, route, failed: Notify::new(), paused_until: Instant::now().into() });
        let sender = shared.clone();
        let client = Client::new(tower::service_fn(move |request| sender.clone().send(request)), namespace);
        Ok(Self { client, shared })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Keeps the client on an address that is ready, with credentials that work. It never returns.
    pub async fn steer(&self) {
        let shared = &self.shared;
        let choose = async {
            loop {
                shared.choose().await;
                sleep(CHECK_EVERY).await;
            }
        };
        let reread = async {
            loop {
                if !shared.route.borrow().servers.is_empty() {
                    shared.failed.notified().await;
                }
                if let Err(error) = shared.reread().await {
                    tracing::warn!("cannot read the credentials for Kubernetes: {error:#}");
                }
                sleep(REREAD_EVERY).await;
            }
        };
        tokio::join!(choose, reread);
    }
}

impl Shared {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Answer, BoxError> {
        let paused_until = *self.paused_until.lock().expect("nothing panics under this lock");
        if paused_until > Instant::now() + CALL {
            return Err("the API server is overloaded, and has asked for a pause".into());
        }
        if paused_until > Instant::now() {
            sleep_until(paused_until).await;
        }
        let mut route = self.route.subscribe();
        let server = {
            let route = route.borrow_and_update();
            route.servers.get(route.at).cloned().ok_or("the kubeconfig's credential plugin has not answered")?
        };
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let limit = if request.method().is_safe() { CALL } else { WRITE };
        let call = async {
            let (head, body) = server.send(request).await?.into_parts();
            if is_watch && head.status.is_success() {
                return Ok((Response::from_parts(head, body), false));
            }
            let body = body.collect_bytes().await?;
            // A server that is starting has not read the roles yet, and refuses everyone.
            if is_for_want_of_a_right(head.status, &body) && !server.is_ready().await {
                return Err(kube::Error::Service("it is not ready, and refused the call".into()));
            }
            Ok((Response::from_parts(head, Body::from(body)), true))
        };
        let answer = tokio::select! {
            answer = call => answer.map_err(|error| cause(&error)),
            () = sleep(limit) => Err(format!("no answer in {} s", limit.as_secs())),
            _ = route.changed() => Err("it was left for another address".into()),
        };
        let (answer, whole) = answer.map_err(|why| {
            self.failed.notify_one();
            format!("cannot reach {}: {why}", server.address)
        })?;
        self.heed(&answer);
        if whole {
            return Ok(answer.map(BodyExt::boxed_unsync));
        }
        // The watcher takes the end of the body for the server's timeout, and resumes on the address then in use.
        let end = async move { drop(timeout(WATCH, route.changed()).await) };
        Ok(answer.map(|body| StreamBody::new(BodyStream::new(body).take_until(end)).boxed_unsync()))
    }

    fn heed(&self, answer: &Response<Body>) {
        match answer.status() {
            StatusCode::UNAUTHORIZED => self.failed.notify_one(),
            StatusCode::TOO_MANY_REQUESTS => {
                let seconds = answer.headers().get(RETRY_AFTER).and_then(|header| header.to_str().ok()?.parse().ok());
                let until = Instant::now() + Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_PAUSE);
                let mut paused_until = self.paused_until.lock().expect("nothing panics under this lock");
                *paused_until = until.max(*paused_until);
            }
            _ => {}
        }
    }

    /// Moves to the first address that says it is ready, if the one in use does not. With none ready it stays.
    async fn choose(&self) {
        let (servers, at) = {
            let route = self.route.borrow();
            (route.servers.clone(), route.at)
        };
        if servers.len() < 2 || timeout(HEAD_START, servers[at].is_ready()).await == Ok(true) {
            return;
        }
        let mut asked = FuturesUnordered::new();
        for (index, server) in servers.iter().enumerate() {
            asked.push(async move { (index, timeout(HEAD_START * 3, server.is_ready()).await == Ok(true)) });
        }
        while let Some((index, ready)) = asked.next().await {
            if ready {
                if self.route.send_if_modified(|route| std::mem::replace(&mut route.at, index) != index) {
                    tracing::info!("{} is not ready; using {}", servers[at].address, servers[index].address);
                }
                return;
            }
        }
    }

    async fn reread(&self) -> anyhow::Result<()> {
        let access = self.access.clone();
        let servers = tokio::task::spawn_blocking(move || servers(access.read()?)).await??;
        self.route.send_if_modified(|route| {
            *route = Route { at: route.at.min(servers.len() - 1), servers };
            false
        });
        Ok(())
    }
}

fn is_for_want_of_a_right(code: StatusCode, body: &[u8]) -> bool {
    code == StatusCode::FORBIDDEN
        && serde_json::from_slice::<Status>(body).is_ok_and(|status| !names_admission(&status.message))
}

fn servers(configs: Vec<Config>) -> anyhow::Result<Vec<Server>> {
    configs.into_iter().map(Server::new).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::Uri;
    use tokio::net::TcpListener;

    use super::*;
    use crate::kubernetes::{Args, code, explain};

    /// A stand-in, since a real API server cannot be made to throttle one chosen call. It answers its first call with
    /// `first`, and counts them.
    async fn serve(first: StatusCode) -> (String, Arc<AtomicUsize>) {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let answer = async move || {
            let status = if counter.fetch_add(1, Ordering::SeqCst) == 0 { first } else { StatusCode::OK };
            (status, [(RETRY_AFTER, "2")], format!(r#"{{"kind": "Status", "code": {}}}"#, status.as_u16()))
        };
        (listen(axum::Router::new().fallback(answer)).await, calls)
    }

    async fn listen(server: axum::Router) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, server).into_future());
        address
    }

    fn write_kubeconfig(path: &std::path::Path, server: &str) {
        let clusters = format!("clusters: [{{name: c, cluster: {{server: '{server}'}}}}]");
        let rest = "users: [{name: u, user: {}}]\ncontexts: [{name: x, context: {cluster: c, user: u}}]";
        std::fs::write(path, format!("{clusters}\n{rest}\ncurrent-context: x\n")).unwrap();
    }

    fn connect(server: &str, api_server: Vec<Uri>) -> (Connection, tempfile::NamedTempFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        write_kubeconfig(file.path(), server);
        let args = Args { kubeconfig: Some(file.path().into()), api_server, ..Args::default() };
        (Connection::new(args.own().unwrap().unwrap()).unwrap(), file)
    }

    async fn write(connection: &Connection) -> kube::Result<String> {
        connection.client().request_text(Request::delete("/pod").body(Vec::new()).unwrap()).await
    }

    #[tokio::test]
    async fn a_throttled_write_is_not_repeated_and_the_next_one_waits() {
        let (address, calls) = serve(StatusCode::TOO_MANY_REQUESTS).await;
        let ((connection, _file), start) = (connect(&address, Vec::new()), Instant::now());
        assert_eq!(code(&write(&connection).await.unwrap_err()), Some(429));
        assert_eq!(calls.load(Ordering::SeqCst), 1);
        write(&connection).await.unwrap();
        assert!(start.elapsed() >= Duration::from_secs(2));
    }

    #[tokio::test]
    async fn a_refusal_blames_the_rights_only_if_the_server_is_ready() {
        const BY_RBAC: &str = r#"pods "web" is forbidden: User "picket" cannot delete resource "pods""#;
        const BY_WEBHOOK: &str = r#"admission webhook "guard" denied the request"#;
        for (readiness, message, wanted) in [
            (StatusCode::OK, BY_RBAC, "has the rights"),
            (StatusCode::INTERNAL_SERVER_ERROR, BY_RBAC, "it is not ready"),
            (StatusCode::INTERNAL_SERVER_ERROR, BY_WEBHOOK, BY_WEBHOOK),
        ] {
            let refusal = serde_json::json!({"kind": "Status", "code": 403, "message": message}).to_string();
            let server = axum::Router::new().route("/readyz", axum::routing::get(readiness));
            let address = listen(server.fallback(async move || (StatusCode::FORBIDDEN, refusal))).await;
            let said = explain(write(&connect(&address, Vec::new()).0).await.unwrap_err());
            assert!(said.contains(wanted), "{said}");
        }
    }

    #[tokio::test]
    async fn a_call_to_a_silent_address_ends_when_another_is_found() {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let first = format!("http://{}", silent.local_addr().unwrap()).parse().unwrap();
        let (connection, _file) = connect(&serve(StatusCode::OK).await.0, vec![first]);
        let calls = async {
            let error = write(&connection).await.unwrap_err().to_string();
            assert!(error.contains("left for another address"), "{error}");
            write(&connection).await.unwrap();
        };
        tokio::select! { biased; () = calls => {}, () = connection.steer() => unreachable!() }
    }

    #[tokio::test]
    async fn a_refusal_of_the_credentials_has_the_kubeconfig_read_again() {
        let (connection, file) = connect(&serve(StatusCode::UNAUTHORIZED).await.0, Vec::new());
        let (rotated, calls) = serve(StatusCode::OK).await;
        write_kubeconfig(file.path(), &rotated);
        let until_rotated = async {
            while calls.load(Ordering::SeqCst) == 0 {
                write(&connection).await.ok();
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            found = timeout(Duration::from_secs(60), until_rotated) => found.unwrap(),
            () = connection.steer() => unreachable!(),
        }
    }
}
