//! Each device's model and firmware, from servers that someone else wrote.

use serde_json::json;

use crate::{
    mock::Mock,
    rig::{CANARY, isolated, level},
    servers::{self, proxmox, snmpd, vsphere},
};

#[test]
fn a_strip_is_described_without_its_community() {
    isolated(&["snmpd"], &[], async |rig| {
        let state = "override .1.3.6.1.4.1.318.1.1.12.3.5.1.1.4.1 integer 1";
        let name = format!("override .1.3.6.1.2.1.1.1.0 octet_str \"Strip v7 {CANARY}\"");
        let _agent = snmpd(&rig, 161, &format!("{state}\n{name}")).await;
        let strip = json!({"address": "127.0.0.1", "model": "apc", "outlet": "1", "communityFile": "password"});
        assert_eq!(rig.describe(&level(json!({"snmp": strip}))).await, ["Strip v7 *", ""]);
    });
}

#[test]
fn hypervisors_tell_their_versions() {
    isolated(&["fakepve", "vsphere-simulator", "curl"], &[], async |rig| {
        let (_mock, pve) = (Mock::start(&rig).await, servers::fakepve(&rig).await);
        let [model, version] = rig.describe(&proxmox(json!({}))).await;
        assert!(model == "Proxmox VE" && version.starts_with(char::is_numeric), "{model} {version}");
        { pve }.kill().await.unwrap();
        let _server = servers::govmomi(&rig, "vcenter").await;
        let [model, version] = rig.describe(&vsphere(json!({"vm": "w1"}))).await;
        assert!(model.starts_with("VMware vCenter") && version == "6.5.0", "{model} {version}");
    });
}
