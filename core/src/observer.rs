//! What one coordinator has heard, and when. This is soft state: it is outside the log, and starts empty.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::Timing;

use crate::{
    common_event::{CommonEvents, Trouble},
    hearing::LastSent,
    message::{Claim, Report, Silence},
    names::{Epoch, Name},
    state::{Changed, Node, State},
    time::Instant,
};

/// A claim that nobody repeats is dropped after this.
const CLAIM_KEPT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Heard {
    pub name: Name,
    /// When it was last heard or, if never, when this coordinator began to expect it.
    pub at: Instant,
    counted_at: Duration,
    ever: bool,
    /// Whether every other node was heard as it went quiet, once that is known.
    others_heard: Option<bool>,
    /// The newest stamp of this process that it echoed: it ran after that.
    pub echo: Option<Instant>,
    last_sent: Option<LastSent>,
    /// Its newest report, with the agent's own time of sending.
    report: Option<(Instant, Report)>,
    /// When it first said that its boot gate was open, since it last stopped.
    pub gate_open_since: Option<Instant>,
    /// The number of its proof, and when this coordinator first knew of that.
    proved: Option<(u64, Instant)>,
    /// Whether heartbeats are expected of it.
    running: bool,
    /// When they ceased to be.
    ran_until: Option<Instant>,
    /// Its place in [`Observer::due`].
    due: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Claimant {
    pub claim: Claim,
    /// When this claim was first heard, and last.
    pub first_at: Instant,
    pub at: Instant,
    counted_at: Duration,
    pub echo: Option<Instant>,
    pub report: Report,
    /// It holds an admission of another cluster.
    pub moving: bool,
}

#[derive(Clone, Debug)]
pub struct Observer {
    /// A clock that stands still while this coordinator is stalled, and while most nodes are silent.
    counted: Duration,
    last_tick: Instant,
    /// When the last stall ended, or this coordinator started.
    awake_since: Instant,
    /// When it last heard an incarnation that its log did not know.
    lagged_at: Instant,
    mass_silence: bool,
    common_events: CommonEvents,
    heard: BTreeMap<Epoch, Heard>,
    /// The keys of `heard`, by node, and how many of them are running.
    epochs: BTreeMap<Name, Vec<Epoch>>,
    running: usize,
    /// Those whose silence would matter, each with a time before which it cannot be suspect.
    due: BTreeSet<(Instant, Epoch)>,
    /// The nodes that have said something new since the last tick.
    stirred: Changed,
    ticks: u64,
    /// The nodes that the last tick looked at.
    news: BTreeSet<Name>,
    claimants: BTreeMap<Name, Vec<Claimant>>,
}

impl Heard {
    fn never(name: &Name, at: Instant, counted_at: Duration) -> Self {
        Self {
            name: name.clone(),
            at,
            counted_at,
            ever: false,
            others_heard: None,
            echo: None,
            last_sent: None,
            report: None,
            gate_open_since: None,
            proved: None,
            running: false,
            ran_until: None,
            due: None,
        }
    }

    /// The number of its proof, if it has echoed a later time.
    pub fn contradicts(&self) -> Option<u64> {
        self.proved.filter(|&(_, known)| self.echo > Some(known)).map(|(number, _)| number)
    }

    pub fn report(&self) -> Option<&Report> {
        self.report.as_ref().map(|(_, report)| report)
    }

    /// Whether it has missed two heartbeats.
    pub fn is_suspect(&self, timing: &Timing, now: Instant) -> bool {
        now >= self.suspect_from(timing)
    }

    fn suspect_from(&self, timing: &Timing) -> Instant {
        if self.ever { self.at + self.period(timing).saturating_mul(2) } else { Instant(0) }
    }

    /// The `heartbeat` that it is judged by.
    pub fn period(&self, timing: &Timing) -> Duration {
        self.report().map_or(timing.heartbeat, |report| report.heartbeat.max(timing.heartbeat))
    }

    /// The `silence` that it is judged by.
    pub fn allowance(&self, timing: &Timing) -> Duration {
        self.report().map_or(timing.silence, |report| report.silence.max(timing.silence))
    }
}

impl Observer {
    pub fn new(now: Instant) -> Self {
        Self {
            counted: Duration::ZERO,
            last_tick: now,
            awake_since: now,
            lagged_at: now,
            mass_silence: false,
            common_events: CommonEvents::default(),
            heard: BTreeMap::new(),
            epochs: BTreeMap::new(),
            running: 0,
            due: BTreeSet::new(),
            stirred: Changed::All,
            ticks: 0,
            news: BTreeSet::new(),
            claimants: BTreeMap::new(),
        }
    }

    /// How often [`Self::tick`] is due.
    pub fn period(timing: &Timing) -> Duration {
        (timing.heartbeat / 4).clamp(Duration::from_millis(10), Duration::from_millis(50))
    }

    /// How long the next tick may be put off after a costly one, without looking like a stall.
    pub fn longest_period(timing: &Timing) -> Duration {
        Self::stall(timing) / 4
    }

    fn stall(timing: &Timing) -> Duration {
        timing.heartbeat.clamp(Self::period(timing) * 4, Duration::from_secs(1))
    }

    /// Moves the counted clock, and follows the nodes that have `changed` in the state, have news, or are suspect.
    pub fn tick(&mut self, state: &State, changed: &Changed, now: Instant) {
        let (timing, gap) = (&state.spec.timing, now.since(self.last_tick));
        self.last_tick = now;
        let stalled = gap > Self::stall(timing);
        if stalled {
            self.awake_since = now;
        }
        if stalled || self.mass_silence {
            // The clock stood still after all, so what was heard since the last tick was stamped too late.
            let heard = self.heard.values_mut().map(|heard| &mut heard.counted_at);
            let claimed = self.claimants.values_mut().flatten().map(|claimant| &mut claimant.counted_at);
            heard.chain(claimed).for_each(|stamp| *stamp = self.counted.min(*stamp));
        } else {
            self.counted += gap;
        }

        self.stirred.add(changed);
        self.stir_suspects(timing, now);
        let (news, mut troubles) = (self.stirred.take().into_names(&state.nodes, &self.epochs), BTreeMap::new());
        for name in &news {
            self.follow(name, state.nodes.get(name), timing, now, &mut troubles);
        }
        (self.ticks, self.news) = (self.ticks + 1, news);
        let silent = troubles.values().filter(|trouble| trouble.running).count();
        let mass_silence = state.spec.guards.max_unhealthy.exceeded_by(silent, self.running);
        if self.mass_silence && !mass_silence {
            // It took up to three heartbeats to notice, and the last node is back a heartbeat after the first. That is
            // more than the shortest `silence`, so those that were heard before it start afresh.
            self.heard.values_mut().filter(|heard| heard.ever).for_each(|heard| heard.counted_at = self.counted);
        }
        self.mass_silence = mass_silence;
        for &epoch in troubles.keys() {
            let others_heard = self.others_heard(epoch, &troubles, timing, now);
            self.heard.entry(epoch).and_modify(|heard| heard.others_heard = others_heard);
        }
        if !self.was_stalled(timing, now) {
            self.common_events.follow(&troubles, mass_silence, timing.silence, now);
        }
        self.claimants.retain(|name, claimants| {
            let admitted = state.nodes.get(name).map(|node| node.current.nonce);
            claimants.retain(|claimant| now.since(claimant.at) < CLAIM_KEPT && Some(claimant.claim.nonce) != admitted);
            !claimants.is_empty()
        });
    }

    /// Whether this coordinator would have noticed any node that went quiet with this one, and noticed none.
    fn others_heard(
        &self,
        epoch: Epoch,
        troubles: &BTreeMap<Epoch, Trouble>,
        timing: &Timing,
        now: Instant,
    ) -> Option<bool> {
        let heard = self.heard.get(&epoch)?;
        // If its last heartbeat was held up, it went quiet earlier than it seems.
        let was_held_up = heard.last_sent.is_some_and(|sent| heard.at.since(sent.at) > heard.period(timing));
        // One may be on this coordinator's own host, and is heard even when that is cut off.
        let are_too_few = self.running - usize::from(heard.running) < 2;
        let is_lately = |at: Instant| heard.at < at + timing.silence;
        let is_company = |other: &Heard| other.running || other.ran_until.is_some_and(is_lately);
        let mut others = troubles.keys().filter(|other| **other != epoch).filter_map(|other| self.heard.get(other));
        heard.others_heard.or_else(|| {
            if was_held_up || are_too_few || is_lately(self.awake_since.max(self.lagged_at)) || others.any(is_company) {
                return Some(false);
            }
            // By then the last that could be company has missed two heartbeats.
            (now >= heard.suspect_from(timing) + timing.silence).then_some(true)
        })
    }

    fn stir_suspects(&mut self, timing: &Timing, now: Instant) {
        while let Some(&(_, epoch)) = self.due.first().filter(|(due, _)| *due <= now) {
            self.due.pop_first();
            let Some(heard) = self.heard.get_mut(&epoch) else { continue };
            heard.due = Some(heard.suspect_from(timing)).filter(|due| *due > now);
            match heard.due {
                Some(due) => drop(self.due.insert((due, epoch))),
                None => self.stirred.note(&heard.name),
            }
        }
    }

    /// Brings what is known of one name in line with its record, and adds its incarnations that are suspect.
    fn follow(
        &mut self,
        name: &Name,
        node: Option<&Node>,
        timing: &Timing,
        now: Instant,
        troubles: &mut BTreeMap<Epoch, Trouble>,
    ) {
        let mut epochs = Vec::new();
        let incarnations = node.iter().flat_map(|node| node.incarnations().rev().map(move |one| (node, one)));
        for (node, incarnation) in incarnations {
            // After a restore, an old fence has the epoch of the incarnation that is judged afresh.
            let epoch = incarnation.epoch;
            if epochs.contains(&epoch) {
                continue;
            }
            epochs.push(epoch);
            let heard = self.heard.entry(epoch).or_insert_with(|| {
                // It was heard as a claimant, even if it dies before its first heartbeat under this epoch.
                let mut claimants = self.claimants.get(name).into_iter().flatten();
                claimants.find(|claimant| claimant.claim.nonce == incarnation.nonce).map_or_else(
                    || Heard::never(name, now, self.counted),
                    |claimant| Heard {
                        ever: true,
                        echo: claimant.echo,
                        report: Some((Instant(0), claimant.report.timing_only())),
                        ..Heard::never(name, claimant.at, claimant.counted_at)
                    },
                )
            });
            if let Some(fence) = incarnation.fence()
                && heard.proved.is_none_or(|(number, _)| number != fence.number)
            {
                heard.proved = Some((fence.number, now));
            }
            let running = incarnation.is_running() && !node.is_retired();
            self.running = self.running + usize::from(running) - usize::from(heard.running);
            if heard.running && !running {
                heard.ran_until = Some(now);
            }
            heard.running = running;

            let fell_silent = epoch == node.current.epoch && incarnation.was_condemned_as_absent();
            let due = (running || fell_silent).then(|| heard.suspect_from(timing));
            if let Some(old) = std::mem::replace(&mut heard.due, due) {
                self.due.remove(&(old, epoch));
            }
            self.due.extend(due.map(|due| (due, epoch)));
            if due.is_some_and(|due| due <= now) {
                troubles.insert(epoch, Trouble { began: heard.at, running });
            }
        }
        for gone in self.epochs.remove(name).into_iter().flatten().filter(|epoch| !epochs.contains(epoch)) {
            self.running -= usize::from(self.heard.remove(&gone).is_some_and(|heard| heard.running));
        }
        self.epochs.extend(node.map(|_| (name.clone(), epochs)));
    }

    /// The number of ticks so far, and the nodes that the last one found to have changed, to have news, or to be suspect.
    pub fn news(&self) -> (u64, &BTreeSet<Name>) {
        (self.ticks, &self.news)
    }

    /// The counted clock between two ticks. With the last tick's reading, time from before a heartbeat would be silence.
    fn counted_at(&self, now: Instant) -> Duration {
        self.counted + now.since(self.last_tick)
    }

    /// `echo` is a stamp of this process. `report` comes with the time at which it was sent.
    pub fn hear(
        &mut self,
        name: &Name,
        epoch: Epoch,
        echo: Option<Instant>,
        report: Option<(Instant, Report)>,
        now: Instant,
    ) {
        let counted_at = self.counted_at(now);
        let heard = self.heard.entry(epoch).or_insert_with(|| {
            self.epochs.entry(name.clone()).or_default().push(epoch);
            Heard::never(name, now, counted_at)
        });
        if heard.proved.is_some() || heard.report() != report.as_ref().map(|(_, report)| report) {
            self.stirred.note(name);
        }
        (heard.at, heard.counted_at) = (now, counted_at);
        (heard.ever, heard.others_heard) = (true, None);
        heard.echo = heard.echo.max(echo);
        if let Some((sent, _)) = &report {
            heard.last_sent = Some(LastSent::after(heard.last_sent, *sent, now));
        }
        if report.as_ref().map(|(sent, _)| sent) >= heard.report.as_ref().map(|(sent, _)| sent) {
            heard.report = report;
        }
        match heard.report() {
            Some(report) if report.stopping => heard.gate_open_since = None,
            Some(report) if report.gate_open => heard.gate_open_since = heard.gate_open_since.or(Some(now)),
            _ => {}
        }
    }

    /// An incarnation that the log does not know may go quiet unnoticed.
    pub fn hear_stranger(&mut self, now: Instant) {
        self.lagged_at = now;
    }

    pub fn hear_claim(
        &mut self,
        name: &Name,
        claim: Claim,
        moving: bool,
        echo: Option<Instant>,
        report: Report,
        now: Instant,
    ) {
        let counted_at = self.counted_at(now);
        self.stirred.note(name);
        let claimants = self.claimants.entry(name.clone()).or_default();
        let repeated = claimants.extract_if(.., |other| other.claim.nonce == claim.nonce).last();
        let first_at = repeated.map_or(now, |repeated| repeated.first_at);
        // An agent that keeps losing its memory must not fill this.
        claimants.drain(..claimants.len().saturating_sub(3));
        claimants.push(Claimant { claim, first_at, at: now, counted_at, echo, report, moving });
    }

    pub fn heard(&self, epoch: Epoch) -> Option<&Heard> {
        self.heard.get(&epoch)
    }

    pub fn silence(&self, epoch: Epoch, now: Instant) -> Option<Silence> {
        let heard = self.heard.get(&epoch)?;
        Some(Silence {
            ever: heard.ever,
            plain: now.since(heard.at),
            counted: self.counted.saturating_sub(heard.counted_at),
            since_echo: heard.echo.map(|echo| now.since(echo)),
            since_sent: heard.last_sent.map(|sent| now.since(sent.at)),
            grace_spent: self.common_events.grace_spent(epoch, now),
            others_heard: heard.others_heard == Some(true),
            stopping: heard.report().is_some_and(|report| report.stopping),
        })
    }

    /// The agents that are asking to be admitted now.
    pub fn claimants(&self, now: Instant) -> impl Iterator<Item = (&Name, &Claimant)> {
        let all = self.claimants.iter().flat_map(|(name, claimants)| claimants.iter().map(move |one| (name, one)));
        all.filter(move |(_, claimant)| claimant.is_fresh(now))
    }

    pub fn claimants_of(&self, name: &Name, now: Instant) -> impl Iterator<Item = &Claimant> {
        self.claimants.get(name).into_iter().flatten().filter(move |claimant| claimant.is_fresh(now))
    }

    pub fn mass_silence(&self) -> bool {
        self.mass_silence
    }

    /// After a stall, heartbeats lie unread in the sockets, and every node looks silent for a moment.
    pub fn was_stalled(&self, timing: &Timing, now: Instant) -> bool {
        now.since(self.awake_since) < timing.heartbeat
    }

    /// Incarnations that echoed a time later than their proof, with the number of that proof.
    pub fn contradicted(&self) -> impl Iterator<Item = (Epoch, u64)> {
        self.heard.iter().filter_map(|(&epoch, heard)| Some((epoch, heard.contradicts()?)))
    }
}

impl Claimant {
    fn is_fresh(&self, now: Instant) -> bool {
        now.since(self.at) < self.report.heartbeat.saturating_mul(2)
    }
}
