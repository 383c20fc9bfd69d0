//! Runs this coordinator's half of a pair: steps it on the whole log, and carries out its effects.

use std::{path::PathBuf, sync::Mutex, time::Duration};

use anyhow::Context;
use picket_core::{
    leader::Device,
    message::Peer,
    names::{Name, Nonce},
    observer::Observer,
    pair::{Abdication, Effect, Errand, Intent, Job, Pairing, Reply, Scene, Word},
    rules::{Refusal, Warrant},
    state::State,
};
use picket_fence_drivers::Purpose;
use picket_format::{LogEntry, documents::Document};
use picket_proto::{
    clock,
    tls::{self, Role},
    v1::{self, pair_client::PairClient, pair_server::PairServer},
};
use picket_spec::Etcd;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status};

use super::Engine;
use crate::{
    raft::Tail,
    store::{DataDir, locked},
};

const INTENT: &str = "pair-intent";
const MAX_WORD: usize = 64 << 10;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "pair")]
pub struct Args {
    /// Where `picket etcd` listens, for a pair
    #[arg(long, env = "PICKET_ETCD_SOCKET", value_name = "PATH", default_value = picket_etcd::SOCKET)]
    pub etcd_socket: PathBuf,
    /// For simulated machines. A pair's safety rests on it, so it has no variable that could be inherited.
    #[arg(long, hide = true)]
    pub boot_id: Option<String>,
}

pub(super) struct Half {
    /// Taken before the core's lock.
    pairing: Mutex<Pairing>,
    etcd_socket: PathBuf,
    wake: Notify,
}

impl Half {
    pub fn new(args: Args, data: &DataDir) -> anyhow::Result<Self> {
        let stored = data.read_file(INTENT)?.map(|bytes| Option::<Intent>::from_bytes(&bytes)).transpose();
        let intent = stored.context("cannot read the pair's intent")?.flatten();
        let boot_id = args.boot_id.map_or_else(clock::boot_id, Ok)?;
        let pairing = Pairing::new(data.name().clone(), boot_id, Nonce(rand::random()), intent, clock::now());
        Ok(Self { pairing: pairing.into(), etcd_socket: args.etcd_socket, wake: Notify::new() })
    }
}

impl Engine {
    /// `None` while the log cannot be read to its end, or this coordinator has left Raft.
    fn on_whole_log<T>(&self, act: impl FnOnce(&mut Pairing, Scene, &Tail) -> T) -> Option<T> {
        if self.raft().watch().borrow().fatal.is_some() {
            return None;
        }
        let (mut pairing, core) = (locked(&self.0.half.pairing), self.0.shared.lock());
        let tail = self.raft().tail(core.index)?;
        let whole: Option<State> = (!tail.commands.is_empty()).then(|| core.with(&tail.commands)).transpose().ok()?;
        let scene = Scene {
            me: &core.me,
            whole: whole.as_ref().unwrap_or(&core.me.state),
            voters: &tail.voters,
            has_learners: tail.has_learners,
            leads: core.leader.is_some(),
            now: clock::now(),
        };
        Some(act(&mut pairing, scene, &tail))
    }

    pub fn pairing<T>(&self, act: impl FnOnce(&mut Pairing, Scene) -> T) -> Option<T> {
        self.on_whole_log(|pairing, scene, _| act(pairing, scene))
    }

    pub fn pair_service(&self) -> PairServer<Self> {
        PairServer::new(self.clone()).max_decoding_message_size(MAX_WORD)
    }

    /// Returns only if this box must give way to its peer.
    pub async fn run_pair(&self) -> Abdication {
        let (mut running, mut applied, mut said) = (JoinSet::new(), self.applied(), None);
        loop {
            let (is_wanted, period) =
                self.read(|me, _| (Pairing::is_wanted(&me.state), Observer::period(&me.state.spec.timing)));
            let step = || self.pairing(|pairing, scene| (pairing.step(scene), pairing.waiting_for().map(String::from)));
            let (effects, waiting_for) = is_wanted.then(step).flatten().unwrap_or_default();
            if let Some(what) = waiting_for.as_ref().filter(|_| waiting_for != said) {
                tracing::info!("the pair waits for: {what}");
            }
            said = waiting_for;
            for effect in effects {
                if let Effect::GiveWay(abdication) = effect {
                    return abdication;
                }
                running.spawn(self.clone().carry_out_for_pair(effect));
            }
            while running.try_join_next().is_some() {}
            tokio::select! {
                () = sleep(period), if is_wanted => {}
                () = self.0.half.wake.notified() => {}
                _ = applied.changed() => {}
            }
        }
    }

