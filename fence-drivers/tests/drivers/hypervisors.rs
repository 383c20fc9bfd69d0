//! The drivers for virtual machines, against servers that someone else wrote.

use std::time::Duration;

use picket_core::power::{Belonging, Power, Switch};
use picket_spec::Level;
use serde_json::json;

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{LONG, Rig, UUID, assert_fails, isolated, level},
    servers::{self, CLOUDALONE, LIBVIRT, befall, hcloud, hetzner, proxmox, virsh, vsphere},
};

/// [`UUID`] as a guest with an older SMBIOS reads it.
const SWAPPED: &str = "33221100-5544-7766-8899-aabbccddeeff";

async fn assert_is(rig: &Rig, level: &Level, state: &str) {
    assert_eq!(rig.power(level).await, Power::Other(state.into()));
}

/// The name by which discovery knows the rig's machine.
async fn discovered(rig: &Rig, level: &Level) -> String {
    let found = rig.drivers.discover(&level.devices()[0], LONG).await.unwrap();
    let ours: Vec<_> = found.iter().filter(|found| found.is(&rig.expected)).collect();
    assert!(found.len() > 1 && ours.len() == 1, "{found:?}");
    ours[0].name.clone().unwrap()
}

#[test]
fn a_member_of_a_proxmox_cluster_that_stands_alone_is_not_believed() {
    isolated(&[], &[("SSL_CERT_FILE", "$DIR/ca.pem")], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Proxmox, true);
        let lone = Kind::Proxmox.level(PORT);
        rig.read(&lone).await.unwrap();
        let mut member = json!(lone);
        member["proxmox"]["otherUrls"] = json!(["https://127.0.0.1:8007"]);
        assert!(rig.read(&level(member)).await.is_err());
    });
}

