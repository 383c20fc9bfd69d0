//! What every coordinator does, leader or not: it applies the log, listens, promises and testifies.

use picket_spec::Level;

use crate::{
    grantor::{Grantor, Revocations},
    message::{Admission, Answer, Heartbeat, Inquiry, Origin, Stamp, Testimony, Verdict},
    names::{CoordinatorId, Epoch, Name, Nonce},
    observer::Observer,
    reach::{Ability, Reach, Trial, Trials},
    state::{Node, State},
    stopping::Stopping,
    terms::GrantorId,
    time::Instant,
    version::Build,
};

#[derive(Clone, Debug)]
pub struct Coordinator {
    pub id: CoordinatorId,
    pub build: Build,
    pub has_kubeconfig: bool,
    /// The caller applies committed entries to this, and replaces it with snapshots.
    pub state: State,
    observer: Observer,
    grantor: Grantor,
    /// Tells this process's stamps from those of an earlier one.
    run: Nonce,
    stopping: Stopping,
    pub(crate) trials: Trials,
}

impl Coordinator {
    /// `revocations` is what [`Self::revocations`] gave when it was last stored. `run` must be random.
    pub fn new(id: CoordinatorId, run: Nonce, revocations: Revocations, now: Instant) -> Self {
        Self {
            id,
            build: Build::this(),
            has_kubeconfig: false,
            state: State::default(),
            observer: Observer::new(now),
            grantor: Grantor::new(revocations, now),
            run,
            stopping: Stopping::default(),
            trials: Trials::default(),
        }
    }

    /// Begins a clean stop. Keep running until [`Self::may_exit`].
    pub fn stop(&mut self, now: Instant) {
        self.stopping.begin(now);
    }

    pub fn may_exit(&self, now: Instant) -> bool {
        self.stopping.may_exit(self.state.spec.timing.heartbeat, now)
    }

    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Due every [`Observer::period`], and before each step of a leader.
    pub fn tick(&mut self, now: Instant) {
        let changed = self.state.changed.take();
        self.observer.tick(&self.state, &changed, now);
        self.trials.survey(&self.state, &self.observer, self.has_kubeconfig, now);
    }

    pub fn reach(&self) -> &Reach {
        &self.trials.reach
    }

    /// Due after each tick. Each must get an outcome, in bounded time.
    pub fn take_trials(&mut self) -> Vec<Trial> {
        std::mem::take(&mut self.trials.due)
    }

    pub fn tried(&mut self, ability: Ability, began: Instant, worked: bool) {
        self.trials.tried(ability, began, worked);
    }

    /// Any other reading of a level counts as a trial too.
    pub fn read_device(&mut self, name: &Name, level: &Level, began: Instant, answered: bool) {
        let Some(node) = self.state.nodes.get(name) else { return };
        if let Some((place, _)) = (0..).zip(&node.settings.fence).find(|(_, listed)| *listed == level) {
            self.trials.tried(Ability::Use(node.current.epoch, place), began, answered);
        }
    }

    /// A call to Kubernetes has failed, so it is tried more often for a while.
    pub fn doubt_kubernetes(&mut self, now: Instant) {
        self.trials.want(Ability::Kubernetes, now);
    }

