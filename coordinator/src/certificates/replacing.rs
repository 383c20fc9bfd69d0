//! Replacing the CA, in three steps: trust the new one, sign with it, and trust it alone.
//!
//! A step is taken only once every member and every running agent has the one before it. So any two of them accept each
//! other throughout, and the replacement may rest at any step for any time.

use std::collections::BTreeSet;

use picket_core::names::Name;
use picket_proto::{
    pki::{self, Authority},
    renewal,
    tls::Renewal,
    trust::{self, Former, Succession},
    v1::{self, replacement::Step},
};
use tonic::Status;

use super::{Certificates, unusable};

/// A chain has room for six certificates between a leaf and its root.
const MOST_BRIDGES: usize = 5;
/// For each CA. The list is sent in one message.
const MOST_ABSENT: usize = 500;

impl Certificates {
    /// Takes the next step towards `new`, if it can.
    pub(super) async fn replace(
        &self,
        new: &Authority,
        by: &Name,
        callers: Option<u64>,
    ) -> Result<v1::Replacement, Status> {
        let _replacing = self.replacing.lock().await;
        let old = self.authority().await?;
        let (trusted, mut succession) = (old.trusted_pem(), self.succession().await?);
        let (mut authorities, successor) = (old.trusted().map_err(unusable)?, new.certificate().clone());
        let step = match (authorities.contains(&successor), old.certificate() == &successor) {
            (false, _) => Step::Unknown,
            (true, false) => Step::Trusted,
            (true, true) if authorities.len() > 1 => Step::Signing,
            (true, true) => Step::Alone,
        };
        let revision = trust::revision(trusted);
        let mut waiting_for = self.laggards(revision).await;
        waiting_for.extend(callers.filter(|callers| *callers != revision).map(|_| "the caller's bundle".into()));
        let absent = self.absent();
        let answer = |step: Step, trusted: &str, waiting_for| v1::Replacement {
            step: step.into(),
            trusted: trusted.into(),
            waiting_for,
            absent: absent.iter().map(|(_, name)| name.clone()).collect(),
        };
        if !waiting_for.is_empty() || step == Step::Alone {
            return Ok(answer(step, trusted, waiting_for));
        }

        // An operator's CA that cannot sign for this cluster must show before anyone trusts it.
        let certificate = self.sign_again(new, &self.engine.credentials().own())?;
        let mut renewal = Renewal::default();
        let next = match step {
            Step::Unknown => {
                authorities.push(successor);
                Step::Trusted
            }
            Step::Trusted => {
                succession.bridges.push(old.endorse(new).map_err(unusable)?);
                succession.bridges.drain(..succession.bridges.len().saturating_sub(MOST_BRIDGES));
                (renewal.certificate, renewal.ca_key) = (certificate, new.key_pem());
                Step::Signing
            }
            Step::Signing | Step::Alone => {
                authorities.retain(|authority| *authority != successor);
                let epochs = absent.iter().map(|(epoch, _)| *epoch).collect();
                retire(&mut succession, pki::certificates_pem(&authorities), &epochs);
                authorities = vec![successor];
                Step::Alone
            }
        };
        (renewal.trusted, renewal.succession) = (trust::revise(trusted, &authorities), succession.to_json());
        let answer = answer(next, &renewal.trusted, vec!["everyone".into()]);
        renewal::adopt(self.engine.credentials(), renewal).await.map_err(unusable)?;
        tracing::info!(%by, step = next.as_str_name(), "took a step in replacing the CA");
        Ok(answer)
    }

    /// Those that run, and are not known to have this revision.
    async fn laggards(&self, revision: u64) -> Vec<String> {
        let members = self.members.trust_of_others().await.into_iter().filter(|(_, theirs)| *theirs != Some(revision));
        let running: Vec<_> = self.engine.read(|me, _| {
            me.state.nodes.iter().filter(|(_, node)| node.current.is_running()).map(|(name, _)| name.clone()).collect()
        });
        let agents = running.into_iter().filter(|name| !self.streams.shows(name, revision));
        members
            .map(|(name, _)| format!("coordinator {name}"))
            .chain(agents.map(|name| format!("agent {name}")))
            .collect()
    }

    /// The epochs and names of the nodes that are stopped or fenced.
    fn absent(&self) -> Vec<(u64, String)> {
        self.engine.read(|me, _| {
            let nodes = me.state.nodes.iter().map(|(name, node)| (name, &node.current));
            let absent = nodes.filter(|(_, current)| !current.is_running() && !current.is_forgotten());
            absent.map(|(name, current)| (current.epoch.0, name.to_string())).collect()
        })
    }
}

/// Keeps of each former CA only what a node that is still absent needs.
fn retire(succession: &mut Succession, authorities: String, absent: &BTreeSet<u64>) {
    succession.former.push(Former { authorities, absent: absent.iter().rev().take(MOST_ABSENT).copied().collect() });
    succession.former.iter_mut().for_each(|former| former.absent.retain(|epoch| absent.contains(epoch)));
    succession.former.retain(|former| !former.absent.is_empty());
    succession.former.drain(..succession.former.len().saturating_sub(MOST_BRIDGES));
}
