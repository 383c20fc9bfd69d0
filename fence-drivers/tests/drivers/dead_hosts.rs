//! A virtual machine whose host has died. The mock machine is that host, behind a Redfish BMC.

use std::time::Duration;

use picket_core::power::{Power, Switch};
use serde_json::{Value, json};

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{UUID, assert_fails, isolated, level},
    servers::{self, LIBVIRT, befall, proxmox, virsh, vsphere},
};

fn hosts(name: Option<&str>) -> Value {
    json!({"hosts": [{"name": name, "redfish": json!(Kind::Redfish.level(PORT))["redfish"]}]})
}

#[test]
fn a_proxmox_vm_is_proved_by_the_bmc_of_its_host_which_is_never_switched() {
    isolated(&["fakepve", "curl"], &[], async |mut rig| {
        let (host, _pve, vm) = (Mock::start(&rig).await, servers::fakepve(&rig).await, proxmox(hosts(Some("pve2"))));
        assert_eq!(rig.check(&vm).await.unwrap().power, Power::On);
        befall(&rig, "online=false").await;
        assert_fails(rig.read(&proxmox(json!({}))).await, "with that host's BMC under hosts", false);
        assert_fails(rig.switch(&vm, Switch::Off).await, "never switches a hypervisor", false);
        assert_eq!(host.machine().commands, []);

        host.reset(Phase::Off, Behaviour::Normal);
        assert_eq!(rig.power(&vm).await, Power::Off);
        assert_fails(rig.switch(&vm, Switch::On).await, "never switches a hypervisor", false);
        assert_eq!(host.machine().commands, []);
        for (change, wait) in [
            (r#"lock="migrate""#, "may run elsewhere"),
            (r#"lock="suspended""#, "could resume"),
            ("lock=null&quorate=false", "no quorum"),
        ] {
            befall(&rig, change).await;
            assert_fails(rig.read(&vm).await, wait, false);
        }
        befall(&rig, "quorate=true").await;
        rig.forget();
        assert_fails(rig.read(&vm).await, "never saw that host's BMC on", false);

        befall(&rig, r#"node="pve1""#).await;
        assert_eq!(rig.power(&vm).await, Power::On, "someone has started it on another host");
    });
}

#[test]
fn proxmoxs_ha_is_told_to_keep_a_stranded_vm_stopped_and_its_fencing_is_awaited() {
    isolated(&["fakepve", "curl"], &[], async |rig| {
        let (host, _pve) = (Mock::start(&rig).await, servers::fakepve(&rig).await);
        let (plain, with_bmc) = (proxmox(json!({})), proxmox(hosts(Some("pve2"))));
        rig.check(&with_bmc).await.unwrap();
        befall(&rig, r#"online=false&ha_state="started""#).await;
        host.reset(Phase::Off, Behaviour::Normal);
        assert!(matches!(rig.power(&with_bmc).await, Power::Other(words) if words.contains("restarted by HA")));

        assert_fails(rig.switch(&plain, Switch::Off).await, "waits for the hypervisor's HA to fence", true);
        assert_eq!(befall(&rig, "").await, "running stopped");
        assert_eq!(rig.power(&with_bmc).await, Power::Off);

        // HA has fenced pve2, and recovered the machine in the state that was asked for.
        befall(&rig, r#"node="pve1"&status="stopped"&ha_state="stopped""#).await;
        assert_eq!(rig.power(&plain).await, Power::Off);
        rig.switch(&plain, Switch::On).await.unwrap();
    });
}

#[test]
fn a_vcenter_vm_is_proved_by_its_hosts_own_bmc_unless_ha_may_have_restarted_it() {
    isolated(&["vsphere-simulator", "curl"], &[], async |rig| {
        let (host, _vcenter) = (Mock::start(&rig).await, servers::govmomi(&rig, "vcenter").await);
        let vm = vsphere(hosts(Some("esx1")));
        host.reset(Phase::Off, Behaviour::Normal);
        befall(&rig, "host=notResponding&connection=disconnected").await;
        assert_fails(rig.read(&vm).await, "another machine's", false);
        befall(&rig, &format!("hostUuid={UUID}")).await;
        assert_eq!(rig.power(&vm).await, Power::Off);
        befall(&rig, "power=suspended").await;
        assert_fails(rig.read(&vm).await, "could resume", false);
        befall(&rig, "power=poweredOn&ha=hostDown").await;
        assert_fails(rig.switch(&vm, Switch::Off).await, "may have restarted it elsewhere", false);
        assert_eq!(host.machine().commands, []);
    });
}

#[test]
fn only_a_host_that_is_in_no_cluster_is_taken_at_its_last_word() {
    isolated(&["vsphere-simulator", "curl"], &[], async |rig| {
        let (host, vm) = (Mock::start(&rig).await, vsphere(hosts(Some("esx1"))));
        for (kind, manager, is_proved) in [("esxi", "", true), ("esxi", "192.0.2.1", false), ("vcenter", "", false)] {
            host.reset(Phase::On, Behaviour::Normal);
            let mut server = servers::govmomi(&rig, kind).await;
            befall(&rig, &format!("hostUuid={UUID}&manager={manager}")).await;
            assert_eq!(rig.check(&vm).await.unwrap().power, Power::On);
            server.kill().await.unwrap();
            host.reset(Phase::Off, Behaviour::Normal);
            assert_eq!(rig.read(&vm).await.ok().map(|reading| reading.power), is_proved.then_some(Power::Off));
        }
    });
}

#[test]
fn a_libvirt_domain_is_proved_by_its_hosts_bmc_only_if_it_was_last_seen_running_there() {
    isolated(LIBVIRT, &[], async |rig| {
        let (host, _daemon) = (Mock::start(&rig).await, servers::libvirtd(&rig).await);
        // The way to the daemon is a link, which can be taken away and put back.
        let (socket, link) = (rig.dir.join("libvirt-sock"), rig.dir.join("way"));
        let uri = format!("test:///default?socket={}", link.display());
        let vm = level(json!({"libvirt": {"uri": uri, "vm": "w1", "hosts": hosts(None)["hosts"]}}));
        for (last_act, wait) in [
            ("domstate w1", None),
            ("managedsave w1", Some("could resume")),
            ("undefine w1 --managed-save", Some("cannot connect")),
        ] {
            host.reset(Phase::On, Behaviour::Normal);
            std::os::unix::fs::symlink(&socket, &link).unwrap();
            virsh(&rig, last_act).await;
            let _ = rig.check(&vm).await;
            std::fs::remove_file(&link).unwrap();
            assert!(rig.switch_within(&vm, Switch::Off, Duration::from_secs(10)).await.is_err());
            assert_eq!(host.machine().commands, []);
            host.reset(Phase::Off, Behaviour::Normal);
            match wait {
                None => assert_eq!(rig.power(&vm).await, Power::Off),
                Some(wait) => assert_fails(rig.read(&vm).await, wait, false),
            }
        }
    });
}

#[test]
fn a_faulty_host_bmc_is_named_and_does_not_hold_up_the_machines_own_fence() {
    isolated(&["fakepve", "curl"], &[], async |mut rig| {
        let (host, _pve, vm) = (Mock::start(&rig).await, servers::fakepve(&rig).await, proxmox(hosts(Some("pve2"))));
        for (phase, fault) in [(Phase::On, None), (Phase::Gone, Some("redfish")), (Phase::Off, Some("is not on"))] {
            rig.forget();
            host.reset(phase, Behaviour::Normal);
            assert_eq!(rig.check(&vm).await.unwrap().power, Power::On);
            let found = rig.drivers.host_faults(&vm);
            assert_eq!(found.is_some(), fault.is_some());
            assert!(found.unwrap_or_default().contains(fault.unwrap_or_default()));
        }
        rig.switch(&vm, Switch::Off).await.unwrap();
        befall(&rig, "online=false").await;
        assert_fails(rig.read(&vm).await, "never saw that host's BMC on", false);
    });
}
