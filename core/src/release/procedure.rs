//! Carrying out one release step against the Kubernetes API. The coordinator and the simulator both run this code.
//!
//! Every write goes: read the object, confirm that the step is still due, write on condition that the object is the one
//! that was read. A deposed leader's write can then land only on an object that nobody has acted on since. Every step
//! can be run again from its start, and nothing here waits: the leader retries.
//!
//! While a Node is out of service and NotReady, Kubernetes itself removes every Terminating pod on it. So that taint
//! must never meet a Terminating pod for which there is no evidence. It is never NoExecute, which would make one of
//! each pod that is bound later, and it comes off again once it has freed the volumes.

mod api;
mod taints;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use picket_spec::ReleaseMode;

pub use self::{
    api::{Api, ApiError, NodeView, PodView, Report, Taint, Toleration},
    taints::{FENCED, NO_EXECUTE, NO_SCHEDULE, OUT_OF_SERVICE},
};
use super::{Marked, Pod, Progress, Release, SavedNode, Step, leases};
use crate::{
    mutant::Mutant,
    names::{Epoch, Name},
};

/// How often a Node is read again at once when someone else wrote it first.
const CONFLICTS: usize = 5;
/// How often the mark goes after pods that were bound meanwhile. A controller that names the node in its pods would keep
/// it going for ever. The fenced boot never ran those, and a later round takes them.
const PASSES: usize = 3;

pub async fn run(api: &impl Api, node: &Name, step: &Step) -> Result<Progress, String> {
    let run = Run { api, name: node };
    match step {
        Step::Mark { epoch, round, mode } => run.mark(*epoch, *round, *mode).await,
        Step::Remove { epoch, release, keeps_node, .. } => run.remove(*epoch, release, *keeps_node).await,
        Step::Sweep { epoch, known_boots, forgotten, stood, .. } => {
            run.sweep(*epoch, known_boots, *forgotten, *stood).await
        }
        Step::Withdraw { .. } => run.edit_node(NodeView::put_in_service).await.map(|_| Progress::Done),
        Step::Lift { epoch, boot_id, releases } => run.lift(*epoch, boot_id, releases).await,
        Step::FindLeases { removed, .. } => leases::find(api, node, removed).await,
        Step::Vacate { leases, .. } => leases::vacate(api, leases).await,
    }
}

struct Run<'a, A> {
    api: &'a A,
    name: &'a Name,
}

