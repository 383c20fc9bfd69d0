//! Following `picket events` through every fault, and putting each event on the lab's clock.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

use super::history::Entry;
use crate::{
    lab::{BIN, Lab, lock, log_file},
    site::Site,
    time::{millis, now},
};

/// Wall clocks are only ever stepped by multiples of this many seconds, so that an event's true age can be told from
/// its time, whoever led.
pub const CLOCK_UNIT: i64 = 600;

/// Each event so far, with the time at which it was proposed.
#[derive(Clone, Default)]
pub struct Feed(Arc<Mutex<Vec<(f64, Entry)>>>);

impl Feed {
    /// It ends with the lab.
    pub fn follow(lab: &Lab) -> Self {
        let feed = Self::default();
        let (lab, filled) = (lab.clone(), feed.clone());
        thread::spawn(move || lab.journal().report("", filled.fill()));
        feed
    }

    /// All but the first `count`.
    pub fn after(&self, count: usize) -> Vec<(f64, Entry)> {
        lock(&self.0)[count..].into()
    }

    fn fill(&self) -> Result<()> {
        loop {
            let after = lock(&self.0).last().map_or(0, |(_, entry)| entry.index).to_string();
            let mut command = Command::new(format!("{BIN}/picket"));
            command.args(["events", "--follow", "--after", &after, "-o", "json", "--bundle", &Site::bundle("admin")]);
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log_file("events")?).spawn()?;
            for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
                let event: Value = serde_json::from_str(&line?)?;
                let stamp = event["time"].as_str().context("an event has no time")?.parse()?;
                // In this order, a stall between the two readings makes the event later than it was, never earlier
                // than its cause.
                let (age, seen) = (age(stamp, Timestamp::now()), now());
                lock(&self.0).push((seen - age, Entry { seen, ..entry(&event) }));
            }
            child.wait()?;
            thread::sleep(millis(500));
        }
    }
}

pub fn entry(event: &Value) -> Entry {
    let text = |key: &str| event[key].as_str().unwrap_or_default().to_owned();
    let number = |key: &str| event[key].as_u64().unwrap_or_default();
    let value = ["reason", "proof", "guard", "mode", "evidence"].map(text).concat();
    let (node, event, detail) = (text("node"), text("event"), text("detail"));
    Entry { index: number("index"), node, epoch: number("epoch"), event, value, detail, seen: 0.0, kept: true }
}

fn age(stamp: Timestamp, now: Timestamp) -> f64 {
    // The second of slack keeps a clock that was slewed back a little from making a new event ten minutes old.
    ((now.duration_since(stamp).as_secs_f64() + 1.0).rem_euclid(CLOCK_UNIT as f64) - 1.0).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stepped_clock_does_not_change_an_events_age() {
        let at = |seconds| Timestamp::from_second(1_800_000_000 + seconds).unwrap();
        for steps in [-3, 0, 144] {
            assert_eq!(age(at(steps * CLOCK_UNIT), at(7)), 7.0);
        }
    }
}
