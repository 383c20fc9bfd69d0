//! Links between hosts. Each direction fails by itself.

use std::time::Duration;

use super::{World, schedule::Pid};

/// A machine's host is its index. Coordinators with hosts of their own follow, and the API server comes last.
pub const FIRST_SEAT: usize = 6;
pub const API: usize = 12;
pub const HOSTS: usize = 13;

#[derive(Default)]
pub struct Network {
    cut_until: [[Duration; HOSTS]; HOSTS],
    /// Until when each host's messages are lost, delayed, duplicated and so reordered.
    pub noisy_until: [Duration; HOSTS],
}

impl World {
    pub fn cut(&mut self, from: usize, to: usize, span: Duration) {
        let until = &mut self.network.cut_until[from][to];
        *until = (self.now + span).max(*until);
    }

    pub fn sever(&mut self, one: usize, other: usize, span: Duration) {
        self.cut(one, other, span);
        self.cut(other, one, span);
    }

    pub fn passes(&self, from: usize, to: usize) -> bool {
        from == to || self.network.cut_until[from][to] <= self.now && !self.lacks_route(from, to)
    }

    pub fn connected(&self, one: usize, other: usize) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    fn is_noisy(&self, from: usize, to: usize) -> bool {
        from != to && self.network.noisy_until[from].max(self.network.noisy_until[to]) > self.now
    }

    /// How long a message takes, or `None` if it is lost.
    pub fn latency(&mut self, from: usize, to: usize) -> Option<Duration> {
        if !self.passes(from, to) {
            return None;
        }
        match if self.is_noisy(from, to) { self.dice.below(10) } else { 9 } {
            0 | 1 => None,
            2 => Some(self.dice.millis(1000, 8000)),
            3..6 => Some(self.dice.millis(10, 1000)),
            _ => Some(self.dice.millis(0, 3)),
        }
    }

    pub fn duplicates(&mut self, from: usize, to: usize) -> bool {
        self.is_noisy(from, to) && self.dice.percent(15)
    }

    pub fn send(&mut self, from: usize, to: usize, pid: Pid, receive: impl FnOnce(&mut World) + 'static) {
        if let Some(latency) = self.latency(from, to) {
            self.on(pid, latency, receive);
        }
    }
}
