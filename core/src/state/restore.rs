//! Making a saved state the first state of a new cluster.
//!
//! The old cluster went on for an unknown time after the snapshot. So no terms, condemnation or proof in it is acted
//! on: a node that is really dead is found so again.

use picket_spec::Spec;

use super::{Admitted, Event, Incarnation, Kind, LatePods, Life, Node, ProofTrust, ReleaseStage, State};
use crate::{
    message::Claim,
    names::{ClusterId, Nonce},
    terms::Terms,
    time::WallTime,
    version::Format,
};

/// How far a restored cluster jumps ahead, so that epochs stay fencing tokens although the snapshot is out of date.
const GAP: u64 = 1_000_000_000;

impl State {
    pub fn restore_as(&mut self, id: ClusterId, time: WallTime) {
        self.applied += GAP;
        self.time = time;

        let cluster = &mut self.cluster;
        cluster.ancestors.extend(cluster.id.replace(id));
        cluster.directory_revision = self.applied;
        cluster.members.clear();
        cluster.leaving.clear();
        cluster.panel.clear();
        cluster.pair = None;
        // Its only coordinator is the one that restores it.
        cluster.format = Format::LATEST;
        if cluster.spec_revision == 0 {
            self.spec = Spec::default();
            self.resolve_settings();
        }
        self.nodes.values_mut().for_each(Node::start_afresh);

        let (index, detail) = (self.history.last() + GAP + 1, "the cluster was restored from a snapshot".into());
        self.history.push(Event { index, time, node: None, epoch: None, kind: Kind::Restored, value: None, detail });
    }
}

impl Node {
    fn start_afresh(&mut self) {
        self.actions.clear();
        let unjudged = self.current.unjudged();
        let old = std::mem::replace(&mut self.current, unjudged);
        // Its taints may be on the Node, and still have to be lifted. Nothing else is done for a past incarnation
        // unless a removal is committed, and those are dropped here.
        self.past.extend(Some(old).filter(|old| old.fence().is_some()));
        for fence in self.past.iter_mut().filter_map(Incarnation::fence_mut) {
            fence.trust = ProofTrust::Sound;
            match &mut fence.release {
                ReleaseStage::Removing(_) => fence.release = ReleaseStage::Pending,
                ReleaseStage::Released { late_pods, .. } => *late_pods = LatePods::None,
                _ => {}
            }
        }
    }
}

impl Incarnation {
    /// The same boot, of which nothing is known but that it was admitted, and whether it had left.
    fn unjudged(&self) -> Self {
        let (machine_id, boot_id, facts) = (self.machine_id.clone(), self.boot_id.clone(), self.facts.clone());
        let claim = Claim { nonce: Nonce::default(), machine_id, boot_id, replaces: None, facts };
        let admitted = Life::Admitted(Admitted { stopped: self.stopped(), ..Admitted::default() });
        Self {
            restored: true,
            terms: Terms::default(),
            life: if self.is_forgotten() { Life::Forgotten } else { admitted },
            ..Self::new(claim, self.epoch.0, self.admitted_at)
        }
    }
}
