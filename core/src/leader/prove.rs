//! The proofs that need no command: a power that already reads off, and an expired lease. They race the levels.

use super::{Leader, View};
use crate::{
    state::{Change, Node, Phase, Proof},
    terms::{GrantorId, stopped_by},
};

impl Leader {
    pub(super) fn prove(&mut self, view: View, node: &Node) -> Option<Change> {
        let it = &node.current;
        if it.phase != Phase::Condemned {
            return None;
        }
        let off =
            |key: &&String| node.trusts(key) && self.devices.look(it.epoch, key).is_some_and(|it| it.proves_off());
        let power = it.seen_on.keys().find(off).map(|level| Proof::Power { level: level.clone() });
        power.or_else(|| self.lease_proof(view, node)).map(Change::Fence)
    }

    fn lease_proof(&mut self, view: View, node: &Node) -> Option<Proof> {
        let it = &node.current;
        // A fenced witness promises nothing more, and its next boot learns of this condemnation before it promises.
        let fenced = self.fenced_witnesses.entry(it.epoch).or_default();
        for name in it.in_force().flat_map(|terms| &terms.witnesses) {
            let Some(Node { current: witness, .. }) = view.state.nodes.get(name) else { continue };
            if witness.halted {
                fenced.remove(name);
            } else if witness.phase >= Phase::Fenced && !witness.restored {
                fenced.entry(name.clone()).or_insert(view.now);
            }
        }
        let revoked = self.inquiries.revocations(it.epoch)?;
        let last_promise = |grantor: &GrantorId| {
            let fenced = if let GrantorId::Witness(name) = grantor { fenced.get(name) } else { None };
            revoked.get(grantor).into_iter().chain(fenced).min().copied()
        };
        if view.now < stopped_by(it.in_force(), last_promise)? {
            return None;
        }
        let mut revoked_by: Vec<_> = it.in_force().flat_map(|terms| terms.sets()).flatten().collect();
        revoked_by.retain(|grantor| last_promise(grantor).is_some());
        revoked_by.sort();
        revoked_by.dedup();
        Some(Proof::Lease { revoked_by })
    }
}
