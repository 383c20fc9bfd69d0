//! A host's simulated watchdog. It runs outside the host, as hardware does, and so outlives a hang.
//!
//! It listens on a Unix socket, and answers each line with one line:
//!
//! | request | answer | effect |
//! |---|---|---|
//! | `info` | `ok identity=NAME min=1 max=600 nowayout=0 stages=1 hardware=1 bootstatus=0` | none |
//! | `open` | `ok`, or `busy` | starts the timer, and pets |
//! | `timeout SECONDS` | `ok SECONDS` | sets the timeout, and pets |
//! | `pet` | `ok` | pets |
//! | `disarm` | `ok` | the magic close: stops the timer, or pets under nowayout |
//! | `reset` | none | resets the host at once, in place of `reboot(2)` |
//!
//! Anything else gets `error` and a reason. Closing an open device without `disarm` pets once more, as Linux does.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Condvar, Mutex, PoisonError},
    thread,
    time::Instant,
};

use anyhow::Result;

use super::{Cause, Event, Host, lock};
use crate::time::secs;

/// The kind of device.
#[derive(Clone, Debug)]
pub struct WatchdogModel {
    pub identity: String,
    /// The timeouts that it takes, in seconds.
    pub min: u64,
    pub max: u64,
    pub nowayout: bool,
    /// How many timeouts pass before it fires.
    pub stages: u64,
    pub hardware: bool,
    /// If not, it says all the right things and never fires.
    pub fires: bool,
    /// If not, `reset` does nothing, as if `reboot(2)` hung.
    pub obeys_reset: bool,
}

impl Default for WatchdogModel {
    fn default() -> Self {
        let identity = "lab".into();
        Self { identity, min: 1, max: 600, nowayout: false, stages: 1, hardware: true, fires: true, obeys_reset: true }
    }
}

pub struct Watchdog {
    path: String,
    device: Mutex<Device>,
    changed: Condvar,
}

#[derive(Default)]
struct Device {
    model: WatchdogModel,
    /// The id of the boot that it guards.
    boot: Option<String>,
    /// The connection that has it open.
    holder: Option<usize>,
    timeout: Option<u64>,
    deadline: Option<Instant>,
    caused_last_reset: bool,
}

impl Device {
    fn pet(&mut self, now: Instant) {
        // A timer that has run out has fired, even if the lab's thread has not got round to it.
        if self.deadline.is_none_or(|deadline| now < deadline) {
            let timeout = self.timeout.unwrap_or(30.clamp(self.model.min, self.model.max));
            self.deadline = Some(now + secs(timeout * self.model.stages));
        }
    }

    fn close(&mut self, connection: usize, now: Instant) {
        if self.holder.take_if(|holder| *holder == connection).is_some() {
            self.pet(now);
        }
    }

    fn answer(&mut self, connection: usize, request: &str, now: Instant) -> String {
        let WatchdogModel { identity, min, max, nowayout, stages, hardware, .. } = self.model.clone();
        match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["info"] => {
                let [nowayout, hardware, status] = [nowayout, hardware, self.caused_last_reset].map(u8::from);
                return format!(
                    "ok identity={identity} min={min} max={max} nowayout={nowayout} stages={stages} \
                     hardware={hardware} bootstatus={status}"
                );
            }
            ["open"] if self.holder.is_some() => return "busy".into(),
            ["open"] => {
                self.holder = Some(connection);
                self.pet(now);
            }
            ["timeout", _] | ["pet"] | ["disarm"] if self.holder != Some(connection) => return "error not open".into(),
            ["timeout", seconds] => {
                let Some(seconds) = seconds.parse().ok().filter(|seconds| (min..=max).contains(seconds)) else {
                    return format!("error the timeout must be from {min} to {max}");
                };
                self.timeout = Some(seconds);
                self.pet(now);
                return format!("ok {seconds}");
            }
            ["pet"] => self.pet(now),
            ["disarm"] => {
                self.close(connection, now);
                self.deadline.take_if(|deadline| !nowayout && now < *deadline);
            }
            _ => return "error unknown request".into(),
        }
        "ok".into()
    }
}

impl Watchdog {
    pub(super) fn new(path: String) -> Self {
        Self { path, device: Mutex::default(), changed: Condvar::new() }
    }

    /// The socket, for `--watchdog simulated:PATH`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// For example `set_model(WatchdogModel { fires: false, ..Default::default() })`.
    pub fn set_model(&self, model: WatchdogModel) {
        lock(&self.device).model = model;
    }

    /// Whether its timer is running.
    pub fn is_armed(&self) -> bool {
        lock(&self.device).deadline.is_some()
    }

