//! The packages under real systemd, with a real watchdog, handled as docs/install-hosts.md says.
//!
//! The guest runs the agent and one of two coordinators. A quorum needs both, so a disarm at shutdown needs the guest's
//! network and its coordinator. A lease needs only one, so the quorum can be taken away without a reset.

use crate::{
    command::run as run_program,
    lab::{BIN, ROOT},
    prelude::*,
    qemu::{Drive, Guest, I6300ESB, Machine, Tree},
};

const NODE: &str = "guest";
const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/packages/build");
/// Starting the agent under emulation takes seconds.
const TIMEOUT: u64 = 20;
const LONG_GATE: u64 = 900;
const SHORT_GATE: u64 = 30;
/// The gate holds a unit, whatever that runs. It restarts, as kubeadm's does.
const KUBELET: &str = "[Service]\nExecStart=sleep infinity\nRestart=always\n";
const OTHER_KUBELETS: [&str; 4] = ["k3s", "k3s-agent", "rke2-server", "rke2-agent"];

pub fn run(lab: &Lab) -> Result<()> {
    let mut node = Node::new(lab)?;
    node.install()?;
    node.crash_the_agent()?;
    node.mask_the_drop_in()?;
    node.upgrade()?;
    node.refuse_removal()?;
    node.wait_at_the_gate()?;
    node.time_out_at_the_gate()?;
    node.boot_with_a_broken_gate()?;
    node.remove(|package| format!("dpkg -r {package}"))?;
    // Debian's rpm knows nothing of what dpkg installed.
    node.install_again("rpm -i --nodeps /root/1.0.1/*.rpm")?;
    node.remove(|package| format!("rpm -e {package}"))?;
    let script = "/root/picket-1.0.1/install.sh";
    node.install_again(&format!(
        "tar -C /root -xf /root/1.0.1/*.tar.gz; {script} install picket; {script} install picket-agent"
    ))?;
    node.remove(|package| format!("{script} remove {package}"))?;
    node.guest.power_cut()
}

struct Node {
    lab: Lab,
    site: Site,
    /// The coordinator that is not in the guest.
    other: Unit,
    guest: Guest,
    machine: Machine,
    epoch: u64,
}

impl Node {
    fn new(lab: &Lab) -> Result<Self> {
        let (outside, guest) = (lab.host("c1")?, Guest::new(lab, NODE)?);
        let site = Site::install(lab, SitePlan::new([&outside], [guest.host()]))?;
        let root = Tree::debian(&guest.address())?;
        for (version, formats) in [("1.0.0", &["deb"][..]), ("1.0.1", &["deb", "rpm", "tar"])] {
            let (out, setting) = (format!("{ROOT}/packages/{version}"), format!("VERSION={version}"));
            run_program("env", &[&[&setting, "DPKG_DEB_COMPRESSOR_TYPE=none", BUILD, BIN, &out], formats].concat())?;
            root.copy(&out, &format!("/root/{version}"))?;
        }
        root.add_service("kubelet", KUBELET)?;
        for name in OTHER_KUBELETS {
            root.write(&format!("/etc/systemd/system/{name}.service"), KUBELET)?;
        }
        let (initramfs, disk) = (Tree::initramfs(I6300ESB.modules)?.into_cpio()?, root.into_ext4("1500M")?);
        let machine = Machine { initramfs, board: I6300ESB, disk: Some(Drive::Root(disk)), ..Machine::default() };
        Ok(Self { lab: lab.clone(), other: site.coordinator(&outside), site, guest, machine, epoch: 0 })
    }

