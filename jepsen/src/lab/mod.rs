//! The machines, and everything around them that can break.
//!
//! All of a lab's files are under [`ROOT`], in memory, and have the same path for the scenario and on every host.

mod bmc;
pub(crate) mod cgroup;
mod clock;
mod disk;
mod host;
mod journal;
mod network;
mod power;
mod service;
mod systemd;
mod watchdog;

use std::{
    fs::{self, File},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub use self::{
    bmc::{Bmc, BmcMode},
    disk::Disk,
    host::Host,
    journal::{Cause, Event, Journal, Record},
    network::{Net, Network},
    service::{Service, Unit},
    watchdog::{Watchdog, WatchdogModel},
};
use crate::{choices::Choices, command::on_path};

pub const ROOT: &str = "/run/lab";
/// First on every host's PATH. It holds Picket's programs, and those brought in by [`Lab::import`].
pub const BIN: &str = "/run/lab/bin";
/// Holds the programs of `--released`. It is on no PATH.
pub const RELEASED_BIN: &str = "/run/lab/bin/released";
/// What is written here is kept after the run. Files named `*.log` have their tails shown on failure.
pub const LOGS: &str = "/run/lab/logs";
/// Holds a file for each secret, such as the BMCs' password.
pub const SECRETS: &str = "/run/lab/secrets";
pub(crate) const DISKS: &str = "/run/lab/disks";
pub(crate) const VOLUMES: &str = "/run/lab/volumes";

const MAX_HOSTS: usize = 200;

/// One scenario's world. The scenario itself runs on the switch, from where it reaches every host that is not cut off.
#[derive(Clone)]
pub struct Lab(Arc<Inner>);

struct Inner {
    seed: u64,
    time: Option<Duration>,
    choices: Choices,
    cgroup: String,
    journal: Journal,
    network: Network,
    hosts: Mutex<Vec<Host>>,
}

impl Lab {
    pub(crate) fn new(seed: u64, time: Option<Duration>, choices: Choices, cgroup: &str) -> Result<Self> {
        fs::create_dir_all(SECRETS)?;
        let journal = Journal::create()?;
        let network = Network::create(journal.clone())?;
        Ok(Self(Arc::new(Inner {
            seed,
            time,
            choices,
            cgroup: cgroup.into(),
            journal,
            network,
            hosts: Mutex::default(),
        })))
    }

    pub fn seed(&self) -> u64 {
        self.0.seed
    }

    /// A new generator that starts from the seed.
    pub fn rng(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.0.seed)
    }

    /// What `--time` asked for.
    pub fn time(&self) -> Option<Duration> {
        self.0.time
    }

    /// What `--nemesis`, `--workload` and `--released` asked for.
    pub fn choices(&self) -> &Choices {
        &self.0.choices
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    pub fn network(&self) -> &Network {
        &self.0.network
    }

    /// Adds a line to the scenario's log and to the journal.
    pub fn note(&self, text: impl Into<String>) {
        self.journal().add("", Event::Note { text: text.into() });
    }

    /// Adds a host, switched off.
    pub fn host(&self, name: &str) -> Result<Host> {
        let mut hosts = lock(&self.0.hosts);
        ensure!(hosts.len() < MAX_HOSTS, "a lab holds at most {MAX_HOSTS} hosts");
        ensure!(hosts.iter().all(|host| host.name() != name), "there is a host called {name} already");
        let host = Host::create(self.clone(), name, hosts.len() as u8 + 1)?;
        hosts.push(host.clone());
        Ok(host)
    }

    /// Adds several: `let [a, b] = lab.hosts(["a", "b"])?`.
    pub fn hosts<const N: usize>(&self, names: [&str; N]) -> Result<[Host; N]> {
        let hosts = names.iter().map(|name| self.host(name)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| hosts[index].clone()))
    }

    pub fn all_hosts(&self) -> Vec<Host> {
        lock(&self.0.hosts).clone()
    }

    pub fn find_host(&self, name: &str) -> Result<Host> {
        self.all_hosts()
            .into_iter()
            .find(|host| host.name() == name)
            .with_context(|| format!("no host is called {name}"))
    }

    /// Gives `host` a BMC.
    pub fn bmc(&self, host: &Host) -> Result<Bmc> {
        Bmc::start(host, false)
    }

    /// Gives each of `hosts` one.
    pub fn bmcs(&self, hosts: &[Host]) -> Result<Vec<Bmc>> {
        hosts.iter().map(|host| self.bmc(host)).collect()
    }

    /// Gives `host` another, with an address and a mode of its own, to serve as a second level.
    pub fn spare_bmc(&self, host: &Host) -> Result<Bmc> {
        Bmc::start(host, true)
    }

    /// Puts a program from this machine's PATH on the hosts' PATH. Those under /usr are there anyway.
    pub fn import(&self, program: &str) -> Result<()> {
        offer(&on_path(program).with_context(|| format!("{program} is not on PATH"))?, program)
    }
}

pub(crate) fn offer(program: &Path, name: &str) -> Result<()> {
    let place = Path::new(BIN).join(name);
    if !place.exists() {
        File::create(&place)?;
        rustix::mount::mount_bind(program, &place).with_context(|| format!("cannot mount {}", program.display()))?;
    }
    Ok(())
}

/// Opens `LOGS/NAME.log` for appending.
pub fn log_file(name: &str) -> Result<File> {
    Ok(File::options().create(true).append(true).open(format!("{LOGS}/{name}.log"))?)
}

/// A panic is reported where it happens; it need not spread to every other thread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
