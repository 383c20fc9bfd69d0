//! What one coordinator has heard, and when. This is soft state: it is outside the log, and starts empty.

use std::{collections::BTreeMap, time::Duration};

use picket_spec::Timing;

use crate::{
    common_event::{CommonEvents, Trouble},
    hearing::LastSent,
    message::{Claim, Report, Silence},
    names::{Epoch, Name},
    state::State,
    time::Instant,
};

/// A claim that nobody repeats is dropped after this.
const CLAIM_KEPT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Heard {
    /// When it was last heard or, if never, when this coordinator began to expect it.
    pub at: Instant,
    counted_at: Duration,
    ever: bool,
    /// The newest stamp of this process that it echoed: it ran after that.
    pub echo: Option<Instant>,
    last_sent: Option<LastSent>,
    /// Its newest report, with the agent's own time of sending.
    report: Option<(Instant, Report)>,
    /// When it first said that its boot gate was open, since it last stopped.
    pub gate_open_since: Option<Instant>,
    /// The number of its proof, and when this coordinator first knew of that.
    proved: Option<(u64, Instant)>,
    /// The last sweep that found it in the state.
    sweep: u64,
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
    mass_silence: bool,
    common_events: CommonEvents,
    sweep: u64,
    heard: BTreeMap<Epoch, Heard>,
    claimants: BTreeMap<Name, Vec<Claimant>>,
}

impl Heard {
    fn never(at: Instant, counted_at: Duration) -> Self {
        Self {
            at,
            counted_at,
            ever: false,
            echo: None,
            last_sent: None,
            report: None,
            gate_open_since: None,
            proved: None,
            sweep: 0,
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
        !self.ever || now.since(self.at) >= self.period(timing).saturating_mul(2)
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
            mass_silence: false,
            common_events: CommonEvents::default(),
            sweep: 0,
            heard: BTreeMap::new(),
            claimants: BTreeMap::new(),
        }
    }

    /// How often [`Self::tick`] is due.
    pub fn period(timing: &Timing) -> Duration {
        (timing.heartbeat / 4).clamp(Duration::from_millis(10), Duration::from_millis(50))
    }

    /// How far [`Self::period`] may be stretched where a tick is costly, without looking like a stall.
    pub fn longest_period(timing: &Timing) -> Duration {
        Self::stall(timing) / 4
    }

    fn stall(timing: &Timing) -> Duration {
        timing.heartbeat.clamp(Self::period(timing) * 4, Duration::from_secs(1))
    }

    /// Moves the counted clock, and follows the state.
    pub fn tick(&mut self, state: &State, now: Instant) {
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

        self.sweep += 1;
        let (mut running, mut silent, mut troubles) = (0, 0, BTreeMap::new());
        for (name, node) in &state.nodes {
            for incarnation in node.incarnations().rev() {
                let (counted, sweep) = (self.counted, self.sweep);
                let heard = self.heard.entry(incarnation.epoch).or_insert_with(|| {
                    // It was heard as a claimant, even if it dies before its first heartbeat under this epoch.
                    let mut claimants = self.claimants.get(name).into_iter().flatten();
                    claimants.find(|claimant| claimant.claim.nonce == incarnation.nonce).map_or_else(
                        || Heard::never(now, counted),
                        |claimant| Heard {
                            ever: true,
                            echo: claimant.echo,
                            report: Some((Instant(0), claimant.report.timing_only())),
                            ..Heard::never(claimant.at, claimant.counted_at)
                        },
                    )
                });
                // After a restore, an old fence has the epoch of the incarnation that is judged afresh.
                if std::mem::replace(&mut heard.sweep, sweep) == sweep {
                    continue;
                }
                if let Some(fence) = incarnation.fence()
                    && heard.proved.is_none_or(|(number, _)| number != fence.number)
                {
                    heard.proved = Some((fence.number, now));
                }
                let is_running = incarnation.is_running() && !node.is_retired();
                running += usize::from(is_running);
                let fell_silent = incarnation.epoch == node.current.epoch && incarnation.was_condemned_as_absent();
                if (is_running || fell_silent) && heard.is_suspect(timing, now) {
                    silent += usize::from(is_running);
                    troubles.insert(incarnation.epoch, Trouble { began: heard.at, running: is_running });
                }
            }
        }
        let mass_silence = state.spec.guards.max_unhealthy.exceeded_by(silent, running);
        if self.mass_silence && !mass_silence {
            // It took up to three heartbeats to notice, and the last node is back a heartbeat after the first. That is
            // more than the shortest `silence`, so those that were heard before it start afresh.
            self.heard.values_mut().filter(|heard| heard.ever).for_each(|heard| heard.counted_at = self.counted);
        }
        self.mass_silence = mass_silence;
        if !self.was_stalled(timing, now) {
            self.common_events.follow(&troubles, mass_silence, timing.silence, now);
        }
        self.heard.retain(|_, heard| heard.sweep == self.sweep);
        self.claimants.retain(|name, claimants| {
            let admitted = state.nodes.get(name).map(|node| node.current.nonce);
            claimants.retain(|claimant| now.since(claimant.at) < CLAIM_KEPT && Some(claimant.claim.nonce) != admitted);
            !claimants.is_empty()
        });
    }

    /// The counted clock between two ticks. With the last tick's reading, time from before a heartbeat would be silence.
    fn counted_at(&self, now: Instant) -> Duration {
        self.counted + now.since(self.last_tick)
    }

    /// `echo` is a stamp of this process. `report` comes with the time at which it was sent.
    pub fn hear(&mut self, epoch: Epoch, echo: Option<Instant>, report: Option<(Instant, Report)>, now: Instant) {
        let counted_at = self.counted_at(now);
        let heard = self.heard.entry(epoch).or_insert_with(|| Heard::never(now, counted_at));
        (heard.at, heard.counted_at) = (now, counted_at);
        heard.ever = true;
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
