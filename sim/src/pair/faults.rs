//! The faults of a storm. Each ends by itself.

use std::time::Duration;

use super::{SECOND, World};
use crate::{names::name, schedule::trace};

#[derive(Default)]
pub struct Weather {
    /// New faults begin until then.
    pub storm_until: Duration,
    /// When the last has ended.
    pub calm_at: Duration,
    /// The chance, in percent, that one strikes at a step of the protocol.
    pub step_chance: usize,
}

impl World {
    pub fn is_stormy(&self) -> bool {
        self.now < self.weather.storm_until
    }

    /// Counts a fault, and gives its end.
    pub fn fault(&mut self, what: &'static str, b: usize, span: Duration) -> Duration {
        trace!(self, "FAULT n{b}: {what}, for {span:.1?}");
        self.tally.add("fault", what);
        self.weather.calm_at = self.weather.calm_at.max(self.now + span);
        self.now + span
    }

    /// This box has just decided, written, sent or learnt something. What it does next may never happen.
    pub fn at_step(&mut self, b: usize) {
        if self.is_stormy() && self.dice.percent(self.weather.step_chance) {
            self.reached("a fault strikes at a step");
            let (victim, delay) = (if self.dice.percent(70) { b } else { 1 - b }, self.dice.millis(0, 4));
            self.after(delay, move |w| w.strike(victim));
        }
    }

    pub fn strike(&mut self, b: usize) {
        let longest = self.dice.pick(&[2000, 12_000, 40_000]);
        let span = self.dice.millis(10, longest);
        match self.dice.below(16) {
            0 | 1 => {
                let with_devices = self.dice.percent(30);
                self.lose_power(b, with_devices, span);
            }
            2 => {
                self.fault("the site loses its power", b, span);
                let lag = self.dice.millis(0, 10_000);
                self.lose_power(b, true, span);
                self.lose_power(1 - b, true, span + lag);
            }
            3 => {
                self.fault("a box resets", b, Duration::ZERO);
                self.reset(b);
            }
            4 | 5 => {
                self.fault("a box hangs", b, span);
                self.freeze(b, span);
            }
            6 | 7 => self.cut_link(&[0, 1], span),
            8 => self.cut_link(&[b], span),
            9 => self.network.noisy_until = self.fault("the link is noisy", b, span),
            10 | 11 => {
                self.fault("a coordinator crashes", b, span / 8);
                self.crash_coordinator(b, span / 8);
            }
            12 => {
                self.fault("a coordinator stalls", b, span);
                self.process_of(b).map(|process| process.pid).into_iter().for_each(|pid| self.pause(pid, span));
            }
            13 => self.shut_down_for(b, span),
            14 => self.hosts[b].supply.slow_until = self.fault("a box's devices are slow", b, span * 2),
            _ => self.hosts[b].supply.unreachable_until = self.fault("a box's devices are out of reach", b, span),
        }
    }

    pub fn lose_power(&mut self, b: usize, with_devices: bool, span: Duration) {
        self.fault("a box loses its power", b, span);
        self.cut_mains(b, with_devices);
        self.after(span, move |w| w.restore_mains(b));
    }

    fn cut_link(&mut self, senders: &[usize], span: Duration) {
        let what = if senders.len() == 2 { "the link is cut" } else { "the link is cut one way" };
        let until = self.fault(what, senders[0], span);
        senders.iter().for_each(|&b| self.network.cut_until[b] = self.network.cut_until[b].max(until));
    }

    /// Whoever shuts a box down starts it again.
    pub fn shut_down_for(&mut self, b: usize, span: Duration) {
        let Some(id) = self.hosts[b].boot.as_ref().map(|boot| boot.id) else { return };
        self.fault("a box shuts down", b, span + SECOND);
        self.shut_down(b);
        self.expect(
            "the box is down",
            move |w| w.hosts[b].boot.as_ref().is_none_or(|boot| boot.id != id),
            move |w| {
                w.weather.calm_at = w.weather.calm_at.max(w.now + span);
                w.after(span, move |w| {
                    if w.hosts[b].supply.is_halted {
                        w.press_button(b);
                    }
                });
            },
        );
    }

    /// `picket confirm` on this box, if it is true that the other is off and has not gone on alone. An operator may be
    /// wrong about the latter where this box's own log knows better. Gives whether it went through.
    pub fn confirm(&mut self, b: usize) -> bool {
        if self.hosts[1 - b].supply.is_on() || !self.process_of(b).is_some_and(|process| self.is_awake(process.pid)) {
            return false;
        }
        let (own, peer) = (name('n', b), name('n', 1 - b));
        let knows_it_is_away = self.in_scene(b, |_, scene| {
            let mut pairs = [&scene.me.state, scene.whole].into_iter().filter_map(|state| state.cluster.pair.as_ref());
            pairs.any(|pair| pair.away.as_ref().is_some_and(|away| away.node == own))
        });
        if self.is_alone(b) || self.is_alone(1 - b) && !knows_it_is_away {
            return false;
        }
        let warrant = self.in_scene(b, |pairing, scene| pairing.confirmation(scene, &peer, "the operator".into()));
        warrant.and_then(|warrant| self.go_alone(b, warrant)).is_ok()
    }
}
