//! Whether to condemn: silent, off, unhealthy or requested; or which guard holds.

use std::time::Duration;

use super::{
    Leader, View,
    inquiries::{Word, witnesses_of},
};
use crate::{
    coordinator::Coordinator,
    message::{Peer, Silence},
    names::Name,
    observer::Heard,
    state::{Census, Charge, Command, Guard, Incarnation, Node, Reason, Survey},
    terms::{blocking, majority},
    time::{Instant, WallTime},
};

enum Finding {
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

    /// A failed upgrade or a careless uninstall stops every agent, on machines that go on working. So after a clean stop
    /// silence is not enough, where there is a second opinion to be had.
    fn may_merely_lack_its_agent(&self, view: View, name: &Name, node: &Node) -> bool {
        let stopped = node.current.stopped.is_some();
        let missed = || self.kubernetes.not_ready_for(name, view.now) >= Some(view.timing.unhealthy_after);
        stopped && self.setup.kubernetes && !missed()
    }

    fn survey(&self, view: View) -> Survey {
        let mut survey = Survey::default();
        let expected = |(name, node): &(&Name, &Node)| {
            let overdue = node.current.stopped.is_none_or(|at| view.clock >= at + view.timing.stop_grace);
            node.current.is_live() && !node.is_retired() && overdue && !self.may_merely_lack_its_agent(view, name, node)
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

    fn weigh_silence(&mut self, view: View, name: &Name, node: &Node, heard: &Heard) -> Finding {
        let it = &node.current;
        let Some(own) = view.observer.silence(it.epoch, view.now) else { return Finding::Open };
        let allowance = heard.allowance(view.timing);
        let overdue = own.plain >= allowance;
        let held = |guard| if overdue { Finding::Held(guard) } else { Finding::Open };
        // An agent that started and stopped again may have had no second stop recorded.
        let lately = own.ever && own.plain < view.timing.stop_grace;
        if it.stopped.is_some_and(|at| lately || view.clock < at + view.timing.stop_grace) {
            return held(Guard::StopGrace);
        }

        let words: Vec<_> = self.inquiries.coordinators(view, it.epoch).into_iter().map(|(_, word)| word).collect();
        let known = words.iter().any(|word| word.said().is_some_and(|silence| silence.ever));
        // A lease proof cannot complete sooner for an earlier condemnation, so a node with no other proof gets every
        // chance to come back.
        let only_lease = it.is_armed() && !node.has_trusted_level();
        let needed = match (known, only_lease) {
            (false, _) => allowance.max(view.timing.start_grace),
            (true, true) => allowance.max(it.terms.lease + it.terms.watchdog),
            (true, false) => allowance,
        };
        let ripe = own.counted >= needed;
        self.inquiries.ask_about(it.epoch, witnesses_of(view.state, it), ripe && it.held.is_none());

        if (known || ripe)
            && let Some(level) = self.reads_off(view, name, node, heard)
        {
            return Finding::Charged(Reason::Off, Some(level));
        }
        if self.may_merely_lack_its_agent(view, name, node) {
            return held(Guard::StopGrace);
        }
        if !ripe {
            return match (view.observer.mass_silence(), known) {
                (true, _) => held(Guard::MassSilence),
                (_, false) => held(Guard::StartGrace),
                _ => Finding::Open,
            };
        }
        let agree = words.iter().filter_map(|word| word.said()).filter(|silence| silence.counted >= needed).count();
        // A mass silence may have stopped the others' counts just short of this leader's.
        let wait = || if view.observer.mass_silence() { Finding::Held(Guard::MassSilence) } else { Finding::Open };
        if agree < majority(words.len()) {
            return wait();
        }
        let panels = it.in_force().map(|terms| &terms.witnesses).chain([&view.state.panel]);
        let objection = panels.filter(|panel| !panel.is_empty()).find_map(|panel| {
            let word = |name: &Name| self.inquiries.word(view, &Peer::Witness(name.clone()), it.epoch);
            let words: Vec<_> = panel.iter().map(word).collect();
            // If no witness answers, the coordinators may be the ones cut off. That takes two heartbeats to show.
            let unanswered = words.iter().all(|word| matches!(word, Word::Absent));
            let early = own.counted < needed + view.timing.heartbeat * 2;
            objection(&words, allowance).or((unanswered && early).then(wait))
        });
        objection.unwrap_or(Finding::Charged(Reason::Silent, None))
    }
}

/// Whether a blocking set of a panel has heard the suspect, or may yet say so.
fn objection(words: &[Word], allowance: Duration) -> Option<Finding> {
    let within = |span| {
        let heard = move |silence: Silence| silence.ever && silence.plain < span;
        words.iter().filter(|word| word.said().is_some_and(heard)).count()
    };
    let awaited = words.iter().filter(|word| matches!(word, Word::Awaited)).count();
    let needed = blocking(words.len());
    // A witness that heard the last heartbeat a moment after the coordinators did is no reason to name a guard.
    if within(allowance / 2) >= needed {
        Some(Finding::Held(Guard::Witnesses))
    } else {
        (within(allowance) + awaited >= needed).then_some(Finding::Open)
    }
}
