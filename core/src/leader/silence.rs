//! What to make of a node that has missed its heartbeats: it is off, it is silent, or it is too soon to say.

use std::time::Duration;

use picket_spec::LevelId;

use super::{
    Leader, View,
    admit::has_just_rebooted,
    decide::Finding,
    grace::Absence,
    prove::{Await, Heartbeats},
    queries::Word,
};
use crate::{
    message::{Peer, Silence},
    names::Name,
    observer::Heard,
    proof::power,
    state::{Guard, Node, Reason},
    terms::{blocking, majority},
    time::Instant,
    version::Format,
};

impl Leader {
    /// Whether a clean stop explains why this node is not heard.
    pub(super) fn is_excused(&self, view: View, name: &Name, node: &Node) -> bool {
        let may_be_absent = node.current.stopped().is_some() || view.is_quiet(&node.current);
        may_be_absent
            && matches!(self.absence(view, name, node), Absence::Announced(ago)
                if ago < view.timing.stop_grace || self.may_merely_lack_its_agent(view, name, node))
    }

    /// A failed upgrade or a careless uninstall stops every agent, on machines that go on working. So after a clean stop
    /// silence is not enough, where there is a second opinion to be had.
    fn may_merely_lack_its_agent(&self, view: View, name: &Name, node: &Node) -> bool {
        let is_missed = self.kubernetes.not_ready_for(name, view.now) >= Some(view.timing.unhealthy_after);
        self.has_kubernetes(view) && !is_missed && !self.node_is_anothers(view, name, node)
    }

    /// Whether the kubelet that reports is that of another machine, which is asking for the name.
    fn node_is_anothers(&self, view: View, name: &Name, node: &Node) -> bool {
        let mut claims = view.observer.claimants_of(name, view.now).map(|claimant| &claimant.claim);
        claims.any(|claim| {
            claim.machine_id != node.current.machine_id && self.kubernetes.shows_boot(name, &claim.boot_id)
        })
    }

    fn condemn_as_off(&mut self, view: View, node: &Node, (level, at): (LevelId, Instant)) -> Option<Finding> {
        let Heartbeats::Stopped(heard) = self.heartbeats(view, &node.current, at, Await::Majorities) else {
            return None;
        };
        let grounds = power::Grounds { level, read_ago: Some(view.now.since(at)), heard };
        Some(Finding::Condemn(Reason::Off, Some(grounds)))
    }

    /// Within `stopGrace`. A machine that was switched off alone leaves its pods stuck, and to free them takes no force.
    fn check_shutdown(&mut self, view: View, name: &Name, node: &Node, heard: &Heard) -> Option<Finding> {
        // Format 1's own rules hold every stopped node for the whole grace.
        if self.graces.site_is_down(view.now) || view.state.cluster.format == Format::FIRST {
            return None;
        }
        let read_off = self.stays_off(view, name, node, heard)?;
        self.queries.ask_about(view, &node.current, false);
        self.condemn_as_off(view, node, read_off)
    }

