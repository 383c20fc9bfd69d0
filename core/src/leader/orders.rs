//! The orders of operators that need what only the leader knows. Each gives `None` while this leader is too new to know
//! that, and is then to be asked again.

use super::{Leader, View};
use crate::{
    coordinator::Coordinator,
    names::{Epoch, Name},
    proof::manual,
    rules::{Change, Command, CondemnRequest, Refusal},
    state::Reason,
    time::{Instant, WallTime},
};

impl Leader {
    /// Asks for an incarnation to be fenced, as an operator or a remediation resource does.
    pub fn request(
        &self,
        me: &Coordinator,
        (name, epoch): (&Name, Epoch),
        by: String,
        force: bool,
        now: Instant,
    ) -> Result<Option<Command>, Refusal> {
        let node = me.state.node_in(name, epoch)?;
        let Some(view) = self.view(me, now, WallTime::default()).filter(|view| force || self.has_asked(*view)) else {
            return Ok(None);
        };
        let (reason, heard) = (Reason::Requested { by }, self.queries.words(view, &node.current).last_heard());
        let request = CondemnRequest { node: name.clone(), epoch, reason, force, read_off: None, heard };
        Ok(Some(Command::Condemn { requests: vec![request], health: self.health(view) }))
    }

    /// An operator's word that a machine is off, beside what the grantors hear.
    pub fn confirmation(
        &self,
        me: &Coordinator,
        (name, epoch): (&Name, Epoch),
        by: String,
        now: Instant,
    ) -> Result<Option<Command>, Refusal> {
        let node = me.state.node_in(name, epoch)?;
        Ok(self.view(me, now, WallTime::default()).filter(|view| self.has_asked(*view)).map(|view| {
            let heard = self.queries.words(view, node.subject_of_confirmation()).last_heard();
            Command::Change { node: name.clone(), epoch, change: Change::Confirm(manual::Grounds { by, heard }) }
        }))
    }

    /// Whether the other grantors have had time to answer this leader.
    pub(super) fn has_asked(&self, view: View) -> bool {
        self.began.is_some_and(|(_, at)| view.now.since(at) >= view.timing.heartbeat)
    }
}
