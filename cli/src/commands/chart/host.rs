//! The host, as a privileged pod that shares its processes reaches it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::{
    fd::AsFd,
    thread::{LinkNameSpaceType, UnshareFlags},
};

/// /usr is read-only on OpenShift and Flatcar. SELinux lets systemd run what is in any `bin` under /opt.
pub const PREFIX: &str = "/opt/picket";
const TMPFS: u32 = 0x0102_1994;
/// Of kubeadm and OpenShift, k3s and RKE2.
const KUBELET_UNITS: [&str; 5] = ["kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"];
/// The processes that are, or hold, a kubelet.
const KUBELETS: [&str; 4] = ["kubelet", "kubelite", "k3s-server", "k3s-agent"];

/// Whether Picket runs under the host's systemd.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Services {
    /// Where the host can keep them
    Auto,
    Always,
    Never,
}

/// Only [`enter`] makes one, for a thread whose files and programs are the host's.
pub struct Host(std::marker::PhantomData<*const ()>);

/// Runs `work` in the host's mount namespace. The other threads stay in the pod's.
pub fn enter<T: Send>(work: impl FnOnce(&Host) -> Result<T> + Send) -> Result<T> {
    const NEEDS: &str = "cannot reach the host: the pod must be privileged, and have hostPID";
    let namespace = |process| fs::read_link(format!("/proc/{process}/ns/mnt")).context(NEEDS);
    ensure!(namespace("1")? != namespace("self")?, NEEDS);
    let enter = || {
        let theirs = fs::File::open("/proc/1/ns/mnt").context(NEEDS)?;
        #[allow(unsafe_code)]
        // SAFETY: only the root and the working folder are unshared, and no file descriptor.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }.context(NEEDS)?;
        rustix::thread::move_into_link_name_space(theirs.as_fd(), Some(LinkNameSpaceType::Mount)).context(NEEDS)?;
        work(&Host(std::marker::PhantomData))
    };
    std::thread::scope(|scope| scope.spawn(enter).join()).map_err(|_| anyhow!("the work on the host panicked"))?
}

impl Host {
    /// None of the pod's variables reaches it.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    pub fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let what = || format!("`{program} {}` failed on the host", args.join(" "));
        let output = self.command(program).args(args).output().with_context(what)?;
        ensure!(output.status.success(), "{}: {}", what(), String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Why this host cannot keep services. A boot gate that a reboot wipes would be false evidence.
    pub fn obstacle(&self) -> Option<String> {
        if !Path::new("/run/systemd/system").is_dir() {
            return Some("it has no systemd".into());
        }
        if !Path::new("/bin/sh").exists() {
            return Some("it has no /bin/sh".into());
        }
        ["/etc/systemd/system", "/etc/picket", PREFIX].into_iter().find_map(|folder| match fs::create_dir_all(folder) {
            Err(error) => Some(format!("{folder} cannot be made: {error}")),
            Ok(()) => is_volatile(Path::new(folder)).then(|| format!("a reboot empties {folder}")),
        })
    }

    /// The units that may start a kubelet: the usual ones, and whichever has started this host's.
    pub fn kubelet_units(&self) -> Vec<String> {
        let ours = fs::read_link("/proc/1/ns/pid").ok();
        let unit_of = |process: PathBuf| {
            let name = fs::read_to_string(process.join("comm")).ok()?;
            // A cluster may run inside a pod.
            let is_ours = KUBELETS.contains(&name.trim()) && fs::read_link(process.join("ns/pid")).ok() == ours;
            service_in(&fs::read_to_string(process.join("cgroup")).ok().filter(|_| is_ours)?)
        };
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut units: Vec<_> = processes.filter_map(|process| unit_of(process.path())).collect();
        units.extend(KUBELET_UNITS.map(|unit| format!("{unit}.service")));
        units.sort();
        units.dedup();
        units
    }
}

fn service_in(cgroups: &str) -> Option<String> {
    let systemds = cgroups.lines().filter(|line| line.starts_with("0::") || line.contains(":name=systemd:"));
    systemds.flat_map(|line| line.rsplit('/')).find(|part| part.ends_with(".service")).map(String::from)
}

/// Container-Optimized OS and others lay an overlay in memory over /etc.
fn is_volatile(folder: &Path) -> bool {
    let in_memory = |path: &Path| rustix::fs::statfs(path).is_ok_and(|system| system.f_type as u32 == TMPFS);
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap_or_default();
    let folder = folder.canonicalize().unwrap_or(folder.into());
    in_memory(&folder) || upper_layer(&mounts, &folder).is_some_and(|upper| upper.ancestors().any(in_memory))
}

/// Where writes to `folder` go, if it is in an overlay.
fn upper_layer<'a>(mounts: &'a str, folder: &Path) -> Option<&'a Path> {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.nth(1)?, fields.nth(1)?))
    });
    let (_, options) = mounts.filter(|(at, _)| folder.starts_with(at)).max_by_key(|(at, _)| at.len())?;
    options.split(',').find_map(|option| option.strip_prefix("upperdir=")).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelets_unit_is_read_from_either_hierarchy() {
        for (cgroups, unit) in [
            ("0::/../../../system.slice/k3s-edge.service\n", Some("k3s-edge.service")),
            ("4:memory:/other.service\n1:name=systemd:/system.slice/kubelet.service\n0::/\n", Some("kubelet.service")),
            ("0::/system.slice/docker-1f.scope\n", None),
        ] {
            assert_eq!(service_in(cgroups).as_deref(), unit);
        }
    }

    #[test]
    fn the_innermost_mount_decides_where_writes_go() {
        let mounts = "/dev/root / ext4 ro 0 0\n\
                      overlayfs /etc overlay rw,lowerdir=/etc,upperdir=/tmp/etc/up,workdir=/tmp/etc/work 0 0\n\
                      /dev/sda5 /etc/systemd ext4 rw 0 0\n";
        assert_eq!(upper_layer(mounts, Path::new("/etc/picket")), Some(Path::new("/tmp/etc/up")));
        assert_eq!(upper_layer(mounts, Path::new("/etc/systemd/system")), None);
        assert_eq!(upper_layer(mounts, Path::new("/etcetera")), None);
    }
}
