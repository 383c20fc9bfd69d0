//! The rules of a power proof, for every driver alike: check identity, command, and believe only a reading.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use picket_core::power::{Belonging, Identity, Instance, OFFS_IN_A_ROW, Power, Reading, Switch};
use tokio::time::{Instant, sleep_until};

use crate::{
    Purpose,
    call::Call,
    confirmation::{Confirmation, Outages},
    driver::{Driver, Fault, Kind, Observation},
    identity,
};

/// A device that is unreachable this often before any command gives way to the next level.
const ATTEMPTS: u32 = 3;
/// The least wait before a command that failed is sent again.
const COMMAND_RETRY: Duration = Duration::from_millis(500);
/// The longest that a device goes unread while its "off" waits to be confirmed.
const WATCH: Duration = Duration::from_secs(1);

/// After this long a device is in no hurry, and is read at most once in each `WATCH`.
const HURRY: Duration = Duration::from_secs(20);

/// One device of a level, and how far its switch has come.
pub struct Target<'a> {
    key: String,
    driver: Box<dyn Driver + 'a>,
    /// The wait before the next reading.
    pause: Duration,
    began: Instant,
    next_command: Instant,
    /// When to ask whether the command that was accepted has failed since.
    next_inquiry: Option<Instant>,
    accepted: u32,
    /// Why the last command was not accepted.
    rejection: Option<Fault>,
    /// `None` for a device whose first reading counts.
    confirmation: Option<Confirmation<'a>>,
}

impl<'a> Target<'a> {
    pub fn new(key: String, driver: Box<dyn Driver + 'a>, outages: &'a Outages, call: &Call<'_>) -> Self {
        let (pace, now) = (driver.pace(), Instant::now());
        // A level with a short timeout must still be able to prove something.
        let longest = call.end.saturating_duration_since(now) / 3;
        let confirmation = pace.confirm.map(|pause| Confirmation::new(key.clone(), outages, pause.min(longest)));
        Self {
            key,
            pause: pace.fastest,
            driver,
            began: now,
            next_command: now,
            next_inquiry: None,
            accepted: 0,
            rejection: None,
            confirmation,
        }
    }

    /// Waits a little longer each time. False if the call would be over by then.
    async fn wait(&mut self, at_least: Duration, call: &Call<'_>) -> bool {
        let until = Instant::now() + self.pause.max(at_least);
        let leisure = if self.began.elapsed() > HURRY { WATCH } else { Duration::ZERO };
        self.pause = (self.pause * 2).min(self.driver.pace().slowest.max(leisure));
        if until < call.end {
            sleep_until(until).await;
        }
        until < call.end && !call.is_over()
    }

    async fn observe_once(&mut self, call: &Call<'_>) -> Result<Observation, Fault> {
        let asked = Instant::now();
        let outcome = call.bounded(self.driver.observe()).await;
        if let Some(confirmation) = &mut self.confirmation {
            match &outcome {
                Ok(seen) => confirmation.read(&seen.power, asked, Instant::now()),
                // A BMC that is half started may also refuse a login, or know of no system.
                Err(_) => confirmation.went_unanswered(),
            }
        }
        outcome
    }

    /// Once a command may have left, the device gets until the deadline to answer.
    async fn observe(&mut self, patient: bool, call: &Call<'_>) -> Result<Observation, String> {
        let mut failures = 0;
        loop {
            let fault = match self.observe_once(call).await {
                Ok(seen) => return Ok(seen),
                Err(fault) => fault,
            };
            failures += 1;
            let retry = match fault.kind {
                Kind::Missing | Kind::Gone if call.goal == Some(Switch::Replace) => {
                    return Ok(Observation { replaced: true, ..Observation::new(Power::Gone, Identity::default()) });
                }
                Kind::Gone if call.goal.is_none() => return Ok(Observation::new(Power::Gone, Identity::default())),
                _ if call.purpose == Purpose::Routine => None,
                Kind::Busy(wait) => Some(wait),
                Kind::Unreachable if patient || failures < ATTEMPTS => Some(Duration::ZERO),
                Kind::Unreachable | Kind::Refused | Kind::BadLogin | Kind::Missing | Kind::Gone => None,
            };
            match retry {
                Some(wait) if self.wait(wait, call).await => tracing::debug!(device = self.key, %fault, "trying again"),
                _ => {
                    let earlier = self.rejection.as_ref().map(|why| format!(", after the command failed: {why}"));
                    return Err(format!("{}: {fault}{}", self.key, earlier.unwrap_or_default()));
                }
            }
        }
    }

