//! The files that commands write for people to keep.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::ui::Ui;

/// A file that is known to be writable before the work begins. It is private, and appears whole or not at all.
pub struct Destination(PathBuf);

impl Destination {
    /// Without a path, it is `STEM-TIME.EXTENSION` in the working directory. It asks before it replaces a file.
    pub fn choose(path: Option<PathBuf>, stem: &str, extension: &str, ui: &Ui) -> Result<Self> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let mut path = path.unwrap_or_else(|| format!("{stem:.200}-{time}.{extension}").into());
        if path.exists() {
            ensure!(path.is_file(), "{} is not a plain file: give the name of one", path.display());
            ui.confirm(format_args!("Replace {}?", path.display()))?;
            path = path.canonicalize()?;
        }
        let destination = Self(path);
        destination.beside().with_context(|| format!("cannot write {}", destination.0.display()))?;
        Ok(destination)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn beside(&self) -> std::io::Result<NamedTempFile> {
        let folder = self.0.parent().filter(|folder| !folder.as_os_str().is_empty());
        NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let mut file = self.beside()?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&self.0)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }
}
