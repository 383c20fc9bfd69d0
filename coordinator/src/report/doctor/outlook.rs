//! The findings that come of the forecasts, and of where the coordinators and the witnesses are.

use std::collections::BTreeMap;

use picket_core::{
    names::Name,
    state::{Guard, State},
    terms::majority,
};

use super::Diagnosis;
use crate::report::{
    forecast::{Forecast, Kind, Outcomes},
    status::Status,
};

/// These hold because somebody asked for it, which has a finding of its own.
const WANTED: [Guard; 3] = [Guard::Maintenance, Guard::Excluded, Guard::ObserveOnly];

impl Diagnosis {
    pub(super) fn examine_forecasts(&mut self, status: &Status, forecasts: &[Forecast]) {
        let is_redundant = status.coordinators.iter().filter(|member| member.voter).count() >= 3;
        let gated: BTreeMap<_, _> = status.nodes.iter().map(|node| (&node.name, node.boot_gate)).collect();
        let mut common: BTreeMap<(&str, &str), Vec<&Name>> = BTreeMap::new();
        for forecast in forecasts {
            for (name, Outcomes { devices_answer, devices_die_too }) in &forecast.nodes {
                match (forecast.kind, devices_answer.hold(), devices_die_too.hold()) {
                    (_, Some((by, _)), _) if WANTED.iter().any(|guard| guard.name() == by) => {}
                    (Kind::Node, Some(("noQuorum", _)), _) if !is_redundant => {}
                    (Kind::Node, Some(("noProof" | "tooFewGrantors", why)), _) => {
                        self.problem("unprotected", Some(name), why)
                    }
                    (Kind::Node, Some(("noEvidence", why)), _) => {
                        self.problem(
                            "releaseWouldWait",
                            Some(name),
                            format!("{why}; give it a power device, or a boot gate that outlasts its lease proof"),
                        );
                    }
                    (Kind::Node, Some(hold), _) => common.entry(hold).or_default().push(name),
                    (Kind::Node, None, Some(("noEvidence", why))) if gated.get(name) == Some(&true) => {
                        self.warn("releaseWouldWait", Some(name), format!("if its power device died with it, {why}"));
                    }
                    (Kind::Zone, Some((_, why)), _) => {
                        self.warn(
                            "zoneWouldBeHeld",
                            None,
                            format!("if the zone {} died, {name} would not be released: {why}", forecast.name),
                        );
                        break;
                    }
                    _ => {}
                }
            }
            if forecast.kind == Kind::Coordinator && !forecast.keeps_quorum && is_redundant {
                self.warn(
                    "lastCoordinators",
                    forecast.name.parse().ok().as_ref(),
                    "the quorum would end with this coordinator",
                );
            }
        }
        for ((by, why), names) in common {
            let others =
                if names.len() > 1 { format!(", or any of {} others,", names.len() - 1) } else { String::new() };
            self.problem(
                "wouldBeHeld",
                None,
                format!("if {}{others} died now, it would be held by {by}: {why}", names[0]),
            );
        }
    }

    /// A lease proof needs a majority of both sets, so no zone or chassis should be able to take either with it.
    pub(super) fn examine_domains(&mut self, state: &State) {
        let nodes = || state.nodes.iter().filter(|(_, node)| !node.is_retired());
        let mut domains: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (name, node) in nodes() {
            let chassis = node
                .shared_identifiers
                .iter()
                .filter(|id| id.starts_with("serial"))
                .map(|id| format!("the chassis with the {id}"));
            for domain in node.zone().map(|zone| format!("the zone {zone}")).into_iter().chain(chassis) {
                domains.entry(domain).or_default().push((name, node));
            }
        }
        let (total, cluster) = (nodes().count(), &state.cluster);
        for (domain, inside) in domains.iter().filter(|(_, inside)| inside.len() < total) {
            let witnesses = inside.iter().filter(|(name, _)| cluster.panel.contains(name)).count();
            let coordinators = cluster
                .members
                .iter()
                .filter(|member| inside.iter().any(|(name, node)| node.hosts(name, member)))
                .count();
            for (set, held, of) in
                [("witnesses", witnesses, cluster.panel.len()), ("coordinators", coordinators, cluster.members.len())]
            {
                if of > 1 && of - held < majority(of) {
                    let cost =
                        if set == "witnesses" { "no node would get a lease proof" } else { "nothing would be fenced" };
                    self.warn("oneDomain", None, format!("{domain} holds {held} of the {of} {set}, so {cost} if it died; spread the {set}' hosts over three"));
                }
            }
        }
    }
}
