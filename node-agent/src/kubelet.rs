//! How often this host's kubelet looks at its status, which is how long a pod that moves here may wait for its volume.
//!
//! It decides nothing, and only lets `picket doctor` say what a shorter period would save.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::sleep;

use crate::node::Node;

const EVERY: Duration = Duration::from_secs(30);
const DEFAULT: Duration = Duration::from_secs(10);
const FLAG: &str = "node-status-update-frequency";
const KEY: &str = "nodeStatusUpdateFrequency";
const LARGEST_FILE: u64 = 1 << 20;

pub async fn follow(node: Node) {
    loop {
        if let Ok(period) = crate::aside("kubelet", || status_period(Path::new("/"))).await {
            node.update(|agent, _| agent.set_kubelet_period(period));
        }
        sleep(EVERY).await;
    }
}

/// `None` if no kubelet runs, or its settings cannot be read. k3s has no such process, and hides its arguments.
fn status_period(root: &Path) -> Option<Duration> {
    let is_process = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    let mut processes = fs::read_dir(root.join("proc")).ok()?.flatten().filter(is_process).map(|entry| entry.path());
    let kubelet = processes.find(|process| is_kubelet(process))?;
    let command = read(&kubelet.join("cmdline"))?;
    let words: Vec<_> = command.split('\0').flat_map(|word| word.splitn(2, '=')).collect();
    let flag = |name: &str| words.windows(2).rfind(|pair| pair[0].strip_prefix("--") == Some(name)).map(|pair| pair[1]);
    if let Some(period) = flag(FLAG) {
        return parse(period);
    }

    let path = |text: &str| root.join(text.trim_start_matches('/'));
    let drop_ins = flag("config-dir").map(|folder| fs::read_dir(path(folder))).transpose().ok()?;
    let mut drop_ins: Vec<PathBuf> = drop_ins.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    drop_ins.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
    drop_ins.sort();
    for file in flag("config").map(path).into_iter().chain(drop_ins).rev() {
        if let Some(period) = setting(&read(&file)?) {
            return parse(period);
        }
    }
    Some(DEFAULT)
}

/// Anyone can give a process that name, and its arguments say which files are read. So it must be a service of root's.
fn is_kubelet(process: &Path) -> bool {
    // The name alone costs the kernel far less than the status.
    let status =
        read(&process.join("comm")).filter(|name| name == "kubelet\n").and_then(|_| read(&process.join("status")));
    let status = status.unwrap_or_default();
    ["PPid:\t1", "Uid:\t0\t0\t0\t0"].iter().all(|wanted| status.lines().any(|line| line == *wanted))
}

/// From YAML or JSON. To parse either whole would cost every agent the parser's memory.
fn setting(config: &str) -> Option<&str> {
    let (_, rest) = config.lines().find_map(|line| line.split('#').next()?.split_once(KEY))?;
    rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.').find(|word| !word.is_empty())
}

/// kubeadm writes `0s` for the default.
fn parse(text: &str) -> Option<Duration> {
    picket_spec::duration::parse(text).ok().map(|period| if period.is_zero() { DEFAULT } else { period })
}

/// Only a plain file: to open a watchdog would start it, and a pipe may never end.
fn read(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut text = String::new();
    File::open(path).ok()?.take(LARGEST_FILE).read_to_string(&mut text).ok()?;
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "Name:\tkubelet\nPPid:\t1\nUid:\t0\t0\t0\t0\n";

    fn seconds(arguments: &str, files: &[(&str, &str)]) -> Option<u64> {
        let (root, command) = (tempfile::tempdir().unwrap(), format!("kubelet {arguments} ").replace(' ', "\0"));
        let processes = [
            ("proc/1/comm", "systemd\n"),
            ("proc/7/comm", "kubelet\n"),
            ("proc/7/status", STATUS),
            ("proc/7/cmdline", &command),
        ];
        for (path, text) in processes.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace('K', KEY)).unwrap();
        }
        status_period(root.path()).map(|period| period.as_secs())
    }

    #[test]
    fn the_flag_wins_over_the_drop_ins_and_those_over_the_file() {
        let files =
            [("c", "a: b\r\nK: 4s\r\n"), ("d/1.conf", "K: 3s"), ("d/2.conf", r#"{"K":"2s"}"#), ("d/3", "K: 9s")];
        assert_eq!(seconds("--config /c", &files), Some(4));
        assert_eq!(seconds("--config=/c --config-dir=/d", &files), Some(2));
        assert_eq!(seconds(&format!("--{FLAG}=5s --config=/c --{FLAG} 1s"), &files), Some(1));
    }

    #[test]
    fn the_default_is_assumed_only_where_every_setting_was_read() {
        assert_eq!(seconds("-v=2", &[]), Some(10));
        assert_eq!(seconds("--config=/c", &[("c", "# K: 1s\nK: 0s")]), Some(10));
        assert_eq!(seconds("--config=/c", &[]), None);
        assert_eq!(seconds("--config=/c", &[("c", "K: soon")]), None);
    }

    #[test]
    fn only_the_hosts_own_kubelet_counts_and_only_plain_files_are_read() {
        for (own, other) in [("PPid:\t1", "PPid:\t17"), ("Uid:\t0", "Uid:\t1000")] {
            assert_eq!(seconds("-v=2", &[("proc/7/status", &STATUS.replace(own, other))]), None, "{other}");
        }
        assert_eq!(seconds("-v=2", &[("proc/7/comm", "other\n")]), None);
        // The thread that looks has that name too.
        let own = [("comm", "kubelet\n"), ("status", STATUS), ("cmdline", "picket-agent")];
        let own = own.map(|(name, text)| (format!("proc/thread-self/{name}"), text));
        let files: Vec<_> =
            own.iter().map(|(path, text)| (&**path, *text)).chain([("proc/7/comm", "other\n")]).collect();
        assert_eq!(seconds("-v=2", &files), None);
        assert_eq!(read(Path::new("/dev/null")), None);
    }
}
