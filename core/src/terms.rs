//! Terms: what an agent may assume of its grantors, and what a lease proof may assume of the agent.
//!
//! Both sides of the quorum argument are here, so that they can be read together.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    mutant::Mutant,
    names::{CoordinatorId, Name},
    time::{Instant, with_drift},
};

/// How the agent treats its watchdog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// Never opened.
    #[default]
    Off,
    /// Petted while the agent runs.
    Hang,
    /// Armed: petted only under a lease.
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GrantorId {
    Coordinator(CoordinatorId),
    Witness(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// The log index of the offer.
    pub serial: u64,
    pub mode: Mode,
    /// What the agent sets on the device.
    pub timeout: Duration,
    /// What the device really takes. The agent measures it under unarmed terms, and armed terms only ever repeat
    /// that measurement, so a device that rounds its timeout up cannot outlast a proof.
    pub watchdog: Duration,
    /// This and the two sets are empty in unarmed terms.
    pub lease: Duration,
    pub coordinators: Vec<CoordinatorId>,
    pub witnesses: Vec<Name>,
}

pub fn majority(of: usize) -> usize {
    of / 2 + 1
}

/// The fewest members that meet every majority.
pub fn blocking(of: usize) -> usize {
    of + 1 - majority(of)
}

impl Terms {
    pub fn armed(&self) -> bool {
        self.mode == Mode::Lease
    }

    /// The coordinators, and the witnesses if there is a panel.
    pub fn sets(&self) -> impl Iterator<Item = Vec<GrantorId>> {
        let coordinators: Vec<_> = self.coordinators.iter().copied().map(GrantorId::Coordinator).collect();
        let witnesses: Vec<_> = self.witnesses.iter().cloned().map(GrantorId::Witness).collect();
        [coordinators, witnesses].into_iter().filter(|set| !set.is_empty())
    }

    /// When the agent's lease ends: it needs a blocking set of *either* kind of grantor. `asked` gives the sending
    /// time of the last heartbeat that a grantor answered with a promise.
    pub fn lease_until(&self, asked: impl Fn(&GrantorId) -> Option<Instant>) -> Option<Instant> {
        let from_set = |set: Vec<GrantorId>| {
            let mut times: Vec<_> = set.iter().filter_map(&asked).collect();
            times.sort_unstable();
            times.into_iter().rev().nth(blocking(set.len()) - 1)
        };
        self.sets().filter_map(from_set).max().map(|sent| sent + self.lease)
    }
}

/// When a machine that may be running under any of `in_force` has certainly stopped. It needs a majority of *both*
/// kinds of grantor, in each of the terms. `last_promise` answers only for grantors that have revoked.
pub fn stopped_by<'a>(
    in_force: impl IntoIterator<Item = &'a Terms>,
    last_promise: impl Fn(&GrantorId) -> Option<Instant>,
) -> Option<Instant> {
    let (mut newest, mut lease, mut watchdog) = (None, Duration::ZERO, Duration::ZERO);
    for terms in in_force {
        if !terms.armed() {
            return None;
        }
        for set in terms.sets() {
            let mut times: Vec<_> = set.iter().filter_map(&last_promise).collect();
            times.sort_unstable();
            let needed = majority(set.len()) - usize::from(Mutant::Minority.is_on() && set.len() > 1);
            newest = newest.max(Some(*times.get(needed - 1)?));
        }
        lease = lease.max(terms.lease);
        watchdog = watchdog.max(terms.watchdog);
    }
    Some(newest? + proof_wait(lease, watchdog))
}

/// How long a lease proof waits after the last promise. It takes three timeouts: a pet can be delayed by one between
/// the lease check and the ioctl, Linux pets once more when a dying process closes the device, and then the timer
/// runs.
pub fn proof_wait(lease: Duration, watchdog: Duration) -> Duration {
    let timeouts = if Mutant::TwoTimeouts.is_on() { 2 } else { 3 };
    with_drift(lease.saturating_add(watchdog.saturating_mul(timeouts)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn armed(witnesses: &[&str]) -> Terms {
        Terms {
            serial: 1,
            mode: Mode::Lease,
            timeout: Duration::from_secs(3),
            watchdog: Duration::from_secs(3),
            lease: Duration::from_secs(5),
            coordinators: [1, 2, 3].map(CoordinatorId).into(),
            witnesses: witnesses.iter().map(|name| name.parse().unwrap()).collect(),
        }
    }

    /// Coordinators are "1", "2" and "3".
    fn times(table: &'static [(&str, u64)]) -> impl Fn(&GrantorId) -> Option<Instant> {
        move |grantor| {
            let key = match grantor {
                GrantorId::Coordinator(id) => id.0.to_string(),
                GrantorId::Witness(name) => name.to_string(),
            };
            table.iter().find(|(name, _)| *name == key).map(|(_, seconds)| Instant(seconds * SECOND))
        }
    }

    #[test]
    fn every_blocking_set_meets_every_majority() {
        for size in 1..=9 {
            assert_eq!(blocking(size) + majority(size), size + 1);
        }
    }

    #[test]
    fn a_lease_needs_a_blocking_set_of_either_kind() {
        let terms = armed(&["a", "b", "c"]);
        assert_eq!(terms.lease_until(times(&[("1", 10), ("a", 10)])), None);
        assert_eq!(terms.lease_until(times(&[("1", 10), ("2", 8), ("3", 1)])), Some(Instant(13 * SECOND)));
        assert_eq!(terms.lease_until(times(&[("1", 1), ("2", 1), ("a", 9), ("c", 9)])), Some(Instant(14 * SECOND)));
    }

    #[test]
    fn a_proof_needs_a_majority_of_both_kinds_in_all_terms() {
        let (old, new) = (armed(&["a", "b", "c"]), armed(&["a", "d", "e"]));
        assert_eq!(stopped_by([&old], times(&[("1", 0), ("2", 0), ("3", 0), ("a", 0)])), None);
        let revoked = &[("1", 0), ("2", 1), ("3", 50), ("a", 0), ("b", 2)];
        assert_eq!(stopped_by([&old], times(revoked)), Some(Instant(16_700_000_000)));
        assert_eq!(stopped_by([&old, &new], times(revoked)), None);
        assert_eq!(stopped_by([&old, &Terms::default()], times(revoked)), None);
    }
}
