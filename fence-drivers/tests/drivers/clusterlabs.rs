//! Debian's real agents: each is sound, is made so, or is refused.

use std::{fs, os::unix::fs::symlink};

use picket_core::power::{Power, Switch};
use serde_json::json;

use crate::{
    agent::{agent, script},
    rig::{assert_fails, isolated, level},
};

const UNKNOWN: &str = "Picket does not know";
const NO_PROOF: &str = "cannot prove that a machine is off: use ";

/// This fails when Debian adds an agent, whose source must then be read.
#[test]
fn every_installed_agent_has_been_read() {
    isolated(&["fence_ipmilan"], &[], async |rig| {
        let names = fs::read_dir("/usr/sbin").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let names: Vec<_> = names.filter(|name| name.starts_with("fence_")).collect();
        assert!(names.len() >= 80, "{names:?}");
        // The list goes by name, and eighty starts of Python would take long.
        script(&rig, "");
        for name in names {
            fs::copy(rig.dir.join("fence_test"), rig.dir.join(&name)).unwrap();
            let _ = rig.drivers.validate(&agent(&name, json!({}))).await;
        }
        assert!(!rig.text("log").contains(UNKNOWN), "{}", rig.text("log"));

        rig.drivers.validate(&agent("fence_test", json!({}))).await.unwrap();
        assert!(rig.text("log").contains(&format!("{UNKNOWN} fence_test")));
    });
}

#[test]
fn an_agent_whose_off_may_resume_is_refused_at_apply_and_on_each_use() {
    let agents = [
        ("fence_pve", "hibernated"),
        ("fence_virsh", "virsh is killed"),
        ("fence_vmware_rest", "suspended"),
        ("fence_vbox", "saved"),
        ("fence_aws", "the aws driver"),
        ("fence_crosslink", "ping"),
        ("fence_dummy", "switches nothing"),
    ];
    isolated(&agents.map(|(name, _)| name), &[], async |rig| {
        for (name, why) in agents {
            rig.install(name);
            let level = agent(name, json!({"ip": "127.0.0.1", "username": "u", "plug": "1"}));
            let error = rig.drivers.validate(&level).await.unwrap_err();
            assert!(error.contains(why) && error.contains(NO_PROOF), "{error}");
            assert_fails(rig.check(&level).await, why, false);
            assert_fails(rig.read(&level).await, why, false);
            assert_fails(rig.switch(&level, Switch::Off).await, why, false);
        }
    });
}

#[test]
fn a_link_or_a_wrapper_does_not_hide_an_agent() {
    isolated(&["fence_virsh"], &[], async |rig| {
        rig.install("fence_virsh");
        symlink("fence_virsh", rig.dir.join("fence_link")).unwrap();
        symlink("fence_virsh", rig.dir.join("fence_ipmilan")).unwrap();
        rig.write("fence_wrapper", "#!/bin/sh\nexec fence_virsh \"$@\"\n");
        for name in ["fence_link", "fence_ipmilan", "fence_wrapper"] {
            assert_fails(rig.read(&agent(name, json!({}))).await, "saved or suspended", false);
        }
    });
}

#[test]
fn an_unknown_agent_is_still_judged_by_its_metadata() {
    isolated(&["fence_brocade", "fence_ovh"], &[], async |rig| {
        for (original, why) in [("fence_brocade", "fabric"), ("fence_ovh", "no status action")] {
            rig.install(original);
            let copy = format!("{original}_copy");
            fs::copy(rig.dir.join(original), rig.dir.join(&copy)).unwrap();
            assert_fails(rig.read(&agent(&copy, json!({}))).await, why, false);
        }
    });
}

#[test]
fn an_snmp_answer_that_is_neither_on_nor_off_is_not_off() {
    let agents = [
        ("fence_apc_snmp", "1", "2"),
        ("fence_tripplite_snmp", "1", "2"),
        ("fence_emerson", "2", "1"),
        ("fence_ibmblade", "1", "0"),
        ("fence_ipdu", "1", "0"),
        ("fence_intelmodular", "2", "0"),
    ];
    isolated(&agents.map(|(name, ..)| name), &[("PATH", "$DIR:/usr/bin:/bin:/usr/sbin")], async |rig| {
        // Net-SNMP's tools print the object and its value, and exit 0 even if there is no such object.
        rig.write("snmpget", "#!/bin/sh\nfor oid; do :; done\necho \"$oid $(cat \"$HOME/answer\")\"\n");
        for (name, on, off) in agents {
            // A spec may name no program, so this gives the agent an snmpwalk that finds nothing.
            rig.write(name, &format!("#!/bin/sh\n{{ cat; echo snmpwalk_path=true; }} | /usr/sbin/{name} \"$@\"\n"));
            let options = json!({"ip": "127.0.0.1", "plug": "3"});
            let pdu =
                level(json!({"agent": {"name": name, "options": options, "secretOptions": {"community": "password"}}}));
            for (answer, power) in [(on, Power::On), (off, Power::Off)] {
                rig.write("answer", answer);
                assert_eq!(rig.power(&pdu).await, power, "{name}");
            }
            for answer in ["4", "No Such Instance currently exists at this OID"] {
                rig.write("answer", answer);
                assert_fails(rig.check(&pdu).await, "neither on nor off", false);
            }
        }
    });
}

#[test]
fn a_group_of_outlets_is_refused_where_its_off_may_be_partial() {
    isolated(&["fence_wti", "fence_raritan_px3", "ssh"], &[], async |rig| {
        for (name, single, group) in [("fence_wti", "A3", "w1"), ("fence_raritan_px3", "3", "a3")] {
            rig.install(name);
            let outlet =
                |key: &str, plug| agent(name, json!({"ip": "127.0.0.1", "username": "u", "ssh": "", key: plug}));
            rig.drivers.validate(&outlet("plug", single)).await.unwrap();
            for key in ["plug", "port"] {
                assert_fails(rig.read(&outlet(key, group)).await, "partly on", false);
            }
        }
    });
}