    /// `name` is the one in the sender's certificate. No disk, leader or election is on this path.
    pub fn heartbeat(&mut self, name: &Name, heartbeat: Heartbeat, now: Instant) -> Answer {
        let Heartbeat { sent, admission, claim, echo, report } = heartbeat;
        let mut answer = Answer { sent, verdict: Verdict::Unknown, origin: None, assignment: None, revocations: None };
        let Some(cluster) = self.state.cluster.id else { return answer };
        let node = self.state.nodes.get(name);
        let echo = echo.filter(|stamp| stamp.run == self.run && stamp.at <= now).map(|stamp| stamp.at);
        let report = report.unwrap_or_default();
        answer.origin = Some(Origin {
            id: self.id,
            cluster,
            stamp: Stamp { run: self.run, at: now },
            holder: node.map(|node| node.current.epoch),
            successor: admission.is_some_and(|admission| self.state.cluster.ancestors.contains(&admission.cluster)),
            coordinators: if claim.is_some() { self.state.cluster.members.clone() } else { Vec::new() },
        });

        if let Some(admission) = admission.filter(|admission| admission.cluster == cluster) {
            answer.verdict = verdict(&self.state, node, admission);
            // The record may know more than a state that is still being replayed.
            if answer.verdict == Verdict::Promise && !self.grantor.promise(admission.epoch, now) {
                answer.verdict = Verdict::Revoked;
            }
            let Some(node) = node.filter(|node| node.incarnations().any(|known| known.epoch == admission.epoch)) else {
                self.observer.hear_stranger(now);
                return answer;
            };
            let speaks = node.current.epoch == admission.epoch && node.current.nonce == admission.nonce;
            if answer.verdict == Verdict::Promise {
                // With another nonce in it, this tells the agent that it no longer speaks for the incarnation.
                if report.revision < self.state.assignment_revision(node) {
                    answer.assignment = self.state.assignment(node).map(Box::new);
                }
                if speaks && report.wants_revocations && node.current.is_running() {
                    answer.revocations = Some(self.state.revocations());
                }
            }
            self.observer.hear(name, admission.epoch, echo, speaks.then_some((sent, report)), now);
        } else if let Some(claim) = claim {
            match node.filter(|node| node.current.nonce == claim.nonce) {
                Some(node) => {
                    answer.assignment = self.state.assignment(node).map(Box::new);
                    self.observer.hear(name, node.current.epoch, echo, Some((sent, report.timing_only())), now);
                }
                None => self.observer.hear_claim(name, claim, admission.is_some(), echo, report, now),
            }
        }
        answer
    }

    /// Answers the leader, unless that is of another cluster. If the inquiry revokes anything, [`Self::revocations`]
    /// must be on disk before the answer is sent.
    pub fn testify(&mut self, inquiry: &Inquiry, now: Instant) -> Option<Testimony> {
        if self.state.cluster.id != Some(inquiry.cluster) {
            return None;
        }
        let revoked = inquiry.revoke.iter().map(|&epoch| (epoch, self.grantor.revoke(epoch, now))).collect();
        if !inquiry.revoke.is_empty() {
            self.grantor.merge(&self.state.revocations());
            self.grantor.tidy(now);
        }
        inquiry.wants.iter().for_each(|&ability| self.trials.want(ability, now));
        let silence = |&epoch| Some((epoch, self.observer.silence(epoch, now)?));
        Some(Testimony {
            grantor: GrantorId::Coordinator(self.id),
            epoch: None,
            heard: inquiry.about.iter().filter_map(silence).collect(),
            revoked,
            contradicted: self.observer.contradicted().collect(),
            build: self.build.clone(),
            stopping: self.stopping.asked(inquiry.may_stop, now),
            reach: Some(self.reach().clone()),
        })
    }

    /// Until this process ends, that incarnation's agent is told that it is revoked.
    pub fn disown(&mut self, epoch: Epoch, now: Instant) {
        self.grantor.revoke(epoch, now);
    }

    pub fn revocations(&self) -> &Revocations {
        self.grantor.record()
    }
}

fn verdict(state: &State, node: Option<&Node>, admission: Admission) -> Verdict {
    match node.map(|node| &node.current) {
        _ if state.applied < admission.epoch.0 => Verdict::Unknown,
        Some(current) if current.epoch == admission.epoch && current.is_live() => Verdict::Promise,
        Some(current) if current.epoch == admission.epoch && current.is_forgotten() => Verdict::Forgotten,
        Some(_) => Verdict::Revoked,
        None => Verdict::Forgotten,
    }
}
