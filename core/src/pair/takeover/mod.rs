//! What a box knows of its peer's power: its readings, its commands, and what it has stored of those.

mod warrant;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use picket_spec::{Level, LevelId};

use super::{Effect, Intent, Scene};
use crate::{
    leader::Device,
    names::{Epoch, Name},
    power::{Power, PowerError, Reading, Switch, SwitchError},
    rules::SentOffs,
    state::Node,
    time::{Instant, with_drift},
};

type Peer<'a> = (&'a Name, &'a Node);

#[derive(Clone, Debug)]
pub(super) struct Takeover {
    /// The peer's boot that the readings are of.
    epoch: Epoch,
    probes: BTreeMap<LevelId, Probe>,
    command: Option<Command>,
    /// The last command, and until when it may land.
    may_land: Option<(Switch, Instant)>,
    /// When the last command returned.
    returned_at: Instant,
    /// In this silence: the commands that failed, when the last did, and how many a device accepted.
    failures: u32,
    failed_at: Instant,
    accepted: u32,
    intent: Option<Intent>,
    /// The levels of the intent to which a command may really have gone.
    sent: BTreeSet<LevelId>,
    stored: Option<Intent>,
    storing: Option<Option<Intent>>,
    /// An earlier process may have left a command in flight.
    started: Option<Instant>,
    /// It has taken over what an earlier process switched off as the leader.
    has_inherited: bool,
}

#[derive(Clone, Debug, Default)]
struct Probe {
    in_flight: Option<Instant>,
    last: Option<Look>,
    was_on: bool,
    /// When it last failed to answer, or was slow to.
    outage_at: Option<Instant>,
}

#[derive(Clone, Debug)]
struct Look {
    asked: Instant,
    returned: Instant,
    /// `None` for what a command read back.
    result: Option<Result<Reading, PowerError>>,
}

#[derive(Clone, Debug)]
struct Command {
    level: LevelId,
    switch: Switch,
    began: Instant,
    deadline: Instant,
}

impl Command {
    fn lands_by(&self) -> Instant {
        self.began + with_drift(self.deadline.since(self.began))
    }
}

impl Look {
    fn power(&self, node: &Node, level: &Level) -> Result<Power, String> {
        let Some(result) = self.result.clone() else { return Ok(Power::Off) };
        let bound = node.binding(level).apply(result.map_err(|error| error.cause)?);
        node.trust_in(&bound.reading).map_err(|why| format!("{level}: {why}"))?;
        Ok(if bound.gone { Power::Off } else { bound.reading.power })
    }
}

fn device(scene: Scene, (name, node): Peer, level: &Level) -> Device {
    let (identity, instance) = (node.current.facts.identity.clone(), node.binding(level).instance);
    Device { node: name.clone(), level: level.clone(), identity, instance, deadline: scene.now + level.timeout() }
}

fn trusted(node: &Node) -> impl Iterator<Item = &Level> {
    node.settings.fence.iter().filter(|level| node.trusts(&level.id()))
}

impl Takeover {
    pub fn new(intent: Option<Intent>, now: Instant) -> Self {
        Self {
            epoch: Epoch(0),
            probes: BTreeMap::new(),
            command: None,
            may_land: None,
            returned_at: Instant(0),
            failures: 0,
            failed_at: Instant(0),
            accepted: 0,
            started: intent.is_some().then_some(now),
            sent: intent.iter().flat_map(|intent| intent.levels.clone()).collect(),
            stored: intent.clone(),
            intent,
            storing: None,
            has_inherited: false,
        }
    }

    pub fn command_may_land(&self, now: Instant) -> bool {
        self.command.is_some() || self.started.is_some() || self.may_land.is_some_and(|(_, until)| now < until)
    }

    /// Whether every command had landed by then, or never will.
    fn had_landed_by(&self, at: Instant) -> bool {
        self.returned_at < at && !self.command_may_land(at)
    }

    pub fn sent_offs(&self, now: Instant) -> SentOffs {
        let running = self.command.iter().filter(|command| command.switch == Switch::Off);
        let until = running.clone().map(Command::lands_by).chain(self.may_land.map(|(_, until)| until)).max();
        let levels = running.map(|command| &command.level).chain(&self.sent).cloned().collect();
        SentOffs { levels, may_land_for: until.map_or(Duration::ZERO, |until| until.since(now)) }
    }

    pub fn may_be_switching_on(&self, now: Instant) -> bool {
        let is_running = self.command.as_ref().is_some_and(|command| command.switch == Switch::On);
        is_running || self.may_land.is_some_and(|(switch, until)| switch == Switch::On && now < until)
    }

