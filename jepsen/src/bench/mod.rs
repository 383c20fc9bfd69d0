//! The benchmarks. Each runs in a lab of its own, and records samples, which [`report`] turns into the manual's tables.
//!
//! To add one, write its function, give it an entry in [`ALL`], and give its figures rows in `rows.rs`.

mod churn;
mod command;
mod failover;
mod fleet;
mod footprint;
mod ipmi;
mod latency;
mod medik8s;
mod outcome;
mod pair;
mod plot;
mod report;
mod rows;
mod scale;
mod stage;
mod starved;
mod swarm;
mod timeline;
mod usage;

use std::{fs, sync::Mutex, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::command::Command;
use self::outcome::Figures;
use crate::{
    lab::{LOGS, Lab, lock},
    needs::{BMC, CONTROL_PLANE, GUESTS, KUBELETS},
    time::{secs, wait_within},
};

/// Carries the [`Settings`], and the paths of medik8s, into the lab.
pub const SETTINGS_VARIABLE: &str = "PICKET_BENCH";
/// Files in a lab's logs: its samples, its word that it is set up, and the answer to that.
const FIGURES: &str = "figures.json";
const READY: &str = "ready";
const GO: &str = "go";

/// The defaults are those at which the targets apply. Zero means that the benchmark has no such setting.
struct Benchmark {
    name: &'static str,
    about: &'static str,
    samples: usize,
    /// With what it counts.
    size: (usize, &'static str),
    seconds: u64,
    overlap: usize,
    witnesses: usize,
    needs: &'static [&'static [&'static str]],
    /// The flags that must name programs which the lab cannot install.
    flags: &'static [&'static str],
    run: fn(&Bench) -> Result<()>,
}

const PLAIN: Benchmark = Benchmark {
    name: "",
    about: "",
    samples: 0,
    size: (0, ""),
    seconds: 0,
    overlap: 0,
    witnesses: 0,
    needs: &[],
    flags: &[],
    run: footprint::idle,
};
const LATENCY: Benchmark = Benchmark { samples: 20, needs: &[BMC, CONTROL_PLANE], ..PLAIN };
const FAILOVER: Benchmark = Benchmark { samples: 20, overlap: 4, needs: &[BMC, CONTROL_PLANE, KUBELETS], ..PLAIN };
const MEDIK8S: Benchmark =
    Benchmark { flags: &["--nhc", "--far"], needs: &[BMC, CONTROL_PLANE, KUBELETS, &["fence_ipmilan"]], ..FAILOVER };
const SCALE: Benchmark = Benchmark { size: (5000, "agents"), seconds: 15, ..PLAIN };
const PAIR: Benchmark = Benchmark { samples: 10, needs: &[BMC, CONTROL_PLANE, KUBELETS], ..PLAIN };
const THOUSAND: Benchmark = Benchmark { size: (1000, "agents"), witnesses: 5, ..PLAIN };

#[rustfmt::skip]
const ALL: &[Benchmark] = &[
    Benchmark { name: "power-cut", run: latency::power_cut, overlap: 10,
        about: "from a power cut, with the BMC answering, to the old pod being gone", ..LATENCY },
    Benchmark { name: "hang", run: latency::hang,
        about: "the same from a lone hang, fenced by IPMI", ..LATENCY },
    Benchmark { name: "leader-hang", run: latency::leader_hang,
        about: "the same when the leader's own host hangs", ..LATENCY },
    Benchmark { name: "lease", run: latency::lease, overlap: 20,
        about: "the same with no BMC, by the lease proof", ..LATENCY },
    Benchmark { name: "short-lease", run: latency::short_lease, overlap: 20,
        about: "the same at lease 5 s", ..LATENCY },
    Benchmark { name: "fast-power-cut", run: latency::fast_power_cut, overlap: 4,
        about: "power-cut, at heartbeat 50 ms and silence 500 ms", ..LATENCY },
    Benchmark { name: "fast-hang", run: latency::fast_hang, overlap: 4,
        about: "hang, at heartbeat 50 ms and silence 500 ms", ..LATENCY },
    Benchmark { name: "full-node", run: latency::full_node, size: (110, "pods"),
        about: "from the proof to the release of a node full of pods", ..LATENCY },
    Benchmark { name: "idle", run: footprint::idle, size: (10, "nodes"), seconds: 60, needs: &[BMC, CONTROL_PLANE],
        about: "the memory and CPU of idle agents and coordinators", ..PLAIN },
    Benchmark { name: "scale", run: footprint::scale,
        about: "what one coordinator and one witness use, as agents at a 1 s heartbeat grow tenfold", ..SCALE },
    Benchmark { name: "scale-released", run: footprint::scale_released, flags: &["--released"],
        about: "the same of the released build", ..SCALE },
    Benchmark { name: "large", run: footprint::large, size: (20_000, "agents"),
        about: "what one coordinator uses, as many more agents at a 2 s heartbeat grow tenfold", ..SCALE },
    Benchmark { name: "steady", run: scale::steady, seconds: 600,
        about: "false suspicions among many agents, through changes of leader", ..THOUSAND },
    Benchmark { name: "join", run: scale::join, samples: 20,
        about: "many agents join at once, and then their panel changes", ..THOUSAND },
    Benchmark { name: "join-all", run: scale::join_all, samples: 20,
        about: "the same with real connections to every witness", ..THOUSAND },
    Benchmark { name: "storm", run: scale::storm, samples: 20,
        about: "a tenth of many agents hang at once, on instant devices and with no startGrace", ..THOUSAND },
    Benchmark { name: "starved", run: starved::run, seconds: 600, needs: &[GUESTS],
        about: "an armed agent in a guest with its CPU and memory exhausted", ..PLAIN },
    Benchmark { name: "churn", run: churn::run, size: (10_000, "fences"),
        about: "a coordinator's memory, data directory and restart time over many fences", ..PLAIN },
    Benchmark { name: "failover", run: failover::picket, overlap: 0,
        about: "from a power cut to the replacement's first write, on real kubelets", ..FAILOVER },
    Benchmark { name: "failover-tuned", run: failover::tuned, overlap: 0,
        about: "the same with the kubelets' nodeStatusUpdateFrequency at 1 s", ..FAILOVER },
    Benchmark { name: "failover-leader", run: failover::leader, overlap: 0,
        about: "as tuned, and the host runs etcd, an API server, and the leading controller manager and scheduler", ..FAILOVER },
    Benchmark { name: "failover-taint", run: failover::taint,
        about: "failover without Picket, with the out-of-service taint added at once", ..FAILOVER },
    Benchmark { name: "failover-alone", run: failover::alone, samples: 4, seconds: 420,
        about: "the same with Kubernetes alone", ..FAILOVER },
    Benchmark { name: "medik8s", run: failover::medik8s, samples: 4,
        about: "failover by NodeHealthCheck and fence-agents-remediation, at their default timings", ..MEDIK8S },
    Benchmark { name: "medik8s-tuned", run: failover::medik8s_tuned, samples: 12,
        about: "the same at the shortest timings, theirs and Kubernetes'", ..MEDIK8S },
    Benchmark { name: "nhc-requester", run: medik8s::requester::run, samples: 2, overlap: 0, flags: &["--nhc"],
        about: "NodeHealthCheck asks Picket for fences, of dead kubelets and of dead hosts", ..FAILOVER },
    Benchmark { name: "pair-power-cut", run: pair::power_cut,
        about: "from a power cut of either box of a pair until the API, and the database, write again", ..PAIR },
    Benchmark { name: "pair-hang", run: pair::hang,
        about: "the same from a hang of the box that is not preferred", ..PAIR },
    Benchmark { name: "ipmi", run: ipmi::run, samples: 20, needs: &[BMC, &["ipmitool", "fence_ipmilan"]],
        about: "a confirmed power-off by Picket, ipmitool and fence_ipmilan", ..PLAIN },
];

fn find(name: &str) -> Result<&'static Benchmark> {
    let found = ALL.iter().find(|benchmark| benchmark.name == name);
    found.with_context(|| format!("no benchmark is called {name:?}; `picket-jepsen bench list` names them"))
}

/// One run of one benchmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    name: String,
    samples: usize,
    size: usize,
    seconds: u64,
    overlap: usize,
    witnesses: usize,
}

