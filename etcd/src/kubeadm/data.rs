//! etcd's data directory. Picket's own files and copies are in its folder `picket`, since it may be a disk of its own.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use picket_proto::bundle;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::Survey;

const SURVEY: &str = "members.json";
/// Of each kind.
const COPIES_KEPT: usize = 2;
const DIES_WITHIN: Duration = Duration::from_secs(20);

pub struct Data(PathBuf);

/// No etcd runs on the data while this lives. One that starts waits for the database's lock before it reads its log.
pub struct Stopped {
    _lock: Option<File>,
}

impl Data {
    pub fn new(dir: &str) -> Self {
        Self(dir.into())
    }

    fn member(&self) -> PathBuf {
        self.0.join("member")
    }

    pub fn wal(&self) -> PathBuf {
        self.member().join("wal")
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

    /// Kills it: told to stop, an etcd with no quorum takes seconds. All that it acknowledged is on disk.
    pub fn stop(&self) -> Result<Stopped> {
        let (path, until) = (self.member().join("snap/db"), Instant::now() + DIES_WITHIN);
        let database = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Stopped { _lock: None }),
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        loop {
            match database.try_lock() {
                Ok(()) => return Ok(Stopped { _lock: Some(database) }),
                Err(TryLockError::WouldBlock) => kill_etcd_with(&database)?,
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock etcd's database"),
            }
            ensure!(Instant::now() < until, "something keeps {} locked", path.display());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn keep_copy(&self, _: &Stopped) -> Result<()> {
        let spare = self.ours()?.join("unfinished");
        let copy = || {
            fs::remove_dir_all(&spare).ok();
            let latest = super::wal::segments(&self.wal())?.pop();
            for folder in ["snap", "wal"] {
                make_folder(&spare.join(folder))?;
                for entry in fs::read_dir(self.member().join(folder))? {
                    let (from, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
                    let to = spare.join(folder).join(&name);
                    if name == "db" || Some(&from) == latest.as_ref() {
                        fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all())?;
                    } else if from.extension().is_some_and(|kind| kind == "wal" || kind == "snap" || kind == "db") {
                        // etcd never writes to these again.
                        fs::hard_link(&from, &to)?;
                    }
                }
                File::open(spare.join(folder))?.sync_all()?;
            }
            self.shelve(&spare, "before-takeover")
        };
        // A copy that filled the disk must not stay.
        let copied = copy().inspect_err(|_| drop(fs::remove_dir_all(&spare)));
        copied.with_context(|| format!("cannot keep a copy of etcd's data in {}", self.0.display()))
    }

    pub fn set_aside(&self, _: &Stopped) -> Result<()> {
        fs::remove_file(self.ours()?.join(SURVEY)).ok();
        if self.member().exists() {
            self.shelve(&self.member(), "set-aside").context("cannot set etcd's old data aside")?;
        }
        Ok(())
    }

    /// Moves a member's folder to `picket/KIND-NUMBER`, and removes the oldest of that kind.
    fn shelve(&self, folder: &Path, kind: &str) -> Result<()> {
        let ours = self.ours()?;
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&format!("{kind}-"))?.parse().ok();
        let mut numbers: Vec<u64> = fs::read_dir(&ours)?.flatten().filter_map(number).collect();
        numbers.sort();
        let place = |number| ours.join(format!("{kind}-{number}"));
        fs::rename(folder, place(numbers.last().map_or(1, |last| last + 1)))?;
        [&ours, &self.0].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(numbers.iter().rev().skip(COPIES_KEPT - 1).try_for_each(|&old| fs::remove_dir_all(place(old)))?)
    }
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
