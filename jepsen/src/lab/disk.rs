//! A small disk of a host's own, to fill or to stall.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, ensure};

use super::{DISKS, Host, Journal, ROOT, cgroup::Cgroup, lock};
use crate::{command::run, time::wait_until};

const SIZE: u64 = 64 << 20;
const LOOP_MAJOR: u32 = 7;

/// 64 MiB of ext4 on a loop device.
#[derive(Clone)]
pub struct Disk {
    host: String,
    journal: Journal,
    tools: Cgroup,
    stalled: Arc<Mutex<bool>>,
}

/// Makes an ext4 of `size` bytes in the file `image`, and mounts it on the new folder `path`.
pub(super) fn mount_new(image: &str, size: u64, path: &str) -> Result<()> {
    File::create(image)?.set_len(size)?;
    fs::create_dir(path)?;
    run("mkfs.ext4", &["-q", "-m", "0", "-b", "4096", image])?;
    // This loop device frees itself when its last mount goes, which is when the lab ends.
    run("mount", &["-o", "loop", image, path]).map(drop)
}

impl Disk {
    pub(super) fn create(host: &Host) -> Result<Self> {
        let (journal, tools) = (host.journal().clone(), Cgroup::for_tools(&host.lab().0.cgroup)?);
        let disk = Self { host: host.to_string(), journal, tools, stalled: Arc::default() };
        mount_new(&format!("{ROOT}/hosts/{host}/disk.img"), SIZE, &disk.path())?;
        Ok(disk)
    }

    /// Where it is mounted.
    pub fn path(&self) -> String {
        format!("{DISKS}/{}", self.host)
    }

    /// Takes all its free space. Files can still be overwritten, but cannot grow by a block.
    pub fn fill(&self) -> Result<()> {
        ensure!(!*lock(&self.stalled), "resume the disk of {} before filling it", self.host);
        let mut ballast = File::options().create(true).append(true).open(self.ballast())?;
        for size in [1 << 20, 4096] {
            let block = vec![0; size];
            let error = loop {
                if let Err(error) = ballast.write_all(&block) {
                    break error;
                }
            };
            ensure!(error.kind() == ErrorKind::StorageFull, error);
            // ext4 holds some space back for delayed writes, and returns it on a sync.
            ballast.sync_all()?;
        }
        self.journal.fault(&self.host, "disk full");
        Ok(())
    }

    /// Gives back what [`Disk::fill`] took.
    pub fn free(&self) -> Result<()> {
        ensure!(!*lock(&self.stalled), "resume the disk of {} before freeing it", self.host);
        fs::remove_file(self.ballast())?;
        File::open(self.path())?.sync_all()?;
        self.journal.fault(&self.host, "disk freed");
        Ok(())
    }

    /// Makes every write wait. A process that waits so cannot be killed; the end of its host's boot ends the stall.
    pub fn stall(&self) -> Result<()> {
        self.set_stalled(true)
    }

    pub fn resume(&self) -> Result<()> {
        self.set_stalled(false)
    }

    fn set_stalled(&self, wanted: bool) -> Result<()> {
        let mut stalled = lock(&self.stalled);
        if *stalled != wanted {
            ensure!(is_lab_disk(Path::new(&self.path())), "{} is no longer the lab's loop file system", self.path());
            run("fsfreeze", &[if wanted { "--freeze" } else { "--unfreeze" }, &self.path()])?;
            *stalled = wanted;
            if wanted {
                self.anchor()?;
            }
            self.journal.fault(&self.host, if wanted { "disk stalled" } else { "disk resumed" });
        }
        Ok(())
    }

    /// Gets a process stuck on the frozen disk. Should the whole lab be killed, that process cannot die, and so keeps
    /// the mount where the next sweep finds and thaws it. Otherwise the file system would stay frozen, out of reach.
    fn anchor(&self) -> Result<()> {
        let launcher = self.tools.launcher();
        let mut command = Command::new(&launcher[0]);
        let mut child = command.args(&launcher[1..]).args(["touch", &self.path()]).stdin(Stdio::null()).spawn()?;
        let stat = format!("/proc/{}/stat", child.id());
        thread::spawn(move || child.wait());
        wait_until("the disk to hold a writer up", || Ok(fs::read_to_string(&stat)?.contains("(touch) D")))
    }

    fn ballast(&self) -> String {
        format!("{}/ballast", self.path())
    }
}

fn is_lab_disk(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| rustix::fs::major(metadata.dev()) == LOOP_MAJOR)
}

/// Thaws every disk of the lab whose files are under `root`.
pub(super) fn thaw_all(root: &Path) {
    let disks = fs::read_dir(root.join(DISKS.trim_start_matches('/'))).into_iter().flatten().flatten();
    for path in disks.map(|entry| entry.path()).filter(|path| is_lab_disk(path)) {
        // This fails, harmlessly, on a disk that is not frozen.
        let _ = run("fsfreeze", &["--unfreeze", &path.to_string_lossy()]);
    }
}