    /// The timeout, in seconds, that was set in this boot.
    pub fn timeout(&self) -> Option<u64> {
        lock(&self.device).timeout
    }

    pub(super) fn booted(&self, id: &str) {
        lock(&self.device).boot = Some(id.into());
    }

    pub(super) fn stopped(&self, cause: Cause) {
        let mut device = lock(&self.device);
        *device =
            Device { model: device.model.clone(), caused_last_reset: cause == Cause::Watchdog, ..Device::default() };
    }

    pub(super) fn attach(&self, host: &Host) -> Result<()> {
        let listener = UnixListener::bind(&self.path)?;
        let (timed, served) = (host.clone(), host.clone());
        thread::spawn(move || timed.watchdog().keep_time(&timed));
        thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                let (host, boot) = (served.clone(), lock(&served.watchdog().device).boot.clone());
                if let Some(boot) = boot {
                    thread::spawn(move || host.watchdog().serve(&host, &boot, connection, &stream));
                }
            }
        });
        Ok(())
    }

    fn keep_time(&self, host: &Host) {
        let mut device = lock(&self.device);
        loop {
            let left =
                device.deadline.map_or(secs(3600), |deadline| deadline.saturating_duration_since(Instant::now()));
            if !left.is_zero() {
                device = self.changed.wait_timeout(device, left).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            device.deadline = None;
            let victim = device.boot.clone().filter(|_| device.model.fires);
            drop(device);
            host.journal().add(host.name(), Event::WatchdogExpired);
            if let Some(boot) = victim {
                host.journal().report(host.name(), host.reset_by(Cause::Watchdog, Some(&boot)));
            }
            device = lock(&self.device);
        }
    }

    fn serve(&self, host: &Host, boot: &str, connection: usize, mut stream: &UnixStream) {
        for request in BufReader::new(stream).lines().map_while(Result::ok) {
            let mut device = lock(&self.device);
            if device.boot.as_deref() != Some(boot) {
                return;
            }
            if request.trim() == "reset" {
                let obeys = device.model.obeys_reset;
                drop(device);
                if obeys {
                    host.journal().report(host.name(), host.reset_by(Cause::Reboot, Some(boot)));
                }
                continue;
            }
            let was_armed = device.deadline.is_some();
            let answer = device.answer(connection, &request, Instant::now());
            match (was_armed, device.deadline.is_some()) {
                (false, true) => host.journal().add(host.name(), Event::WatchdogArmed),
                (true, false) => host.journal().add(host.name(), Event::WatchdogDisarmed),
                _ => {}
            }
            drop(device);
            self.changed.notify_one();
            if stream.write_all(format!("{answer}\n").as_bytes()).is_err() {
                break;
            }
        }
        lock(&self.device).close(connection, Instant::now());
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(model: WatchdogModel, at: Instant) -> Device {
        let mut device = Device { model, ..Device::default() };
        assert_eq!(device.answer(1, "open", at), "ok");
        assert_eq!(device.answer(1, "timeout 5", at), "ok 5");
        device
    }

    #[test]
    fn a_close_pets_once_more_and_frees_the_device() {
        let start = Instant::now();
        let mut device = opened(WatchdogModel::default(), start);
        assert_eq!(device.answer(2, "open", start + secs(1)), "busy");
        assert_eq!(device.answer(2, "pet", start + secs(1)), "error not open");
        device.close(2, start + secs(1));
        assert_eq!(device.deadline, Some(start + secs(5)));
        device.close(1, start + secs(4));
        assert_eq!(device.deadline, Some(start + secs(9)));
        assert_eq!(device.answer(2, "open", start + secs(6)), "ok");
        assert_eq!(device.deadline, Some(start + secs(11)));
    }

    #[test]
    fn only_nowayout_survives_a_disarm() {
        let start = Instant::now();
        for (nowayout, deadline) in [(false, None), (true, Some(start + secs(11)))] {
            let mut device = opened(WatchdogModel { nowayout, stages: 2, ..Default::default() }, start);
            assert_eq!(device.answer(1, "disarm", start + secs(1)), "ok");
            device.close(1, start + secs(2));
            assert_eq!(device.deadline, deadline);
        }
    }

    #[test]
    fn late_or_bad_requests_do_not_pet() {
        let start = Instant::now();
        let mut device = opened(WatchdogModel::default(), start);
        for request in ["timeout 0", "timeout 601", "timeout x", "", "bark"] {
            assert!(device.answer(1, request, start + secs(1)).starts_with("error"), "{request}");
        }
        device.answer(1, "pet", start + secs(5));
        device.answer(1, "disarm", start + secs(5));
        assert_eq!(device.deadline, Some(start + secs(5)));
    }
}
