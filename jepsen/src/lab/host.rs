//! A machine made of namespaces: its power, its boots and its identity.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::IpAddr,
    process::{Command, Stdio},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    Cause, Disk, Event, Journal, Lab, Net, ROOT, Watchdog,
    cgroup::{self, Cgroup},
    lock, log_file,
    service::{Process, Service},
};
use crate::time::{now, secs};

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
    powered: bool,
    /// Counts starts and stops, so that a delayed boot can tell that it was overtaken.
    changes: u64,
    pub boot: Option<Boot>,
    pub installed: Vec<Service>,
    pub fake_clock: Option<String>,
    boot_delay: Duration,
    stays_down: bool,
    controllers: bool,
    disk: Option<Disk>,
}

pub(super) struct Boot {
    pub id: String,
    pub pid: u32,
    pub cgroup: Cgroup,
    pub processes: BTreeMap<String, Arc<Process>>,
    hung: bool,
    /// Keeps the links in being until they are unplugged, even after a `reboot(2)`.
    _network: File,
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

    /// What its BMC would say. A host that is hung, or between a reset and its next boot, has power.
    pub fn is_powered(&self) -> bool {
        self.state().powered
    }

    /// Whether it has booted and is not hung.
    pub fn is_up(&self) -> bool {
        self.state().boot.as_ref().is_some_and(|boot| !boot.hung)
    }

    pub fn boot_id(&self) -> Option<String> {
        self.state().boot.as_ref().map(|boot| boot.id.clone())
    }

    /// How long its firmware takes after a reset, or after its BMC switches it on. No time, unless set.
    pub fn set_boot_delay(&self, delay: Duration) {
        self.state().boot_delay = delay;
    }

    /// Whether it boots by itself after a reset or a BMC's "on", as it does unless told otherwise. If not, it has power
    /// and waits for [`Host::power_on`].
    pub fn set_auto_boot(&self, boots: bool) {
        self.state().stays_down = !boots;
    }

    /// Boots it now, unless it has booted, and starts its installed services.
    pub fn power_on(&self) -> Result<()> {
        self.boot(&mut self.state())
    }

    /// Stops it dead: not even a FIN gets out.
    pub fn power_cut(&self) -> Result<()> {
        self.switch_off(Cause::PowerCut)
    }

    /// Presses its reset button.
    pub fn reset(&self) -> Result<()> {
        self.reset_by(Cause::Button, None)
    }

    /// Freezes every process and silences its links. It keeps its power, and its watchdog runs on.
    pub fn hang(&self) -> Result<()> {
        self.set_hung(true)
    }

    /// Ends a hang.
    pub fn resume(&self) -> Result<()> {
        self.set_hung(false)
    }

