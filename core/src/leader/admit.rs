//! Admitting the agents that claim a name, and telling a machine's new boot from its clone.

use super::{Leader, Topic, View, lone_words, queries::Word};
use crate::{
    hearing::{self, LastHeard},
    names::Name,
    observer::Claimant,
    rules::{Change, Command, Culprit, Way},
    state::{Incarnation, Node, ReleaseStage},
};

impl Claimant {
    /// Whether it says that it is this machine, in another boot.
    pub(super) fn is_other_boot_of(&self, holder: &Incarnation) -> bool {
        self.claim.machine_id == holder.machine_id && self.claim.boot_id != holder.boot_id
    }
}

impl Leader {
    pub(super) fn admit(&mut self, view: View) {
        if view.state.cluster.members.is_empty() {
            return;
        }
        for (name, claimant) in view.observer.claimants(view.now) {
            if self.proposing.is_busy_with(name) {
                continue;
            }
            // An agent that is stopping needs no free name, unless it comes from a lost cluster: then it may be armed,
            // and has no other way to disarm.
            let stopping = claimant.report.stopping;
            let leaving = stopping && !claimant.moving;
            let holder_heard = match view.state.nodes.get(name) {
                None if leaving => continue,
                None => None,
                Some(node) if !self.outlived_power_actions(view, node, claimant) => continue,
                // With no Kubernetes its release is one entry away, and the new boot would cut that short.
                Some(node) if !self.has_kubernetes(view) && node.current.is_proved() && is_pending(node) => continue,
                Some(node) => match node.way_in(&claimant.claim, view.clock) {
                    Ok(Way::Vacant) if leaving => continue,
                    Ok(Way::Rejoin) if stopping && node.current.stopped().is_some() => continue,
                    Ok(Way::Vacant | Way::Rejoin) => None,
                    Ok(Way::Reboot) if ran_beside(view, &node.current, claimant) => continue,
                    Ok(Way::Reboot) => match self.silent_holder(view, &node.current) {
                        None => continue,
                        heard => heard,
                    },
                    Err(_) => continue,
                },
            };
            let claim = Box::new(claimant.claim.clone());
            let command = Command::Admit { node: name.clone(), claim, holder_heard, stopping };
            self.propose(view, vec![Topic::Node(name.clone())], command);
        }
    }

    /// A boot can claim its name and then be ended by a power command meant for the boot before. Admitting it would
    /// end the release, and leave the machine off.
    fn outlived_power_actions(&self, view: View, node: &Node, claimant: &Claimant) -> bool {
        let last = self.attempts.get(&node.current.epoch).and_then(|attempts| attempts.end_possible_at);
        // A leader that was stalled has not seen the last moments of a command that failed.
        let ends = node.actions.iter().filter(|action| action.switch.ends_a_boot());
        let ended = ends.map(|action| view.now.back(view.clock.since(action.until))).max();
        !node.was_told_to_end() || last.is_some() && claimant.echo > last.max(ended)
    }

    /// What the grantors say, once no answering one has heard the holder for `silence`. A coordinator must also have
    /// listened for that long. No grace, hold or guard applies.
    fn silent_holder(&mut self, view: View, holder: &Incarnation) -> Option<Vec<LastHeard>> {
        let own = view.observer.heard(holder.epoch)?;
        let allowance = own.allowance(view.timing);
        self.queries.ask_about(view, holder, view.now.since(own.at) >= allowance);
        let words = self.queries.words(view, holder);
        let listened =
            words.coordinators.iter().filter_map(|(_, word)| word.said()).all(|said| said.plain >= allowance);
        let heard = words.last_heard();
        let silent =
            listened && !words.all().any(Word::is_awaited) && hearing::require_silence(&heard, allowance).is_ok();
        silent.then_some(heard)
    }
}

/// Whether the machine's next boot has just begun to ask for the name. It is the proof once every coordinator has listened
/// for `silence`, and force would only strike a machine that is back.
pub(super) fn has_just_rebooted(view: View, name: &Name, node: &Node) -> bool {
    let is_recent = |claimant: &&Claimant| view.now.since(claimant.first_at) < lone_words::lifetime(view.timing);
    let mut claimants = view.observer.claimants_of(name, view.now).filter(is_recent);
    !node.cloned && claimants.any(|claimant| claimant.is_other_boot_of(&node.current))
}

fn is_pending(node: &Node) -> bool {
    node.current.release_stage() == Some(&ReleaseStage::Pending)
}

/// Whether the claimant ran after the holder's admission, and the holder after the claim. No one machine does that.
fn ran_beside(view: View, holder: &Incarnation, claimant: &Claimant) -> bool {
    let holder_ran = view.observer.heard(holder.epoch).and_then(|heard| heard.echo);
    claimant.is_other_boot_of(holder)
        && claimant.claim.replaces == Some(holder.epoch)
        && holder_ran > Some(claimant.first_at)
}

pub(super) fn find_clone(view: View, name: &Name, node: &Node) -> Option<Change> {
    let mut claimants = view.observer.claimants_of(name, view.now);
    let found = !node.cloned && claimants.any(|claimant| ran_beside(view, &node.current, claimant));
    found.then_some(Change::Distrust(Culprit::MachineId))
}
