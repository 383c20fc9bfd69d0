//! Whether to condemn: silent, off, unhealthy or requested; or which guard holds.

use std::time::Duration;

use super::{Leader, View};
use crate::{
    coordinator::Coordinator,
    names::Name,
    observer::Heard,
    state::{Census, Charge, Command, Guard, Incarnation, Node, Reason, Survey},
    time::{Instant, WallTime},
};

pub(super) enum Finding {
    Nothing,
    /// Not yet known. What was recorded stays.
    Open,
    Held(Guard),
    /// With the level that read off.
    Charged(Reason, Option<String>),
}

impl Leader {
    pub(super) fn decide(&mut self, view: View) {
        if view.observer.is_drowsy(view.timing, view.now) {
            return;
        }
        let (mut charges, mut holds) = (Vec::new(), Vec::new());
        let mut counted: Option<(Survey, Census)> = None;
        for (name, node) in view.state.nodes.iter().filter(|(_, node)| node.current.is_live()) {
            let it = &node.current;
            let Some(heard) = view.observer.heard(it.epoch) else { continue };
            let finding = match heard.is_suspect(view.timing, view.now) {
                _ if node.is_retired() => Finding::Nothing,
                true => self.weigh_silence(view, name, node, heard),
                false => self.weigh_health(view, name, node, heard),
            };
            if self.is_busy(name) {
                continue;
            }
            let guard = match finding {
                Finding::Open => continue,
                Finding::Nothing => None,
                Finding::Held(guard) => Some(guard),
                Finding::Charged(reason, level) => {
                    let (_, census) = counted.get_or_insert_with(|| {
                        let survey = self.survey(view);
                        let census = Census::take(view.state, &survey);
                        (survey, census)
                    });
                    // The log checks the guards again. Checking here keeps a held decision from filling it.
                    let guard = census.guard(view.state, name, node, &reason, view.clock);
                    if guard.is_none() {
                        census.take_out(view.state, name, node);
                        let (node, hearings) = (name.clone(), self.inquiries.hearings(view, it));
                        charges.push(Charge { node, epoch: it.epoch, reason, force: false, level, hearings });
                        continue;
                    }
                    guard
                }
            };
            if guard != it.held {
                holds.push((name.clone(), it.epoch, guard));
            }
        }
        if let Some((survey, _)) = counted.filter(|_| !charges.is_empty()) {
            let subjects = charges.iter().map(|charge| Some(charge.node.clone())).collect();
            self.propose(view, subjects, Command::Condemn { charges, survey });
        }
        if !holds.is_empty() {
            self.propose(view, holds.iter().map(|(name, ..)| Some(name.clone())).collect(), Command::Hold(holds));
        }
    }

    /// The command with which an operator or a remediation resource asks for the current incarnation to be fenced.
    /// `None` while this leader is too new to know which coordinators answer, or if there is no such node.
    pub fn request(&self, me: &Coordinator, name: &Name, by: String, force: bool, now: Instant) -> Option<Command> {
        let view = self.view(me, now, WallTime::default())?;
        if !force && self.began.is_some_and(|(_, at)| now.since(at) < view.timing.heartbeat) {
            return None;
        }
        let it = &me.state.nodes.get(name)?.current;
        let (reason, hearings) = (Reason::Requested { by }, self.inquiries.hearings(view, it));
        let charge = Charge { node: name.clone(), epoch: it.epoch, reason, force, level: None, hearings };
        Some(Command::Condemn { charges: vec![charge], survey: self.survey(view) })
    }

    /// Whether a coordinator or a witness heard this incarnation less than `span` before it was last asked.
    pub fn is_heard(&self, me: &Coordinator, it: &Incarnation, span: Duration, now: Instant) -> bool {
        let own = me.observer().silence(it.epoch, now).is_some_and(|silence| silence.ever && silence.plain < span);
        let hearings = self.view(me, now, WallTime::default()).map(|view| self.inquiries.hearings(view, it));
        own || hearings.iter().flatten().any(|hearing| hearing.ago.is_some_and(|ago| ago < span))
    }

    fn survey(&self, view: View) -> Survey {
        let mut survey = Survey::default();
        let expected = |(name, node): &(&Name, &Node)| {
            node.current.is_live() && !node.is_retired() && !self.is_excused(view, name, node)
        };
        for (name, node) in view.state.nodes.iter().filter(expected) {
            let epoch = node.current.epoch;
            match view.observer.heard(epoch).filter(|heard| !heard.is_suspect(view.timing, view.now)) {
                None => survey.suspects.push(epoch),
                Some(heard) if self.ailment(view, name, node, heard).is_some() => survey.failing.push(epoch),
                Some(_) => {}
            }
        }
        let answering = view.state.members.iter();
        let answering = answering.filter(|it| it.id == view.me.id || self.inquiries.answers(view, &it.name));
        survey.answering = answering.map(|member| member.id).collect();
        survey
    }

    /// What is failing on a node that heartbeats, and for how long.
    fn ailment(&self, view: View, name: &Name, node: &Node, heard: &Heard) -> Option<(String, Duration)> {
        let report = heard.report().filter(|report| report.gate_open && !report.stopping)?;
        let local = report.failing.as_ref().map(|failing| (failing.what.clone(), failing.lasted));
        let not_ready = self.kubernetes.not_ready_for(name, view.now).filter(|_| node.settings.checks.node_ready);
        let not_ready = not_ready
            .zip(heard.gate_open_since)
            .map(|(lasted, opened)| ("its Node is NotReady".to_owned(), lasted.min(view.now.since(opened))));
        local.into_iter().chain(not_ready).max_by_key(|(_, lasted)| *lasted)
    }

    fn weigh_health(&self, view: View, name: &Name, node: &Node, heard: &Heard) -> Finding {
        match self.ailment(view, name, node, heard) {
            Some((what, lasted)) if lasted >= view.timing.unhealthy_after && node.current.is_running() => {
                Finding::Charged(Reason::Unhealthy { what: format!("{what}, for {} s", lasted.as_secs()) }, None)
            }
            _ => Finding::Nothing,
        }
    }
}
