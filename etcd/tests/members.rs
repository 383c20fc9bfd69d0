//! Real etcd members, each behind the helper's socket. A task stands in for the kubelet; the lab has the real one.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use picket_core::pair::Errand;
use picket_etcd::{Args, ask, serve};
use picket_spec::Etcd;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::TcpSocket,
    process::Command,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, timeout},
};
use tonic::{Request, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

#[derive(prost::Message)]
struct Keys {
    #[prost(string, tag = "1")]
    key: String,
    /// A put's value, or a range's end.
    #[prost(string, tag = "2")]
    more: String,
}

#[derive(prost::Message)]
struct Found {
    #[prost(message, repeated, tag = "2")]
    keys: Vec<Key>,
}

#[derive(prost::Message)]
struct Key {
    #[prost(string, tag = "1")]
    key: String,
}

struct Member {
    home: TempDir,
    name: &'static str,
    client: String,
    peer: String,
    kubelet: Option<JoinHandle<()>>,
    /// Keep the ports from strangers while etcd is down.
    _ports: [TcpSocket; 2],
}

async fn call<Out: prost::Message + Default + 'static>(url: &str, method: &str, keys: Keys) -> Option<Out> {
    let call = async {
        let mut client = Grpc::new(Endpoint::from_shared(url.to_owned()).ok()?.connect().await.ok()?);
        client.ready().await.ok()?;
        let path = format!("/etcdserverpb.KV/{method}").parse().ok()?;
        client.unary(Request::new(keys), path, ProstCodec::default()).await.ok().map(tonic::Response::into_inner)
    };
    timeout(Duration::from_secs(2), call).await.ok()?
}

async fn put(url: &str, key: &str) -> Option<()> {
    call(url, "Put", Keys { key: key.into(), more: "x".repeat(100) }).await
}

