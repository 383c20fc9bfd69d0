//! Starting the hypervisors, emulators and agents that others wrote, each with one machine that runs.

use picket_spec::Level;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    mock::overlay,
    rig::{CANARY, Rig, UUID, level, until},
};

pub const LIBVIRT: &[&str] = &["libvirtd", "virsh", "virt-ssh-helper", "ssh", "fakepve"];

/// What a program prints. It must succeed.
pub async fn output(rig: &Rig, command: &[&str]) -> String {
    let output = Command::new(command[0]).args(&command[1..]).current_dir(&rig.dir).output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Tells fakepve or the vSphere simulator what has happened, and gives the machine's true state.
pub async fn befall(rig: &Rig, changes: &str) -> String {
    output(rig, &["curl", "-sfg", &format!("127.0.0.1:8080/test?{changes}")]).await
}

fn with(kind: &str, mut device: Value, changes: Value) -> Level {
    overlay(&mut device, &changes);
    level(json!({kind: device}))
}

/// Like the other hypervisors, it needs the mock's certificates.
pub async fn fakepve(rig: &Rig) -> Child {
    rig.write("pve.py", include_str!("pve.py"));
    rig.serve(8080, &["python3", "pve.py", UUID]).await
}

pub fn proxmox(changes: Value) -> Level {
    let login = json!({"tokenId": "root@pam!picket", "tokenFile": "password", "caFile": "ca.pem"});
    let mut device = json!({"url": "https://127.0.0.1:8006", "vm": "w1"});
    overlay(&mut device, &login);
    with("proxmox", device, changes)
}

/// `kind` is `vcenter` or `esxi`.
pub async fn govmomi(rig: &Rig, kind: &str) -> Child {
    rig.serve(8080, &["vsphere-simulator", kind, UUID]).await
}

pub fn vsphere(changes: Value) -> Level {
    let device = json!({
        "url": "https://127.0.0.1", "username": "picket", "passwordFile": "password", "caFile": "ca.pem", "vm": UUID,
    });
    with("vsphere", device, changes)
}

pub async fn libvirtd(rig: &Rig) -> Child {
    rig.write("libvirtd.sh", include_str!("libvirtd.sh"));
    rig.write("sshd.py", include_str!("sshd.py"));
    let domain = format!("<name>w1</name><uuid>{UUID}</uuid><memory>1024</memory><os><type>hvm</type></os>");
    rig.write("w1.xml", &format!("<domain type='test'>{domain}</domain>"));
    rig.serve(22, &["unshare", "--mount-proc", "--pid", "--kill-child", "sh", "libvirtd.sh"]).await
}

pub fn socket_uri(rig: &Rig) -> String {
    format!("test+unix:///default?socket={}/libvirt-sock", rig.dir.display())
}

pub async fn virsh(rig: &Rig, command: &str) -> String {
    output(rig, &["virsh", "-q", "-c", &socket_uri(rig), command]).await
}

pub fn libvirt_over_tls(changes: Value) -> Level {
    let device = json!({
        "uri": "test+tls://127.0.0.1/default", "vm": "w1",
        "caFile": "ca.pem", "certificateFile": "cert.pem", "keyFile": "key.pem",
    });
    with("libvirt", device, changes)
}

pub fn libvirt_over_ssh(changes: Value) -> Level {
    let device = json!({
        "uri": "test+ssh://picket@127.0.0.1/default", "vm": UUID, "keyFile": "ssh-key", "knownHostsFile": "known-hosts",
    });
    with("libvirt", device, changes)
}

/// Net-SNMP's agent, with the canary as the community that may write and as the password of the user `picket`.
pub async fn snmpd(rig: &Rig, port: u16, settings: &str) -> Child {
    rig.write("snmp-password", CANARY);
    rig.write("strip.py", include_str!("../mock/strip.py"));
    let user = format!("createUser picket SHA {CANARY} AES {CANARY}\nrwuser picket priv");
    rig.write("snmpd.conf", &format!("rwcommunity {CANARY} 127.0.0.1\n{user}\n{settings}\n"));
    let (address, state) = (format!("udp:127.0.0.1:{port}"), format!("--persistentDir={}/snmp", rig.dir.display()));
    let modules = "override,pass_persist,vacm_conf,usmConf";
    rig.serve_udp(port, &["snmpd", "-f", "-Le", "-m", "", "-C", "-c", "snmpd.conf", "-I", modules, &state, &address])
        .await
}

/// For [`snmpd`]: outlet 1 of an APC strip feeds the mock machine.
pub const STRIP: &str = "pass_persist .1.3.6.1.4.1.318 /usr/bin/env python3 strip.py";
pub const CLOUDALONE: &[(&str, &str)] = &[("CLOUDALONE_TOKEN", CANARY), ("CLOUDALONE_HOME", "$DIR")];

/// Its server has the id 1.
pub async fn cloudalone(rig: &Rig) -> Child {
    let cloud = rig.serve(5000, &["cloudalone", "serve", "--host", "127.0.0.1", "--port", "5000"]).await;
    hcloud(rig, "servers", &["--json", r#"{"name": "w1", "server_type": "small", "image": "debian-13"}"#]).await;
    until("the server runs", async || hcloud(rig, "servers/1", &[]).await["server"]["status"] == "running").await;
    cloud
}

pub async fn hcloud(rig: &Rig, path: &str, options: &[&str]) -> Value {
    let (token, url) = (format!("Authorization: Bearer {CANARY}"), format!("127.0.0.1:5000/v1/{path}"));
    serde_json::from_str(&output(rig, &[&["curl", "-s", "-H", &token, &url], options].concat()).await).unwrap()
}

pub fn hetzner(changes: Value) -> Level {
    with("hetzner", json!({"tokenFile": "password", "server": "1", "endpoint": "http://127.0.0.1:5000"}), changes)
}
