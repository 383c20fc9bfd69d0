//! Guests: machines with a kernel of their own, for what namespaces cannot show. They have real watchdog drivers, a
//! page cache to lose, and room for systemd. QEMU emulates them, so they need no KVM.
//!
//! A guest borrows the name, number and identity of a [`Host`] that is never switched on. Network faults and the journal
//! therefore work on it as on any host. After a reset it stays down until [`Guest::power_on`].

mod image;
mod monitor;
mod shell;

use std::{
    fs,
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub use self::image::Tree;
use self::{monitor::Monitor, shell::Shell};
use crate::{
    lab::{Cause, Event, Host, LOGS, Lab, ROOT, log_file},
    time::{wait_for, wait_until},
};

const NETWORK_MODULES: [&str; 2] = ["virtio_pci", "virtio_net"];
const DISK_MODULES: [&str; 3] = ["virtio_blk", "crc32c_generic", "ext4"];
/// `panic=0` leaves a panicked kernel to its watchdog. The rest saves emulated time.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=0 edd=off no_timer_check mitigations=off cryptomgr.notests";

/// A watchdog, or none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Board {
    pub name: &'static str,
    pub modules: &'static [&'static str],
    pub qemu: &'static str,
}

pub const I6300ESB: Board = Board { name: "i6300esb", modules: &["i6300esb"], qemu: "-device i6300esb" };
pub const ITCO: Board =
    Board { name: "iTCO", modules: &["lpc_ich", "iTCO_wdt"], qemu: "-machine q35 -global ICH9-LPC.noreboot=false" };
pub const IPMI: Board = Board {
    name: "IPMI",
    modules: &["ipmi_si", "ipmi_watchdog"],
    qemu: "-device ipmi-bmc-sim,id=bmc -device isa-ipmi-kcs,bmc=bmc",
};

/// What one boot runs on.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// From [`Tree::into_cpio`].
    pub initramfs: String,
    pub board: Board,
    pub disk: Option<Drive>,
    /// More for QEMU's command line, and for the kernel's.
    pub qemu: &'static str,
    pub kernel: &'static str,
}

/// Each holds a path from [`Tree::into_ext4`].
#[derive(Clone, Debug)]
pub enum Drive {
    /// Mounted on /disk.
    Data(String),
    /// The same, but it only pretends to write: a power cut loses all that this boot wrote, synced or not.
    Forgetful(String),
    Root(String),
}

pub struct Guest {
    host: Host,
    tap: String,
    boot: Option<Boot>,
}

struct Boot {
    _qemu: Qemu,
    monitor: Monitor,
    shell: Shell,
    id: String,
    /// How long the console's log was when it began.
    console_from: usize,
}

