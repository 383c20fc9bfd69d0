//! One run of one coordinator, on a host of turmoil's: the engine, Raft and the store, and the services for its peers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use picket_coordinator::{
    engine::{Engine, Orchestrator, Outside, PairArgs},
    server,
    store::{DataDir, Workers},
};
use picket_core::version::Format;
use picket_fence_drivers::Drivers;
use picket_proto::{
    address::COORDINATOR_PORT,
    bundle::Bundle,
    tls::{Credentials, Role},
};
use picket_sim::real::{Call, Order};
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};
use tonic::service::Routes;
use turmoil::net::TcpListener;

use crate::outside::{Door, peer, serve};

#[derive(Clone)]
pub struct Installed {
    pub door: Door,
    pub bundle: Bundle,
    pub credentials: Credentials,
    pub data_dir: PathBuf,
    pub has_kubeconfig: bool,
}

impl Installed {
    pub async fn run(self, orders: UnboundedReceiver<Order>) -> turmoil::Result {
        let Self { door, bundle, credentials, data_dir, has_kubeconfig } = self;
        let disk = door.clone();
        let workers = Workers::Simulated(Arc::new(move || Box::pin(disk.clone().wait_for_disk())));
        let data = DataDir::open_with(data_dir, &bundle.cluster, &bundle.name, workers)?;
        let world = Arc::new(door.clone());
        let orchestrator = has_kubeconfig.then(|| world.clone() as Arc<dyn Orchestrator>);
        let unused = Outside::new(credentials, Drivers::new(None, None), orchestrator);
        let outside = Outside { dial: world.clone(), power: world, ..unused };
        let pair = PairArgs { etcd_socket: PathBuf::new(), boot_id: Some(String::new()) };
        let engine = Engine::start(&bundle, data, outside, pair).await?;
        door.lock().engines.insert(door.seat, engine.clone());

        let routes = Routes::new(engine.raft().service()).add_service(server::grantor_alone(engine.clone()));
        tokio::spawn(accept(TcpListener::bind(("0.0.0.0", COORDINATOR_PORT)).await?, routes));
        tokio::spawn(compact_often(engine.clone()));
        tokio::select! {
            () = engine.run() => {}
            () = obey(&engine, &door, orders) => {}
        }
        engine.leave_raft().await;
        door.tell(Call::Exited);
        Ok(())
    }
}

async fn accept(listener: TcpListener, routes: Routes) {
    while let Ok((stream, from)) = listener.accept().await {
        let name = turmoil::reverse_lookup(from.ip()).unwrap().parse().unwrap();
        tokio::spawn(serve(routes.clone(), peer(Role::Coordinator, name), stream));
    }
}

/// No run has enough entries for a snapshot, so it is made to take some. One that was away is then sent the leader's.
async fn compact_often(engine: Engine) {
    loop {
        sleep(Duration::from_millis(rand::random_range(0..40_000))).await;
        engine.raft().compact().await.ok();
    }
}

/// Returns once it may stop.
async fn obey(engine: &Engine, door: &Door, mut orders: UnboundedReceiver<Order>) {
    let mut tasks = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            Some(order) = orders.recv() => drop(tasks.spawn(carry_out(engine.clone(), door.clone(), order))),
            Some(may_stop) = tasks.join_next() => if may_stop.unwrap() { return },
        }
    }
}

/// Says whether the process may stop now.
async fn carry_out(engine: Engine, door: Door, order: Order) -> bool {
    let raft = engine.raft();
    match order {
        Order::Command(command) => drop(engine.command(*command).await),
        Order::Confirm { number, term } => {
            door.tell(Call::Confirmed { number, passed: engine.confirm(term).await.is_ok() });
        }
        Order::HandOver => drop(raft.hand_over().await),
        Order::Add(member) => drop(raft.add_member(&member.name, &member.addresses, Format::LATEST, true).await),
        Order::Remove(id) => drop(raft.remove_member(id).await),
        Order::Stop => {
            engine.prepare_to_stop().await;
            return true;
        }
    }
    false
}
