//! Standing checks: every coordinator reads every device at intervals, so that a dead, swapped or unreachable one is
//! found before a fence needs it. They only inform: each fence checks the identity again for itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use picket_core::{
    coordinator::Coordinator,
    names::{Epoch, Name},
    power::{Belonging, Identity, Power},
    time::Instant,
};
use picket_fence_drivers::Purpose;
use picket_proto::clock;
use picket_spec::{Level, LevelId};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;

/// Checks in flight. BMCs have few sessions, and clouds have quotas.
const AT_ONCE: usize = 8;
/// A faulty device is checked again this soon, so that a repair shows.
const AFTER_FAULT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It answers, and its identity matches the agent's.
    Verified,
    /// It answers, but has no identity to compare.
    Answers,
    Unreachable,
    /// It belongs to another machine, and is blocked.
    Mismatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub node: Name,
    /// The level, as people are shown it.
    pub device: String,
    pub health: Health,
    pub detail: Option<String>,
    /// Milliseconds since 1970.
    pub time: u64,
}

/// A finding holds for one spec and one incarnation. A new one of either is checked at once.
type Basis = (u64, Option<Epoch>);
type Findings = BTreeMap<(Name, LevelId), (Finding, Basis, Instant)>;

struct Check {
    node: Name,
    level: Level,
    identity: Identity,
    basis: Basis,
}

#[derive(Clone)]
pub struct DeviceChecks {
    engine: Engine,
    findings: Arc<Mutex<Findings>>,
}

impl DeviceChecks {
    pub fn new(engine: Engine) -> Self {
        Self { engine, findings: Arc::default() }
    }

    /// This coordinator's latest, by node and device.
    pub fn findings(&self) -> Vec<Finding> {
        self.lock().values().map(|(finding, ..)| finding.clone()).collect()
    }

    pub fn findings_by_level(&self) -> BTreeMap<(Name, LevelId), Finding> {
        self.lock().iter().map(|(key, (finding, ..))| (key.clone(), finding.clone())).collect()
    }

    /// Makes every device due now.
    pub fn check_again(&self) {
        self.lock().values_mut().for_each(|(.., due)| *due = Instant(0));
    }

    fn lock(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never returns.
    pub async fn run(&self, interval: Duration) {
        let (mut running, mut taken, mut queue) = (FuturesUnordered::new(), BTreeSet::new(), Vec::new());
        let (mut survey, mut surveyed) = (tokio::time::interval(Duration::from_secs(1)), None);
        survey.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(key) = running.next() => {
                    taken.remove(&key);
                }
                _ = survey.tick(), if queue.is_empty() => {
                    let (applied, now) = (Some(*self.engine.applied().borrow()), clock::now());
                    if surveyed != applied || self.lock().values().any(|(.., due)| *due <= now) {
                        (surveyed, queue) = (applied, self.due(&taken));
                    }
                }
            }
            while running.len() < AT_ONCE
                && let Some(check) = queue.pop()
            {
                taken.insert((check.node.clone(), check.level.id()));
                running.push(self.check(check, interval));
            }
        }
    }

    fn due(&self, taken: &BTreeSet<(Name, LevelId)>) -> Vec<Check> {
        let all = self.engine.read(|me, _| all_checks(me));
        let mut all: BTreeMap<_, _> =
            all.into_iter().map(|check| ((check.node.clone(), check.level.id()), check)).collect();
        let (mut findings, now) = (self.lock(), clock::now());
        findings.retain(|key, _| all.contains_key(key));
        all.retain(|key, check| {
            !taken.contains(key) && findings.get(key).is_none_or(|(_, basis, due)| *basis != check.basis || *due <= now)
        });
        all.into_values().collect()
    }

    async fn check(&self, check: Check, interval: Duration) -> (Name, LevelId) {
        let Check { node, level, identity, basis } = check;
        let (began, deadline) = (clock::now(), tokio::time::Instant::now() + level.timeout());
        let (mut health, power, mut detail) =
            match self.engine.drivers().read(&level, &identity, Purpose::Routine, deadline).await {
                Err(error) => (Health::Unreachable, None, Some(error.cause)),
                Ok(reading) if reading.power == Power::Gone => {
                    (Health::Unreachable, Some(Power::Gone), Some("the cloud has no such instance".into()))
                }
                Ok(reading) => match reading.belonging {
                    Belonging::Matches => (Health::Verified, Some(reading.power), None),
                    Belonging::Unknown => (Health::Answers, Some(reading.power), None),
                    Belonging::Mismatch(how) => (Health::Mismatch, Some(reading.power), Some(how)),
                },
            };
        self.engine.note_reading(&node, &level, began, power.is_some());
        // An outlet has no identity, but one that is off cannot be what feeds a machine that is running.
        let ran_after = |me: &Coordinator, at| basis.1.and_then(|epoch| me.observer().heard(epoch)?.echo) > Some(at);
        if (health < Health::Unreachable && power == Some(Power::Off) || power == Some(Power::Gone))
            && let Some(epoch) = basis.1
        {
            self.engine.doubt(epoch, level.id());
            let (read, heartbeat) = (clock::now(), self.engine.read(|me, _| me.state.spec.timing.heartbeat));
            tokio::time::sleep(heartbeat * 3).await;
            if power == Some(Power::Off) && self.engine.read(|me, _| ran_after(me, read)) {
                (health, detail) = (Health::Mismatch, Some("it reads off while the node's agent is running".into()));
            }
        }

        let detail = detail.or_else(|| self.engine.drivers().host_faults(&level));
        let key = (node.clone(), level.id());
        let pause = if health < Health::Unreachable { interval } else { interval.min(AFTER_FAULT) };
        // Spread, so that the coordinators do not keep meeting at one BMC.
        let due = began + pause.mul_f64(rand::random_range(0.8..1.0));
        let finding = Finding { node, device: level.to_string(), health, detail, time: clock::wall_now().0 };
        let before = self.lock().insert(key.clone(), (finding.clone(), basis, due)).map(|(old, ..)| old.health);
        match (before.filter(|&before| before >= Health::Unreachable), &finding.detail) {
            (before, Some(detail)) if health >= Health::Unreachable && before != Some(health) => {
                tracing::warn!(node = %key.0, device = finding.device, "{detail}")
            }
            (Some(_), _) if health < Health::Unreachable => {
                tracing::info!(node = %key.0, device = finding.device, "the device works again")
            }
            _ => {}
        }
        key
    }
}

/// The devices of every admitted node, and of every node that the spec lists.
fn all_checks(me: &Coordinator) -> Vec<Check> {
    let (state, mut checks) = (&me.state, Vec::new());
    let mut add = |name: &Name, levels: Vec<Level>, identity: &Identity, epoch| {
        let basis = (state.cluster.spec_revision, epoch);
        checks.extend(levels.into_iter().map(|level| Check {
            node: name.clone(),
            level,
            identity: identity.clone(),
            basis,
        }));
    };
    for (name, node) in state.nodes.iter().filter(|(_, node)| !node.is_retired() && !node.current.is_replaced()) {
        add(name, node.settings.fence.clone(), &node.current.facts.identity, Some(node.current.epoch));
    }
    for name in state.spec.listed().filter(|name| !state.nodes.contains_key(name)) {
        add(name, state.spec.node(name, None).fence, &Identity::default(), None);
    }
    checks
}
