use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, UnixListener},
};
use tokio_stream::wrappers::UnixListenerStream;

use super::*;

const GENEROUS: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(100);

async fn failing(checker: &mut Checker, checks: Checks) -> Option<String> {
    summary(&checker.round(&checks).await)
}

fn within(timeout: Duration) -> Checks {
    Checks { timeout, ..Checks::default() }
}

#[tokio::test]
async fn the_kubelet_must_say_that_it_is_well() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubelet = Some(format!("http://{}/healthz", listener.local_addr().unwrap()));
    let checks = |timeout| Checks { kubelet: kubelet.clone(), ..within(timeout) };
    let checker = &mut Checker::default();
    for (reply, well) in [("HTTP/1.0 200 OK\r\n\r\nok", true), ("HTTP/1.1 500 Oops\r\n\r\n", false), ("", false)] {
        let serve = async {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, [0; 256]);
            let length = stream.read(&mut request).await.unwrap();
            assert!(request[..length].starts_with(b"GET /healthz HTTP/1.0\r\n"));
            stream.write_all(reply.as_bytes()).await.unwrap();
        };
        assert_eq!(tokio::join!(failing(checker, checks(GENEROUS)), serve).0.is_none(), well, "{reply}");
    }
    assert_eq!(failing(checker, checks(BRIEF)).await.unwrap(), "kubelet: no result within 100ms");
}

#[tokio::test]
async fn the_runtime_must_answer_and_not_merely_listen() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("cri.sock");
    let checks = |timeout| Checks { runtime: Some(socket.to_str().unwrap().into()), ..within(timeout) };
    let checker = &mut Checker::default();
    assert!(failing(checker, checks(GENEROUS)).await.unwrap().contains("No such file"));
    let listener = UnixListener::bind(&socket).unwrap();
    assert_eq!(failing(checker, checks(BRIEF)).await.unwrap(), "runtime: no result within 100ms");

    let cri = tower::service_fn(async |request: http::Request<tonic::body::Body>| {
        assert_eq!(request.uri().path(), "/runtime.v1.RuntimeService/Version");
        let version = tower::service_fn(async |_: tonic::Request<()>| Ok(tonic::Response::new("0.1.0".to_owned())));
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<String, ()>::default());
        Ok::<_, std::convert::Infallible>(grpc.unary(version, request).await)
    });
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(cri, UnixListenerStream::new(listener)));
    assert_eq!(failing(checker, checks(GENEROUS)).await, None);
}

#[tokio::test]
async fn the_disk_check_leaves_nothing_and_follows_no_link() {
    let (dir, checker) = (tempfile::tempdir().unwrap(), &mut Checker::default());
    let checks = |path: PathBuf| Checks { disk: Some(path.to_str().unwrap().into()), ..within(GENEROUS) };
    std::os::unix::fs::symlink(dir.path().join("victim"), dir.path().join(".picket-check")).unwrap();
    assert_eq!(failing(checker, checks(dir.path().into())).await, None);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    assert!(failing(checker, checks(dir.path().join("missing"))).await.unwrap().starts_with("disk: cannot write"));
}

#[tokio::test]
async fn a_hung_check_does_not_pile_up() {
    let (mut lane, started) = (Lane::default(), Arc::new(AtomicUsize::new(0)));
    let (release, gate) = std::sync::mpsc::channel::<()>();
    let gate = Arc::new(Mutex::new(gate));
    let check = || {
        let (started, gate) = (started.clone(), gate.clone());
        move || {
            started.fetch_add(1, SeqCst);
            let _ = lock(&gate).recv();
            Ok(())
        }
    };
    for _ in 0..3 {
        assert!(lane.run("disk".into(), BRIEF, check()).await.is_err());
    }
    assert!(started.load(SeqCst) <= 1);
    drop(release);
    assert_eq!(lane.run("disk".into(), GENEROUS, check()).await, Ok(()));
}

#[tokio::test]
async fn a_program_is_judged_by_its_exit_and_ends_with_its_children() {
    let dir = tempfile::tempdir().unwrap();
    let checker = &mut Checker { checks_dir: Some(dir.path().into()), ..Checker::default() };
    let checks = |name: &str, timeout| Checks { command: Some(name.into()), ..within(timeout) };
    let leave_child = "sleep 100 & echo $! >\"$0.child\"";
    for (name, script) in
        [("bad", "exit 3".into()), ("good", leave_child.into()), ("hung", format!("{leave_child}; wait"))]
    {
        fs::write(dir.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    assert_eq!(failing(checker, checks("bad", GENEROUS)).await.unwrap(), "command: bad ended with exit status: 3");
    assert_eq!(failing(checker, checks("good", GENEROUS)).await, None);
    assert!(failing(checker, checks("../good", GENEROUS)).await.unwrap().contains("plain name"));
    assert!(failing(&mut Checker::default(), checks("good", GENEROUS)).await.unwrap().contains("--checks-dir"));

    let child = |name: &str| crate::files::attribute(dir.path().join(format!("{name}.child")));
    let mut limit = BRIEF;
    while child("hung").is_none() {
        limit *= 2;
        assert!(failing(checker, checks("hung", limit)).await.unwrap().contains("no result"));
    }
    for name in ["good", "hung"] {
        let (stat, since) = (format!("/proc/{}/stat", child(name).unwrap()), Instant::now());
        while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")) {
            assert!(since.elapsed() < GENEROUS, "the child of {name} lives on");
            tokio::time::sleep(BRIEF).await;
        }
    }
}
