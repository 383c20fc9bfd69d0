//! A benchmark: how much longer than the device itself a confirmed power-off takes, beside ClusterLabs' agents.
//!
//! `cargo test --workspace --test drivers speed -- --ignored --nocapture` prints the figures of docs/drivers.md.

use std::{fs, io::Write, time::Duration};

use picket_core::power::Switch;
use picket_spec::Level;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{CANARY, Rig, isolated},
    servers::{self, CLOUDALONE, LIBVIRT, STRIP, output},
    suite::pyghmi,
};

const SAMPLES: u32 = 10;
/// An agent must have something after the object that `fence_apc_snmp` walks to.
const NAME: &str = "override .1.3.6.1.2.1.1.5.0 octet_str pdu";
const ROWS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/power-off.md");

fn report(device: &str, program: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let [median, worst] = [samples.len() / 2, samples.len() - 1].map(|at| samples[at].as_secs_f64());
    let mut rows = fs::File::options().create(true).append(true).open(ROWS).unwrap();
    writeln!(rows, "| {device} | {program} | {median:.3} s | {worst:.3} s |").unwrap();
}

/// On a device that switches at once. Picket starts each time with no session, and nothing remembered.
async fn compare(rig: &mut Rig, device: &str, level: &Level, agent: Option<(&str, &str)>) {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        rig.switch(level, Switch::On).await.unwrap();
        rig.forget();
        let start = Instant::now();
        rig.switch(level, Switch::Off).await.unwrap();
        ours.push(start.elapsed());

        let Some((program, options)) = agent else { continue };
        rig.switch(level, Switch::On).await.unwrap();
        rig.write("options", &format!("action=off {options}\n").replace(' ', "\n"));
        let start = Instant::now();
        let said = output(rig, &["sh", "-c", &format!("{program} <options")]).await;
        theirs.push(start.elapsed());
        assert_eq!(said, "Success: Powered OFF");
    }
    report(device, "Picket", ours);
    agent.into_iter().for_each(|(program, _)| report(device, &format!("`{program}`"), theirs.clone()));
}

/// On the mock, which takes over a second. What counts is the time before the command, and after the power has gone.
async fn lag(rig: &Rig, mock: &Mock, kind: Kind) {
    let mut lags = Vec::new();
    for sample in 0..SAMPLES {
        mock.reset(Phase::On, Behaviour::Stuck);
        let device = async {
            while mock.machine().commands.is_empty() {
                sleep(Duration::from_millis(1)).await;
            }
            let commanded = Instant::now();
            sleep(Duration::from_millis(1100 + 13 * u64::from(sample))).await;
            mock.machine().phase = Phase::Off;
            commanded.elapsed()
        };
        let (level, start) = (kind.level(PORT), Instant::now());
        let (own_time, outcome) = tokio::join!(device, rig.switch(&level, Switch::Off));
        outcome.unwrap();
        lags.push(start.elapsed() - own_time);
    }
    report(&format!("a slow mock of `{kind:?}`").to_lowercase(), "Picket", lags);
}

#[test]
#[ignore = "a benchmark"]
fn confirmed_power_off() {
    fs::write(ROWS, "").unwrap();
    let tools = [LIBVIRT, &["snmpd", "cloudalone", "vsphere-simulator", "fence_pve"]].concat();
    isolated(&tools, CLOUDALONE, async |mut rig| {
        let mock = Mock::start(&rig).await;
        let mut server = servers::fakepve(&rig).await;
        let options = format!("ip=127.0.0.1 username=root@pam password={CANARY} plug=101 pve_node=pve2 ssl_insecure=1");
        compare(&mut rig, "fakepve", &servers::proxmox(json!({})), Some(("fence_pve", &options))).await;
        server.kill().await.unwrap();

        let _vcenter = servers::govmomi(&rig, "vcenter").await;
        compare(&mut rig, "govmomi's simulator", &servers::vsphere(json!({})), None).await;

        let _libvirtd = servers::libvirtd(&rig).await;
        // A shell stands in for its SSH login, which can only flatter the agent.
        let shell = format!("PS1='[EXPECT]# ' LIBVIRT_DEFAULT_URI='{}' exec bash --norc", servers::socket_uri(&rig));
        rig.write("login", &format!("#!/bin/sh\n{shell}\n"));
        let options =
            format!("ip=127.0.0.1 username=u identity_file=ssh-key plug=w1 ssh_path={}/login", rig.dir.display());
        compare(&mut rig, "libvirtd over TLS", &servers::libvirt_over_tls(json!({})), Some(("fence_virsh", &options)))
            .await;
        compare(&mut rig, "libvirtd over SSH", &servers::libvirt_over_ssh(json!({})), None).await;

        let _cloud = servers::cloudalone(&rig).await;
        compare(&mut rig, "cloudalone", &servers::hetzner(json!({})), None).await;

        let options = format!(
            "ip=127.0.0.1 ipport={} username=admin password={CANARY} ssl_insecure=1 systems_uri=/redfish/v1/Systems/1",
            PORT + 1
        );
        let bmc = Kind::Redfish.with(0, json!({"url": format!("https://127.0.0.1:{}", PORT + 1), "caFile": "ca.pem"}));
        compare(&mut rig, "a Redfish mock over TLS", &bmc, Some(("fence_redfish", &options))).await;

        let mut agent = servers::snmpd(
            &rig,
            PORT,
            &format!("{STRIP}\noverride .1.3.6.1.2.1.1.2.0 object_id .1.3.6.1.4.1.318.1.3.4.5\n{NAME}"),
        )
        .await;
        let v2c = json!({"communityFile": "password", "username": null, "authPasswordFile": null, "privacyPasswordFile": null});
        let options = format!("ip=127.0.0.1 ipport={PORT} snmp_version=2c community={CANARY} plug=1");
        compare(&mut rig, "snmpd, v2c", &Kind::Snmp.with(PORT, v2c), Some(("fence_apc_snmp", &options))).await;
        compare(&mut rig, "snmpd, v3", &Kind::Snmp.level(PORT), None).await;

        for kind in [Kind::Snmp, Kind::Redfish, Kind::Proxmox, Kind::Vsphere, Kind::Libvirt, Kind::Hetzner] {
            lag(&rig, &mock, kind).await;
        }
        agent.kill().await.unwrap();
        let _bmc = pyghmi(&rig, "3").await;
        lag(&rig, &mock, Kind::Ipmi).await;
    });
    println!("{}", fs::read_to_string(ROWS).unwrap());
}
