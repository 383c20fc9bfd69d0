use std::{
    fs,
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
};

use super::*;

fn parse(lines: &[&str]) -> Vec<Write> {
    lines.iter().map(|line| Write::parse(line).unwrap()).collect()
}

fn stale(lines: &[&str]) -> Vec<f64> {
    overlaps(&parse(lines)).iter().map(|overlap| overlap.stale.at).collect()
}

#[test]
fn a_clean_handover_passes_even_back_to_the_same_host() {
    assert!(stale(&["1 a x", "2 a x", "3 b y granted", "4 b y", "5 a z"]).is_empty());
}

#[test]
fn a_write_after_a_successor_is_found_whatever_its_clock_says() {
    assert_eq!(stale(&["1 a x", "3 b y", "2 a x", "4 b y"]), [2.0]);
    assert_eq!(stale(&["1 a x", "2 b y", "3 c z", "4 a x"]), [4.0]);
}

#[test]
fn a_grant_counts_before_the_first_write() {
    assert_eq!(stale(&["1 a x", "2 b y granted", "3 a x", "4 b y"]), [3.0]);
}

#[test]
fn only_an_acknowledged_write_can_be_lost() {
    let (volume, acknowledged) = (parse(&["1 a x", "3 a x", "2 b y"]), parse(&["1 a x", "2 a x", "2 b y"]));
    assert_eq!(lost(&volume, &acknowledged), [&acknowledged[1]]);
}

struct Writer(Child, Lines<BufReader<ChildStdout>>);

impl Writer {
    /// Long enough for it to look at the others' blocks once.
    fn acknowledge_eleven(&mut self) -> Vec<Write> {
        self.1.by_ref().take(11).map(|line| Write::parse(&line.unwrap()).unwrap()).collect()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// As on a block device that two hosts have mounted, `old` appends where `new` cannot see it.
#[test]
fn the_writer_survives_a_torn_line_and_finds_one_whose_appends_it_cannot_see() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    fs::write(file("writes"), "1.00 a old\n1.1").unwrap();
    fs::write(file("pulse.old"), "1.00 a old\n\0\0").unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", WRITER]).envs([("NODE", "b"), ("POD", "new")]).current_dir(folder.path());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut writer = Writer(child, lines);
    let volume = || fs::read_to_string(file("writes")).unwrap().lines().filter_map(Write::parse).collect::<Vec<_>>();

    let acknowledged = [writer.acknowledge_eleven(), writer.acknowledge_eleven()].concat();
    assert_eq!((acknowledged.len(), lost(&volume(), &acknowledged), overlaps(&volume())), (22, vec![], vec![]));

    fs::write(file("pulse.old"), "2.00 a old\n\0\0").unwrap();
    let found = (0..30).find_map(|_| {
        writer.acknowledge_eleven();
        overlaps(&volume()).pop()
    });
    assert_eq!(found.map(|overlap| overlap.stale), Write::parse("2.00 a old"));
}
