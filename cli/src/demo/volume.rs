//! The workload, which appends to a file that every machine can reach, and the judge of that file.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use picket_core::time::Instant;
use picket_proto::clock;

pub const FILE: &str = "volume";

/// Each start of the workload is a turn, counted from 0. It writes until it is killed.
pub fn write(volume: &Path, machine: &str, turn: usize) -> Result<()> {
    let mut file = File::options().append(true).open(volume)?;
    loop {
        file.write_all(format!("{turn} {machine} {}\n", clock::now().0).as_bytes())?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// An unbroken run of one turn's writes.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub turn: usize,
    pub machine: String,
    pub writes: usize,
    pub first: Instant,
    pub last: Instant,
}

pub fn read(dir: &Path) -> Result<Vec<Run>> {
    runs(&fs::read_to_string(dir.join(FILE))?)
}

/// The order is the file's own, and owes nothing to a clock or to what Picket said.
fn runs(text: &str) -> Result<Vec<Run>> {
    let mut runs = Vec::<Run>::new();
    // The last line may be half written.
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let mut words = line.split_whitespace();
        let mut word = || words.next().with_context(|| format!("the volume has a damaged line: {line:?}"));
        let (turn, machine, at) = (word()?.parse()?, word()?.to_owned(), Instant(word()?.parse()?));
        match runs.last_mut().filter(|run| run.turn == turn) {
            Some(run) => (run.writes, run.last) = (run.writes + 1, at),
            None => runs.push(Run { turn, machine, writes: 1, first: at, last: at }),
        }
    }
    Ok(runs)
}

/// Each of the `turns` must have written, and none after the next one began.
pub fn judge(runs: &[Run], turns: usize) -> Result<()> {
    for (before, after) in runs.iter().zip(runs.iter().skip(1)) {
        ensure!(
            before.turn < after.turn,
            "there were two writers: {} wrote again after {} had taken over",
            after.machine,
            before.machine
        );
    }
    ensure!(runs.len() == turns, "the workload was started {turns} times, but wrote in {} of them", runs.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_late_write_or_a_silent_turn_fails() {
        let verdict = |text| judge(&runs(text).unwrap(), 2).map_err(|error| error.to_string());
        assert_eq!(verdict("0 a 1\n0 a 2\n1 b 3\n1 b"), Ok(()));
        assert!(verdict("0 a 1\n1 b 3\n0 a 2\n").unwrap_err().contains("a wrote again after b"));
        assert!(verdict("0 a 1\n").unwrap_err().contains("wrote in 1"));
        assert!(runs("0 a\n").is_err());
    }
}
