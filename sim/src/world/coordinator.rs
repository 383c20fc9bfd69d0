//! The coordinator's process: the shell around the core's [`Coordinator`] and [`Leader`].

use std::{cell::Cell, rc::Rc, time::Duration};

use picket_core::{
    coordinator::Coordinator,
    grantor::Revocations,
    leader::{Effect, Leader, Reply, Setup, Ticket},
    message::{Answer, Heartbeat, Inquiry, Member, Peer, Testimony},
    names::{ClusterId, CoordinatorId, Name, Nonce},
    observer::Observer,
    time::{Instant, WallTime},
    version::{Build, Format},
};
use picket_format::Replica;

use super::{World, clock::Clock, index, name, network::FIRST_SEAT, schedule::Pid, trace, writing::Writer};
use crate::{Handicap, Plan, Promise, dice::Dice, real::Order};

/// A coordinator's host and disk.
pub struct Seat {
    pub member: Member,
    pub host: usize,
    revocations: Revocations,
    /// How much of the log it holds.
    stored: usize,
    pub process: Option<Process>,
    /// It applies nothing until then.
    pub lags_until: Duration,
    /// It has lost its disk, or was removed.
    pub gone: bool,
}

pub struct Process {
    pub pid: Pid,
    pub clock: Clock,
    pub core: Coordinator,
    pub leader: Option<Leader>,
    /// The version of Kubernetes' Nodes that this leader has seen.
    pub sighted: Option<u64>,
    pub writer: Writer,
    replica: Replica,
    /// How much of the log it has applied.
    applied: usize,
    step_is_due: bool,
}

/// Where an effect's reply goes.
#[derive(Clone, Copy)]
pub struct Caller {
    pub seat: usize,
    pub pid: Pid,
    pub term: u64,
    pub waiter: Waiter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Leader(Ticket),
    /// A real coordinator's call.
    Real(u64),
    /// The shell took this work up by itself.
    Nobody,
}

impl Seat {
    pub fn new(c: usize, plan: &Plan, dice: &mut Dice) -> Self {
        let shares = plan.shared_hosts && c < plan.machines.len().min(plan.coordinators);
        let host = if shares { c } else { FIRST_SEAT + c };
        let addresses = vec![format!("host-{host}:1")];
        Self {
            member: Member { id: CoordinatorId(dice.next()), name: name('c', c), addresses },
            host,
            revocations: Revocations::default(),
            stored: 0,
            process: None,
            lags_until: Duration::ZERO,
            gone: false,
        }
    }

    /// Gives it an empty data directory, and so another id.
    pub fn wipe(&mut self, id: CoordinatorId) {
        (self.member.id, self.revocations, self.stored) = (id, Revocations::default(), 0);
    }
}

impl World {
    /// For what happens inside that process.
    pub fn member(&mut self, c: usize) -> &mut Process {
        self.seats[c].process.as_mut().expect("a coordinator's tasks die with it")
    }

    pub fn seat_time(&mut self, c: usize) -> Instant {
        let now = self.now;
        self.member(c).clock.read(now)
    }

    pub fn wall_time(&self) -> WallTime {
        WallTime(self.now.as_millis() as u64)
    }

    pub fn start_coordinator(&mut self, c: usize) {
        let seat = &self.seats[c];
        let host_is_down = self.machines.get(seat.host).is_some_and(|machine| machine.boot.is_none());
        if seat.gone || seat.process.is_some() || host_is_down || self.weather.restoring {
            return;
        }
        trace!(self, "c{c} starts");
        let pid = self.spawn();
        let clock = if self.real.is_some() { Clock::TRUE } else { Clock::new(&mut self.dice, self.now) };
        let seat = &mut self.seats[c];
        let run = Nonce(self.dice.next());
        let mut core = Coordinator::new(seat.member.id, run, seat.revocations.clone(), clock.read(self.now));
        core.has_kubeconfig = self.plan.kubernetes && !self.plan.is_handicapped(c, Handicap::NoKubeconfig);
        let replica;
        (replica, core.state) = self.log.base.clone();
        if c == 0 && self.now < self.plan.upgraded_at {
            core.build.format = Format::FIRST;
        }
        let writer = Writer::default();
        seat.process = Some(Process {
            pid,
            clock,
            core,
            leader: None,
            sighted: None,
            writer,
            replica,
            applied: 0,
            step_is_due: false,
        });
        if let Some(real) = &mut self.real {
            return real.coordinators.start(c);
        }
        // It serves before it knows how much of its log is committed, so its state may be far older than it was.
        let replayed = self.dice.below(seat.stored + 1);
        self.catch_up(c, replayed);
        if replayed > 0 && self.dice.percent(10) {
            self.reached("a coordinator starts from a snapshot");
            let Process { core, replica, .. } = self.member(c);
            let (reopened, state) = Replica::open(&replica.snapshot(&core.state).to_bytes()).expect("a snapshot opens");
            assert_eq!(state, core.state, "a snapshot holds the whole state");
            *replica = reopened;
        }
        let delay = self.dice.millis(0, 300);
        self.on(pid, delay, move |w| w.tick(c));
    }

