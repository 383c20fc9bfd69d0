//! Which clusters to talk to, and with what credentials. The ambient kubeconfig is never used.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Uri;
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};
use picket_proto::bundle::read_text;

const LARGEST_KUBECONFIG: u64 = 4 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "kubernetes")]
#[command(next_help_heading = "Kubernetes (off unless --kubeconfig or --in-cluster is given)")]
pub struct Args {
    /// The kubeconfig of the cluster whose nodes are fenced; its current context is used
    #[arg(long, env = "PICKET_KUBECONFIG", value_name = "FILE", conflicts_with = "in_cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// Use the service account of the pod that this runs in
    #[arg(long, env = "PICKET_IN_CLUSTER", value_parser = clap::builder::BoolishValueParser::new())]
    pub in_cluster: bool,
    /// An API server to try before the kubeconfig's; may be repeated
    #[arg(long, env = "PICKET_API_SERVER", value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    pub api_server: Vec<Uri>,
    /// A file of more such addresses, one a line. It is read again whenever the kubeconfig is
    #[arg(long, env = "PICKET_API_SERVER_FILE", value_name = "FILE")]
    pub api_server_file: Option<PathBuf>,
    /// Cluster API's management cluster; the context's namespace is watched for remediation requests
    #[arg(long, env = "PICKET_MANAGEMENT_KUBECONFIG", value_name = "FILE")]
    pub management_kubeconfig: Option<PathBuf>,
}

/// Where a cluster's addresses and credentials come from. It can be read again, for when they are rotated.
#[derive(Clone, Debug)]
pub struct Access {
    /// `None` for the pod's service account.
    kubeconfig: Option<PathBuf>,
    addresses: Vec<Uri>,
    address_file: Option<PathBuf>,
}

impl Args {
    pub(super) fn own(&self) -> Result<Option<Access>> {
        if self.kubeconfig.is_some() || self.in_cluster {
            let (addresses, address_file) = (self.api_server.clone(), self.api_server_file.clone());
            return Ok(Some(Access { kubeconfig: self.kubeconfig.clone(), addresses, address_file }));
        }
        ensure!(
            self.api_server.is_empty() && self.api_server_file.is_none() && self.management_kubeconfig.is_none(),
            "--api-server and --management-kubeconfig need the cluster's own credentials: add --kubeconfig or --in-cluster"
        );
        Ok(None)
    }

    pub(super) fn management(&self) -> Option<Access> {
        self.management_kubeconfig.clone().map(|path| Access {
            kubeconfig: Some(path),
            addresses: Vec::new(),
            address_file: None,
        })
    }
}

impl Access {
    /// One for each address, in the order of preference. There is at least one.
    pub fn read(&self) -> Result<Vec<Config>> {
        let mut config = match &self.kubeconfig {
            Some(path) => load(path).with_context(|| format!("cannot use the kubeconfig {}", path.display()))?,
            None => {
                Config::incluster().context("--in-cluster needs a pod with a service account; or use --kubeconfig")?
            }
        };
        // kube would repeat a write by itself, without the confirmation that must come before each one.
        config.default_retry = false;
        let mut addresses = self.addresses.clone();
        if let Some(path) = &self.address_file {
            for (line, number) in read_text(path)?.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
                addresses.push(address(line).map_err(|why| anyhow!("{}, line {number}: {why}", path.display()))?);
            }
        }
        if !addresses.contains(&config.cluster_url) {
            addresses.push(config.cluster_url.clone());
        }
        let at = |address| {
            config.cluster_url = address;
            config.clone()
        };
        Ok(addresses.into_iter().map(at).collect())
    }
}

