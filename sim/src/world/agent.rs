//! The agent's process: the shell around the core's [`Agent`].

use std::time::Duration;

use picket_core::{
    agent::{
        Agent, Setup,
        keeper::{Keeper, Orders, Standing, Timer},
    },
    message::{Facts, Heartbeat, Peer, WatchdogFacts},
    power::Identity,
    time::Instant,
};

use super::{World, index, machine::End, schedule::Pid, trace, watchdog::LONGEST};
use crate::plan::Pretimeout;

pub struct Process {
    pub pid: Pid,
    pub agent: Agent,
    /// The beat that is scheduled.
    beat_at: Option<Instant>,
    /// What follows a clean stop.
    afterwards: Option<Afterwards>,

    pub keeper_pid: Pid,
    pub keeper: Keeper,
    /// What each thread last told the other.
    pub orders: Orders,
    pub standing: Standing,
    /// When the keeper's sleep ends. `None` while it is inside a call.
    pub sleep: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub enum Afterwards {
    Restart(Duration),
    Reboot,
    ShutDown,
}

impl Process {
    pub fn pids(&self) -> [Pid; 2] {
        [self.pid, self.keeper_pid]
    }
}

impl World {
    /// For what happens inside that process.
    pub fn process(&mut self, m: usize) -> &mut Process {
        self.boot(m).agent.as_mut().expect("an agent's threads die with it")
    }

    pub fn agent_of(&self, m: usize) -> Option<&Process> {
        self.machines[m].boot.as_ref()?.agent.as_ref()
    }

    pub fn agent_time(&mut self, m: usize) -> Instant {
        let now = self.now;
        self.boot(m).clock.read(now)
    }

    pub fn start_agent_after(&mut self, m: usize, delay: Duration) {
        let pid = self.boot(m).pid;
        self.on(pid, delay, move |w| w.start_agent(m));
    }

    fn start_agent(&mut self, m: usize) {
        let hardware = &self.plan.machines[m];
        let machine = &self.machines[m];
        let (nowayout, (id, gated)) =
            (hardware.nowayout, machine.boot.as_ref().map_or((0, false), |boot| (boot.id, boot.gated)));
        let timer = Timer { stages: hardware.stages, has_pretimeout: hardware.pretimeout != Pretimeout::None };
        let watchdog = WatchdogFacts {
            hardware: true,
            survives_close: true,
            nowayout,
            max_timeout: Some(LONGEST),
            ..WatchdogFacts::default()
        };
        // An agent must know one coordinator that stays, so a sole coordinator's successor is listed ahead of time.
        let bundled = self.seats[..self.plan.coordinators.max(2)].iter().map(|seat| &seat.member);
        let setup = Setup {
            name: self.machines[m].name.clone(),
            machine_id: machine.id(),
            boot_id: id.to_string(),
            coordinators: bundled.map(|member| (member.name.clone(), member.addresses.clone())).collect(),
            passed_test: machine.passed_test,
            facts: Facts {
                identity: Identity { uuid: Some(machine.uuid()), ..Identity::default() },
                cannot_arm: hardware.failed_self_test.then(|| "its self-test failed".into()),
                addresses: vec![format!("host-{m}:2")],
                virtual_machine: hardware.virtual_machine,
                watchdog: hardware.has_watchdog.then_some(watchdog),
                gate_timeout: gated.then_some(self.plan.gate_timeout),
                ..Facts::default()
            },
        };
        trace!(self, "n{m} starts its agent");
        let (pid, keeper_pid, now) = (self.spawn(), self.spawn(), self.agent_time(m));
        let boot = self.boot(m);
        let agent = Agent::new(setup, boot.tmpfs.clone(), now);
        let keeper = Keeper::new(nowayout, agent.watchdog_may_run()).with_timer(timer);
        let (orders, standing) = (agent.orders(), keeper.standing().clone());
        let (beat_at, afterwards, sleep) = (None, None, None);
        boot.agent = Some(Process { pid, agent, beat_at, afterwards, keeper_pid, keeper, orders, standing, sleep });
        self.sleep_keeper(m, Duration::ZERO);
        self.settle_agent(m);
    }

    fn end_agent(&mut self, m: usize) -> bool {
        let Some(process) = self.machines[m].boot.as_mut().and_then(|boot| boot.agent.take()) else { return false };
        if process.agent.is_stored() {
            self.boot(m).tmpfs = process.agent.memory().clone();
        }
        process.pids().into_iter().for_each(|pid| self.kill(pid));
        self.close_watchdog(m);
        true
    }

    /// Whether there was an agent to crash.
    pub fn crash_agent(&mut self, m: usize, restart: Duration) -> bool {
        let ended = self.end_agent(m);
        if ended {
            trace!(self, "n{m}'s agent crashes");
            self.start_agent_after(m, restart);
        }
        ended
    }

