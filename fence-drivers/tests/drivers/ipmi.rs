//! IPMI on a bad network, and its choice of cipher suite.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use picket_core::power::{Power, Switch};
use serde_json::json;
use tokio::{net::UdpSocket, process::Command};

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{assert_fails, isolated, level, until},
    suite::pyghmi,
};

const RELAY: u16 = 623;
/// Payload types.
const OPEN_SESSION: u8 = 0x10;
const RAKP_2: u8 = 0x13;
const SEALED: u8 = 0xc0;

/// Stands between the driver and the BMC. `meddle` is told whether a packet comes from the BMC, and returns what to
/// pass on.
async fn relay(mut meddle: impl FnMut(bool, &[u8]) -> Vec<Vec<u8>> + Send + 'static) {
    let front = UdpSocket::bind(("127.0.0.1", RELAY)).await.unwrap();
    let (mut client, mut back) = (None, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    tokio::spawn(async move {
        let (mut request, mut reply) = ([0; 1024], [0; 1024]);
        loop {
            tokio::select! {
                Ok((length, from)) = front.recv_from(&mut request) => {
                    // pyghmi tells sessions apart by their source port.
                    if client.replace(from) != Some(from) {
                        back = UdpSocket::bind("127.0.0.1:0").await.unwrap();
                    }
                    for packet in meddle(false, &request[..length]) {
                        back.send_to(&packet, ("127.0.0.1", PORT)).await.unwrap();
                    }
                }
                Ok(length) = back.recv(&mut reply) => {
                    for packet in meddle(true, &reply[..length]) {
                        let _ = front.send_to(&packet, client.unwrap()).await;
                    }
                }
            }
        }
    });
}

#[test]
fn every_step_survives_a_lost_packet() {
    isolated(&["fakebmc"], &[], async |rig| {
        let (mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "3").await);
        let mut requests = 0;
        relay(move |from_bmc, packet| {
            requests += usize::from(!from_bmc);
            if !from_bmc && requests % 2 == 1 { vec![] } else { vec![packet.to_vec()] }
        })
        .await;
        rig.switch(&Kind::Ipmi.level(RELAY), Switch::Off).await.unwrap();
        assert_eq!(mock.machine().phase, Phase::Off);
    });
}

#[test]
fn an_old_reply_is_not_taken_for_a_new_one() {
    isolated(&["fakebmc", "curl"], &[], async |rig| {
        let (mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "3").await);
        let mut replies = Vec::new();
        // Each reply comes behind all the earlier ones.
        relay(move |from_bmc, packet| {
            if !from_bmc {
                return vec![packet.to_vec()];
            }
            replies.push(packet.to_vec());
            replies.clone()
        })
        .await;
        // The BMC first reads off. Its machine comes on while the level's other device is being switched.
        mock.reset(Phase::Off, Behaviour::Normal);
        let other = r#"case $action in
            status) [ -e off ] || exec echo "Status: ON"; echo "Status: OFF"; exit 2;;
            off) tr -d '\n' <password | curl -s --data-binary @- 127.0.0.1:8000/raw/on >off;;
            esac"#;
        crate::agent::script(&rig, other);
        let both = level(json!({"all": [Kind::Ipmi.level(RELAY), {"agent": {"name": "fence_test"}}]}));
        rig.switch(&both, Switch::Off).await.unwrap();
        assert_eq!(mock.machine().commands[0], Switch::On);
        assert_eq!(mock.machine().phase, Phase::Off);
    });
}

#[test]
fn the_suite_is_remembered_and_is_never_0() {
    isolated(&["fakebmc"], &[], async |rig| {
        let (_mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "3").await);
        let (proposed, downgrade) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(false)));
        let shared = (proposed.clone(), downgrade.clone());
        relay(move |from_bmc, packet| {
            let mut packet = packet.to_vec();
            if packet[4..6] == [6, OPEN_SESSION] {
                shared.0.lock().unwrap().push(packet[28]);
            } else if from_bmc && packet[4..6] == [6, OPEN_SESSION + 1] && *shared.1.lock().unwrap() {
                [packet[32], packet[40], packet[48]] = [0; 3];
            }
            vec![packet]
        })
        .await;
        let level = Kind::Ipmi.level(RELAY);
        for first_authentication_algorithm in [3, 1] {
            assert_eq!(rig.power(&level).await, Power::On);
            assert_eq!(std::mem::take(&mut *proposed.lock().unwrap())[0], first_authentication_algorithm);
        }
        *downgrade.lock().unwrap() = true;
        assert_fails(rig.read(&level).await, "no cipher suite", false);
    });
}

