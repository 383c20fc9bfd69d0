//! Keeping the log in step with the world: members, pauses, the clock, and each agent's terms.

use std::time::Duration;

use super::{Leader, View, panel};
use crate::{
    names::Name,
    state::{Change, Command, Node, Pause},
    terms::Mode,
};

/// While anything waits on the log's clock it is committed this often, which bounds what a change of leader loses.
const TICK: Duration = Duration::from_secs(30);

impl Leader {
    pub(super) fn look_after_cluster(&mut self, view: View) {
        if self.busy.contains_key(&None) {
            return;
        }
        let (state, clock) = (view.state, view.clock);
        let over = |pause: &Option<Pause>| pause.as_ref().is_some_and(|pause| pause.until <= clock);
        let waits = |node: &Node| {
            let graced = node.current.is_in_stop_grace(view.timing, state.clock);
            let counted = node.condemned_at.last().is_some_and(|&at| state.clock.since(at).as_secs() < 3600);
            graced || counted || node.pause.is_some()
        };
        let command = if !self.voters.is_empty() && self.voters != state.members {
            Command::Members(self.voters.clone())
        } else if over(&state.pause) {
            Command::Resume { node: None, by: None }
        } else if let Some((name, _)) = state.nodes.iter().find(|(_, node)| over(&node.pause)) {
            Command::Resume { node: Some(name.clone()), by: None }
        } else if let Some(panel) = self.review_panel(view) {
            Command::Panel(panel)
        } else if clock.since(state.clock) >= TICK && (state.pause.is_some() || state.nodes.values().any(waits)) {
            Command::Tick
        } else {
            return;
        };
        self.propose(view, vec![None], command);
    }

    /// Once a heartbeat is often enough, and choosing among thousands of nodes is not free.
    fn review_panel(&mut self, view: View) -> Option<Vec<Name>> {
        if view.now < self.panel_due {
            return None;
        }
        self.panel_due = view.now + view.timing.heartbeat;
        panel::choose(view)
    }

    /// Arming, clean stops, maintenance, new timings, a new panel and new coordinators all go through here.
    pub(super) fn keep_terms(&self, view: View, node: &Node) -> Option<Change> {
        let (state, it) = (view.state, &node.current);
        let heard = view.observer.heard(it.epoch).filter(|_| it.is_live())?;
        let report = heard.report().filter(|_| !heard.is_suspect(view.timing, view.now))?;
        if let Some(offer) = &it.offer {
            return report.acknowledgement.clone().filter(|it| it.serial == offer.serial).map(Change::Acknowledge);
        }
        if it.stopped.is_some() {
            // Only an agent that knows of its stop can take it back. An older report may merely predate it.
            return (!report.stopping && report.revision >= it.revision).then_some(Change::Start);
        }
        if let Some(facts) = report.facts.as_ref().filter(|facts| ***facts != it.facts) {
            return Some(Change::Facts(facts.clone()));
        }
        let mode = if report.stopping { Mode::Off } else { state.wanted_mode(node) };
        match state.next_terms(node, mode) {
            Some(terms) if terms.armed() && report.reaches != Some(state.directory_revision) => None,
            Some(terms) => Some(Change::Offer(terms)),
            None if report.stopping => Some(Change::Stop),
            None => (!it.settled).then_some(Change::Settle),
        }
    }
}
