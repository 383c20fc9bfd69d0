//! Whether to condemn a node as silent, off or unhealthy; or which guard holds.

use super::{Leader, Nodes, Topic, View};
use crate::{
    names::{Epoch, Name},
    proof::power,
    rules::{Command, CondemnRequest, GuardInputs, HealthSummary},
    state::{Guard, Node, Reason},
};

/// An entry holds the whole record of each node that a command is about.
const NODES_IN_A_COMMAND: usize = 64;

pub(super) enum Finding {
    Nothing,
    /// Not yet known. What was recorded stays.
    Open,
    Held(Guard),
    Condemn(Reason, Option<power::Grounds>),
}

impl Leader {
    pub(super) fn decide(&mut self, view: View, nodes: &Nodes) {
        if view.observer.was_stalled(view.timing, view.now) {
            return;
        }
        self.follow_absences(view, nodes);
        self.follow_failures(view, nodes);
        self.find_renamed(view, nodes);
        let (mut requests, mut holds) = (Vec::new(), Vec::<(Name, Epoch, Option<Guard>)>::new());
        let mut counted: Option<(HealthSummary, GuardInputs)> = None;
        for &(name, node) in nodes.iter().filter(|(_, node)| node.current.is_live()) {
            let epoch = node.current.epoch;
            let Some(heard) = view.observer.heard(epoch) else { continue };
            let finding = match heard.is_suspect(view.timing, view.now) {
                _ if node.is_retired() || self.renamed.contains_key(&epoch) => Finding::Nothing,
                true => self.check_silence(view, name, node, heard),
                false => self.check_health(view, name, node, heard),
            };
            if self.proposing.is_busy_with(name) {
                continue;
            }
            let guard = match finding {
                Finding::Open => continue,
                Finding::Nothing => None,
                Finding::Held(guard) => Some(guard),
                Finding::Condemn(reason, read_off) => {
                    let (_, inputs) = counted.get_or_insert_with(|| {
                        let health = self.health(view);
                        let inputs = GuardInputs::count(view.state, &health);
                        (health, inputs)
                    });
                    // The rules check the guards again. Checking here keeps a held decision from being asked for ever.
                    let guard = inputs.guard(view.state, name, node, &reason, view.clock);
                    if guard.is_none() {
                        inputs.take_out(view.state, name, node);
                        let heard = self.queries.words(view, &node.current).last_heard();
                        requests.push(CondemnRequest {
                            node: name.clone(),
                            epoch,
                            reason,
                            force: false,
                            read_off,
                            heard,
                        });
                        continue;
                    }
                    guard
                }
            };
            if guard != node.current.held() {
                holds.push((name.clone(), epoch, guard));
            }
        }
        if let Some((health, _)) = counted {
            for requests in requests.chunks(NODES_IN_A_COMMAND) {
                let topics = requests.iter().map(|request| Topic::Node(request.node.clone())).collect();
                self.propose(view, topics, Command::Condemn { requests: requests.into(), health: health.clone() });
            }
        }
        for holds in holds.chunks(NODES_IN_A_COMMAND) {
            let topics = holds.iter().map(|(name, ..)| Topic::Node(name.clone())).collect();
            self.propose(view, topics, Command::Hold(holds.into()));
        }
    }

    pub(super) fn health(&self, view: View) -> HealthSummary {
        let mut health = HealthSummary::default();
        let expected = |(name, node): &(&Name, &Node)| {
            node.current.is_live() && !node.is_retired() && !self.is_excused(view, name, node)
        };
        for (_, node) in view.state.nodes.iter().filter(expected) {
            let epoch = node.current.epoch;
            if view.is_quiet(&node.current) {
                health.suspects.push(epoch);
            } else if self.failures.contains(epoch) {
                health.failing.push(epoch);
            }
        }
        let answering = view.state.cluster.members.iter().filter(|member| self.queries.answers(view, member));
        health.answering = answering.map(|member| member.id).collect();
        health
    }
}
