//! A cluster in one process. Each member has a runtime of its own, so that it can be hung or killed alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::TcpListener,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use picket_coordinator::{
    raft::{CallError, Machine, Member, MemberError, Raft, View},
    store::DataDir,
};
use picket_core::names::Name;
use picket_core::version::Format;
use picket_proto::{
    bundle::{Bundle, Coordinator},
    pki::{Authority, LIFETIME},
    tls::{self, Credentials, Peer, Role},
};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::{Request, Status, service::interceptor::InterceptedService};

pub const ABC: [&str; 3] = ["a", "b", "c"];
const PATIENCE: Duration = Duration::from_secs(90);

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A machine whose state is every command so far, one to a line. It answers with the command's index.
#[derive(Default)]
pub struct Journal {
    text: Mutex<Vec<u8>>,
    pub restored_at: Mutex<Vec<u64>>,
}

impl Journal {
    /// A command whose outcome was unknown is proposed again, so repeats are dropped.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = String::from_utf8_lossy(&self.snapshot()).lines().map(str::to_owned).collect();
        lines.dedup();
        lines
    }
}

impl Machine for Journal {
    fn apply(&self, index: u64, _term: u64, command: &[u8]) -> anyhow::Result<Vec<u8>> {
        anyhow::ensure!(command != b"poison", "this command is from a newer version");
        // Bulk is not kept, so that a test can grow the log without growing the state.
        if command.first() != Some(&0) {
            self.text.lock().unwrap().extend_from_slice(&[command, b"\n"].concat());
        }
        Ok(index.to_le_bytes().into())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.text.lock().unwrap().clone()
    }

    fn restore(&self, index: u64, snapshot: &[u8]) -> anyhow::Result<()> {
        *self.text.lock().unwrap() = snapshot.into();
        self.restored_at.lock().unwrap().push(index);
        Ok(())
    }
}

pub struct Running {
    pub raft: Raft,
    pub data: DataDir,
    pub journal: Arc<Journal>,
    runtime: Option<Runtime>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

pub struct Cluster {
    running: BTreeMap<&'static str, Running>,
    authority: Authority,
    founders: Vec<Coordinator>,
    /// Kept open across restarts, so that no other test takes the port.
    listeners: BTreeMap<&'static str, TcpListener>,
    /// Calls from the first to the second are refused.
    cuts: Arc<Mutex<BTreeSet<(String, String)>>>,
    folder: TempDir,
}

impl Cluster {
    /// Has room for coordinators `a` to `d`, and starts none.
    pub fn new(founders: &[&str]) -> Self {
        let mut cluster = Self {
            running: BTreeMap::new(),
            authority: Authority::generate(&name("edge")).unwrap(),
            founders: Vec::new(),
            listeners: ["a", "b", "c", "d"].map(|who| (who, TcpListener::bind("127.0.0.1:0").unwrap())).into(),
            cuts: Arc::default(),
            folder: TempDir::new().unwrap(),
        };
        cluster.founders = founders.iter().map(|who| cluster.coordinator(who)).collect();
        cluster
    }

    pub async fn formed(founders: &[&'static str]) -> Self {
        let mut cluster = Self::new(founders);
        for who in founders {
            cluster.start(who).await;
        }
        cluster.commit("first").await;
        cluster.all_hold(&["first"]).await;
        cluster
    }

    pub fn coordinator(&self, who: &str) -> Coordinator {
        Coordinator { name: name(who), addresses: vec![self.listeners[who].local_addr().unwrap().to_string()] }
    }

    pub fn path(&self, who: &str) -> PathBuf {
        self.folder.path().join(who)
    }

    pub fn credentials(&self, role: Role, who: &str) -> Credentials {
        let bundle = Bundle {
            dir: self.folder.path().join(format!("bundle-{role}-{who}")),
            cluster: name("edge"),
            role,
            name: name(who),
            coordinators: self.founders.clone(),
            addresses: Vec::new(),
        };
        if !bundle.dir.exists() {
            self.authority.create_bundle(&bundle, LIFETIME).unwrap();
        }
        Credentials::load(&bundle).unwrap()
    }

    pub async fn start(&mut self, who: &'static str) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let data = DataDir::open(self.path(who), &name("edge"), &name(who)).unwrap();
        let (credentials, journal) = (self.credentials(Role::Coordinator, who), Arc::new(Journal::default()));
        let start = Raft::start(data.clone(), Arc::new(credentials.clone()), self.founders.clone(), journal.clone());
        let raft = runtime.spawn(start).await.unwrap().unwrap();

        let cuts = self.cuts.clone();
        let service = InterceptedService::new(raft.service(), move |request: Request<()>| {
            let link = (Peer::of(&request)?.name.to_string(), who.to_owned());
            if cuts.lock().unwrap().contains(&link) { Err(Status::unavailable("cut")) } else { Ok(request) }
        });
        let listener = self.listeners[who].try_clone().unwrap();
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async move {
            let incoming = tls::incoming(tokio::net::TcpListener::from_std(listener).unwrap(), credentials);
            tls::server().add_service(service).serve_with_incoming(incoming).await
        });
        self.running.insert(who, Running { raft, data, journal, runtime: Some(runtime) });
    }

