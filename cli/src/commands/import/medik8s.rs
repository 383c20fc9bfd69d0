//! NodeHealthChecks become guards and timings, and the remediations that they escalate through become proofs.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use picket_spec::Share;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Input, Notes, Output,
    draft::Draft,
    far::{
        self,
        templates::{self, Template},
    },
    resources::{Object, Resources},
};

const SELF_TEMPLATE: &str = "SelfNodeRemediationTemplate";
/// What a NodeHealthCheck allows a NotReady Node unless it says otherwise.
const USUAL_DURATION: Duration = Duration::from_secs(300);

/// Of a NodeHealthCheck, or of self-node-remediation's configuration.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    min_healthy: Option<Share>,
    max_unhealthy: Option<Share>,
    unhealthy_conditions: Option<Vec<Condition>>,
    remediation_template: Option<Reference>,
    escalating_remediations: Option<Vec<Step>>,
    pause_requests: Option<Vec<IgnoredAny>>,
    watchdog_file_path: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    duration: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    remediation_template: Reference,
    order: i64,
}

#[derive(Deserialize)]
struct Reference {
    kind: String,
    name: String,
    namespace: Option<String>,
}

pub fn convert(inputs: &[Input], output: &mut Output) -> Result<()> {
    let Resources { objects, secrets } = Resources::<Spec>::read(inputs)?;
    let mut templates = Vec::new();
    for object in Resources::read(inputs)?.objects {
        templates.extend(Template::of(object, &mut output.notes)?);
    }
    let checks: Vec<_> = objects.iter().filter(|object| object.kind == "NodeHealthCheck").collect();
    let mut resets_itself = Vec::new();
    for object in &objects {
        let name = object.metadata.name();
        match &*object.kind {
            "NodeHealthCheck" | "FenceAgentsRemediation" | templates::KIND => {}
            SELF_TEMPLATE => resets_itself.push(name),
            "SelfNodeRemediationConfig" => {
                resets_itself.push(name);
                note_configuration(object, &mut output.notes);
            }
            kind => output.notes.add(name, format_args!("this {kind} is left out: Picket has nothing like it")),
        }
    }
    ensure!(
        !(checks.is_empty() && templates.is_empty() && resets_itself.is_empty()),
        "the input holds no NodeHealthCheck, SelfNodeRemediationConfig or {}",
        templates::KIND
    );

    // With no NodeHealthCheck to say what is in use, all of it is.
    if checks.is_empty() {
        resets_itself.iter().take(1).for_each(|name| output.draft.use_watchdogs(name, &mut output.notes));
        return far::add(&templates.iter().collect::<Vec<_>>(), &secrets, output);
    }
    set_guards(&checks, &mut output.draft, &mut output.notes);
    set_timing(&checks, &mut output.draft, &mut output.notes)?;
    let mut used = Vec::new();
    for check in &checks {
        note_settings(check, &mut output.notes);
        for Reference { kind, name, namespace } in steps(&check.spec) {
            let is_meant =
                |template: &Template| template.name == *name && template.metadata.is_in(namespace.as_deref());
            match (&**kind, templates.iter().position(is_meant)) {
                (SELF_TEMPLATE, _) => output.draft.use_watchdogs(name, &mut output.notes),
                (templates::KIND, Some(index)) if used.contains(&index) => {}
                (templates::KIND, Some(index)) => used.push(index),
                (templates::KIND, None) => {
                    output.notes.add(name, format_args!("this {kind} is not in the input: add it for its devices"));
                }
                ("Metal3RemediationTemplate", _) => {
                    output.notes.add(name, format_args!("this {kind} is left out: use `picket import metal3`"));
                }
                _ => output.notes.add(name, format_args!("this {kind} is left out: Picket has nothing like it")),
            }
        }
    }
    for (_, template) in templates.iter().enumerate().filter(|(index, _)| !used.contains(index)) {
        output.notes.add(&template.name, "it is left out: no NodeHealthCheck uses it");
    }
    far::add(&used.into_iter().map(|index| &templates[index]).collect::<Vec<_>>(), &secrets, output)
}

/// In the order in which they are tried.
fn steps(check: &Spec) -> impl Iterator<Item = &Reference> {
    let mut steps: Vec<_> = check.escalating_remediations.iter().flatten().collect();
    steps.sort_by_key(|step| step.order);
    check.remediation_template.iter().chain(steps.into_iter().map(|step| &step.remediation_template))
}

