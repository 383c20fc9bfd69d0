//! The Raft log: a copy in memory that answers every read, and one thread that writes changes in order.
//!
//! Whatever queues up during one write goes into the next, so concurrent proposals share their fsyncs.

use std::{
    fs::File,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::{
    Workers, locked,
    tree::{Change, Contents, Tree},
};

/// How long a change that nobody waits for, such as the commit index, waits to share another's fsync.
const LINGER: Duration = Duration::from_millis(50);

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub struct Log {
    state: Arc<Mutex<State>>,
    jobs: mpsc::UnboundedSender<Job>,
}

struct State {
    contents: Contents,
    health: Health,
}

#[derive(Clone, Default)]
pub struct Health {
    /// Batches synced since the start.
    pub syncs: u64,
    pub writing_since: Option<Instant>,
    /// Why the log stopped taking writes, for good.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Job {
    changes: Vec<Change>,
    done: Option<Done>,
    last: bool,
}

impl Log {
    pub(super) fn start(tree: Tree, contents: Contents, lock: Arc<File>, workers: &Workers) -> io::Result<Self> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let log = Self { state: Arc::new(Mutex::new(State { contents, health: Health::default() })), jobs };
        let writing = write_all(tree, queue, log.state.clone(), workers.clone());
        workers.spawn("picket-log", async move {
            writing.await;
            drop(lock);
        })?;
        Ok(log)
    }

    /// Sees changes as soon as they are submitted, durable or not.
    pub fn read<T>(&self, look: impl FnOnce(&Contents) -> T) -> T {
        look(&locked(&self.state).contents)
    }

    pub fn health(&self) -> Health {
        locked(&self.state).health.clone()
    }

    /// Calls `done` once these changes, and all before them, are durable.
    pub fn submit(&self, changes: Vec<Change>, done: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        self.enqueue(Job { changes, done: Some(Box::new(done)), last: false })
    }

    /// For a change that may be lost in a crash, so long as everything after it is lost too.
    pub fn write_soon(&self, change: Change) -> io::Result<()> {
        self.enqueue(Job { changes: vec![change], ..Job::default() })
    }

    pub async fn write(&self, change: Change) -> io::Result<()> {
        self.finish(vec![change], false).await
    }

    /// Writes what is queued, and takes no more.
    pub async fn close(&self) -> io::Result<()> {
        self.finish(Vec::new(), true).await
    }

    async fn finish(&self, changes: Vec<Change>, last: bool) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.enqueue(Job { changes, done: Some(Box::new(move |result| drop(done.send(result)))), last })?;
        outcome.await.unwrap_or_else(|_| Err(stopped(&locked(&self.state).health)))
    }

    /// Queues under the lock, so that memory and disk see the same order.
    fn enqueue(&self, job: Job) -> io::Result<()> {
        let state = &mut *locked(&self.state);
        if state.health.failure.is_some() {
            return Err(stopped(&state.health));
        }
        let contents = &mut state.contents;
        for change in &job.changes {
            match change {
                Change::Append(index, entry) => drop(contents.entries.insert(*index, entry.clone())),
                Change::Truncate(from) => drop(contents.entries.split_off(from)),
                Change::Purge(id) => {
                    contents.entries.retain(|index, _| *index > id.index);
                    contents.purged = Some(*id);
                }
                Change::Vote(vote) => contents.vote = Some(*vote),
                Change::Commit(id) => contents.committed = *id,
            }
        }
        self.jobs.send(job).map_err(|_| stopped(&state.health))
    }
}

fn stopped(health: &Health) -> io::Error {
    io::Error::other(health.failure.as_deref().unwrap_or("the log is closed"))
}

async fn write_all(mut tree: Tree, mut queue: mpsc::UnboundedReceiver<Job>, state: Arc<Mutex<State>>, disk: Workers) {
    while let Some(mut jobs) = gather(&mut queue).await {
        let changes: Vec<_> = jobs.iter_mut().flat_map(|job| job.changes.drain(..)).collect();
        let mut failure = None;
        if !changes.is_empty() {
            locked(&state).health.writing_since = Some(Instant::now());
            failure = match disk.write(|| catch_unwind(AssertUnwindSafe(|| tree.write(&changes)))).await {
                Ok(outcome) => outcome.err().map(|error| error.to_string()),
                Err(_) => Some("sled panicked while writing the log. Check the disk and its free space".to_owned()),
            };
            let health = &mut locked(&state).health;
            health.syncs += u64::from(failure.is_none());
            health.writing_since = None;
            health.failure.clone_from(&failure);
        }
        let last = jobs.iter().any(|job| job.last);
        for done in jobs.into_iter().filter_map(|job| job.done) {
            done(failure.as_deref().map_or(Ok(()), |why| Err(io::Error::other(why))));
        }
        if last || failure.is_some() {
            return;
        }
    }
}

async fn gather(queue: &mut mpsc::UnboundedReceiver<Job>) -> Option<Vec<Job>> {
    let mut jobs = vec![queue.recv().await?];
    let deadline = Instant::now() + LINGER;
    while jobs.last().is_some_and(|job| job.done.is_none())
        && let Ok(Some(job)) = timeout_at(deadline, queue.recv()).await
    {
        jobs.push(job);
    }
    jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    Some(jobs)
}