async fn until<T>(what: &str, attempt: impl AsyncFn() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match attempt().await {
            Ok(found) => return found,
            Err(why) => assert!(Instant::now() < deadline, "waited for {what}: {why}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

impl Member {
    fn new(name: &'static str) -> Self {
        let _ports = [(); 2].map(|()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).and_then(|()| socket.bind(([127, 0, 0, 1], 0).into())).unwrap();
            socket
        });
        let [client, peer] = [0, 1].map(|at| format!("http://{}", _ports[at].local_addr().unwrap()));
        let member = Self { home: TempDir::new().unwrap(), name, client, peer, kubelet: None, _ports };
        let (socket, manifest, command) = (member.path("socket"), member.path("etcd.yaml"), member.path("command"));
        tokio::spawn(serve(Args { socket, manifest, command }));
        member
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn found(&self, program: &Path, cluster: &str) {
        let command = [
            program.display().to_string(),
            format!("--name={}", self.name),
            format!("--data-dir={}", self.path("data").display()),
            format!("--listen-client-urls={}", self.client),
            format!("--advertise-client-urls={}", self.client),
            format!("--listen-peer-urls={}", self.peer),
            format!("--initial-advertise-peer-urls={}", self.peer),
            format!("--initial-cluster={cluster}"),
            // So that the log has snapshots in it.
            "--snapshot-count=50".into(),
        ];
        let pod = json!({"metadata": {"name": "etcd"}, "spec": {"containers": [{"command": command}]}});
        fs::write(self.path("etcd.yaml"), pod.to_string()).unwrap();
    }

    fn switch_on(&mut self) {
        let (manifest, log) = (self.path("etcd.yaml"), self.path("log"));
        self.kubelet = Some(tokio::spawn(async move {
            loop {
                let text = fs::read_to_string(&manifest).unwrap();
                let pod: Value = serde_saphyr::from_str(&text).unwrap();
                let words: Vec<String> =
                    serde_json::from_value(pod["spec"]["containers"][0]["command"].clone()).unwrap();
                let log = File::options().append(true).create(true).open(&log).unwrap();
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).env_clear().stdout(Stdio::null()).stderr(log).kill_on_drop(true);
                let mut etcd = command.spawn().unwrap();
                while etcd.try_wait().unwrap().is_none() && fs::read_to_string(&manifest).unwrap() == text {
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }));
    }

    async fn switch_off(&mut self) {
        let kubelet = self.kubelet.take().unwrap();
        kubelet.abort();
        assert!(kubelet.await.unwrap_err().is_cancelled());
    }

    async fn ask(&self, errand: Errand) -> Result<String, String> {
        ask(&self.path("socket"), Etcd::Kubeadm, errand).await
    }

    async fn insist(&self, errand: Errand) -> String {
        until(&format!("{errand:?} on {}", self.name), async || self.ask(errand.clone()).await).await
    }

    async fn check_holds(&self, acknowledged: &[String]) {
        let all = || Keys { key: "k".into(), more: "l".into() };
        let found: Found =
            until("a read", async || call(&self.client, "Range", all()).await.ok_or_else(String::new)).await;
        let lost: Vec<_> = acknowledged.iter().filter(|key| !found.keys.iter().any(|kept| kept.key == **key)).collect();
        assert!(lost.is_empty(), "{} lost {lost:?}", self.name);
    }

    async fn bring_back(&self, other: &mut Self, absence: u64) {
        let old_database = other.database().unwrap();
        let description = other.insist(Errand::Retire(absence)).await;
        if other.kubelet.is_some() {
            // A retired etcd that is started makes an empty database, and exits.
            until("a start with no data", async || other.database()).await;
        }
        assert_ne!(other.database(), Ok(old_database), "its old database could still serve");
        assert!(!other.path("data/member/wal").exists(), "it has its old log, or has founded a cluster");
        let invitation = self.insist(Errand::Invite(description.clone())).await;
        assert_eq!(self.insist(Errand::Invite(description.clone())).await, invitation);
        other.insist(Errand::Join(invitation.clone())).await;
        if other.kubelet.is_none() {
            assert!(self.ask(Errand::Promote).await.unwrap_err().contains("not started"));
            other.switch_on();
        }
        self.insist(Errand::Promote).await;
        other.insist(Errand::Check).await;
        assert_eq!(other.insist(Errand::Retire(absence)).await, description);
        other.insist(Errand::Join(invitation)).await;
        other.ask(Errand::Check).await.expect("to repeat the steps leaves the member running");
    }

    /// The inode, which tells one database from another.
    fn database(&self) -> Result<u64, String> {
        fs::metadata(self.path("data/member/snap/db")).map(|found| found.ino()).map_err(|error| error.to_string())
    }

    fn shelved(&self, kind: &str) -> usize {
        let names = fs::read_dir(self.path("data/picket")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with(kind)).count()
    }
}

/// Writes through `dying` until it has died. Gives the keys that were acknowledged.
async fn kill_under_writes(dying: &mut Member, round: usize) -> Vec<String> {
    let (sender, mut acknowledged) = tokio::sync::mpsc::unbounded_channel();
    let mut writers = JoinSet::new();
    for writer in 0..4 {
        let (url, sender) = (dying.client.clone(), sender.clone());
        writers.spawn(async move {
            for key in (0..).map(|number| format!("k{round}-{writer}-{number}")) {
                put(&url, &key).await.into_iter().for_each(|()| sender.send(key.clone()).unwrap());
            }
        });
    }
    let mut keys = Vec::new();
    while keys.len() < 100 {
        keys.push(timeout(Duration::from_secs(120), acknowledged.recv()).await.unwrap().unwrap());
    }
    dying.switch_off().await;
    writers.shutdown().await;
    keys.extend(std::iter::from_fn(|| acknowledged.try_recv().ok()));
    keys
}

async fn takeovers(program: PathBuf) {
    let (mut one, mut other) = (Member::new("a"), Member::new("b"));
    let cluster = format!("a={},b={}", one.peer, other.peer);
    for member in [&mut one, &mut other] {
        member.found(&program, &cluster);
        member.switch_on();
    }
    let mut acknowledged = Vec::new();
    // From the second round on, the one that dies is the last survivor, and so the leader.
    for round in 0..5 {
        for member in [&one, &other] {
            member.insist(Errand::Check).await;
        }
        acknowledged.extend(kill_under_writes(&mut other, round).await);
        // In one round the survivor has crashed too, and says nothing.
        if round == 2 {
            one.switch_off().await;
            one.switch_on();
        }
        one.ask(Errand::GoAlone).await.unwrap();
        one.check_holds(&acknowledged).await;
        one.ask(Errand::GoAlone).await.unwrap();
        assert!(one.ask(Errand::Check).await.unwrap_err().contains("1 voting members"));
        assert_eq!(one.shelved("before-takeover"), (round / 2 + 1).min(2));

        one.bring_back(&mut other, round as u64).await;
        other.check_holds(&acknowledged).await;
        assert_eq!(other.shelved("set-aside"), (round / 2 + 1).min(2));
        (one, other) = (other, one);
    }

    // A member that is still running is removed, and comes back while its kubelet runs.
    // It may take its stream back from the stand-in. That attempt fails, and a coordinator makes another.
    one.insist(Errand::GoAlone).await;
    until("a write", async || put(&one.client, "k-alone").await.ok_or_else(String::new)).await;
    acknowledged.push("k-alone".into());
    one.bring_back(&mut other, 5).await;
    other.check_holds(&acknowledged).await;
    one.switch_off().await;
    other.switch_off().await;
}

/// The one on PATH, Debian's where `make setup` puts it, and any that PICKET_TEST_ETCD lists.
#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_write_is_lost_in_takeovers_on_alternating_sides() {
    let paths = |variable| std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>();
    let on_path = paths("PATH").into_iter().map(|folder| folder.join("etcd")).find(|path| path.is_file());
    let debians = std::env::home_dir().map(|home| home.join(".cache/picket/debian-etcd/etcd"));
    let mut programs: Vec<_> = on_path.into_iter().chain(debians).filter(|path| path.is_file()).collect();
    let is_required = std::env::var("CI").is_ok_and(|set| !set.is_empty());
    assert!(programs.len() == 2 || !is_required, "`make setup` installs two builds of etcd, and there is {programs:?}");
    programs.extend(paths("PICKET_TEST_ETCD").into_iter().filter(|path| !path.as_os_str().is_empty()));
    println!("testing {programs:?}");
    futures_util::future::join_all(programs.into_iter().map(takeovers)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_distribution_plugs_in_by_a_command() {
    let member = Member::new("a");
    let by_command = async |errand| ask(&member.path("socket"), Etcd::Command, errand).await;
    until("the helper", async || {
        let why = by_command(Errand::Check).await.unwrap_err();
        why.contains("cannot run").then_some(()).ok_or(why)
    })
    .await;
    assert!(member.ask(Errand::Check).await.unwrap_err().contains("set `pair.etcd` to `command` or `none`"));

    let script = "#!/bin/sh\ncase $1 in invite) echo \"for $(cat)\" ;; go-alone) echo chatter ;; \
                  *) echo detail >&2; echo \"no $1\" >&2; exit 3 ;; esac\n";
    fs::write(member.path("command"), script).unwrap();
    fs::set_permissions(member.path("command"), fs::Permissions::from_mode(0o755)).unwrap();
    let invitation = until("the command", async || by_command(Errand::Invite("b; $(id)".into())).await).await;
    assert_eq!(invitation, "for b; $(id)\n");
    assert_eq!(by_command(Errand::GoAlone).await, Ok(String::new()));
    assert!(by_command(Errand::Promote).await.unwrap_err().ends_with("exit status: 3: no promote"));
}
