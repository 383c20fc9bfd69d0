//! What the state says to an agent, and the terms that it calls for.

use std::{collections::BTreeSet, time::Duration};

use picket_spec::{Timing, WatchdogChoice};

use super::{Incarnation, Node, Stage, State};
use crate::{
    grantor::Revocations,
    message::{Admission, Assignment, Directory},
    names::{Epoch, Name},
    terms::{Mode, Terms},
};

impl State {
    pub fn revocations(&self) -> Revocations {
        Revocations::all_but(Epoch(self.applied), self.live_epochs().collect())
    }

    pub fn assignment_revision(&self, node: &Node) -> u64 {
        node.current.revision.max(self.cluster.spec_revision).max(self.cluster.directory_revision)
    }

    /// Those that it heartbeats to: the panel, and the witnesses of its own terms.
    pub fn witnesses_of<'a>(&'a self, incarnation: &'a Incarnation) -> BTreeSet<&'a Name> {
        incarnation.in_force().flat_map(|terms| &terms.witnesses).chain(&self.cluster.panel).collect()
    }

    pub fn assignment(&self, node: &Node) -> Option<Assignment> {
        let (cluster, current) = (&self.cluster, &node.current);
        let witnesses = self.witnesses_of(current).into_iter().filter_map(|name| self.nodes.get_key_value(name));
        Some(Assignment {
            admission: Admission { cluster: cluster.id?, epoch: current.epoch, nonce: current.nonce },
            revision: self.assignment_revision(node),
            terms: current.terms.clone(),
            offer: current.offer.clone(),
            stopped: current.stopped().is_some(),
            may_start: current.is_live()
                && current.settled
                && !node.past.iter().any(Incarnation::is_removing)
                && !self.is_short_of(node, Stage::Joining),
            directory: Directory {
                revision: cluster.directory_revision,
                coordinators: self.listeners(),
                panel: cluster.panel.clone(),
                denied: cluster.denied.clone(),
                witnesses: witnesses.map(|(name, node)| (name.clone(), node.current.facts.addresses.clone())).collect(),
            },
            timing: Timing { gate_timeout: self.gate_timeout_of(node), ..self.spec.timing },
            checks: node.settings.checks.clone(),
            facts: current.facts.clone(),
        })
    }

    /// Why the agent could not use its watchdog, under the present spec.
    pub fn watchdog_failure<'a>(&self, incarnation: &'a Incarnation) -> Option<&'a str> {
        let failure = incarnation.watchdog_failure.as_ref()?;
        (failure.spec_revision == self.cluster.spec_revision).then_some(&failure.cause)
    }

    /// The mode that this node should end up in.
    pub fn wanted_mode(&self, node: &Node) -> Mode {
        let facts = &node.current.facts;
        let usable = facts.watchdog.as_ref().filter(|_| self.watchdog_failure(&node.current).is_none());
        let Some(device) = usable else { return Mode::Off };
        if self.spec.observe_only || self.is_paused(node) || node.description.excluded.is_some() {
            return Mode::Off;
        }
        let is_sound = device.survives_close && facts.cannot_arm.is_none() && !node.watchdog_distrusted;
        // In a pair, a box's own coordinator would keep its lease alive.
        let may_arm = is_sound && !self.is_paired(node);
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
        let wanted = if mode == Mode::Hang { self.hang_timeout_of(node) } else { self.spec.timing.watchdog };
        let timeout = wanted.max(least).min(most);
        // Every timeout is first tried unarmed, where the agent measures it.
        let measured = now.mode != Mode::Off && now.timeout == timeout && !now.watchdog.is_zero();
        if !measured || mode == Mode::Hang && now.armed() {
            return Some(Terms { mode: Mode::Hang, timeout, ..Terms::default() });
        }
        let (lease, coordinators) = (node.settings.lease(), || self.cluster.grantors().map(|member| member.id));
        let current = now.armed()
            && now.lease == lease
            && now.witnesses == self.cluster.panel
            && now.coordinators.iter().copied().eq(coordinators());
        (mode == Mode::Lease && !current).then(|| Terms {
            serial: 0,
            mode,
            timeout,
            watchdog: now.watchdog,
            lease,
            coordinators: coordinators().collect(),
            witnesses: self.cluster.panel.clone(),
        })
    }
}
