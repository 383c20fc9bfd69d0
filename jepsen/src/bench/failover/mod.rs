//! From a power cut to the replacement's first write, on real kubelets: with Picket, medik8s, or neither.
//!
//! Each pair of hosts has a database of its own, which moves to and fro. The pairs take their samples independently.

mod leaders;
mod trial;

use std::{thread, time::Duration};

use rand::Rng;

use self::trial::Trial;
use super::{
    Bench, medik8s,
    stage::{numbered, start_picket},
};
use crate::{
    kubernetes::{FAST_KUBELET, url},
    prelude::*,
};

#[derive(Clone, Copy, PartialEq)]
enum Rescuer {
    Picket,
    /// NodeHealthCheck with fence-agents-remediation.
    Medik8s,
    /// As by an operator who knows at once, and needs no proof.
    Taint,
    Nobody,
}

#[derive(Clone, Copy)]
struct Setup {
    rescuer: Rescuer,
    /// The kubelets have what `fastKubelet` gives them. medik8s also gets the shortest timings, its own and Kubernetes'.
    tuned: bool,
    /// The pair are two of three control-plane hosts, and the one that dies leads.
    leads: bool,
}

const USUAL: Setup = Setup { rescuer: Rescuer::Picket, tuned: false, leads: false };
const TUNED: Setup = Setup { tuned: true, ..USUAL };

pub fn picket(bench: &Bench) -> Result<()> {
    run(bench, USUAL)
}

pub fn tuned(bench: &Bench) -> Result<()> {
    run(bench, TUNED)
}

pub fn leader(bench: &Bench) -> Result<()> {
    run(bench, Setup { leads: true, ..TUNED })
}

pub fn medik8s(bench: &Bench) -> Result<()> {
    run(bench, Setup { rescuer: Rescuer::Medik8s, ..USUAL })
}

pub fn medik8s_tuned(bench: &Bench) -> Result<()> {
    run(bench, Setup { rescuer: Rescuer::Medik8s, ..TUNED })
}

pub fn taint(bench: &Bench) -> Result<()> {
    run(bench, Setup { rescuer: Rescuer::Taint, ..USUAL })
}

pub fn alone(bench: &Bench) -> Result<()> {
    run(bench, Setup { rescuer: Rescuer::Nobody, ..USUAL })
}

impl Setup {
    /// The kubelet's `nodeStatusUpdateFrequency`.
    fn status_every(self) -> Duration {
        secs(if self.tuned { 1 } else { 10 })
    }
}

fn run(bench: &Bench, setup: Setup) -> Result<()> {
    let lab = &bench.lab;
    let (server, hosts) = (lab.host("api")?, numbered(lab, "n", 2 * bench.overlap())?);
    let cluster = start_kubernetes(&server, &hosts, setup)?;
    let site = match setup.rescuer {
        Rescuer::Picket => {
            let mut plan = SitePlan::new(&numbered(lab, "c", 3)?, &hosts);
            if setup.leads {
                // So the address in use may well be the one that dies.
                plan = plan.with_coordinator_flag("--api-server", hosts.iter().map(url).collect::<Vec<_>>().join(","));
            }
            Some(start_picket(&cluster, &server, plan, true, json!({}))?)
        }
        _ => None,
    };
    cluster.wait_for_nodes(&hosts)?;
    let mut pairs = Vec::new();
    for (index, pair) in hosts.chunks(2).enumerate() {
        let (name, label) = (format!("db{index}"), json!({"pair": index.to_string()}));
        for host in pair {
            cluster.patch_node(host, &json!({"metadata": {"labels": label}}))?;
        }
        let service = json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80}]}});
        cluster.api().create("/api/v1/namespaces/default/services", &service)?;
        pairs.push((pair, cluster.create_database_on(&name, label)?));
    }
    pairs.iter().try_for_each(|(_, database)| cluster.wait_for_database(database).map(drop))?;
    if setup.rescuer == Rescuer::Medik8s {
        bench.medik8s.start_fencing(&cluster, &server, &hosts, setup.tuned)?;
    }
    let trial = Trial::new(bench, setup, cluster, &server, site)?;
    bench.begin()?;

    // A fault comes at a random phase of the kubelet's status loop, and so of the heartbeat too.
    let mut rng = lab.rng();
    let pauses: Vec<_> = (0..bench.settings.samples).map(|_| setup.status_every().mul_f64(rng.random())).collect();
    thread::scope(|scope| {
        let start = |index: usize| {
            let (trial, (pair, database)) = (&trial, &pairs[index]);
            let mut pauses = pauses.iter().skip(index).step_by(pairs.len());
            scope.spawn(move || pauses.try_for_each(|pause| trial.sample(pair, database, *pause)))
        };
        let threads: Vec<_> = (0..pairs.len()).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a pair's thread panicked")?)
    })?;
    trial.check_no_other_harm()
}

fn start_kubernetes(server: &Host, hosts: &[Host], setup: Setup) -> Result<Kubernetes> {
    // The lab's own calls go to the first, which never dies.
    let control_plane = [server].into_iter().chain(hosts.iter().filter(|_| setup.leads));
    let mut plan = KubernetesPlan::new(control_plane).with_kubelets(hosts);
    plan.kubelet_args.extend(setup.tuned.then(|| FAST_KUBELET.into()));
    if setup.tuned && setup.rescuer == Rescuer::Medik8s {
        medik8s::tune(&mut plan);
    }
    Kubernetes::start(server.lab(), plan)
}
