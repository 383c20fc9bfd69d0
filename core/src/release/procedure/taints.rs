//! What Picket writes on a Node, how it knows its own taints from another's, and which pods they spare.

use super::{NodeView, PodView, Taint};
use crate::{mutant::Mutant, names::Epoch, release::SavedNode};

/// Picket's own taint. Its value is the epoch that was fenced.
pub const FENCED: &str = "picket.dev/fenced";
/// Kubernetes looks only at this key when it detaches volumes, and at the effect when it evicts.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The value in Kubernetes' documentation, and so the one that tolerations name.
const SHUTDOWN: &str = "nodeshutdown";
/// An annotation with the effect of the out-of-service taint that Picket added. Any other is someone else's.
const OWNED: &str = "picket.dev/out-of-service";
/// An annotation that differs for each later round, and whenever a Node is kept after all, to shut out a late write.
const ROUND: &str = "picket.dev/round";
/// An annotation that differs for each boot, so that a lift changes the Node even when it finds no taint.
const LIFTED: &str = "picket.dev/lifted";

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";

impl NodeView {
    pub fn has_taint(&self, key: &str, effect: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key && taint.effect == effect)
    }

    /// Whether a lift would find a taint of Picket's, or the record of one.
    pub fn is_tainted_by_picket(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == FENCED) || self.annotations.contains_key(OWNED)
    }

    pub(super) fn is_marked(&self, epoch: Epoch) -> bool {
        self.taints.iter().any(|taint| taint.key == FENCED && taint.value == epoch.to_string())
    }

    pub(super) fn mark(&mut self, epoch: Epoch) {
        if !self.is_marked(epoch) {
            self.taints.retain(|taint| taint.key != FENCED);
            self.add(FENCED, &epoch.to_string(), NO_SCHEDULE);
        }
    }

    /// Pods are about to be made Terminating with no evidence, so the Node must not be out of service.
    pub(super) fn begin_round(&mut self, epoch: Epoch, round: u32) {
        self.mark(epoch);
        self.put_in_service();
        if round > 0 {
            self.annotations.insert(ROUND.into(), format!("epoch {epoch}, round {round}"));
        }
    }

    pub(super) fn keep(&mut self) {
        self.annotations.insert(ROUND.into(), format!("kept at version {}", self.version));
    }

    /// By Picket's own taint.
    pub(super) fn is_out_of_service(&self) -> bool {
        self.annotations.contains_key(OWNED)
    }

    /// Adds Picket's out-of-service taint, unless someone else's is there with the same effect.
    pub(super) fn take_out_of_service(&mut self) {
        if self.annotations.get(OWNED).is_some_and(|effect| effect != NO_SCHEDULE) {
            self.put_in_service();
        }
        if !self.has_taint(OUT_OF_SERVICE, NO_SCHEDULE) {
            self.add(OUT_OF_SERVICE, SHUTDOWN, NO_SCHEDULE);
            self.annotations.insert(OWNED.into(), NO_SCHEDULE.into());
        }
    }

    pub(super) fn lift(&mut self, epoch: Epoch, boot_id: &str) {
        self.put_in_service();
        self.taints.retain(|taint| taint.key != FENCED);
        self.annotations.remove(ROUND);
        self.annotations.insert(LIFTED.into(), format!("epoch {epoch}, boot {boot_id}"));
    }

    pub(super) fn save(&self) -> SavedNode {
        let mut annotations = self.annotations.clone();
        annotations.retain(|key, _| ![OWNED, ROUND, LIFTED].contains(&key.as_str()));
        SavedNode { uid: self.uid.clone(), boot_id: self.boot_id.clone(), labels: self.labels.clone(), annotations }
    }

    /// A kubelet registers only as it starts, so a Node that a later boot has taken over must stay.
    pub(super) fn is_as_saved(&self, saved: &SavedNode) -> bool {
        self.uid == saved.uid && self.boot_id == saved.boot_id
    }

    /// What the new Node says of itself is newer, and stays.
    pub(super) fn restore(&mut self, saved: &SavedNode) {
        for (now, before) in [(&mut self.labels, &saved.labels), (&mut self.annotations, &saved.annotations)] {
            for (key, value) in before {
                now.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
    }

    pub(super) fn put_in_service(&mut self) {
        if Mutant::LatePodsUnproved.is_on() && !self.ready {
            return;
        }
        if let Some(effect) = self.annotations.remove(OWNED) {
            self.taints
                .retain(|taint| taint.key != OUT_OF_SERVICE || taint.value != SHUTDOWN || taint.effect != effect);
        }
    }

    fn add(&mut self, key: &str, value: &str, effect: &str) {
        self.taints.push(Taint { key: key.into(), value: value.into(), effect: effect.into(), time_added: None });
    }
}

impl PodView {
    /// Whether to free it could put a second writer on another node.
    pub(super) fn could_move(&self) -> bool {
        !self.mirror && !self.daemon && !self.ended
    }

    /// A toleration keeps a pod from Picket's mark, but not from Kubernetes' collector once it is Terminating.
    pub(super) fn needs_evidence(&self) -> bool {
        self.could_move() && (self.terminating || !self.is_spared())
    }

    /// Like Kubernetes' eviction controller, this goes by the first toleration that matches.
    pub fn is_spared(&self) -> bool {
        let toleration = self.tolerations.iter().find(|toleration| {
            ["", OUT_OF_SERVICE].contains(&toleration.key.as_str())
                && ["", NO_EXECUTE].contains(&toleration.effect.as_str())
                && toleration.value.as_deref().is_none_or(|value| value == SHUTDOWN)
        });
        self.mirror || toleration.is_some_and(|toleration| !toleration.limited)
    }
}
