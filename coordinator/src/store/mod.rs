//! A coordinator's data directory: its identity, the Raft log, and small files that are replaced whole.
//!
//! A member that forgets what it acknowledged can make the whole cluster lose a write, so anything missing or
//! altered refuses to open. Once open, all writing happens on two threads of the store's own: a stalled disk holds
//! up those who wait for it, and never the async runtime.

mod files;
mod frame;
mod log;
mod tree;
mod workers;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use picket_core::names::{CoordinatorId, Name};
use picket_proto::v1 as pb;
use prost::Message;

use self::files::Files;
pub use self::workers::Workers;
pub(crate) use self::{
    log::Log,
    tree::{Change, Contents},
};

const IDENTITY: &str = "identity";
/// Present while a directory is being made, which tells a crash at that time from a lost identity.
const UNFINISHED: &str = "unfinished";
const SNAPSHOT: &str = "raft-snapshot";
const STANDING: &str = "raft-standing";

/// A process that was just killed keeps its locks until the kernel has finished with it.
const LOCK_WAIT: Duration = Duration::from_secs(3);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{path} is damaged: {why}. A coordinator that has forgotten anything must not vote again. To recover, move \
         its data directory aside and start it with an empty one: it then takes its old place, as after `picket \
         member remove` and `picket member add`. If no quorum is left, restore the cluster as docs/storage.md describes"
    )]
    Damaged { path: PathBuf, why: String },
    #[error(
        "{path} is in format {found}, and this version of Picket reads format {}: run the newer version that wrote it",
        frame::FORMAT
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} is in use by another process: stop that one, or give each coordinator its own data directory")]
    Locked(PathBuf),
    #[error(
        "{path} belongs to {owner}, but the bundle is for {claimant}: use the matching bundle, or an empty data \
         directory"
    )]
    Foreign { path: PathBuf, owner: String, claimant: String },
    #[error("{0} already holds a coordinator's data: restore into a new or empty directory")]
    Occupied(PathBuf),
    #[error("{0} holds no coordinator's data: name the directory that was given as --data-dir")]
    Vacant(PathBuf),
    #[error("{0:?} cannot name a stored file: use up to 64 lower-case letters, digits and '-', not starting 'raft-'")]
    BadFileName(String),
    #[error("writing {0} has not finished in {WRITE_TIMEOUT:?}, and may yet: check the disk")]
    Stalled(PathBuf),
    #[error("cannot use {path}: {cause}. Check the disk, its free space and the directory's permissions")]
    Io { path: PathBuf, cause: io::Error },
}

type Result<T> = std::result::Result<T, StoreError>;

fn damaged(path: &Path, why: impl ToString) -> StoreError {
    StoreError::Damaged { path: path.to_owned(), why: why.to_string() }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io { path: path.to_owned(), cause }
}

/// No critical section here can stop half way, so a panic elsewhere leaves the value usable.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open data directory. It stays locked until every clone is dropped and Raft has shut down.
#[derive(Clone)]
pub struct DataDir(Arc<Shared>);

struct Shared {
    id: CoordinatorId,
    name: Name,
    workers: Workers,
    files: Files,
    raft: Mutex<Option<RaftData>>,
}

/// The part of a directory that only Raft uses.
pub(crate) struct RaftData {
    pub log: Log,
    pub snapshot: Option<pb::StoredSnapshot>,
}

/// What a new directory holds from its first moment.
#[derive(Default)]
pub(crate) struct Seed {
    pub changes: Vec<Change>,
    pub snapshot: Option<pb::StoredSnapshot>,
    pub standing: Option<pb::StoredStanding>,
}

impl DataDir {
    /// Opens and checks the directory, or makes it under a new id. This blocks.
    pub fn open(path: impl AsRef<Path>, cluster: &Name, me: &Name) -> Result<Self> {
        Self::open_with(path, cluster, me, Workers::Threads)
    }

