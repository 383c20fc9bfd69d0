//! Running outside programs, with errors that say what they said.

use std::{
    env,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Runs a program to its end, and returns its standard output, trimmed.
pub fn run(program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program).args(args).output().with_context(|| format!("cannot run {program}"))?;
    stdout_of(&format!("{program} {}", args.join(" ")), &output)
}

/// Like [`run`], with a short `input` on standard input.
pub fn feed(program: &str, args: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    // A program that stops reading says why on standard error, which is worth more than a broken pipe.
    let _ = child.stdin.take().context("no pipe")?.write_all(input.as_bytes());
    stdout_of(&format!("{program} {}", args.join(" ")), &child.wait_with_output()?)
}

pub fn stdout_of(what: &str, output: &Output) -> Result<String> {
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{what}` failed ({}): {}", output.status, complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Joins words into a shell command in which each stays one word.
pub fn quote(words: &[String]) -> String {
    words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ")
}
