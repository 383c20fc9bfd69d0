//! Both ends of the helper's socket. A connection carries one request and its answer, each as JSON.

use std::{
    fs,
    os::{fd::FromRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use picket_core::pair::Errand;
use picket_spec::Etcd;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::Mutex,
    time::timeout,
};

use crate::{command, kubeadm};

pub const SOCKET: &str = "/run/picket-etcd/socket";
const MAX_MESSAGE: u64 = 64 << 10;
/// Longer than any errand may take.
const PATIENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "etcd")]
pub struct Args {
    /// Where to listen, unless systemd passes a socket. Whoever may connect may have etcd's data set aside
    #[arg(long, env = "PICKET_ETCD_SOCKET", value_name = "PATH", default_value = SOCKET)]
    pub socket: PathBuf,
    /// etcd's static pod, for `etcd: kubeadm`
    #[arg(
        long,
        env = "PICKET_ETCD_MANIFEST",
        value_name = "FILE",
        default_value = "/etc/kubernetes/manifests/etcd.yaml"
    )]
    pub manifest: PathBuf,
    /// The program for `etcd: command`
    #[arg(long, env = "PICKET_ETCD_COMMAND", value_name = "FILE", default_value = "/etc/picket/etcd-command")]
    pub command: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Request {
    etcd: Etcd,
    verb: Verb,
    input: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Check,
    GoAlone,
    Retire,
    Invite,
    Join,
    Promote,
}

impl Verb {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// Gives what the errand printed, or why it failed.
pub async fn ask(socket: &Path, etcd: Etcd, errand: Errand) -> Result<String, String> {
    let (verb, input) = match errand {
        Errand::Check => (Verb::Check, String::new()),
        Errand::GoAlone => (Verb::GoAlone, String::new()),
        Errand::Retire(absence) => (Verb::Retire, absence.to_string()),
        Errand::Invite(member) => (Verb::Invite, member),
        Errand::Join(invitation) => (Verb::Join, invitation),
        Errand::Promote => (Verb::Promote, String::new()),
    };
    let call = async {
        let mut stream = UnixStream::connect(socket).await.with_context(|| {
            format!("nothing listens on {}; start picket-etcd.socket, or set `pair.etcd: none`", socket.display())
        })?;
        send(&mut stream, &Request { etcd, verb, input }).await?;
        receive(&mut stream).await.context("the helper gave no answer; see `journalctl -u picket-etcd`")
    };
    let answer = timeout(PATIENCE, call).await.context("the helper did not answer in time");
    answer.and_then(|answer| answer).unwrap_or_else(|error| Err(format!("{error:#}")))
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    Ok(stream.shutdown().await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> Result<T> {
    let mut bytes = Vec::new();
    stream.take(MAX_MESSAGE).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Returns only if it cannot listen.
pub async fn serve(args: Args) -> Result<()> {
    let listener = listen(&args.socket).with_context(|| format!("cannot listen on {}", args.socket.display()))?;
    let shared = Arc::new((args, Mutex::new(())));
    loop {
        let (mut stream, shared) = (listener.accept().await?.0, shared.clone());
        // An errand runs to its end even if its caller has gone.
        tokio::spawn(async move {
            let (args, turn) = &*shared;
            let request: Request = timeout(PATIENCE, receive(&mut stream)).await??;
            let changes = !matches!(request.verb, Verb::Check);
            let _turn = if changes { Some(turn.lock().await) } else { None };
            let outcome = run(args, &request).await.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(_) if changes => tracing::info!("{} is done", request.verb.name()),
                Err(why) if changes => tracing::warn!("{} is not done: {why}", request.verb.name()),
                _ => {}
            }
            send(&mut stream, &outcome).await
        });
    }
}

async fn run(args: &Args, Request { etcd, verb, input }: &Request) -> Result<String> {
    match etcd {
        Etcd::Kubeadm => kubeadm::run(&args.manifest, *verb, input).await,
        Etcd::Command => command::run(&args.command, *verb, input).await,
        Etcd::None => bail!("the spec names no etcd"),
    }
}

fn listen(path: &Path) -> Result<UnixListener> {
    if let Some(passed) = sd_notify::listen_fds()?.next() {
        #[allow(unsafe_code)]
        // SAFETY: systemd passed it to this process, and nothing else here takes it.
        let listener = unsafe { std::os::unix::net::UnixListener::from_raw_fd(passed) };
        listener.set_nonblocking(true)?;
        return Ok(UnixListener::from_std(listener)?);
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::remove_file(path).ok();
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o660))?;
    Ok(listener)
}
