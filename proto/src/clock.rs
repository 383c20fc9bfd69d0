//! The clocks that the core's instants come from.

use std::{
    cell::Cell,
    time::{Duration, SystemTime},
};

use picket_core::time::{Instant, WallTime};
use rustix::time::{ClockId, clock_gettime};

thread_local! {
    static SIMULATED: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// For a simulation: on this thread, both clocks read `time` until the next call.
pub fn stand_at(time: Duration) {
    SIMULATED.set(Some(time));
}

/// `CLOCK_BOOTTIME`, which also runs while the machine is suspended.
pub fn now() -> Instant {
    let real = || {
        let time = clock_gettime(ClockId::Boottime);
        Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
    };
    Instant(0) + SIMULATED.get().unwrap_or_else(real)
}

pub fn wall_now() -> WallTime {
    wall(SIMULATED.get().map_or_else(SystemTime::now, |time| SystemTime::UNIX_EPOCH + time))
}

pub fn wall(time: SystemTime) -> WallTime {
    WallTime(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |span| span.as_millis() as u64))
}

/// For tokio's timers. The two clocks are read in the order that can only make a deadline earlier.
pub fn deadline(at: Instant) -> tokio::time::Instant {
    const FAR: Duration = Duration::from_secs(365 * 86_400);
    tokio::time::Instant::now() + at.since(now()).min(FAR)
}

/// Names the boot in which [`now`] counts.
pub fn boot_id() -> std::io::Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    let unreadable = |error| std::io::Error::other(format!("cannot read {PATH}: {error}; mount /proc"));
    std::fs::read_to_string(PATH).map(|text| text.trim().to_owned()).map_err(unreadable)
}
