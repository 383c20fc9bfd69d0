//! The demo's folder and processes, none of which outlives it, even if it is killed.
//!
//! Every process is tethered: the kernel kills it when the demo dies. The folder belongs to a janitor, whose input is a
//! pipe that the demo and all its processes hold open. When the last of them has gone, the janitor removes the folder.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, PipeWriter, Read, Write},
    os::unix::{ffi::OsStringExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

#[derive(Clone)]
pub struct Stage {
    executable: PathBuf,
    dir: PathBuf,
    presence: Arc<PipeWriter>,
}

pub struct Janitor(Child);

/// Dropping it kills the process, and returns only once that is dead.
pub struct Process(Child);

impl Stage {
    pub fn set() -> Result<(Self, Janitor)> {
        let executable = env::current_exe().context("cannot find this executable: mount /proc")?;
        let (absence, presence) = io::pipe()?;
        let mut command = bare(&executable);
        command.args(["demo", "janitor"]).stdin(absence).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut janitor = command.spawn().with_context(|| format!("cannot run {}", executable.display()))?;
        let mut dir = Vec::new();
        let said = io::BufReader::new(janitor.stdout.take().context("the janitor has no output")?);
        for byte in said.bytes().map_while(Result::ok).take_while(|byte| *byte != 0) {
            dir.push(byte);
        }
        ensure!(
            !dir.is_empty(),
            "cannot make a folder in {}: set TMPDIR to one you may write in",
            env::temp_dir().display()
        );
        Ok((Self { executable, dir: OsString::from_vec(dir).into(), presence: Arc::new(presence) }, Janitor(janitor)))
    }

    /// Every process runs in it.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// `picket ARGS`, whose words have no spaces.
    fn command(&self, args: &str) -> Result<Command> {
        let mut command = bare(&self.executable);
        command.args(["demo", "tethered", &process::id().to_string(), "--"]).args(args.split_whitespace());
        command.current_dir(&self.dir).stdin(Stdio::null()).stdout(self.presence.try_clone()?);
        Ok(command)
    }

    pub fn start(&self, name: &str, args: &str) -> Result<Process> {
        let log = File::options().append(true).create(true).open(self.dir.join(format!("{name}.log")))?;
        Ok(Process(self.command(args)?.stderr(log).spawn().with_context(|| format!("cannot start {name}"))?))
    }

    /// Runs a command to its end.
    pub async fn run(&self, args: &str) -> Result<()> {
        let mut command = tokio::process::Command::from(self.command(args)?);
        let output = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "`picket {args}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// The end of each log, for when the demo goes wrong: the logs themselves are about to be removed.
    pub fn last_words(&self) -> String {
        let mut logs: Vec<_> = self.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        logs.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        logs.sort();
        let mut words = String::new();
        for path in logs {
            let (name, text) = (path.file_stem().unwrap_or_default(), fs::read_to_string(&path).unwrap_or_default());
            for line in text.lines().skip(text.lines().count().saturating_sub(4)) {
                words += &format!("\n  {}: {line}", name.display());
            }
        }
        words
    }
}

/// With none of the user's `PICKET_*` settings, proxies or clusters, and out of reach of the terminal's signals.
fn bare(executable: &Path) -> Command {
    let mut command = Command::new(executable);
    let kept = env::vars_os().filter(|(name, _)| name == "TMPDIR" || name == "LD_LIBRARY_PATH");
    command.env_clear().envs(kept).process_group(0);
    command
}

impl Janitor {
    /// Call it once the stage and its processes are dropped.
    pub fn wait(mut self) -> Result<()> {
        ensure!(self.0.wait()?.success(), "cannot remove the picket-demo folder in {}", env::temp_dir().display());
        Ok(())
    }
}

impl Process {
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn janitor() -> Result<()> {
    let _ignored = super::interruption()?;
    let dir = tempfile::Builder::new().prefix("picket-demo-").tempdir()?;
    let mut path = std::path::absolute(dir.path())?.into_os_string().into_vec();
    path.push(0);
    io::stdout().write_all(&path).and_then(|()| io::stdout().flush())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(dir.close()?)
}

pub fn tethered(parent: i32, command: &[OsString]) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(Pid::as_raw(getppid()) == parent, "the demo has ended");
    Err(Command::new(env::current_exe()?).args(command).exec().into())
}
