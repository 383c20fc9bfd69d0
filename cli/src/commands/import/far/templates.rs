//! FAR's templates, picked out of the input.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use picket_core::names::Name;
use serde::{Deserialize, de::IgnoredAny};

use crate::commands::import::{
    Notes, flags,
    resources::{Metadata, Object, Values},
};

pub const KIND: &str = "FenceAgentsRemediationTemplate";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FarSpec {
    template: Option<Box<Inner>>,
    pub agent: Option<String>,
    #[serde(alias = "sharedParameters")]
    pub sharedparameters: Option<Values>,
    /// By parameter, and then by node.
    #[serde(alias = "nodeParameters")]
    pub nodeparameters: Option<BTreeMap<String, Option<Values>>>,
    pub shared_secret_name: Option<String>,
    pub node_secret_names: Option<Values>,
    pub timeout: Option<String>,
    pub remediation_strategy: Option<String>,
    #[serde(flatten)]
    pub others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Inner {
    spec: Option<FarSpec>,
}

pub struct Template {
    pub name: String,
    pub metadata: Metadata,
    pub spec: FarSpec,
}

impl Template {
    /// `None` for any other kind.
    pub fn of(Object { kind, metadata, spec, .. }: Object<FarSpec>, notes: &mut Notes) -> Result<Option<Self>> {
        let name = metadata.name().to_owned();
        let spec = match &*kind {
            KIND => {
                for key in spec.others.keys() {
                    notes.add(&name, format_args!("spec.{key} is left out: it is not under spec.template.spec"));
                }
                spec.template
                    .and_then(|inner| inner.spec)
                    .with_context(|| format!("{name} has no spec.template.spec"))?
            }
            "FenceAgentsRemediation" => {
                notes.add(&name, "this request to fence is read as a template: it fences nothing");
                spec
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { name, metadata, spec }))
    }

    /// Those that it lists.
    pub fn nodes(&self) -> Result<BTreeSet<Name>> {
        let by_parameter = self.spec.nodeparameters.iter().flatten().flat_map(|(_, nodes)| nodes);
        let names = by_parameter.chain(&self.spec.node_secret_names).flat_map(Values::keys);
        Ok(names.map(|name| name.parse()).collect::<Result<_, _>>()?)
    }

    pub fn may_be_strip(&self) -> bool {
        self.spec.agent.as_deref().is_some_and(flags::may_switch_outlets)
    }
}
