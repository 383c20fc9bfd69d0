//! `import`.

pub mod far;
mod medik8s;
mod metal3;
mod pacemaker;

use serde_json::Value;

use crate::desk::Desk;

/// `source` may be followed by more files.
fn command(source: &str) -> String {
    format!("import {source} - --cluster edge --secrets-dir secrets")
}

/// The spec and the notes. The spec passes `check`, and neither holds a secret, all of which contain `Zq7`.
#[track_caller]
fn import(desk: &Desk, source: &str, input: &str) -> (Value, String) {
    let ran = desk.feed(&command(source), input).ok();
    assert!(!ran.out.contains("Zq7") && !ran.err.contains("Zq7"), "{}{}", ran.out, ran.err);
    let json = desk.feed(&format!("{} -o json", command(source)), input).json();
    assert_eq!(desk.feed("check -f -", &ran.out).ok().out, desk.feed("check -f -", &json.to_string()).ok().out);
    (json, ran.err)
}

/// It shows no secret, and writes none.
#[track_caller]
fn assert_refused(source: &str, input: &str, cause: &str) {
    let desk = Desk::new();
    assert!(!desk.feed(&command(source), input).refused(cause).err.contains("Zq7"));
    assert!(!desk.path("secrets").exists());
}

#[track_caller]
fn assert_named(notes: &str, things: &[&str]) {
    for thing in things {
        assert!(notes.contains(thing), "{thing} is not in: {notes}");
    }
}
