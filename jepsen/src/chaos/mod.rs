//! Jepsen's method: run a workload, inflict faults, record a history, and only then judge it.
//!
//! [`trial`] gives a scenario a well cluster with a writer on every node. Whatever the scenario then does, the run ends
//! with a history, the checkers' verdicts and a report among the logs.

pub mod check;
pub mod cluster;
mod facts;
mod feed;
pub mod history;
mod nemesis;
mod report;
pub mod schedule;
mod trial;
pub(crate) mod workload;

use std::{ffi::OsString, os::unix::fs::PermissionsExt, path::PathBuf};

use self::schedule::Nemesis;
pub use self::trial::{Inflicted, Outcome, Trial, trial};

/// What a user may choose, beside the time and the seed.
#[derive(Clone, Default, clap::Args)]
pub struct Choices {
    /// The faults that `mixed` draws from, with commas between [default: all]
    #[arg(long = "nemesis", env = "PICKET_NEMESIS", value_delimiter = ',', value_name = "NAME")]
    pub nemeses: Vec<Nemesis>,
    /// A program of your own to run on each volume, as `PROGRAM run`, and to judge it, as `PROGRAM check`
    #[arg(long, env = "PICKET_WORKLOAD", value_name = "PROGRAM", value_parser = program)]
    pub workload: Option<PathBuf>,
}

impl Choices {
    /// The flags that make these choices again.
    pub fn args(&self) -> Vec<OsString> {
        let nemeses: Vec<_> = self.nemeses.iter().map(|nemesis| nemesis.name()).collect();
        let nemeses = (!nemeses.is_empty()).then(|| ["--nemesis".into(), nemeses.join(",").into()]);
        nemeses
            .into_iter()
            .chain(self.workload.as_ref().map(|path| ["--workload".into(), path.into()]))
            .flatten()
            .collect()
    }

    /// The same, to append to a shell command.
    pub fn flags(&self) -> String {
        let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_,./".contains(c));
        let words = self.args().into_iter().map(|word| word.to_string_lossy().into_owned());
        words.map(|word| format!(" {}", if plain(&word) { word } else { crate::command::quote(&[word]) })).collect()
    }
}

fn program(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| format!("{error}; give the path of one program"))?;
    match path.metadata() {
        _ if path.starts_with("/run") => Err("a lab hides /run; keep the program elsewhere".into()),
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => Ok(path),
        _ => Err("it is not an executable file; try `chmod +x`".into()),
    }
}
