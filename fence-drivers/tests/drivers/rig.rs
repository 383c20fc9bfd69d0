//! What every test stands on: a network with no way out, a folder of secrets, and a watch on the canary.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use picket_core::power::{Identity, Instance, Power, PowerError, Reading, Switch};
use picket_fence_drivers::{Drivers, Purpose};
use picket_spec::Level;
use serde_json::Value;
use tokio::time::{Instant, sleep};

/// The password of every device. No error, log line or argument list may hold it.
pub const CANARY: &str = "c4n4ry-Zq7+x/Kw9";
pub const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
/// Only a broken test waits this long.
pub const LONG: Duration = Duration::from_secs(120);
const INSIDE: &str = "PICKET_TEST_DIR";

/// Runs the calling test again in a new network namespace that has only loopback, with no credentials, home or proxy
/// from outside. `$DIR` in a value of `environment` is the test's folder.
pub fn isolated(tools: &[&str], environment: &[(&str, &str)], test: impl AsyncFnOnce(Rig)) {
    let name = std::thread::current().name().unwrap().to_owned();
    if let Some(dir) = std::env::var_os(INSIDE) {
        let interfaces = fs::read_to_string("/proc/self/net/dev").unwrap();
        assert!(fs::read_to_string("/proc/self/net/route").unwrap().lines().count() <= 1, "{interfaces}");
        let log = Path::new(&dir).join("log");
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false);
        subscriber.with_writer(fs::File::create(&log).unwrap()).init();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(test(Rig::new(dir.into())));
        return assert_no_canary(&String::from_utf8_lossy(&fs::read(log).unwrap()));
    }

    let home = std::env::var("HOME").unwrap_or_default();
    let path = format!("{home}/.cache/picket/venv/bin:{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let unshare = || {
        let mut command = Command::new("unshare");
        command.env_clear().env("PATH", &path).arg("--net");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command
    };
    let mut missing: Vec<_> = tools.iter().copied().chain(["ip"]).filter(|tool| find(&path, tool).is_none()).collect();
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        missing.push("the right to make a network namespace");
    }
    if !missing.is_empty() {
        let notice = format!("NOT RUN: {name} needs {}. Run `make setup`.\n", missing.join(", "));
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{notice}");
        // Written directly, because the harness hides what a passing test prints.
        return std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
    }

    let dir = tempfile::tempdir().unwrap();
    let output = unshare()
        .args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name, "--include-ignored", "--nocapture"])
        .envs([(INSIDE, dir.path()), ("HOME", dir.path()), ("TMPDIR", dir.path())])
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(environment.iter().map(|(name, value)| (name, value.replace("$DIR", dir.path().to_str().unwrap()))))
        .output()
        .unwrap();
    let said = format!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let servers = fs::read_to_string(dir.path().join("servers")).unwrap_or_default();
    assert!(output.status.success() && said.contains("1 passed"), "{said}\n{servers}");
}

fn find(path: &str, tool: &str) -> Option<PathBuf> {
    std::env::split_paths(path).map(|dir| dir.join(tool)).find(|file| file.exists())
}

