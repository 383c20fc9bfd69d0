//! The runner's verdicts, and that a killed lab leaves nothing behind.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Output, Stdio},
    sync::LazyLock,
};

use picket_jepsen::{command, time::wait_until};

static RUNNER: LazyLock<String> = LazyLock::new(|| std::env::var("CARGO_BIN_EXE_picket-jepsen").unwrap());

fn as_root(words: &[&str]) -> Command {
    let path = format!("PATH={}", std::env::var("PATH").unwrap());
    let sudo: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &["sudo", "-n"] };
    let words = [sudo, &["env", &path], words].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

fn can_be_root() -> bool {
    let can = as_root(&["true"]).status().is_ok_and(|status| status.success());
    if !can {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "the lab needs root, or sudo with no password");
        eprintln!("SKIPPED: the lab needs root, or sudo with no password");
    }
    can
}

fn run(out: &Path, args: &[&str]) -> Output {
    as_root(&[&[RUNNER.as_str(), "run", "--out", out.to_str().unwrap()], args].concat()).output().unwrap()
}

fn last_line(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default().into()
}

fn child_of(pid: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().into()
}

/// Gets a lab stuck, and kills its runner, with or without the lab's PID 1.
fn kill_a_stuck_lab(init_too: bool) {
    let (out, seed) = (tempfile::tempdir().unwrap(), rand::random::<u32>().to_string());
    let mut command = as_root(&["sh", "-c", "echo $$; exec \"$@\"", "sh", &RUNNER, "run", "lab-check-exit"]);
    command.args(["--time", "5m", "--seed", &seed, "--out"]).arg(out.path());
    let mut runner = command.stdout(Stdio::piped()).spawn().unwrap();
    let pid = BufReader::new(runner.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let log = || fs::read_to_string(out.path().join("lab-check-exit/scenario.log"));
    wait_until("the lab to be stuck", || Ok(log()?.contains("\"stuck\""))).unwrap();

    let cgroup = log().unwrap().lines().find_map(|line| line.strip_prefix("cgroup ")).unwrap().to_owned();
    let init = child_of(&child_of(&pid));
    let remains = || -> anyhow::Result<[bool; 3]> {
        let cgroups = command::run("find", &["/sys/fs/cgroup", "-ignore_readdir_race", "-name", &cgroup, "-prune"])?;
        let image = |device: fs::DirEntry| fs::read_to_string(device.path().join("loop/backing_file")).ok();
        let disk = fs::read_dir("/sys/block")?.flatten().filter_map(image).any(|file| file.contains(&seed));
        let alive = fs::read_to_string(format!("/proc/{init}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
        Ok([!cgroups.is_empty(), disk, alive])
    };
    wait_until("the lab to show", || Ok(remains()? == [true; 3])).unwrap();

    let victims = if init_too { vec![init.as_str(), &pid] } else { vec![pid.as_str()] };
    assert!(as_root(&["sh", "-c", "kill -9 \"$@\"", "sh"]).args(victims).status().unwrap().success());
    runner.wait().unwrap();
    if init_too {
        assert_eq!(last_line(&run(out.path(), &["lab-check-exit"])), "1 passed, 0 failed");
    }
    wait_until("the lab's cgroups, loop device and processes to go", || Ok(remains()? == [false; 3])).unwrap();
}

// One test, in this order, so that the second half's sweep cannot do the first half's work.
#[test]
fn a_killed_lab_leaves_nothing_behind() {
    if can_be_root() {
        kill_a_stuck_lab(false);
        kill_a_stuck_lab(true);

        let out = tempfile::tempdir().unwrap();
        let precious = out.path().join("lab-check-exit/thesis");
        fs::create_dir_all(&precious).unwrap();
        let refused = run(out.path(), &["lab-check-exit"]);
        assert_eq!((refused.status.code(), last_line(&refused).as_str()), (Some(1), "0 passed, 1 failed"));
        assert!(precious.exists());
    }
}

#[test]
fn an_unknown_scenario_is_refused_before_anything_runs() {
    let output = Command::new(&*RUNNER).args(["run", "lab-check", "lab-chek"]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no scenario is called \"lab-chek\""));
}
