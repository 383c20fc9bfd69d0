//! The rule for each command: when it is refused, and what it changes.
//!
//! Only the leader runs them. It decides its commands against the state that it has applied, and proposes the outcome
//! as an [`Entry`], which takes effect only if that is still the state.

mod admission;
mod cluster;
mod command;
mod condemning;
mod draft;
mod guards;
mod identities;
mod pairing;
mod proving;
mod refusal;
mod releasing;
mod switching;
mod terms;

use self::draft::Draft;
pub use self::{
    admission::Way,
    command::{Change, Command, CondemnRequest, Culprit, HealthSummary, Proposal},
    guards::GuardInputs,
    pairing::{PairChange, SentOffs, Warrant},
    refusal::Refusal,
};
use crate::{
    names::{Epoch, Name},
    state::{Entry, State},
};

/// On success, the number of the decision.
pub type Outcome = Result<u64, Refusal>;

/// An entry takes no more commands once it holds this many nodes, which keeps it well within what Raft takes.
const FULL: usize = 64;

/// Decides proposals in turn, each in the state that those before it leave, and takes no more than fit in one entry.
/// There is no entry if they changed nothing. `state` is left as it was.
pub fn decide(
    state: &mut State,
    term: u64,
    proposals: impl IntoIterator<Item = Proposal>,
) -> (Option<Entry>, Vec<Outcome>) {
    let mut draft = Draft::new(state);
    let mut outcomes = Vec::new();
    for proposal in proposals {
        outcomes.push(if proposal.term == term { draft.decide(proposal) } else { Err(Refusal::OtherTerm) });
        // A new spec changes every node's settings, which is left to the entry.
        if draft.spec.is_some() || draft.touched_nodes().len() >= FULL {
            break;
        }
    }
    draft.find_shared_identifiers();
    let entry = draft.finish(term);
    let matters = outcomes.iter().any(Result::is_ok) || !entry.nodes.is_empty();
    (matters.then_some(entry), outcomes)
}

impl Draft<'_> {
    fn decide(&mut self, Proposal { clock, time, command, .. }: Proposal) -> Outcome {
        let number = self.begin_decision(clock, time);
        if self.state.cluster.format < command.format() {
            return Err(Refusal::NeedsFormat(command.format()));
        }
        match command {
            Command::Lead { cluster } => self.state.cluster.id = self.state.cluster.id.or(Some(cluster)),
            Command::Tick => {}
            Command::Upgrade { format, able } => self.upgrade(format, &able)?,
            Command::UseKubernetes => self.state.cluster.kubernetes = true,
            Command::Members(members) => self.set_members(members),
            Command::Leaving { id, leaving } => self.set_leaving(id, leaving)?,
            Command::Panel(panel) => self.set_panel(panel),
            Command::Pair(change) => self.change_pair(change)?,
            Command::Apply { spec, by } => self.set_spec(spec, &by),
            Command::Pause { node, span, by } => self.begin_pause(node.as_ref(), span, by)?,
            Command::Resume { node, by } => self.end_pause(node.as_ref(), by)?,
            Command::Deny { serial, denied, by } => self.deny(serial, denied, &by),
            Command::Join { node, joined, named, by } => self.join(node, joined, named, &by)?,
            Command::Admit { node, claim, holder_heard, stopping } => {
                self.admit(&node, *claim, holder_heard, stopping)?
            }
            Command::Describe { node, description } => self.describe(&node, description)?,
            Command::Condemn { requests, health } => self.condemn(requests, &health)?,
            Command::Hold(holds) => holds.into_iter().for_each(|(node, epoch, guard)| self.hold(&node, epoch, guard)),
            Command::Change { node, epoch, change } => self.change(&node, epoch, change)?,
        }
        Ok(number)
    }

    fn change(&mut self, name: &Name, epoch: Epoch, change: Change) -> Result<(), Refusal> {
        let outlives_epoch = matches!(change, Change::Alarm { .. } | Change::Released);
        if !outlives_epoch {
            self.state.node_in(name, epoch)?;
        }
        let new_facts = matches!(change, Change::Facts(_));

        let mut subject = self.subject(name)?;
        subject.journal.epoch = Some(epoch);
        match change {
            Change::Facts(facts) => subject.set_facts(*facts)?,
            Change::Offer(terms) => subject.offer(terms)?,
            Change::Acknowledge(acknowledgement) => subject.acknowledge(acknowledgement)?,
            Change::Settle => subject.node.current.settled = true,
            Change::Stop => subject.stop()?,
            Change::Start => subject.start()?,
            Change::PassedTest(test) => subject.pass_test(test),

            Change::SeenOn { level, identity } => subject.see_on(level, identity)?,
            Change::BeginPower { switch, level, timeout } => subject.begin_power(switch, level, timeout)?,
            Change::EndPower { action, result } => subject.end_power(action, result)?,
            Change::PowerOn { by } => subject.ask_for_power(by)?,

            Change::ProvePower(grounds) => subject.prove_power(grounds)?,
            Change::ProveLease(grounds) => subject.prove_lease(grounds)?,
            Change::Confirm(grounds) => subject.confirm(grounds)?,
            Change::Alarm { proof } => subject.raise_alarm(epoch, proof)?,
            Change::Distrust(culprit) => subject.distrust(culprit),
            Change::Trust { by } => subject.trust(&by)?,

            Change::BeginRelease { findings, pods, saved } => subject.begin_release(&findings, pods, saved)?,
            Change::Released => subject.end_release(epoch)?,
            Change::NothingToRelease => subject.skip_release()?,
            Change::LatePods => subject.begin_round()?,
            Change::Lifted => subject.lift()?,
            Change::Forget { by } => subject.forget(format!("{by} had it forgotten"), false)?,
            Change::Leave { why } => subject.forget(why, true)?,
        }
        subject.node.current.revision = subject.number;

        if new_facts && self.state.cluster.panel.contains(name) {
            self.revise_directory();
        }
        self.tidy_if_retired(name);
        Ok(())
    }
}
