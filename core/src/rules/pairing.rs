//! Decisions about a pair. Whether a box may go on alone is judged in [`crate::pair::right`], which sees the whole log.

use std::{collections::BTreeSet, time::Duration};

use picket_spec::LevelId;

use super::{
    Refusal,
    draft::{Draft, Subject},
    guards::is_over_hourly_limit,
    refusal::require,
};
use crate::{
    hearing::LastHeard,
    names::{Epoch, Name},
    power::Switch,
    proof::{manual, power},
    state::{Action, Away, Kind, Pair, Reason, Stage},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PairChange {
    /// Both boxes vote, and either could go on alone.
    Form(Pair),
    Dissolve,
    /// This node's box is shutting down, and gives up its right.
    HandOver {
        node: Name,
    },
    /// This one is in the entry that ends the other box's vote.
    GoAlone {
        absent: Name,
        warrant: Warrant,
        commands: SentOffs,
    },
    Advance {
        number: u64,
        stage: Stage,
    },
}

/// What stands in for the absent box's vote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warrant {
    Power {
        epoch: Epoch,
        grounds: power::Grounds,
    },
    Operator(manual::Grounds),
    /// It has been away since this decision.
    Away(u64),
}

/// The commands that the survivor sent with no quorum, and that the log has yet to take over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentOffs {
    pub levels: BTreeSet<LevelId>,
    pub may_land_for: Duration,
}

impl Draft<'_> {
    pub(super) fn change_pair(&mut self, change: PairChange) -> Result<(), Refusal> {
        let away = self.state.cluster.pair.as_ref().and_then(|pair| pair.away.clone());
        let both_vote =
            self.state.cluster.members.len() == 2 && away.as_ref().is_none_or(|away| away.stage == Stage::CaughtUp);
        match change {
            PairChange::Form(pair) => {
                require(both_vote, Refusal::NotWhole)?;
                let detail = format!("either of {} and {} can go on alone", pair.preferred.node, pair.other.node);
                self.journal().note_with(Kind::Pair, "whole", detail);
                self.state.cluster.pair = Some(pair);
            }
            PairChange::Dissolve => {
                self.state.cluster.pair.take().ok_or(Refusal::NotThePeer)?;
                self.journal().note_with(Kind::Pair, "ended", "the coordinators are no longer a pair");
            }
            PairChange::HandOver { node } => {
                require(both_vote, Refusal::NotWhole)?;
                self.leave_behind(&node, false)?;
                self.subject(&node)?.journal.note_with(Kind::Pair, "handed-over", "it is shutting down");
            }
            PairChange::GoAlone { absent, warrant, commands } => {
                let was_by_word = away.is_some_and(|away| away.by_word);
                let why = self.honour(&absent, warrant.clone(), commands)?;
                self.leave_behind(&absent, was_by_word || matches!(warrant, Warrant::Operator(_)))?;
                self.subject(&absent)?.journal.note_with(
                    Kind::Pair,
                    "alone",
                    format!("{why}, so its peer goes on alone"),
                );
            }
            PairChange::Advance { number, stage } => self.advance(number, stage)?,
        }
        // The boot gates follow the pair.
        self.revise_directory();
        Ok(())
    }

    fn leave_behind(&mut self, node: &Name, by_word: bool) -> Result<(), Refusal> {
        let cluster = &mut self.state.cluster;
        let pair = cluster.pair.as_mut().ok_or(Refusal::NotThePeer)?;
        let (half, _) = pair.sides(|half| half.node == *node).ok_or(Refusal::NotThePeer)?;
        let voter = cluster.members.iter().find(|member| member.name == half.coordinator).cloned();
        let coordinator = voter.or_else(|| pair.absence_of(half)?.coordinator.clone());
        let number = self.state.applied;
        pair.away = Some(Away { node: node.clone(), coordinator, number, stage: Stage::Parting, by_word });
        Ok(())
    }

    /// Records what the warrant proves of the node, and says it in words. One that was merely found off is left to the
    /// leader, whose guards apply.
    fn honour(&mut self, name: &Name, warrant: Warrant, commands: SentOffs) -> Result<String, Refusal> {
        let too_often =
            self.state.nodes.get(name).is_some_and(|node| is_over_hourly_limit(self.state, node, self.state.clock));
        match warrant {
            Warrant::Away(_) => {
                self.subject(name)?.record_offs(commands, Vec::new(), too_often);
                Ok("it is away".into())
            }
            Warrant::Operator(grounds) => {
                let why = format!("{} confirmed that it is off", grounds.by);
                let mut subject = self.subject(name)?;
                subject.record_offs(commands, grounds.heard.clone(), too_often);
                subject.confirm(grounds).map(|()| why)
            }
            Warrant::Power { epoch, grounds } => {
                let node = self.state.node_in(name, epoch)?;
                power::prove(grounds.clone(), node.trust(&grounds.level), &self.state.spec.timing)?;
                let why = format!("{} read off", node.level_name(&grounds.level));
                let mut subject = self.subject(name)?;
                subject.record_offs(commands, grounds.heard.clone(), too_often);
                if subject.node.current.awaits_proof() {
                    subject.prove_power(grounds)?;
                }
                Ok(why)
            }
        }
    }

    fn advance(&mut self, number: u64, stage: Stage) -> Result<(), Refusal> {
        let away = self.state.cluster.pair.as_mut().and_then(|pair| pair.away.as_mut());
        let away = away.filter(|away| away.number == number && away.stage < stage).ok_or(Refusal::OtherAbsence)?;
        away.stage = stage;
        let (node, (value, detail)) = (
            away.node.clone(),
            match stage {
                Stage::Parting | Stage::Out => ("out", "etcd does without it"),
                Stage::Joining => ("joining", "it is back, and no stale data of its will serve"),
                Stage::CaughtUp => ("caught-up", "it has caught up, and may vote"),
            },
        );
        self.subject(&node)?.journal.note_with(Kind::Pair, value, detail);
        Ok(())
    }
}

impl Subject<'_> {
    /// To send one was to condemn the node.
    fn record_offs(&mut self, SentOffs { levels, may_land_for }: SentOffs, heard: Vec<LastHeard>, too_often: bool) {
        if !levels.is_empty() && self.node.current.is_live() {
            self.count_condemnation();
            self.condemn(Reason::Silent, heard, too_often);
        }
        for level in levels {
            let condemnation = self.node.current.condemnation_mut();
            if condemnation.is_some_and(|condemnation| condemnation.switched_off.insert(level.clone())) {
                self.journal.note(Kind::PoweringOff, format!("through {}", self.node.level_name(&level)));
            }
            if !may_land_for.is_zero() {
                let (id, until) = (self.number, self.clock + may_land_for);
                self.node.actions.push(Action { id, switch: Switch::Off, level, until, first: false, returned: true });
            }
        }
    }
}
