//! Finding the evidence that lets a mark become a removal.

use super::{Leader, View, queries::Word};
use crate::{
    names::Name,
    proof,
    release::{
        Marked,
        evidence::{Findings, Grounds, NoEvidence},
    },
    state::Node,
    time::{Instant, with_drift},
};

impl Leader {
    /// The findings, if they are evidence for a mark that ended at `ended`; and whether a reading of the power is
    /// awaited that may give some, or better.
    pub(super) fn seek_evidence(
        &mut self,
        view: View,
        name: &Name,
        node: &Node,
        marked: &Marked,
        ended: Instant,
    ) -> (Result<Findings, NoEvidence>, bool) {
        let findings = self.findings(view, name, node, marked.boot_id.clone(), ended);
        let evidence = node.evidence(&findings, view.timing);
        let proof_level = match node.current.fence().map(|fence| fence.proof.grounds()) {
            Some(proof::Grounds::Power(grounds)) => Some(&grounds.level),
            _ => None,
        };
        let mut reading = false;
        for level in &node.settings.fence {
            let id = level.id();
            // A device that gave no proof is most likely dead, and is worth waiting for only if nothing else will do.
            let worth_reading = match &evidence {
                Ok(evidence) => matches!(evidence.grounds(), Grounds::BootId(_)) && proof_level == Some(&id),
                Err(why) => *why == NoEvidence::Lacking,
            };
            let was_read = self.devices.look(node.current.epoch, &id).is_some_and(|look| look.asked >= ended);
            if worth_reading && node.trusts(&id) && !was_read {
                self.read_level(view, name, node, level, false);
                reading = true;
            }
        }
        (evidence.map(|_| findings), reading)
    }

    pub(super) fn findings(
        &self,
        view: View,
        name: &Name,
        node: &Node,
        shown_boot: Option<String>,
        ended: Instant,
    ) -> Findings {
        let current = &node.current;
        let words = self.queries.words(view, current);
        let echoed = |word| match word {
            Word::Said { silence, asked } => silence.since_echo.map(|age| asked.back(with_drift(age))),
            Word::Awaited | Word::Absent => None,
        };
        let own_echo = view.observer.heard(current.epoch).and_then(|heard| heard.echo);
        let last_ran = words.all().filter_map(echoed).chain(own_echo).max();

        let reads_off = |level: &&_| {
            let look = self.devices.look(current.epoch, level).filter(|look| look.asked >= ended);
            node.trusts(level) && look.is_some_and(|look| look.proves_off(node))
        };
        let mut claimants = view.observer.claimants_of(name, view.now);
        Findings {
            shown_boot,
            read_off: current.seen_on.keys().find(reads_off).cloned(),
            marked_after: last_ran.map(|at| ended.since(at)),
            claimed: claimants.any(|claimant| claimant.claim.boot_id != current.boot_id),
            heard: words.last_heard(),
        }
    }
}