    pub async fn stop(&mut self, who: &str) {
        self.running.remove(who).unwrap().raft.shutdown().await;
    }

    /// Stops it, and starts it again with an empty directory.
    pub async fn wipe(&mut self, who: &'static str) {
        self.stop(who).await;
        std::fs::remove_dir_all(self.path(who)).unwrap();
        self.start(who).await;
    }

    /// Blocks the member's only thread until the result is dropped.
    pub async fn hang(&self, who: &str) -> mpsc::Sender<()> {
        let ((release, released), (hung, is_hung)) = (mpsc::channel(), tokio::sync::oneshot::channel());
        self[who].runtime.as_ref().unwrap().spawn(async move {
            hung.send(()).unwrap();
            released.recv().ok();
        });
        is_hung.await.unwrap();
        release
    }

    pub fn isolate(&self, who: &str) {
        for other in self.listeners.keys() {
            self.cuts.lock().unwrap().extend([(who.into(), other.to_string()), (other.to_string(), who.into())]);
        }
    }

    pub fn heal(&self) {
        self.cuts.lock().unwrap().clear();
    }

    pub fn view(&self, who: &str) -> View {
        self[who].raft.watch().borrow().clone()
    }

    /// The member that can prove that it leads, and its term.
    pub async fn leader(&self) -> (&'static str, u64) {
        self.leader_besides("").await
    }

    pub async fn leader_besides(&self, ignored: &str) -> (&'static str, u64) {
        until("a leader", async || {
            let others = self.running.keys().filter(|who| **who != ignored);
            let (term, who) = others.filter_map(|who| Some((self.view(who).leading?, *who))).max()?;
            self[who].raft.read_index(term).await.ok().map(|()| (who, term))
        })
        .await
    }

    /// A running member that does not lead.
    pub async fn follower(&self) -> &'static str {
        let (leader, _) = self.leader().await;
        self.running.keys().find(|who| **who != leader).unwrap()
    }

    /// Returns the command's index.
    pub async fn commit(&self, command: impl AsRef<[u8]>) -> u64 {
        let propose = async || self[self.leader().await.0].raft.propose(command.as_ref().into()).await.ok();
        u64::from_le_bytes(until("a commit", propose).await.try_into().unwrap())
    }

    /// Repeats a change of members through any change of leader.
    async fn change<T>(&self, change: impl AsyncFn(&Raft) -> Result<T, MemberError>) -> Result<T, String> {
        until("a change of members", async || match change(&self[self.leader().await.0].raft).await {
            Ok(done) => Some(Ok(done)),
            Err(MemberError::Refused(why)) => Some(Err(why)),
            Err(MemberError::Call(CallError::TooLarge(size))) => panic!("a change of {size} bytes"),
            Err(MemberError::Call(_)) => None,
        })
        .await
    }

    pub async fn add(&self, who: &str) -> Result<Member, String> {
        let Coordinator { name, addresses } = self.coordinator(who);
        self.change(async |raft| raft.add_member(&name, &addresses, Format::LATEST, true).await).await
    }

    pub async fn remove(&self, id: picket_core::names::CoordinatorId) -> Result<(), String> {
        self.change(async |raft| raft.remove_member(id).await).await
    }

    pub async fn voters(&self) -> Vec<String> {
        let members = self.view(self.leader().await.0).members;
        members.iter().filter(|member| member.voter).map(|member| member.name.to_string()).collect()
    }

    pub async fn all_hold(&self, lines: &[&str]) {
        for (who, member) in &self.running {
            until(&format!("{who} to catch up"), async || (member.journal.lines() == lines).then_some(())).await;
        }
    }
}

impl std::ops::Index<&str> for Cluster {
    type Output = Running;

    fn index(&self, who: &str) -> &Running {
        &self.running[who]
    }
}

/// Every file under `folder`, with its contents.
pub fn files(folder: &std::path::Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    found
}
