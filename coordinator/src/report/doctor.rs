//! `picket doctor`: what would stop a fence today.

mod advice;
mod outlook;

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use picket_core::{message::Peer, names::Name, state::Phase, time::WallTime};
use picket_proto::{
    clock,
    v1::{self, admin_client::AdminClient},
};
use picket_spec::ReleaseMode;
use serde::{Deserialize, Serialize};

use super::{
    forced_detach,
    forecast::{Forecast, forecasts},
    status::{CoordinatorStatus, NodeStatus, Status, status},
    timestamp,
    timings::NodeTimings,
};
use crate::{
    device_checks::{DeviceChecks, Finding, Health},
    engine::Engine,
};

const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 86_400);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    /// Worst first.
    pub findings: Vec<Remark>,
    /// Of each node that is admitted.
    #[serde(default)]
    pub timings: BTreeMap<Name, NodeTimings>,
    /// Empty without a quorum.
    #[serde(default)]
    pub forecasts: Vec<Forecast>,
    #[serde(default)]
    pub advice: Vec<advice::Advice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// It would stop a fence or a release, or allow a second writer.
    Problem,
    /// It costs a safeguard, or will become a problem.
    Warning,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub severity: Severity,
    /// Stable, for programs.
    pub code: String,
    /// A node's or a coordinator's name. Absent for the whole cluster.
    pub subject: Option<Name>,
    pub message: String,
}

/// What only one coordinator knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Local {
    /// That of its data directory. Absent from 0.1.0.
    pub id: Option<String>,
    pub devices: Vec<Finding>,
    pub kubernetes: bool,
    /// Milliseconds since 1970.
    pub certificate_expires: u64,
    /// Why it has left Raft.
    pub fatal: Option<String>,
}

pub fn local(engine: &Engine, device_checks: &DeviceChecks) -> Local {
    Local {
        id: Some(engine.raft().id().to_string()),
        devices: device_checks.findings(),
        kubernetes: engine.has_kubernetes(),
        certificate_expires: clock::wall(engine.credentials().expires()).0,
        fatal: engine.raft().watch().borrow().fatal.clone(),
    }
}

/// It fails only for a name in `what_if` that cannot die.
pub async fn diagnose(
    engine: &Engine,
    device_checks: &DeviceChecks,
    confirmed: bool,
    what_if: &[String],
) -> Result<Diagnosis, String> {
    let forecasts = if confirmed { forecasts(engine, what_if).await? } else { Vec::new() };
    let status = status(engine, device_checks, confirmed);
    let ask = async |member: &CoordinatorStatus| {
        if member.name == status.answered_by {
            return Some(local(engine, device_checks));
        }
        let channel = engine.channel(&Peer::Coordinator(member.name.clone()), member.addresses.clone());
        let mut client = AdminClient::new(channel).max_decoding_message_size(super::MAX_DOCUMENT);
        let answer = tokio::time::timeout(ASK_TIMEOUT, client.devices(v1::DevicesRequest {})).await.ok()?.ok()?;
        serde_json::from_str::<Local>(&answer.into_inner().json).ok()
    };
    let (locals, detach) = tokio::join!(join_all(status.coordinators.iter().map(ask)), forced_detach::problem(engine));

    let mut diagnosis = Diagnosis::default();
    diagnosis.examine_cluster(&status);
    diagnosis.examine_forecasts(&status, &forecasts);
    let kubernetes = status.kubernetes || locals.iter().flatten().any(|local| local.kubernetes);
    if !kubernetes {
        let why =
            "no coordinator has a kubeconfig, so a fence frees no pods; on Kubernetes, give each one --kubeconfig";
        diagnosis.warn("noKubernetes", None, why);
    }
    if let Some(why) = detach {
        diagnosis.problem("forcedDetach", None, why);
    }
    for (member, local) in status.coordinators.iter().zip(&locals) {
        diagnosis.examine_coordinator(member, local.as_ref(), kubernetes);
    }
    for node in status.nodes.iter().filter(|node| !node.retired) {
        diagnosis.examine_node(node);
    }
    engine.read(|me, leader| {
        diagnosis.examine_domains(&me.state);
        if kubernetes && leader.is_some_and(|leader| leader.has_lost_kubernetes(clock::now())) {
            diagnosis.problem("kubernetesDown", None, "the leader cannot write to Kubernetes, so releases will wait");
        }
        for shown in status.nodes.iter().filter(|shown| shown.state == Phase::Admitted && !shown.retired) {
            let (name, Some(node)) = (&shown.name, me.state.nodes.get(&shown.name)) else { continue };
            if kubernetes && !node.settings.strict && node.settings.release != ReleaseMode::None {
                let why = "the spec says `strict: false`, so its pods may be released while a later boot runs them; \
                           take that line out, or apply the spec again if an earlier version of Picket stored it";
                diagnosis.warn("notStrict", Some(name), why);
            }
            diagnosis.timings.extend(shown.timings.map(|timings| (name.clone(), timings)));
            diagnosis.examine_certificate(name, node.current.facts.certificate_expires);
            if let Some(mark) = &node.description.excluded {
                diagnosis.warn("excluded", Some(name), format!("it is not fenced while its Node has {mark}"));
            }
        }
    });
    diagnosis.advice.extend(engine.read(|me, _| advice::slow_kubelets(me)));
    diagnosis.findings.sort_by_key(|remark| remark.severity);
    Ok(Diagnosis { forecasts, ..diagnosis })
}

