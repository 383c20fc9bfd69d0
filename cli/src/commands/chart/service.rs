//! One of the packages' services, put on a host by a pod instead.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use picket_proto::pki::digest;

use super::host::{Host, PREFIX, Services};

pub const UNITS: &str = "/etc/systemd/system";

/// By the name of its unit, less `.service`.
#[derive(Clone, Copy)]
pub struct Service(pub &'static str);

/// All that a service is made of.
pub struct Parts<'a> {
    /// Its file's name, and its bytes.
    pub program: (&'a str, &'a [u8]),
    /// Each with its path.
    pub files: Vec<(String, String)>,
    /// Shell commands that stop it safely, or fail.
    pub stop: String,
}

impl Service {
    pub fn unit(self) -> String {
        format!("{}.service", self.0)
    }

    fn remover(self) -> String {
        format!("{PREFIX}/remove-{}", self.0)
    }

    pub fn is_installed(self, _: &Host) -> bool {
        Path::new(&self.remover()).exists()
    }

    /// Whether a package has put it on this host, where the chart must then leave it alone.
    pub fn is_packaged(self, _: &Host) -> bool {
        Path::new("/usr/lib/systemd/system").join(self.unit()).exists()
    }

    /// Why it is to run in a pod instead, if so. Trouble with a host that has it already is no reason.
    pub fn why_a_pod(self, host: &Host, wanted: Services) -> Result<Option<String>> {
        match wanted {
            Services::Never => Ok(Some("the chart's values ask for that".into())),
            _ if self.is_installed(host) => Ok(None),
            Services::Auto => Ok(host.obstacle()),
            Services::Always => match host.obstacle() {
                Some(why) => bail!("hostServices is `always`, but this host cannot keep them: {why}"),
                None => Ok(None),
            },
        }
    }

    /// Writes its parts, runs `prepare`, and starts it. It is restarted only if a part has changed. After a crash at any
    /// point, another call finishes the work.
    pub fn install(self, host: &Host, parts: &Parts, prepare: impl FnOnce() -> Result<()>) -> Result<()> {
        let (name, bytes) = parts.program;
        let (program, stamp_file) = (format!("{PREFIX}/bin/{name}"), format!("{PREFIX}/{}.started", self.0));
        let stamp = digest(format!("{} {:?}", digest(bytes), parts.files).as_bytes());
        let paths = parts.files.iter().map(|(path, _)| path).chain([&program, &stamp_file]);
        let remover = remover(&parts.stop, paths.chain([&self.remover()]));

        // An armed agent whose program cannot start again would reset the machine, so the new one is tried first.
        put(host, &program, bytes, |new| {
            let tried = host.run(&new.to_string_lossy(), &["--version"]);
            tried.map(drop).context("this host cannot run the image's program; build the image with `make dist`")
        })?;
        put(host, &self.remover(), remover.as_bytes(), |_| Ok(()))?;
        for (path, text) in &parts.files {
            put(host, path, text.as_bytes(), |_| Ok(()))?;
        }
        prepare()?;
        host.run("systemctl", &["daemon-reload"])?;
        host.run("systemctl", &["enable", &self.unit()])?;
        rustix::fs::syncfs(File::open(UNITS)?)?;

        let is_current = fs::read(&stamp_file).is_ok_and(|started| started == stamp.as_bytes());
        host.run("systemctl", &[if is_current { "start" } else { "restart" }, &self.unit()])?;
        put(host, &stamp_file, stamp.as_bytes(), |_| Ok(()))
    }

    /// By the script that the installed version left, which an operator can run too.
    pub fn remove(self, host: &Host) -> Result<()> {
        if self.is_installed(host) {
            host.run("/bin/sh", &[&self.remover()])?;
        }
        Ok(())
    }

    /// The path of its drop-in for the chart's settings.
    pub fn drop_in(self) -> String {
        format!("{UNITS}/{}.d/chart.conf", self.unit())
    }
}

/// A file of the packages, for where the chart keeps their programs. The gate's script goes beside the drop-in that
/// runs it, since a boot that had the one without the other would not be held.
pub fn relocated(text: &str) -> String {
    text.replace("/usr/bin/picket", &format!("{PREFIX}/bin/picket"))
        .replace("/usr/libexec/picket", "/etc/picket/picket")
}

/// The lines that replace a unit's command.
pub fn exec_start(program: &str, args: &[String]) -> String {
    let words: Vec<_> = args.iter().map(|arg| quoted(arg).replace('$', "$$")).collect();
    format!("ExecStart=\nExecStart={program} {}\n", words.join(" "))
}

/// One word of a unit's setting, whatever it holds.
pub fn quoted(word: &str) -> String {
    let escape = |letter: char| match letter {
        '%' => "%%".into(),
        '"' | '\\' => format!("\\{letter}"),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", letter as u8),
        _ => String::from(letter),
    };
    format!("\"{}\"", word.chars().map(escape).collect::<String>())
}

fn remover<'a>(stop: &str, paths: impl Iterator<Item = &'a String>) -> String {
    let mut script = format!("#!/bin/sh\n# Takes what Picket's chart installed off this host.\nset -e\n{stop}\n");
    for path in paths {
        script += &format!("rm -f '{}'\n", path.replace('\'', r"'\''"));
    }
    script + &format!("rmdir {PREFIX}/bin {PREFIX} /etc/picket 2>/dev/null || true\nsystemctl daemon-reload\n")
}

/// Replaces a file whole, if it differs and `check` accepts the new one.
fn put(host: &Host, path: &str, content: &[u8], check: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let (folder, spare) = (Path::new(path).parent().context("no folder")?, PathBuf::from(format!("{path}.new")));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = File::create(&spare)?;
        let runs = content.starts_with(b"\x7fELF") || content.starts_with(b"#!");
        file.set_permissions(Permissions::from_mode(if runs { 0o755 } else { 0o644 }))?;
        file.write_all(content)?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {path} on the host"))?;
    relabel(host, folder)?;
    check(&spare)?;
    fs::rename(&spare, path)?;
    Ok(File::open(folder)?.sync_all()?)
}

/// A new file takes its folder's SELinux label, and not the one that the policy has for its path.
pub fn relabel(host: &Host, folder: &Path) -> Result<()> {
    if Path::new("/sys/fs/selinux/enforce").exists() {
        host.run("restorecon", &["-R", &folder.to_string_lossy()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_stays_one_word_and_sets_nothing_else() {
        let args = ["--log=a b".into(), "100%h $HOME \"x\\\nUser=root".into()];
        let line = r#"ExecStart=/p "--log=a b" "100%%h $$HOME \"x\\\x0aUser=root""#;
        assert_eq!(exec_start("/p", &args), format!("ExecStart=\n{line}\n"));
    }
}