    pub fn read(&mut self, device: &Device, result: Result<Reading, PowerError>, now: Instant) {
        // Its deadline tells it from a reading that was asked of an earlier boot.
        let asked = device.deadline.back(device.level.timeout());
        if let Some(probe) = self.probes.get_mut(&device.level.id()).filter(|probe| probe.in_flight == Some(asked)) {
            probe.in_flight = None;
            if probe.last.as_ref().is_none_or(|last| last.asked <= asked) {
                probe.last = Some(Look { asked, returned: now, result: Some(result) });
            }
        }
    }

    pub fn switched(&mut self, result: Result<(), SwitchError>, now: Instant) {
        let Some(command) = self.command.take() else { return };
        let (lands_by, Command { level, switch, began, .. }) = (command.lands_by(), command);
        self.returned_at = now;
        if switch == Switch::Off && result.as_ref().err().is_none_or(|failure| failure.error.may_land) {
            self.sent.insert(level.clone());
        }
        match (result, switch) {
            (Ok(()), Switch::Off) => {
                if let Some(probe) = self.probes.get_mut(&level).filter(|probe| probe.last.is_some()) {
                    probe.last = Some(Look { asked: began, returned: now, result: None });
                }
            }
            (Ok(()), _) => {
                if let Some(intent) = &mut self.intent {
                    intent.levels.remove(&level);
                }
                self.intent.take_if(|intent| intent.levels.is_empty());
            }
            (Err(failure), _) => {
                (self.failures, self.failed_at) = (self.failures + 1, now);
                self.accepted += failure.accepted;
                if failure.error.may_land {
                    self.may_land =
                        Some((switch, self.may_land.map_or(lands_by, |(_, earlier)| earlier.max(lands_by))));
                }
            }
        }
    }

    pub fn remembered(&mut self, is_stored: bool) {
        if let Some(intent) = self.storing.take().filter(|_| is_stored) {
            self.stored = intent;
        }
    }

    fn follow(&mut self, scene: Scene, node: &Node) {
        if self.epoch != node.current.epoch {
            (self.epoch, self.probes) = (node.current.epoch, BTreeMap::new());
        }
        if let Some(started) = self.started.take() {
            let longest = node.settings.fence.iter().map(Level::timeout).max().unwrap_or_default();
            self.may_land = Some((Switch::Off, started + with_drift(longest)));
        }
        for level in &node.settings.fence {
            let probe = self.probes.entry(level.id()).or_default();
            let Some(look) = &probe.last else { continue };
            let power = look.power(node, level);
            probe.was_on |= power == Ok(Power::On);
            if power.is_err() || look.returned.since(look.asked) > scene.timing().silence {
                probe.outage_at = Some(look.returned);
            }
        }
    }

    /// Reads a level, unless it was within `pause`.
    fn watch(&mut self, scene: Scene, peer: Peer, level: &Level, pause: Duration, routine: bool) -> Option<Effect> {
        let probe = self.probes.entry(level.id()).or_default();
        let is_due = probe.in_flight.is_none() && probe.last.iter().all(|last| scene.now.since(last.returned) >= pause);
        is_due.then(|| {
            probe.in_flight = Some(scene.now);
            Effect::Read { device: device(scene, peer, level), routine }
        })
    }

    /// Succeeds once this box has itself read one of the peer's levels on, during the peer's present boot.
    pub fn verify(&mut self, scene: Scene, peer: Peer, effects: &mut Vec<Effect>) -> Result<(), String> {
        let (name, node) = peer;
        self.follow(scene, node);
        if trusted(node).any(|level| self.probes[&level.id()].was_on) {
            return Ok(());
        }
        let mut why = format!("the spec gives {name} no power device");
        for level in &node.settings.fence {
            effects.extend(self.watch(scene, peer, level, scene.timing().silence, true));
            why = match self.probes[&level.id()].last.as_ref().map(|look| look.power(node, level)) {
                Some(Err(cause)) => format!("the power of {name} cannot be read: {cause}"),
                _ => format!("{level} has not been seen on yet"),
            };
        }
        Err(why)
    }

    /// A level that has read so since `heard_at`.
    fn found<'a>(&self, node: &'a Node, power: Power, heard_at: Instant) -> impl Iterator<Item = (&'a Level, &Probe)> {
        trusted(node).filter_map(move |level| {
            let probe = self.probes.get(&level.id())?;
            let look = probe.last.as_ref().filter(|look| look.asked > heard_at)?;
            (look.power(node, level).as_ref() == Ok(&power)).then_some((level, probe))
        })
    }

    fn begin(&mut self, device: Device, switch: Switch, now: Instant) -> Effect {
        self.command = Some(Command { level: device.level.id(), switch, began: now, deadline: device.deadline });
        Effect::Switch(device, switch)
    }
}
