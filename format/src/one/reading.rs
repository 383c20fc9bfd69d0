//! From the state of format 1 to today's. What that format did not record, such as most of a proof's grounds, is absent.

use picket_core::{
    proof::{self, lease, manual, power, reboot},
    release::{
        self,
        evidence::{self, Confirmation},
    },
    rules::Outcome,
    state::{self as live, LatePods, Life, NodeUpdate, ProofTrust, ReleaseStage},
};

use super::{
    FORMAT, Proposal,
    command::Command,
    state::{Evidence, Fence, History, Incarnation, Node, Phase, Proof, Release, State},
};
use crate::{
    FormatError,
    mirror::{Stores, store},
};

const NO_PROOF: FormatError = FormatError::Impossible("a node is fenced, and has no proof");
const NO_REASON: FormatError = FormatError::Impossible("a node is condemned, and has no reason");
const NO_PODS: FormatError = FormatError::Impossible("a node is being released, and lists no pods");

fn load<Live, Stored: Stores<Live> + Clone>(stored: &Stored) -> Live {
    stored.clone().load()
}

impl State {
    /// For one that was just read from a snapshot.
    pub fn open(&mut self) -> Result<live::State, FormatError> {
        self.resolve_settings();
        let nodes = self.nodes.iter().map(|(name, node)| Ok((name.clone(), node.read(self.spec_revision)?)));
        let mut state = live::State {
            changed: live::Changed::All,
            applied: self.applied,
            clock: self.clock.load(),
            time: self.time.load(),
            cluster: self.read_cluster(),
            spec: self.spec.clone(),
            joined: load(&self.joined),
            nodes: nodes.collect::<Result<_, FormatError>>()?,
            history: std::mem::take(&mut self.history.events).into_iter().map(Stores::load).collect(),
        };
        state.resolve_settings();
        Ok(state)
    }

    /// As a snapshot holds it.
    pub fn with_history(&self, history: &live::History) -> Self {
        Self {
            history: History { events: history.after(0).map(store).collect(), last: self.history.last },
            ..self.clone()
        }
    }

    /// Replays one entry, and gives what that changed.
    pub fn apply(&mut self, index: u64, term: u64, proposal: Proposal) -> Result<(live::Entry, Outcome), FormatError> {
        let follows = self.applied;
        let sets_spec = follows == 0 || matches!(proposal.command, Command::Apply { .. });
        let outcome = self.replay(index, term, proposal);
        let touched = std::mem::take(&mut self.touched);
        let update = |name| match self.nodes.get(name) {
            Some(node) => Ok(NodeUpdate::Whole(Box::new(node.read(self.spec_revision)?))),
            None => Ok::<_, FormatError>(NodeUpdate::Dropped),
        };
        let entry = live::Entry {
            term,
            follows,
            applied: index,
            clock: self.clock.load(),
            time: self.time.load(),
            cluster: Some(self.read_cluster()),
            spec: sets_spec.then(|| Box::new(self.spec.clone())),
            joined: touched.iter().map(|name| (name.clone(), self.joined.get(name).map(load))).collect(),
            nodes: touched.iter().map(|name| Ok((name.clone(), update(name)?))).collect::<Result<_, FormatError>>()?,
            events: std::mem::take(&mut self.history.events).load(),
        };
        Ok((entry, outcome.map(|()| index)))
    }

    fn read_cluster(&self) -> live::Cluster {
        live::Cluster {
            pair: None,
            id: self.cluster.load(),
            ancestors: load(&self.ancestors),
            format: FORMAT,
            spec_revision: self.spec_revision,
            kubernetes: false,
            members: load(&self.members),
            leaving: load(&self.leaving),
            panel: self.panel.clone(),
            directory_revision: self.directory_revision,
            pause: load(&self.pause),
            denied: self.denied.clone(),
        }
    }
}

impl Node {
    fn read(&self, spec_revision: u64) -> Result<live::Node, FormatError> {
        let mut past = self.past.iter().map(|old| old.read(spec_revision)).collect::<Result<Vec<_>, _>>()?;
        let mut current = self.current.read(spec_revision)?;
        // A restore left a forgotten node's fence current, and marked it so. Today such a fence is past.
        if self.current.restored && self.current.forgotten && self.current.replaced && self.current.fence.is_some() {
            past.push(current.clone());
            current.life = Life::Forgotten;
        }
        Ok(live::Node {
            past,
            earlier_boots: self.earlier_boots.clone(),
            description: load(&self.description),
            pause: load(&self.pause),
            condemned_at: load(&self.condemned_at),
            actions: load(&self.actions),
            distrusted: load(&self.distrusted),
            ..live::Node::new(current)
        })
    }
}

