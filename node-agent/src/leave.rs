//! `picket-agent leave`: has the cluster forget this node, so that its silence gets nothing switched off.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use picket_core::names::Name;
use picket_proto::{
    bundle::Bundle,
    tls::{self, Credentials, Role},
    v1::{self, admin_client::AdminClient},
};
use picket_spec::duration;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, transport::Channel};
use tracing::{info, warn};

use crate::memory;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Have the cluster forget this node, whose agent has stopped for good. Removing the package runs this
///
/// It fails if coordinators answer but cannot record that. If none answers, it takes the cluster to be gone.
#[derive(Clone, clap::Args)]
pub struct Args {
    /// This node's bundle
    #[arg(long, env = "PICKET_BUNDLE", default_value = "/etc/picket/agent", value_name = "DIR")]
    bundle: PathBuf,
    /// How long to wait for a leader
    #[arg(long, env = "PICKET_TIMEOUT", default_value = "20s", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

struct Search {
    credentials: Credentials,
    coordinators: BTreeMap<Name, Vec<String>>,
    any_answered: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, run_dir: &Path) -> Result<()> {
    let (_lock, memory) = memory::take_over(run_dir)?;
    let assignment = memory.and_then(|memory| memory.assignment);
    let bundle = Bundle::load(&args.bundle)?;
    let known = bundle.known_coordinators().into_iter().map(|known| (known.name, known.addresses));
    let told = assignment.iter().flat_map(|assignment| &assignment.directory.coordinators);
    let coordinators = known.chain(told.map(|member| (member.name.clone(), member.addresses.clone()))).collect();
    let mut search = Search { credentials: Credentials::load(&bundle)?, coordinators, any_answered: false };

    let name = &bundle.name;
    let epoch = assignment.map(|assignment| assignment.admission.epoch.0);
    let request = v1::NodeRequest { node: name.to_string(), epoch };
    let until = Instant::now() + args.timeout;
    while Instant::now() < until {
        if let Some(mut leader) = search.leader().await
            && let Ok(answer) = timeout(CALL_TIMEOUT, leader.forget(request.clone())).await
        {
            match answer.map_err(|status| (status.code(), status)) {
                Ok(_) | Err((Code::NotFound, _)) => {
                    info!("the cluster has forgotten {name}");
                    return Ok(());
                }
                Err((Code::FailedPrecondition, status)) => {
                    warn!("the cluster keeps {name}: {}; see `picket explain {name}`", status.message());
                    return Ok(());
                }
                Err(_) => {}
            }
        }
        sleep(Duration::from_millis(500)).await;
    }
    if search.any_answered {
        bail!(
            "no leader has a quorum, so {name} cannot be forgotten, and might be fenced later: start the coordinators"
        );
    }
    warn!("no coordinator answers; if the cluster still exists, run `picket forget {name}`");
    Ok(())
}

impl Search {
    /// Asks every coordinator once, and learns of those that they know.
    async fn leader(&mut self) -> Option<AdminClient<Channel>> {
        let ask = async |(name, addresses): (&Name, &Vec<String>)| {
            let mut client = AdminClient::new(tls::channel(&self.credentials, addresses, Role::Coordinator, name));
            let location = timeout(CALL_TIMEOUT, client.locate(v1::LocateRequest {})).await.ok()?.ok()?;
            Some((client, location.into_inner()))
        };
        let mut leader = None;
        for (client, location) in join_all(self.coordinators.iter().map(ask)).await.into_iter().flatten() {
            self.any_answered = true;
            let named = |known: v1::location::Coordinator| Some((known.name.parse().ok()?, known.addresses));
            self.coordinators.extend(location.coordinators.into_iter().filter_map(named));
            leader = leader.or(location.leading.then_some(client));
        }
        leader
    }
}
