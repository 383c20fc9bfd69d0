//! Renews a bundle's certificate in good time. The key stays, so a renewal replaces one file, and cannot be torn.

use std::time::{Duration, SystemTime};

use tokio::{task::spawn_blocking, time::sleep};

use crate::tls::{Credentials, Peer};

/// How long a certificate lasts that renews itself.
pub const LIFETIME: Duration = Duration::from_secs(90 * 86_400);
/// An expired certificate ends every new connection, and so the lease.
pub const DISARM_BEFORE_EXPIRY: Duration = Duration::from_secs(86_400);
/// The wall clock may be set, or the files changed, during a long wait.
const LOOK_EVERY: Duration = Duration::from_secs(60);

/// The part of its life in which a certificate is fully useful.
fn useful(certificate: &Peer) -> Duration {
    let armed = certificate.lifetime.saturating_sub(DISARM_BEFORE_EXPIRY);
    if armed.is_zero() { certificate.lifetime } else { armed }
}

/// Halfway, which leaves as long again for an outage.
fn due(certificate: &Peer) -> SystemTime {
    certificate.expires - (certificate.lifetime - useful(certificate) / 2)
}

/// `sign` gives a new PEM certificate for the one in use. This never returns.
pub async fn keep<Signed>(credentials: Credentials, sign: impl Fn() -> Signed)
where
    Signed: Future<Output = Result<String, String>>,
{
    let mut trouble = None;
    loop {
        let own = credentials.own();
        if let Ok(wait) = due(&own).duration_since(SystemTime::now()) {
            sleep(wait.min(LOOK_EVERY)).await;
            continue;
        }
        let renew = async {
            let (certificate, credentials) = (sign().await?, credentials.clone());
            spawn_blocking(move || credentials.adopt(certificate)).await.map_err(|error| error.to_string())?
        };
        let outcome = renew.await;
        match &outcome {
            Ok(()) => tracing::info!("renewed the certificate"),
            Err(why) if trouble.as_ref() != Some(why) => {
                tracing::warn!("cannot renew the certificate, and will keep trying: {why}");
            }
            Err(_) => {}
        }
        trouble = outcome.err();
        sleep((useful(&own) / 50).clamp(Duration::from_secs(1), LOOK_EVERY * 10)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::Role;

    #[test]
    fn a_renewal_is_due_well_before_an_agent_would_disarm() {
        let hours = |count: u64| Duration::from_secs(count * 3600);
        let issued = SystemTime::UNIX_EPOCH + hours(1000);
        for (lifetime, after) in [(2, 1), (24, 12), (26, 1), (24 * 31, 24 * 15)] {
            let (name, lifetime) = ("n1".parse().unwrap(), hours(lifetime));
            let expires = issued + lifetime;
            let peer = Peer { role: Role::Agent, name, serial: String::new(), expires, lifetime, key: Vec::new() };
            assert_eq!(due(&peer), issued + hours(after));
        }
    }
}