impl Incarnation {
    fn read(&self, spec_revision: u64) -> Result<live::Incarnation, FormatError> {
        let seen_on =
            |(level, &matches): (&String, &bool)| (load(level), power::LevelIdentity { matches, ..Default::default() });
        Ok(live::Incarnation {
            epoch: self.epoch.load(),
            machine_id: self.machine_id.clone(),
            boot_id: self.boot_id.clone(),
            nonce: self.nonce.load(),
            facts: load(&self.facts),
            admitted_at: self.admitted_at.load(),
            restored: self.restored,
            revision: self.revision,
            life: self.life()?,
            terms: load(&self.terms),
            offer: load(&self.offer),
            settled: self.settled,
            watchdog_failure: self.watchdog_error.clone().map(|cause| live::WatchdogFailure { cause, spec_revision }),
            seen_on: self.seen_on.iter().map(seen_on).collect(),
            power_errors: load(&self.power_errors),
            power_on: self.power_on.clone(),
        })
    }

    fn life(&self) -> Result<Life, FormatError> {
        let condemnation = self.condemnation.as_ref().map(|condemnation| live::Condemnation {
            reason: load(&condemnation.reason),
            at: condemnation.at.load(),
            heard: load(&condemnation.hearings),
            switched_off: load(&self.switched_off),
            left_off: self.left_off,
        });
        Ok(match self.phase {
            Phase::Admitted if self.forgotten => Life::Forgotten,
            Phase::Admitted => Life::Admitted(live::Admitted {
                stopped: self.stopped.load(),
                held: load(&self.held),
                refused: load(&self.refused),
            }),
            Phase::Condemned => Life::Condemned(Box::new(condemnation.ok_or(NO_REASON)?)),
            Phase::Fenced | Phase::Releasing | Phase::Released => {
                let Fence { proof, at, index } = self.fence.as_ref().ok_or(NO_PROOF)?;
                Life::Fenced(Box::new(live::Fence {
                    condemnation,
                    proof: proof.read(),
                    at: load(at),
                    number: *index,
                    trust: self.trust(proof),
                    release: self.release_stage()?,
                    replaced: self.replaced,
                    forgotten: self.forgotten,
                }))
            }
        })
    }

    fn trust(&self, proof: &Proof) -> ProofTrust {
        match (&self.vouched, proof) {
            _ if self.halted => ProofTrust::Contradicted,
            (Some(by), _) => ProofTrust::Confirmed(Confirmation { by: by.clone(), after_proof: true }),
            (None, Proof::Manual { by }) if !self.woken => {
                ProofTrust::Confirmed(Confirmation { by: by.clone(), after_proof: false })
            }
            _ => ProofTrust::Sound,
        }
    }

    fn release_stage(&self) -> Result<ReleaseStage, FormatError> {
        let at = self.released_at.unwrap_or_default().load();
        Ok(match (self.phase, self.release.as_ref().map(Release::read)) {
            (Phase::Releasing, release) => ReleaseStage::Removing(release.ok_or(NO_PODS)?),
            (Phase::Released, None) => ReleaseStage::Unneeded { at },
            (Phase::Released, Some(release)) if self.closed => ReleaseStage::Lifted { release, at },
            (Phase::Released, Some(release)) => {
                ReleaseStage::Released { release, at, round: 0, late_pods: LatePods::None }
            }
            _ if self.closed => ReleaseStage::Superseded,
            _ => ReleaseStage::Pending,
        })
    }
}

impl Proof {
    fn read(&self) -> proof::Proof {
        let heard = Vec::new();
        proof::Proof::from_stored(match self.clone() {
            Self::Power { level } => {
                proof::Grounds::Power(power::Grounds { level: level.load(), read_ago: None, heard })
            }
            Self::Lease { revoked_by } => {
                let revocations =
                    revoked_by.into_iter().map(|grantor| lease::Revocation { grantor: grantor.load(), times: None });
                proof::Grounds::Lease(lease::Grounds { revocations: revocations.collect(), heard })
            }
            Self::Reboot { boot_id } => proof::Grounds::Reboot(reboot::Grounds { boot_id, heard }),
            Self::Manual { by } => proof::Grounds::Manual(manual::Grounds { by, heard }),
        })
    }
}

impl Release {
    fn read(&self) -> release::Release {
        let grounds = match &self.evidence {
            Evidence::PowerOff => evidence::Grounds::PowerOff(None),
            Evidence::BootGate => evidence::Grounds::BootGate(None),
            Evidence::Operator(by) => evidence::Grounds::Operator(by.clone()),
            Evidence::BootId => evidence::Grounds::BootId(None),
        };
        let evidence = evidence::Evidence::from_stored(grounds);
        release::Release { evidence, pods: load(&self.pods), saved: load(&self.saved) }
    }
}
