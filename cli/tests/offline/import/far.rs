//! `import far`.

use serde_json::{Value, json};

use super::assert_named;
use crate::desk::Desk;

const IMPORT: &str = "import far - --cluster edge --secrets-dir secrets";

const WRITTEN: &str = r#"
apiVersion: fence-agents-remediation.medik8s.io/v1alpha1
kind: FenceAgentsRemediationTemplate
metadata: {name: rack, namespace: far}
spec:
  template:
    spec:
      agent: fence_ipmilan
      retrycount: 5
      timeout: 1m0s
      remediationStrategy: ResourceDeletion
      colour: red
      sharedparameters:
        --username: admin
        --password: 0123e4
        --action: off
        --lanplus:
        --ipport: 623
        --power-wait: "4"
        -m: cycle
        -C: "17"
      nodeparameters:
        --ip: {w1: 192.0.2.1, w2: "2001:db8::2"}
        -u: {w2: 6230}
        -p: {w2: 'Zq7 "x"'}
"#;

pub fn template(name: &str, body: &str) -> String {
    format!(
        "---\nkind: FenceAgentsRemediationTemplate\nmetadata: {{name: {name}}}\nspec: {{template: {{spec: {body}}}}}\n"
    )
}

#[track_caller]
fn import(desk: &Desk, input: &str) -> (Value, String) {
    super::import(desk, "far", input)
}

#[test]
fn long_and_short_flags_become_the_native_driver() {
    let desk = Desk::new();
    let (spec, notes) = import(&desk, WRITTEN);
    let node = |address, file| {
        let ipmi =
            json!({"address": address, "username": "admin", "passwordFile": file, "cipherSuite": 17, "timeout": "1m"});
        json!({"afterFence": "stayOff", "fence": [{"ipmi": ipmi}]})
    };
    let nodes =
        json!({"w1": node("192.0.2.1:623", "rack-password"), "w2": node("[2001:db8::2]:6230", "rack-w2-password")});
    assert_eq!(spec, json!({"cluster": "edge", "nodes": nodes}));
    assert_eq!(desk.read("secrets/rack-password"), "0123e4");
    assert_eq!(desk.read("secrets/rack-w2-password"), "Zq7 \"x\"");
    assert_eq!((desk.mode("secrets"), desk.mode("secrets/rack-password")), (0o700, 0o600));
    assert_named(&notes, &["retrycount", "ResourceDeletion", "colour", "--power-wait", "-m is left out"]);
    assert!(!notes.contains("w1 has no"), "{notes}");
    assert_eq!(import(&desk, &format!("\u{feff}{}", WRITTEN.replace('\n', "\r\n"))).0, spec);
}

#[test]
fn kubectls_list_is_read_with_its_secrets() {
    let metadata = |name, namespace| json!({"name": name, "namespace": namespace, "uid": "1", "generation": 1});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [
        {"kind": "FenceAgentsRemediationTemplate", "metadata": metadata("r", "far"), "status": {}, "spec": {"template": {"spec": {
            "agent": "fence_redfish",
            "sharedparameters": {"--ip": "{{ .NodeName }}-bmc", "--ssl-insecure": "", "--systems-uri": "/redfish/v1/Systems/1"},
            "sharedSecretName": "all",
            "nodeSecretNames": {"w1": "one"},
        }}}},
        {"kind": "Secret", "metadata": metadata("all", "far"), "data": {"--username": "cm9vdAo=", "--password": "WnE3LWFsbA=="}},
        {"kind": "Secret", "metadata": metadata("all", "elsewhere"), "data": {"--password": "/w=="}},
        {"kind": "Secret", "metadata": metadata("one", "far"), "stringData": {"--password": "Zq7-one"}},
        {"kind": "NodeHealthCheck", "metadata": {"name": "nhc"}, "spec": {"minHealthy": "51%"}},
    ]});
    let desk = Desk::new();
    let (spec, notes) = import(&desk, &list.to_string());
    let fence = |url, file| json!([{"redfish": {"url": url, "username": "root", "passwordFile": file, "system": "/redfish/v1/Systems/1", "insecureSkipVerify": true}}]);
    assert_eq!(spec["defaults"]["fence"], fence("https://{node}-bmc", "r-password"));
    assert_eq!(spec["nodes"]["w1"]["fence"], fence("https://w1-bmc", "r-w1-password"));
    assert_eq!([desk.read("secrets/r-password"), desk.read("secrets/r-w1-password")], ["Zq7-all", "Zq7-one"]);
    assert_named(&notes, &["NodeHealthCheck", "insecureSkipVerify", "--username moves"]);
}

