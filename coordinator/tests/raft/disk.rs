//! Disks that stall or fill up.

use std::{env, fs, process::Command, time::Duration};

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::time::timeout;

use crate::harness::{Cluster, until};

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