    pub fn upgrade_first_coordinator(&mut self) {
        if let Some(process) = &mut self.seats[0].process {
            process.core.build = Build::this();
        }
    }

    pub fn crash_coordinator(&mut self, c: usize) {
        if let Some(process) = self.seats[c].process.take() {
            trace!(self, "c{c} crashes");
            self.kill(process.pid);
            self.real.iter_mut().for_each(|real| real.coordinators.crash(c));
        }
    }

    /// It exits in a later tick.
    pub fn stop_coordinator(&mut self, c: usize) {
        let now = self.seat_time(c);
        match &self.real {
            Some(real) => real.coordinators.order(c, Order::Stop),
            None => self.member(c).core.stop(now),
        }
    }

    /// Inside that coordinator's process.
    pub fn hear(&mut self, c: usize, sender: &Name, heartbeat: Heartbeat) -> Option<Answer> {
        let now = self.seat_time(c);
        match &self.real {
            Some(real) => real.coordinators.heartbeat(c, sender, heartbeat),
            None => Some(self.member(c).core.heartbeat(sender, heartbeat, now)),
        }
    }

    pub fn take_office(&mut self, c: usize) {
        let setup = Setup { term: self.log.term, cluster: ClusterId(self.dice.next()) };
        let process = self.member(c);
        (process.leader, process.sighted) = (Some(Leader::new(setup)), None);
        self.step_soon(c);
    }

    /// Applies the committed entries, up to the index `through`.
    pub fn catch_up(&mut self, c: usize, through: usize) {
        let through = through.min(self.log.committed.len());
        while let at = self.member(c).applied
            && at < through
        {
            let (entry, agreed) = &self.log.committed[at];
            let Seat { process: Some(process), stored, .. } = &mut self.seats[c] else { return };
            *stored = (at + 1).max(*stored);
            process.applied += 1;
            let outcome =
                process.replica.apply(&mut process.core.state, at as u64 + 1, entry.term, entry.content.clone());
            let (outcome, serial) = (outcome.expect("an entry applies"), entry.serial);
            let is_last = process.applied == self.log.committed.len();
            if outcome != *agreed || is_last && self.plan.through_bytes && process.core.state != self.log.truth {
                self.violate(Promise::QuorumDecides, format!("c{c} came to another outcome of entry {}", at + 1));
            }
            self.entry_applied(c, serial, outcome);
        }
    }

    fn tick(&mut self, c: usize) {
        // The step comes first, so that a leader which wakes from a pause acts before it hears of its successor.
        self.step(c);
        let local = self.seat_time(c);
        if self.member(c).core.may_exit(local) {
            trace!(self, "c{c} has stopped cleanly");
            return self.crash_coordinator(c);
        }
        let (term, now) = (self.log.term, self.now);
        if self.effective_leader().is_some_and(|leader| self.seats_talk(leader, c)) {
            if self.member(c).leader.take_if(|leader| leader.term() < term).is_some() {
                self.reached("a deposed leader acts before it knows");
            }
            if self.seats[c].lags_until <= now {
                self.catch_up(c, usize::MAX);
            }
        }
        // Idle ticks are most of a run's cost. They come late, though never so late as to count as a stall, except
        // while a proof is awaited: a late step would add to its margin.
        let Process { pid, core: Coordinator { state, .. }, leader, .. } = self.member(c);
        let proving = leader.is_some() && state.nodes.values().any(|node| node.current.awaits_proof());
        let (pid, timing) = (*pid, &state.spec.timing);
        let pause = if proving { Observer::period(timing) } else { timing.heartbeat * 2 / 5 };
        self.on(pid, pause, move |w| w.tick(c));
    }

