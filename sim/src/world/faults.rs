//! The faults. Each has an end, and the healing begins when the last has ended.

use std::time::Duration;

use picket_core::{agent::Memory, names::Nonce, state::State};

use super::{
    SECOND, World,
    agent::Afterwards,
    machine::End,
    network::{API, HOSTS},
    trace,
};
use crate::Climate;

/// For how long new faults begin.
const SEASON: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Weather {
    stormy_until: Duration,
    /// When the last fault so far ends.
    pub clear_at: Duration,
    /// Where coordinators fail one at a time: when the next may.
    coordinator_rests_until: Duration,
    pub disks_stall_until: Duration,
    pub membership_changed: bool,
    offer_in_trouble: Option<usize>,
    /// What an operator saved, for the restore that is to come.
    pub saved: Option<State>,
    pub restoring: bool,
    /// The plan's handicap is in force.
    pub handicapped: bool,
    /// That coordinator is elected once more, as soon as only releases are left to make.
    pub reelects: bool,
    /// The machines that a forecast was asked about, and that then died.
    pub doomed: Vec<usize>,
    /// The quorum died with them, so the others' leases may run out.
    pub ends_quorum: bool,
}

impl World {
    pub fn begin_faults(&mut self) {
        trace!(self, "faults begin");
        if let Climate::BadDay(mishap) = self.plan.climate {
            return self.have_bad_day(mishap);
        }
        if let Climate::Forecast(_) = self.plan.climate {
            return self.test_forecast();
        }
        self.weather.stormy_until = self.now + SEASON;
        match self.plan.climate {
            Climate::Deceit(deceit) => {
                let delay = self.dice.millis(0, 5000);
                self.after(delay, move |w| w.deceive(deceit));
            }
            Climate::Storm if self.dice.percent(15) && self.real.is_none() => self.plan_restore(SEASON),
            _ => {}
        }
        self.strike();
    }

    fn is_stormy(&self) -> bool {
        self.now < self.weather.stormy_until
    }

    pub fn is_exposed(&self, m: usize) -> bool {
        self.is_stormy() && m < self.plan.exposed && !matches!(self.plan.climate, Climate::Deceit(_))
    }

    pub fn fault(&mut self, name: &'static str, span: Duration) {
        trace!(self, "FAULT {name}, for {:.1} s", span.as_secs_f64());
        self.tally.add("fault", name);
        self.weather.clear_at = (self.now + span).max(self.weather.clear_at);
    }

    fn strike(&mut self) {
        if !self.is_stormy() {
            return self.heal();
        }
        let (least, most) = self.dice.pick(&[(200, 3000), (2000, 10_000), (8000, 22_000)]);
        let span = self.dice.millis(least, most);
        match (self.plan.climate, self.dice.below(20)) {
            (Climate::Upkeep, _) => self.keep_up(),
            (Climate::Deceit(_), 0..6) => self.strike_coordinator(span),
            (Climate::Deceit(_), _) => {}
            (Climate::Outage, 0..6) => self.strike_all_coordinators(span),
            (Climate::Outage, 6..16) | (_, 0..3) => self.strike_coordinator(span),
            (Climate::Outage, _) | (_, 3) if self.plan.kubernetes => {
                self.fault("the API is down", span);
                self.kubernetes.down_until = (self.now + span).max(self.kubernetes.down_until);
            }
            (Climate::Outage, _) => self.strike_coordinator(span),
            (Climate::Storm, 4) => self.strike_all_coordinators(span),
            (Climate::Storm, 5) => self.split(span),
            (_, 6..8) => self.keep_up(),
            (_, 8..11) => self.intervene(),
            _ => {
                let m = self.dice.below(self.plan.exposed);
                self.strike_machine(m, span);
            }
        }
        let pause = self.dice.millis(50, 5000);
        self.after(pause, Self::strike);
    }