impl Diagnosis {
    fn add(&mut self, severity: Severity, code: &str, subject: Option<&Name>, message: String) {
        self.findings.push(Remark { severity, code: code.into(), subject: subject.cloned(), message });
    }

    fn problem(&mut self, code: &str, subject: Option<&Name>, message: impl Into<String>) {
        self.add(Severity::Problem, code, subject, message.into());
    }

    fn warn(&mut self, code: &str, subject: Option<&Name>, message: impl Into<String>) {
        self.add(Severity::Warning, code, subject, message.into());
    }

    fn examine_cluster(&mut self, status: &Status) {
        if status.stale {
            self.problem("noQuorum", None, "no leader has a quorum, so nothing is fenced; start the coordinators");
        }
        if status.observe_only {
            self.problem("observeOnly", None, "the spec says observeOnly, so nothing is fenced");
        }
        if let Some(pause) = &status.pause {
            self.problem("paused", None, format!("{} paused fencing for {} s more", pause.by, pause.seconds_left));
        }
        if let Some(versions) = status.mixed_versions() {
            let format = status.format;
            self.warn(
                "mixedVersions",
                None,
                format!("{versions}. The cluster speaks format {format}; finish the upgrade"),
            );
        }
        if let Some(guard) = &status.guard {
            self.problem(guard.name(), None, guard.to_string());
        }
        let voters = status.coordinators.iter().filter(|member| member.voter).count();
        match status.pair.as_ref().map(|pair| (&pair.state, &pair.waiting_for)) {
            Some((_, Some(why))) if voters >= 3 => self.warn("pair", None, format!("`pair` has no effect: {why}")),
            Some((state, Some(what))) => self.problem("pair", None, format!("the pair is {state}; waiting: {what}")),
            None if voters < 3 => {
                let why = "with fewer than three coordinators, losing one stops all fencing, unless two are a `pair`";
                self.warn("fewCoordinators", None, why);
            }
            _ => {}
        }
        let (up, seats) =
            (status.nodes.iter().filter(|node| node.witness && node.is_up()).count(), status.witnesses.len());
        // A pair's own boxes are never armed.
        if seats == 0 && status.nodes.len() > if status.pair.is_some() { 2 } else { 0 } {
            let why =
                "there are too few agents for witnesses, so armed nodes reset if the coordinators lose their majority";
            self.warn("fewWitnesses", None, why);
        } else if up < seats {
            self.warn(
                "fewWitnesses",
                None,
                format!("{up} of {seats} witnesses are up; a lease proof needs a majority"),
            );
        }
        for name in &status.absent {
            self.problem("absent", Some(name), "the spec lists it, but its agent was never admitted; start the agent");
        }
        for claim in &status.claims {
            let message = format!("the machine {} waits for this name: {}", claim.machine_id, claim.waiting_for);
            self.warn("claim", Some(&claim.name), message);
        }
    }

