//! An armed agent on a host that is out of CPU and memory. The load is held to that host's cgroup, and ends by itself.

use std::thread::sleep;

use super::{Bench, stage::numbered, timeline::check_only_condemned, usage::number};
use crate::{metrics::scrape, prelude::*};

/// A cgroup pays for kernel time past its quota by standing still, as no machine does. Under a quarter of a core, one
/// slow OOM kill stops the whole host for seconds.
const CPU_PERCENT: u64 = 100;
const MEMORY_MIB: u64 = 128;
const SPINNERS: usize = 8;
const EATERS: usize = 2;
const METRICS_PORT: u16 = 9421;
/// The default, on a node with no power device.
const LEASE_SECONDS: f64 = 5.0;

pub fn run(bench: &Bench) -> Result<()> {
    let (coordinators, nodes) = (numbered(&bench.lab, "c", 3)?, numbered(&bench.lab, "n", 3)?);
    let host = &nodes[0];
    host.delegate_cgroups()?;
    let agent = Box::new(|host: &Host, service: Service| {
        service.args(["--metrics-listen".into(), format!("{}:{METRICS_PORT}", host.ip())])
    });
    let site = Site::start(&bench.lab, SitePlan { agent, ..SitePlan::new(&coordinators, &nodes) })?;
    site.wait_until_settled(&nodes)?;
    ensure!(site.node(host.name())?["watchdog"] == "lease", "{host} is not armed");
    host.limit(CPU_PERCENT, MEMORY_MIB << 20)?;
    bench.begin()?;

    let (mut lease, before) = look(host)?;
    let end = now() + bench.duration().as_secs_f64();
    // `tail` keeps its one endless line in memory, until the host's OOM killer ends it.
    let eat = format!("head -c {}M /dev/zero | tail >/dev/null", 2 * MEMORY_MIB);
    let loads = std::iter::repeat_n(":", SPINNERS).chain(std::iter::repeat_n(eat.as_str(), EATERS));
    for (number, work) in loads.enumerate() {
        let (seconds, script) = (bench.settings.seconds.to_string(), format!("while :; do {work}; done"));
        host.spawn(Service::new(&format!("load-{number}"), ["timeout", &seconds, "sh", "-c", &script]))?;
    }
    // An upper bound: a look that is slow to come back counts as if the lease had not been renewed meanwhile.
    let (mut lapses, mut oldest) = (before, 0.0);
    while now() < end {
        sleep(millis(250));
        let next = look(host);
        bench.lab.journal().check_unharmed([host])?;
        oldest = f64::max(oldest, LEASE_SECONDS - (lease - now()));
        (lease, lapses) = next?;
    }
    let (throttled, killed) = host.limits_hit()?;
    ensure!(throttled > 0 && killed > 0, "the load did not exhaust {host}: {throttled} throttles, {killed} OOM kills");
    bench.record("lapses", lapses - before);
    bench.record("lease used", oldest);
    bench.record("oom kills", killed as f64);
    check_only_condemned(&site.events()?, &[])?;
    bench.lab.journal().check_unharmed(&bench.lab.all_hosts())
}

/// A time until which the agent's lease lasts at least, and how many have lapsed.
fn look(host: &Host) -> Result<(f64, f64)> {
    let (asked, page) = (now(), scrape(host, METRICS_PORT)?);
    let left = number(&page, "picket_agent_lease_remaining_seconds")?;
    Ok((asked + left, number(&page, "picket_agent_lease_lapses_total")?))
}
