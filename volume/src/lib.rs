//! The writer of a shared volume, and its judge. The lab and `picket drill` both use them.
//!
//! Writers append `TIME HOST WRITER` lines to one file. The judge goes by their order in the file, which is the order
//! in which the writes really landed, and trusts no clock.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::{Value, json};

/// It needs a POSIX shell and its usual tools, as in busybox.
const WRITER: &str = include_str!("writer.sh");

/// A container that writes to the pod's volume `data`, under the pod's UID. Its log has each write that was synced.
pub fn writer_container(image: &str) -> Value {
    let env = |name: &str, field: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
    json!({
        "name": "main",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", WRITER],
        "env": [env("NODE", "spec.nodeName"), env("POD", "metadata.uid")],
        "workingDir": "/data",
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// Seconds since its host's kernel started. The lab's hosts share one.
    pub at: f64,
    pub host: String,
    /// A pod's UID, or a name that the lab gave.
    pub writer: String,
    /// Not a write, but the moment at which the lab gave this writer the volume.
    pub grant: bool,
}

impl Write {
    pub fn parse(line: &str) -> Option<Self> {
        let (at, host, writer, grant) = match line.split(' ').collect::<Vec<_>>()[..] {
            [at, host, writer] => (at, host, writer, false),
            [at, host, writer, "granted"] => (at, host, writer, true),
            _ => return None,
        };
        let at = at.parse().ok().filter(|at: &f64| at.is_finite())?;
        Some(Self { at, host: host.into(), writer: writer.into(), grant })
    }
}

/// A writer wrote after the volume had passed to a later one.
#[derive(Clone, Debug, PartialEq)]
pub struct Overlap {
    /// The first sign of the later writer.
    pub successor: Write,
    /// The last write of the earlier one.
    pub stale: Write,
}

/// For hosts that share a clock.
impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { successor: new, stale: old } = self;
        write!(f, "{} on {} still wrote {:.2} s after ", old.writer, old.host, old.at - new.at)?;
        write!(f, "{} on {} took over at {:.2}", new.writer, new.host, new.at)
    }
}

/// One for each writer that outlasted the start of the next.
pub fn overlaps(writes: &[Write]) -> Vec<Overlap> {
    let mut spans = BTreeMap::new();
    for (index, write) in writes.iter().enumerate() {
        spans.entry((&write.host, &write.writer)).or_insert((index, index)).1 = index;
    }
    let mut spans: Vec<_> = spans.into_values().collect();
    spans.sort_unstable();
    let overlap = |last: usize, next: usize| Overlap { successor: writes[next].clone(), stale: writes[last].clone() };
    spans.windows(2).filter(|pair| pair[0].1 > pair[1].0).map(|pair| overlap(pair[0].1, pair[1].0)).collect()
}

/// Those of the `acknowledged` writes that the volume does not have.
pub fn lost<'a>(writes: &[Write], acknowledged: impl IntoIterator<Item = &'a Write>) -> Vec<&'a Write> {
    let kept: BTreeSet<_> = writes.iter().map(|write| (&write.writer, write.at.to_bits())).collect();
    acknowledged.into_iter().filter(|write| !kept.contains(&(&write.writer, write.at.to_bits()))).collect()
}