    fn install(&mut self) -> Result<()> {
        self.guest.power_on(&self.machine)?;
        self.guest.sh("dpkg -i /root/1.0.0/*.deb")?;
        let complaints = self.guest.sh("systemd-analyze verify /usr/lib/systemd/system/picket*.service")?;
        ensure!(complaints.is_empty(), "systemd-analyze complains: {complaints}");
        for name in OTHER_KUBELETS {
            for relation in ["Wants", "After"] {
                ensure!(self.property(name, relation)?.contains("picket-gate.service"), "{name} has no gate");
            }
        }
        // Until the node has a bundle, the gate holds nothing.
        self.guest.sh("timeout 60 systemctl restart kubelet")?;

        self.other.host().power_on()?;
        self.site.wait_for_quorum()?;
        let made = self.site.admin(&["token", "create", "--coordinator", "--node", NODE])?;
        let token = made["token"].as_str().context("no token")?;
        self.guest.sh(&format!("echo {token} | picket setup --token-file -"))?;
        self.epoch = self.site.wait_for_return(NODE, 0)?;
        self.guest.sh("systemctl restart kubelet")?;
        self.set_gate_timeout(LONG_GATE)?;
        self.wait_until_armed()?;
        let log = self.guest.sh("journalctl -o cat -u picket-agent")?;
        ensure!(!log.contains("CAP_"), "the unit withholds a privilege that the agent wants: {log}");
        self.lab.note("installed and armed");
        Ok(())
    }

    fn crash_the_agent(&mut self) -> Result<()> {
        self.guest.sh("systemctl kill -s KILL picket-agent")?;
        self.outlast_the_watchdog()?;
        ensure!(self.property("picket-agent", "NRestarts")? == "1", "systemd did not restart the agent just once");
        self.wait_until_armed()?;
        self.lab.note("a killed agent came back in time");
        Ok(())
    }

    fn mask_the_drop_in(&mut self) -> Result<()> {
        let folder = "/etc/systemd/system/kubelet.service.d";
        self.guest.sh(&format!("mkdir -p {folder}; ln -s /dev/null {folder}/picket-gate.conf"))?;
        self.site.wait_for_node(NODE, "to report no gate", |node| node["bootGate"] == false)?;
        self.guest.sh(&format!("rm -r {folder}"))?;
        self.wait_until_armed()?;
        self.lab.note("a gate that the next boot would not run was not reported");
        Ok(())
    }

    fn upgrade(&mut self) -> Result<()> {
        let kubelet = self.property("kubelet", "MainPID")?;
        // The gate of 0.1.0 wrote no such file.
        self.guest.sh("rm /run/picket/gate-held.json")?;
        let units = ["picket-agent", "picket-coordinator"];
        let before = [self.property(units[0], "MainPID")?, self.property(units[1], "MainPID")?];
        self.guest.sh("dpkg -i /root/1.0.1/*.deb")?;
        for (unit, old) in units.into_iter().zip(before) {
            self.wait_for_restart(unit, &old)?;
        }
        self.wait_until_armed()?;
        self.guest.sh("[ -e /run/picket/gate-held.json ]")?;
        ensure!(self.property("kubelet", "MainPID")? == kubelet, "the upgrade restarted the kubelet");
        self.lab.note("upgraded");
        Ok(())
    }

    fn refuse_removal(&mut self) -> Result<()> {
        let agent = self.property("picket-agent", "MainPID")?;
        // A clean stop would have the agent disarmed first.
        self.other.kill()?;
        for package in ["picket", "picket-agent"] {
            let said = self.guest.sh(&format!("! PICKET_STOP_SECONDS=10 dpkg -r {package}"))?;
            ensure!(said.contains(&format!("{package} stays installed")), "the refusal is unclear: {said}");
        }
        self.outlast_the_watchdog()?;
        ensure!(self.property("picket-agent", "MainPID")? == agent, "an armed agent was stopped");
        ensure!(self.property("picket-agent", "TimeoutStopUSec")? == "infinity", "systemd would kill it in the end");
        self.other.start()?;
        self.wait_for_restart("picket-agent", &agent)?;
        self.wait_until_armed()?;
        self.lab.note("with no quorum the removal was refused, and the agent carried on");
        Ok(())
    }

