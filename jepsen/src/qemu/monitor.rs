//! QEMU's monitor (docs/interop/qmp-spec), whose events say when and why a guest really stopped.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    sync::mpsc::{Receiver, channel},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::time::{PATIENCE, from_wall};

pub struct Monitor {
    socket: UnixStream,
    answers: Receiver<Value>,
}

impl Monitor {
    /// `on_event` gets each event's name, and the time at which QEMU stamped it, on the lab's clock.
    pub fn attach(socket: UnixStream, mut on_event: impl FnMut(&str, f64) + Send + 'static) -> Result<Self> {
        let (sender, answers) = channel();
        let lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
        thread::spawn(move || {
            for message in lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
                let stamp = |part| message["timestamp"][part].as_f64().unwrap_or_default();
                match message["event"].as_str() {
                    Some(event) => on_event(event, from_wall(stamp("seconds") + stamp("microseconds") / 1e6)),
                    None => drop(sender.send(message)),
                }
            }
        });
        let monitor = Self { socket, answers };
        monitor.answers.recv_timeout(PATIENCE).context("QEMU sent no greeting")?;
        monitor.execute("qmp_capabilities")?;
        Ok(monitor)
    }

    pub fn execute(&self, command: &str) -> Result<()> {
        (&self.socket).write_all(format!("{}\n", json!({"execute": command})).as_bytes())?;
        let answer = self.answers.recv_timeout(PATIENCE).with_context(|| format!("QEMU did not answer {command}"))?;
        ensure!(answer.get("return").is_some(), "QEMU refused {command}: {answer}");
        Ok(())
    }
}
