//! A leader at work on the node `a`, whose devices are played by hand. The nodes `b` and `c` are healthy.

use picket_core::{
    leader::{Device, Effect, Reply},
    message::{Admission, Claim, Heartbeat, Report, Stamp},
    names::Nonce,
    power::{Belonging, Power, PowerError, Reading, Switch, SwitchError},
    rules::Command,
    state::Incarnation,
};

use crate::{
    log::{CLUSTER, Log, member, name},
    office::Office,
};

/// What the first level does with an "off".
#[derive(Clone, Copy, PartialEq)]
pub enum Habit {
    Obeys,
    /// It accepts this many commands in one call, and goes on reading on.
    StaysOn(u32),
}

pub struct Site {
    pub office: Office,
    pub power: Power,
    pub habit: Habit,
    /// The id that the devices report. It is 1 for the machine that was admitted.
    pub instance: u32,
    /// Whether the agent reports that id too.
    pub verified: bool,
    /// Whether the admitted boot heartbeats.
    pub runs: bool,
    pub stopping: bool,
    pub claim: Option<Claim>,
    /// The commands that reached a machine, each with its level and that machine's id.
    pub commands: Vec<(Switch, usize, u32)>,
}

impl Site {
    pub fn new(spec: &str, office: fn(Log) -> Office) -> Self {
        let mut log = Log::with(spec, &["a", "b", "c"]);
        log.commit(Command::Members(vec![member(1, "c1")])).unwrap();
        Self {
            office: Office { for_devices: Some(Vec::new()), ..office(log) },
            power: Power::On,
            habit: Habit::Obeys,
            instance: 1,
            verified: false,
            runs: true,
            stopping: false,
            claim: None,
            commands: Vec::new(),
        }
    }

    pub fn elect(&mut self) {
        let log = std::mem::replace(&mut self.office.log, Log::in_first_format());
        self.office = Office { for_devices: Some(Vec::new()), ..Office::new(log) };
    }

    /// A new boot asks for the name.
    pub fn boot(&mut self, machine: &str) {
        self.runs = false;
        self.claim = Some(self.office.log.claim("a", machine, "boot-2"));
    }

    pub fn is_new_boot_admitted(&self) -> bool {
        self.office.log.current("a").boot_id == "boot-2"
    }

    /// Its events of these kinds.
    pub fn story(&self, kinds: &[&str]) -> Vec<String> {
        let events = self.office.log.timeline("a").into_iter();
        events.filter(|event| kinds.iter().any(|kind| event.starts_with(kind))).collect()
    }

    pub fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds * 20 {
            self.heartbeat();
            self.office.lead(50, &["b", "c"]);
            for (ticket, effect) in self.office.for_devices.replace(Vec::new()).into_iter().flatten() {
                let reply = match effect {
                    Effect::Switch { device, switch, .. } => Reply::Switched(self.switch(&device, switch)),
                    _ => Reply::Read(Ok(self.reading())),
                };
                self.office.leader.reply(&self.office.me, ticket, reply, self.office.now);
            }
        }
    }

    fn heartbeat(&mut self) {
        let (now, Incarnation { epoch, nonce, .. }) = (self.office.now, self.office.log.current("a"));
        let admission = self.runs.then_some(Admission { cluster: CLUSTER, epoch: *epoch, nonce: *nonce });
        let report = Some(Report {
            heartbeat: self.office.log.state.spec.timing.heartbeat,
            stopping: self.stopping,
            ..Report::default()
        });
        let echo = Some(Stamp { run: Nonce(1), at: now });
        let heartbeat = Heartbeat { sent: now, admission, claim: self.claim.clone(), echo, report };
        self.office.me.heartbeat(&name("a"), heartbeat, now);
    }

    fn reading(&self) -> Reading {
        if self.power == Power::Gone {
            return Reading { power: Power::Gone, belonging: Belonging::Unknown, identifiers: [].into() };
        }
        let belonging = match (self.verified, self.instance) {
            (false, _) => Belonging::Unknown,
            (true, 1) => Belonging::Matches,
            (true, _) => Belonging::Mismatch("another UUID".into()),
        };
        Reading { power: self.power.clone(), belonging, identifiers: [format!("instance {}", self.instance)].into() }
    }

    /// As a driver does.
    fn switch(&mut self, device: &Device, switch: Switch) -> Result<(), SwitchError> {
        let Reading { belonging, identifiers, .. } = self.reading();
        if device.instance.is_not(&belonging, &identifiers) {
            let spared = PowerError { cause: "another machine has its name".into(), may_land: false };
            return if switch == Switch::Replace { Ok(()) } else { Err(spared.into()) };
        }
        let levels = &self.office.log.node("a").settings.fence;
        let level = levels.iter().position(|level| *level == device.level).unwrap();
        self.commands.push((switch, level, self.instance));
        if let (Switch::Off, 0, Habit::StaysOn(accepted)) = (switch, level, self.habit) {
            return Err(SwitchError { error: PowerError { cause: "still on".into(), may_land: true }, accepted });
        }
        self.power = if switch == Switch::On { Power::On } else { Power::Off };
        Ok(())
    }
}
