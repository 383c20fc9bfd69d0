//! Carries heartbeats: one stream over each address of each grantor, so that losing a network leaves no gap.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use picket_core::{
    message::{Answer, Heartbeat, Peer, Verdict},
    names::Name,
};
use picket_proto::{
    clock,
    renewal::DISARM_BEFORE_EXPIRY,
    tls::{self, Credentials, Role},
    v1::{self, grantor_client::GrantorClient},
    wire,
};
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Status, Streaming};
use tracing::{info, warn};

use crate::{lock, node::Node};

/// A dial is never given up for a newer one, and only this many run at once: on a loaded machine, more would only
/// slow each other. One that waits for its SYN to be answered repeats that by itself.
const MAX_DIALS: usize = 3;
const FIRST_RETRY: Duration = Duration::from_millis(25);
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A stream knows only the certificate that it began with. This often, one that nears its end is looked at again.
const RECHECK_CERTIFICATE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Links {
    node: Node,
    credentials: Credentials,
    grantors: Arc<Mutex<BTreeMap<Peer, Grantor>>>,
}

struct Grantor {
    /// Holds only the newest heartbeat, so a slow stream skips old ones, and a new stream has one to send at once.
    outbox: watch::Sender<v1::Heartbeat>,
    links: BTreeMap<String, Task>,
    seen: Arc<Mutex<Seen>>,
}

/// What the links have learned of a grantor.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub promised: Option<Instant>,
    pub certificate_expires: Option<SystemTime>,
}

struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Links {
    pub fn new(node: Node, credentials: Credentials) -> Self {
        Self { node, credentials, grantors: Arc::default() }
    }

    /// Sends one round, and brings the links into line with the agent's peers.
    pub fn send(&self, round: Vec<(Peer, Heartbeat)>) {
        let peers = self.node.read(|agent| agent.peers(clock::now()));
        let mut grantors = lock(&self.grantors);
        grantors.retain(|peer, _| peers.contains_key(peer));
        for (peer, heartbeat) in round {
            let Some(addresses) = peers.get(&peer) else { continue };
            let Grantor { outbox, links, seen } = grantors.entry(peer.clone()).or_insert_with(|| Grantor {
                outbox: watch::Sender::default(),
                links: BTreeMap::new(),
                seen: Arc::default(),
            });
            outbox.send_replace(v1::Heartbeat { trust: self.credentials.revision(), ..heartbeat.into() });
            links.retain(|address, _| addresses.contains(address));
            for address in addresses {
                links.entry(address.clone()).or_insert_with(|| {
                    let link = Link {
                        node: self.node.clone(),
                        credentials: self.credentials.clone(),
                        peer: peer.clone(),
                        address: address.clone(),
                        outbox: outbox.subscribe(),
                        seen: seen.clone(),
                    };
                    Task(tokio::spawn(link.run()).abort_handle())
                });
            }
        }
    }

    pub fn seen(&self) -> Vec<(Peer, Seen)> {
        lock(&self.grantors).iter().map(|(peer, grantor)| (peer.clone(), *lock(&grantor.seen))).collect()
    }
}

/// The kind of grantor, and its name.
pub fn describe(peer: &Peer) -> (&'static str, &Name) {
    match peer {
        Peer::Coordinator(name) => ("coordinator", name),
        Peer::Witness(name) => ("witness", name),
    }
}

struct Link {
    node: Node,
    credentials: Credentials,
    peer: Peer,
    address: String,
    outbox: watch::Receiver<v1::Heartbeat>,
    seen: Arc<Mutex<Seen>>,
}

/// A stream that has answered.
struct Stream {
    answers: Streaming<v1::Answer>,
    answered: Instant,
    certificate: tls::Peer,
    /// Dropping it ends the outgoing half, which would otherwise hold the connection open.
    _open: tokio::sync::oneshot::Sender<()>,
}

