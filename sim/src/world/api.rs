//! Runs the production release procedure against the simulated API server.
//!
//! Its future is polled by hand. Each call leaves it, crosses the network and comes back as an event, so pauses, other
//! leaders and late writes fall between its reads, its confirmations and its writes.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use picket_core::{
    leader::Reply,
    names::Name,
    release::{
        Pod, Progress, Step,
        leases::Lease,
        procedure::{self, Api, ApiError, NodeView, PodView, Report},
    },
};

use super::{
    World,
    coordinator::{Caller, Waiter},
    index, kubernetes,
    network::API,
    trace,
};

const TIMEOUT: Duration = Duration::from_secs(2);

type Outbox = Rc<RefCell<Vec<Box<dyn FnOnce(&mut World, Rc<Task>)>>>>;
type Procedure = Pin<Box<dyn Future<Output = Result<Progress, String>>>>;

struct Task {
    caller: Caller,
    outbox: Outbox,
    /// `None` once it has ended.
    future: RefCell<Option<Procedure>>,
}

struct Client {
    outbox: Outbox,
    node: Name,
    step: Step,
    deletions: Weak<()>,
}

/// Ends one call. Only the first result counts.
struct Resolver<T> {
    task: Rc<Task>,
    slot: Rc<(Cell<bool>, Cell<Option<T>>)>,
}

impl<T> Clone for Resolver<T> {
    fn clone(&self) -> Self {
        Self { task: self.task.clone(), slot: self.slot.clone() }
    }
}

impl<T> Resolver<T> {
    fn is_resolved(&self) -> bool {
        self.slot.0.get()
    }

    fn resolve(self, world: &mut World, value: T) {
        if !self.slot.0.replace(true) {
            self.slot.1.set(Some(value));
            world.poll(&self.task);
        }
    }
}

impl World {
    pub fn run_release_step(&mut self, caller: Caller, node: Name, step: Step) {
        let deletions = Rc::downgrade(&self.kubernetes.deletions[index(&node)]);
        let client = Client { outbox: Outbox::default(), node, step, deletions };
        let outbox = client.outbox.clone();
        let future = Box::pin(async move { procedure::run(&client, &client.node, &client.step).await });
        self.poll(&Rc::new(Task { caller, outbox, future: RefCell::new(Some(future)) }));
    }

    fn poll(&mut self, task: &Rc<Task>) {
        let mut context = Context::from_waker(Waker::noop());
        let polled = task.future.borrow_mut().as_mut().map(|future| future.as_mut().poll(&mut context));
        if let Some(Poll::Ready(result)) = polled {
            task.future.take();
            return self.reply(task.caller, Reply::Released(result));
        }
        for call in task.outbox.take() {
            self.maybe_stall(task.caller.seat, 12);
            let task = task.clone();
            self.on(task.caller.pid, Duration::ZERO, move |w| call(w, task));
        }
    }
}

impl Client {
    async fn leave<T: 'static>(&self, call: impl FnOnce(&mut World, Resolver<T>) + 'static) -> T {
        let slot = Rc::new((Cell::new(false), Cell::new(None)));
        let shared = slot.clone();
        self.outbox.borrow_mut().push(Box::new(move |world, task| call(world, Resolver { task, slot: shared })));
        poll_fn(|_| slot.1.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// `serve` runs in the API server, perhaps long after the call has timed out.
    async fn request<T: 'static>(
        &self,
        write: bool,
        serve: impl FnOnce(&mut World, usize) -> Result<T, ApiError> + 'static,
    ) -> Result<T, ApiError> {
        let m = index(&self.node);
        let call = move |w: &mut World, resolver: Resolver<Result<T, ApiError>>| {
            let Caller { seat, pid, .. } = resolver.task.caller;
            let (host, late) = (w.seats[seat].host, resolver.clone());
            w.on(pid, TIMEOUT, move |w| late.resolve(w, Err(ApiError::Failed("timed out".into()))));
            let Some(latency) = w.latency(host, API) else { return };
            let held_up = if write { w.write_delay() } else { Duration::ZERO };
            w.after(latency + held_up, move |w| {
                if w.api_is_up() {
                    let result = serve(w, m);
                    if write && resolver.is_resolved() {
                        w.reached(if result.is_ok() { "a late write lands" } else { "a late write is refused" });
                    }
                    w.send(API, host, pid, move |w| resolver.resolve(w, result));
                }
            });
        };
        self.leave(call).await
    }

    async fn delete_pod(&self, pod: &Pod, version: Option<String>, grace_seconds: u32) -> Result<(), ApiError> {
        let uid = pod.uid.clone();
        let delete = move |w: &mut World, _| {
            let pod = find(&mut w.kubernetes.pods, &uid, version)?;
            if w.now < pod.protected_until {
                w.reached("a webhook denies a deletion");
                return Err(ApiError::Denied("a webhook".into()));
            }
            let before = *pod;
            (pod.terminating, pod.version) = (true, pod.version + 1);
            trace!(w, "Picket deletes pod {uid} with {grace_seconds} s of grace");
            w.judge_deletion(before, grace_seconds == 0);
            if grace_seconds == 0 {
                w.judge_removal(before);
                w.remove_pod(before.uid);
            }
            Ok(())
        };
        self.request(true, delete).await
    }
}

/// The pod with this UID, if it meets the condition on its version.
fn find<'a>(
    pods: &'a mut [kubernetes::Pod],
    uid: &str,
    version: Option<String>,
) -> Result<&'a mut kubernetes::Pod, ApiError> {
    let pod = pods.iter_mut().find(|pod| pod.uid.to_string() == uid);
    pod.filter(|pod| version.is_none_or(|version| version == pod.version.to_string())).ok_or(ApiError::Changed)
}

