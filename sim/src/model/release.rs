//! A release, racing the machine's next boot: nothing frees a pod that a kubelet runs, and no taint outlives the lift.
//!
//! The log is the core's own [`State`], and the steps are its release procedure. The leader's choice of evidence is
//! restated here. The fenced boot has ended, which is the lease model's part.

use std::{
    hash::{Hash, Hasher},
    mem::discriminant,
    sync::Arc,
};

use picket_core::{
    message::{Claim, Facts},
    names::{ClusterId, Epoch, Name, Nonce},
    release::{
        Evidence, Progress, Release, Step,
        procedure::{NodeView, OUT_OF_SERVICE},
    },
    state::{self, Change, Command, Phase, Proposal, State},
};
use stateright::{Model, Property};

use super::{
    Prepare,
    replay::{Answer, Call, Node, PodState, Write, resume},
};

/// After the one that was fenced.
const BOOTS: u8 = 2;

pub struct Releasing {
    pub gate: bool,
    pub strict: bool,
    pub prepare: Prepare,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    log: Log,
    node: Node,
    pod: PodState,
    boots: u8,
    /// The latest boot's, while that runs.
    kubelet: Option<Kubelet>,
    /// A whole gate timeout has passed since the fenced boot's last echo.
    late: bool,
    leader: Leader,
    /// A deposed leader's write, which may land at any time.
    stray: Option<Write>,
    deposed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
struct Kubelet {
    started: bool,
    /// It read the pod before any mark, and has not read it since. So it runs the pod, or is about to.
    writes: bool,
    /// It wrote its status while the pod was still unmarked.
    seen_before_mark: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Leader {
    Idle,
    Running(Step, Vec<Answer>),
    /// With whether the mark ended in time for the boot gate, and showed the fenced boot.
    Marked(Epoch, Release, bool, bool),
    Proposing(Epoch, Change),
}

#[derive(Clone, Debug, PartialEq)]
struct Log(Arc<State>);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Boot,
    Crash,
    Admit,
    GateTimeoutPasses,
    StartKubelet,
    ReadPods,
    WriteStatus,
    BeginStep,
    Continue,
    Find(Evidence),
    Commit,
    Depose,
    LandStrayWrite,
}

impl Hash for Leader {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        discriminant(self).hash(hasher);
        match self {
            Self::Idle => {}
            Self::Running(step, answers) => {
                (discriminant(step), answers).hash(hasher);
                if let Step::Lift { boot_id, .. } = step {
                    boot_id.hash(hasher);
                }
            }
            Self::Marked(_, release, in_time, showed) => (&release.pods, in_time, showed).hash(hasher),
            Self::Proposing(_, Change::BeginRelease(it)) => (discriminant(&it.evidence), &it.pods).hash(hasher),
            Self::Proposing(_, change) => discriminant(change).hash(hasher),
        }
    }
}

/// Leaves out the indexes and the history, which differ between orders of events that are alike.
impl Hash for Log {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for it in self.node().incarnations() {
            let release = it.release.as_ref().map(|release| (discriminant(&release.evidence), &release.pods));
            (&it.boot_id, it.phase, it.evicted, it.closed, release).hash(hasher);
        }
    }
}

fn name() -> Name {
    "a".parse().expect("a letter is a name")
}

impl Log {
    fn node(&self) -> &state::Node {
        self.0.nodes.values().next().expect("the node is admitted from the start")
    }

    fn commit(&mut self, command: Command) -> bool {
        let state = Arc::make_mut(&mut self.0);
        let proposal = Proposal { term: 1, clock: state.clock, time: state.time, command };
        state.apply(state.applied + 1, 1, proposal).is_ok()
    }

    fn change(&mut self, epoch: Epoch, change: Change) -> bool {
        self.commit(Command::Change { node: name(), epoch, change })
    }

    fn admit(&mut self, boot: u8) -> bool {
        let replaces = self.0.nodes.values().next().map(|node| node.current.epoch);
        let (machine_id, boot_id) = ("machine".into(), boot.to_string());
        let claim =
            Box::new(Claim { nonce: Nonce(boot.into()), machine_id, boot_id, replaces, facts: Facts::default() });
        self.commit(Command::Admit { node: name(), claim, rebooted: true, stopping: false })
            && self.change(self.node().current.epoch, Change::Settle)
    }

