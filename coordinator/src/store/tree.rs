//! The only code that touches sled, with the guards that make it fit to hold a Raft log.
//!
//! - sled's `flush` does not fsync, so each batch is flushed, then `db` is synced, and only then acknowledged.
//! - sled puts pages over 128 KiB in `blobs/` and never syncs them, so entries are cut into small pieces.
//! - sled takes damage for a torn write, and silently drops what follows it. So each batch carries a count, which
//!   is also synced to a file of its own, and a digest of all the entries.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use picket_proto::v1 as pb;
use prost::Message;

use super::{LOCK_WAIT, Result, StoreError, damaged, failed, frame};

pub const FOLDER: &str = "log";
pub const COUNTER: &str = "counter";

const HEAD: &[u8] = b"head";
const ENTRY: u8 = b'e';
/// sled splits a page once it has more than 16 keys, so a page of these stays well below the size of a blob.
const PIECE: usize = 4096;
/// The log is read once, at start-up; the cache only spares sled from reading back the pages that it rewrites.
const CACHE: u64 = 4 << 20;

pub enum Change {
    Append(u64, Arc<pb::RaftEntry>),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to and including this one.
    Purge(pb::RaftLogId),
    Vote(pb::RaftVote),
    Commit(Option<pb::RaftLogId>),
}

/// Everything that the log holds.
#[derive(Default)]
pub struct Contents {
    pub vote: Option<pb::RaftVote>,
    pub committed: Option<pb::RaftLogId>,
    pub purged: Option<pb::RaftLogId>,
    pub entries: BTreeMap<u64, Arc<pb::RaftEntry>>,
}

impl Contents {
    pub fn last(&self) -> Option<pb::RaftLogId> {
        self.entries.last_key_value().map_or(self.purged, |(_, entry)| entry.id)
    }
}

pub struct Tree {
    db: sled::Db,
    folder: PathBuf,
    db_file: File,
    counter_path: PathBuf,
    counter_file: File,
    head: pb::StoredHead,
    stored: BTreeMap<u64, Stored>,
}

/// What it takes to remove an entry without reading it.
struct Stored {
    pieces: u32,
    crc: u32,
}

fn key(index: u64, piece: u32) -> Vec<u8> {
    [&[ENTRY][..], &index.to_be_bytes(), &piece.to_be_bytes()].concat()
}

impl Tree {
    pub fn create(root: &Path, changes: &[Change]) -> Result<()> {
        frame::replace(&root.join(COUNTER), &0u64.to_le_bytes())?;
        let mut tree = Self::attach(root)?;
        tree.write(changes)?;
        tree.sync_all()
    }

    pub fn open(root: &Path) -> Result<(Self, Contents)> {
        let (counter, folder) = (root.join(COUNTER), root.join(FOLDER));
        let acknowledged = frame::read(&counter)?.try_into().map_err(|_| damaged(&counter, "its size is wrong"))?;
        let acknowledged = u64::from_le_bytes(acknowledged);
        // sled would make a new one.
        if !folder.join("db").try_exists().map_err(failed(&folder))? {
            return Err(damaged(&folder.join("db"), "it is missing"));
        }
        let load = || {
            let mut tree = Self::attach(root)?;
            let contents = tree.load(acknowledged)?;
            Ok((tree, contents))
        };
        let (tree, contents) =
            std::panic::catch_unwind(load).unwrap_or_else(|_| Err(damaged(&folder, "sled cannot read it")))?;
        // A killed process may have left a last batch in the page cache alone. From here on Raft vouches for it.
        tree.sync_all()?;
        tree.count()?;
        Ok((tree, contents))
    }

