//! The nodes that were given a certificate by joining.

use serde::{Deserialize, Serialize};

use super::{Kind, Refusal, State, event::Journal};
use crate::names::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// Every later join under this name gets the same one until it is denied, so one denial ends them all.
    pub serial: String,
    /// The digest of the newest joiner's public key.
    pub key: String,
}

impl State {
    pub(super) fn join(&mut self, node: Name, mut joined: Joined, named: bool, by: &str) -> Result<(), Refusal> {
        let earlier = self.joined.get(&node);
        let standing = earlier.filter(|it| !self.denied.contains(&it.serial));
        // The joiner asks again when an answer is lost.
        if standing.is_some_and(|it| it.key == joined.key) {
            return Ok(());
        }
        if !named && (earlier.is_some() || self.nodes.contains_key(&node)) {
            return Err(Refusal::NotAllowed(format!(
                "the name {node} is taken; if this is that node, use a token from `picket token create --node {node}`"
            )));
        }
        if let Some(standing) = standing {
            joined.serial.clone_from(&standing.serial);
        }
        let mut journal = Journal { history: &mut self.history, time: self.time, node: Some(&node), epoch: None };
        journal.note_with(Kind::Joined, &joined.serial, format!("it was given a certificate for {by}"));
        self.joined.insert(node, joined);
        Ok(())
    }
}
