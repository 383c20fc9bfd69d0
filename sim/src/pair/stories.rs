//! What befalls a pair once it is whole, and what must come of it. Each story ends with the pair whole again, by itself.

use std::time::Duration;

use picket_core::{rules::Command, version::Format};

use super::{SECOND, World, leading::Waiter, plan::Story};
use crate::Promise;

/// Longer than any run.
const FOR_EVER: Duration = Duration::from_secs(100_000);

impl World {
    pub fn commission(&mut self) {
        if self.judge.truth.spec.pair.is_some() {
            return self.expect("they are a pair", Self::is_whole, |w| w.soon(3000, 6000, Self::begin));
        }
        let is_ready = |b: &usize| self.leading_term(*b).is_some() && self.judge.truth.nodes.len() == 2;
        if let Some(b) = (0..2).find(is_ready).filter(|_| self.judge.truth.cluster.format >= Format::LATEST) {
            let apply = Command::Apply { spec: Box::new(self.plan.spec()), by: "the operator".into() };
            self.command(b, apply, Waiter::Operator);
        }
        self.after(SECOND, Self::commission);
    }

    /// After `least` to `most` milliseconds.
    fn soon(&mut self, least: u64, most: u64, act: impl FnOnce(&mut World) + 'static) {
        let delay = self.dice.millis(least, most);
        self.after(delay, act);
    }

    fn begin(&mut self) {
        let b = self.dice.below(2);
        match self.plan.story {
            Story::Death => self.die(b, |w| w.end()),
            Story::CutLink => self.split(),
            Story::Upkeep => self.keep_up(b),
            Story::Blackout if self.dice.percent(50) => {
                self.judge.forbids_offs = true;
                self.black_out(b);
            }
            Story::Blackout => self.die(b, move |w| w.soon(0, 15_000, move |w| w.black_out(1 - b))),
            Story::Storm => {
                self.weather.storm_until = self.now + self.dice.millis(20_000, 120_000);
                self.weather.step_chance = self.dice.pick(&[0, 2, 2, 5, 10]);
                self.storm();
            }
        }
    }

    /// Waits for the last fault to end, and then for the pair to be whole and to stay so.
    fn end(&mut self) {
        if self.now < self.weather.calm_at {
            return self.after(self.weather.calm_at - self.now, Self::end);
        }
        self.expect("the pair is whole", Self::is_whole, |w| {
            w.after(
                10 * SECOND,
                |w| if w.is_whole() && w.weather.calm_at <= w.now { w.finished = true } else { w.end() },
            );
        });
    }

    /// The fault lasts until the other box has carried on.
    fn die(&mut self, b: usize, then: impl FnOnce(&mut World) + 'static) {
        let hangs = self.dice.percent(50);
        if hangs {
            self.fault("a box hangs", b, Duration::ZERO);
            self.freeze(b, FOR_EVER);
        } else {
            self.fault("a box loses its power", b, Duration::ZERO);
            self.cut_mains(b, false);
        }
        self.expect(
            "the other box carries on",
            move |w| w.carries_on(1 - b),
            move |w| {
                if !hangs {
                    w.restore_mains(b);
                }
                then(w);
            },
        );
    }

    fn split(&mut self) {
        let (preferred, trouble) = (self.plan.preferred, self.dice.below(4));
        self.fault("the link is cut", preferred, Duration::ZERO);
        self.network.cut_until = [FOR_EVER; 2];
        match trouble {
            0 => self.hosts[1 - preferred].supply.unreachable_until = FOR_EVER,
            1 | 2 => (0..2).for_each(|b| self.hosts[b].supply.slow_until = self.now + 60 * SECOND),
            _ => {}
        }
        let count = move |w: &mut World| {
            let offs = [preferred, 1 - preferred].map(|b| w.judge.offs[b]);
            match (offs, trouble) {
                ([0, 1], 1..) => w.reached("the preferred box outlasts a cut link"),
                ([1, 0], ..3) => w.reached("the other box outlasts a cut link"),
                _ => w.violate(
                    Promise::NoHarm,
                    format!("the preferred box and the other were switched off {offs:?} times"),
                ),
            }
            w.network.cut_until = Default::default();
            w.hosts[1 - preferred].supply.unreachable_until = Duration::ZERO;
            w.end();
        };
        let has_survivor = |w: &World| w.carries_on(0) || w.carries_on(1);
        self.expect("one box carries on", has_survivor, move |w| w.soon(0, 60_000, count));
    }

    fn keep_up(&mut self, b: usize) {
        self.judge.forbids_offs = true;
        let span = self.dice.millis(100, 15_000);
        match self.dice.below(5) {
            0 => {
                self.fault("a coordinator restarts", b, 30 * SECOND);
                self.stop_coordinator(b);
            }
            1 => {
                self.fault("a coordinator crashes", b, span);
                self.crash_coordinator(b, span);
            }
            2 => {
                self.shut_down_for(b, span);
                self.soon(0, 3000, move |w| w.shut_down_for(1 - b, span));
                self.weather.calm_at = self.now + 30 * SECOND;
            }
            _ => {
                self.fault("a box shuts down", b, Duration::ZERO);
                self.shut_down(b);
                let has_handed_over = move |w: &World| w.hosts[b].supply.is_halted && w.carries_on(1 - b);
                return self.expect("the other box carries on", has_handed_over, move |w| {
                    w.press_button(b);
                    w.end();
                });
            }
        }
        self.end();
    }

    /// `first` gets its power back first. If it was alone, or an operator confirms, it must carry on meanwhile.
    fn black_out(&mut self, first: usize) {
        self.fault("the site loses its power", first, Duration::ZERO);
        (0..2).for_each(|b| self.cut_mains(b, true));
        self.restore_mains(first);
        let second_returns = move |w: &mut World| {
            w.restore_mains(1 - first);
            w.end();
        };
        if self.is_alone(first) {
            self.reached("the box that was last alone boots first");
        } else if self.dice.percent(30) && self.judge.forbids_offs {
            self.keep_confirming(first);
        } else {
            return self.soon(0, 60_000, second_returns);
        }
        self.expect("the first box carries on", move |w| w.carries_on(first), second_returns);
    }

    fn keep_confirming(&mut self, b: usize) {
        if !self.confirm(b) {
            self.after(SECOND, move |w| w.keep_confirming(b));
        }
    }

    fn storm(&mut self) {
        if !self.is_stormy() {
            return self.end();
        }
        let b = self.dice.below(2);
        self.strike(b);
        if self.dice.percent(30) {
            self.soon(0, 10_000, move |w| {
                // Whoever says that a box is off starts it again.
                if w.confirm(1 - b) {
                    w.weather.calm_at = w.weather.calm_at.max(w.now + 20 * SECOND);
                    w.soon(1000, 20_000, move |w| w.press_button(b));
                }
            });
        }
        self.soon(0, 30_000, Self::storm);
    }
}
