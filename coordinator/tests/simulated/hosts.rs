//! The coordinators' hosts and the network between them, in turmoil, as the simulated world drives them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use picket_coordinator::engine::Engine;
use picket_core::{
    coordinator::Coordinator,
    leader::{Leader, Reply, Sighting},
    message::{Answer, Heartbeat, Member},
    names::Name,
};
use picket_proto::{
    bundle::{self, Bundle},
    clock,
    tls::{Credentials, Role},
};
use picket_sim::real::{Call, Conditions, Coordinators, Order, TICK};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use turmoil::Sim;

use crate::{
    outside::{Door, Exchange, peer},
    process::Installed,
};

const QUICK: Duration = Duration::from_millis(20);
const SLOW: Duration = Duration::from_secs(2);

pub struct Hosts {
    sim: Sim<'static>,
    folder: PathBuf,
    /// Every coordinator is given these, and none uses them.
    keys: (Bundle, Credentials),
    /// A fault against Picket's assumptions: a coordinator that was down finds an early copy of its disk.
    disks_forget: bool,
    exchange: Arc<Mutex<Exchange>>,
    seats: Vec<Installed>,
    /// The way to each one's latest run.
    orders: Rc<RefCell<BTreeMap<usize, UnboundedSender<Order>>>>,
}

impl Hosts {
    pub fn new(seed: u64, folder: &Path, keys: (Bundle, Credentials), disks_forget: bool) -> Self {
        clock::stand_at(Duration::ZERO);
        let mut builder = turmoil::Builder::new();
        builder.rng_seed(seed).tick_duration(TICK).max_message_latency(QUICK).enable_random_order().tcp_capacity(4096);
        let (sim, folder) = (builder.build(), folder.into());
        Self { sim, folder, keys, disks_forget, exchange: Arc::default(), seats: Vec::new(), orders: Rc::default() }
    }

    fn name(&self, c: usize) -> String {
        self.seats[c].bundle.name.to_string()
    }

    fn engine(&self, c: usize) -> Option<Engine> {
        self.exchange.lock().unwrap().engines.get(&c).cloned()
    }

    /// What is held arrives when the link is back, as after TCP's retries. What is dropped stops its connection for good.
    fn set_link(&self, hosts: &[Conditions], one: usize, other: usize) {
        let (a, b) = (&*self.name(one), &*self.name(other));
        let (there, back) = (hosts[one].reaches[other], hosts[other].reaches[one]);
        let is_slow = hosts[one].is_slow || hosts[other].is_slow;
        self.sim.set_link_max_message_latency(a, b, if is_slow { SLOW } else { QUICK });
        if hosts[one].is_frozen || hosts[other].is_frozen || !there && !back && rand::random() {
            return self.sim.hold(a, b);
        }
        self.sim.release(a, b);
        for (passes, from, to) in [(there, a, b), (back, b, a)] {
            if !passes {
                self.sim.partition_oneway(from, to);
            }
        }
    }
}

impl Coordinators for Hosts {
    fn prepare(&mut self, seats: &[Member], has_kubeconfig: bool) {
        let founder =
            |seat: &Member| bundle::Coordinator { name: seat.name.clone(), addresses: seat.addresses.clone() };
        let founders: Vec<_> = seats[..seats.len() - 1].iter().map(founder).collect();
        for (c, Member { name, .. }) in seats.iter().enumerate() {
            let installed = Installed {
                door: Door { seat: c, exchange: self.exchange.clone() },
                bundle: Bundle { name: name.clone(), coordinators: founders.clone(), ..self.keys.0.clone() },
                credentials: self.keys.1.clone(),
                data_dir: self.folder.join(name.as_str()),
                has_kubeconfig,
            };
            self.seats.push(installed.clone());
            let orders = self.orders.clone();
            self.sim.host(name.as_str(), move || {
                let (sender, receiver) = unbounded_channel();
                orders.borrow_mut().insert(c, sender);
                installed.clone().run(receiver)
            });
            self.sim.crash(name.as_str());
        }
    }

    fn start(&mut self, c: usize) {
        self.sim.bounce(self.name(c));
    }

    fn crash(&mut self, c: usize) {
        let engine = self.exchange.lock().unwrap().engines.remove(&c);
        drop(engine);
        self.sim.crash(self.name(c));
    }

    fn tick(&mut self, now: Duration, hosts: &[Conditions]) -> Vec<(usize, Call)> {
        let before = std::mem::replace(&mut self.exchange.lock().unwrap().conditions, hosts.into());
        for (one, other) in (0..hosts.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let link = |hosts: &[Conditions]| {
                let end =
                    |c: usize, far: usize| hosts.get(c).map(|host| (host.reaches[far], host.is_slow, host.is_frozen));
                (end(one, other), end(other, one))
            };
            if link(&before) != link(hosts) {
                self.set_link(hosts, one, other);
            }
        }
        if self.disks_forget {
            self.seats.iter().for_each(|seat| forget(&seat.data_dir, now, self.engine(seat.door.seat).is_some()));
        }
        clock::stand_at(now);
        self.sim.step().expect("a coordinator failed");
        std::mem::take(&mut self.exchange.lock().unwrap().calls)
    }

    fn look(&self, c: usize, look: &mut dyn FnMut(&Coordinator, Option<&Leader>)) {
        self.engine(c).into_iter().for_each(|engine| engine.read(&mut *look));
    }

    fn heartbeat(&self, c: usize, name: &Name, heartbeat: Heartbeat) -> Option<Answer> {
        self.engine(c)?.heartbeat(&peer(Role::Agent, name.clone()), heartbeat).ok()
    }

    fn sight(&self, c: usize, term: u64, sighting: Sighting) {
        if let Some(engine) = self.engine(c) {
            engine.sight(term, sighting);
        }
    }

    fn order(&self, c: usize, order: Order) {
        self.orders.borrow()[&c].send(order).ok();
    }

    fn reply(&self, call: u64, reply: Reply) {
        if let Some(waiter) = self.exchange.lock().unwrap().waiting.remove(&call) {
            waiter.send(reply).ok();
        }
    }
}

/// Keeps a copy of the data directory early on, and puts that back whenever its coordinator is down.
fn forget(data_dir: &Path, now: Duration, is_running: bool) {
    let (kept, used) = (data_dir.with_extension("kept"), data_dir.join("used"));
    let copy = |from: &Path, to: &Path| {
        assert!(std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    };
    if is_running && now > Duration::from_secs(4) {
        if !kept.exists() {
            copy(data_dir, &kept);
        }
        fs::write(used, "").unwrap();
    } else if used.exists() {
        fs::remove_dir_all(data_dir).unwrap();
        copy(&kept, data_dir);
    }
}
