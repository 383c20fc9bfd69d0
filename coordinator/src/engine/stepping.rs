//! The loop that ticks the core, and that makes and drops its leader as Raft says.

use picket_core::{
    leader::{Leader, Setup},
    message::Member,
    names::ClusterId,
    observer::Observer,
};
use picket_proto::clock;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::Engine;
use crate::raft::View;

/// One spell as leader. Dropping it ends every effect that is still running, power commands included.
struct Reign {
    term: u64,
    over: CancellationToken,
    _guard: DropGuard,
}

impl Engine {
    /// Never returns.
    pub async fn run(&self) {
        let _writer = AbortOnDropHandle::new(tokio::spawn(self.clone().write_proposals()));
        let mut views = self.raft().watch();
        let mut reign = self.follow(&views.borrow_and_update().clone(), None);
        loop {
            let began = Instant::now();
            let (effects, period, longest) = {
                let mut core = self.0.shared.lock();
                let now = clock::now();
                core.me.tick(now);
                for trial in core.me.take_trials() {
                    tokio::spawn(self.clone().try_out(trial));
                }
                let leader = reign.as_ref().and_then(|reign| core.leader(reign.term));
                let effects = leader.map(|(me, leader)| leader.step(me, now, clock::wall_now()));
                let timing = &core.me.state.spec.timing;
                (effects, Observer::period(timing), Observer::longest_period(timing))
            };
            if let Some((reign, effects)) = reign.as_ref().zip(effects) {
                for (ticket, effect) in effects {
                    let run = self.clone().carry_out(reign.term, reign.over.clone(), ticket, effect);
                    tokio::spawn(reign.over.clone().run_until_cancelled_owned(run));
                }
            }
            // A step looks at every node after a change to the whole cluster, and while most are in trouble. In a large
            // cluster, resting after it leaves the lock to the heartbeats, and keeps steps to a sixth of a core.
            let took = began.elapsed();
            if took.as_millis() > 0 {
                sleep((took * 5).min(longest)).await;
            }
            tokio::select! {
                () = sleep_until(began + period) => {}
                () = self.0.shared.wake.notified() => {}
                Ok(()) = views.changed() => reign = self.follow(&views.borrow_and_update().clone(), reign),
            }
        }
    }

    fn follow(&self, view: &View, reign: Option<Reign>) -> Option<Reign> {
        let reign = match (reign, view.leading) {
            (Some(reign), Some(term)) if reign.term == term => Some(reign),
            (old, new) => {
                if let Some(Reign { term, .. }) = old {
                    tracing::info!(term, "no longer the leader");
                }
                // Before a new leader exists, so that it can never be given a reply that was meant for the old one.
                drop(old);
                self.0.shared.lock().leader = None;
                new.map(|term| self.begin_reign(term))
            }
        };
        if let Some(leader) = &mut self.0.shared.lock().leader {
            let voters = view.members.iter().filter(|member| member.voter).cloned();
            let voters = voters.map(|voter| Member { id: voter.id, name: voter.name, addresses: voter.addresses });
            leader.set_members(voters.collect(), view.members.iter().any(|member| !member.voter));
        }
        reign
    }

    fn begin_reign(&self, term: u64) -> Reign {
        tracing::info!(term, "now the leader");
        let setup = Setup { term, cluster: ClusterId(rand::random()) };
        self.0.shared.lock().leader = Some(Leader::new(setup));
        let over = CancellationToken::new();
        if let Some(orchestrator) = self.0.outside.orchestrator.clone() {
            let engine = self.clone();
            tokio::spawn(over.clone().run_until_cancelled_owned(async move { orchestrator.lead(engine, term).await }));
        }
        Reign { term, _guard: over.clone().drop_guard(), over }
    }
}
