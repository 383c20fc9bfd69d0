//! The lab's one clock, and waiting on conditions.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::time::{ClockId, clock_gettime};

/// How long a wait lasts unless told otherwise. Generous, since a busy machine must not fail a scenario.
pub const PATIENCE: Duration = secs(180);

/// Seconds on CLOCK_BOOTTIME. Every host shares this clock, and a pod reads it from /proc/uptime.
pub fn now() -> f64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// A recent time in seconds since 1970, on the clock of [`now`].
pub fn from_wall(seconds: f64) -> f64 {
    let wall = clock_gettime(ClockId::Realtime);
    now() - (wall.tv_sec as f64 + wall.tv_nsec as f64 / 1e9 - seconds)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Waits until `look` finds something. An error counts as "not yet", and is reported if the last look ended so.
pub fn wait_within<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        let began = Instant::now();
        let error = match look() {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if start.elapsed() > limit {
            bail!("waited {limit:?} for {what}{error}");
        }
        // Costly looks and long waits poll less often, to leave the CPU to what is being waited for.
        sleep((start.elapsed() / 10).max(began.elapsed() * 3).clamp(millis(5), millis(400)));
    }
}

/// [`wait_within`] for [`PATIENCE`].
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, what, look)
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}

/// Runs `check` again and again for `period`, and fails as soon as it does.
pub fn holds_for(period: Duration, what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= period;
        check().with_context(|| format!("{what}: no longer so after {:.1?}", start.elapsed()))?;
        if last {
            return Ok(());
        }
        sleep(millis(250));
    }
}

/// Reads `90s`, `10m` or `2h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    [("s", 1), ("m", 60), ("h", 3600)]
        .iter()
        .find_map(|(unit, size)| Some(secs(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * size)))
        .ok_or_else(|| "write a whole number and a unit, such as 90s, 10m or 2h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("90s"), Ok(secs(90)));
        assert_eq!(parse_duration("2h"), Ok(secs(7200)));
        for bad in ["90", "", "s", "-1s", "5ms", "99999999999999999999h"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_wait_that_runs_out_names_the_last_error() {
        let error = wait_within::<()>(millis(1), "rain", || bail!("no clouds")).unwrap_err();
        assert_eq!(error.to_string(), "waited 1ms for rain: no clouds");
    }
}
