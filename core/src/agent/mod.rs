//! The node agent's decisions: whom to heartbeat, what its promises are worth, which terms it obeys, when it may exit.
//!
//! After each call that takes `&mut self`, the caller tries to store [`Agent::memory`] if it changed, and says how that
//! went with [`Agent::stored`]. It then hands [`Agent::safe_orders`] to the keeper, and only then sends anything, through
//! [`Agent::vet_heartbeat`] and [`Agent::vet_testimony`].

mod answers;
pub mod keeper;
mod memory;
mod storing;
mod witness;

use std::{collections::BTreeMap, time::Duration};

use picket_spec::Timing;

use self::keeper::{Orders, Standing};
pub use self::memory::Memory;
use crate::{
    grantor::Grantor,
    hearing::LastSent,
    message::{Acknowledgement, Admission, Assignment, Claim, Facts, Failing, Heartbeat, Origin, Peer, Report},
    mutant::Mutant,
    names::{Epoch, Name},
    terms::{GrantorId, Mode, Terms, majority},
    time::Instant,
    version::Format,
};

#[derive(Clone, Debug)]
pub struct Setup {
    pub name: Name,
    pub machine_id: String,
    pub boot_id: String,
    /// From the bundle. The log's own list takes over after admission.
    pub coordinators: Vec<(Name, Vec<String>)>,
    pub facts: Facts,
    /// As in [`Report::passed_test`].
    pub passed_test: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    setup: Setup,
    memory: Memory,
    started: Instant,
    /// Whether a restart would find the memory as it is now.
    stored: bool,
    /// Whether a restart would know that the timer may be running.
    timer_remembered: bool,
    /// Whether a restart would find an admission.
    admission_remembered: bool,
    grantor: Grantor,
    /// When this witness last heard each incarnation that it gave no promise.
    refused: BTreeMap<Epoch, Instant>,
    /// Of each incarnation that this witness hears.
    last_sent: BTreeMap<Epoch, LastSent>,
    /// For each grantor, when the last heartbeat that it answered with a promise was sent.
    promises: BTreeMap<GrantorId, Instant>,
    /// The newest answer of each coordinator, and when its heartbeat was sent.
    origins: BTreeMap<Name, (Instant, Origin)>,
    /// Answers to heartbeats sent before this were about an earlier admission.
    admitted_at: Instant,
    standing: Standing,
    failing: Option<(String, Instant)>,
    kubelet_period: Option<Duration>,
    /// Since when it has waited, unarmed and under this admission, for its stop to be recorded.
    stopping: Option<Instant>,
    /// The stop in the assignment was there before this one began. The leader may have taken it back already.
    earlier_stop: bool,
    /// Something changed that the coordinators are waiting to hear.
    news: bool,
    last_beat: Option<Instant>,
}

