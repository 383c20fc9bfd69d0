//! Keeps a bundle's certificate and CAs current. The key stays.
//!
//! The holder only asks. The coordinator says what is due, so a holder whose clock is behind is renewed in time too.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    bundle::Coordinator,
    tls::{Credentials, Identity, Peer, Renewal, Role, joining},
    trust,
    v1::{self, join_request::Credential, join_response::Outcome},
};

const DAY: Duration = Duration::from_secs(86_400);
/// How long a certificate lasts that renews itself.
pub const LIFETIME: Duration = DAY.saturating_mul(90);
/// An expired certificate is good for nothing but its renewal, and that for this long.
pub const RENEWABLE_FOR: Duration = DAY.saturating_mul(730);
/// An expired certificate ends every new connection, and so the lease.
pub const DISARM_BEFORE_EXPIRY: Duration = DAY;

const TICK: Duration = Duration::from_millis(500);
const ROUTINE: Duration = Duration::from_secs(3600);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// Once a coordinator has had no news, how long the others get to have some.
const STRAGGLERS: Duration = Duration::from_secs(1);

/// The part of a life in which a certificate is fully useful.
fn useful(lifetime: Duration) -> Duration {
    let armed = lifetime.saturating_sub(DISARM_BEFORE_EXPIRY);
    if armed.is_zero() { lifetime } else { armed }
}

/// Of the certificate that follows this one.
pub fn next_lifetime(certificate: &Peer) -> Duration {
    certificate.lifetime.min(LIFETIME)
}

/// Halfway, which leaves as long again for an outage.
pub fn due(certificate: &Peer) -> SystemTime {
    certificate.expires - (certificate.lifetime - useful(next_lifetime(certificate)) / 2)
}

/// This never returns.
pub async fn keep<Asked>(credentials: Credentials, ask: impl Fn() -> Asked)
where
    Asked: Future<Output = Result<Renewal, String>>,
{
    let (mut asked, mut trouble) = (None::<Instant>, None);
    let started = Instant::now();
    loop {
        sleep(TICK).await;
        let (own, now) = (credentials.own(), SystemTime::now());
        let reasons = [
            (credentials.lags(), TICK),
            (credentials.is_in_doubt(), AFTER_REFUSAL),
            (due(&own) <= now, (useful(own.lifetime) / 50).clamp(TICK * 2, ROUTINE / 6)),
            (started.elapsed() >= ROUTINE, ROUTINE),
        ];
        if !reasons.iter().any(|(holds, every)| *holds && asked.is_none_or(|at| at.elapsed() >= *every)) {
            continue;
        }
        credentials.set_in_doubt(false);
        let outcome = async { adopt(&credentials, ask().await?).await }.await;
        asked = Some(Instant::now());
        // Where the CA is kept offline nothing renews, and that is no trouble while the certificate is young.
        let matters = credentials.lags() || own.expires < now + own.lifetime / 2 + DISARM_BEFORE_EXPIRY;
        match outcome {
            Ok(true) => {
                trouble = None;
                tracing::info!("renewed the certificate, or the trusted CAs");
            }
            Err(why) if matters && trouble.as_ref() != Some(&why) => {
                tracing::warn!("cannot renew the certificate, and will keep trying: {why}");
                trouble = Some(why);
            }
            _ => {}
        }
    }
}

/// Says whether anything changed.
pub async fn adopt(credentials: &Credentials, renewal: Renewal) -> Result<bool, String> {
    let credentials = credentials.clone();
    spawn_blocking(move || credentials.adopt(renewal)).await.map_err(|error| error.to_string())?
}

/// Asks them all at once, and takes the first answer that has news. It works with a certificate that has expired.
pub async fn ask(credentials: &Credentials, coordinators: &[Coordinator]) -> Result<Renewal, String> {
    let revision = credentials.revision();
    let request = &v1::JoinRequest { credential: Some(Credential::Renewal(revision)), ..Default::default() };
    let places = coordinators.iter().flat_map(|one| one.addresses.iter().map(move |address| (&one.name, address)));
    let mut answers = FuturesUnordered::new();
    for (name, address) in places {
        let server = Identity { role: Role::Coordinator, name: name.clone(), ..credentials.identity().clone() };
        answers.push(async move { (name, joining::exchange_as(credentials, address, server, request).await) });
    }
    let (mut no_news, mut causes, mut until) = (None, Vec::new(), Instant::now() + joining::TIMEOUT * 2);
    while let Ok(Some((name, answer))) = timeout_at(until, answers.next()).await {
        let has_answered = answer.is_ok();
        match answer.and_then(read) {
            Ok(news) if !news.certificate.is_empty() || trust::revision(&news.trusted) > revision => return Ok(news),
            Ok(renewal) => no_news = Some(renewal),
            Err(why) => causes.push(format!("{name}: {why}")),
        }
        if has_answered {
            until = until.min(Instant::now() + if no_news.is_some() { STRAGGLERS } else { AFTER_REFUSAL });
        }
    }
    causes.sort();
    no_news.ok_or_else(|| causes.join("; "))
}

fn read(v1::JoinResponse { outcome, trusted, ca_key, succession, .. }: v1::JoinResponse) -> Result<Renewal, String> {
    match outcome {
        Some(Outcome::Certificate(certificate)) => Ok(Renewal { certificate, trusted, ca_key, succession }),
        Some(Outcome::Refusal(why) | Outcome::Later(why)) => Err(why),
        None => Err("its answer is empty".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_is_due_well_before_an_agent_would_disarm() {
        let hours = |count: u64| Duration::from_secs(count * 3600);
        let issued = SystemTime::UNIX_EPOCH + hours(1000);
        for (lifetime, after) in [(2, 1), (24, 12), (26, 1), (24 * 31, 24 * 15), (24 * 3650, 12 * 89)] {
            let (name, lifetime) = ("n1".parse().unwrap(), hours(lifetime));
            let expires = issued + lifetime;
            let peer = Peer { role: Role::Agent, name, serial: String::new(), expires, lifetime, key: Vec::new() };
            assert_eq!(due(&peer), issued + hours(after));
        }
    }
}
