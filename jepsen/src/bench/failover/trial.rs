//! One failover, and the time of each of its steps.

use std::{sync::Mutex, thread, time::Duration};

use super::{Rescuer, Setup, leaders};
use crate::{
    bench::{
        Bench,
        timeline::{Change, Fence, Watch, check_only_condemned},
    },
    kubernetes::{
        ATTACHMENTS, NODES, OUT_OF_SERVICE, PODS, condition, is_terminating, meta, taints, workload::Database,
    },
    lab::lock,
    prelude::*,
    volume::Write,
};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

pub struct Trial<'a> {
    bench: &'a Bench,
    setup: Setup,
    cluster: Kubernetes,
    site: Option<Site>,
    pods: Watch,
    nodes: Watch,
    slices: Watch,
    attachments: Watch,
    /// The epochs that were made to fail.
    failed: Mutex<Vec<u64>>,
}

/// A failover that is under way.
struct Fault<'a> {
    at: f64,
    victim: &'a Host,
    heir: &'a Host,
    /// The first write of the pod that dies.
    old: Write,
}

impl Fault<'_> {
    fn is_old(&self, change: &Change) -> bool {
        meta(&change.object, "uid") == self.old.writer
    }

    fn is_marked(&self, change: &Change) -> bool {
        self.is_old(change) && is_terminating(&change.object)
    }
}

impl<'a> Trial<'a> {
    pub fn new(bench: &'a Bench, setup: Setup, cluster: Kubernetes, server: &Host, site: Option<Site>) -> Result<Self> {
        let kubeconfig = cluster.admin_kubeconfig(server);
        let watch = |path| Watch::start(&kubeconfig, path);
        let (pods, nodes, slices, attachments) = (watch(PODS)?, watch(NODES)?, watch(SLICES)?, watch(ATTACHMENTS)?);
        Ok(Self { bench, setup, cluster, site, pods, nodes, slices, attachments, failed: Mutex::default() })
    }

    pub fn sample(&self, pair: &[Host], database: &Database, pause: Duration) -> Result<()> {
        let (bench, cluster, rescuer) = (self.bench, &self.cluster, self.setup.rescuer);
        self.mend(pair)?;
        let (victim, old) = cluster.wait_for_database(database)?;
        let heir = pair.iter().find(|host| **host != victim).context("no other host")?;
        if self.setup.leads {
            leaders::move_to(cluster, &victim)?;
        }
        wait_until(&format!("{heir} to report no volume"), || {
            let status = cluster.node(heir.name())?.context("it has no Node")?["status"].take();
            Ok(status["volumesInUse"].is_null() && status["volumesAttached"].is_null())
        })?;
        wait_until("the pod to be an endpoint", || {
            Ok(cluster.api().list(SLICES)?.iter().any(|slice| serves(slice, &old)))
        })?;
        let epoch = self.site.as_ref().map(|site| site.epoch(victim.name())).transpose()?;
        lock(&self.failed).extend(epoch);
        thread::sleep(pause);

        let since = now();
        victim.power_cut()?;
        if rescuer == Rescuer::Taint {
            cluster.set_taint(victim.name(), OUT_OF_SERVICE, Some("NoExecute"))?;
        }
        let (at, _) = bench.lab.journal().wait_for_stop(&victim, since)?;
        let fault = Fault { at, victim: &victim, heir, old };
        if rescuer == Rescuer::Nobody {
            return self.watch_in_vain(&fault, database);
        }

        if rescuer == Rescuer::Medik8s {
            // It adds the taint once its fence agent has succeeded.
            let is_fenced = |change: &Change| {
                meta(&change.object, "name") == victim.name()
                    && taints(&change.object).iter().any(|taint| taint["key"] == OUT_OF_SERVICE)
            };
            let fenced = wait_within(secs(600), "medik8s to fence it", || Ok(self.nodes.first(at, is_fenced)))?;
            bench.record("fenced", fenced - at);
        }
        let write = database.volume.wait_for_write(since, |write| write.writer != fault.old.writer)?;
        ensure!(write.host == heir.name(), "the replacement wrote from {}, and not from {heir}", write.host);
        database.volume.check_one_writer()?;
        if let Some((site, epoch)) = self.site.as_ref().zip(epoch) {
            Fence::find(&site.events()?, victim.name(), epoch, ["off", "power"], at)?.record(bench, at);
        }
        self.record_steps(&fault, database, &write)
    }