/// One spec covers every node, so the most careful of the checks counts.
fn set_guards(checks: &[&Object<Spec>], draft: &mut Draft, notes: &mut Notes) {
    let mut limits = Vec::new();
    for Object { metadata, spec, .. } in checks {
        let name = metadata.name();
        let limit = match (spec.max_unhealthy, spec.min_healthy) {
            (None, Some(Share::Percent(healthy))) => Some(Share::Percent(100 - healthy)),
            (None, Some(Share::Count(_))) => {
                notes.add(name, "minHealthy is left out: set guards.maxUnhealthy to the number of nodes less that");
                None
            }
            (limit, _) => limit,
        };
        let allows_none = matches!(limit, Some(Share::Percent(0) | Share::Count(0)));
        if allows_none || spec.pause_requests.as_ref().is_some_and(|requests| !requests.is_empty()) {
            draft.observe_only = true;
            let why = if allows_none { "allows no unhealthy node" } else { "has pauseRequests" };
            notes.add(name, format_args!("it {why}, so the spec says observeOnly: take that out to fence"));
        }
        limits.extend(limit.map(|limit| (name, limit)));
    }
    // A count and a share cannot be compared. The share is kept, since it grows with the cluster.
    let rank = |limit: Share| match limit {
        Share::Percent(percent) => (0, u32::from(percent)),
        Share::Count(count) => (1, count),
    };
    let Some(&(_, kept)) = limits.iter().min_by_key(|(_, limit)| rank(*limit)) else { return };
    draft.guards.insert("maxUnhealthy", kept);
    for (name, limit) in limits.into_iter().filter(|(_, limit)| *limit != kept) {
        notes.add(name, format_args!("its limit of {limit} is left out: Picket has one, {kept}, for all the nodes"));
    }
}

/// Picket has one time for a Node that is not Ready, so the longest counts.
fn set_timing(checks: &[&Object<Spec>], draft: &mut Draft, notes: &mut Notes) -> Result<()> {
    let mut times = Vec::new();
    for Object { metadata, spec, .. } in checks {
        let name = metadata.name();
        let Some(conditions) = &spec.unhealthy_conditions else {
            times.push((name, "Ready".to_owned(), USUAL_DURATION));
            continue;
        };
        for Condition { kind, status, duration } in conditions {
            let condition = format!("{kind}={status}");
            if kind != "Ready" || status.eq_ignore_ascii_case("True") {
                notes.add(name, format_args!("the condition {condition} is left out: test it in checks.command"));
                continue;
            }
            let time = duration.as_deref().and_then(|text| picket_spec::duration::parse(text).ok());
            let time = time.with_context(|| format!("{name}: {condition} needs a duration, such as 300s"))?;
            times.push((name, condition, time));
        }
    }
    let Some(longest) = times.iter().map(|(.., time)| *time).max() else {
        draft.defaults.checks.insert("nodeReady", false);
        return Ok(());
    };
    // The range of the key, at the usual interval of the checks.
    let kept = longest.clamp(Duration::from_secs(5), Duration::from_secs(86_400));
    draft.set_timing("unhealthyAfter", kept);
    for (name, condition, _) in times.into_iter().filter(|(.., time)| *time != kept) {
        let kept = picket_spec::duration::format(kept);
        notes
            .add(name, format_args!("the duration of {condition} is left out: a live node has unhealthyAfter, {kept}"));
    }
    notes.add("timing", "a dead node is fenced after timing.silence, and not after a condition's duration");
    Ok(())
}

fn note_settings(Object { metadata, spec, .. }: &Object<Spec>, notes: &mut Notes) {
    for key in spec.others.keys() {
        let why = match &**key {
            "selector" => "Picket fences every node that runs its agent",
            "healthyDelay" => "a fenced node returns with its next boot, unless afterFence is stayOff",
            "stormCooldownDuration" => "nodes that fail together have timing.startGrace",
            _ => "Picket has no such setting",
        };
        notes.add(metadata.name(), format_args!("{key} is left out: {why}"));
    }
    if spec.escalating_remediations.is_some() {
        let why = "each step's timeout is left out: Picket tries its devices in order while the lease runs out";
        notes.add(metadata.name(), why);
    }
}

fn note_configuration(Object { metadata, spec, .. }: &Object<Spec>, notes: &mut Notes) {
    if spec.watchdog_file_path.as_deref().is_some_and(|path| path != "/dev/watchdog") {
        notes.add(metadata.name(), "watchdogFilePath is left out: give it to the agent as --watchdog");
    }
    for key in spec.others.keys() {
        let why = match &**key {
            "safeTimeToAssumeNodeRebootedSeconds" => "that time follows from lease and timing.watchdog",
            "isSoftwareRebootEnabled" => "only a watchdog proves that a node has reset itself",
            _ => "Picket's agents ask the coordinators and the witnesses, and not the API",
        };
        notes.add(metadata.name(), format_args!("{key} is left out: {why}"));
    }
}
