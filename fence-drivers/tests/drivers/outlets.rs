//! SNMP against Net-SNMP's agent, which holds the values that each vendor's MIB defines.

use std::time::Duration;

use picket_core::power::{Power, Switch};
use picket_spec::Level;
use serde_json::{Value, json};

use crate::{
    mock::overlay,
    rig::{CANARY, Rig, assert_fails, isolated, level, until},
    servers::{output, snmpd},
};

const TOOLS: &[&str] = &["snmpd", "snmpget", "snmpset"];
const CUSTOM: &str = "1.3.6.1.4.1.8072.9999.1";
/// No MIB has this value.
const UNSET: i32 = 99;

struct Model {
    name: &'static str,
    outlet: &'static str,
    /// With its values for on, off and neither.
    state: (&'static str, [i32; 3]),
    on: (&'static str, i32),
    off: (&'static str, i32),
}

#[rustfmt::skip]
const MODELS: [Model; 5] = [
    Model { name: "apc", outlet: "010", state: ("4.1.318.1.1.12.3.5.1.1.4.10", [1, 2, 3]),
        on: ("4.1.318.1.1.12.3.3.1.1.4.10", 1), off: ("4.1.318.1.1.12.3.3.1.1.4.10", 2) },
    Model { name: "cyberpower", outlet: "3", state: ("4.1.3808.1.1.3.3.5.1.1.4.3", [1, 2, 0]),
        on: ("4.1.3808.1.1.3.3.3.1.1.4.3", 1), off: ("4.1.3808.1.1.3.3.3.1.1.4.3", 2) },
    Model { name: "eaton", outlet: "3", state: ("4.1.534.6.6.7.6.6.1.2.0.3", [1, 0, 2]),
        on: ("4.1.534.6.6.7.6.6.1.4.0.3", 0), off: ("4.1.534.6.6.7.6.6.1.3.0.3", 0) },
    Model { name: "raritan", outlet: "2.10", state: ("4.1.13742.6.4.1.2.1.3.2.10", [7, 8, 0]),
        on: ("4.1.13742.6.4.1.2.1.2.2.10", 1), off: ("4.1.13742.6.4.1.2.1.2.2.10", 0) },
    Model { name: "poe", outlet: "3", state: ("2.1.105.1.1.1.6.1.3", [3, 1, 2]),
        on: ("2.1.105.1.1.1.3.1.3", 1), off: ("2.1.105.1.1.1.3.1.3", 2) },
];

fn outlet(changes: Value) -> Level {
    let mut device = json!({"address": "127.0.0.1", "communityFile": "password"});
    overlay(&mut device, &changes);
    level(json!({"snmp": device}))
}

async fn get(rig: &Rig, oid: &str) -> String {
    output(rig, &["snmpget", "-m", "", "-v2c", "-Oqv", "-c", CANARY, "127.0.0.1", &format!("1.3.6.1.{oid}")]).await
}

async fn set(rig: &Rig, oid: &str, value: i32) {
    let (oid, value) = (format!("1.3.6.1.{oid}"), value.to_string());
    output(rig, &["snmpset", "-m", "", "-v2c", "-c", CANARY, "127.0.0.1", &oid, "i", &value]).await;
}

#[test]
fn each_model_is_read_and_switched_by_its_mib() {
    isolated(TOOLS, &[], async |rig| {
        let oids = std::collections::BTreeSet::from_iter(MODELS.iter().flat_map(|it| [it.state.0, it.on.0, it.off.0]));
        let values: String = oids.iter().map(|oid| format!("override -rw .1.3.6.1.{oid} integer {UNSET}\n")).collect();
        let _agent = snmpd(&rig, 161, &values).await;
        for Model { name, outlet: number, state: (state, [is_on, is_off, neither]), on, off } in MODELS {
            let level = outlet(json!({"model": name, "outlet": number}));
            for (switch, (command, value), after) in [(Switch::On, on, is_on), (Switch::Off, off, is_off)] {
                let relay = async {
                    until("the command", async || get(&rig, command).await == value.to_string()).await;
                    set(&rig, state, after).await;
                };
                let driver = async {
                    rig.switch(&level, switch).await.unwrap();
                    assert_eq!(get(&rig, state).await, after.to_string(), "{name}");
                };
                tokio::join!(relay, driver);
            }
            set(&rig, state, neither).await;
            assert!(matches!(rig.power(&level).await, Power::Other(_)), "{name}");
            assert_fails(rig.read(&outlet(json!({"model": name, "outlet": "4"}))).await, "the device has no", false);
        }
    });
}

#[test]
fn a_custom_oid_with_every_kind_of_login() {
    isolated(TOOLS, &[], async |rig| {
        let users =
            [("md5", "MD5", None), ("sha256", "SHA-256", Some("aes128")), ("sha512", "SHA-512", Some("aes256"))];
        let mut settings = format!("override -rw .{CUSTOM} integer 1\nrocommunity reader 127.0.0.1\n");
        for (name, hash, cipher) in users {
            let privacy = cipher.map_or(String::new(), |cipher| format!("AES-{} {CANARY}", &cipher[3..]));
            settings += &format!("createUser {name} {hash} {CANARY} {privacy}\nrwuser {name} auth\n");
        }
        let _agent = snmpd(&rig, 161, &settings).await;
        let custom = |mut login: Value| {
            login["custom"] = json!({"stateOid": CUSTOM, "onState": 1, "offState": 0});
            outlet(login)
        };
        let v3 = |name, hash, cipher: Option<&str>, password| {
            custom(json!({
                "communityFile": null, "username": name, "authProtocol": hash, "authPasswordFile": password,
                "privacyProtocol": cipher, "privacyPasswordFile": cipher.and(Some("password")),
            }))
        };
        let logins = users.map(|(name, _, cipher)| v3(name, name, cipher, "password"));
        for level in logins.iter().chain([&custom(json!({}))]) {
            rig.cycle(level, async || get(&rig, &CUSTOM[8..]).await == "1").await;
        }

        rig.write("wrong", "a wrong one");
        rig.write("reader", "reader");
        assert_fails(rig.read(&v3("md5", "md5", None, "wrong")).await, "login was refused", false);
        assert_fails(rig.read(&v3("nobody", "md5", None, "password")).await, "login was refused", false);
        assert_fails(rig.read(&v3("md5", "md5", None, "reader")).await, "8 bytes or more", false);
        assert_fails(
            rig.switch(&custom(json!({"communityFile": "reader"})), Switch::Off).await,
            "right to write",
            true,
        );
        let unheard =
            rig.switch_within(&custom(json!({"communityFile": "wrong"})), Switch::Off, Duration::from_secs(1)).await;
        assert_fails(unheard, "no answer", false);
    });
}
