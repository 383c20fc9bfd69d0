//! What the state says to an agent, and the terms that it calls for.

use std::{collections::BTreeSet, time::Duration};

use super::{Node, Phase, State};
use crate::{
    grantor::Revocations,
    message::{Admission, Assignment, Directory},
    names::Epoch,
    spec::WatchdogChoice,
    terms::{Mode, Terms},
};

impl State {
    pub fn revocations(&self) -> Revocations {
        Revocations::all_but(Epoch(self.applied), self.live_epochs().collect())
    }

    pub fn assignment_revision(&self, node: &Node) -> u64 {
        node.current.revision.max(self.spec_revision).max(self.directory_revision)
    }

    pub fn assignment(&self, node: &Node) -> Option<Assignment> {
        let it = &node.current;
        let named: BTreeSet<_> = it.in_force().flat_map(|terms| &terms.witnesses).chain(&self.panel).collect();
        let addresses = |name| self.nodes.get_key_value(name);
        let witnesses = named.into_iter().filter_map(addresses);
        Some(Assignment {
            admission: Admission { cluster: self.cluster?, epoch: it.epoch, nonce: it.nonce },
            revision: self.assignment_revision(node),
            terms: it.terms.clone(),
            offer: it.offer.clone(),
            stopped: it.stopped.is_some(),
            may_start: it.is_live() && it.settled && node.past.iter().all(|old| old.phase != Phase::Releasing),
            directory: Directory {
                revision: self.directory_revision,
                coordinators: self.members.clone(),
                panel: self.panel.clone(),
                denied: self.denied.clone(),
                witnesses: witnesses.map(|(name, node)| (name.clone(), node.current.facts.addresses.clone())).collect(),
            },
            timing: self.spec.timing,
            checks: node.settings.checks.clone(),
            facts: it.facts.clone(),
        })
    }

    /// The mode that this node should end up in.
    pub fn wanted_mode(&self, node: &Node) -> Mode {
        let (it, facts) = (&node.current, &node.current.facts);
        let Some(device) = facts.watchdog.as_ref().filter(|_| it.watchdog_error.is_none()) else { return Mode::Off };
        if self.spec.observe_only || self.is_paused(node) || node.description.excluded.is_some() {
            return Mode::Off;
        }
        let may_arm = device.survives_close && facts.cannot_arm.is_none();
        match node.settings.watchdog {
            WatchdogChoice::Off => Mode::Off,
            WatchdogChoice::Lease if may_arm => Mode::Lease,
            WatchdogChoice::Auto if may_arm && device.hardware && !facts.virtual_machine => Mode::Lease,
            _ => Mode::Hang,
        }
    }

    /// The next terms on the way to `mode`, or `None` if those in force will do.
    pub fn next_terms(&self, node: &Node, mode: Mode) -> Option<Terms> {
        let (now, device) = (&node.current.terms, node.current.facts.watchdog.as_ref());
        if mode == Mode::Off {
            return (now.mode != Mode::Off).then(Terms::default);
        }
        let least = device.and_then(|device| device.min_timeout).unwrap_or_default();
        let most = device.and_then(|device| device.max_timeout).unwrap_or(Duration::MAX);
        let timeout = self.spec.timing.watchdog.max(least).min(most);
        // Every timeout is first tried unarmed, where the agent measures it.
        let measured = now.mode != Mode::Off && now.timeout == timeout && !now.watchdog.is_zero();
        if !measured || mode == Mode::Hang && now.armed() {
            return Some(Terms { mode: Mode::Hang, timeout, ..Terms::default() });
        }
        let (lease, coordinators) = (node.settings.lease(), || self.grantors().map(|member| member.id));
        let current = now.armed()
            && now.lease == lease
            && now.witnesses == self.panel
            && now.coordinators.iter().copied().eq(coordinators());
        (mode == Mode::Lease && !current).then(|| Terms {
            serial: 0,
            mode,
            timeout,
            watchdog: now.watchdog,
            lease,
            coordinators: coordinators().collect(),
            witnesses: self.panel.clone(),
        })
    }
}
