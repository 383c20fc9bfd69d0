//! Admitting the agents that claim a name, and the reboot proof.

use super::{Leader, View, inquiries::Word};
use crate::{
    observer::Claimant,
    release::Step,
    state::{Command, Node, Way},
};

impl Leader {
    pub(super) fn admit(&mut self, view: View) {
        if view.state.members.is_empty() {
            return;
        }
        for (name, claimant) in view.observer.claimants(view.now) {
            if self.is_busy(name) {
                continue;
            }
            // An agent that is stopping needs no free name, unless it comes from a lost cluster: then it may be armed,
            // and has no other way to disarm.
            let stopping = claimant.report.stopping;
            let leaving = stopping && !claimant.moving;
            let rebooted = match view.state.nodes.get(name) {
                None if leaving => continue,
                None => false,
                Some(node) if !self.outlived_power_actions(node, claimant) => continue,
                // With no Kubernetes its release is one entry away, and the new boot would cut that short.
                Some(node) if !self.setup.kubernetes && matches!(node.release_step(), Some(Step::Mark { .. })) => {
                    continue;
                }
                Some(node) => match node.way_in(&claimant.claim, view.clock) {
                    Ok(Way::Vacant) if leaving => continue,
                    Ok(Way::Rejoin) if stopping && node.current.stopped.is_some() => continue,
                    Ok(Way::Vacant | Way::Rejoin) => false,
                    Ok(Way::Reboot) if self.holder_is_silent(view, node) => true,
                    _ => continue,
                },
            };
            let claim = Box::new(claimant.claim.clone());
            self.propose(
                view,
                vec![Some(name.clone())],
                Command::Admit { node: name.clone(), claim, rebooted, stopping },
            );
        }
    }

    /// A boot can claim its name and then be ended by a power command meant for the boot before. Admitting it would
    /// end the release, and leave the machine off.
    fn outlived_power_actions(&self, node: &Node, claimant: &Claimant) -> bool {
        let last = self.attempts.get(&node.current.epoch).and_then(|attempts| attempts.off_possible_at);
        node.current.switched_off.is_empty() || last.is_some_and(|last| claimant.echo > Some(last))
    }

    /// Two machines with one identity must not prove each other dead, so no answering coordinator may have heard the
    /// holder for `silence`. No grace, hold or guard applies.
    fn holder_is_silent(&mut self, view: View, node: &Node) -> bool {
        let epoch = node.current.epoch;
        let Some(heard) = view.observer.heard(epoch) else { return false };
        let allowance = heard.allowance(view.timing);
        self.inquiries.ask_about(epoch, Vec::new(), view.now.since(heard.at) >= allowance);
        self.inquiries.coordinators(view, epoch).into_iter().all(|(_, word)| match word {
            Word::Awaited => false,
            Word::Absent => true,
            Word::Said(silence) => silence.plain >= allowance,
        })
    }
}
