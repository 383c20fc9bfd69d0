//! From the death of a pair's box, which has the database, until the other takes writes.

use super::Bench;
use crate::{
    prelude::*,
    scenarios::pair::{
        failover::{Death, lose},
        play,
    },
};

/// Of each box in turn.
pub fn power_cut(bench: &Bench) -> Result<()> {
    run(bench, Death::PowerCut, |sample| sample % 2)
}

/// Of the box that is not preferred.
pub fn hang(bench: &Bench) -> Result<()> {
    run(bench, Death::Hang, |_| 1)
}

fn run(bench: &Bench, death: Death, victim_of: fn(usize) -> usize) -> Result<()> {
    play(&bench.lab, |boxes| {
        bench.begin()?;
        (0..bench.settings.samples).try_for_each(|sample| {
            let victim = &boxes.hosts[victim_of(sample)];
            boxes.put_database_on(victim)?;
            let (api, database) = lose(boxes, victim, death)?;
            bench.record("api", api);
            bench.record("database", database);
            Ok(())
        })
    })
}