    fn fenced(&self) -> &state::Incarnation {
        self.node().incarnations().next().expect("a node has an incarnation")
    }
}

impl World {
    fn edit_node(&mut self, edit: impl FnOnce(&mut NodeView)) {
        edit(&mut self.node.0);
        self.node.0.version.push('+');
    }

    fn land(&mut self, write: Write) -> bool {
        match write {
            Write::Node(Node(wanted)) if wanted.version == self.node.0.version => self.edit_node(|node| *node = wanted),
            Write::DeletePod { by_force } if self.pod != PodState::Gone => {
                self.pod = if by_force { PodState::Gone } else { PodState::Terminating };
            }
            _ => return false,
        }
        true
    }

    fn next_call(&self) -> Option<Result<Call, Result<Progress, String>>> {
        let Leader::Running(step, answers) = &self.leader else { return None };
        Some(resume(&name(), step, answers))
    }

    fn continue_step(&mut self) -> Option<()> {
        let next = self.next_call()?;
        let Leader::Running(step, mut answers) = std::mem::replace(&mut self.leader, Leader::Idle) else { return None };
        let epoch = step.epoch();
        self.leader = match (next, &step) {
            (Ok(call), _) => {
                answers.push(match call {
                    Call::Confirm => Answer::Passed(self.log.0.calls_for(&name(), &step)),
                    Call::ReadNode => Answer::Node(self.node.clone()),
                    Call::ReadPod => Answer::Pod(self.pod),
                    Call::Write(write) => Answer::Passed(self.land(write)),
                });
                Leader::Running(step, answers)
            }
            (Err(Ok(Progress::Marked(marked))), _) => {
                let showed = marked.boot_id.as_ref() == Some(&self.log.fenced().boot_id);
                let release = Release { evidence: Evidence::BootId, pods: marked.pods, saved: None };
                Leader::Marked(epoch, release, !self.late, showed)
            }
            (Err(Ok(Progress::Done)), Step::Remove { .. }) => Leader::Proposing(epoch, Change::Released),
            (Err(Ok(Progress::Done)), Step::Evict { .. }) => Leader::Proposing(epoch, Change::Evicted),
            (Err(Ok(Progress::Done)), Step::Lift { .. }) => Leader::Proposing(epoch, Change::Lifted),
            (Err(_), _) => Leader::Idle,
        };
        Some(())
    }

    /// The pod's object is gone, or the taint has freed its volume.
    fn has_two_writers(&self) -> bool {
        let freed = self.pod == PodState::Gone || self.node.0.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE);
        freed && self.kubelet.is_some_and(|kubelet| kubelet.writes)
    }
}

impl Releasing {
    fn act(&self, world: &mut World, action: Action) -> Option<()> {
        let only_if = |holds: bool| holds.then_some(());
        let boot_id = world.boots.to_string();
        let admitted = world.log.node().current.boot_id == boot_id;
        match action {
            Action::Boot => {
                only_if(world.kubelet.is_none() && world.boots < BOOTS)?;
                (world.boots, world.kubelet) = (world.boots + 1, Some(Kubelet::default()));
            }
            Action::Crash => world.kubelet.take().map(drop)?,
            // A claim can be admitted after its boot has ended.
            Action::Admit => only_if(!admitted && world.log.admit(world.boots))?,
            Action::GateTimeoutPasses => world.late = self.gate,
            Action::StartKubelet => {
                let opened = admitted && world.log.0.assignment(world.log.node())?.may_start;
                only_if(!self.gate || opened || world.late)?;
                world.kubelet.as_mut()?.started = true;
            }
            Action::ReadPods => {
                world.kubelet.as_mut().filter(|it| it.started)?.writes = world.pod == PodState::Bound;
                if world.pod == PodState::Terminating {
                    world.pod = PodState::Gone;
                }
            }
            Action::WriteStatus => {
                only_if(world.node.0.boot_id.as_ref() != Some(&boot_id))?;
                world.kubelet.as_mut().filter(|it| it.started)?.seen_before_mark = world.pod == PodState::Bound;
                world.edit_node(|node| (node.ready, node.boot_id) = (true, Some(boot_id)));
            }
            Action::BeginStep => {
                only_if(world.leader == Leader::Idle)?;
                world.leader = Leader::Running(world.log.node().release_step()?, Vec::new());
            }
            Action::Continue => world.continue_step()?,
            Action::Find(evidence) => {
                let Leader::Marked(epoch, release, in_time, showed) = world.leader.clone() else { return None };
                let holds = match evidence {
                    Evidence::PowerOff | Evidence::Operator(_) => world.kubelet.is_none(),
                    Evidence::BootGate => self.gate && in_time,
                    Evidence::BootId => !self.strict && showed,
                };
                let change = Change::BeginRelease(Release { evidence, ..release });
                world.leader = if holds { Leader::Proposing(epoch, change) } else { Leader::Idle };
            }
            Action::Commit => {
                let Leader::Proposing(epoch, change) = std::mem::replace(&mut world.leader, Leader::Idle) else {
                    return None;
                };
                world.log.change(epoch, change);
            }
            Action::Depose => {
                if let Some(Ok(Call::Write(write))) = world.next_call() {
                    only_if(!world.deposed)?;
                    (world.stray, world.deposed) = (Some(write), true);
                }
                world.leader = Leader::Idle;
            }
            Action::LandStrayWrite => {
                let write = world.stray.take()?;
                world.land(write);
            }
        }
        Some(())
    }
}

