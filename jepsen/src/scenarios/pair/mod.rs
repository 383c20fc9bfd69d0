//! Two boxes and no third vote. Each has etcd, an API server, a kubelet, a BMC, a coordinator and an agent.
//!
//! A client writes to both API servers throughout, and a database to a shared volume. This file has what the scenarios share.

pub mod changes;
pub mod cold_start;
pub mod failover;
pub mod split;

use crate::{
    kubernetes::{ETCD_MANIFEST, Scribe, url, workload::Database},
    prelude::*,
};

pub struct Boxes {
    pub lab: Lab,
    /// The first is preferred.
    pub hosts: [Host; 2],
    pub bmcs: Vec<Bmc>,
    pub cluster: Kubernetes,
    pub site: Site,
    pub scribe: Scribe,
    pub database: Database,
}

/// At the default timings.
pub fn spec(bmcs: &[Bmc], pair: Value) -> Value {
    let nodes = bmcs.iter().map(|bmc| (bmc.host().name(), json!({"fence": [bmc.level()]})));
    json!({"pair": pair, "guards": {"maxPerHour": 50}, "nodes": nodes.collect::<Value>()})
}

pub fn is_whole(status: &Value) -> bool {
    status["stale"] == false && status["pair"]["state"] == "whole" && status["pair"]["waitingFor"].is_null()
}

/// Waits until either box could die.
pub fn wait_until_whole(site: &Site, hosts: &[Host]) -> Result<()> {
    site.wait_until_settled(hosts)?;
    wait_until("the pair to be whole", || {
        let status = site.status()?;
        ensure!(is_whole(&status), "it is {}", status["pair"]);
        Ok(true)
    })
}

/// Plays `story` on a whole pair, and then checks that nothing was lost, and that the volume had one writer.
pub fn play(lab: &Lab, story: impl FnOnce(&Boxes) -> Result<()>) -> Result<()> {
    let outcome = Boxes::start(lab).and_then(|boxes| {
        story(&boxes)?;
        boxes.wait_until_whole()?;
        for host in &boxes.hosts {
            lab.note(format!("{host} has all {} acknowledged writes", boxes.scribe.check_kept(host)?));
        }
        boxes.database.volume.check_one_writer()
    });
    crate::kubernetes::keep_pod_logs(lab).and(outcome)
}

impl Boxes {
    fn start(lab: &Lab) -> Result<Self> {
        let hosts = lab.hosts(["a", "b"])?;
        // Kubernetes is there before Picket is installed.
        let gate = format!("[ ! -e {} ] || picket-agent gate", Site::bundle(""));
        let gate = Some(vec!["sh".into(), "-c".into(), gate]);
        let plan = KubernetesPlan { gate, stacked_etcd: true, ..KubernetesPlan::new(&hosts).with_kubelets(&hosts) };
        let cluster = Kubernetes::start(lab, plan)?;
        super::kubernetes::install_definitions(&cluster)?;
        for host in &hosts {
            host.install(Service::new("helper", ["picket", "etcd", "--manifest", ETCD_MANIFEST]))?;
        }
        let servers = hosts.iter().map(url).collect::<Vec<_>>().join(",");
        let plan = SitePlan::new(&hosts, &hosts).with_coordinator_flag("--api-server", servers);
        let site = Site::start(lab, SitePlan { kubeconfig: Some(cluster.picket_kubeconfig(&hosts[0])?), ..plan })?;
        let bmcs = lab.bmcs(&hosts)?;
        site.apply(&spec(&bmcs, json!({})))?;
        let (scribe, database) = (cluster.start_scribe()?, cluster.create_database("db")?);
        let boxes = Self { lab: lab.clone(), hosts, bmcs, cluster, site, scribe, database };
        boxes.wait_until_whole().map(|()| boxes)
    }

    pub fn other_than(&self, host: &Host) -> &Host {
        &self.hosts[usize::from(self.hosts[0] == *host)]
    }

    /// And until both take writes and pods.
    pub fn wait_until_whole(&self) -> Result<()> {
        wait_until_whole(&self.site, &self.hosts)?;
        self.hosts.iter().try_for_each(|host| self.scribe.wait_for_write(host, now()).map(drop))?;
        self.cluster.wait_for_nodes(&self.hosts)?;
        self.cluster.wait_for_database(&self.database).map(drop)
    }

    /// Moves it there, unless it is there.
    pub fn put_database_on(&self, host: &Host) -> Result<()> {
        let (was_on, other) = (self.cluster.wait_for_database(&self.database)?.0, self.other_than(host).name());
        if was_on != *host {
            self.cluster.kubectl(&["cordon", other])?;
            self.cluster.kubectl(&["delete", "pod", &self.database.pod])?;
            wait_until("the database to move", || Ok(self.cluster.wait_for_database(&self.database)?.0 == *host))?;
            self.cluster.kubectl(&["uncordon", other])?;
        }
        Ok(())
    }

    /// A leader that is stopped cleanly hands over.
    pub fn make_raft_leader(&self, host: &Host) -> Result<()> {
        wait_until(&format!("{host} to lead the coordinators"), || {
            let leader = self.site.leader()?;
            if leader != *host {
                self.site.coordinator(&leader).stop()?;
                self.site.coordinator(&leader).start()?;
            }
            Ok(leader == *host)
        })?;
        wait_until_whole(&self.site, &self.hosts)
    }

    /// When its API server first took a write, and when the database first wrote on it, after `fault`.
    pub fn wait_until_carried_by(&self, host: &Host, fault: f64) -> Result<(f64, f64)> {
        let api = self.scribe.wait_for_write(host, fault)?;
        let database = self.database.volume.wait_for_write(fault, |write| write.host == host.name())?.at;
        self.lab.note(format!(
            "{host} takes writes after {:.1} s, the database after {:.1} s",
            api - fault,
            database - fault
        ));
        self.scribe.check_kept(host)?;
        Ok((api, database))
    }
}
