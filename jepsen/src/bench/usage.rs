//! What a process, and the machine, use: read from /proc.

use std::{fs, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{lab::Unit, time::now};

pub const MIB: f64 = 1024.0 * 1024.0;

/// A process's counters at one time.
#[derive(Clone, Copy)]
pub struct Usage {
    pid: u32,
    at: f64,
    cpu_seconds: f64,
    /// In MiB.
    pub resident: f64,
    /// What of that is no file's, and so cannot be dropped or shared.
    pub anonymous: f64,
    /// Bytes bound for a disk. Sockets and files in memory do not count.
    pub written: f64,
}

impl Usage {
    pub fn of(unit: &Unit) -> Result<Self> {
        Self::read(unit.pid()?)
    }

    pub fn own() -> Result<Self> {
        Self::read(std::process::id())
    }

    fn read(pid: u32) -> Result<Self> {
        let file = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).context("a measured process ended");
        let status = file("status")?;
        Ok(Self {
            pid,
            at: now(),
            cpu_seconds: ticks(&file("stat")?).context("cannot read a process's CPU time")? / ticks_per_second(),
            resident: number(&status, "VmRSS:")? / 1024.0,
            anonymous: number(&status, "RssAnon:")? / 1024.0,
            written: number(&file("io")?, "write_bytes:")?,
        })
    }

    /// In percent of one core.
    pub fn cpu_since(&self, earlier: &Self) -> Result<f64> {
        ensure!(self.pid == earlier.pid, "a process restarted while it was measured");
        Ok(100.0 * (self.cpu_seconds - earlier.cpu_seconds) / (self.at - earlier.at))
    }
}

/// `utime` and `stime`, the 14th and 15th fields. The second is a name, which may hold anything.
fn ticks(stat: &str) -> Option<f64> {
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|field| field.parse::<f64>().ok()).sum()
}

fn ticks_per_second() -> f64 {
    rustix::param::clock_ticks_per_second() as f64
}

/// The number that follows `key` at the start of a line.
pub fn number(text: &str, key: &str) -> Result<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).with_context(|| format!("found no {key}"))
}

/// How many cores' worth of work the whole machine does in the next `span`.
pub fn busy_cores(span: Duration) -> Result<f64> {
    let work = || -> Result<f64> {
        let stat = fs::read_to_string("/proc/stat")?;
        let fields = stat.split_whitespace().skip(1).take(8).enumerate();
        // All but idle and iowait.
        fields.filter(|(at, _)| ![3, 4].contains(at)).map(|(_, field)| Ok(field.parse::<f64>()?)).sum()
    };
    let before = work()?;
    sleep(span);
    Ok((work()? - before) / ticks_per_second() / span.as_secs_f64())
}

/// The hardware and the kernel, in words.
pub fn machine() -> Result<String> {
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let kind = if info.contains(" hypervisor") { "virtual cores" } else { "cores" };
    let (cores, model) = (std::thread::available_parallelism()?, model.unwrap_or(std::env::consts::ARCH));
    let memory = number(&fs::read_to_string("/proc/meminfo")?, "MemTotal:")? / MIB;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel = release.split(['.', '-']).take(2).collect::<Vec<_>>().join(".");
    Ok(format!("{cores} {kind} of {model}, {memory:.0} GiB of memory, Linux {kernel}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_after_any_name() {
        assert_eq!(ticks("7 (a) b 9) S 1 7 7 0 -1 4194560 100 0 0 0 30 12 5 6 20 0 1"), Some(42.0));
    }
}
