//! The core's [`Agent`], shared between tasks, behind the order that it demands: store, then orders, then send.

use std::sync::{Arc, Mutex};

use picket_core::{
    agent::{Agent, keeper::Orders},
    message::{Answer, Facts, Heartbeat, Inquiry, Peer, Testimony},
    terms::Mode,
    time::Instant,
};
use picket_proto::clock;
use tokio::sync::{Notify, watch};

use crate::{gate::Latch, lock, memory::Store, watchdog};

#[derive(Clone)]
pub struct Node(Arc<(Mutex<State>, Notify)>);

struct State {
    agent: Agent,
    facts: Facts,
    store: Store,
    latch: Latch,
    keeper: watchdog::Thread,
    /// Whether a restart would find the agent's memory as it is now.
    stored: bool,
    /// Whether a restart would know that the timer may be running.
    timer_remembered: bool,
    lapses: Lapses,
    /// Whether this process has ever known the timer for its own.
    owned_timer: watch::Sender<bool>,
}

/// Counts the leases that ran out, even if the answer that renews one is the first thing handled after a stall.
#[derive(Default)]
struct Lapses {
    count: u64,
    /// The end of the lease that was live when last seen.
    until: Option<Instant>,
}

impl Lapses {
    fn note(&mut self, orders: &Orders, now: Instant) {
        self.count += u64::from(self.until.is_some_and(|until| until <= now));
        self.until = orders.lease_until.filter(|until| orders.mode == Mode::Lease && now < *until);
    }
}

impl Node {
    /// `facts` are those of the agent's setup.
    pub fn new(agent: Agent, facts: Facts, store: Store, latch: Latch, keeper: watchdog::Thread) -> Self {
        let timer_remembered = agent.watchdog_may_run();
        let mut state = State {
            agent,
            facts,
            store,
            latch,
            keeper,
            stored: false,
            timer_remembered,
            lapses: Lapses::default(),
            owned_timer: watch::Sender::new(false),
        };
        state.settle();
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }

    pub fn read<T>(&self, look: impl FnOnce(&Agent) -> T) -> T {
        look(&lock(&self.0.0).agent)
    }

    pub fn owned_timer(&self) -> watch::Receiver<bool> {
        lock(&self.0.0).owned_timer.subscribe()
    }

    pub fn is_stored(&self) -> bool {
        lock(&self.0.0).stored
    }

    pub fn lapses(&self) -> u64 {
        lock(&self.0.0).lapses.count
    }

    pub fn update(&self, change: impl FnOnce(&mut Agent, Instant)) {
        let mut state = lock(&self.0.0);
        change(&mut state.agent, clock::now());
        state.settle();
        self.0.1.notify_one();
    }

    /// Returns once the agent may have changed. Only one task waits here.
    pub async fn changed(&self) {
        self.0.1.notified().await;
    }

    pub fn amend_facts(&self, amend: impl FnOnce(&mut Facts)) {
        let state = &mut *lock(&self.0.0);
        amend(&mut state.facts);
        state.agent.set_facts(state.facts.clone());
    }

    pub fn beat(&self) -> Vec<(Peer, Heartbeat)> {
        let mut state = lock(&self.0.0);
        let mut round = state.agent.beat(clock::now());
        state.settle();
        for report in round.iter_mut().filter_map(|(_, heartbeat)| heartbeat.report.as_mut()) {
            // After a restart the agent would be back under the terms that it had said it left.
            report.acknowledgement.take_if(|_| !state.stored);
            // A kubelet that still waits at the gate is not unhealthy.
            report.gate_open &= state.latch.is_lifted();
            report.failing.take_if(|_| !report.gate_open);
        }
        round
    }

    /// A promise changes nothing that is stored, so this is all that each of thousands of heartbeats costs.
    pub fn witness(&self, heartbeat: &Heartbeat) -> Answer {
        lock(&self.0.0).agent.witness(heartbeat, clock::now())
    }

    pub fn testify(&self, inquiry: &Inquiry) -> Option<Testimony> {
        let mut state = lock(&self.0.0);
        let mut testimony = state.agent.testify(inquiry, clock::now())?;
        state.settle();
        self.0.1.notify_one();
        // After a restart the witness would promise again.
        if !state.stored {
            testimony.revoked.clear();
        }
        Some(testimony)
    }
}

impl State {
    fn settle(&mut self) {
        self.stored = self.store.keep(self.agent.memory());
        if self.stored {
            self.timer_remembered = self.agent.watchdog_may_run();
        }
        // A timer that runs is petted whether or not the memory could be stored: a full tmpfs must not lapse a lease.
        // But none is started that a restart would not know of.
        let orders = self.agent.orders();
        self.lapses.note(&orders, clock::now());
        if self.stored || self.timer_remembered || orders.mode == Mode::Off {
            self.keeper.order(orders);
        }
        if self.agent.owns_timer() {
            self.owned_timer.send_if_modified(|owned| !std::mem::replace(owned, true));
        }
        if self.agent.gate_open() {
            self.latch.lift();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lapse_is_counted_once() {
        let mut lapses = Lapses::default();
        for (now, until, count) in [(1, 5, 0), (4, 9, 0), (9, 9, 1), (10, 9, 1), (11, 15, 1), (16, 20, 2), (17, 21, 2)]
        {
            let orders = Orders { mode: Mode::Lease, lease_until: Some(Instant(until)), ..Orders::default() };
            lapses.note(&orders, Instant(now));
            assert_eq!(lapses.count, count, "at {now}");
        }
    }
}
