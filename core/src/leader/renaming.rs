//! A machine that was given a new name. Its old name falls silent, and the spec still gives that its power devices.

use std::collections::{BTreeMap, BTreeSet};

use super::{Leader, Nodes, View};
use crate::{names::Name, rules::Change, state::Node};

impl Leader {
    pub(super) fn find_renamed(&mut self, view: View, nodes: &Nodes) {
        let is_known = |(_, node): &(&Name, &Node)| !node.current.is_forgotten();
        let quiet = nodes.iter().copied().filter(is_known).filter(|(_, node)| view.is_quiet(&node.current));
        let machines: BTreeSet<&str> = quiet.map(|(_, node)| &*node.current.machine_id).collect();
        let names_of = |machine| {
            let named = self.agenda.names_of(machine).filter_map(|name| view.state.nodes.get_key_value(name));
            named.filter(is_known).collect::<Vec<_>>()
        };
        self.renamed.clear();
        for names in machines.into_iter().map(names_of).filter(|names| names.len() > 1) {
            let is_heard = |(_, node): &&(&Name, &Node)| node.current.is_live() && !view.is_quiet(&node.current);
            let heard: BTreeMap<&str, _> =
                names.iter().filter(is_heard).map(|named| (&*named.1.current.boot_id, *named)).collect();
            for (_, old) in names.iter().filter(|(_, node)| view.is_quiet(&node.current)) {
                // Boards share machine ids, so that alone is not enough.
                let rebooted = heard.values().next().filter(|(_, new)| names.len() == 2 && came_after_stop(new, old));
                let successor = heard.get(&*old.current.boot_id).or(rebooted);
                self.renamed.extend(successor.map(|(name, _)| (old.current.epoch, (*name).clone())));
            }
        }
    }

    pub(super) fn retire_old_name(&self, node: &Node) -> Option<Change> {
        let name = self.renamed.get(&node.current.epoch).filter(|_| node.current.is_live())?;
        Some(Change::Leave { why: format!("its machine now runs as {name}") })
    }
}

/// Whether a name is new since the old one's agent stopped, on hardware that nothing tells from the old one's.
fn came_after_stop(new: &Node, Node { current: old, .. }: &Node) -> bool {
    let is_new_name = new.earlier_boots.is_empty() && old.revision < new.current.epoch.0;
    old.stopped().is_some() && is_new_name && old.facts.identity == new.current.facts.identity
}
