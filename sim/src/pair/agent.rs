//! The shell around the core's [`Agent`]. It has no watchdog: a pair has no lease proof.

use std::time::Duration;

use picket_core::{
    agent::{Agent, Memory, Setup, keeper::Standing},
    message::{Acknowledgement, Answer, Facts, Peer},
    names::Nonce,
    time::Instant,
};

use super::{World, power::identity};
use crate::{
    names::{index, name},
    schedule::{Pid, trace},
};

pub struct Process {
    pub pid: Pid,
    agent: Agent,
    /// The beat that is scheduled.
    beat_at: Option<Instant>,
}

impl World {
    fn agent(&mut self, b: usize) -> &mut Process {
        self.boot(b).agent.as_mut().expect("an agent's tasks die with it")
    }

    pub fn start_agent(&mut self, b: usize) {
        if self.boot(b).is_shutting_down {
            return;
        }
        let members = self.hosts.iter().map(|host| &host.member);
        let coordinators = members.map(|member| (member.name.clone(), member.addresses.clone())).collect();
        let facts = Facts {
            identity: identity(b),
            addresses: vec![format!("host-{b}:2")],
            gate_timeout: Some(self.plan.gate_timeout),
            ..Facts::default()
        };
        let (machine_id, boot_id) = (b.to_string(), self.boot(b).id.to_string());
        let setup = Setup { name: name('n', b), machine_id, boot_id, coordinators, passed_test: None, facts };
        let agent = Agent::new(setup, Memory::blank(Nonce(self.dice.next())), self.time(b));
        self.boot(b).agent = Some(Process { pid: self.spawn(), agent, beat_at: None });
        self.settle_agent(b);
    }

    pub fn stop_agent(&mut self, b: usize) {
        let now = self.time(b);
        self.agent(b).agent.stop(now);
        self.settle_agent(b);
    }

    /// What follows each call into the agent.
    fn settle_agent(&mut self, b: usize) {
        let (clock, resets) = (self.boot(b).clock, self.plan.agents_reset);
        let Process { pid, agent, beat_at } = self.agent(b);
        agent.stored(true);
        let obeyed = Acknowledgement { serial: agent.orders().serial, watchdog: Ok(Duration::ZERO) };
        agent.keeper_reports(Standing { obeyed: Some(obeyed), running: false });
        let (pid, due, gate_is_open) = (*pid, agent.next_beat(), agent.gate_open());
        if agent.may_exit() {
            trace!(self, "n{b}'s agent exits");
            self.boot(b).agent = None;
            return self.kill(pid);
        }
        if agent.memory().revoked && resets {
            self.reached("a revoked agent resets its box");
            return self.reset(b);
        }
        if beat_at.is_none_or(|at| due < at) {
            *beat_at = Some(due);
            self.on(pid, clock.until(due, self.now), move |w| {
                if w.agent(b).beat_at.take_if(|at| *at == due).is_some() {
                    w.beat(b);
                }
            });
        }
        if gate_is_open {
            self.open_gate(b);
        }
    }

    fn beat(&mut self, b: usize) {
        let now = self.time(b);
        let Process { pid, agent, .. } = self.agent(b);
        let pid = *pid;
        for (peer, mut heartbeat) in agent.beat(now) {
            let Peer::Coordinator(coordinator) = &peer else { unreachable!("two nodes make no panel") };
            let to = index(coordinator);
            self.agent(b).agent.vet_heartbeat(&mut heartbeat, true);
            let serve = move |w: &mut World| {
                let now = w.time(to);
                Some(w.process(to).core.heartbeat(&name('n', b), heartbeat, now))
            };
            self.call((b, pid), to, serve, move |w, answer: Answer| {
                let now = w.time(b);
                w.agent(b).agent.answered(&peer, answer, now);
                w.settle_agent(b);
            });
        }
        self.settle_agent(b);
    }
}
