//! The rules that hold for every driver. Only a real "off" is ever a proof.

use std::time::Duration;

use picket_core::power::{Belonging, Identity, Power, Switch};
use picket_fence_drivers::Purpose;
use picket_spec::Level;
use tokio::net::{TcpListener, UdpSocket};

use crate::{
    mock::{Behaviour, Kind, Mock, PORT, Phase},
    rig::{CANARY, Rig, UUID, assert_fails, assert_no_canary, isolated, until},
    servers::{STRIP, snmpd},
};

const SHORT: Duration = Duration::from_secs(1);

macro_rules! suite {
    ($($name:ident: $kind:ident, $tools:expr;)*) => {$(
        #[test]
        fn $name() {
            isolated($tools, &[("SSL_CERT_FILE", "$DIR/ca.pem")], async |rig| run(Kind::$kind, rig).await);
        }
    )*};
}

suite! {
    ipmi: Ipmi, &["fakebmc"];
    redfish: Redfish, &[];
    agent: Agent, &["curl"];
    aws: Aws, &[];
    azure: Azure, &[];
    gce: Gce, &[];
    hetzner: Hetzner, &[];
    proxmox: Proxmox, &[];
    vsphere: Vsphere, &[];
    libvirt: Libvirt, &[];
    snmp: Snmp, &["snmpd"];
}

struct Suite {
    kind: Kind,
    rig: Rig,
    mock: Mock,
    level: Level,
}

async fn run(kind: Kind, mut rig: Rig) {
    let mock = Mock::start(&rig).await;
    mock.credentials(&rig, kind, true);
    let _front = match kind {
        Kind::Ipmi => Some(pyghmi(&rig, "3").await),
        Kind::Snmp => Some(snmpd(&rig, PORT, STRIP).await),
        _ => None,
    };
    rig.expected.serial = (kind == Kind::Hetzner).then(|| "4710".into());
    rig.expected.instance_id = Some(if kind == Kind::Aws { "i-0abc" } else { "4710" }.into());
    let mut suite = Suite { kind, rig, mock, level: kind.level(PORT) };
    suite.switches_and_reads_back().await;
    suite.already_off().await;
    suite.slow_or_stuck().await;
    suite.accepted_but_ignored().await;
    suite.an_error_is_judged_by_the_state().await;
    suite.asleep_or_missing().await;
    suite.unreachable().await;
    suite.too_late().await;
    // libvirt has no password. Its certificates and keys are tried against the real daemon.
    if kind != Kind::Libvirt {
        suite.wrong_password().await;
    }
    suite.throttled().await;
    suite.garbage_and_endless_replies().await;
    suite.another_machine().await;
    assert_no_canary(&suite.rig.text("log.agents"));
}

pub async fn pyghmi(rig: &Rig, suite: &str) -> tokio::process::Child {
    rig.serve_udp(PORT, &["python3", "bmc.py", &PORT.to_string(), suite]).await
}

impl Suite {
    /// IPMI, APC's outlets and fence agents know only on and off.
    fn has_more_states(&self) -> bool {
        !matches!(self.kind, Kind::Ipmi | Kind::Agent | Kind::Snmp)
    }

    async fn switches_and_reads_back(&self) {
        self.rig.cycle(&self.level, async || self.mock.machine().phase == Phase::On).await;
        assert_eq!(self.mock.machine().commands, [Switch::Off, Switch::On]);
    }

    async fn already_off(&self) {
        self.mock.reset(Phase::Off, Behaviour::Normal);
        self.rig.switch(&self.level, Switch::Off).await.unwrap();
        assert_eq!(self.mock.machine().commands, []);
    }

    /// Holds the machine as it is until the driver has read it twice since the command, and then lets it go off.
    async fn waits_for_off(&self) {
        let machine = async {
            until("the command", async || !self.mock.machine().commands.is_empty()).await;
            let reads = self.mock.machine().reads;
            until("two more readings", async || self.mock.machine().reads >= reads + 2).await;
            self.mock.machine().phase = Phase::Off;
        };
        let driver = async {
            self.rig.switch(&self.level, Switch::Off).await.unwrap();
            assert_eq!(self.mock.machine().phase, Phase::Off);
        };
        tokio::join!(machine, driver);
    }

    async fn runs_out_of_time(&self) {
        let error = self.rig.switch_within(&self.level, Switch::Off, SHORT).await.unwrap_err();
        assert!(error.may_land || self.mock.machine().commands.is_empty(), "{error:?}");
    }

    async fn slow_or_stuck(&self) {
        self.mock.reset(Phase::On, Behaviour::Stuck);
        self.waits_for_off().await;
        self.mock.reset(Phase::On, Behaviour::Stuck);
        self.runs_out_of_time().await;
        self.mock.reset(Phase::Stopping, Behaviour::Stuck);
        assert_eq!(matches!(self.rig.power(&self.level).await, Power::Other(_)), self.has_more_states());
    }

