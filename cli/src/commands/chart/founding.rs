//! The CA and the founders, as the Secret `picket-ca` holds them, and their public part in `picket-cluster`.
//!
//! The first installer to write the Secret has made them, and every other takes what it wrote.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Node, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use picket_core::names::Name;
use picket_proto::{
    address,
    bundle::{self, CA, CA_KEY, Coordinator},
    pki::Authority,
    site::{self, Founding},
};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{
    authority::{self, Site},
    cluster::kubernetes::PUBLIC,
};

const SECRET: &str = "picket-ca";
/// Says that no operator brought the CA, so an uninstall may delete it. Both objects have it, since either may be deleted
/// and written again.
const MADE_HERE: &str = "picket.dev/generated";
/// For an operator who is labelling three nodes one after another.
const MORE_FOUNDERS: Duration = Duration::from_secs(5);

/// The files of the folder `_ca`, by name.
#[derive(Clone, PartialEq)]
pub struct Papers(BTreeMap<String, String>);

impl Papers {
    pub fn new(trusted: String, key: String, founding: &Founding) -> Result<Self> {
        let files = [(CA, trusted), (CA_KEY, key), (site::FILE, founding.to_json()?)];
        Ok(Self(files.map(|(name, text)| (name.to_owned(), text)).into()))
    }

    pub async fn read(client: &Client) -> Result<Option<Self>> {
        let Some(secret) = Api::<Secret>::default_namespaced(client.clone()).get_opt(SECRET).await? else {
            return Ok(None);
        };
        let text = |(name, bytes): (String, ByteString)| {
            let text = picket_spec::text::decode(&bytes.0).with_context(|| format!("{name} in the Secret {SECRET}"))?;
            anyhow::Ok((name, text))
        };
        let papers = Self(secret.data.into_iter().flatten().map(text).collect::<Result<_>>()?);
        for name in [CA, CA_KEY, site::FILE] {
            ensure!(papers.0.contains_key(name), "the Secret {SECRET} has no {name}: make it from the folder pki/_ca");
        }
        Ok(Some(papers))
    }

    /// Reads them, or makes them with the Ready nodes that any of `selectors` picks as the founders.
    pub async fn read_or_found(client: &Client, cluster: &Name, selectors: &[String]) -> Result<Self> {
        // The ConfigMap is written second, so it is read first.
        let public = Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(PUBLIC).await?;
        let papers = match Self::read(client).await? {
            Some(papers) => papers,
            None if public.is_some() => bail!(
                "the Secret {SECRET} is gone. A running cluster writes it again; to start a new one, delete the \
                 ConfigMap {PUBLIC} too"
            ),
            None => Self::found(client, cluster, selectors).await?,
        };
        if public.is_none() {
            papers.publish_public_part(client).await?;
        }
        Ok(papers)
    }