impl Benchmark {
    fn defaults(&self) -> Settings {
        let Self { name, samples, size: (size, _), seconds, overlap, witnesses, .. } = *self;
        Settings { name: name.into(), samples, size, seconds, overlap, witnesses }
    }

    /// The settings that bear on a target, in words, each with whether it is below its default.
    fn describe(&self, settings: &Settings) -> Vec<(String, bool)> {
        let all = [
            (settings.samples, self.samples, "samples"),
            (settings.size, self.size.0, self.size.1),
            (settings.seconds as usize, self.seconds as usize, "s"),
            (settings.witnesses, self.witnesses, "witnesses"),
        ];
        let used = all.into_iter().filter(|(_, default, _)| *default > 0);
        used.map(|(value, default, unit)| (format!("{value} {unit}"), value < default)).collect()
    }
}

/// What a benchmark's function is given.
struct Bench {
    lab: Lab,
    settings: Settings,
    medik8s: medik8s::Paths,
    figures: Mutex<Figures>,
}

impl Bench {
    fn duration(&self) -> Duration {
        secs(self.settings.seconds)
    }

    /// How many samples may be under way at once.
    fn overlap(&self) -> usize {
        self.settings.overlap.clamp(1, self.settings.samples.max(1))
    }

    /// Ends the set-up. It waits for the labs that run beside this one, whose start would disturb it.
    fn begin(&self) -> Result<()> {
        fs::write(format!("{LOGS}/{READY}"), "")?;
        wait_within(secs(900), "the other labs to be set up", || Ok(fs::exists(format!("{LOGS}/{GO}"))?.then_some(())))
    }

    fn record(&self, figure: &str, sample: f64) {
        println!("{figure}: {sample:.3}");
        lock(&self.figures).entry(figure.into()).or_default().push(sample);
    }
}

/// The scenario that `bench run` starts for each benchmark.
pub fn play(lab: &Lab) -> Result<()> {
    let settings = std::env::var(SETTINGS_VARIABLE).ok().context("use `picket-jepsen bench run`, which starts this")?;
    let (settings, medik8s) = serde_json::from_str(&settings)?;
    let bench = Bench { lab: lab.clone(), settings, medik8s, figures: Mutex::default() };
    let verdict = (find(&bench.settings.name)?.run)(&bench);
    fs::write(format!("{LOGS}/{FIGURES}"), serde_json::to_vec(&*lock(&bench.figures))?)?;
    verdict
}
