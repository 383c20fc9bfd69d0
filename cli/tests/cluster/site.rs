//! A cluster of one coordinator. Its agents have no watchdog, so nothing here can reset anything.

use std::{
    fs::File,
    net::TcpListener,
    process::Child,
    sync::atomic::{AtomicU8, Ordering},
    time::{Duration, Instant},
};

use picket_proto::{
    bundle::Bundle,
    tls::{self, Credentials, Role},
};
use serde_json::Value;
use tonic::transport::Channel;

use crate::desk::{Desk, Ran};

pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Site {
    pub coordinator: Process,
    pub address: String,
    pub metrics: String,
    pub desk: Desk,
}

/// On a loopback address that no other test has, so the port stays free until it is used.
pub fn free_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = format!("127.{}.{low}.{}", high | 128, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn spawn(desk: &Desk, log: &str, line: &str) -> Process {
    Process(desk.command(line).stderr(File::create(desk.path(log)).unwrap()).spawn().unwrap())
}

/// Call it inside a runtime.
pub fn channel(desk: &Desk, bundle: &str, coordinator: &str, address: &str) -> Channel {
    let credentials = Credentials::load(&Bundle::load(desk.path(bundle)).unwrap()).unwrap();
    tls::channel(&credentials, [address], Role::Coordinator, &coordinator.parse().unwrap())
}

impl Site {
    pub fn start() -> Self {
        let (desk, address, metrics) = (Desk::new(), free_address(), free_address());
        desk.run(&format!("init pki --cluster test --coordinator a={address}")).ok();
        desk.run("issue pki --node n1").ok();
        desk.run("issue pki --viewer viewer").ok();
        desk.write("secrets/bmc", "secret");
        let flags = format!("--secrets-dir secrets --metrics-listen {metrics} --log-format json");
        let coordinator = spawn(&desk, "a.log", &format!("coordinator --bundle pki/a --data-dir data {flags}"));
        let site = Self { coordinator, address, metrics, desk };
        wait_for("a leader", || site.status().filter(|status| status["leader"] == "a"));
        site
    }

    pub fn admin(&self, line: &str) -> Ran {
        self.desk.run(&format!("{line} --bundle pki/admin -o json"))
    }

    pub fn status(&self) -> Option<Value> {
        serde_json::from_str(&self.admin("status").out).ok()
    }

    pub fn wait_for_node(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.status()?["nodes"][0].clone()).filter(&wanted))
    }

    /// Starts n1's agent, and waits for its admission.
    pub fn agent(&self, flags: &str) -> Process {
        let own = "--watchdog none --run-dir run --state-dir state --machine-id m1";
        let agent =
            spawn(&self.desk, "n1.log", &format!("agent --bundle pki/n1 {own} --listen {} {flags}", free_address()));
        self.wait_for_node("admission", |node| node["settled"] == true);
        agent
    }

    /// Call it inside a runtime.
    pub fn channel(&self, bundle: &str) -> Channel {
        channel(&self.desk, bundle, "a", &self.address)
    }
}
