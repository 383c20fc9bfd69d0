//! Today's commands in format 1, for a leader whose cluster still has a coordinator that speaks no other. Today's rules
//! have passed them already.

use picket_core::{
    names::Name,
    release::evidence::Grounds,
    rules::{self, CondemnRequest, Refusal},
    state,
};

use super::{
    FORMAT,
    command::{Change, Charge, Command, Proposal},
    state::{Evidence, Proof, Release},
};
use crate::{mirror::store, spec_needs, two};

const TOO_NEW: Refusal = Refusal::NeedsFormat(two::FORMAT);

pub fn translate(state: &state::State, proposal: &rules::Proposal) -> Result<Proposal, Refusal> {
    use rules::Command as Live;
    let command = match proposal.command.clone() {
        Live::Lead { cluster } => Command::Lead { cluster: cluster.0 },
        Live::Tick => Command::Tick,
        Live::Upgrade { .. } | Live::UseKubernetes | Live::Pair(_) => return Err(TOO_NEW),
        Live::Members(members) => Command::Members(store(&members)),
        Live::Leaving { id, leaving } => Command::Leaving { id: id.0, leaving },
        Live::Panel(panel) => Command::Panel(panel),
        Live::Apply { spec, .. } if spec_needs(&spec).format > FORMAT => return Err(TOO_NEW),
        Live::Apply { spec, by } => Command::Apply { spec, by },
        Live::Pause { node, span, by } => Command::Pause { node, span, by },
        Live::Resume { node, by } => Command::Resume { node, by },
        Live::Deny { serial, denied, by } => Command::Deny { serial, denied, by },
        Live::Join { node, joined, named, by } => Command::Join { node, joined: store(&joined), named, by },
        Live::Admit { node, claim, holder_heard, stopping } => {
            Command::Admit { node, claim: store(&claim), rebooted: holder_heard.is_some(), stopping }
        }
        Live::Describe { node, description } => Command::Describe { node, description: store(&description) },
        Live::Condemn { requests, health } => {
            Command::Condemn { charges: requests.iter().map(charge).collect(), survey: store(&health) }
        }
        Live::Hold(holds) => {
            Command::Hold(holds.into_iter().map(|(node, epoch, guard)| (node, epoch.0, store(&guard))).collect())
        }
        Live::Change { node, epoch, change } => {
            Command::Change { change: translate_change(state, &node, change)?, node, epoch: epoch.0 }
        }
    };
    Ok(Proposal { term: proposal.term, clock: proposal.clock.0, time: proposal.time.0, command })
}

fn charge(request: &CondemnRequest) -> Charge {
    Charge {
        node: request.node.clone(),
        epoch: request.epoch.0,
        reason: store(&request.reason),
        force: request.force,
        level: request.read_off.as_ref().map(|grounds| store(&grounds.level)),
        hearings: store(&request.heard),
    }
}

fn translate_change(state: &state::State, name: &Name, change: rules::Change) -> Result<Change, Refusal> {
    use rules::Change as Live;
    Ok(match change {
        Live::Facts(facts) => Change::Facts(store(&facts)),
        Live::Offer(terms) => Change::Offer(store(&terms)),
        Live::Acknowledge(acknowledgement) => Change::Acknowledge(store(&acknowledgement)),
        Live::Settle => Change::Settle,
        Live::Stop => Change::Stop,
        Live::Start => Change::Start,
        Live::SeenOn { level, identity } => Change::SeenOn { level: store(&level), matches: identity.matches },
        Live::BeginPower { switch, level, timeout } => {
            Change::BeginPower { switch: store(&switch), level: store(&level), timeout }
        }
        Live::EndPower { action, result } => Change::EndPower { action, result: store(&result) },
        Live::PowerOn { by } => Change::PowerOn { by },
        Live::ProvePower(grounds) => Change::Fence(Proof::Power { level: store(&grounds.level) }),
        Live::ProveLease(grounds) => {
            let revoked_by = grounds.revocations.iter().map(|revocation| store(&revocation.grantor));
            Change::Fence(Proof::Lease { revoked_by: revoked_by.collect() })
        }
        Live::Confirm(grounds) => Change::Confirm { by: grounds.by },
        Live::Alarm { proof } => Change::Alarm { proof },
        Live::Trust { by } => Change::Trust { by },
        Live::BeginRelease { findings, pods, saved } => {
            let evidence = match state.node(name)?.evidence(&findings, &state.spec.timing)?.grounds() {
                Grounds::PowerOff(_) => Evidence::PowerOff,
                Grounds::BootGate(_) => Evidence::BootGate,
                Grounds::Operator(by) => Evidence::Operator(by.clone()),
                Grounds::BootId(_) => Evidence::BootId,
            };
            Change::BeginRelease(Release { evidence, pods: store(&pods), saved: store(&saved) })
        }
        Live::Released => Change::Released,
        Live::NothingToRelease => Change::NothingToRelease,
        Live::Lifted => Change::Lifted,
        Live::Forget { by } => Change::Forget { by },
        Live::Leave { .. } if state.node(name)?.has_ended() => Change::Forget { by: name.to_string() },
        Live::Leave { .. } | Live::PassedTest(_) | Live::Distrust(_) | Live::LatePods => return Err(TOO_NEW),
    })
}