    async fn accepted_but_ignored(&self) {
        self.mock.reset(Phase::On, Behaviour::Ignores);
        self.waits_for_off().await;
        self.mock.reset(Phase::On, Behaviour::Ignores);
        self.runs_out_of_time().await;
    }

    async fn an_error_is_judged_by_the_state(&self) {
        self.mock.reset(Phase::On, Behaviour::FailsButActs);
        self.rig.switch(&self.level, Switch::Off).await.unwrap();
        assert_eq!(self.mock.machine().phase, Phase::Off);
    }

    async fn asleep_or_missing(&self) {
        self.mock.reset(Phase::Asleep, Behaviour::Ignores);
        assert_ne!(self.rig.power(&self.level).await, Power::Off);
        self.mock.reset(Phase::Gone, Behaviour::Normal);
        assert_fails(self.rig.switch(&self.level, Switch::Off).await, "", false);
    }

    async fn unreachable(&self) {
        let (closed, silent) = (self.kind.level(PORT + 2), self.kind.level(PORT + 3));
        assert_fails(self.rig.switch(&closed, Switch::Off).await, &closed.to_string(), false);
        let address = ("127.0.0.1", PORT + 3);
        let _held = (TcpListener::bind(address).await.unwrap(), UdpSocket::bind(address).await.unwrap());
        assert_fails(self.rig.switch_within(&silent, Switch::Off, SHORT).await, &silent.to_string(), false);
    }

    async fn too_late(&self) {
        self.mock.reset(Phase::On, Behaviour::Normal);
        assert_fails(self.rig.switch_within(&self.level, Switch::Off, Duration::ZERO).await, "deadline", false);
        assert_eq!(self.mock.machine().commands, []);
    }

    /// The same `Drivers` throughout, so this also shows that a changed file is read again.
    async fn wrong_password(&self) {
        self.mock.reset(Phase::Off, Behaviour::Normal);
        self.mock.credentials(&self.rig, self.kind, false);
        assert_fails(self.rig.switch(&self.level, Switch::Off).await, "", false);
        self.mock.credentials(&self.rig, self.kind, true);
        assert_eq!(self.rig.power(&self.level).await, Power::Off);

        self.mock.reset(Phase::Off, Behaviour::Leaks);
        let cause = self.rig.read(&self.level).await.unwrap_err().cause;
        // Every JSON Web Token starts with `eyJ`.
        assert!(
            !cause.contains("eyJ") && (cause.contains('*') || matches!(self.kind, Kind::Ipmi | Kind::Snmp)),
            "{cause}"
        );
        // That was a refused login too, which holds the password back until its file is written.
        self.rig.write("password", CANARY);
    }

    async fn throttled(&self) {
        self.mock.reset(Phase::On, Behaviour::Throttles);
        self.rig.switch(&self.level, Switch::Off).await.unwrap();
        let machine = self.mock.machine();
        assert!(machine.phase == Phase::Off && machine.throttled.iter().all(Option::is_some));
        // Only HTTP has Retry-After.
        assert!(!machine.pestered || matches!(self.kind, Kind::Ipmi | Kind::Agent | Kind::Snmp | Kind::Libvirt));
    }

    async fn garbage_and_endless_replies(&mut self) {
        // Forget the throttling, or a cloud's routine reading would fail without asking.
        self.rig.forget();
        let texts = ["", "Off", "{}", "[]", "<html>stopped</html>", r#"{"status": "TERMINATED", "PowerState": 0"#];
        for text in texts {
            self.mock.reset(Phase::On, Behaviour::Garbage(text));
            assert_fails(self.rig.check(&self.level).await, "", false);
            assert!(!self.mock.machine().requests.is_empty());
        }
        self.mock.reset(Phase::On, Behaviour::Endless);
        assert_fails(self.rig.read_within(&self.level, Purpose::Fence, SHORT).await, "", false);
        self.mock.reset(Phase::On, Behaviour::Normal);
    }

    async fn another_machine(&mut self) {
        let belonging = self.rig.read(&self.level).await.unwrap().belonging;
        if matches!(self.kind, Kind::Agent | Kind::Snmp) {
            return assert_eq!(belonging, Belonging::Unknown);
        }
        assert_eq!(belonging, Belonging::Matches);
        let instance_id = self.rig.expected.instance_id.take().map(|id| id + "1");
        let serial = self.rig.expected.serial.take().map(|serial| serial + "1");
        self.rig.expected = Identity { uuid: Some(UUID.replace("00", "01")), serial, instance_id };
        assert!(matches!(self.rig.read(&self.level).await.unwrap().belonging, Belonging::Mismatch(_)));
        for phase in [Phase::On, Phase::Off] {
            self.mock.reset(phase, Behaviour::Normal);
            assert_fails(self.rig.switch(&self.level, Switch::Off).await, "another machine", false);
            assert_eq!(self.mock.machine().commands, []);
        }
    }
}