    pub(super) fn check_silence(&mut self, view: View, name: &Name, node: &Node, heard: &Heard) -> Finding {
        let incarnation = &node.current;
        let Some(own) = view.observer.silence(incarnation.epoch, view.now) else { return Finding::Open };
        let allowance = heard.allowance(view.timing).max(view.state.silence_of(node));
        let held = |guard| if own.plain >= allowance { Finding::Held(guard) } else { Finding::Open };
        if incarnation.is_in_stop_grace(view.timing, view.clock) {
            return self.check_shutdown(view, name, node, heard).unwrap_or(held(Guard::StopGrace));
        }

        let words: Vec<_> =
            self.queries.coordinators(view, incarnation.epoch).into_iter().map(|(_, word)| word).collect();
        let known = words.iter().any(|word| word.said().is_some_and(|silence| silence.ever));
        let absence = self.absence(view, name, node);
        // A kubelet that still reports shows that only the agent is missing.
        let still_works = self.kubernetes.is_ready(name, view.now) && !self.node_is_anothers(view, name, node);
        let is_spared = absence == Absence::Shared
            && !view.timing.start_grace.is_zero()
            && (!self.has_had_its_grace(view, incarnation.epoch) || still_works);
        // A lease proof cannot complete sooner for an earlier condemnation, so a node that is to get no other proof gets
        // every chance to come back.
        let by_lease = node.may_have_lease_proof() && (is_spared || !node.has_trusted_level());
        let needed = if by_lease { allowance.max(incarnation.terms.lapse()) } else { allowance };
        let ripe = own.counted >= needed;
        // A power cut is proved within moments of this first question, and waits for its answers.
        let unasked = words.iter().any(|word| word.is_awaited()) && !view.observer.mass_silence();
        self.queries.ask_about(view, incarnation, unasked || ripe && incarnation.held().is_none());

        match absence {
            Absence::Announced(ago) if ago < view.timing.stop_grace => {
                return self.check_shutdown(view, name, node, heard).unwrap_or(held(Guard::StopGrace));
            }
            Absence::Announced(_) if self.graces.site_is_down(view.now) => {
                let may_run = self.may_merely_lack_its_agent(view, name, node);
                return held(if may_run { Guard::StopGrace } else { Guard::MaxUnhealthy });
            }
            _ => {}
        }
        if (known || own.plain >= allowance)
            && let Some(read_off) = self.reads_off(view, name, node, heard)
            && let Some(finding) = self.condemn_as_off(view, node, read_off)
        {
            return finding;
        }
        if matches!(absence, Absence::Announced(_))
            && (self.awaits_restart(view) || self.may_merely_lack_its_agent(view, name, node))
        {
            return held(Guard::StopGrace);
        }

        if has_just_rebooted(view, name, node) {
            return Finding::Open;
        }

        // A mass silence stops every count, the others' perhaps just short of this leader's.
        let wait = || match (view.observer.mass_silence(), is_spared) {
            (true, _) => held(Guard::MassSilence),
            (false, true) => held(Guard::StartGrace),
            (false, false) => Finding::Open,
        };
        let agree = words.iter().filter_map(|word| word.said()).filter(|silence| silence.counted >= needed).count();
        // Within its grace it is condemned only once its own watchdog must have ended that boot.
        if !ripe || agree < majority(words.len()) || is_spared && !(known && by_lease) {
            return wait();
        }
        let panels = incarnation.in_force().map(|terms| &terms.witnesses).chain([&view.state.cluster.panel]);
        let word = |name: &Name| self.queries.word(view, &Peer::Witness(name.clone()), incarnation.epoch);
        let mut stances = panels.filter(|panel| !panel.is_empty()).map(|panel| {
            let words: Vec<_> = panel.iter().map(word).collect();
            Stance::of(&words, if is_spared { needed } else { allowance })
        });
        let objection = stances.find_map(|stance| match stance {
            Stance::Agrees => None,
            Stance::Hears => Some(Finding::Held(Guard::Witnesses)),
            _ if is_spared => Some(wait()),
            Stance::Undecided => Some(Finding::Open),
            // The coordinators may be the ones cut off, which takes two heartbeats to show as a mass silence.
            Stance::OutOfReach => (own.counted < needed + view.timing.heartbeat * 2).then(wait),
        });
        objection.unwrap_or(Finding::Condemn(Reason::Silent, None))
    }
}

/// What one panel says of a suspect.
enum Stance {
    /// A blocking set has heard it lately.
    Hears,
    /// A blocking set has heard it within its allowance, or may yet say so.
    Undecided,
    /// Those that do not answer could make up such a set.
    OutOfReach,
    /// A majority has not heard it either.
    Agrees,
}

impl Stance {
    fn of(words: &[Word], allowance: Duration) -> Self {
        let within = |span| {
            let heard = move |silence: Silence| silence.ever && silence.plain < span;
            words.iter().filter(|word| word.said().is_some_and(heard)).count()
        };
        let awaited = words.iter().filter(|word| word.is_awaited()).count();
        let absent = words.iter().filter(|word| matches!(word, Word::Absent)).count();
        let needed = blocking(words.len());
        // A witness that heard the last heartbeat a moment after the coordinators did is no reason to name a guard.
        if within(allowance / 2) >= needed {
            Self::Hears
        } else if within(allowance) + awaited >= needed {
            Self::Undecided
        } else if within(allowance) + awaited + absent >= needed {
            Self::OutOfReach
        } else {
            Self::Agrees
        }
    }
}
