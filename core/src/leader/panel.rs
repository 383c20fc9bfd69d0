//! Choosing the witnesses, as far apart as all that is known of the machines allows.
//!
//! Each new panel costs every armed node two commits, so a panel is changed only when it has a fault or can be spread
//! better, and then as little as possible.

use std::net::{IpAddr, SocketAddr};

use super::View;
use crate::{names::Name, state::Node};

#[derive(Clone, Copy)]
struct Candidate<'a> {
    name: &'a Name,
    node: &'a Node,
    hosts_coordinator: bool,
    address: Option<IpAddr>,
}

/// How likely a witness is to die with the others, or with a coordinator. The fields are in their order of weight.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Crowding {
    in_its_zone: usize,
    /// Blades report their chassis's serial.
    in_its_chassis: usize,
    hosts_coordinator: bool,
    /// The leading bits that its address shares with theirs. Machines that are racked together are mostly numbered
    /// together, and have one subnet.
    address_bits: u32,
}

impl Candidate<'_> {
    fn crowding<'a>(&self, others: impl Iterator<Item = &'a Candidate<'a>>) -> Crowding {
        let mut crowding = Crowding { hosts_coordinator: self.hosts_coordinator, ..Crowding::default() };
        for other in others {
            crowding.in_its_zone += usize::from(self.node.zone() == other.node.zone());
            crowding.in_its_chassis +=
                usize::from(!self.node.shared_identifiers.is_disjoint(&other.node.shared_identifiers));
            crowding.address_bits += match (self.address, other.address) {
                (Some(IpAddr::V4(one)), Some(IpAddr::V4(other))) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
                (Some(IpAddr::V6(one)), Some(IpAddr::V6(other))) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
                _ => 0,
            };
        }
        crowding
    }
}

/// A better panel than the present one, if there is any.
pub(super) fn choose(view: View) -> Option<Vec<Name>> {
    let state = view.state;
    // In a storm it is more likely the leader that is cut off, and the old panel is what keeps the nodes alive.
    if view.observer.mass_silence() || view.observer.was_stalled(view.timing, view.now) {
        return None;
    }
    let sits = |name: &Name| state.cluster.panel.contains(name);
    let fit = |name: &Name, node: &Node| {
        let current = &node.current;
        let heard =
            view.observer.heard(current.epoch).filter(|_| current.is_running() && !current.facts.addresses.is_empty());
        heard.is_some_and(|heard| match sits(name) {
            true => view.now.since(heard.at) < heard.allowance(view.timing),
            false => !heard.is_suspect(view.timing, view.now) && !heard.report().is_some_and(|report| report.stopping),
        })
    };
    let candidates = state.nodes.iter().filter(|(name, node)| fit(name, node)).map(|(name, node)| Candidate {
        name,
        node,
        hosts_coordinator: state.cluster.members.iter().any(|member| node.hosts(name, member)),
        address: node.current.facts.addresses.iter().find_map(|text| Some(text.parse::<SocketAddr>().ok()?.ip())),
    });
    let (seated, others): (Vec<_>, Vec<_>) = candidates.partition(|candidate| sits(candidate.name));

    // A witness that is down keeps its seat while nobody can take it: the others still make a blocking set.
    let resting = |name: &&Name| {
        let may_return = |node: &Node| !node.is_retired() && node.current.stopped().is_none() && !fit(name, node);
        state.nodes.get(*name).is_some_and(may_return)
    };
    let resting: Vec<_> = state.cluster.panel.iter().filter(resting).cloned().collect();
    let fit_ones = seated.len() + others.len();
    let size = match (fit_ones, fit_ones + resting.len()) {
        (4.., 5..) => 5,
        (_, 3..) => 3,
        _ => 0,
    };
    let mut panel: Vec<_> = spread(seated, others, size).into_iter().map(|witness| witness.name.clone()).collect();
    panel.extend(resting.into_iter().take(size - panel.len()));
    panel.sort();
    (panel != state.cluster.panel).then_some(panel)
}

/// Fills up to `size` seats, and then gives away each seat whose holder is more crowded than another would be. Each such
/// swap makes the whole panel less crowded, so they come to an end.
fn spread<'a>(mut seated: Vec<Candidate<'a>>, mut others: Vec<Candidate<'a>>, size: usize) -> Vec<Candidate<'a>> {
    // Among equals a nonce decides, which is random.
    let best = |others: &[Candidate], beside: &[Candidate]| {
        let ranked =
            others.iter().enumerate().map(|(at, other)| (other.crowding(beside.iter()), other.node.current.nonce, at));
        ranked.min().map(|(crowding, _, at)| (crowding, at))
    };
    others.extend(seated.drain(size.min(seated.len())..));
    while seated.len() < size
        && let Some((_, at)) = best(&others, &seated)
    {
        seated.push(others.swap_remove(at));
    }
    let mut unchanged = 0;
    while unchanged < seated.len() {
        let mut witness = seated.remove(0);
        unchanged += 1;
        if let Some((_, at)) =
            best(&others, &seated).filter(|(crowding, _)| *crowding < witness.crowding(seated.iter()))
        {
            std::mem::swap(&mut witness, &mut others[at]);
            unchanged = 0;
        }
        seated.push(witness);
    }
    seated
}
