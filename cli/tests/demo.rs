//! `picket demo`, run as a user would run it: never as root, and with nothing on PATH.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// A demo runs on real timings, so several at once could starve each other into real faults.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Another name for the executable, which tells this demo's processes from all others, and a TMPDIR.
struct Home {
    dir: TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Home {
    fn new() -> Self {
        let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let (home, built) = (Self { dir: TempDir::new().unwrap(), _alone }, env!("CARGO_BIN_EXE_picket"));
        fs::hard_link(built, home.executable()).or_else(|_| fs::copy(built, home.executable()).map(drop)).unwrap();
        fs::create_dir(home.tmp()).unwrap();
        for (path, mode) in [(home.dir.path().into(), 0o755), (home.executable(), 0o755), (home.tmp(), 0o777)] {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        home
    }

    fn executable(&self) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join("picket")
    }

    /// Too long for a socket's path, and with spaces.
    fn tmp(&self) -> PathBuf {
        self.dir.path().join("a long name ".repeat(10))
    }

    fn demo(&self, args: &[&str]) -> std::process::Child {
        let mut command = Command::new(self.executable());
        command.arg("demo").args(args).env_clear().env("TMPDIR", self.tmp()).current_dir(self.dir.path());
        // Settings that were meant for a real cluster must not reach the demo's.
        command.env("PICKET_KUBECONFIG", "missing").env("PICKET_METRICS_LISTEN", "nonsense");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Processes, and files.
    fn leftovers(&self) -> (usize, usize) {
        let ours = |entry: &fs::DirEntry| {
            fs::read_link(entry.path().join("exe")).is_ok_and(|program| program == self.executable())
        };
        (fs::read_dir("/proc").unwrap().flatten().filter(ours).count(), self.tmp().read_dir().unwrap().count())
    }
}

#[test]
fn it_fences_by_both_proofs_with_one_writer() {
    let home = Home::new();
    let output = home.demo(&["-o", "json"]).wait_with_output().unwrap();
    let (lines, story) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && story.contains("never two writers"), "{story}\n{lines}");
    assert_eq!(home.leftovers(), (0, 0));

    let events: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let life = |node: &str| {
        let step = |event: &Value| match event["event"].as_str().unwrap() {
            "condemned" => Some(format!("condemned:{}", event["reason"].as_str().unwrap())),
            "fenced" => Some(format!("fenced:{}", event["proof"].as_str().unwrap())),
            kind @ ("admitted" | "released") => Some(kind.to_owned()),
            _ => None,
        };
        events.iter().filter(|event| event["node"] == node).filter_map(step).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(life("node-1"), "admitted condemned:silent fenced:power released admitted");
    assert_eq!(life("node-2"), "admitted condemned:silent fenced:lease released admitted");
    assert_eq!(life("node-3"), "admitted");
    assert!(events.iter().all(|event| event["time"].is_string()));
}

#[test]
fn each_box_of_a_pair_goes_on_without_the_other() {
    let home = Home::new();
    let output = home.demo(&["--pair", "-o", "json"]).wait_with_output().unwrap();
    let (lines, story) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && story.contains("never two writers"), "{story}\n{lines}");
    assert_eq!(home.leftovers(), (0, 0));

    let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let left: Vec<_> = events.filter(|event| event["state"] == "alone").map(|event| event["node"].clone()).collect();
    assert_eq!(left, ["node-2", "node-1"]);
}

#[test]
fn without_a_proof_its_check_fails() {
    let home = Home::new();
    let output = home.demo(&["--without-proof"]).wait_with_output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.contains("two writers: node-1 wrote again after node-2"), "{error}");
    assert_eq!(home.leftovers(), (0, 0));
}

#[test]
fn it_leaves_nothing_when_interrupted_or_killed() {
    let home = Home::new();
    // By the later line, some of its processes are stopped, and can do nothing for themselves.
    for (signal, line) in [(Signal::INT, "boots"), (Signal::KILL, "node-1    hangs")] {
        let mut demo = home.demo(&[]);
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        assert!(lines.any(|said| said.unwrap().ends_with(line)), "{:?}", demo.wait_with_output());
        assert!(matches!(home.leftovers(), (5.., 1)));
        kill_process(Pid::from_child(&demo), signal).unwrap();
        assert!(!demo.wait().unwrap().success());
        let since = Instant::now();
        while home.leftovers() != (0, 0) {
            assert!(signal == Signal::KILL && since.elapsed() < Duration::from_secs(60), "{:?}", home.leftovers());
            sleep(Duration::from_millis(100));
        }
    }
}
