//! `picket report`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use picket_proto::v1;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Events, Target},
    output::Destination,
    ui::Ui,
};

/// A spec holds no password that Picket can recognise. But a key with one of these in its name may hold half of a login,
/// or what only one fence agent takes for a password.
const PRIVATE: [&str; 10] = ["user", "login", "pass", "secret", "token", "key", "auth", "cred", "pin", "clientid"];
const HIDDEN: &str = "(hidden)";

/// Write one file for a bug report or an audit
///
/// It has the versions, the spec, the status, what `doctor` finds, each device's model and firmware, each fence with
/// the grounds of its proof, and the events. It holds no secret, but does name your nodes and their addresses.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  picket report\n  picket report - | jq .fences")]
pub struct Args {
    /// Where to write the JSON; - is standard output [default: picket-report-TIME.json]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let destination = match args.file {
        Some(file) if file == Path::new("-") => None,
        file => Some(Destination::choose(file, "picket-report", "json", ui)?),
    };
    let mut report = gather(&mut args.target.open()?, ui).await?;
    hide_logins(&mut report);
    let text = serde_json::to_string_pretty(&report)? + "\n";
    let Some(destination) = destination else { return ui.print(text) };
    destination.write(&text)?;
    let file = destination.path().display().to_string();
    ui.show(&json!({"file": file, "missing": report["missing"]}), || format!("wrote {file}"))
}

/// A report is most needed when something is wrong. So only the status is required, and `missing` names any other
/// part that could not be had.
async fn gather(cluster: &mut Cluster, ui: &Ui) -> Result<Value> {
    let status: Value = cluster.read(async |mut client| client.status(v1::StatusRequest {}).await).await?;
    let doctor = cluster.read(async |mut client| client.doctor(v1::DoctorRequest::default()).await).await;
    let dossier = cluster.read(async |mut client| client.dossier(v1::DossierRequest {}).await).await;
    let dossier = dossier.context("they need an admin, and coordinators of 0.2.0 or later");
    let events = events(cluster, ui).await;

    let mut missing = BTreeMap::new();
    let mut part = |name: &'static str, result: Result<Value>| {
        result.unwrap_or_else(|error| {
            ui.warn(format_args!("the report lacks {name}: {error:#}"));
            missing.insert(name, format!("{error:#}"));
            Value::Null
        })
    };
    let (doctor, events) = (part("doctor", doctor), part("events", events));
    let dossier = part("spec, machines, devices and fences", dossier);
    let versions = |list: &str| -> BTreeMap<_, _> {
        let members = status[list].as_array().into_iter().flatten();
        members.filter_map(|member| Some((member["name"].as_str()?, &member["version"]))).collect()
    };
    Ok(json!({
        "cluster": status["cluster"],
        "time": format!("{:.0}", jiff::Timestamp::now()),
        "stale": status["stale"],
        "missing": missing,
        "versions": {
            "command": env!("CARGO_PKG_VERSION"),
            "format": status["format"],
            "coordinators": versions("coordinators"),
            "agents": versions("nodes"),
        },
        "spec": dossier["spec"],
        "doctor": doctor,
        "machines": dossier["machines"],
        "devices": dossier["devices"],
        "fences": dossier["fences"],
        "status": status,
        "events": events,
    }))
}

async fn events(cluster: &mut Cluster, ui: &Ui) -> Result<Value> {
    let (mut events, mut all) = (Events::new(None, None, false), Vec::new());
    while let Some(event) = events.next(cluster, ui).await? {
        all.push(event);
    }
    Ok(serde_json::to_value(all)?)
}

/// An `agent` level's options are also part of its name, as `NAME=VALUE`, wherever that is shown.
fn hide_logins(report: &mut Value) {
    let mut hidden = Vec::new();
    hide_in_spec(&mut report["spec"], &mut hidden);
    hidden.sort_by_key(|(key, value)| (std::cmp::Reverse(value.len()), key.clone(), value.clone()));
    hidden.dedup();
    let names = hidden.iter().map(|(key, value)| (format!(" {key}={value}"), format!(" {key}={HIDDEN}")));
    hide_in_names(report, &names.collect::<Vec<_>>());
}

fn hide_in_spec(part: &mut Value, hidden: &mut Vec<(String, String)>) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in_spec(item, hidden)),
        // The keys that end in `File`, and the values of `secretOptions`, are only the names of files.
        Value::Object(keys) => {
            for (key, value) in keys.iter_mut().filter(|(key, _)| !key.ends_with("File") && *key != "secretOptions") {
                match value {
                    Value::String(text) if PRIVATE.iter().any(|word| key.to_lowercase().contains(word)) => {
                        hidden.push((key.clone(), std::mem::replace(text, HIDDEN.into())));
                    }
                    other => hide_in_spec(other, hidden),
                }
            }
        }
        _ => {}
    }
}

fn hide_in_names(part: &mut Value, replacements: &[(String, String)]) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in_names(item, replacements)),
        Value::Object(keys) => keys.values_mut().for_each(|value| hide_in_names(value, replacements)),
        Value::String(text) if text.contains('=') => {
            *text = replacements.iter().fold(std::mem::take(text), |text, (from, to)| text.replace(from, to));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_own_kind_of_password_is_hidden_in_its_name_too() {
        let report = |pin: &str| {
            let agent = json!({"options": {"ip": "h", "door_pin": pin}, "secretOptions": {"password": "file"}});
            json!({"spec": {"nodes": {"keyserver": {"zone": "a", "fence": [{"agent": agent}]}}},
                "events": [{"detail": format!("fence_door door_pin={pin} ip=h reads off")}]})
        };
        let mut given = report("12 34");
        hide_logins(&mut given);
        assert_eq!(given, report(HIDDEN));
    }
}
