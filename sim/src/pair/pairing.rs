//! The shell around the core's [`Pairing`]: it is stepped on the whole log, and its effects are carried out.

use picket_core::{
    pair::{Effect, Pairing, Reply, Scene, Word},
    power::Switch,
    rules::{Refusal, Warrant},
};
use picket_format::LogEntry;

use super::{World, coordinator::Process, disk::Voters, host::Host, leading::Waiter};
use crate::{Promise, schedule::trace};

impl World {
    pub fn in_scene<T>(&mut self, b: usize, act: impl FnOnce(&mut Pairing, Scene) -> T) -> T {
        let (now, voters) = (self.time(b), self.hosts[b].disk.voters());
        let sets = voters.sets(|b| self.hosts[b].member.clone());
        let Host { disk, boot, .. } = &mut self.hosts[b];
        let process = boot.as_mut().and_then(|boot| boot.coordinator.as_mut()).expect("a coordinator runs");
        let Process { core, pairing, reign, replica, applied, whole, .. } = process;

        let last = disk.log[*applied..].last().map(|entry| entry.serial);
        if whole.as_ref().map(|(serial, _)| *serial) != last {
            *whole = last.map(|serial| {
                let (mut replica, mut state) = (replica.clone(), core.state.clone());
                for (index, entry) in (1..).zip(disk.log.iter()).skip(*applied) {
                    let Some(command) = entry.command.clone() else { continue };
                    replica.apply(&mut state, index, entry.term, command).expect("an entry applies").ok();
                }
                (serial, state)
            });
        }
        let whole = whole.as_ref().map_or(&core.state, |(_, state)| state);
        let has_learners = matches!(voters, Voters::Only(_));
        act(pairing, Scene { me: core, whole, voters: &sets, has_learners, leads: reign.is_some(), now })
    }

    pub fn step_pairing(&mut self, b: usize) {
        if !Pairing::is_wanted(&self.process(b).core.state) {
            return;
        }
        let waited_for =
            |w: &mut World| w.trace.is_some().then(|| w.process(b).pairing.waiting_for().map(String::from));
        let before = waited_for(self);
        let effects = self.in_scene(b, |pairing, scene| pairing.step(scene));
        if let Some(what) = waited_for(self).filter(|after| before.as_ref() != Some(after)) {
            trace!(self, "  c{b} waits for {}", what.as_deref().unwrap_or("nothing"));
        }
        let pid = self.process(b).pid;
        for effect in effects {
            if !matches!(effect, Effect::Tell(..) | Effect::Read { .. }) {
                self.at_step(b);
            }
            let delay = self.dice.millis(0, 3);
            self.on(pid, delay, move |w| w.carry_out(b, effect));
        }
    }

    pub fn reply_to_pairing(&mut self, b: usize, reply: Reply) {
        let (now, is_routine) = (self.time(b), matches!(reply, Reply::Told(_)));
        self.process(b).pairing.reply(reply, now);
        // A step after each word would be half of a run's cost.
        if !is_routine || self.dice.percent(20) {
            self.step_soon(b);
        }
    }

    fn carry_out(&mut self, b: usize, effect: Effect) {
        let pid = self.process(b).pid;
        let reply = move |w: &mut World, reply| w.reply_to_pairing(b, reply);
        match effect {
            Effect::Tell(_, word) => self.tell(b, word),
            Effect::Read { device, .. } => {
                self.read_power(b, device, move |w, device, result| reply(w, Reply::Read(device, result)));
            }
            Effect::Switch(device, switch) => {
                match switch {
                    Switch::Off => self.judge_switching_off(b),
                    _ => self.reached("a box with no right switches its peer on again"),
                }
                self.switch_power(b, device, switch, move |w, result| reply(w, Reply::Switched(result)));
            }
            Effect::Remember(intent) => {
                trace!(self, "  c{b} remembers {intent:?}");
                let (takes, is_stored) = (self.dice.millis(1, 30), !self.is_stormy() || self.dice.percent(90));
                if is_stored {
                    self.hosts[b].disk.intent = intent;
                }
                self.on(pid, takes, move |w| reply(w, Reply::Remembered(is_stored)));
            }
            Effect::Etcd(job) => {
                self.ask_etcd(b, job.errand.clone(), move |w, result| reply(w, Reply::Etcd(job, result)));
            }
            Effect::Propose(command) => self.command(b, command, Waiter::Pairing),
            Effect::GoAlone(warrant) => {
                self.go_alone(b, warrant).ok();
                reply(self, Reply::WentAlone);
            }
            Effect::GiveWay(_) => self.violate(Promise::QuorumDecides, format!("c{b} gives way, and has no rival")),
        }
    }

    fn tell(&mut self, b: usize, word: Word) {
        let (from, process) = (self.hosts[b].member.name.clone(), self.process(b));
        let (pid, patience) = (process.pid, process.core.state.spec.timing.silence / 2);
        let serve = move |w: &mut World| w.in_scene(1 - b, |pairing, scene| pairing.answer(scene, &from, word));
        self.call_within(patience, (b, pid), 1 - b, serve, move |w, answer| {
            w.reply_to_pairing(b, Reply::Told(answer.map(Box::new)));
        });
    }

    pub fn go_alone(&mut self, b: usize, warrant: Warrant) -> Result<(), Refusal> {
        let (term, time) = (self.hosts[b].disk.term + 1, self.wall_time());
        let why = match warrant {
            Warrant::Power { .. } => "power",
            Warrant::Operator(_) => "operator",
            Warrant::Away(_) => "away",
        };
        let decided = self
            .in_scene(b, |pairing, scene| LogEntry::decide(scene.whole, term, time, pairing.go_alone(scene, warrant)?));
        trace!(self, "c{b} would go on alone, by {why}: {:?}", decided.as_ref().map(drop));
        let entry = decided.inspect_err(|refusal| self.tally.add("refused", refusal.rule()))?;
        self.tally.add("went alone by", why);
        self.seize(b, entry);
        Ok(())
    }
}
