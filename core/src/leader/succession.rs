//! An instance that its cloud has made anew under a node's name, or has ended along with its Node.
//!
//! Nothing is left to harm, so this waits for no condemnation, and no grace or guard holds it back.

use super::{
    Leader, View,
    devices::{Look, SLOW},
    prove::{Await, Heartbeats},
};
use crate::{
    names::Name,
    proof::power,
    rules::{Change, Refusal},
    state::Node,
};

impl Leader {
    /// The proof for a node whose name another machine asks for, or whose Node is deleted, if its instance has gone.
    pub(super) fn prove_gone(&mut self, view: View, name: &Name, node: &Node) -> Option<Change> {
        let current = &node.current;
        let claimants = view.observer.claimants_of(name, view.now);
        let kept_out = claimants.filter(|claimant| node.way_in(&claimant.claim, view.clock) == Err(Refusal::NameHeld));
        let claimed_at = kept_out.map(|claimant| claimant.first_at).min();
        // It has no pods left, and would count towards maxUnhealthy for ever if that guard held it.
        let is_abandoned = node.description.gone
            && !node.is_retired()
            && !view.state.is_paused(node)
            && !view.was_heard_lately(current);
        let since = claimed_at.or_else(|| Some(view.observer.heard(current.epoch).filter(|_| is_abandoned)?.at))?;
        let is_suspect = view.is_quiet(current);
        // A proof begins a release, which `observeOnly` rules out.
        if !current.is_live() || !is_suspect || view.state.spec.observe_only {
            return None;
        }
        for level in &node.settings.fence {
            let id = level.id();
            if !node.trusts(&id) || !node.binding(level).can_tell_successor() {
                continue;
            }
            let look = self.devices.look(current.epoch, &id);
            let is_proof = |look: &&Look| look.proves_gone(node) || is_abandoned && look.proves_off(node);
            if let Some(at) = look.filter(is_proof).map(|look| look.returned) {
                let Heartbeats::Stopped(heard) = self.heartbeats(view, current, at, Await::Everyone) else { continue };
                let read_ago = Some(view.now.since(at));
                return Some(Change::ProvePower(power::Grounds { level: id, read_ago, heard }));
            }
            if look.is_none_or(|look| look.asked < since || view.now >= look.returned + SLOW) {
                self.read_level(view, name, node, level, false);
            }
        }
        None
    }
}
