//! etcd's data directory. Picket's own files and copies are in its folder `picket`, since it may be a disk of its own.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use picket_proto::bundle;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::Survey;

const SURVEY: &str = "members.json";
/// Of each kind.
const COPIES_KEPT: usize = 2;
const BEFORE_TAKEOVER: &str = "before-takeover";
const SET_ASIDE: &str = "set-aside";
/// The database begins with two pages that every commit changes one of. No page is larger than 64 KiB.
const META_PAGES: u64 = 128 << 10;
const LOG_FILE: u64 = 64 << 20;
const DIES_WITHIN: Duration = Duration::from_secs(20);

pub struct Data(PathBuf);

impl Data {
    pub fn new(dir: &str) -> Self {
        Self(dir.into())
    }

    fn member(&self) -> PathBuf {
        self.0.join("member")
    }

    fn database(&self) -> PathBuf {
        self.member().join("snap/db")
    }

    /// For the copy that a takeover makes.
    pub fn require_room(&self) -> Result<()> {
        let database = self.database();
        let size = fs::metadata(&database).with_context(|| format!("cannot find {}", database.display()))?.len();
        let (disk, needed) = (rustix::fs::statvfs(&self.0)?, size + LOG_FILE);
        let has_room = disk.f_bavail * disk.f_frsize >= needed;
        ensure!(has_room, "{} lacks the {} MiB that a copy of its data takes", self.0.display(), needed >> 20);
        Ok(())
    }

    fn ours(&self) -> Result<PathBuf> {
        let ours = self.0.join("picket");
        make_folder(&ours).map(|()| ours)
    }

    pub(super) fn remember(&self, survey: &Survey) -> Result<()> {
        if self.recall().ok().as_ref() != Some(survey) {
            bundle::replace_file(&self.ours()?, SURVEY, &serde_json::to_vec(survey)?)?;
        }
        Ok(())
    }

    pub(super) fn recall(&self) -> Result<Survey> {
        Ok(serde_json::from_str(&bundle::read_text(&self.0.join("picket").join(SURVEY))?)?)
    }

    /// Kills it: told to stop, an etcd with no quorum takes seconds. One that starts waits for the lock that this gives.
    fn stop(&self) -> Result<Option<File>> {
        let (path, until) = (self.database(), Instant::now() + DIES_WITHIN);
        let database = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        loop {
            match database.try_lock() {
                Ok(()) => return Ok(Some(database)),
                Err(TryLockError::WouldBlock) => kill_etcd_with(&database)?,
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock etcd's database"),
            }
            ensure!(Instant::now() < until, "something keeps {} locked", path.display());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Once for each member that is to be removed. With no quorum etcd commits nothing, so it need not stop for this.
    pub fn keep_copy(&self, leaver: u64) -> Result<()> {
        if self.is_shelved(BEFORE_TAKEOVER, leaver) {
            return Ok(());
        }
        self.prune(BEFORE_TAKEOVER)?;
        let spare = self.ours()?.join("unfinished");
        let copy = || {
            // It writes its last commits out within a tenth of a second.
            for _ in 0..10 {
                fs::remove_dir_all(&spare).ok();
                let before = self.meta_pages()?;
                ["snap", "wal"]
                    .iter()
                    .try_for_each(|name| copy_folder(&self.member().join(name), &spare.join(name)))?;
                if self.meta_pages()? == before {
                    return self.shelve(&spare, BEFORE_TAKEOVER, leaver);
                }
            }
            bail!("its database keeps changing")
        };
        // A copy that filled the disk must not stay.
        let copied = copy().inspect_err(|_| drop(fs::remove_dir_all(&spare)));
        copied.with_context(|| format!("cannot keep a copy of etcd's data in {}", self.0.display()))
    }

    fn meta_pages(&self) -> Result<Vec<u8>> {
        let mut pages = Vec::new();
        File::open(self.database())?.take(META_PAGES).read_to_end(&mut pages)?;
        Ok(pages)
    }

    pub fn set_aside(&self, occasion: u64) -> Result<()> {
        self.prune(SET_ASIDE)?;
        let _lock = self.stop()?;
        fs::remove_file(self.ours()?.join(SURVEY)).ok();
        make_folder(&self.member())?;
        self.shelve(&self.member(), SET_ASIDE, occasion).context("cannot set etcd's old data aside")
    }

    pub fn was_set_aside_for(&self, occasion: u64) -> bool {
        self.is_shelved(SET_ASIDE, occasion)
    }

    /// The folders `picket/KIND-NUMBER-OCCASION`, oldest first. The occasion tells a repeated errand from a new one.
    fn shelf(&self, kind: &str) -> Vec<(u64, u64, PathBuf)> {
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (number, occasion) = name.strip_prefix(kind)?.strip_prefix('-')?.split_once('-')?;
            Some((number.parse().ok()?, u64::from_str_radix(occasion, 16).ok()?, entry.path()))
        };
        let mut shelf: Vec<_> =
            fs::read_dir(self.0.join("picket")).into_iter().flatten().flatten().filter_map(read).collect();
        shelf.sort();
        shelf
    }

    fn is_shelved(&self, kind: &str, occasion: u64) -> bool {
        self.shelf(kind).iter().any(|(_, known, _)| *known == occasion)
    }

    /// Makes way for one more.
    fn prune(&self, kind: &str) -> Result<()> {
        Ok(self.shelf(kind).iter().rev().skip(COPIES_KEPT - 1).try_for_each(|(.., old)| fs::remove_dir_all(old))?)
    }

    fn shelve(&self, folder: &Path, kind: &str, occasion: u64) -> Result<()> {
        let (ours, number) = (self.ours()?, self.shelf(kind).last().map_or(1, |(last, ..)| last + 1));
        fs::rename(folder, ours.join(format!("{kind}-{number}-{occasion:x}")))?;
        Ok([&ours, &self.0].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?)
    }
}

/// etcd writes only to its database and the last file of its log, so the others are linked.
fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    make_folder(to)?;
    let mut files = fs::read_dir(from)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_none_or(|kind| kind == "wal" || kind == "snap" || kind == "db"));
    let last = files.iter().max().cloned();
    for file in files {
        let copy = to.join(file.file_name().unwrap_or_default());
        if file.extension().is_none() || Some(&file) == last.as_ref() {
            fs::copy(&file, &copy).and_then(|_| File::open(&copy)?.sync_all())?;
        } else {
            fs::hard_link(&file, &copy)?;
        }
    }
    Ok(File::open(to)?.sync_all()?)
}

fn make_folder(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Every process that is named etcd and has this file open, in whatever container.
fn kill_etcd_with(file: &File) -> Result<()> {
    let wanted = file.metadata()?;
    for process in fs::read_dir("/proc")?.flatten().map(|entry| entry.path()) {
        let pid = process.file_name().and_then(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        let is_etcd = fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == "etcd");
        // Opened before the last look, so that the signal cannot fall on a later owner of the number.
        let Some(handle) = pid.filter(|_| is_etcd).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) else {
            continue;
        };
        let files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let mut opened = files.filter_map(|entry| fs::metadata(entry.path()).ok());
        if opened.any(|found| (found.dev(), found.ino()) == (wanted.dev(), wanted.ino())) {
            pidfd_send_signal(handle, Signal::KILL).ok();
        }
    }
    Ok(())
}
