//! The clocks that the core's instants come from.

use std::time::{Duration, SystemTime};

use picket_core::time::{Instant, WallTime};
use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_BOOTTIME`, which also runs while the machine is suspended.
pub fn now() -> Instant {
    let time = clock_gettime(ClockId::Boottime);
    Instant(0) + Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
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