    fn wait_at_the_gate(&mut self) -> Result<()> {
        self.reboot_into_no_quorum()?;
        self.check_kubelet_waits("inactive")?;
        self.guest.sh("systemctl kill -s KILL picket-gate")?;
        self.wait_for_property("kubelet", "SubState", |state| state == "start-pre")?;
        self.check_kubelet_waits("activating")?;
        // This kills the drop-in's command. The kubelet's unit then restarts, and starts the gate's unit again.
        self.guest.sh("systemctl kill -s TERM kubelet")?;
        self.wait_for_property("picket-gate", "ActiveState", |state| state == "activating")?;
        ensure!(self.property("kubelet", "ExecMainStartTimestampMonotonic")? == "0", "a killed gate let it start");
        self.restore_quorum()?;
        let waited = self.time_at_the_gate()?;
        ensure!(waited < LONG_GATE as f64, "the gate did not open on admission");
        self.lab.note(format!("the kubelet waited {waited:.1} s, until the node was admitted"));
        Ok(())
    }

    fn check_kubelet_waits(&mut self, state: &str) -> Result<()> {
        holds_for(secs(SHORT_GATE / 2), "the kubelet waits", || {
            ensure!(self.property("kubelet", "ActiveState")? == state, "it has started");
            std::thread::sleep(secs(3));
            Ok(())
        })
    }

    fn time_out_at_the_gate(&mut self) -> Result<()> {
        self.set_gate_timeout(SHORT_GATE)?;
        self.reboot_into_no_quorum()?;
        let waited = self.time_at_the_gate()?;
        ensure!(waited >= SHORT_GATE as f64, "with no quorum the kubelet started after only {waited:.1} s");
        self.lab
            .note(format!("with no quorum the kubelet started after {waited:.1} s, for a timeout of {SHORT_GATE} s"));
        self.restore_quorum()
    }