fn view(pod: &kubernetes::Pod) -> PodView {
    let id = Pod { namespace: "default".into(), name: format!("workload-{}", pod.workload), uid: pod.uid.to_string() };
    let claims = vec![pod.workload.to_string()];
    PodView { terminating: pod.terminating, ready: pod.ready, claims, ..PodView::new(id, pod.version.to_string()) }
}

impl Api for Client {
    async fn confirm(&self) -> Result<(), String> {
        let (node, step) = (self.node.clone(), self.step.clone());
        let call = move |w: &mut World, resolver: Resolver<Result<(), String>>| {
            let Caller { seat, term, waiter, .. } = resolver.task.caller;
            w.after_read_index(seat, term, move |w, passed| {
                // After a failed ReadIndex the core is asked all the same, about a state in which nothing is due, so that
                // the one switch of its mutant skips the whole confirmation.
                let due = match passed {
                    true if waiter == Waiter::Nobody => {
                        w.lift_for_stray_taint(seat, index(&node)).as_ref() == Some(&step)
                    }
                    true => w.member(seat).core.state.calls_for(&node, &step),
                    false => picket_core::state::State::default().calls_for(&node, &step),
                };
                if !due {
                    w.reached("a confirmation stops a write");
                }
                resolver.resolve(w, if due { Ok(()) } else { Err("the step is no longer due".into()) });
            });
        };
        self.leave(call).await
    }

    /// The only other name that is asked for is a pod's, and no simulated Node has one.
    async fn node(&self, name: &Name) -> Result<Option<NodeView>, ApiError> {
        let is_own = *name == self.node;
        self.request(false, move |w, m| Ok(w.kubernetes.node(m).filter(|_| is_own).cloned())).await
    }

    async fn pods(&self, _: &Name) -> Result<Vec<PodView>, ApiError> {
        self.request(false, |w, m| Ok(w.kubernetes.pods.iter().filter(|pod| pod.machine == m).map(view).collect()))
            .await
    }

    async fn pods_named(&self, name: &str) -> Result<Vec<Pod>, ApiError> {
        let all = self.request(false, |w, _| Ok(w.kubernetes.pods.iter().map(view).collect::<Vec<_>>())).await?;
        Ok(all.into_iter().map(|pod| pod.id).filter(|pod| pod.name == name).collect())
    }

    async fn leases(&self) -> Result<Vec<Lease>, ApiError> {
        self.request(false, |w, _| Ok(w.leases())).await
    }

    async fn vacate(&self, lease: &Lease) -> Result<(), ApiError> {
        let lease = lease.clone();
        self.request(true, move |w, _| w.vacate_lease(&lease)).await
    }

    async fn attachments(&self, _: &Name) -> Result<Vec<String>, ApiError> {
        let list = |w: &mut World, m| {
            let used = w.kubernetes.pods.iter().filter(|pod| pod.machine == m).map(|pod| pod.workload);
            let detaching = w.kubernetes.detaching.iter().filter(|&&(_, machine, until)| machine == m && w.now < until);
            Ok(used.chain(detaching.map(|&(workload, ..)| workload)).map(|workload| workload.to_string()).collect())
        };
        self.request(false, list).await
    }

    async fn volume(&self, _: &str, claim: &str) -> Result<Option<String>, ApiError> {
        let volume = claim.to_owned();
        self.request(false, |_, _| Ok(Some(volume))).await
    }

    async fn update_node(&self, _: &Name, read: &NodeView, wanted: &NodeView) -> Result<(), ApiError> {
        let (version, wanted) = (read.version.clone(), wanted.clone());
        let update = move |w: &mut World, m| {
            let old = w.kubernetes.node(m).filter(|node| node.version == version).ok_or(ApiError::Changed)?.clone();
            trace!(
                w,
                "n{m}'s taints become {:?}",
                wanted.taints.iter().map(|taint| (&taint.key, &taint.effect)).collect::<Vec<_>>()
            );
            w.judge_taints(m, &old, &wanted);
            let NodeView { taints, labels, annotations, .. } = wanted;
            w.kubernetes
                .edit_node(m, |node| (node.taints, node.labels, node.annotations) = (taints, labels, annotations));
            Ok(())
        };
        self.request(true, update).await
    }

    async fn delete_node(&self, _: &Name, read: &NodeView) -> Result<(), ApiError> {
        let (uid, version) = (read.uid.clone(), read.version.clone());
        let on_its_way = self.deletions.upgrade();
        let delete = move |w: &mut World, m: usize| {
            drop(on_its_way);
            w.kubernetes.nodes[m]
                .take_if(|(node, _)| node.uid == uid && node.version == version)
                .ok_or(ApiError::Changed)?;
            w.kubernetes.version += 1;
            w.reached("a Node is deleted");
            Ok(())
        };
        self.request(true, delete).await
    }

    async fn mark_pod(&self, pod: &PodView, grace_seconds: u32) -> Result<(), ApiError> {
        self.delete_pod(&pod.id, Some(pod.version.clone()), grace_seconds).await
    }

    async fn remove_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        self.delete_pod(pod, None, 0).await
    }

    /// Simulated pods have no finalizers, so none is reported as Failed.
    async fn report_pod(&self, pod: &PodView, _: Report) -> Result<(), ApiError> {
        let (uid, version) = (pod.id.uid.clone(), pod.version.clone());
        let report = move |w: &mut World, _| {
            let pod = find(&mut w.kubernetes.pods, &uid, Some(version))?;
            (pod.ready, pod.version) = (false, pod.version + 1);
            let pod = *pod;
            if w.now < pod.protected_until {
                w.reached("a pod that cannot be deleted leaves its endpoints");
            }
            w.judge_deletion(pod, false);
            Ok(())
        };
        self.request(true, report).await
    }
}
