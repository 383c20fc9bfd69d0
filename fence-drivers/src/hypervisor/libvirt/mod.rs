//! libvirt. Off is a domain that is shut off, has no managed save, and was neither saved nor migrated away.

mod rpc;
mod transport;

use std::time::Duration;

use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::Libvirt;
use tokio::time::timeout;

use self::{
    rpc::{Domain, Procedure, Session, number, string},
    transport::Transport,
};
use super::{Host, Hypervisor, Sight, uuid_identity};
use crate::{
    Description,
    call::Call,
    driver::{Fault, Found, Kind, Observation},
};

/// `virDomainState`, by number.
const STATES: [&str; 8] =
    ["unknown", "running", "blocked", "paused", "shutting down", "shut off", "crashed", "suspended"];
const SHUT_OFF: u32 = 5;
/// Of `virDomainShutoffReason`.
const MIGRATED: u32 = 4;
const SAVED: u32 = 5;
const GOODBYE: Duration = Duration::from_millis(100);

pub struct Daemon<'a> {
    spec: &'a Libvirt,
    call: &'a Call<'a>,
    transport: Transport,
    /// As the last look left them, if it succeeded. So no command reaches a domain whose identity went unchecked.
    seen: Option<(Session<'a>, Domain, u32)>,
}

fn identity(domain: &Domain) -> Identity {
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|field| hex::encode(&domain.uuid[field]));
    uuid_identity(Some(&parts.join("-")))
}

impl<'a> Daemon<'a> {
    pub async fn prepare(spec: &'a Libvirt, call: &'a Call<'a>) -> Result<Self, Fault> {
        Ok(Self { spec, call, transport: Transport::prepare(spec, call).await?, seen: None })
    }

    async fn open(&self) -> Result<Session<'a>, Fault> {
        Session::open(self.transport.connect(self.call).await?, &self.transport.uri.local, self.call).await
    }

    async fn find(&self) -> Result<(Session<'a>, Domain), Fault> {
        let mut session = self.open().await?;
        let mut found = match hex::decode(self.spec.vm.replace('-', "")) {
            Ok(uuid) if uuid.len() == 16 => session.ask(Procedure::LookupByUuid, &uuid).await?,
            _ => session.ask(Procedure::LookupByName, &string(self.spec.vm.as_bytes())).await?,
        };
        let domain = found.domain()?;
        if session.ask(Procedure::IsPersistent, &domain.encode()).await?.number()? != 1 {
            return Err(Fault::refused("the domain is transient, so switching it off would delete it: define it"));
        }
        Ok((session, domain))
    }
}

#[async_trait::async_trait]
impl Hypervisor for Daemon<'_> {
    async fn look(&mut self) -> Result<Sight, Fault> {
        let (mut session, domain) = match self.seen.take() {
            Some((session, domain, _)) => (session, domain),
            None => self.find().await?,
        };
        let with_flags = [domain.encode(), number(0)].concat();
        // A saved domain may resume at any moment, so its image is looked for on both sides of its state.
        let was_saved = session.ask(Procedure::HasManagedSaveImage, &with_flags).await?.number()? != 0;
        let mut reply = session.ask(Procedure::GetState, &with_flags).await?;
        let (state, reason) = (reply.number()?, reply.number()?);
        let is_saved = was_saved || session.ask(Procedure::HasManagedSaveImage, &with_flags).await?.number()? != 0;
        let power = match (state, reason) {
            (1 | 2, _) => Power::On,
            (SHUT_OFF, MIGRATED) => {
                return Err(Fault::new(Kind::Missing, "it has migrated to another host: change uri"));
            }
            (SHUT_OFF, _) if is_saved || reason == SAVED => Power::Other("saved".into()),
            (SHUT_OFF, _) => Power::Off,
            _ => Power::Other((*STATES.get(state as usize).unwrap_or(&STATES[0])).into()),
        };
        let seen = Observation::new(power, identity(&domain));
        self.seen = Some((session, domain, state));
        Ok(Sight::Answered(
            Host { name: self.spec.uri.to_string(), identity: Identity::default(), is_lone: true },
            seen,
        ))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let Some((mut session, domain, state)) = self.seen.take() else {
            return Err(Fault::refused("its host does not answer, and Picket never switches a hypervisor"));
        };
        let procedure = match switch {
            Switch::On => Procedure::Create,
            _ if state == SHUT_OFF => {
                return Err(Fault::refused(
                    "it could resume: start it, or drop its saved state and run `picket confirm`",
                ));
            }
            _ => Procedure::Destroy,
        };
        session.ask(procedure, &domain.encode()).await?;
        self.seen = Some((session, domain, state));
        Ok(())
    }

    /// The daemon logs an error for a client that just hangs up.
    async fn close(&mut self) {
        if let Some((mut session, ..)) = self.seen.take() {
            let _ = timeout(GOODBYE, self.call.bounded(session.ask(Procedure::Close, &[]))).await;
        }
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        let (session, ..) = self.seen.as_mut().ok_or_else(|| Fault::unreachable("its host does not answer"))?;
        let mut reply = session.ask(Procedure::GetLibVersion, &[]).await?;
        let (_high_half, version) = (reply.number()?, reply.number()?);
        let firmware = format!("{}.{}.{}", version / 1_000_000, version / 1000 % 1000, version % 1000);
        Ok(Description { model: Some("libvirt".into()), firmware: Some(firmware) })
    }

    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        let mut all = self.open().await?.ask(Procedure::ListAllDomains, &[number(1), number(0)].concat()).await?;
        let found = |domain: Domain| Found { identity: identity(&domain), name: String::from_utf8(domain.name).ok() };
        (0..all.number()?).map(|_| all.domain().map(found)).collect()
    }
}