impl Model for Releasing {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let mut log = Log(Arc::default());
        let fence = Change::Confirm { by: "the model".into() };
        let fenced = log.commit(Command::Lead { cluster: ClusterId(1) })
            && log.admit(0)
            && log.change(log.node().current.epoch, fence);
        assert!(fenced, "the core accepts the model's first entries");
        vec![World {
            log,
            node: Node(NodeView { boot_id: Some("0".into()), ..NodeView::default() }),
            pod: PodState::Bound,
            boots: 0,
            kubelet: None,
            late: false,
            leader: Leader::Idle,
            stray: None,
            deposed: false,
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        use Action::{
            Admit, BeginStep, Boot, Commit, Continue, Crash, Depose, Find, ReadPods, StartKubelet, WriteStatus,
        };
        actions.push(Admit);
        match world.kubelet {
            None => actions.push(Boot),
            Some(Kubelet { started: false, .. }) => actions.extend([Crash, StartKubelet]),
            Some(_) => actions.extend([Crash, ReadPods, WriteStatus]),
        }
        match world.leader {
            Leader::Idle => actions.push(BeginStep),
            Leader::Running(..) => actions.extend([Continue, Depose]),
            Leader::Marked(..) => actions.extend([Evidence::PowerOff, Evidence::BootGate, Evidence::BootId].map(Find)),
            Leader::Proposing(..) => actions.extend([Commit, Depose]),
        }
        actions.extend((self.gate && !world.late).then_some(Action::GateTimeoutPasses));
        actions.extend(world.stray.is_some().then_some(Action::LandStrayWrite));
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        (self.prepare)();
        let mut next = world.clone();
        self.act(&mut next, action).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("one writer, but for the boot-id window", |model, world| {
                let by_boot_id = world.log.fenced().release.as_ref().is_some_and(|it| it.evidence == Evidence::BootId);
                let unseen = world.kubelet.is_some_and(|kubelet| !kubelet.seen_before_mark);
                !world.has_two_writers() || !model.strict && by_boot_id && unseen
            }),
            Property::<Self>::always("no taint outlives the lift", |_, world| {
                !world.log.fenced().closed || world.node.0.taints.is_empty()
            }),
            Property::<Self>::sometimes("a release ends, and is lifted", |_, world| {
                world.log.fenced().closed && world.log.fenced().phase == Phase::Released
            }),
            Property::<Self>::sometimes(
                "a new boot cuts a release short, and a write is still under way",
                |_, world| {
                    world.log.fenced().closed && world.log.fenced().phase == Phase::Fenced && world.stray.is_some()
                },
            ),
        ];
        if !self.strict {
            properties
                .push(Property::<Self>::sometimes("the boot-id window is real", |_, world| world.has_two_writers()));
        }
        properties
    }
}
