//! `import metal3`.

use serde_json::json;

use super::{assert_named, assert_refused, import};
use crate::desk::Desk;

const HOSTS: &str = include_str!("hosts.yaml");
const SECRET: &str = "---\n{kind: Secret, metadata: {name: s}, stringData: {username: ' u ', password: 0123}}\n";

fn host(name: &str, address: &str) -> String {
    let metadata = json!({"name": name, "namespace": "metal", "uid": format!("uid-{name}")});
    let spec = json!({"bmc": {"address": address, "credentialsName": "s"}});
    format!("---\n{}\n", json!({"kind": "BareMetalHost", "metadata": metadata, "spec": spec}))
}

#[test]
fn hosts_in_use_become_nodes_under_their_hostnames() {
    let desk = Desk::new();
    let (spec, notes) = import(&desk, "metal3", HOSTS);
    let node = |kind: &str, mut keys: serde_json::Value| {
        (keys["username"], keys["passwordFile"]) = ("fencer".into(), "rack-login-password".into());
        json!({"fence": [{kind: keys}]})
    };
    let dell = json!({"url": "https://192.0.2.11", "system": "/redfish/v1/Systems/System.Embedded.1", "insecureSkipVerify": true});
    let nodes = json!({
        "dock-1.example.org": node("redfish", dell),
        "dock-2": node("redfish", json!({"url": "https://[2001:db8::12]:8443", "system": "/redfish/v1/Systems/1"})),
        "dock-3": node("ipmi", json!({"address": "192.0.2.13:6230", "privilege": "operator"})),
    });
    assert_eq!(spec, json!({"cluster": "edge", "nodes": nodes}));
    assert_eq!((desk.read("secrets/rack-login-password"), desk.mode("secrets")), ("Zq7-bmh".into(), 0o700));
    assert_named(&notes, &["spare: it is left out", "unmanaged: it is left out"]);
}

#[test]
fn every_scheme_is_read() {
    let ipmi = |address| json!({"ipmi": {"address": address, "privilege": "administrator"}});
    let mut cases = vec![
        ("h".to_owned(), ipmi("h:623")),
        ("192.0.2.1:6230".into(), ipmi("192.0.2.1:6230")),
        ("[2001:db8::1]:1".into(), ipmi("[2001:db8::1]:1")),
        ("ipmi:h".into(), ipmi("h:623")),
        ("libvirt://h:6233/".into(), ipmi("h:6233")),
        ("redfish://h/redfish/v1/".into(), json!({"redfish": {"url": "https://h"}})),
        ("redfish+http://h:8000".into(), json!({"redfish": {"url": "http://h:8000", "insecureSkipVerify": true}})),
    ];
    let redfish = "redfish redfish-virtualmedia redfish-uefihttp idrac-redfish idrac-virtualmedia+https ilo5-redfish \
                   ilo5-virtualmedia";
    for scheme in redfish.split(' ') {
        let system = "/redfish/v1/Systems/1";
        cases.push((format!("{scheme}://h{system}"), json!({"redfish": {"url": "https://h", "system": system}})));
    }
    for scheme in ["idrac", "ilo4", "ilo4-virtualmedia", "ilo5", "irmc", "ibmc"] {
        cases.push((format!("{scheme}://h:443/wsman"), json!({"redfish": {"url": "https://h:443"}})));
    }
    let desk = Desk::new();
    for (address, mut level) in cases {
        let keys = level.as_object_mut().unwrap().values_mut().next().unwrap();
        (keys["username"], keys["passwordFile"]) = ("u".into(), "s-password".into());
        let spec = desk.feed(&format!("{} -o json", super::command("metal3")), &(host("a", &address) + SECRET)).json();
        assert_eq!(spec["nodes"]["a"]["fence"], json!([level]), "{address}");
    }
    assert_eq!(desk.read("secrets/s-password"), "0123");
}

#[test]
fn a_node_that_points_at_its_host_gives_the_name() {
    let others = "
--- {kind: Node, metadata: {name: n1}, spec: {providerID: 'metal3://metal/a/machine'}}
--- {kind: Node, metadata: {name: n2}, spec: {providerID: 'baremetalhost:///metal/b/uid-b'}}
--- {kind: Node, metadata: {name: n3, labels: {metal3.io/uuid: uid-c}}}
--- {kind: Node, metadata: {name: n4}, spec: {providerID: 'metal3://elsewhere/d/machine'}}
--- {kind: HardwareData, metadata: {name: d}, spec: {hardware: {hostname: Inspected}}}
";
    let hosts = ["a", "b", "c", "d"].map(|name| host(name, name)).concat() + &host("e", "other://e");
    let (spec, notes) = import(&Desk::new(), "metal3", &(hosts + SECRET + others));
    let address = |node: &str| spec["nodes"][node]["fence"][0]["ipmi"]["address"].clone();
    assert_eq!(["n1", "n2", "n3", "inspected"].map(address), ["a:623", "b:623", "c:623", "d:623"]);
    assert_named(&notes, &["other is not a known kind", "d: its node is called inspected"]);
}

#[test]
fn what_cannot_be_read_safely_is_refused() {
    for (input, cause) in [
        (SECRET.to_owned(), "no BareMetalHost"),
        (host("a", "h"), "the Secret s is not in the input"),
        (host("a", "redfish://u:Zq7@h") + SECRET, "holds a user or a password"),
        (host("a", "ipmi://h?privilegelevel=USER") + SECRET, "cannot switch power"),
        (host("a", "h") + &host("b", "h:623") + SECRET, "a and b share"),
        (HOSTS.replace("dock-1.example.org", "dock-2"), "the node dock-2 too"),
    ] {
        assert_refused("metal3", &input, cause);
    }
}