    pub fn open_with(path: impl AsRef<Path>, cluster: &Name, me: &Name, workers: Workers) -> Result<Self> {
        let path = path.as_ref();
        make_folder(path)?;
        let lock = Arc::new(lock(path)?);
        if is_vacant(path)? {
            fill(path, cluster, me, |_| Seed::default())?;
        }
        let identity: pb::StoredIdentity = frame::read_message(&path.join(IDENTITY))?;
        if identity.cluster != cluster.as_str() || identity.name != me.as_str() {
            return Err(StoreError::Foreign {
                path: path.to_owned(),
                owner: format!("coordinator {} of cluster {}", identity.name, identity.cluster),
                claimant: format!("coordinator {me} of cluster {cluster}"),
            });
        }
        for name in identity.files.iter().filter(|name| *name != SNAPSHOT) {
            files::read(path, &identity.files, name)?;
        }
        let (tree, contents, snapshot) = load(path, &identity)?;
        let log = Log::start(tree, contents, lock.clone(), &workers).map_err(failed(path))?;
        Ok(Self(Arc::new(Shared {
            id: CoordinatorId(identity.id),
            name: me.clone(),
            files: Files::start(path, identity, lock, &workers)?,
            workers,
            raft: Mutex::new(Some(RaftData { log, snapshot })),
        })))
    }

    pub fn id(&self) -> CoordinatorId {
        self.0.id
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// Reads a side file; `None` only if it was never written. This blocks, so it is for start-up.
    pub fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.0.files.read(side_file(name)?)
    }

    /// Replaces a side file atomically and durably. Writes land in the order in which they were first polled, even
    /// if the caller gives up. After an error the file holds either the old or the new contents.
    pub async fn write_file(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.write_in_time(side_file(name)?, bytes.into()).await
    }

    async fn write_in_time(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        tokio::time::timeout(WRITE_TIMEOUT, self.0.files.write(name, bytes))
            .await
            .unwrap_or_else(|_| Err(StoreError::Stalled(self.0.files.path(name))))
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.0.workers
    }

    /// `None` the second time: one directory serves one Raft.
    pub(crate) fn take_raft_data(&self) -> Option<RaftData> {
        locked(&self.0.raft).take()
    }

    pub(crate) fn read_standing(&self) -> Result<pb::StoredStanding> {
        let bytes = self.0.files.read(STANDING)?.unwrap_or_default();
        frame::decode(&self.0.files.path(STANDING), &bytes)
    }

    pub(crate) async fn write_standing(&self, standing: pb::StoredStanding) -> Result<()> {
        self.write_in_time(STANDING, standing.encode_to_vec()).await
    }

    /// Waits as long as the disk takes, because Raft would treat a timeout as the end.
    pub(crate) async fn write_snapshot(&self, snapshot: &pb::StoredSnapshot) -> Result<()> {
        self.0.files.write(SNAPSHOT, snapshot.encode_to_vec()).await
    }
}

/// Makes a directory that holds `seed` from the start, or nothing if interrupted.
pub(crate) fn create(
    path: &Path,
    cluster: &Name,
    me: &Name,
    seed: impl FnOnce(CoordinatorId) -> Seed,
) -> Result<CoordinatorId> {
    make_folder(path)?;
    let _lock = lock(path)?;
    if !is_vacant(path)? {
        return Err(StoreError::Occupied(path.to_owned()));
    }
    fill(path, cluster, me, seed)
}

/// Moves all that a coordinator has stored into a new folder inside its directory, and gives that. Raft must have stopped.
pub(crate) fn set_aside(path: &Path) -> Result<PathBuf> {
    let identity: pb::StoredIdentity = frame::read_message(&path.join(IDENTITY))?;
    let kept = path.join(format!("set-aside-{}", CoordinatorId(identity.id)));
    make_folder(&kept)?;
    for name in [tree::FOLDER, tree::COUNTER, files::FOLDER, IDENTITY] {
        fs::rename(path.join(name), kept.join(name)).map_err(failed(&kept))?;
    }
    frame::sync(&kept).and_then(|()| frame::sync(path)).map(|()| kept)
}