fn load(path: &Path) -> Result<Config> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_KUBECONFIG + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_KUBECONFIG, "it is larger than 4 MiB");
    picket_spec::text::decode(&bytes)?;
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser quotes the lines around the fault, and they may hold a key.
        KubeconfigError::Parse(_) => anyhow!("it is not a kubeconfig; `kubectl config view` says what is wrong"),
        other => anyhow!("{other}"),
    })?;
    let context = file.contexts.iter().find(|named| Some(&named.name) == file.current_context.as_ref());
    let Some(context) = context.and_then(|named| named.context.as_ref()) else {
        bail!("it has no current context; choose one with `kubectl config use-context`");
    };
    let cluster =
        file.clusters.iter().find(|named| named.name == context.cluster).and_then(|named| named.cluster.as_ref());
    ensure!(
        cluster.is_none_or(|cluster| cluster.proxy_url.as_deref().is_none_or(str::is_empty)),
        "it names a proxy-url, and Picket only connects directly; give it an address that it can reach"
    );
    let mut config = Config::try_from(file).map_err(|error| anyhow!("{error}"))?;
    // HTTPS_PROXY may be set for the cloud drivers.
    config.proxy_url = None;
    Ok(config)
}

fn address(text: &str) -> Result<Uri, String> {
    let url = if text.contains("://") { text.trim().to_owned() } else { format!("https://{}", text.trim()) };
    let plain = |uri: &Uri| {
        uri.authority().is_some_and(|authority| !authority.host().is_empty() && !authority.as_str().contains('@'))
    };
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https") && plain(uri));
    uri.ok_or_else(|| "write it as HOST:PORT or https://HOST:PORT".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBECONFIG: &str = "\
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
users: [{name: u, user: {token: hunter2}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
";

    fn read(bytes: &[u8], extra: &[&str]) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        let addresses = extra.iter().map(|text| address(text).unwrap()).collect();
        let configs = Access { kubeconfig: Some(file.path().into()), addresses, address_file: None }.read();
        Ok(configs.map_err(|error| format!("{error:#}"))?.iter().map(|config| config.cluster_url.to_string()).collect())
    }

    #[test]
    fn named_addresses_come_first_and_none_twice() {
        let found = read(KUBECONFIG.as_bytes(), &["127.0.0.1:2"]).unwrap();
        assert_eq!(found, ["https://127.0.0.1:2/", "https://127.0.0.1:1/"]);
        assert_eq!(read(KUBECONFIG.as_bytes(), &["https://127.0.0.1:1"]).unwrap().len(), 1);
    }

    #[test]
    fn a_file_of_addresses_is_read_each_time() {
        let (kubeconfig, list) = (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&kubeconfig, KUBECONFIG).unwrap();
        let address_file = Some(list.path().into());
        let access = Access { kubeconfig: Some(kubeconfig.path().into()), addresses: Vec::new(), address_file };
        let ports = |text: &str| {
            std::fs::write(&list, text).unwrap();
            access
                .read()
                .map(|configs| configs.iter().flat_map(|config| config.cluster_url.port_u16()).collect::<Vec<_>>())
        };
        assert_eq!(ports("\u{feff}127.0.0.1:3\r\n\r\n127.0.0.1:2").unwrap(), [3, 2, 1]);
        assert_eq!(ports("127.0.0.1:1\n").unwrap(), [1]);
        assert!(ports("127.0.0.1:3\na b").unwrap_err().to_string().contains("line 2"));
    }

    #[test]
    fn credentials_go_only_over_tls() {
        for bad in ["http://127.0.0.1:2", "", "https://", "user:secret@127.0.0.1:2", "a b"] {
            assert!(address(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_kubeconfig_from_windows_reads_like_a_clean_one() {
        let text = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(read(bytes, &[]).unwrap(), ["https://127.0.0.1:1/"]);
        }
        assert!(read(&utf16[..utf16.len() - 1], &[]).unwrap_err().contains("save the file as UTF-8"));
    }

    #[test]
    fn a_bad_kubeconfig_is_refused_without_its_secrets() {
        let broken = read(KUBECONFIG.replace("hunter2}}]", "hunter2}]").as_bytes(), &[]).unwrap_err();
        assert!(broken.contains("is not a kubeconfig") && !broken.contains("hunter2"), "{broken}");
        let unset = read(KUBECONFIG.replace("current-context: x", "").as_bytes(), &[]).unwrap_err();
        assert!(unset.contains("use-context"), "{unset}");
    }

    #[test]
    fn without_credentials_kubernetes_is_off() {
        assert!(Args::default().own().unwrap().is_none());
        assert!(Args { api_server: vec![address("127.0.0.1:2").unwrap()], ..Args::default() }.own().is_err());
    }
}