    fn record_steps(&self, fault: &Fault, database: &Database, write: &Write) -> Result<()> {
        let since = fault.at;
        let reports = |list: &str| {
            let has = |change: &Change| {
                meta(&change.object, "name") == fault.heir.name() && change.object["status"][list].is_array()
            };
            self.nodes.wait(&format!("the {list} of {}", fault.heir), since, has)
        };
        let attachment = |host: &Host, what: &str, wanted: fn(&Change) -> bool| {
            self.attachments
                .wait(what, since, |change| change.object["spec"]["nodeName"] == host.name() && wanted(change))
        };
        let is_unserved = |change: &Change| {
            let service = change.object["metadata"]["labels"]["kubernetes.io/service-name"].as_str();
            service == database.pod.strip_suffix("-0") && !serves(&change.object, &fault.old)
        };
        let is_bound = |change: &Change| {
            meta(&change.object, "uid") == write.writer && change.object["spec"]["nodeName"].is_string()
        };
        let (attached, in_use) = (reports("volumesAttached")?, reports("volumesInUse")?);
        let bound = self.pods.wait("the replacement to be bound", since, is_bound)?;
        for (step, at) in [
            ("unserved", self.slices.wait("the old pod to leave its Service", since, is_unserved)?),
            ("marked", self.pods.wait("the old pod's mark", since, |change| fault.is_marked(change))?),
            ("gone", self.pods.wait("the old pod to go", since, |change| fault.is_old(change) && change.deleted)?),
            ("bound", bound),
            ("detach asked", attachment(fault.victim, "the detach", |change| is_terminating(&change.object))?),
            ("detach done", attachment(fault.victim, "the end of the detach", |change| change.deleted)?),
            ("attach asked", attachment(fault.heir, "the attach", |_| true)?),
            ("attach done", attachment(fault.heir, "its end", |change| change.object["status"]["attached"] == true)?),
            ("attached", attached),
            // The mount waits for both.
            ("in use", in_use.max(attached)),
            ("wrote", write.at),
        ] {
            self.bench.record(step, at - fault.at);
        }
        self.bench.record("beyond the kubelet", write.at - fault.at - (in_use - bound));
        Ok(())
    }

    fn watch_in_vain(&self, fault: &Fault, database: &Database) -> Result<()> {
        thread::sleep(self.bench.duration());
        let given_up = |change: &Change| {
            meta(&change.object, "name") == fault.victim.name() && condition(&change.object, "Ready") == Some("Unknown")
        };
        let marked = self.pods.first(fault.at, |change| fault.is_marked(change));
        for (step, at) in [("not ready", self.nodes.first(fault.at, given_up)), ("marked", marked)] {
            at.into_iter().for_each(|at| self.bench.record(step, at - fault.at));
        }
        let is_new = |write: &Write| write.at > fault.at && write.writer != fault.old.writer;
        self.bench.record("replaced", u8::from(database.volume.writes()?.iter().any(is_new)).into());
        Ok(())
    }

    /// Brings back the last sample's victim.
    fn mend(&self, pair: &[Host]) -> Result<()> {
        for host in pair.iter().filter(|host| !host.is_up()) {
            if self.setup.rescuer == Rescuer::Taint {
                self.cluster.set_taint(host.name(), OUT_OF_SERVICE, None)?;
            }
            host.power_on()?;
        }
        self.cluster.wait_for_api()?;
        self.cluster.wait_for_nodes(pair)?;
        self.site.iter().try_for_each(|site| site.wait_until_settled(pair))
    }

    pub fn check_no_other_harm(&self) -> Result<()> {
        let lab = &self.bench.lab;
        if let Some(site) = &self.site {
            check_only_condemned(&site.events()?, &lock(&self.failed))?;
        }
        lab.journal().check_unharmed(&lab.all_hosts())
    }
}

/// Whether this EndpointSlice has the pod that wrote as a ready endpoint.
fn serves(slice: &Value, write: &Write) -> bool {
    let is_its = |endpoint: &&Value| endpoint["targetRef"]["uid"] == write.writer.as_str();
    items(&slice["endpoints"]).iter().filter(is_its).any(|endpoint| endpoint["conditions"]["ready"] == true)
}
