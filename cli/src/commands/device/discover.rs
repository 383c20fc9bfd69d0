//! `picket device discover`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use picket_core::{firmware, names::Name, power::Identity};
use picket_fence_drivers::{Drivers, Found};
use picket_spec::{Device, Level};
use serde::Serialize;
use serde_json::{Value, json};

use super::addresses;
use crate::{cluster::Target, input, ui::Ui};

const AT_ONCE: usize = 32;
const BMC_PATIENCE: Duration = Duration::from_secs(30);
const HYPERVISOR_PATIENCE: Duration = Duration::from_secs(300);
const MAX_NODES_BYTES: usize = 256 << 20;

/// Find out which BMC or virtual machine is whose, and print the spec
///
/// It only reads, and tries each login once. Each machine that it finds is matched to a node by its UUID.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket device discover ipmi 192.0.2.10-40 --username picket --password-file bmc --secrets-dir secrets
  picket device discover redfish 192.0.2.0/26 --username picket --password-file bmc --secrets-dir secrets --pin
  kubectl get nodes -o json | picket device discover proxmox https://pve1:8006 --nodes - --cluster edge-7 \\
    --username 'picket@pve!fence' --password-file pve --ca-file pve-root-ca.pem --secrets-dir secrets")]
pub struct Args {
    kind: Kind,
    /// BMCs' names, addresses, ranges (192.0.2.10-40) or networks (192.0.2.0/26); or a hypervisor's URL or URI
    #[arg(required = true, value_name = "WHERE", value_delimiter = ',')]
    places: Vec<String>,
    /// The account, or Proxmox's token id
    #[arg(long, env = "PICKET_USERNAME", value_name = "NAME")]
    username: Option<String>,
    /// The file in --secrets-dir with its password, or the token's secret
    #[arg(long, env = "PICKET_PASSWORD_FILE", value_name = "NAME")]
    password_file: Option<String>,
    /// The file in --secrets-dir with the certificates to trust
    #[arg(long, env = "PICKET_CA_FILE", value_name = "NAME")]
    ca_file: Option<String>,
    /// Trust the certificate that each device shows now, and write its fingerprint into the spec
    #[arg(long, env = "PICKET_PIN", conflicts_with = "ca_file")]
    pin: bool,
    /// Any other setting of the device, such as cipherSuite=3 or keyFile=libvirt-key
    #[arg(long, env = "PICKET_SET", value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The folder of the files that are named
    #[arg(long, env = "PICKET_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The output of `kubectl get nodes -o json`; - reads standard input [default: ask the running cluster]
    #[arg(long, env = "PICKET_NODES", value_name = "FILE", requires = "cluster")]
    nodes: Option<PathBuf>,
    /// The cluster's name, for --nodes
    #[arg(long, env = "PICKET_CLUSTER", value_name = "NAME")]
    cluster: Option<Name>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Ipmi,
    Redfish,
    Proxmox,
    Vsphere,
    Libvirt,
}

#[derive(Serialize)]
struct Discovered {
    cluster: Name,
    nodes: BTreeMap<Name, Node>,
}

#[derive(Serialize)]
struct Node {
    fence: Vec<Level>,
}

impl Args {
    fn is_bmc(&self) -> bool {
        matches!(self.kind, Kind::Ipmi | Kind::Redfish)
    }

    /// A hypervisor's `vm` is a stand-in, until a machine has been found.
    fn settings(&self, place: &str) -> Result<Value> {
        let url = if place.contains("://") { place.to_owned() } else { format!("https://{place}") };
        let (user, secret) = (&self.username, &self.password_file);
        let mut settings = match self.kind {
            Kind::Ipmi => json!({"address": place, "username": user, "passwordFile": secret}),
            Kind::Redfish => json!({"url": url, "username": user, "passwordFile": secret}),
            Kind::Proxmox => json!({"url": url, "tokenId": user, "tokenFile": secret, "vm": "any"}),
            Kind::Vsphere => json!({"url": url, "username": user, "passwordFile": secret, "vm": "any"}),
            Kind::Libvirt => json!({"uri": place, "vm": "any"}),
        };
        let is_whole = settings.as_object().is_some_and(|keys| !keys.values().any(Value::is_null));
        ensure!(is_whole, "pass --username and --password-file");
        if let Some(name) = &self.ca_file {
            settings["caFile"] = json!(name);
        }
        for setting in &self.set {
            let (key, text) = setting.split_once('=').context("--set takes KEY=VALUE")?;
            settings[key] = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        }
        Ok(settings)
    }

    fn level(&self, settings: &Value) -> Result<Level> {
        let kind = json!(self.kind);
        Ok(serde_json::from_value(json!({kind.as_str().unwrap_or_default(): settings}))?)
    }