    fn strike_machine(&mut self, m: usize, span: Duration) {
        trace!(self, "n{m} is next");
        let (now, hosts) = (self.now, 0..HOSTS);
        let is_named = self.is_named(m);
        let Some(boot) = &mut self.machines[m].boot else { return };
        match self.dice.below(18) {
            0 if is_named => self.delete_instance(m),
            1 if self.dice.percent(40) => {
                self.fault("a machine is shut down with its pods on it", span);
                self.stop_agent(m, Afterwards::ShutDown);
            }
            0 | 1 => {
                self.fault("a machine loses power", span);
                self.power_off(m, End::Fault);
                if self.dice.percent(50) {
                    self.after(span, move |w| w.power_on(m));
                }
            }
            2 => {
                self.fault("a machine reboots", Duration::ZERO);
                self.reset(m, End::Fault);
            }
            3 | 4 => {
                boot.watchdog.lingers = self.dice.percent(70);
                self.fault("a machine is isolated", span * 2);
                hosts.for_each(|host| self.sever(m, host, span * 2));
            }
            5 => {
                self.fault("a machine is cut off from all but the API", span * 2);
                (0..API).for_each(|host| self.sever(m, host, span * 2));
            }
            6 | 7 => self.cut_off_coordinators(m, span),
            8 | 9 => self.cut_some_links(m, span * 2),
            10 => {
                self.fault("a host's messages are lost, late, doubled and reordered", span + 8 * SECOND);
                self.network.noisy_until[m] = now + span;
            }
            11 => {
                if self.plan.machines[m].virtual_machine {
                    boot.watchdog.fires_at.iter_mut().for_each(|at| *at += span);
                    self.fault("a virtual machine is paused, with its watchdog", span);
                } else {
                    self.fault("a kernel hangs", span);
                }
                self.freeze(m, span);
            }
            12 => {
                let Some(pids) = boot.agent.as_ref().map(|process| process.pids()) else { return };
                self.fault("an agent's thread is paused", span);
                let pid = self.dice.pick(&pids);
                self.pause(pid, span);
            }
            13 => {
                self.fault("an agent crashes again and again", span);
                let forgets = self.dice.percent(40);
                self.crash_loop(m, now + span, forgets);
            }
            14 => {
                self.fault("an agent crashes", span);
                self.crash_agent(m, span);
            }
            15 => {
                boot.sick_until = now + span * 2;
                self.fault("a kubelet fails, and its next boot is as slow to get Ready", span * 2);
                self.machines[m].network_plugin = span * 2;
            }
            16 => {
                self.fault("a run directory is full", span);
                self.fill_tmpfs(m, span);
            }
            _ => self.strike_devices(m, span),
        }
    }

    pub fn cut_off_coordinators(&mut self, m: usize, span: Duration) {
        self.fault("a machine is cut off from the coordinators", span * 2);
        (0..self.seats.len()).for_each(|c| self.sever(m, self.seats[c].host, span * 2));
        // Its witnesses still hear it, so only an operator would have it fenced.
        if self.dice.percent(50) {
            self.request_fence(m, false);
        }
    }

    fn cut_some_links(&mut self, host: usize, span: Duration) {
        self.fault("some of a host's links fail, in one direction or both", span);
        for other in 0..HOSTS {
            match self.dice.below(5) {
                0 => self.cut(host, other, span),
                1 => self.cut(other, host, span),
                2 => self.sever(host, other, span),
                _ => {}
            }
        }
    }

    fn split(&mut self, span: Duration) {
        self.fault("the network splits in two", span * 2);
        let sides = self.dice.next();
        for (one, other) in (0..HOSTS).flat_map(|one| (0..HOSTS).map(move |other| (one, other))) {
            if (sides >> one ^ sides >> other) & 1 == 1 {
                self.cut(one, other, span * 2);
            }
        }
    }

