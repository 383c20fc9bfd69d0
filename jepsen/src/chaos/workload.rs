//! The lab's stand-in for Kubernetes: it keeps a writer on every node, and moves a volume as soon as Picket allows.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write as _,
    process::{Command, Stdio},
};

use anyhow::Result;

use super::{
    feed::Feed,
    history::{Access, Op, What},
};
use crate::{
    lab::{BIN, Event, Host, Lab, Service, Unit, VOLUMES},
    time::now,
    volume::Volume,
};

/// The name of the user's program in [`BIN`].
pub const PROGRAM: &str = "workload";
const CHECK_SECONDS: &str = "120";

/// A writer belongs to one boot, and must not start in the next if the host resets just then.
const LAUNCH: &str = r#"read -r boot </proc/sys/kernel/random/boot_id
[ "$boot" = "$1" ] || exit 0
picket-jepsen write "$2" "$PICKET_HOST" "$PICKET_WRITER" &
[ -z "$3" ] || exec "$3" run
wait"#;

pub struct Scheduler {
    lab: Lab,
    feed: Feed,
    custom: bool,
    /// How many of the feed's events it has acted on.
    read: usize,
    /// By node, as far as Picket has said.
    incarnations: BTreeMap<String, Incarnation>,
    claims: Vec<Claim>,
    ops: Vec<Op>,
    finished: bool,
}

struct Incarnation {
    epoch: u64,
    boot: String,
    condemned: bool,
}

struct Claim {
    volume: Volume,
    grants: usize,
    /// The boot that has the volume, and its writer.
    holder: Option<(String, Unit)>,
}

impl Scheduler {
    pub fn new(lab: &Lab, feed: Feed, volumes: usize) -> Result<Self> {
        let claim = |number| {
            let volume = Volume::new(&format!("v{number}"))?;
            fs::create_dir(data(&volume))?;
            Ok(Claim { volume, grants: 0, holder: None })
        };
        let (claims, custom) = ((1..=volumes).map(claim).collect::<Result<_>>()?, lab.choices().workload.is_some());
        let (incarnations, ops) = Default::default();
        Ok(Self { lab: lab.clone(), feed, custom, read: 0, incarnations, claims, ops, finished: false })
    }

    pub fn step(&mut self) -> Result<()> {
        if self.finished {
            return Ok(());
        }
        for (_, entry) in self.feed.after(self.read) {
            self.read += 1;
            if let Some(boot) = entry.admits() {
                let new = Incarnation { epoch: entry.epoch, boot: boot.into(), condemned: false };
                if let Some(old) = self.incarnations.insert(entry.node.clone(), new) {
                    self.evict(&entry.node, &old.boot);
                }
            } else if let Some(incarnation) =
                self.incarnations.get_mut(&entry.node).filter(|incarnation| incarnation.epoch == entry.epoch)
            {
                incarnation.condemned |= entry.event == "condemned";
                if entry.event == "released" {
                    let boot = incarnation.boot.clone();
                    self.evict(&entry.node, &boot);
                }
            }
        }
        self.place()
    }

    /// Gives the volumes of a boot away, and leaves its writers alone: stopping them is Picket's job.
    pub fn evict(&mut self, host: &str, boot: &str) {
        if self.has_evicted(boot) {
            return;
        }
        self.ops.push(Op { at: now(), what: What::Evict { host: host.into(), boot: boot.into() } });
        self.incarnations
            .values_mut()
            .filter(|incarnation| incarnation.boot == boot)
            .for_each(|incarnation| incarnation.condemned = true);
        for claim in &mut self.claims {
            claim.holder.take_if(|(holder, _)| holder == boot);
        }
    }

    pub fn has_evicted(&self, boot: &str) -> bool {
        self.ops.iter().any(|op| matches!(&op.what, What::Evict { boot: evicted, .. } if evicted == boot))
    }