    fn attach(root: &Path) -> Result<Self> {
        let (counter_path, folder) = (root.join(COUNTER), root.join(FOLDER));
        // With no timed flush, an idle store writes nothing.
        let config = sled::Config::new().path(&folder).cache_capacity(CACHE).flush_every_ms(None);
        let deadline = Instant::now() + LOCK_WAIT;
        let db = loop {
            match config.open() {
                // sled's own threads let go of its lock a little after it is dropped.
                Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
                    if Instant::now() > deadline {
                        return Err(StoreError::Locked(folder));
                    }
                    std::thread::sleep(Duration::from_millis(10));
                }
                outcome => break outcome.map_err(|error| explain(&folder, error))?,
            }
        };
        Ok(Self {
            db,
            db_file: File::open(folder.join("db")).map_err(failed(&folder))?,
            counter_file: File::options().write(true).open(&counter_path).map_err(failed(&counter_path))?,
            folder,
            counter_path,
            head: pb::StoredHead::default(),
            stored: BTreeMap::new(),
        })
    }

    fn load(&mut self, acknowledged: u64) -> Result<Contents> {
        let folder = &self.folder;
        if let Some(head) = self.db.get(HEAD).map_err(|error| explain(folder, error))? {
            self.head = frame::decode(folder, frame::unwrap(folder, &head)?)?;
        }
        if self.head.writes < acknowledged {
            let why = format!("it holds {} of the {acknowledged} writes that were acknowledged", self.head.writes);
            return Err(damaged(folder, why));
        }

        let mut encoded = BTreeMap::<u64, Vec<u8>>::new();
        for pair in self.db.scan_prefix([ENTRY]) {
            let (key, piece) = pair.map_err(|error| explain(folder, error))?;
            let index = key[1..].first_chunk().ok_or_else(|| damaged(folder, "a key is cut short"))?;
            encoded.entry(u64::from_be_bytes(*index)).or_default().extend_from_slice(&piece);
        }
        let pb::StoredHead { vote, committed, purged, .. } = self.head;
        let mut contents = Contents { vote, committed, purged, entries: BTreeMap::new() };
        let mut digest = 0u64;
        for (index, bytes) in encoded {
            let stored = Stored::of(&bytes);
            digest = digest.wrapping_add(stored.crc.into());
            self.stored.insert(index, stored);
            contents.entries.insert(index, Arc::new(frame::decode(folder, &bytes)?));
        }
        if digest != self.head.digest {
            return Err(damaged(folder, "entries are missing or altered"));
        }
        Ok(contents)
    }

    /// Makes the changes durable, all or none. After an error the tree must not be used again: the kernel may have
    /// dropped the pages that it could not write.
    pub fn write<'a>(&mut self, changes: impl IntoIterator<Item = &'a Change>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for change in changes {
            match change {
                Change::Append(index, entry) => {
                    self.remove(&mut batch, *index..=*index);
                    let bytes = entry.encode_to_vec();
                    for (number, piece) in (0..).zip(bytes.chunks(PIECE)) {
                        batch.insert(key(*index, number), piece);
                    }
                    let stored = Stored::of(&bytes);
                    self.head.digest = self.head.digest.wrapping_add(stored.crc.into());
                    self.stored.insert(*index, stored);
                }
                Change::Truncate(from) => self.remove(&mut batch, *from..=u64::MAX),
                Change::Purge(id) => {
                    self.remove(&mut batch, 0..=id.index);
                    self.head.purged = Some(*id);
                }
                Change::Vote(vote) => self.head.vote = Some(*vote),
                Change::Commit(id) => self.head.committed = *id,
            }
        }
        self.head.writes += 1;
        batch.insert(HEAD, frame::wrap(&self.folder, &self.head.encode_to_vec()));

        self.db.apply_batch(batch).and_then(|()| self.db.flush()).map_err(|error| explain(&self.folder, error))?;
        self.sync_blobs()?;
        self.db_file.sync_data().map_err(failed(&self.folder))?;
        self.count()
    }

    fn remove(&mut self, batch: &mut sled::Batch, indexes: std::ops::RangeInclusive<u64>) {
        for (index, stored) in self.stored.extract_if(indexes, |_, _| true) {
            (0..stored.pieces).for_each(|piece| batch.remove(key(index, piece)));
            self.head.digest = self.head.digest.wrapping_sub(stored.crc.into());
        }
    }

    /// Overwrites the counter in place, which is one sync instead of two. It lies within one sector, and a disk
    /// writes a sector whole or not at all.
    fn count(&self) -> Result<()> {
        let bytes = frame::wrap(&self.counter_path, &self.head.writes.to_le_bytes());
        let file = &self.counter_file;
        file.write_all_at(&bytes, 0).and_then(|()| file.sync_data()).map_err(failed(&self.counter_path))
    }

    /// There should be none, but sled may merge pages as it likes.
    fn sync_blobs(&self) -> Result<()> {
        sync_files(&self.folder.join("blobs"))
    }

    fn sync_all(&self) -> Result<()> {
        self.sync_blobs()?;
        sync_files(&self.folder)
    }
}

impl Stored {
    fn of(bytes: &[u8]) -> Self {
        Self { pieces: bytes.len().div_ceil(PIECE) as u32, crc: crc32fast::hash(bytes) }
    }
}

/// Syncs what a folder holds and, if it holds anything, the folder.
fn sync_files(folder: &Path) -> Result<()> {
    let mut any = false;
    for file in fs::read_dir(folder).map_err(failed(folder))? {
        any = true;
        match file.and_then(|file| File::open(file.path())?.sync_all()) {
            // sled removes what it no longer needs from threads of its own.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome.map_err(failed(folder))?,
        }
    }
    if any { frame::sync(folder) } else { Ok(()) }
}

/// Tells a failing disk, which can be mended, from bad contents, which cannot.
fn explain(folder: &Path, error: sled::Error) -> StoreError {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    match error {
        sled::Error::Io(cause) if !matches!(cause.kind(), InvalidData | NotFound | UnexpectedEof) => {
            failed(folder)(cause)
        }
        other => damaged(folder, format!("sled cannot read it ({other})")),
    }
}
