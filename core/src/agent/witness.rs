//! The agent as a grantor to other agents.

use super::Agent;
use crate::{
    grantor::REMEMBERED,
    hearing::LastSent,
    message::{Admission, Answer, Heartbeat, Inquiry, Silence, Testimony, Verdict},
    mutant::Mutant,
    names::Epoch,
    terms::GrantorId,
    time::Instant,
    version::Build,
};

impl Agent {
    /// Answers another agent's heartbeat. It changes nothing that must be stored.
    pub fn witness(&mut self, heartbeat: &Heartbeat, now: Instant) -> Answer {
        let of_my_cluster = |theirs: &Admission| self.admission().is_some_and(|mine| mine.cluster == theirs.cluster);
        let verdict = heartbeat
            .admission
            .filter(of_my_cluster)
            .map_or(Verdict::Unknown, |theirs| self.grant(theirs.epoch, heartbeat.sent, now));
        Answer { sent: heartbeat.sent, verdict, origin: None, assignment: None, revocations: None }
    }

    fn grant(&mut self, epoch: Epoch, sent: Instant, now: Instant) -> Verdict {
        self.last_sent.insert(epoch, LastSent::after(self.last_sent.get(&epoch).copied(), sent, now));
        if self.memory.may_witness && self.grantor.promise(epoch, now) {
            return Verdict::Promise;
        }
        self.refused.insert(epoch, now);
        if self.memory.may_witness { Verdict::Revoked } else { Verdict::Unknown }
    }

    pub(super) fn tidy_as_witness(&mut self, now: Instant) {
        self.grantor.tidy(now);
        self.refused.retain(|_, at| now.since(*at) < REMEMBERED);
        self.last_sent.retain(|_, sent| now.since(sent.at) < REMEMBERED);
    }

    /// Answers a coordinator, unless that is of another cluster. Store the memory before sending the answer.
    pub fn testify(&mut self, inquiry: &Inquiry, now: Instant) -> Option<Testimony> {
        let mine = self.admission().filter(|mine| mine.cluster == inquiry.cluster)?;
        let mut scratch = Mutant::NoWitnessRevocation.is_on().then(|| self.grantor.clone());
        let grantor = scratch.as_mut().unwrap_or(&mut self.grantor);
        let revoked = inquiry.revoke.iter().map(|&epoch| (epoch, grantor.revoke(epoch, now))).collect();
        if !inquiry.revoke.is_empty() {
            self.memory.revocations = self.grantor.record().clone();
            self.memory.revoked |= inquiry.revoke.contains(&mine.epoch);
        }
        let silence = |epoch| {
            let refused = self.refused.get(&epoch).map(|&at| now.since(at));
            let heard = self.grantor.heard(epoch, now).into_iter().chain(refused).min();
            let plain = heard.unwrap_or(now.since(self.started));
            let since_sent = self.last_sent.get(&epoch).map(|sent| now.since(sent.at));
            (epoch, Silence { ever: heard.is_some(), plain, counted: plain, since_sent, ..Silence::default() })
        };
        Some(Testimony {
            grantor: GrantorId::Witness(self.setup.name.clone()),
            epoch: Some(mine.epoch),
            heard: inquiry.about.iter().copied().map(silence).collect(),
            revoked,
            contradicted: Vec::new(),
            build: Build::this(),
            stopping: false,
            reach: None,
        })
    }

    /// A witness's tmpfs starts empty, so it must first learn what its earlier boots revoked, and what was counted as
    /// revoked while it was fenced. All of that was condemned before its own admission, so the state of any
    /// coordinator that knows of the admission will do.
    pub(super) fn wants_revocations(&self) -> bool {
        let chosen = self.assignment().is_some_and(|assignment| assignment.directory.panel.contains(&self.setup.name));
        chosen && (!self.memory.may_witness || self.grantor.record().is_untidy())
    }
}