    fn examine_coordinator(&mut self, member: &CoordinatorStatus, local: Option<&Local>, kubernetes: bool) {
        let name = &member.name;
        let Some(local) = local else {
            return self.warn("coordinatorDown", Some(name), "this coordinator does not answer");
        };
        if local.id.as_ref().is_some_and(|id| *id != member.id) {
            let cure = format!("if it does not rejoin by itself, run `picket member remove {name}` and add it again");
            return self.problem(
                "emptyDisk",
                Some(name),
                format!("this coordinator has lost its data, and neither votes nor grants leases; {cure}"),
            );
        }
        if let Some(cause) = &local.fatal {
            self.problem("storage", Some(name), format!("this coordinator has left Raft: {cause}"));
        }
        if kubernetes && !local.kubernetes {
            self.problem(
                "noKubeconfig",
                Some(name),
                "this coordinator has no kubeconfig, so only the others can free pods",
            );
        }
        self.examine_certificate(name, Some(WallTime(local.certificate_expires)));
        for Finding { node, device, health, detail, .. } in &local.devices {
            let detail = detail.as_deref().unwrap_or_default();
            match health {
                Health::Verified | Health::Answers if detail.is_empty() => {}
                Health::Verified | Health::Answers => {
                    self.warn("hostBmc", Some(node), format!("as {name} sees it, {detail}"))
                }
                Health::Unreachable => {
                    self.problem("deviceUnreachable", Some(node), format!("{name} cannot read {device}: {detail}"));
                }
                Health::Mismatch => {
                    let message = format!("{device} is not this machine's, as {name} sees it: {detail}");
                    self.problem("deviceMismatch", Some(node), message);
                }
            }
        }
    }

    fn examine_certificate(&mut self, name: &Name, expires: Option<WallTime>) {
        if let Some(expires) = expires.filter(|&at| at < clock::wall(SystemTime::now() + EXPIRY_WARNING)) {
            self.warn("certificate", Some(name), format!("its certificate expires at {}", timestamp(expires)));
        }
    }

    fn examine_identity(&mut self, node: &NodeStatus) {
        let name = Some(&node.name);
        if node.cloned {
            let cure = format!("remove the clone, then run `picket trust {}`", node.name);
            self.problem("cloned", name, format!("two machines have run with its name and machine id; {cure}"));
        }
        let shared = format!("another node or its device reports the {} too", node.shared_identities.join(" and the "));
        let blocked: Vec<_> =
            node.devices.iter().filter(|device| device.shared).map(|device| &*device.device).collect();
        if !blocked.is_empty() {
            let cure = "give each board its own, or check the cabling and set skipIdentityCheck";
            self.problem("sharedIdentity", name, format!("{shared}, so {} is not used; {cure}", blocked.join(", ")));
        } else if !node.shared_identities.is_empty() {
            self.warn("sharedIdentity", name, format!("{shared}, so that verifies no device"));
        }
    }

    fn examine_node(&mut self, node: &NodeStatus) {
        let name = Some(&node.name);
        match &node.waiting_for {
            Some(why) if node.stuck && (node.state != Phase::Admitted || node.halted) => {
                self.problem("waiting", name, why)
            }
            Some(why) if node.stuck => self.warn("waiting", name, why),
            Some(what) => self.warn("down", name, format!("it counts towards maxUnhealthy, and waits for {what}")),
            None => {}
        }
        if let Some(guard) = &node.guard {
            let message = if node.left_off {
                "it failed too often, and stays off until `picket power-on`".into()
            } else {
                guard.to_string()
            };
            self.warn(guard.name(), name, message);
        }
        if let Some(pause) = &node.pause {
            self.warn("paused", name, format!("{} paused its fencing for {} s more", pause.by, pause.seconds_left));
        }
        for device in node.devices.iter().filter(|device| device.distrusted) {
            let cure = "mend it, then run `picket trust`";
            self.problem("deviceDistrusted", name, format!("{} said off while the machine ran; {cure}", device.device));
        }
        self.examine_identity(node);
        if node.state != Phase::Admitted {
            return;
        }
        if let Some(problem) = &node.watchdog_problem {
            self.warn("watchdog", name, problem.clone());
        }
        if let Some(what) = &node.failing {
            self.warn("failing", name, what.clone());
        }
    }
}