    /// Every run of the gate crashes, and the agent runs as ever.
    fn boot_with_a_broken_gate(&mut self) -> Result<()> {
        self.guest.sh(r#"mv /usr/bin/picket-agent /usr/bin/real-agent
            printf '%s\n' '#!/bin/sh' '[ "$1" != gate ] || kill -KILL $$' 'exec real-agent "$@"' >/usr/bin/picket-agent
            chmod +x /usr/bin/picket-agent"#)?;
        self.reboot_into_no_quorum()?;
        let waited = self.time_at_the_gate()?;
        ensure!(waited >= SHORT_GATE as f64, "with a broken gate the kubelet started after only {waited:.1} s");
        self.wait_for_admission()?;
        let node = self.site.wait_for_node(NODE, "armed", is_armed)?;
        ensure!(node["bootGate"] == false, "a gate that crashed counts as one that held");
        self.guest.sh("mv /usr/bin/real-agent /usr/bin/picket-agent; systemctl restart kubelet")?;
        self.wait_until_armed()?;
        self.lab.note(format!("with a gate that crashes the kubelet started after {waited:.1} s"));
        Ok(())
    }

    /// The bundles and the coordinator's data are still there.
    fn install_again(&mut self, command: &str) -> Result<()> {
        self.guest.sh(command)?;
        ensure!(self.property("kubelet", "After")?.contains("picket-gate"), "the kubelet has no gate");
        self.guest.sh("systemctl enable --now picket-coordinator picket-agent")?;
        self.epoch = self.site.wait_for_return(NODE, self.epoch)?;
        self.wait_until_armed()?;
        self.lab.note(format!("armed after `{command}`"));
        Ok(())
    }

    fn remove(&mut self, command: impl Fn(&str) -> String) -> Result<()> {
        let kubelet = self.property("kubelet", "MainPID")?;
        self.guest.sh(&format!("{}; [ ! -e /usr/bin/picket-agent ]", command("picket-agent")))?;
        ensure!(node_in(&self.site.status()?, NODE).is_none(), "the removal did not have the node forgotten");
        let condemned: Vec<_> = self.site.events()?.into_iter().filter(|line| line["reason"] == "silent").collect();
        ensure!(condemned.is_empty(), "the node was condemned: {condemned:?}");
        self.guest
            .sh(&format!("systemctl stop picket-coordinator; {}; systemctl is-active kubelet", command("picket")))?;
        self.outlast_the_watchdog()?;
        ensure!(self.watchdog_state()? == "inactive", "the watchdog runs on");
        ensure!(!self.property("kubelet", "After")?.contains("picket"), "the gate was left behind");
        ensure!(self.property("kubelet", "MainPID")? == kubelet, "the removal restarted the kubelet");
        self.lab.note("removed");
        Ok(())
    }

    fn reboot_into_no_quorum(&mut self) -> Result<()> {
        self.guest.last_words("systemctl reboot")?;
        let (_, cause, console) = self.guest.wait_for_stop()?;
        ensure!(cause == Cause::Reboot && console.contains("reboot: Restarting system"), "the reboot became a reset");
        self.other.stop()?;
        self.guest.power_on(&self.machine)?;
        self.wait_for_property("picket-agent", "ActiveState", |state| state == "active")
    }

    fn restore_quorum(&mut self) -> Result<()> {
        self.wait_for_admission()?;
        self.wait_until_armed()
    }

    fn wait_for_admission(&mut self) -> Result<()> {
        self.other.start()?;
        let old = self.epoch;
        self.epoch = self.site.wait_for_return(NODE, old)?;
        let events = self.site.events()?;
        let of_old = |line: &&Value| line["epoch"] == old && (line["event"] == "stopped" || line["event"] == "started");
        let last = events.iter().rfind(of_old).map(|line| &line["event"]);
        ensure!(
            last.is_some_and(|event| event == "stopped"),
            "the last boot's shutdown was not recorded as a clean stop"
        );
        Ok(())
    }

    /// Waits for the kubelet, and gives the seconds from the gate's start to its own.
    fn time_at_the_gate(&mut self) -> Result<f64> {
        self.wait_for_property("kubelet", "ActiveState", |state| state == "active")?;
        let mut start =
            |unit| anyhow::Ok(self.property(unit, "ExecMainStartTimestampMonotonic")?.parse::<f64>()? / 1e6);
        Ok(start("kubelet")? - start("picket-gate")?)
    }

    fn set_gate_timeout(&mut self, seconds: u64) -> Result<()> {
        let stored = "cat /var/lib/picket-agent/gate-timeout.json || true";
        let timing = json!({
            "heartbeat": "2s", "silence": "30s", "watchdog": format!("{TIMEOUT}s"), "gateTimeout": format!("{seconds}s"),
        });
        self.site.apply(&json!({"timing": timing, "defaults": {"watchdog": "lease", "lease": "60s"}}))?;
        let wanted = if seconds < 60 { format!("\"{seconds}s\"") } else { format!("\"{}m\"", seconds / 60) };
        wait_until("the agent to store the gate timeout", || Ok(self.guest.sh(stored)?.contains(&wanted)))
    }

    fn wait_until_armed(&mut self) -> Result<()> {
        let armed = |node: &Value| is_armed(node) && node["bootGate"] == true;
        let node = self.site.wait_for_node(NODE, "armed, with a gate", armed)?;
        ensure!(node["epoch"] == self.epoch && node["state"] == "admitted", "it did not keep its admission: {node}");
        ensure!(self.watchdog_state()? == "active", "it is armed, but its watchdog does not run");
        Ok(())
    }

    fn outlast_the_watchdog(&self) -> Result<()> {
        holds_for(secs(TIMEOUT + 5), "no reset", || self.guest.check_running())
    }

    fn watchdog_state(&mut self) -> Result<String> {
        self.guest.sh("cat /sys/class/watchdog/watchdog0/state")
    }

    fn wait_for_restart(&mut self, unit: &str, old_pid: &str) -> Result<()> {
        self.wait_for_property(unit, "MainPID", |pid| pid != old_pid && pid != "0")?;
        self.wait_for_property(unit, "ActiveState", |state| state == "active")
    }

    fn wait_for_property(&mut self, unit: &str, name: &str, wanted: impl Fn(&str) -> bool) -> Result<()> {
        wait_until(&format!("a change in {name} of {unit}"), || {
            // Each look costs much emulated time.
            std::thread::sleep(secs(2));
            Ok(wanted(&self.property(unit, name)?))
        })
    }

    fn property(&mut self, unit: &str, name: &str) -> Result<String> {
        self.guest.sh(&format!("systemctl show --value -p {name} {unit}"))
    }
}