pub fn assert_no_canary(text: &str) {
    let base64 = (0..3).map(|skip| BASE64_STANDARD_NO_PAD.encode(&CANARY[skip..skip + 12]));
    for form in base64.chain([CANARY[..10].to_owned(), hex::encode(CANARY)]) {
        assert!(!text.contains(&form), "the canary shows as {form} in: {text}");
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + LONG;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

pub fn level(json: Value) -> Level {
    serde_json::from_value(json).unwrap()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, PowerError>, cause: &str, may_land: bool) {
    let error = result.unwrap_err();
    assert!(error.cause.contains(cause) && error.may_land == may_land, "expected {cause:?}, {may_land}: {error:?}");
}

/// One folder serves for secrets, agents and the servers' files.
pub struct Rig {
    pub dir: PathBuf,
    pub drivers: Drivers,
    /// What the node's agent reports.
    pub expected: Identity,
}

impl Rig {
    fn new(dir: PathBuf) -> Self {
        let drivers = Drivers::new(Some(dir.clone()), Some(dir.clone()));
        let rig = Self { dir, drivers, expected: Identity { uuid: Some(UUID.into()), ..Identity::default() } };
        rig.write("password", &format!("{CANARY}\n"));
        rig
    }

    /// As if the coordinator had restarted.
    pub fn forget(&mut self) {
        self.drivers = Drivers::new(Some(self.dir.clone()), Some(self.dir.clone()));
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.join(name), text).unwrap();
        fs::set_permissions(self.dir.join(name), fs::Permissions::from_mode(0o700)).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default().trim().to_owned()
    }

    /// Makes one of the system's fence agents available.
    pub fn install(&self, agent: &str) {
        let program = find(&std::env::var("PATH").unwrap(), agent).unwrap();
        std::os::unix::fs::symlink(program, self.dir.join(agent)).unwrap();
    }

    /// Starts a server, and waits until it has bound its port. It is killed when dropped.
    pub async fn serve(&self, port: u16, command: &[&str]) -> tokio::process::Child {
        self.start("tcp", port, command).await
    }

    pub async fn serve_udp(&self, port: u16, command: &[&str]) -> tokio::process::Child {
        self.start("udp", port, command).await
    }

    async fn start(&self, protocol: &str, port: u16, command: &[&str]) -> tokio::process::Child {
        let log = fs::File::options().create(true).append(true).open(self.dir.join("servers")).unwrap();
        let mut server = tokio::process::Command::new(command[0]);
        server.args(&command[1..]).current_dir(&self.dir).kill_on_drop(true);
        let mut server = server.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        until("the server listens", async || {
            assert_eq!(server.try_wait().unwrap(), None, "{command:?} ended");
            let tables = ["", "6"].map(|family| fs::read_to_string(format!("/proc/self/net/{protocol}{family}")));
            tables.iter().flatten().any(|table| table.contains(&format!(":{port:04X} 0000")))
        })
        .await;
        server
    }

    pub async fn read_within(&self, level: &Level, purpose: Purpose, time: Duration) -> Result<Reading, PowerError> {
        let reading = self.drivers.read(level, &self.expected, purpose, Instant::now() + time).await;
        assert_no_canary(&format!("{reading:?}"));
        reading
    }

    pub async fn read(&self, level: &Level) -> Result<Reading, PowerError> {
        self.read_within(level, Purpose::Fence, LONG).await
    }

    pub async fn check(&self, level: &Level) -> Result<Reading, PowerError> {
        self.read_within(level, Purpose::Routine, LONG).await
    }

    /// Its first device's model and firmware.
    pub async fn describe(&self, level: &Level) -> [String; 2] {
        let description = self.drivers.describe(&level.devices()[0], Instant::now() + LONG).await.unwrap();
        assert_no_canary(&format!("{description:?}"));
        [description.model, description.firmware].map(Option::unwrap_or_default)
    }

    pub async fn power(&self, level: &Level) -> Power {
        self.read(level).await.unwrap().power
    }

    pub async fn switch_within(&self, level: &Level, switch: Switch, time: Duration) -> Result<(), PowerError> {
        let result =
            self.drivers.switch(level, switch, &self.expected, &Instance::default(), Instant::now() + time).await;
        assert_no_canary(&format!("{result:?}"));
        result.map_err(|failure| failure.error)
    }

    pub async fn switch(&self, level: &Level, switch: Switch) -> Result<(), PowerError> {
        self.switch_within(level, switch, LONG).await
    }

    /// Status, off and on, each judged by `really_on`, which does not go through the driver.
    pub async fn cycle(&self, level: &Level, mut really_on: impl AsyncFnMut() -> bool) {
        self.drivers.validate(level).await.unwrap();
        assert_eq!(self.power(level).await, Power::On);
        for (switch, power) in [(Switch::Off, Power::Off), (Switch::On, Power::On)] {
            self.switch(level, switch).await.unwrap();
            assert_eq!(really_on().await, switch == Switch::On);
            assert_eq!(self.power(level).await, power);
        }
    }
}
