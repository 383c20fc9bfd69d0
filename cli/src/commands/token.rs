//! `picket token`.

use std::time::Duration;

use anyhow::{Result, ensure};
use picket_core::names::Name;
use picket_proto::v1;
use picket_spec::duration;

use crate::{cluster::Target, ui::Ui};

/// Make or revoke a token with which a node joins
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket token create --node worker-1 | ssh worker-1 sudo picket-agent join --token-file -
  (umask 077; picket token create --ttl 1h > token.txt)
  picket token revoke 5f0c1e7a9b3d2468")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a token for `picket-agent join`. It holds the CA's certificate and the coordinators' addresses
    Create {
        /// Make it good for this name only, even if that is taken [default: any number of names that are not]
        #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
        node: Option<Name>,
        /// Let it also add coordinators, with `picket setup`. Whoever has it can then get the CA's key
        #[arg(long)]
        coordinator: bool,
        /// How long it lasts, up to 24h
        #[arg(long, env = "PICKET_TTL", default_value = "15m", value_name = "DURATION", value_parser = duration::parse)]
        ttl: Duration,
    },
    /// End a token before it expires. Nodes that have joined with it stay
    Revoke {
        /// What `picket token create` gave as its id
        #[arg(value_parser = id)]
        id: String,
    },
}

/// Tokens are denied as certificates are, and to deny one of those by mistake would have its node fenced.
fn id(text: &str) -> Result<String> {
    let text = text.trim();
    let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_id, "a token's id is 16 hexadecimal digits; for a certificate, use `picket certificate deny`");
    Ok(text.into())
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, ui: &Ui) -> Result<()> {
    let mut cluster = args.target.open()?;
    match args.action {
        Action::Create { node, coordinator, ttl } => {
            let request = v1::CreateTokenRequest {
                node: node.map(Into::into).unwrap_or_default(),
                seconds: ttl.as_secs(),
                coordinator,
            };
            let made =
                cluster.order_certificates(async |mut client| client.create_token(request.clone()).await).await?;
            let expires = jiff::Timestamp::from_second(made.expires.try_into()?)?;
            ui.note(format_args!("The token {} is a secret until {expires}.", made.id));
            ui.show(&serde_json::json!({"token": made.token, "id": made.id, "expires": expires}), || &made.token)
        }
        Action::Revoke { id } => {
            let request = v1::DenyRequest { serial: id, denied: true };
            let id = cluster.order_certificates(async |mut client| client.deny(request.clone()).await).await?.serial;
            ui.show(&serde_json::json!({"id": id, "revoked": true}), || format!("the token {id} is revoked"))
        }
    }
}