    fn step_soon(&mut self, c: usize) {
        let process = self.member(c);
        if !std::mem::replace(&mut process.step_is_due, true) {
            let pid = process.pid;
            self.on(pid, Duration::from_millis(5), move |w| {
                w.member(c).step_is_due = false;
                w.step(c);
            });
        }
    }

    fn step(&mut self, c: usize) {
        let (now, time) = (self.seat_time(c), self.wall_time());
        self.member(c).core.tick(now);
        self.run_trials(c);
        if self.member(c).leader.is_none() {
            return;
        }
        let voters = self.log.voters.iter().map(|&voter| self.seats[voter].member.clone()).collect();
        let Process { pid, core, leader: Some(leader), .. } = self.member(c) else { return };
        leader.set_members(voters, false);
        let (pid, term) = (*pid, leader.term());
        for (ticket, effect) in leader.step(core, now, time) {
            let caller = Caller { seat: c, pid, term, waiter: Waiter::Leader(ticket) };
            if !matches!(effect, Effect::Inquire { .. }) {
                self.maybe_stall(c, if let Effect::Switch { .. } = effect { 80 } else { 3 });
            }
            self.on(pid, Duration::ZERO, move |w| w.carry_out(caller, effect));
        }
    }

    pub fn carry_out(&mut self, caller: Caller, effect: Effect) {
        match effect {
            Effect::Propose(proposal) => {
                let delay = self.proposal_delay();
                self.on(caller.pid, delay, move |w| w.propose(caller.seat, proposal, Some(caller)));
            }
            Effect::Inquire { peer, inquiry, deadline, .. } => self.inquire(caller, peer, inquiry, deadline),
            Effect::Read { device, .. } => self.read_power(caller, device),
            Effect::Switch { device, action, switch } => self.switch_power(caller, device, action, switch),
            Effect::HandOver { to, why } => self.hand_over(caller, to, &why),
            Effect::Release { node, step } => self.run_release_step(caller, node, step),
        }
    }

    /// Inside the caller's process.
    pub fn reply(&mut self, caller: Caller, reply: Reply) {
        if let (Some(real), Waiter::Real(call)) = (&self.real, caller.waiter) {
            return real.coordinators.reply(call, reply);
        }
        let now = self.seat_time(caller.seat);
        let Process { core, leader: Some(leader), .. } = self.member(caller.seat) else { return };
        if let Waiter::Leader(ticket) = caller.waiter
            && leader.term() == caller.term
        {
            let idle = |said: &Testimony| said.heard.is_empty() && said.revoked.is_empty();
            let routine = matches!(&reply, Reply::Testified(testimony) if testimony.as_ref().is_none_or(idle));
            leader.reply(core, ticket, reply, now);
            leader.take_refusals();
            if !routine {
                self.step_soon(caller.seat);
            }
        }
    }

    fn inquire(&mut self, caller: Caller, peer: Peer, inquiry: Inquiry, deadline: Instant) {
        let answered = Rc::new(Cell::new(false));
        let answer = move |w: &mut World, testimony| {
            if !answered.replace(true) {
                w.reply(caller, Reply::Testified(testimony));
            }
        };
        let (home, clock) = (self.seats[caller.seat].host, self.member(caller.seat).clock);
        if let Some((host, pid)) = self.find(&peer).filter(|&(host, _)| self.can_dial(home, host)) {
            let answer = answer.clone();
            self.send(home, host, pid, move |w| {
                let testimony = w.testify(&peer, &inquiry);
                w.send(host, home, caller.pid, move |w| answer(w, testimony));
            });
        }
        self.on(caller.pid, clock.until(deadline, self.now), move |w| answer(w, None));
    }

    fn testify(&mut self, peer: &Peer, inquiry: &Inquiry) -> Option<Testimony> {
        match peer {
            Peer::Coordinator(name) => {
                let (c, now) = (index(name), self.seat_time(index(name)));
                let testimony = self.member(c).core.testify(inquiry, now);
                if !inquiry.revoke.is_empty() {
                    self.seats[c].revocations = self.member(c).core.revocations().clone();
                }
                testimony
            }
            Peer::Witness(name) => {
                let (m, now) = (index(name), self.agent_time(index(name)));
                let mut testimony = self.process(m).agent.testify(inquiry, now);
                self.store_memory(m);
                testimony.iter_mut().for_each(|testimony| self.process(m).agent.vet_testimony(testimony));
                self.settle_agent(m);
                testimony
            }
        }
    }
}
