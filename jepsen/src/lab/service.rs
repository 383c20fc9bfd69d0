//! Programs on a host: services, and commands run once.

use std::{
    fs::{self, File},
    os::fd::{AsFd, OwnedFd},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::{
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use super::{BIN, Event, Host, LOGS, cgroup::Cgroup, host::State, log_file};
use crate::{
    command::{quote, stdout_of},
    time::{secs, wait_for},
};

/// What to run. Its output goes to `HOST.NAME.log`.
#[derive(Clone, Debug)]
pub struct Service {
    name: String,
    words: Vec<String>,
    env: Vec<String>,
    gate: Option<Vec<String>>,
    restart: Option<Duration>,
}

impl Service {
    pub fn new(name: &str, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), words: Vec::new(), env: Vec::new(), gate: None, restart: None }.args(words)
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push(format!("{name}={value}"));
        self
    }

    /// Holds each start back until this command has returned, with whatever status, as a systemd ordering does.
    pub fn after(mut self, gate: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.gate = Some(gate.into_iter().map(Into::into).collect());
        self
    }

    /// Starts it again after `delay` whenever it exits by itself. [`Unit::stop`] and [`Unit::kill`] keep it down.
    pub fn restart_after(mut self, delay: Duration) -> Self {
        self.restart = Some(delay);
        self
    }
}

/// One run of a service.
pub(super) struct Process {
    service: Service,
    cgroup: Cgroup,
    pid: u32,
    pidfd: OwnedFd,
    status: OnceLock<ExitStatus>,
    disowned: AtomicBool,
}

impl Process {
    /// Its end is the lab's doing: no news, and no reason to restart it.
    pub fn disown(&self) {
        self.disowned.store(true, Ordering::SeqCst);
    }

    fn is_disowned(&self) -> bool {
        self.disowned.load(Ordering::SeqCst)
    }
}

impl Host {
    /// Has `service` start at every boot, and now if the host has booted. It replaces any other of its name, from
    /// that one's next start on.
    pub fn install(&self, service: Service) -> Result<Unit> {
        let mut state = self.state();
        state.installed.retain(|other| other.name != service.name);
        state.installed.push(service.clone());
        if state.boot.is_some() {
            self.launch(&mut state, &service)?;
        }
        Ok(self.unit(&service.name))
    }

    /// Starts `service` for this boot only.
    pub fn spawn(&self, service: Service) -> Result<Unit> {
        self.launch(&mut self.state(), &service)?;
        Ok(self.unit(&service.name))
    }

    /// The handle on the service of this name.
    pub fn unit(&self, name: &str) -> Unit {
        Unit { host: self.clone(), name: name.into() }
    }

    /// Runs a command on the host, and returns its standard output, trimmed. It fails if the command does.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        ensure!(self.is_up(), "{self} is off or hung, and cannot run {words:?}");
        let service = Service::new("command", words.iter().copied());
        let (child, _) = self.enter(&self.state(), &service, Stdio::piped(), Stdio::piped())?;
        stdout_of(&format!("{self}: {}", words.join(" ")), &child.wait_with_output()?)
    }

    /// Runs a shell script on the host.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.run(&["sh", "-c", script])
    }

    /// Starts `service`, unless it is running.
    pub(super) fn launch(&self, state: &mut State, service: &Service) -> Result<()> {
        let name = &service.name;
        if state.boot.as_ref().and_then(|boot| boot.processes.get(name)).is_some_and(|old| old.status.get().is_none()) {
            return Ok(());
        }
        let log = log_file(&format!("{self}.{name}"))?;
        let (mut child, cgroup) = self.enter(state, service, log.try_clone()?.into(), log.into())?;
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        let (status, disowned) = Default::default();
        let process = Arc::new(Process { service: service.clone(), cgroup, pid: child.id(), pidfd, status, disowned });
        state.boot.as_mut().context("no boot")?.processes.insert(name.clone(), process.clone());
        let unit = self.unit(name);
        unit.record("started");
        thread::spawn(move || {
            let watched = child.wait().map_err(Into::into).and_then(|status| unit.exited(&process, status));
            unit.host.journal().report(unit.host.name(), watched);
        });
        Ok(())
    }

    fn enter(&self, state: &State, service: &Service, out: Stdio, err: Stdio) -> Result<(Child, Cgroup)> {
        let boot = state.boot.as_ref().with_context(|| format!("{self} has not booted"))?;
        // A new cgroup for each run, so that a freeze or kill of the last one cannot touch it.
        let cgroup = boot.cgroup.child(&format!("{}.{:08x}", service.name, rand::random::<u32>()))?;
        let launcher = cgroup.launcher();
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).stdin(Stdio::null()).stdout(out).stderr(err);
        command.args(["nsenter", "--target", &boot.pid.to_string(), "--mount", "--net", "--uts", "--ipc", "--cgroup"]);
        command.args(["/usr/bin/env", "-i", &format!("PATH={BIN}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin")]);
        command.args(std::env::var("RUST_LOG").map(|filter| format!("RUST_LOG={filter}"))).args(&service.env);
        if let Some(library) = &state.fake_clock {
            command.args([format!("LD_PRELOAD={library}"), format!("FAKETIME_TIMESTAMP_FILE={}", self.clock_file())]);
            command.args(["FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"]);
        }
        match &service.gate {
            Some(gate) => command.args(["sh", "-c", &format!("{}; exec {}", quote(gate), quote(&service.words))]),
            None => command.args(&service.words),
        };
        // nsenter would fork to enter a PID namespace, and stand between the lab and the service. A thread that has
        // entered it starts its children there directly.
        let namespace = File::open(format!("/proc/{}/ns/pid", boot.pid))?;
        let spawn = move || -> Result<Child> {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
            Ok(command.spawn()?)
        };
        Ok((thread::spawn(spawn).join().map_err(|_| anyhow!("a thread panicked"))??, cgroup))
    }
}