    async fn found(client: &Client, cluster: &Name, selectors: &[String]) -> Result<Self> {
        let mut coordinators = founders(client, selectors).await?;
        if coordinators.len() < 3 {
            sleep(MORE_FOUNDERS).await;
            coordinators = founders(client, selectors).await?;
        }
        ensure!(!coordinators.is_empty(), "no Node that is to have a coordinator is Ready");
        let authority = Authority::generate(cluster)?;
        let ours =
            Self::new(authority.cert_pem(), authority.key_pem(), &Founding { cluster: cluster.clone(), coordinators })?;
        let secret = ours.secret(true);
        // Unlike `create`, an apply can be allowed for one name. Under a manager of its own it conflicts with any other.
        let once = PatchParams::apply(&format!("picket-founder-{:016x}", rand::random::<u64>()));
        match Api::<Secret>::default_namespaced(client.clone()).patch(SECRET, &once, &Patch::Apply(secret)).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            written => drop(written?),
        }
        Self::read(client).await?.with_context(|| format!("the Secret {SECRET} went as soon as it was made"))
    }

    /// Makes both objects say this, if they do not.
    pub async fn publish(&self, client: &Client) -> Result<()> {
        if Self::read(client).await.ok().flatten().as_ref() != Some(self) {
            let secrets = Api::<Secret>::default_namespaced(client.clone());
            let secret = self.secret(was_made_here(client).await?);
            secrets.patch(SECRET, &PatchParams::apply("picket").force(), &Patch::Apply(secret)).await?;
        }
        self.publish_public_part(client).await
    }

    async fn publish_public_part(&self, client: &Client) -> Result<()> {
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        let data = BTreeMap::from([CA, site::FILE].map(|name| (name.to_owned(), self.0[name].clone())));
        if maps.get_opt(PUBLIC).await?.and_then(|map| map.data).as_ref() != Some(&data) {
            let metadata = metadata(PUBLIC, was_made_here(client).await?);
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
            maps.patch(PUBLIC, &PatchParams::apply("picket").force(), &Patch::Apply(map)).await?;
        }
        Ok(())
    }

    fn secret(&self, made_here: bool) -> serde_json::Value {
        let data: BTreeMap<_, _> = self.0.iter().map(|(name, text)| (name, ByteString(text.clone().into()))).collect();
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(SECRET, made_here), "data": data})
    }

    /// Every CA that the cluster trusts.
    pub fn trusted(&self) -> &str {
        &self.0[CA]
    }

    /// As if `picket init` had written them into a folder, which lasts as long as the second value.
    pub fn site(&self) -> Result<(Site, TempDir)> {
        let scratch = tempfile::tempdir()?;
        let files: Vec<_> = self.0.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        bundle::create_folder(&scratch.path().join(authority::FOLDER), &files)?;
        Ok((Site::load(scratch.path()).with_context(|| format!("cannot use the Secret {SECRET}"))?, scratch))
    }
}

fn metadata(name: &str, made_here: bool) -> serde_json::Value {
    json!({"name": name, "annotations": BTreeMap::from_iter(made_here.then_some((MADE_HERE, "true")))})
}

/// A Secret that is there has the last word: an operator may have replaced it.
async fn was_made_here(client: &Client) -> Result<bool> {
    if let Some(secret) = Api::<Secret>::default_namespaced(client.clone()).get_opt(SECRET).await? {
        return Ok(secret.annotations().contains_key(MADE_HERE));
    }
    let map = Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(PUBLIC).await?;
    Ok(map.is_some_and(|map| map.annotations().contains_key(MADE_HERE)))
}

/// Deletes both objects, unless an operator brought them.
pub async fn discard(client: &Client) -> Result<()> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    if secrets.get_opt(SECRET).await?.is_some_and(|secret| secret.annotations().contains_key(MADE_HERE)) {
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        if maps.get_opt(PUBLIC).await?.is_some() {
            maps.delete(PUBLIC, &DeleteParams::default()).await?;
        }
        secrets.delete(SECRET, &DeleteParams::default()).await?;
    }
    Ok(())
}

/// A cluster forms only once every founder is up, so a node that is down joins later instead.
async fn founders(client: &Client, selectors: &[String]) -> Result<Vec<Coordinator>> {
    let mut founders = BTreeMap::new();
    for selector in selectors {
        let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default().labels(selector)).await?;
        founders.extend(nodes.iter().filter_map(founder).map(|founder| (founder.name.clone(), founder)));
    }
    Ok(founders.into_values().collect())
}

fn founder(node: &Node) -> Option<Coordinator> {
    let status = node.status.as_ref()?;
    status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    // The one that a pod is told as its host's.
    let of_kind = |kind| status.addresses.iter().flatten().find(|address| address.type_ == kind);
    let host = &of_kind("InternalIP").or_else(|| of_kind("ExternalIP"))?.address;
    let addresses = vec![address::normalize(host, address::COORDINATOR_PORT).ok()?];
    Some(Coordinator { name: node.name_any().parse().ok()?, addresses })
}