impl Agent {
    pub fn new(setup: Setup, memory: Memory, now: Instant) -> Self {
        Self {
            setup,
            started: now,
            stored: false,
            timer_remembered: memory.watchdog_may_run,
            admission_remembered: memory.assignment.is_some(),
            refused: BTreeMap::new(),
            last_sent: BTreeMap::new(),
            grantor: Grantor::new(memory.revocations.clone(), now),
            promises: BTreeMap::new(),
            origins: BTreeMap::new(),
            admitted_at: now,
            standing: Standing { obeyed: None, running: memory.watchdog_may_run },
            failing: None,
            kubelet_period: None,
            stopping: None,
            earlier_stop: false,
            news: false,
            last_beat: None,
            memory,
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.memory.assignment.as_ref()
    }

    pub fn admission(&self) -> Option<Admission> {
        self.assignment().map(|assignment| assignment.admission)
    }

    pub fn timing(&self) -> Timing {
        self.assignment().map(|assignment| assignment.timing).unwrap_or_default()
    }

    /// Once true, it stays so for this boot.
    pub fn gate_open(&self) -> bool {
        self.memory.gate_opened.is_some()
    }

    pub fn watchdog_may_run(&self) -> bool {
        self.memory.watchdog_may_run
    }

    /// Whether a running timer is this agent's. A stop that no quorum recorded turns the timer off and leaves the
    /// terms, which turn it on again at the next start.
    pub fn owns_timer(&self) -> bool {
        self.memory.watchdog_may_run || self.memory.terms.mode != Mode::Off
    }

    pub fn orders(&self) -> Orders {
        let Terms { serial, mode, timeout, watchdog, .. } = self.memory.terms;
        let mode = if self.gave_up_stopping() { Mode::Off } else { mode };
        Orders { serial, mode, timeout, watchdog, lease_until: self.memory.lease_until, revoked: self.memory.revoked }
    }

    pub fn keeper_reports(&mut self, standing: Standing) {
        let before = self.acknowledgement();
        let current = standing.obeyed.as_ref().is_some_and(|obeyed| obeyed.serial == self.memory.terms.serial);
        if current && self.orders().mode == Mode::Off {
            self.memory.watchdog_may_run = standing.running;
        } else if self.orders().mode != Mode::Off {
            self.memory.watchdog_may_run |= standing.running;
        }
        self.standing = standing;
        self.news |= before != self.acknowledgement();
    }

    pub fn set_facts(&mut self, facts: Facts) {
        self.setup.facts = facts;
    }

    /// Replaces [`Setup::coordinators`].
    pub fn set_coordinators(&mut self, coordinators: Vec<(Name, Vec<String>)>) {
        self.setup.coordinators = coordinators;
    }

    pub fn set_passed_test(&mut self, test: Option<u64>) {
        self.setup.passed_test = test;
    }

    pub fn set_kubelet_period(&mut self, period: Option<Duration>) {
        self.kubelet_period = period;
    }

    /// `failing` names the local checks that failed in the last round.
    pub fn checked(&mut self, failing: Option<String>, now: Instant) {
        let since = self.failing.as_ref().map_or(now, |(_, since)| *since);
        self.failing = failing.map(|what| (what, since));
    }

    /// Begins a clean stop. Keep running until [`Self::may_exit`].
    pub fn stop(&mut self, now: Instant) {
        if self.stopping.is_none() {
            self.earlier_stop = self.assignment().is_some_and(|assignment| assignment.stopped);
            (self.stopping, self.news) = (Some(now), true);
        }
    }

    /// An armed agent never may: its machine would reset, or, had it closed the device, outlive a lease proof.
    pub fn may_exit(&self) -> bool {
        let orders = self.orders();
        let obeyed = self.standing.obeyed.as_ref().filter(|obeyed| obeyed.serial == orders.serial);
        let harmless =
            !self.memory.watchdog_may_run || obeyed.is_some_and(|obeyed| obeyed.watchdog == Ok(Duration::ZERO));
        let recorded = self.assignment().is_some_and(|assignment| assignment.stopped) && !self.earlier_stop;
        let unknown = self.assignment().is_none() && self.origins.is_empty();
        let done = orders.mode == Mode::Off && harmless && (recorded || unknown || self.gave_up_stopping());
        self.stopping.is_some() && (done || self.memory.revoked)
    }

    /// No lease proof rests on an unarmed agent, so it waits only so long for its stop to be recorded.
    fn gave_up_stopping(&self) -> bool {
        let waited = |since| self.last_beat.is_some_and(|beat| beat.since(since) >= self.patience());
        !self.memory.terms.armed() && self.stopping.is_some_and(waited)
    }

    fn patience(&self) -> Duration {
        self.timing().silence.max(Timing::default().silence)
    }

    /// Everyone to keep a connection to, with their addresses.
    pub fn peers(&self, now: Instant) -> BTreeMap<Peer, Vec<String>> {
        let mut peers = BTreeMap::new();
        if let Some(Assignment { directory, .. }) = self.assignment() {
            let coordinators = directory.coordinators.iter();
            peers.extend(coordinators.map(|member| (Peer::Coordinator(member.name.clone()), member.addresses.clone())));
            let others = directory.witnesses.iter().filter(|(name, _)| *name != self.setup.name);
            peers.extend(others.map(|(name, addresses)| (Peer::Witness(name.clone()), addresses.clone())));
        }
        // The bundle's list is the way to a cluster that was restored somewhere else.
        let last_answer = self.origins.values().map(|(sent, _)| *sent).max().unwrap_or(self.started);
        let admission = self.admission().map(|admission| admission.cluster);
        let foreign = self.origins.values().any(|(_, origin)| Some(origin.cluster) != admission);
        let lost = admission.is_none() || foreign || now.since(last_answer) > self.patience();
        let told = self.origins.values().flat_map(|(_, origin)| &origin.coordinators);
        let bundled = self.setup.coordinators.iter().map(|(name, addresses)| (name, addresses));
        for (name, addresses) in bundled.chain(told.map(|member| (&member.name, &member.addresses))) {
            let peer = Peer::Coordinator(name.clone());
            if lost || peers.contains_key(&peer) {
                let known: &mut Vec<String> = peers.entry(peer).or_default();
                let more: Vec<_> = addresses.iter().filter(|address| !known.contains(address)).cloned().collect();
                known.extend(more);
            }
        }
        peers
    }

    /// When [`Self::beat`] is due. It may be in the past.
    pub fn next_beat(&self) -> Instant {
        let period = if self.news { self.period() / 20 } else { self.period() };
        self.last_beat.map_or(self.started, |last| last + period)
    }

    /// A new spec's heartbeat arrives before its lease does.
    fn period(&self) -> Duration {
        let (heartbeat, terms) = (self.timing().heartbeat, &self.memory.terms);
        if terms.armed() { heartbeat.min(terms.lease / 3) } else { heartbeat }
    }

    /// One round of heartbeats. Any that cannot be sent may be dropped.
    pub fn beat(&mut self, now: Instant) -> Vec<(Peer, Heartbeat)> {
        (self.last_beat, self.news) = (Some(now), false);
        self.tidy_as_witness(now);
        let plain = Heartbeat { sent: now, admission: self.admission(), claim: None, echo: None, report: None };
        let own = self.witness(&plain, now);
        self.answered(&Peer::Witness(self.setup.name.clone()), own, now);

        let report = self.report(now);
        let address = |peer: Peer| {
            let mut heartbeat = plain.clone();
            if let Peer::Coordinator(name) = &peer {
                let origin = self.origins.get(name).map(|(_, origin)| origin);
                heartbeat.echo = origin.map(|origin| origin.stamp);
                heartbeat.claim = self.claim(origin);
                heartbeat.report = Some(report.clone());
            }
            (peer, heartbeat)
        };
        self.peers(now).into_keys().map(address).collect()
    }

    fn claim(&self, origin: Option<&Origin>) -> Option<Claim> {
        let wanted = self.assignment().is_none() || origin.is_some_and(|origin| self.may_move_to(origin));
        wanted.then(|| Claim {
            nonce: self.memory.nonce,
            machine_id: self.setup.machine_id.clone(),
            boot_id: self.setup.boot_id.clone(),
            replaces: origin.and_then(|origin| origin.holder),
            facts: self.setup.facts.clone(),
        })
    }

    /// Leaving a cluster breaks the terms that it relies on, so that cluster must be gone for good: an operator
    /// restored this one from it, or this one has taken the place of most of its coordinators.
    fn may_move_to(&self, origin: &Origin) -> bool {
        let Some(Assignment { admission, directory, .. }) = self.assignment() else { return false };
        let moved = |name| self.origins.get(name).is_some_and(|(_, other)| other.cluster == origin.cluster);
        let replaced = directory.coordinators.iter().filter(|member| moved(&member.name)).count();
        origin.cluster != admission.cluster
            && !self.memory.revoked
            && (origin.successor || replaced >= majority(directory.coordinators.len()))
    }

    fn report(&self, now: Instant) -> Report {
        let timing = self.timing();
        let failing = self.failing.as_ref().zip(self.memory.gate_opened);
        let changed = self.assignment().is_some_and(|assignment| assignment.facts != self.setup.facts);
        Report {
            revision: self.assignment().map_or(0, |assignment| assignment.revision),
            heartbeat: timing.heartbeat,
            silence: timing.silence,
            reaches: self.reaches(now),
            acknowledgement: self.acknowledgement(),
            stopping: self.stopping.is_some(),
            gate_open: self.gate_open(),
            failing: failing
                .map(|((what, since), opened)| Failing { what: what.clone(), lasted: now.since(opened.max(*since)) }),
            facts: changed.then(|| Box::new(self.setup.facts.clone())),
            wants_revocations: self.wants_revocations(),
            passed_test: self.setup.passed_test,
            kubelet_period: self.kubelet_period,
            format: Format::LATEST,
        }
    }

    fn reaches(&self, now: Instant) -> Option<u64> {
        let directory = &self.assignment()?.directory;
        let everyone = Terms {
            coordinators: directory.coordinators.iter().map(|member| member.id).collect(),
            witnesses: directory.panel.clone(),
            ..Terms::default()
        };
        let answers = |grantor: &&GrantorId| self.promises.get(grantor).is_some_and(|&at| now < at + self.period() * 3);
        let most = |set: Vec<GrantorId>| set.iter().filter(answers).count() >= majority(set.len());
        everyone.sets().all(most).then_some(directory.revision)
    }

    /// Only once the keeper has obeyed the offer, which under armed terms means that it petted under their lease.
    fn acknowledgement(&self) -> Option<Acknowledgement> {
        let offer = self.assignment()?.offer.as_ref()?;
        if Mutant::AcknowledgeOnReceipt.is_on() && offer.armed() {
            return Some(Acknowledgement { serial: offer.serial, watchdog: Ok(offer.watchdog) });
        }
        self.standing.obeyed.clone().filter(|obeyed| obeyed.serial == offer.serial && !self.gave_up_stopping())
    }
}
