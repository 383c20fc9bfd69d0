//! The five calls of etcd's API that a pair needs, with only the fields that it reads. etcd's own client crate needs
//! `protoc` to build.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tonic::{
    Request,
    client::Grpc,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;

use super::Manifest;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty until it has started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(prost::Message)]
struct Members {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(prost::Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

#[derive(prost::Message)]
struct Status {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(prost::Message)]
struct Add {
    #[prost(string, repeated, tag = "1")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    is_learner: bool,
}

#[derive(prost::Message)]
struct Id {
    #[prost(uint64, tag = "1")]
    id: u64,
}

pub struct Api(Endpoint);

impl Api {
    /// It shows the member's peer certificate, which kubeadm issues for clients too.
    pub fn new(manifest: &Manifest) -> Result<Self> {
        let url = manifest.first_url("listen-client-urls")?.replace("//0.0.0.0:", "//127.0.0.1:");
        let endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("etcd listens on {url:?}"))?;
        if !url.starts_with("https:") {
            return Ok(Self(endpoint));
        }
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = ClientTlsConfig::new()
            .domain_name(host)
            .ca_certificate(Certificate::from_pem(manifest.file("trusted-ca-file")?))
            .identity(Identity::from_pem(manifest.file("peer-cert-file")?, manifest.file("peer-key-file")?));
        Ok(Self(endpoint.tls_config(tls).context("cannot use etcd's certificates")?))
    }

    /// Its ids, and its version.
    pub async fn status(&self) -> Result<(Header, String)> {
        let status: Status = self.call("Maintenance/Status", ()).await?;
        Ok((status.header.unwrap_or_default(), status.version))
    }

    /// As this member knows them, which takes no quorum.
    pub async fn members(&self) -> Result<Vec<Member>> {
        self.call("Cluster/MemberList", ()).await.map(|list: Members| list.members)
    }

    pub async fn add_learner(&self, url: &str) -> Result<()> {
        self.call("Cluster/MemberAdd", Add { peer_urls: vec![url.into()], is_learner: true }).await
    }

    pub async fn promote(&self, id: u64) -> Result<()> {
        self.call("Cluster/MemberPromote", Id { id }).await
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.call("Cluster/MemberRemove", Id { id }).await
    }

    async fn call<In, Out>(&self, method: &str, request: In) -> Result<Out>
    where
        In: prost::Message + 'static,
        Out: prost::Message + Default + 'static,
    {
        let call = async {
            let mut client = Grpc::new(self.0.connect().await?);
            client.ready().await?;
            let path = format!("/etcdserverpb.{method}").parse()?;
            let answer = client.unary(Request::new(request), path, ProstCodec::default()).await;
            answer.map(tonic::Response::into_inner).map_err(|status| anyhow!("{}", status.message()))
        };
        let answer = timeout(PATIENCE, call).await.unwrap_or_else(|_| Err(anyhow!("no answer in {PATIENCE:?}")));
        answer.map_err(|error| anyhow!("etcd at {}: {}", self.0.uri(), error.root_cause()))
    }
}