#[test]
fn suite_17_against_a_bmc_that_ipmitool_accepts() {
    isolated(&["fakebmc", "ipmitool"], &[], async |rig| {
        let (mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "17").await);
        let arguments = format!("-I lanplus -C 17 -H 127.0.0.1 -p {PORT} -U admin -f password chassis power status");
        let output = Command::new("ipmitool").args(arguments.split(' ')).current_dir(&rig.dir).output().await.unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "Chassis Power is on", "{output:?}");

        rig.cycle(&Kind::Ipmi.level(PORT), async || mock.machine().phase == Phase::On).await;
        assert_fails(rig.read(&Kind::Ipmi.with(PORT, json!({"cipherSuite": 3}))).await, "no cipher suite", false);
    });
}

#[test]
fn a_cancelled_call_closes_its_session() {
    isolated(&["fakebmc"], &[], async |rig| {
        let (mock, _bmc, level) = (Mock::start(&rig).await, pyghmi(&rig, "3").await, Kind::Ipmi.level(PORT));
        mock.reset(Phase::On, Behaviour::Ignores);
        tokio::select! {
            result = rig.switch(&level, Switch::Off) => panic!("{result:?}"),
            () = until("the command", async || !mock.machine().commands.is_empty()) => {}
        }
        until("the session is closed", async || rig.text("closed") == "yes").await;
    });
}

#[test]
fn a_process_that_was_frozen_does_not_retransmit() {
    const TIME: Duration = Duration::from_secs(5);
    isolated(&["fakebmc"], &[], async |rig| {
        let (mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "3").await);
        let (machine, lost) = (mock.clone(), Arc::new(Mutex::new(0)));
        let count = lost.clone();
        relay(move |from_bmc, packet| {
            if from_bmc || packet[5] != SEALED || machine.machine().reads == 0 {
                return vec![packet.to_vec()];
            }
            // The command is lost, and the whole runtime stops while the driver waits for its answer.
            *count.lock().unwrap() += 1;
            std::thread::sleep(TIME);
            vec![]
        })
        .await;
        assert_fails(rig.switch_within(&Kind::Ipmi.level(RELAY), Switch::Off, TIME).await, "deadline", true);
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(*lost.lock().unwrap(), 1);
    });
}

#[test]
fn suite_3_is_tried_whatever_status_17_was_refused_with() {
    isolated(&["fakebmc"], &[], async |mut rig| {
        let (_mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "3").await);
        let status = Arc::new(Mutex::new(0));
        let shared = status.clone();
        relay(move |from_bmc, packet| {
            let mut packet = packet.to_vec();
            if from_bmc && packet[4..6] == [6, OPEN_SESSION + 1] && packet[17] != 0 {
                packet[17] = *shared.lock().unwrap();
            }
            vec![packet]
        })
        .await;
        for refusal in [0x01, 0x04, 0x09, 0x0a, 0x11] {
            *status.lock().unwrap() = refusal;
            rig.forget();
            assert_eq!(rig.check(&Kind::Ipmi.level(RELAY)).await.unwrap().power, Power::On);
        }
        *status.lock().unwrap() = 0x0a;
        assert_fails(rig.check(&Kind::Ipmi.with(RELAY, json!({"cipherSuite": 17}))).await, "that privilege", false);
    });
}

/// OpenBMC's refusal of a login is all zeros but for its status, so it does not repeat the request's tag.
#[test]
fn openbmcs_refusals_are_named() {
    isolated(&["fakebmc"], &[], async |mut rig| {
        let (_mock, _bmc) = (Mock::start(&rig).await, pyghmi(&rig, "17").await);
        let status = Arc::new(Mutex::new(0));
        let shared = status.clone();
        relay(move |from_bmc, packet| {
            let mut packet = packet.to_vec();
            if from_bmc && packet[4..6] == [6, RAKP_2] {
                packet[16..].fill(0);
                packet[17] = *shared.lock().unwrap();
            }
            vec![packet]
        })
        .await;
        for (refusal, cause) in [(0x0d, "has locked it"), (0x09, "check that it is enabled"), (0x0a, "privilege")] {
            *status.lock().unwrap() = refusal;
            rig.forget();
            assert_fails(rig.check(&Kind::Ipmi.level(RELAY)).await, cause, false);
        }
    });
}