    fn crash_loop(&mut self, m: usize, until: Duration, forgets: bool) {
        let restart = self.dice.millis(0, 200);
        if self.crash_agent(m, restart) && forgets {
            self.fault("an agent loses its memory", restart);
            self.boot(m).tmpfs = Memory::blank(Nonce(self.dice.next()));
        }
        let pause = restart + self.dice.millis(1, 900);
        if self.now + pause < until {
            self.after(pause, move |w| w.crash_loop(m, until, forgets));
        }
    }

    fn strike_devices(&mut self, m: usize, span: Duration) {
        self.maybe_make_anew(m, 60);
        for level in 0..self.machines[m].devices.len() {
            let (dies, until) = (self.dice.percent(40), self.now + span);
            self.fault(if dies { "a power device is dead" } else { "a power device is slow" }, span + 4 * SECOND);
            let device = &mut self.machines[m].devices[level];
            *(if dies { &mut device.dead_until } else { &mut device.slow_until }) = until;
        }
    }

    /// Whether the climate lets a coordinator fail now, for this long.
    fn coordinator_may_fail(&mut self, span: Duration) -> bool {
        let may = match self.plan.climate {
            Climate::Outage | Climate::Storm => true,
            Climate::Victims | Climate::Deceit(_) => {
                self.weather.coordinator_rests_until <= self.now && !self.weather.membership_changed
            }
            Climate::Upkeep | Climate::BadDay(_) | Climate::Forecast(_) => false,
        };
        if may && self.is_stormy() {
            self.weather.coordinator_rests_until = self.now + span + 3 * SECOND;
        }
        may && self.is_stormy()
    }

    fn strike_coordinator(&mut self, span: Duration) {
        let any = self.dice.below(self.seats.len());
        let c = self.log.leader.filter(|_| self.dice.percent(70)).map_or(any, |(c, _)| c);
        if self.coordinator_may_fail(span) {
            let how = self.dice.below(if self.plan.climate == Climate::Storm { 8 } else { 5 });
            self.fail_coordinator(c, how, span);
        }
    }

    fn strike_all_coordinators(&mut self, span: Duration) {
        self.fault("every coordinator fails", span);
        let how = self.dice.below(4);
        for c in 0..self.seats.len() {
            if how < 3 {
                self.fail_coordinator(c, how, span);
            } else {
                (0..self.machines.len()).for_each(|m| self.sever(m, self.seats[c].host, span));
            }
        }
    }

    fn fail_coordinator(&mut self, c: usize, how: usize, span: Duration) {
        let Some(pid) = self.seats[c].process.as_ref().map(|process| process.pid) else { return };
        let host = self.seats[c].host;
        trace!(self, "c{c} is next");
        match how {
            0 => {
                self.fault("a coordinator crashes", span);
                self.crash_coordinator(c);
                self.after(span, move |w| w.start_coordinator(c));
            }
            1 => {
                self.fault("a coordinator is paused", span);
                self.pause(pid, span);
            }
            2 => {
                self.fault("a coordinator is isolated", span);
                (0..HOSTS).for_each(|other| self.sever(host, other, span));
            }
            3 => {
                self.fault("a follower lags", span);
                self.seats[c].lags_until = self.now + span;
            }
            4 => {
                self.fault("an election is held for no reason", Duration::ZERO);
                self.elect();
            }
            5 => self.cut_some_links(host, span),
            6 => {
                self.fault("a host's messages are lost, late, doubled and reordered", span + 8 * SECOND);
                self.network.noisy_until[host] = self.now + span;
            }
            _ => {
                self.fault("the coordinators' disks stall", span / 2);
                self.weather.disks_stall_until = self.now + span / 2;
            }
        }
    }

    /// Between a check and its action, with a chance in a thousand of `odds`.
    pub fn maybe_stall(&mut self, c: usize, odds: usize) {
        if self.dice.below(1000) < odds {
            let span = self.dice.millis(1000, 20_000);
            if self.coordinator_may_fail(span) {
                self.fault("a leader stalls in the middle of a step", span);
                let pid = self.member(c).pid;
                self.pause(pid, span);
            }
        }
    }

