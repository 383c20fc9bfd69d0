//! Cgroups, with which the lab freezes and ends whole hosts and single services.
//!
//! The lab's own work is done in the version 2 hierarchy, because a process frozen there can still be killed. On a
//! machine whose controllers are in version 1 hierarchies, a host with a kubelet gets a cgroup in each of those too.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::disk;
use crate::time::{secs, wait_until, wait_within};

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "picket-lab-";
const CONTROLLERS: [&str; 10] =
    ["cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "hugetlb", "name=systemd"];

fn unified() -> Result<PathBuf> {
    [PathBuf::from(MOUNT), Path::new(MOUNT).join("unified")]
        .into_iter()
        .find(|root| root.join("cgroup.controllers").exists())
        .context("the lab needs cgroup2 mounted at /sys/fs/cgroup or, beside version 1, at /sys/fs/cgroup/unified")
}

/// The version 1 hierarchies that a kubelet or systemd uses: their controllers, and this process's cgroup in each.
pub(super) fn legacy() -> Result<Vec<(String, PathBuf)>> {
    let parse = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let wanted = controllers.split(',').any(|controller| CONTROLLERS.contains(&controller));
        wanted.then(|| (controllers.into(), hierarchy(controllers).join(path.trim_start_matches('/'))))
    };
    Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(parse).collect())
}

fn hierarchy(controllers: &str) -> PathBuf {
    Path::new(MOUNT).join(controllers.trim_start_matches("name="))
}

fn children(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

fn remove_tree(path: &Path) -> Result<()> {
    children(path).iter().try_for_each(|child| remove_tree(child))?;
    match fs::remove_dir(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).context(path.display().to_string()),
        _ => Ok(()),
    }
}

/// A cgroup in the version 2 hierarchy, with its twins in version 1 if it has any.
#[derive(Clone)]
pub(super) struct Cgroup {
    path: PathBuf,
    twins: Vec<PathBuf>,
}

impl Cgroup {
    /// For one boot of a host. With `controllers`, a kubelet can manage what is below it.
    pub fn for_boot(lab: &str, name: &str, controllers: bool) -> Result<Self> {
        let root = unified()?;
        let mut cgroup = Self { path: root.join(lab).join(name), twins: Vec::new() };
        fs::create_dir(&cgroup.path)?;
        if !controllers {
            return Ok(cgroup);
        }
        for (_, ours) in legacy()? {
            for path in [ours.join(lab), ours.join(lab).join(name)] {
                fs::create_dir_all(&path)?;
                // A new cpuset is empty, and takes no process until it is filled.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    if let Ok(value) = fs::read(ours.join(file)) {
                        fs::write(path.join(file), value)?;
                    }
                }
            }
            cgroup.twins.push(ours.join(lab).join(name));
        }
        if cgroup.twins.is_empty() {
            for parent in [root.clone(), root.join(lab)] {
                let file = parent.join("cgroup.subtree_control");
                fs::write(&file, "+cpu +cpuset +memory +pids")
                    .with_context(|| format!("cannot give a kubelet its controllers in {}", file.display()))?;
            }
        }
        Ok(cgroup)
    }

    /// For the lab's own processes that a sweep must be able to find.
    pub fn for_tools(lab: &str) -> Result<Self> {
        Self { path: unified()?.join(lab), twins: Vec::new() }.child("tools")
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        fs::create_dir_all(self.path.join(name))?;
        Ok(Self { path: self.path.join(name), twins: self.twins.clone() })
    }

    /// Words to put before a command so that it runs in this cgroup from its first instruction.
    pub fn launcher(&self) -> Vec<String> {
        let script = r#"while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@""#;
        let paths = [&self.path].into_iter().chain(&self.twins).map(|path| path.display().to_string());
        ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(paths).chain(["--".into()]).collect()
    }

    pub fn adopt(&self, pid: u32) -> Result<()> {
        Ok(fs::write(self.path.join("cgroup.procs"), pid.to_string())?)
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        Ok(fs::write(self.path.join("cgroup.freeze"), if frozen { "1" } else { "0" })?)
    }

    /// Whether everything came to a stop in time. A process that waits for a stalled disk does not.
    pub fn settles(&self, limit: Duration) -> bool {
        wait_within(limit, "a freeze", || Ok(self.says("frozen 1").then_some(()))).is_ok()
    }

    pub fn kill(&self) -> Result<()> {
        fs::write(self.path.join("cgroup.kill"), "1").context("cannot end a cgroup; the lab needs Linux 5.14 or later")
    }

    fn says(&self, line: &str) -> bool {
        fs::read_to_string(self.path.join("cgroup.events")).is_ok_and(|events| events.contains(line))
    }

    /// Waits for its processes to be gone, and removes it.
    pub fn remove(&self) -> Result<()> {
        wait_until("a cgroup to empty", || {
            self.twins.iter().chain([&self.path]).try_for_each(|path| remove_tree(path)).map(|()| true)
        })
    }
}

/// A lab's top cgroup. It is locked while the lab lives, so one that is not locked is stale.
pub(crate) struct Claim {
    name: String,
    _lock: File,
}

impl Claim {
    pub fn new() -> Result<Self> {
        let root = unified()?;
        let name = format!("{PREFIX}{:016x}", rand::random::<u64>());
        // Keeps a sweep from seeing the new cgroup before it is locked.
        let turn = File::open(&root)?;
        turn.lock()?;
        fs::create_dir(root.join(&name)).with_context(|| format!("cannot make a cgroup in {}", root.display()))?;
        let lock = File::open(root.join(&name))?;
        lock.lock()?;
        Ok(Self { name, _lock: lock })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Ends whatever runs in the lab's cgroups, and removes them.
    pub fn remove(self) -> Result<()> {
        let mut cgroup = Cgroup { path: unified()?.join(&self.name), twins: Vec::new() };
        for (controllers, _) in legacy()? {
            find(&hierarchy(&controllers), &self.name, &mut cgroup.twins);
        }
        wait_within(secs(60), "a lab's processes to end", || {
            // The lab's own PID 1 sees its disks directly. After a sweep, only the processes stuck on them do.
            if rustix::process::getpid().is_init() {
                disk::thaw_all(Path::new("/"));
            } else {
                pids(&cgroup.path).iter().for_each(|pid| disk::thaw_all(Path::new(&format!("/proc/{pid}/root"))));
            }
            cgroup.kill()?;
            Ok((!cgroup.says("populated 1")).then_some(()))
        })?;
        cgroup.remove()
    }
}

fn find(under: &Path, name: &str, found: &mut Vec<PathBuf>) {
    for child in children(under) {
        if child.ends_with(name) { found.push(child) } else { find(&child, name, found) }
    }
}

fn pids(cgroup: &Path) -> Vec<String> {
    let own = fs::read_to_string(cgroup.join("cgroup.threads")).unwrap_or_default();
    own.lines().map(String::from).chain(children(cgroup).iter().flat_map(|child| pids(child))).collect()
}

/// Removes the cgroups of labs that were killed before they could.
pub(crate) fn sweep() -> Result<()> {
    let root = unified()?;
    let turn = File::open(&root)?;
    turn.lock()?;
    let claim = |path: PathBuf| {
        let name = path.file_name()?.to_str().filter(|name| name.starts_with(PREFIX))?.into();
        let lock = File::open(&path).ok()?;
        (lock.try_lock().is_ok() && path.exists()).then_some(Claim { name, _lock: lock })
    };
    let stale: Vec<_> = children(&root).into_iter().filter_map(claim).collect();
    drop(turn);
    stale.into_iter().try_for_each(Claim::remove)
}
