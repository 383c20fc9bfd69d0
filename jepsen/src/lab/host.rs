//! A machine made of namespaces: its name, its addresses and its parts.

use std::{
    fmt,
    fs::{self, File},
    io::Write,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{Disk, Journal, Lab, Net, ROOT, Watchdog, lock, power::Boot, service::Service};

/// A machine with its own processes, mounts, links, name, boot id and identity. Its /var survives power cycles, with
/// whatever was written, synced or not; its /run does not.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    lab: Lab,
    name: String,
    number: u8,
    uuid: String,
    watchdog: Watchdog,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub powered: bool,
    /// Counts starts and stops, so that a delayed boot can tell that it was overtaken.
    pub changes: u64,
    pub boot: Option<Boot>,
    pub installed: Vec<Service>,
    pub fake_clock: Option<String>,
    pub boot_delay: Duration,
    pub stays_down: bool,
    pub controllers: bool,
    pub disk: Option<Disk>,
    /// Where its /etc and /opt are kept, if it runs systemd.
    pub system_disk: Option<String>,
}

impl Host {
    pub(super) fn create(lab: Lab, name: &str, number: u8) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!(!name.is_empty() && name.chars().all(plain), "{name:?} is no host name; use a-z, 0-9 and -");
        let home = format!("{ROOT}/hosts/{name}");
        fs::create_dir_all(format!("{home}/var/log"))?;
        std::os::unix::fs::symlink("/run", format!("{home}/var/run"))?;
        fs::write(format!("{home}/machine-id"), format!("{}\n", new_uuid()?.replace('-', "")))?;
        let mut names = File::options().create(true).append(true).open(format!("{ROOT}/etc-hosts"))?;
        if number == 1 {
            writeln!(names, "127.0.0.1 localhost")?;
        }
        writeln!(names, "{} {name}\n{} {name}-b", Net::A.ipv4(number), Net::B.ipv4(number))?;

        let watchdog = Watchdog::new(format!("{home}/watchdog"));
        let (name, uuid) = (name.into(), new_uuid()?);
        let host = Self(Arc::new(Inner { lab, name, number, uuid, watchdog, state: Mutex::default() }));
        host.watchdog().attach(&host)?;
        Ok(host)
    }

    /// Other hosts resolve it to [`Host::ip`], and with `-b` appended to its address on [`Net::B`].
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Counts from 1, in the order of creation.
    pub fn number(&self) -> u8 {
        self.0.number
    }

    /// Its IPv4 address on [`Net::A`].
    pub fn ip(&self) -> IpAddr {
        self.ipv4(Net::A)
    }

    pub fn ipv4(&self, net: Net) -> IpAddr {
        net.ipv4(self.0.number)
    }

    pub fn ipv6(&self, net: Net) -> IpAddr {
        net.ipv6(self.0.number)
    }

    /// What it reads from /sys/class/dmi/id/product_uuid.
    pub fn product_uuid(&self) -> &str {
        &self.0.uuid
    }

    /// A folder that survives power cycles, by a path that works both on the host and in the scenario. It is the
    /// host's /var.
    pub fn var(&self) -> String {
        format!("{}/var", self.home())
    }

    pub fn watchdog(&self) -> &Watchdog {
        &self.0.watchdog
    }

    /// A small disk that can fill up or stall, made on first use.
    pub fn disk(&self) -> Result<Disk> {
        let mut state = self.state();
        if state.disk.is_none() {
            state.disk = Some(Disk::create(self)?);
        }
        state.disk.clone().context("no disk")
    }

    pub fn lab(&self) -> &Lab {
        &self.0.lab
    }

    /// Gives it cgroup controllers to manage, as a kubelet needs.
    pub(crate) fn delegate_cgroups(&self) -> Result<()> {
        let mut state = self.state();
        ensure!(state.controllers || state.boot.is_none(), "{self} must be off when it is given a kubelet");
        state.controllers = true;
        Ok(())
    }

    pub(super) fn home(&self) -> String {
        format!("{ROOT}/hosts/{self}")
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn journal(&self) -> &Journal {
        self.0.lab.journal()
    }
}

pub(super) fn new_uuid() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().into())
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