    /// Ends what this box has been running by itself. Its data directory must be set aside by then.
    pub async fn give_way(&self, Abdication { job, epoch }: Abdication) {
        if let Some((etcd, errand)) = job
            && let Err(why) = self.ask_etcd(etcd, errand).await
        {
            tracing::error!("cannot stop this box's etcd: {why}");
        }
        epoch.into_iter().for_each(|epoch| self.0.shared.lock().me.disown(epoch, clock::now()));
        // For its agent to hear of that.
        sleep(self.read(|me, _| me.state.spec.timing.silence)).await;
    }

    /// Begins a clean stop, and says whether the peer has gone on without this box.
    pub async fn hand_over_to_peer(&self) -> bool {
        locked(&self.0.half.pairing).stop(clock::now());
        loop {
            match self.pairing(|pairing, scene| pairing.has_handed_over(scene)) {
                Some(None) => sleep(Duration::from_millis(20)).await,
                outcome => return outcome.flatten().unwrap_or_default(),
            }
        }
    }

    /// The outer error is one of Raft's, and the outcome is then unknown.
    pub async fn go_alone(&self, warrant: Warrant) -> anyhow::Result<Result<(), Refusal>> {
        let decided = self.on_whole_log(|pairing, scene, tail| {
            let command = pairing.go_alone(scene, warrant)?;
            Ok((tail.clone(), LogEntry::decide(scene.whole, tail.next_term, clock::wall_now(), command)?))
        });
        match decided.context("this coordinator cannot use its log")? {
            Ok((tail, entry)) => self.raft().go_alone(tail, entry.to_bytes()).await.map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    pub async fn ask_etcd(&self, etcd: Etcd, errand: Errand) -> Result<String, String> {
        picket_etcd::ask(&self.0.half.etcd_socket, etcd, errand).await
    }

    async fn carry_out_for_pair(self, effect: Effect) {
        let reply = match effect {
            Effect::Tell(peer, word) => Reply::Told(self.tell(peer, word).await.map(Box::new)),
            Effect::Read { device, routine } => {
                let purpose = if routine { Purpose::Routine } else { Purpose::Fence };
                let (Device { level, identity, .. }, deadline) = (&device, clock::deadline(device.deadline));
                let result = self.drivers().read(level, identity, purpose, deadline).await;
                Reply::Read(device, result)
            }
            Effect::Switch(Device { node, level, identity, instance, deadline }, switch) => {
                tracing::warn!(%node, ?switch, "switching the silent peer through {level}");
                let result =
                    self.drivers().switch(&level, switch, &identity, &instance, clock::deadline(deadline)).await;
                Reply::Switched(result.inspect_err(|error| tracing::warn!(%node, ?switch, "{error}")))
            }
            Effect::Remember(intent) => {
                let written = self.0.data.write_file(INTENT, intent.to_bytes()).await;
                if let Err(error) = &written {
                    tracing::warn!("cannot record the pair's intent, and so switches nothing: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
                Reply::Remembered(written.is_ok())
            }
            Effect::Etcd(job) => {
                let Job { etcd, errand, .. } = job.clone();
                Reply::Etcd(job, self.ask_etcd(etcd, errand).await)
            }
            Effect::Propose(command) => {
                self.command(command).await.inspect_err(|error| tracing::debug!("a proposal failed: {error}")).ok();
                Reply::Proposed
            }
            Effect::GoAlone(warrant) => {
                match self.go_alone(warrant).await.and_then(|outcome| Ok(outcome?)) {
                    Ok(()) => tracing::warn!("this coordinator goes on alone"),
                    Err(error) => tracing::warn!("cannot go on alone: {error:#}"),
                }
                Reply::WentAlone
            }
            Effect::GiveWay(_) => return,
        };
        locked(&self.0.half.pairing).reply(reply, clock::now());
        self.0.half.wake.notify_one();
    }

    async fn tell(&self, peer: Name, word: Word) -> Option<Word> {
        let member = self.raft().watch().borrow().members.iter().find(|member| member.name == peer).cloned()?;
        let mut client = PairClient::new(self.channel(&Peer::Coordinator(peer), member.addresses));
        let patience = self.read(|me, _| me.state.spec.timing.silence / 2);
        timeout(patience, client.tell(v1::PairWord::from(word))).await.ok()?.ok()?.into_inner().try_into().ok()
    }
}

#[tonic::async_trait]
impl v1::pair_server::Pair for Engine {
    async fn tell(&self, request: Request<v1::PairWord>) -> Result<Response<v1::PairWord>, Status> {
        let peer = tls::Peer::of(&request)?.require(&[Role::Coordinator])?.clone();
        self.accept(&peer)?;
        let word = request.into_inner().try_into()?;
        let answer = self.pairing(|pairing, scene| pairing.answer(scene, &peer.name, word)).flatten();
        self.0.half.wake.notify_one();
        Ok(Response::new(answer.ok_or_else(|| Status::failed_precondition("it is not the caller's peer"))?.into()))
    }
}