    /// A command that failed in the background counts as one that was never accepted.
    async fn inquire(&mut self, call: &Call<'_>) {
        if self.next_inquiry.is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.next_inquiry = Some(Instant::now() + WATCH);
        if let Ok(Some(fault)) = call.bounded(async { Ok(self.driver.failure().await) }).await {
            (self.next_inquiry, self.next_command) = (None, Instant::now() + COMMAND_RETRY);
            self.accepted = self.accepted.saturating_sub(1);
            self.rejection = Some(fault);
        }
    }

    /// Moves a device that is not yet in the state one step on: a command if one is due, or else a wait.
    async fn advance(&mut self, switch: Switch, seen: &Power, commanded: bool, call: &Call<'_>) -> Result<(), String> {
        let settled = !matches!(seen, Power::Other(_));
        let refused = self.rejection.as_ref().is_some_and(|fault| fault.kind == Kind::Refused);
        // A refusal counts only beside a reading: BMCs also refuse to switch off what is already going off.
        if refused && settled {
            return Err(self.stuck(seen));
        }
        let under_way = commanded && !settled && (refused || self.rejection.is_none());
        let may_be_booting = switch == Switch::Off && self.accepted >= OFFS_IN_A_ROW;
        if under_way || may_be_booting || Instant::now() < self.next_command {
            self.inquire(call).await;
            return if self.wait(Duration::ZERO, call).await { Ok(()) } else { Err(self.stuck(seen)) };
        }
        tracing::debug!(device = self.key, ?switch, "sending a command");
        self.rejection = call.bounded(self.driver.command(switch)).await.err();
        self.accepted += u32::from(self.rejection.is_none());
        self.next_inquiry = self.rejection.is_none().then(|| Instant::now() + WATCH);
        if let (None, Some(confirmation)) = (&self.rejection, &mut self.confirmation) {
            confirmation.command_accepted();
        }
        let asked = match self.rejection.as_ref().map(|fault| fault.kind) {
            None => self.driver.pace().repeat,
            // Readings keep to Retry-After too, unless that would leave no time for one.
            Some(Kind::Busy(wait)) if !wait.is_zero() && self.wait(wait, call).await => return Ok(()),
            Some(Kind::Busy(wait)) => wait,
            Some(_) => Duration::ZERO,
        };
        self.next_command = Instant::now() + asked.max(COMMAND_RETRY);
        if call.is_over() { Err(self.stuck(seen)) } else { Ok(()) }
    }

    fn stuck(&self, seen: &Power) -> String {
        match &self.rejection {
            Some(fault) => format!("{}: still {}, and the command failed: {fault}", self.key, words(seen)),
            None => format!("{}: accepted the command, but was still {} at the deadline", self.key, words(seen)),
        }
    }
}

fn words(power: &Power) -> &str {
    match power {
        Power::On => "on",
        Power::Off => "off",
        Power::Gone => "gone",
        Power::Other(words) => words,
    }
}

