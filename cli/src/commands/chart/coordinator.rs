//! A coordinator on this host: its bundle, and then a service or, where the host can have none, a static pod.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::Client;
use picket_core::names::Name;
use picket_proto::{
    address,
    bundle::{self, Bundle},
    pki, renewal,
    tls::Role,
};

use super::{
    agent::deployed,
    api::Servers,
    founding::Papers,
    home::{API_SERVERS, Home, absent},
    host::{self, Host, PREFIX, Services},
    service::{self, Parts, Service, UNITS, exec_start, quoted, relocated},
};
use crate::{authority, ui::Ui};

const COORDINATOR: Service = Service("picket-coordinator");
const ETCD_HELPER: Service = Service("picket-etcd");
const PROGRAM: &str = "/usr/bin/picket";
const MANIFEST: &str = "picket-coordinator.yaml";
/// Holds a copy of each image whose fence agents a coordinator may still run.
const IMAGES: &str = "/opt/picket/images";
/// A kubelet looks at its static pods every 20 s, and then gives one 30 s to stop.
const STATIC_POD_ENDS: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The cluster's name, if it has yet to be founded
    #[arg(long, env = "PICKET_CLUSTER", value_name = "NAME")]
    cluster: Name,
    /// A label selector of the Nodes that get a coordinator; may be repeated
    #[arg(long, required = true, value_name = "SELECTOR")]
    hosts: Vec<String>,
    /// This host's Node
    #[arg(long, env = "PICKET_NODE", value_name = "NAME")]
    node: Name,
    /// Whether to use the host's systemd
    #[arg(long, env = "PICKET_HOST_SERVICES", default_value = "auto", value_name = "WHEN")]
    host_services: Services,
    /// The static pod, for a host that gets no service
    #[arg(long, value_name = "FILE")]
    pod: PathBuf,
    /// The kubelet's folder of static pods
    #[arg(long, env = "PICKET_MANIFESTS", value_name = "DIR")]
    manifests: PathBuf,
    /// That folder's path on the host
    #[arg(long, value_name = "DIR", default_value = "/etc/kubernetes/manifests")]
    host_manifests: PathBuf,
    /// Where the coordinator serves its metrics
    #[arg(long, value_name = "PORT")]
    metrics_port: u16,
    /// The name of this image
    #[arg(long, value_name = "NAME")]
    image: String,
    /// The image's folder of fence_* programs
    #[arg(long, env = "PICKET_AGENTS_DIR", value_name = "DIR")]
    agents_dir: Option<PathBuf>,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    api: Servers,
    /// The coordinator's own flags
    #[arg(last = true)]
    flags: Vec<String>,
}

pub fn install(args: Args, ui: &Ui) -> Result<()> {
    let why_a_pod = host::enter(|host| {
        let packaged = "this host has the package picket, whose coordinator would clash with the chart's: remove one";
        ensure!(!COORDINATOR.is_packaged(host), packaged);
        COORDINATOR.why_a_pod(host, args.host_services)
    })?;
    furnish(&args)?;
    let Some(why) = why_a_pod else {
        install_service(&args)?;
        ui.note("the coordinator runs as picket-coordinator.service");
        return Ok(());
    };
    host::enter(|host| COORDINATOR.remove(host))?;
    args.home.give_to(0, 0)?;
    let pod = bundle::read_text(&args.pod)?;
    if fs::read_to_string(args.manifests.join(MANIFEST)).ok().as_ref() != Some(&pod) {
        bundle::replace_file(&args.manifests, MANIFEST, pod.as_bytes())?;
    }
    ui.note(format_args!("the coordinator runs as the static pod picket-coordinator-{}, since {why}", args.node));
    Ok(())
}

pub fn remove(args: &Args) -> Result<()> {
    host::enter(|host| COORDINATOR.remove(host))?;
    end_static_pod(args)?;
    args.home.clear().context("cannot remove the coordinator's keys")
}

