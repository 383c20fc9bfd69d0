//! Where the witnesses are chosen, and what the leader forecasts of that.

use picket_core::{
    leader::{Hindrance, Loss},
    proof::lease::proof_wait,
    rules::Command,
    state::{Description, Guard},
};

use crate::{
    log::{Log, WITH_BMC, member, name},
    office::Office,
};

const NINE: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];

/// The nodes come one by one, and each three in a row share a rack.
fn seats_by_rack(address: impl Fn(usize) -> String, zone: impl Fn(usize) -> Option<String>) -> Vec<usize> {
    let mut office = Office::new(Log::with("", &[]));
    for (at, node) in NINE.into_iter().enumerate() {
        let mut claim = office.log.claim(node, node, "boot-1");
        claim.facts.addresses = vec![address(at)];
        office.log.admit_claim(node, claim, None).unwrap();
        office.log.describe(node, Description { zone: zone(at), ..Description::default() });
        office.lead(2000, &NINE[..=at]);
    }
    let panel = office.log.state.cluster.panel.clone();
    office.lead(5000, &NINE);
    assert_eq!((panel.len(), &panel), (5, &office.log.state.cluster.panel), "it has come to rest");
    NINE.chunks(3).map(|rack| rack.iter().filter(|node| panel.contains(&name(node))).count()).collect()
}

#[test]
fn no_rack_holds_a_majority_if_its_zone_or_its_addresses_tell_it_apart() {
    let layouts = [
        seats_by_rack(|at| format!("host-{at}:7421"), |at| Some(format!("rack-{}", at / 3))),
        seats_by_rack(|at| format!("192.0.2.{}:7421", at + 1), |_| None),
        seats_by_rack(|at| format!("[2001:db8:{}::{}]:7421", at / 3, at % 3 + 1), |_| None),
    ];
    assert!(layouts.iter().flatten().all(|&seats| seats < 3), "{layouts:?}");
}

#[test]
fn the_forecast_counts_the_nodes_that_were_fenced_and_have_not_come_back() {
    let mut office = Office::new(Log::with(WITH_BMC, &NINE[..6]));
    let forecast = |office: &mut Office, running: &[&str]| {
        office.lead(2000, running);
        let loss = Loss { nodes: [name("f")].into(), ..Loss::default() };
        let forecast = office.leader.forecaster(&office.me, office.now).unwrap().forecast(&loss);
        forecast.nodes[&name("f")].map(|prospect| (prospect.proof, prospect.after.as_secs()))
    };
    ["a", "b"].into_iter().for_each(|node| office.log.confirm(node));
    assert_eq!(forecast(&mut office, &NINE[2..6]), Ok(("power", 5)));
    office.log.confirm("c");
    assert_eq!(forecast(&mut office, &NINE[3..6]), Err(Hindrance::Guard(Guard::MaxUnhealthy)));
    assert!(office.log.node("c").awaited(&name("c")).is_some_and(|what| what.contains("picket power-on c")));
}

#[test]
fn the_forecast_counts_a_fenced_witness_from_the_condemnation_that_needs_it() {
    let bmc = "{fence: [{ipmi: {address: '{node}-bmc:623', username: a, passwordFile: b}}]}";
    let spec = format!("timing: {{startGrace: 0s}}\nguards: {{maxUnhealthy: 100%}}\nnodes: {{b: {bmc}}}");
    let mut log = Log::with(&spec, &["b", "c", "d"]);
    log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
    log.commit(Command::Panel(["b", "c", "d"].map(name).into())).unwrap();
    log.admit_armed("a");
    let terms = log.current("a").terms.clone();
    let mut office = Office::new(log);
    office.lead(2000, &["a", "b", "c", "d"]);

    let loss = Loss { nodes: ["a", "b", "c"].map(name).into(), ..Loss::default() };
    let forecast = office.leader.forecaster(&office.me, office.now).unwrap().forecast(&loss);
    let after = |node| forecast.nodes[&name(node)].unwrap().after;
    assert!(after("b") < terms.lapse());
    assert_eq!(after("a"), terms.lapse() + proof_wait(terms.lease, terms.watchdog));
}