#[test]
fn clouds_become_native_and_other_agents_stay() {
    let input = [
        ("a", "fence_aws, sharedparameters: {-r: eu-west-1, -a: Zq7id, -s: Zq7key}, nodeparameters: {-n: {a: i-1}}"),
        (
            "g",
            "fence_gce, sharedparameters: {--project: p, --zone: z, --serviceaccount: /k}, nodeparameters: {--plug: {g: g}}",
        ),
        (
            "z",
            "fence_azure_arm, sharedparameters: {--subscriptionId: s, --resourceGroup: r, --tenantId: t, -l: c, -p: Zq7}, \
             nodeparameters: {--plug: {z: vm}}",
        ),
        (
            "b",
            "fence_idrac, sharedparameters: {-a: h, -l: u, --password=Zq7: ''}, nodeparameters: {--target: {b: 0x82}}",
        ),
        (
            "p",
            "fence_apc_snmp, sharedparameters: {-a: pdu, -c: Zq7, --missing-as-off: ''}, nodeparameters: {-n: {b: 010}}",
        ),
    ];
    let desk = Desk::new();
    let (spec, notes) =
        import(&desk, &input.map(|(name, body)| template(name, &format!("{{agent: {body}}}"))).concat());
    let fence = |node: &str| spec["nodes"][node]["fence"].clone();
    assert_eq!(
        fence("a"),
        json!([{"aws": {"region": "eu-west-1", "instanceId": "i-1", "credentialsFile": "a-credentials"}}])
    );
    assert_eq!(
        desk.read("secrets/a-credentials"),
        "[default]\naws_access_key_id = Zq7id\naws_secret_access_key = Zq7key"
    );
    assert_eq!(
        fence("g"),
        json!([{"gce": {"project": "p", "zone": "z", "instance": "g", "credentialsFile": "g-serviceaccount"}}])
    );
    let azure = json!({"subscriptionId": "s", "resourceGroup": "r", "vm": "vm", "tenantId": "t", "clientId": "c", "clientSecretFile": "z-password"});
    assert_eq!(fence("z"), json!([{"azure": azure}]));
    assert_eq!(fence("b")[0]["agent"]["options"], json!({"ip": "h", "username": "u", "target": "0x82"}));
    let pdu = json!({"name": "fence_apc_snmp", "options": {"ip": "pdu", "plug": "010"}, "secretOptions": {"community": "p-community"}});
    assert_eq!(fence("b")[1], json!({"agent": pdu}));
    assert_named(&notes, &["--serviceaccount", "--target", "--missing-as-off", "as levels"]);
}

#[test]
fn nothing_is_printed_that_apply_would_refuse() {
    let desk = Desk::new();
    for (keys, cause) in [
        ("agent: fence_pve", "use the proxmox driver"),
        ("agent: fence_cisco_ucs, sharedSecretName: ucs", "cannot use fence_cisco_ucs"),
        ("agent: fence_apc, sharedSecretName: pdu", "the Secret pdu holds"),
        ("agent: fence_vmware_rest, nodeSecretNames: {w1: vc}", "the Secret vc holds"),
    ] {
        let body = format!("{{{keys}, sharedparameters: {{--ip: h}}, nodeparameters: {{--plug: {{w1: 101}}}}}}");
        desk.feed(IMPORT, &template("t", &body)).refused(cause);
        assert!(!desk.path("secrets").exists());
    }
}

