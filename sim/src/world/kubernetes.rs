//! Kubernetes: the objects, the controllers and the kubelets.
//!
//! A workload is like a StatefulSet of one. Its next pod is made only when the last one's object is gone, and a kubelet
//! runs every pod bound to it that is not Terminating.

use std::{rc::Rc, time::Duration};

use picket_core::{
    leader::{NodeCondition, Sighting},
    release::{
        Step,
        procedure::{NO_EXECUTE, NodeView, OUT_OF_SERVICE},
    },
    state::Description,
};

use super::{
    SECOND, World,
    coordinator::{Caller, Process, Waiter},
    elections::Elections,
    network::API,
    trace,
};

/// Without a status for this long, a Node is NotReady.
const NODE_GRACE: Duration = Duration::from_secs(4);
const DETACH: Duration = Duration::from_millis(300);
const MOST_WORKLOADS: usize = 12;

pub struct Kubernetes {
    pub down_until: Duration,
    /// With the time of each one's last status.
    pub nodes: Vec<Option<(NodeView, Duration)>>,
    /// Whether each one's last status gave a graceful shutdown as its cause.
    shutting_down: Vec<bool>,
    /// Each deletion of a Node that is on its way holds a clone of that machine's.
    pub deletions: Vec<Rc<()>>,
    pub pods: Vec<Pod>,
    /// The workloads whose volumes are still attached to a machine, and until when.
    pub detaching: Vec<(usize, usize, Duration)>,
    pub workloads: usize,
    pub elections: Elections,
    /// The last resourceVersion, which also gives the UIDs.
    pub version: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub uid: usize,
    /// It counts only Picket's writes, so that no other can happen to void one that is late.
    pub version: u64,
    pub workload: usize,
    pub machine: usize,
    pub bound: Duration,
    pub terminating: bool,
    /// It is among its Service's endpoints.
    pub ready: bool,
    /// Until then a webhook denies its deletion.
    pub protected_until: Duration,
}

impl Kubernetes {
    pub fn new(machines: usize) -> Self {
        let (nodes, pods, detaching) = (vec![None; machines], Vec::new(), Vec::new());
        let shutting_down = vec![false; machines];
        let deletions = (0..machines).map(|_| Rc::default()).collect();
        let elections = Elections::default();
        Self {
            down_until: Duration::ZERO,
            nodes,
            shutting_down,
            deletions,
            pods,
            detaching,
            workloads: 0,
            elections,
            version: 0,
        }
    }

    pub fn node(&self, m: usize) -> Option<&NodeView> {
        self.nodes[m].as_ref().map(|(node, _)| node)
    }

    pub fn edit_node(&mut self, m: usize, edit: impl FnOnce(&mut NodeView)) {
        if let Some((node, _)) = &mut self.nodes[m] {
            self.version += 1;
            edit(node);
            node.version = self.version.to_string();
        }
    }
}

impl World {
    pub fn api_is_up(&self) -> bool {
        self.kubernetes.down_until <= self.now
    }

    pub fn reaches_api(&self, host: usize) -> bool {
        self.api_is_up() && self.connected(host, API)
    }

    pub fn protect_pod(&mut self, m: usize, span: Duration) {
        if let Some(pod) = self.kubernetes.pods.iter_mut().find(|pod| pod.machine == m) {
            pod.protected_until = self.now + span;
            self.fault("a webhook denies a pod's deletion", span);
        }
    }

    fn kubelet_reaches_api(&self, m: usize) -> bool {
        self.reaches_api(m) && self.machines[m].endpoint_down_until <= self.now
    }

    pub fn begin_graceful_shutdown(&mut self, m: usize) {
        self.boot(m).shutting_down = true;
    }

    pub fn remove_pod(&mut self, uid: usize) {
        let Kubernetes { pods, detaching, .. } = &mut self.kubernetes;
        detaching.retain(|&(.., until)| self.now < until);
        let removed = pods.extract_if(.., |pod| pod.uid == uid);
        detaching.extend(removed.map(|pod| (pod.workload, pod.machine, self.now + DETACH)));
    }

    pub fn run_controllers(&mut self) {
        if self.api_is_up() {
            (0..self.machines.len()).for_each(|m| self.watch_node(m));
            self.schedule_pods();
            self.hold_elections();
        }
        (0..self.seats.len()).for_each(|c| self.show_nodes(c));
        self.after(SECOND, Self::run_controllers);
    }