impl Link {
    async fn run(self) {
        let (kind, name) = describe(&self.peer);
        let mut stream: Option<Stream> = None;
        let mut dials = FuturesUnordered::new();
        let (mut dialled, mut backoff) = (Instant::now(), Duration::ZERO);
        let mut complained = false;
        loop {
            let heartbeat = self.node.read(|agent| agent.timing().heartbeat);
            let earliest = dialled + if dials.is_empty() { backoff.min(heartbeat) } else { heartbeat };
            // After a freeze, TCP's own backoff would outlast the lease. A fresh connection does not wait for that.
            let dial_at =
                stream.as_ref().map_or(earliest, |stream| stream.doubted_at(heartbeat, dialled).max(earliest));
            let outcome = tokio::select! {
                // After a stall of this process, answers that are waiting come before the timer.
                biased;
                answer = Stream::next(&mut stream, &self) => {
                    let accepted = stream.as_ref().map_or(Ok(()), |stream| self.credentials.accept(&stream.certificate));
                    let answer = accepted.and(answer).inspect_err(|_| stream = None);
                    if stream.as_ref().is_some_and(|stream| !stream.nears_expiry()) {
                        dials.clear();
                    }
                    answer
                }
                Some(outcome) = dials.next() => match outcome {
                    Ok((new, answer)) => {
                        dials.clear();
                        stream = Some(new);
                        Ok(answer)
                    }
                    Err(why) => Err(why),
                },
                () = sleep_until(dial_at), if dials.len() < MAX_DIALS => {
                    if heartbeat == self.node.read(|agent| agent.timing().heartbeat) {
                        (dialled, backoff) = (Instant::now(), (backoff * 2).max(FIRST_RETRY).min(heartbeat));
                        dials.push(self.dial());
                    }
                    continue;
                }
            };
            match outcome {
                Ok(answer) => {
                    if std::mem::take(&mut complained) {
                        info!("{kind} {name} answers at {}", self.address);
                    }
                    // Not at once, or a grantor that ends each stream after one answer would be dialled without pause.
                    if dialled.elapsed() > heartbeat {
                        backoff = Duration::ZERO;
                    }
                    self.deliver(answer, stream.as_ref().map(|stream| stream.certificate.expires));
                }
                Err(why) if !std::mem::replace(&mut complained, true) => {
                    warn!("no answer from {kind} {name} at {}: {why}", self.address);
                }
                Err(why) => tracing::debug!("{why}"),
            }
        }
    }

    fn deliver(&self, answer: Answer, certificate_expires: Option<SystemTime>) {
        let mut seen = lock(&self.seen);
        seen.certificate_expires = certificate_expires;
        if answer.verdict == Verdict::Promise {
            seen.promised = Some(Instant::now());
        }
        drop(seen);
        self.node.update(|agent, now| agent.answered(&self.peer, answer, now));
    }

    async fn read(&self, answers: &mut Streaming<v1::Answer>) -> Result<Answer, String> {
        let answer = answers.message().await.map_err(cause)?.ok_or("it ended the stream")?;
        if matches!(self.peer, Peer::Coordinator(_)) {
            self.credentials.note_revision(answer.trust);
        }
        answer.try_into().map_err(cause)
    }

    async fn dial(&self) -> Result<(Stream, Answer), String> {
        let (role, name) = match &self.peer {
            Peer::Coordinator(name) => (Role::Coordinator, name),
            Peer::Witness(name) => (Role::Agent, name),
        };
        let connected = tls::connect(&self.credentials, &self.address, role, name).await;
        let (channel, certificate) = connected.map_err(|error| error.to_string())?;
        let (_open, closed) = tokio::sync::oneshot::channel();
        let heartbeats = WatchStream::new(self.outbox.clone()).take_until(closed);
        let first = async {
            let mut client = GrantorClient::new(channel).max_decoding_message_size(wire::MAX_MESSAGE);
            let mut answers = client.heartbeats(heartbeats).await.map_err(cause)?.into_inner();
            let answer = self.read(&mut answers).await?;
            Ok((Stream { answers, answered: Instant::now(), certificate, _open }, answer))
        };
        timeout(FIRST_ANSWER_TIMEOUT, first).await.unwrap_or_else(|_| Err("it is connected, but silent".into()))
    }
}

impl Stream {
    async fn next(stream: &mut Option<Self>, link: &Link) -> Result<Answer, String> {
        let Some(stream) = stream else { return std::future::pending().await };
        let answer = link.read(&mut stream.answers).await?;
        stream.answered = Instant::now();
        Ok(answer)
    }

    /// When to dial a stream to replace this one.
    fn doubted_at(&self, heartbeat: Duration, dialled: Instant) -> Instant {
        let silent = self.answered + heartbeat * 2;
        // Sooner as the time to disarm comes closer, so that a renewal is seen before it.
        let left = self.certificate.expires.duration_since(SystemTime::now() + DISARM_BEFORE_EXPIRY);
        let recheck = left.map_or(RECHECK_CERTIFICATE, |left| (left / 2).max(heartbeat * 2).min(RECHECK_CERTIFICATE));
        if self.nears_expiry() { silent.min(dialled + recheck) } else { silent }
    }

    fn nears_expiry(&self) -> bool {
        self.certificate.expires < SystemTime::now() + DISARM_BEFORE_EXPIRY + RECHECK_CERTIFICATE * 4
    }
}

fn cause(status: Status) -> String {
    status.message().chars().take(300).collect()
}
