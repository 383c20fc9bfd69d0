//! What the drill has seen so far, all on its own clock. It also shows the progress.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use picket_volume::Write;
use serde::Serialize;

use crate::ui::{Ui, plain};

const MOST_REMARKS: usize = 100;

#[derive(Clone, Serialize)]
pub struct Step {
    /// One of Picket's events, or `requested`, `last-write`, `scheduled` or `first-write`.
    pub step: String,
    pub seconds: f64,
    pub detail: String,
}

/// One pod of the StatefulSet.
pub struct Writer {
    pub uid: String,
    pub node: String,
    /// By their time, whose bits sort as it does.
    pub acknowledged: BTreeMap<u64, Write>,
    /// From its host's clock to the drill's, by the acknowledgement that came the fastest.
    offset: f64,
}

impl Writer {
    pub fn time_of(&self, write: &Write) -> f64 {
        write.at + self.offset
    }

    /// The times of its first and its last acknowledged write.
    pub fn span(&self) -> Option<(f64, f64)> {
        let mut writes = self.acknowledged.values();
        let first = writes.next()?;
        Some((self.time_of(first), self.time_of(writes.next_back().unwrap_or(first))))
    }
}

pub struct Journal<'a> {
    pub ui: &'a Ui,
    started: Instant,
    pub started_at: jiff::Timestamp,
    steps: RefCell<Vec<Step>>,
    writers: RefCell<Vec<Writer>>,
    awaited: RefCell<String>,
    said: RefCell<BTreeSet<String>>,
    has_begun: Cell<bool>,
}

impl<'a> Journal<'a> {
    pub fn new(ui: &'a Ui) -> Self {
        let (steps, writers, awaited, said, has_begun) = Default::default();
        Self {
            ui,
            started: Instant::now(),
            started_at: jiff::Timestamp::now(),
            steps,
            writers,
            awaited,
            said,
            has_begun,
        }
    }

    fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn say(&self, text: &str) {
        self.ui.note(format_args!("{:>7.1} s  {}", self.now(), plain(text)));
    }

    /// For what is heard again and again.
    pub fn say_once(&self, text: &str) {
        let mut said = self.said.borrow_mut();
        if said.len() < MOST_REMARKS && said.insert(text.into()) {
            self.say(text);
        }
    }

    pub fn await_next(&self, what: &str) {
        self.say(&format!("waiting for {what}"));
        self.awaited.replace(what.into());
    }

    pub fn awaited(&self) -> String {
        self.awaited.borrow().clone()
    }

    /// From here on the node may come to harm, and the drill has a verdict.
    pub fn set_begun(&self, has_begun: bool) {
        self.has_begun.set(has_begun);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    pub fn add_step(&self, step: &str, detail: String) {
        self.say(&format!("{step}: {detail}"));
        self.steps.borrow_mut().push(Step { step: step.into(), seconds: self.now(), detail: plain(&detail) });
    }

    pub fn steps(&self) -> Vec<Step> {
        self.steps.borrow().clone()
    }

    pub fn has_step(&self, name: &str) -> bool {
        self.steps.borrow().iter().any(|step| step.step == name)
    }

    /// In the order in which they were scheduled.
    pub fn writers(&self) -> Ref<'_, Vec<Writer>> {
        self.writers.borrow()
    }

    /// Returns whether it is news.
    pub fn add_writer(&self, uid: &str, node: &str) -> bool {
        if self.writers().iter().any(|writer| writer.uid == uid) {
            return false;
        }
        if !self.writers().is_empty() {
            self.add_step("scheduled", format!("the next writer goes to {node}"));
        }
        let writer = Writer { uid: uid.into(), node: node.into(), acknowledged: BTreeMap::new(), offset: f64::MAX };
        self.writers.borrow_mut().push(writer);
        true
    }

    pub fn acknowledge(&self, write: Write) {
        if let Some(writer) = self.writers.borrow_mut().iter_mut().find(|writer| writer.uid == write.writer) {
            writer.offset = writer.offset.min(self.now() - write.at);
            writer.acknowledged.insert(write.at.to_bits(), write);
        }
    }
}