    /// Each machine at one place, with the level that switches it.
    async fn search(&self, drivers: &Drivers, mut settings: Value) -> Result<Vec<(Level, Found)>> {
        let patience = if self.is_bmc() { BMC_PATIENCE } else { HYPERVISOR_PATIENCE };
        if self.pin {
            let url = serde_json::from_value(settings["url"].clone())?;
            settings["fingerprint"] = json!(drivers.fingerprint(&url, BMC_PATIENCE).await.map_err(anyhow::Error::msg)?);
        }
        let device: Device = self.level(&settings)?.devices()[0].clone();
        let with_level = |found: Found| {
            let mut settings = settings.clone();
            if let Some(name) = &found.name {
                settings[if self.is_bmc() { "system" } else { "vm" }] = json!(name);
            }
            Ok((self.level(&settings)?, found))
        };
        drivers.discover(&device, patience).await.map_err(anyhow::Error::msg)?.into_iter().map(with_level).collect()
    }

    /// The cluster's name, and each node's UUID.
    async fn nodes(&self) -> Result<(Name, Vec<(Name, String)>)> {
        let Some((path, cluster)) = self.nodes.as_ref().zip(self.cluster.clone()) else {
            let status = self.target.open().context("with no cluster running, pass --nodes")?.status().await?;
            let nodes = status.nodes.into_iter().filter(|node| !node.retired);
            return Ok((status.cluster, nodes.map(|node| (node.name, node.machine_id)).collect()));
        };
        let bytes = input::read(path, MAX_NODES_BYTES)?;
        ensure!(bytes.len() <= MAX_NODES_BYTES, "--nodes is larger than 256 MiB");
        let list = picket_spec::text::decode(&bytes).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let items = list.as_ref().and_then(|list| list["items"].as_array());
        let node = |item: &Value| {
            let uuid = item["status"]["nodeInfo"]["systemUUID"].as_str().unwrap_or_default();
            Ok((item["metadata"]["name"].as_str().unwrap_or_default().parse()?, uuid.to_owned()))
        };
        let items = items.context("--nodes is not the output of `kubectl get nodes -o json`")?;
        Ok((cluster, items.iter().map(node).collect::<Result<_>>()?))
    }
}

/// A node gets a device only if each is the other's one match. A guess could switch off the wrong machine.
fn pair(nodes: &[(Name, String)], machines: &[(Level, Found)], ui: &Ui) -> BTreeMap<Name, Node> {
    let identity = |uuid: &str| Identity { uuid: Some(uuid.to_owned()), ..Identity::default() };
    let mut paired = BTreeMap::new();
    for (name, uuid) in nodes {
        let fitting: Vec<_> = machines.iter().filter(|(_, found)| found.is(&identity(uuid))).collect();
        match fitting[..] {
            _ if firmware::uuid(uuid).is_none() => ui.warn(format_args!("{name} is left out: it reports no UUID")),
            [] => ui.warn(format_args!("{name} is left out: nothing that was found has its UUID")),
            [(level, found)] if nodes.iter().filter(|(_, uuid)| found.is(&identity(uuid))).count() == 1 => {
                paired.insert(name.clone(), Node { fence: vec![level.clone()] });
            }
            [_] => ui.warn(format_args!("{name} is left out: another node has the same UUID")),
            _ => {
                let levels: Vec<_> = fitting.iter().map(|(level, _)| level.to_string()).collect();
                ui.warn(format_args!("{name} is left out: its UUID is that of {}", levels.join(" and ")));
            }
        }
    }
    paired
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    ensure!(!args.pin || !matches!(args.kind, Kind::Ipmi | Kind::Libvirt), "--pin is for devices that speak HTTPS");
    let places = if args.is_bmc() { addresses::expand(&args.places)? } else { args.places.clone() };
    let drivers = Drivers::new(args.secrets_dir.clone(), None);
    let mut searches = Vec::new();
    for place in &places {
        let settings = args.settings(place)?;
        let level = args.level(&settings)?;
        if searches.is_empty() {
            drivers.validate(&level).await.map_err(anyhow::Error::msg)?;
        }
        searches.push(args.search(&drivers, settings));
    }
    let (cluster, nodes) = args.nodes().await?;

    let (mut machines, mut failures) = (Vec::new(), BTreeMap::<String, Vec<&str>>::new());
    let outcomes: Vec<_> = stream::iter(searches).buffered(AT_ONCE).collect().await;
    for (place, outcome) in places.iter().zip(outcomes) {
        match outcome {
            Ok(found) => machines.extend(found),
            Err(error) => failures.entry(error.to_string()).or_default().push(place),
        }
    }
    for (cause, places) in failures {
        ui.warn(format_args!("{}: {cause}", places.join(", ")));
    }
    let paired = pair(&nodes, &machines, ui);
    if paired.is_empty() {
        bail!("none of the {} machines that were found is a node's: put right what is reported above", machines.len());
    }
    ui.note(format_args!(
        "{} of {} nodes have a device, of {} that were found",
        paired.len(),
        nodes.len(),
        machines.len()
    ));
    let discovered = Discovered { cluster, nodes: paired };
    ui.show(&discovered, || picket_spec::to_yaml(&discovered))
}
