//! `picket-jepsen bench`: listing the benchmarks, running them, and reporting.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    ALL, Benchmark, FIGURES, GO, READY, SETTINGS_VARIABLE, Settings, find, medik8s,
    outcome::{Outcome, Summary, VERSION},
    report, usage,
};
use crate::{
    command::on_path,
    time::{parse_duration, secs, wait_within},
};

/// Beyond its `--duration`, a benchmark that takes this long is stuck.
const LIMIT: Duration = secs(3 * 3600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the benchmarks, with their default settings
    List,
    /// Run benchmarks on the binaries beside this one, and keep a JSON file for each (needs root)
    Run(Box<RunOptions>),
    /// Print the tables for the results in a folder
    Report {
        dir: PathBuf,
        /// Put them between this page's markers instead, and the plot beside it
        #[arg(long, value_name = "FILE")]
        page: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct RunOptions {
    /// Names, as `list` gives them [default: all that lack no flag]
    #[arg(value_name = "BENCHMARK")]
    names: Vec<String>,
    /// Where results and logs go. A benchmark's new result replaces its old one
    #[arg(long, env = "PICKET_BENCH_OUT", value_name = "DIR")]
    out: PathBuf,
    /// How many samples to take
    #[arg(long, value_parser = from_1_to(1000))]
    samples: Option<usize>,
    /// How many agents, nodes, pods or fences
    #[arg(long, value_parser = from_1_to(1_000_000))]
    size: Option<usize>,
    /// How long to measure, such as 90s or 10m
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How many samples may be under way at once, each on a node of its own
    #[arg(long, value_parser = from_1_to(50))]
    overlap: Option<usize>,
    /// The size of the swarm's panel
    #[arg(long, value_parser = PossibleValuesParser::new(["3", "5"]).try_map(|seats| seats.parse::<usize>()))]
    witnesses: Option<usize>,
    /// Run them at the same time, once all are set up. Only for those that mostly wait
    #[arg(long)]
    together: bool,
    /// Seeds the choice of victims and phases [default: a random one]
    #[arg(long, env = "PICKET_SEED")]
    seed: Option<u64>,
    /// Where the released picket and picket-agent are; `.ci/build-released` says
    #[arg(long, env = "PICKET_RELEASED", value_name = "DIR", value_parser = crate::choices::folder)]
    released: Option<PathBuf>,
    #[command(flatten)]
    medik8s: medik8s::Paths,
}

fn from_1_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

impl Command {
    /// Returns whether every benchmark ran to its end. A missed target is a result, not a failure.
    pub fn run(self) -> Result<bool> {
        match self {
            Self::List => ALL.iter().for_each(|benchmark| {
                let defaults: Vec<_> =
                    benchmark.describe(&benchmark.defaults()).into_iter().map(|(words, _)| words).collect();
                println!("{:15} {} ({})", benchmark.name, benchmark.about, defaults.join(", "));
            }),
            Self::Run(options) => return options.run(),
            Self::Report { dir, page } => report::write(&dir, page.as_deref())?,
        }
        Ok(true)
    }
}

impl RunOptions {
    fn run(&self) -> Result<bool> {
        let mut chosen = Vec::new();
        for benchmark in self.names.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()? {
            ensure!(
                !chosen.iter().any(|other: &&Benchmark| other.name == benchmark.name),
                "name {} once",
                benchmark.name
            );
            if let Some(flag) = self.lacks(benchmark) {
                bail!("{} needs {flag}", benchmark.name);
            }
            chosen.push(benchmark);
        }
        ensure!(!self.together || !chosen.is_empty(), "name the benchmarks that are to run together");
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be 1s or more");
        if chosen.is_empty() {
            chosen.extend(ALL.iter().filter(|benchmark| self.lacks(benchmark).is_none()));
        }
        ensure!(rustix::process::geteuid().is_root(), "the lab makes namespaces and cgroups; run it with sudo");
        for program in chosen.iter().flat_map(|benchmark| benchmark.needs.concat()) {
            ensure!(on_path(program).is_some(), "{program} is not on PATH; `make bench` installs and finds it");
        }
        fs::create_dir_all(&self.out).with_context(|| format!("cannot make {}", self.out.display()))?;
        let mut passed = true;
        for group in chosen.chunks(if self.together { chosen.len() } else { 1 }) {
            passed &= self.run_group(group)?;
        }
        Ok(passed)
    }

    fn lacks(&self, benchmark: &Benchmark) -> Option<&'static str> {
        let paths = [("--released", &self.released), ("--nhc", &self.medik8s.nhc), ("--far", &self.medik8s.far)];
        paths.into_iter().find(|(flag, path)| path.is_none() && benchmark.flags.contains(flag)).map(|(flag, _)| flag)
    }

    fn run_group(&self, group: &[&Benchmark]) -> Result<bool> {
        let (busy, machine) = (usage::busy_cores(secs(1))?, usage::machine()?);
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let start = |benchmark: &&Benchmark| Running::start(self.settings(benchmark), seed, self);
        let mut labs = group.iter().map(start).collect::<Result<Vec<_>>>()?;
        for lab in &mut labs {
            wait_within(LIMIT, "a lab to be set up", || {
                Ok((lab.logs.join(READY).exists() || lab.child.try_wait()?.is_some()).then_some(()))
            })?;
        }
        labs.iter().filter(|lab| lab.logs.exists()).try_for_each(|lab| fs::write(lab.logs.join(GO), ""))?;

        let mut passed = true;
        for Running { settings, logs, child } in labs {
            let output = child.wait_with_output()?;
            let verdict = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten().next();
            let verdict = verdict.unwrap_or_default();
            let figures = fs::read(logs.join(FIGURES)).ok().map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
            let outcome = Outcome {
                version: VERSION,
                seed,
                date: Timestamp::now().strftime("%F").to_string(),
                machine: machine.clone(),
                debug: cfg!(debug_assertions),
                busy,
                beside: group
                    .iter()
                    .map(|benchmark| benchmark.name.into())
                    .filter(|name| *name != settings.name)
                    .collect(),
                error: (!output.status.success()).then(|| verdict["error"].as_str().unwrap_or("the lab failed").into()),
                figures: figures.unwrap_or_default(),
                settings,
            };
            outcome.save(&self.out)?;
            show(&outcome, verdict["seconds"].as_f64().unwrap_or_default(), &logs);
            passed &= outcome.error.is_none();
        }
        Ok(passed)
    }

    /// An option applies only to the benchmarks that have such a setting.
    fn settings(&self, benchmark: &Benchmark) -> Settings {
        let pick = |given: Option<usize>, default| given.filter(|_| default > 0).unwrap_or(default);
        let defaults = benchmark.defaults();
        Settings {
            samples: pick(self.samples, defaults.samples),
            size: pick(self.size, defaults.size),
            seconds: pick(self.duration.map(|duration| duration.as_secs() as usize), defaults.seconds as usize) as u64,
            overlap: pick(self.overlap, defaults.overlap),
            witnesses: pick(self.witnesses, defaults.witnesses),
            ..defaults
        }
    }
}

struct Running {
    settings: Settings,
    logs: PathBuf,
    child: Child,
}

impl Running {
    fn start(settings: Settings, seed: u64, options: &RunOptions) -> Result<Self> {
        let out = options.out.join("logs").join(&settings.name);
        let logs = out.join("bench");
        // The runner empties the folder too, but by then an earlier run's file may have been taken for this one's.
        for stale in [READY, FIGURES].map(|name| logs.join(name)).iter().filter(|path| path.exists()) {
            fs::remove_file(stale)?;
        }
        let limit = format!("{}s", LIMIT.as_secs() + settings.seconds * 4);
        let mut runner = process::Command::new(env::current_exe()?);
        runner.args(["run", "bench", "-o", "json", "--seed", &seed.to_string(), "--time", &limit, "--out"]).arg(out);
        // Other binaries might not be of this one's profile, which the result records.
        runner.env_remove("PICKET_BIN_DIR").env_remove("PICKET_SUITE");
        runner.envs(options.released.iter().map(|folder| ("PICKET_RELEASED", folder)));
        let given = serde_json::to_string(&(&settings, &options.medik8s))?;
        let child = runner.env(SETTINGS_VARIABLE, given).stdout(Stdio::piped()).spawn()?;
        Ok(Self { settings, logs, child })
    }
}

fn show(outcome: &Outcome, seconds: f64, logs: &Path) {
    let name = &outcome.settings.name;
    match &outcome.error {
        None => println!("ok      {name} ({seconds:.0} s)"),
        Some(error) => println!("FAILED  {name} ({seconds:.0} s): {error}\n        logs: {}", logs.display()),
    }
    for (figure, samples) in &outcome.figures {
        if let Some(Summary { median, worst, count }) = Summary::of(samples) {
            println!("        {figure:28} median {median:9.3}  worst {worst:9.3}  n {count}");
        }
    }
}
