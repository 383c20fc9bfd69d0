//! Each box's etcd, a client that writes to it throughout, and the helper that runs errands.
//!
//! A member's data is only how many of the acknowledged writes it holds, and whom it takes for the other member. What an
//! errand does to a real etcd's files is tested in `etcd/`.

use std::time::Duration;

use picket_core::pair::Errand;

use super::{SECOND, World};
use crate::{Promise, schedule::trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Member {
    id: u64,
    votes: bool,
}

pub struct Data {
    own: Member,
    other: Option<Member>,
    holds: u64,
    /// The helper has seen it vote, and has written that down.
    is_surveyed: bool,
    /// The absence for which it was last set aside.
    retired_for: Option<u64>,
}

pub struct Process {
    /// From when it answers. `None` while the boot gate holds the kubelet.
    runs_from: Option<Duration>,
    /// The other member had gone on without it when this boot began, and its data is not set aside yet.
    is_stale: bool,
    /// The helper runs one errand at a time.
    helper_free_at: Duration,
}

impl Data {
    pub fn founder(b: usize) -> Self {
        let member = |b: usize| Member { id: b as u64, votes: true };
        Self { own: member(b), other: Some(member(1 - b)), holds: 0, is_surveyed: false, retired_for: None }
    }

    fn lists(&self, other: &Self) -> bool {
        self.other.is_some_and(|member| member.id == other.own.id)
    }

    fn has_other_voter(&self) -> bool {
        self.other.is_some_and(|member| member.votes)
    }
}

impl Process {
    pub fn new(is_stale: bool) -> Self {
        Self { runs_from: None, is_stale, helper_free_at: Duration::ZERO }
    }
}

impl World {
    /// Whether the other member has dropped this one.
    pub fn is_etcd_stale(&self, b: usize) -> bool {
        let (own, other) = (&self.hosts[b].etcd, &self.hosts[1 - b].etcd);
        own.lists(other) && !other.lists(own)
    }

    pub fn open_gate(&mut self, b: usize) {
        let etcd = &self.boot(b).etcd;
        if etcd.runs_from.is_none() && etcd.is_stale {
            self.violate(Promise::OneWriter, format!("the gate lets n{b} start its stale etcd"));
        }
        self.start_kubelet(b);
    }

    pub fn time_gate_out(&mut self, b: usize) {
        let etcd = &self.boot(b).etcd;
        if etcd.runs_from.is_none() && etcd.is_stale {
            self.reached("a stale etcd starts, since its gate timed out");
        }
        self.start_kubelet(b);
    }

    fn start_kubelet(&mut self, b: usize) {
        if self.boot(b).etcd.runs_from.is_none() {
            trace!(self, "n{b} starts its kubelet");
            self.boot(b).etcd.runs_from = Some(self.now + self.dice.millis(200, 3000));
        }
    }

    fn restart_etcd(&mut self, b: usize) {
        let back = self.now + self.dice.millis(200, 3000);
        self.boot(b).etcd.runs_from.iter_mut().for_each(|from| *from = back);
    }

    fn etcd_runs(&self, b: usize) -> bool {
        let boot = self.hosts[b].boot.as_ref().filter(|boot| self.is_awake(boot.pid));
        boot.and_then(|boot| boot.etcd.runs_from).is_some_and(|from| from <= self.now)
    }

    fn members_talk(&self) -> bool {
        let [one, other] = self.hosts.each_ref().map(|host| &host.etcd);
        one.lists(other) && other.lists(one) && self.is_linked() && self.etcd_runs(0) && self.etcd_runs(1)
    }

    /// Whether this box's etcd would acknowledge a write.
    pub fn etcd_serves(&self, b: usize) -> bool {
        let data = &self.hosts[b].etcd;
        self.etcd_runs(b) && data.own.votes && (!data.has_other_voter() || self.members_talk())
    }

    pub fn is_etcd_whole(&self) -> bool {
        (0..2).all(|b| self.etcd_serves(b) && self.hosts[b].etcd.has_other_voter())
    }

    /// To each box in turn, for ever.
    pub fn write_to_etcd(&mut self) {
        for b in 0..2 {
            if self.members_talk() && self.dice.percent(50) {
                let [own, other] = self.hosts.get_disjoint_mut([b, 1 - b]).expect("a pair has two boxes");
                own.etcd.holds = own.etcd.holds.max(other.etcd.holds);
                own.etcd.own.votes |= other.etcd.has_other_voter();
            }
            if !self.etcd_serves(b) {
                continue;
            }
            let quorum = if self.hosts[b].etcd.has_other_voter() { &[b, 1 - b][..] } else { &[b] };
            let holds = quorum.iter().map(|&b| self.hosts[b].etcd.holds).max().unwrap_or_default();
            if holds < self.judge.acknowledged {
                let lacks = self.judge.acknowledged - holds;
                self.violate(
                    Promise::OneWriter,
                    format!("the etcd of n{b} serves, and lacks {lacks} acknowledged writes"),
                );
            }
            self.judge.acknowledged += 1;
            quorum.iter().for_each(|&b| self.hosts[b].etcd.holds = holds + 1);
        }
        let pause = self.dice.millis(100, 900);
        self.after(pause, Self::write_to_etcd);
    }

    /// An errand runs to its end even if its caller has gone. In a storm it may stop before its work, or after it.
    pub fn ask_etcd(
        &mut self,
        b: usize,
        errand: Errand,
        reply: impl FnOnce(&mut World, Result<String, String>) + 'static,
    ) {
        let (caller, helper, now) = (self.process(b).pid, self.boot(b).pid, self.now);
        let longest = if self.is_stormy() && self.dice.percent(20) { 8 * SECOND } else { SECOND / 2 };
        let mut takes = self.dice.millis(5, longest.as_millis() as u64);
        if errand != Errand::Check {
            let free_at = &mut self.boot(b).etcd.helper_free_at;
            *free_at = now.max(*free_at) + takes;
            takes = *free_at - now;
        }
        self.on(helper, takes, move |w| {
            let crashes = w.is_stormy() && w.dice.percent(15);
            let mut result = if crashes && w.dice.percent(50) { Ok(String::new()) } else { w.run_errand(b, &errand) };
            if crashes {
                w.reached("an errand crashes half-way");
                result = Err("the helper gave no answer");
            }
            if errand != Errand::Check {
                trace!(w, "  the etcd of n{b} is asked to {errand:?}: {result:?}");
                w.at_step(b);
            }
            w.on(caller, Duration::from_millis(2), move |w| reply(w, result.map_err(String::from)));
        });
    }

    fn survey(&mut self, b: usize) -> Result<(), &'static str> {
        self.etcd_serves(b).then(|| self.hosts[b].etcd.is_surveyed = true).ok_or("it does not answer")
    }

    fn run_errand(&mut self, b: usize, errand: &Errand) -> Result<String, &'static str> {
        match errand {
            Errand::Retire(absence) if self.hosts[b].etcd.retired_for == Some(*absence) => {}
            Errand::Retire(absence) => {
                let nobody = self.next_serial();
                self.join(b, nobody);
                self.hosts[b].etcd.retired_for = Some(*absence);
            }
            Errand::Check => {
                self.survey(b)?;
                self.hosts[b].etcd.has_other_voter().then_some(()).ok_or("it is the only voter")?;
            }
            Errand::GoAlone => {
                self.survey(b).ok();
                self.hosts[b].etcd.is_surveyed.then_some(()).ok_or("it is not known to vote")?;
                self.etcd_runs(b).then(|| self.hosts[b].etcd.other = None).ok_or("it does not run")?;
                self.survey(b)?;
            }
            Errand::Invite(_) => {
                self.survey(b)?;
                let learner = Member { id: self.next_serial(), votes: false };
                return Ok(self.hosts[b].etcd.other.get_or_insert(learner).id.to_string());
            }
            Errand::Join(invitation) => self.join(b, invitation.parse().expect("an invitation is a member's id")),
            Errand::Promote => {
                self.survey(b)?;
                let [own, other] = [b, 1 - b].map(|b| &self.hosts[b].etcd);
                let is_ready = self.members_talk() && own.holds <= other.holds + 2;
                if let Some(learner) = self.hosts[b].etcd.other.as_mut().filter(|member| !member.votes) {
                    is_ready.then(|| learner.votes = true).ok_or("it has not caught up")?;
                }
            }
        }
        Ok(String::new())
    }

    fn join(&mut self, b: usize, id: u64) {
        if self.hosts[b].etcd.own.id == id {
            return;
        }
        let inviter = &self.hosts[1 - b].etcd;
        let (other, is_a_loss) = (Some(inviter.own), inviter.holds < self.judge.acknowledged);
        if is_a_loss {
            self.violate(Promise::OneWriter, format!("n{b} sets aside writes that the other etcd lacks"));
        }
        let (own, retired_for) = (Member { id, votes: false }, self.hosts[b].etcd.retired_for);
        self.hosts[b].etcd = Data { own, other, holds: 0, is_surveyed: false, retired_for };
        self.boot(b).etcd.is_stale = false;
        self.restart_etcd(b);
    }
}
