//! Each driver against a server that someone else wrote. The shared suite runs IPMI against pyghmi as well.

use picket_core::power::{Belonging, Power, Switch};
use serde_json::json;

use crate::{
    mock::{Kind, Mock},
    rig::{Rig, UUID, assert_fails, isolated, level},
};

async fn ipmi_sim(rig: &Rig) -> tokio::process::Child {
    rig.write("lan.conf", include_str!("ipmi_sim/lan.conf"));
    rig.write("bmc.emu", include_str!("ipmi_sim/bmc.emu"));
    rig.write("chassis.sh", include_str!("ipmi_sim/chassis.sh"));
    rig.write("power", "1\n");
    rig.serve_udp(623, &["ipmi_sim", "-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", "."]).await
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
        assert_eq!(rig.describe(&bmc).await, ["manufacturer 4753, product 0x0f02", "9.08"]);
        // More logins than ipmi_sim has sessions, good and bad.
        for attempt in 0..70 {
            rig.write("wrong", &format!("wrong {attempt}"));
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

#[test]
fn redfish_against_sushy_emulator() {
    isolated(&["sushy-emulator"], &[], async |rig| {
        // Only for its certificates.
        Mock::start(&rig).await;
        let hash =
            "import bcrypt; print(bcrypt.hashpw(open('password', 'rb').read().strip(), bcrypt.gensalt(4)).decode())";
        rig.write("users", &format!("admin:{}", python(&rig, &["-c", hash]).await));
        let settings = format!(
            "SUSHY_EMULATOR_AUTH_FILE = 'users'\nSUSHY_EMULATOR_STATE_DIR = 'state'\n\
             SUSHY_EMULATOR_FAKE_SYSTEMS = [{{'uuid': '{UUID}', 'name': 'w1', 'power_state': 'On', 'nics': []}}]"
        );
        rig.write("sushy.conf", &settings);
        let command = "sushy-emulator --fake --config sushy.conf -i 127.0.0.1 -p 443 \
             --ssl-certificate cert.pem --ssl-key key.pem";
        let _sushy = rig.serve(443, &command.split(' ').collect::<Vec<_>>()).await;

        let bmc = Kind::Redfish.with(0, json!({"url": "https://127.0.0.1", "caFile": "ca.pem"}));
        let truth = format!(
            "from sushy_tools.emulator.memoize import PersistentDict as D; d = D(); \
             d.make_permanent('state', 'fakedriver'); print(d['{UUID}']['power_state'])"
        );
        rig.cycle(&bmc, async || python(&rig, &["-c", &truth]).await == "On").await;
        assert_eq!(rig.read(&bmc).await.unwrap().belonging, Belonging::Matches);
        let [model, firmware] = rig.describe(&bmc).await;
        assert!(model.starts_with("Sushy") && firmware.starts_with("BMC "), "{model}; {firmware}");
        rig.write("password", "wrong");
        assert_fails(rig.switch(&bmc, Switch::Off).await, "401", false);
    });
}

#[test]
fn aws_against_moto_with_signatures_checked() {
    isolated(&["moto_server"], &[("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")], async |rig| {
        let _moto = rig.serve(5000, &["moto_server", "-H", "127.0.0.1", "-p", "5000"]).await;
        rig.write("ec2.py", include_str!("ec2.py"));
        let instances = python(&rig, &["ec2.py", "setup"]).await;
        let (plain, member) = instances.split_once(' ').unwrap();
        let state = async |id| python(&rig, &["ec2.py", id]).await;
        let instance = |id: &str, by: &str| Kind::Aws.with(5000, json!({"instanceId": id, "replaceBy": by}));

        rig.cycle(&instance(plain, "terminate"), async || state(plain).await != "stopped").await;
        let outside_a_group = rig.switch(&instance(plain, "markUnhealthy"), Switch::Replace).await;
        assert_fails(outside_a_group, "no Auto Scaling group", false);
        rig.switch(&instance(plain, "terminate"), Switch::Replace).await.unwrap();
        assert_eq!(state(plain).await, "terminated");
        assert_eq!(rig.power(&instance(plain, "terminate")).await, Power::Off);
        rig.switch(&instance(member, "markUnhealthy"), Switch::Replace).await.unwrap();
        assert_eq!(state(member).await, "running\nunhealthy");
        assert_fails(rig.read(&instance("i-0123456789abcdef0", "terminate")).await, "NotFound", false);

        rig.write("aws", &format!("{}x", rig.text("aws")));
        assert_fails(rig.switch(&instance(member, "terminate"), Switch::Off).await, "AuthFailure", false);
    });
}

async fn python(rig: &Rig, arguments: &[&str]) -> String {
    let output = tokio::process::Command::new("python3").args(arguments).current_dir(&rig.dir).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
