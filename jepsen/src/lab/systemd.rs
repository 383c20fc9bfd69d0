//! Hosts whose PID 1 is a real systemd. Their /etc and /opt are on a disk, and their /usr is read-only.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};

use super::{BIN, DISKS, Host, LOGS, Service, disk};
use crate::time::secs;

const DISK_SIZE: u64 = 2 << 30;

/// All the units that a host starts with. A reboot ends PID 1, upon which the lab boots the host again.
const UNITS: [(&str, &str); 8] = [
    ("sysinit.target", "DefaultDependencies=no\nWants=systemd-journald.service\nAfter=systemd-journald.service"),
    ("basic.target", "Requires=sysinit.target\nAfter=sysinit.target"),
    ("multi-user.target", "Requires=basic.target\nAfter=basic.target\nAllowIsolate=yes"),
    ("shutdown.target", "DefaultDependencies=no"),
    ("reboot.target", "DefaultDependencies=no\nRequires=end.service\nAfter=end.service"),
    (
        "end.service",
        "DefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\nSuccessAction=exit-force\n\
         [Service]\nType=oneshot\nExecStart=/bin/true",
    ),
    (
        "systemd-journald.socket",
        "DefaultDependencies=no\n[Socket]\nListenStream=/run/systemd/journal/stdout\n\
         ListenDatagram=/run/systemd/journal/socket\nSocketMode=0666\nPassCredentials=yes",
    ),
    (
        "systemd-journald.service",
        "DefaultDependencies=no\nRequires=systemd-journald.socket\nAfter=systemd-journald.socket\n\
         [Service]\nType=notify\nStandardOutput=null\nExecStart=/lib/systemd/systemd-journald",
    ),
];

impl Host {
    /// It must be off. Its journal goes to `HOST.journal.log`.
    pub fn give_systemd(&self) -> Result<()> {
        ensure!(!self.is_powered(), "{self} must be off when it is given systemd");
        self.delegate_cgroups()?;
        let path = format!("{DISKS}/{self}.system");
        disk::mount_new(&format!("{}/system.img", self.home()), DISK_SIZE, &path)?;
        for folder in ["opt", "etc/systemd/system/multi-user.target.wants"] {
            fs::create_dir_all(format!("{path}/{folder}"))?;
        }
        // Otherwise the first service that needs it makes it, and containerd would leave it to root alone.
        fs::create_dir_all(format!("{}/lib", self.var()))?;
        for (name, text) in UNITS {
            fs::write(format!("{path}/etc/systemd/system/{name}"), format!("[Unit]\n{text}\n"))?;
        }
        fs::write(format!("{path}/etc/systemd/journald.conf"), "[Journal]\nReadKMsg=no\nAudit=\n")?;
        self.state().system_disk = Some(path);
        let journal = Service::new("journal", ["journalctl", "--follow", "--lines=all", "--output=short-monotonic"]);
        let wait = "until ls /run/log/journal/*/*.journal >/dev/null 2>&1; do sleep 0.1; done";
        self.install(journal.after(["sh", "-c", wait]).restart_after(secs(1))).map(drop)
    }

    pub fn has_systemd(&self) -> bool {
        self.state().system_disk.is_some()
    }

    /// Its /etc, as the scenario sees it.
    pub fn etc(&self) -> Result<String> {
        Ok(format!("{}/etc", self.state().system_disk.as_ref().with_context(|| format!("{self} has no systemd"))?))
    }

    /// Has systemd keep `script` running as `NAME.service` from the next boot on. It logs to `HOST.NAME.log`.
    pub fn enable_unit(&self, name: &str, script: &str) -> Result<()> {
        let etc = self.etc()?;
        fs::write(format!("{etc}/{name}.sh"), script)?;
        let unit = format!(
            "[Service]\nEnvironment=PATH={BIN}:/usr/sbin:/usr/bin\nExecStart=/bin/sh /etc/{name}.sh\nRestart=always\n\
             RestartSec=1\nStandardOutput=append:{LOGS}/{self}.{name}.log\n"
        );
        fs::write(format!("{etc}/systemd/system/{name}.service"), unit)?;
        Ok(symlink(
            format!("../{name}.service"),
            format!("{etc}/systemd/system/multi-user.target.wants/{name}.service"),
        )?)
    }

    /// Stops every unit in order, and boots again. It does not wait.
    pub fn reboot(&self) -> Result<()> {
        self.sh("systemctl start --no-block --job-mode=replace-irreversibly reboot.target").map(drop)
    }
}
