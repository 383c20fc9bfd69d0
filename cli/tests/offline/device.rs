//! `device`, against OpenIPMI's `ipmi_sim` on loopback.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::json;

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
    let imported = desk.feed("import far - --secrets-dir secrets", &crate::import::far::template("t", &body)).ok();
    desk.write("spec.yaml", imported.out);
    assert_eq!(desk.run(&device("off w1 --yes")).ok().out, "off\n");
    assert_eq!(desk.read("power"), "0\n");
}

#[test]
fn a_machine_that_answers_after_its_device_reads_off_is_shown_up() {
    let desk = Desk::new();
    let Some(bmc) = Bmc::start(&desk) else { return };
    spec(&desk, &[bmc.level("passwordFile: bmc")]);
    let machine = TcpListener::bind("127.0.0.1:0").unwrap();
    let off = device(&format!("off w1 --yes --probe {}", machine.local_addr().unwrap()));
    desk.run(&off).refused("another supply or a battery");

    desk.write("power", "1\n");
    let power = desk.path("power");
    std::thread::spawn(move || {
        while fs::read_to_string(&power).is_ok_and(|state| state != "0\n") {
            std::thread::sleep(Duration::from_millis(20));
        }
        drop(machine);
    });
    assert_eq!(desk.run(&off).ok().err, "");
}

#[test]
fn discovery_gives_a_node_the_bmc_that_has_its_uuid_and_never_guesses() {
    const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
    let (desk, elsewhere) = (Desk::new(), Desk::new());
    let Some((bmc, twin)) = Bmc::start(&desk).zip(Bmc::start(&elsewhere)) else { return };
    let discover = |ports: &[u16], password: &str, uuids: [&str; 2]| {
        let node = |(name, uuid)| json!({"metadata": {"name": name}, "status": {"nodeInfo": {"systemUUID": uuid}}});
        let nodes = json!({"items": [node(("w1", uuids[0])), node(("w2", uuids[1]))]});
        let places: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let login = format!("--username admin --password-file {password} --secrets-dir secrets");
        desk.feed(
            &format!("device discover ipmi {} {login} --nodes - --cluster c", places.join(",")),
            &nodes.to_string(),
        )
    };
    let other = UUID.replace("00", "01");
    let found = discover(&[bmc.port], "bmc", [UUID, &other]).ok();
    assert!(found.err.contains("w2 is left out") && !found.out.contains("w2"), "{}", found.err);
    assert_eq!(desk.read("power"), "1\n");
    desk.write("spec.yaml", found.out);
    assert_eq!(desk.run(&device("off w1 --yes")).ok().out, "off\n");

    discover(&[bmc.port], "bmc", [UUID, UUID]).refused("another node has the same UUID");
    discover(&[bmc.port, twin.port], "bmc", [UUID, &other]).refused("its UUID is that of");
    desk.write("secrets/old", "0ld-Zq7");
    assert!(!discover(&[bmc.port], "old", [UUID, &other]).refused("another password").err.contains("Zq7"));
}
