//! Thousands of agents in this one process. Each is the product's own `Agent` and `Keeper`, with its own certificate
//! and its own mutual-TLS connections. Its machine, watchdog and power device are simulated.
//!
//! None of them listens, so none is chosen as a witness.

mod boot;
mod devices;
mod machine;

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use picket_core::names::Name;
use picket_proto::{
    batching,
    bundle::Bundle,
    pki::{Authority, LIFETIME},
    tls::{Credentials, Role},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::{runtime::Handle, sync::Semaphore};

pub use self::machine::Machine;
use crate::{lab::lock, site::Site};

/// Handshakes at once.
const DIALS: usize = 64;

#[derive(Default)]
pub struct SwarmPlan {
    pub size: usize,
    /// Whether each machine has a power device.
    pub devices: bool,
    /// How many of the witnesses to play: the swarm makes up their promises, and does not connect to them.
    pub played: usize,
}

/// What the machines went through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Those that came over a connection.
    pub promises: usize,
    /// An armed agent's lease ran out, or a watchdog went unpetted for its timeout.
    pub lapses: usize,
    /// A coordinator did not hear a running agent for two heartbeats, by that coordinator's own timestamps.
    pub suspicions: usize,
    pub longest_silence: Duration,
    /// A device switched its machine off.
    pub offs: usize,
}

/// What all the machines have in common.
struct World {
    coordinators: Vec<(Name, Vec<String>)>,
    played: Vec<String>,
    dials: Semaphore,
    /// Handshakes run here, so that they hold up no other agent's heartbeats, as on machines of their own.
    dialler: Handle,
    tally: Mutex<Tally>,
}

impl World {
    fn plays(&self, witness: &str) -> bool {
        self.played.iter().any(|name| name == witness)
    }
}

pub struct Swarm {
    machines: Vec<Arc<Machine>>,
    world: Arc<World>,
    devices: Option<devices::Server>,
    thread: batching::Thread,
    _dialler: batching::Thread,
}

impl Swarm {
    /// Issues the certificates, from the CA of the lab's site. The last of `panel` are played. Nothing boots yet.
    pub fn new(plan: SwarmPlan, panel: &[String]) -> Result<Self> {
        let admin = Bundle::load(Site::bundle("admin"))?;
        let files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;
        let (real, played) = panel.split_at(panel.len().saturating_sub(plan.played));
        // One more for a witness that takes a real one's seat.
        let needed = plan.size * (admin.coordinators.len() + real.len() + real.len().min(1)) + 3 * DIALS;
        ensure!(files.is_none_or(|files| files >= needed as u64), "this needs {needed} open files; raise `ulimit -Hn`");

        // Long naps would send the heartbeats in bursts, which are cheaper to answer than those of real machines.
        let start = |name| batching::Thread::start(name, batching::SHORTEST_NAP);
        let (thread, dialler) = (start("swarm")?, start("dialler")?);
        let world = Arc::new(World {
            coordinators: admin
                .coordinators
                .iter()
                .map(|member| (member.name.clone(), member.addresses.clone()))
                .collect(),
            played: played.to_vec(),
            dialler: dialler.handle().clone(),
            dials: Semaphore::new(DIALS),
            tally: Mutex::default(),
        });
        let pem = |name: &str| fs::read_to_string(Site::bundle(&format!("_ca/{name}")));
        let authority = Authority::from_pem(&pem("ca.pem")?, &pem("ca-key.pem")?)?;
        let mut machines = Vec::new();
        for number in 0..plan.size {
            let name: Name = format!("s{number:05}").parse()?;
            let bundle = Bundle { dir: Site::bundle(name.as_str()).into(), role: Role::Agent, name, ..admin.clone() };
            authority.create_bundle(&bundle, LIFETIME)?;
            machines.push(Arc::new(Machine::new(number, Credentials::load_once(&bundle)?, world.clone())));
        }
        let devices = plan.devices.then(|| devices::Server::start(&machines)).transpose()?;
        Ok(Self { machines, world, devices, thread, _dialler: dialler })
    }

    pub fn machines(&self) -> &[Arc<Machine>] {
        &self.machines
    }

    pub fn plays(&self, witness: &str) -> bool {
        self.world.plays(witness)
    }

    /// The entry for `defaults.fence`, if there are devices.
    pub fn level(&self) -> Option<Value> {
        self.devices.as_ref().map(devices::Server::level)
    }

    /// Boots those of the first `count` machines that have power and do not run. No machine boots by itself.
    pub fn boot(&self, count: usize) {
        let _context = self.thread.handle().enter();
        self.machines.iter().take(count).for_each(|machine| machine.boot());
    }

    /// How many of the machines that run are not yet armed under the present panel, or have `without` in that.
    pub fn unarmed(&self, without: Option<&str>) -> usize {
        self.machines.iter().filter(|machine| machine.is_armed(without) == Some(false)).count()
    }

    pub fn tally(&self) -> Tally {
        *lock(&self.world.tally)
    }

    /// Starts counting afresh.
    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut lock(&self.world.tally))
    }
}
