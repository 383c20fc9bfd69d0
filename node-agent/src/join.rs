//! `picket-agent join`: turns a token into this node's bundle.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use picket_core::names::Name;
use picket_proto::{
    bundle::{Bundle, Issued},
    join::{self, Credential, Invitation, Token},
    renewal, roster,
    tls::{Credentials, Role},
};
use picket_spec::{duration, text};
use tracing::info;

const MAX_TOKEN: u64 = 64 << 10;

/// Get this node's bundle from the cluster. Its key is made here, and never leaves this host
///
/// A bundle that is there already and still good is kept, so this may run at every start.
#[derive(Clone, clap::Args)]
#[command(after_help = "\
Examples:
  picket token create --node worker-1 | ssh worker-1 sudo picket-agent join --start --token-file -
  picket-agent join --token-file token.txt --node worker-2 --bundle /etc/picket/agent")]
pub struct Args {
    /// Where to write the bundle
    #[arg(long, env = "PICKET_BUNDLE", default_value = "/etc/picket/agent", value_name = "DIR")]
    bundle: PathBuf,
    /// The file that holds the token, or - for standard input
    #[arg(long, env = "PICKET_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    /// The token is a pod's service account token, and this folder holds the cluster's ca.pem and cluster.json
    #[arg(long, env = "PICKET_CLUSTER_DIR", value_name = "DIR")]
    cluster_dir: Option<PathBuf>,
    /// This node's name in Kubernetes [default: the one in the token, or else the host's name]
    #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
    node: Option<Name>,
    /// Replace a bundle that has expired, was denied, or is of another cluster or node. It is kept as DIR.old
    #[arg(long, env = "PICKET_REPLACE", value_parser = BoolishValueParser::new())]
    replace: bool,
    /// Then enable and start picket-agent.service
    #[arg(long, env = "PICKET_START", value_parser = BoolishValueParser::new())]
    start: bool,
    /// How long to wait for a leader
    #[arg(long, env = "PICKET_TIMEOUT", default_value = "1m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<()> {
    let start = args.start;
    join(args).await?;
    if start { enable_service("picket-agent.service") } else { Ok(()) }
}

/// Has systemd start a unit, now and at every boot.
pub fn enable_service(unit: &str) -> Result<()> {
    let status = Command::new("systemctl").args(["enable", "--quiet", "--now", unit]).status();
    ensure!(status.context("cannot run systemctl")?.success(), "{unit} did not start: `journalctl -u {unit}` says why");
    Ok(())
}

async fn join(args: Args) -> Result<()> {
    let text = read_token(&args.token_file)?;
    let (invitation, credential, node) = match &args.cluster_dir {
        Some(folder) => (Invitation::load(folder)?, Credential::ServiceAccount(text), args.node),
        None => {
            let token = Token::peek(&text)?;
            let node = args.node.or(token.node()).map_or_else(host_name, Ok)?;
            (token.invitation()?, Credential::Token(text), Some(node))
        }
    };
    let dir = std::path::absolute(&args.bundle)?.components().collect::<PathBuf>();
    let occupied = fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some());
    if occupied {
        let old = Bundle::load(&dir).context("the folder is not empty, and holds no bundle: choose another")?;
        ensure!(
            old.role == Role::Agent,
            "{} is the bundle of {}: choose another folder",
            dir.display(),
            old.identity()
        );
        let Err(why) = still_good(&old, &invitation, node.as_ref()).await else {
            info!("{} has joined already; keeping {}", old.identity(), dir.display());
            return Ok(());
        };
        ensure!(args.replace, "{} holds a bundle, but {why}: pass --replace to join again", dir.display());
        info!("joining again, since {} holds a bundle, but {why}", dir.display());
    }

    // A name can be had only once, so a folder that cannot be written must show before it is asked for.
    let new = dir.with_added_extension("new");
    let _ = fs::remove_dir_all(&new);
    picket_proto::bundle::create_folder(&new, &[])?;
    fs::remove_dir(&new)?;
    let (bundle, issued) = invitation.join(credential, node.as_ref(), new, args.timeout).await?;
    install(&bundle, &issued, &dir, occupied).with_context(|| format!("cannot write {}", dir.display()))?;
    info!("joined as {}; the bundle is {}", bundle.identity(), dir.display());
    Ok(())
}

/// From a file, or from standard input for `-`.
pub fn read_token(path: &Path) -> Result<String> {
    // The name is left out: whoever mistakes this flag for the token's own would see the token in a log.
    read(path).context("cannot read the file that --token-file names")
}

fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_TOKEN).read_to_end(&mut bytes)?;
    Ok(text::decode(&bytes)?.trim().to_owned())
}

/// As the kubelet names its Node.
pub fn host_name() -> Result<Name> {
    let name = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    name.parse().context("the host's name is not a node's name: pass --node")
}

async fn still_good(old: &Bundle, invitation: &Invitation, node: Option<&Name>) -> Result<()> {
    let same = old.cluster == invitation.cluster && node.is_none_or(|node| *node == old.name);
    ensure!(same, "it is for {}", old.identity());
    let credentials = Credentials::load_once(old)?;
    let coordinators = roster::merge(invitation.coordinators.iter().cloned().chain(old.known_coordinators()));
    match renewal::ask(&credentials, &coordinators).await {
        Ok(renewal) => drop(renewal::adopt(&credentials, renewal).await),
        Err(why) if why.contains("was denied") => return Err(anyhow!("it was denied")),
        // With no coordinator to ask, joining would fail too.
        Err(_) => {}
    }
    let has_common_ca = join::authorities(&old.dir)?.iter().any(|ca| invitation.authorities.contains(ca));
    ensure!(has_common_ca, "it is from another CA");
    ensure!(credentials.expires() > SystemTime::now(), "it has expired");
    Ok(())
}

/// A crash leaves the old bundle, the new one or none, and never a part of one.
fn install(bundle: &Bundle, issued: &Issued, dir: &Path, occupied: bool) -> Result<()> {
    bundle.create(issued)?;
    if occupied {
        let old = dir.with_added_extension("old");
        if Bundle::load(&old).is_ok() {
            fs::remove_dir_all(&old)?;
        }
        fs::rename(dir, old)?;
    }
    fs::rename(&bundle.dir, dir)?;
    Ok(File::open(dir.parent().unwrap_or(dir))?.sync_all()?)
}
