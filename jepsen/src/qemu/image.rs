//! What a guest boots: an initramfs around busybox, and perhaps a disk.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::shell;
use crate::{
    command::{on_path, run},
    lab::{BIN, ROOT},
};

/// The path of something that `.ci/setup-guests` fetched.
pub(super) fn fetched(name: &str) -> Result<String> {
    let path = format!("{}/.cache/picket/guests/{name}", env::var("HOME").context("HOME is not set")?);
    ensure!(fs::exists(&path)?, "there is no {path}; `make jepsen` fetches it, on an amd64 Debian host");
    Ok(path)
}

/// A folder that becomes a guest's file system.
pub struct Tree(String);

impl Tree {
    pub fn empty(name: &str) -> Result<Self> {
        let tree = Self(format!("{ROOT}/trees/{name}"));
        fs::create_dir_all(&tree.0)?;
        Ok(tree)
    }

    /// Busybox, the lab's shell, and these kernel modules with all that they need.
    pub fn initramfs(modules: &[&str]) -> Result<Self> {
        let tree = Self::empty("initramfs")?;
        for folder in ["proc", "sys", "dev", "run", "disk"] {
            fs::create_dir_all(tree.place(folder)?)?;
        }
        tree.add_busybox("/bin/busybox")?;
        symlink("busybox", tree.place("/bin/sh")?)?;
        tree.write_program("/init", include_str!("init.sh"))?;
        tree.write_program("/bin/lab-shell", shell::SCRIPT)?;

        let kernel = fetched("kernel")?;
        let release = fs::read_dir(format!("{kernel}/lib/modules"))?.next().context("the kernel has no modules")??;
        let release = release.file_name().to_string_lossy().into_owned();
        let mut words = vec!["--dirname", &kernel, "--set-version", &release, "--show-depends", "--all"];
        words.extend(super::NETWORK_MODULES.iter().chain(&super::DISK_MODULES).chain(modules));
        let listing = run("modprobe", &words)?;
        let index = format!("{kernel}/lib/modules/{release}/modules.dep");
        for path in listing.split_whitespace().chain([index.as_str()]) {
            if let Some(inside) = path.strip_prefix(&kernel) {
                fs::copy(path, tree.place(inside)?)?;
            }
        }
        Ok(tree)
    }

    /// A minimal Debian, whose systemd starts the lab's shell, and takes the network down at shutdown as ifupdown does.
    pub fn debian(address: &str) -> Result<Self> {
        let tree = Self::empty("debian")?;
        run("tar", &["-xf", &fetched("root.tar")?, "-C", &tree.0])?;
        tree.add_busybox("/usr/local/bin/busybox")?;
        tree.write_program("/usr/local/bin/lab-shell", shell::SCRIPT)?;
        tree.add_service("lab-shell", "[Service]\nExecStart=/usr/local/bin/lab-shell\n")?;
        let ip = "/usr/local/bin/busybox ip";
        tree.add_service(
            "lab-network",
            &format!(
                "[Unit]\nWants=network.target\nBefore=network.target\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
                 ExecStart={ip} address add {address} dev eth0\nExecStart={ip} link set eth0 up\n\
                 ExecStop={ip} link set eth0 down\n"
            ),
        )?;
        // These would only cost emulated time, or wait for a udev that is not there.
        for unit in ["getty.target", "timers.target", "e2scrub_reap.service", "ldconfig.service"] {
            symlink("/dev/null", tree.place(&format!("/etc/systemd/system/{unit}"))?)?;
        }
        tree.write("/etc/machine-id", &format!("{:032x}\n", rand::random::<u128>()))?;
        tree.write("/etc/systemd/journald.conf.d/lab.conf", "[Journal]\nStorage=volatile\nForwardToConsole=yes\n")?;
        Ok(tree)
    }

    /// Adds a unit that starts at every boot.
    pub fn add_service(&self, name: &str, unit: &str) -> Result<()> {
        let file = format!("/etc/systemd/system/{name}.service");
        self.write(&file, unit)?;
        Ok(symlink(file, self.place(&format!("/etc/systemd/system/multi-user.target.wants/{name}.service"))?)?)
    }

    /// Adds one of Picket's programs, and the libraries that it loads.
    pub fn add_picket(&self, name: &str) -> Result<()> {
        let program = format!("{BIN}/{name}");
        run("strip", &["-o", &self.place(&format!("/bin/{name}"))?, &program])?;
        // A static program has none, and ldd then fails.
        let libraries = run("ldd", &[&program]).unwrap_or_default();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            fs::copy(library, self.place(library)?)?;
        }
        Ok(())
    }

    /// Copies a file or a folder in.
    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        run("cp", &["-a", from, &self.place(to)?]).map(drop)
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.place(path)?, text)?)
    }

    /// Gives the path of the archive.
    pub fn into_cpio(self) -> Result<String> {
        run("sh", &["-ec", r#"cd "$0"; find . | cpio --quiet -o -H newc >"$0.cpio"; rm -r "$0""#, &self.0])?;
        Ok(format!("{}.cpio", self.0))
    }

    /// Gives the path of the disk.
    pub fn into_ext4(self, size: &str) -> Result<String> {
        let disk = format!("{}.ext4", self.0);
        run("mkfs.ext4", &["-q", "-E", "lazy_itable_init=0", "-d", &self.0, &disk, size])?;
        fs::remove_dir_all(&self.0)?;
        Ok(disk)
    }

    fn add_busybox(&self, path: &str) -> Result<()> {
        fs::copy(on_path("busybox").context("busybox is not on PATH")?, self.place(path)?)?;
        Ok(())
    }

    fn write_program(&self, path: &str, text: &str) -> Result<()> {
        self.write(path, text)?;
        Ok(fs::set_permissions(self.place(path)?, fs::Permissions::from_mode(0o755))?)
    }

    /// Where the guest's `path` is now. Makes the folder that holds it.
    fn place(&self, path: &str) -> Result<String> {
        let place = format!("{}/{}", self.0, path.trim_start_matches('/'));
        fs::create_dir_all(Path::new(&place).parent().context("no folder")?)?;
        Ok(place)
    }
}
