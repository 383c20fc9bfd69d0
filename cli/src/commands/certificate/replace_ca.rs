//! `picket certificate replace-ca`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use picket_proto::{
    bundle::{self, Bundle, CA, CA_KEY},
    pki::Authority,
    renewal,
    site::Founding,
    tls::Credentials,
    v1::{self, replacement::Step},
};
use picket_spec::duration;
use tokio::time::{Instant, sleep};

use crate::{authority, cluster::Target, ui::Ui};

const EVERY: Duration = Duration::from_millis(300);
/// How many of those that it waits for are named.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `picket init` wrote, so that `picket issue` goes on working from it
    dir: Option<PathBuf>,
    /// Change to this CA, which may be an intermediate, instead of making one
    #[arg(long, env = "PICKET_CA_CERT", requires = "ca_key", value_name = "PEM")]
    ca_cert: Option<PathBuf>,
    /// That CA's key, which goes to every coordinator
    #[arg(long, env = "PICKET_CA_KEY", requires = "ca_cert", value_name = "PEM")]
    ca_key: Option<PathBuf>,
    /// How long to wait for the coordinators and agents
    #[arg(long, env = "PICKET_TIMEOUT", default_value = "5m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

pub async fn run(args: Args, target: &Target, ui: &Ui) -> Result<()> {
    let mut cluster = target.open()?;
    let own = cluster.bundle.clone();
    let name = cluster.status().await?.cluster;
    let folder = args.dir.map(|dir| dir.join(authority::FOLDER));
    if let Some(folder) = &folder {
        let theirs = Founding::load(folder)?.cluster;
        anyhow::ensure!(theirs == name, "{} is of the cluster {theirs}, and this is {name}", folder.display());
    }
    let new = match args.ca_cert.zip(args.ca_key) {
        Some((cert, key)) => authority::read_authority(&cert, &key)?,
        None => Authority::generate(&name)?,
    };
    ui.confirm(format_args!("Replace the CA of {name}? Other admins and viewers will need new bundles."))?;

    let (until, mut reached) = (Instant::now() + args.timeout, Step::Unknown);
    let replacement = loop {
        let revision = match &own {
            Some(bundle) => Some(follow(bundle).await.context("cannot keep your own bundle in step")?),
            None => None,
        };
        let request = v1::ReplaceAuthorityRequest { certificate: new.cert_pem(), key: new.key_pem(), revision };
        let now =
            cluster.order_certificates(async |mut client| client.replace_authority(request.clone()).await).await?;
        if std::mem::replace(&mut reached, now.step()) != reached {
            ui.note(describe(reached));
            if let Some(folder) = folder.as_ref().filter(|_| reached >= Step::Signing) {
                bundle::replace_file(folder, CA, now.trusted.as_bytes())?;
                bundle::replace_file(folder, CA_KEY, new.key_pem().as_bytes())?;
            }
        }
        if reached == Step::Alone && now.waiting_for.is_empty() {
            break now;
        }
        if Instant::now() >= until {
            let more = now.waiting_for.len().checked_sub(NAMED + 1).map(|more| format!(" and {} more", more + 1));
            bail!(
                "the replacement rests, which does no harm, for lack of {}{}: start, upgrade or remove each, and run this again",
                now.waiting_for.iter().take(NAMED).cloned().collect::<Vec<_>>().join(", "),
                more.unwrap_or_default()
            );
        }
        sleep(EVERY).await;
    };
    let absent = replacement.absent;
    ui.show(&serde_json::json!({"replaced": true, "absent": absent}), || match absent.is_empty() {
        true => "the CA is replaced".into(),
        false => {
            format!("the CA is replaced; these nodes are not running, and follow when they are: {}", absent.join(", "))
        }
    })
}

fn describe(step: Step) -> &'static str {
    match step {
        Step::Unknown => "A new leader does not know the new CA yet.",
        Step::Trusted => "1/3: everyone learns to trust the new CA.",
        Step::Signing => "2/3: everyone gets a certificate from it.",
        Step::Alone => "3/3: everyone stops trusting the old one.",
    }
}

/// Takes what is due to the caller's own bundle, and gives the revision that it then has.
async fn follow(bundle: &Bundle) -> Result<u64> {
    let credentials = Credentials::load_once(bundle)?;
    let renewal = renewal::ask(&credentials, &bundle.known_coordinators()).await.map_err(|why| anyhow!(why))?;
    renewal::adopt(&credentials, renewal).await.map_err(|why| anyhow!(why))?;
    Ok(credentials.revision())
}