impl<A: Api> Run<'_, A> {
    async fn mark(&self, epoch: Epoch, round: u32, mode: ReleaseMode) -> Result<Progress, String> {
        self.stop_traffic().await?;
        let Some(tainted) = self.edit_node(|node| node.begin_round(epoch, round)).await? else {
            return Ok(Progress::NoNode);
        };
        let mut pods = self.pods().await?;
        if Mutant::NoMark.is_on() {
            pods.iter_mut().for_each(|pod| pod.terminating = true);
        }
        // No toleration keeps a pod whose Node is deleted.
        let stays = |pod: &&PodView| pod.is_spared() && !(mode == ReleaseMode::DeleteNode && pod.could_move());
        let mut denied = BTreeMap::new();
        for _ in 0..PASSES {
            let rest = pods.iter().filter(|pod| !stays(pod));
            let unmarked: Vec<_> = rest.filter(|pod| !pod.terminating && !denied.contains_key(&pod.id)).collect();
            if unmarked.is_empty() {
                break;
            }
            self.api.confirm().await?;
            // Without grace this would be the removal. With the pod's own, a late mark is an ordinary deletion.
            let marks = join_all(unmarked.iter().map(|pod| self.api.mark_pod(pod, pod.grace_seconds.max(1))));
            denied.extend(denials(&unmarked, marks.await)?);
            pods = self.pods().await?;
        }
        // A pod that a webhook protects must not hold up the others. It is left to a later round, as a late pod is.
        if let Some(why) = denied.values().next() {
            if !pods.iter().any(|pod| pod.terminating && pod.could_move()) {
                return Err(why.clone());
            }
            pods = self.pass_over(&pods, &denied).await?;
        }
        let Some(node) = self.node().await? else { return Ok(Progress::NoNode) };
        if node.uid != tainted.uid || !node.is_marked(epoch) {
            return Ok(Progress::Waiting("the Node was replaced, or lost its taint, during the mark".into()));
        }
        Ok(Progress::Marked(Marked {
            pods: pods.into_iter().filter(|pod| pod.terminating && !pod.mirror).map(|pod| pod.id).collect(),
            saved: (mode == ReleaseMode::DeleteNode).then(|| node.save()),
            boot_id: node.boot_id,
        }))
    }

    /// An earlier mark of a protected pod may still be on its way, and must not land under the out-of-service taint, when a
    /// new boot may be running the pod. A new version voids it. Returns the pods as they are then.
    async fn pass_over(&self, pods: &[PodView], denied: &BTreeMap<Pod, String>) -> Result<Vec<PodView>, String> {
        let protected: Vec<_> = pods.iter().filter(|pod| denied.contains_key(&pod.id)).collect();
        self.api.confirm().await?;
        join_all(protected.iter().map(|pod| self.api.report_pod(pod, Report::PassedOver))).await;
        let pods = self.pods().await?;
        let is_unchanged = |old: &&&PodView| pods.iter().any(|new| new.id == old.id && new.version == old.version);
        match protected.iter().find(is_unchanged) {
            Some(pod) => Err(format!("{}; nor can its status be written, so the others wait", denied[&pod.id])),
            None => Ok(pods),
        }
    }

    /// Takes the dead pods out of their Services' endpoints, ahead of the writes that a webhook may refuse or delay.
    /// Kubernetes does so too, a minute later, so a pod for which this fails must not hold up the release.
    async fn stop_traffic(&self) -> Result<(), String> {
        let mut serving = self.pods().await?;
        serving.retain(|pod| pod.ready);
        if !serving.is_empty() {
            self.api.confirm().await?;
            join_all(serving.iter().map(|pod| self.api.report_pod(pod, Report::NotReady))).await;
        }
        Ok(())
    }

    async fn remove(&self, epoch: Epoch, release: &Release, keeps_node: bool) -> Result<Progress, String> {
        let listed = listed(std::slice::from_ref(release));
        let mut pods = self.pods().await?;
        let is_late = |pod: &PodView| pod.needs_evidence() && !listed.contains(&pod.id);
        // This step may be tried again for a long time, and a late pod be evicted meanwhile.
        let found_late_pods = pods.iter().any(is_late);
        self.set_out_of_service(epoch, release, !found_late_pods).await?;

        let doomed: Vec<_> = pods.iter().filter(|pod| listed.contains(&pod.id)).collect();
        let mut denied = BTreeMap::new();
        if !doomed.is_empty() {
            self.api.confirm().await?;
            denied = denials(&doomed, join_all(doomed.iter().map(|pod| self.api.remove_pod(&pod.id))).await)?;
            pods = self.pods().await?;
        }

        // A finalizer is its owner's to remove. But Jobs, and the controller that detaches volumes, wait for such a pod
        // to end, which its kubelet will never report.
        let is_held = |pod: &&PodView| listed.contains(&pod.id) && !pod.ended && !denied.contains_key(&pod.id);
        let held: Vec<_> = pods.iter().filter(is_held).collect();
        if !held.is_empty() {
            self.api.confirm().await?;
            let reports = join_all(held.iter().map(|pod| self.api.report_pod(pod, Report::Failed))).await;
            for (pod, report) in held.iter().zip(reports) {
                report.map_err(|why| format!("cannot end the pod {}, which a finalizer holds: {why}", pod.id))?;
            }
        }

        // A refusal may last, and a late pod must not be left under the taint for that long.
        if let Some(why) = denied.into_values().next() {
            return Err(why);
        }
        // With a late pod that is Terminating, the volumes wait for the next round.
        if found_late_pods && !pods.iter().any(|pod| is_late(pod) && pod.terminating) {
            self.set_out_of_service(epoch, release, true).await?;
        }
        let Some(saved) = &release.saved else { return Ok(Progress::Done) };
        // Kubernetes removes all the pods of a Node that is gone, so each needs its evidence first.
        if keeps_node || pods.iter().any(|pod| pod.could_move() && !listed.contains(&pod.id)) {
            return self.keep_node(saved, &listed).await;
        }
        self.delete_node(saved, &pods, &listed).await
    }

    async fn set_out_of_service(&self, epoch: Epoch, release: &Release, out: bool) -> Result<(), String> {
        let edit = |node: &mut NodeView| {
            // A Node that registered after the saved one was deleted is the next boot's.
            if release.saved.as_ref().is_none_or(|saved| saved.uid == node.uid) {
                node.mark(epoch);
                if out { node.take_out_of_service() } else { node.put_in_service() }
            }
        };
        self.edit_node(edit).await.map(drop)
    }

    /// An earlier deletion may still be on its way, and must not land once a new boot runs pods. A new version voids it.
    async fn keep_node(&self, saved: &SavedNode, listed: &BTreeSet<&Pod>) -> Result<Progress, String> {
        let keep = |node: &mut NodeView| {
            if node.is_as_saved(saved) {
                node.keep();
            }
        };
        match self.edit_node(keep).await? {
            Some(_) => Ok(Progress::Done),
            None => self.await_collection(listed).await,
        }
    }

    async fn delete_node(
        &self,
        saved: &SavedNode,
        pods: &[PodView],
        listed: &BTreeSet<&Pod>,
    ) -> Result<Progress, String> {
        let node = match self.node().await? {
            None => return self.await_collection(listed).await,
            Some(node) if node.is_as_saved(saved) => node,
            Some(_) => return Ok(Progress::Done),
        };
        // The taint goes with the Node, and without it nothing frees a volume that is in use.
        if let Some(waiting) = self.attached(pods, listed).await? {
            return Ok(waiting);
        }
        self.api.confirm().await?;
        match self.api.delete_node(self.name, &node).await {
            Ok(()) => self.await_collection(listed).await,
            Err(ApiError::Changed) => Ok(Progress::Waiting("the Node changed just before its deletion".into())),
            Err(why) => Err(format!("cannot delete the Node: {why}")),
        }
    }

    /// Kubernetes removes a pod that was bound just before its Node was deleted. No new boot may start it meanwhile.
    async fn await_collection(&self, listed: &BTreeSet<&Pod>) -> Result<Progress, String> {
        let pods = self.pods().await?;
        let orphan = pods.iter().find(|pod| pod.could_move() && !listed.contains(&pod.id));
        Ok(orphan
            .map_or(Progress::Done, |pod| Progress::Waiting(format!("the pod {} has yet to be collected", pod.id))))
    }

    async fn sweep(
        &self,
        epoch: Epoch,
        known_boots: &[String],
        forgotten: bool,
        stood: bool,
    ) -> Result<Progress, String> {
        let Some(node) = self.node().await? else { return Ok(Progress::Done) };
        // A restore of etcd takes the mark away, and brings the pods back. A Node that registered anew has a later boot's.
        let is_fenced = node.is_marked(epoch) || node.boot_id.as_ref().is_some_and(|shown| known_boots.contains(shown));
        // If that boot dies before it is admitted, its pods are stuck too, and nothing else would say so.
        let is_stranded = !node.ready && !forgotten;
        let pods = self.pods().await?;
        let found_late_pods = pods.iter().any(PodView::needs_evidence);
        if node.is_out_of_service() && (found_late_pods || stood) {
            // Kubernetes evicts a late pod by itself after five minutes, so not even a volume may keep the taint on.
            if let Some(waiting) = self.put_in_service(&pods, found_late_pods && stood).await? {
                return Ok(waiting);
            }
        }
        Ok(if found_late_pods && (is_fenced || is_stranded) { Progress::LatePods } else { Progress::Done })
    }

    /// Takes the out-of-service taint off, or says which volume it has yet to free. A pod that it would free with no
    /// evidence cannot wait for that.
    async fn put_in_service(&self, pods: &[PodView], at_once: bool) -> Result<Option<Progress>, String> {
        let urgent = at_once || pods.iter().any(|pod| pod.needs_evidence() && pod.terminating);
        let ended = pods.iter().filter(|pod| pod.ended).map(|pod| &pod.id).collect();
        let waiting = if urgent { None } else { self.attached(pods, &ended).await? };
        if waiting.is_none() {
            self.edit_node(NodeView::put_in_service).await?;
        }
        Ok(waiting)
    }

    async fn lift(&self, epoch: Epoch, boot_id: &str, releases: &[Release]) -> Result<Progress, String> {
        let waiting = |why: &str| Ok(Progress::Waiting(why.into()));
        let is_back = |node: &NodeView| node.ready && node.boot_id.as_deref() == Some(boot_id);
        // This comes first, because the network plugin that makes a Node Ready may select it by a label.
        let restore = |node: &mut NodeView| {
            for saved in releases.iter().rev().filter_map(|release| release.saved.as_ref()) {
                if saved.uid != node.uid {
                    node.restore(saved);
                }
            }
        };
        let Some(node) = self.edit_node(restore).await? else { return waiting("the Node has not registered again") };
        if node.is_out_of_service() {
            self.put_in_service(&self.pods().await?, false).await?;
        }
        if !is_back(&node) {
            return waiting("the Node is not yet Ready in its new boot");
        }

        let listed = listed(releases);
        if !listed.is_empty() {
            let pods = self.pods().await?;
            // One that has ended is only a record, which a finalizer may keep for ever.
            if let Some(pod) = pods.iter().find(|pod| listed.contains(&pod.id) && !pod.ended) {
                return waiting(&format!("the pod {} is still there", pod.id));
            }
            if let Some(waiting) = self.attached(&pods, &listed).await? {
                return Ok(waiting);
            }
        }

        let lift = |node: &mut NodeView| {
            if is_back(node) {
                restore(node);
                node.lift(epoch, boot_id);
            }
        };
        match self.edit_node(lift).await? {
            Some(node) if is_back(&node) => Ok(Progress::Done),
            _ => waiting("the Node went away again"),
        }
    }

    /// What to wait for, if a volume of the listed pods is still attached. They are gone and cannot be asked, so theirs
    /// are the attachments that no other pod of the node accounts for.
    async fn attached(&self, pods: &[PodView], listed: &BTreeSet<&Pod>) -> Result<Option<Progress>, String> {
        let failed = |why| format!("cannot tell which volumes are attached: {why}");
        let mut volumes = self.api.attachments(self.name).await.map_err(failed)?;
        for pod in pods {
            for claim in &pod.claims {
                if !volumes.is_empty() && !listed.contains(&pod.id) {
                    let used = self.api.volume(&pod.id.namespace, claim).await.map_err(failed)?;
                    volumes.retain(|volume| Some(volume) != used.as_ref());
                }
            }
        }
        Ok(volumes.first().map(|volume| Progress::Waiting(format!("the volume {volume} is still attached"))))
    }

    /// Returns the Node as edited, or `None` if there is none. An edit that changes nothing writes nothing.
    async fn edit_node(&self, edit: impl Fn(&mut NodeView)) -> Result<Option<NodeView>, String> {
        for _ in 0..CONFLICTS {
            let Some(read) = self.node().await? else { return Ok(None) };
            let mut wanted = read.clone();
            edit(&mut wanted);
            if wanted == read {
                return Ok(Some(wanted));
            }
            self.api.confirm().await?;
            match self.api.update_node(self.name, &read, &wanted).await {
                Ok(()) => return Ok(Some(wanted)),
                Err(ApiError::Changed) => {}
                Err(why) => return Err(format!("cannot write the Node: {why}")),
            }
        }
        Err("cannot write the Node: something else keeps changing it".into())
    }

    async fn node(&self) -> Result<Option<NodeView>, String> {
        self.api.node(self.name).await.map_err(|why| format!("cannot read the Node: {why}"))
    }

    async fn pods(&self) -> Result<Vec<PodView>, String> {
        self.api.pods(self.name).await.map_err(|why| format!("cannot list the pods: {why}"))
    }
}

/// Of the deletions of these pods, those that were denied, each with its cause.
fn denials(pods: &[&PodView], outcomes: Vec<Result<(), ApiError>>) -> Result<BTreeMap<Pod, String>, String> {
    let mut denied = BTreeMap::new();
    for (PodView { id, .. }, outcome) in pods.iter().zip(outcomes) {
        let failure = |why| format!("cannot delete the pod {id}: {why}");
        match outcome {
            // The pods are read again, which shows whether one that has changed is still there.
            Ok(()) | Err(ApiError::Changed) => {}
            Err(ApiError::Denied(why)) => drop(denied.insert(id.clone(), failure(why))),
            Err(ApiError::Failed(why)) => return Err(failure(why)),
        }
    }
    Ok(denied)
}

fn listed(releases: &[Release]) -> BTreeSet<&Pod> {
    releases.iter().flat_map(|release| &release.pods).collect()
}
