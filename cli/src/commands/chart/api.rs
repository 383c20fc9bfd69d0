//! Finding the API servers, from a pod and for the coordinator on its host.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, Config};
use picket_proto::address;

/// Every distribution's certificate has this name, and OpenShift's has no host's address.
const SERVICE_NAME: &str = "kubernetes.default.svc";
const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 12;

#[derive(Clone, clap::Args)]
pub struct Servers {
    /// This host's address
    #[arg(long, env = "PICKET_HOST_IP", value_name = "IP")]
    pub host_ip: IpAddr,
    /// The API servers [default: the endpoints of the Service `kubernetes`]
    #[arg(long, env = "PICKET_API_SERVER", value_delimiter = ',', value_name = "HOST[:PORT]")]
    api_server: Vec<String>,
    /// The port of those that name none
    #[arg(long, env = "PICKET_API_PORT", default_value = "6443", value_name = "PORT")]
    api_port: u16,
}

impl Servers {
    fn given(&self) -> Result<Vec<String>> {
        self.api_server.iter().map(|host| Ok(address::normalize(host, self.api_port)?)).collect()
    }

    /// With the pod's own account, to whichever answers first. The Service's address needs kube-proxy, which may not be
    /// up, so the `known` addresses and this host are tried too.
    pub async fn connect(&self, known: Vec<String>) -> Result<Client> {
        let mut config = Config::incluster().context("this must run in a pod with a service account")?;
        config.connect_timeout = Some(TIMEOUT);
        config.read_timeout = Some(TIMEOUT * 3);
        let mut servers = self.given()?;
        if servers.is_empty() {
            servers = known;
            servers.extend([service_address()?, address::normalize(&self.host_ip.to_string(), self.api_port)?]);
        }
        let attempt = async |server: &String| {
            let mut config = config.clone();
            config.cluster_url = format!("https://{server}").parse()?;
            config.tls_server_name = address::host(server).parse::<IpAddr>().ok().map(|_| SERVICE_NAME.into());
            let client = Client::try_from(config)?;
            client.apiserver_version().await.with_context(|| server.clone())?;
            anyhow::Ok(client)
        };
        let (mut attempts, mut causes) = (servers.iter().map(attempt).collect::<FuturesUnordered<_>>(), Vec::new());
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(client) => return Ok(client),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        bail!("no API server answers; set the chart's kubernetes.apiServers: {}", causes.join("; "))
    }

    /// What the coordinator is to try, in order; never nothing. A server that is down leaves the endpoints, and may be
    /// the only one to come back, so `earlier` ones are kept.
    pub async fn current(&self, client: &Client, earlier: Vec<String>) -> Result<Vec<String>> {
        if !self.api_server.is_empty() {
            return self.given();
        }
        let slice = Api::<EndpointSlice>::namespaced(client.clone(), "default").get_opt("kubernetes").await?;
        let mut servers = Vec::new();
        if let Some(slice) = slice {
            let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
            let mut hosts: Vec<_> = slice.endpoints.into_iter().flat_map(|endpoint| endpoint.addresses).collect();
            hosts.sort_by_key(|host| (*host != self.host_ip.to_string(), host.clone()));
            servers.extend(hosts.iter().flat_map(|host| address::normalize(host, port.unwrap_or(self.api_port))));
        }
        let service = service_address()?;
        for server in earlier {
            if servers.len() < MOST_REMEMBERED && server != service && !servers.contains(&server) {
                servers.push(server);
            }
        }
        servers.push(service);
        Ok(servers)
    }
}

fn service_address() -> Result<String> {
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set; this must run in a pod"));
    Ok(address::normalize(&variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?.parse()?)?)
}