    pub fn stop_agent(&mut self, m: usize, afterwards: Afterwards) {
        let Some(pid) = self.agent_of(m).map(|process| process.pid) else { return };
        self.on(pid, Duration::ZERO, move |w| {
            trace!(w, "n{m}'s agent is told to stop: {afterwards:?}");
            let now = w.agent_time(m);
            let process = w.process(m);
            process.agent.stop(now);
            process.afterwards = Some(afterwards);
            w.settle_agent(m);
        });
    }

    /// The tmpfs takes its copy only when that will be read: at the agent's end, or when it fills up.
    pub fn store_memory(&mut self, m: usize) {
        let now = self.now;
        let boot = self.boot(m);
        let Some(Process { agent, .. }) = &mut boot.agent else { return };
        agent.stored(now >= boot.tmpfs_full_until || *agent.memory() == boot.tmpfs);
    }

    pub fn fill_tmpfs(&mut self, m: usize, span: Duration) {
        let now = self.now;
        let boot = self.boot(m);
        if let Some(process) = boot.agent.as_ref().filter(|process| process.agent.is_stored()) {
            boot.tmpfs = process.agent.memory().clone();
        }
        boot.tmpfs_full_until = now + span;
    }

    /// What follows each call into the agent: new orders, the next beat, and perhaps the exit.
    pub fn settle_agent(&mut self, m: usize) {
        self.store_memory(m);
        let (now, clock) = (self.agent_time(m), self.boot(m).clock);
        let process = self.process(m);
        let (new, pid, due) =
            (process.agent.safe_orders().unwrap_or(process.orders), process.pid, process.agent.next_beat());
        let old = std::mem::replace(&mut process.orders, new);
        // A longer lease changes nothing for a keeper that sleeps under a lease, and waking it would only cost time.
        let extended = old.lease_until > Some(now) && new == Orders { lease_until: new.lease_until, ..old };
        if process.beat_at.is_none_or(|at| due < at) {
            process.beat_at = Some(due);
            self.on(pid, clock.until(due, self.now), move |w| {
                if w.process(m).beat_at.take_if(|at| *at == due).is_some() {
                    w.beat(m);
                }
            });
        }
        if new != old && !extended {
            self.wake_keeper(m);
        }
        let process = self.process(m);
        if let Some(afterwards) = process.afterwards.filter(|_| process.agent.may_exit()) {
            trace!(self, "n{m}'s agent exits");
            self.end_agent(m);
            match afterwards {
                Afterwards::Restart(delay) => self.start_agent_after(m, delay),
                Afterwards::Reboot => self.reset(m, End::Operator),
                Afterwards::ShutDown => self.finish_shutdown(m),
            }
        }
    }

    fn beat(&mut self, m: usize) {
        let (now, sick_until) = (self.agent_time(m), self.boot(m).sick_until);
        let sick = self.now < sick_until;
        let process = self.process(m);
        process.agent.checked(sick.then(|| "the kubelet check fails".into()), now);
        let (pid, round) = (process.pid, process.agent.beat(now));
        self.store_memory(m);
        for (peer, mut heartbeat) in round {
            self.process(m).agent.vet_heartbeat(&mut heartbeat, true);
            let Some((host, receiver)) = self.find(&peer).filter(|&(host, _)| self.can_dial(m, host)) else { continue };
            if self.duplicates(m, host) {
                let (peer, heartbeat) = (peer.clone(), heartbeat.clone());
                self.send(m, host, receiver, move |w| w.grant((m, pid), host, peer, heartbeat));
            }
            self.send(m, host, receiver, move |w| w.grant((m, pid), host, peer, heartbeat));
        }
        self.settle_agent(m);
    }

    /// The host and the process that listen for a peer.
    pub fn find(&self, peer: &Peer) -> Option<(usize, Pid)> {
        match peer {
            Peer::Coordinator(name) => {
                let seat = &self.seats[index(name)];
                Some((seat.host, seat.process.as_ref()?.pid))
            }
            Peer::Witness(name) => Some((index(name), self.agent_of(index(name))?.pid)),
        }
    }

    fn grant(&mut self, (m, pid): (usize, Pid), host: usize, peer: Peer, heartbeat: Heartbeat) {
        let answer = match &peer {
            Peer::Coordinator(name) => self.hear(index(name), &self.machines[m].name.clone(), heartbeat),
            Peer::Witness(_) => {
                let now = self.agent_time(host);
                Some(self.process(host).agent.witness(&heartbeat, now))
            }
        };
        let Some(answer) = answer else { return };
        self.send(host, m, pid, move |w| {
            let now = w.agent_time(m);
            w.process(m).agent.answered(&peer, answer, now);
            w.settle_agent(m);
        });
    }
}
