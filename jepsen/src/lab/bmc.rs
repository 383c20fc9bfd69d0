//! A host's BMC: OpenIPMI's `ipmi_sim`, wired to the host's power.
//!
//! It speaks RMCP+ with cipher suite 3. It answers Get System GUID, and refuses Get Device GUID.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Cause, Event, Host, Net, SECRETS, lock, log_file};
use crate::{
    command::run,
    time::{now, wait_until},
};

const USER: &str = "admin";
const PASSWORD: &str = "lab-bmc-password";
const PASSWORD_FILE: &str = "bmc";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BmcMode {
    /// The host has stopped by the time that "off" is answered.
    #[default]
    Working,
    /// Packets to it vanish.
    Dead,
    /// Takes this long over each power request, reads included, and answers nothing else meanwhile.
    Slow(Duration),
    /// Accepts "off" at once, and acts on it this much later.
    Late(Duration),
    /// Accepts "off", stays on, and says so.
    StaysOn,
    /// Accepts "off", stays on, and from then on says that it is off.
    Lies,
}

#[derive(Clone)]
pub struct Bmc {
    host: Host,
    spare: bool,
    mode: Arc<Mutex<BmcMode>>,
    off_calls: Arc<Mutex<Vec<f64>>>,
}

impl Bmc {
    pub(super) fn start(host: &Host, spare: bool) -> Result<Self> {
        let bmc = Self { host: host.clone(), spare, mode: Arc::default(), off_calls: Arc::default() };
        let dir = format!("{}/{}", host.home(), if spare { "spare-bmc" } else { "bmc" });
        fs::create_dir(&dir).with_context(|| format!("{host} has a BMC already"))?;
        fs::write(format!("{SECRETS}/{PASSWORD_FILE}"), PASSWORD)?;
        fs::set_permissions(format!("{SECRETS}/{PASSWORD_FILE}"), fs::Permissions::from_mode(0o600))?;

        // ipmi_sim runs a command for each power request, one at a time. This one only passes it on to the lab.
        let [requests, answers, hook, lan, commands] =
            ["requests", "answers", "hook", "lan.conf", "commands"].map(|name| format!("{dir}/{name}"));
        run("mkfifo", &[&requests, &answers])?;
        fs::write(&hook, format!("echo \"$*\" >{requests}\nread -r answer <{answers}\necho \"$answer\"\n"))?;
        let (ip, port, guid) = (bmc.address().ip(), bmc.address().port(), smbios_order(host.product_uuid()));
        fs::write(
            &lan,
            format!(
                "name \"{host}\"\nset_working_mc 0x20\nstartlan 1\naddr {ip} {port}\npriv_limit admin\n\
                 allowed_auths_admin md5\nguid {guid}\nendlan\nchassis_control \"/bin/sh {hook}\"\n\
                 user 2 true \"{USER}\" \"{PASSWORD}\" admin 32 md5\n"
            ),
        )?;
        fs::write(
            &commands,
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n",
        )?;

        let open = |path: &str| File::options().read(true).write(true).open(path);
        let (requests, answers, wired) = (open(&requests)?, open(&answers)?, bmc.clone());
        thread::spawn(move || wired.host.journal().report(wired.host.name(), wired.serve(requests, answers)));
        let log = log_file(&format!("{host}.bmc"))?;
        let mut command = Command::new("ipmi_sim");
        command.args(["-n", "-c", &lan, "-f", &commands, "-s", &dir]);
        let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let owner = host.clone();
        thread::spawn(move || {
            let error = format!("ipmi_sim ended: {:?}", child.wait());
            owner.journal().add(owner.name(), Event::LabError { error });
        });
        let listens = || Ok(fs::read_to_string("/proc/net/udp")?.contains(&format!(":{port:04X} ")));
        wait_until(&format!("the BMC of {host} to listen"), listens)?;
        Ok(bmc)
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(Net::A.switch_ip(), if self.spare { 6630 } else { 6230 } + u16::from(self.host.number()))
    }

    /// The entry for this BMC in a node's `fence` list.
    pub fn level(&self) -> Value {
        json!({"ipmi": {"address": self.address().to_string(), "username": USER, "passwordFile": PASSWORD_FILE}})
    }

    pub fn set_mode(&self, mode: BmcMode) -> Result<()> {
        *lock(&self.mode) = mode;
        self.host.lab().network().set_udp_port_dead(self.address().port(), mode == BmcMode::Dead)?;
        self.host.journal().fault(self.host.name(), format!("BMC {mode:?}"));
        Ok(())
    }

    /// When it was asked to switch the host off.
    pub fn off_calls(&self) -> Vec<f64> {
        lock(&self.off_calls).clone()
    }

    /// Talks to it with ipmitool: `bmc.ipmitool(&["power", "status"])`.
    pub fn ipmitool(&self, args: &[&str]) -> Result<String> {
        let (ip, port) = (self.address().ip().to_string(), self.address().port().to_string());
        let password = format!("{SECRETS}/{PASSWORD_FILE}");
        let login = ["-I", "lanplus", "-C", "3", "-H", &ip, "-p", &port, "-U", USER, "-f", &password];
        run("ipmitool", &[&login, args].concat())
    }

    fn serve(&self, requests: File, mut answers: File) -> Result<()> {
        let (host, mut told_off) = (&self.host, false);
        for call in BufReader::new(requests).lines() {
            let (call, mode) = (call?, *lock(&self.mode));
            host.journal().add(host.name(), Event::BmcCall { call: call.clone() });
            lock(&self.off_calls).extend((call == "set power 0").then(now));
            if let BmcMode::Slow(delay) = mode {
                thread::sleep(delay);
            }
            told_off &= mode == BmcMode::Lies;
            let mut answer = String::from("\n");
            match (call.as_str(), mode) {
                ("get power", _) => answer = format!("power:{}\n", u8::from(host.is_powered() && !told_off)),
                ("set power 0", BmcMode::StaysOn | BmcMode::Lies) => told_off = true,
                ("set power 0", BmcMode::Late(delay)) => {
                    let host = host.clone();
                    thread::spawn(move || {
                        thread::sleep(delay);
                        host.journal().report(host.name(), host.switch_off(Cause::Bmc));
                    });
                }
                ("set power 0", _) => host.switch_off(Cause::Bmc)?,
                ("set power 1", _) => {
                    told_off = false;
                    host.switch_on();
                }
                ("set reset 1", _) => host.reset_by(Cause::Bmc, None)?,
                _ => {}
            }
            answers.write_all(answer.as_bytes())?;
        }
        Ok(())
    }
}

/// The bytes of a UUID as SMBIOS stores them, and as most BMCs send them: the first three fields are little-endian.
fn smbios_order(uuid: &str) -> String {
    let reversed = |field: &str| (0..field.len()).step_by(2).rev().map(|at| &field[at..at + 2]).collect::<String>();
    uuid.split('-').enumerate().map(|(index, field)| if index < 3 { reversed(field) } else { field.into() }).collect()
}
