//! A volume that every host can write to, as on a SAN. [`picket_volume`] has its judge, and the writer for pods.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write as _},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
pub use picket_volume::{Overlap, Write, overlaps};

use crate::{
    lab::{Host, LOGS, Service, Unit, VOLUMES},
    time::{holds_for, millis, now, wait_for},
};

#[derive(Clone)]
pub struct Volume {
    name: String,
}

impl Volume {
    /// Its writes are kept among the logs, as `NAME.volume/writes`.
    pub fn new(name: &str) -> Result<Self> {
        let (volume, kept) = (Self { name: name.into() }, format!("{LOGS}/{name}.volume"));
        fs::create_dir(&kept).with_context(|| format!("there is a volume called {name} already"))?;
        File::create(format!("{kept}/writes"))?;
        fs::create_dir(format!("{VOLUMES}/{name}"))?;
        rustix::mount::mount_bind(&kept, format!("{VOLUMES}/{name}"))?;
        Ok(volume)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file to which writers append.
    pub fn file(&self) -> String {
        format!("{VOLUMES}/{}/writes", self.name)
    }

    /// Gives the volume to a new writer on `host`, as a scheduler would after a release. Any write of an earlier
    /// writer from now on is a violation. The writer ends with the boot. Returns at once.
    pub fn grant(&self, host: &Host) -> Result<Unit> {
        let number = self.lines()?.iter().filter(|line| line.grant).count() + 1;
        let writer = format!("{}-writer-{number}", self.name);
        let line = format!("{:.4} {host} {writer} granted\n", now());
        File::options().append(true).open(self.file())?.write_all(line.as_bytes())?;
        host.spawn(Service::new(&writer, ["picket-jepsen", "write", &self.file(), host.name(), &writer]))
    }

    /// [`Volume::grant`], and waits for the first write.
    pub fn start_writer(&self, host: &Host) -> Result<Unit> {
        let since = now();
        let unit = self.grant(host)?;
        self.wait_for_write(since, |write| write.host == host.name())?;
        Ok(unit)
    }

    /// Every write so far, in the order of landing.
    pub fn writes(&self) -> Result<Vec<Write>> {
        Ok(self.lines()?.into_iter().filter(|line| !line.grant).collect())
    }

    pub fn last_write(&self, host: &Host) -> Result<Option<Write>> {
        Ok(self.writes()?.into_iter().rfind(|write| write.host == host.name()))
    }

    /// Waits for the first `wanted` write from `since` on.
    pub fn wait_for_write(&self, since: f64, wanted: impl Fn(&Write) -> bool) -> Result<Write> {
        let what = format!("a write to {}", self.name);
        wait_for(&what, || Ok(self.writes()?.into_iter().find(|write| write.at >= since && wanted(write))))
    }

    /// Fails if anything writes during `period`.
    pub fn check_silent_for(&self, period: Duration) -> Result<()> {
        let count = self.writes()?.len();
        holds_for(period, "nothing writes", || {
            ensure!(self.writes()?.len() == count, "{} was written to", self.name);
            Ok(())
        })
    }

    pub fn overlaps(&self) -> Result<Vec<Overlap>> {
        Ok(overlaps(&self.lines()?))
    }

    /// One writer: once a writer had the volume, no earlier one wrote again. A volume with no writes proves nothing,
    /// and fails too.
    pub fn check_one_writer(&self) -> Result<()> {
        ensure!(!self.writes()?.is_empty(), "nothing ever wrote to {}", self.name);
        match self.overlaps()?.first() {
            Some(overlap) => bail!("one writer is violated on {}: {overlap}", self.name),
            None => Ok(()),
        }
    }

    /// Who wrote last.
    pub fn last_writer(&self) -> Result<Option<String>> {
        let (mut file, mut tail) = (File::open(self.file())?, String::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(512)))?;
        file.read_to_string(&mut tail)?;
        // What follows the last newline may be landing right now.
        Ok(tail.rsplit('\n').nth(1).and_then(Write::parse).filter(|line| !line.grant).map(|line| line.writer))
    }

    /// Writes and grants, in the order of landing.
    pub fn lines(&self) -> Result<Vec<Write>> {
        let text = fs::read_to_string(self.file())?;
        // The last line may be landing right now.
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.map(|line| Write::parse(line).with_context(|| format!("{} holds the line {line:?}", self.name))).collect()
    }
}

/// The writer for a host that has no kubelet.
pub fn write_for_ever(file: &Path, host: &str, writer: &str) -> Result<()> {
    let mut file = File::options().append(true).open(file)?;
    loop {
        file.write_all(format!("{:.4} {host} {writer}\n", now()).as_bytes())?;
        thread::sleep(millis(50));
    }
}
