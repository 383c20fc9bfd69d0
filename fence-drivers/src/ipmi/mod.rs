//! IPMI 2.0 over the network. Off is the chassis status with its power bit clear, from a BMC that does not say that it
//! is starting.

mod packet;
mod rakp;
mod session;
#[cfg(test)]
mod tests;

use std::time::Duration;

use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::{Ipmi, Privilege};
use secrecy::{ExposeSecret, SecretString};

use self::{
    packet::{Command, Reply},
    rakp::Suite,
    session::{Account, CHASSIS_CONTROL, Session},
};
use crate::{
    Description,
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
};

const CHASSIS_STATUS: Command = Command { function: 0, code: 1 };
const DEVICE_ID: Command = Command { function: 6, code: 1 };
const SYSTEM_GUID: Command = Command { function: 6, code: 0x37 };

/// The suite that each address last took.
pub type Suites = Memory<Suite>;

pub struct Bmc<'a> {
    spec: &'a Ipmi,
    password: SecretString,
    suites: &'a Suites,
    call: &'a Call<'a>,
    /// With the identity that the BMC gave in it. Only an observation opens one, so no command reaches a BMC whose
    /// identity went unchecked.
    session: Option<(Session<'a>, Identity)>,
}

impl<'a> Bmc<'a> {
    pub async fn prepare(spec: &'a Ipmi, suites: &'a Suites, call: &'a Call<'a>) -> Result<Self, Fault> {
        let password = call.password(&spec.password_file).await?;
        if password.expose_secret().len() > 20 || spec.username.len() > 16 && !spec.username.contains("{node}") {
            return Err(Fault::refused("IPMI takes a username of at most 16 bytes, and a password of at most 20"));
        }
        Ok(Self { spec, password, suites, call, session: None })
    }

    async fn connect(&self) -> Result<Session<'a>, Fault> {
        let suites: &[_] = match (self.spec.cipher_suite, self.suites.get(&self.spec.address)) {
            (Some(3), _) => &[Suite::Three],
            (Some(_), _) => &[Suite::Seventeen],
            (None, Some(Suite::Three)) => &[Suite::Three, Suite::Seventeen],
            (None, _) => &[Suite::Seventeen, Suite::Three],
        };
        let account = Account {
            username: self.spec.username.as_bytes(),
            password: self.password.expose_secret().as_bytes(),
            privilege: if self.spec.privilege == Some(Privilege::Administrator) { 4 } else { 3 },
        };
        let unknown = |why: String| Fault::unreachable(format!("cannot look up the BMC's name: {why}"));
        let addresses = tokio::net::lookup_host(&*self.spec.address).await.map_err(|why| unknown(why.to_string()))?;
        let mut failure = unknown("it has no address".into());
        for address in addresses {
            match Session::open(address, suites, &account, self.call).await {
                Ok(session) => {
                    self.suites.set(&self.spec.address, session.suite());
                    return Ok(session);
                }
                Err(fault) if fault.kind == Kind::Unreachable => failure = fault,
                Err(fault) => return Err(fault),
            }
        }
        Err(failure)
    }

    async fn identify(&self, session: &mut Session<'_>) -> Result<Identity, Fault> {
        if self.spec.skip_identity_check {
            return Ok(Identity::default());
        }
        // The command is optional. The bytes are shown in SMBIOS's order, which most BMCs use.
        let reply = session.request(SYSTEM_GUID, &[]).await?;
        let uuid = reply.data.first_chunk::<16>().filter(|_| reply.completion == 0).map(|guid| {
            let swapped = |field: &[u8]| hex::encode(field.iter().rev().copied().collect::<Vec<_>>());
            let (clock, node) = (hex::encode(&guid[8..10]), hex::encode(&guid[10..]));
            [swapped(&guid[..4]), swapped(&guid[4..6]), swapped(&guid[6..8]), clock, node].join("-")
        });
        Ok(Identity { uuid, ..Identity::default() })
    }

    /// The top bit of the firmware's revision is set while the BMC initialises or updates itself.
    async fn is_starting(&mut self) -> Result<bool, Fault> {
        let (reply, _) = self.request(DEVICE_ID, &[]).await?;
        Ok(reply.completion == 0 && reply.data.get(2).is_some_and(|revision| revision & 0x80 != 0))
    }

    /// A session that stopped answering is dropped: the BMC may have restarted.
    async fn request(&mut self, command: Command, data: &[u8]) -> Result<(Reply, Identity), Fault> {
        let (session, identity) = self.session.as_mut().ok_or_else(|| Fault::unreachable("the session was lost"))?;
        let reply = session.request(command, data).await.map(|reply| (reply, identity.clone()));
        if reply.as_ref().is_err_and(|fault| fault.kind == Kind::Unreachable) {
            self.session = None;
        }
        reply
    }
}

fn failure(code: u8) -> Fault {
    match code {
        0xd4 => Fault::refused("the BMC wants a higher privilege: set privilege: administrator"),
        0xc1 | 0xcc | 0xd6 => Fault::refused(format!("the BMC does not do this (code {code:#04x})")),
        _ => Fault::unreachable(format!("the BMC failed the request (code {code:#04x})")),
    }
}

#[async_trait::async_trait]
impl Driver for Bmc<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        self.session.take_if(|(session, _)| session.is_spent());
        if self.session.is_none() {
            let mut session = self.connect().await?;
            let identity = self.identify(&mut session).await?;
            self.session = Some((session, identity));
        }
        let (reply, identity) = self.request(CHASSIS_STATUS, &[]).await?;
        match (reply.completion, &reply.data[..]) {
            (0, [state, _, _, ..]) if state & 1 == 1 => Ok(Observation::new(Power::On, identity)),
            (0, [_, _, _, ..]) if self.is_starting().await? => Ok(Observation::while_starting(identity)),
            (0, [_, _, _, ..]) => Ok(Observation::new(Power::Off, identity)),
            (0, _) => Err(Fault::unreachable("the BMC's chassis status is cut short")),
            (code, _) => Err(failure(code)),
        }
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        match self.request(CHASSIS_CONTROL, &[u8::from(switch == Switch::On)]).await?.0.completion {
            0 => Ok(()),
            code => Err(failure(code)),
        }
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        let (reply, _) = self.request(DEVICE_ID, &[]).await?;
        match (reply.completion, &reply.data[..]) {
            (0, &[_, _, major, minor, _, _, low, middle, high, product_low, product_high, ..]) => {
                // The maker goes by its IANA enterprise number, and the minor revision is in BCD.
                let maker = u32::from_le_bytes([low, middle, high & 0x0f, 0]);
                let product = u16::from_le_bytes([product_low, product_high]);
                let model = format!("manufacturer {maker}, product {product:#06x}");
                Ok(Description { model: Some(model), firmware: Some(format!("{}.{minor:02x}", major & 0x7f)) })
            }
            (0, _) => Err(Fault::unreachable("the BMC's device id is cut short")),
            (code, _) => Err(failure(code)),
        }
    }

    fn pace(&self) -> Pace {
        // A power cut's failover waits for the second reading, so that comes at once, in the same session.
        Pace { confirm: Some(Duration::ZERO), ..Pace::BRISK }
    }
}
