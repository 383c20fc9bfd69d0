//! One node's part of `picket status`.

use std::collections::BTreeMap;

use picket_core::{
    coordinator::Coordinator,
    leader::Leader,
    names::Name,
    proof::{Unproved, power::Untrusted},
    rules::Refusal,
    state::{Guard, Incarnation, Node, Pause, Phase, ReleaseStage},
    time::{Instant, LogTime, WallTime},
};
use picket_spec::{Level, LevelId};

use super::{
    seconds,
    status::{DeviceStatus, NodeStatus, PauseStatus},
    timestamp,
    timings::NodeTimings,
    word,
};
use crate::device_checks::Finding;

/// What is needed to describe any node.
pub(super) struct Viewpoint<'a> {
    pub me: &'a Coordinator,
    pub leader: Option<&'a Leader>,
    pub findings: &'a BTreeMap<(Name, LevelId), Finding>,
    pub now: Instant,
}

impl Viewpoint<'_> {
    pub fn clock(&self) -> LogTime {
        self.leader.and_then(|leader| leader.clock(self.now)).unwrap_or(self.me.state.clock)
    }

    pub fn pause(&self, pause: &Option<Pause>) -> Option<PauseStatus> {
        let Pause { until, by } = pause.as_ref()?;
        Some(PauseStatus { by: by.clone(), seconds_left: until.since(self.clock()).as_secs() })
    }

    pub fn node(&self, name: &Name, node: &Node) -> NodeStatus {
        let (state, current) = (&self.me.state, &node.current);
        let heard = self.me.observer().heard(current.epoch);
        let suspect = current.is_running() && heard.is_none_or(|heard| heard.is_suspect(&state.spec.timing, self.now));
        let silence = self.me.observer().silence(current.epoch, self.now).filter(|silence| silence.ever);
        let report = heard.and_then(|heard| heard.report());
        let failing = report.filter(|_| current.is_running() && !suspect).and_then(|report| report.failing.as_ref());
        let devices: Vec<_> = node.settings.fence.iter().map(|level| self.device(name, node, level)).collect();
        let works = |device: &DeviceStatus| device.seen_on && device.fault().is_none();
        let proofs = [("power", devices.iter().any(works)), ("lease", node.may_have_lease_proof())];
        let has_final_terms = current.settled && state.next_terms(node, state.wanted_mode(node)).is_none();
        let obstacle = self.obstacle(name, node);
        NodeStatus {
            name: name.clone(),
            state: current.phase(),
            since: Some(timestamp(since(current))),
            epoch: current.epoch.0,
            machine_id: current.machine_id.clone(),
            boot_id: current.boot_id.clone(),
            admitted_at: timestamp(current.admitted_at),
            version: current.facts.version.clone(),
            format: report.map(|report| report.format.0),
            zone: node.zone().map(String::from),
            control_plane: node.is_control_plane(),
            witness: state.cluster.panel.contains(name),
            suspect,
            last_heard_seconds: silence.map(|silence| seconds(silence.plain)),
            failing: failing.map(|failing| failing.what.clone()),
            stopped: current.stopped().is_some(),
            retired: node.is_retired(),
            pause: self.pause(&node.pause),
            watchdog: current.terms.mode,
            offered: current.offer.as_ref().map(|offer| offer.mode),
            settled: current.offer.is_none() && (!current.is_running() || has_final_terms),
            watchdog_problem: self.watchdog_problem(node),
            boot_gate: current.facts.gate_timeout.is_some(),
            proofs: proofs.into_iter().filter(|(_, ready)| *ready).map(|(proof, _)| proof.into()).collect(),
            timings: Some(NodeTimings::of(state, node)),
            devices,
            cloned: node.cloned,
            shared_identities: node.shared_identifiers.iter().cloned().collect(),
            guard: current.held().or(current.is_left_off().then_some(Guard::MaxPerHour)).map(Into::into),
            refused: current.admitted().and_then(|admitted| admitted.refused).map(Into::into),
            reason: current.condemnation().map(|condemnation| condemnation.reason.name().into()),
            proof: current.fence().map(|fence| fence.proof.name().into()),
            halted: node.incarnations().any(Incarnation::is_halted),
            lacks_evidence: self.leader.is_some_and(|leader| leader.lacks_evidence(name)),
            left_off: current.is_left_off(),
            stuck: obstacle.is_some(),
            waiting_for: obstacle.or_else(|| node.awaited(name)),
        }
    }

    fn device(&self, name: &Name, node: &Node, level: &Level) -> DeviceStatus {
        let id = level.id();
        let finding = self.findings.get(&(name.clone(), id.clone()));
        DeviceStatus {
            device: level.to_string(),
            seen_on: node.current.seen_on.contains_key(&id),
            distrusted: node.distrusted.contains(&id),
            shared: matches!(node.trust(&id), Err(Untrusted::Shared(_))),
            health: finding.map(|finding| word(&finding.health)),
            detail: finding.and_then(|finding| finding.detail.clone()),
        }
    }

    fn watchdog_problem(&self, node: &Node) -> Option<String> {
        let facts = &node.current.facts;
        let failure = self.me.state.watchdog_failure(&node.current).map(String::from);
        let distrust = || node.watchdog_distrusted.then(|| Unproved::WatchdogDistrusted.to_string());
        failure.or_else(|| facts.watchdog_problem.clone()).or_else(|| facts.cannot_arm.clone()).or_else(distrust)
    }

    fn obstacle(&self, name: &Name, node: &Node) -> Option<String> {
        let is_distrusted = |level: &Level| node.distrusted.contains(&level.id());
        let has_no_device = node.settings.fence.iter().all(is_distrusted);
        if node.incarnations().any(Incarnation::is_halted) {
            Some(Refusal::Halted.to_string())
        } else if node.current.awaits_proof() && !node.may_have_lease_proof() && has_no_device {
            let device = if node.settings.fence.is_empty() { "no power device" } else { "no trusted power device" };
            Some(format!(
                "it has {device} and is not armed; reboot it, or switch it off and run `picket confirm {name}`"
            ))
        } else {
            self.leader.and_then(|leader| leader.obstacle(self.me, name, node, self.now))
        }
    }
}

/// When it came to its present phase. The start of a removal is not recorded, so that counts from the proof.
fn since(incarnation: &Incarnation) -> WallTime {
    let at = match incarnation.phase() {
        Phase::Admitted => None,
        Phase::Condemned => incarnation.condemnation().map(|condemnation| condemnation.at),
        Phase::Fenced | Phase::Releasing => incarnation.fence().map(|fence| fence.at),
        Phase::Released => incarnation.release_stage().and_then(ReleaseStage::released_at),
    };
    at.unwrap_or(incarnation.admitted_at)
}
