//! The ways to a libvirt daemon: its socket, TLS with a client certificate, and the host's own `ssh`.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    process::Stdio,
    time::Duration,
};

use picket_spec::device::{Libvirt, Route, SecretName, UriParts};
use rustix::fs::{MemfdFlags, memfd_create};
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::UnixStream,
    process::{Child, Command},
    time::{Instant, timeout},
};

use crate::{
    call::Call,
    driver::{Fault, Kind},
    http::{self, Trust},
};

/// Of the daemon that serves QEMU alone, and of the one that serves everything.
const SOCKETS: [&str; 2] = ["/run/libvirt/virtqemud-sock", "/run/libvirt/libvirt-sock"];
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const SSH_OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "ConnectTimeout=5",
];

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub struct Link {
    pub stream: Box<dyn Stream>,
    /// `ssh` ends when its input closes, and reads its keys from these files.
    ssh: Option<(Child, [File; 2])>,
}

pub struct Transport {
    pub uri: UriParts,
    trust: Trust,
    certificate: SecretString,
    key: SecretString,
    known_hosts: SecretString,
}

fn broken(error: impl std::fmt::Display) -> Fault {
    Fault::unreachable(format!("cannot connect: {error}"))
}

/// `ssh` takes keys only from a file that nobody else may read, and a mounted Secret is seldom that.
fn private_file(text: &SecretString) -> io::Result<(File, String)> {
    let mut file = File::from(memfd_create("ssh", MemfdFlags::CLOEXEC)?);
    file.set_permissions(Permissions::from_mode(0o600))?;
    writeln!(file, "{}", text.expose_secret())?;
    let process = std::fs::read_link("/proc/self")?;
    let path = format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd());
    Ok((file, path))
}

impl Transport {
    pub async fn prepare(spec: &Libvirt, call: &Call<'_>) -> Result<Self, Fault> {
        let text = async |name: &Option<SecretName>| match name {
            Some(name) => call.file(name).await.map(Option::unwrap_or_default),
            None => Ok(SecretString::default()),
        };
        let (uri, key) = (spec.uri.parts(), text(&spec.key_file).await?);
        let lacking = ["ssh", "timeout"].into_iter().find(|program| !crate::agent::is_installed(program));
        if let (Route::Ssh { .. }, Some(program)) = (&uri.route, lacking) {
            return Err(Fault::refused(format!("+ssh needs {program}, which is not on PATH: install it, or use +tls")));
        }
        let (certificate, known_hosts) = (text(&spec.certificate_file).await?, text(&spec.known_hosts_file).await?);
        let trust = Trust::of(&spec.ca_file, &None, false, call).await?;
        if !certificate.expose_secret().is_empty() && !key.expose_secret().is_empty() {
            trust.config_as(certificate.expose_secret(), key.expose_secret())?;
        }
        Ok(Self { uri, trust, certificate, key, known_hosts })
    }

    pub async fn connect(&self, call: &Call<'_>) -> Result<Link, Fault> {
        let stream: Box<dyn Stream> = match &self.uri.route {
            Route::Socket(given) => {
                let usual = SOCKETS.into_iter().find(|path| std::path::Path::new(path).exists()).unwrap_or(SOCKETS[1]);
                let path = given.as_deref().unwrap_or(usual);
                Box::new(UnixStream::connect(path).await.map_err(|error| broken(format!("{path}: {error}")))?)
            }
            Route::Tcp(address) => Box::new(http::connect(address, call).await?),
            Route::Tls(address) => {
                let opened = timeout(GREETING_TIMEOUT, self.open_tls(address, call)).await;
                opened.unwrap_or_else(|_| Err(broken("no answer in 10s")))?
            }
            Route::Ssh { user, host, port } => return self.run_ssh(user.as_deref(), host, *port, call).map_err(broken),
        };
        Ok(Link { stream, ssh: None })
    }

    async fn open_tls(&self, address: &str, call: &Call<'_>) -> Result<Box<dyn Stream>, Fault> {
        let config = self.trust.config_as(self.certificate.expose_secret(), self.key.expose_secret())?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let mut stream = http::secure(http::connect(address, call).await?, host, config, call).await?;
        // The daemon sends this one byte once it has accepted the client's certificate.
        match stream.read_u8().await {
            Ok(1) => Ok(Box::new(stream)),
            _ => Err(Fault::refused("the daemon refused certificateFile: check its CA, and tls_allowed_dn_list")),
        }
    }

    fn run_ssh(&self, user: Option<&str>, host: &str, port: u16, call: &Call<'_>) -> io::Result<Link> {
        let ((key, key_path), (hosts, hosts_path)) = (private_file(&self.key)?, private_file(&self.known_hosts)?);
        // timeout(1) ends it at the deadline even if this process is frozen by then.
        let seconds = call.deadline.saturating_duration_since(Instant::now()).as_secs_f64().max(0.001);
        let mut command = Command::new("timeout");
        command.args(["-s", "KILL", &format!("{seconds:.3}"), "ssh", "-F", "none", "-T", "-e", "none"]);
        command.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-o", &format!("UserKnownHostsFile={hosts_path}"), "-i", &key_path, "-p", &port.to_string()]);
        command.args(user.iter().flat_map(|user| ["-l", user])).args(["--", host, "virt-ssh-helper", &self.uri.local]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (output, input) = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Link { stream: Box::new(tokio::io::join(output, input)), ssh: Some((child, [key, hosts])) })
    }
}

impl Link {
    /// Why the link broke, in the words of `ssh` if it has any.
    pub async fn explain(&mut self, error: &io::Error, call: &Call<'_>) -> Fault {
        let mut said = String::new();
        if let Some(stderr) = self.ssh.as_mut().and_then(|(child, _)| child.stderr.take()) {
            let _ = timeout(Duration::from_secs(1), stderr.take(4096).read_to_string(&mut said)).await;
        }
        match said.lines().last() {
            Some(last) if last.contains("Permission denied (") => Fault::new(Kind::BadLogin, call.quote(last)),
            Some(last) if last.contains("Host key verification") => {
                Fault::refused("knownHostsFile lacks the host's key")
            }
            Some(last) => broken(call.quote(last)),
            None => Fault::unreachable(format!("no usable answer: {error}")),
        }
    }
}
