//! Lets a model hold the release procedure half-way through.
//!
//! A future can be neither cloned nor hashed, so a state keeps the answers that it has had. Running it again on those
//! gives its next call, or its result.

use std::{
    cell::{Cell, RefCell},
    future::pending,
    hash::{Hash, Hasher},
    pin::pin,
    slice,
    task::{Context, Poll, Waker},
};

use picket_core::{
    names::Name,
    release::{
        Pod, Progress, Step,
        leases::Lease,
        procedure::{self, Api, ApiError, NodeView, PodView, Report},
    },
};

/// A Node, hashed without its values: they hold epochs, which differ between orders of events that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Node(pub NodeView);

impl Hash for Node {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let NodeView { version, taints, annotations, ready, boot_id, .. } = &self.0;
        (version, ready, boot_id, taints.len(), annotations.len()).hash(hasher);
        taints.iter().for_each(|taint| (&taint.key, &taint.effect).hash(hasher));
        annotations.keys().for_each(|key| key.hash(hasher));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodState {
    Bound,
    Terminating,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Write {
    /// With the version that was read.
    Node(Node),
    DeletePod {
        by_force: bool,
    },
}

pub enum Call {
    Confirm,
    ReadNode,
    ReadPod,
    Write(Write),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Answer {
    Node(Node),
    Pod(PodState),
    /// Whether a confirmation passed, or a write's condition held.
    Passed(bool),
}

/// The procedure's next call, or its result.
#[allow(clippy::result_large_err, reason = "the run's own result is no rarer than its next call")]
pub fn resume(name: &Name, step: &Step, answers: &[Answer]) -> Result<Call, Result<Progress, String>> {
    let api = Replay { answers: RefCell::new(answers.iter()), next: Cell::new(None) };
    match pin!(procedure::run(&api, name, step)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Err(result),
        Poll::Pending => Ok(api.next.take().expect("the procedure waits only for its calls")),
    }
}

struct Replay<'a> {
    answers: RefCell<slice::Iter<'a, Answer>>,
    next: Cell<Option<Call>>,
}

impl Replay<'_> {
    async fn call(&self, call: Call) -> Answer {
        let answer = self.answers.borrow_mut().next();
        if let Some(answer) = answer {
            return answer.clone();
        }
        self.next.set(Some(call));
        pending().await
    }

    async fn write(&self, write: Write) -> Result<(), ApiError> {
        if self.call(Call::Write(write)).await == Answer::Passed(true) { Ok(()) } else { Err(ApiError::Changed) }
    }
}

fn outside<T>() -> Result<T, ApiError> {
    Err(ApiError::Failed("the model has one plain pod, and never deletes its Node".into()))
}

impl Api for Replay<'_> {
    async fn confirm(&self) -> Result<(), String> {
        if self.call(Call::Confirm).await == Answer::Passed(true) { Ok(()) } else { Err("no longer due".into()) }
    }

    async fn node(&self, _: &Name) -> Result<Option<NodeView>, ApiError> {
        Ok(if let Answer::Node(Node(node)) = self.call(Call::ReadNode).await { Some(node) } else { None })
    }

    async fn pods(&self, _: &Name) -> Result<Vec<PodView>, ApiError> {
        let id = Pod { namespace: "default".into(), name: "db-0".into(), uid: "1".into() };
        Ok(match self.call(Call::ReadPod).await {
            Answer::Pod(PodState::Gone) => Vec::new(),
            answer => {
                let terminating = answer == Answer::Pod(PodState::Terminating);
                vec![PodView { terminating, ready: false, ..PodView::new(id, String::new()) }]
            }
        })
    }

    async fn pods_named(&self, _: &str) -> Result<Vec<Pod>, ApiError> {
        outside()
    }

    async fn leases(&self) -> Result<Vec<Lease>, ApiError> {
        outside()
    }

    async fn vacate(&self, _: &Lease) -> Result<(), ApiError> {
        outside()
    }

    async fn attachments(&self, _: &Name) -> Result<Vec<String>, ApiError> {
        Ok(Vec::new())
    }

    async fn volume(&self, _: &str, _: &str) -> Result<Option<String>, ApiError> {
        outside()
    }

    async fn update_node(&self, _: &Name, read: &NodeView, wanted: &NodeView) -> Result<(), ApiError> {
        self.write(Write::Node(Node(NodeView { version: read.version.clone(), ..wanted.clone() }))).await
    }

    async fn delete_node(&self, _: &Name, _: &NodeView) -> Result<(), ApiError> {
        outside()
    }

    async fn mark_pod(&self, _: &PodView, _: u32) -> Result<(), ApiError> {
        self.write(Write::DeletePod { by_force: false }).await
    }

    async fn remove_pod(&self, _: &Pod) -> Result<(), ApiError> {
        self.write(Write::DeletePod { by_force: true }).await
    }

    async fn report_pod(&self, _: &PodView, _: Report) -> Result<(), ApiError> {
        outside()
    }
}