#[tokio::main(flavor = "current_thread")]
async fn furnish(args: &Args) -> Result<()> {
    let client = args.api.connect(args.home.api_servers()).await?;
    if args.home.bundle().exists() {
        check_bundle(args, &client).await?;
    } else {
        issue(args, &Papers::read_or_found(&client, &args.cluster, &args.hosts).await?)?;
    }
    args.home.copy_from(&client, &args.api).await
}

async fn check_bundle(args: &Args, client: &Client) -> Result<()> {
    let Some(papers) = Papers::read(client).await? else { return Ok(()) };
    let ours = pem::parse_many(bundle::read_text(&args.home.bundle().join(bundle::CA))?)?;
    ensure!(
        pem::parse_many(papers.trusted())?.iter().any(|theirs| ours.contains(theirs)),
        "this host has a coordinator of another CA than the Secret picket-ca: restore that CA's Secret, or stop the \
         coordinator and delete {} on the host",
        args.home.dir.display()
    );
    Ok(())
}

/// The coordinator's key is made on its host, once. After that it renews its own certificate.
fn issue(args: &Args, papers: &Papers) -> Result<()> {
    let ((site, _scratch), host_ip) = (papers.site()?, args.api.host_ip.to_string());
    let is_here = |founder: &&bundle::Coordinator| founder.addresses.iter().any(|at| address::host(at) == host_ip);
    let named = site.founders.iter().find(|founder| founder.name == args.node);
    let founder = named.or_else(|| site.founders.iter().find(is_here));
    let mut bundle: Bundle = site.bundle(Role::Coordinator, founder.map_or(&args.node, |founder| &founder.name));
    let is_elsewhere = |at: &String| at.parse().is_ok_and(|at: SocketAddr| !address::is_local(at.ip()));
    match bundle.coordinators.iter_mut().find(|listed| listed.name == bundle.name) {
        None => bundle.addresses = vec![host_ip],
        // The host was rebuilt on another address, or else is behind NAT.
        Some(listed) if listed.addresses.iter().all(is_elsewhere) => listed.addresses.insert(0, host_ip),
        Some(_) => {}
    }
    bundle.dir = args.home.dir.join("bundle.new");
    absent(fs::remove_dir_all(&bundle.dir))?;
    let bundle = authority::checked(bundle)?;
    let issued = site.authority.issue(&bundle.identity(), bundle.own_addresses(), renewal::LIFETIME)?;
    bundle.create_with(&issued, Some(&site.authority.key_pem()))?;
    Ok(fs::rename(&bundle.dir, args.home.bundle())?)
}

fn install_service(args: &Args) -> Result<()> {
    let program = fs::read(PROGRAM).with_context(|| format!("cannot read {PROGRAM}"))?;
    let image = copy_image(args, &program)?;
    let helper = ["etcd".into(), format!("--manifest={}", args.host_manifests.join("etcd.yaml").display())];
    let files = vec![
        ("/etc/sysusers.d/picket.conf".into(), deployed!("systemd/picket.sysusers")),
        (COORDINATOR.drop_in(), drop_in(args, image.as_deref())),
        (format!("{UNITS}/picket-etcd.socket"), deployed!("systemd/picket-etcd.socket")),
        (format!("{UNITS}/picket-etcd.service"), deployed!("systemd/picket-etcd.service")),
        (ETCD_HELPER.drop_in(), format!("[Service]\n{}", exec_start(&relocated(PROGRAM), &helper))),
        (format!("{UNITS}/picket-coordinator.service"), deployed!("systemd/picket-coordinator.service")),
    ];
    let stop = format!("systemctl disable --now picket-coordinator.service\nrm -rf {IMAGES}");
    let parts = Parts { program: ("picket", &program), files, stop };
    // The pod mounts the static pods' folder under a path of its own.
    let pod_root = PathBuf::from(format!("/proc/{}/root", std::process::id()));
    let manifests = pod_root.join(args.manifests.strip_prefix("/")?);
    host::enter(|host| {
        COORDINATOR.install(host, &parts, || take_over(host, args, &manifests))?;
        let others = fs::read_dir(IMAGES).into_iter().flatten().flatten().map(|entry| entry.path());
        Ok(others.filter(|other| Some(other) != image.as_ref()).try_for_each(fs::remove_dir_all)?)
    })
}

