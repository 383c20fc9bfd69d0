//! `import medik8s`.

use serde_json::json;

use super::{assert_named, assert_refused, far::template, import};
use crate::desk::Desk;

const CHECKS: &str = include_str!("checks.yaml");

fn check(name: &str, spec: &str) -> String {
    format!("---\n{{kind: NodeHealthCheck, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
}

fn bmc(name: &str) -> String {
    let shared = format!("{{-a: '{{{{.NodeName}}}}-{name}', -l: u, -p: Zq7}}");
    template(name, &format!("{{agent: fence_ilo4, sharedparameters: {shared}}}"))
}

#[test]
fn a_check_becomes_guards_timings_and_a_watchdog() {
    let (spec, notes) = import(&Desk::new(), "medik8s", CHECKS);
    let expected = json!({"cluster": "edge", "timing": {"unhealthyAfter": "3m"}, "guards": {"maxUnhealthy": "49%"},
        "defaults": {"watchdog": "auto"}});
    assert_eq!(spec, expected);
    assert_named(&notes, &["selector", "KernelDeadlock", "healthyDelay", "safeTimeToAssume", "Ready=Unknown"]);
    assert_named(&notes, &["boards: this FenceAgentsRemediationTemplate is not in the input"]);
}

#[test]
fn levels_follow_the_escalation_and_not_the_input() {
    let step = |order, name| {
        format!("{{order: {order}, remediationTemplate: {{kind: FenceAgentsRemediationTemplate, name: {name}}}}}")
    };
    let escalation = format!("escalatingRemediations: [{}, {}]", step(10, "late"), step(9, "early"));
    let input = [bmc("late"), bmc("unused"), bmc("early"), check("c", &escalation)].concat();
    let desk = Desk::new();
    let (spec, notes) = import(&desk, "medik8s", &input);
    let addresses: Vec<_> =
        spec["defaults"]["fence"].as_array().unwrap().iter().map(|it| &it["ipmi"]["address"]).collect();
    assert_eq!(addresses, ["{node}-early:623", "{node}-late:623"]);
    assert_eq!(spec["timing"]["unhealthyAfter"], "5m");
    assert_named(&notes, &["unused: it is left out"]);
    assert!(!desk.path("secrets/unused-password").exists());
}

#[test]
fn the_most_careful_of_several_checks_counts() {
    let ready = |duration| format!("unhealthyConditions: [{{type: Ready, status: False, duration: {duration}}}]");
    let input = check("a", &format!("maxUnhealthy: 40%, {}", ready("1h30m")))
        + &check("b", &format!("minHealthy: 80%, {}", ready("1m")))
        + &check("c", "minHealthy: 2");
    let (spec, notes) = import(&Desk::new(), "medik8s", &input);
    assert_eq!([&spec["guards"]["maxUnhealthy"], &spec["timing"]["unhealthyAfter"]], ["20%", "90m"]);
    assert_named(&notes, &["a: its limit of 40%", "c: minHealthy is left out"]);
    assert!(spec["observeOnly"].is_null());
}

#[test]
fn a_check_that_would_not_act_on_a_node_makes_a_spec_that_does_not() {
    for keys in ["minHealthy: 100%", "maxUnhealthy: 0", "pauseRequests: [upgrade]"] {
        assert_eq!(import(&Desk::new(), "medik8s", &check("c", keys)).0["observeOnly"], true, "{keys}");
    }
    let other_condition = check("c", "unhealthyConditions: [{type: DiskPressure, status: 'True', duration: 1m}]");
    assert_eq!(import(&Desk::new(), "medik8s", &other_condition).0["defaults"]["checks"]["nodeReady"], false);
}

#[test]
fn what_cannot_be_read_is_refused() {
    assert_refused("medik8s", "", "no NodeHealthCheck");
    assert_refused("medik8s", &check("c", "minHealthy: 120%"), "minHealthy");
    assert_refused("medik8s", &CHECKS.replace("180s", "180"), "Ready=False needs a duration");
}