#[test]
fn vmwares_agents_become_the_vsphere_driver() {
    let body = "{agent: fence_vmware_rest, sharedparameters: {-a: vc, -l: u, -p: Zq7, -z: '', -n: '{{.NodeName}}'}}";
    let (spec, _) = import(&Desk::new(), &template("t", body));
    let vm = json!({"url": "https://vc", "username": "u", "passwordFile": "t-password", "vm": "{node}"});
    assert_eq!(spec["defaults"]["fence"], json!([{"vsphere": vm}]));
}

#[test]
fn a_secret_that_was_not_given_is_named() {
    let body = "{agent: fence_ilo4, sharedSecretName: ilo, sharedparameters: {-l: u}, nodeparameters: {-a: {w1: h}, -u: {w2: 1}}}";
    let desk = Desk::new();
    let (spec, notes) = import(&desk, &template("t", body));
    assert_eq!(spec["nodes"]["w1"]["fence"][0]["ipmi"]["passwordFile"], "ilo-password");
    assert_named(&notes, &["the Secret ilo", "the file ilo-password", "w2 is left out", "w1 has no -u"]);
    assert!(!desk.path("secrets").exists());
}

#[test]
fn a_refused_import_writes_nothing() {
    let desk = Desk::new();
    for (input, cause) in [
        (String::new(), "no FenceAgentsRemediationTemplate"),
        (WRITTEN.replace("-u: {w2: 6230}", "-u: [Zq7]"), "line 24"),
        (WRITTEN.replace("\"2001:db8::2\"", "192.0.2.1").replace("6230", "623"), "w1 and w2 share"),
        (WRITTEN.replace("admin", "'{{ .Other }}'"), "--username: of Go templates"),
        (WRITTEN.replace("admin", r#""a\naction=on""#), "line break"),
        (WRITTEN.replace("-m: cycle", "-l: other"), "two values"),
        (WRITTEN.replace("w1", "../w1"), "not a valid name"),
        (WRITTEN.replace("fence_ipmilan", "fence_other"), "-C is not known for fence_other"),
        (template("t", "{agent: fence_x, sharedparameters: {-a: h}}"), "tells one node from another"),
    ] {
        assert!(!desk.feed(IMPORT, &input).refused(cause).err.contains("Zq7"));
        assert!(!desk.path("secrets").exists());
    }
    desk.feed("import far -", WRITTEN).refused("pass --secrets-dir");
    desk.write("secrets/rack-w2-password", "mine");
    desk.feed(IMPORT, WRITTEN).refused("never overwritten");
    assert_eq!(desk.read("secrets/rack-w2-password"), "mine");
    assert!(!desk.path("secrets/rack-password").exists());
}

#[test]
fn two_strips_in_two_templates_become_one_level() {
    let strip = |name| {
        template(
            name,
            &format!("{{agent: fence_apc, sharedparameters: {{-a: {name}}}, nodeparameters: {{-n: {{w1: 1}}}}}}"),
        )
    };
    let (spec, _) = import(&Desk::new(), &(strip("left") + &strip("right")));
    let outlet = |ip| json!({"agent": {"name": "fence_apc", "options": {"ip": ip, "plug": "1"}}});
    assert_eq!(spec["nodes"]["w1"]["fence"], json!([{"all": [outlet("left"), outlet("right")]}]));

    // This one is for every node, and so for w1 too.
    let any = template("any", "{agent: fence_apc, sharedparameters: {-a: '{{.NodeName}}-strip', -n: 1}}");
    let (spec, _) = import(&Desk::new(), &(any + &strip("right")));
    assert_eq!(spec["nodes"]["w1"]["fence"], json!([{"all": [outlet("w1-strip"), outlet("right")]}]));
}
