//! A shell in a guest, over a serial port, so that it works when the guest's network is cut.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::time::PATIENCE;

/// The guest's end.
pub const SCRIPT: &str = include_str!("shell.sh");

pub struct Shell(BufReader<UnixStream>);

impl Shell {
    /// Waits for the guest to boot, and gives its boot id too.
    pub fn greet(port: UnixStream) -> Result<(Self, String)> {
        port.set_read_timeout(Some(PATIENCE * 2))?;
        let mut shell = Self(BufReader::new(port));
        let boot_id = shell.line()?;
        Ok((shell, boot_id))
    }

    /// For a script that the guest does not survive.
    pub fn send(&mut self, script: &str) -> Result<()> {
        Ok(self.0.get_ref().write_all(format!("{}\n", BASE64_STANDARD.encode(script)).as_bytes())?)
    }

    pub fn run(&mut self, script: &str) -> Result<String> {
        self.send(script)?;
        let line = self.line()?;
        let (status, output) = line.split_once(' ').unwrap_or((&line, ""));
        let output = String::from_utf8_lossy(&BASE64_STANDARD.decode(output)?).trim().to_owned();
        ensure!(status == "0", "exit status {status}: {output}");
        Ok(output)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).context("the guest does not answer")?;
        ensure!(line.ends_with('\n'), "the guest has stopped");
        Ok(line.trim().into())
    }
}