async fn round(targets: &mut [Target<'_>], patient: bool, call: &Call<'_>) -> Result<Vec<Observation>, String> {
    try_join_all(targets.iter_mut().map(|target| target.observe(patient, call))).await
}

/// False if no device's "off" is unconfirmed. Otherwise it waits until the next round is due.
async fn awaits_confirmation(targets: &mut [Target<'_>], call: &Call<'_>) -> Result<bool, String> {
    let doubted = targets.iter().filter_map(|target| Some((target.confirmation.as_ref()?.due()?, &target.key)));
    let Some((due, key)) = doubted.max() else { return Ok(false) };
    if due >= call.end {
        return Err(format!("{key}: reads off, but that cannot be confirmed before the deadline"));
    }
    let now = Instant::now();
    if due > now {
        sleep_until(due.min(now + WATCH)).await;
    }
    Ok(true)
}

fn belonging(seen: &[Observation], expected: &Identity, call: &Call<'_>) -> Belonging {
    let mut level = Belonging::Matches;
    for device in seen {
        match identity::compare(expected, &device.identity) {
            Belonging::Mismatch(both) => return Belonging::Mismatch(call.quote(both)),
            Belonging::Unknown => level = Belonging::Unknown,
            Belonging::Matches => {}
        }
    }
    level
}

/// Whether a device has passed to another machine, since its level was seen on or since the `first` of this call.
fn is_succeeded(seen: &Identity, first: &Identity, expected: &Identity, instance: &Instance) -> bool {
    matches!(identity::compare(first, seen), Belonging::Mismatch(_))
        || instance.is_not(&identity::compare(expected, seen), &seen.identifiers().collect())
}

/// The most commands that one device accepted.
pub fn accepted(targets: &[Target<'_>]) -> u32 {
    targets.iter().map(|target| target.accepted).max().unwrap_or_default()
}

pub async fn close(targets: &mut [Target<'_>]) {
    join_all(targets.iter_mut().map(|target| target.driver.close())).await;
}

pub async fn read(targets: &mut [Target<'_>], expected: &Identity, call: &Call<'_>) -> Result<Reading, String> {
    let mut seen = round(targets, false, call).await?;
    while seen.iter().all(|device| device.power == Power::Off) && awaits_confirmation(targets, call).await? {
        seen = round(targets, false, call).await?;
    }
    let power = match &seen[..] {
        [first, rest @ ..] if rest.iter().all(|device| device.power == first.power) => first.power.clone(),
        _ => Power::Other(seen.iter().map(|device| words(&device.power)).collect::<Vec<_>>().join(" + ")),
    };
    let identifiers = seen.iter().flat_map(|device| device.identity.identifiers()).collect();
    Ok(Reading { power, belonging: belonging(&seen, expected, call), identifiers })
}

pub async fn switch(
    targets: &mut [Target<'_>],
    switch: Switch,
    expected: &Identity,
    instance: &Instance,
    call: &Call<'_>,
) -> Result<(), String> {
    let mut seen = round(targets, false, call).await?;
    let first: Vec<_> = seen.iter().map(|device| device.identity.clone()).collect();
    let mut commanded = vec![false; targets.len()];
    loop {
        // A group may bring up the replacement under the same name, and that one must be left alone.
        let succeeded = |at: usize| is_succeeded(&seen[at].identity, &first[at], expected, instance);
        let done: Vec<_> = (0..seen.len())
            .map(|at| match switch {
                Switch::Off => seen[at].power == Power::Off,
                Switch::On => seen[at].power == Power::On,
                Switch::Replace => seen[at].replaced || succeeded(at),
            })
            .collect();
        for (at, target) in targets.iter().enumerate().filter(|(at, _)| switch != Switch::Replace || !succeeded(*at)) {
            if succeeded(at) {
                return Err(format!("{}: another machine has its name or address now, and is left alone", target.key));
            }
            if let Belonging::Mismatch(both) = belonging(&seen[at..=at], expected, call) {
                return Err(format!("{}: this is another machine's device: {both}. Correct the spec", target.key));
            }
        }
        // Every device is read in each round, so an outlet that came back on cannot pass on an older reading.
        if done.iter().all(|done| *done) {
            if !awaits_confirmation(targets, call).await? {
                return Ok(());
            }
            seen = round(targets, commanded.contains(&true), call).await?;
            continue;
        }
        let steps = targets.iter_mut().zip(&seen).zip(&mut commanded).zip(done).filter(|(_, done)| !done).map(
            |(((target, seen), commanded), _)| {
                target.advance(switch, &seen.power, std::mem::replace(commanded, true), call)
            },
        );
        // One device's failure must not cut another's command short.
        join_all(steps).await.into_iter().collect::<Result<(), _>>()?;
        seen = round(targets, true, call).await?;
    }
}