    /// Lets [`Host::step_clock`] work on the programs that start from now on, by preloading libfaketime.
    pub fn use_fake_clock(&self) -> Result<()> {
        let folders =
            [format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH), "/usr/lib64".into(), "/usr/lib".into()];
        let mut libraries = folders.iter().map(|folder| format!("{folder}/faketime/libfaketimeMT.so.1"));
        let library = libraries.find(|path| fs::exists(path).unwrap_or(false));
        fs::write(self.clock_file(), "+0\n")?;
        self.state().fake_clock = Some(library.context("libfaketime is missing; `make setup` installs it")?);
        Ok(())
    }

    /// Sets its wall clock `seconds` ahead of the true time, or behind. Monotonic clocks are left alone.
    pub fn step_clock(&self, seconds: i64) -> Result<()> {
        ensure!(self.state().fake_clock.is_some(), "call use_fake_clock on {self} before its services start");
        let draft = format!("{}.new", self.clock_file());
        fs::write(&draft, format!("{seconds:+}\n"))?;
        fs::rename(draft, self.clock_file())?;
        self.journal().fault(self.name(), format!("wall clock {seconds:+} s"));
        Ok(())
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

    pub(super) fn clock_file(&self) -> String {
        format!("{}/clock", self.home())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn journal(&self) -> &Journal {
        self.0.lab.journal()
    }

    pub(super) fn switch_off(&self, cause: Cause) -> Result<()> {
        let mut state = self.state();
        self.stop(&mut state, cause)?;
        state.powered = false;
        Ok(())
    }

    pub(super) fn switch_on(&self) {
        let mut state = self.state();
        if !state.powered {
            state.powered = true;
            self.boot_later(&state);
        }
    }

    /// With `only`, leaves any other boot than that one alone.
    pub(super) fn reset_by(&self, cause: Cause, only: Option<&str>) -> Result<()> {
        let mut state = self.state();
        if state.boot.as_ref().is_some_and(|boot| only.is_none_or(|id| id == boot.id)) {
            self.stop(&mut state, cause)?;
            self.boot_later(&state);
        }
        Ok(())
    }

    fn set_hung(&self, hung: bool) -> Result<()> {
        let mut state = self.state();
        let boot = state.boot.as_mut().with_context(|| format!("{self} has not booted"))?;
        let network = self.lab().network();
        boot.hung = hung;
        if hung {
            boot.cgroup.set_frozen(true)?;
            boot.cgroup.settles(secs(5));
            self.journal().add(self.name(), Event::Hung);
            network.set_hung(self.number(), true)
        } else {
            network.set_hung(self.number(), false)?;
            self.journal().add(self.name(), Event::Resumed);
            boot.cgroup.set_frozen(false)
        }
    }

    fn boot_later(&self, state: &State) {
        if state.stays_down {
            return;
        }
        let (host, delay, changes) = (self.clone(), state.boot_delay, state.changes);
        thread::spawn(move || {
            thread::sleep(delay);
            let mut state = host.state();
            if state.changes == changes {
                host.journal().report(host.name(), host.boot(&mut state));
            }
        });
    }

    fn boot(&self, state: &mut State) -> Result<()> {
        if state.boot.is_some() {
            return Ok(());
        }
        state.powered = true;
        state.changes += 1;
        let id = new_uuid()?;
        let cgroup = Cgroup::for_boot(&self.0.lab.0.cgroup, &format!("{self}.{}", state.changes), state.controllers)?;
        let legacy: Vec<_> = cgroup::legacy()?.into_iter().map(|(controllers, _)| controllers).collect();
        let cgroups = match (state.controllers, legacy.is_empty()) {
            (false, _) => "none".into(),
            (true, true) => "unified".into(),
            (true, false) => legacy.join(" "),
        };
        let launcher = cgroup.launcher();
        let mut init = Command::new(&launcher[0])
            .args(&launcher[1..])
            .args(["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--fork"])
            .args(["--propagation", "slave", "sh", "-c", include_str!("host-init.sh"), "init"])
            .args([self.name(), &self.home(), &id, self.product_uuid(), &cgroups])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log_file(&format!("{self}.init"))?)
            .spawn()?;
        let mut line = String::new();
        BufReader::new(init.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let pid = line.trim().parse().ok().with_context(|| format!("{self} did not boot; see {self}.init.log"))?;
        // A version 2 cgroup can hand controllers down only while it holds no process itself.
        let leaf = cgroup.child("init")?;
        leaf.adopt(pid)?;
        leaf.adopt(init.id())?;
        self.lab().network().plug(self.number(), pid)?;

        let _network = File::open(format!("/proc/{pid}/ns/net"))?;
        state.boot = Some(Boot { id: id.clone(), pid, cgroup, processes: BTreeMap::new(), hung: false, _network });
        self.watchdog().booted(&id);
        self.journal().add(self.name(), Event::Booted { id: id.clone() });
        let host = self.clone();
        thread::spawn(move || {
            // Unless the lab ended this boot, only reboot(2) ends its PID 1.
            let _ = init.wait();
            host.journal().report(host.name(), host.reset_by(Cause::Reboot, Some(&id)));
        });
        state.installed.clone().iter().try_for_each(|service| self.launch(state, service))
    }

    fn stop(&self, state: &mut State, cause: Cause) -> Result<()> {
        state.changes += 1;
        let Some(boot) = state.boot.take() else { return Ok(()) };
        // Freezing stops the machine at once, and leaves time to pull its links before any socket closes.
        boot.cgroup.set_frozen(true)?;
        let frozen = boot.cgroup.settles(secs(1)).then(now);
        self.watchdog().stopped(cause);
        boot.processes.values().for_each(|process| process.disown());
        self.lab().network().unplug(self.number())?;
        boot.cgroup.kill()?;
        if let Some(disk) = &state.disk {
            // A process cannot die while it waits for the disk.
            disk.resume()?;
        }
        boot.cgroup.remove()?;
        self.journal().add_at(frozen.unwrap_or_else(now), self.name(), Event::Stopped { id: boot.id, cause });
        Ok(())
    }
}

fn new_uuid() -> Result<String> {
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
