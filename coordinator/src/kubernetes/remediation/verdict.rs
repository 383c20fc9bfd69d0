//! How far a remediation request has come, judged from the state, and how that is told to its maker.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use picket_core::{
    names::{Epoch, Name},
    spec::AfterFence,
    state::{Incarnation, Node, Phase, Reason, State},
};

use crate::kubernetes::{
    now,
    resources::{PicketRemediation, PicketRemediationStatus},
};

const SUCCEEDED: &str = "Succeeded";

pub struct Request {
    pub node: String,
    /// The id of the Picket cluster and the epoch, once its status names them.
    pub bound: Option<(String, Epoch)>,
    /// Unique to the request. It goes into the condemnation.
    pub by: String,
    /// Milliseconds since 1970.
    pub created: u64,
    /// Its maker has deleted it, or has given up on it.
    pub withdrawn: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The epoch is still to be condemned.
    Asking,
    Working,
    Done,
    Failed,
}

pub struct Verdict {
    pub stage: Stage,
    bound: Option<(String, Epoch)>,
    reason: &'static str,
    message: String,
    replaces: bool,
}

pub fn is_final(object: &PicketRemediation) -> bool {
    object.status.iter().flat_map(|it| &it.conditions).any(|it| it.type_ == SUCCEEDED && it.status != "Unknown")
}

/// Whether this id is that of this Picket cluster, or of one that it was restored from.
pub fn is_ours(state: &State, cluster: &str) -> bool {
    state.cluster.iter().chain(&state.ancestors).any(|id| id.to_string() == cluster)
}

impl Request {
    pub fn judge(&self, state: &State) -> Verdict {
        let failed = |reason, message: &str| Verdict {
            stage: Stage::Failed,
            bound: self.bound.clone(),
            reason,
            message: message.into(),
            replaces: false,
        };
        let node = self.node.parse::<Name>().ok().and_then(|name| state.nodes.get(&name));
        let (Some(node), Some(cluster)) = (node.filter(|it| !it.current.forgotten), state.cluster) else {
            return failed("UnknownNode", "Picket knows no such node; is its agent installed?");
        };
        let (cluster, epoch) = self.bound.clone().unwrap_or_else(|| (cluster.to_string(), self.meant(node)));
        if !is_ours(state, &cluster) {
            return failed("Forgotten", "Picket was set up anew after this request was made");
        }

        let current = epoch == node.current.epoch;
        let (stage, reason, message) = match node.incarnations().find(|it| it.epoch == epoch) {
            Some(it) if it.halted => (Stage::Working, "Halted", "it ran after its proof; see `picket explain`".into()),
            Some(it) if it.phase == Phase::Released => (Stage::Done, "Released", "it is fenced and released".into()),
            Some(it) if current && it.phase == Phase::Admitted => match it.refused {
                _ if self.withdrawn => (Stage::Failed, "Withdrawn", "it was withdrawn before any fence".into()),
                Some(guard) => (Stage::Asking, "Held", format!("the guard {} holds: {guard}", guard.name())),
                None => (Stage::Asking, "Requested", "it is to be condemned".into()),
            },
            Some(it) if it.phase == Phase::Condemned => (Stage::Working, "Condemned", "a proof is awaited".into()),
            Some(it) if current || it.phase == Phase::Releasing => {
                (Stage::Working, "Fenced", "it has stopped, and its pods are being released".into())
            }
            _ => (Stage::Done, "Rebooted", "that boot has ended, and a later one is admitted".into()),
        };
        let replaces = node.settings.after_fence == AfterFence::Replace && stage != Stage::Failed;
        Verdict { stage, bound: Some((cluster, epoch)), reason, message, replaces }
    }

    /// The boot that the request is about. That is an earlier one if a restore of etcd has wiped the request's status, or
    /// if Picket fenced the node by itself before it saw the request. The clocks that tell the latter may differ, which
    /// at worst costs or spares a fence that was asked for.
    fn meant(&self, node: &Node) -> Epoch {
        let answers = |it: &&Incarnation| {
            let ours = matches!(&it.condemnation, Some(it) if it.reason == Reason::Requested { by: self.by.clone() });
            ours || it.fence.as_ref().is_some_and(|fence| fence.at.0 >= self.created)
        };
        node.past.iter().rfind(answers).unwrap_or(&node.current).epoch
    }
}

impl Verdict {
    pub fn status(&self, request: &Request, before: Option<&PicketRemediationStatus>) -> PicketRemediationStatus {
        // NodeHealthCheck goes on to its next remediator at once on False. That would go around a guard that holds.
        let (processing, succeeded) = match self.stage {
            Stage::Asking | Stage::Working => ("True", "Unknown"),
            Stage::Done => ("False", "True"),
            Stage::Failed => ("False", "False"),
        };
        let deletion = if self.replaces { "True" } else { "False" };
        let condition = |(kind, status): (&str, &str)| {
            let same = before.iter().flat_map(|it| &it.conditions).find(|it| it.type_ == kind && it.status == status);
            Condition {
                type_: kind.into(),
                status: status.into(),
                reason: self.reason.into(),
                message: self.message.clone(),
                last_transition_time: same.map_or_else(now, |it| it.last_transition_time.clone()),
                observed_generation: None,
            }
        };
        let conditions =
            [("Processing", processing), (SUCCEEDED, succeeded), ("PermanentNodeDeletionExpected", deletion)];
        PicketRemediationStatus {
            node: Some(request.node.clone()),
            cluster: self.bound.as_ref().map(|(cluster, _)| cluster.clone()),
            epoch: self.bound.as_ref().map(|(_, epoch)| epoch.0 as i64),
            conditions: conditions.map(condition).into(),
        }
    }
}
