//! What a node that is not admitted waits for, in words.

use super::Leader;
use crate::{
    coordinator::Coordinator,
    names::Name,
    proof::lease,
    state::{LatePods, Life, Node, ReleaseStage},
    terms::GrantorId,
    time::{Instant, WallTime},
};

impl Leader {
    /// What is in the way of this node's fence or release, if this leader knows of anything.
    pub fn obstacle(&self, me: &Coordinator, name: &Name, node: &Node, now: Instant) -> Option<String> {
        if self.is_sparing(&node.current) {
            return Some(format!(
                "it may be booting, so it is not switched off within its grace; `picket fence {name}` does not wait"
            ));
        }
        if !me.has_kubeconfig && me.state.cluster.kubernetes && node.release_step().is_some() {
            return Some("the leader has no kubeconfig, and no coordinator that has one reaches Kubernetes; give each one --kubeconfig".into());
        }
        let booting = self.attempts.get(&node.current.epoch).is_some_and(|attempts| attempts.awaits_restart);
        let rest = if booting { "; it may have been restarted, so it gets time to boot" } else { "" };
        let device = self.devices.obstacle(node).map(|why| why + rest);
        let of_proofs: Vec<_> = device.into_iter().chain(self.lease_obstacle(me, name, node, now)).collect();
        self.releases
            .obstacle(name)
            .or((node.current.awaits_proof() && !of_proofs.is_empty()).then(|| of_proofs.join("; ")))
    }

    fn lease_obstacle(&self, me: &Coordinator, name: &Name, node: &Node, now: Instant) -> Option<String> {
        let (view, current) = (self.view(me, now, WallTime::default())?, &node.current);
        if !current.awaits_proof() || !node.may_have_lease_proof() {
            return None;
        }
        let may_revoke = |grantor: &GrantorId| {
            self.queries.revocations(current.epoch).is_some_and(|revoked| revoked.contains_key(grantor))
                || self.may_revoke(view, grantor)
        };
        if lease::stopped_by(current.in_force(), |grantor| may_revoke(grantor).then_some(now)).is_some() {
            return None;
        }
        let named = |grantor: GrantorId| match grantor {
            GrantorId::Coordinator(id) => {
                me.state.cluster.member(id).map_or(id.to_string(), |member| member.name.to_string())
            }
            GrantorId::Witness(name) => name.to_string(),
        };
        let missing: Vec<_> =
            current.terms.sets().flatten().filter(|grantor| !may_revoke(grantor)).map(named).collect();
        Some(format!(
            "a lease proof needs a majority of its coordinators and of its witnesses, and {} do not answer; start them, \
             or switch it off and run `picket confirm {name}`",
            missing.join(", ")
        ))
    }
}

impl Node {
    /// What comes next if nothing is in the way. `None` while it is admitted.
    pub fn awaited(&self, name: &Name) -> Option<String> {
        let current = &self.current;
        let fence = match &current.life {
            Life::Admitted(_) | Life::Forgotten => return None,
            Life::Condemned(_) => {
                let proof = match (self.settings.fence.is_empty(), self.may_have_lease_proof()) {
                    (false, true) => "its power to read off, or its lease to run out",
                    (false, false) => "its power to read off",
                    (true, true) => "its lease to run out, and its watchdog to fire",
                    (true, false) => "a new boot, or an operator's word",
                };
                return Some(proof.into());
            }
            Life::Fenced(fence) => fence,
        };
        Some(match &fence.release {
            ReleaseStage::Pending | ReleaseStage::Released { late_pods: LatePods::Pending, .. } => {
                "its pods to be marked".into()
            }
            stage if stage.is_removing() => "its pods to be removed".into(),
            _ if self.is_retired() || fence.replaced => "a new machine to ask for its name".into(),
            _ if self.settings.fence.is_empty() => "someone to start it again".into(),
            _ if current.power_on.is_some() => "its power to come on".into(),
            _ => format!("a new boot; if it is off, `picket power-on {name}` starts it"),
        })
    }
}
