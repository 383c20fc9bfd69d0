//! What the chart renders, with no cluster. The lab's `helm-install` runs it.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::desk::{Desk, tool};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/picket");

/// The objects, or Helm's error.
fn render(helm: &Path, values: &str) -> Result<Vec<Value>, String> {
    let desk = Desk::new();
    desk.write("values.yaml", values);
    let mut command = Command::new(helm);
    command.args(["template", "picket", CHART, "--kube-version=1.34.0", "--include-crds", "--values"]);
    let output = command.arg(desk.path("values.yaml")).output().unwrap();
    match output.status.success() {
        true => Ok(serde_saphyr::from_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

#[test]
fn it_has_no_links_and_renders_the_same_anywhere() {
    fn check(path: &Path) {
        assert!(!path.is_symlink(), "Flux would leave out {}", path.display());
        match fs::read_dir(path) {
            Ok(entries) => entries.for_each(|entry| check(&entry.unwrap().path())),
            Err(_) if path.parent().unwrap().ends_with("templates") => {
                assert!(!fs::read_to_string(path).unwrap().contains("lookup"), "{}", path.display());
            }
            Err(_) => {}
        }
    }
    check(Path::new(CHART));
    let Some(helm) = tool("helm") else { return };
    let objects = render(&helm, "").unwrap();
    assert_eq!(objects, render(&helm, "").unwrap());
    find(&objects, "ClusterRole", "picket");
    find(&objects, "CustomResourceDefinition", "picketspecs.picket.dev");
}

#[test]
fn a_spec_arrives_as_it_was_written_or_not_at_all() {
    let Some(helm) = tool("helm") else { return };
    let with_plug = |plug| {
        let level = format!("{{agent: {{name: fence_apc, options: {{plug: {plug}}}}}}}");
        render(&helm, &format!("spec: {{nodes: {{n1: {{watchdog: off, fence: [{level}]}}}}}}"))
    };
    let objects = with_plug("'010'").unwrap();
    let node = &find(&objects, "PicketSpec", "picket")["spec"]["nodes"]["n1"];
    assert_eq!((&node["fence"][0]["agent"]["options"]["plug"], &node["watchdog"]), (&json!("010"), &json!("off")));
    for plug in ["010", "1.10"] {
        assert!(with_plug(plug).unwrap_err().contains("plug"));
    }
    assert!(render(&helm, "spec: {defualts: {strict: true}}").unwrap_err().contains("defualts"));
    assert!(render(&helm, "spec: {defaults: {fence: [{ipmi: {adress: a}}]}}").unwrap_err().contains("adress"));
}

#[test]
fn agents_stay_in_pods_where_a_check_needs_files_that_the_host_lacks() {
    let Some(helm) = tool("helm") else { return };
    for (volume, services) in
        [("hostPath: {path: /checks}", "auto"), ("hostPath: {path: /srv}", "never"), ("configMap: {name: c}", "never")]
    {
        let values = format!(
            "agent: {{extraVolumes: [{{name: v, {volume}}}], extraVolumeMounts: [{{name: v, mountPath: /checks}}]}}"
        );
        let set = find(&render(&helm, &values).unwrap(), "DaemonSet", "picket-agent").to_string();
        assert!(set.contains(&format!("--host-services={services}")), "{volume}: {set}");
    }
}

#[test]
fn it_offers_the_alerts_and_the_dashboard_unchanged() {
    let Some(helm) = tool("helm") else { return };
    let values = "monitoring: {serviceMonitor: true, prometheusRule: true, dashboard: true, labels: {release: p}}";
    let objects = render(&helm, values).unwrap();
    let read = |name| fs::read_to_string(format!("{CHART}/../../monitoring/{name}")).unwrap();
    let alerts: Value = serde_saphyr::from_str(&read("alerts.yaml")).unwrap();
    assert_eq!(find(&objects, "PrometheusRule", "picket")["spec"], alerts);
    assert_eq!(find(&objects, "ConfigMap", "picket-dashboard")["data"]["picket.json"], read("dashboard.json"));

    let monitor = find(&objects, "ServiceMonitor", "picket");
    assert_eq!(monitor["metadata"]["labels"]["release"], "p");
    for name in ["picket", "picket-agent"] {
        let service = find(&objects, "Service", name);
        let mut selected = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        assert!(selected.all(|(label, value)| service["metadata"]["labels"][label] == *value));
        let mut ports = service["spec"]["ports"].as_array().unwrap().iter();
        assert!(ports.any(|port| port["name"] == monitor["spec"]["endpoints"][0]["port"]));
    }
}
