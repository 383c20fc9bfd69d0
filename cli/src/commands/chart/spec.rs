//! Puts the resource `PicketSpec` in force, and says in its status what came of that.
//!
//! A spec from `picket apply` wins, since that is the way in when the API is down. The resource replaces it only when
//! told to, and takes over again by itself once the two agree.

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use picket_coordinator::kubernetes::resources::spec::{self, AUTHOR, NAME, PicketSpec, Standing};
use picket_proto::v1;
use picket_spec::{Spec, SpecError};
use serde_json::json;
use tonic::{Code, Response};

use crate::{cluster::Cluster, ui::Ui};

/// Its value is the revision of the stored spec that the resource may replace.
const REPLACE: &str = "picket.dev/replace";
/// The author of the specs that the chart's values gave before there was a resource.
const HELM: &str = "helm";

#[derive(Default)]
pub struct Resource {
    /// The resource's version and the stored spec's revision, when the two were last found to need nothing.
    settled: Option<(Option<String>, u64)>,
}

enum Verdict {
    InForce,
    Invalid(SpecError),
    /// By the leader, for what it lacks. That may be mended with no change to the resource.
    Refused(String),
    Overridden(String),
}

impl Resource {
    /// `location` is the leader's.
    pub async fn follow(
        &mut self,
        client: &Client,
        cluster: &mut Cluster,
        location: &v1::Location,
        ui: &Ui,
    ) -> Result<()> {
        let api = Api::<PicketSpec>::all(client.clone());
        let Some(resource) = api.get_opt(NAME).await? else { return Ok(()) };
        let revision = location.spec_revision.context("the PicketSpec waits for the leader to be upgraded")?;
        let seen = Some((resource.resource_version(), revision));
        if self.settled == seen {
            return Ok(());
        }
        let Some(verdict) = apply(&resource, cluster, revision, &location.spec_author).await? else { return Ok(()) };
        let standing = verdict.standing(&resource);
        if resource.status.as_ref() != Some(&standing) {
            ui.note(format_args!("the PicketSpec: {}", standing.conditions[0].message));
            let patch = json!({"metadata": {"resourceVersion": resource.resource_version()}, "status": standing});
            return match api.patch_status(NAME, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
                written => Ok(written.map(drop)?),
            };
        }
        self.settled = seen.filter(|_| !matches!(verdict, Verdict::Refused(_)));
        Ok(())
    }
}

/// `None` if another spec was stored meanwhile, most likely this one by another host's pod.
async fn apply(resource: &PicketSpec, cluster: &mut Cluster, revision: u64, author: &str) -> Result<Option<Verdict>> {
    let text = serde_saphyr::to_string(&resource.spec)?;
    if let Err(error) = Spec::parse(text.as_bytes()) {
        return Ok(Some(Verdict::Invalid(error)));
    }
    if let Some(key) = spec::unquoted_number(&resource.spec) {
        return Ok(Some(Verdict::Refused(format!("{key}: quote this number, since YAML reads 010 as 8"))));
    }
    // The history forgets in time, and the resource's last status must then speak for it.
    let was_in_force = resource.status.as_ref().is_some_and(|status| status.in_force);
    let is_ours = if author.is_empty() { revision == 0 || was_in_force } else { [AUTHOR, HELM].contains(&author) };
    let may_replace = is_ours || resource.annotations().get(REPLACE) == Some(&revision.to_string());

    let mut send = async |dry_run| {
        let request = v1::ApplyRequest { spec: text.clone().into(), dry_run, over_revision: Some(revision) };
        let call = async |mut client: crate::cluster::Client| match client.apply(request.clone()).await {
            Err(status)
                if matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition | Code::Aborted) =>
            {
                Ok(Response::new(Err(status)))
            }
            answer => answer.map(|applied| applied.map(Ok)),
        };
        cluster.order(call).await
    };
    let mut answer = send(!may_replace).await?;
    if !may_replace && answer.as_ref().is_ok_and(|applied| applied.changed) {
        let who = if author.is_empty() { "an operator" } else { author };
        return Ok(Some(Verdict::Overridden(format!(
            "{who} has applied another spec with `picket apply`. Put that one here; or, to replace it, run `kubectl \
             annotate --overwrite picketspec {NAME} {REPLACE}={revision}`"
        ))));
    }
    if !may_replace && answer.is_ok() {
        answer = send(false).await?;
    }
    Ok(match answer {
        Ok(_) => Some(Verdict::InForce),
        Err(status) if status.code() == Code::Aborted => None,
        Err(status) => Some(Verdict::Refused(status.message().into())),
    })
}

fn ready(resource: &PicketSpec) -> Option<&Condition> {
    resource.status.as_ref()?.conditions.first()
}

impl Verdict {
    fn standing(&self, resource: &PicketSpec) -> Standing {
        let (reason, message) = match self {
            Self::InForce => ("InForce", "it is in force".into()),
            Self::Invalid(error) => ("Invalid", error.to_string()),
            Self::Refused(why) => ("Refused", why.clone()),
            Self::Overridden(why) => ("Overridden", why.clone()),
        };
        let fault = if let Self::Invalid(error) = self { Some(error) } else { None };
        let (in_force, observed_generation) = (matches!(self, Self::InForce), resource.metadata.generation);
        let status = if in_force { "True" } else { "False" };
        let since = ready(resource).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let ready = Condition {
            type_: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation,
            last_transition_time: since.unwrap_or_else(|| Time(jiff::Timestamp::now())),
        };
        Standing {
            observed_generation,
            in_force,
            line: fault.map(|error| error.line as u32),
            key: fault.map(|error| error.key.clone()),
            conditions: vec![ready],
        }
    }
}
