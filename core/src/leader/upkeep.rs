//! Keeping the log in step with the world: members, the format, pauses, the clock, and each agent's terms.

use std::time::Duration;

use super::{Leader, Nodes, Topic, View, panel};
use crate::{
    message::{Member, Report},
    names::Name,
    rules::{Change, Command},
    state::{Node, Pause},
    terms::Mode,
};

/// While anything waits on the log's clock it is committed this often, which bounds what a change of leader loses.
const TICK: Duration = Duration::from_secs(30);

impl Leader {
    pub(super) fn look_after_cluster(&mut self, view: View, nodes: &Nodes) {
        if self.proposing.is_busy(&Topic::Cluster) {
            return;
        }
        let (state, clock) = (view.state, view.clock);
        let over = |pause: &Option<Pause>| pause.as_ref().is_some_and(|pause| pause.until <= clock);
        let waits = || state.cluster.pause.is_some() || nodes.iter().any(|(_, node)| waits_on_the_clock(view, node));
        let command = if !self.voters.is_empty() && self.voters != state.cluster.members {
            Command::Members(self.voters.clone())
        } else if let Some(upgrade) = self.upgrade(view) {
            upgrade
        } else if !state.cluster.kubernetes
            && state.cluster.format >= Command::UseKubernetes.format()
            && self.has_kubernetes(view)
        {
            Command::UseKubernetes
        } else if over(&state.cluster.pause) {
            Command::Resume { node: None, by: None }
        } else if let Some(&(name, _)) = nodes.iter().find(|(_, node)| over(&node.pause)) {
            Command::Resume { node: Some(name.clone()), by: None }
        } else if let Some(panel) = self.review_panel(view) {
            Command::Panel(panel)
        } else if clock.since(state.clock) >= TICK && waits() {
            Command::Tick
        } else {
            return;
        };
        self.propose(view, vec![Topic::Cluster], command);
    }

    /// To the latest format that every coordinator says, just now, that it speaks. A learner is sent the log too, and
    /// is not asked, so this waits until it votes or is removed.
    fn upgrade(&self, view: View) -> Option<Command> {
        let members = &view.state.cluster.members;
        if view.me.build.format <= view.state.cluster.format || self.has_learners {
            return None;
        }
        let speaks = |member: &Member| {
            let build = self.build_of(view.me, member.id).filter(|_| self.queries.answers(view, member));
            build.map(|build| build.format)
        };
        let format = members.iter().map(speaks).min()?.filter(|&format| format > view.state.cluster.format)?;
        Some(Command::Upgrade { format, able: members.iter().map(|member| member.id).collect() })
    }

    /// Once a heartbeat is often enough, and less often where there are thousands of nodes to choose from.
    fn review_panel(&mut self, view: View) -> Option<Vec<Name>> {
        if view.now < self.panel_due {
            return None;
        }
        self.panel_due = view.now + view.timing.heartbeat * (1 + view.state.nodes.len() as u32 / 1000);
        panel::choose(view)
    }
}

pub(super) fn waits_on_the_clock(view: View, node: &Node) -> bool {
    let clock = view.state.clock;
    let counted = node.condemned_at.last().is_some_and(|&at| clock.since(at).as_secs() < 3600);
    node.current.is_in_stop_grace(view.timing, clock) || counted || node.pause.is_some()
}

/// The newest report of a live incarnation that is heard.
fn report<'a>(view: View<'a>, node: &Node) -> Option<&'a Report> {
    let heard = view.observer.heard(node.current.epoch).filter(|_| node.current.is_live())?;
    heard.report().filter(|_| !heard.is_suspect(view.timing, view.now))
}

pub(super) fn record_test(view: View, node: &Node) -> Option<Change> {
    report(view, node)?.passed_test.filter(|&test| node.passed_test != Some(test)).map(Change::PassedTest)
}

/// Arming, clean stops, maintenance, new timings, a new panel and new coordinators all go through here.
pub(super) fn keep_terms(view: View, node: &Node, may_arm: bool) -> Option<Change> {
    let (state, current, report) = (view.state, &node.current, report(view, node)?);
    if let Some(offer) = &current.offer {
        let acknowledgement = report.acknowledgement.clone();
        return acknowledgement.filter(|acknowledged| acknowledged.serial == offer.serial).map(Change::Acknowledge);
    }
    if current.stopped().is_some() {
        // Only an agent that knows of its stop can take it back. An older report may merely predate it.
        return (!report.stopping && report.revision >= current.revision).then_some(Change::Start);
    }
    if let Some(facts) = report.facts.as_ref().filter(|facts| ***facts != current.facts) {
        return Some(Change::Facts(facts.clone()));
    }
    let mode = match state.wanted_mode(node) {
        _ if report.stopping => Mode::Off,
        Mode::Lease if !may_arm => Mode::Hang,
        mode => mode,
    };
    match state.next_terms(node, mode) {
        Some(terms) if terms.armed() && report.reaches != Some(state.cluster.directory_revision) => None,
        Some(terms) => Some(Change::Offer(terms)),
        None if report.stopping => Some(Change::Stop),
        None => (may_arm && !current.settled).then_some(Change::Settle),
    }
}
