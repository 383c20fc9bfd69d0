//! Entries about the cluster as a whole: its spec, members, panel and pauses; and restoring it from a snapshot.

use std::time::Duration;

use super::{Incarnation, Kind, Pause, Phase, Refusal, State, event::Journal, require};
use crate::{
    message::Member,
    names::{ClusterId, CoordinatorId, Name},
    spec::Spec,
    time::WallTime,
};

/// How far a restored cluster jumps ahead, so that epochs stay fencing tokens although the snapshot is out of date.
const RESTORE_GAP: u64 = 1_000_000_000;

fn list<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    names.map(Name::as_str).collect::<Vec<_>>().join(", ")
}

impl State {
    pub(super) fn set_members(&mut self, members: Vec<Member>) {
        let detail = format!("the coordinators are {}", list(members.iter().map(|member| &member.name)));
        self.leaving.retain(|id| members.iter().any(|member| member.id == *id));
        (self.members, self.directory_revision) = (members, self.applied);
        self.journal().note(Kind::Members, detail);
    }

    pub(super) fn set_leaving(&mut self, id: CoordinatorId, leaving: bool) -> Result<(), Refusal> {
        if !leaving {
            self.leaving.remove(&id);
        } else if self.grantors().all(|member| member.id == id) {
            return Err(Refusal::NotAllowed("that is the last coordinator; add another one first".into()));
        } else if self.members.iter().any(|member| member.id == id) {
            self.leaving.insert(id);
        }
        self.directory_revision = self.applied;
        Ok(())
    }

    /// The coordinators that new terms name.
    pub fn grantors(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !self.leaving.contains(&member.id))
    }

    pub(super) fn set_panel(&mut self, panel: Vec<Name>) {
        let detail = match panel.len() {
            0 => "there are too few agents for a panel of witnesses".into(),
            _ => format!("the witnesses are {}", list(panel.iter())),
        };
        (self.panel, self.directory_revision) = (panel, self.applied);
        self.journal().note(Kind::Panel, detail);
    }

    pub(super) fn set_spec(&mut self, spec: Spec, by: &str) {
        (self.spec, self.spec_revision) = (spec, self.applied);
        self.resolve_settings();
        self.nodes.values_mut().for_each(|node| node.current.watchdog_error = None);
        self.journal().note(Kind::Applied, format!("{by} applied a spec"));
    }

    pub(super) fn deny(&mut self, serial: String, denied: bool, by: &str) {
        let kind = if denied { Kind::Denied } else { Kind::Allowed };
        self.journal().note_with(kind, &serial, format!("{by} {} the certificate or token {serial}", kind.name()));
        if denied {
            self.denied.insert(serial);
        } else {
            self.denied.remove(&serial);
        }
        self.directory_revision = self.applied;
    }

    fn pause_of<'a>(&'a mut self, name: Option<&'a Name>) -> Result<(&'a mut Option<Pause>, Journal<'a>), Refusal> {
        Ok(match name {
            Some(name) => self.open(name).map(|(node, journal)| (&mut node.pause, journal))?,
            None => (&mut self.pause, Journal { history: &mut self.history, time: self.time, node: None, epoch: None }),
        })
    }

    pub(super) fn begin_pause(&mut self, name: Option<&Name>, span: Duration, by: String) -> Result<(), Refusal> {
        let until = self.clock + span;
        let (pause, mut journal) = self.pause_of(name)?;
        journal.note(Kind::Paused, format!("{by} paused fencing for {} s", span.as_secs()));
        *pause = Some(Pause { until, by });
        Ok(())
    }

    pub(super) fn end_pause(&mut self, name: Option<&Name>, by: Option<String>) -> Result<(), Refusal> {
        let clock = self.clock;
        let (pause, mut journal) = self.pause_of(name)?;
        let Some(Pause { until, .. }) = *pause else { return Ok(()) };
        require(by.is_some() || until <= clock)?;
        *pause = None;
        journal.note(Kind::Resumed, by.map_or("the pause ran out".into(), |by| format!("{by} resumed fencing")));
        Ok(())
    }

    /// Makes this the first state of a new cluster. The old one went on for an unknown time after the snapshot, so no
    /// terms, condemnation or proof in it is acted on: a node that is really dead is found so again.
    pub fn restore_as(&mut self, cluster: ClusterId, time: WallTime) {
        self.ancestors.extend(self.cluster.replace(cluster));
        self.applied += RESTORE_GAP;
        self.history.skip(RESTORE_GAP);
        (self.time, self.directory_revision) = (time, self.applied);
        self.members.clear();
        self.leaving.clear();
        self.panel.clear();
        for node in self.nodes.values_mut() {
            node.actions.clear();
            let old = std::mem::take(&mut node.current);
            node.current = if old.forgotten {
                Incarnation { switched_off: Default::default(), power_on: None, replaced: true, restored: true, ..old }
            } else {
                let Incarnation { epoch, admitted_at, stopped, .. } = old;
                let (machine_id, boot_id, facts) = (old.machine_id.clone(), old.boot_id.clone(), old.facts.clone());
                let stopped = stopped.filter(|_| old.phase == Phase::Admitted);
                // Its taints may be on the Node, and still have to be lifted.
                node.past.extend(Some(old).filter(|old| old.phase >= Phase::Fenced));
                let restored = true;
                Incarnation { epoch, machine_id, boot_id, facts, admitted_at, stopped, restored, ..Default::default() }
            };
            for it in node.incarnations_mut().filter(|it| it.phase >= Phase::Fenced) {
                (it.evicted, it.halted) = (true, false);
                if it.phase == Phase::Releasing {
                    (it.phase, it.release) = (Phase::Fenced, None);
                }
            }
        }
        self.journal().note(Kind::Restored, "the cluster was restored from a snapshot");
    }
}
