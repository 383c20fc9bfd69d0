//! Upgrades the custom resources' definitions. Helm installs a chart's `crds` once, and never touches them again.

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use picket_coordinator::kubernetes::resources;

use super::api::Servers;
use crate::ui::Ui;

#[tokio::main(flavor = "current_thread")]
pub async fn run(servers: Servers, ui: &Ui) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(servers.connect(Vec::new()).await?);
    for definition in resources::definitions() {
        let name = definition.name_any();
        let applied = api.patch(&name, &PatchParams::apply("picket").force(), &Patch::Apply(definition)).await;
        applied.with_context(|| format!("cannot apply {name}"))?;
        ui.note(format_args!("{name} is up to date"));
    }
    Ok(())
}