/// A handle on one service of one host. It stays good across restarts and boots.
#[derive(Clone, Debug)]
pub struct Unit {
    host: Host,
    name: String,
}

impl Unit {
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Does nothing if it is running.
    pub fn start(&self) -> Result<()> {
        let last = self.process().ok().map(|process| process.service.clone());
        let mut state = self.host.state();
        let service = state.installed.iter().find(|service| service.name == self.name).cloned().or(last);
        self.host.launch(&mut state, &service.with_context(|| format!("{} has no {}", self.host, self.name))?)
    }

    /// Sends SIGTERM, and waits for it to exit. It stays down until [`Unit::start`] or the next boot.
    pub fn stop(&self) -> Result<ExitStatus> {
        self.terminate()?;
        self.wait()
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&self) -> Result<()> {
        let process = self.process()?;
        process.disown();
        self.record("stopped");
        match pidfd_send_signal(&process.pidfd, Signal::TERM) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => Ok(sent?),
        }
    }

    /// Sends SIGKILL to it and its children, and waits. It stays down until [`Unit::start`] or the next boot.
    pub fn kill(&self) -> Result<()> {
        let process = self.process()?;
        process.disown();
        // Just started, it may not be in its cgroup yet.
        let _ = pidfd_send_signal(&process.pidfd, Signal::KILL);
        process.cgroup.kill()?;
        self.record("killed");
        self.wait_on(&process).map(drop)
    }

    /// Stops it and its children from running, unknown to them. Its sockets stay open.
    pub fn freeze(&self) -> Result<()> {
        let process = self.process()?;
        process.cgroup.set_frozen(true)?;
        process.cgroup.settles(secs(5));
        self.record("frozen");
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        self.record("thawed");
        self.process()?.cgroup.set_frozen(false)
    }

    /// Keeps later boots from starting it.
    pub fn uninstall(&self) {
        self.host.state().installed.retain(|service| service.name != self.name);
    }

    /// Waits for its current run to end.
    pub fn wait(&self) -> Result<ExitStatus> {
        self.wait_on(&*self.process()?)
    }

    pub fn is_running(&self) -> bool {
        self.process().is_ok_and(|process| process.status.get().is_none())
    }

    /// As the scenario sees it, and not its host.
    pub fn pid(&self) -> Result<u32> {
        Ok(self.process()?.pid)
    }

    /// All that it has printed, in every boot.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(format!("{LOGS}/{}.{}.log", self.host, self.name))?).into())
    }

    fn wait_on(&self, process: &Process) -> Result<ExitStatus> {
        wait_for(&format!("{} on {} to exit", self.name, self.host), || Ok(process.status.get().copied()))
    }

    fn process(&self) -> Result<Arc<Process>> {
        let process = self.host.state().boot.as_ref().and_then(|boot| boot.processes.get(&self.name).cloned());
        process.with_context(|| format!("{} has not run in this boot of {}", self.name, self.host))
    }

    fn record(&self, change: &str) {
        self.host.journal().add(self.host.name(), Event::Service { name: self.name.clone(), change: change.into() });
    }

    fn exited(&self, process: &Arc<Process>, status: ExitStatus) -> Result<()> {
        let _ = process.status.set(status);
        if process.is_disowned() {
            return Ok(());
        }
        self.record(&format!("exited, {status}"));
        let Some(delay) = process.service.restart else { return Ok(()) };
        thread::sleep(delay);
        let mut state = self.host.state();
        let current = state.boot.as_ref().and_then(|boot| boot.processes.get(&self.name));
        if process.is_disowned() || !current.is_some_and(|current| Arc::ptr_eq(current, process)) {
            return Ok(());
        }
        let installed = state.installed.iter().find(|service| service.name == self.name).cloned();
        self.host.launch(&mut state, installed.as_ref().unwrap_or(&process.service))
    }
}
