//! An API server of one Node, in which others can act between a read and a write.

use std::cell::{Cell, RefCell};

use futures_util::FutureExt;

use super::*;
use crate::release::leases::Lease;

#[derive(Default)]
pub struct World {
    pub node: Option<NodeView>,
    pub pods: Vec<PodView>,
    pub attachments: Vec<String>,
    pub leases: Vec<Lease>,
    /// The pods of other nodes.
    pub elsewhere: Vec<Pod>,
    pub other_nodes: Vec<&'static str>,
}

type Meddle = Box<dyn FnMut(&mut World)>;

/// It refuses a write unless the last call before it, other writes apart, was a confirmation.
#[derive(Default)]
pub struct Fake {
    pub world: RefCell<World>,
    pub deposed: bool,
    /// The pod whose deletion a webhook denies.
    pub protected: Cell<&'static str>,
    /// It denies writes of any pod's status too.
    pub guards_status: Cell<bool>,
    pub confirmed: Cell<bool>,
    /// What others do between each read and the write that follows it.
    pub meddle: RefCell<Option<Meddle>>,
}

impl Fake {
    pub fn new(pods: &[&str]) -> Self {
        let node = NodeView { uid: "old".into(), ready: true, boot_id: Some("first".into()), ..NodeView::default() };
        let world = World { node: Some(node), pods: pods.iter().map(|name| pod(name)).collect(), ..World::default() };
        Self { world: world.into(), ..Self::default() }
    }

    pub fn run(&self, step: &Step) -> Result<Progress, String> {
        run(self, &"n".parse().unwrap(), step).now_or_never().unwrap()
    }

    pub fn mark(&self, mode: ReleaseMode) -> Release {
        self.mark_round(0, mode)
    }

    pub fn mark_round(&self, round: u32, mode: ReleaseMode) -> Release {
        let Ok(Progress::Marked(Marked { pods, saved, .. })) = self.run(&Step::Mark { epoch: Epoch(1), round, mode })
        else {
            panic!("the mark did not finish");
        };
        Release { evidence: evidence(), pods, saved }
    }

    fn read<T>(&self, look: impl FnOnce(&World) -> T) -> Result<T, ApiError> {
        self.confirmed.set(false);
        Ok(look(&self.world.borrow()))
    }

    fn write(&self, change: impl FnOnce(&mut World) -> Option<()>) -> Result<(), ApiError> {
        assert!(self.confirmed.get(), "a write with no confirmation since the last read");
        change(&mut self.world.borrow_mut()).ok_or(ApiError::Changed)
    }

    fn write_pod(&self, read: &PodView, change: fn(&mut PodView)) -> Result<(), ApiError> {
        self.write(|world| {
            let there = world.pods.iter_mut().find(|there| there.id == read.id && there.version == read.version)?;
            there.version.push('+');
            change(there);
            Some(())
        })
    }

    fn admit_deletion(&self, pod: &Pod) -> Result<(), ApiError> {
        if pod.name == self.protected.get() {
            Err(ApiError::Denied("the webhook guard.example".into()))
        } else {
            Ok(())
        }
    }

    pub fn the_node(&self) -> NodeView {
        self.world.borrow().node.clone().unwrap()
    }

    pub fn boot(&self, uid: &str) {
        let mut world = self.world.borrow_mut();
        let node = world.node.get_or_insert_with(|| NodeView { uid: uid.into(), ..NodeView::default() });
        (node.ready, node.boot_id) = (true, Some("second".into()));
    }

    pub fn taints(&self) -> Vec<String> {
        self.the_node().taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect)).collect()
    }
}

impl Api for Fake {
    async fn confirm(&self) -> Result<(), String> {
        self.meddle.borrow_mut().iter_mut().for_each(|meddle| meddle(&mut self.world.borrow_mut()));
        self.confirmed.set(!self.deposed);
        if self.deposed { Err("deposed".into()) } else { Ok(()) }
    }

    async fn node(&self, name: &Name) -> Result<Option<NodeView>, ApiError> {
        self.read(|world| match name.as_str() {
            "n" => world.node.clone(),
            other => world.other_nodes.contains(&other).then(NodeView::default),
        })
    }

    async fn pods(&self, _: &Name) -> Result<Vec<PodView>, ApiError> {
        self.read(|world| world.pods.clone())
    }

    async fn pods_named(&self, name: &str) -> Result<Vec<Pod>, ApiError> {
        self.read(|world| {
            let all = world.pods.iter().map(|pod| &pod.id).chain(&world.elsewhere);
            all.filter(|pod| pod.name == name).cloned().collect()
        })
    }

    async fn leases(&self) -> Result<Vec<Lease>, ApiError> {
        self.read(|world| world.leases.clone())
    }

    async fn vacate(&self, lease: &Lease) -> Result<(), ApiError> {
        self.write(|world| world.leases.iter_mut().find(|there| *there == lease).map(|there| there.holder.clear()))
    }

    async fn attachments(&self, _: &Name) -> Result<Vec<String>, ApiError> {
        self.read(|world| world.attachments.clone())
    }

    async fn volume(&self, _: &str, claim: &str) -> Result<Option<String>, ApiError> {
        self.read(|_| Some(format!("pv-{claim}")))
    }

    async fn update_node(&self, _: &Name, read: &NodeView, wanted: &NodeView) -> Result<(), ApiError> {
        self.write(|world| {
            let node = world.node.as_mut().filter(|node| node.version == read.version)?;
            *node = NodeView { version: format!("{}+", read.version), ..wanted.clone() };
            Some(())
        })
    }

    async fn delete_node(&self, _: &Name, read: &NodeView) -> Result<(), ApiError> {
        self.write(|world| world.node.take_if(|node| node.uid == read.uid && node.version == read.version).map(drop))
    }

    async fn mark_pod(&self, pod: &PodView, _: u32) -> Result<(), ApiError> {
        self.admit_deletion(&pod.id)?;
        self.write_pod(pod, |there| there.terminating = true)
    }

    async fn remove_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        self.admit_deletion(pod)?;
        self.write(|world| world.pods.extract_if(.., |there| there.id == *pod).last().map(drop))
    }

    async fn report_pod(&self, pod: &PodView, _: Report) -> Result<(), ApiError> {
        if self.guards_status.get() {
            return Err(ApiError::Denied("the webhook guard.example".into()));
        }
        self.write_pod(pod, |there| there.ready = false)
    }
}
