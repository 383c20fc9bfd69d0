//! The kubeconfig and the secrets that a joining coordinator is handed, so that nobody copies them by hand.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use picket_proto::v1::CoordinatorFiles;

/// Of the one message that they travel in.
const ROOM: usize = 40 << 10;
const MOST_NAMED: usize = 20;

/// As this coordinator was started with them.
pub struct Files {
    pub kubeconfig: Option<PathBuf>,
    pub secrets: Option<PathBuf>,
}

impl Files {
    pub async fn read(self: Arc<Self>) -> CoordinatorFiles {
        tokio::task::spawn_blocking(move || self.gather()).await.unwrap_or_default()
    }

    fn gather(&self) -> CoordinatorFiles {
        let (mut files, mut room, mut left_out) = (CoordinatorFiles::default(), ROOM, Vec::new());
        let mut take = |path: &Path| {
            let mut bytes = Vec::new();
            let read = File::open(path).and_then(|file| file.take(ROOM as u64).read_to_end(&mut bytes));
            let left = read.ok().and_then(|size| room.checked_sub(size + path.as_os_str().len()));
            room = left.unwrap_or(room);
            left_out.extend(left.is_none().then(|| path.display().to_string()));
            left.map(|_| bytes)
        };
        files.kubeconfig = self.kubeconfig.as_deref().and_then(&mut take).unwrap_or_default();
        for entry in self.secrets.iter().flat_map(fs::read_dir).flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') {
                files.secrets.extend(take(&entry.path()).map(|bytes| (name, bytes)));
            }
        }
        if left_out.len() > MOST_NAMED {
            let more = left_out.drain(MOST_NAMED..).count();
            left_out.push(format!("{more} more"));
        }
        CoordinatorFiles { left_out, ..files }
    }
}
