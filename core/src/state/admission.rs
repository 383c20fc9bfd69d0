//! Who gets a name, and when a record is dropped.

use std::collections::BTreeSet;

use super::{Description, Incarnation, Kind, Node, Phase, Proof, Refusal, State, fencing::fence, require};
use crate::{
    message::Claim,
    names::{Epoch, Name},
    spec::NodeSpec,
    terms::{Mode, Terms},
    time::LogTime,
};

const KEPT_FENCES: usize = 3;
const KEPT_BOOTS: usize = 8;
const KEPT_RETIRED: usize = 256;

/// What a claim on a name that is taken needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The same boot, whose agent lost its memory.
    Rejoin,
    /// The holder is fenced or retired.
    Vacant,
    /// The same machine in a new boot: a proof, once the holder is silent.
    Reboot,
}

impl Node {
    /// How this claim can be admitted, or what it waits for.
    pub fn way_in(&self, claim: &Claim, clock: LogTime) -> Result<Way, &'static str> {
        let it = &self.current;
        let (same_machine, same_boot) = (it.machine_id == claim.machine_id, it.boot_id == claim.boot_id);
        if it.nonce == claim.nonce || claim.replaces != Some(it.epoch) {
            Err("the claim is out of date")
        } else if self.command_may_land(clock) {
            Err("a power command may still land")
        } else if it.forgotten || it.restored && it.is_live() {
            Ok(Way::Vacant)
        } else if same_machine && same_boot {
            if it.is_live() { Ok(Way::Rejoin) } else { Err("this boot was condemned; reboot the machine") }
        } else if it.phase >= Phase::Fenced && !it.halted || self.is_retired() {
            Ok(Way::Vacant)
        } else if same_machine {
            Ok(Way::Reboot)
        } else {
            Err("another machine holds the name, and is not fenced; `picket confirm` or `picket forget` frees it")
        }
    }
}

impl State {
    pub(super) fn admit(&mut self, name: &Name, claim: Claim, rebooted: bool, stopping: bool) -> Result<(), Refusal> {
        let (index, clock, time) = (self.applied, self.clock, self.time);
        let way = self.nodes.get(name).map(|node| node.way_in(&claim, clock)).transpose();
        let way = way.map_err(|why| Refusal::NotAllowed(why.into()))?;
        require(way != Some(Way::Reboot) || rebooted)?;
        if self.panel.contains(name) {
            self.directory_revision = index;
        }
        let Claim { nonce, machine_id, boot_id, facts, .. } = claim;
        if way == Some(Way::Rejoin) {
            let (Node { current: it, .. }, mut journal) = self.open(name)?;
            // Nobody knows which terms the agent had taken up. Unarmed ones are safe whichever it was, and keep a
            // running watchdog fed.
            let open = it.in_force().find(|terms| terms.mode != Mode::Off);
            let (mode, timeout) = open.map_or((Mode::Off, it.terms.timeout), |terms| (Mode::Hang, terms.timeout));
            it.terms = Terms { serial: index, mode, timeout, ..Terms::default() };
            (it.offer, it.nonce, it.facts, it.stopped, it.revision) = (None, nonce, facts, None, index);
            journal.note(Kind::Rejoined, "the agent lost its run directory, and starts again from unarmed terms");
            return Ok(());
        }

        let reset = facts.watchdog.as_ref().is_some_and(|watchdog| watchdog.caused_last_reset);
        let detail = format!("boot {boot_id}{}", if reset { ", after a reset by the watchdog" } else { "" });
        let terms = Terms { serial: index, ..Terms::default() };
        let (epoch, revision, admitted_at) = (Epoch(index), index, time);
        let new = Incarnation {
            epoch,
            machine_id,
            boot_id,
            nonce,
            facts,
            admitted_at,
            revision,
            terms,
            stopped: stopping.then_some(clock),
            ..Default::default()
        };
        if let Ok((node, mut journal)) = self.open(name) {
            let old = &mut node.current;
            let planned = old.phase == Phase::Admitted && old.stopped.is_some();
            if way == Some(Way::Reboot) && old.phase < Phase::Fenced && !planned {
                fence(old, Proof::Reboot { boot_id: new.boot_id.clone() }, index, &mut journal);
                old.closed = true;
            }
            // The new boot ends a release that was not committed, and with it the need for an operator's word.
            old.halted &= old.phase == Phase::Releasing;
            node.succeed(new);
        } else {
            let node = Node {
                current: new,
                past: Vec::new(),
                earlier_boots: Vec::new(),
                description: Description::default(),
                pause: None,
                condemned_at: Vec::new(),
                distrusted: BTreeSet::new(),
                actions: Vec::new(),
                settings: NodeSpec::default(),
            };
            self.nodes.insert(name.clone(), node);
        }
        self.describe(name, Description { gone: false, ..self.node(name)?.description.clone() })?;
        self.open(name)?.1.note(Kind::Admitted, detail);
        Ok(())
    }

    pub(super) fn describe(&mut self, name: &Name, description: Description) -> Result<(), Refusal> {
        let settings = self.spec.node(name, description.provider_id.as_deref());
        let (node, _) = self.open(name)?;
        (node.description, node.settings) = (description, settings);
        if node.is_retired() {
            self.drop_old_retired();
        }
        Ok(())
    }

    /// Keeps the state bounded where nodes come and go. A record stays while terms name it as a witness, or while its
    /// release runs.
    pub(super) fn drop_old_retired(&mut self) {
        let retired = self.nodes.iter().filter(|(_, node)| node.is_retired());
        let mut retired: Vec<_> = retired.map(|(name, node)| (node.current.epoch, name.clone())).collect();
        let Some(excess) = retired.len().checked_sub(KEPT_RETIRED) else { return };
        retired.sort();
        let unfenced = self.nodes.values().map(|node| &node.current).filter(|it| it.fence.is_none());
        let in_terms = unfenced.flat_map(|it| it.in_force()).flat_map(|terms| &terms.witnesses);
        let needed: BTreeSet<Name> = in_terms.chain(&self.panel).cloned().collect();
        for (_, name) in retired.into_iter().take(excess).filter(|(_, name)| !needed.contains(name)) {
            let node = &self.nodes[&name];
            if !node.command_may_land(self.clock) && node.incarnations().all(|it| it.phase != Phase::Releasing) {
                self.nodes.remove(&name);
                self.joined.remove(&name);
            }
        }
    }
}

impl Node {
    fn succeed(&mut self, new: Incarnation) {
        let old = std::mem::replace(&mut self.current, new);
        if old.machine_id != self.current.machine_id {
            // The name passes to another machine, which inherits neither the old one's failures nor its instance.
            self.condemned_at.clear();
            self.description.provider_id = None;
        }
        self.actions.clear();
        self.earlier_boots.push(old.boot_id.clone());
        self.earlier_boots.drain(..self.earlier_boots.len().saturating_sub(KEPT_BOOTS));
        if old.fence.is_some() && !old.closed {
            // One lift serves every open fence, so a node that never gets Ready need not remember those that left
            // nothing behind but the taint.
            for it in self.past.iter_mut().filter(|it| !it.halted && (it.phase == Phase::Fenced || it.evicted)) {
                it.closed |=
                    it.release.as_ref().is_none_or(|release| release.pods.is_empty() && release.saved.is_none());
            }
        }
        self.past.extend(Some(old).filter(|old| old.fence.is_some()));
        let mut excess = self.past.iter().filter(|it| it.closed).count().saturating_sub(KEPT_FENCES);
        self.past.retain(|it| {
            let dropped = it.closed && excess > 0;
            excess -= usize::from(dropped);
            !dropped
        });
    }
}
