//! Files that are replaced whole, and the thread that writes them.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use picket_proto::v1 as pb;
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::{IDENTITY, Result, Workers, failed, frame, locked};

pub const FOLDER: &str = "files";

pub struct Files {
    root: PathBuf,
    identity: Arc<Mutex<pb::StoredIdentity>>,
    jobs: mpsc::UnboundedSender<Job>,
}

struct Job {
    name: String,
    bytes: Vec<u8>,
    done: oneshot::Sender<Result<()>>,
}

pub fn path(root: &Path, name: &str) -> PathBuf {
    root.join(FOLDER).join(name)
}

/// A file that exists but is not in `written` is from a first write that was never acknowledged. It is ignored, so
/// that nothing comes to rely on a file whose loss would go unseen.
pub fn read(root: &Path, written: &[String], name: &str) -> Result<Option<Vec<u8>>> {
    written.iter().any(|known| known == name).then(|| frame::read(&path(root, name))).transpose()
}

impl Files {
    pub fn start(root: &Path, identity: pb::StoredIdentity, lock: Arc<File>, workers: &Workers) -> Result<Self> {
        // A killed process may have renamed a file and not yet synced its folder; what is read now must last.
        frame::sync(root)?;
        frame::sync(&root.join(FOLDER))?;
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let files = Self { root: root.to_owned(), identity: Arc::new(Mutex::new(identity)), jobs };
        let (folder, identity, disk) = (files.root.clone(), files.identity.clone(), workers.clone());
        let work = async move {
            let _lock = lock;
            while let Some(Job { name, bytes, done }) = queue.recv().await {
                done.send(disk.write(|| write(&folder, &identity, &name, &bytes)).await).ok();
            }
        };
        workers.spawn("picket-files", work).map_err(failed(root))?;
        Ok(files)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        path(&self.root, name)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let written = locked(&self.identity).files.clone();
        read(&self.root, &written, name)
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.jobs.send(Job { name: name.to_owned(), bytes, done }).ok();
        outcome.await.unwrap_or_else(|_| Err(failed(&self.path(name))(io::Error::other("its writer has stopped"))))
    }
}

fn write(root: &Path, identity: &Mutex<pb::StoredIdentity>, name: &str, bytes: &[u8]) -> Result<()> {
    frame::replace(&path(root, name), bytes)?;
    let mut next = locked(identity).clone();
    if !next.files.iter().any(|known| known == name) {
        next.files.push(name.to_owned());
        frame::replace(&root.join(IDENTITY), &next.encode_to_vec())?;
        *locked(identity) = next;
    }
    Ok(())
}
