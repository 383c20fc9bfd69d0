//! A log to write by hand.

use std::time::Duration;

use picket_core::{
    message::{Claim, Facts, Member},
    names::{ClusterId, CoordinatorId, Epoch, Name, Nonce},
    release::{Evidence, Pod, Release},
    spec::Spec,
    state::{Change, Charge, Command, Description, Incarnation, Node, Outcome, Proposal, Reason, State, Survey},
    time::{LogTime, WallTime},
};

pub const CLUSTER: ClusterId = ClusterId(7);
/// Gives every node one level.
pub const WITH_BMC: &str = "defaults: {fence: [{ipmi: {address: '{node}-bmc:623', username: a, passwordFile: b}}]}";

pub struct Log {
    pub state: State,
    pub entries: Vec<Proposal>,
    pub clock: LogTime,
    /// What the next condemnations carry.
    pub survey: Survey,
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn member(id: u64, text: &str) -> Member {
    Member { id: CoordinatorId(id), name: name(text), addresses: vec![format!("{text}:7000")] }
}

pub fn by() -> String {
    "alice".into()
}

pub fn requested() -> Reason {
    Reason::Requested { by: by() }
}

pub fn release() -> Change {
    let pods = vec![Pod { namespace: "default".into(), name: "db-0".into(), uid: "u1".into() }];
    Change::BeginRelease(Release { evidence: Evidence::BootGate, pods, saved: None })
}

impl Log {
    /// Three coordinators, this spec, and these nodes, each in its first boot.
    pub fn with(spec: &str, nodes: &[&str]) -> Self {
        let survey = Survey { answering: [1, 2, 3].map(CoordinatorId).into(), ..Survey::default() };
        let mut log = Self { state: State::default(), entries: Vec::new(), clock: LogTime(0), survey };
        log.commit(Command::Lead { cluster: CLUSTER }).unwrap();
        log.commit(Command::Members(vec![member(1, "c1"), member(2, "c2"), member(3, "c3")])).unwrap();
        let spec = Spec::parse(format!("cluster: test\n{spec}").as_bytes()).unwrap();
        log.commit(Command::Apply { spec: Box::new(spec), by: by() }).unwrap();
        for node in nodes {
            log.admit(node, node, "boot-1", false).unwrap();
        }
        log
    }

    pub fn commit(&mut self, command: Command) -> Outcome {
        self.entries.push(Proposal { term: 1, clock: self.clock, time: WallTime(self.clock.0 / 1_000_000), command });
        self.state.apply(self.state.applied + 1, 1, self.entries.last().unwrap().clone())
    }

    pub fn wait(&mut self, seconds: u64) {
        self.clock = self.clock + Duration::from_secs(seconds);
    }

    pub fn node(&self, node: &str) -> &Node {
        &self.state.nodes[&name(node)]
    }

    pub fn it(&self, node: &str) -> &Incarnation {
        &self.node(node).current
    }

    pub fn claim(&self, node: &str, machine: &str, boot: &str) -> Claim {
        Claim {
            nonce: Nonce(1000 + self.state.applied),
            machine_id: machine.into(),
            boot_id: boot.into(),
            replaces: self.state.nodes.get(&name(node)).map(|node| node.current.epoch),
            facts: Facts::default(),
        }
    }

    pub fn admit(&mut self, node: &str, machine: &str, boot: &str, rebooted: bool) -> Outcome {
        let claim = Box::new(self.claim(node, machine, boot));
        self.commit(Command::Admit { node: name(node), claim, rebooted, stopping: false })
    }

    /// The same machine, in a boot of a new id.
    pub fn reboot(&mut self, node: &str) {
        self.admit(node, node, &format!("boot-at-{}", self.state.applied), true).unwrap();
    }

    pub fn change(&mut self, node: &str, change: Change) -> Outcome {
        self.change_in(node, self.it(node).epoch, change)
    }

    pub fn change_in(&mut self, node: &str, epoch: Epoch, change: Change) -> Outcome {
        self.commit(Command::Change { node: name(node), epoch, change })
    }

    pub fn describe(&mut self, node: &str, description: Description) {
        self.commit(Command::Describe { node: name(node), description }).unwrap();
    }

    pub fn charge(&self, node: &str, reason: Reason) -> Charge {
        Charge { node: name(node), epoch: self.it(node).epoch, reason, force: false, level: None, hearings: Vec::new() }
    }

    pub fn judge(&mut self, charges: Vec<Charge>) -> Outcome {
        self.commit(Command::Condemn { charges, survey: self.survey.clone() })
    }

    pub fn condemn(&mut self, node: &str, reason: Reason) -> Outcome {
        self.judge(vec![self.charge(node, reason)])
    }

    pub fn force(&mut self, node: &str) -> Outcome {
        self.judge(vec![Charge { force: true, ..self.charge(node, requested()) }])
    }

    pub fn confirm(&mut self, node: &str) {
        self.change(node, Change::Confirm { by: by() }).unwrap();
    }

    /// Commits that the node's first level was seen on, and gives its key.
    pub fn see_on(&mut self, node: &str, matches: bool) -> String {
        let level = self.node(node).settings.fence[0].key();
        self.change(node, Change::SeenOn { level: level.clone(), matches }).unwrap();
        level
    }
}
