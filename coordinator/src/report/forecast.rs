//! What would come of the death of each node, each coordinator's host and each zone, as the core forecasts it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_core::{
    leader::{Forecaster, Hindrance, Loss, Prospect},
    names::Name,
    state::State,
    terms::majority,
};
use picket_proto::clock;
use serde::{Deserialize, Serialize};

use super::seconds;
use crate::engine::Engine;

/// Heartbeats wait while this many losses are worked out.
const AT_ONCE: usize = 256;
/// For a new leader to learn who answers it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Node,
    /// The host of one that is on no node.
    Coordinator,
    Zone,
    Asked,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub kind: Kind,
    pub name: String,
    pub keeps_quorum: bool,
    /// Where etcd runs on those nodes, no pod moves until one of them is back.
    pub loses_control_plane: bool,
    /// Those of the dead that are running now.
    pub nodes: BTreeMap<Name, Outcomes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcomes {
    pub devices_answer: Outcome,
    pub devices_die_too: Outcome,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum Outcome {
    Released { proof: String, evidence: Option<String>, seconds: f64 },
    Held { by: String, why: String },
}

impl From<Result<Prospect, Hindrance>> for Outcome {
    fn from(outcome: Result<Prospect, Hindrance>) -> Self {
        match outcome {
            Ok(Prospect { proof, evidence, after, wait }) => Self::Released {
                proof: proof.into(),
                evidence: evidence.map(String::from),
                seconds: seconds(after + wait),
            },
            Err(hindrance) => {
                let by = match hindrance {
                    Hindrance::NoQuorum => "noQuorum",
                    Hindrance::Guard(guard) => guard.name(),
                    Hindrance::NoProof => "noProof",
                    Hindrance::TooFewGrantors => "tooFewGrantors",
                    Hindrance::NoKubernetes => "noRouteToKubernetes",
                    Hindrance::NoEvidence => "noEvidence",
                };
                Self::Held { by: by.into(), why: hindrance.to_string() }
            }
        }
    }
}

impl Outcome {
    /// What holds it, and why.
    pub fn hold(&self) -> Option<(&str, &str)> {
        if let Self::Held { by, why } = self { Some((by, why)) } else { None }
    }
}

type Question = (Kind, String, Loss);

/// For `what_if` if it names any, and otherwise for every usual loss. Only a leader has any.
pub async fn forecasts(engine: &Engine, what_if: &[String]) -> Result<Vec<Forecast>, String> {
    let questions = engine.read(|me, _| match what_if {
        [] => Ok(usual(&me.state)),
        names => asked(&me.state, names).map(|loss| vec![(Kind::Asked, names.join(", "), loss)]),
    })?;
    let (mut forecasts, deadline) = (Vec::new(), clock::now() + PATIENCE);
    for questions in questions.chunks(AT_ONCE) {
        let answer_all = || {
            engine.read(|me, leader| {
                let forecaster = leader?.forecaster(me, clock::now())?;
                let control_plane = control_plane(&me.state);
                Some(questions.iter().map(|question| answer(&forecaster, &control_plane, question)).collect::<Vec<_>>())
            })
        };
        loop {
            let answers = answer_all();
            tokio::time::sleep(Duration::from_millis(10)).await;
            match answers {
                Some(answers) => break forecasts.extend(answers),
                None if clock::now() < deadline => {}
                None => return Ok(Vec::new()),
            }
        }
    }
    Ok(forecasts)
}

/// Its nodes, and whether each is running.
fn control_plane(state: &State) -> Vec<(Name, bool)> {
    let nodes = state.nodes.iter().filter(|(_, node)| node.is_control_plane() && !node.is_retired());
    nodes.map(|(name, node)| (name.clone(), node.current.is_running())).collect()
}

fn answer(forecaster: &Forecaster, control_plane: &[(Name, bool)], (kind, name, loss): &Question) -> Forecast {
    let alone = forecaster.forecast(loss);
    let with_devices = forecaster.forecast(&Loss { with_devices: true, ..loss.clone() });
    let left = control_plane.iter().filter(|(name, runs)| *runs && !loss.nodes.contains(name)).count();
    let nodes = alone.nodes.into_iter().zip(with_devices.nodes.into_values());
    Forecast {
        kind: *kind,
        name: name.clone(),
        keeps_quorum: alone.has_quorum,
        loses_control_plane: left < majority(control_plane.len())
            && !alone.is_taken_over
            && control_plane.iter().any(|(name, _)| loss.nodes.contains(name)),
        nodes: nodes
            .map(|((name, one), other)| (name, Outcomes { devices_answer: one.into(), devices_die_too: other.into() }))
            .collect(),
    }
}

fn usual(state: &State) -> Vec<Question> {
    let of_nodes = |nodes| Loss { nodes, ..Loss::default() };
    let running = || state.nodes.iter().filter(|(_, node)| node.current.is_running() && !node.is_retired());
    let mut questions: Vec<_> =
        running().map(|(name, _)| (Kind::Node, name.to_string(), of_nodes([name.clone()].into()))).collect();
    for member in &state.cluster.members {
        if !running().any(|(name, node)| node.hosts(name, member)) {
            questions.push((
                Kind::Coordinator,
                member.name.to_string(),
                Loss { coordinators: [member.id].into(), ..Loss::default() },
            ));
        }
    }
    let mut zones: BTreeMap<&str, BTreeSet<Name>> = BTreeMap::new();
    for (name, zone) in running().filter_map(|(name, node)| Some((name, node.zone()?))) {
        zones.entry(zone).or_default().insert(name.clone());
    }
    // A zone that holds every node leaves its pods nowhere to go.
    let total = running().count();
    zones.retain(|_, nodes| nodes.len() < total);
    questions.extend(zones.into_iter().map(|(zone, nodes)| (Kind::Zone, zone.into(), of_nodes(nodes))));
    questions
}

fn asked(state: &State, names: &[String]) -> Result<Loss, String> {
    let mut loss = Loss::default();
    for text in names {
        let name: Name = text.parse().map_err(|error| format!("{error}"))?;
        match (state.nodes.get(&name), state.cluster.members.iter().find(|member| member.name == name)) {
            (Some(node), _) if node.current.is_running() => loss.nodes.extend([name]),
            (_, Some(member)) => loss.coordinators.extend([member.id]),
            (Some(_), None) => return Err(format!("{name} is down already, and is counted so; leave it out")),
            (None, None) => return Err(format!("no node or coordinator is named {name}; `picket status` lists them")),
        }
    }
    Ok(loss)
}
