//! Answers the holder of a certificate: whether it still counts, and what is due to it.

use std::time::{Duration, SystemTime};

use picket_core::state::Node;
use picket_proto::{
    identity,
    pki::{self, Authority, CertificateDer},
    renewal::{self, RENEWABLE_FOR},
    tls::{Peer, Renewal, Role},
    trust::{self, Succession},
};
use tonic::Status;

use super::{Certificates, unusable};

impl Certificates {
    /// `chain` is the caller's, whose key it has shown that it holds. Nothing else about it has been checked.
    pub(super) async fn renewal_for(&self, chain: &[CertificateDer<'_>], revision: u64) -> Result<Renewal, Status> {
        let read = chain.first().and_then(|leaf| identity::read(leaf).ok());
        let ours = read.filter(|(identity, _)| identity.cluster == self.bundle.cluster);
        let (_, holder) = ours.ok_or_else(|| Status::permission_denied("it showed no certificate of this cluster"))?;
        let (trusted, succession) = (self.engine.credentials().trusted(), self.succession().await?);
        if revision > trust::revision(&trusted) {
            return Err(Status::unavailable("this coordinator has yet to learn of a new CA"));
        }
        let is_trusted = trust::has_signed(&trusted, chain);
        if !is_trusted && !self.missed_replacement(&succession, chain, &holder) {
            return Err(Status::permission_denied("its CA is not trusted: join again, or have a new bundle issued"));
        }
        self.engine.accept(&holder)?;

        let (now, renews) = (SystemTime::now(), matches!(holder.role, Role::Agent | Role::Coordinator));
        if now > holder.expires + if renews { RENEWABLE_FOR } else { Default::default() } {
            return Err(Status::permission_denied("it expired too long ago: join again, or have a new bundle issued"));
        }
        let has_expired = holder.expires < now + self.clock_lag();
        // A coordinator may have slept through a denial as well. Coordinators cannot wait for that: they are the quorum.
        if holder.role == Role::Agent && (!is_trusted || has_expired) {
            self.lead().await?;
            self.engine.accept(&holder)?;
            tracing::info!(node = %holder.name, "renewing the certificate of a node that was away");
        }
        let authority = self.authority().await?;
        let is_of_another_ca = !trust::has_signed(&authority.cert_pem(), chain);
        let follows_replacement = is_of_another_ca || revision < trust::revision(authority.trusted_pem());
        let is_member = || self.members.known().iter().any(|member| member.name == holder.name);
        if holder.role == Role::Coordinator && follows_replacement && !is_member() {
            return Err(Status::permission_denied("only a member may follow a replacement of the CA"));
        }
        let is_due = renews && (has_expired || renewal::due(&holder) <= now) || is_of_another_ca;
        let mut renewal = Renewal { trusted: authority.trusted_pem().into(), ..Renewal::default() };
        if is_due {
            renewal.certificate = self.sign_again(&authority, &holder)?;
        }
        if holder.role == Role::Coordinator && trust::revision(&renewal.trusted) > 0 {
            renewal.succession = self.succession().await?.to_json();
            if revision < trust::revision(&renewal.trusted) {
                renewal.ca_key = authority.key_pem();
            }
        }
        Ok(renewal)
    }

    /// Whether this is an agent that the replacement of its CA has left behind. No other use is left to that CA.
    fn missed_replacement(&self, succession: &Succession, chain: &[CertificateDer<'_>], holder: &Peer) -> bool {
        let (epoch, joined_key) = self.engine.read(|me, _| {
            let node = me.state.nodes.get(&holder.name).filter(|node| !node.current.is_forgotten());
            let key = me.state.joined.get(&holder.name).map(|joined| joined.key.clone());
            (node.map(|node: &Node| node.current.epoch.0), key)
        });
        let was_absent = |former: &trust::Former| {
            let has_its_key = joined_key.as_ref().is_none_or(|key| *key == pki::digest(&holder.key));
            has_its_key
                && epoch.is_some_and(|epoch| former.absent.contains(&epoch))
                && trust::has_signed(&former.authorities, chain)
        };
        // One that booted during the last step got its stream while its certificate was good.
        let booted_meanwhile = self.streams.has_one_from(holder);
        holder.role == Role::Agent && (booted_meanwhile || succession.former.iter().any(was_absent))
    }

    /// How far this host's clock is behind, at the least: its own certificate was issued in the past. Only the leader
    /// renews an expired agent, so one with no clock battery must still see that, and sign for long enough.
    fn clock_lag(&self) -> Duration {
        let own = self.engine.credentials().own();
        (own.expires - own.lifetime).duration_since(SystemTime::now()).unwrap_or_default()
    }

    /// For the same key, under the same serial. Only agents and coordinators gain time by it.
    pub(super) fn sign_again(&self, authority: &Authority, holder: &Peer) -> Result<String, Status> {
        let lifetime = match holder.role {
            Role::Agent | Role::Coordinator => renewal::next_lifetime(holder) + self.clock_lag(),
            Role::Admin | Role::Viewer => holder.expires.duration_since(SystemTime::now()).unwrap_or_default(),
        };
        let member = self.members.known().into_iter().find(|member| member.name == holder.name);
        let addresses = match member {
            _ if holder.role != Role::Coordinator => Vec::new(),
            Some(member) => member.addresses,
            None if holder.name == self.bundle.name => self.bundle.own_addresses().to_vec(),
            None => Vec::new(),
        };
        let identity = self.identity(holder.role, holder.name.clone());
        authority.sign_as(Some(&holder.serial), &identity, &addresses, lifetime, &holder.key).map_err(unusable)
    }

    /// This coordinator's own: from itself if it can, and else from the others.
    pub(super) async fn own_renewal(&self) -> Result<Renewal, String> {
        let credentials = self.engine.credentials();
        let own = credentials.own();
        let mut others = self.members.known();
        if others.is_empty() {
            others = self.bundle.known_coordinators();
        }
        others.retain(|other| other.name != own.name);
        if renewal::due(&own) <= SystemTime::now() && !credentials.lags() {
            self.engine.accept(&own).map_err(|status| status.message().to_owned())?;
            match self.authority().await.and_then(|authority| self.sign_again(&authority, &own)) {
                Ok(certificate) => return Ok(Renewal { certificate, ..Renewal::default() }),
                Err(status) if others.is_empty() => return Err(status.message().into()),
                Err(_) => {}
            }
        }
        if others.is_empty() { Ok(Renewal::default()) } else { renewal::ask(credentials, &others).await }
    }
}
