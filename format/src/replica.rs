//! One coordinator's way from the log's bytes to the state, and from a leader's commands to bytes, in whichever format
//! the cluster speaks. Reading and writing JSON are steps of their own, so that they need not hold up heartbeats.

use std::collections::VecDeque;

use picket_core::{
    rules::{self, Command, Outcome, Proposal, Refusal},
    state::{Entry, State},
    time::WallTime,
    version::Format,
};

use crate::{
    FormatError, framing,
    mirror::{Stores, store},
    one, two,
};

#[derive(Clone, Debug)]
pub struct Replica {
    /// The same state as format 1 has it, while the cluster speaks that.
    first: Option<Box<one::State>>,
}

#[derive(Clone, Debug)]
pub struct LogEntry(Written);

#[derive(Clone, Debug)]
enum Written {
    One(Box<one::Proposal>),
    Two(Box<Entry>),
}

pub struct Snapshot(Taken);

enum Taken {
    One(one::State),
    Two(two::State),
}

/// Proposals that were decided together, each with whoever waits for it.
pub struct Batch<Waiter> {
    /// `None` if all were refused, and nothing is to be written.
    pub entry: Option<LogEntry>,
    decided: Vec<(Waiter, Outcome)>,
    /// The entry is a command of format 1, whose outcome is known only once it is applied.
    provisional: bool,
}

impl Default for Replica {
    fn default() -> Self {
        Self { first: Some(Box::default()) }
    }
}

impl Replica {
    /// For a state that is not the one of any log yet: a restored one.
    pub fn of_restored() -> Self {
        Self { first: None }
    }

    pub fn open(snapshot: &[u8]) -> Result<(Self, State), FormatError> {
        if framing::format_of(snapshot)? == one::FORMAT {
            let mut first: Box<one::State> = framing::decode(one::FORMAT, snapshot)?;
            let state = first.open()?;
            return Ok((Self { first: Some(first) }, state));
        }
        Ok((Self { first: None }, framing::decode::<two::State>(two::FORMAT, snapshot)?.load()))
    }

    pub fn snapshot(&self, state: &State) -> Snapshot {
        Snapshot(match &self.first {
            Some(first) => Taken::One(first.with_history(&state.history)),
            None => Taken::Two(store(state)),
        })
    }

    /// `index` and `term` are Raft's. On success the outcome is the number of the entry's last decision.
    pub fn apply(&mut self, state: &mut State, index: u64, term: u64, entry: LogEntry) -> Result<Outcome, FormatError> {
        let (entry, outcome) = match (entry.0, &mut self.first) {
            (Written::One(proposal), Some(first)) => first.apply(index, term, *proposal)?,
            // It was decided before the upgrade, and landed after it.
            (Written::One(_), None) => return Ok(Err(Refusal::OtherState)),
            (Written::Two(entry), _) => {
                let last = entry.applied;
                (*entry, Ok(last))
            }
        };
        let outcome = state.apply(term, entry).map_err(Refusal::from).and(outcome);
        self.first.take_if(|_| state.cluster.format > one::FORMAT);
        Ok(outcome)
    }
}

impl<Waiter> Batch<Waiter> {
    /// Takes from the front of `queue` as many as go into one entry. Decide no more until that entry is applied, or
    /// given up on: any other would be decided in the same state, and only one of them can take effect.
    pub fn decide(state: &mut State, term: u64, queue: &mut VecDeque<(Proposal, Waiter)>) -> Self {
        let front = queue.front().map(|(proposal, _)| proposal);
        let in_first_format = front.filter(|_| state.cluster.format == one::FORMAT);
        let most = if in_first_format.is_some() { 1 } else { queue.len() };
        let command = in_first_format
            .filter(|proposal| !matches!(proposal.command, Command::Upgrade { .. }))
            .map(|proposal| one::translate(state, proposal));

        let mut waiters = Vec::new();
        let proposals = std::iter::from_fn(|| {
            let (proposal, waiter) = queue.pop_front()?;
            waiters.push(waiter);
            Some(proposal)
        });
        let (entry, mut outcomes) = rules::decide(state, term, proposals.take(most));
        let entry = match (entry, command) {
            (None, _) => None,
            (Some(entry), None) => Some(Written::Two(Box::new(entry))),
            (Some(_), Some(Ok(command))) => Some(Written::One(Box::new(command))),
            (Some(_), Some(Err(refusal))) => {
                outcomes = vec![Err(refusal)];
                None
            }
        };
        let provisional = matches!(entry, Some(Written::One(_)));
        Self { entry: entry.map(LogEntry), decided: waiters.into_iter().zip(outcomes).collect(), provisional }
    }

    /// Each proposal's outcome, given what came of applying the entry, or the caller's error if that is not known.
    pub fn conclude<E: Clone>(self, applied: Result<Outcome, E>) -> impl Iterator<Item = (Waiter, Result<Outcome, E>)> {
        self.decided.into_iter().map(move |(waiter, decided)| match &applied {
            Ok(Ok(_)) if !self.provisional => (waiter, Ok(decided)),
            applied => (waiter, applied.clone()),
        })
    }
}

impl LogEntry {
    /// For one command, on a copy of the state, which keeps its clock.
    pub fn decide(state: &State, term: u64, time: WallTime, command: Command) -> Result<Self, Refusal> {
        let proposal = Proposal { term, clock: state.clock, time, command };
        let mut batch = Batch::decide(&mut state.clone(), term, &mut [(proposal, ())].into());
        batch.decided.pop().map(|((), outcome)| outcome).transpose()?;
        batch.entry.ok_or(Refusal::OtherState)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        Ok(Self(match framing::format_of(bytes)? {
            one::FORMAT => Written::One(framing::decode(one::FORMAT, bytes)?),
            _ => Written::Two(Box::new(framing::decode::<two::Entry>(two::FORMAT, bytes)?.load())),
        }))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.0 {
            Written::One(proposal) => framing::encode(one::FORMAT, proposal),
            Written::Two(entry) => framing::encode(two::FORMAT, &two::Entry::store(entry)),
        }
    }

    pub fn format(&self) -> Format {
        match self.0 {
            Written::One(_) => one::FORMAT,
            Written::Two(_) => two::FORMAT,
        }
    }
}

impl Snapshot {
    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.0 {
            Taken::One(state) => framing::encode(one::FORMAT, state),
            Taken::Two(state) => framing::encode(two::FORMAT, state),
        }
    }
}