/// The last step before the service starts, so that a static pod runs on if any other fails.
fn take_over(host: &Host, args: &Args, manifests: &Path) -> Result<()> {
    host.run("systemd-sysusers", &["picket.conf"])?;
    let id = |flag| anyhow::Ok(host.run("id", &[flag, "picket"])?.parse()?);
    let (user, group) = (id("-u")?, id("-g")?);
    if host.run("systemctl", &["is-enabled", &COORDINATOR.unit()]).is_err() {
        absent(fs::remove_file(manifests.join(MANIFEST)))?;
        wait_for_its_end(args)?;
    }
    args.home.give_to(user, group)
}

fn end_static_pod(args: &Args) -> Result<()> {
    absent(fs::remove_file(args.manifests.join(MANIFEST)))?;
    wait_for_its_end(args)
}

fn wait_for_its_end(args: &Args) -> Result<()> {
    let (until, port) = (Instant::now() + STATIC_POD_ENDS, args.metrics_port);
    while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok() {
        ensure!(Instant::now() < until, "something still serves on port {port}; check coordinator.manifestsDir");
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn drop_in(args: &Args, image: Option<&Path>) -> String {
    let home = args.home.dir.display();
    let mut flags = vec![
        "coordinator".into(),
        format!("--bundle={home}/bundle"),
        format!("--data-dir={home}/data"),
        format!("--secrets-dir={home}/secrets"),
        format!("--kubeconfig={home}/kubeconfig"),
        format!("--api-server-file={home}/{API_SERVERS}"),
    ];
    flags.extend(args.flags.iter().cloned());
    let home = quoted(&home.to_string());
    let mut text = format!("[Unit]\nRequiresMountsFor={PREFIX} {home}\n\n[Service]\nStateDirectory=\n");
    if let Some(agents) = &args.agents_dir {
        text += &format!("Environment={}\n", quoted(&format!("PICKET_AGENTS_DIR={}", agents.display())));
    }
    match image {
        None => text + &format!("ReadWritePaths={home}\n") + &exec_start(&relocated(PROGRAM), &flags),
        Some(image) => {
            text += &format!("RootDirectory={}\nMountAPIVFS=yes\nBindPaths={home}\n", image.display());
            text += "BindReadOnlyPaths=/run/systemd/notify -/run/picket-etcd -/etc/resolv.conf -/etc/hosts\n";
            text + &exec_start(PROGRAM, &flags)
        }
    }
}

/// Fence agents need the rest of their image, so a coordinator that has them runs inside a copy of it.
fn copy_image(args: &Args, program: &[u8]) -> Result<Option<PathBuf>> {
    let has_agents = args.agents_dir.is_some() || args.flags.iter().any(|flag| flag.starts_with("--agents-dir"));
    if !has_agents || !Path::new("/bin/cp").exists() {
        return Ok(None);
    }
    let name = pki::digest(format!("{} {}", args.image, pki::digest(program)).as_bytes());
    let (copy, spare) = (Path::new(IMAGES).join(&name[..16]), Path::new(IMAGES).join("new"));
    let target = host::enter(|_| {
        if copy.exists() {
            return Ok(None);
        }
        absent(fs::remove_dir_all(&spare))?;
        fs::create_dir_all(&spare)?;
        Ok(Some(format!("/proc/1/root{}", spare.canonicalize()?.display())))
    })?;
    if let Some(target) = target {
        let copied = Command::new("/bin/cp").args(["-ax", "--no-preserve=xattr,context", "/.", &target]).status()?;
        ensure!(copied.success(), "cannot copy the image to {IMAGES} on the host");
        host::enter(|host| {
            rustix::fs::syncfs(fs::File::open(&spare)?)?;
            service::relabel(host, &spare)?;
            Ok(fs::rename(&spare, &copy)?)
        })?;
    }
    Ok(Some(copy))
}
