//! `device`, against OpenIPMI's `ipmi_sim` on loopback.

use std::{
    fs,
    net::UdpSocket,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crate::desk::{Desk, tool};

const PASSWORD: &str = "s3cr3t-Zq7";

/// Its machine's power is the file `power`, which does not change while the file `stuck` exists.
struct Bmc {
    process: Child,
    port: u16,
}

impl Bmc {
    fn start(desk: &Desk) -> Option<Self> {
        let program = tool("ipmi_sim")?;
        let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        desk.write(
            "lan.conf",
            format!(
                "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n\
                 allowed_auths_admin md5\nguid 00112233445566778899aabbccddeeff\nendlan\n\
                 chassis_control \"sh ./chassis\"\nuser 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n"
            ),
        );
        desk.write("emu", "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n");
        desk.write("chassis", "case $1 in get) echo power:$(cat power);; set) [ -e stuck ] || echo $3 >power;; esac");
        desk.write("power", "1\n");
        desk.write("secrets/bmc", format!("{PASSWORD}\r\n"));
        let mut command = Command::new(program);
        command.args(["-n", "-c", "lan.conf", "-f", "emu", "-s", "."]).current_dir(desk.path("."));
        let bmc = Self { process: command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap(), port };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !fs::read_to_string("/proc/net/udp").unwrap().contains(&format!("0100007F:{port:04X} ")) {
            assert!(Instant::now() < deadline, "ipmi_sim did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Some(bmc)
    }

    fn level(&self, keys: &str) -> String {
        format!("{{ipmi: {{address: '127.0.0.1:{}', username: admin, {keys}}}}}", self.port)
    }
}

impl Drop for Bmc {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn spec(desk: &Desk, levels: &[String]) {
    desk.write("spec.yaml", format!("cluster: c\nnodes:\n  w1: {{fence: [{}]}}", levels.join(", ")));
}

fn device(words: &str) -> String {
    format!("device {words} -f spec.yaml --secrets-dir secrets")
}

#[test]
fn it_switches_and_reads_back_and_asks_before_off() {
    let desk = Desk::new();
    let Some(bmc) = Bmc::start(&desk) else { return };
    spec(&desk, &[bmc.level("passwordFile: bmc")]);
    assert_eq!(desk.run(&device("status w1")).ok().out, "on\n");
    for answer in ["", "n\n"] {
        desk.feed(&device("off w1"), answer).refused("--yes");
        assert_eq!(desk.read("power"), "1\n");
    }
    assert_eq!(desk.feed(&device("off w1"), "y\n").ok().out, "off\n");
    assert_eq!(desk.read("power"), "0\n");
    assert_eq!(desk.run(&device("status w1 -o json")).json()["power"], "off");
    assert_eq!(desk.run(&device("on w1")).ok().out, "on\n");
    assert_eq!(desk.read("power"), "1\n");
}

#[test]
fn a_machine_that_stays_on_is_a_failure() {
    let desk = Desk::new();
    let Some(bmc) = Bmc::start(&desk) else { return };
    desk.write("stuck", "");
    spec(&desk, &[bmc.level("passwordFile: bmc, timeout: 3s")]);
    desk.run(&device("off w1 --yes")).refused("was not read back");
    spec(&desk, &[bmc.level("passwordFile: bmc")]);
    assert_eq!(desk.run(&device("status w1")).ok().out, "on\n");
}

#[test]
fn levels_are_tried_in_order() {
    let desk = Desk::new();
    let Some(bmc) = Bmc::start(&desk) else { return };
    desk.write("secrets/old", "0ld-Zq7");
    spec(&desk, &[bmc.level("passwordFile: old"), bmc.level("passwordFile: bmc")]);
    assert!(!desk.run(&device("off w1 --yes --level 1")).refused("level 1").err.contains("Zq7"));
    assert_eq!(desk.read("power"), "1\n");
    assert_eq!(desk.run(&device("off w1 --yes -o json")).json()["level"], 2);
    assert_eq!(desk.read("power"), "0\n");
    desk.run(&device("status w1 --level 3")).refused("from 1 to 2");
    desk.run(&device("status w2")).refused("w2 has no power device");
}

#[test]
fn an_imported_template_switches_the_same_machine() {
    let desk = Desk::new();
    let Some(bmc) = Bmc::start(&desk) else { return };
    let body = format!(
        "{{agent: fence_ipmilan, sharedparameters: {{-a: 127.0.0.1, -l: admin, -p: {PASSWORD}, -P: ''}}, \
         nodeparameters: {{-u: {{w1: {}}}}}}}",
        bmc.port
    );
    let imported = desk.feed("import far - --secrets-dir secrets", &crate::import::template("t", &body)).ok();
    desk.write("spec.yaml", imported.out);
    assert_eq!(desk.run(&device("off w1 --yes")).ok().out, "off\n");
    assert_eq!(desk.read("power"), "0\n");
}
