//! The agent as a grantor to other agents.

use super::Agent;
use crate::{
    message::{Answer, Heartbeat, Inquiry, Silence, Testimony, Verdict},
    mutant::Mutant,
    terms::GrantorId,
    time::Instant,
};

impl Agent {
    /// Answers another agent's heartbeat. It changes nothing that must be stored.
    pub fn witness(&mut self, heartbeat: &Heartbeat, now: Instant) -> Answer {
        let verdict = match (self.admission(), heartbeat.admission) {
            (Some(mine), Some(theirs)) if mine.cluster == theirs.cluster && self.memory.may_witness => {
                if self.grantor.promise(theirs.epoch, now) { Verdict::Promise } else { Verdict::Revoked }
            }
            _ => Verdict::Unknown,
        };
        Answer { sent: heartbeat.sent, verdict, origin: None, assignment: None, revocations: None }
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
            let heard = self.grantor.heard(epoch, now);
            let plain = heard.unwrap_or(now.since(self.started));
            (epoch, Silence { ever: heard.is_some(), plain, counted: plain })
        };
        Some(Testimony {
            grantor: GrantorId::Witness(self.setup.name.clone()),
            epoch: Some(mine.epoch),
            heard: inquiry.about.iter().copied().map(silence).collect(),
            revoked,
            contradicted: Vec::new(),
        })
    }

    /// A witness's tmpfs starts empty, so it must first learn what its earlier boots revoked, and what was counted as
    /// revoked while it was fenced. All of that was condemned before its own admission, so the state of any
    /// coordinator that knows of the admission will do.
    pub(super) fn wants_revocations(&self) -> bool {
        let chosen = self.assignment().is_some_and(|it| it.directory.panel.contains(&self.setup.name));
        chosen && (!self.memory.may_witness || self.grantor.record().is_untidy())
    }
}
