//! The shell around the core's [`Leader`], and the way from proposals to entries.

use std::{collections::VecDeque, time::Duration};

use picket_core::{
    leader::{Effect, Leader, Reply, Setup, Ticket},
    message::{Peer, Testimony},
    names::ClusterId,
    pair,
    power::PowerError,
    rules::{Command, Outcome, Proposal},
};
use picket_format::Batch;

use super::{World, coordinator::Process, disk::Voters};
use crate::{names::index, schedule::trace};

/// A proposal is given up on after this, with an unknown outcome.
const PATIENCE: Duration = Duration::from_secs(5);

/// One spell as leader. A term may have several.
pub struct Reign {
    serial: u64,
    leader: Leader,
    queue: VecDeque<(Proposal, Waiter)>,
    /// With the serial of its entry.
    in_flight: Option<(u64, Batch<Waiter>)>,
}

#[derive(Clone, Copy)]
pub enum Waiter {
    /// With the serial of its reign.
    Leader(u64, Ticket),
    Pairing,
    Operator,
}

impl World {
    /// Makes and drops the leader, as Raft says.
    pub fn follow_office(&mut self, b: usize) {
        let term = self.leading_term(b);
        if let Some(old) = self.process(b).reign.take_if(|reign| Some(reign.leader.term()) != term) {
            old.in_flight.into_iter().for_each(|(_, batch)| self.conclude(b, batch, None));
            old.queue.into_iter().for_each(|(_, waiter)| self.answer(b, waiter, None));
        }
        if let Some(term) = term.filter(|_| self.process(b).reign.is_none()) {
            let (serial, leader) =
                (self.next_serial(), Leader::new(Setup { term, cluster: ClusterId(self.dice.next()) }));
            self.process(b).reign = Some(Reign { serial, leader, queue: VecDeque::new(), in_flight: None });
        }
    }

    pub fn step_leader(&mut self, b: usize) {
        self.follow_office(b);
        if self.process(b).reign.is_none() {
            return;
        }
        let (now, time, voters) = (self.time(b), self.wall_time(), self.hosts[b].disk.committed_voters());
        let members = (0..2).filter(|&b| voters.includes(b)).map(|b| self.hosts[b].member.clone()).collect();
        let Process { core, reign: Some(Reign { serial, leader, .. }), .. } = self.process(b) else { return };
        leader.set_members(members, matches!(voters, Voters::Only(_)));
        let serial = *serial;
        for (ticket, effect) in leader.step(core, now, time) {
            self.lead(b, serial, ticket, effect);
        }
    }

    fn lead(&mut self, b: usize, reign: u64, ticket: Ticket, effect: Effect) {
        let (pid, clock) = (self.process(b).pid, self.boot(b).clock);
        let reply = move |w: &mut World, reply| w.reply_to_leader(b, reign, ticket, reply);
        match effect {
            Effect::Propose(proposal) => self.propose(b, proposal, Waiter::Leader(reign, ticket)),
            Effect::Inquire { peer: Peer::Coordinator(peer), inquiry, deadline, .. } => {
                let to = index(&peer);
                let serve = move |w: &mut World| {
                    let now = w.time(to);
                    let testimony = w.process(to).core.testify(&inquiry, now);
                    w.hosts[to].disk.revocations = w.process(to).core.revocations().clone();
                    testimony
                };
                let patience = clock.until(deadline, self.now);
                self.call_within(patience, (b, pid), to, serve, move |w, said| reply(w, Reply::Testified(said)));
            }
            Effect::Read { device, .. } => self.read_power(b, device, move |w, _, read| reply(w, Reply::Read(read))),
            Effect::Switch { device, action, switch } => {
                if self.confirms_lead(b) && self.process(b).core.state.calls_for_action(&device.node, action) {
                    return self.switch_power(b, device, switch, move |w, result| reply(w, Reply::Switched(result)));
                }
                let error = PowerError { cause: "it is no longer due".into(), may_land: false };
                reply(self, Reply::Switched(Err(error.into())));
            }
            Effect::HandOver { why, .. } => {
                trace!(self, "c{b} hands the lead over: {why}");
                let serve = move |w: &mut World| {
                    w.stand(1 - b, true);
                    Some(())
                };
                self.call((b, pid), 1 - b, serve, |_, ()| {});
                self.on(pid, PATIENCE, move |w| reply(w, Reply::HandedOver));
            }
            Effect::Inquire { .. } | Effect::Release { .. } => unreachable!("there is no witness, and no Kubernetes"),
        }
    }

