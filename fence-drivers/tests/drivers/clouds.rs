//! What only the clouds have: replacing, scale sets and quota.

use std::time::Duration;

use picket_core::power::{Power, Switch};
use picket_fence_drivers::Purpose;
use serde_json::json;

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{assert_fails, isolated},
};

const TRUST: (&str, &str) = ("SSL_CERT_FILE", "$DIR/ca.pem");

#[test]
fn replacing_deletes_once_and_spares_the_successor() {
    isolated(&[], &[TRUST], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Gce, true);
        for kind in [Kind::Aws, Kind::Azure, Kind::Gce] {
            mock.reset(Phase::Off, Behaviour::Normal);
            // A new leader repeats the step.
            for _ in 0..2 {
                rig.switch(&kind.level(PORT), Switch::Replace).await.unwrap();
                assert_eq!(mock.machine().commands, [Switch::Replace]);
            }
        }
        for kind in [Kind::Azure, Kind::Gce] {
            mock.reset(Phase::On, Behaviour::Recreates);
            rig.switch(&kind.level(PORT), Switch::Replace).await.unwrap();
            assert_eq!(mock.machine().commands, [Switch::Replace]);
        }
        assert_fails(rig.switch(&Kind::Azure.level(PORT), Switch::Replace).await, "another machine", false);
        assert_fails(rig.switch(&Kind::Redfish.level(PORT), Switch::Replace).await, "only a cloud", false);
    });
}

#[test]
fn instances_come_from_provider_ids() {
    isolated(&[], &[TRUST], async |rig| {
        let mock = Mock::start(&rig).await;
        let level = Kind::Azure.with(PORT, json!({"subscriptionId": null, "resourceGroup": null, "vm": null}));
        rig.drivers.validate(&level).await.unwrap();
        assert_fails(rig.read(&level).await, "providerID", false);
        let id = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/\
                  virtualMachineScaleSets/set/virtualMachines/3";
        let level = level.resolve(&"w1".parse().unwrap(), Some(id)).unwrap();
        rig.cycle(&level, async || mock.machine().phase == Phase::On).await;
    });
}

#[test]
fn a_local_ssd_is_kept() {
    isolated(&[], &[], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Gce, true);
        mock.machine().quirks = json!({"disks": [{"type": "PERSISTENT"}, {"type": "SCRATCH"}]});
        rig.switch(&Kind::Gce.level(PORT), Switch::Off).await.unwrap();
        assert!(mock.machine().requests.iter().any(|request| request.ends_with("discardLocalSsd=false")));
    });
}

#[test]
fn an_operation_that_failed_at_once_is_sent_again() {
    isolated(&[], &[], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Gce, true);
        mock.machine().quirks = json!({"operationFails": "try again"});
        // Too short for the repeat of a command that was taken for accepted.
        rig.switch_within(&Kind::Gce.level(PORT), Switch::Off, Duration::from_secs(50)).await.unwrap();
        assert_eq!(mock.machine().requests.iter().filter(|request| request.contains("/stop")).count(), 2);
    });
}

#[test]
fn standing_checks_leave_the_quota_to_fences() {
    isolated(&[], &[], async |mut rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Aws.level(PORT));
        let (start, window) = (tokio::time::Instant::now(), Duration::from_secs(1));
        futures_util::future::join_all((0..200).map(|_| rig.read_within(&level, Purpose::Routine, window))).await;
        let ration = 21 + (start.elapsed() + window).as_millis() as usize / 500;
        assert!(mock.machine().requests.len() <= ration);
        assert_eq!(rig.power(&level).await, Power::On);

        rig.forget();
        mock.reset(Phase::On, Behaviour::Throttles);
        assert_fails(rig.check(&level).await, "RequestLimitExceeded", false);
        assert_fails(rig.read_within(&level, Purpose::Routine, window * 10).await, "leave the cloud's quota", false);
        assert_eq!(rig.power(&level).await, Power::On);
    });
}

#[test]
fn the_api_is_reached_through_https_proxy() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    isolated(&[], &[TRUST, ("HTTPS_PROXY", "http://127.0.0.1:3128")], async |rig| {
        let _mock = Mock::start(&rig).await;
        let proxy = tokio::net::TcpListener::bind("127.0.0.1:3128").await.unwrap();
        tokio::spawn(async move {
            let (mut client, mut request) = (proxy.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"\r\n\r\n") {
                request.push(client.read_u8().await.unwrap());
            }
            assert!(request.starts_with(b"CONNECT 127.0.0.1:9 "));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", PORT + 1)).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        });
        // Nothing listens there, so only the proxy can make it answer.
        let level = Kind::Aws.with(PORT, json!({"endpoint": "https://127.0.0.1:9"}));
        assert_eq!(rig.power(&level).await, Power::On);
    });
}
