//! The flags of `run` that a scenario reads, and that must be repeated to run it again.

use std::{ffi::OsString, os::unix::fs::PermissionsExt, path::PathBuf};

use clap::ValueEnum;

/// What a user may choose, beside the time and the seed.
#[derive(Clone, Default, clap::Args)]
pub struct Choices {
    /// The faults that `mixed` draws from, with commas between [default: all]
    #[arg(long = "nemesis", env = "PICKET_NEMESIS", value_delimiter = ',', value_name = "NAME")]
    pub nemeses: Vec<Nemesis>,
    /// Have `mixed` leave Picket's timings as they are. It then makes far fewer fences in its time
    #[arg(long)]
    pub default_timings: bool,
    /// Have `mixed` run real kubelets and StatefulSets too
    #[arg(long)]
    pub kubelets: bool,
    /// A program of your own to run on each volume, as `PROGRAM run`, and to judge it, as `PROGRAM check`
    #[arg(long, env = "PICKET_WORKLOAD", value_name = "PROGRAM", value_parser = program)]
    pub workload: Option<PathBuf>,
    /// Where the released picket and picket-agent are, from which `rolling-upgrade` starts; `.ci/build-released` says
    #[arg(long, env = "PICKET_RELEASED", value_name = "DIR", value_parser = folder)]
    pub released: Option<PathBuf>,
}

impl Choices {
    /// The flags that make these choices again.
    pub fn args(&self) -> Vec<OsString> {
        let nemeses: Vec<_> = self.nemeses.iter().map(|nemesis| nemesis.name()).collect();
        let nemeses = (!nemeses.is_empty()).then(|| ["--nemesis".into(), nemeses.join(",").into()]);
        let workload = self.workload.as_ref().map(|path| ["--workload".into(), path.into()]);
        let released = self.released.as_ref().map(|path| ["--released".into(), path.into()]);
        let switches = [("--default-timings", self.default_timings), ("--kubelets", self.kubelets)];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into());
        [nemeses, workload, released].into_iter().flatten().flatten().chain(switches).collect()
    }

    /// The same, to append to a shell command.
    pub fn flags(&self) -> String {
        let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_,./".contains(c));
        let words = self.args().into_iter().map(|word| word.to_string_lossy().into_owned());
        words.map(|word| format!(" {}", if plain(&word) { word } else { crate::command::quote(&[word]) })).collect()
    }
}

pub fn program(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| format!("{error}; give the path of one program"))?;
    match path.metadata() {
        _ if path.starts_with("/run") => Err("a lab hides /run; keep the program elsewhere".into()),
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => Ok(path),
        _ => Err("it is not an executable file; try `chmod +x`".into()),
    }
}

pub fn folder(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| format!("{error}; give the path of a folder"))?;
    if path.starts_with("/run") { Err("a lab hides /run; keep the folder elsewhere".into()) } else { Ok(path) }
}

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Nemesis {
    /// Cut a node off from everything
    Isolate,
    /// Part a coordinator and one or two nodes from the majority
    Majority,
    /// Split the cluster in two, but for a coordinator that reaches both sides
    Bridge,
    /// Drop what a node or a coordinator sends, or what it is sent
    OneWay,
    /// Part a node and a coordinator from the rest, again and again
    Flapping,
    /// SIGKILL an agent, the leader or every coordinator
    Kill,
    /// Freeze an agent, a whole node or the leader
    Pause,
    /// Cut the power of a node, the leader or every coordinator
    PowerCut,
    /// Step the wall clocks of a node and the leader
    Clock,
    /// Fill the disk of the leader, or of every coordinator
    DiskFull,
    /// Make the leader's writes wait
    DiskStall,
    /// Drop the packets to a BMC
    BmcDead,
    /// Make a BMC take a second over each request
    BmcSlow,
    /// Let nobody dial the leader, which can still dial out, for the whole round
    DeafLeader,
    /// Take the leader's route to the BMCs away, for the whole round
    HubLeader,
    /// Remove a coordinator, wipe it, and add it again
    Membership,
    /// Cut several nodes off, and give them their links back one by one
    SwitchReboot,
    /// Cut the power of several nodes for a moment, and have each take its own time to boot
    PowerDip,
    /// Shut every host down cleanly, in any order, and start them again
    Shutdown,
}

impl Nemesis {
    /// Whether it is an ordinary mishap, which has a round to itself and may harm no machine at all.
    pub fn is_mishap(self) -> bool {
        matches!(self, Self::SwitchReboot | Self::PowerDip | Self::Shutdown)
    }

    /// Whether it keeps the leader from its work and not from leading. It outlasts the round's other faults.
    pub fn is_handicap(self) -> bool {
        matches!(self, Self::DeafLeader | Self::HubLeader)
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}
