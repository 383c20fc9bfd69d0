//! A ClusterLabs fence agent. Off is `action=status` exiting with 2 *and* printing `Status: OFF`, since Python also
//! exits with 2 when it cannot start a program.

mod catalogue;
mod metadata;
mod needs;
mod process;

use std::{
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::Agent;
use secrecy::{ExposeSecret, SecretString};

use self::{catalogue::Finding, metadata::Metadata, process::Output};
pub use self::{
    catalogue::{is_known_agent, why_agent_is_refused, why_options_are_refused},
    needs::is_installed,
};
use crate::{
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
};

/// What agents, and the tools that they run, say of a refused login and of nothing else. The ClusterLabs library's own
/// "Unable to connect/login" is not among them: it also stands for a device that is down, which a fence must go on
/// trying.
const BAD_LOGIN: [&str; 9] = [
    "unauthorized",
    "authentication fail",
    "login fail",
    "login incorrect",
    "incorrect password",
    "invalid password",
    "invalid credentials",
    "unknown user name",
    "rakp 2 hmac is invalid",
];

/// A file's inode, size and time of change.
type Version = (u64, u64, i64, i64);

/// The programs in `--agents-dir`.
pub struct Agents {
    dir: Option<PathBuf>,
    descriptions: Memory<(Version, Arc<Description>)>,
}

struct Description {
    metadata: Metadata,
    /// `None` for the operator's own program.
    finding: Option<Finding>,
}

impl Agents {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir, descriptions: Memory::default() }
    }

    /// The options are checked on each use, not only at `apply`: this host may have another version of the agent, and
    /// an agent ignores an option that it does not know.
    pub async fn prepare<'a>(&self, spec: &Agent, call: &'a Call<'a>) -> Result<Program<'a>, Fault> {
        // This comes first, or the operator would be told to install what is then refused.
        if let Some(why) = why_agent_is_refused(&spec.name) {
            return Err(Fault::refused(why));
        }
        let dir = self.dir.as_ref().ok_or_else(|| Fault::refused("give --agents-dir, such as /usr/sbin"))?;
        let path = std::path::absolute(dir).unwrap_or_else(|_| dir.clone()).join(&*spec.name);
        let file = tokio::fs::metadata(&path).await.ok().filter(|file| file.is_file() && file.mode() & 0o111 != 0);
        let file = file.ok_or_else(|| {
            Fault::refused(format!("there is no program {} in {}: install it there", spec.name, dir.display()))
        })?;

        needs::require_interpreter(&path).await.map_err(Fault::refused)?;

        let version = (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let description = match self.descriptions.get(&spec.name).filter(|(known, _)| *known == version) {
            Some((_, description)) => description,
            None => {
                let description = Arc::new(describe(&spec.name, &path, call).await?);
                self.descriptions.set(&spec.name, (version, description.clone()));
                description
            }
        };

        let mut secrets = Vec::new();
        for (name, file) in &spec.secret_options {
            secrets.push((name, call.password(file).await?));
        }
        let plain = spec.options.iter().map(|(name, value)| (&**name, &**value));
        let mut options: Vec<_> =
            plain.chain(secrets.iter().map(|(name, secret)| (&***name, secret.expose_secret()))).collect();
        let safeguard = description.finding.map_or(Ok(None), |finding| finding.safeguard(&options));
        let safeguard = safeguard.map_err(Fault::refused)?;
        options.extend(safeguard.as_ref().map(|(name, value)| (*name, &**value)));
        let input = description.metadata.input(&options).map_err(Fault::refused)?;
        // A fence tries the agent anyway, which may turn out not to need what is missing.
        if call.validating {
            needs::require_helpers(&description.metadata, &options).map_err(Fault::refused)?;
        }
        Ok(Program { path, options: input.into(), call })
    }
}

/// A ClusterLabs agent is known behind a link or a wrapper too.
async fn describe(name: &str, path: &Path, call: &Call<'_>) -> Result<Description, Fault> {
    let output = call.bounded(process::run(path, &["-o", "metadata"], "action=metadata\n", false, call)).await?;
    if !output.status.success() {
        return Err(failure(Kind::Refused, "metadata", &output, call));
    }
    let metadata = Metadata::parse(&output.stdout).map_err(Fault::refused)?;
    let linked = tokio::fs::canonicalize(path).await.unwrap_or_default();
    let names = [linked.file_name().and_then(OsStr::to_str), metadata.name.as_deref(), Some(name)];
    let findings = names.into_iter().flatten().filter_map(catalogue::look_up);
    let finding = findings.min_by_key(|finding| match finding {
        Finding::Unsound { .. } => 0,
        Finding::SnmpStates { .. } | Finding::SingleOutlets { .. } => 1,
        Finding::Sound => 2,
    });
    if finding.is_none() {
        tracing::warn!("Picket does not know {name}, and trusts it to say off only of a machine that cannot resume");
    }
    Ok(Description { metadata, finding })
}

pub struct Program<'a> {
    path: PathBuf,
    options: SecretString,
    call: &'a Call<'a>,
}

impl Program<'_> {
    async fn run(&self, action: &str) -> Result<Output, Fault> {
        let input = SecretString::from(format!("action={action}\n{}", self.options.expose_secret()));
        process::run(&self.path, &[], input.expose_secret(), action != "status", self.call).await
    }
}

fn tells_of_bad_login(output: &Output) -> bool {
    let said = format!("{}\n{}", output.stdout, output.stderr).to_lowercase();
    BAD_LOGIN.iter().any(|words| said.contains(words))
}

/// With the agent's last words, which is where Python puts the cause.
fn failure(kind: Kind, action: &str, output: &Output, call: &Call<'_>) -> Fault {
    let said = if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr };
    let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = call.quote(lines[lines.len().saturating_sub(2)..].join("\n"));
    Fault::new(kind, format!("{action} failed ({}): {last}", output.status))
}

#[async_trait::async_trait]
impl Driver for Program<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let output = self.run("status").await?;
        let states: Vec<_> = output.stdout.lines().filter_map(|line| line.trim().strip_prefix("Status: ")).collect();
        let power = match (output.status.code(), &states[..]) {
            (Some(0), ["ON"]) => Power::On,
            (Some(2), ["OFF"]) => Power::Off,
            (Some(0 | 2), _) => {
                let fault = failure(Kind::Unreachable, "status", &output, self.call);
                return Err(Fault::unreachable(format!("{fault} (it must print `Status: ON` or `Status: OFF`)")));
            }
            _ if tells_of_bad_login(&output) => return Err(failure(Kind::BadLogin, "status", &output, self.call)),
            _ => return Err(failure(Kind::Unreachable, "status", &output, self.call)),
        };
        Ok(Observation::new(power, Identity::default()))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let action = if switch == Switch::On { "on" } else { "off" };
        let output = self.run(action).await?;
        // An agent gives no reason that a program could read, so any failure may pass.
        if output.status.success() { Ok(()) } else { Err(failure(Kind::Unreachable, action, &output, self.call)) }
    }

    fn pace(&self) -> Pace {
        Pace {
            fastest: Duration::from_millis(250),
            slowest: Duration::from_secs(2),
            repeat: Duration::from_secs(10),
            confirm: Some(Duration::from_secs(1)),
        }
    }
}
