//! Where the work runs that may block: the store's writes, and the state machine.

use std::{io, sync::Arc};

use futures_util::future::BoxFuture;

#[derive(Clone)]
pub enum Workers {
    /// Each has a thread of its own.
    Threads,
    /// For virtual time, which a thread would escape. They are tasks, and the function gives each wait for the disk.
    Simulated(Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>),
}

impl Workers {
    pub(crate) fn spawn(&self, name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let Self::Threads = self else {
            tokio::spawn(work);
            return Ok(());
        };
        let run = || tokio::runtime::Builder::new_current_thread().enable_time().build().map(|own| own.block_on(work));
        std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
    }

    /// A simulated crash can fall before the write, and between the write and its acknowledgement.
    pub(super) async fn write<T>(&self, write: impl FnOnce() -> T) -> T {
        let Self::Simulated(wait) = self else { return write() };
        wait().await;
        let outcome = write();
        wait().await;
        outcome
    }
}
