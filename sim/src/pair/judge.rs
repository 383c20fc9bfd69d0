//! The verdict, which rests on what each box really did.

use std::time::Duration;

use picket_core::state::State;
use picket_format::Replica;

use super::{SECOND, World, disk::Voters};
use crate::{Promise, Violation, names::name, schedule::trace};

/// For whatever must come about by itself. Turns that were missed come round ever more slowly.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Judge {
    pub violation: Option<Violation>,
    /// The serial of each entry that either box has known to be committed, and the state that comes of them.
    committed: Vec<u64>,
    pub truth: State,
    replica: Replica,
    /// How many writes etcd has acknowledged.
    pub acknowledged: u64,
    /// How often a command took the power from each box.
    pub offs: [u32; 2],
    pub forbids_offs: bool,
}

impl World {
    pub fn violate(&mut self, promise: Promise, what: String) {
        trace!(self, "VIOLATION: {what}");
        self.judge.violation.get_or_insert(Violation {
            kind: crate::Kind::Pair,
            seed: self.seed,
            at: self.now,
            promise,
            what,
        });
        self.finished = true;
    }

    /// Whether the boot that runs is the one that the log knows.
    fn is_current_boot(&self, b: usize) -> bool {
        let node = self.judge.truth.nodes.get(&name('n', b));
        self.hosts[b].boot.as_ref().zip(node).is_some_and(|(boot, node)| node.current.boot_id == boot.id.to_string())
    }

    /// After this box has learnt that more is committed.
    pub fn judge_commit(&mut self, b: usize) {
        let (log, count) = (self.hosts[b].disk.log.clone(), self.hosts[b].disk.committed);
        if log[..count].iter().zip(&self.judge.committed).any(|(entry, serial)| entry.serial != *serial) {
            return self.violate(Promise::QuorumDecides, format!("c{b} commits an entry in the place of another"));
        }
        for (index, entry) in (1..).zip(&log[..count]).skip(self.judge.committed.len()) {
            let Judge { committed, truth, replica, .. } = &mut self.judge;
            let seen = truth.history.last();
            committed.push(entry.serial);
            let Some(command) = entry.command.clone() else {
                trace!(self, "  entry {index} is committed, and the voters are {:?}", entry.voters);
                continue;
            };
            replica.apply(truth, index, entry.term, command).expect("an entry applies").ok();
            for event in truth.history.after(seen).cloned().collect::<Vec<_>>() {
                let node = event.node.as_ref().map_or("", |node| node.as_str());
                trace!(self, "{} {node}: {}", event.kind.name().to_uppercase(), event.detail);
                self.tally.add(event.kind.name(), event.value.unwrap_or_default());
            }
        }
        let is_fenced = |b| self.judge.truth.nodes[&name('n', b)].current.fence().is_some();
        if let Some(b) = (0..2).find(|&b| self.is_current_boot(b) && is_fenced(b)) {
            self.violate(Promise::OneWriter, format!("n{b} is fenced, and that boot still runs"));
        }
    }

    /// Before this box drops all but `kept` entries.
    pub fn judge_truncation(&mut self, b: usize, kept: usize) {
        self.reached("a tail is dropped");
        if self.judge.committed.get(kept) == Some(&self.hosts[b].disk.log[kept].serial) {
            self.violate(Promise::QuorumDecides, format!("c{b} drops a committed entry"));
        }
    }

    pub fn judge_going_alone(&mut self, b: usize) {
        let (disk, committed) = (&self.hosts[b].disk, &self.judge.committed);
        if self.is_alone(1 - b) {
            self.violate(Promise::QuorumDecides, "both boxes have gone on alone".into());
        } else if !disk.log.iter().map(|entry| &entry.serial).take(committed.len()).eq(committed) {
            self.violate(Promise::QuorumDecides, format!("c{b} goes on alone, and lacks a committed entry"));
        } else if disk.committed < committed.len() {
            self.reached("a box goes on with a tail that only its peer knew to be committed");
        }
    }

    /// With no quorum, this box sends its peer's device an "off".
    pub fn judge_switching_off(&mut self, b: usize) {
        if !self.is_current_boot(b) {
            self.violate(Promise::NoHarm, format!("n{b} has only just booted, and switches its peer off"));
        }
    }

    /// An "off" lands on this box.
    pub fn judge_off(&mut self, b: usize) {
        if !self.hosts[b].supply.is_on() {
            return;
        }
        self.judge.offs[b] += 1;
        if self.judge.forbids_offs {
            self.violate(Promise::NoHarm, format!("n{b} is switched off, though nothing has failed alone"));
        } else if self.hosts[1 - b].supply.is_switched_off() {
            self.violate(Promise::NoHarm, "both boxes are switched off".into());
        }
    }

    /// Whether this box does the site's work by itself.
    pub fn carries_on(&self, b: usize) -> bool {
        self.is_alone(b) && self.leading_term(b).is_some() && (self.etcd_serves(b) || !self.plan.has_etcd)
    }

    /// Whether either box could be lost now.
    pub fn is_whole(&self) -> bool {
        let truth = &self.judge.truth;
        let is_ready = |b: usize| {
            let node = &truth.nodes[&name('n', b)];
            let levels_are_trusted = node.settings.fence.iter().all(|level| node.trusts(&level.id()));
            let waits = self.process_of(b).is_none_or(|process| process.pairing.waiting_for().is_some());
            let disk = &self.hosts[b].disk;
            let is_up_to_date = disk.voters() == Voters::Both && disk.committed == self.judge.committed.len();
            node.current.is_running() && levels_are_trusted && is_up_to_date && !waits
        };
        truth.cluster.pair.as_ref().is_some_and(|pair| pair.away.is_none())
            && (0..2).all(|b| self.is_current_boot(b) && is_ready(b))
            && self.is_etcd_whole()
    }

    /// Goes on with `then` once `holds` does, which it must in time.
    pub fn expect(
        &mut self,
        what: &'static str,
        holds: impl Fn(&World) -> bool + 'static,
        then: impl FnOnce(&mut World) + 'static,
    ) {
        trace!(self, "the judge waits until {what}");
        self.poll(self.now + PATIENCE, what, holds, then);
    }

    fn poll(
        &mut self,
        until: Duration,
        what: &'static str,
        holds: impl Fn(&World) -> bool + 'static,
        then: impl FnOnce(&mut World) + 'static,
    ) {
        if holds(self) {
            then(self);
        } else if self.now < until {
            self.after(SECOND / 2, move |w| w.poll(until, what, holds, then));
        } else {
            let waits = [0, 1].map(|b| self.process_of(b).map(|process| process.pairing.waiting_for()));
            self.violate(Promise::ItFinishes, format!("it never came about that {what}; they wait for {waits:?}"));
        }
    }
}
