//! The commands that only look, as an operator at a terminal meets them.

use std::{
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::{
    desk::finish,
    site::{Process, Site, wait_for},
};

#[test]
fn a_watched_status_is_printed_again_when_it_changes() {
    let site = Site::start();
    let mut watch = Process(site.desk.command("status --watch --bundle pki/viewer -o json").spawn().unwrap());
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut statuses = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert!(statuses.next().unwrap()["pause"].is_null());
    site.admin("pause --for 1h").ok();
    assert!(statuses.take(5).any(|status| status["pause"]["by"] == "admin"));
}

#[test]
fn only_a_terminal_gets_colour() {
    let site = Site::start();
    site.admin("pause --for 1h").ok();
    let line = "status --bundle pki/viewer";
    let at_terminal = |no_colour: &str| {
        let mut script = Command::new("script");
        script.args(["-qec", &format!("\"$PICKET\" {line}"), "/dev/null"]).current_dir(site.desk.path("."));
        script.envs([("PICKET", env!("CARGO_BIN_EXE_picket")), ("TERM", "xterm"), ("NO_COLOR", no_colour)]);
        String::from_utf8(script.stdin(Stdio::null()).output().unwrap().stdout).unwrap()
    };
    for (shown, coloured) in [(at_terminal(""), true), (at_terminal("1"), false), (site.desk.run(line).ok().out, false)]
    {
        assert!(shown.contains("Paused by admin") && shown.contains('\x1b') == coloured, "{shown:?}");
    }
}

#[test]
fn the_bundle_in_the_home_folder_needs_no_flag() {
    let site = Site::start();
    site.desk.write("home/.config/picket/other", "");
    symlink(site.desk.path("pki/admin"), site.desk.path("home/.config/picket/admin")).unwrap();
    let ran = finish(site.desk.command("status -o json").env("HOME", site.desk.path("home")), "");
    assert_eq!(ran.json()["leader"], "a");
}

#[test]
fn the_doctor_says_that_no_pod_would_be_freed() {
    let findings = Site::start().admin("doctor").json()["findings"].take();
    assert!(findings.as_array().unwrap().iter().any(|finding| finding["code"] == "noKubernetes"), "{findings}");
}

#[test]
fn the_doctor_says_what_would_come_of_a_death() {
    let site = Site::start();
    let _agent = site.agent("");
    let asked = |names: &str| site.admin(&format!("doctor --what-if {names}"));
    let alone = asked("n1");
    assert!(alone.err.contains("would not be released: 1"), "{}", alone.err);
    let held_by = |ran: crate::desk::Ran| {
        serde_json::from_str::<Value>(&ran.out).unwrap()["nodes"]["n1"]["devicesAnswer"]["by"].take()
    };
    assert_eq!(held_by(alone), "noProof");
    assert_eq!(held_by(asked("n1 a")), "noQuorum");
    assert!(asked("n9").err.contains("no node or coordinator is named n9"));
    let table = site.desk.run("doctor --bundle pki/admin").out;
    assert!(table.contains("held by noProof") && table.contains("the quorum ends"), "{table}");
}

#[test]
fn events_can_be_kept_to_one_node() {
    let site = Site::start();
    let _agent = site.agent("");
    let nodes = |flags: &str| -> Vec<Value> {
        let out = site.admin(&format!("events {flags}")).ok().out;
        out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["node"].take()).collect()
    };
    assert!(nodes("").contains(&Value::Null));
    assert_eq!(nodes("--node n1"), ["n1"]);
}

#[test]
fn serials_show_in_events_and_not_in_metrics() {
    let site = Site::start();
    let serial = "5b1f0c7e9a2d4c68b3e1a7f04d9c2e86";
    site.admin(&format!("token revoke {serial}")).refused("certificate deny");
    for (verb, event) in [("deny", "denied"), ("allow", "allowed")] {
        site.admin(&format!("certificate {verb} {serial} --yes")).ok();
        let last: Value = serde_json::from_str(site.admin("events").ok().out.lines().last().unwrap()).unwrap();
        assert_eq!([&last["event"], &last["serial"]], [event, serial]);
        let counted = format!("picket_events_total{{event=\"{event}\",value=\"\"}} 1");
        wait_for(&counted, || crate::monitoring::get(&site.metrics, "/metrics").contains(&counted).then_some(()));
    }
}