    /// Faults that come at random seldom meet the few seconds of a fence, so each fence draws some of its own.
    pub fn strike_while_condemned(&mut self, m: usize) {
        if !self.is_exposed(m) {
            return;
        }
        self.weather.stormy_until = self.weather.stormy_until.max(self.now + SEASON / 3).min(4 * SEASON);
        let (delay, span) = (self.dice.millis(0, 3000), self.dice.millis(1000, 15_000));
        match self.dice.below(10) {
            0 | 1 => self.strike_devices(m, span),
            2 => self.cut_off_coordinators(m, span),
            3 => self.after(delay, move |w| w.strike_coordinator(span)),
            4 => self.after(delay, move |w| w.strike_machine(w.plan.exposed - 1, span)),
            5 if self.plan.kubernetes => self.protect_pod(m, span * 2),
            _ => {}
        }
    }

    /// The same for an offer of armed terms: the agent hears of it when the promises that it needs are stale.
    pub fn strike_during_offer(&mut self, m: usize) {
        let Some((leader, _)) = self.log.leader.filter(|_| self.is_exposed(m) && self.dice.percent(4)) else { return };
        let (span, at_first) = (self.dice.millis(6000, 12_000), self.dice.millis(1000, 5000));
        self.fault("a machine hears only the leader during an offer", span);
        let leader = self.seats[leader].host;
        (0..HOSTS).for_each(|host| self.cut(host, m, if host == leader { at_first } else { span }));
        self.weather.offer_in_trouble = Some(m);
    }

    pub fn strike_after_acknowledgement(&mut self, m: usize) {
        let in_trouble = self.weather.offer_in_trouble.take_if(|troubled| *troubled == m).is_some();
        if self.is_exposed(m) && self.dice.percent(if in_trouble { 70 } else { 1 }) {
            let span = self.dice.millis(10_000, 25_000);
            self.fault("a machine is isolated as its new terms come into force", span);
            (0..HOSTS).for_each(|host| self.sever(m, host, span));
        }
    }

    /// A machine that was made anew has far more, or the seeds would hardly ever meet both.
    fn has_trouble_starting(&mut self, m: usize, percent: usize) -> bool {
        let percent = if self.boot(m).is_first { 80 } else { percent };
        self.is_exposed(m) && self.dice.percent(percent)
    }

    pub fn agent_start_delay(&mut self, m: usize) -> Duration {
        if self.has_trouble_starting(m, 20) {
            let span = self.dice.millis(1000, 15_000);
            self.fault("an agent starts late in its boot", span);
            return span;
        }
        self.dice.millis(0, 300)
    }

    /// Between a booting kubelet's first read of its pods and its first status.
    pub fn maybe_cut_off_kubelet(&mut self, m: usize) {
        if self.has_trouble_starting(m, 25) {
            let span = self.dice.millis(1000, 15_000);
            self.fault("a kubelet is cut off before its first status", span);
            self.sever(m, API, span);
        }
    }

    /// A task that is held up alone may hand in its proposal after its coordinator was deposed, and elected again.
    pub fn proposal_delay(&mut self) -> Duration {
        if self.plan.climate == Climate::Storm && self.is_stormy() && self.dice.percent(1) {
            let span = self.dice.millis(500, 10_000);
            self.fault("a proposal is held up", span);
            return span;
        }
        Duration::ZERO
    }

    pub fn commit_delay(&mut self) -> Duration {
        let slow = self.plan.climate == Climate::Storm && self.is_stormy() && self.dice.percent(10);
        self.dice.millis(1, if slow { 600 } else { 10 })
    }

    pub fn write_delay(&mut self) -> Duration {
        if self.is_stormy() && self.dice.percent(8) {
            let span = self.dice.millis(500, 20_000);
            self.fault("a write to the API is held up", span);
            return span;
        }
        Duration::ZERO
    }
}
