//! Each driver against a server that someone else wrote.

use picket_core::power::{Belonging, Switch};
use serde_json::json;

use crate::rig::{Rig, assert_fails, isolated, level};

async fn ipmi_sim(rig: &Rig) -> tokio::process::Child {
    rig.write("lan.conf", include_str!("ipmi_sim/lan.conf"));
    rig.write("bmc.emu", include_str!("ipmi_sim/bmc.emu"));
    rig.write("chassis.sh", include_str!("ipmi_sim/chassis.sh"));
    rig.write("power", "1\n");
    rig.serve(623, &["ipmi_sim", "-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", "."]).await
}

#[test]
fn ipmi_against_ipmi_sim() {
    isolated(&["ipmi_sim"], &[], async |mut rig| {
        let _bmc = ipmi_sim(&rig).await;
        let with = |key: &str, value: serde_json::Value| {
            let mut device = json!({"address": "127.0.0.1", "username": "admin", "passwordFile": "password"});
            device[key] = value;
            level(json!({"ipmi": device}))
        };
        let bmc = with("timeout", json!("20s"));
        rig.cycle(&bmc, async || rig.text("power") == "1").await;
        // More logins than ipmi_sim has sessions, good and bad.
        rig.write("wrong", "wrong");
        for _ in 0..70 {
            assert_eq!(rig.read(&bmc).await.unwrap().belonging, Belonging::Matches);
            assert_fails(rig.read(&with("passwordFile", json!("wrong"))).await, "another password", false);
        }
        assert_fails(rig.read(&with("username", json!("nobody"))).await, "username", false);
        assert_fails(rig.read(&with("cipherSuite", json!(17))).await, "no cipher suite", false);

        rig.expected.uuid = Some("11111111-2222-3333-4444-555555555555".into());
        assert_fails(rig.switch(&bmc, Switch::Off).await, "another machine", false);
        assert_eq!(rig.text("power"), "1");
        let unchecked = with("skipIdentityCheck", json!(true));
        assert_eq!(rig.read(&unchecked).await.unwrap().belonging, Belonging::Unknown);
    });
}

#[test]
fn agent_against_fence_ipmilan() {
    isolated(&["ipmi_sim", "ipmitool", "fence_ipmilan"], &[], async |rig| {
        let _bmc = ipmi_sim(&rig).await;
        rig.install("fence_ipmilan");
        let agent = level(json!({"agent": {
            "name": "fence_ipmilan",
            "options": {"ip": "127.0.0.1", "username": "admin", "lanplus": "", "cipher": "3", "power_wait": "0"},
            "secretOptions": {"password": "password"},
        }}));
        rig.cycle(&agent, async || rig.text("power") == "1").await;
        rig.write("password", "wrong");
        assert_fails(rig.switch(&agent, Switch::Off).await, "status failed", false);
    });
}
