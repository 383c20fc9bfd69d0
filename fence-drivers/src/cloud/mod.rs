//! What the cloud drivers share: a ration of the API's quota, and the way they send.

#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "azure")]
pub mod azure;
#[cfg(feature = "gce")]
pub mod gce;
pub mod hetzner;

use std::time::Duration;

use http::Request;
use tokio::time::{Instant, sleep_until};

use crate::{
    Purpose,
    call::Call,
    driver::{Fault, Kind, Memory, Pace},
    http::{Client, Reply, Trust},
};

/// Standing checks may make `BURST` requests at once, and then one in each `SPACING`.
const SPACING: Duration = Duration::from_millis(500);
const BURST: u32 = 20;
/// After any request was throttled, they stand aside for at least this long.
const STAND_ASIDE: Duration = Duration::from_secs(30);

/// Azure refills a machine's quota of reads at one in five seconds.
const PACE: Pace = Pace {
    fastest: Duration::from_millis(500),
    slowest: Duration::from_secs(5),
    repeat: Duration::from_secs(60),
    confirm: None,
};

#[derive(Default)]
pub struct Clouds {
    /// For each region, subscription or project, the time up to which standing checks have used their ration.
    spent: Memory<Instant>,
    #[cfg(feature = "aws")]
    aws: aws::Keys,
    #[cfg(feature = "azure")]
    azure: azure::Logins,
    #[cfg(feature = "gce")]
    gce: gce::Logins,
    hetzner: hetzner::Deleted,
}

/// One account's API, for one call.
struct Api<'a> {
    clouds: &'a Clouds,
    call: &'a Call<'a>,
    client: Client<'a>,
    /// What the cloud counts its quota by.
    account: String,
    /// [`SPACING`], unless its quota is smaller.
    spacing: Duration,
}

impl<'a> Api<'a> {
    fn new(clouds: &'a Clouds, account: String, call: &'a Call<'a>) -> Self {
        Self { clouds, call, client: Client::new(Trust::System, true, call), account, spacing: SPACING }
    }

    /// `explain` reads the vendor's form of error.
    async fn send(
        &mut self,
        request: Request<String>,
        is_command: bool,
        explain: fn(&Reply, &Call<'_>) -> Fault,
    ) -> Result<Reply, Fault> {
        if self.call.purpose == Purpose::Routine {
            sleep_until(self.take_turn()?).await;
        }
        let reply = self.client.send(request, is_command).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let fault = explain(&reply, self.call);
        if let Kind::Busy(wait) = fault.kind
            && reply.status != http::StatusCode::CONFLICT
        {
            self.clouds.spent.set(&self.account, Instant::now() + wait.max(STAND_ASIDE) + self.spacing * BURST);
        }
        Err(fault)
    }

    fn take_turn(&self) -> Result<Instant, Fault> {
        let (now, mut accounts) = (Instant::now(), self.clouds.spent.lock());
        let spent = accounts.entry(self.account.clone()).or_insert(now);
        let turn = now + spent.saturating_duration_since(now).saturating_sub(self.spacing * BURST);
        if turn >= self.call.end {
            return Err(Fault::new(Kind::Busy(turn - now), "not checked, to leave the cloud's quota to fences"));
        }
        *spent = now.max(*spent) + self.spacing;
        Ok(turn)
    }
}

/// A part of an instance's name, ready for a URL. Only validation meets one that is missing.
#[cfg(any(feature = "aws", feature = "azure", feature = "gce"))]
fn part(name: &Option<picket_spec::device::CloudName>) -> String {
    crate::http::escape(name.as_deref().unwrap_or_default())
}
