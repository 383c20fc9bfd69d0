//! `picket setup`: all that a coordinator's host needs after its packages.

mod bundles;
mod host;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use picket_coordinator::report::status::Status;
use picket_core::names::Name;
use picket_proto::{bundle::Bundle, v1};
use picket_spec::{Spec, duration};
use tokio::time::{Instant, sleep};

use crate::{cluster::Cluster, input, ui::Ui};

const TOKEN_SECONDS: u64 = 3600;

/// Make this host a coordinator, and a node if picket-agent is installed. The first host prints what the others run
///
/// It writes in /etc/picket, and starts the services. What is there already is kept, so it is safe to repeat.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo picket setup --cluster edge-7 --kubeconfig picket.conf --secrets secrets --spec spec.yaml
  picket token create --coordinator | ssh cp-2 sudo picket setup --token-file -")]
pub struct Args {
    /// Start a new cluster of this name
    #[arg(long, value_name = "NAME", required_unless_present = "token_file", conflicts_with = "token_file")]
    cluster: Option<Name>,
    /// Join a cluster, and take its kubeconfig and secrets. The file holds a token for coordinators; - is standard input
    #[arg(long, env = "PICKET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// This host's name in Kubernetes [default: the one in the token, or else the host's name]
    #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
    node: Option<Name>,
    /// Where the others reach this host; repeat it for several networks [default: its address on the way to the other
    /// coordinators, or to the default gateway]
    #[arg(long, env = "PICKET_ADDRESS", value_delimiter = ',', value_name = "HOST[:PORT]")]
    address: Vec<String>,
    /// A kubeconfig to install, which names no other file
    #[arg(long, env = "PICKET_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A folder of the files that the spec names, to install
    #[arg(long, env = "PICKET_SECRETS", value_name = "DIR")]
    secrets: Option<PathBuf>,
    /// A spec to apply before this host's agent starts
    #[arg(long, env = "PICKET_SPEC", value_name = "FILE", conflicts_with = "token_file")]
    spec: Option<PathBuf>,
    /// Run no agent here: this host is not a node
    #[arg(long, env = "PICKET_NO_AGENT", value_parser = clap::builder::BoolishValueParser::new())]
    no_agent: bool,
    /// How long to wait for the cluster
    #[arg(long, env = "PICKET_TIMEOUT", default_value = "2m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    host::check()?;
    let spec = args.spec.as_deref().map(read_spec).transpose()?;
    let coordinator = bundles::for_coordinator(&args, ui).await?;
    host::start_coordinator()?;
    let mut cluster = Cluster::open(&bundles::for_admin(&coordinator)?)?;
    let status = until_voter(&mut cluster, &coordinator, args.timeout).await?;
    if let Some(spec) = spec {
        let request = v1::ApplyRequest { spec, ..Default::default() };
        cluster.order(async |mut client| client.apply(request.clone()).await).await?;
    }
    let has_agent = !args.no_agent && host::has_unit(host::AGENT_UNIT);
    if has_agent {
        bundles::for_agent(&coordinator)?;
        picket_agent::enable_service(host::AGENT_UNIT)?;
    } else if !args.no_agent {
        ui.warn("picket-agent is not installed, so this host is not fenced: install it, and run this again");
    }

    let (name, voters) = (&coordinator.name, status.coordinators.iter().filter(|member| member.voter).count());
    let mut text = format!("{name} is a coordinator of {}, which has {voters}.", coordinator.cluster);
    let mut json =
        serde_json::json!({"cluster": coordinator.cluster, "name": name, "voters": voters, "agent": has_agent});
    if args.cluster.is_some() {
        let for_coordinators = format!("echo {} | sudo picket setup --token-file -", token(&mut cluster, true).await?);
        let for_nodes =
            format!("echo {} | sudo picket-agent join --start --token-file -", token(&mut cluster, false).await?);
        text += &format!(
            "\n\nOn each other coordinator's host, until there are three:\n\n  {for_coordinators}\n\nOn every other \
             node:\n\n  {for_nodes}\n\nBoth lines are secrets, and work for an hour. Then run `sudo picket doctor`."
        );
        json["join"] = serde_json::json!({"coordinator": for_coordinators, "node": for_nodes});
    }
    ui.show(&json, || text)
}

/// A mistake in it must show before anything is written.
fn read_spec(path: &std::path::Path) -> Result<Vec<u8>> {
    let bytes = input::read(path, picket_spec::MAX_BYTES)?;
    Spec::parse(&bytes).map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))?;
    Ok(bytes)
}

async fn until_voter(cluster: &mut Cluster, own: &Bundle, patience: Duration) -> Result<Status> {
    let until = Instant::now() + patience;
    loop {
        // One that is installed afresh is listed under its name before it has taken its old place.
        let votes = |status: &Status| {
            let listed = status.coordinators.iter().find(|member| member.name == own.name);
            !status.stale && listed.is_some_and(|member| member.voter) && bundles::has_joined(own)
        };
        match cluster.status().await {
            Ok(status) if votes(&status) => return Ok(status),
            _ if Instant::now() < until => sleep(Duration::from_millis(250)).await,
            _ => bail!("the coordinator runs, but is not a member yet; `journalctl -u picket-coordinator` says why"),
        }
    }
}

async fn token(cluster: &mut Cluster, coordinator: bool) -> Result<String> {
    let request = v1::CreateTokenRequest { node: String::new(), seconds: TOKEN_SECONDS, coordinator };
    Ok(cluster.order_certificates(async |mut client| client.create_token(request.clone()).await).await?.token)
}