/// Dropping it cuts the power.
struct Qemu(Child);

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Guest {
    /// Adds a guest, switched off, on the first network.
    pub fn new(lab: &Lab, name: &str) -> Result<Self> {
        let host = lab.host(name)?;
        let tap = lab.network().plug_tap(&host)?;
        Ok(Self { host, tap, boot: None })
    }

    /// Its stand-in, for [`crate::site::SitePlan`], network faults and the journal. Never switch that on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// With its prefix length.
    pub fn address(&self) -> String {
        format!("{}/24", self.host.ip())
    }

    /// Boots it, and waits for its shell.
    pub fn power_on(&mut self, machine: &Machine) -> Result<()> {
        ensure!(self.boot.is_none(), "{} is on already", self.host);
        let console_from = fs::read(self.console_file()).map_or(0, |text| text.len());
        let sockets = tempfile::tempdir_in(ROOT)?;
        let socket = |name| format!("{}/{name}", sockets.path().display());
        let mut qemu = Qemu(self.command(machine, &socket("monitor"), &socket("shell"))?.spawn()?);
        let mut connect = |name| {
            let attempt =
                || Ok(qemu.0.try_wait()?.map_or(UnixStream::connect(socket(name)).ok().map(Some), |_| Some(None)));
            wait_for("QEMU to start", attempt)?.with_context(|| format!("QEMU failed; see {}.qemu.log", self.host))
        };
        let (port, control) = (connect("shell")?, connect("monitor")?);

        let (host, mut cause) = (self.host.clone(), Cause::Reboot);
        let (tell_id, id) = std::sync::mpsc::channel();
        let monitor = Monitor::attach(control, move |event, at| {
            let event = match event {
                "WATCHDOG" => {
                    cause = Cause::Watchdog;
                    Event::WatchdogExpired
                }
                // Under -no-reboot, a reset ends QEMU.
                "SHUTDOWN" => Event::Stopped { id: id.try_recv().unwrap_or_default(), cause },
                _ => return,
            };
            host.lab().journal().add_at(at, host.name(), event);
        })?;
        monitor.execute("cont")?;
        let (shell, id) = Shell::greet(port).with_context(|| format!("{} did not boot", self.host))?;
        let _ = tell_id.send(id.clone());
        self.host.lab().journal().add(self.host.name(), Event::Booted { id: id.clone() });
        self.boot = Some(Boot { _qemu: qemu, monitor, shell, id, console_from });
        Ok(())
    }

    /// Whatever its kernel had not sent to the disk is lost.
    pub fn power_cut(&mut self) -> Result<()> {
        let id = self.boot()?.id.clone();
        self.boot = None;
        self.host.lab().journal().add(self.host.name(), Event::Stopped { id, cause: Cause::PowerCut });
        Ok(())
    }

    /// Waits for this boot to end by itself. Gives the time, the cause, and what its console showed.
    pub fn wait_for_stop(&mut self) -> Result<(f64, Cause, String)> {
        wait_until(&format!("{} to stop", self.host), || Ok(self.stopped().is_some()))?;
        let (at, cause) = self.stopped().context("it has not stopped")?;
        let from = self.boot()?.console_from;
        self.boot = None;
        Ok((at, cause, String::from_utf8_lossy(&fs::read(self.console_file())?[from..]).into()))
    }

    /// Fails if this boot has ended.
    pub fn check_running(&self) -> Result<()> {
        match self.stopped() {
            Some((at, cause)) => anyhow::bail!("{} was reset at {at:.3}: {cause:?}", self.host),
            None => Ok(()),
        }
    }

    /// Stops its processors and its watchdog, as a hypervisor may.
    pub fn pause(&mut self) -> Result<()> {
        self.boot()?.monitor.execute("stop")?;
        self.host.lab().journal().add(self.host.name(), Event::Hung);
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.host.lab().journal().add(self.host.name(), Event::Resumed);
        self.boot()?.monitor.execute("cont")
    }

    /// Runs a script under `sh -e`, and returns all that it printed, trimmed. It fails if the script does.
    pub fn sh(&mut self, script: &str) -> Result<String> {
        self.boot()?.shell.run(script).with_context(|| format!("{}: `{script}`", self.host))
    }

    /// Starts a script that this boot does not survive.
    pub fn last_words(&mut self, script: &str) -> Result<()> {
        self.host.lab().journal().fault(self.host.name(), script);
        self.boot()?.shell.send(script)
    }

    fn boot(&mut self) -> Result<&mut Boot> {
        self.boot.as_mut().with_context(|| format!("{} is off", self.host))
    }

    fn stopped(&self) -> Option<(f64, Cause)> {
        let boot = self.boot.as_ref()?;
        self.host.lab().journal().find(&self.host, 0.0, |_| true).into_iter().find_map(|record| match record.event {
            Event::Stopped { id, cause } if id == boot.id => Some((record.at, cause)),
            _ => None,
        })
    }

    fn console_file(&self) -> String {
        format!("{LOGS}/{}.console.log", self.host)
    }

    fn command(&self, machine: &Machine, monitor: &str, shell: &str) -> Result<Command> {
        let (role, drive) = match &machine.disk {
            None => ("none", None),
            Some(Drive::Data(file)) => ("data", Some(format!("file={file}"))),
            Some(Drive::Forgetful(file)) => ("data", Some(format!("file={file},snapshot=on"))),
            Some(Drive::Root(file)) => ("root", Some(format!("file={file}"))),
        };
        let for_disk = drive.iter().flat_map(|_| DISK_MODULES);
        let modules: Vec<_> = NETWORK_MODULES.iter().chain(machine.board.modules).copied().chain(for_disk).collect();
        let (modules, address, more) = (modules.join(","), self.address(), machine.kernel);
        let log = log_file(&format!("{}.qemu", self.host))?;

        let mut command = Command::new("qemu-system-x86_64");
        // Without RDRAND a guest waits long for its first random numbers.
        command.args("-accel tcg -cpu qemu64,+rdrand -m 640 -nodefaults -display none -no-reboot -S".split(' '));
        command.args(["-uuid", self.host.product_uuid(), "-qmp", &format!("unix:{monitor},server=on,wait=off")]);
        command.args(["-kernel", &image::fetched("kernel/vmlinuz")?, "-initrd", &machine.initramfs]);
        command.args(["-append", &format!("{KERNEL_OPTIONS} modules={modules} address={address} disk={role} {more}")]);
        command.args(["-chardev", &format!("file,id=console,append=on,path={}", self.console_file())]);
        command.args(["-serial", "chardev:console", "-serial", &format!("unix:{shell},server=on,wait=off")]);
        command.args(["-netdev", &format!("tap,id=net,ifname={},script=no,downscript=no", self.tap)]);
        let mac = format!("02:77:00:00:00:{:02x}", self.host.number());
        command.args(["-device", &format!("virtio-net-pci,netdev=net,romfile=,mac={mac}")]);
        command.args(drive.iter().flat_map(|drive| ["-drive".into(), format!("{drive},format=raw,if=virtio")]));
        command.args(machine.board.qemu.split_whitespace().chain(machine.qemu.split_whitespace()));
        command.env("TMPDIR", ROOT).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }
}