#[test]
fn proxmox_against_fakepve() {
    isolated(&["fakepve", "curl"], &[], async |rig| {
        let (_mock, _pve) = (Mock::start(&rig).await, servers::fakepve(&rig).await);
        let (vm, runs) = (proxmox(json!({})), async || befall(&rig, "").await.starts_with("running"));
        rig.cycle(&vm, runs).await;
        assert_eq!(rig.read(&vm).await.unwrap().belonging, Belonging::Matches);
        assert_eq!(discovered(&rig, &vm).await, "101");

        // It has moved, and the first host that the spec names is down.
        befall(&rig, r#"node="pve1""#).await;
        let moved = json!({"vm": "101", "url": "https://127.0.0.1:8007", "otherUrls": ["https://127.0.0.1:8006"]});
        rig.cycle(&proxmox(moved), runs).await;

        befall(&rig, r#"lock="backup""#).await;
        assert_fails(rig.switch_within(&vm, Switch::Off, Duration::from_secs(3)).await, "locked for backup", false);
        befall(&rig, r#"lock=null&qmpstatus="paused""#).await;
        assert_is(&rig, &vm, "paused").await;
        rig.switch(&vm, Switch::Off).await.unwrap();
        for (lock, state) in [("suspended", "hibernated"), ("migrate", "locked for migrate")] {
            befall(&rig, &format!(r#"lock="{lock}""#)).await;
            assert_is(&rig, &vm, state).await;
        }
        befall(&rig, r#"lock=null&start_error="no+disk""#).await;
        assert_fails(rig.switch(&vm, Switch::On).await, "its task failed: no disk", true);

        befall(&rig, "quorate=false").await;
        assert_fails(rig.read(&vm).await, "no quorum", false);
        befall(&rig, "quorate=true").await;
        assert_fails(rig.read(&proxmox(json!({"vm": "w2"}))).await, "no such VM", false);
        befall(&rig, r#"name="other""#).await;
        assert_fails(rig.read(&proxmox(json!({"vm": "other"}))).await, "several VMs", false);
        rig.write("password", "wrong");
        assert_fails(rig.read(&vm).await, "401", false);
    });
}

#[test]
fn a_vm_of_proxmoxs_ha_is_off_only_once_ha_will_leave_it_so() {
    isolated(&["fakepve", "curl"], &[], async |rig| {
        let (_mock, _pve, vm) = (Mock::start(&rig).await, servers::fakepve(&rig).await, proxmox(json!({})));
        befall(&rig, r#"ha_state="started"&status="stopped""#).await;
        assert_is(&rig, &vm, "to be started by HA").await;
        rig.switch(&vm, Switch::Off).await.unwrap();
        assert_eq!(rig.power(&vm).await, Power::Off);
        rig.switch(&vm, Switch::On).await.unwrap();
        rig.cycle(&vm, async || befall(&rig, "").await.starts_with("running")).await;
    });
}

#[test]
fn vsphere_against_govmomis_simulator() {
    isolated(&["vsphere-simulator", "curl"], &[], async |mut rig| {
        Mock::start(&rig).await;
        rig.expected.uuid = Some(SWAPPED.into());
        let from_provider = |id: &str| vsphere(json!({"vm": null})).resolve(&"w1".parse().unwrap(), Some(id)).unwrap();
        // The second server knows nothing of the first one's session.
        for kind in ["vcenter", "esxi"] {
            let mut server = servers::govmomi(&rig, kind).await;
            let vm = from_provider(&format!("vsphere://{UUID}"));
            for vm in [&vm, &from_provider(&format!("vsphere://{SWAPPED}")), &vsphere(json!({"vm": "w1"}))] {
                rig.cycle(vm, async || befall(&rig, "").await == "poweredOn").await;
                assert_eq!(rig.read(vm).await.unwrap().belonging, Belonging::Matches);
            }
            assert_eq!(discovered(&rig, &vm).await, UUID);

            befall(&rig, "power=suspended").await;
            assert_is(&rig, &vm, "suspended").await;
            rig.switch(&vm, Switch::Off).await.unwrap();
            assert_eq!(befall(&rig, "connection=orphaned").await, "poweredOff");
            assert_is(&rig, &vm, "orphaned").await;
            befall(&rig, "connection=connected&host=notResponding").await;
            assert_fails(rig.read(&vm).await, "its host esx1 does not answer", false);
            assert_fails(rig.read(&vsphere(json!({"vm": "w2"}))).await, "no such VM", false);
            server.kill().await.unwrap();
        }
        rig.forget();
        let _server = servers::govmomi(&rig, "vcenter").await;
        befall(&rig, &format!("copy={UUID}")).await;
        assert_fails(rig.read(&vsphere(json!({}))).await, "several VMs", false);
        rig.write("password", "<wrong&");
        assert_fails(rig.read(&vsphere(json!({}))).await, "InvalidLogin", false);
    });
}

#[test]
fn libvirt_against_libvirtd() {
    isolated(LIBVIRT, &[], async |rig| {
        let (_mock, _daemon) = (Mock::start(&rig).await, servers::libvirtd(&rig).await);
        let vm = level(json!({"libvirt": {"uri": servers::socket_uri(&rig), "vm": "w1"}}));
        for vm in [&vm, &servers::libvirt_over_tls(json!({})), &servers::libvirt_over_ssh(json!({}))] {
            rig.cycle(vm, async || virsh(&rig, "domstate w1").await == "running").await;
            assert_eq!(rig.read(vm).await.unwrap().belonging, Belonging::Matches);
        }
        assert_eq!(discovered(&rig, &vm).await, "w1");
        let [_, version] = rig.describe(&vm).await;
        assert!(virsh(&rig, "version --daemon").await.ends_with(&format!("daemon: {version}")), "{version}");

        virsh(&rig, "managedsave w1").await;
        assert_eq!(virsh(&rig, "domstate w1").await, "shut off");
        assert_is(&rig, &vm, "saved").await;
        assert_fails(rig.switch_within(&vm, Switch::Off, Duration::from_secs(2)).await, "could resume", false);
        virsh(&rig, "start w1; suspend w1").await;
        assert_is(&rig, &vm, "paused").await;
        rig.switch(&vm, Switch::Off).await.unwrap();
        virsh(&rig, "start w1; undefine w1 --managed-save").await;
        assert_fails(rig.switch(&vm, Switch::Off).await, "transient", false);
        virsh(&rig, "destroy w1").await;
        assert_fails(rig.read(&vm).await, "not found", false);

        let stranger = rcgen::generate_simple_self_signed(["stranger".into()]).unwrap();
        rig.write("stranger.pem", &(stranger.cert.pem() + &stranger.signing_key.serialize_pem()));
        let stranger = json!({"certificateFile": "stranger.pem", "keyFile": "stranger.pem"});
        for (vm, cause) in [
            (servers::libvirt_over_tls(stranger), "refused certificateFile"),
            (servers::libvirt_over_tls(json!({"caFile": "stranger.pem"})), "is not trusted"),
            (servers::libvirt_over_ssh(json!({"keyFile": "other-key"})), "Permission denied"),
            (servers::libvirt_over_ssh(json!({"knownHostsFile": "other-hosts"})), "lacks the host's key"),
        ] {
            assert_fails(rig.read(&vm).await, cause, false);
        }
    });
}

#[test]
fn hetzner_against_cloudalone() {
    isolated(&["cloudalone", "curl"], CLOUDALONE, async |rig| {
        let _cloud = servers::cloudalone(&rig).await;
        let server = hetzner(json!({"server": null})).resolve(&"w1".parse().unwrap(), Some("hcloud://1")).unwrap();
        rig.cycle(&server, async || hcloud(&rig, "servers/1", &[]).await["server"]["status"] == "running").await;
        assert_fails(rig.read(&hetzner(json!({"server": "2"}))).await, "not_found", false);
        rig.write("wrong", "wrong");
        assert_fails(rig.read(&hetzner(json!({"tokenFile": "wrong"}))).await, "401", false);
        rig.switch(&server, Switch::Replace).await.unwrap();
        assert_eq!(hcloud(&rig, "servers/1", &[]).await["error"]["code"], "not_found");
    });
}

#[test]
fn a_hetzner_server_is_gone_only_if_its_project_has_the_record_of_its_deletion() {
    isolated(&[], &[], async |rig| {
        let (mock, server) = (Mock::start(&rig).await, Kind::Hetzner.level(PORT));
        mock.reset(Phase::Gone, Behaviour::Normal);
        let record = |id: u64, command: &str, status: &str| {
            let action = json!({"command": command, "status": status, "resources": [{"type": "server", "id": id}]});
            mock.machine().quirks = json!({"history": [action]});
        };
        for (id, command, status) in
            [(4711, "delete_server", "success"), (4710, "delete_server", "running"), (4710, "stop_server", "success")]
        {
            record(id, command, status);
            assert_fails(rig.read(&server).await, "not_found", false);
        }
        record(4710, "delete_server", "success");
        assert_eq!(rig.power(&server).await, Power::Gone);
    });
}

#[test]
fn a_command_that_fails_in_the_background_is_reported_and_not_waited_out() {
    isolated(&[], &[("SSL_CERT_FILE", "$DIR/ca.pem")], async |rig| {
        let mock = Mock::start(&rig).await;
        for kind in [Kind::Azure, Kind::Hetzner, Kind::Proxmox, Kind::Vsphere] {
            mock.reset(Phase::On, Behaviour::Ignores);
            mock.machine().quirks = json!({"laterError": "a policy forbids it", "before8.2": true});
            assert_fails(rig.switch(&kind.level(PORT), Switch::Off).await, "a policy forbids it", true);
            assert_eq!(mock.machine().commands, [Switch::Off]);
        }
    });
}
