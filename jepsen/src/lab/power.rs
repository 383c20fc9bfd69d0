//! A host's power: its boots, its hangs and its stops.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    Cause, Event, Host,
    cgroup::{self, Cgroup},
    host::{State, new_uuid},
    log_file,
    service::Process,
};
use crate::time::{now, secs};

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
        let cgroup = Cgroup::for_boot(&self.lab().0.cgroup, &format!("{self}.{}", state.changes), state.controllers)?;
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
            .arg(state.system_disk.as_deref().unwrap_or("none"))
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