/// Reads a stopped coordinator's log and snapshot, whatever the state of its side files.
pub(crate) fn inspect(path: &Path) -> Result<(Contents, Option<pb::StoredSnapshot>)> {
    let _lock = lock(path)?;
    if is_vacant(path)? {
        return Err(StoreError::Vacant(path.to_owned()));
    }
    let (_, contents, snapshot) = load(path, &frame::read_message(&path.join(IDENTITY))?)?;
    Ok((contents, snapshot))
}

fn load(path: &Path, identity: &pb::StoredIdentity) -> Result<(tree::Tree, Contents, Option<pb::StoredSnapshot>)> {
    let file = files::path(path, SNAPSHOT);
    let snapshot: Option<pb::StoredSnapshot> =
        files::read(path, &identity.files, SNAPSHOT)?.map(|bytes| frame::decode(&file, &bytes)).transpose()?;
    let (tree, contents) = tree::Tree::open(path)?;
    let covered = snapshot.as_ref().and_then(|snapshot| snapshot.meta.as_ref()?.last);
    if covered.map(|id| id.index) < contents.purged.map(|id| id.index) {
        return Err(damaged(&file, "it ends before the log begins"));
    }
    Ok((tree, contents, snapshot))
}

fn side_file(name: &str) -> Result<&str> {
    let plain = name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    if plain && (1..=64).contains(&name.len()) && !name.starts_with("raft-") {
        Ok(name)
    } else {
        Err(StoreError::BadFileName(name.to_owned()))
    }
}

/// Makes `path` and its parents durably: a directory that a power cut undid would come back with a new id.
fn make_folder(path: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    let path = std::path::absolute(path).map_err(failed(path))?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(failed(&path))?;
    path.ancestors().skip(1).take(missing).try_for_each(frame::sync)
}

/// Locks the directory itself, as a lock file could be deleted from under its holder.
fn lock(path: &Path) -> Result<File> {
    let folder = File::open(path).map_err(failed(path))?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(cause)) => return Err(failed(path)(cause)),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                return Err(StoreError::Locked(path.to_owned()));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Whether no coordinator ever ran here. Entries that are not Picket's, such as `lost+found`, do not count.
fn is_vacant(path: &Path) -> Result<bool> {
    let has = |name| path.join(name).try_exists().map_err(failed(path));
    Ok(has(UNFINISHED)? || !(has(IDENTITY)? || has(tree::FOLDER)? || has(tree::COUNTER)? || has(files::FOLDER)?))
}

fn fill(path: &Path, cluster: &Name, me: &Name, seed: impl FnOnce(CoordinatorId) -> Seed) -> Result<CoordinatorId> {
    let marker = path.join(UNFINISHED);
    File::create(&marker).map_err(failed(&marker))?;
    frame::sync(path)?;
    for folder in [tree::FOLDER, files::FOLDER].map(|name| path.join(name)) {
        if folder.exists() {
            fs::remove_dir_all(&folder).map_err(failed(&folder))?;
        }
        fs::create_dir(&folder).map_err(failed(&folder))?;
    }

    // Zero stands for "none" in messages.
    let id = CoordinatorId(rand::random_range(1..=u64::MAX));
    let seed = seed(id);
    tree::Tree::create(path, &seed.changes)?;
    let mut identity =
        pb::StoredIdentity { cluster: cluster.to_string(), name: me.to_string(), id: id.0, files: Vec::new() };
    let snapshot = seed.snapshot.map(|snapshot| (SNAPSHOT, snapshot.encode_to_vec()));
    let standing = seed.standing.map(|standing| (STANDING, standing.encode_to_vec()));
    for (name, bytes) in snapshot.into_iter().chain(standing) {
        frame::replace(&files::path(path, name), &bytes)?;
        identity.files.push(name.to_owned());
    }
    frame::replace(&path.join(IDENTITY), &identity.encode_to_vec())?;

    fs::remove_file(&marker).map_err(failed(&marker))?;
    frame::sync(path)?;
    Ok(id)
}