    /// Whether each volume's present holder has written to it, and the volumes are evenly spread.
    pub fn is_busy(&self) -> Result<bool> {
        for claim in &self.claims {
            let spread = claim.holder.as_ref().is_some_and(|(boot, _)| self.load(boot) == 1);
            if !spread || claim.volume.last_writer()? != Some(claim.writer()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn volumes(&self) -> Vec<Volume> {
        self.claims.iter().map(|claim| claim.volume.clone()).collect()
    }

    fn load(&self, boot: &str) -> usize {
        self.claims.iter().filter(|claim| claim.holder.as_ref().is_some_and(|(holder, _)| holder == boot)).count()
    }

    fn place(&mut self) -> Result<()> {
        for index in 0..self.claims.len() {
            let fit = self.incarnations.iter().filter(|(_, incarnation)| !incarnation.condemned);
            let Some((node, incarnation)) = fit.min_by_key(|(_, incarnation)| self.load(&incarnation.boot)) else {
                break;
            };
            let (host, boot) = (self.lab.find_host(node)?, incarnation.boot.clone());
            let movable = match &self.claims[index].holder {
                None => true,
                // An orderly move, so that a node which came back has something to lose again.
                Some((holder, unit)) => self.load(&boot) == 0 && self.load(holder) > 1 && unit.kill().is_ok(),
            };
            if movable {
                self.claims[index].grant(&host, boot, self.custom)?;
            }
        }
        Ok(())
    }

    /// Stops the writers, has the user's workload check each volume, and returns all that happened to them.
    pub fn finish(&mut self) -> Result<Vec<Op>> {
        self.finished = true;
        let mut ops = self.ops.clone();
        for Claim { volume, holder, .. } in &self.claims {
            // This fails only if the writer's boot has ended.
            let _ = holder.as_ref().map(|(_, unit)| unit.kill());
            ops.extend(accesses(volume)?);
            if self.custom {
                let (subject, error) = (format!("the check of {}", volume.name()), audit(volume)?);
                ops.push(Op { at: now(), what: What::Audit { subject, error } });
            }
        }
        for record in self.lab.journal().records().into_iter().filter(|_| self.custom) {
            if let Event::Service { name, change } = record.event
                && name.contains("-writer-")
                && change.starts_with("exited, exit status")
                && !change.ends_with(": 0")
            {
                let error = Some(format!("{change}; see {}.{name}.log", record.host));
                ops.push(Op { at: record.at, what: What::Audit { subject: name, error } });
            }
        }
        Ok(ops)
    }
}

impl Claim {
    fn writer(&self) -> String {
        format!("{}-writer-{}", self.volume.name(), self.grants)
    }

    fn grant(&mut self, host: &Host, boot: String, custom: bool) -> Result<()> {
        self.grants += 1;
        let (writer, file) = (self.writer(), self.volume.file());
        let line = format!("{:.4} {host} {writer} granted\n", now());
        File::options().append(true).open(&file)?.write_all(line.as_bytes())?;
        let service =
            Service::new(&writer, ["sh", "-c", LAUNCH, "sh", &boot, &file, if custom { PROGRAM } else { "" }])
                .env("PICKET_VOLUME", &data(&self.volume))
                .env("PICKET_HOST", host.name())
                .env("PICKET_WRITER", &writer)
                .env("PICKET_GRANT", &self.grants.to_string());
        // Like a real scheduler, it may pick a node that has just died. That node's release frees the volume again.
        if let Err(error) = host.spawn(service)
            && host.boot_id().as_ref() == Some(&boot)
        {
            return Err(error);
        }
        self.holder = Some((boot, host.unit(&writer)));
        Ok(())
    }
}

fn data(volume: &Volume) -> String {
    format!("{VOLUMES}/{}/data", volume.name())
}

/// Every grant, and of each writer its first write, its last, and one for each second between. The first and the last
/// are all that decides an overlap.
pub(super) fn accesses(volume: &Volume) -> Result<Vec<Op>> {
    let lines = volume.lines()?;
    let last: BTreeMap<_, _> = lines.iter().enumerate().map(|(line, write)| (&write.writer, line)).collect();
    let (mut kept, mut ops) = (BTreeMap::new(), Vec::new());
    for (line, write) in lines.iter().enumerate() {
        let access =
            || Access { volume: volume.name().into(), host: write.host.clone(), writer: write.writer.clone(), line };
        if write.grant {
            ops.push(Op { at: write.at, what: What::Grant(access()) });
        } else if last[&write.writer] == line || kept.get(&write.writer).is_none_or(|at| write.at - at >= 1.0) {
            kept.insert(&write.writer, write.at);
            ops.push(Op { at: write.at, what: What::Write(access()) });
        }
    }
    Ok(ops)
}

/// What `workload check` objects to.
fn audit(volume: &Volume) -> Result<Option<String>> {
    let path = format!("{VOLUMES}/{}/check.log", volume.name());
    let (log, mut command) = (File::create(&path)?, Command::new("timeout"));
    command.args(["--kill-after=5", CHECK_SECONDS, &format!("{BIN}/{PROGRAM}"), "check"]);
    command.env("PICKET_VOLUME", data(volume)).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let status = command.status()?;
    let said = String::from_utf8_lossy(&fs::read(path)?).trim().lines().last().unwrap_or("it said nothing").to_owned();
    Ok(match status.code() {
        Some(0) => None,
        Some(124) => Some(format!("it took more than {CHECK_SECONDS} s")),
        _ => Some(format!("{said:.500} ({status})")),
    })
}