    fn reply_to_leader(&mut self, b: usize, serial: u64, ticket: Ticket, reply: Reply) {
        let now = self.time(b);
        let Process { core, reign, .. } = self.process(b);
        let Some(Reign { leader, .. }) = reign.as_mut().filter(|reign| reign.serial == serial) else { return };
        let is_idle = |said: &Testimony| said.heard.is_empty() && said.revoked.is_empty();
        let is_routine = matches!(&reply, Reply::Testified(testimony) if testimony.as_ref().is_none_or(is_idle));
        leader.reply(core, ticket, reply, now);
        leader.take_refusals();
        if !is_routine {
            self.step_soon(b);
        }
    }

    pub fn command(&mut self, b: usize, command: Command, waiter: Waiter) {
        let (now, time) = (self.time(b), self.wall_time());
        match self.process(b).reign.as_ref().map(|reign| reign.leader.proposal(command, now, time)) {
            Some(proposal) => self.propose(b, proposal, waiter),
            None => self.answer(b, waiter, None),
        }
    }

    fn propose(&mut self, b: usize, proposal: Proposal, waiter: Waiter) {
        trace!(self, "  c{b} proposes {}", format!("{:?}", proposal.command).chars().take(220).collect::<String>());
        let Process { pid, reign: Some(reign), .. } = self.process(b) else { return self.answer(b, waiter, None) };
        reign.queue.push_back((proposal, waiter));
        let (pid, delay) = (*pid, self.dice.millis(0, 5));
        self.on(pid, delay, move |w| w.write_next(b));
    }

    /// One entry is in flight, and all that is proposed meanwhile shares the next.
    fn write_next(&mut self, b: usize) {
        let Process { pid, core, reign: Some(reign), .. } = self.process(b) else { return };
        if reign.in_flight.is_some() || reign.queue.is_empty() {
            return;
        }
        let (pid, batch) = (*pid, Batch::decide(&mut core.state, reign.leader.term(), &mut reign.queue));
        let Some(entry) = batch.entry.clone() else { return self.conclude(b, batch, Some(Ok(0))) };
        let serial = self.append(b, Some(entry), self.hosts[b].disk.voters());
        self.process(b).reign.as_mut().expect("appending deposes nobody").in_flight = Some((serial, batch));
        self.on(pid, PATIENCE, move |w| w.end_flight(b, serial, None));
    }

    pub fn entry_applied(&mut self, b: usize, serial: u64, outcome: Outcome) {
        self.end_flight(b, serial, Some(outcome));
    }

    fn end_flight(&mut self, b: usize, serial: u64, outcome: Option<Outcome>) {
        let reign = self.process(b).reign.as_mut();
        if let Some((_, batch)) = reign.and_then(|reign| reign.in_flight.take_if(|(own, _)| *own == serial)) {
            self.conclude(b, batch, outcome);
        }
    }

    /// `applied` is `None` if it is unknown.
    fn conclude(&mut self, b: usize, batch: Batch<Waiter>, applied: Option<Outcome>) {
        for (waiter, outcome) in batch.conclude(applied.ok_or(())) {
            if let Ok(Err(refusal)) = &outcome {
                trace!(self, "  REFUSED: {refusal}");
                self.tally.add("refused", refusal.rule());
            }
            self.answer(b, waiter, outcome.ok());
        }
        let pid = self.process(b).pid;
        self.on(pid, Duration::ZERO, move |w| w.write_next(b));
    }

    fn answer(&mut self, b: usize, waiter: Waiter, outcome: Option<Outcome>) {
        match waiter {
            Waiter::Leader(reign, ticket) => self.reply_to_leader(b, reign, ticket, Reply::Proposed(outcome)),
            Waiter::Pairing => self.reply_to_pairing(b, pair::Reply::Proposed),
            Waiter::Operator => {}
        }
    }
}
