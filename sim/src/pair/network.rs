//! The link between the boxes. Each direction fails by itself.

use std::{cell::Cell, rc::Rc, time::Duration};

use super::World;
use crate::schedule::Pid;

#[derive(Default)]
pub struct Network {
    /// For what each box sends.
    pub cut_until: [Duration; 2],
    /// Until then messages are lost, and delayed, and so reordered.
    pub noisy_until: Duration,
}

impl World {
    pub fn is_linked(&self) -> bool {
        self.network.cut_until.iter().all(|until| *until <= self.now)
    }

    /// To the process `pid` on the box `to`.
    pub fn send(&mut self, from: usize, to: usize, pid: Pid, receive: impl FnOnce(&mut World) + 'static) {
        if from != to && self.now < self.network.cut_until[from] {
            return;
        }
        let latency = match if from != to && self.now < self.network.noisy_until { self.dice.below(10) } else { 9 } {
            0..3 => return,
            3 => self.dice.millis(1000, 8000),
            4..7 => self.dice.millis(10, 1000),
            _ => self.dice.millis(0, 3),
        };
        self.on(pid, latency, receive);
    }

    /// A call to the coordinator on `to`. Its answer, if any comes, goes to the process `caller`.
    pub fn call<T: 'static>(
        &mut self,
        (from, caller): (usize, Pid),
        to: usize,
        serve: impl FnOnce(&mut World) -> Option<T> + 'static,
        answered: impl FnOnce(&mut World, T) + 'static,
    ) {
        let Some(pid) = self.process_of(to).map(|process| process.pid) else { return };
        self.send(from, to, pid, move |w| {
            if let Some(answer) = serve(w) {
                w.send(to, from, caller, move |w| answered(w, answer));
            }
        });
    }

    /// The same, for a caller that gets `None` once its `patience` has run out.
    pub fn call_within<T: 'static>(
        &mut self,
        patience: Duration,
        (from, caller): (usize, Pid),
        to: usize,
        serve: impl FnOnce(&mut World) -> Option<T> + 'static,
        ended: impl FnOnce(&mut World, Option<T>) + 'static,
    ) {
        let ended = Rc::new(Cell::new(Some(ended)));
        let end = move |w: &mut World, answer| {
            if let Some(ended) = ended.take() {
                ended(w, answer);
            }
        };
        let give_up = end.clone();
        self.call((from, caller), to, move |w| Some(serve(w)), end);
        self.on(caller, patience, move |w| give_up(w, None));
    }
}