    /// The node lifecycle controller, taint eviction and pod garbage collection.
    fn watch_node(&mut self, m: usize) {
        let (now, api) = (self.now, &mut self.kubernetes);
        if api.nodes[m].as_ref().is_some_and(|(node, status)| node.ready && now > *status + NODE_GRACE) {
            api.edit_node(m, |node| node.ready = false);
        }
        let evicts = api.node(m).is_some_and(|node| node.has_taint(OUT_OF_SERVICE, NO_EXECUTE));
        let out_of_service =
            |node: &NodeView| !node.ready && node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE);
        let (orphaned, collects) = (api.node(m).is_none(), api.node(m).is_some_and(out_of_service));
        let mut collected = Vec::new();
        for pod in api.pods.iter_mut().filter(|pod| pod.machine == m) {
            pod.terminating |= evicts;
            collected.extend((orphaned || collects && pod.terminating).then_some(*pod));
        }
        for pod in collected {
            self.judge_removal(pod);
            self.remove_pod(pod.uid);
        }
    }

    /// Every node that is idle gets a workload, so that each fence has something to lose.
    fn schedule_pods(&mut self) {
        let late = self.node_for_late_pod();
        let api = &mut self.kubernetes;
        let open = |m: &usize| api.node(*m).is_some_and(|node| node.ready && node.taints.is_empty());
        let load = |m: &usize| api.pods.iter().filter(|pod| pod.machine == *m).count();
        let Some(machine) = late.or((0..api.nodes.len()).filter(open).min_by_key(load)) else { return };
        let pending = (0..api.workloads).find(|&workload| api.pods.iter().all(|pod| pod.workload != workload));
        let new = ((load(&machine) == 0 || late.is_some()) && api.workloads < MOST_WORKLOADS).then_some(api.workloads);
        let Some(workload) = pending.or(new) else { return };
        (api.version, api.workloads) = (api.version + 1, api.workloads.max(workload + 1));
        let uid = api.version as usize;
        api.pods.push(Pod {
            uid,
            version: 0,
            workload,
            machine,
            bound: self.now,
            terminating: false,
            ready: false,
            protected_until: Duration::ZERO,
        });
        trace!(self, "pod {uid} of workload {workload} is bound to n{machine}");
        if late.is_some() {
            self.fault("a pod is bound to a tainted node", Duration::ZERO);
        }
        self.schedule_pods();
    }

    /// A scheduler's cache lags, and some pods tolerate every taint that only forbids scheduling.
    fn node_for_late_pod(&mut self) -> Option<usize> {
        let m = self.dice.below(self.machines.len());
        let tainted = self.kubernetes.node(m).is_some_and(|node| !node.taints.is_empty());
        // One writer assumes that none is bound then: no deletion of a Node can be made conditional on its pods.
        let is_assumed_away = Rc::strong_count(&self.kubernetes.deletions[m]) > 1 && self.machines[m].powered;
        (tainted && self.is_exposed(m) && self.dice.percent(25) && !is_assumed_away).then_some(m)
    }

    pub fn lift_for_stray_taint(&mut self, c: usize, m: usize) -> Option<Step> {
        let ready_boot =
            self.kubernetes.node(m).filter(|node| node.ready && node.is_tainted_by_picket())?.boot_id.clone()?;
        let name = self.machines[m].name.clone();
        self.member(c).core.state.nodes.get(&name)?.lift_for_stray_taint(&ready_boot)
    }

    /// A leader's watch of the Nodes, and its probe of whether the API takes writes.
    fn show_nodes(&mut self, c: usize) {
        let leading = self.seats[c]
            .process
            .as_ref()
            .filter(|process| process.leader.is_some() && process.core.has_kubeconfig && self.is_awake(process.pid));
        let Some(sighted) = leading.map(|process| process.sighted) else { return };
        let (reached, version) = (self.reaches_api(self.seats[c].host), self.kubernetes.version);
        let mut sightings = vec![Sighting::Writable(reached)];
        if reached && sighted != Some(version) {
            self.member(c).sighted = Some(version);
            let mut names = Vec::new();
            for (m, machine) in self.machines.iter().enumerate() {
                let Some(node) = self.kubernetes.node(m) else { continue };
                let description =
                    Description { control_plane: self.plan.machines[m].control_plane, ..Default::default() };
                let condition = match (node.ready, self.kubernetes.shutting_down[m]) {
                    (true, _) => NodeCondition::Ready,
                    (false, true) => NodeCondition::ShuttingDown,
                    (false, false) => NodeCondition::NotReady,
                };
                let (name, boot_id) = (machine.name.clone(), node.boot_id.clone());
                sightings.push(Sighting::Node { name, description, condition, boot_id });
                names.push(machine.name.clone());
            }
            sightings.push(Sighting::Listed(names));
        }
        let now = self.seat_time(c);
        if !reached {
            self.member(c).core.doubt_kubernetes(now);
        }
        if let (Some(Process { leader: Some(leader), pid, .. }), real) = (&mut self.seats[c].process, &self.real) {
            let caller = Caller { seat: c, term: leader.term(), pid: *pid, waiter: Waiter::Nobody };
            sightings.into_iter().for_each(|sighting| match real {
                Some(real) => real.coordinators.sight(c, caller.term, sighting),
                None => leader.sight(sighting, now),
            });
            for m in 0..self.machines.len() {
                if let Some(step) = self.lift_for_stray_taint(c, m) {
                    self.reached("a taint outlives the record of its fence");
                    self.run_release_step(caller, self.machines[m].name.clone(), step);
                }
            }
        }
    }

    pub fn sync_kubelet_after(&mut self, m: usize, delay: Duration) {
        let pid = self.boot(m).pid;
        self.on(pid, delay, move |w| w.sync_kubelet(m));
    }

    /// Reads its pods, acts on them a little later, and only then writes its status.
    fn sync_kubelet(&mut self, m: usize) {
        let now = self.now;
        let boot = self.boot(m);
        let opened = !boot.gated
            || boot.reported.is_some()
            || boot.agent.as_ref().is_some_and(|process| process.agent.gate_open());
        let (pid, first) = (boot.pid, boot.reported.is_none());
        if !opened && now < boot.gate_times_out || now < boot.sick_until || !self.kubelet_reaches_api(m) {
            return self.sync_kubelet_after(m, SECOND);
        }
        if !opened {
            self.reached("a boot gate times out");
        }
        if first && self.boot(m).skipped_gate {
            self.write_status(m);
        }
        let pods: Vec<_> = self.kubernetes.pods.iter().filter(|pod| pod.machine == m).copied().collect();
        if first {
            self.maybe_cut_off_kubelet(m);
        }
        let delay = self.dice.millis(1, 300);
        self.on(pid, delay, move |w| {
            let wanted = |uid| pods.iter().any(|pod| pod.uid == uid && !pod.terminating);
            w.boot(m).writers.retain(|&(uid, _)| wanted(uid));
            for &pod in &pods {
                if !pod.terminating && w.boot(m).writers.iter().all(|&(uid, _)| uid != pod.uid) {
                    w.judge_start(pod);
                    w.boot(m).writers.push((pod.uid, pod.workload));
                } else if pod.terminating && w.kubelet_reaches_api(m) {
                    w.remove_pod(pod.uid);
                }
            }
            if w.kubelet_reaches_api(m) {
                w.write_status(m);
            }
            w.sync_kubelet_after(m, SECOND);
        });
    }

    /// A status that says nothing new only renews the Node's lease, and leaves its version alone.
    fn write_status(&mut self, m: usize) {
        let now = self.now;
        let boot = self.boot(m);
        let (id, first) = (boot.id, boot.reported.is_none());
        let ready = now >= *boot.reported.get_or_insert(now) + boot.network_plugin && !boot.shutting_down;
        self.kubernetes.shutting_down[m] = self.boot(m).shutting_down;
        let writers = self.boot(m).writers.clone();
        let api = &mut self.kubernetes;
        for pod in api.pods.iter_mut().filter(|pod| pod.machine == m) {
            pod.ready = writers.contains(&(pod.uid, pod.workload));
        }
        let register = || (NodeView { uid: format!("node-{}", api.version), ..NodeView::default() }, now);
        let (node, status) = api.nodes[m].get_or_insert_with(register);
        *status = now;
        if first || node.ready != ready {
            api.edit_node(m, |node| (node.ready, node.boot_id) = (ready, Some(id.to_string())));
            trace!(self, "n{m} is {} in boot {id}", if ready { "Ready" } else { "NotReady" });
        }
    }
}
