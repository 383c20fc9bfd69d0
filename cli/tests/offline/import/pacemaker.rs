//! `import pacemaker`.

use serde_json::{Value, json};

use super::{assert_named, assert_refused};
use crate::desk::Desk;

const CIB: &str = include_str!("cib.xml");

#[track_caller]
fn import(input: &str) -> (Value, String) {
    super::import(&Desk::new(), "pacemaker", input)
}

/// `pairs` are `NAME=VALUE`, with `|` between them.
fn set(tag: &str, pairs: &str) -> String {
    let pairs = pairs.split('|').filter_map(|pair| pair.split_once('='));
    let pairs: String = pairs.map(|(name, value)| format!(r#"<nvpair name="{name}" value="{value}"/>"#)).collect();
    format!("<{tag}>{pairs}</{tag}>")
}

fn device(id: &str, agent: &str, pairs: &str) -> String {
    format!(r#"<primitive id="{id}" class="stonith" type="{agent}">{}</primitive>"#, set("instance_attributes", pairs))
}

fn bmc(id: &str, pairs: &str) -> String {
    device(id, "fence_ipmilan", &format!("ip={id}|username=u|password=Zq7|lanplus=1|{pairs}"))
}

fn strip(id: &str, pairs: &str) -> String {
    device(id, "fence_apc_snmp", &format!("ipaddr={id}|community=Zq7|{pairs}"))
}

fn stopped(resource: &str) -> String {
    format!(r#"<clone id="c">{}{resource}</clone>"#, set("meta_attributes", "target-role=stopped"))
}

fn level(index: u8, target: &str, devices: &str) -> String {
    format!(r#"<fencing-level index="{index}" {target} devices="{devices}"/>"#)
}

/// Of the nodes `a`, in rack 1, and `B`.
fn cib(properties: &str, resources: &[String], levels: &[String]) -> String {
    format!(
        r#"<?xml version="1.0" ?><cib><configuration><crm_config>{}</crm_config>
        <nodes><node uname="a">{}</node><node uname="B"/></nodes>
        <resources>{}</resources><fencing-topology>{}</fencing-topology></configuration></cib>"#,
        set("cluster_property_set", properties),
        set("instance_attributes", "rack=1"),
        resources.concat(),
        levels.concat(),
    )
}

/// A node's levels, as `picket status` would name them.
fn levels(spec: &Value, node: &str) -> Vec<String> {
    let spec = picket_spec::Spec::parse(spec.to_string().as_bytes()).unwrap();
    spec.levels(&node.parse().unwrap()).iter().map(ToString::to_string).collect()
}

#[test]
fn a_cib_becomes_levels_and_private_files() {
    let desk = Desk::new();
    let (spec, notes) = super::import(&desk, "pacemaker", CIB);
    assert_eq!(spec["defaults"], json!({"afterFence": "stayOff"}));
    let strips = |outlets: &[u8]| {
        let each = |strip| outlets.iter().map(move |outlet| format!("snmp 192.0.2.{strip}:161 apc {outlet}"));
        [41, 42].into_iter().flat_map(each).collect::<Vec<_>>().join(" + ")
    };
    assert_eq!(levels(&spec, "kiln-1"), ["ipmi 192.0.2.31:623".into(), strips(&[1])]);
    assert_eq!(levels(&spec, "kiln-3"), ["redfish https://192.0.2.33 /redfish/v1/Systems/1".into(), strips(&[3, 4])]);
    let old_names = json!({"address": "192.0.2.32:623", "username": "fencer", "passwordFile": "bmc-kiln-2-password", "timeout": "90s"});
    assert_eq!(spec["nodes"]["kiln-2"]["fence"][0]["ipmi"], old_names);
    assert_eq!(spec["nodes"]["kiln-1"]["fence"][0]["ipmi"]["timeout"], "2m");
    assert_eq!(desk.read("secrets/bmc-kiln-1-password"), "Zq7 one=1");
    assert_eq!(desk.mode("secrets/strip-l-community"), 0o600);
    assert!(!desk.path("secrets/retired-password").exists());
    assert_named(&notes, &["dump: it is left out", "retired: it is left out: it is stopped", "pcmk_delay_base"]);
    assert_eq!(import(&format!("\u{feff}\r\n{}", CIB.replace('\n', "\r\n"))).0, spec);
}

#[test]
fn two_strips_never_become_two_levels() {
    let map = "pcmk_host_map=a:1";
    let devices = [strip("l", map), strip("r", map), bmc("m", "pcmk_host_list=a")];
    let to_a = |index, devices| level(index, r#"target="a""#, devices);
    for topology in [
        vec![],
        vec![to_a(3, "r"), to_a(2, "l"), to_a(1, "m")],
        vec![to_a(1, "m"), to_a(2, "l")],
        vec![to_a(1, "m"), to_a(2, "r,l")],
    ] {
        let (spec, _) = import(&cib("", &devices, &topology));
        assert_eq!(levels(&spec, "a"), ["ipmi m:623", "snmp l:161 apc 1 + snmp r:161 apc 1"], "{topology:?}");
    }
    let own = |id| device(id, "fence_ours", &format!("ip={id}|{map}"));
    let (spec, _) = import(&cib("", &[own("l"), own("r")], &[]));
    assert_eq!(levels(&spec, "a"), ["fence_ours ip=l plug=1 + fence_ours ip=r plug=1"]);
}

#[test]
fn a_strip_that_cannot_be_carried_over_takes_its_partner_with_it() {
    let map = "pcmk_host_map=a:1";
    for other in [
        stopped(&strip("r", map)),
        device("r", "fence_cyberpower_ssh", map),
        device("r", "fence_wti", "ip=r|pcmk_host_map=a:servers"),
        device("r", "apcmastersnmp", "ipaddr=r"),
        strip("r", "plug=1"),
        strip("r", map).replace("<nvpair", "<rule/><nvpair"),
    ] {
        let (spec, notes) = import(&cib("", &[strip("l", map), other.clone(), bmc("m", "pcmk_host_list=a")], &[]));
        assert_eq!(levels(&spec, "a"), ["ipmi m:623"], "{other}");
        assert_named(&notes, &["the level l is left out: it needs r"]);
    }
}

#[test]
fn strips_that_are_given_once_for_off_and_once_for_on_count_once() {
    let outlet = |id, ip, action| {
        device(id, "fence_apc_snmp", &format!("ipaddr={ip}|community=Zq7|port=1|action={action}|pcmk_host_list=a"))
    };
    let devices =
        [outlet("l0", "l", "off"), outlet("r0", "r", "off"), outlet("l1", "l", "on"), outlet("r1", "r", "on")];
    let (spec, _) = import(&cib("", &devices, &[level(1, r#"target="a""#, "l0,r0,l1,r1")]));
    assert_eq!(levels(&spec, "a"), ["snmp l:161 apc 1 + snmp r:161 apc 1"]);
    assert!(spec["nodes"]["a"]["afterFence"].is_null());
    assert_eq!(import(&cib("", &devices[..2], &[])).0["nodes"]["a"]["afterFence"], "stayOff");
}

#[test]
fn levels_go_by_name_pattern_and_attribute() {
    let vcenter = device("v", "fence_vmware_rest", r"ip=v|login=u|passwd=Zq7|pcmk_host_map=a:vm\ 1 b=vm2");
    let devices = [bmc("m", ""), vcenter, device("k", "fence_kdump", ""), bmc("stray", "")];
    let topology = [
        level(1, r#"target-attribute="rack" target-value="1""#, "k,v"),
        level(2, r#"target="b""#, "m"),
        level(3, r#"target-pattern="^[[:upper:]]$""#, "v"),
        level(4, r#"target="a""#, "v,gone"),
        level(5, r#"target="c""#, "v"),
    ];
    let (spec, notes) = import(&cib("", &devices, &topology));
    assert_eq!(levels(&spec, "a"), ["vsphere https://v vm 1"]);
    assert_eq!(levels(&spec, "b"), ["ipmi m:623", "vsphere https://v vm2"]);
    assert_named(&notes, &["there is no device gone", "stray: it is left out", "k: it is left out", "targets no node"]);
}

#[test]
fn groups_clones_templates_and_references_hand_their_settings_down() {
    let resources = r#"
        <template id="t" class="stonith" type="fence_ilo4">
          <instance_attributes><nvpair id="user" name="login" value="u"/><nvpair name="ipaddr" value="no"/></instance_attributes>
        </template>
        <clone id="c"><group id="g">
          <instance_attributes id="shared"><nvpair name="passwd" value="Zq7&amp;&quot;"/></instance_attributes>
          <primitive id="one" template="t">
            <instance_attributes score="1"><nvpair name="ipaddr" value="low"/></instance_attributes>
            <instance_attributes score="INFINITY">
              <nvpair name="ipaddr" value="high"/><nvpair name="pcmk_host_list" value="a,a.example.org"/>
            </instance_attributes>
          </primitive>
        </group></clone>
        <primitive id="two" class="stonith" type="fence_ipmilan">
          <instance_attributes id-ref="shared"/>
          <instance_attributes><nvpair id-ref="user"/><nvpair name="pcmk_host_map" value="B:192.0.2.2"/></instance_attributes>
        </primitive>
        <primitive id="web" class="ocf" provider="heartbeat" type="apache"/>"#;
    let desk = Desk::new();
    let (spec, notes) = super::import(&desk, "pacemaker", &cib("", &[resources.into()], &[]));
    assert_eq!([levels(&spec, "a"), levels(&spec, "b")], [["ipmi high:623"], ["ipmi 192.0.2.2:623"]]);
    assert_eq!([desk.read("secrets/one-password"), desk.read("secrets/two-password")], ["Zq7&\""; 2]);
    assert_named(&notes, &["a.example.org is left out", "leaves out web"]);
}

#[test]
fn a_password_that_is_kept_elsewhere_is_asked_for() {
    for device in [
        device("m", "fence_ipmilan", "ip=m|login=u|passwd=lrm://|pcmk_host_list=a"),
        device("m", "fence_ipmilan", "ip=m|login=u|passwd=******|pcmk_host_list=a"),
        device("m", "fence_ipmilan", "ip=m|login=u|passwd_script=/bin/pw|pcmk_host_list=a"),
        device("m", "external/ipmi", "ipaddr=m|userid=u|passwd=/pw|passwd_method=file|hostname=a|interface=lanplus"),
    ] {
        let desk = Desk::new();
        let (spec, notes) = super::import(&desk, "pacemaker", &cib("", &[device], &[]));
        let ipmi = json!({"address": "m:623", "username": "u", "passwordFile": "m-password"});
        assert_eq!(spec["nodes"]["a"]["fence"], json!([{"ipmi": ipmi}]));
        assert_named(&notes, &["write it in the file m-password"]);
        assert!(!desk.path("secrets").exists());
    }
}

#[test]
fn properties_and_sbds_settings_are_carried_over() {
    let desk = Desk::new();
    desk.write(
        "sbd",
        "# sbd\nSBD_DEVICE=\"/dev/sdb\"\nSBD_WATCHDOG_DEV=/dev/watchdog1\nSBD_WATCHDOG_TIMEOUT='15'\nSBD_OPTS=\n",
    );
    let properties = "fencing-enabled=false|fencing-timeout=PT2M|stonith-watchdog-timeout=30|no-quorum-policy=stop";
    let input = cib(properties, &[device("disk", "external/sbd", ""), bmc("m", "pcmk_host_list=a")], &[]);
    let (spec, notes) = super::import(&desk, "pacemaker sbd", &input);
    assert_eq!(spec["timing"], json!({"watchdog": "15s"}));
    assert_eq!([&spec["observeOnly"], &spec["defaults"]], [&json!(true), &json!({"watchdog": "auto"})]);
    assert_eq!(spec["nodes"]["a"]["fence"][0]["ipmi"]["timeout"], "2m");
    assert_named(
        &notes,
        &["SBD_DEVICE", "--watchdog", "no-quorum-policy", "disk: it is left out", "B: it has no power"],
    );
    assert_named(&import(&cib("stonith-watchdog-timeout=-1", &[], &[])).1, &["/etc/sysconfig/sbd"]);
}

#[test]
fn what_cannot_be_read_safely_is_refused() {
    let with = |device: String| cib("", &[device], &[]);
    for (input, cause) in [
        (" Resource: m (class=stonith type=fence_ipmilan)\n  Attributes: password=Zq7".into(), "`pcs cluster cib`"),
        ("primitive m stonith:fence_ipmilan \\\n\tparams passwd=Zq7".into(), "`crm configure show xml`"),
        (String::new(), "`cibadmin --query`"),
        (format!("<resources>{}</resources>", bmc("m", "")), "not a whole CIB"),
        (CIB[..CIB.find("<constraints").unwrap()].into(), "cut short"),
        (CIB.replace("Zq7-two", "&Zq7;"), "the XML is damaged"),
        ("<a>".repeat(100_000), "cut short"),
        (CIB.replace("Zq7-two", "Zq7&#10;action=on"), "line break"),
        (cib("", &[], &[]), "no fence device"),
        (with(bmc("m", "pcmk_host_list=a B")), "a and b share"),
        (with(bmc("m", "passwd=Zq7-other")), "two values"),
        (with(strip("l", "pcmk_host_map=a:1;a:2")), "twice"),
        (with(strip("l", "pcmk_host_map=a:1,b:2")), "NODE:PLUG"),
    ] {
        assert_refused("pacemaker", &input, cause);
    }
}
