//! The metrics, and the alerts, dashboard and pages that rest on them.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    desk::{Desk, tool},
    site::{Site, free_address, wait_for},
};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

pub fn get(address: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let names = words.filter(|word| word.starts_with("picket_"));
    names
        .map(|name| {
            ["_total", "_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
        })
        .collect()
}

#[test]
fn every_query_names_a_real_metric_and_the_metrics_follow_a_fence() {
    let (site, agent_metrics) = (Site::start(), free_address());
    let agent = site.agent(&format!("--metrics-listen {agent_metrics}"));
    let (ours, theirs) = (get(&site.metrics, "/metrics"), get(&agent_metrics, "/metrics"));
    let served: BTreeSet<_> = metrics_in(&ours).into_iter().chain(metrics_in(&theirs)).collect();
    for file in ["deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/monitoring.md"] {
        let text = read(file);
        let unknown: Vec<_> = metrics_in(&text).difference(&served).copied().collect();
        assert!(unknown.is_empty() && metrics_in(&text).len() > 10, "{file} names {unknown:?}");
    }
    assert_eq!(metrics_in(&ours), metrics_in(&read("docs/monitoring.md")));
    for path in ["/healthz", "/readyz"] {
        assert!(get(&site.metrics, path).starts_with("HTTP/1.0 200"));
    }
    assert!(ours.contains("picket_node_unprotected{node=\"n1\"} 1"), "{ours}");

    // Nothing listens there.
    let device = json!({"ipmi": {"address": free_address(), "username": "u", "passwordFile": "bmc", "timeout": "1s"}});
    site.desk.write("spec.json", json!({"cluster": "test", "nodes": {"n1": {"fence": [device]}}}).to_string());
    site.admin("apply -f spec.json").ok();
    drop(agent);
    site.admin("confirm n1 --yes").ok();
    for line in [
        "picket_device_fault{node=\"n1\",level=\"1\",fault=\"unreachable\"} 1",
        "picket_node_state{node=\"n1\",state=\"released\"} 1",
        "picket_events_total{event=\"fenced\",value=\"manual\"} 1",
        "picket_release_duration_seconds_count 1",
    ] {
        wait_for(line, || get(&site.metrics, "/metrics").contains(line).then_some(()));
    }
    let logged = |line: &str| {
        serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["event"] == "fenced" && entry["node"] == "n1")
    };
    wait_for("the event in the JSON log", || site.desk.read("a.log").lines().any(logged).then_some(()));
}

#[test]
fn promtool_accepts_the_alerts_and_the_dashboard() {
    let Some(promtool) = tool("promtool") else { return };
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let targets = targets.inspect(|target| {
        let query = target["expr"].as_str().unwrap();
        assert_eq!(query.matches("picket_").count(), query.matches("{cluster=\"$cluster\"").count(), "{query}");
    });
    let rules: Vec<_> = targets
        .enumerate()
        .map(|(at, target)| json!({"record": format!("query{at}"), "expr": target["expr"]}))
        .collect();
    let desk = Desk::new();
    desk.write("queries.yaml", json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());

    for (verb, file) in
        [("check", desk.path("queries.yaml")), ("test", root().join("deploy/monitoring/alerts-test.yaml"))]
    {
        let ran = Command::new(&promtool).args([verb, "rules"]).arg(file).output().unwrap();
        assert!(
            ran.status.success(),
            "{}{}",
            String::from_utf8_lossy(&ran.stdout),
            String::from_utf8_lossy(&ran.stderr)
        );
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test() {
    let after = |file: &str, prefix: &str| -> BTreeSet<String> {
        read(file).lines().filter_map(|line| Some(line.trim().strip_prefix(prefix)?.into())).collect()
    };
    let alerts = after("deploy/monitoring/alerts.yaml", "- alert: ");
    assert!(alerts.len() > 10);
    assert_eq!(alerts, after("docs/runbook.md", "## "));
    assert_eq!(alerts, after("deploy/monitoring/alerts-test.yaml", "- alertname: "));
}
