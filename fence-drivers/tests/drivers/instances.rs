//! Machines that come back by themselves: made anew under the old name, or restarted by an "off".

use std::time::Duration;

use picket_core::power::{Instance, Power, Switch, SwitchError};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{LONG, Rig, assert_fails, isolated, until},
};

const TRUST: (&str, &str) = ("SSL_CERT_FILE", "$DIR/ca.pem");

async fn switch_bound(rig: &Rig, kind: Kind, switch: Switch, instance: &Instance) -> Result<(), SwitchError> {
    rig.drivers.switch(&kind.level(PORT), switch, &rig.expected, instance, Instant::now() + LONG).await
}

#[test]
fn no_command_goes_to_a_machine_that_was_made_anew_under_the_name() {
    isolated(&[], &[TRUST], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Gce, true);
        for kind in [Kind::Gce, Kind::Azure] {
            mock.reset(Phase::On, Behaviour::Normal);
            let seen_on = Instance(rig.read(&kind.level(PORT)).await.unwrap().identifiers);
            switch_bound(&rig, kind, Switch::Off, &seen_on).await.unwrap();
            assert_eq!(mock.machine().commands, [Switch::Off]);

            for phase in [Phase::On, Phase::Off] {
                mock.reset(phase, Behaviour::Normal);
                mock.machine().generation = 1;
                for switch in [Switch::Off, Switch::On] {
                    let result = switch_bound(&rig, kind, switch, &seen_on).await;
                    assert_fails(result.map_err(|failure| failure.error), "is left alone", false);
                }
                switch_bound(&rig, kind, Switch::Replace, &seen_on).await.unwrap();
                assert_eq!(mock.machine().commands, []);
            }
        }
    });
}

#[test]
fn an_off_is_not_repeated_to_a_machine_that_takes_the_name_meanwhile() {
    isolated(&[], &[], async |rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Gce.level(PORT));
        mock.credentials(&rig, Kind::Gce, true);
        mock.reset(Phase::On, Behaviour::Ignores);
        let group = async {
            until("the command", async || !mock.machine().commands.is_empty()).await;
            mock.machine().generation = 1;
        };
        let ((), result) = tokio::join!(group, rig.switch(&level, Switch::Off));
        assert_fails(result, "is left alone", true);
        assert_eq!(mock.machine().commands, [Switch::Off]);
    });
}

/// To its device, a machine that is restarted at once looks like one whose command was ignored.
#[test]
fn an_off_that_was_accepted_is_repeated_only_once() {
    isolated(&["fakebmc"], &[], async |rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Ipmi.level(PORT));
        let _bmc = crate::suite::pyghmi(&rig, "3").await;
        mock.reset(Phase::On, Behaviour::Ignores);
        // IPMI repeats after 5 s.
        let deadline = Instant::now() + Duration::from_secs(25);
        let result = rig.drivers.switch(&level, Switch::Off, &rig.expected, &Instance::default(), deadline).await;
        let failure = result.unwrap_err();
        assert_eq!((failure.accepted, failure.error.may_land), (2, true));
        assert_eq!(mock.machine().commands, [Switch::Off; 2]);
    });
}

#[test]
fn an_instance_is_gone_only_where_its_cloud_knows_the_place_and_not_the_name() {
    isolated(&[], &[TRUST], async |rig| {
        let mock = Mock::start(&rig).await;
        mock.credentials(&rig, Kind::Gce, true);
        mock.reset(Phase::Gone, Behaviour::Normal);
        for kind in [Kind::Gce, Kind::Azure] {
            assert_eq!(rig.power(&kind.level(PORT)).await, Power::Gone);
        }
        assert_fails(rig.read(&Kind::Aws.level(PORT)).await, "NotFound", false);
        for (kind, code, message) in [
            (Kind::Gce, "notFound", "The resource 'projects/p' was not found"),
            (Kind::Azure, "ResourceGroupNotFound", "Resource group 'g' could not be found"),
            (Kind::Azure, "SubscriptionNotFound", "The subscription 's' could not be found"),
        ] {
            mock.machine().quirks = json!({"notFound": [code, message]});
            assert_fails(rig.read(&kind.level(PORT)).await, message, false);
        }
    });
}

#[test]
fn only_a_spot_instance_that_cannot_be_stopped_is_terminated_instead() {
    const ONE_TIME: &str = "You can't stop the Spot Instance 'i-0abc' because it is associated with a one-time request";
    isolated(&[], &[], async |rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Aws.level(PORT));
        mock.machine().quirks = json!({"lifecycle": "spot"});
        rig.switch(&level, Switch::Off).await.unwrap();
        assert_eq!(mock.machine().commands, [Switch::Off]);

        mock.reset(Phase::On, Behaviour::Normal);
        mock.machine().quirks = json!({"cannotStop": "The instance does not have an 'ebs' root device type"});
        assert!(rig.switch(&level, Switch::Off).await.is_err());
        assert_eq!(mock.machine().commands, []);

        mock.machine().quirks = json!({"lifecycle": "spot", "cannotStop": ONE_TIME});
        rig.switch(&level, Switch::Off).await.unwrap();
        assert_eq!(mock.machine().commands, [Switch::Replace]);
        assert_fails(rig.switch(&level, Switch::On).await, "cannot be started", false);
    });
}
