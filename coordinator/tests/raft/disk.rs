//! Disks that stall or fill up, and processes that are killed while writing.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use picket_coordinator::raft::{restore, salvage};
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::time::timeout;

use crate::harness::{ABC, Cluster, name, until};

/// The log's writer syncs whatever is in `blobs/`, and opening a pipe that nobody writes blocks.
fn stall_log(cluster: &Cluster, who: &str) -> PathBuf {
    let pipe = cluster.path(who).join("log/blobs/pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    pipe
}

#[tokio::test]
async fn commits_need_a_quorum_of_working_disks_and_no_more() {
    let cluster = Cluster::formed(&ABC).await;
    let (first, _) = cluster.leader().await;
    let pipe = stall_log(&cluster, first);
    cluster.commit("second").await;
    let stalled = async || (cluster[first].raft.progress().writing_for > Duration::from_millis(500)).then_some(());
    until("the stall to show", stalled).await;
    cluster.commit("third").await;

    let second = ABC.into_iter().find(|who| *who != first).unwrap();
    let other_pipe = stall_log(&cluster, second);
    let outcomes = futures_util::future::join_all(ABC.map(|who| cluster[who].raft.propose(b"fourth".into()))).await;
    assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
    for who in [first, second] {
        // This returns only once a task has run on the member's one thread.
        drop(cluster.hang(who).await);
        assert_eq!(cluster.view(who).fatal, None);
    }

    // Opened both ways, a pipe never blocks. It cannot be synced, so the stalled write ends in an error.
    let _open = [pipe, other_pipe].map(|pipe| fs::File::options().read(true).write(true).open(pipe).unwrap());
    let fatal = until("the failure to show", async || cluster.view(first).fatal).await;
    assert!(fatal.contains("Check the disk"), "{fatal}");
}

/// Runs itself again as the writer. The page cache survives a kill, so this shows that a torn batch is never taken
/// for damage, not that the syncs are right.
#[tokio::test]
async fn a_killed_writer_loses_nothing_that_it_acknowledged() {
    let mut cluster = Cluster::new(&["a"]);
    if let Some(path) = env::var_os("PICKET_TEST_WRITE_TO") {
        std::os::unix::fs::symlink(path, cluster.path("a")).unwrap();
        cluster.start("a").await;
        for round in 0..1000 {
            println!("\nacknowledged {}", cluster.commit(vec![0; [100, 5000, 70_000, 600_000][round % 4]]).await);
            if round % 7 == 2 {
                cluster["a"].raft.compact().await.unwrap();
            }
        }
        return;
    }

    restore(cluster.path("a"), &name("edge"), &cluster.coordinator("a"), 0, Vec::new()).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    for round in 0..12 {
        let mut writer = Command::new(env::current_exe().unwrap())
            .args(["--exact", "disk::a_killed_writer_loses_nothing_that_it_acknowledged", "--nocapture"])
            .envs([("PICKET_TEST_WRITE_TO", cluster.path("a")), ("TMPDIR", scratch.path().into())])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut indexes = lines.filter_map(|line| line.unwrap().strip_prefix("acknowledged ")?.parse::<u64>().ok());
        let seen = indexes.nth(round).expect("the writer starts");
        std::thread::sleep(Duration::from_millis(round as u64 * 7 % 40));
        writer.kill().unwrap();
        writer.wait().unwrap();
        let acknowledged = indexes.last().unwrap_or(seen);
        assert!(salvage(cluster.path("a")).unwrap().last_index >= acknowledged);
    }
}

#[tokio::test]
async fn a_stalled_file_holds_up_only_those_who_wait_for_it() {
    let cluster = Cluster::formed(&["a"]).await;
    // Opening a pipe that nobody reads blocks, as a dead disk does.
    let pipe = cluster.path("a").join("files/raft-snapshot.new");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    assert!(timeout(Duration::from_secs(1), cluster["a"].raft.compact()).await.is_err());
    cluster.commit("second").await;
    assert_eq!(cluster["a"].raft.progress().snapshot, 0);

    // A pipe cannot be synced, so the write ends in an error.
    fs::read(&pipe).unwrap();
    let fatal = until("the failure to show", async || cluster.view("a").fatal).await;
    assert!(fatal.contains("raft-snapshot"), "{fatal}");
    assert!(cluster["a"].raft.propose(b"third".into()).await.is_err());
}

/// Runs itself again in a mount namespace, where the temporary folder is a small tmpfs.
#[tokio::test]
async fn a_full_disk_is_fatal_and_loses_nothing() {
    if env::var_os("PICKET_TEST_SMALL_DISK").is_none() {
        let unshare = || {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount"]);
            command
        };
        if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
            assert!(env::var("CI").as_deref() != Ok("true"), "this test needs `unshare` and user namespaces");
            return eprintln!("NOT RUN: the full-disk test needs `unshare` and user namespaces");
        }
        let folder = tempfile::tempdir().unwrap();
        let inner = unshare()
            .args(["sh", "-c", r#"mount -t tmpfs -o size=8m tmpfs "$TMPDIR" && exec "$@""#, "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", "disk::a_full_disk_is_fatal_and_loses_nothing"])
            .envs([("TMPDIR", folder.path().as_os_str()), ("PICKET_TEST_SMALL_DISK", "1".as_ref())])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&inner.stdout) + String::from_utf8_lossy(&inner.stderr);
        return assert!(inner.status.success() && said.contains("1 passed"), "{said}");
    }

    let mut cluster = Cluster::formed(&["a"]).await;
    let ballast = cluster.path("ballast");
    fs::write(&ballast, vec![1; 9 << 20]).unwrap_err();
    let mut acknowledged = vec!["first".to_owned()];
    loop {
        let command = format!("{} {}", acknowledged.len(), "x".repeat(20_000));
        if cluster["a"].raft.propose(command.clone().into()).await.is_err() {
            break;
        }
        acknowledged.push(command);
    }
    let fatal = until("the failure to show", async || cluster.view("a").fatal).await;
    assert!(fatal.contains("space"), "{fatal}");
    assert_eq!(cluster.view("a").leading, None);
    assert!(cluster["a"].data.write_file("revocations", vec![1; 100_000]).await.is_err());

    cluster.stop("a").await;
    fs::remove_file(ballast).unwrap();
    cluster.start("a").await;
    cluster.commit("last").await;
    assert!(cluster["a"].journal.lines().starts_with(&acknowledged));
}
