//! A benchmark's result, as it is kept: one JSON file, with every sample and the conditions of the run.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;

pub const VERSION: u64 = 1;

/// The samples of each figure, in the order in which they were taken.
pub type Figures = BTreeMap<String, Vec<f64>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub version: u64,
    pub settings: Settings,
    pub seed: u64,
    pub date: String,
    pub machine: String,
    pub debug: bool,
    /// The cores that other work kept busy just before the run.
    pub busy: f64,
    /// The benchmarks that ran at the same time.
    pub beside: Vec<String>,
    pub error: Option<String>,
    pub figures: Figures,
}

impl Outcome {
    pub fn save(&self, dir: &Path) -> Result<()> {
        let path = dir.join(format!("{}.json", self.settings.name));
        fs::write(&path, serde_json::to_vec_pretty(self)?).with_context(|| format!("cannot write {}", path.display()))
    }

    /// `None` if that benchmark has no result in `dir`.
    pub fn load(dir: &Path, name: &str) -> Result<Option<Self>> {
        let path = dir.join(format!("{name}.json"));
        let parse = |bytes: Vec<u8>| {
            let value: Value = serde_json::from_slice(&bytes)?;
            ensure!(value["version"] == VERSION, "it has version {}, and this reads {VERSION}", value["version"]);
            Ok(Some(serde_json::from_value(value)?))
        };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map_err(Into::into).and_then(parse),
        }
        .with_context(|| format!("cannot read {}; remove it, or run {name} again", path.display()))
    }

    /// `None` after a failure, whose samples may be of something else than they claim.
    pub fn summary(&self, figure: &str) -> Option<Summary> {
        Summary::of(self.figures.get(figure).filter(|_| self.error.is_none())?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    /// In every figure, less is better.
    pub worst: f64,
    pub count: usize,
}

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        let (mut sorted, count) = (samples.to_vec(), samples.len());
        sorted.sort_by(f64::total_cmp);
        let worst = *sorted.last()?;
        Some(Self { median: f64::midpoint(sorted[(count - 1) / 2], sorted[count / 2]), worst, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(Summary::of(&[9.0, 1.0, 2.0, 4.0]), Some(Summary { median: 3.0, worst: 9.0, count: 4 }));
        assert_eq!(Summary::of(&[9.0, 1.0, 2.0]).unwrap().median, 2.0);
        assert_eq!(Summary::of(&[]), None);
    }

    #[test]
    fn a_result_of_another_version_is_refused_and_a_missing_one_is_not() {
        let dir = tempfile::tempdir().unwrap();
        assert!(Outcome::load(dir.path(), "hang").unwrap().is_none());
        fs::write(dir.path().join("hang.json"), r#"{"version": 2}"#).unwrap();
        let error = format!("{:#}", Outcome::load(dir.path(), "hang").unwrap_err());
        assert!(error.contains("run hang again: it has version 2"), "{error}");
    }
}
